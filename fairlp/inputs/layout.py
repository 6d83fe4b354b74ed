"""The way from the candidates back to the arrays that the caller gave."""

from collections.abc import Callable
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.checks import as_floats
from fairlp.inputs.indexes import look_up
from fairlp.inputs.members import owners_of, renumber

if TYPE_CHECKING:
    from fairlp.inputs.lists import Lists


class Layout(NamedTuple):
    """Where the candidates were among scores of this `shape`. None means just as they are."""

    shape: tuple[int, ...]
    kept: np.ndarray | None = None  # each candidate's flat position
    ids: np.ndarray | None = None  # what rankings call each: its position in its list, or its id
    present: np.ndarray | None = None  # the lists that have a candidate, in order
    catalogue: bool = False  # whether the ids came from `items`
    sparse: bool = False

    def named(self, rankings: np.ndarray, lists: "Lists") -> np.ndarray:
        """Rankings of shape (lists, ..., k) in the caller's terms, and for all their lists."""
        if self.ids is not None:
            first = lists.starts[:-1].reshape(-1, *[1] * (rankings.ndim - 1))
            rankings = np.where(rankings < 0, rankings, self.ids[rankings + first])
        return self.by_list(rankings, -1)

    def candidates(self, ranking: Any, lists: "Lists", name: str = "ranking") -> np.ndarray:
        """The inverse of `named`, for one ranking of one list, which may stop short."""
        given, k = as_floats(ranking, name).tolist(), lists.slots.k
        while given and given[-1] == -1:
            given.pop()
        ids = np.arange(len(lists.scores)) if self.ids is None else self.ids
        order = np.argsort(ids)
        found = order[np.searchsorted(ids, given, sorter=order).clip(max=len(ids) - 1)]
        if ids[found].tolist() != given or not 0 < len(set(given)) == len(given) <= k:
            raise InputError(
                f"{name} must hold 1 to {k} distinct item positions from {ids.min()} to "
                f"{ids.max()}, each of a candidate, not {ranking!r:.60}"
            )
        return found

    def list_of(self, at: int) -> int:
        """The caller's number for list `at`."""
        return at if self.present is None else int(self.present[at])

    def by_list(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """One value a list, with `fill` for the lists that have no candidate."""
        if self.present is None:
            return values
        found = np.full((self.shape[0], *values.shape[1:]), fill, values.dtype)
        found[self.present] = values
        return found

    def by_item(self, values: np.ndarray) -> Any:
        """One value a candidate, laid out as the scores were, with 0 for the other items."""
        if self.kept is None:
            return values.reshape(self.shape + values.shape[1:])
        if self.sparse:
            from scipy.sparse import csr_array

            return csr_array((values, np.divmod(self.kept, self.shape[1])), self.shape)
        found = np.zeros(self.shape + values.shape[1:])
        found.reshape(-1, *values.shape[1:])[self.kept] = values
        return found

    def row(self, items: slice) -> "Layout":
        """The layout of the one list whose candidates are `items`."""
        kept = None if self.kept is None else self.kept[items] % self.shape[-1]
        ids = None if self.ids is None else self.ids[items]
        return Layout(self.shape[-1:], kept, ids, None, self.catalogue)

    def select(
        self, shape: tuple[int, ...], index: Any, name: str, what: str = "label"
    ) -> tuple[np.ndarray | slice, Callable[[np.ndarray], np.ndarray]]:
        """For values of this `shape`: the flat positions that belong to some candidate, and a
        function from one result for each of those to one for each candidate.

        One row serves every list. A catalogue with a pandas `index` is looked up by it.
        """
        if shape == self.shape and not (self.catalogue and len(shape) == 1):
            return slice(None) if self.kept is None else self.kept, lambda values: values
        # The columns of sparse scores are ids, unless the index holds something else, such as text.
        numbered = index is not None and len(index) > 0 and isinstance(index[0], Number)
        by_id = len(shape) == 1 and (self.catalogue or (self.sparse and numbered))
        if shape != self.shape[-1:] and not by_id:
            raise InputError(
                f"{name} must hold one {what} an item, but has shape {shape} where the scores "
                f"have {self.shape}. For items in several groups, see Membership."
            )
        if self.ids is None:
            return slice(None), lambda values: np.tile(values, self.shape[0])
        ids, ranks = renumber(self.ids)
        used = look_up(index, ids, name) if by_id and index is not None else ids
        if (unknown := ids[(used < 0) | (used >= shape[0])]).size:
            advice = "" if index is None else ". If its index is not the ids, pass .to_numpy()."
            raise InputError(
                f"{name} must hold one {what} for each item of the catalogue, but has {shape[0]:,} "
                f"and none for the ids {unknown[:5].tolist()} in "
                f"{'the columns of the scores' if self.sparse else 'items'}{advice}"
            )
        return used, lambda values: values[ranks]

    def places(self, found: np.ndarray) -> np.ndarray:
        """For messages: where the caller had the candidates `found`; if sparse, in which lists."""
        return (self.by_item(found).sum(axis=1) if self.sparse else self.by_item(found)) > 0


def sparse_layout(shape: tuple[int, int], starts: np.ndarray, columns: np.ndarray) -> Layout:
    """The layout of all the stored entries of a CSR matrix."""
    return Layout(shape, owners_of(starts) * shape[1] + columns, columns, sparse=True)
