"""A table's rows, gathered by their ids into one list of candidates a query."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import (
    Attribute,
    Cascade,
    Groups,
    Layout,
    Lists,
    On,
    Slots,
    Weights,
    as_slots,
    owners_of,
    refuse,
    starts_of,
)
from fairlp.tables.columns import (
    Frame,
    Name,
    Names,
    as_frame,
    as_names,
    read_groups,
    read_numbers,
    read_scores,
    read_traffic,
    require_columns,
    require_present,
)
from fairlp.tables.ids import Ids, order_unique, read_ids
from fairlp.tables.queries import QueryRows


class Weighting(NamedTuple):
    """The arguments that describe the slots, before the longest list is known."""

    k: int | None = None
    position_weights: Weights = None
    exposure_weights: Weights = None
    attention: Cascade | None = None

    def slots(self, longest: int) -> Slots:
        """The slots of lists of up to `longest` candidates."""
        return as_slots(
            self.k, self.position_weights, self.exposure_weights, longest or 1, self.attention
        )


class Candidates(NamedTuple):
    """List i is the table's rows ``rows[starts[i]:starts[i + 1]]``.

    Lists are in order of query, and rows in order of item, so the table's order leaves no trace.
    A row that is not a candidate is in no list, and no list is empty.
    """

    queries: Ids  # one entry a list
    rows: np.ndarray
    starts: np.ndarray
    scores: np.ndarray  # one a candidate; 0 if the table has none
    traffic: np.ndarray | None = None  # one a list, if a column has it

    @property
    def longest(self) -> int:
        """The most candidates that any query has."""
        return int(np.diff(self.starts).max(initial=0))

    def by_query(self) -> QueryRows:
        """The reader of the columns that belong to whole queries."""
        return QueryRows(self.queries, self.rows, owners_of(self.starts))

    def lists(self, slots: Slots) -> Lists:
        """The lists, as the solvers take them."""
        if slots.stop and len(self.rows):
            slots.check(self.by_row(), "the column of scores")
        return Lists(self.scores, self.starts, slots, traffic=self.traffic)

    def by_row(self) -> np.ndarray:
        """The scores in the table's order, so that a check can name rows; 0 for no candidate."""
        return np.bincount(self.rows, self.scores)


def read_candidates(frame: Frame, names: Names, advice: str = "") -> tuple[Candidates, Ids]:
    """The lists in a frame, and the item of each of its rows. `advice` is for an item twice."""
    queries, scores = read_ids(frame, names.query), read_scores(frame, names.score)
    kept = scores > -np.inf  # the other rows may be padding, whose items are missing or alike
    items = read_ids(frame, names.item, required=kept)
    if names.item:
        rows = order_unique(queries, items, "an item", advice, kept)
    else:
        rows = np.argsort(queries.codes, kind="stable")
    rows = rows[kept[rows]]
    lengths = np.bincount(queries.codes[kept])
    present = np.flatnonzero(lengths)
    starts = starts_of(lengths[present])
    candidates = Candidates(queries._replace(codes=present), rows, starts, scores[rows])
    for name in names.traffic:
        candidates = candidates._replace(traffic=candidates.by_query().traffic(frame, name))
    return candidates, items


class ReadGroups(Groups):
    """The groups of this many candidates from a table, already read and checked."""

    def __init__(self, attributes: Mapping[On, Attribute], size: int) -> None:
        super().__init__(None, Layout((size,)))
        self._encoded.update(attributes)

    def require_aligned(self, axes: list[Any], name: str) -> None:
        raise InputError(f"{name} go by position, which a table's rows lack. Use solve_batch.")


class TableGroups(ReadGroups):
    """The groups of some `rows` of a frame. Each column is read when first used."""

    def __init__(self, frame: Frame, names: Names, rows: np.ndarray) -> None:
        super().__init__({}, len(rows))
        self._frame, self._roles, self._rows = frame, names, rows

    def attribute(self, on: On, missing: str) -> Attribute:
        return self.columns(self._roles.picked(on), missing, "the constraint to rank them")

    def known(self, on: On, wanted: Collection[Hashable]) -> Collection[Hashable]:
        return super().known(self._roles.picked(on), wanted)

    def columns(self, names: tuple[Name, ...], missing: str, remedy: str) -> Attribute:
        """The groups in one column, or in the intersection of several."""
        for name in names:
            if self._encode(name).incomplete and missing == "raise":
                refuse(
                    np.bincount(self._rows, self._encode(name).unlabelled(), len(self._frame)) > 0,
                    f"column {name!r} has missing labels in some rows",
                    f'. Label those items, or pass missing="ignore" to {remedy} outside every '
                    "group.",
                )
        return self._encode(names)

    def _read_values(self, on: Any) -> np.ndarray:
        require_columns(self._frame, "table", [("value", on)])
        ignored = np.bincount(self._rows, minlength=len(self._frame)) == 0
        return read_numbers(self._frame, on, ". An item of no value has 0.", ignored)[self._rows]

    def _read(self, on: Any, every_item: bool = False) -> Attribute:
        require_columns(self._frame, "table", [("group" if on in self._roles.group else "on", on)])
        column = self._frame.get_column(on)
        # The label of a row that is no candidate is not read, as it may be anything.
        if len(self._rows) < len(column) and not every_item:
            return read_groups(column[self._rows])
        return read_groups(column).spread(slice(None) if every_item else self._rows)


def check_rows(frame: Frame, names: Names) -> tuple[np.ndarray, TableGroups]:
    """The scores and groups of rows that are not yet gathered, with a check of the rest."""
    scores = read_scores(frame, names.score)
    kept = scores > -np.inf
    for name in names.item:
        require_present(frame.get_column(name).is_null().to_numpy() & kept, name)
    for name in names.traffic:
        read_traffic(frame, name, ~kept)
    return scores, TableGroups(frame, names, np.flatnonzero(kept))


def read_table(
    table: object,
    *,
    query: object,
    item: object = None,
    score: object = "score",
    group: object = "group",
    traffic: object = None,
    **weighting: Any,
) -> tuple[Lists, Groups]:
    """A table in memory as lists and their groups. The arguments are those of `rerank`."""
    names = as_names(query, item, score, group, traffic)
    frame = as_frame(table, "table", names.roles("query", "item", "score", "traffic"))
    candidates, _ = read_candidates(frame, names)
    if not len(candidates.rows):
        raise InputError("table has no candidates")
    slots = Weighting(**weighting).slots(candidates.longest)
    return candidates.lists(slots), TableGroups(frame, names, candidates.rows)
