"""A data frame's columns as checked arrays. Rows are named by position, from 0."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.model.groups import Attribute, from_codes, intersect
from fairlp.model.inputs import as_floats, locate
from fairlp.model.labels import as_label, sort_labels

Name = str | int


class Names(NamedTuple):
    """The columns that play each part."""

    query: Name | None
    item: Name | None
    score: Name
    groups: tuple[Name, ...]


def as_names(query: Any, item: Any, score: Any, group: Any) -> Names:
    """The arguments that name columns; `group` may be one name or several."""
    groups = tuple(group) if isinstance(group, list | tuple) else (group,)
    optional = [
        (role, name) for role, name in (("query", query), ("item", item)) if name is not None
    ]
    for role, name in (*optional, ("score", score), *(("group", name) for name in groups or [()])):
        if not isinstance(name, Name):
            raise InputError(f"{role} must be the name of a column, not {name!r:.60}")
    return Names(query, item, score, groups)


def is_partitioned(table: Any) -> bool:
    """Whether `table` is a Dask data frame. If it is, Dask has been imported already."""
    dataframe = sys.modules.get("dask.dataframe")
    return dataframe is not None and isinstance(table, dataframe.DataFrame)


def as_frame(table: Any, name: str, columns: Sequence[tuple[str, Name | None]]) -> Any:
    """`table` as a narwhals frame that has the `columns`, given as pairs of role and name."""
    import narwhals as nw

    if is_partitioned(table):
        raise InputError(
            f"{name} must be in memory. Compute it, or a sample of its queries, first."
        )
    try:
        frame = nw.from_native(_without_views(table), eager_only=True)
    except TypeError as error:
        raise InputError(
            f"{name} must be a pandas, Polars or PyArrow table in memory, not "
            f"{type(table).__name__}. Read, convert or collect it into one first."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{name} has two columns of one name. {error}") from error
    for role, column in columns:
        if column is not None and column not in frame.columns:
            raise InputError(
                f"{name} has no column {column!r} for {role}=. Its columns are {frame.columns}."
            )
    return frame


def _without_views(table: Any) -> Any:
    """Arrow can neither search nor take the rows of a ``string_view``, which Polars exports."""
    pa = sys.modules.get("pyarrow")
    if pa is None or not isinstance(table, pa.Table):
        return table
    for at, field in enumerate(table.schema):
        if field.type == pa.string_view():
            plain = field.with_type(pa.large_string())
            table = table.set_column(at, plain, table.column(at).cast(plain.type))
    return table


def roles(names: Names) -> list[tuple[str, Name | None]]:
    """Each column in `names`, after the argument that named it."""
    groups = [("group", name) for name in names.groups]
    return [("query", names.query), ("item", names.item), ("score", names.score), *groups]


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an input error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def read_numbers(frame: Any, name: Name) -> np.ndarray:
    """A column of finite numbers, as float64."""
    import narwhals as nw

    column = frame.get_column(name)
    _require_present(column.is_null().to_numpy(), name)
    values = column.cast(nw.Float64) if column.dtype == nw.Decimal else column
    if values.dtype in (nw.String, nw.Enum) or isinstance(values[0], str):
        raise InputError(
            f"column {name!r} must hold numbers, but is stored as text: its first rows are "
            f"{column.head(3).to_list()!r:.200}. Convert it to a numeric type."
        )
    return as_floats(values.to_numpy(), f"column {name!r}")


def _require_present(missing: np.ndarray, name: Name) -> None:
    if missing.any():
        raise InputError(f"column {name!r} has missing values in some rows: {locate(missing)}")


class Ids(NamedTuple):
    """A column of queries or items: row i has ``values[codes[i]]``, and `values` is sorted."""

    values: np.ndarray  # of integers or else of labels
    codes: np.ndarray

    def of(self, row: Any) -> Hashable:
        """A row's value, for a message."""
        return as_label(self.values[self.codes[row]])

    def keys(self) -> np.ndarray:
        """An int64 for each value that depends on nothing else, such as the kind of frame."""
        if self.values.dtype != object:
            return self.values.astype(np.int64)
        numbers = (
            value if isinstance(value, int) else int.from_bytes(_digest(value))
            for value in self.values
        )
        return np.fromiter((number % 2**64 for number in numbers), np.uint64).view(np.int64)


def _digest(value: Hashable) -> bytes:
    return blake2b(str(value).encode(errors="surrogatepass"), digest_size=8).digest()


def read_ids(frame: Any, name: Name | None) -> Ids:
    """A column that names queries or items. Without a `name`, all rows have the value 0."""
    if name is None:
        return Ids(np.zeros(1, np.int64), np.zeros(len(frame), np.int64))
    values, codes = _distinct(frame, name)
    if isinstance(values, np.ndarray):
        return Ids(values, codes)
    labels = [as_label(value) for value in values]
    _require_present(np.array([label is None for label in labels])[codes], name)
    return _sorted(labels, codes)


def _sorted(labels: list[Hashable], codes: np.ndarray) -> Ids:
    position = {label: code for code, label in enumerate(sort_labels(set(labels)))}
    recode = np.fromiter(map(position.__getitem__, labels), np.int64, len(labels))
    return Ids(np.fromiter(position, object, len(position)), recode[codes])


def join_ids(first: Ids, second: Ids) -> Ids:
    """Two columns, end to end."""
    codes = np.concatenate((first.codes, second.codes + len(first.values)))
    if first.values.dtype == second.values.dtype != object:
        values, recode = np.unique(np.append(first.values, second.values), return_inverse=True)
        return Ids(values, recode[codes])
    return _sorted(first.values.tolist() + second.values.tolist(), codes)


def read_groups(frame: Any, names: Sequence[Name], missing: str, remedy: str) -> Attribute:
    """The groups in one column, or in the intersection of several."""
    attributes = []
    for name in names:
        values, codes = _distinct(frame, name)
        attribute = from_codes(list(values), codes, f"column {name!r}")
        if attribute.incomplete and missing == "raise":
            raise InputError(
                f"column {name!r} has missing labels in some rows: "
                f"{locate(attribute.codes == len(attribute.labels))}. Label those items, or pass "
                f'missing="ignore" to {remedy} outside every group.'
            )
        attributes.append(attribute)
    return attributes[0] if len(attributes) == 1 else intersect(attributes)


def _distinct(frame: Any, name: Name) -> tuple[np.ndarray | list[Any], np.ndarray]:
    """A column's distinct values, as a sorted array of integers or a list; and each row's."""
    import narwhals as nw

    column, wide = frame.get_column(name), (nw.Int128, nw.UInt128)
    if column.dtype.is_integer() and column.dtype not in wide and not column.null_count():
        return np.unique(column.to_numpy(), return_inverse=True)
    try:
        if frame.implementation.is_pandas():  # its own method takes mixed objects, and is faster
            codes, found = column.to_native().factorize(use_na_sentinel=False)
            return found.tolist(), codes
        if column.dtype == nw.String and not column.null_count():
            values = column.unique().to_list()
            numbered = column.replace_strict(
                values, list(range(len(values))), return_dtype=nw.Int32
            )
            return values, numbered.to_numpy()
        items = column.to_list()
        if getattr(column.dtype, "time_unit", None) == "ns":  # finer than Python's datetime
            times = column.to_numpy()
            for at in np.flatnonzero(times.view(np.int64) % 1000):
                items[at] = times[at]
        position = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"column {name!r} must hold text, numbers or dates: {error}") from error
    return list(position), np.fromiter(map(position.__getitem__, items), np.int64, len(items))
