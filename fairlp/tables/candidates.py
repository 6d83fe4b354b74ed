"""A table's rows, gathered by their ids into one list of candidates a query."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import repeat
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
    as_label,
    as_slots,
    intersect,
    locate,
    renumber,
    sort_keys,
    sort_labels,
    starts_of,
)
from fairlp.tables.columns import (
    Name,
    Names,
    as_frame,
    as_names,
    as_objects,
    distinct,
    read_groups,
    read_scores,
    require_columns,
    require_present,
    title,
)

_WHOLE = re.compile(r"([+-]?[0-9]{1,40})(\.0*)?")
_MIX = np.int64(0x2545F4914F6CDD1D)


class Ids(NamedTuple):
    """An id for each entry, from any number of columns. Codes follow the ids' sorted order."""

    names: tuple[Name, ...]
    values: tuple[np.ndarray, ...]  # for each column, int64 or objects: one value a code
    codes: np.ndarray

    @property
    def size(self) -> int:
        """The number of codes. With no column, all entries have the one id 0."""
        return len(self.values[0]) if self.values else 1

    def take(self, entries: Any) -> "Ids":
        """The ids of some entries."""
        return self._replace(codes=self.codes[entries])

    def tolist(self) -> list[Hashable]:
        """Each entry's id: a value, or a tuple of them if there are several columns."""
        columns = [values[self.codes].tolist() for values in self.values] or [self.codes.tolist()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def of(self, entry: Any) -> str:
        """An entry's id, for a message."""
        return f"{self.take([entry]).tolist()[0]!r:.200}"

    def keys(self, *, loose: bool = False) -> np.ndarray:
        """An int64 for each entry that depends on its id alone, not on the kind of frame.

        If `loose`, ids that differ only in outer spaces or type have one key.
        """
        keys = np.zeros(self.size, np.int64)
        for values in self.values:
            keys = keys * _MIX + hash_values(values, loose=loose)
        return keys[self.codes]


def hash_values(values: np.ndarray, *, loose: bool = False) -> np.ndarray:
    """An int64 for each label, which is the same in every process."""
    if values.dtype != object:
        return values
    labels = map(_spelling, values) if loose else values
    return np.fromiter(map(_hash, labels), np.uint64, len(values)).view(np.int64)


def _hash(value: Hashable) -> int:
    if isinstance(value, int):
        return value % 2**64
    text = value if isinstance(value, str) else str(_spelling(value))
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


def read_ids(frame: Any, names: tuple[Name, ...], required: np.ndarray | bool = True) -> Ids:
    """The ids that these columns make together.

    A single column may lack the ids of rows that are not `required`. Those get the code -1.
    """
    columns = []
    for name in names:
        column = frame.get_column(name)
        try:
            values, codes = distinct(column)
        except TypeError as error:
            raise InputError(
                f"column {name!r} must hold text, numbers or dates: {error}"
            ) from error
        if values.dtype == object:
            columns.append(_in_order(values, codes, name, required))
        else:
            columns.append(Ids((name,), (values,), codes.astype(np.int64)))
    return combine(columns, len(frame))


def _in_order(
    values: np.ndarray, codes: np.ndarray, name: Name, required: np.ndarray | bool = True
) -> Ids:
    """One column, in which entry i has ``values[codes[i]]``. Objects may repeat."""
    if values.dtype != object:
        values, recode = renumber(values)
        return Ids((name,), (values,), recode.astype(np.int64)[codes])
    labels = values.tolist()
    # Text without blanks or outer spaces, as most ids are, needs no look at each value.
    plain = set(map(type, labels)) == {str} and all(labels) and [*map(str.strip, labels)] == labels
    if not plain:
        labels = list(map(as_label, labels, repeat(f"column {name!r}")))
        missing = np.array([label is None for label in labels], bool)
        if missing.any():
            require_present(missing[codes] & required, name)
            ids = _in_order(values[~missing], np.arange(len(values) - missing.sum()), name)
            recode = np.full(len(values), -1)
            recode[~missing] = ids.codes
            return ids._replace(codes=recode[codes])
        if all(type(label) is int and abs(label) < 2**63 for label in labels):
            return _in_order(np.array(labels, np.int64), codes, name)
    ordered = sort_labels(set(labels))
    if not plain:
        _require_one_spelling(ordered, name)
    position = {label: code for code, label in enumerate(ordered)}
    recode = np.fromiter(map(position.__getitem__, labels), np.int64, len(labels))
    return Ids((name,), (as_objects(ordered),), recode[codes])


def _require_one_spelling(ids: Sequence[Hashable], name: Name) -> None:
    """Refuse two ids that differ only in outer spaces or type. As text, "07" is not "7"."""
    stripped: dict[str, Hashable] = {}
    typed: dict[Hashable, Hashable] = {}
    for value in ids:
        other = typed.setdefault(_spelling(value), value)
        if isinstance(value, str) and isinstance(other, str):
            other = stripped.setdefault(value.strip(), value)
        if other is not value:
            raise InputError(
                f"column {name!r} has both {other!r:.80} and {value!r:.80}, which differ only in "
                "outer spaces or type. Strip the ids and give them one type (read_csv has dtype=)."
            )


def _spelling(value: Any) -> Hashable:
    """What is left of an id without its outer spaces and its type."""
    if isinstance(value, int):
        return value
    if isinstance(value, tuple):
        return tuple(map(_spelling, value))
    text = (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    ).strip()
    whole = _WHOLE.fullmatch(text)
    return int(whole[1]) if whole else text.removesuffix(" 00:00:00")


def combine(columns: Sequence[Ids], entries: int) -> Ids:
    """An id for each combination of these that occurs."""
    if not columns:
        return Ids((), (), np.zeros(entries, np.int64))
    ids = columns[0]
    for column in columns[1:]:
        pairs, codes = renumber(ids.codes * column.size + column.codes)
        left, right = np.divmod(pairs, max(column.size, 1))
        values = *(each[left] for each in ids.values), *(each[right] for each in column.values)
        ids = Ids(ids.names + column.names, values, codes.astype(np.int64))
    return ids


def align(*sides: Ids) -> list[Ids]:
    """The same entries, with codes that all `sides` share."""
    columns = []
    for at, name in enumerate(sides[0].names):
        values = [side.values[at] for side in sides]
        joined = np.concatenate(values)
        columns.append(_in_order(joined, np.arange(len(joined)), name))
    starts = np.cumsum([0, *(side.size for side in sides)])
    whole = combine(columns, starts[-1])
    return [whole.take(start + side.codes) for start, side in zip(starts, sides, strict=False)]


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
