"""The pivoting loop."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, signed, step, unsigned
from fairlp.model import FAILED, INFEASIBLE, SOLVED
from fairlp.solvers.found import RUNAWAY
from fairlp.solvers.simplex.basis import (
    exchange,
    find_x,
    invert,
    ratio_test,
    refine,
    slack,
    slack_row,
    transform,
)
from fairlp.solvers.simplex.pricing import Rounding, evaluate, rank, set_prices, surcharge
from fairlp.solvers.simplex.state import RANKING, Basis, Master, Objective, Pricer

OPTIMAL = 1e-13  # a gain below this part of its own terms is rounding
LAXEST = 1e-9  # stalls raise that part; past this it would prove nothing
SURELY = 1e-7  # a bound this far below 0, as a part of its terms, shows that the rows cannot hold
STEADY = 5  # with more rows than this y swings widely, so pricing stays near the best y so far
PULL = 0.88  # but no nearer than this: with hundreds of rows, more takes twice as long


class Offer(NamedTuple):
    """A variable that might enter the basis, whose column is then in ``basis.entering``."""

    outcome: int  # SOLVED, unless its search went wrong
    variable: int
    gain: float  # its reduced cost, or 0 if that is rounding
    loss: float
    utility: float
    bound: float  # on the objective, from a ranking's offer
    size: float  # of the terms in that bound


@step
def optimise(
    pricer: Pricer, master: Master, basis: Basis, objective: Objective, care: float
) -> tuple[int, float]:
    """Pivot until no variable improves the `objective`. Return how that ended, and a bound.

    With no `care`, x and y drift from pivot to pivot, and only the proof has fresh ones. Else each
    pivot has, and must be `care` times its own noise. An infinite bound proves nothing, but its
    basis is a good start at other penalties.
    """
    rows, probing = len(master.rows), objective.weight == objective.aim == 0
    age, stalls, tolerance, lowest, size, peak = 0, 0, OPTIMAL, np.inf, 0.0, 0.0
    for turn in range(2000 + 1000 * rows):
        old = age >= rows + 64
        if master.halt[0] or (old and not invert(basis)):
            break
        fresh = old or not turn or care > 0 or size < 1e-3 * peak
        if fresh:
            age, peak = age * (not old), _polish(master, basis, objective)
            size = peak
        rounding = Rounding(tolerance, 0.0 if fresh else peak)
        offer = _offer_other(master, basis.entering, objective, rounding)
        if not offer.gain:
            offer = _offer_ranking(pricer, master, basis.entering, objective, rounding, lowest)
            lowest = min(lowest, offer.bound)
        hopeless = probing and tolerance <= LAXEST and offer.bound < -SURELY * offer.size
        if offer.outcome != SOLVED or (age == 0 and (hopeless or not offer.gain)):
            lax = np.inf if tolerance > LAXEST else 0.0
            return INFEASIBLE if hopeless else offer.outcome, offer.bound + lax
        shake = turn if stalls > rows else 0
        leaving = _leaving(basis, care, shake) if offer.gain and not hopeless else -1
        if leaving < 0 and age == 0:
            break
        if leaving < 0:
            age, tolerance = rows + 64, tolerance * 1.5  # only a fresh inverse gives a proof
            continue
        size = _pivot(master.rows, basis, offer, pricer.ranking, leaving)
        moved = basis.basic[leaving].x * offer.gain > 1e-3 * tolerance * size
        age, stalls, peak = age + 1, 0 if moved else stalls + 1, max(peak, size)
        tolerance *= 2 if stalls and stalls % (20 * rows) == 0 else 1
    return FAILED, 0.0


@step
def _polish(master: Master, basis: Basis, objective: Objective) -> float:
    """Find x and y afresh, to undo drift. Return the greatest size of y."""
    find_x(master.rows, basis)
    cost, size = basis.entering, 0.0
    for p in range(len(cost)):
        variable, goal = basis.basic[p].variable, elastic_goal(master.rows, basis.basic[p].variable)
        cost[p] = -master.goals[goal].penalty if goal >= 0 else 0.0
        if variable == RANKING:
            cost[p] = -objective.weight * basis.basic[p].loss
        elif variable == len(master.goals):
            cost[p] = objective.aim
        elif variable == master.aim.goal:
            cost[p] = objective.level
    refine(basis.basic, basis.column.T, basis.inverse.T, cost, basis.image)
    for i in range(len(cost)):
        master.rows[i].y, size = basis.image[i], max(size, abs(basis.image[i]))
    return size


@step
def elastic_goal(rows: Array, variable: int) -> int:
    """The goal that `variable` breaks, or -1 if it is not an elastic slack."""
    row, over = slack_row(variable)
    return rows[row].goal if row and (over or rows[row].equal) else -1


@step
def _offer_other(master: Master, column: Array, objective: Objective, rounding: Rounding) -> Offer:
    """The level or slack with the greatest gain, beyond `rounding`."""
    rows, tolerance, s = master.rows, rounding.tolerance, len(master.goals)
    best, most = RANKING, tolerance * rounding.drift
    aim_gain, aim_size = objective.aim, abs(objective.aim)
    for f in range(len(master.goals)):
        goal, gain = master.goals[f], objective.level * (f == master.aim.goal)
        size = abs(gain)
        for i in range(unsigned(goal.head), unsigned(goal.end)):
            row, y = rows[i], rows[i].y
            gain, size = gain - y * row.level, size + abs(y * row.level)
            aim_gain, aim_size = aim_gain - y * row.aim, aim_size + abs(y * row.aim)
            penalty = goal.penalty * ((y > 0) | row.equal)
            if abs(y) - penalty > max(most * (1 + 1e-9), tolerance * penalty):
                best, most = slack(signed(i), y > 0), abs(y) - penalty
        if gain > max(most * (1 + 1e-9), tolerance * size):
            best, most = f, gain
    if aim_gain > max(most * (1 + 1e-9), tolerance * aim_size):
        best, most = s, aim_gain
    (own, over), column[0] = slack_row(best), 0.0
    for i in range(1, len(rows) * (best != RANKING)):
        column[i] = rows[i].aim if best == s else rows[i].level * (rows[i].goal == best)
        column[i] += (i == own) * (-1.0 if over else 1.0)
    return Offer(SOLVED, best, most * (best != RANKING), 0.0, 0.0, np.inf, 0.0)


@inline
def _offer_ranking(
    pricer: Pricer,
    master: Master,
    column: Array,
    objective: Objective,
    rounding: Rounding,
    lowest: float,
) -> Offer:
    """The best ranking near the multipliers of the `lowest` bound; if it is no gain, that at y.

    This is Wentges's smoothing.
    """
    rows = master.rows
    swings = len(rows) > STEADY + 1 and lowest < np.inf
    pull = min(1 - STEADY / len(rows), PULL) if swings else 0.0
    while True:
        for row in rows:
            row.price = row.y + pull * (row.centre - row.y) if pull else row.y
        weight = set_prices(pricer, master, objective.weight, rounding)
        if np.isnan(weight) or not rank(pricer, weight, pricer.ranking):
            return Offer(FAILED if np.isnan(weight) else RUNAWAY, RANKING, 0.0, 0.0, 0.0, 0.0, 0.0)
        loss, utility = evaluate(pricer, master, column)
        gain, bound, size = _appraise(rows, column, objective.weight * loss, rounding, lowest)
        if gain or not pull:
            return Offer(SOLVED, RANKING, gain, loss, utility, bound, size)
        pull = 0.0


@step
def _appraise(
    rows: Array, column: Array, cost: float, rounding: Rounding, lowest: float
) -> tuple[float, float, float]:
    """The `gain`, `bound` and `size` of the best ranking at the rows' prices."""
    gain, bound, charged = -cost - rows[0].y, -cost, 0.0
    size = cost + abs(rows[0].y) + rounding.drift
    for i in range(1, len(rows)):
        row = rows[i]
        gain, bound = gain - row.y * column[i], bound + row.price * (row.rhs - column[i])
        charged += surcharge(rounding, row.measure, row.y) * abs(column[i])
        size += abs(row.y * row.rhs)
    for i in range(len(rows) * (bound < lowest)):
        rows[i].centre = rows[i].price
    real = gain > charged + rounding.tolerance * size
    return gain * real, bound - charged, size + charged / rounding.tolerance


@step
def _leaving(basis: Basis, care: float, shake: int) -> int:
    """Find the entering column's image, and the position that it would take, or -1."""
    if care:
        refine(basis.basic, basis.column, basis.inverse, basis.entering, basis.image)
        for own in basis.basic:
            own.noise *= care
    else:
        transform(basis.inverse, basis.entering, basis.image)
        size = 0.0
        for entry in basis.image:
            size = max(size, abs(entry))
        for own in basis.basic:
            own.noise, own.x_noise = 1e-10 * size, 1e-14
    return ratio_test(basis.basic, basis.image, shake)


@step
def _pivot(rows: Array, basis: Basis, offer: Offer, ranking: Array, leaving: int) -> float:
    """Put the offered variable in the position `leaving`. Return the greatest size of y."""
    p, size = unsigned(leaving), 0.0
    new, length = basis.basic[p], max(basis.basic[p].x / basis.image[p], 0.0)
    exchange(basis.inverse, basis.image, leaving)
    for i in range(len(rows)):
        rows[i].y += offer.gain * basis.inverse[i, p]
        basis.basic[i].x -= length * basis.image[i]
        basis.column[p, i], size = basis.entering[i], max(size, abs(rows[i].y))
    new.variable, new.x, new.loss, new.utility = offer.variable, length, offer.loss, offer.utility
    for j in range(len(ranking)):
        basis.ranking[p, j] = ranking[j]
    return size
