"""The ids of queries and of items, as codes that depend on no order of the rows."""

import re
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError, explained
from fairlp.inputs import (
    argsort,
    as_objects,
    factorize,
    locate,
    renumber_pairs,
    spelling,
)
from fairlp.tables.columns import (
    Frame,
    Name,
    dictionary_encode,
    require_present,
    title,
)

_WHOLE = re.compile(r"([+-]?[0-9]{1,40})(\.0*)?")
_MIX = np.int64(0x2545F4914F6CDD1D)


class Ids(NamedTuple):
    """The query or the item of each entry, from any number of columns.

    Entry i has the id ``column[codes[i]]`` in each column of `values`. Codes follow the ids'
    sorted order, so the order of the rows leaves no trace.
    """

    names: tuple[Name, ...]
    values: tuple[np.ndarray, ...]  # for each column, int64 or objects: one value a code
    codes: np.ndarray

    @property
    def size(self) -> int:
        """The number of codes. With no column, all entries have the one id 0."""
        return len(self.values[0]) if self.values else 1

    def take(self, entries: np.ndarray | list[Any]) -> "Ids":
        """The ids of some entries."""
        return self._replace(codes=self.codes[entries])

    def tolist(self) -> list[Hashable]:
        """Each entry's id: a value, or a tuple of them if there are several columns."""
        columns = [values[self.codes].tolist() for values in self.values] or [self.codes.tolist()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def of(self, entry: int | np.integer) -> str:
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
    hashes = (_hash(value, loose) for value in values)
    return np.fromiter(hashes, np.uint64).view(np.int64)


def _hash(value: Hashable, loose: bool) -> int:
    if loose and not isinstance(value, int):
        value = _id_spelling(value)
    if isinstance(value, int):
        return value % 2**64
    text = value if isinstance(value, str) else str(_id_spelling(value))
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


def read_ids(frame: Frame, names: tuple[Name, ...], required: np.ndarray | bool = True) -> Ids:
    """The ids that these columns make together.

    A single column may lack the ids of rows that are not `required`. Those get the code -1.
    """
    columns = []
    for name in names:
        with explained(f"column {name!r} must hold text, numbers or dates", TypeError):
            columns.append(_encode_ids(name, *dictionary_encode(frame.get_column(name)), required))
    return combine(columns, len(frame))


def _encode_ids(
    name: Name, values: np.ndarray, index: np.ndarray | slice, required: np.ndarray | bool = True
) -> Ids:
    """The ids of one column, which holds ``values[index]``."""
    ids, codes = factorize(values, f"column {name!r}")
    codes = codes.astype(np.int64)[index]
    if type(ids) is tuple:
        missing = codes == len(ids)
        require_present(missing & required, name)
        codes[missing] = -1
        if all(type(value) is int and abs(value) < 2**63 for value in ids):
            ids = np.array(ids, np.int64)
        else:
            _require_one_spelling(ids, name)
            ids = as_objects(ids)
    return Ids((name,), (ids,), codes)


def _require_one_spelling(ids: Sequence[Hashable], name: Name) -> None:
    """Refuse two ids that differ only in outer spaces or type.

    Unlike labels, ids may differ in case alone. As text "07" is not "7", but either may be 7.
    """
    typed = set(map(type, ids)) != {str}
    by_text: dict[str, Hashable] = {}
    by_spelling: dict[Hashable, Hashable] = {}
    for value in ids:
        other = by_spelling.setdefault(_id_spelling(value), value) if typed else value
        if isinstance(value, str) and isinstance(other, str):
            other = by_text.setdefault(value.strip(), value)
        if other is not value:
            raise InputError(
                f"column {name!r} has both {other!r:.80} and {value!r:.80}, which differ only in "
                "outer spaces or type. Strip the ids and give them one type (read_csv has dtype=)."
            )


def _id_spelling(value: Hashable) -> Hashable:
    """An id's `spelling` with its case, or the integer that this spells."""
    text = spelling(value, None)
    whole = _WHOLE.fullmatch(str(text))
    return int(whole[1]) if whole else text


def combine(columns: Sequence[Ids], entries: int) -> Ids:
    """An id for each combination of these that occurs."""
    if not columns:
        return Ids((), (), np.zeros(entries, np.int64))
    ids = columns[0]
    for column in columns[1:]:
        left, right, codes = renumber_pairs(ids.codes, column.codes, column.size)
        values = *(each[left] for each in ids.values), *(each[right] for each in column.values)
        ids = Ids(ids.names + column.names, values, codes.astype(np.int64))
    return ids


def align(*sides: Ids) -> list[Ids]:
    """The same entries, with codes that all `sides` share."""
    columns = [
        _encode_ids(name, np.concatenate(values), slice(None))
        for name, *values in zip(sides[0].names, *(side.values for side in sides), strict=True)
    ]
    starts = np.cumsum([0, *(side.size for side in sides)])
    whole = combine(columns, starts[-1])
    return [whole.take(start + side.codes) for start, side in zip(starts, sides, strict=False)]


def order_unique(
    queries: Ids, others: Ids, what: str, advice: str = "", kept: np.ndarray | bool = True
) -> np.ndarray:
    """The rows by query and then by `others`, none of which may be in a query twice.

    Rows that are not `kept` come first, and may repeat.
    """
    pairs = np.where(kept, queries.codes * others.size + others.codes, -1)
    order = argsort(pairs)
    ordered = pairs[order]
    repeated = ordered[1:][np.diff(ordered) == 0]
    if repeated.max(initial=-1) >= 0:
        rows = np.isin(pairs, repeated) & (pairs >= 0)
        first = rows.argmax()
        place = where(queries, first) or " (without query=, the table is one list)"
        raise InputError(
            f"column {title(others.names)} has {what} twice in a query, such as "
            f"{others.of(first)}{place}. The rows: {locate(rows)}.{advice}"
        )
    return order


def where(queries: Ids, entry: int | np.integer) -> str:
    """Words that say which query an entry belongs to, if there can be several."""
    return f" where {title(queries.names)} is {queries.of(entry)}" if queries.names else ""
