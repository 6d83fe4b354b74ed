"""A table's rows, gathered into one list of candidates a query."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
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
    intersect,
    locate,
    starts_of,
)
from fairlp.tables.reading.columns import read_groups, read_scores, require_present, sort_keys
from fairlp.tables.reading.frames import Name, Names, as_frame, as_names, require_columns, title
from fairlp.tables.reading.ids import Ids, read_ids


class Weighting(NamedTuple):
    """The arguments that describe the slots, before the longest list is known."""

    k: int | None
    position_weights: Weights
    exposure_weights: Weights
    attention: Cascade | None

    def slots(self, longest: int) -> Slots:
        """The slots of lists of up to `longest` candidates."""
        k, position, exposure, attention = self
        return as_slots(k, position, exposure, max(longest, 1), attention)


class Candidates(NamedTuple):
    """List i is the table's rows ``rows[starts[i]:starts[i + 1]]``.

    Lists are in order of query, and rows in order of item, so the table's order leaves no trace.
    A row that is not a candidate is in no list, and no list is empty.
    """

    queries: Ids  # one entry a list
    rows: np.ndarray
    starts: np.ndarray
    scores: np.ndarray  # one a candidate; 0 if the table has none

    @property
    def longest(self) -> int:
        """The most candidates that any query has."""
        return int(np.diff(self.starts).max(initial=0))

    def lists(self, slots: Slots) -> Lists:
        """The lists, as the solvers take them."""
        if slots.stop and len(self.rows):
            slots.check(self.by_row(), "the column of scores")
        return Lists(self.scores, self.starts, slots)

    def by_row(self) -> np.ndarray:
        """The scores in the table's order, so that a check can name rows; 0 for no candidate."""
        return np.bincount(self.rows, self.scores)


def read_candidates(frame: Any, names: Names, advice: str = "") -> tuple[Candidates, Ids]:
    """The lists in a frame, and the item of each of its rows. `advice` is for an item twice."""
    queries, scores = read_ids(frame, names.query), read_scores(frame, names.score)
    kept = scores > -np.inf  # the other rows may be padding, whose items are missing or alike
    items = read_ids(frame, names.item, required=kept)
    if names.item:
        rows = order_unique(queries, items, "an item", advice, kept)
    else:
        rows = np.argsort(queries.codes, kind="stable")
    owners = queries.codes
    if not kept.all():
        rows = rows[kept[rows]]
        owners = owners[rows]
    lengths = np.bincount(owners)
    present = np.flatnonzero(lengths)
    starts = starts_of(lengths[present])
    return Candidates(queries._replace(codes=present), rows, starts, scores[rows]), items


def order_unique(
    queries: Ids, others: Ids, what: str, advice: str = "", kept: np.ndarray | None = None
) -> np.ndarray:
    """The rows by query and then by `others`, none of which may be in a query twice.

    Rows that are not `kept` come first, and may repeat.
    """
    pairs = queries.codes * others.size + others.codes
    if kept is not None:
        pairs[~kept] = -1
    order, ordered = sort_keys(pairs, queries.size * others.size)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    repeated = repeated[repeated >= 0]
    if len(repeated):
        rows = np.isin(pairs, repeated)
        first = np.argmax(rows)
        place = where(queries, first) or " (without query=, the table is one list)"
        raise InputError(
            f"column {title(others.names)} has {what} twice in a query, such as "
            f"{others.of(first)}{place}. The rows: {locate(rows)}.{advice}"
        )
    return order


def where(queries: Ids, entry: Any) -> str:
    """Words that say which query an entry belongs to, if there can be several."""
    return f" where {title(queries.names)} is {queries.of(entry)}" if queries.names else ""


class ReadGroups(Groups):
    """The groups of so many candidates from a table, already read and checked."""

    def __init__(self, attributes: Mapping[On, Attribute], size: int) -> None:
        super().__init__(None, Layout((size,)))
        self._attributes = attributes

    def attribute(self, on: On, missing: str) -> Attribute:
        return self._attributes[on]

    def require_aligned(self, axes: list[Any], name: str) -> None:
        raise InputError(f"{name} go by position, which a table's rows lack. Use solve_batch.")


class TableGroups(ReadGroups):
    """The groups of some `rows` of a frame. Each column is read when first used."""

    def __init__(self, frame: Any, names: Names, rows: np.ndarray) -> None:
        super().__init__({}, len(rows))
        self._frame, self._names, self._rows = frame, names, rows
        self._found: dict[tuple[Name, ...], Attribute] = {}

    def attribute(self, on: On, missing: str) -> Attribute:
        return self.columns(self._names.picked(on), missing, "the constraint to rank them")

    def known(self, on: On, wanted: Collection[Hashable]) -> Collection[Hashable]:
        labels = set(self.attribute(on, "ignore").labels)
        if len(self._rows) < len(self._frame) and not labels.issuperset(wanted):
            with suppress(InputError):  # the label of a row that is no candidate may be anything
                every = TableGroups(self._frame, self._names, np.arange(len(self._frame)))
                labels.update(every.attribute(on, "ignore").labels)
        return labels

    def columns(self, names: tuple[Name, ...], missing: str, remedy: str) -> Attribute:
        """The groups in one column, or in the intersection of several."""
        if len(names) > 1:
            each = [self.columns((name,), missing, remedy) for name in names]
            if names not in self._found:
                self._found[names] = intersect(each)
            return self._found[names]
        if names not in self._found:
            self._found[names] = self._column(names[0])
        attribute = self._found[names]
        if attribute.incomplete and missing == "raise":
            absent = np.zeros(len(self._frame), bool)
            absent[self._rows] = attribute.unlabelled()
            raise InputError(
                f"column {title(names)} has missing labels in some rows: {locate(absent)}. Label "
                f'those items, or pass missing="ignore" to {remedy} outside every group.'
            )
        return attribute

    def _column(self, name: Name) -> Attribute:
        require_columns(
            self._frame, "table", [("group" if name in self._names.group else "on", name)]
        )
        column = self._frame.get_column(name)
        if len(self._rows) < len(column):  # the label of a row that is no candidate is not read
            return read_groups(column[self._rows])
        attribute = read_groups(column)
        return attribute._replace(codes=attribute.codes[self._rows])


def check_rows(frame: Any, names: Names) -> tuple[np.ndarray, TableGroups]:
    """The scores and groups of rows that are not yet gathered, with a check of their items."""
    scores = read_scores(frame, names.score)
    kept = scores > -np.inf
    for name in names.item:
        require_present(frame.get_column(name).is_null().to_numpy() & kept, name)
    return scores, TableGroups(frame, names, np.flatnonzero(kept))


def read_table(
    table: Any,
    *,
    query: Any,
    item: Any = None,
    score: Any = "score",
    group: Any = "group",
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
) -> tuple[Lists, Groups]:
    """A table in memory as lists and their groups. The arguments are those of `rerank`."""
    names = as_names(query, item, score, group)
    frame = as_frame(table, "table", names.roles("query", "item", "score"))
    candidates, _ = read_candidates(frame, names)
    if not len(candidates.rows):
        raise InputError("table has no candidates")
    slots = Weighting(k, position_weights, exposure_weights, attention).slots(candidates.longest)
    return candidates.lists(slots), TableGroups(frame, names, candidates.rows)
