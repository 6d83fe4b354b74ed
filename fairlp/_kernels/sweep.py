"""One sweep of the pooled solver: rank every list under given prices, and add up the totals.

Totals are fixed-point numbers in two int64 limbs. Integers add to the same sum in any order, so
neither threads nor partitions leave a trace. The lists are the runs that `runs.py` describes.
"""

import numpy as np

from fairlp._kernels.jit import kernel, step

Array = np.ndarray
Runs = tuple[Array, Array, Array, Array]
Price = tuple[float, Array, Array]

LOW_LIMB = 2.0**22  # parts of a step; leaves room to add 2**41 terms


@kernel
def census(values: Array, codes: Array, width: int) -> tuple[Array, Array]:
    """How many of `values` each code has, and their greatest magnitude."""
    counts, peaks = np.zeros(width, np.int64), np.zeros(width)
    for i in range(len(codes)):
        counts[codes[i]] += 1
        if abs(values[i]) > peaks[codes[i]]:
            peaks[codes[i]] = abs(values[i])
    return counts, peaks


@kernel
def extent(scores: Array, starts: Array) -> tuple[float, float]:
    """The greatest range of the scores in one list, and their greatest magnitude."""
    width = height = 0.0
    for at in range(len(starts) - 1):
        low, high = np.inf, -np.inf
        for score in scores[starts[at] : starts[at + 1]]:
            low, high = min(low, score), max(high, score)
        width, height = max(width, high - low), max(height, high, -low)
    return width, height


@kernel
def total(values: Array, codes: Array, steps: Array) -> Array:
    """Each code's sum of `values`, in limbs of that code's step: (codes, 2)."""
    totals = np.zeros((len(steps), 2), np.int64)
    for i in range(len(codes)):
        _add(totals, codes[i], values[i] / steps[codes[i]])
    return totals


@step
def _add(totals: Array, at: int, value: float) -> None:
    whole = int(value)
    totals[at, 0] += whole
    # Rounding up keeps a tiny gain from passing as none, and so as equal to a group's that is.
    totals[at, 1] += int(np.ceil((value - whole) * LOW_LIMB))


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
        top = max(top, u[edge[r] - edge[0]])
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
def utility(values: Array, bases: Array, rankings: Array, v: Array) -> Array:
    """The utility of each ranking, whose places are counted from its base."""
    result = np.zeros(len(bases))
    for row in range(len(bases)):
        for j in range(len(v)):
            if rankings[row, j] >= 0:
                result[row] += v[j] * values[bases[row] + rankings[row, j]]
    return result


@kernel
def tally(
    first: Array,
    owner: Array,
    edges: Array,
    values: Array,
    rankings: Array,
    v: Array,
    w: Array,
    buckets: Array,
    measure: Array,
    rate: Array,
    clicks: Array,
    deficit_step: float,
    totals: Array,
) -> None:
    """Add one ranking a list to `totals`, of shape (buckets, measures, 2).

    Measure 0 is the utility short of showing the list's best score in every slot. Under term f,
    cell c adds ``rate[f, c]`` times its exposure, or its `clicks`, to ``measure[f, c]``.
    """
    longest = 0
    for at in range(len(buckets)):
        longest = max(longest, edges[first[at + 1]] - edges[first[at]])
    runs, terms = (first, owner, edges, values), (measure, rate, clicks)
    _tally(runs, rankings, v, w, buckets, terms, deficit_step, totals, np.zeros(longest))


@step
def _tally(
    runs: Runs,
    rankings: Array,
    v: Array,
    w: Array,
    buckets: Array,
    terms: tuple[Array, Array, Array],
    deficit_step: float,
    totals: Array,
    shown: Array,
) -> None:
    (first, owner, edges, values), (measure, rate, clicks) = runs, terms
    for at in range(len(buckets)):
        edge, sums = edges[first[at] : first[at + 1] + 1], totals[buckets[at]]
        u = values[edge[0] : edge[-1]]
        top, deficit = _top(u, edge), 0.0
        for j in range(min(len(v), len(u))):
            shown[rankings[at, j]] = w[j]
            deficit += v[j] * (top - u[rankings[at, j]])
        _add(sums, 0, deficit / deficit_step)
        for r in range(len(edge) - 1):
            exposure = clicked = 0.0
            for i in range(edge[r] - edge[0], edge[r + 1] - edge[0]):
                exposure, clicked, shown[i] = exposure + shown[i], clicked + shown[i] * u[i], 0.0
            c = owner[first[at] + r]
            for f in range(len(clicks)):
                _add(sums, measure[f, c], rate[f, c] * (clicked if clicks[f] else exposure))
