"""The ids of queries and items: which are one, which only look alike, and their order."""

import re
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import as_label, sort_labels
from fairlp.tables.reading.columns import as_objects, distinct, number, require_present
from fairlp.tables.reading.frames import Name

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
            columns.append(Ids((name,), (values,), codes))
    return combine(columns, len(frame))


def _in_order(
    values: np.ndarray, codes: np.ndarray, name: Name, required: np.ndarray | bool = True
) -> Ids:
    """One column, in which entry i has ``values[codes[i]]``. Objects may repeat."""
    if values.dtype != object:
        values, recode = number(values)
        return Ids((name,), (values,), recode[codes])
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
        pairs, codes = number(ids.codes * column.size + column.codes)
        left, right = np.divmod(pairs, max(column.size, 1))
        values = *(each[left] for each in ids.values), *(each[right] for each in column.values)
        ids = Ids(ids.names + column.names, values, codes)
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
