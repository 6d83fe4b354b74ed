"""The best ranking under any bounds and any weights, by LP-based branch and bound.

1. Presolve: drop the candidates that better ones of the same rule code dominate.
2. Search depth first. Each node solves the LP relaxation in `dual_simplex`, and is pruned if that
   costs no less than the best ranking so far. Otherwise it branches on an item that is only partly
   shown, or partly in a slot: first by demanding it there, and then by banning it.
3. If the keys differ greatly in size, fix the outliers in their slots and solve again for the rest.
"""

import numpy as np

from fairlp._jit import Array, apart, copy_into, routine, signed, step
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking.ranker import Ranker, earning, select
from fairlp.ranking.rules.dual_simplex import ACTIVE, BASIC, OPTIMAL, RankingLp, pivot
from fairlp.ranking.rules.table import ROW, UNSHOWN, obeys, unroll

MAX_SEARCH = 10**9  # A search may price this many pairs of an item and a slot: a few seconds.
# These stand in place of a ranking's length: the search passed its limit, or nothing is feasible.
# So they are negative, unlike `model.INFEASIBLE`, which is the outcome of a whole solve.
GAVE_UP, INFEASIBLE = -2, -1

MAX_COMPARED = 256  # Only so many candidates may dominate others, so presolve takes linear time.
OUTLYING = 1e4  # A key this many times another's size rounds away too many of that one's digits.
FREE = -2  # This stands in place of the slot that a candidate is fixed in.
PERTURBATION = 2e-14  # Costs vary by this part of themselves, or ties would stall the simplex.
INTEGRAL = 1e-6  # A variable this near to 0 or 1 counts as whole.


@apart
def search(
    ranker: Ranker, table: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """As `best_feasible_ranking`."""
    n, k = len(worth), len(ranking)
    if not k:
        return INFEASIBLE
    order, depth = select(ranker, ranker.keys[:n], n), 3 * k
    while True:
        m = _presolve(ranker, table, worth, bonus, codes, order, k, depth)
        if m < k:
            return m
        if 2.0 * k * k * m > MAX_SEARCH:  # Even without a branch, it takes two pivots a slot.
            return GAVE_UP
        length = _solve_by_scale(ranker, table, worth, bonus, m, ranking)
        if length == INFEASIBLE:
            return k - 1  # All that is known is that no feasible ranking has k slots.
        if length == k and obeys(table, codes, ranking, ranker.counts):
            return k
        if length == GAVE_UP or depth >= n:
            return GAVE_UP
        depth *= 3


@step
def _presolve(
    ranker: Ranker,
    table: Array,
    worth: Array,
    bonus: Array,
    codes: Array,
    order: Array,
    k: int,
    depth: int,
) -> int:
    """Put in the pool those that better ones of their code cannot replace, and count them.

    Their codes go in ``ranker.spare_indices``. With a cap on each of many groups, few candidates
    share a code. So past the first `depth`, a candidate loses its innermost caps. That relaxes the
    problem, so an answer that obeys the whole table is still the best.
    """
    seen, kept = ranker.counts, 0
    seen[: len(table)] = 0
    for i in order:
        code, useful = signed(codes[i]), k
        while code and kept >= depth and not (ranker.separate or table[code].least):
            code = table[code].parent
        link = code
        while link:
            row = table[link]
            if row.begin == 0 and row.end >= k:
                useful = min(useful, row.most)
            link = row.parent
        better = seen[code]
        # Under separate weights, an earlier candidate is better only if it is so in every slot.
        if ranker.separate and better >= useful:
            better = 0
            for at in range(min(kept, MAX_COMPARED)):
                if ranker.spare_indices[at] == code:
                    better += _dominates(ranker, worth, bonus, ranker.pool[at], i, k)
        if better < useful:
            ranker.pool[kept], ranker.spare_indices[kept] = i, code
            seen[code] += 1
            kept += 1
    return kept


@step
def _dominates(ranker: Ranker, worth: Array, bonus: Array, one: int, other: int, k: int) -> bool:
    """Whether `one` earns at least as much as the `other` in every slot."""
    for j in range(k - 1, -1, -1):
        if earning(ranker, worth, bonus, one, j) < earning(ranker, worth, bonus, other, j):
            return False
    return True


@routine
def _solve_by_scale(
    ranker: Ranker, table: Array, worth: Array, bonus: Array, m: int, ranking: Array
) -> int:
    """Rank the first m of the pool; then fix the outliers, and solve again for the rest."""
    k, items = len(ranking), ranker.pool[:m]
    costs, fixed, slots = np.empty((k, m)), np.full(m, FREE), np.empty(m, np.int64)
    while True:
        for j in range(k):
            allowed = j if j in fixed else FREE
            for i, item in enumerate(items):
                earned = earning(ranker, worth, bonus, item, j)
                costs[j, i] = -earned if fixed[i] == allowed else np.inf
        length = branch_and_bound(table, ranker.spare_indices[:m], costs, slots)
        if length != k:
            return length
        for i in range(m):
            if slots[i] != UNSHOWN:
                ranking[slots[i]] = items[i]
        if not _fix_outliers(ranker.keys, items, slots, fixed):
            return k


@step
def _fix_outliers(keys: Array, items: Array, slots: Array, fixed: Array) -> bool:
    """Fix the free items whose keys are greatest in size. Returns whether a slot is still free.

    A very low key that is not shown never enters the basis, and so is no outlier.
    """
    greatest, any_free = 0.0, False
    for i, item in enumerate(items):
        if fixed[i] == FREE:
            greatest = max(greatest, keys[item] if slots[i] == UNSHOWN else abs(keys[item]))
    for i, item in enumerate(items):
        if fixed[i] == FREE and not abs(keys[item]) * OUTLYING < greatest:
            fixed[i] = slots[i]
        any_free |= fixed[i] == FREE and slots[i] != UNSHOWN
    return any_free


@apart
def branch_and_bound(table: Array, codes: Array, costs: Array, slots: Array) -> int:
    """Write each item's slot, or UNSHOWN, in the feasible ranking of least cost.

    `costs` is (slots, items), and is overwritten. An infinite cost bans an item from a slot.
    Returns the number of slots, INFEASIBLE or GAVE_UP.
    """
    return _depth_first(table, codes, costs, slots)


@routine
def _depth_first(table: Array, codes: Array, costs: Array, slots: Array) -> int:
    """The branches are a stack of rows in the program, from `bottom` up to `top`."""
    k, m = costs.shape
    rows, table, tolerance = len(table), unroll(table, k), k * _perturb(costs)
    windows = len(table) // rows - 1  # A pivot walks about this many more rows for each item.
    lp = _new_lp(table, codes, k)
    bottom = top = len(table) + m
    best, value, work, r, new_node = np.inf, 0.0, 0, 0, True
    while True:
        if new_node:  # After a demand, the basis stays dual feasible. After a ban, it starts anew.
            r, value, new_node = 0, 0.0, False
            for j in range(k):
                copy_into(lp.reduced[j], costs[j])
        work += k * m + (16 + r // 8) * r + len(lp.table) + 4 * windows * (m + 2 * r)
        if work > MAX_SEARCH or r == len(lp.inverse) or top == len(lp.table) - k:
            return GAVE_UP
        r, rise = pivot(lp, r)
        if rise != OPTIMAL:
            value += rise
            if value < best * (1 - 4 * PERTURBATION) - tolerance:
                continue
        elif _branch(lp, r, top, len(table)):
            top += 1
            continue
        else:
            best = value
            slots[:] = UNSHOWN
            for basic in lp.basic[:r]:
                if basic.x > 0.5:
                    slots[basic.candidate] = basic.slot
        top, new_node = _backtrack(lp, top, bottom), True
        if top == bottom:
            return k if best < np.inf else INFEASIBLE


@step
def _perturb(costs: Array) -> float:
    """Count each slot's costs from its least, and part the ties. Returns the most added to a 0."""
    smallest = np.inf
    for row in costs:
        least = np.inf
        for cost in row:
            least = min(least, cost)
        for i in range(len(row)):
            row[i] -= least
            smallest = min(smallest, row[i] or np.inf)
    smallest, flat = smallest if smallest < np.inf else 1.0, costs.reshape(-1)
    for at in range(len(flat)):
        flat[at] += (flat[at] + smallest) * PERTURBATION * uniform(splitmix64(np.uint64(at)))
    return smallest * PERTURBATION


@routine
def _new_lp(table: Array, codes: Array, k: int) -> RankingLp:
    """A program with the rows of the `table`, the items, any branches and the slots, in order."""
    m, max_branches = len(codes), 4 * k + 32
    size = len(table) + m + max_branches + k
    rows, links = np.zeros(size, ROW), np.empty(m, np.int64)
    copy_into(rows, table)
    for i in range(m):
        links[i] = len(table) + i
        _at_most_one(rows, links[i], codes[i], 0, k, 0)
    for j in range(k):
        _at_most_one(rows, size - k + j, 0, j, j + 1, 1)
    r = min(size, 16 * k + 256)  # Without windows, a basis seldom has more than 2·k rows.
    return RankingLp(
        rows, links, np.empty((k, m)), np.empty((k, m)), np.empty((r, r)), np.empty(r, BASIC),
        np.empty(r, ACTIVE), np.empty(r), np.empty(size), np.zeros(size),
    )  # fmt: skip


@step
def _at_most_one(table: Array, at: int, parent: int, begin: int, end: int, least: int) -> None:
    row = table[at]
    row.parent, row.bound, row.begin, row.end = parent, at, begin, end
    row.least, row.most = least, 1


@step
def _branch(lp: RankingLp, r: int, top: int, first_item_row: int) -> bool:
    """Demand that an item that is partly shown, or else partly in a slot, be wholly so.

    The demand is row `top`, whose `child` is the item. Returns False if the solution is integral.
    """
    k = len(lp.reduced)
    item, begin, end = -1, k, k
    for basic in lp.basic[:r]:
        if INTEGRAL < basic.x < 1 - INTEGRAL:
            if lp.activities[first_item_row + basic.candidate] < 1 - INTEGRAL:
                item, begin, end = basic.candidate, 0, k
                break
            if basic.slot < begin:
                item, begin, end = basic.candidate, basic.slot, basic.slot + 1
    if item >= 0:
        _at_most_one(lp.table, top, lp.codes[item], begin, end, 1)
        lp.table[top].child, lp.codes[item] = item, top
    return item >= 0


@step
def _backtrack(lp: RankingLp, top: int, bottom: int) -> int:
    """Pop the bans, and turn the latest demand into a ban. Returns the new `top`."""
    while top > bottom:
        row = lp.table[top - 1]
        if row.least:
            row.least = row.most = 0
            break
        lp.codes[row.child] = row.parent
        top -= 1
    return top
