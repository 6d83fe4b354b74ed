"""The master program of one list: how goals are encoded, scaled, and written as rows.

A goal bounds each of its measures m by ``lower + ratio·t ≤ m ≤ upper + t``; see `Goal`. Its *level*
t is a variable of the program, unless its kind is BOUNDS. Each side is one row:

    sign·m + level·t + aim·s + slack = rhs

The coefficients and the right-hand side of a ceiling, and of a floor, are:

    kind     ceiling: sign  level  aim  rhs       floor: sign  level  aim  rhs
    BOUNDS             1      0    −1   upper            −1    0      −1   −lower
    LEVEL              1     −1    −1   upper            −1    1      −1   −lower
    RATIO              1     −1     0   0                −1    ratio   1   0

The variable s exists only under an `Aim`, and `aim` is 0 in the rows that are not aimed at. So s
widens both bounds or, under a ratio, lies below every measure. The aimed goal's `ratio` is 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, Record, record, routine, segment_range, signed, step
from fairlp.model import BOUNDS, COUNT, LEVEL, LOSS, RATIO, SCORE, SHOWN, TOTAL, Goal
from fairlp.problem import ItemClasses, count_measures
from fairlp.ranking import RunSorter, Shortlist, run_size, score_sum

# A `Goal`, which has the measures from `first` up to `last`. The rest is for the list in hand:
#   first_row, last_row  Its rows are from the one up to the other.
#   unit                 What its measures are divided by, so that its rows are near 1.
#   penalty              The cost of each unit of its elastic slacks.
#   violation            By how much the latest mixture misses it.
GOAL = record(
    "is_promise", "kind gain merit first last first_row last_row", "unit penalty violation"
)

# What a goal asks of one measure in one list. `merit` is the size in its `Measures`.
LIMIT = record("", "", "lower upper ratio merit")

# One measure in the list in hand.
#   count, score      Its candidates' number and the sum of their scores, by weight.
#   low, high         The least and the most that a unit of exposure can add to its gain, or 0.
#   scale             One over its merit and its goal's unit; 0 if it has no rows.
#   price, surcharge  What the rows charge for a unit of gain; see `pricing.set_prices`.
#   gain              Its total gain in the latest ranking.
#   first_row         Its rows are from this up to `last_row`.
MEASURE = record("", "first_row last_row", "count score low high scale price surcharge gain")

# A row on one `measure` of a `goal`, with the coefficients in the formula above.
#   equal   It is an equation, in place of a floor and a ceiling, so both slacks are elastic.
#   y       Its multiplier.
#   centre  The multiplier that gave the best bound so far.
#   price   The multiplier at which rankings are found, between those two.
#   mixed   ``sign·m`` under the latest mixture.
ROW = record("equal", "goal measure", "sign level aim rhs y centre price mixed")


class EncodedGoals(NamedTuple):
    """Goals as the kernel reads them. Their measures are numbered end to end."""

    goals: Array  # of `GOAL`
    limits: Array  # of `LIMIT`, (lists, measures), or (1, measures) if all lists have the same
    worst: bool  # whether prices can make the lowest scores of an item class its best


class Aim(NamedTuple):
    """A goal to come as near to as the others allow, in place of maximising utility.

    For a ratio, s is the least measure and t the greatest. Otherwise s widens the bounds.
    """

    goal: int = -1  # -1 is no aim
    first: int = 0  # s is in the rows of the measures from `first` up to `last`
    last: int = 0


class SimplexMaster(NamedTuple):
    """The linear program over the rankings of one list."""

    goals: Array
    measures: Array
    rows: Array
    aim: Aim
    loss_unit: float  # the objective counts utility in these
    halt: Array


def encode_goals(goals: Sequence[Goal], lists: int) -> EncodedGoals:
    """The `goals` for this many `lists`."""
    by_list = lists > 1 and any(
        np.ndim(goal.ratio) or np.broadcast(goal.lower, goal.upper).ndim > 1 for goal in goals
    )
    count = count_measures(goals)
    limits, records, last, worst = np.empty((lists if by_list else 1, count), LIMIT), [], 0, False
    for goal in goals:
        measures = goal.measures
        first, last = last, last + len(measures.labels)
        records.append(
            (goal.is_promise, goal.kind, measures.gain, measures.merit, first, last, *[0] * 5)
        )
        limit = limits[:, first:last]
        limit["lower"], limit["upper"], limit["merit"] = goal.lower, goal.upper, measures.sizes
        limit["ratio"].T[:] = goal.ratio
        worst |= measures.gain == SCORE or (measures.gain == LOSS and bool(np.max(goal.lower) > 0))
    return EncodedGoals(np.array(records, GOAL), limits, worst)


@routine
def new_master(goals: Array, measures: int, aim: Aim, halt: Array) -> SimplexMaster:
    """Room for any list's program. Threads share the `goals`, so each list writes in a copy."""
    rows = np.empty(1 + 2 * measures, ROW)
    return SimplexMaster(goals.copy(), np.empty(measures, MEASURE), rows, aim, 1.0, halt)


@step
def state_master(
    room: SimplexMaster,
    limits: Array,
    at: int,
    sorter: RunSorter,
    shortlist: Shortlist,
    classes: ItemClasses,
    w: Array,
    loss_unit: float,
    margin: float,
) -> SimplexMaster:
    """The program of list `at`, which fills the slots with the exposure weights `w`, in `room`.

    The `margin` loosens every row.
    """
    goals, measures, rows, own = room.goals, room.measures, room.rows, min(at, len(limits) - 1)
    exposure, by_score = 0.0, False
    for weight in w:
        exposure += weight
    for goal in goals:
        by_score |= SCORE in (goal.gain, goal.merit)
    for measure in measures:
        measure.count = measure.score = measure.low = measure.high = 0.0
        measure.scale = measure.price = measure.surcharge = 0.0
    for r, item_class in enumerate(shortlist.item_class):
        ends = shortlist.scores[shortlist.edges[r]], shortlist.scores[shortlist.edges[r + 1] - 1]
        score = score_sum(sorter, r) if by_score else 0.0
        add_run(measures, classes, item_class, run_size(sorter, r), score, ends)
    rows[0].rhs, count, candidates = 1.0, 1, signed(sorter.edges[len(shortlist.item_class)])
    for f, goal in enumerate(goals):
        total, goal.first_row = float(len(w)) if goal.gain == SHOWN else exposure, count
        scale_measures(goal, measures, limits[own], candidates, total, loss_unit)
        count = write_rows(rows, goal, f, measures, limits[own], room.aim, total, margin)
    return SimplexMaster(goals, measures, rows[:count], room.aim, loss_unit, room.halt)


@step
def add_run(
    measures: Array, classes: ItemClasses, item_class: int, count: int, score: float, ends: tuple
) -> None:
    """Add `count` candidates of one class, whose scores sum to `score` and lie between `ends`."""
    for entry in segment_range(classes.first, item_class):
        m, weight = classes.measure[entry], classes.weight[entry]
        measure = measures[m]
        measure.count += weight * count
        measure.score += weight * score
        for end in ends:
            gain = weight * end if classes.gain[m] == SCORE else weight
            measure.low, measure.high = min(measure.low, gain), max(measure.high, gain)


@step
def scale_measures(
    goal: Record, measures: Array, limits: Array, n: int, exposure: float, loss_unit: float
) -> None:
    """Choose the unit of a `goal`, and scale its measures, in a list of `n` candidates.

    A measure gets no scale, and so no rows, if it has no merit or nothing to be compared with.
    """
    scaled, merits, gains, unit = 0, 0.0, 0.0, 0.0
    for m in range(goal.first, goal.last):
        measure = measures[m]
        merit = limits[m].merit * (exposure if goal.merit == TOTAL else 1.0)
        if goal.merit in (COUNT, SCORE):
            merit = measure.count if goal.merit == COUNT else measure.score
        gain = measure.score if goal.gain == SCORE else measure.count
        if merit > 0 and (goal.kind == BOUNDS or gain > 0):
            measure.scale = 1 / merit
            scaled, merits, gains = scaled + 1, merits + merit, gains + gain
            unit = max(unit, max(measure.high, -measure.low) * exposure / merit)
    # So far the unit is the most that a measure could be.
    if goal.kind == RATIO:
        unit = exposure * gains / merits / n  # the measure of all groups as one, at even exposure
    elif goal.gain == LOSS:
        limit = limits[goal.first]
        unit = max(loss_unit, limit.lower, limit.upper if limit.upper < np.inf else 0.0)
        measures[goal.first].high = np.inf  # so that a ceiling on the loss always gets its row
    goal.unit = unit if unit > 0 else 1.0
    for m in range(goal.first, goal.last):
        measures[m].scale *= 1 / goal.unit if goal.kind == BOUNDS or scaled > 1 else 0.0


@step
def write_rows(
    rows: Array,
    goal: Record,
    f: int,
    measures: Array,
    limits: Array,
    aim: Aim,
    exposure: float,
    margin: float,
) -> int:
    """Write the rows of `goal`, which is number f, from its `first_row`. Return its `last_row`.

    There is one row for each bound that could bind, or one for both where they meet.
    """
    # A LEVEL goal's t may be negative, but no variable can. So the variable is t + shift, where the
    # shift is the highest upper bound. That bound's row then reads m ≤ t + shift, and m ≥ 0.
    shift = -np.inf if goal.kind == LEVEL else 0.0
    for m in range(goal.first, goal.last):
        if goal.kind == LEVEL and measures[m].scale > 0:
            shift = max(shift, limits[m].upper)
    goal.last_row = goal.first_row
    for m in range(goal.first, goal.last):
        measure, limit = measures[m], limits[m]
        measure.first_row = measure.last_row = goal.last_row
        if not measure.scale > 0:
            continue
        lower, upper = (limit.lower - shift) / goal.unit, (limit.upper - shift) / goal.unit
        if goal.kind == RATIO:
            ratio = 0.0 if f == aim.goal else limit.ratio * (1 - margin)
        else:
            ratio, lower, upper = 1.0, lower - margin, upper + margin
        if goal.kind == BOUNDS:  # A bound that no ranking can violate needs no row.
            lower = lower if lower > measure.low * measure.scale * exposure else -np.inf
            upper = np.inf if upper >= measure.high * measure.scale * exposure else upper
        aimed = aim.first <= m < aim.last
        equal = lower == upper and ratio == 1 and not aimed
        for sign, rhs in ((1.0, upper), (-1.0, np.inf if equal else -lower)):
            if rhs < np.inf:
                row = rows[goal.last_row]
                row.goal, row.measure, row.equal, row.sign, row.rhs = f, m, equal, sign, rhs
                row.level = 0.0 if goal.kind == BOUNDS else -1.0 if sign > 0 else ratio
                # Under a ratio, s is below every measure. Otherwise it widens both sides.
                row.aim = aimed * (max(-sign, 0.0) if goal.kind == RATIO else -1.0)
                measure.last_row = goal.last_row = goal.last_row + 1
    return goal.last_row


@step
def excess(master: SimplexMaster, goal: Record, aimed: bool) -> tuple[float, float]:
    """The most that the mixture puts a goal's measures over their bounds, and under them, at t = 0.

    It looks at either the measures that are `aimed` at, or the others. For a ratio, whose bounds
    are 0, the result is the greatest measure and minus the least.
    """
    over = under = -np.inf
    for row in master.rows[goal.first_row : goal.last_row]:
        if (master.aim.first <= row.measure < master.aim.last) == aimed:
            error = row.mixed - row.rhs
            if row.sign < 0:
                under = max(under, error)
            else:
                over, under = max(over, error), max(under, -error) if row.equal else under
    return over, under


@step
def check_goals(master: SimplexMaster) -> float:
    """Write each goal's violation under the mixture, and return the worst.

    A ratio's violation is ``1 − min m / (ratio·max m)``. The rows that are aimed at have none.
    """
    worst = 0.0
    for goal in master.goals:
        over, under = excess(master, goal, False)
        if goal.kind == RATIO:
            ratio = abs(master.rows[goal.last_row - 1].level)
            goal.violation = 1 + under / (over * ratio) if over > 0 and ratio > 0 else 0.0
        else:
            goal.violation = over + under if goal.kind == LEVEL else max(over, under)
        worst = max(worst, goal.violation)
    return worst


@step
def has_unpriced_ratio(master: SimplexMaster) -> bool:
    """Whether a ratio below 1 has no price, so that a tie could raise it at no cost.

    A promise always qualifies, because its ties are later broken toward parity among its groups.
    """
    for goal in master.goals:
        rows, cost = master.rows[goal.first_row : goal.last_row], 0.0
        for row in rows:
            cost += abs(row.y * row.mixed)
        can_rise = goal.kind == RATIO and len(rows) > 0 and not rows[0].equal
        if goal.is_promise or (can_rise and cost < 1e-9):
            return True
    return False


@step
def write_multipliers(master: SimplexMaster, multipliers: Array) -> None:
    """Add the rows' multipliers to their measures', in the caller's units."""
    for row in master.rows[1:]:
        price = row.sign * row.y * master.loss_unit / master.goals[row.goal].unit
        multipliers[row.measure] += price
