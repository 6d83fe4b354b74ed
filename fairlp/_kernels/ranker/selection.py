"""The k greatest keys, in order. Of equal keys, the one at the lower place comes first."""

import numpy as np

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import step

FEW = 128  # up to here, counting each key's betters is faster than a heap, as it never branches


@step
def top(keys: Array, places: Array, near: Array, origin: Array) -> None:
    """Fill `places` with those of the greatest `keys`, falling.

    `near` (floats) and `origin` (integers) are scratch, and longer than `keys`.
    """
    n, k = len(keys), len(places)
    if n <= FEW // 2 and _sort_distinct(keys, origin):
        for j in range(k):
            places[j] = origin[j]
        return
    lanes = 2 * k + 4 & -8 if k > 5 else 8
    floor = floor_of(keys, k, near[:lanes]) if lanes <= min(n // 2, FEW) else -np.inf
    found = 0
    for i in range(n):  # without a branch, as few keys pass and none can foresee which
        near[unsigned(found)], origin[unsigned(found)] = keys[i], i
        found += not keys[i] < floor
    order = origin[found:]
    distinct = found <= min(n // 2, FEW) and _sort_distinct(near[:found], order)
    for j in range(k):
        places[j] = order[j] if distinct else j
    if found <= FEW and not distinct:
        _count(near[:found], places)
    elif found > FEW and k:
        _heap(near[:found], places)
    for j in range(k):
        places[j] = origin[unsigned(places[j])]


@step
def _sort_distinct(keys: Array, order: Array) -> bool:
    """Write every place in `order`, counting betters for four keys at once. False on a tie."""
    last, pairs = len(keys) - 1, 0
    for i in range(0, len(keys), 4):
        own = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        four, a, b, c, d = (keys[own[0]], keys[own[1]], keys[own[2]], keys[own[3]]), 0, 0, 0, 0
        for j in range(len(keys)):
            a, b = a + (keys[j] > four[0]), b + (keys[j] > four[1])
            c, d = c + (keys[j] > four[2]), d + (keys[j] > four[3])
        order[unsigned(a)], order[unsigned(b)], order[unsigned(c)], order[unsigned(d)] = own
        pairs += a + b * (i < last) + c * (i + 1 < last) + d * (i + 2 < last)
    return 2 * pairs == last * len(keys)


@step
def floor_of(keys: Array, k: int, lanes: Array) -> float:
    """A value that k of `keys` reach, and few more: deal them into `lanes`, and rank the peaks."""
    for j in range(len(lanes)):
        lanes[j] = keys[j]
    for start in range(len(lanes), len(keys), len(lanes)):
        dealt = keys[start : start + len(lanes)]
        for j in range(len(dealt)):
            lanes[j] = dealt[j] if dealt[j] > lanes[j] else lanes[j]
    floor = -np.inf
    for i in range(len(lanes)):
        reach = 0
        for j in range(len(lanes)):
            reach += lanes[j] >= lanes[i]
        floor = max(floor, lanes[i] if reach >= k else -np.inf)
    return floor


@step
def _count(keys: Array, places: Array) -> None:
    for i in range(len(keys)):
        betters = 0
        for j in range(len(keys)):
            betters += (keys[j] > keys[i]) | ((keys[j] == keys[i]) & (j < i))
        if betters < len(places):
            places[betters] = i


@step
def _heap(keys: Array, heap: Array) -> None:
    """Keep the best so far in `heap`, worst on top; popping them all then leaves them in order."""
    n, k = len(keys), len(heap)
    for at in range(k // 2 - 1, -1, -1):
        _sink(keys, heap, k, at, heap[at])
    for i in range(k, n):
        if keys[i] > keys[unsigned(heap[0])]:
            _sink(keys, heap, k, 0, i)
    for size in range(k - 1, 0, -1):
        last, heap[size] = heap[size], heap[0]
        _sink(keys, heap, size, 0, last)


@step
def _sink(keys: Array, heap: Array, size: int, at: int, place: int) -> None:
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += _is_worse(keys, heap[min(child + 1, size - 1)], heap[child])
        if not _is_worse(keys, heap[child], place):
            break
        heap[at], at = heap[child], child
    heap[at] = place


@step
def _is_worse(keys: Array, one: int, other: int) -> bool:
    key, rival = keys[unsigned(one)], keys[unsigned(other)]
    return (key < rival) | ((key == rival) & (one > other))
