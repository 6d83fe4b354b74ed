"""From a matrix of probabilities to rankings: the Birkhoff-von Neumann decomposition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Lists, as_floats, as_number
from fairlp.locks import cached_property
from fairlp.policy.birkhoff_kernels import peel
from fairlp.policy.mixture import require_entries
from fairlp.policy.mixture_kernels import furthest_behind

Terms = tuple[np.ndarray, np.ndarray]  # weights (t,) and rankings (t, k)

ROUNDING = 1e-14  # a weight that is not worth a ranking
# A policy keeps its rankings between draws if they cannot have more entries than this.
KEPT = 2_000_000


class Entries(NamedTuple):
    """The non-zeros of a matrix, by row."""

    items: np.ndarray
    slots: np.ndarray
    values: np.ndarray
    k: int

    @classmethod
    def of(cls, matrix: np.ndarray) -> Entries:
        items, slots = np.nonzero(matrix)
        return cls(items, slots, matrix[items, slots], matrix.shape[1])

    def above(self, floor: float) -> Entries:
        kept = self.values > floor
        return Entries(self.items[kept], self.slots[kept], self.values[kept], self.k)

    def by_item(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's position among the items that have one, and those items' sums."""
        rows = np.cumsum(np.diff(self.items, prepend=-1) > 0) - 1
        return rows, np.bincount(rows, self.values)

    def by_slot(self) -> np.ndarray:
        """Each slot's sum."""
        return np.bincount(self.slots, self.values, self.k)

    @property
    def most_entries(self) -> int:
        """A bound on the size of the rankings: each spends an entry, or an item's time unshown."""
        return (len(self.values) + len(self.by_item()[1]) - 2 * self.k + 1) * self.k


def decompose(matrix: Any, *, tolerance: float = 1e-4) -> Terms:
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
    entries = given.above(-given.values.min(initial=0.0))
    sums = entries.by_slot()
    error = abs(sums - 1).max()
    if error <= 10 * tolerance:
        weights, rankings = _collect(entries._replace(values=entries.values / sums[entries.slots]))
        error = max(error, 1 - weights.sum())
    if error > 10 * tolerance:
        raise InputError(
            f"matrix is within tolerance={tolerance:g} in each row and column, but its errors add "
            f"up to {error:.3g}. Solve more accurately, or raise tolerance."
        )
    return weights / weights.sum(), rankings


def _as_entries(matrix: Any) -> Entries:
    if hasattr(matrix, "tocoo") and matrix.ndim == 2:
        stored = matrix.tocoo(copy=True)
        stored.sum_duplicates()
        values = as_floats(stored.data, "matrix") if stored.nnz else np.empty(0)
        n, k = stored.shape
        by_row = np.argsort(stored.row, kind="stable")
        items, slots = (index[by_row].astype(np.int64) for index in (stored.row, stored.col))
        entries = Entries(items, slots, values[by_row], k)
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
    if abs(sums[at := np.argmax(abs(sums - 1))] - 1) > tolerance:
        raise InputError(
            f"each column of matrix must sum to 1, but column {at} has {sums[at]:.9g}, {allowed}"
        )
    rows, sums = entries.by_item()
    if sums.max() > 1 + tolerance:
        raise InputError(
            "each row of matrix must sum to at most 1, but row "
            f"{entries.items[np.argmax(sums[rows])]} has {sums.max():.9g}, {allowed}"
        )


def _collect(entries: Entries) -> Terms:
    """All the terms, heaviest first; their weights fall short of 1 by the matrix's noise."""
    require_entries(entries.most_entries, "at worst, the decomposition", "sample(), or fewer slots")
    nothing = np.empty(0), np.empty((0, entries.k), np.int64)
    weights, rankings = map(np.concatenate, zip(nothing, *_peel(entries), strict=True))
    heaviest = np.argsort(-weights, kind="stable")
    return weights[heaviest], rankings[heaviest]


def _peel(entries: Entries) -> Iterator[Terms]:
    """The terms of a matrix whose columns sum to 1, a short run at a time."""
    entries, k = entries.above(ROUNDING / 10), entries.k
    rows, sums = entries.by_item()
    if len(sums) < k:
        return
    graph = _graph(entries, _bins(sums, k)[rows])
    bins = len(graph[0]) - 1
    matched = np.full(bins, -1)
    progress = np.array([1.0, 0.0, 1 - max(sums.max() - 1, ROUNDING)])
    room = max(1, min(len(entries.values) + bins, 4096, 1_000_000 // (bins * k) + 8))
    while True:
        weights, rankings = np.empty(room), np.empty((room, k), np.int64)
        count = peel(*graph, matched, progress, weights, rankings)  # type: ignore[call-arg]
        yield weights[:count], rankings[:count]
        if count < room:
            return


def _bins(sums: np.ndarray, k: int) -> np.ndarray:
    """A bin for each item, such that no bin sums to more than 1.

    A ranking shows a bin once at most, so any of its items can stand for it. Sharing bins among
    many rare items keeps the cost of a matching in step with k, and not with n.
    """
    if len(sums) <= 4 * k + 256:
        return np.arange(len(sums))
    rare = sums < 0.5
    keys = np.where(rare, np.floor(2 * np.cumsum(sums * rare)), -1.0 - np.arange(len(sums)))
    return np.unique(keys, return_inverse=True)[1]


def _graph(entries: Entries, bins: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arrays that the kernel peels. Each bin gets one more entry, for its time unshown."""
    k, sums = entries.k, np.bincount(bins, entries.values)
    keys = np.concatenate([bins * (k + 1) + entries.slots, np.arange(len(sums)) * (k + 1) + k])
    order = np.argsort(keys, kind="stable")
    share = np.concatenate([entries.values, (1 - sums) * (len(sums) > k)])[order]
    item = np.concatenate([entries.items, np.full(len(sums), -1)])[order]
    edges, starts = np.unique(keys[order], return_index=True)
    first = np.searchsorted(edges, np.arange(len(sums) + 1) * (k + 1))
    member = np.array([starts, np.append(starts[1:], len(keys))])
    return first, edges % (k + 1), np.add.reduceat(share, starts), member, item, share


class MatrixPolicy:
    """A `Policy` given by its matrix, whose columns sum to 1. It is decomposed on demand."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix = matrix

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        return self._matrix @ weights

    def matrix(self) -> np.ndarray:
        return self._matrix

    def decompose(self) -> Terms:
        weights, rankings = self._kept or _collect(self._entries)
        return weights / weights.sum(), rankings.copy()

    def sequence(self, size: int, lists: Lists) -> np.ndarray:
        weights, rankings = self.decompose()
        return rankings[furthest_behind(np.array([0, len(weights)]), weights, size)[0]]

    def draw(self, size: int, seed: int) -> np.ndarray:
        runs = [self._kept] if self._kept else _peel(self._entries)
        return _pick(runs, np.random.default_rng(seed).random(size), self._matrix.shape[1])

    @cached_property
    def _entries(self) -> Entries:
        return Entries.of(self._matrix)

    @cached_property
    def _kept(self) -> Terms | None:
        return _collect(self._entries) if self._entries.most_entries <= KEPT else None


def _pick(runs: Iterable[Terms], chances: np.ndarray, k: int) -> np.ndarray:
    """The ranking at which the running weight passes each of `chances`; peels no further."""
    drawn, waiting, passed = np.empty((len(chances), k), np.int64), np.arange(len(chances)), 0.0
    for weights, rankings in runs:
        if not len(weights):
            break
        ends = passed + np.cumsum(weights)
        here = chances[waiting] < ends[-1]
        drawn[waiting[here]] = rankings[np.searchsorted(ends, chances[waiting[here]], "right")]
        waiting, passed, last = waiting[~here], ends[-1], rankings[-1]
        if not len(waiting):
            return drawn
    drawn[waiting] = last  # the weight that noise took
    return drawn
