"""Scaling a list, and writing its rows."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, LEVEL, LOSS, RATIO, SCORE
from fairlp._kernels.simplex.state import (
    BASE,
    FIRST,
    FLOOR,
    GAIN,
    LAST,
    LOWER,
    MERIT,
    RULE,
    SIZE,
    UPPER,
    Array,
    Master,
    Ranker,
    Rules,
    magnitude,
)


@step
def scale_list(
    ranker: Ranker, v: Array, w: Array, order: Array, slot: Array
) -> tuple[float, float, float, float]:
    """Fill in `ranker`; return the top score, the range of scores and the sums of v and w."""
    top, bottom, reach, exposure, filled = -np.inf, np.inf, 0.0, 0.0, 0
    for c in range(len(ranker.edges) - 1):
        for i in range(ranker.edges[c], ranker.edges[c + 1]):
            ranker.cell[i] = c
        if ranker.edges[c] < ranker.edges[c + 1]:
            top = max(top, ranker.u[ranker.edges[c]])
            bottom = min(bottom, ranker.u[ranker.edges[c + 1] - 1])
    span = top - bottom if top > bottom else abs(top) if top != 0 else 1.0
    for i in range(len(ranker.u)):
        ranker.scaled[i] = (ranker.u[i] - top) / span
    for j in order:
        if j < len(ranker.v):
            slot[filled] = j
            reach, exposure, filled = reach + v[j], exposure + w[j], filled + 1
    for j in range(filled):
        ranker.v[j] = v[slot[j]] / reach if reach > 0 else 0.0
        ranker.w[j] = w[slot[j]] / exposure if exposure > 0 else 0.0
    return top, span, reach, exposure


@step
def scale_rows(
    ranker: Ranker,
    rules: Rules,
    totals: Array,
    limits: Array,
    utility_unit: float,
    exposure: float,
    greedy: float,
    state: Array,
    units: Array,
) -> None:
    """Find each term's merits and unit, and each cell's part in its measures."""
    merits, cells = state[MERIT], len(totals)
    for f in range(len(rules.terms)):
        rule, gain, merit = rules.terms[f, RULE], rules.terms[f, GAIN], rules.terms[f, BASE]
        first, last = rules.terms[f, FIRST], rules.terms[f, LAST]
        for r in range(first, last):
            merits[r] = 0.0 if rule != BOUNDS else limits[SIZE, r] if merit == FIXED else exposure
        size, all_merit = 0.0, 0.0
        for c in range(cells):
            r = first + rules.table[f, c]
            ranker.measure[f, c] = r if r < last and totals[c, 0] > 0 else -1
            if ranker.measure[f, c] >= 0 and rule == LEVEL:
                merits[r] = limits[SIZE, r]
            elif ranker.measure[f, c] >= 0 and rule == RATIO:
                part = totals[c, 0] if merit == COUNT else totals[c, 1]
                merits[r], size, all_merit = merits[r] + part, size + totals[c, 0], all_merit + part
        compared = 0
        for r in range(first, last):
            compared += merits[r] > 0
        if rule != BOUNDS and compared < 2:
            for r in range(first, last):
                merits[r] = 0.0

        unit = 0.0
        for c in range(cells):
            r = ranker.measure[f, c]
            if r >= 0 and merits[r] > 0:
                most = ranker.u[ranker.edges[c]] if gain == SCORE else abs(rules.factors[f, c])
                unit = max(unit, most * exposure / merits[r])
            else:
                ranker.measure[f, c] = -1
        if rule == RATIO and compared > 1:  # the level at which all groups would be equal
            unit = exposure / (size if gain == SCORE else all_merit)
        elif gain == LOSS:
            bound = limits[LOWER, first] if limits[UPPER, first] == np.inf else limits[UPPER, first]
            unit = max(abs(bound), abs(greedy) * utility_unit)
            unit = unit if unit > 0 else utility_unit
        units[0, f] = unit = (unit if unit > 0 else 1.0) * units[1, f]

        for c in range(cells):
            r = ranker.measure[f, c]
            if r >= 0:
                ranker.rate[f, c] = rules.factors[f, c] * (exposure / unit) / merits[r]
        if gain == LOSS:
            ranker.rate[f, 0] = utility_unit / unit
        # A common shift keeps a free level from going negative.
        shift = -np.inf if rule == LEVEL else 0.0
        for r in range(first, last):
            if rule == LEVEL and merits[r] > 0:
                shift = max(shift, limits[UPPER, r])
        for r in range(first, last):
            state[LOWER, r], state[UPPER, r] = (
                (limits[LOWER, r] - shift) / unit,
                (limits[UPPER, r] - shift) / unit,
            )


@step
def build_master(rules: Rules, limits: Array, state: Array, master: Master) -> None:
    """Write a row for each finite bound, or one for both where they meet. Level 0 is the goal's."""
    for t in range(len(master.worth)):
        master.worth[t] = 0.0
        for i in range(len(master.rhs)):
            master.levels[t, i] = 0.0
    master.measure[0], master.sign[0], master.rhs[0], master.equal[0] = 0, 0.0, 1.0, True
    i, t = 1, 0
    for f in range(len(rules.terms)):
        rule, aimed = rules.terms[f, RULE], f == rules.goal[0]
        t += rule != BOUNDS
        if aimed and rule == RATIO:  # maximise the least measure, less a multiple of the greatest
            master.worth[0], master.worth[t] = 1.0, -1.0
        elif aimed:  # minimise a widening of the bounds
            master.worth[0] = -1.0
        for r in range(rules.terms[f, FIRST], rules.terms[f, LAST]):
            if state[MERIT, r] <= 0:
                continue
            lower, upper, ratio = state[LOWER, r], state[UPPER, r], limits[FLOOR, r]
            if rule == RATIO:
                ratio = 0.0 if aimed else ratio * (1 - rules.ease)
            else:
                lower, upper = lower - rules.ease, upper + rules.ease
            moves = aimed and rules.goal[1] <= r < rules.goal[2]
            equal = lower == upper and ratio == 1 and not moves
            for sign in (1.0, -1.0):
                rhs = upper if sign > 0 else -lower
                if rhs < np.inf and not (equal and sign < 0):
                    master.measure[i], master.sign[i], master.rhs[i] = r, sign, rhs
                    master.equal[i] = equal
                    if rule != BOUNDS:
                        master.levels[t, i] = -1.0 if sign > 0 else ratio
                    if moves:
                        master.levels[0, i] = -1.0 if rule != RATIO else 1.0 if sign < 0 else 0.0
                    i += 1
    master.size[0], master.size[1] = i, t + 1
    used = False
    for row in range(i):
        used |= master.levels[0, row] != 0
    if not used:
        master.worth[0] = 0.0


@step
def rescale(terms: Array, m: Array, units: Array, low: float, high: float) -> bool:
    """Make the greatest measure the unit of each ratio term in which it lies between two sizes."""
    changed = False
    for f in range(len(terms)):
        largest = magnitude(m[terms[f, FIRST] : terms[f, LAST]])
        if terms[f, RULE] == RATIO and low < largest < high:
            units[1, f] *= largest
            changed = True
    return changed
