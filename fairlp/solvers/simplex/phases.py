"""One list from start to end. Three loops stand around the pivots, from the outside in:

1. `solve_list` makes attempts, a quick one and then slower ones that bound rounding errors.
2. `_pursue` sets the objective. The highest ratio takes several, by Dinkelbach's method.
3. `_meet_rows` raises the penalties until the rows hold, and checks the mixture.
"""

import numpy as np

from fairlp._jit import Array, Record, step
from fairlp.model import FAILED, INFEASIBLE, LEVEL, RATIO, SOLVED, VERIFIED
from fairlp.solvers.simplex.basis import RANKING, SimplexBasis, start_basis
from fairlp.solvers.simplex.master import SimplexMaster, check_goals, excess
from fairlp.solvers.simplex.pivots import (
    INFEASIBILITY_MARGIN,
    OPTIMAL,
    SimplexObjective,
    broken_goal,
    optimise,
)
from fairlp.solvers.simplex.pricing import Pricer, write_column

# Each attempt's pivot safety factor: a pivot must be this many times its noise. The first, 0, means
# the quick attempt, which has no iterative refinement; see `optimise`. The next two reject ever
# more pivots that may be rounding. The last accepts nearly all, in case a tiny one was needed.
PIVOT_SAFETY_FACTORS = (0.0, 64.0, 4096.0, 2.0)

# A penalty is exact once it exceeds its rows' multipliers. In scaled units, the first is above any
# multiplier of parity, and most of the others.
PENALTY = 8.0
PENALTY_GROWTH = 64.0
PHASE_ONE_TURN = 2  # after this many penalties have failed, ask whether the rows can hold at all
MAX_TURNS = 200  # of penalties, and of Dinkelbach's method; neither comes near it
EXACT = 1e-14  # a violation up to this is only rounding
# Phase one gives up if its least violation is above this. The final check allows `VERIFIED`.
FEASIBLE = 2e-11


@step
def solve_list(
    pricer: Pricer, master: SimplexMaster, basis: SimplexBasis, careful: bool, result: Record
) -> None:
    """Fill in a `result` that is so far FAILED, and leave its mixture in the basis.

    If told to be `careful`, it skips the quick attempt.
    """
    _start_from_greedy(pricer, master, basis)
    result.greedy = basis.basic[0].utility
    if result.outcome == FAILED and master.aim.goal < 0 and check_goals(master) <= EXACT:
        result.outcome = SOLVED
    # The figure from `_pursue` is kept in `reached`, whichever of its meanings it has.
    for attempt in range(int(careful), len(PIVOT_SAFETY_FACTORS)):
        if result.outcome == FAILED:
            result.outcome, result.reached = _pursue(
                pricer, master, basis, PIVOT_SAFETY_FACTORS[attempt]
            )
            if result.outcome != SOLVED:
                _start_from_greedy(pricer, master, basis)
    size = 0.0
    for p, own in enumerate(basis.basic):
        size += abs(master.rows[p].y * master.rows[p].mixed)
        if own.weight:
            result.loss += own.weight * own.loss
            result.utility += own.weight * own.utility
    # Without an aim, `reached` is a dual bound on −loss/loss_unit. The gap is its distance from the
    # policy, plus the reduced costs that were ignored as rounding. With an aim, nobody reads `gap`.
    rounding = 2 * OPTIMAL * (size * master.loss_unit + result.loss)
    result.gap = max(result.reached * master.loss_unit + result.loss, 0.0) + rounding


@step
def _start_from_greedy(pricer: Pricer, master: SimplexMaster, basis: SimplexBasis) -> None:
    """Make the greedy ranking the whole mixture."""
    for j, index in enumerate(pricer.greedy):
        basis.ranking[0, j] = pricer.ranking[j] = index
    basis.basic[0].loss, basis.basic[0].utility = write_column(pricer, master, basis.column[0])
    for i, row in enumerate(master.rows):
        row.mixed, row.y, basis.basic[i].weight = basis.column[0, i], 0.0, i == 0
    start_basis(master.rows, basis)


@step
def _pursue(
    pricer: Pricer, master: SimplexMaster, basis: SimplexBasis, pivot_safety_factor: float
) -> tuple[int, float]:
    """Do the best by the master's aim, or else lose the least. Return how that ended, and a figure.

    With an aim, the figure is the highest ratio, or the least distance by which the bounds must be
    widened. Without one, it is an upper bound on ``−loss/loss_unit``.
    """
    for goal in master.goals:
        goal.penalty = PENALTY
    if master.aim.goal < 0:
        least_loss = SimplexObjective(1 / master.loss_unit, 0.0, 0.0)
        return _meet_rows(pricer, master, basis, least_loss, pivot_safety_factor)
    goal = master.goals[master.aim.goal]
    if goal.first_row == goal.last_row:  # Without rows, it holds in full.
        return SOLVED, 1.0 if goal.kind == RATIO else 0.0
    if goal.kind == RATIO:
        return _highest_ratio(pricer, master, basis, goal, pivot_safety_factor)
    outcome, _ = _meet_rows(
        pricer, master, basis, SimplexObjective(0.0, -1.0, 0.0), pivot_safety_factor
    )
    over, under = excess(master, goal, True)
    # A free level t can move to the middle, so that each side takes half of the excess.
    widening = (over + under) / 2 if goal.kind == LEVEL else max(over, under)
    return outcome, max(widening, 0.0) * goal.unit


@step
def _highest_ratio(
    pricer: Pricer,
    master: SimplexMaster,
    basis: SimplexBasis,
    goal: Record,
    pivot_safety_factor: float,
) -> tuple[int, float]:
    """Dinkelbach's method for the greatest ``min m / max m``.

    It maximises ``min m / least − max m / greatest``, for the least and the greatest measure of the
    last mixture, until the ratio stops rising.
    """
    objective, best = SimplexObjective(0.0, 1.0, -1.0), -1.0
    for _ in range(MAX_TURNS):
        outcome, _bound = _meet_rows(pricer, master, basis, objective, pivot_safety_factor)
        greatest, minus_least = excess(master, goal, True)
        least = -minus_least
        if outcome != SOLVED or not least < greatest * (1 - EXACT):
            return outcome, 1.0
        if least / greatest <= best * (1 + EXACT):
            return SOLVED, max(best, least / greatest)
        best = max(least / greatest, 0.0)
        # While some group gets nothing, it maximises the least measure alone.
        objective = SimplexObjective(0.0, 1 / (least or greatest), -1 / greatest if least else 0.0)
        # Raising s earns `objective.aim` a unit, so a penalty below that would leave it unbounded.
        goal.penalty = 2 * objective.aim
    return FAILED, 0.0


@step
def _meet_rows(
    pricer: Pricer,
    master: SimplexMaster,
    basis: SimplexBasis,
    objective: SimplexObjective,
    pivot_safety_factor: float,
) -> tuple[int, float]:
    """`optimise` at rising penalties, until the rows hold or are shown not to.

    Penalties cap the multipliers, so they start low. A multiplier that was set by a score that is
    never shown, such as −1e30, would leave the others no significant digits. One turn is phase one
    of the textbook simplex: it minimises the penalties alone.
    """
    allowed = EXACT
    for turn in range(MAX_TURNS):
        phase_one = turn == PHASE_ONE_TURN
        own = SimplexObjective(0.0, 0.0, 0.0) if phase_one else objective
        outcome, bound = optimise(pricer, master, basis, own, pivot_safety_factor)
        if outcome not in (SOLVED, INFEASIBLE):
            return outcome, 0.0
        if not _mix(master.rows, basis):
            break
        worst = check_goals(master)
        if phase_one and worst > FEASIBLE:
            return (
                INFEASIBLE if outcome == INFEASIBLE and worst > INFEASIBILITY_MARGIN else FAILED,
                0.0,
            )
        if phase_one:  # No policy has a smaller violation, so later turns may have about as much.
            allowed = max(allowed, 2 * worst)
        elif not _raise_penalties(master, basis.basic, allowed):
            return SOLVED if worst <= VERIFIED and bound < np.inf else FAILED, bound
    return FAILED, 0.0


@step
def _raise_penalties(master: SimplexMaster, basic: Array, allowed: float) -> bool:
    """Raise the penalty of each goal that is violated by more than `allowed`. False if none is."""
    raised = False
    for own in basic:
        f = broken_goal(master.rows, own.variable)
        if f >= 0 and own.x > 0 and master.goals[f].violation > allowed:
            master.goals[f].penalty *= PENALTY_GROWTH
            # Clearing the violation raises the penalty once, however many slacks the goal has.
            master.goals[f].violation, raised = 0.0, True
    return raised


@step
def _mix(rows: Array, basis: SimplexBasis) -> bool:
    """Turn the rankings' x into the weights of a mixture, and write that mixture's column.

    False if the rows do not balance once any x that has drifted below 0 is raised to 0.
    """
    total, balanced = 0.0, True
    for own in basis.basic:
        own.weight = max(own.x, 0.0) if own.variable == RANKING else 0.0
        total += own.weight
    for own in basis.basic:
        own.weight /= total
    for i, row in enumerate(rows):
        mixed, error, size = 0.0, -row.rhs, abs(row.rhs)
        for p, own in enumerate(basis.basic):
            term = max(own.x, 0.0) * basis.column[p, i]
            mixed += own.weight * basis.column[p, i]
            error, size = error + term, size + abs(term)
        row.mixed = mixed
        balanced &= abs(error) <= 1e-10 * size
    return balanced
