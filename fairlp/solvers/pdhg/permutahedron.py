"""Projection onto the exposures that one set of position weights allows.

They form the permutahedron of the weights w. The nearest point to y is ``y − iso(y − w)``, with y
and w both falling, where iso is the falling isotonic regression. Its runs of equal values are
*pools*: items that trade exposure with one another as the prices move.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, square, step, unsigned
from fairlp.solvers.pdhg.market import (
    LOSS,
    LOSS_BEND,
    MOVED,
    CellPrices,
    Market,
    Tally,
    longest,
    note,
    price_list,
    record,
)
from fairlp.solvers.pdhg.point import DONE, NO_ROOM, Blend, Point, advance

BLOCK = 2048  # candidates


class Pools(NamedTuple):
    """Room for one list. Its items *in play* are those that have exposure, or may gain some."""

    slots: Array  # by falling weight
    weights: Array
    y: Array  # the point to project, for the items in play
    item: Array
    head: Array  # where each pool begins
    excess: Array  # each pool's sum of y − w, with y counted from the pool's first
    old: Array  # by item: the iterate,
    anchor: Array  # and the anchor


class Block(NamedTuple):
    """Room for some lists, which are priced all at once, and then tallied all at once.

    With many groups, prices and totals miss the cache. Only a plain loop waits for many at a time.
    """

    priced: Array  # each candidate's priced score, or -inf once it is in play
    candidate: Array  # those that the projections show,
    exposure: Array  # with what exposure,
    moving: Array  # and whether in a pool with others


@kernel
def project(
    market: Market,
    slots: Any,
    filled: Array,
    prices: CellPrices,
    blend: Blend,
    old: Point,
    new: Point,
    tally: Tally,
) -> int:
    """Project each list's ``iterate + priced scores``, tally that, and write the next iterate.

    Returns DONE, or NO_ROOM if `new` is too small.
    """
    room, block = _new_room(longest(market))
    base = end = shown = 0
    for at in range(len(filled)):
        if market.starts[at] == end:
            _record(market, tally, block, shown)
            base, end, shown = end, _price(market, prices, at, block.priced), 0
        k, priced = (
            filled[at],
            block.priced[market.starts[at] - base : market.starts[at + 1] - base],
        )
        if not at or k != filled[at - 1]:
            falling(slots, k, room.slots, room.weights[:k])
        count = _load(old, at, priced, room)
        pools = _pool(room, count, k)
        # Only an item above the last pool's level can gain exposure, and few ever are.
        first = room.head[pools - 1]
        level = room.y[first] + room.excess[pools - 1] / (room.head[pools] - first)
        more = _admit(priced, level if count >= k else -np.inf, room, count)
        if more > count:
            pools = _pool(room, more, k)
        if new.first[at] + more > len(new.item):
            return NO_ROOM
        exposure = block.exposure[shown : shown + room.head[pools]]
        _show(room, pools, market.starts[at], block, shown)
        shown += len(exposure)
        note(tally, MOVED, _store(at, room, exposure, more, blend, new))
        if blend.restart or blend.budgeted:
            _note_loss(market, at, room, pools, exposure, k, tally)
    _record(market, tally, block, shown)
    return DONE


@inline
def _new_room(n: int) -> tuple[Pools, Block]:
    reals, places, size = np.zeros((5, n)), np.zeros((3, n + 1), np.int64), max(n, BLOCK)
    room = Pools(places[0], reals[0], reals[1], places[1], places[2], reals[2], reals[3], reals[4])
    wide, whole = np.empty((2, size)), np.empty((2, size), np.int64)
    return room, Block(wide[0], whole[0], wide[1], whole[1])


@step
def _price(market: Market, prices: CellPrices, at: int, priced: Array) -> int:
    """Price as many lists from `at` on as fit. Returns where their candidates end."""
    base = market.starts[at]
    while at < len(market.origin) and market.starts[at + 1] - base <= len(priced):
        price_list(market, prices.weight, prices, at, priced[market.starts[at] - base :])
        at += 1
    return market.starts[at]


@step
def _record(market: Market, tally: Tally, block: Block, count: int) -> None:
    for j in range(count):
        record(market, tally, block.candidate[j], block.exposure[j], block.moving[j] > 0)


@step
def falling(slots: Any, filled: int, places: Array, weights: Array) -> None:
    """Write the first `filled` slots by falling weight, and their weights, padded with zeros."""
    count = 0
    for slot in slots.order:
        if slot < filled:
            places[count], weights[count] = slot, slots.position_weights[slot]
            count += 1
    for rank in range(count, len(weights)):
        weights[rank] = 0.0


@step
def sort_falling(values: Array, items: Array, count: int) -> None:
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
def _load(old: Point, at: int, priced: Array, room: Pools) -> int:
    """Put the items of list `at`'s iterate in play, in their last order."""
    entries = slice(old.first[at], old.first[at + 1])
    items, exposure, anchor = old.item[entries], old.exposure[entries], old.anchor[entries]
    for j in range(len(items)):
        item = unsigned(items[j])
        room.y[j], room.item[j] = priced[item] + exposure[j], item
        priced[item], room.old[item], room.anchor[item] = -np.inf, exposure[j], anchor[j]
    return len(items)


@step
def _admit(priced: Array, level: float, room: Pools, count: int) -> int:
    """Put in play the other items whose priced score is above `level`."""
    above = 0
    for item in range(len(priced)):  # counting first is the quicker, as it takes no branch
        above += priced[item] > level
    for item in range(len(priced) if above else 0):
        if priced[item] > level:
            room.y[count], room.item[count] = priced[item], item
            room.old[item] = room.anchor[item] = 0.0
            count += 1
    return count


@step
def _pool(room: Pools, count: int, filled: int) -> int:
    """Sort the items in play and pool adjacent violators, up to the last with any exposure."""
    y, head, excess = room.y, room.head, room.excess
    sort_falling(y, room.item, count)
    pools = 0
    for j in range(count):
        first, total = j, -room.weights[j] if j < filled else 0.0
        while pools:
            last = np.uint64(pools - 1)
            drop, size = y[np.uint64(head[last])] - y[np.uint64(first)], j + 1 - first
            if (drop * size - total) * (first - head[last]) + excess[last] * size >= 0:
                break
            first, total, pools = head[last], excess[last] + total - drop * size, pools - 1
        if first >= filled:
            break
        head[pools], head[pools + 1], excess[pools] = first, j + 1, total
        pools += 1
    return pools


@step
def _show(room: Pools, pools: int, start: int, block: Block, shown: int) -> None:
    """Add the projection to the `shown` entries of `block`."""
    for pool in range(pools):
        first, end = room.head[pool], room.head[pool + 1]
        mean = room.excess[pool] / (end - first)
        for j in range(first, end):
            entry = np.uint64(shown + j)
            block.candidate[entry], block.moving[entry] = start + room.item[j], end - first > 1
            block.exposure[entry] = room.y[j] - room.y[first] - mean


@step
def _store(at: int, room: Pools, exposure: Array, count: int, blend: Blend, new: Point) -> float:
    """Write the next iterate, and return the sum of what `advance` does."""
    entry, moved = new.first[at], 0.0
    for j in range(count):
        item, own = unsigned(room.item[j]), exposure[j] if j < len(exposure) else 0.0
        moved += advance(blend, new, entry, item, own, room.old[item], room.anchor[item])
        entry += (j < len(exposure)) | (new.exposure[entry] != 0) | (new.anchor[entry] != 0)
    new.first[at + 1] = entry
    return moved


@step
def _note_loss(
    market: Market, at: int, room: Pools, pools: int, exposure: Array, filled: int, tally: Tally
) -> None:
    """Tally the utility given up, and its curvature: the scatter of scores within pools."""
    scores = market.scores[market.starts[at] :]
    loss = scatter = 0.0
    for pool in range(pools):
        first, end = room.head[pool], room.head[pool + 1]
        total = squares = 0.0
        for j in range(first, end):
            score, weight = scores[room.item[j]], room.weights[j] if j < filled else 0.0
            if j < filled:
                loss += market.greedy[at, room.slots[j]] - (score - market.origin[at]) * weight
            # A pool only moves exposure among its items, so their differences are all that count.
            difference = score - scores[room.item[first]]
            loss += difference * (weight - exposure[j])
            total += difference / market.unit
            squares += square(difference / market.unit)
        if squares:
            scatter += squares - total * total / (end - first)
    note(tally, LOSS, loss)
    note(tally, LOSS_BEND, scatter)
