"""A pandas, Polars or PyArrow table behind one interface, and its columns as checked arrays.

The interface is narwhals, an optional extra. `as_frame` requires it, so the functions that take a
frame or a column may simply import it. Errors name rows by position, from 0.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError, require
from fairlp.inputs import (
    Attribute,
    Members,
    On,
    as_array,
    as_arrow,
    as_floats,
    as_numeric,
    as_scores,
    as_traffic,
    decoded,
    encode,
    encode_items,
    encode_members,
    is_zoned,
    locate,
    refuse,
    selectable,
)

Frame = Any  # a narwhals DataFrame
Column = Any  # a narwhals Series
Name = str | int
Roles = Iterable[tuple[str, Name]]  # each column, after the argument that named it

_PRINTED_LIST = re.compile(r"""[\[{]([({]?['"].*|[-\d\s,.:()]*)[\]}]""", re.DOTALL)
_INTERVAL = re.compile(r"\[[\d.]+(, ?| ?- ?)[\d.]+\]")  # such as the age band [18, 25]


class Names(NamedTuple):
    """The columns that play each part; none, if the caller named none."""

    query: tuple[Name, ...]
    item: tuple[Name, ...]
    score: tuple[Name, ...]
    group: tuple[Name, ...]
    traffic: tuple[Name, ...]

    def roles(self, *wanted: str) -> Roles:
        """The columns of the `wanted` parts."""
        return [(role, name) for role in wanted for name in getattr(self, role)]

    def picked(self, on: On) -> tuple[Any, ...]:
        """The columns that a constraint's or a rule's `on` picks."""
        if on is not None:
            return on if isinstance(on, tuple) else (on,)
        if len(self.group) > 1:
            raise InputError(
                f"on=None picks no column of group={[*self.group]}. Give on= one of those, or a "
                "tuple of them for their intersection."
            )
        return self.group


def as_columns(
    names: object, role: str, *, several: bool = False, optional: bool = False
) -> tuple[Name, ...]:
    """An argument that names a column or, where it may, `several`."""
    if names is None and optional:
        return ()
    columns: Any = names if several and isinstance(names, list | tuple) else [names]
    if not columns or not all(isinstance(name, Name) for name in columns):
        raise InputError(f"{role} must be the name of a column, not {names!r:.60}")
    return tuple(dict.fromkeys(columns))


def as_names(
    query: object,
    item: object,
    score: object,
    group: object,
    traffic: object,
    *,
    scored: bool = True,
) -> Names:
    """The arguments that name columns. `score` may be None unless the table must be `scored`."""
    return Names(
        as_columns(query, "query", several=True, optional=True),
        as_columns(item, "item", optional=True),
        as_columns(score, "score", optional=not scored),
        as_columns(group, "group", several=True),
        as_columns(traffic, "traffic", optional=True),
    )


def title(names: tuple[Name, ...]) -> str:
    """One column's name, or several, for a message."""
    return repr(names[0] if len(names) == 1 else names)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an input error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def as_frame(table: Any, name: str, roles: Roles = (), advice: Mapping[str, str] = {}) -> Frame:
    """`table` as a narwhals frame that has these columns; `advice` is for one that lacks a role."""
    nw = require("narwhals")
    try:
        frame = nw.from_native(table, eager_only=True)
    except TypeError as error:
        raise InputError(
            f"{name} must be a pandas, Polars or PyArrow table in memory, not "
            f"{type(table).__name__}. Read, convert or collect it into one first."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{name} has two columns of one name. {error}") from error
    require_columns(frame, name, roles, advice)
    plain = _selectable(table)
    return frame if plain is table else nw.from_native(plain)


def require_columns(frame: Frame, name: str, roles: Roles, advice: Mapping[str, str] = {}) -> None:
    """Refuse a frame that lacks one of these columns."""
    columns = frame.columns
    for role, column in roles:
        if column not in columns:
            raise InputError(
                f"{name} has no column {column!r} for {role}=. Its columns are {columns}."
                + advice.get(role, "")
            )


def _selectable(table: Any) -> Any:
    """`table` with each of its Arrow columns in a type whose rows can be selected."""
    if hasattr(table, "set_column"):
        for at, column in enumerate(table.columns):
            if (plain := selectable(column)) is not column:
                table = table.set_column(at, table.field(at).with_type(plain.type), plain)
    for at, dtype in enumerate(getattr(table, "dtypes", ())):
        if hasattr(dtype, "pyarrow_dtype"):
            from pandas.arrays import ArrowExtensionArray

            column = as_arrow(table.iloc[:, at])
            if (plain := selectable(column)) is not column:
                table = table.copy(deep=False)
                table.isetitem(at, ArrowExtensionArray(plain))
    return table


def read_scores(frame: Frame, names: tuple[Name, ...]) -> np.ndarray:
    """The scores as float64, with -inf for a row that is no candidate; 0 if no column is named."""
    return as_scores(*_numbers(frame, names[0])) if names else np.zeros(len(frame))


def read_numbers(
    frame: Frame, name: Name, advice: str, ignored: np.ndarray | np.bool_ = np.False_
) -> np.ndarray:
    """A column of finite numbers, as float64. `advice` is for one with missing values."""
    return as_floats(*_numbers(frame, name, advice, ignored))


def read_traffic(frame: Frame, name: Name, ignored: np.ndarray) -> np.ndarray:
    """A column of numbers from 0 up, as float64. The `ignored` rows may hold anything."""
    return as_traffic(*_numbers(frame, name, ". A query that is never shown has 0.", ignored))


def _numbers(
    frame: Frame, name: Name, advice: str = "", ignored: np.ndarray | np.bool_ = np.False_
) -> tuple[np.ndarray, str]:
    """A column that has no nulls and no text, and what messages call it. `ignored` rows are 0."""
    import narwhals as nw

    column = _decoded(frame.get_column(name))
    require_present(column.is_null().to_numpy() & ~ignored, name, advice)
    if column.dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if ignored.any():
        values = values.copy()
        values[ignored] = 0
    if values.dtype.kind in "OUT" and str in set(map(type, values.tolist())):
        words = np.vectorize(_is_word)(values)
        shown = list(dict.fromkeys(values[words].tolist() or values.tolist()))[:3]
        rows = f" The rows that are not numbers: {locate(words)}." if words.any() else ""
        raise InputError(
            f"column {name!r} must hold numbers, but is stored as text, such as {shown!r:.200}."
            f"{rows} Convert it to a numeric type."
        )
    return values, f"column {name!r}"


def _is_word(entry: object) -> bool:
    """Whether `entry` is text that spells no number."""
    try:
        return isinstance(entry, str) and np.isnan(float(entry))
    except ValueError:
        return True


def require_present(missing: np.ndarray, name: Name, advice: str = "") -> None:
    """Refuse a column whose values are `missing` in some rows."""
    refuse(missing, f"column {name!r} has missing values in some rows", advice)


def _decoded(column: Column) -> Column:
    """A column that Arrow holds, also inside pandas, as a `decoded` Arrow one.

    Dates and times stay where they are, since pandas finds their distinct values much faster.
    """
    import narwhals as nw

    array = as_arrow(column.to_native())
    if array is None or column.dtype.is_temporal():
        return column
    return nw.from_native(decoded(array), series_only=True)


def dictionary_encode(column: Column) -> tuple[np.ndarray, np.ndarray | slice]:
    """A column as ``values[index]``. Raises a TypeError if its entries cannot be labels.

    Where the frame's own library can find the distinct values, `values` has each once. That is
    much faster than making a Python object for every row.
    """
    import narwhals as nw

    column = _decoded(column)
    dtype, native = column.dtype, column.to_native()
    if dtype.is_nested():
        raise TypeError(f"its type is {dtype}")
    if column.implementation.is_pandas():
        # Integers are faster in `factorize`, and pandas would round times of day.
        if not dtype.is_integer() and dtype != nw.Time:
            index, values = native.array.factorize(use_na_sentinel=False)
            if native.dtype != object or not any(map(is_zoned, values)):
                narrow = np.asarray(values).dtype.char in "ef"  # Such floats must keep their type.
                return np.asarray(values if narrow else values.astype(object)), index
    elif dtype in (nw.String, nw.Categorical, nw.Enum) and len(column):
        text = column.cast(nw.String).fill_null("")  # Blank text is a missing label too.
        values = text.unique().to_list()
        index = text.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
        return np.array(values, object), index.to_numpy()
    return as_array(native, nested=True), slice(None)


def read_groups(column: Column) -> Attribute:
    """The groups in a column of labels, of lists of labels, or of weights by label."""
    name, column = f"column {column.name!r}", _decoded(column)
    try:
        if column.dtype.is_nested() and len(column):
            return _read_members(column, name)
        attribute = _read_labels(column, name)
    except TypeError:  # The entries are Python's own lists, sets or mappings, or are no labels.
        return encode_items(as_array(column.to_native(), nested=True), name, column)
    labels: Any = attribute.labels
    printed = all(isinstance(label, str) and _PRINTED_LIST.fullmatch(label) for label in labels)
    if printed and not all(map(_INTERVAL.fullmatch, labels)):
        raise InputError(
            f"{name} holds lists that were turned into text, such as {labels[0]!r:.80}. Parse "
            'them. Dask\'s from_pandas does this unless "dataframe.convert-string" is False.'
        )
    return attribute


def _read_labels(column: Column, name: str) -> Attribute:
    values, index = dictionary_encode(column)
    return encode(values, name).spread(index)


def _read_members(column: Column, name: str) -> Attribute:
    """The memberships in an Arrow or Polars column of lists, maps or structs, read by columns."""
    if fields := _fields(column):
        matrix = Members.of(np.column_stack([_weights(each, name) for each in fields.values()]))
        labels = encode(list(fields), name).spread(matrix.group)
        return encode_members(np.diff(matrix.first), labels, matrix.weight, name)
    (lengths, entries), weights = _explode(column.to_native()), None
    if len(fields := _fields(entries)) == 2:
        entries, weight_field = fields.values()
        weights = _weights(weight_field, name)
    labels = _read_labels(entries, name)
    if weights is None and set(labels.labels) <= {0, 1} and lengths.min() == lengths.max() > 1:
        raise InputError(f"{name} has rows of 0 and 1. If they are weights, make it a struct.")
    return encode_members(lengths, labels, weights, name)


def _fields(column: Column) -> dict[str, Column]:
    """The columns in a column of structs, by name; none in any other."""
    fields = getattr(column.dtype, "fields", ())
    return {field.name: column.struct.field(field.name) for field in fields}


def _explode(lists: Any) -> tuple[np.ndarray, Column]:
    """The length of each list or map, and their entries end to end. A map's are structs."""
    import narwhals as nw

    if as_arrow(lists) is None:  # Polars may be installed without PyArrow.
        import polars as pl

        lists = lists.map.entries() if hasattr(lists.dtype, "key") else lists
        lists = lists.cast(pl.List(lists.dtype.inner))
        lengths = lists.list.len()
        entries = lists.filter(lengths > 0).explode()
    else:
        import pyarrow as pa
        import pyarrow.compute as pc

        if isinstance(kind := lists.type, pa.MapType):
            lists = lists.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        lengths, entries = pc.list_value_length(lists), decoded(pc.list_flatten(lists))
    return np.asarray(lengths.fill_null(0), int), nw.from_native(entries, series_only=True)


def _weights(column: Column, name: str) -> np.ndarray:
    """A null, which is how a struct holds a key that a mapping lacks, is weight 0."""
    weights, given = np.zeros(len(column)), column.drop_nulls().to_native()
    weights[~column.is_null().to_numpy()] = as_numeric(given, f"the weights in {name}")
    return weights
