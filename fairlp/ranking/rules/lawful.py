"""The best lawful ranking: the quick methods first, and a search only if they break a rule."""

from fairlp._jit import Array, apart
from fairlp.ranking.assignment import assign, deal
from fairlp.ranking.rules.greedy import ANY, greedy_pass
from fairlp.ranking.rules.lanes import merge_lanes
from fairlp.ranking.rules.law import MERGED, PASSED, ROLE, obeys
from fairlp.ranking.rules.search import search
from fairlp.ranking.state import Ranker


@apart
def lawful_ranking(
    ranker: Ranker, law: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """Fill `ranking`, and return its length; or return a length that no lawful ranking exceeds.

    ``ranker.keys`` holds ``worth + bonus``. Past the search's limit, returns `RUNAWAY`.
    """
    keys, k = ranker.keys[: len(worth)], len(ranking)
    for j in range(k):  # valid places, whatever comes of this
        ranking[j] = j
    if ranker.separate:
        assign(ranker, worth, bonus, ranking)
    else:  # caps on the whole list suit any order of weights
        filled = greedy_pass(ranker, law, keys, codes, ANY, 0 if ranker.falling else k, ranking)
        if not ranker.falling:
            deal(ranker, ranking)
        if filled < k or law[0, ROLE] == PASSED:
            return filled
    if obeys(law, codes, ranking, ranker.counts):
        return k
    merges = ranker.falling and not ranker.separate and law[0, ROLE] == MERGED
    merged = merges and merge_lanes(ranker, law, keys, codes, ranking)
    if merged and obeys(law, codes, ranking, ranker.counts):
        return k
    return search(ranker, law, worth, bonus, codes, ranking)
