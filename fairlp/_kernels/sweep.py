"""One sweep of the pooled solver: rank every list under given prices, and add up the totals."""

import math
from typing import Any

import numpy as np

from fairlp._kernels.jit import kernel, step
from fairlp._kernels.luck import advance
from fairlp._kernels.totals import add, add_exactly

Array = np.ndarray
Runs = tuple[Array, Array, Array, Array]
Price = tuple[float, Array, Array]

ODD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def rank(
    first: Array,
    owner: Array,
    edges: Array,
    values: Array,
    which: Array,
    weight: float,
    slope: Array,
    offset: Array,
    v: Array,
    w: Array,
    order: Array,
    separate: bool,
) -> Array:
    """The best ranking of each of the lists `which`, as places counted from the list's first.

    An item of cell c and score u earns ``weight·u·v_j − (slope[c]·u + offset[c])·w_j`` in slot j.
    """
    longest = 0
    for at in which:
        longest = max(longest, edges[first[at + 1]] - edges[first[at]])
    rankings = np.empty((len(which), len(v)), np.int32)
    reals, integers = np.empty((5, longest + 1)), np.empty((3, longest + 1), np.int64)
    runs, price = (first, owner, edges, values), (weight, slope, offset)
    _rank(runs, which, price, v, w, order, separate, rankings, reals, integers)
    return rankings


@step
def _rank(
    runs: Runs,
    which: Array,
    price: Price,
    v: Array,
    w: Array,
    order: Array,
    separate: bool,
    rankings: Array,
    reals: Array,
    integers: Array,
) -> None:
    first, owner, edges, values = runs
    for row, at in enumerate(which):
        cell, edge = owner[first[at] : first[at + 1]], edges[first[at] : first[at + 1] + 1]
        u, ranking = values[edge[0] : edge[-1]], rankings[row]
        for j in range(len(u), len(v)):
            ranking[j] = -1
        if separate:
            _price(u, cell, edge, price, reals)
            _assign(len(u), v, w, ranking[: len(u)], reals, integers)
        else:
            _merge(u, cell, edge, price, order, ranking, reals, integers)


@step
def _top(u: Array, edge: Array) -> float:
    """The best score. Counting from it keeps a price's digits beside a great weight."""
    top = u[0]
    for r in range(1, len(edge) - 1):
        head = u[edge[r] - edge[0]]
        top = head if abs(head) < abs(top) else top
    if abs(u[len(u) - 1]) < abs(top) / 4:
        top = 0.0
    return top


@step
def _merge(
    u: Array,
    cell: Array,
    edge: Array,
    price: Price,
    order: Array,
    ranking: Array,
    reals: Array,
    integers: Array,
) -> None:
    """Fill the slots by falling priced score. A steep slope turns its run around."""
    weight, slope, offset = price
    top, k, held = _top(u, edge), len(order), 0
    keys, places, merged, moved, own = reals[0], integers[0], reals[1], integers[1], reals[2]
    for r in range(len(cell)):
        a, b, length = slope[cell[r]], offset[cell[r]], min(edge[r + 1] - edge[r], k)
        head, way = (edge[r] - edge[0], 1) if a <= weight else (edge[r + 1] - edge[0] - 1, -1)
        if held == k and weight * (u[head] - top) - a * u[head] - b <= keys[k - 1]:
            continue
        for j in range(length):
            score = u[np.uint64(head + way * j)]
            own[j] = weight * (score - top) - a * score - b
        keys[held] = own[length] = -np.inf
        held, i, j = min(held + length, k), 0, 0
        for out in range(held):  # arithmetic for branches, and no test for a negative index
            old, new, place = keys[np.uint64(i)], own[np.uint64(j)], places[np.uint64(i)]
            wins = int(new > old)
            merged[out], moved[out] = max(old, new), place ^ ((place ^ (head + way * j)) & -wins)
            i, j = i + 1 - wins, j + wins
        keys, places, merged, moved = merged, moved, keys, places
    taken = 0
    for slot in order:
        if slot < len(u):
            ranking[np.uint64(slot)] = places[np.uint64(taken)]
            taken += 1


@step
def _price(u: Array, cell: Array, edge: Array, price: Price, reals: Array) -> None:
    """Write what each place costs a unit of v, and a unit of w, in the first rows of `reals`."""
    weight, slope, offset = price
    top = _top(u, edge)
    for r in range(len(cell)):
        for i in range(edge[r] - edge[0], edge[r + 1] - edge[0]):
            reals[0, i] = weight * (top - u[i])
            reals[1, i] = slope[cell[r]] * u[i] + offset[cell[r]]


@step
def _assign(n: int, v: Array, w: Array, ranking: Array, reals: Array, integers: Array) -> None:
    """The cheapest assignment of n places to the slots, by shortest augmenting paths."""
    slot_dual, place_dual, distance = reals[2], reals[3], reals[4]
    holder, before, reached = integers[0], integers[1], integers[2]
    for i in range(n + 1):
        slot_dual[i], place_dual[i], holder[i] = 0.0, 0.0, -1
    for slot in range(len(ranking)):
        for i in range(n + 1):
            distance[i], reached[i] = np.inf, False
        at, holder[n] = n, slot  # the spare place n is where each path starts
        while holder[at] >= 0:
            reached[at], j, nearest, least = True, holder[at], 0, np.inf
            for i in range(n):
                if not reached[i]:
                    cost = reals[0, i] * v[j] + reals[1, i] * w[j] - slot_dual[j] - place_dual[i]
                    if cost < distance[i]:
                        distance[i], before[i] = cost, at
                    if distance[i] < least:
                        nearest, least = i, distance[i]
            for i in range(n + 1):
                if reached[i]:
                    slot_dual[holder[i]] += least
                    place_dual[i] -= least
                else:
                    distance[i] -= least
            at = nearest
        while at != n:
            holder[at] = holder[before[at]]
            ranking[holder[at]] = at
            at = before[at]


@kernel
def survey(
    runs: Runs, greedy: Array, v: Array, stop: float, keys: Array, bits: Array
) -> tuple[Array, Array, Array]:
    """Each list's greedy utility, a hash of its runs, and the spread of the scores at stake.

    `keys` has a hash of each cell, and `bits` is the runs' values read as integers.
    """
    first, owner, edges, values = runs
    utility, spread = np.zeros(len(greedy)), np.zeros(len(greedy))
    hashes = np.zeros(len(greedy), np.uint64)
    for at in range(len(greedy)):
        u, reached = values[edges[first[at]] : edges[first[at + 1]]], 1.0
        last, low, high, least, count, weight = u[0], np.inf, -np.inf, np.inf, 0, 0.0
        for j in range(len(v)):
            if greedy[at, j] >= 0:
                score = u[greedy[at, j]]
                utility[at] += reached * v[j] * score
                reached *= 1.0 - stop * score
                if j and score != last:
                    least = min(least, abs(score - last))
                last, low, high = score, min(low, score), max(high, score)
                count, weight = count + 1, weight + v[j]
        total = np.uint64(0)
        for r in range(first[at], first[at + 1]):
            head, own = values[edges[r]], keys[owner[r]]
            if head != last:
                least = min(least, abs(head - last))
            low, high, count = min(low, head), max(high, head), count + 1
            for place in range(edges[r], edges[r + 1]):
                own = np.add(np.multiply(own, ODD), bits[place] if values[place] else np.uint64(0))
            total = np.add(total, advance(own))
        hashes[at] = advance(total)
        outlying = high - low > 100.0 * count * count * least
        spread[at] = weight * (count * least if outlying else high - low)
    return utility, hashes, spread


@kernel
def tally(
    runs: Runs,
    rankings: Array,
    greedy: Array,
    v: Array,
    w: Array,
    stop: float,
    cells: Any,
    buckets: Array,
    steps: Array,
    limbs: Array,
    digits: Array,
) -> None:
    """Add one ranking a list to its bucket's totals, in `limbs`, and loss, in `digits`."""
    first, owner, edges, values = runs
    longest = 0
    for at in range(len(buckets)):
        longest = max(longest, edges[first[at + 1]] - edges[first[at]])
    _tally(
        runs, rankings, greedy, v, w, stop, cells, buckets, steps, limbs, digits, np.zeros(longest)
    )


@step
def _tally(runs, rankings, greedy, v, w, stop, cells, buckets, steps, limbs, digits, shown):
    first, owner, edges, values = runs
    for at in range(len(buckets)):
        edge, sums = edges[first[at] : first[at + 1] + 1], limbs[buckets[at]]
        u = values[edge[0] : edge[-1]]
        loss = 0.0
        for j in range(len(v)):
            if rankings[at, j] >= 0:
                shown[rankings[at, j]] = w[j]
                loss += v[j] * (u[greedy[at, j]] - u[rankings[at, j]])
        add_exactly(digits[buckets[at]], loss)
        for r in range(len(edge) - 1):
            exposure = clicked = 0.0
            for i in range(edge[r] - edge[0], edge[r + 1] - edge[0]):
                exposure, clicked, shown[i] = exposure + shown[i], clicked + shown[i] * u[i], 0.0
            c = owner[first[at] + r]
            if exposure:
                for entry in range(cells.first[c], cells.first[c + 1]):
                    m = cells.measure[entry]
                    add(
                        sums,
                        m,
                        cells.weight[entry] * (clicked if cells.scored[m] else exposure) / steps[m],
                    )
