"""One sweep over a part of the lists: rank every shortlist at given costs, and add up the totals.

Costs are a weight on utility, and then what a unit of gain costs in each measure. A ranking here is
a row of indexes into its list's shortlist, with -1 in the slots that stay empty. A list that
would miss its floor on utility mixes two rankings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, segment_range, step, unsigned
from fairlp.hashing import hash_score, splitmix64
from fairlp.inputs import Members, starts_of
from fairlp.model import SCORE, Measures
from fairlp.policy import Mixture
from fairlp.problem import (
    ItemClasses,
    Problem,
    Statistics,
    add_exactly,
    add_to_limbs,
    group_limbs,
    no_digits,
)
from fairlp.ranking import (
    FlooredList,
    FloorSearch,
    PricingWorkspace,
    Ranker,
    RuleTables,
    Shortlist,
    ShortlistPrices,
    Shortlists,
    best_shortlist_ranking,
    build_shortlists,
    copy_ranking,
    longest_list,
    meet_floor,
    new_floor_search,
    new_pricing_workspace,
    new_ranker,
    shortlist_of,
)
from fairlp.solvers.floors import ListPrices, PartFloors


class SweptPart:
    """A part of the problem, cut down to the shortlists. Sweeps read nothing else.

    A hash of each shortlist picks its list's bucket, and whether a sample holds it. So equal lists
    get one policy, wherever they stand and however their items are ordered.

    Attributes
    ----------
    greedy_utility, spreads
        Each list's, where a spread is the most that the order of its shortlist could matter.
    """

    def __init__(self, problem: Problem, buckets: int, statistics: Statistics) -> None:
        lists, classes, slots = problem.lists, problem.item_classes(), problem.lists.slots
        self._rules, self._classes = problem.rules, classes._replace(codes=classes.codes[:0].copy())
        self._tables = problem.rule_tables
        self._blocks = np.zeros(len(lists.scores), np.int32)  # untouched but for ties, so small
        worst, count = bool(SCORE in classes.gain or slots.stop), len(classes.first) - 1
        shortlists = Shortlists(
            *build_shortlists(
                lists.scores,
                lists.starts,
                classes.codes,
                count,
                self._tables,
                slots.k,
                worst,
                self._blocks,
            )
        )
        # The greedy rankings come first. They need no floor, and no weights for exposure.
        v, ones = slots.position_weights, np.ones(lists.size)
        unranked, unpriced = np.empty((0, slots.k), np.int32), np.zeros(1 + len(classes.gain))
        plain = _Shortlisted(
            shortlists, lists.filled(), v, v, slots.stop, 0.0, unranked, np.inf * ones
        )
        [(greedy, _)] = self._rank(plain, unpriced, ListPrices(ones, ones), np.arange(lists.size))
        plain = plain._replace(greedy=greedy)
        # A class is known by what it feeds, since its number may differ from part to part.
        keys = Members(classes.first, classes.measure, classes.weight).hashes()
        self.greedy_utility, self.spreads, self._hashes = _survey(plain, keys.view(np.uint64))
        self.floors = PartFloors(problem, self.greedy_utility, statistics)
        self._lists = plain._replace(
            w=slots.exposure_weights,
            impression=float(problem.counts_impressions),
            allowed=self.floors.allowed,
        )
        self._buckets, self._bucket = buckets, (self._hashes % np.uint64(buckets)).astype(np.int64)

    def sample(self, problem: Problem, one_in: int) -> Problem:
        """About one list in `one_in` of the `problem` that this was cut from."""
        return problem.take(np.flatnonzero(self._hashes < np.uint64(2**64 // one_in)))

    def sweep(self, costs: Array, steps: Array) -> Array:
        """The sums when every list takes its best ranking at `costs`.

        Each bucket has a row: the limbs of its groups' totals, and then the digits of its loss.
        """
        floors, buckets, loss = self.floors, self._buckets, np.zeros(len(self._bucket))
        limbs, digits = np.zeros((buckets, len(steps), 2), np.int64), no_digits(buckets)
        sums = _BucketSums(self._bucket, floors.traffic, steps, limbs, digits, loss)
        for rankings, weights in self._best(costs, np.arange(len(loss))):
            _add_rankings(self._lists, self._classes, rankings, weights, sums)
        if len(floors.measure):  # Each pair of a bucket and a measure is a cell to add to.
            cells = np.maximum(floors.measure - 1, 0) + len(steps) * self._bucket
            by_cell = Measures(range(buckets * len(steps)), cells.astype(np.int32).ravel())
            added = group_limbs(by_cell, floors.amounts(loss).ravel(), np.tile(steps, buckets))
            limbs += added.reshape(limbs.shape)
        return np.hstack((limbs.reshape(buckets, -1), digits))

    def mixture(self, problem: Problem, costs: Sequence[Array], weights: Array) -> Mixture:
        """The policy that ranks bucket b's lists at ``costs[i]`` with ``weights[i, b]``."""
        terms, shortlists = [], self._lists.shortlists
        for sweep, by_bucket in zip(costs, weights, strict=True):
            which = np.flatnonzero(by_bucket[self._bucket])
            for best, shares in self._best(sweep, which):
                used = np.flatnonzero(shares)
                owners, best = which[used], best[used]
                items = np.where(
                    best < 0, best, shortlists.items[shortlists.base[owners, None] + best]
                )
                terms.append((owners, by_bucket[self._bucket[owners]] * shares[used], items))
        owners, chances, rankings = map(np.concatenate, zip(*terms, strict=True))
        first, order = starts_of(np.bincount(owners)), np.argsort(owners, kind="stable")
        return Mixture(problem.lists.starts, first, chances[order], rankings[order], self._blocks)

    def _best(self, costs: Array, which: Array) -> list[tuple[Array, Array]]:
        """The best policy of the lists `which`, as a ranking or two for each, and their weights."""
        if not costs[1:].any():
            return [(self._lists.greedy[which], np.ones(len(which)))]
        return self._rank(self._lists, costs, self.floors.prices(costs), which)

    def _rank(
        self, lists: "_Shortlisted", costs: Array, by_list: ListPrices, which: Array
    ) -> list[tuple[Array, Array]]:
        by_class = self._classes.priced(costs[1:], self._classes.bins())
        best, safe = (np.empty((len(which), len(lists.v)), np.int32) for _ in range(2))
        out = _Ranked(which, best, safe, np.zeros(len(which)))
        stuck = rank(lists, self._tables, _SweepPrices(*by_list, *by_class), out)
        if self._rules is not None and stuck >= 0:
            raise self._rules.search_limit_error(stuck)
        terms = [(best, 1 - out.share), (safe, out.share)]
        return terms if out.share.any() else terms[:1]


class _SweepPrices(NamedTuple):
    """`ListPrices`, and the last three of `ShortlistPrices`."""

    utility: Array
    cap: Array
    offset: Array
    slope: Array
    flat: Array


class _Ranked(NamedTuple):
    """The best policy of the lists `which`: a ranking and, as in `FloorSearch`, a safe one."""

    which: Array
    best: Array
    safe: Array  # a row is written only where its share is above 0
    share: Array


class _Shortlisted(NamedTuple):
    """The lists that a sweep goes over."""

    shortlists: Shortlists
    filled: Array  # how many slots each fills
    v: Array
    w: Array
    stop: float
    impression: float  # as in `Ranker`
    greedy: Array  # each one's greedy ranking
    allowed: Array  # the loss that its floor allows


class _BucketSums(NamedTuple):
    """A row for each bucket of lists."""

    bucket: Array  # each list's
    traffic: Array  # each list's
    steps: Array  # each measure's
    limbs: Array  # (buckets, measures, 2): the groups' totals
    digits: Array  # (buckets, digits): the utility given up
    loss: Array  # each list's


@kernel
def rank(lists: _Shortlisted, rules: RuleTables, prices: _SweepPrices, out: _Ranked) -> int:
    """Write the best policy of some lists.

    Returns a list whose search for a feasible ranking passed its limit, or else -1.
    """
    longest, k = longest_list(lists.shortlists.base), len(lists.v)
    ranker = new_ranker(lists.v, lists.w, lists.stop, lists.impression, longest, rules)
    workspace, search = new_pricing_workspace(longest), new_floor_search(longest, k)
    return _rank(lists, ranker, prices, workspace, search, out, np.empty(k, np.int64))


@step
def _rank(
    lists: _Shortlisted,
    ranker: Ranker,
    prices: _SweepPrices,
    workspace: PricingWorkspace,
    search: FloorSearch,
    out: _Ranked,
    best: Array,
) -> int:
    for row, at in enumerate(out.which):
        ranking, runs = best[: lists.filled[at]], shortlist_of(lists.shortlists, at)
        own = ShortlistPrices(prices.utility[at], prices.offset, prices.slope, prices.flat)
        if not best_shortlist_ranking(ranker, at, runs, own, workspace, ranking):
            return at
        allowed, bonus = lists.allowed[at], workspace.bonus
        if allowed < np.inf and _loss(lists, runs.scores, ranking, lists.greedy[at]) > allowed:
            for r, item_class in enumerate(runs.item_class):
                for i in segment_range(runs.edges, r):
                    bonus[i] = -(own.slope[item_class] * runs.scores[i] + own.offset[item_class])
                    bonus[len(runs.scores) + i] = -own.flat[item_class]
            one = FlooredList(
                at, runs.scores, bonus, runs.codes, own.weight, allowed, prices.cap[at], 0.0
            )
            if not meet_floor(ranker, one, ranking, search):
                return at
            copy_ranking(search.safe[: len(ranking)], out.safe[row])
            out.share[row] = search.share[0]
        copy_ranking(ranking, out.best[row])
    return -1


@kernel
def _add_rankings(
    lists: _Shortlisted, classes: ItemClasses, rankings: Array, weights: Array, sums: _BucketSums
) -> None:
    """Add one ranking a list, with these `weights`, to its bucket's `sums`."""
    longest = longest_list(lists.shortlists.base)
    _add_each(lists, classes, rankings, weights, sums, np.zeros((2, longest)))


@step
def _add_each(
    lists: _Shortlisted,
    classes: ItemClasses,
    rankings: Array,
    weights: Array,
    sums: _BucketSums,
    shown: Array,
) -> None:
    for at, bucket in enumerate(sums.bucket):
        reached = weights[at] * sums.traffic[at]
        if not reached:
            continue
        runs, ranking = shortlist_of(lists.shortlists, at), rankings[at, : lists.filled[at]]
        loss = _loss(lists, runs.scores, ranking, lists.greedy[at])
        sums.loss[at] += weights[at] * loss
        add_exactly(sums.digits[bucket], reached * loss)
        for j in range(len(ranking)):
            shown[0, unsigned(ranking[j])], shown[1, unsigned(ranking[j])] = (
                reached * lists.w[j],
                reached,
            )
            if lists.stop:
                reached *= 1.0 - lists.stop * runs.scores[unsigned(ranking[j])]
        _add_exposure(runs, classes, shown, sums.steps, sums.limbs[bucket])


@step
def _loss(lists: _Shortlisted, scores: Array, ranking: Array, greedy: Array) -> float:
    """Slot by slot, so that an outlier which keeps its slot leaves no trace."""
    loss, reached, before, rounding = 0.0, 1.0, 1.0, 0.0
    for j in range(len(ranking)):
        score, best = scores[unsigned(ranking[j])], scores[unsigned(greedy[j])]
        loss += lists.v[j] * (before * best - reached * score)
        if lists.stop:  # to a user of endless patience every order is as good, but for rounding
            rounding += 2e-15 * lists.v[j] * before * best * (before != reached)
            reached *= 1.0 - lists.stop * score
            before *= 1.0 - lists.stop * best
    return loss if abs(loss) > rounding else 0.0


@step
def _add_exposure(
    runs: Shortlist, classes: ItemClasses, shown: Array, steps: Array, limbs: Array
) -> None:
    """Move each item's exposure out of `shown`, and into the totals that its class feeds."""
    for r in range(len(runs.item_class)):
        exposure = clicks = impressions = 0.0
        for i in segment_range(runs.edges, r):
            exposure += shown[0, i]
            clicks += shown[0, i] * runs.scores[i]
            impressions += shown[1, i]
            shown[0, i] = shown[1, i] = 0.0
        if impressions:
            for entry in segment_range(classes.first, runs.item_class[r]):
                m = unsigned(classes.measure[entry])
                gain = classes.weight[entry] * (exposure, clicks, impressions)[classes.gain[m]]
                add_to_limbs(limbs, m, gain / steps[m])


@kernel
def _survey(lists: _Shortlisted, keys: Array) -> tuple[Array, Array, Array]:
    """Each list's greedy utility, its spread, and a hash of its shortlist.

    `keys` has a hash of each item class.
    """
    greedy = lists.greedy
    utility, spread = np.zeros(len(greedy)), np.zeros(len(greedy))
    hashes = np.zeros(len(greedy), np.uint64)
    for at in range(len(greedy)):
        runs = shortlist_of(lists.shortlists, at)
        reached, attention, high, low = 1.0, 0.0, -np.inf, np.inf
        for j in range(lists.filled[at]):
            score = runs.scores[greedy[at, j]]
            utility[at] += reached * lists.v[j] * score
            attention += reached * lists.v[j]
            reached *= 1.0 - lists.stop * score
            high, low = max(high, score), min(low, score)
        for r in range(len(runs.item_class)):
            low = min(low, runs.scores[runs.edges[r]])
            for i in segment_range(runs.edges, r):
                own = keys[runs.item_class[r]] ^ hash_score(runs.scores[i])
                hashes[at] = np.add(hashes[at], splitmix64(own))
        spread[at] = attention * max(high - low, 0.0)
    return utility, spread, hashes
