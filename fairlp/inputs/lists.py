"""Lists of candidates, laid end to end, and the way back to the arrays that the caller gave.

One request is a batch of one list.
"""

import math
from functools import lru_cache
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs.attention import Cascade, Slots, Weights, as_slots
from fairlp.inputs.checks import as_floats, greatest, least, locate, read_scores
from fairlp.inputs.containers import (
    PandasIndex,
    as_array,
    look_up,
    mask_of,
    pandas_axes,
    require_aligned,
)
from fairlp.inputs.labels import positions
from fairlp.inputs.sparse import owners_of, renumber, starts_of, take_runs


class Lists(NamedTuple):
    """List i is ``scores[starts[i]:starts[i + 1]]``: never empty, but maybe shorter than k."""

    scores: np.ndarray  # float64, flat
    starts: np.ndarray  # int64, from 0
    slots: Slots
    limits: np.ndarray | None = None  # how many slots each list fills, where rules have a say
    traffic: np.ndarray | None = None  # how often each pooled list counts, if not once

    @property
    def size(self) -> int:
        """The number of lists."""
        return len(self.starts) - 1

    def owners(self) -> np.ndarray:
        """The segment ids: the list that each candidate belongs to."""
        return owners_of(self.starts)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each list's sum of one value a candidate."""
        return np.add.reduceat(values, self.starts[:-1])

    def shown(self) -> np.ndarray:
        """How often each list is shown: its traffic, or once."""
        return np.ones(self.size) if self.traffic is None else self.traffic

    def by_traffic(self, values: np.ndarray) -> np.ndarray:
        """One value a list, or one a candidate, times the traffic of its list.

        No list is empty, so where there are as many values as lists, the two readings agree.
        """
        if self.traffic is None:
            return values
        by_list = len(values) == self.size
        return values * (self.traffic if by_list else self.traffic.repeat(np.diff(self.starts)))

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
        traffic = None if self.traffic is None else self.traffic[which]
        return Lists(self.scores[items], starts, self.slots, limits, traffic), items


class Layout(NamedTuple):
    """Where the candidates were among the caller's scores, which had this `shape`.

    Solvers see only candidates: no blocked item, no padding and no empty list. This puts their
    results back in the caller's terms. A field is None where nothing was left out or renamed.
    """

    shape: tuple[int, ...]
    kept: np.ndarray | None = None  # each candidate's flat position
    ids: np.ndarray | None = None  # what rankings call each: its position in its list, or its id
    present: np.ndarray | None = None  # the lists that have a candidate, in order
    catalogue: bool = False  # whether the ids came from `items`
    sparse: bool = False  # whether the scores were a sparse matrix, whose columns are the ids
    traffic: np.ndarray | None = None  # of all the caller's lists

    def named(self, rankings: np.ndarray, lists: Lists) -> np.ndarray:
        """Rankings of shape (lists, ..., k) in the caller's terms, and for all their lists."""
        if self.ids is not None:
            candidates = (rankings.T + lists.starts[:-1]).T
            rankings = np.where(rankings < 0, rankings, self.ids[candidates])
        return self.by_list(rankings, -1)

    def candidates(self, ranking: ArrayLike, lists: Lists, name: str = "ranking") -> np.ndarray:
        """The inverse of `named`, for one ranking of one list, which may stop short."""
        as_floats(ranking, name)  # This only checks them, as a float would round a large id.
        given, k = as_array(ranking).tolist(), lists.slots.k
        while given[-1:] == [-1]:
            given.pop()
        position = positions(range(len(lists.scores)) if self.ids is None else self.ids.tolist())
        if not 0 < len(position.keys() & given) == len(given) <= k:
            raise InputError(
                f"{name} must hold 1 to {k} distinct item positions from {min(position)} to "
                f"{max(position)}, each of a candidate, not {ranking!r:.60}"
            )
        return np.array([position[item] for item in given])

    def by_list(self, values: np.ndarray, fill: object) -> np.ndarray:
        """One value a list, with `fill` for the lists that have no candidate."""
        return _padded(values, self.present, self.shape[0], fill)

    def by_item(self, values: np.ndarray) -> Any:
        """One value a candidate, laid out as the scores were, with 0 for the other items."""
        if self.sparse:
            from scipy.sparse import csr_array

            return csr_array((values, np.divmod(self.kept, self.shape[1])), self.shape)  # type: ignore[arg-type]
        flat = _padded(values, self.kept, math.prod(self.shape), 0)
        return flat.reshape(self.shape + values.shape[1:])

    def places(self, wrong: np.ndarray) -> np.ndarray:
        """For messages: where the caller had the `wrong` candidates; if sparse, in which lists."""
        by_item = self.by_item(wrong)
        return by_item.sum(axis=1) > 0 if self.sparse else by_item

    def row(self, items: slice) -> "Layout":
        """The layout of the one list whose candidates are `items`."""
        kept = None if self.kept is None else self.kept[items] % self.shape[-1]
        ids = None if self.ids is None else self.ids[items]
        return Layout(self.shape[-1:], kept, ids, None, self.catalogue)

    def select(
        self, shape: tuple[int, ...], index: PandasIndex, name: str, what: str = "label"
    ) -> tuple[np.ndarray | slice, np.ndarray | slice]:
        """Two indices into values of this `shape`: ``values.ravel()[used][spread]`` has one for
        each candidate. No value is `used` twice, so that it is checked and encoded only once.

        One row serves every list. A catalogue with a pandas `index` is looked up by it.
        """
        everything, one_row = slice(None), len(shape) == 1
        if shape == self.shape and not (self.catalogue and one_row):
            return everything if self.kept is None else self.kept, everything
        # The columns of sparse scores are ids, unless the index holds something else, such as text.
        numbered = self.sparse and index is not None and len(index) and isinstance(index[0], Number)
        by_id = one_row and (self.catalogue or numbered)
        if not by_id and shape != self.shape[-1:]:
            raise InputError(
                f"{name} must hold one {what} an item, but has shape {shape} where the scores "
                f"have {self.shape}. For items in several groups, see Membership."
            )
        if self.ids is None:
            return everything, np.tile(np.arange(shape[0], dtype=np.int32), self.shape[0])
        ids, spread = (self.ids, everything) if len(self.shape) == 1 else renumber(self.ids)
        used = look_up(index, ids, name) if by_id and index is not None else ids
        if least(used) < 0 or greatest(used) >= shape[0]:
            unknown = ids[(used < 0) | (used >= shape[0])]
            advice = "" if index is None else ". If its index is not the ids, pass .to_numpy()."
            raise InputError(
                f"{name} must hold one {what} for each item of the catalogue, but has {shape[0]:,} "
                f"and none for the ids {unknown[:5].tolist()} in "
                f"{'the columns of the scores' if self.sparse else 'items'}{advice}"
            )
        return used, spread


def _padded(values: np.ndarray, index: np.ndarray | None, size: int, fill: object) -> np.ndarray:
    """An array of `size` entries, with the `values` at `index` and `fill` elsewhere."""
    if index is None:
        return values
    padded = np.full((size, *values.shape[1:]), fill, values.dtype)
    padded[index] = values
    return padded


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
    if type(scores) is not np.ndarray and hasattr(type(scores), "tocsr"):
        matrix = _as_csr(scores, ndim, name, items)
        values = read_scores(matrix.data[: matrix.nnz], f"the stored {name}", 1)[0]
        starts, ids, dropped = matrix.indptr, matrix.indices[: matrix.nnz], values == -np.inf
        layout = Layout(matrix.shape, owners_of(starts) * matrix.shape[1] + ids, ids, sparse=True)
        longest = matrix.shape[1] if k else int(np.diff(starts).max(initial=1))
    else:
        ids = None if items is None else _as_ids(items, scores)
        array, dropped = read_scores(scores, name, ndim, ids)
        if not array.size:
            raise InputError(f"{name} is empty, with shape {array.shape}: there are no candidates")
        values, longest = array.ravel(), array.shape[-1]
        starts, layout = one_list(longest) if array.ndim == 1 else _rectangle(array.shape)
        if ids is not None:
            _require_once(ids if dropped is None else np.where(dropped, -1, ids))
            layout = Layout(array.shape, ids=ids.ravel(), catalogue=True)
    if dropped is not None:
        kept = np.flatnonzero(~dropped)
        if not len(kept):
            raise InputError(f"every item in {name} is blocked or absent: there are no candidates")
        lengths = np.diff(kept.searchsorted(starts))
        values, starts = values[kept], starts_of(lengths[lengths > 0])
        layout = layout._replace(
            kept=kept if layout.kept is None else layout.kept[kept],
            ids=(kept % longest).astype(np.int32) if layout.ids is None else layout.ids[kept],
            present=None if lengths.all() else np.flatnonzero(lengths),
        )
        longest = len(values) if len(layout.shape) == 1 else longest
    slots = as_slots(k, position_weights, exposure_weights, longest, attention)
    slots.check(values, name)
    return Lists(values, starts, slots), layout


def _rectangle(shape: tuple[int, ...]) -> tuple[np.ndarray, Layout]:
    """The offsets and the layout of an array in which every score is a candidate's."""
    return np.arange(0, math.prod(shape) + 1, shape[-1]), Layout(shape)


@lru_cache(maxsize=4096)  # This saves a tenth of a small request's time.
def one_list(length: int) -> tuple[np.ndarray, Layout]:
    """The offsets and the layout of one list of `length` candidates. Never write to them."""
    return _rectangle((length,))


def _as_csr(scores: Any, ndim: int | tuple[int, ...], name: str, items: object) -> Any:
    """A SciPy sparse matrix in canonical CSR form."""
    if ndim == 1 or scores.ndim != 2 or items is not None:
        raise InputError(
            f"sparse {name} are a batch, with a row a list and a column an item, and take no items"
        )
    matrix = scores.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.nnz < scores.nnz and scores.format in ("csr", "csc", "coo"):
        raise InputError(f"{name} stores an item twice in a list. Keep one score for each.")
    return matrix


def _as_ids(items: ArrayLike, scores: ArrayLike) -> np.ndarray:
    if type(items) is not np.ndarray:
        require_aligned(pandas_axes(scores), pandas_axes(items), "scores", "items")
    try:
        ids = as_array(items)
        ids = np.array(ids.tolist()) if ids.dtype.hasobject else ids  # Nullable integers are so.
    except (ValueError, TypeError) as error:
        raise InputError("items must be an array of ids, in rows of one length") from error
    if ids.dtype.kind in "iu" and ids.size:
        if (mask := mask_of(items, ids.ndim)) is not None:
            ids = np.where(mask, -1, ids.astype(np.int64))
        if -1 <= least(ids) <= (highest := greatest(ids)) < 2**63:
            # A batch saves memory with narrow ids, and one list saves time with wide ones.
            return ids.astype(np.int32 if ids.ndim > 1 and highest < 2**31 else np.int64, "C")
    wrong = np.reshape([*map(_is_no_id, ids.ravel().tolist())], ids.shape)
    fault = f"an array of {ids.dtype} with shape {ids.shape}"
    if wrong.any():
        fault = f"{ids[wrong][:3].tolist()!r:.60} ({locate(wrong)})"
    raise InputError(
        f"items must hold integer ids from 0, or -1 for no candidate, not {fault}. "
        "Number other ids, or put them in a table and use rerank."
    )


def _is_no_id(value: Any) -> bool:
    return type(value) not in (int, float) or not -1 <= value < 2**63 or value % 1 > 0


def _require_once(ids: np.ndarray) -> None:
    """Refuse a list that has an id twice. An id of -1 is no candidate."""
    ordered = np.sort(ids)
    later = ordered[..., 1:]
    twice = later == ordered[..., :-1]
    if np.count_nonzero(twice) and (twice := twice & (later >= 0)).any():
        raise InputError(
            f"items has an id twice in a list, such as {later[twice][0]}. "
            f"The lists: {locate(twice.any(axis=-1))}."
        )
