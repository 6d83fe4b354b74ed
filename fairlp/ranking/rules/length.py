"""The length of a list whose rules let no ranking fill its slots.

Under caps on groups that cross or overlap, one good item may bar several poor ones, so the longest
ranking need not be the best. Each shorter length competes with its own best ranking.
"""

import numpy as np

from fairlp._jit import Array, routine, step
from fairlp.ranking.rules.closest import Trial
from fairlp.ranking.rules.greedy import ANY, greedy_pass
from fairlp.ranking.rules.law import BOUND, END, MOST, PARENT, PASSED, ROLE, RUNAWAY, obeys
from fairlp.ranking.rules.lawful import lawful_ranking

ROUNDING = 1e-13  # a shorter ranking must gain more than this part of the utility


@routine
def best_length(trial: Trial, longest: int, shorter: Array) -> int:
    """Replace the best ranking of the `longest` length by the best of any. Returns its length.

    A ranking counts only if the caps bar every other candidate from its next slot, so a negative
    score never ends a list. `shorter` is scratch. Returns RUNAWAY if a search passes its limit.
    """
    ranker, law, scores, zeros, codes, ranking = trial
    if law[0, ROLE] == PASSED:  # nested caps form a matroid, whose maximal sets are of one size
        return longest
    length, best = longest, _utility(trial, ranking[:longest])
    ceilings = _ceilings(trial, shorter[:longest])
    for size in range(longest - 1, 0, -1):
        needed = best + ROUNDING * abs(best)
        if ceilings[size] <= needed:
            continue
        found = lawful_ranking(ranker, law, scores, zeros, codes, shorter[:size])
        if found == RUNAWAY:
            return RUNAWAY
        utility = _utility(trial, shorter[:size]) if found == size else -np.inf
        if utility > needed and not _can_grow(trial, shorter[:size]):
            length, best = size, utility
            for j in range(size):
                ranking[j] = shorter[j]
    return length


@step
def _utility(trial: Trial, ranking: Array) -> float:
    total = 0.0
    for j in range(len(ranking)):
        total += trial.scores[ranking[j]] * trial.ranker.v[j]
    return total


@routine
def _ceilings(trial: Trial, ranking: Array) -> Array:
    """An upper bound on the utility of each length, from 0. `ranking` is scratch.

    The greedy pass heeds only some of the rules. Under falling weights, each prefix of its ranking
    is the best of that length under those.
    """
    ceilings = np.full(len(ranking) + 1, np.inf)
    if trial.ranker.falling:
        filled = greedy_pass(trial.ranker, trial.law, trial.scores, trial.codes, ANY, 0, ranking)
        ceilings[0] = 0.0
        for j in range(filled):
            ceilings[j + 1] = ceilings[j] + trial.scores[ranking[j]] * trial.ranker.v[j]
    return ceilings


@step
def _can_grow(trial: Trial, ranking: Array) -> bool:
    """Whether some candidate could follow `ranking` without breaking a cap."""
    law, counts, shown = trial.law, trial.ranker.counts, trial.ranker.pool
    obeys(law, trial.codes, ranking, counts)
    for i in range(len(trial.codes)):
        shown[i] = 0
    for i in ranking:
        shown[i] = 1
    for i in range(len(trial.codes)):
        link, barred = trial.codes[i], shown[i] == 1
        while link and not barred:
            bound = law[link, BOUND]
            barred = len(ranking) < law[bound, END] and counts[bound] >= law[bound, MOST]
            link = law[link, PARENT]
        if not barred:
            return True
    return False
