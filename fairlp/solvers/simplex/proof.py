"""Checking a mixture, from the columns of its rankings alone."""

from typing import Any

import numpy as np

from fairlp._jit import Array, step
from fairlp.model import LEVEL, RATIO
from fairlp.ranking import RunSorter, classes_tie, top_k
from fairlp.solvers.simplex.state import RANKING, Basis, Master, Pricer


@step
def mix(rows: Array, basis: Basis) -> bool:
    """Turn x into the weights of a mixture, and find its column.

    False if the rows no longer balance once the x that have drifted below 0 are raised to 0.
    """
    total, sound = 0.0, True
    for own in basis.basic:
        own.weight = max(own.x, 0.0) if own.variable == RANKING else 0.0
        total += own.weight
    for own in basis.basic:
        own.weight /= total
    for i in range(len(rows)):
        mixed, error, size = 0.0, -rows[i].rhs, abs(rows[i].rhs)
        for p in range(len(rows)):
            own, entry = basis.basic[p], basis.column[p, i]
            term = max(own.x, 0.0) * entry
            mixed, error, size = mixed + own.weight * entry, error + term, size + abs(term)
        rows[i].mixed, sound = mixed, sound & (abs(error) <= 1e-10 * size)
    return sound


@step
def check(master: Master) -> float:
    """Write each goal's violation under the mixture, and return the worst.

    A ratio's is a part of itself. The rows that an aim moves cannot be violated.
    """
    worst = 0.0
    for f in range(len(master.goals)):
        goal = master.goals[f]
        over, under = errors(master, goal, False)
        if goal.kind == RATIO:
            ratio = abs(master.rows[goal.end - 1].level)
            goal.violation = 1 + under / (over * ratio) if over > 0 and ratio > 0 else 0.0
        else:
            goal.violation = over + under if goal.kind == LEVEL else max(over, under)
        worst = max(worst, goal.violation)
    return worst


@step
def errors(master: Master, goal: Any, moving: bool) -> tuple[float, float]:
    """The most that a goal's measures are over their bounds and under them, with a level of 0."""
    over = under = -np.inf
    for i in range(goal.head, goal.end):
        row = master.rows[i]
        if (master.aim.first <= row.measure < master.aim.last) == moving:
            over = max(over, row.mixed - row.rhs if row.sign > 0 else -np.inf)
            if row.sign < 0 or row.equal:
                under = max(under, row.rhs - row.mixed if row.equal else row.mixed - row.rhs)
    return over, under


@step
def is_unpriced(master: Master) -> bool:
    """Whether some groups' ratio has no price, so that a tie could raise it at no cost."""
    found = False
    for goal in master.goals:
        if goal.kind == RATIO and goal.head < goal.end and not master.rows[goal.head].equal:
            worth = 0.0
            for i in range(goal.head, goal.end):
                worth += abs(master.rows[i].y * master.rows[i].mixed)
            found |= worth < 1e-9
        found |= goal.share
    return found


@step
def has_ties(pricer: Pricer, basis: Basis, sorter: RunSorter) -> bool:
    """Whether exposure might move between cells at no cost in utility."""
    ranker, k = pricer.ranker, len(pricer.ranking)
    if ranker.stop > 0 and ranker.v[-1] == ranker.v[0]:  # to a user of endless patience, any order
        return True
    order = sorter.integers[0, :k]
    if ranker.separate:
        top_k(ranker.v[:k], order, sorter.reals[1], sorter.integers[1])
        for j in range(k):
            if ranker.v[order[j]] == (ranker.v[order[j + 1]] if j + 1 < k else 0.0):
                return True
    shown = sorter.entry
    for place in range(len(pricer.runs.scores)):
        shown[place] = 0
    for p in range(len(basis.basic)):
        for j in range(k * (basis.basic[p].weight > 0)):
            shown[basis.ranking[p, j]] = 1
    return classes_tie(sorter, pricer.runs, shown) > 0
