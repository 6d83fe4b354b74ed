"""Projection onto the exposures that one set of position weights allows.

They form the permutahedron of the weights w. The nearest point to y is ``y − iso(y − w)``, with y
and w both falling, where iso is the falling isotonic regression. Its runs of equal values are
*pools*: items that trade exposure with one another as the prices move.
"""

from typing import Any, NamedTuple

import numpy as np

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
    premium,
    record,
)
from fairlp._kernels.prices.point import DONE, NO_ROOM, Blend, Point, advance

Array = np.ndarray


class Scratch(NamedTuple):
    """Room for one list."""

    weights: Array  # of its slots, falling, then zeros
    y: Array  # the point to project, for the items in play
    item: Array
    head: Array  # where each pool begins
    excess: Array  # each pool's sum of y − w, with y counted from the pool's first
    old: Array  # by item: the iterate,
    anchor: Array  # the anchor,
    hidden: Array  # and -inf for an item in play, else 0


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
    reals, places = np.zeros((6, longest(market))), np.zeros((2, longest(market) + 1), np.int64)
    room = Scratch(reals[0], reals[1], places[0], places[1], reals[2], reals[3], reals[4], reals[5])
    for at in range(len(filled)):
        if not at or filled[at] != filled[at - 1]:
            falling(slots, filled[at], room.item, room.weights[: filled[at]])
        count = _load(market, prices, old, at, room)
        pools = _pool(room, count, filled[at])
        # Only an item above the last pool's level can gain exposure, and few ever are.
        size = room.head[pools] - room.head[pools - 1]
        level = room.y[room.head[pools - 1]] + room.excess[pools - 1] / size
        more = _admit(market, prices, at, level if count >= filled[at] else -np.inf, room, count)
        if more > count:
            pools = _pool(room, more, filled[at])
        if new.first[at] + more > len(new.item):
            return NO_ROOM
        if blend.restart or blend.budgeted:
            _note_loss(market, at, room, pools, tally)
        _store(market, at, room, pools, more, blend, new, tally)
    return DONE


@step
def falling(slots: Any, filled: int, places: Array, weights: Array) -> None:
    """Write the first `filled` slots by falling weight, and their weights, padded with zeros."""
    count = 0
    for slot in slots.order:
        if slot < filled:
            places[count], weights[count] = slot, slots.position_weights[slot]
            count += 1
    weights[count:] = 0.0


@step
def _load(market: Market, prices: Prices, old: Point, at: int, room: Scratch) -> int:
    """Put the items of list `at`'s iterate in play, in their last order."""
    start, count = market.starts[at], 0
    for entry in range(old.first[at], old.first[at + 1]):
        item = old.item[entry]
        score, cell = market.scores[start + item], market.codes[start + item]
        priced = prices.weight * (score - market.origin[at]) + premium(prices, score, cell)
        room.y[count], room.item[count] = priced + old.exposure[entry], item
        room.old[item], room.anchor[item] = old.exposure[entry], old.anchor[entry]
        room.hidden[item] = -np.inf
        count += 1
    return count


@step
def _admit(market: Market, prices: Prices, at: int, level: float, room: Scratch, count: int) -> int:
    """Put in play the other items whose priced score is above `level`."""
    start, end = market.starts[at], market.starts[at + 1]
    scores, codes, origin = market.scores[start:end], market.codes[start:end], market.origin[at]
    for item in range(end - start):
        score = scores[item]
        priced = prices.weight * (score - origin) + premium(prices, score, np.uint32(codes[item]))
        if priced + room.hidden[item] > level:
            room.y[count], room.item[count] = priced, item
            room.old[item] = room.anchor[item] = 0.0
            count += 1
    return count


@step
def sort_falling(values: Array, items: Array, count: int) -> None:
    """Shell's sort, which for a few values, or nearly sorted ones, is about an insertion sort."""
    gap = 1
    while 40 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            value, item, j = values[i], items[i], i
            while j >= gap and values[j - gap] < value:
                values[j], items[j] = values[j - gap], items[j - gap]
                j -= gap
            values[j], items[j] = value, item
        gap //= 3


@step
def _pool(room: Scratch, count: int, filled: int) -> int:
    """Sort the items in play and pool adjacent violators, up to the last with any exposure."""
    y, head, excess = room.y, room.head, room.excess
    sort_falling(y, room.item, count)
    pools = head[0] = 0
    for j in range(count):
        first, total = j, -room.weights[j] if j < filled else 0.0
        while pools:
            before = head[pools - 1]
            drop, size = y[before] - y[first], j + 1 - first
            if (drop * size - total) * (first - before) + excess[pools - 1] * size >= 0:
                break
            pools -= 1
            first, total = before, excess[pools] + total - drop * size
        if first >= filled:
            break
        head[pools], head[pools + 1], excess[pools] = first, j + 1, total
        pools += 1
    return pools


@step
def _projected(room: Scratch, pool: int, j: int) -> float:
    first, size = room.head[pool], room.head[pool + 1] - room.head[pool]
    if size == 1:
        return room.weights[j]
    return room.y[j] - room.y[first] - room.excess[pool] / size


@step
def _note_loss(market: Market, at: int, room: Scratch, pools: int, tally: Tally) -> None:
    """Tally the utility given up, and its curvature: the scatter of scores within pools."""
    scores = market.scores[market.starts[at] :]
    utility = scatter = 0.0
    for pool in range(pools):
        first, end = room.head[pool], room.head[pool + 1]
        total = squares = 0.0
        for j in range(first, end):
            utility += (scores[room.item[j]] - market.origin[at]) * _projected(room, pool, j)
            step = (scores[room.item[j]] - scores[room.item[first]]) / market.unit
            total, squares = total + step, squares + step * step
        if squares:
            scatter += squares - total * total / (end - first)
    note(tally, LOSS, market.greedy[at] - utility)
    note(tally, LOSS_BEND, scatter)


@step
def _store(
    market: Market,
    at: int,
    room: Scratch,
    pools: int,
    count: int,
    blend: Blend,
    new: Point,
    tally: Tally,
) -> None:
    start, entry, moved = market.starts[at], new.first[at], 0.0
    for pool in range(pools):
        first, end = room.head[pool], room.head[pool + 1]
        for j in range(first, end):
            item, exposure = room.item[j], _projected(room, pool, j)
            record(market, tally, start + item, exposure, end - first > 1)
            moved += advance(blend, new, entry, item, exposure, room.old[item], room.anchor[item])
            room.hidden[item] = 0.0
            entry += 1
    for j in range(room.head[pools], count):
        item = room.item[j]
        room.hidden[item] = 0.0
        moved += advance(blend, new, entry, item, 0.0, room.old[item], room.anchor[item])
        entry += new.exposure[entry] != 0 or new.anchor[entry] != 0
    new.first[at + 1] = entry
    note(tally, MOVED, moved)
