"""Pricing: the best ranking for given prices on the measures."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import LOSS, SCORE
from fairlp._kernels.simplex.state import FIRST, GAIN, Array, Master, Ranker

NUDGE = 1e-11  # settles ties in an assignment, which rounding would settle otherwise
SLOPE, OFFSET, KEY = range(3)  # rows of `Ranker.sorter`: a cell's price is linear in score
CELL, CURSOR, STRIDE = range(3)  # rows of `Ranker.heap`: the heap, and each cell's walk


@step
def clear_prices(ranker: Ranker) -> None:
    for c in range(ranker.sorter.shape[1]):
        ranker.sorter[SLOPE, c] = ranker.sorter[OFFSET, c] = 0.0


@step
def best_ranking(
    ranker: Ranker, paths: Array | None, terms: Array, weight: float, prices: Array, ranking: Array
) -> None:
    """Write the ranking that maximises ``weight·utility − prices·measures``."""
    clear_prices(ranker)
    for f in range(len(terms)):
        if terms[f, GAIN] == LOSS:
            weight += prices[terms[f, FIRST]] * ranker.rate[f, 0]
        part = SLOPE if terms[f, GAIN] == SCORE else OFFSET
        for c in range(ranker.sorter.shape[1]):
            if ranker.measure[f, c] >= 0:
                ranker.sorter[part, c] -= prices[ranker.measure[f, c]] * ranker.rate[f, c]
    if paths is None:
        merge(ranker, weight, ranking)
    else:
        _assign(ranker, paths, weight, ranking)


@step
def merge(ranker: Ranker, weight: float, ranking: Array) -> None:
    """Sort by price. Within a cell price is linear in score, so this merges sorted runs."""
    sorter, heap, edges, u, scaled = (
        ranker.sorter,
        ranker.heap,
        ranker.edges,
        ranker.u,
        ranker.scaled,
    )
    size = 0
    for c in range(sorter.shape[1]):
        best, worst = edges[c], edges[c + 1] - 1
        if best <= worst:
            rise = weight * (scaled[best] - scaled[worst]) + sorter[SLOPE, c] * (u[best] - u[worst])
            i = best if rise >= 0 else worst
            heap[CELL, size], heap[CURSOR, c], heap[STRIDE, c] = c, i, 1 if rise >= 0 else -1
            sorter[KEY, c] = weight * scaled[i] + sorter[SLOPE, c] * u[i] + sorter[OFFSET, c]
            size += 1
    # The turns before 0 build the heap; each later one takes its top, and restores it.
    for turn in range(-(size // 2), len(ranking)):
        at = max(-turn - 1, 0)
        c = heap[CELL, at]
        if turn >= 0:
            ranking[turn] = heap[CURSOR, c]
            i = heap[CURSOR, c] = heap[CURSOR, c] + heap[STRIDE, c]
            if edges[c] <= i < edges[c + 1]:
                sorter[KEY, c] = weight * scaled[i] + sorter[SLOPE, c] * u[i] + sorter[OFFSET, c]
            else:
                size -= 1
                c = heap[CELL, size]
        while 2 * at + 1 < size:
            child = 2 * at + 1
            if child + 1 < size:
                child += sorter[KEY, heap[CELL, child + 1]] > sorter[KEY, heap[CELL, child]]
            if sorter[KEY, heap[CELL, child]] <= sorter[KEY, c]:
                break
            heap[CELL, at], at = heap[CELL, child], child
        heap[CELL, at] = c


@step
def _assign(ranker: Ranker, paths: Array, weight: float, ranking: Array) -> None:
    """With two sets of weights, pricing is an assignment: solve it by shortest augmenting paths."""
    n, k = len(ranker.u), len(ranking)
    price, item_dual, slot_dual, distance = paths[0], paths[1], paths[2], paths[3]
    holder, previous, reached = paths[4], paths[5], paths[6]
    for i in range(n):
        price[i] = (
            ranker.sorter[SLOPE, ranker.cell[i]] * ranker.u[i]
            + ranker.sorter[OFFSET, ranker.cell[i]]
        )
        price[i] += NUDGE * (1 - i / n)
        item_dual[i], slot_dual[i], holder[i] = 0.0, 0.0, -1
    for new in range(k):
        for i in range(n):
            distance[i], reached[i], previous[i] = np.inf, 0, new
        j, nearest, length = new, 0, 0.0
        while j >= 0:
            base, length, nearest = length - slot_dual[j], np.inf, -1
            for i in range(n):
                if not reached[i]:
                    gain = weight * ranker.scaled[i] * ranker.v[j] + price[i] * ranker.w[j]
                    if base - gain - item_dual[i] < distance[i]:
                        distance[i], previous[i] = base - gain - item_dual[i], j
                    if (
                        nearest < 0
                        or distance[i] < length
                        or (distance[i] == length and holder[i] < 0 <= holder[nearest])
                    ):
                        length, nearest = distance[i], i
            reached[nearest], j = 1, int(holder[nearest])
        slot_dual[new] += length
        for i in range(n):
            if reached[i] and holder[i] >= 0:
                slot_dual[int(holder[i])] += length - distance[i]
                item_dual[i] -= length - distance[i]
        while j != new:
            j = int(previous[nearest])
            holder[nearest] = j
            ranking[j], nearest = nearest, ranking[j]


@step
def evaluate(ranker: Ranker, terms: Array, ranking: Array, greedy: float, m: Array) -> float:
    """Write a ranking's measures into `m`, and return its utility."""
    utility = 0.0
    for j in range(len(ranking)):
        utility += ranker.scaled[ranking[j]] * ranker.v[j]
    for r in range(len(m)):
        m[r] = 0.0
    for f in range(len(terms)):
        if terms[f, GAIN] == LOSS:
            m[terms[f, FIRST]] = (greedy - utility) * ranker.rate[f, 0]
            continue
        for j in range(len(ranking)):
            c = ranker.cell[ranking[j]]
            if ranker.measure[f, c] >= 0:
                gain = ranker.u[ranking[j]] if terms[f, GAIN] == SCORE else 1.0
                m[ranker.measure[f, c]] += ranker.rate[f, c] * gain * ranker.w[j]
    return utility


@step
def net_prices(master: Master, y: Array, prices: Array) -> None:
    for r in range(len(prices)):
        prices[r] = 0.0
    for i in range(1, master.size[0]):
        prices[master.measure[i]] += master.sign[i] * y[i]
