"""Projection onto the exposures that one set of position weights allows.

They form the permutahedron of the weights w. The nearest point to y is ``y − iso(y − w)``, with y
and w both falling, where iso is the falling isotonic regression. Its runs of equal values are
*pools*: items that trade exposure with one another as the prices move.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import kernel, step
from fairlp._kernels.prices.market import (
    LOSS,
    LOSS_BEND,
    MOVED,
    Market,
    Prices,
    Tally,
    longest,
    note,
    price_list,
    record,
)
from fairlp._kernels.prices.point import DONE, NO_ROOM, Blend, Point, advance


class Pools(NamedTuple):
    """Room for one list. Its items *in play* are those that have exposure, or may gain some."""

    slots: Array  # by falling weight
    weights: Array
    y: Array  # the point to project, for the items in play
    item: Array
    head: Array  # where each pool begins
    excess: Array  # each pool's sum of y − w, with y counted from the pool's first
    priced: Array  # by item: the priced score, or -inf once it is in play;
    old: Array  # the iterate;
    anchor: Array  # and the anchor


@kernel
def project(
    market: Market,
    slots: Any,
    filled: Array,
    prices: Prices,
    blend: Blend,
    old: Point,
    new: Point,
    tally: Tally,
) -> int:
    """Project each list's ``iterate + priced scores``, tally that, and write the next iterate.

    Returns DONE, or NO_ROOM if `new` is too small.
    """
    reals, places = np.zeros((6, longest(market))), np.zeros((3, longest(market) + 1), np.int64)
    room = Pools(
        places[0], reals[0], reals[1], places[1], places[2], reals[2], reals[3], reals[4], reals[5]
    )
    for at in range(len(filled)):
        k, priced = filled[at], room.priced[: market.starts[at + 1] - market.starts[at]]
        if not at or k != filled[at - 1]:
            falling(slots, k, room.slots, room.weights[:k])
        price_list(market, prices.weight, prices, at, priced)
        count = _load(old, at, room)
        pools = _pool(room, count, k)
        # Only an item above the last pool's level can gain exposure, and few ever are.
        first = room.head[pools - 1]
        level = room.y[first] + room.excess[pools - 1] / (room.head[pools] - first)
        more = _admit(priced, level if count >= k else -np.inf, room, count)
        if more > count:
            pools = _pool(room, more, k)
        if new.first[at] + more > len(new.item):
            return NO_ROOM
        _store(market, at, room, pools, more, blend, new, tally)
        if blend.restart or blend.budgeted:
            _note_loss(market, at, room, pools, k, tally)
    return DONE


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
def _load(old: Point, at: int, room: Pools) -> int:
    """Put the items of list `at`'s iterate in play, in their last order."""
    entries = slice(old.first[at], old.first[at + 1])
    items, exposure, anchor = old.item[entries], old.exposure[entries], old.anchor[entries]
    for j in range(len(items)):
        item = unsigned(items[j])
        room.y[j], room.item[j] = room.priced[item] + exposure[j], item
        room.priced[item], room.old[item], room.anchor[item] = -np.inf, exposure[j], anchor[j]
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
def _store(
    market: Market,
    at: int,
    room: Pools,
    pools: int,
    count: int,
    blend: Blend,
    new: Point,
    tally: Tally,
) -> None:
    """Tally the projection and write the next iterate. Leaves the projection in `priced`."""
    start, entry, moved = market.starts[at], new.first[at], 0.0
    for pool in range(pools):
        first, end = room.head[pool], room.head[pool + 1]
        mean = room.excess[pool] / (end - first)
        for j in range(first, end):
            item, exposure = unsigned(room.item[j]), room.y[j] - room.y[first] - mean
            room.priced[j] = exposure
            record(market, tally, start + item, exposure, end - first > 1)
            moved += advance(blend, new, entry, item, exposure, room.old[item], room.anchor[item])
            entry += 1
    for item in room.item[room.head[pools] : count]:
        moved += advance(blend, new, entry, item, 0.0, room.old[item], room.anchor[item])
        entry += (new.exposure[entry] != 0) | (new.anchor[entry] != 0)
    new.first[at + 1] = entry
    note(tally, MOVED, moved)


@step
def _note_loss(market: Market, at: int, room: Pools, pools: int, filled: int, tally: Tally) -> None:
    """Tally the utility given up, and its curvature: the scatter of scores within pools."""
    scores, exposure = market.scores[market.starts[at] :], room.priced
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
            squares += (difference / market.unit) ** 2
        if squares:
            scatter += squares - total * total / (end - first)
    note(tally, LOSS, loss)
    note(tally, LOSS_BEND, scatter)
