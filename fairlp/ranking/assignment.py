"""Which place gets which slot, when the weights do not simply fall."""

import numpy as np

from fairlp._jit import Array, step
from fairlp.ranking.selection import top_k
from fairlp.ranking.state import Ranker


@step
def assign(ranker: Ranker, worth: Array, bonus: Array, ranking: Array) -> None:
    """For separate weights: add each slot along its shortest augmenting path, in O(nk²) in all."""
    n = len(worth)
    place_dual, slot_dual, distance = ranker.pooled, ranker.spare, ranker.near
    holder, previous, reached = ranker.pool, ranker.origin, ranker.order
    for i in range(n):
        place_dual[i], slot_dual[i], holder[i] = 0.0, 0.0, -1
    for new in range(len(ranking)):
        for i in range(n):
            distance[i], reached[i], previous[i] = np.inf, False, new
        j, nearest, length = new, 0, 0.0
        while j >= 0:
            base, v, w = length - slot_dual[j], ranker.v[j], ranker.w[j]
            length, nearest = np.inf, -1
            for i in range(n):
                if not reached[i]:
                    through = base - (worth[i] * v + bonus[i] * w) - place_dual[i]
                    if through < distance[i]:
                        distance[i], previous[i] = through, j
                    if (
                        nearest < 0
                        or distance[i] < length
                        or (distance[i] == length and holder[i] < 0 <= holder[nearest])
                    ):
                        length, nearest = distance[i], i
            reached[nearest], j = True, holder[nearest]
        slot_dual[new] += length
        for i in range(n):
            if reached[i] and holder[i] >= 0:
                slot_dual[holder[i]] += length - distance[i]
                place_dual[i] -= length - distance[i]
        while j != new:
            j = holder[nearest] = previous[nearest]
            ranking[j], nearest = nearest, ranking[j]


@step
def deal(ranker: Ranker, ranking: Array) -> None:
    """Move the j-th place of `ranking` to the slot of the j-th greatest weight."""
    k = len(ranking)
    slots, places = ranker.order[:k], ranker.origin
    top_k(ranker.v[:k], slots, ranker.near, places)
    for j in range(k):
        places[j] = ranking[j]
    for j in range(k):
        ranking[slots[j]] = places[j]
