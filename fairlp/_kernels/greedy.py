"""The greedy ranking, with ties shared."""

import numpy as np

from fairlp._kernels.jit import kernel, step


@kernel
def exposure(
    scores: np.ndarray, starts: np.ndarray, order: np.ndarray, weights: np.ndarray, stop: float
) -> np.ndarray:
    """Each item's part of `weights` when every list fills its slots, in `order`, by score."""
    result = np.zeros(len(scores))
    best = np.empty(len(order))
    shown = np.empty(len(order))
    for at in range(len(starts) - 1):
        u = scores[starts[at] : starts[at + 1]]
        k = 0
        for slot in order:
            if slot < len(u):
                shown[k] = weights[slot]
                k += 1
        # A heap of the k best scores, least first; popping it leaves them in falling order.
        for j in range(k):
            best[j] = -np.inf
        for score in u:
            if score > best[0]:
                _replace_least(best, k, score)
        for size in range(k - 1, 0, -1):
            least = best[0]
            _replace_least(best, size, best[size])
            best[size] = least

        reach = 1.0
        for j in range(k):
            shown[j] *= reach
            reach *= 1 - stop * best[j]
        first = 0
        for j in range(1, k + 1):
            if j == k or best[j] != best[first]:
                tied = j - first
                if j == k:  # the last run also shares with its equals that were left off
                    tied = 0
                    for score in u:
                        tied += score == best[first]
                for other in range(first + 1, j):
                    shown[first] += shown[other]
                shown[first] /= tied
                first = j
        for i in range(len(u)):
            if u[i] >= best[k - 1]:
                low, high = 0, k - 1
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if best[middle] > u[i] else (low, middle)
                result[starts[at] + i] = shown[low]
    return result


@step
def _replace_least(heap: np.ndarray, size: int, value: float) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[at], at = heap[child], child
    heap[at] = value
