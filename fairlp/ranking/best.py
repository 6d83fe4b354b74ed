"""The best ranking of one list at given prices, and the exposure of a ranking."""

from fairlp._jit import Array, step
from fairlp.ranking.assignment import assign, deal
from fairlp.ranking.cascade import cascade
from fairlp.ranking.rules.law import obeys
from fairlp.ranking.rules.lawful import lawful_ranking
from fairlp.ranking.selection import top_k
from fairlp.ranking.state import Ranker, law_of


@step
def best_ranking(
    ranker: Ranker, at: int, worth: Array, bonus: Array, scores: Array, codes: Array, ranking: Array
) -> bool:
    """Fill `ranking` with the places that earn the most, of those that list `at`'s rules allow.

    Place i earns ``worth[i]·v[j] + bonus[i]·w[j]`` in slot j. Only the cascade reads `scores`, and
    only rules read `codes`. Returns False if a search for a lawful ranking passed its limit.
    """
    keys = ranker.keys[: len(worth)]
    for i in range(len(worth)):
        keys[i] = worth[i] + bonus[i]
    if ranker.has_rules:
        law = law_of(ranker, at)
        return lawful_ranking(ranker, law, worth, bonus, codes, ranking) == len(ranking)
    if ranker.separate:
        assign(ranker, worth, bonus, ranking)
    elif ranker.stop > 0:
        cascade(ranker, keys, scores, ranking)
    else:
        top_k(keys, ranking, ranker.near, ranker.origin)
        if not ranker.falling:
            deal(ranker, ranking)
    return True


@step
def obeys_rules(ranker: Ranker, at: int, codes: Array, ranking: Array) -> bool:
    """Whether `ranking`, which fills the slots that list `at` fills, obeys its rules."""
    return not ranker.has_rules or obeys(law_of(ranker, at), codes, ranking, ranker.counts)


@step
def slot_exposure(
    ranker: Ranker, weights: Array, scores: Array, ranking: Array, out: Array
) -> None:
    """Write what each slot of `ranking` gets of `weights`: the part that users reach."""
    reach = 1.0
    for j in range(len(ranking)):
        out[j] = weights[j] * reach
        if ranker.stop > 0:
            reach *= 1 - ranker.stop * scores[ranking[j]]
