"""Projection onto the exposures that one set of position weights allows.

They form the permutahedron of the weights w. The nearest point to y is ``y − iso(y − w)``, with y
and w both falling, where iso is the falling isotonic regression. That is found by pooling adjacent
violators. The items of a *pool* trade exposure with one another as the prices move.

Only the items that had exposure are sorted and pooled at first. Any other can gain some only if it
is above the last pool's level, and few ever are.

Under a floor on utility, y gains ``μ·u`` for the least μ ≥ 0 that meets it. Utility is piecewise
linear in μ, and its slope is the scatter of u within the pools. So Newton's method, from the last
step's μ, usually lands on the floor at once.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, square, step, unsigned
from fairlp.solvers.pdhg.lists import ListWorkspace, PricedList, Projection, next_multiplier

MAX_NEWTON_STEPS = 40  # for one multiplier; it takes more only where rounding hides the floor


class IsotonicPools(NamedTuple):
    """The isotonic regression of one list's active items, in falling order."""

    slots: Array  # those that the list fills, by falling weight
    first: Array  # where each pool begins
    w: Array  # the weights of those slots
    y: Array
    excess: Array  # each pool's sum of y − w, with y counted from the pool's first
    target: Array  # by item: y without its utility. The list's own is then -inf, to mark the item


@step
def project_on_permutahedron(
    one: PricedList,
    work: ListWorkspace,
    count: int,
    pools: IsotonicPools,
    multiplier: float,
    needs_loss: bool,
) -> Projection:
    """Project a list with `count` active items, starting from this `multiplier` on its floor."""
    target, scores, active = one.target, one.scores, work.active
    level, size, loss, scatter, pooled = -np.inf, 0, 0.0, 0.0, 0
    while True:
        for j in range(pooled, count):
            item = unsigned(active[j])
            pools.target[item], target[item] = target[item], -np.inf
        if count:
            before = multiplier
            size, multiplier, loss, scatter = _pool_within_floor(
                one, pools, active, count, multiplier, needs_loss
            )
            if pooled and multiplier == before:  # More items can only have raised the level.
                break
            first = pools.first[size - 1]
            level = pools.y[first] + pools.excess[size - 1] / (pools.first[size] - first)
        weight, above, pooled = (one.price + multiplier) / one.unit, 0, count
        for item in range(len(target)):  # counting first is the quicker, as it takes no branch
            above += target[item] + weight * (scores[item] - one.origin) > level
        if not above:
            break
        for item in range(len(target)):
            if target[item] + weight * (scores[item] - one.origin) > level:
                active[count] = item
                count += 1
    _write_projection(work, pools, size)
    return Projection(count, multiplier, loss, scatter)


@inline
def _pool_within_floor(
    one: PricedList,
    pools: IsotonicPools,
    active: Array,
    count: int,
    multiplier: float,
    needs_loss: bool,
) -> tuple[int, float, float, float]:
    """Pool the active items at the multiplier that meets the floor, by bracketed Newton steps.

    Returns the number of pools, that multiplier, the loss and the scatter.
    """
    low, high, size, loss, scatter = -1.0, np.inf, 0, 0.0, 0.0
    for turn in range(MAX_NEWTON_STEPS + 1):
        weight = (one.price + multiplier) / one.unit
        for j in range(count):
            item = unsigned(active[j])
            pools.y[j] = pools.target[item] + weight * (one.scores[item] - one.origin)
        _sort_falling(pools.y, active, count)
        size = pool_adjacent_violators(pools, count, one.k)
        if not needs_loss:
            break
        loss, scatter = _loss_and_scatter(one, pools, active, size)
        stepped = next_multiplier(one, multiplier, loss, scatter)
        if stepped == multiplier or turn == MAX_NEWTON_STEPS:
            break
        low, high = (multiplier, high) if stepped > multiplier else (low, multiplier)
        multiplier = stepped if low < stepped < high else (low + high) / 2
        if turn == MAX_NEWTON_STEPS - 1 and high < np.inf:  # End on the safe side.
            multiplier = high
    return size, multiplier, loss, scatter


@step
def pool_adjacent_violators(pools: IsotonicPools, count: int, k: int) -> int:
    """Pool `count` items of falling y, up to the last with any exposure. Counts the pools."""
    y, first, excess = pools.y, pools.first, pools.excess
    size = 0
    for j in range(count):
        begin, total = j, -pools.w[j] if j < k else 0.0
        while size:
            last = np.uint64(size - 1)
            drop, length = y[np.uint64(first[last])] - y[np.uint64(begin)], j + 1 - begin
            # Stop once the last pool's mean of y − w is no less than the new one's.
            if (drop * length - total) * (begin - first[last]) + excess[last] * length >= 0:
                break
            begin, total = first[last], excess[last] + total - drop * length
            size -= 1
        if begin >= k:
            break
        first[size], first[size + 1], excess[size] = begin, j + 1, total
        size += 1
    return size


@step
def _sort_falling(values: Array, items: Array, count: int) -> None:
    """Shell's sort, which for a few values, or nearly sorted ones, is about an insertion sort."""
    gap = 1
    while 40 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            value, item, j = values[i], items[i], i
            while j >= gap and values[np.uint64(j - gap)] < value:
                here, there = np.uint64(j), np.uint64(j - gap)
                values[here], items[here] = values[there], items[there]
                j -= gap
            values[j], items[j] = value, item
        gap //= 3


@step
def _loss_and_scatter(
    one: PricedList, pools: IsotonicPools, active: Array, size: int
) -> tuple[float, float]:
    """The utility that `size` pools give up, and the scatter of the scores within them; in units.

    The loss is taken slot by slot, so that an outlier which keeps its slot leaves no trace.
    """
    loss = scatter = 0.0
    for pool in range(size):
        first, end = unsigned(pools.first[pool]), unsigned(pools.first[pool + 1])
        base, total, squares = one.scores[unsigned(active[first])], 0.0, 0.0
        for j in range(first, end):
            score, weight = one.scores[unsigned(active[j])], 0.0
            if j < one.k:
                weight = pools.w[j]
                loss += one.greedy[unsigned(pools.slots[j])] - (score - one.origin) * weight
            # A pool only moves exposure among its items, so only their differences count.
            loss += (score - base) * (weight - (pools.y[j] - pools.y[first]))
            difference = (score - base) / one.unit
            total += difference
            squares += square(difference)
        if total:
            mean = total / (end - first)
            loss += mean * one.unit * pools.excess[pool]
            squares -= mean * total
        scatter += squares
    return loss / one.unit, scatter


@step
def _write_projection(work: ListWorkspace, pools: IsotonicPools, size: int) -> None:
    """Subtract each pool's mean of y − w from y. An item that shares its pool is free."""
    for pool in range(size):
        first, end = pools.first[pool], pools.first[pool + 1]
        mean = pools.excess[pool] / (end - first)
        for j in range(first, end):
            item = unsigned(work.active[j])
            work.projected[item] = pools.y[j] - pools.y[first] - mean
            work.free[item] = end - first > 1
