"""The linear program over ``x[j, i]``, the part of slot j that item i has, by the dual simplex.

Its rows are the bounds of a law, with one more for each item and each slot. Only those that hold
with equality are *active*; any other joins them when it is violated. Costs are not negative, so
the method can start from nothing shown, and its value only rises.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import step
from fairlp._kernels.ranker.law import BEGIN, BOUND, END, LEAST, MOST, PARENT

ZERO = 1e-9  # the matrix holds only 0 and 1, so a true value is never near this
SLOT, ITEM, ROW, SIDE = range(4)  # of `Program.basis`: each basic variable, and each active row
X, PRICE, RHO, COLUMN = range(4)  # of `Program.vectors`


class Program(NamedTuple):
    """The state of the method, with r basic variables and r active rows."""

    law: Array  # its last k rows are the slots'
    codes: Array  # each item's row
    reduced: Array  # (k, m): the reduced costs
    alpha: Array  # (k + 1, m): the pivot row
    inverse: Array  # [active row, basic variable]
    basis: Array  # SIDE is 1 for a row at its LEAST, and -1 at its MOST
    vectors: Array
    weights: Array  # one a row of `law`: its level, or its part in the pivot row
    counted: Array  # scratch: one a row of `law`


@step
def pivot(program: Program, r: int) -> tuple[int, float]:
    """Mend the worst violation. Returns the new r, and the rise in value.

    The rise is -1 if nothing is violated, and infinite if the rows cannot hold.
    """
    basis, x = program.basis, program.vectors[X]
    row, change = _violated(program, r)
    leaving = r
    for q in range(r):
        if -x[q] > max(abs(change), ZERO):
            leaving, change = q, -x[q]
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
        program.vectors[PRICE, p] -= ratio * way * program.vectors[RHO, p]
    for slot in range(len(program.reduced)):
        reduced, alpha = program.reduced[slot], program.alpha[slot]
        for item in range(len(reduced)):
            reduced[item] += ratio * way * alpha[item]
    basis[SLOT, leaving], basis[ITEM, leaving] = j, i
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
        if abs(program.vectors[X, q]) > ZERO / 1000:
            slot, item = program.basis[SLOT, q], program.basis[ITEM, q]
            spread(program, slot, item, program.vectors[X, q], levels)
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
    inverse, basis, counted = program.inverse, program.basis, program.counted
    for p in range(r):
        inverse[p, r] = inverse[r, p] = 0.0
    for q in range(r):
        counted[row] = 0.0
        spread(program, basis[SLOT, q], basis[ITEM, q], 1.0, counted)
        for p in range(r if counted[row] else 0):
            inverse[p, r] += inverse[p, q]
    inverse[r, r], basis[ROW, r], basis[SIDE, r] = -1.0, row, way
    program.vectors[X, r] = program.vectors[PRICE, r] = 0.0


@step
def _pivot_row(program: Program, r: int, leaving: int) -> None:
    """Write how the leaving variable rises with each active row, and falls with each x."""
    law, alpha, weights = program.law, program.alpha, program.weights
    k, m = program.reduced.shape
    for row in range(len(law)):
        weights[row] = 0.0
    for p in range(r):
        rho = program.inverse[p, leaving]
        weights[program.basis[ROW, p]] = program.vectors[RHO, p] = rho * (abs(rho) > ZERO / 1000)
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
        row, side = program.basis[ROW, p], program.basis[SIDE, p]
        rate, price = program.vectors[RHO, p] * side * way, program.vectors[PRICE, p] * side
        free = program.law[row, LEAST] < program.law[row, MOST]
        if free and rate > ZERO and price < least * rate:
            slot, item, least = -1, p, max(price / rate, 0.0)
    return slot, item, least


@step
def _exchange(program: Program, r: int, leaving: int, j: int, i: int, change: float) -> None:
    """Move the leaving variable by `change`, and give its place in the basis to (j, i)."""
    inverse, counted = program.inverse, program.counted
    x, rho, column = program.vectors[X], program.vectors[RHO], program.vectors[COLUMN]
    for p in range(r):
        column[p] = counted[program.basis[ROW, p]] = 0.0
    if j < 0:
        counted[program.basis[ROW, i]] = -1.0
    else:
        spread(program, j, i, 1.0, counted)
    for p in range(r):
        entry = counted[program.basis[ROW, p]]
        for q in range(r if entry else 0):
            column[q] += entry * inverse[p, q]
    element = column[leaving]
    for p in range(r):
        for q in range(r if rho[p] else 0):
            inverse[p, q] -= rho[p] / element * column[q]
        inverse[p, leaving] = rho[p] / element
    for q in range(r):
        x[q] += change / element * column[q]
    x[leaving] = -change / element


@step
def _release(program: Program, last: int, p: int, q: int) -> None:
    """Drop active row p, whose level has become basic variable q, and move the `last` there."""
    inverse, basis, vectors = program.inverse, program.basis, program.vectors
    for at in range(last + 1):
        inverse[p, at] = inverse[last, at]
    for at in range(last):
        inverse[at, q] = inverse[at, last]
    basis[ROW, p], basis[SIDE, p] = basis[ROW, last], basis[SIDE, last]
    basis[SLOT, q], basis[ITEM, q] = basis[SLOT, last], basis[ITEM, last]
    vectors[PRICE, p], vectors[X, q] = vectors[PRICE, last], vectors[X, last]
