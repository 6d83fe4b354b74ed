"""Arrow arrays, bare or inside pandas, in the forms that Arrow's own functions can work on."""

import sys
from typing import Any

import numpy as np

from fairlp.errors import require


def as_arrow(values: Any) -> Any:
    """The Arrow array, chunked or not, that `values` is or holds; None if it is neither."""
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):  # pandas' ArrowDtype
        return require("pyarrow").array(values)
    return values if hasattr(values, "to_pylist") and hasattr(values, "type") else None


def selectable(array: Any) -> Any:
    """`array` in a type that Arrow's `take` accepts: not run-end encoded, nor a view of text."""
    pa = require("pyarrow")
    if pa.types.is_run_end_encoded(array.type):
        array = require("pyarrow.compute").run_end_decode(array)
    # Arrow cannot join chunks whose dictionaries hold an extension type, such as UUIDs.
    if pa.types.is_dictionary(array.type) and hasattr(array.type.value_type, "storage_type"):
        array = _without_dictionary(array)
    kind = _without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def _without_views(kind: Any) -> Any:
    pa = require("pyarrow")
    if isinstance(kind, pa.BaseExtensionType):
        storage = _without_views(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    # Arrow can select the rows of a list view, and its cast of one gives an invalid array.
    if "_view" not in str(kind) or isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if hasattr(kind, "value_type"):
        return pa.large_list(_without_views(kind.value_type))
    return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()


def decoded(array: Any) -> Any:
    """A chunked, `selectable` array that holds its values, not their places in a dictionary."""
    pa = require("pyarrow")
    array = selectable(pa.chunked_array([array]) if isinstance(array, pa.Array) else array)
    return _without_dictionary(array) if pa.types.is_dictionary(array.type) else array


def _without_dictionary(array: Any) -> Any:
    chunks = [chunk.dictionary_decode() for chunk in getattr(array, "chunks", [array])]
    return require("pyarrow").chunked_array(chunks, array.type.value_type)


def arrow_to_numpy(array: Any) -> np.ndarray:
    """One entry a row, as a Python object wherever Arrow's conversion to NumPy would lose
    something: a time's zone, an extension's meaning, or the last digits of integers beside a null.
    """
    if _suits_numpy(array):
        return np.asarray(array)
    pa, array = require("pyarrow"), decoded(array)
    if isinstance(array.type, pa.BaseExtensionType):
        return extension_to_numpy(array.to_pylist())
    if array.type == pa.time64("ns"):
        coarse = array.cast(pa.time64("us"), safe=False).to_pylist()
        return with_nanoseconds(coarse, np.asarray(array.cast(pa.int64())).astype("m8[ns]"))
    if pa.types.is_map(array.type):
        return np.fromiter((dict(pairs or ()) for pairs in array.to_pylist()), object)
    listed = isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if _suits_numpy(require("pyarrow.compute").list_flatten(array) if listed else array):
        return np.asarray(array)
    return np.fromiter(array.to_pylist(), object)


def _suits_numpy(array: Any) -> bool:
    """Whether Arrow's own conversion to NumPy keeps all that the values mean."""
    types, kind = sys.modules["pyarrow"].types, array.type
    if array.null_count:  # Python's floats would hide that narrow ones are exact only up to 2**24
        return types.is_float16(kind) or types.is_float32(kind)
    simple = types.is_primitive(kind) or types.is_string(kind) or types.is_large_string(kind)
    return simple and not getattr(kind, "tz", None) and not types.is_time64(kind)


def extension_to_numpy(values: list[Any]) -> np.ndarray:
    """An extension type's values. A struct, such as an interval, is one value and not weights."""
    return np.fromiter((tuple(v.values()) if type(v) is dict else v for v in values), object)


def with_nanoseconds(entries: list[Any], times: np.ndarray) -> np.ndarray:
    """Python's times as an array, but with NumPy's `times` for those too fine for Python.

    NumPy has no time of day, so `times` holds one as the time since midnight.
    """
    array = np.fromiter(entries, object, len(entries))
    for at in np.flatnonzero(times != times.astype(f"{times.dtype.char}8[us]")):
        array[at] = times[at]
    return array
