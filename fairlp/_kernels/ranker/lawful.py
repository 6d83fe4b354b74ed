"""The best lawful ranking: the quick methods first, and a search only if they break a rule."""

from fairlp._kernels.jit import apart
from fairlp._kernels.ranker.assignment import assign, deal
from fairlp._kernels.ranker.lanes import (
    ANY,
    COUNTS,
    KEYS,
    NEAR,
    ORDER,
    ORIGIN,
    greedy_pass,
    merge_lanes,
)
from fairlp._kernels.ranker.law import MAX_SEARCH, PASSED, ROLE, RUNAWAY, obeys
from fairlp._kernels.ranker.search import FOUND, NONE, search, shortlist
from fairlp._kernels.ranker.selection import top
from fairlp._kernels.ranker.state import Array, Ranker


@apart
def lawful_ranking(
    ranker: Ranker, law: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """Fill `ranking`, and return its length; or return a length that no lawful ranking exceeds.

    The first row of ``ranker.reals`` holds the keys. Past the search's limit, returns `RUNAWAY`.
    """
    reals, integers, k = ranker.reals, ranker.integers, len(ranking)
    keys = reals[KEYS, : len(worth)]
    for j in range(k):  # valid places, whatever comes of this
        ranking[j] = j
    if ranker.separate:
        assign(ranker, worth, bonus, ranking)
    else:
        reach = 0 if ranker.falling else k  # any order of weights suits caps on the whole list
        filled = greedy_pass(law, keys, codes, ANY, reach, ranking, reals, integers)
        if filled < k:
            return filled
        if not ranker.falling:
            deal(ranker, ranking)
        if law[0, ROLE] == PASSED:
            return k
    if obeys(law, codes, ranking, integers[COUNTS]):
        return k
    if k and ranker.falling and not ranker.separate:
        merge_lanes(law, keys, codes, ranker.v, ranking, reals, integers)
        if obeys(law, codes, ranking, integers[COUNTS]):
            return k
    return _search(ranker, law, worth, bonus, codes, ranking)


@apart
def _search(
    ranker: Ranker, law: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    n, k = len(worth), len(ranking)
    places, counts = ranker.integers[ORDER, :n], ranker.integers[COUNTS]
    top(ranker.reals[KEYS, :n], places, ranker.reals[NEAR], ranker.integers[ORIGIN])
    m = n if ranker.separate else shortlist(law, codes, places, k, counts)
    if 2.0 * k * k * m > MAX_SEARCH:  # it takes two pivots a slot
        return RUNAWAY
    outcome = search(law, codes, places[:m], (worth, bonus), (ranker.v, ranker.w), ranking)
    if outcome == NONE:
        return k - 1
    return k if outcome == FOUND and obeys(law, codes, ranking, counts) else RUNAWAY
