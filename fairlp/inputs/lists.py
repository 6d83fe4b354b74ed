"""Lists of candidates, laid end to end. One request is a batch of one list."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs.attention import Cascade, Slots, Weights, as_slots
from fairlp.inputs.checks import as_array, locate, mask_of, read_scores
from fairlp.inputs.indexes import pandas_axes, require_aligned
from fairlp.inputs.layout import Layout, sparse_layout
from fairlp.inputs.members import owners_of, starts_of, take_runs


class Lists(NamedTuple):
    """List i is ``scores[starts[i]:starts[i + 1]]``: never empty, but maybe shorter than k."""

    scores: np.ndarray  # float64, flat
    starts: np.ndarray  # int64, from 0
    slots: Slots
    limits: np.ndarray | None = None  # how many slots each list fills, where rules have a say

    @property
    def size(self) -> int:
        """The number of lists."""
        return len(self.starts) - 1

    def owners(self) -> np.ndarray:
        """The list that each candidate belongs to."""
        return owners_of(self.starts)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each list's sum of one value a candidate."""
        return np.add.reduceat(values, self.starts[:-1])

    def filled(self) -> np.ndarray:
        """How many slots each list fills: always the first ones."""
        if self.limits is None:
            return np.minimum(np.diff(self.starts), self.slots.k)
        return self.limits

    def total_exposure(self) -> np.ndarray:
        """The exposure that each list hands out; under a cascade, the most that it could."""
        return np.append(0.0, np.cumsum(self.slots.exposure_weights))[self.filled()]

    def take(self, which: slice | np.ndarray) -> tuple["Lists", slice | np.ndarray]:
        """Some of the lists, and the index that picks their candidates."""
        items: slice | np.ndarray
        if isinstance(which, slice):
            starts = self.starts[which.start : which.stop + 1]
            items, starts = slice(starts[0], starts[-1]), starts - starts[0]
        else:
            starts, items = take_runs(self.starts, which)
        limits = None if self.limits is None else self.limits[which]
        return Lists(self.scores[items], starts, self.slots, limits), items


def as_lists(
    scores: ArrayLike,
    ndim: int | tuple[int, ...],
    k: int | None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    name: str = "scores",
    attention: Cascade | None = None,
    items: ArrayLike | None = None,
) -> tuple[Lists, Layout]:
    """The candidates of one list or of a batch, and where they were."""
    if type(scores) is not np.ndarray and hasattr(scores, "tocsr"):
        values, dropped, starts, layout = _read_sparse(scores, ndim, name, items)
        width = int(np.diff(starts).max(initial=1)) if k is None else layout.shape[1]
    else:
        ids = None if items is None else _as_ids(items, scores)
        array, dropped = read_scores(scores, name, ndim, None if ids is None else ids < 0)
        if not array.size:
            raise InputError(f"{name} is empty, with shape {array.shape}: there are no candidates")
        values, width = array.ravel(), array.shape[-1]
        starts, layout = _one_row(width) if array.ndim == 1 else _rows(array.shape)
        if ids is not None:
            layout = Layout(array.shape, None, ids.ravel(), catalogue=True)
    if dropped is not None:
        values, starts, layout = _drop(values, starts, layout, dropped.ravel(), name)
        width = len(values) if len(layout.shape) == 1 else width
    if layout.catalogue:
        _require_once(layout)
    slots = as_slots(k, position_weights, exposure_weights, width, attention)
    if attention is not None:
        slots.check(values, name)
    return Lists(values, starts, slots), layout


def _rows(shape: tuple[int, ...]) -> tuple[np.ndarray, Layout]:
    return np.arange(0, math.prod(shape) + 1, shape[-1]), Layout(shape)


@lru_cache(maxsize=4096)
def _one_row(width: int) -> tuple[np.ndarray, Layout]:
    return _rows((width,))


def _read_sparse(
    scores: Any, ndim: int | tuple[int, ...], name: str, items: Any
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, Layout]:
    """The stored entries, which of them are no candidates, where each row starts, and a layout."""
    if ndim == 1 or scores.ndim != 2 or items is not None:
        raise InputError(
            f"sparse {name} are a batch, with a row a list and a column an item, and take no items"
        )
    matrix = scores.tocsr()
    if matrix.nnz != scores.nnz or not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        if matrix.nnz < scores.nnz and scores.format in ("csr", "csc", "coo"):
            raise InputError(f"{name} stores an item twice in a list. Keep one score for each.")
    values, dropped = read_scores(matrix.data[: matrix.nnz], f"the stored {name}", 1)
    starts = matrix.indptr.astype(np.int64)
    layout = sparse_layout(matrix.shape, starts, matrix.indices[: matrix.nnz])
    return values, np.zeros(len(values), bool) if dropped is None else dropped, starts, layout


def _as_ids(items: Any, scores: Any) -> np.ndarray:
    require_aligned(pandas_axes(scores), pandas_axes(items), "scores", "items")
    try:
        ids = as_array(items)
        ids = np.array(ids.tolist()) if ids.dtype == object else ids  # a frame of nullable integers
    except (ValueError, TypeError) as error:
        raise InputError("items must be an array of ids, in rows of one length") from error
    if ids.dtype.kind in "iu" and (mask := mask_of(items)) is not None:
        ids = np.where(mask, -1, ids.astype(np.int64))
    if ids.dtype.kind not in "iu" or not ids.size or not -1 <= ids.min() <= ids.max() < 2**63:
        raise InputError(
            f"items must hold integer ids from 0, or -1 for no candidate, not {_bad_ids(ids)}. "
            "For other ids, put them in a table and use rerank."
        )
    return ids.astype(np.int32 if ids.max() < 2**31 else np.int64, order="C")


def _bad_ids(ids: np.ndarray) -> str:
    """The entries that are no ids and where they are, or else the type that is at fault."""
    values = ids.ravel().tolist()
    sound = [type(each) in (int, float) and -1 <= each < 2**63 and not each % 1 for each in values]
    if all(sound):
        return f"an array of {ids.dtype} with shape {ids.shape}"
    wrong = ~np.reshape(sound, ids.shape)
    return f"{ids[wrong][:3].tolist()!r:.60} ({locate(wrong)})"


def _drop(
    values: np.ndarray, starts: np.ndarray, layout: Layout, dropped: np.ndarray, name: str
) -> tuple[np.ndarray, np.ndarray, Layout]:
    """The same without the `dropped` items, and without the lists that this empties."""
    kept = np.flatnonzero(~dropped)
    if not len(kept):
        raise InputError(f"every item in {name} is blocked or absent: there are no candidates")
    lengths = np.diff(np.searchsorted(kept, starts))
    layout = layout._replace(
        kept=kept if layout.kept is None else layout.kept[kept],
        ids=(kept % layout.shape[-1]).astype(np.int32) if layout.ids is None else layout.ids[kept],
        present=None if lengths.all() else np.flatnonzero(lengths),
    )
    return values[kept], starts_of(lengths[lengths > 0]), layout


def _require_once(layout: Layout) -> None:
    ids: Any = layout.ids
    if layout.kept is not None:  # give each gap an id of its own
        ids = np.tile(-1 - np.arange(layout.shape[-1], dtype=ids.dtype), layout.shape[:-1])
        ids.ravel()[layout.kept] = layout.ids
    ordered = np.sort(ids.reshape(-1, layout.shape[-1]))
    twice = ordered[:, 1:] == ordered[:, :-1]
    if twice.any():
        raise InputError(
            f"items has an id twice in a list, such as {ordered[:, 1:][twice][0]}. "
            f"The lists: {locate(twice.any(axis=1))}."
        )
