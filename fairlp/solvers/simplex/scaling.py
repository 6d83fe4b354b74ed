"""One list's merits, units and rows."""

from typing import Any

import numpy as np

from fairlp._jit import Array, step
from fairlp.model import BOUNDS, COUNT, LEVEL, LOSS, RATIO, SCORE, TOTAL
from fairlp.ranking import RunSorter, run_size, score_origin, score_sum
from fairlp.solvers.simplex.state import Master, Pricer

APART = 1e4  # scores this many times further out than all the nearer ones are outliers


@step
def loss_unit(pricer: Pricer) -> float:
    """About what fairness might cost: the slots' weight times the scores' spread, but for outliers.

    Too small a unit only takes longer, where one too great would hide real differences.
    """
    scores, origin = pricer.runs.scores, score_origin(pricer.runs)
    spread, widest, weight, size = np.inf, 0.0, 0.0, 0.0
    for score in scores:
        spread = min(spread, abs(score - origin) if score != origin else np.inf)
        widest = max(widest, abs(score - origin))
    grown = spread < widest
    while grown:
        near = spread
        for score in scores:
            near = max(near, abs(score - origin) * (abs(score - origin) <= APART * spread))
        spread, grown = near, spread < near < widest
    for j in range(len(pricer.ranking)):
        weight += pricer.ranker.v[j]
        size += abs(scores[pricer.greedy[j]]) * pricer.greedy_attention[j]
    unit = min(spread * weight, 16 * size if size > 0 else np.inf)
    return max(unit, 1e-200 * widest, 1e-290) if 0 < unit < np.inf else 1.0


@step
def weigh(pricer: Pricer, sorter: RunSorter, measures: Array, summed: bool) -> None:
    """Add up each measure's candidates: its `merit` by score, its `value` by count, and more."""
    runs, cells = pricer.runs, pricer.cells
    for measure in measures:
        measure.merit = measure.value = measure.mass = measure.low = measure.high = 0.0
        measure.scale = measure.price = measure.surcharge = 0.0
    for r in range(len(runs.item_class)):
        size, total = run_size(sorter, r), score_sum(sorter, r) if summed else 0.0
        best, worst = runs.scores[runs.edges[r]], runs.scores[runs.edges[r + 1] - 1]
        for entry in range(cells.first[runs.item_class[r]], cells.first[runs.item_class[r] + 1]):
            measure, weight = measures[cells.measure[entry]], cells.weight[entry]
            scored = cells.scored[cells.measure[entry]]
            measure.merit += weight * total
            measure.value += weight * size
            measure.mass += weight * (total if scored else size)
            for gain in (weight * best, weight * worst) if scored else (weight, weight):
                measure.low, measure.high = min(measure.low, gain), max(measure.high, gain)


@step
def scale(goal: Any, measures: Array, limits: Array, n: int, exposure: float, loss: float) -> None:
    """After `weigh`: choose the unit of `goal`, and scale those of its measures that have merit.

    The list has `n` candidates and this much `exposure`, and counts its `loss` in that unit.
    """
    compared, merits, mass, most = 0, 0.0, 0.0, 0.0
    for m in range(goal.first, goal.last):
        measure = measures[m]
        if goal.merit != SCORE:
            fixed = limits[m].sizes * (exposure if goal.merit == TOTAL else 1.0)
            measure.merit = measure.value if goal.merit == COUNT else fixed
        if measure.merit > 0 and (goal.kind == BOUNDS or measure.mass > 0):
            measure.scale = 1 / measure.merit
            compared, merits, mass = compared + 1, merits + measure.merit, mass + measure.mass
            most = max(most, max(measure.high, -measure.low) * exposure / measure.merit)
    if goal.kind == RATIO:  # the level at which all groups would be equal
        most = exposure * mass / merits / n
    elif goal.gain == LOSS:
        limit = limits[goal.first]
        most = max(loss, limit.lower, limit.upper if limit.upper < np.inf else 0.0)
        measures[goal.first].high = np.inf
    goal.unit = most if most > 0 else 1.0
    for m in range(goal.first, goal.last):
        measures[m].scale *= (goal.kind == BOUNDS or compared > 1) / goal.unit


@step
def write_rows(master: Master, f: int, limits: Array, exposure: float, ease: float) -> None:
    """Write goal f's rows: one for each bound that could bind, or one for both where they meet."""
    goal, aim = master.goals[f], master.aim
    goal.head = goal.end = master.goals[f - 1].end if f else 1
    shift = -np.inf if goal.kind == LEVEL else 0.0  # keeps a free level from going negative
    for m in range(goal.first, goal.last):
        if goal.kind == LEVEL and master.measures[m].scale > 0:
            shift = max(shift, limits[m].upper)
    for m in range(goal.first, goal.last):
        measure, ratio = master.measures[m], limits[m].ratio
        if not measure.scale > 0:
            continue
        lower, upper = (limits[m].lower - shift) / goal.unit, (limits[m].upper - shift) / goal.unit
        if goal.kind == RATIO:
            ratio = 0.0 if f == aim.goal else ratio * (1 - ease)
        else:
            lower, upper = lower - ease, upper + ease
        if goal.kind == BOUNDS:
            lower = lower if lower > measure.low * measure.scale * exposure else -np.inf
            upper = np.inf if upper >= measure.high * measure.scale * exposure else upper
        moves = aim.first <= m < aim.last
        equal = lower == upper and ratio == 1 and not moves
        for sign, rhs in ((1.0, upper), (-1.0, np.inf if equal else -lower)):
            if rhs < np.inf:
                row = master.rows[goal.end]
                row.goal, row.measure, row.equal, row.sign, row.rhs = f, m, equal, sign, rhs
                row.level = 0.0 if goal.kind == BOUNDS else -1.0 if sign > 0 else ratio
                row.aim = moves * (-1.0 if goal.kind != RATIO else 1.0 if sign < 0 else 0.0)
                goal.end += 1
