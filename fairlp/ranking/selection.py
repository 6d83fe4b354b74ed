"""Top-k selection: the k greatest keys, in order. Of equal keys, the earlier comes first.

1. A cheap threshold that k keys reach screens out most of a long list.
2. If few are left and none are equal, an enumeration sort orders them: a key's rank is the number
   of greater keys.
3. Otherwise a partial quicksort does.

The inner loops use arithmetic in place of branches, as no processor can predict a comparison of
scores.
"""

import numpy as np

from fairlp._jit import Array, apart, copy_into, step, unsigned

FEW = 64  # Up to this many keys, an enumeration sort is quickest.


@apart
def top_k(keys: Array, best: Array, spare_keys: Array, spare_indices: Array) -> int:
    """Fill `best` with the indices of the greatest `keys`, by falling key. Returns their number.

    `spare_keys` (float64) and `spare_indices` (int64) are workspace, and longer than `keys`.
    """
    n, k = len(keys), len(best)
    # About 1.5·k buckets, in a multiple of 8 for vector instructions. Ranking them is quadratic.
    buckets = max((k + k // 2 + 4) // 8 * 8, 8)
    screened = max(2 * buckets, FEW // 2) < n and buckets * buckets <= max(n, 4 * FEW * FEW)
    if not screened and n <= FEW and _enumeration_sort(keys, spare_indices):
        copy_into(best, spare_indices)
        return k
    threshold = _threshold(keys, k, spare_keys[:buckets]) if screened else -np.inf
    kept = 0
    for i in range(n):
        spare_keys[unsigned(kept)], spare_indices[unsigned(kept)] = keys[i], i
        kept += not keys[i] < threshold
    order = spare_indices[kept:]
    enumerated = kept <= min(n // 2, FEW) and _enumeration_sort(spare_keys[:kept], order)
    if not enumerated:
        _quicksort(spare_keys[:kept], spare_indices, best)
    for j in range(k):
        best[j] = spare_indices[unsigned(order[j] if enumerated else j)]
    return k


@step
def top_k_has_tie(keys: Array, best: Array, spare_keys: Array, spare_indices: Array) -> bool:
    """`top_k`, and then whether two of the keys that it chose are equal.

    To see whether a tie goes on past a cut, choose one more key than the cut keeps.
    """
    top_k(keys, best, spare_keys, spare_indices)
    tied = False
    for j in range(1, len(best)):
        tied |= keys[unsigned(best[j])] == keys[unsigned(best[j - 1])]
    return tied


@step
def _threshold(keys: Array, k: int, maxima: Array) -> float:
    """A value that k of `keys` reach, and few more: the k-th greatest of some buckets' `maxima`."""
    copy_into(maxima, keys)
    for start in range(len(maxima), len(keys), len(maxima)):
        row = keys[start : start + len(maxima)]
        for j in range(len(row)):
            maxima[j] = row[j] if row[j] > maxima[j] else maxima[j]
    threshold = -np.inf
    for i in range(len(maxima)):
        reach = 0
        for j in range(len(maxima)):
            reach += maxima[j] >= maxima[i]
        threshold = max(threshold, maxima[i] if reach >= k else -np.inf)
    return threshold


@step
def _enumeration_sort(keys: Array, order: Array) -> bool:
    """Write every index in `order`, ranking four keys at once. Returns False if two are equal."""
    last, rank_sum = len(keys) - 1, 0
    for i in range(0, len(keys), 4):
        own = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        four = keys[own[0]], keys[own[1]], keys[own[2]], keys[own[3]]
        a = b = c = d = 0
        for j in range(len(keys)):
            a += keys[j] > four[0]
            b += keys[j] > four[1]
            c += keys[j] > four[2]
            d += keys[j] > four[3]
        order[unsigned(a)], order[unsigned(b)], order[unsigned(c)], order[unsigned(d)] = own
        rank_sum += a + b * (i < last) + c * (i + 1 < last) + d * (i + 2 < last)
    # The ranks of n distinct keys add up to n(n − 1)/2, and a tie lowers the sum.
    return 2 * rank_sum == last * len(keys)


@step
def _quicksort(keys: Array, indices: Array, ends: Array) -> None:
    """Bring the best ``len(ends)`` keys to the front in order, each with its index.

    `ends` replaces the stack: a part that is still to be sorted and begins at i ends at
    ``ends[i]``.
    """
    begin, end = 0, len(keys)
    while begin < len(ends):
        while end - begin > 1:
            pivot = _partition(keys, indices, begin, end)
            if pivot + 1 < len(ends):
                ends[pivot + 1] = end
            end = pivot
        begin = end + 1
        end = ends[begin] if begin < len(ends) else end


@step
def _partition(keys: Array, indices: Array, begin: int, end: int) -> int:
    """Lomuto's partition. Returns where the pivot ends up."""
    # A multiplicative hash picks the pivot, so that no usual order of the keys is a bad case.
    chosen, last = begin + ((begin + end) * 40503 & 65535) * (end - begin) // 65536, end - 1
    key, index, split = keys[chosen], indices[chosen], begin
    keys[chosen], indices[chosen] = keys[last], indices[last]
    for i in range(unsigned(begin), unsigned(last)):
        other_key, other_index, at = keys[i], indices[i], unsigned(split)
        keys[i], indices[i] = keys[at], indices[at]
        keys[at], indices[at] = other_key, other_index
        split += (other_key > key) | ((other_key == key) & (other_index < index))
    keys[last], indices[last] = keys[split], indices[split]
    keys[split], indices[split] = key, index
    return split
