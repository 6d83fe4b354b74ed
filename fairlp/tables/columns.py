"""A pandas, Polars or PyArrow table behind one interface, and its columns as checked arrays."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    as_label,
    as_numeric,
    as_scores,
    decoded,
    encode_members,
    encode_sets,
    from_codes,
    is_zoned,
    locate,
    renumber,
    selectable,
    with_nanoseconds,
)

Name = str | int
Roles = Iterable[tuple[str, Name]]  # each column, after the argument that named it


class Names(NamedTuple):
    """The columns that play each part; none, if the caller named none."""

    query: tuple[Name, ...]
    item: tuple[Name, ...]
    score: tuple[Name, ...]
    group: tuple[Name, ...]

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
    names: Any, role: str, *, several: bool = False, optional: bool = False
) -> tuple[Name, ...]:
    """An argument that names a column or, where it may, `several`."""
    if names is None and optional:
        return ()
    found = tuple(names) if several and isinstance(names, list | tuple) else (names,)
    if not found or not all(isinstance(name, Name) for name in found):
        raise InputError(f"{role} must be the name of a column, not {names!r:.60}")
    return tuple(dict.fromkeys(found))


def as_names(query: Any, item: Any, score: Any, group: Any, *, scored: bool = True) -> Names:
    """The arguments that name columns. `score` may be None unless the table must be `scored`."""
    return Names(
        as_columns(query, "query", several=True, optional=True),
        as_columns(item, "item", optional=True),
        as_columns(score, "score", optional=not scored),
        as_columns(group, "group", several=True),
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


def as_frame(table: Any, name: str, roles: Roles = (), advice: Mapping[str, str] = {}) -> Any:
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


def require_columns(frame: Any, name: str, roles: Roles, advice: Mapping[str, str] = {}) -> None:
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
            column = as_arrow(table.iloc[:, at])
            if (plain := selectable(column)) is not column:
                table = table.copy(deep=False)
                table.isetitem(at, require("pandas").arrays.ArrowExtensionArray(plain))
    return table


_PRINTED_LIST = re.compile(r"""[\[{]([({]?['"].*|[-\d\s,.:()]*)[\]}]""", re.DOTALL)
_INTERVAL = re.compile(r"\[[\d.]+(, ?| ?- ?)[\d.]+\]")  # such as the age band [18, 25]


def read_scores(frame: Any, names: tuple[Name, ...]) -> np.ndarray:
    """The scores as float64, with -inf for a row that is no candidate; 0 if no column is named."""
    if not names or not len(frame):
        return np.zeros(len(frame))
    return as_scores(_numbers(frame, names[0]), f"column {names[0]!r}", 1)


def read_numbers(frame: Any, name: Name) -> np.ndarray:
    """A column of finite numbers, as float64."""
    return as_floats(_numbers(frame, name), f"column {name!r}") if len(frame) else np.empty(0)


def _numbers(frame: Any, name: Name) -> np.ndarray:
    nw, column = require("narwhals"), _decoded(frame.get_column(name))
    require_present(column.is_null().to_numpy(), name)
    if column.dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if values.dtype.kind in "OUT" and str in set(map(type, entries := values.tolist())):
        words = np.array([isinstance(entry, str) and not _is_number(entry) for entry in entries])
        shown = list(dict.fromkeys(values[words].tolist() or entries))[:3]
        rows = f" The rows that are not numbers: {locate(words)}." if words.any() else ""
        raise InputError(
            f"column {name!r} must hold numbers, but is stored as text, such as {shown!r:.200}."
            f"{rows} Convert it to a numeric type."
        )
    return values


def _is_number(text: str) -> bool:
    try:
        return not np.isnan(float(text))
    except ValueError:
        return False


def require_present(missing: np.ndarray, name: Name, advice: str = "") -> None:
    """Refuse a column whose values are `missing` in some rows."""
    if missing.any():
        raise InputError(
            f"column {name!r} has missing values in some rows: {locate(missing)}{advice}"
        )


def _decoded(column: Any) -> Any:
    """A column that Arrow holds, also inside pandas, as a `decoded` Arrow one.

    Dates and times stay where they are, since pandas finds their distinct values much faster.
    """
    array = as_arrow(column.to_native())
    if array is None or column.dtype.is_temporal():
        return column
    return require("narwhals").from_native(decoded(array), series_only=True)


def distinct(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values, as sorted int64 or as objects in any order; and each row's.

    Raises a TypeError if the values cannot be hashed.
    """
    nw, column = require("narwhals"), _decoded(column)
    if column.dtype.is_nested():
        raise TypeError(f"its type is {column.dtype}")
    wide = nw.UInt64, nw.Int128, nw.UInt128
    if column.dtype.is_integer() and column.dtype not in wide and not column.null_count():
        return renumber(column.to_numpy())
    native = column.to_native()
    # pandas' own method takes mixed objects and is faster, but it rounds times of day.
    if column.implementation.is_pandas() and column.dtype != nw.Time:
        codes, found = native.array.factorize(use_na_sentinel=False)
        floats = np.asarray(found).dtype in (np.float16, np.float32)
        values = list(np.asarray(found) if floats else found.astype(object))
        if native.dtype != object or not any(map(is_zoned, values)):
            return as_objects(values), codes
    if column.dtype.is_float():  # as NumPy's own floats, whose type says up to where they are exact
        found, codes = np.unique(column.to_numpy(), return_inverse=True)
        return as_objects(found), codes
    if column.dtype in (nw.Categorical, nw.Enum) and column.implementation.is_polars():
        column = column.cast(nw.String)
    if column.dtype == nw.String and len(column) and not column.null_count():
        values = column.unique().to_list()
        numbered = column.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
        return as_objects(values), numbered.to_numpy()
    if getattr(column.dtype, "time_zone", None):  # which spares a call of `as_label` for each row
        column = column.dt.convert_time_zone("UTC")
    if column.dtype in (nw.Object, nw.Time, nw.Unknown):
        objects = as_array(native, nested=True)
        entries = [as_label(entry) if is_zoned(entry) else entry for entry in objects]
    elif getattr(column.dtype, "time_unit", None) == "ns":
        entries = with_nanoseconds(column.to_list(), column.to_numpy()).tolist()
    else:
        entries = column.to_list()
    position = {value: code for code, value in enumerate(dict.fromkeys(entries))}
    return as_objects(list(position)), np.fromiter(map(position.__getitem__, entries), np.int64)


def as_objects(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """A flat array of these values, even if they are tuples."""
    return np.fromiter(values, object, len(values))


def read_groups(column: Any) -> Attribute:
    """The groups in a column of labels, of lists of labels, or of weights by label."""
    name, column = f"column {column.name!r}", _decoded(column)
    if column.dtype.is_nested() and len(column):
        return _read_members(column, name)
    try:
        values, codes = distinct(column)
        if values.dtype != object:
            return Attribute(tuple(values.tolist()), codes.astype(np.int32), False)
        attribute = from_codes(values.tolist(), codes, name)
    except TypeError:  # Python's own lists, sets or mappings
        return encode_sets(as_array(column.to_native(), nested=True).tolist(), name, column)
    _refuse_printed_lists(attribute.labels, name)
    return attribute


def _refuse_printed_lists(labels: Sequence[Any], name: str) -> None:
    printed = all(isinstance(label, str) and _PRINTED_LIST.fullmatch(label) for label in labels)
    if printed and not all(map(_INTERVAL.fullmatch, labels)):
        raise InputError(
            f"{name} holds lists that were turned into text, such as {labels[0]!r:.80}. Parse "
            'them. Dask\'s from_pandas does this unless "dataframe.convert-string" is False.'
        )


def _read_members(column: Any, name: str) -> Attribute:
    """The memberships in an Arrow or Polars column of lists, maps or structs."""
    if fields := _fields(column):
        matrix = Members.of(np.column_stack([_weights(each, name) for each in fields.values()]))
        labels = from_codes(list(fields), matrix.group, name)
        return encode_members(np.diff(matrix.first), labels, matrix.weight, name)
    (lengths, entries), given = _flatten(column.to_native()), None
    if len(fields := _fields(entries)) == 2:  # label and weight
        entries, weights = fields.values()
        given = _weights(weights, name)
    try:
        values, codes = distinct(entries)
    except TypeError as error:
        raise InputError(f"{name} must hold lists of plain labels: {error}") from error
    if given is None and set(values.tolist()) <= {0, 1} and lengths.min() == lengths.max() > 1:
        raise InputError(f"{name} has rows of 0 and 1. If they are weights, make it a struct.")
    return encode_members(lengths, from_codes(values.tolist(), codes, name), given, name)


def _fields(column: Any) -> dict[str, Any]:
    """The columns in a column of structs, by name; none in any other."""
    names = [field.name for field in getattr(column.dtype, "fields", ())]
    return {name: column.struct.field(name) for name in names}


def _flatten(lists: Any) -> tuple[np.ndarray, Any]:
    """The length of each list or map, and their entries end to end. A map's are structs."""
    if as_arrow(lists) is None:  # Polars, which may be installed without PyArrow
        lists = lists.map.entries() if hasattr(lists.dtype, "key") else lists
        lists = lists.cast(require("polars").List(lists.dtype.inner))
        lengths = lists.list.len().fill_null(0)
        entries = lists.filter(lengths > 0).explode()
    else:
        pa, compute, kind = require("pyarrow"), require("pyarrow.compute"), lists.type
        if pa.types.is_map(kind):
            lists = lists.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        lengths = compute.list_value_length(lists).fill_null(0)
        entries = decoded(compute.list_flatten(lists))
    return np.asarray(lengths, np.int64), require("narwhals").from_native(entries, series_only=True)


def _weights(column: Any, name: str) -> np.ndarray:
    """A null, which is how a struct holds a key that a mapping lacks, is weight 0."""
    weights, given = np.zeros(len(column)), column.drop_nulls().to_native()
    weights[~column.is_null().to_numpy()] = as_numeric(given, f"the weights in {name}")
    return weights
