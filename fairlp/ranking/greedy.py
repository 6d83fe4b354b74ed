"""The greedy ranking, with ties shared."""

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.inputs import Lists
from fairlp.ranking.selection import top


def greedy_exposure(lists: Lists, weights: Array) -> Array:
    """What each candidate gets of these slot `weights` in a sort, with ties shared."""
    return _exposure(lists.scores, lists.starts, lists.slots.order, weights, lists.slots.stop)


@kernel
def _exposure(scores: Array, starts: Array, order: Array, weights: Array, stop: float) -> Array:
    """Each item's part of `weights` when every list fills its slots, in `order`, by score."""
    longest = 0
    for at in range(len(starts) - 1):
        longest = max(longest, starts[at + 1] - starts[at])
    near, origin = np.empty(longest + 1), np.empty(longest + 1, np.int64)
    result, places = np.zeros(len(scores)), np.empty(len(order) + 1, np.int64)
    for at in range(len(starts) - 1):
        u, e = scores[starts[at] : starts[at + 1]], result[starts[at] : starts[at + 1]]
        best = places[: len(u)]  # one past the slots shows whether a tie crosses the cut
        top(u, best, near, origin)
        filled, reach = 0, 1.0
        for slot in order:
            if slot < len(u):
                e[best[filled]] = reach * weights[slot]
                filled, reach = filled + 1, reach * (1 - stop * u[best[filled]])

        first, total = 0, 0.0
        for j in range(len(best)):
            total += e[best[j]]
            if j + 1 < len(best) and u[best[j + 1]] == u[best[j]]:
                continue
            tied = best[first : j + 1]
            if first < filled <= j:
                count = 0
                for i in range(len(u)):
                    origin[count] = i
                    count += u[i] == u[best[j]]
                tied = origin[:count]
            for i in tied:
                e[i] = total / len(tied)
            first, total = j + 1, 0.0
    return result
