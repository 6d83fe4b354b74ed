"""The best ranking under floors and pins on disjoint groups, and caps within those.

Under falling weights a group's candidates appear in order of key, so each group is a *lane*, and
all that is left to choose is how the lanes merge.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import inline, routine, step
from fairlp._kernels.ranker.greedy import greedy_pass
from fairlp._kernels.ranker.law import BEGIN, END, LANE, LEAST, MERGED, MOST, OUTLYING, ROLE, obeys
from fairlp._kernels.ranker.state import (
    COUNTS,
    CURSOR,
    DEPTH,
    HIGH,
    LANE_KEYS,
    LANE_PLACES,
    LOW,
    PINNED,
    REFERENCE,
    STRIDE,
    TAKEN,
    Ranker,
)

MAX_STATES = 2**24
MAX_SCALES = 8


class Merge(NamedTuple):
    """The lanes of one list, which lie in the ranker's scratch."""

    v: Array
    lanes: int
    head: int  # no merged bound reaches past this many slots
    reals: Array
    integers: Array


@step
def merge_lanes(ranker: Ranker, law: Array, keys: Array, codes: Array, ranking: Array) -> int:
    """Fill `ranking` as the bounds that are not CHECKED ask, if that is quick and possible.

    Returns how many slots the caps let the lanes fill.
    """
    k, lanes, head, reals, integers = len(ranking), 1, 0, ranker.reals, ranker.integers
    for row in range(len(law)):
        if law[row, ROLE] == MERGED:
            lanes, head = max(lanes, law[row, LANE] + 1), max(head, min(law[row, END], k))
    merge, total, states = Merge(ranker.v[:k], lanes, head, reals, integers), 0, 1.0
    for lane in range(lanes):
        places = integers[LANE_PLACES + lane, :k]
        depth = greedy_pass(ranker, law, keys, codes, lane, 0, places)
        for j in range(depth):
            reals[LANE_KEYS + lane, j] = keys[unsigned(places[j])]
        integers[DEPTH, lane], integers[TAKEN, lane], integers[STRIDE, lane] = depth, 0, states
        total, states = total + depth, min(states * (min(depth, head) + 1), 2 * MAX_STATES)
    if total < k:
        return total
    _by_key(merge, 0, ranking)
    # With more states than these, the search is quicker.
    if states <= min(20.0 * k * k * k + 256, MAX_STATES) and not obeys(
        law, codes, ranking, integers[COUNTS]
    ):
        _windows(law, lanes, head, integers)
        _solve(merge, keys, int(states), ranking)
    return k


@routine
def _solve(merge: Merge, keys: Array, states: int, ranking: Array) -> None:
    """Count from the keys in `ranking`, so that an outlier that stays put blurs no others.

    If one moves, count from the new ranking, and solve again.
    """
    values, reference = np.empty(states), merge.reals[REFERENCE]
    for _ in range(MAX_SCALES):
        for j in range(len(ranking)):
            reference[j] = keys[unsigned(ranking[j])]
        state = _best_head(merge, values)
        if state < 0:
            return
        _trace(merge, values, state, ranking)
        moved, least = 0.0, np.inf
        for j in range(len(ranking)):
            key = keys[unsigned(ranking[j])]
            moved, least = max(moved, abs(key - reference[j])), min(least, abs(key) or np.inf)
        if moved <= OUTLYING * least:
            return


@step
def _trace(merge: Merge, values: Array, state: int, ranking: Array) -> None:
    """Write the ranking whose head ends in `state`. Leaves every lane's TAKEN at 0."""
    taken, stride, rest = merge.integers[TAKEN], merge.integers[STRIDE], state
    for lane in range(merge.lanes - 1, -1, -1):
        taken[lane], rest = divmod(rest, stride[lane])
    _by_key(merge, merge.head, ranking)
    for j in range(merge.head - 1, -1, -1):
        lane = _extend(merge, values, state, j)[1]
        state, taken[lane] = state - stride[lane], taken[lane] - 1
        ranking[j] = merge.integers[LANE_PLACES + lane, taken[lane]]


@step
def _best_head(merge: Merge, values: Array) -> int:
    """A dynamic program, whose state is how many places each lane has given to the first slots.

    Returns the best state that fills the head, or -1. States come in order, as on an odometer.
    """
    taken, stride, depth = merge.integers[TAKEN], merge.integers[STRIDE], merge.integers[DEPTH]
    values[0], state, filled, best, final = 0.0, 0, 0, -np.inf, -1
    while True:
        for lane in range(merge.lanes):
            if filled < merge.head and taken[lane] < depth[lane]:
                taken[lane], state, filled = taken[lane] + 1, state + stride[lane], filled + 1
                break
            state, filled = state - taken[lane] * stride[lane], filled - taken[lane]
            taken[lane] = 0
        else:
            return final
        value = values[unsigned(state)] = _extend(merge, values, state, filled - 1)[0]
        if filled == merge.head and value > -np.inf:
            value += _by_key(merge, filled, taken[:0])
            if value > best:
                best, final = value, state


@inline
def _extend(merge: Merge, values: Array, state: int, slot: int) -> tuple[float, int]:
    """The most that a state can earn, and the lane that then fills its last `slot`."""
    reals, integers, j = merge.reals, merge.integers, unsigned(slot)
    best, last, pinned, allowed = -np.inf, 0, integers[PINNED, j], True
    for lane in range(merge.lanes):
        taken = integers[TAKEN, lane]
        allowed &= (integers[LOW + lane, j] <= taken) & (taken <= integers[HIGH + lane, j])
        if (taken > 0) & ((pinned < 0) | (pinned == lane)):
            key = reals[LANE_KEYS + lane, unsigned(taken - 1)] - reals[REFERENCE, j]
            value = values[unsigned(state - integers[STRIDE, lane])] + key * merge.v[j]
            best, last = max(best, value), lane if value > best else last
    return best if allowed else -np.inf, last


@step
def _by_key(merge: Merge, start: int, ranking: Array) -> float:
    """Fill the slots from `start` on by key alone; given no `ranking`, say what that earns."""
    reals, integers, value = merge.reals, merge.integers, 0.0
    for lane in range(merge.lanes):
        integers[CURSOR, lane] = integers[TAKEN, lane]
    for j in range(start, len(merge.v)):
        best, key = 0, -np.inf
        for lane in range(merge.lanes):
            at = integers[CURSOR, lane]
            own = reals[LANE_KEYS + lane, unsigned(at)] if at < integers[DEPTH, lane] else -np.inf
            best, key = lane if own > key else best, max(key, own)
        if len(ranking):
            ranking[j] = integers[LANE_PLACES + best, integers[CURSOR, best]]
        else:
            value += (key - reals[REFERENCE, j]) * merge.v[j]
        integers[CURSOR, unsigned(best)] += 1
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
