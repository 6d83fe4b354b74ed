"""The pivoting loop."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.found import RUNAWAY
from fairlp._kernels.jit import step
from fairlp._kernels.kinds import FAILED, INFEASIBLE, SOLVED
from fairlp._kernels.simplex.basis import (
    elastic_row,
    exchange,
    find_x,
    invert,
    other_column,
    ratio_test,
    slack,
    solve_closely,
    transform,
)
from fairlp._kernels.simplex.pricing import OVERFLOW, RANKED, Rounding, evaluate, rank, surcharge
from fairlp._kernels.simplex.state import RANKING, Basis, Master, Objective, Pricer, magnitude

OPTIMAL = 1e-13  # a gain below this part of its own terms is rounding
SURELY = 1e-7  # a bound this far below 0, as a part of its terms, shows that the rows cannot hold
STEADY = 5  # with more rows than this y swings widely, so pricing stays near the best y so far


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
    pivot has, and must be `care` times its own noise.
    """
    rows, probing = len(basis.x), objective.weight == objective.aim == 0
    age, stalls, tolerance, lowest, stale, peak = 0, 0, OPTIMAL, np.inf, True, 0.0
    for turn in range(2000 + 1000 * rows):
        if master.halt[0] or (age >= rows + 64 and not invert(master, basis)):
            break
        size = magnitude(basis.y)
        fresh = stale or care > 0 or age >= rows + 64 or size < 1e-3 * peak
        if fresh:
            _polish(master, basis, objective)
            age, stale, size, peak = age * (age < rows + 64), False, magnitude(basis.y), 0.0
        peak, rounding = max(peak, size), Rounding(tolerance, 0.0 if fresh else size)
        offer = _offer_other(master, basis, objective, rounding)
        if not offer.gain:
            offer = _offer_ranking(pricer, master, basis, objective, rounding, lowest)
            lowest = min(lowest, offer.bound)
        hopeless = probing and offer.bound < -SURELY * offer.size
        if offer.outcome != SOLVED or (age == 0 and (hopeless or not offer.gain)):
            return INFEASIBLE if hopeless else offer.outcome, offer.bound
        leaving = -1
        if offer.gain and not hopeless:
            _find_image(basis, care)
            leaving = ratio_test(basis, turn if stalls > rows else 0)
        if leaving < 0:
            if age == 0:
                break
            age, tolerance = rows + 64, tolerance * 1.5  # only a fresh inverse gives a proof
            continue
        length = _pivot(pricer, basis, offer, leaving)
        age, stalls = age + 1, stalls + 1 if length * offer.gain <= 1e-3 * tolerance * size else 0
        if stalls and stalls % (20 * rows) == 0:
            tolerance *= 2
    return FAILED, 0.0


@step
def _polish(master: Master, basis: Basis, objective: Objective) -> None:
    """Find x and y afresh, to undo drift."""
    find_x(master, basis)
    for p in range(len(basis.x)):
        basis.cost[p] = _cost(master, objective, basis.variable[p], basis.loss[p])
    solve_closely(basis, basis.column.T, basis.inverse.T, basis.cost, basis.y, basis.noise)


@step
def _cost(master: Master, objective: Objective, variable: int, loss: float) -> float:
    if variable == RANKING:
        return -objective.weight * loss
    if variable <= len(master.goals):
        level = objective.level * (variable == master.aim.goal)
        return objective.aim if variable == len(master.goals) else level
    row = elastic_row(master, variable)
    return -master.goals[master.rows[row].goal].penalty if row else 0.0


@step
def _offer_other(
    master: Master, basis: Basis, objective: Objective, rounding: Rounding
) -> Offer:
    """The level or slack with the greatest gain, beyond `rounding`."""
    tolerance, y = rounding.tolerance, basis.y
    best, most = RANKING, tolerance * rounding.drift
    aim_gain, aim_size = objective.aim, abs(objective.aim)
    for f in range(len(master.goals)):
        goal = master.goals[f]
        gain = objective.level * (f == master.aim.goal)
        size = abs(gain)
        for i in range(np.uint32(goal.head), np.uint32(goal.end)):
            row = master.rows[i]
            gain, size = gain - y[i] * row.level, size + abs(y[i] * row.level)
            aim_gain, aim_size = aim_gain - y[i] * row.aim, aim_size + abs(y[i] * row.aim)
            penalty = goal.penalty * ((y[i] > 0) | row.equal)
            if abs(y[i]) - penalty > max(most * (1 + 1e-9), tolerance * penalty):
                best, most = slack(master, i, y[i] > 0), abs(y[i]) - penalty
        if gain > max(most * (1 + 1e-9), tolerance * size):
            best, most = f, gain
    if aim_gain > max(most * (1 + 1e-9), tolerance * aim_size):
        best, most = len(master.goals), aim_gain
    if best != RANKING:
        other_column(master, best, basis.entering)
    return Offer(SOLVED, best, most * (best != RANKING), 0.0, 0.0, np.inf, 0.0)


@step
def _offer_ranking(
    pricer: Pricer,
    master: Master,
    basis: Basis,
    objective: Objective,
    rounding: Rounding,
    lowest: float,
) -> Offer:
    """The best ranking near the multipliers of the `lowest` bound; if it is no gain, that at y.

    This is Wentges's smoothing.
    """
    y, blend, column = basis.y, basis.blend, basis.entering
    pull = 1 - STEADY / len(y) if len(y) > STEADY + 1 and lowest < np.inf else 0.0
    while True:
        for i in range(len(y)):
            blend[i] = y[i] + pull * (basis.centre[i] - y[i]) if pull else y[i]
        ranked = rank(pricer, master, blend, objective.weight, rounding)
        if ranked != RANKED:
            return Offer(FAILED if ranked == OVERFLOW else RUNAWAY, RANKING, 0.0, 0.0, 0.0, 0.0, 0.0)
        loss, utility = evaluate(pricer, master, column)
        bound = -objective.weight * loss
        gain, size, charged = bound - y[0], abs(y[0]) + rounding.drift - bound, 0.0
        for i in range(1, len(y)):
            row = master.rows[i]
            bound += blend[i] * (row.rhs - column[i])
            gain -= y[i] * column[i]
            charged += surcharge(rounding, row.measure, y[i]) * abs(column[i])
            size += abs(y[i] * row.rhs)
        if bound < lowest:
            for i in range(len(y)):
                basis.centre[i] = blend[i]
        gain *= gain > charged + rounding.tolerance * size
        if gain or not pull:
            size += charged / rounding.tolerance
            return Offer(SOLVED, RANKING, gain, loss, utility, bound - charged, size)
        pull = 0.0


@step
def _find_image(basis: Basis, care: float) -> None:
    if care:
        solve_closely(basis, basis.column, basis.inverse, basis.entering, basis.image, basis.noise)
        for p in range(len(basis.x)):
            basis.noise[p] *= care
    else:
        transform(basis.inverse, basis.entering, basis.image)
        noise = 1e-10 * magnitude(basis.image)
        for p in range(len(basis.x)):
            basis.noise[p], basis.x_noise[p] = noise, 1e-14


@step
def _pivot(pricer: Pricer, basis: Basis, offer: Offer, leaving: int) -> float:
    """Put the offered variable in the position `leaving`, and return its value."""
    length = max(basis.x[leaving] / basis.image[leaving], 0.0)
    exchange(basis.inverse, basis.image, leaving)
    for i in range(len(basis.x)):
        basis.y[i] += offer.gain * basis.inverse[i, leaving]
        basis.x[i] -= length * basis.image[i]
        basis.column[leaving, i] = basis.entering[i]
    basis.variable[leaving], basis.x[leaving] = offer.variable, length
    basis.loss[leaving], basis.utility[leaving] = offer.loss, offer.utility
    for j in range(len(pricer.ranking)):
        basis.ranking[leaving, j] = pricer.ranking[j]
    return length
