"""The linear program over ``x[j, i]``, the part of slot j that item i has, by the dual simplex.

Its rows are the bounds of a law, with one more for each item and each slot. Only those that hold
with equality are *active*; any other joins them when it is violated. Costs are not negative, so
the method can start from nothing shown, and its value only rises.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, record, step
from fairlp.ranking.rules.law import BEGIN, BOUND, END, LEAST, MOST, PARENT

ZERO = 1e-9  # the matrix holds only 0 and 1, so a true value is never near this
# A basic variable is ``x[slot, place]``. An active row's `side` is 1 at its LEAST, -1 at its MOST,
# and the leaving variable rises by `rho` with it.
BASIC = record("", "slot place", "x")
ACTIVE = record("", "row side", "price rho")


class Program(NamedTuple):
    """The state of the method, with r basic variables and r active rows."""

    law: Array  # its last k rows are the slots'
    codes: Array  # each item's row
    reduced: Array  # (k, m): the reduced costs
    alpha: Array  # (k + 1, m): the pivot row
    inverse: Array  # [active row, basic variable]
    basic: Array
    active: Array
    column: Array  # the entering variable's, one a basic variable
    weights: Array  # one a row of `law`: its level, or its part in the pivot row
    counted: Array  # scratch: one a row of `law`


@step
def pivot(program: Program, r: int) -> tuple[int, float]:
    """Mend the worst violation. Returns the new r, and the rise in value.

    The rise is -1 if nothing is violated, and infinite if the rows cannot hold.
    """
    basic, active = program.basic, program.active
    row, change = _violated(program, r)
    leaving = r
    for q in range(r):
        if -basic[q].x > max(abs(change), ZERO):
            leaving, change = q, -basic[q].x
    if change == 0:
        return r, -1.0
    way = 1 if change > 0 else -1
    if leaving == r:
        _activate(program, r, row, way)
        r += 1
    _pivot_row(program, r, leaving)
    j, i, ratio = _entering(program, r, way)
    if ratio == np.inf:
        return r, ratio
    _exchange(program, r, leaving, j, i, change)
    for p in range(r):
        active[p].price -= ratio * way * active[p].rho
    for slot in range(len(program.reduced)):
        reduced, alpha = program.reduced[slot], program.alpha[slot]
        for item in range(len(reduced)):
            reduced[item] += ratio * way * alpha[item]
    basic[leaving].slot, basic[leaving].place = j, i
    if j < 0:
        r -= 1
        _release(program, r, i, leaving)
    return r, ratio * abs(change)


@step
def spread(program: Program, j: int, i: int, amount: float, levels: Array) -> None:
    """Add `amount` to the `levels` of the rows that count item i in slot j."""
    law, link = program.law, program.codes[i]
    levels[len(law) - len(program.reduced) + j] += amount
    while link:
        row = law[link, BOUND]
        if law[row, BEGIN] <= j < law[row, END]:
            levels[row] += amount
        link = law[link, PARENT]


@step
def _violated(program: Program, r: int) -> tuple[int, float]:
    """The row most over its MOST or else the earliest under its LEAST, and the change it needs.

    Slots thus fill from the top, as in a sort, which takes about two pivots each.
    """
    law, levels = program.law, program.weights
    for row in range(len(law)):
        levels[row] = 0.0
    for q in range(r):
        if abs(program.basic[q].x) > ZERO / 1000:
            slot, item = program.basic[q].slot, program.basic[q].place
            spread(program, slot, item, program.basic[q].x, levels)
    worst, change = 0, 0.0
    for row in range(len(law)):
        if law[row, MOST] - levels[row] < min(change, -ZERO):
            worst, change = row, law[row, MOST] - levels[row]
        elif law[row, LEAST] - levels[row] > ZERO and (
            change == 0 or (change > 0 and law[row, END] < law[worst, END])
        ):
            worst, change = row, law[row, LEAST] - levels[row]
    return worst, change


@step
def _activate(program: Program, r: int, row: int, way: int) -> None:
    """Add `row` as active row r, with its level as basic variable r, which is about to leave."""
    inverse, counted = program.inverse, program.counted
    basic, active = program.basic, program.active
    for p in range(r):
        inverse[p, r] = inverse[r, p] = 0.0
    for q in range(r):
        counted[row] = 0.0
        spread(program, basic[q].slot, basic[q].place, 1.0, counted)
        for p in range(r if counted[row] else 0):
            inverse[p, r] += inverse[p, q]
    inverse[r, r], active[r].row, active[r].side = -1.0, row, way
    basic[r].x = active[r].price = 0.0


@step
def _pivot_row(program: Program, r: int, leaving: int) -> None:
    """Write how the leaving variable rises with each active row, and falls with each x."""
    law, alpha, weights = program.law, program.alpha, program.weights
    k, m = program.reduced.shape
    for row in range(len(law)):
        weights[row] = 0.0
    for p in range(r):
        rho = program.inverse[p, leaving]
        weights[program.active[p].row] = program.active[p].rho = rho * (abs(rho) > ZERO / 1000)
    for j in range(k + 1):  # first as the change from one slot to the next
        slots = len(law) - k
        change = (weights[slots + j] if j < k else 0.0) - (weights[slots + j - 1] if j else 0.0)
        for i in range(m):
            alpha[j, i] = change
    for i in range(m):
        link = program.codes[i]
        while link:
            row = law[link, BOUND]
            if weights[row]:
                alpha[min(law[row, BEGIN], k), i] += weights[row]
                alpha[min(law[row, END], k), i] -= weights[row]
            link = law[link, PARENT]
    for j in range(1, k):
        before, after = alpha[j - 1], alpha[j]
        for i in range(m):
            after[i] += before[i]


@step
def _entering(program: Program, r: int, way: int) -> tuple[int, int, float]:
    """The ratio test: (j, i) for ``x[j, i]`` or (-1, p) for active row p, and the least ratio."""
    slot, item, least = -1, -1, np.inf
    for j in range(len(program.reduced)):
        reduced, alpha = program.reduced[j], program.alpha[j]
        for i in range(len(reduced)):
            if (-way * alpha[i] > ZERO) & (reduced[i] < least * -way * alpha[i]):
                slot, item, least = j, i, max(reduced[i] / (-way * alpha[i]), 0.0)
    for p in range(r):
        row, side = program.active[p].row, program.active[p].side
        rate, price = program.active[p].rho * side * way, program.active[p].price * side
        free = program.law[row, LEAST] < program.law[row, MOST]
        if free and rate > ZERO and price < least * rate:
            slot, item, least = -1, p, max(price / rate, 0.0)
    return slot, item, least


@step
def _exchange(program: Program, r: int, leaving: int, j: int, i: int, change: float) -> None:
    """Move the leaving variable by `change`, and give its place in the basis to (j, i)."""
    inverse, counted, column = program.inverse, program.counted, program.column
    basic, active = program.basic, program.active
    for p in range(r):
        column[p] = counted[program.active[p].row] = 0.0
    if j < 0:
        counted[program.active[i].row] = -1.0
    else:
        spread(program, j, i, 1.0, counted)
    for p in range(r):
        entry = counted[program.active[p].row]
        for q in range(r if entry else 0):
            column[q] += entry * inverse[p, q]
    element = column[leaving]
    for p in range(r):
        for q in range(r if active[p].rho else 0):
            inverse[p, q] -= active[p].rho / element * column[q]
        inverse[p, leaving] = active[p].rho / element
    for q in range(r):
        basic[q].x += change / element * column[q]
    basic[leaving].x = -change / element


@step
def _release(program: Program, last: int, p: int, q: int) -> None:
    """Drop active row p, whose level has become basic variable q, and move the `last` there."""
    inverse = program.inverse
    for at in range(last + 1):
        inverse[p, at] = inverse[last, at]
    for at in range(last):
        inverse[at, q] = inverse[at, last]
    program.active[p], program.basic[q] = program.active[last], program.basic[last]
