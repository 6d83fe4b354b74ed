"""The k greatest keys, in order. Of equal keys, the one at the lower place comes first."""

import numpy as np

from fairlp._jit import Array, step, unsigned

FEW = 64  # up to here it is quickest to count each key's betters, as that never branches
RUN = 6  # a quicksort leaves this many to insertion


@step
def top_k(keys: Array, places: Array, near: Array, origin: Array) -> None:
    """Fill `places` with those of the greatest `keys`, falling.

    `near` (floats) and `origin` (integers) are scratch, and longer than `keys`.
    """
    n, k = len(keys), len(places)
    lanes = max(k + k // 2 + 4 & -8, 8)
    screened = max(2 * lanes, FEW // 2) < n and lanes * lanes <= max(n, 4 * FEW * FEW)
    if not screened and n <= FEW and _sort_distinct(keys, origin):
        for j in range(k):
            places[j] = origin[j]
        return
    floor = _floor(keys, k, near[:lanes]) if screened else -np.inf
    found = 0
    for i in range(n):  # without a branch, as few keys pass and none can foresee which
        near[unsigned(found)], origin[unsigned(found)] = keys[i], i
        found += not keys[i] < floor
    order = origin[found:]
    distinct = found <= min(n // 2, FEW) and _sort_distinct(near[:found], order)
    if not distinct:
        _quicksort(near[:found], origin, places)
    for j in range(k):
        places[j] = origin[unsigned(order[j] if distinct else j)]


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
def _floor(keys: Array, k: int, lanes: Array) -> float:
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
def _quicksort(keys: Array, origin: Array, ends: Array) -> None:
    """Bring the best ``len(ends)`` keys to the front in order, each with its `origin`.

    A part that is still to be sorted and begins at i ends at ``ends[i]``.
    """
    begin, end = 0, len(keys)
    while begin < len(ends):
        while end - begin > RUN:
            pivot = _partition(keys, origin, begin, end)
            if pivot + 1 < len(ends):
                ends[pivot + 1] = end
            end = pivot
        for i in range(begin + 1, end):
            key, place, at = keys[i], origin[i], i
            while at > begin and _precedes(key, place, keys[at - 1], origin[at - 1]):
                keys[at], origin[at], at = keys[at - 1], origin[at - 1], at - 1
            keys[at], origin[at] = key, place
        begin = end + 1
        end = ends[begin] if begin < len(ends) else end


@step
def _partition(keys: Array, origin: Array, begin: int, end: int) -> int:
    """Lomuto's, without a branch, around a key that no usual order makes a bad choice."""
    chosen, last = begin + ((begin + end) * 40503 & 65535) * (end - begin) // 65536, end - 1
    key, place, split = keys[chosen], origin[chosen], begin
    keys[chosen], origin[chosen] = keys[last], origin[last]
    for i in range(unsigned(begin), unsigned(last)):
        other, own, at = keys[i], origin[i], unsigned(split)
        keys[i], origin[i] = keys[at], origin[at]
        keys[at], origin[at] = other, own
        split += _precedes(other, own, key, place)
    keys[last], origin[last] = keys[split], origin[split]
    keys[split], origin[split] = key, place
    return split


@step
def _precedes(key: float, place: int, other_key: float, other_place: int) -> bool:
    return (key > other_key) | ((key == other_key) & (place < other_place))
