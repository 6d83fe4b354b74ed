"""One sweep over a part of the lists: rank every shortlist at given costs, and add up the totals.

Costs are a weight on utility, and then what a unit of gain costs in each measure. A ranking here is
a row of indexes into its list's shortlist, with -1 in the slots that stay empty.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step, unsigned
from fairlp.hashing import hash_score, splitmix64
from fairlp.inputs import Members, starts_of
from fairlp.policy import Mixture
from fairlp.problem import ItemClasses, Problem, add_exactly, add_to_limbs, no_digits
from fairlp.ranking import (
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
    new_pricing_workspace,
    new_ranker,
    shortlist_of,
)


class SweptPart:
    """A part of the problem, cut down to the shortlists. Sweeps read nothing else.

    A hash of each shortlist picks its list's bucket, and whether a sample holds it. So equal lists
    get one policy, wherever they stand and however their items are ordered.

    Attributes
    ----------
    greedy_utility, spreads
        Each list's, where a spread is the most that the order of its shortlist could matter.
    """

    def __init__(self, problem: Problem, buckets: int) -> None:
        lists, classes, slots = problem.lists, problem.item_classes(), problem.lists.slots
        self._rules, self._classes = problem.rules, classes._replace(codes=classes.codes[:0].copy())
        self._tables = problem.rule_tables
        self._blocks = np.zeros(len(lists.scores), np.int32)  # untouched but for ties, so small
        worst, count = bool(classes.scored.any() or slots.stop), len(classes.first) - 1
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
        v = slots.position_weights
        self._lists = _Shortlisted(
            shortlists, lists.filled(), v, slots.exposure_weights, slots.stop
        )
        # Where exposure has no price its weights play no part, and a sort will do.
        unpriced = np.eye(1, 1 + len(classes.scored))[0]
        self._greedy = self._rank(self._lists._replace(w=v), unpriced, np.arange(lists.size))
        # A class is known by what it feeds, since its number may differ from part to part.
        keys = Members(classes.first, classes.measure, classes.weight).hashes()
        self.greedy_utility, self.spreads, self._hashes = _survey(
            self._lists, self._greedy, keys.view(np.uint64)
        )
        self._buckets, self._bucket = buckets, (self._hashes % np.uint64(buckets)).astype(np.int64)

    def sample(self, problem: Problem, one_in: int) -> Problem:
        """About one list in `one_in` of the `problem` that this was cut from."""
        return problem.take(np.flatnonzero(self._hashes < np.uint64(2**64 // one_in)))

    def sweep(self, costs: Array, steps: Array) -> Array:
        """The sums when every list takes its best ranking at `costs`.

        Each bucket has a row: the limbs of its groups' totals, and then the digits of its loss.
        """
        rankings = self._best(costs, np.arange(len(self._bucket)))
        limbs, digits = np.zeros((self._buckets, len(steps), 2), np.int64), no_digits(self._buckets)
        sums = _BucketSums(self._bucket, steps, limbs, digits)
        _add_rankings(self._lists, self._classes, rankings, self._greedy, sums)
        return np.hstack((limbs.reshape(self._buckets, -1), digits))

    def mixture(self, problem: Problem, costs: Sequence[Array], weights: Array) -> Mixture:
        """The policy that ranks bucket b's lists at ``costs[i]`` with ``weights[i, b]``."""
        first = starts_of(np.count_nonzero(weights, axis=0)[self._bucket])
        chances, rankings = np.empty(first[-1]), np.empty((first[-1], len(self._lists.v)), np.int32)
        row, shortlists = first[:-1].copy(), self._lists.shortlists
        for sweep, by_bucket in zip(costs, weights, strict=True):
            which = np.flatnonzero(by_bucket[self._bucket])
            best = self._best(sweep, which)
            items = shortlists.items[shortlists.base[which, None] + best]
            rankings[row[which]] = np.where(best < 0, best, items)
            chances[row[which]] = by_bucket[self._bucket[which]]
            row[which] += 1
        return Mixture(problem.lists.starts, first, chances, rankings, self._blocks)

    def _best(self, costs: Array, which: Array) -> Array:
        return self._rank(self._lists, costs, which) if costs[1:].any() else self._greedy[which]

    def _rank(self, lists: "_Shortlisted", costs: Array, which: Array) -> Array:
        offset, slope = self._classes.priced(costs[1:], self._classes.bins())
        rankings = np.empty((len(which), len(lists.v)), np.int32)
        stuck = rank(
            lists, self._tables, ShortlistPrices(float(costs[0]), slope, offset), which, rankings
        )
        if self._rules is not None and stuck >= 0:
            raise self._rules.search_limit_error(stuck)
        return rankings


class _Shortlisted(NamedTuple):
    """The lists that a sweep goes over."""

    shortlists: Shortlists
    filled: Array  # how many slots each fills
    v: Array
    w: Array
    stop: float


class _BucketSums(NamedTuple):
    """A row for each bucket of lists."""

    bucket: Array  # each list's
    steps: Array  # each measure's
    limbs: Array  # (buckets, measures, 2): the groups' totals
    digits: Array  # (buckets, digits): the utility given up


@kernel
def rank(
    lists: _Shortlisted, rules: RuleTables, prices: ShortlistPrices, which: Array, rankings: Array
) -> int:
    """Write the best ranking of each of the lists `which`.

    Returns a list whose search for a feasible ranking passed its limit, or else -1.
    """
    longest = longest_list(lists.shortlists.base)
    ranker = new_ranker(lists.v, lists.w, lists.stop, longest, rules)
    workspace = new_pricing_workspace(longest)
    return _rank(
        lists, ranker, prices, workspace, which, rankings, np.empty(len(lists.v), np.int64)
    )


@step
def _rank(
    lists: _Shortlisted,
    ranker: Ranker,
    prices: ShortlistPrices,
    workspace: PricingWorkspace,
    which: Array,
    out: Array,
    best: Array,
) -> int:
    for row, at in enumerate(which):
        ranking, shortlist = best[: lists.filled[at]], shortlist_of(lists.shortlists, at)
        if not best_shortlist_ranking(ranker, at, shortlist, prices, workspace, ranking):
            return at
        copy_ranking(ranking, out[row])
    return -1


@kernel
def _add_rankings(
    lists: _Shortlisted, classes: ItemClasses, rankings: Array, greedy: Array, sums: _BucketSums
) -> None:
    """Add one ranking a list to its bucket's `sums`."""
    longest = longest_list(lists.shortlists.base)
    _add_each(lists, classes, rankings, greedy, sums, np.zeros(longest))


@step
def _add_each(
    lists: _Shortlisted,
    classes: ItemClasses,
    rankings: Array,
    greedy: Array,
    sums: _BucketSums,
    shown: Array,
) -> None:
    for at, bucket in enumerate(sums.bucket):
        runs, ranking = shortlist_of(lists.shortlists, at), rankings[at, : lists.filled[at]]
        add_exactly(sums.digits[bucket], _loss(lists, runs.scores, ranking, greedy[at]))
        reached = 1.0
        for j in range(len(ranking)):
            shown[unsigned(ranking[j])] = reached * lists.w[j]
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
        exposure = clicks = 0.0
        for i in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            exposure += shown[i]
            clicks += shown[i] * runs.scores[i]
            shown[i] = 0.0
        if exposure:
            for entry in range(
                classes.first[runs.item_class[r]], classes.first[runs.item_class[r] + 1]
            ):
                m = unsigned(classes.measure[entry])
                gain = classes.weight[entry] * (clicks if classes.scored[m] else exposure)
                add_to_limbs(limbs, m, gain / steps[m])


@kernel
def _survey(lists: _Shortlisted, greedy: Array, keys: Array) -> tuple[Array, Array, Array]:
    """Each list's greedy utility, its spread, and a hash of its shortlist.

    `keys` has a hash of each item class.
    """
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
            for i in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
                own = keys[runs.item_class[r]] ^ hash_score(runs.scores[i])
                hashes[at] = np.add(hashes[at], splitmix64(own))
        spread[at] = attention * max(high - low, 0.0)
    return utility, spread, hashes
