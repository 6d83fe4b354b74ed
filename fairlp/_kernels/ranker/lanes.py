"""The best ranking under the bounds that need no search.

Under falling weights, candidates that the bounds treat alike appear in order of key. So nested
caps are a greedy pass, and floors and pins on disjoint groups only decide how those groups'
*lanes* are merged. Other bounds are ignored here, so the answer still has to be checked.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import routine, step
from fairlp._kernels.ranker.law import (
    BEGIN,
    BOUND,
    END,
    LANE,
    LEAST,
    MAX_LANES,
    MERGED,
    MOST,
    PARENT,
    PASSED,
    ROLE,
    Array,
    count,
)
from fairlp._kernels.ranker.selection import top

ANY = -1
MAX_STATES = 2**24
# Rows of the ranker's scratch. From LANE_KEYS and LANE_PLACES on, each name has a row a lane.
KEYS, NEAR, POOLED, REFERENCE, LANE_KEYS = range(5)
ORDER, ORIGIN, POOL, COUNTS, OPENS, PINNED = range(6)
LANE_PLACES, LOW, HIGH, SCRATCH_ROWS = range(6, 7 + 3 * MAX_LANES, MAX_LANES)


class Merge(NamedTuple):
    """The lanes of one list. `depth`, `stride`, `taken` and `cursor` have an entry a lane."""

    v: Array
    head: int  # no merged bound reaches past this many slots
    depth: Array
    stride: Array
    taken: Array
    cursor: Array
    reals: Array
    integers: Array


@step
def greedy_pass(
    law: Array,
    keys: Array,
    codes: Array,
    lane: int,
    reach: int,
    ranking: Array,
    reals: Array,
    integers: Array,
) -> int:
    """Give each slot the best place of a `lane`, or of ANY, that no full cap bars.

    Only caps on at least `reach` slots are heeded. Returns how many slots that fills.
    """
    pool, pooled, counts, opens = integers[POOL], reals[POOLED], integers[COUNTS], integers[OPENS]
    k, size, filled, depth = len(ranking), len(keys), 0, len(ranking)
    for i in range(size):
        pool[i], pooled[i] = i, keys[i]
    for row in range(len(law)):
        counts[row], opens[row] = 0, k * (law[row, LANE] != lane)
    if lane != ANY:
        size = _drain(pool[:size], pooled, codes, opens, k)
    while True:
        order, head, at = integers[ORDER, : min(depth, size)], 0, 0
        top(pooled[:size], order, reals[NEAR], integers[ORIGIN])
        while filled < k and at < len(order):
            place = pool[np.uint64(order[at])]
            opening = k if place < 0 else opening_for(law, codes[np.uint64(place)], counts, reach)
            if opening <= filled:
                count(law, np.int64(codes[np.uint64(place)]), filled, counts)
                ranking[filled], pool[np.uint64(order[at])] = place, -1
                filled += 1
                head = at = head + (at == head)  # a place that was barred may now have its turn
            else:
                head, at = head + ((opening >= k) & (at == head)), at + 1
        if filled == k or len(order) == size:
            return filled
        for row in range(len(law)):
            opens[row] = opening_for(law, row, counts, reach)
        size = _drain(pool[:size], pooled, codes, opens, k)
        depth = 2 * (len(order) - head) + 2 * (k - filled)


@step
def _drain(pool: Array, keys: Array, codes: Array, opens: Array, k: int) -> int:
    """Drop from `pool`, and its `keys`, the places that are shown or that no slot is open to."""
    size = 0
    for at in range(len(pool)):
        place = pool[at]
        pool[np.uint64(size)], keys[np.uint64(size)] = place, keys[at]
        size += (place >= 0) & (opens[np.uint64(codes[np.uint64(max(place, 0))])] < k)
    return size


@step
def opening_for(law: Array, code: int, counts: Array, reach: int) -> int:
    """The first slot that the full caps leave open to a candidate."""
    opening, link = 0, np.uint64(code)
    while link:
        bound = np.uint64(law[link, BOUND])
        heeded = (law[bound, ROLE] == PASSED) & (law[bound, END] >= reach)
        opening = max(opening, law[bound, END] * (heeded & (counts[bound] >= law[bound, MOST])))
        link = np.uint64(law[link, PARENT])
    return opening


@routine
def merge_lanes(
    law: Array, keys: Array, codes: Array, v: Array, ranking: Array, reals: Array, integers: Array
) -> None:
    """Replace `ranking`, the greedy pass's, by the best merge of the lanes, if that is quick."""
    k, lanes, head = len(ranking), 1, 0
    for row in range(len(law)):
        if law[row, ROLE] == MERGED:
            lanes, head = max(lanes, law[row, LANE] + 1), max(head, min(law[row, END], k))
    if lanes == 1:
        return
    for j in range(k):  # counting from these keeps the other keys' digits beside a great one
        reals[REFERENCE, j] = keys[ranking[j]]
    shape = np.zeros((4, lanes + 1), np.int64)
    merge = Merge(v[:k], head, shape[0], shape[1], shape[2, :lanes], shape[3], reals, integers)
    merge.stride[0] = 1
    for lane in range(lanes):
        places = integers[LANE_PLACES + lane, :k]
        merge.depth[lane] = greedy_pass(law, keys, codes, lane, 0, places, reals, integers)
        for j in range(merge.depth[lane]):
            reals[LANE_KEYS + lane, j] = keys[places[j]]
        merge.stride[lane + 1] = merge.stride[lane] * (min(merge.depth[lane], head) + 1)
        if merge.stride[lane + 1] > min(20.0 * k * k * k + 256, MAX_STATES):
            return  # the search is quicker
    _windows(law, lanes, head, integers)
    _merge(merge, np.empty(merge.stride[lanes]), np.empty(merge.stride[lanes], np.int8), ranking)


@step
def _merge(merge: Merge, values: Array, last: Array, ranking: Array) -> None:
    """A dynamic program whose state is how many places each lane has given to the first slots."""
    taken, stride, lanes = merge.taken, merge.stride, len(merge.taken)
    values[0], state, filled, best, final = 0.0, 0, 0, -np.inf, -1
    while True:
        lane = 0
        while lane < lanes and (filled == merge.head or taken[lane] == merge.depth[lane]):
            state, filled = state - taken[lane] * stride[lane], filled - taken[lane]
            taken[lane], lane = 0, lane + 1
        if lane == lanes:
            break
        taken[lane], state, filled = taken[lane] + 1, state + stride[lane], filled + 1
        values[state], last[state] = _extend(merge, values, state, filled - 1)
        if filled == merge.head and values[state] > -np.inf:
            value = values[state] + _tail(merge, ranking[:0])
            if value > best:
                best, final = value, state
    if final >= 0:
        for lane in range(lanes):
            taken[lane] = final % stride[lane + 1] // stride[lane]
        _tail(merge, ranking)
        for j in range(merge.head - 1, -1, -1):
            lane = np.int64(last[final])
            final, taken[lane] = final - stride[lane], taken[lane] - 1
            ranking[j] = merge.integers[LANE_PLACES + lane, taken[lane]]


@step
def _extend(merge: Merge, values: Array, state: int, j: int) -> tuple[float, int]:
    """The most that a state can earn, and the lane that then fills its last slot, j."""
    taken, reals, integers = merge.taken, merge.reals, merge.integers
    best, last, pinned = -np.inf, 0, integers[PINNED, j]
    for lane in range(len(taken)):
        if not integers[LOW + lane, j] <= taken[lane] <= integers[HIGH + lane, j]:
            return -np.inf, 0
        if taken[lane] and (pinned < 0 or pinned == lane):
            key = reals[LANE_KEYS + lane, taken[lane] - 1] - reals[REFERENCE, j]
            value = values[state - merge.stride[lane]] + key * merge.v[j]
            if value > best:
                best, last = value, lane
    return best, last


@step
def _tail(merge: Merge, ranking: Array) -> float:
    """What the slots past the head earn, filled by key alone. Writes them, unless given no room."""
    cursor, reals, value = merge.cursor, merge.reals, 0.0
    for lane in range(len(merge.taken)):
        cursor[lane] = merge.taken[lane]
    for j in range(merge.head, len(merge.v)):
        best, key = 0, -np.inf
        for lane in range(len(merge.taken)):
            if cursor[lane] < merge.depth[lane] and reals[LANE_KEYS + lane, cursor[lane]] > key:
                best, key = lane, reals[LANE_KEYS + lane, cursor[lane]]
        if len(ranking):
            ranking[j] = merge.integers[LANE_PLACES + best, cursor[best]]
        value += (key - reals[REFERENCE, j]) * merge.v[j]
        cursor[best] += 1
    return value


@step
def _windows(law: Array, lanes: int, k: int, integers: Array) -> None:
    """Write which lane each slot is pinned to, and how many a lane may have given by then."""
    for j in range(k):
        integers[PINNED, j] = -1
        for lane in range(lanes):
            integers[LOW + lane, j], integers[HIGH + lane, j] = 0, k
    for row in range(len(law)):
        if law[row, ROLE] == MERGED:
            lane, j = law[row, LANE], min(law[row, END], k) - 1
            if law[row, BEGIN] == 0:
                integers[LOW + lane, j] = max(integers[LOW + lane, j], law[row, LEAST])
                integers[HIGH + lane, j] = min(integers[HIGH + lane, j], law[row, MOST])
            elif law[row, LEAST]:
                integers[PINNED, j] = lane
