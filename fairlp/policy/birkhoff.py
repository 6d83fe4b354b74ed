"""From a matrix of probabilities to rankings: the Birkhoff-von Neumann decomposition.

This is the greedy method with bottleneck matchings.

1. `_graph` joins the k slots to the items that they may show. One more column, the k-th, takes all
   the items that a ranking leaves unshown. A ranking is then a perfect matching.
2. `_peel_some` finds the matching whose least entry, its *width*, is greatest, and subtracts it
   with that weight. At least one entry is then spent, and it repeats.
3. Entries only shrink, so the width only falls. Each matching keeps the edges of the last one that
   are still wide enough, and `_augment` completes it by augmenting paths.

Where the items far outnumber the slots, `_bins` lets many rare items share one vertex.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp._jit import Array, kernel, step
from fairlp.errors import InputError
from fairlp.inputs import as_floats, as_number
from fairlp.policy.mixture import Terms, heaviest_first, require_entries

SPENT = 1e-15  # what rounding leaves of an entry
ROUNDING = 1e-14  # a remaining weight that is not worth a ranking
RUN = 2**17  # the entries of the rankings that one call peels, before Python can notice Ctrl-C


class Entries(NamedTuple):
    """The non-zeros of a matrix of k columns."""

    items: Array
    slots: Array
    values: Array
    k: int

    @classmethod
    def of(cls, matrix: Array) -> Entries:
        items, slots = np.nonzero(matrix)
        return cls(items, slots, matrix[items, slots], matrix.shape[1])

    def by_item(self) -> tuple[Array, Array]:
        """Each entry's position among the items that have one, and those items' sums."""
        _, rows = np.unique(self.items, return_inverse=True)
        return rows, np.bincount(rows, self.values)

    def by_slot(self) -> Array:
        """Each slot's sum."""
        return np.bincount(self.slots, self.values, self.k)

    @property
    def most_entries(self) -> int:
        """A bound on the size of the rankings: each spends an entry, or an item's time unshown."""
        return (len(self.values) + len(np.unique(self.items)) - 2 * self.k + 1) * self.k


def decompose(matrix: ArrayLike, *, tolerance: float = 1e-4) -> tuple[np.ndarray, np.ndarray]:
    """Write a matrix of probabilities as a mixture of rankings (Birkhoff, 1946).

    ``P[i, j]`` is the sum of ``weights[t]`` over the t with ``rankings[t, j] == i``. Each step
    peels off the ranking that can take the most weight, found by bipartite matching. Memory
    follows the non-zeros.

    Parameters
    ----------
    matrix : array_like or SciPy sparse array
        P, of shape (n, k) with n ≥ k. Its columns sum to 1, and its rows to at most 1.
    tolerance
        How far below 0 an entry may be, and how far off a sum, up to 0.01. The rankings rebuild
        an exact matrix to about 1e-13, and a noisy one to about the sum of its errors.

    Returns
    -------
    weights : ndarray
        Shape (t,), positive, heaviest first and summing to 1.
    rankings : ndarray
        Shape (t, k): item positions in slot order.

    Raises
    ------
    InputError
        An entry or a sum is off by more than `tolerance`, the errors add up to more than ten
        times that, or the rankings could have more than 500,000,000 entries.

    Examples
    --------
    >>> decompose([[0.7, 0.3], [0.3, 0.7]])
    (array([0.7, 0.3]), array([[0, 1],
           [1, 0]]))
    """
    tolerance = max(as_number(tolerance, "tolerance", 0, 0.01), 1e-12)
    given = _as_entries(matrix)
    _require_probabilities(given, tolerance)
    # Noise goes both ways, so an entry no larger than a negative one says nothing.
    kept = given.values > -given.values.min(initial=0.0)
    entries = Entries(given.items[kept], given.slots[kept], given.values[kept], given.k)
    sums = entries.by_slot()
    error = abs(sums - 1).max()
    if error <= 10 * tolerance:
        weights, rankings = peel_all(entries._replace(values=entries.values / sums[entries.slots]))
        error = max(error, 1 - weights.sum())
    if error > 10 * tolerance:
        raise InputError(
            f"matrix is within tolerance={tolerance:g} in each row and column, but its errors add "
            f"up to {error:.3g}. Solve more accurately, or raise tolerance."
        )
    return weights / weights.sum(), rankings


def _as_entries(matrix: ArrayLike) -> Entries:
    if hasattr(matrix, "tocoo") and np.ndim(matrix) == 2:
        stored = matrix.tocoo(copy=True)
        stored.sum_duplicates()
        n, k = stored.shape
        values = as_floats(stored.data, "matrix") if stored.nnz else np.empty(0)
        entries = Entries(*np.array(stored.coords, np.int64), values, k)  # type: ignore[call-arg]
    else:
        dense = as_floats(matrix, "matrix", 2)
        (n, k), entries = dense.shape, Entries.of(dense)
    if not 0 < k <= n:
        raise InputError(
            f"matrix must have a row an item and a column a slot, with at least one slot and no "
            f"more slots than items, but has shape {(n, k)}"
        )
    return entries


def _require_probabilities(entries: Entries, tolerance: float) -> None:
    allowed = f"which is off by more than tolerance={tolerance:g}"
    if entries.values.min(initial=0.0) < -tolerance:
        at = np.argmin(entries.values)
        raise InputError(
            f"matrix must not be negative, but entry ({entries.items[at]}, {entries.slots[at]}) "
            f"is {entries.values[at]:.9g}, {allowed}"
        )
    sums = entries.by_slot()
    at = np.argmax(abs(sums - 1))
    if abs(sums[at] - 1) > tolerance:
        raise InputError(
            f"each column of matrix must sum to 1, but column {at} has {sums[at]:.9g}, {allowed}"
        )
    rows, sums = entries.by_item()
    if sums.max() > 1 + tolerance:
        raise InputError(
            "each row of matrix must sum to at most 1, but row "
            f"{entries.items[np.argmax(sums[rows])]} has {sums.max():.9g}, {allowed}"
        )


def peel_all(entries: Entries) -> Terms:
    """All the terms, heaviest first; their weights fall short of 1 by the matrix's noise."""
    require_entries(entries.most_entries, "at worst, the decomposition", "sample(), or fewer slots")
    return heaviest_first(*map(np.concatenate, zip(*peel(entries), strict=True)))


def peel(entries: Entries) -> Iterator[Terms]:
    """The terms of a matrix whose columns sum to 1, a run at a time. The last run is empty."""
    rows, sums = entries.by_item()
    graph = _graph(entries, _bins(sums, entries.k)[rows])
    # Where noise has overfilled a row, that much weight cannot be peeled.
    left = 1 - max(sums.max() - 1, ROUNDING)
    while True:
        weights, rankings = _peel_some(graph, left)
        yield weights, rankings
        if not len(weights):
            return
        left -= weights.sum()


def _bins(sums: Array, k: int) -> Array:
    """A bin for each item, such that no bin sums to more than 1.

    A ranking shows a bin once at most, so any of its items can stand for it. Sharing bins among
    many rare items keeps the cost of a matching in step with k, and not with n. It makes the
    matchings narrower, so it is done only where it leaves far fewer vertices.
    """
    if len(sums) <= 4 * k + 256:
        return np.arange(len(sums))
    rare = sums < 0.5
    keys = np.where(rare, np.floor(2 * np.cumsum(sums * rare)), -1.0 - np.arange(len(sums)))
    return np.unique(keys, return_inverse=True)[1]


class SlotGraph(NamedTuple):
    """Column j has the edges ``first[j]:first[j + 1]``. Column k has one to every bin.

    An edge is made of the entries of its bin's items in its column, and offers one at a time.
    """

    first: Array
    column: Array  # of each edge
    bin: Array  # of each edge
    value: Array  # what is left of each edge's current entry
    entry: Array  # each edge's current entry
    last_entry: Array  # of each edge
    item: Array  # of each entry
    probability: Array  # of each entry, before any peeling


def _graph(entries: Entries, bins: Array) -> SlotGraph:
    unshown = 1 - np.bincount(bins, entries.values)
    k, count = entries.k, len(unshown)
    keys = np.append(entries.slots * count + bins, k * count + np.arange(count))
    order = np.argsort(keys, kind="stable")
    edges, entry, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    column, probability = edges // count, np.append(entries.values, unshown)[order]
    return SlotGraph(
        first=np.searchsorted(column, np.arange(k + 2)),
        column=column,
        bin=edges % count,
        value=probability[entry],
        entry=entry,
        last_entry=entry + sizes - 1,
        item=entries.items[order[: len(bins)]],
        probability=probability,
    )


@kernel
def _peel_some(graph: SlotGraph, left: float) -> Terms:
    """Subtract the next rankings from `graph`, until they have the weight that is `left`."""
    k, value = len(graph.first) - 2, graph.value
    bins, most = len(value) - graph.first[k], RUN // k + 1
    weights, rankings = np.empty(most), np.empty((most, k), np.int64)
    matched, workspace = np.full(bins, -1), np.zeros((3, k + 1), np.int64)  # each bin's edge, or -1
    vacancies = np.full(k + 1, 1)  # the bins that each column still needs
    vacancies[k] = bins - k
    width, count, searches = 1.0, 0, 0
    while count < most and left > 0:
        for j in range(k + 1):
            while vacancies[j] > 0:
                searches += 1
                width = _augment(graph, matched, workspace, j, width, searches)
                vacancies[j] -= 1
        if width <= SPENT:
            break
        weight = 1.0
        for e in matched:
            weight = min(weight, value[e])
        for e in matched:
            j = graph.column[e]
            if j < k:
                rankings[count, j] = graph.item[graph.entry[e]]
            value[e] -= weight
            while value[e] <= SPENT and graph.entry[e] < graph.last_entry[e]:
                graph.entry[e] += 1
                value[e] += graph.probability[graph.entry[e]]
            if value[e] < width:
                matched[graph.bin[e]] = -1
                vacancies[j] += 1
        weights[count] = weight
        left -= weight
        count += 1
    return weights[:count], rankings[:count]


@step
def _augment(
    graph: SlotGraph, matched: Array, workspace: Array, root: int, width: float, search: int
) -> float:
    """Give column `root` one more bin, by a path of edges of at least `width`.

    Where there is no such path, the width falls just enough to admit another edge. The result is
    the width of the path, or at most `SPENT` if there is none at all.
    """
    # This is a breadth-first search over the columns. `seen` has the last `search` that reached
    # each, and `parent` the edge that would take a bin away from it.
    queue, seen, parent = workspace
    queue[0], seen[root], parent[root], reached = root, search, -1, 1
    while width > SPENT:
        before, at, next_width = reached, 0, 0.0
        while at < reached:
            for e in range(graph.first[queue[at]], graph.first[queue[at] + 1]):
                if graph.value[e] <= next_width:
                    continue
                rival = matched[graph.bin[e]]
                j = graph.column[rival]
                if rival >= 0 and seen[j] == search:
                    continue
                if graph.value[e] < width:
                    next_width = graph.value[e]
                elif rival >= 0:
                    queue[reached], seen[j], parent[j] = j, search, e
                    reached += 1
                else:  # the bin is free, so each column on the path can take its new one
                    while e >= 0:
                        matched[graph.bin[e]] = e
                        e = parent[graph.column[e]]
                    return width
            at += 1
        # Only a pass that reached nothing new has seen just the edges that lead out of the search.
        if reached == before:
            width = next_width
    return width
