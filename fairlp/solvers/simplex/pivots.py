"""The loop of the revised simplex, at fixed penalties.

Each turn finds a variable with a positive reduced cost: a level or a slack if there is one, as
those are cheap to price, and else the best ranking. The ratio test then picks the variable that it
replaces. Every best ranking also gives a Lagrangian bound on the objective.

A pivot *stalls* if it improves the objective by no more than rounding. After a run of stalls, the
ratio test varies its choice, and after a longer run the tolerance on reduced costs doubles.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, copy_into, inline, signed, step, unsigned
from fairlp.model import FAILED, INFEASIBLE, SOLVED
from fairlp.solvers.kernel_output import RUNAWAY
from fairlp.solvers.simplex.basis import (
    RANKING,
    SimplexBasis,
    apply_inverse,
    invert,
    ratio_test,
    recompute_x,
    refine,
    slack,
    slack_row,
    update_inverse,
)
from fairlp.solvers.simplex.master import SimplexMaster
from fairlp.solvers.simplex.pricing import (
    DualNoise,
    Pricer,
    rank,
    set_prices,
    surcharge,
    write_column,
)

OPTIMAL = 1e-13  # a reduced cost below this part of the size of its terms is rounding
MAX_TOLERANCE = 1e-9  # stalls raise that tolerance; past this, the bound is not trusted as a proof
INFEASIBILITY_MARGIN = 1e-7  # how far below 0 phase one's bound must be, as a part of its size
TIE_FACTOR = 1 + 1e-9  # a reduced cost must beat the best by this, so that rounding settles no tie
STEADY_ROWS = 5  # with more rows than this y swings widely, and pricing smooths it
MAX_SMOOTHING = 0.88  # with hundreds of rows, more than this takes twice as long


class SimplexObjective(NamedTuple):
    """Maximise ``aim·s + level·t − weight·loss``, less penalties; t is the aimed goal's level."""

    weight: float
    aim: float
    level: float


class Entering(NamedTuple):
    """A variable that might enter the basis. Its column is in ``basis.entering``."""

    outcome: int  # SOLVED, unless the search for it went wrong
    variable: int
    reduced_cost: float  # 0 if rounding could explain it
    loss: float  # the rest are for a ranking
    utility: float
    bound: float  # the Lagrangian bound on the objective
    bound_size: float  # the size of the terms in that bound


@step
def optimise(
    pricer: Pricer,
    master: SimplexMaster,
    basis: SimplexBasis,
    objective: SimplexObjective,
    pivot_safety_factor: float,
) -> tuple[int, float]:
    """Pivot until no variable improves the `objective`. Return how that ended, and a bound on it.

    If the `pivot_safety_factor` is 0, x and y are updated from pivot to pivot, and so drift.
    Otherwise they are recomputed each time by iterative refinement, and a pivot must be that many
    times its noise. Either way, optimality is only declared with a freshly built inverse. The bound
    is infinite if it proves nothing; the basis is then still a good start for the next call.
    """
    rows, phase_one = len(master.rows), objective.weight == objective.aim == 0
    age, max_age = 0, rows + 64  # the pivots since the inverse was built
    stalls, tolerance, best_bound = 0, OPTIMAL, np.inf
    size = peak = 0.0  # the greatest |y|: now, and since y was recomputed
    for turn in range(2000 + 1000 * rows):
        stale = age >= max_age
        if master.halt[0] or (stale and not invert(basis)):
            break
        age, noise = 0 if stale else age, DualNoise(tolerance, peak)
        # If y has shrunk a thousandfold, cancellation has cost it three digits.
        if stale or turn == 0 or pivot_safety_factor > 0 or size < 1e-3 * peak:
            recompute_x(master.rows, basis)
            size = peak = _recompute_y(master, basis, objective)
            noise = DualNoise(tolerance, 0.0)
        entering = _price_others(master, basis.entering, objective, noise)
        if not entering.reduced_cost:
            entering = _price_rankings(pricer, master, basis.entering, objective, noise, best_bound)
            best_bound = min(best_bound, entering.bound)
        proves = tolerance <= MAX_TOLERANCE
        infeasible = (
            phase_one and proves and entering.bound < -INFEASIBILITY_MARGIN * entering.bound_size
        )
        ended = infeasible or not entering.reduced_cost
        if entering.outcome != SOLVED or (ended and age == 0):
            outcome = INFEASIBLE if infeasible else entering.outcome
            return outcome, entering.bound if proves else np.inf
        seed = turn if stalls > rows else 0
        leaving = -1 if ended else _find_leaving(basis, pivot_safety_factor, seed)
        if leaving < 0 and age == 0:
            break
        # The loop seems finished on a stale inverse, or no pivot was found. Look again with a fresh
        # inverse, and with a looser tolerance so that this ends.
        if leaving < 0:
            age, tolerance = max_age, tolerance * 1.5
            continue
        size = _pivot(master.rows, basis, entering, pricer.ranking, leaving)
        progressed = basis.basic[leaving].x * entering.reduced_cost > 1e-3 * tolerance * size
        age, stalls, peak = age + 1, 0 if progressed else stalls + 1, max(peak, size)
        if stalls and stalls % (20 * rows) == 0:
            tolerance *= 2
    return FAILED, 0.0


@step
def broken_goal(rows: Array, variable: int) -> int:
    """The goal that `variable` breaks, or -1 if it is not an elastic slack."""
    row, over = slack_row(variable)
    return rows[row].goal if row and (over or rows[row].equal) else -1


@step
def _recompute_y(master: SimplexMaster, basis: SimplexBasis, objective: SimplexObjective) -> float:
    """Solve ``y·B = c``, for the basic variables' coefficients c. Return the greatest |y|."""
    c, size = basis.entering, 0.0
    for p, own in enumerate(basis.basic):
        goal = broken_goal(master.rows, own.variable)
        c[p] = -master.goals[goal].penalty if goal >= 0 else 0.0
        if own.variable == RANKING:
            c[p] = -objective.weight * own.loss
        elif own.variable == len(master.goals):
            c[p] = objective.aim
        elif own.variable == master.aim.goal:
            c[p] = objective.level
    refine(basis.basic, basis.column.T, basis.inverse.T, c, basis.image)
    for i, y in enumerate(basis.image):
        master.rows[i].y, size = y, max(size, abs(y))
    return size


@step
def _price_others(
    master: SimplexMaster, column: Array, objective: SimplexObjective, noise: DualNoise
) -> Entering:
    """Of the slacks, the levels and s, the one with the greatest reduced cost above `noise`."""
    rows, tolerance, s = master.rows, noise.tolerance, len(master.goals)
    best, most = RANKING, tolerance * noise.drift
    s_reduced, s_size = objective.aim, abs(objective.aim)
    for f, goal in enumerate(master.goals):
        t_reduced = objective.level if f == master.aim.goal else 0.0
        t_size = abs(t_reduced)
        for i in range(unsigned(goal.first_row), unsigned(goal.last_row)):
            row, y = rows[i], rows[i].y
            t_reduced, t_size = t_reduced - y * row.level, t_size + abs(y * row.level)
            s_reduced, s_size = s_reduced - y * row.aim, s_size + abs(y * row.aim)
            # The better slack is the one that is over if y > 0, and else the one that is under.
            # Its reduced cost is |y|, less the penalty if it is elastic.
            penalty = goal.penalty * ((y > 0) | row.equal)
            if abs(y) - penalty > max(most * TIE_FACTOR, tolerance * penalty):
                best, most = slack(signed(i), y > 0), abs(y) - penalty
        if t_reduced > max(most * TIE_FACTOR, tolerance * t_size):
            best, most = f, t_reduced
    if s_reduced > max(most * TIE_FACTOR, tolerance * s_size):
        best, most = s, s_reduced
    if best == RANKING:
        most = 0.0
    else:
        for i in range(1, len(rows)):
            column[i] = rows[i].aim if best == s else rows[i].level * (rows[i].goal == best)
        own_row, over = slack_row(best)
        column[own_row] = -1.0 if over else 1.0
        column[0] = 0.0  # Only rankings count in row 0.
    return Entering(SOLVED, best, most, 0.0, 0.0, np.inf, 0.0)


@inline
def _price_rankings(
    pricer: Pricer,
    master: SimplexMaster,
    column: Array,
    objective: SimplexObjective,
    noise: DualNoise,
    best_bound: float,
) -> Entering:
    """The best ranking at y, with Wentges's smoothing.

    It first prices between y and the multipliers of the `best_bound`. Only if that ranking has no
    positive reduced cost at y does it price at y itself.
    """
    rows, smoothing = master.rows, 0.0
    if len(rows) > STEADY_ROWS + 1 and best_bound < np.inf:
        smoothing = min(1 - STEADY_ROWS / len(rows), MAX_SMOOTHING)
    while True:
        for row in rows:
            row.price = row.y + smoothing * (row.centre - row.y) if smoothing else row.y
        weight = set_prices(pricer, master, objective.weight, noise)
        if np.isnan(weight) or not rank(pricer, weight, pricer.ranking):
            outcome = FAILED if np.isnan(weight) else RUNAWAY
            return Entering(outcome, RANKING, 0.0, 0.0, 0.0, 0.0, 0.0)
        loss, utility = write_column(pricer, master, column)
        cost = objective.weight * loss
        reduced_cost, bound, size = _appraise(rows, column, cost, noise, best_bound)
        if reduced_cost or not smoothing:
            return Entering(SOLVED, RANKING, reduced_cost, loss, utility, bound, size)
        smoothing = 0.0


@step
def _appraise(
    rows: Array, column: Array, cost: float, noise: DualNoise, best_bound: float
) -> tuple[float, float, float]:
    """The reduced cost, `bound` and `bound_size` of the ranking that is best at the rows' prices.

    The reduced cost is ``−cost − y·column``, and the bound is ``−cost + price·(rhs − column)``.
    Prices that improve on the `best_bound` become the centre of the smoothing.
    """
    reduced_cost, bound, surcharges = -cost - rows[0].y, -cost, 0.0
    size = cost + abs(rows[0].y) + noise.drift
    for i in range(1, len(rows)):
        row = rows[i]
        reduced_cost -= row.y * column[i]
        bound += row.price * (row.rhs - column[i])
        surcharges += surcharge(noise, row.measure, row.y) * abs(column[i])
        size += abs(row.y * row.rhs)
    if bound < best_bound:
        for row in rows:
            row.centre = row.price
    size += surcharges / noise.tolerance
    return reduced_cost if reduced_cost > noise.tolerance * size else 0.0, bound - surcharges, size


@step
def _find_leaving(basis: SimplexBasis, pivot_safety_factor: float, seed: int) -> int:
    """Find the entering column's image, and then the position that it would take, or -1."""
    if pivot_safety_factor:
        refine(basis.basic, basis.column, basis.inverse, basis.entering, basis.image)
        for own in basis.basic:
            own.noise *= pivot_safety_factor
    else:
        apply_inverse(basis.inverse, basis.entering, basis.image)
        size = 0.0
        for entry in basis.image:
            size = max(size, abs(entry))
        for own in basis.basic:  # The quick attempt estimates the noise with fixed tolerances.
            own.noise, own.x_noise = 1e-10 * size, 1e-14
    return ratio_test(basis.basic, basis.image, seed)


@step
def _pivot(
    rows: Array, basis: SimplexBasis, entering: Entering, ranking: Array, leaving: int
) -> float:
    """Put `entering` in the position `leaving`, and update x and y. Return the greatest |y|."""
    p, size = unsigned(leaving), 0.0
    own = basis.basic[p]
    length = max(own.x / basis.image[p], 0.0)
    update_inverse(basis.inverse, basis.image, leaving)
    for i in range(len(rows)):
        rows[i].y += entering.reduced_cost * basis.inverse[i, p]
        basis.basic[i].x -= length * basis.image[i]
        basis.column[p, i], size = basis.entering[i], max(size, abs(rows[i].y))
    own.variable, own.x = entering.variable, length
    own.loss, own.utility = entering.loss, entering.utility
    copy_into(basis.ranking[p], ranking)
    return size
