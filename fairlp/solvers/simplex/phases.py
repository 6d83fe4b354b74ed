"""One list from start to end: attempts, each of them runs of pivots under rising penalties."""

import math
from typing import Any

from fairlp._jit import Array, step
from fairlp.model import BOUNDS, FAILED, INFEASIBLE, LEVEL, RATIO, SOLVED, VERIFIED
from fairlp.solvers.simplex.basis import start
from fairlp.solvers.simplex.pivots import OPTIMAL, SURELY, elastic_goal, optimise
from fairlp.solvers.simplex.pricing import Rounding, evaluate, rank, set_prices
from fairlp.solvers.simplex.proof import check, errors, mix
from fairlp.solvers.simplex.state import Basis, Master, Objective, Pricer

CARES = (0.0, 64.0, 4096.0, 2.0)  # each attempt's; see `optimise`
PENALTY = 8.0  # above any multiplier of parity, and most of the others
GROWTH = 64.0
EXACT = 1e-14  # a violation that is only rounding
FEASIBLE = 2e-11  # the most that is put up with, where no policy has less


@step
def solve_list(
    pricer: Pricer, master: Master, basis: Basis, unit: float, careful: bool, result: Any
) -> None:
    """Fill in a `result` that is so far FAILED, and leave its mixture in the basis.

    The first attempt is quick, unless told to be `careful`; each starts from the greedy ranking.
    """
    figure, aimed, attempt = 0.0, master.aim.goal >= 0, int(careful)
    while True:
        _begin(pricer, master, basis)
        result.greedy = basis.basic[0].utility
        if result.outcome == FAILED and not aimed and check(master) <= EXACT:
            result.outcome = SOLVED
        elif result.outcome == FAILED and not aimed and _is_hopeless(pricer, master, basis.image):
            result.outcome = INFEASIBLE
        if result.outcome != FAILED or attempt == len(CARES):
            break
        result.outcome, figure = _pursue(pricer, master, basis, 1 / unit, CARES[attempt])
        if result.outcome == SOLVED:
            break
        attempt += 1
    size = 0.0
    for p in range(len(master.rows)):
        own, size = basis.basic[p], size + abs(master.rows[p].y * master.rows[p].mixed)
        if own.weight:
            result.loss += own.weight * own.loss
            result.utility += own.weight * own.utility
    result.reached = figure
    result.gap = max(figure * unit + result.loss, 0.0) + 2 * OPTIMAL * (size * unit + result.loss)


@step
def _begin(pricer: Pricer, master: Master, basis: Basis) -> None:
    """Make the greedy ranking the whole mixture."""
    for j in range(len(pricer.ranking)):
        basis.ranking[0, j] = pricer.ranking[j] = pricer.greedy[j]
    basis.basic[0].loss, basis.basic[0].utility = evaluate(pricer, master, basis.column[0])
    for i in range(len(master.rows)):
        master.rows[i].mixed, master.rows[i].y = basis.column[0, i], 0.0
        basis.basic[i].weight = i == 0
    start(master.rows, basis)


@step
def _is_hopeless(pricer: Pricer, master: Master, column: Array) -> bool:
    """Whether no ranking meets the sum of a goal's ceilings, its floors, or those with no gain."""
    for goal in master.goals:
        for probe in range(3 * (goal.kind == BOUNDS and goal.end - goal.head > 4)):
            side, excess = -1.0 if probe else 1.0, 0.0
            for i in range(1, len(column)):
                row = master.rows[i]
                counts = goal.head <= i < goal.end and (row.sign == side or row.equal)
                barren = master.measures[row.measure].high == 0
                row.price = side * row.sign * (counts and (probe < 2 or barren))
            weight = set_prices(pricer, master, 0.0, Rounding(0.0, 0.0))
            if weight == 0 and rank(pricer, weight, pricer.ranking):
                evaluate(pricer, master, column)
                for i in range(goal.head, goal.end):
                    row = master.rows[i]
                    excess += row.price * (column[i] - row.rhs) - SURELY * abs(row.price)
            if excess > 0:
                return True
    return False


@step
def _meet(
    pricer: Pricer, master: Master, basis: Basis, objective: Objective, care: float
) -> tuple[int, float]:
    """`optimise` at rising penalties, until the rows hold or are shown not to; then `mix`.

    Penalties cap the multipliers, so none is far greater than it must be. One set by a score that
    is never shown, such as −1e30, would drown all the others.
    """
    allowed = EXACT
    for turn in range(200):
        probing = turn == 2  # minimise the penalties alone
        aimed = Objective(0.0, 0.0, 0.0) if probing else objective
        outcome, bound = optimise(pricer, master, basis, aimed, care)
        if outcome not in (SOLVED, INFEASIBLE):
            return outcome, 0.0
        if not mix(master.rows, basis):
            break
        worst = check(master)
        if probing and worst > FEASIBLE:
            return INFEASIBLE if outcome == INFEASIBLE and worst > SURELY else FAILED, 0.0
        if probing:
            allowed = max(allowed, 2 * worst)
        elif not _raise_penalties(master, basis.basic, allowed):
            return SOLVED if worst <= VERIFIED and bound < math.inf else FAILED, bound
    return FAILED, 0.0


@step
def _raise_penalties(master: Master, basic: Array, allowed: float) -> bool:
    """Raise that of each goal that is broken by more than is `allowed`; False if there is none."""
    raised = False
    for own in basic:
        f = elastic_goal(master.rows, own.variable)
        if f >= 0 and own.x > 0 and master.goals[f].violation > allowed:
            master.goals[f].penalty *= GROWTH
            master.goals[f].violation, raised = 0.0, True
    return raised


@step
def _pursue(
    pricer: Pricer, master: Master, basis: Basis, weight: float, care: float
) -> tuple[int, float]:
    """Do the best by the master's aim, or else lose the least. Return how that ended, and a figure.

    That is the aim's highest ratio or least widening, or else a bound on ``−weight·loss``. A ratio
    takes Dinkelbach's method: maximise ``min m / least − max m / greatest``, for the last
    mixture's least and greatest measures, until the ratio stops rising.
    """
    for goal in master.goals:
        goal.penalty = PENALTY
    aimed = master.aim.goal >= 0
    if aimed and master.goals[master.aim.goal].head == master.goals[master.aim.goal].end:
        return SOLVED, 1.0 * (master.goals[master.aim.goal].kind == RATIO)
    ratio = aimed and master.goals[master.aim.goal].kind == RATIO
    objective = (
        Objective(0.0, 1.0, -1.0) if ratio else Objective(weight * (not aimed), -1.0 * aimed, 0.0)
    )
    best = -1.0
    for _ in range(200):
        outcome, bound = _meet(pricer, master, basis, objective, care)
        if outcome != SOLVED or not aimed:
            return outcome, bound
        goal = master.goals[master.aim.goal]
        over, under = errors(master, goal, True)
        if not ratio:
            widening = (over + under) / 2 if goal.kind == LEVEL else max(over, under)
            return SOLVED, max(widening, 0.0) * goal.unit
        least, greatest = -under, over
        if not least < greatest * (1 - EXACT):
            return SOLVED, 1.0
        if least / greatest <= best * (1 + EXACT):
            return SOLVED, max(best, least / greatest)
        best = max(least / greatest, 0.0)
        objective = Objective(0.0, 1 / (least or greatest), -1 / greatest if least else 0.0)
        goal.penalty = 2 * objective.aim
    return FAILED, 0.0
