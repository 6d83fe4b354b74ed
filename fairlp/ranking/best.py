"""The choice of method for the best ranking, from a whole list or from its shortlist."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, inline, routine, segment_range, step, unsigned
from fairlp.ranking.ranker import Ranker, assign, cascade, match_weights, prefers_high_scores
from fairlp.ranking.rules.greedy import ALL_QUEUES, greedy_pass, has_nested_caps
from fairlp.ranking.rules.queues import merge_queues
from fairlp.ranking.rules.search import GAVE_UP, search
from fairlp.ranking.rules.spacing import space_out
from fairlp.ranking.rules.table import GREEDY, QUEUES, UNSHOWN, move, obeys, table_of
from fairlp.ranking.selection import top_k
from fairlp.ranking.shortlist import Shortlist, score_origin

FEW_RUNS = 24  # With more runs, a selection from all candidates is quicker than a merge.


@step
def best_ranking(
    ranker: Ranker, at: int, worth: Array, bonus: Array, scores: Array, codes: Array, ranking: Array
) -> bool:
    """Fill `ranking` with the candidates that earn the most, within the rules of list `at`.

    `ranker.earning` says what `worth` and `bonus` earn. Only the cascade reads `scores`, and only
    rules read `codes`. Returns False if the search under rules passed its limit.
    """
    keys = ranker.keys[: len(worth)]
    for i in range(len(worth)):
        keys[i] = worth[i] + bonus[i]
    if ranker.has_rules:
        table = table_of(ranker.rules, at)
        return best_feasible_ranking(ranker, table, worth, bonus, codes, ranking) == len(ranking)
    if ranker.separate:
        assign(ranker, worth, bonus, ranking)
    elif ranker.stop > 0:
        cascade(ranker, keys, scores, ranking)
    else:
        top_k(keys, ranking, ranker.spare_keys, ranker.spare_indices)
        if not ranker.falling:
            match_weights(ranker, ranking)
    return True


@apart
def best_feasible_ranking(
    ranker: Ranker, table: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """Fill `ranking` within the rule `table`, and return its length.

    ``ranker.keys`` must hold ``worth + bonus``. If no feasible ranking is that long, this returns a
    smaller upper bound on the feasible length, and `ranking` is not valid. Past the search's limit,
    it returns `GAVE_UP`.

    Each method solves a relaxation exactly, so the first answer that obeys the table is optimal.
    """
    keys, k, method = ranker.keys[: len(worth)], len(ranking), table[0].method
    for j in range(k):  # Callers index by the ranking even if this fails.
        ranking[j] = j
    if ranker.separate:
        assign(ranker, worth, bonus, ranking)
    elif table[0].slides and ranker.falling and k > 0:
        filled = space_out(ranker, table, keys, codes, ranking)
        return search(ranker, table, worth, bonus, codes, ranking) if filled == GAVE_UP else filled
    else:
        # Caps on the whole list suit any order of the weights. Others need falling weights.
        min_end = 0 if ranker.falling else k
        filled = greedy_pass(ranker, table, keys, codes, ALL_QUEUES, min_end, ranking)
        if not ranker.falling:
            match_weights(ranker, ranking)
        if filled < k or method == GREEDY:
            return filled
    if obeys(table, codes, ranking, ranker.counts):
        return k
    if method == QUEUES and ranker.falling and not ranker.separate:
        merged = merge_queues(ranker, table, keys, codes, ranking)
        if merged and obeys(table, codes, ranking, ranker.counts):
            return k
    return search(ranker, table, worth, bonus, codes, ranking)


@step
def obeys_rules(ranker: Ranker, at: int, codes: Array, ranking: Array) -> bool:
    """Whether `ranking`, which fills the slots that list `at` fills, obeys its rules."""
    return not ranker.has_rules or obeys(table_of(ranker.rules, at), codes, ranking, ranker.counts)


class ShortlistPrices(NamedTuple):
    """A score u of class c earns ``weight·u·v_j − (slope[c]·u + offset[c])·w_j − flat[c]``."""

    weight: float
    offset: Array
    slope: Array
    flat: Array  # the price of an impression


class PricingWorkspace(NamedTuple):
    """Each field has two entries for each shortlist index, and one more."""

    keys: Array
    bonus: Array
    scores: Array
    indices: Array


@routine
def new_pricing_workspace(longest: int) -> PricingWorkspace:
    """For shortlists of up to `longest` candidates."""
    reals = np.empty((3, 2 * longest + 1))
    return PricingWorkspace(reals[0], reals[1], reals[2], np.empty(longest + 1, np.int64))


@inline
def best_shortlist_ranking(
    ranker: Ranker,
    at: int,
    shortlist: Shortlist,
    prices: ShortlistPrices,
    work: PricingWorkspace,
    ranking: Array,
) -> bool:
    """As `best_ranking`, but from list `at`'s `shortlist`, whose indices fill `ranking`."""
    if ranker.by_one_key and ranker.falling:
        _merge_runs(shortlist, prices, work, ranking)
        return True
    if has_nested_caps(ranker, at) and ranker.falling and not ranker.separate:
        table = table_of(ranker.rules, at)
        if _merge_capped(table, ranker.counts, shortlist, prices, work, ranking):
            return True
    return _price_each(ranker, at, shortlist, prices, work, ranking) > 0


@apart
def _price_each(
    ranker: Ranker,
    at: int,
    shortlist: Shortlist,
    prices: ShortlistPrices,
    work: PricingWorkspace,
    ranking: Array,
) -> int:
    """Call `best_ranking` on the priced candidates, less those that a cascade cannot want."""
    # Under a cascade the total exposure varies, so a shift of the scores would change the answer.
    origin, n = 0.0 if ranker.stop > 0 else score_origin(shortlist), 0
    for r, item_class in enumerate(shortlist.item_class):
        slope, offset = prices.slope[item_class], prices.offset[item_class]
        begin, end = shortlist.edges[r], shortlist.edges[r + 1]
        if ranker.stop > 0 and prefers_high_scores(ranker, prices.weight - slope, -offset):
            end = min(end, begin + len(ranking))
        for index in range(unsigned(begin), unsigned(end)):
            score, own = shortlist.scores[index], unsigned(n)
            work.keys[own] = prices.weight * (score - origin)
            work.bonus[own] = -(slope * score + offset)
            work.bonus[len(shortlist.scores) + own] = -prices.flat[item_class]
            work.scores[own], work.indices[own] = score, index
            n += 1
    solved = best_ranking(
        ranker, at, work.keys[:n], work.bonus, work.scores, shortlist.codes, ranking
    )
    for j in range(len(ranking)):
        ranking[j] = work.indices[unsigned(ranking[j])]
    return solved


@step
def _merge_runs(
    shortlist: Shortlist, prices: ShortlistPrices, work: PricingWorkspace, ranking: Array
) -> None:
    """Fill `ranking` by falling priced score. Of equal ones, the earlier comes first."""
    if _start_merge(shortlist, prices, work):
        for j in range(len(ranking)):
            ranking[j] = _pop(shortlist, work)
    else:
        top_k(work.keys[: len(shortlist.scores)], ranking, work.bonus, work.indices)


@step
def _merge_capped(
    table: Array,
    counts: Array,
    shortlist: Shortlist,
    prices: ShortlistPrices,
    work: PricingWorkspace,
    ranking: Array,
) -> bool:
    """The greedy pass under nested caps, in the order of a merge. False if that does not suit."""
    counts[: len(table)] = filled = 0
    for _ in range(len(shortlist.scores) if _start_merge(shortlist, prices, work) else 0):
        if filled == len(ranking):
            break
        ranking[filled] = _pop(shortlist, work)
        code = shortlist.codes[unsigned(ranking[filled])]
        if move(table, code, UNSHOWN, filled, counts):
            filled += 1
        else:
            move(table, code, filled, UNSHOWN, counts)
    return filled == len(ranking)


@step
def _start_merge(shortlist: Shortlist, prices: ShortlistPrices, work: PricingWorkspace) -> bool:
    """Write each candidate's key, and each run's head. Returns whether a merge of the runs suits.

    A run's head is in `indices`, and its key in `bonus`.
    """
    keys, edges, origin = work.keys, shortlist.edges, score_origin(shortlist)
    suits = len(shortlist.item_class) <= FEW_RUNS
    for r, item_class in enumerate(shortlist.item_class):
        slope, offset = prices.slope[unsigned(item_class)], prices.offset[unsigned(item_class)]
        suits &= slope <= prices.weight  # Otherwise the keys rise along the run.
        for index in segment_range(edges, r):
            score = shortlist.scores[index]
            keys[index] = prices.weight * (score - origin) - slope * score - offset
        work.indices[r], work.bonus[r] = edges[r], keys[unsigned(edges[r])]
    return suits


@step
def _pop(shortlist: Shortlist, work: PricingWorkspace) -> int:
    """Take the best of the runs' heads, and return its shortlist index."""
    heads, head_keys = work.indices, work.bonus
    r, best = 0, head_keys[0]
    for other in range(1, len(shortlist.item_class)):
        r, best = other if head_keys[other] > best else r, max(best, head_keys[other])
    run = unsigned(r)
    after = heads[run] = heads[run] + 1
    head_keys[run] = work.keys[unsigned(after)] if after < shortlist.edges[run + 1] else -np.inf
    return after - 1
