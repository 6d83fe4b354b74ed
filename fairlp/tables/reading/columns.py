"""One column as a checked array: numbers, distinct values, or groups."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairlp.errors import InputError, require
from fairlp.model.attribute import Attribute, encode_members, from_codes
from fairlp.model.inputs import as_floats, as_numeric, as_scores, locate
from fairlp.model.members import Members, renumber
from fairlp.model.membership import encode_sets
from fairlp.tables.reading.frames import Name

_PRINTED_LIST = re.compile(r"""[\[{](['"].*|[-\d\s,.:]*)[\]}]""", re.DOTALL)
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
    nw, column = require("narwhals"), frame.get_column(name)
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


def number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct int64 `keys` in rising order, and the position of each key among them."""
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    if high - low < 4 * len(keys):
        found, codes = renumber(keys - low, high - low + 1)
        return found + low, codes.astype(np.int64)
    order, ordered = sort_keys(keys, max(high, -low))
    fresh, codes = np.ones(len(keys), bool), np.empty(len(keys), np.int64)
    fresh[1:] = ordered[1:] != ordered[:-1]
    codes[order] = np.cumsum(fresh) - 1
    return ordered[fresh], codes


def sort_keys(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of int64 `keys` that lie within ±`bound`, and the keys in that order."""
    shift = len(keys).bit_length()
    if (bound + 1) << shift >= 2**63:
        order = np.argsort(keys)
        return order, keys[order]
    packed = keys << shift  # with its position, since a sort is several times as fast as an argsort
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & ((1 << shift) - 1), packed >> shift


def distinct(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values, as sorted int64 or as objects in any order; and each row's.

    Raises a TypeError if the values cannot be hashed.
    """
    nw = require("narwhals")
    if column.dtype.is_nested():
        raise TypeError(f"its type is {column.dtype}")
    wide = nw.UInt64, nw.Int128, nw.UInt128
    if column.dtype.is_integer() and column.dtype not in wide and not column.null_count():
        return number(column.to_numpy().astype(np.int64, copy=False))
    if column.implementation.is_pandas():  # its own method takes mixed objects, and is faster
        codes, found = column.to_native().factorize(use_na_sentinel=False)
        return as_objects(found.tolist()), codes
    if column.dtype in (nw.Categorical, nw.Enum) and column.implementation.is_polars():
        column = column.cast(nw.String)
    if column.dtype == nw.String and len(column) and not column.null_count():
        values = column.unique().to_list()
        numbered = column.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
        return as_objects(values), numbered.to_numpy()
    entries = column.to_list()
    if getattr(column.dtype, "time_unit", None) == "ns":  # finer than Python's datetime
        times = column.to_numpy()
        for at in np.flatnonzero(times.view(np.int64) % 1000):
            entries[at] = times[at]
    position = {value: code for code, value in enumerate(dict.fromkeys(entries))}
    return as_objects(list(position)), np.fromiter(map(position.__getitem__, entries), np.int64)


def as_objects(values: Sequence[Any]) -> np.ndarray:
    """A flat array of these values, even if they are tuples."""
    return np.fromiter(values, object, len(values))


def read_groups(column: Any) -> Attribute:
    """The groups in a column of labels, of lists of labels, or of weights by label."""
    name = f"column {column.name!r}"
    if column.dtype.is_nested() and len(column):
        return _read_members(column.to_arrow(), name)
    try:
        values, codes = distinct(column)
        if values.dtype != object:
            return Attribute(tuple(values.tolist()), codes.astype(np.int32), False)
        attribute = from_codes(values.tolist(), codes, name)
    except TypeError:  # Python's own lists, sets or mappings
        return encode_sets([*map(_as_mapping, column.to_list())], name)
    _refuse_printed_lists(attribute.labels, name)
    return attribute


def _as_mapping(entry: Any) -> Any:
    """pandas reads an Arrow map as a list of pairs, which would pass for labels."""
    first = entry[0] if type(entry) is list and entry else None
    return dict(entry) if type(first) is tuple and [*map(type, first[1:])] == [float] else entry


def _refuse_printed_lists(labels: Sequence[Any], name: str) -> None:
    printed = all(isinstance(label, str) and _PRINTED_LIST.fullmatch(label) for label in labels)
    if printed and not all(map(_INTERVAL.fullmatch, labels)):
        raise InputError(
            f"{name} holds lists that were turned into text, such as {labels[0]!r:.80}. Parse "
            'them. Dask\'s from_pandas does this unless "dataframe.convert-string" is False.'
        )


def _read_members(array: Any, name: str) -> Attribute:
    """The memberships in an Arrow array of lists, maps or structs."""
    pa, nw = require("pyarrow"), require("narwhals")
    if pa.types.is_struct(array.type):
        matrix = Members.of(np.column_stack([_weights(each, name) for each in array.flatten()]))
        fields = from_codes([field.name for field in array.type], matrix.group, name)
        return encode_members(np.diff(matrix.first), fields, matrix.weight, name)
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    lengths = np.asarray(array.value_lengths().fill_null(0))
    entries, given = array.flatten(), None
    if pa.types.is_struct(entries.type) and entries.type.num_fields == 2:  # label and weight
        entries, weights = entries.flatten()
        given = _weights(weights, name)
    try:
        values, codes = distinct(nw.from_native(pa.chunked_array([entries]), series_only=True))
    except TypeError as error:
        raise InputError(f"{name} must hold lists of plain labels: {error}") from error
    if given is None and set(values.tolist()) <= {0, 1} and lengths.min() == lengths.max() > 1:
        raise InputError(f"{name} has rows of 0 and 1. If they are weights, make it a struct.")
    return encode_members(lengths, from_codes(values.tolist(), codes, name), given, name)


def _weights(array: Any, name: str) -> np.ndarray:
    """A null, which is how Arrow holds a key that a mapping lacks, is weight 0."""
    weights = np.zeros(len(array))
    given = array.drop_null().to_numpy(zero_copy_only=False)
    weights[np.asarray(array.is_valid())] = as_numeric(given, f"the weights in {name}")
    return weights
