"""The LP relaxation of a ranking under rules, by the dual simplex method.

The variable ``x[j, i] ≥ 0`` is the part of slot j that item i has. The rows are the bounds of a
rule table, with one more for each item (at most one slot) and for each slot (exactly one item).

Few rows hold with equality, so the basis is kept in its small form: r *active* rows, r basic
variables, and the dense inverse of that r × r matrix. Any other row joins when it is violated.
Costs are not negative, so the empty basis is dual feasible, and the value only rises from there.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, add_scaled, copy_into, record, step

ZERO = 1e-9  # An empirical tolerance. It is absolute, as the matrix holds only 0 and 1.
NOISE = 1e-12  # Entries of the inverse below this are rounding errors.
OPTIMAL = -1.0  # `pivot` returns this in place of a rise.
SLACK_VARIABLE = -1  # This stands in place of a slot when an active row's slack enters the basis.

# A basic variable is ``x[slot, candidate]``.
BASIC = record("", "slot candidate", "x")
# An active row is at its `least` if its `side` is 1, and at its `most` if that is -1. `rho` is its
# entry in the leaving variable's row of the inverse.
ACTIVE = record("", "row side", "dual rho")


class RankingLp(NamedTuple):
    """The program, and the state of the method."""

    table: Array  # a rule table whose last k rows are the slots'
    codes: Array  # each item's row
    reduced: Array  # (k, items): the reduced costs
    alpha: Array  # (k, items): the pivot row
    inverse: Array  # [active row, basic variable]
    basic: Array  # BASIC
    active: Array  # ACTIVE
    column: Array  # the entering variable's, one a basic variable
    activities: Array  # one a row of the table: its left-hand side
    spare: Array  # one a row of the table


@step
def pivot(lp: RankingLp, r: int) -> tuple[int, float]:
    """Mend the worst violation. Returns the new size r of the basis, and the rise in value.

    The rise is OPTIMAL if nothing is violated, and infinite if the program is infeasible.
    """
    row, change = _violated_row(lp, r)
    leaving = r
    for q in range(r):
        if -lp.basic[q].x > max(abs(change), ZERO):
            leaving, change = q, -lp.basic[q].x
    if change == 0:
        return r, OPTIMAL
    sign = 1 if change > 0 else -1
    if leaving == r:
        _activate(lp, r, row, sign)
        r += 1
    _write_pivot_row(lp, r, leaving)
    j, i, ratio = _ratio_test(lp, r, sign)
    if ratio == np.inf:
        return r, ratio
    _exchange(lp, r, leaving, j, i, change)
    for active in lp.active[:r]:
        active.dual -= ratio * sign * active.rho
    for slot in range(len(lp.reduced)):
        add_scaled(lp.reduced[slot], ratio * sign, lp.alpha[slot])
    if j == SLACK_VARIABLE:
        r -= 1
        _deactivate(lp, r, i, leaving)
    return r, ratio * abs(change)


@step
def _add_column(lp: RankingLp, j: int, i: int, amount: float, activities: Array) -> None:
    """Add `amount` to the `activities` of the rows that count item i in slot j."""
    activities[len(lp.table) - len(lp.reduced) + j] += amount
    link = lp.codes[i]
    while link:
        row = lp.table[link]
        if row.begin <= j < row.end:
            activities[row.bound] += amount
        link = row.parent


@step
def _violated_row(lp: RankingLp, r: int) -> tuple[int, float]:
    """The row most over its cap or else the earliest under its floor, and the change it needs.

    Slots thus fill from the top, as in a sort, which takes about two pivots each.
    """
    lp.activities[:] = 0.0
    for basic in lp.basic[:r]:
        if abs(basic.x) > NOISE:
            _add_column(lp, basic.slot, basic.candidate, basic.x, lp.activities)
    worst, change = 0, 0.0
    for row in lp.table:
        activity = lp.activities[row.bound]
        if row.most - activity < min(change, -ZERO):
            worst, change = row.bound, row.most - activity
        elif row.least - activity > ZERO and (
            change == 0 or (change > 0 and row.end < lp.table[worst].end)
        ):
            worst, change = row.bound, row.least - activity
    return worst, change


@step
def _activate(lp: RankingLp, r: int, row: int, side: int) -> None:
    """Add `row` as active row r, with its slack as basic variable r, which is about to leave."""
    inverse = lp.inverse
    for p in range(r):
        inverse[p, r] = inverse[r, p] = 0.0
    for q in range(r):
        lp.spare[row] = 0.0
        _add_column(lp, lp.basic[q].slot, lp.basic[q].candidate, 1.0, lp.spare)
        if lp.spare[row]:
            for p in range(r):
                inverse[p, r] += inverse[p, q]
    active = lp.active[r]
    inverse[r, r], active.row, active.side = -1.0, row, side
    lp.basic[r].x = active.dual = 0.0


@step
def _write_pivot_row(lp: RankingLp, r: int, leaving: int) -> None:
    """Write `rho`, and `alpha`: the sum of the active rows, weighted by `rho`."""
    k, weights = len(lp.alpha), lp.spare
    weights[:] = 0.0
    for p, active in enumerate(lp.active[:r]):
        rho = lp.inverse[p, leaving]
        weights[active.row] = active.rho = rho if abs(rho) > NOISE else 0.0
    for j, weight in enumerate(weights[-k:]):
        lp.alpha[j][:] = weight
    for i in range(len(lp.codes)):
        link = lp.codes[i]
        while link:
            row = lp.table[link]
            if weights[row.bound]:
                for j in range(row.begin, min(row.end, k)):
                    lp.alpha[j, i] += weights[row.bound]
            link = row.parent


@step
def _ratio_test(lp: RankingLp, r: int, sign: int) -> tuple[int, int, float]:
    """The entering variable, as (slot, item) or (SLACK_VARIABLE, active row), and its ratio."""
    slot, item, least = SLACK_VARIABLE, -1, np.inf
    for j in range(len(lp.reduced)):
        reduced, alpha = lp.reduced[j], lp.alpha[j]
        for i in range(len(reduced)):
            rate = -sign * alpha[i]
            if (rate > ZERO) & (reduced[i] < least * rate):
                slot, item, least = j, i, max(reduced[i] / rate, 0.0)
    for p, active in enumerate(lp.active[:r]):
        rate, dual = active.rho * active.side * sign, active.dual * active.side
        has_slack = lp.table[active.row].least < lp.table[active.row].most
        if has_slack and rate > ZERO and dual < least * rate:
            slot, item, least = SLACK_VARIABLE, p, max(dual / rate, 0.0)
    return slot, item, least


@step
def _exchange(lp: RankingLp, r: int, leaving: int, j: int, i: int, change: float) -> None:
    """Move the leaving variable by `change`, and replace it in the basis by (j, i)."""
    inverse, entries, column = lp.inverse, lp.spare, lp.column[:r]
    for p in range(r):
        column[p] = entries[lp.active[p].row] = 0.0
    if j == SLACK_VARIABLE:
        entries[lp.active[i].row] = -1.0
    else:
        _add_column(lp, j, i, 1.0, entries)
    for p in range(r):
        entry = entries[lp.active[p].row]
        if entry:
            add_scaled(column, entry, inverse[p])
    element = column[leaving]
    for p in range(r):
        factor = lp.active[p].rho / element
        if factor:
            add_scaled(inverse[p, :r], -factor, column)
        inverse[p, leaving] = factor
    for q in range(r):
        lp.basic[q].x += change / element * column[q]
    entering = lp.basic[leaving]
    entering.slot, entering.candidate, entering.x = j, i, -change / element


@step
def _deactivate(lp: RankingLp, last: int, p: int, q: int) -> None:
    """Drop active row p, whose slack has become basic variable q, and move the `last` there."""
    copy_into(lp.inverse[p], lp.inverse[last, : last + 1])
    for at in range(last):
        lp.inverse[at, q] = lp.inverse[at, last]
    lp.active[p], lp.basic[q] = lp.active[last], lp.basic[last]
