"""The containers of other libraries, as NumPy arrays that have lost nothing.

``np.asarray`` misreads some tensors and some Arrow and Polars columns, and it drops masks and
pandas indexes. A container is known by its attributes, so that no library is imported for the
test. They are looked up on its class, as a Series takes microseconds to say that it lacks one. A
function that is given an Arrow array may import PyArrow, which must then be installed.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from fairlp.errors import InputError

# These libraries are optional, and publish no types to check against.
ArrowArray = Any
ArrowType = Any
PandasIndex = Any

_ROW, _MAPPING = list | np.ndarray, dict | Mapping  # The test for a dict is the quicker.


def as_array(values: Any, nested: bool = False) -> np.ndarray:
    """Any container as an array. A column of lists becomes rows, unless it is to stay `nested`."""
    kind = type(values)
    if kind is np.ndarray:
        array = values
    elif hasattr(kind, "to_physical"):
        array = _from_polars(values)
    elif hasattr(kind, "detach"):  # A torch tensor may have gradients, or floats that NumPy lacks.
        values = values.detach().cpu()
        foreign = str(values.dtype).startswith(("torch.bfloat", "torch.float8"))
        return (values.double() if foreign else values).numpy()
    elif kind in (list, tuple) and values and hasattr(values[0], "detach"):
        array = np.asarray(list(map(as_array, values)))
    elif (arrow := as_arrow(values)) is not None:
        array = _from_arrow(arrow)
    else:  # A pandas Series takes five times as long to answer `np.asarray`.
        array = values.to_numpy() if _is_series(values) else np.asarray(values)
    if not nested:
        return np.array(array.tolist()) if is_nested(array) else array
    is_large = array.dtype.char == "d" and array.ndim == 1 and (abs(array) >= 2**53).any()
    if is_large and as_arrow(values) is None:
        return as_objects(values)  # A null may have made floats of large integer labels.
    return array


def _is_series(values: Any) -> bool:
    return hasattr(type(values), "iloc") and values.ndim == 1


def as_objects(values: Iterable[object]) -> np.ndarray:
    """A flat array of these values, even if they are tuples or lists."""
    return np.fromiter(values, object)


def is_nested(array: np.ndarray) -> bool:
    """Whether `array` is a column of lists, as from ``groupby(...).agg(list)``."""
    return array.ndim == 1 and len(array) > 0 and isinstance(array[0], _ROW)


def mask_of(values: Any, ndim: int) -> np.ndarray | None:
    """The mask of a masked array with `ndim` axes, or of rows among which there is one."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.getmaskarray(values)
    rows = ndim > 1 and (
        isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    )
    if rows and np.ma.MaskedArray in set(map(type, values)):
        return np.array(list(map(np.ma.getmaskarray, values)))
    return None


def take_rows(column: Any, rows: Any) -> Any:
    """Some entries of a flat column, in a like container, without reading the others."""
    if isinstance(column, np.ndarray) or hasattr(type(column), "to_physical"):
        return column[rows]
    if isinstance(column, Sequence):
        return [column[row] for row in rows.tolist()]
    in_pandas = getattr(getattr(column, "dtype", None), "storage", None) == "pyarrow"
    if _is_series(column):  # Selecting from its index would take most of the time.
        column = column.array
    if not in_pandas and as_arrow(column) is None:
        return column[rows]
    import pyarrow as pa

    arrow = pa.array(column) if in_pandas else column
    arrow = pa.chunked_array(getattr(arrow, "chunks", [arrow]), arrow.type)
    if arrow.num_chunks == 1 and selectable(arrow[:0]).type == arrow.type:
        return arrow.take(rows)
    # Arrow's `take` would first join all the chunks, or need them all converted.
    return pa.chunked_array([arrow.slice(row, 1).chunk(0) for row in rows.tolist()], arrow.type)


def column_names(frame: object) -> list[Any]:
    """Those of a frame of any library; none, if it is no frame."""
    return list(getattr(frame, "column_names", getattr(frame, "columns", ())))


def attribute_names(groups: object) -> list[Any]:
    """The keys of a mapping, or else `column_names`."""
    return list(groups) if isinstance(groups, _MAPPING) else column_names(groups)


def is_column(values: object) -> bool:
    """Whether `values` is an array of one axis, of any library."""
    return hasattr(values, "__array__") and len(getattr(values, "shape", [0])) == 1


# Polars and Arrow


def _from_polars(series: Any) -> np.ndarray:
    """Polars' conversion would drop a struct's field names, and a time's zone or last digits."""
    # Text is known by its first entry, as asking an Enum for its dtype would read all its labels.
    # Polars has many errors for a column that NumPy cannot hold, and those are read below.
    with suppress(Exception):
        if type((array := series.to_numpy())[0]) is str:
            return array
    dtype = series.dtype
    name = type(dtype).__name__
    if hasattr(dtype, "ext_storage"):
        return _from_extension(series.to_list())
    # Lists of floats stay NumPy's, as Python's floats would hide how narrow they are.
    if (dtype.is_nested() and "List(Float" not in str(dtype)) or name.endswith("Int128"):
        return as_objects(series.to_list())
    if getattr(dtype, "time_zone", None):
        return _with_nanoseconds(series.to_list(), np.asarray(series))
    if name == "Time":
        return _with_nanoseconds(series.to_list(), np.asarray(series.to_physical(), "m8[ns]"))
    return series.to_numpy()


def _from_arrow(array: ArrowArray) -> np.ndarray:
    """One entry a row, as a Python object wherever Arrow's own conversion would lose something."""
    if _suits_numpy(array):
        return np.asarray(array)
    import pyarrow as pa
    import pyarrow.compute as pc

    array = decoded(array)
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(array.to_pylist())
    if kind == pa.time64("ns"):
        coarse = array.cast("time64[us]", safe=False).to_pylist()
        return _with_nanoseconds(coarse, np.asarray(array.cast("int64")).astype("m8[ns]"))
    if isinstance(kind, pa.MapType):
        return as_objects(dict(pairs or ()) for pairs in array.to_pylist())
    listed = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if _suits_numpy(pc.list_flatten(array) if listed else array):
        return np.asarray(array)
    return as_objects(array.to_pylist())


def _suits_numpy(array: ArrowArray) -> bool:
    """Whether Arrow's conversion keeps all that the values mean.

    It would lose a time's zone, an extension's meaning, and the last digits of integers beside a
    null. Python's floats, on the other hand, would hide that narrow ones are exact only to 2**24.
    """
    import pyarrow as pa

    kind = array.type
    name = str(kind)
    if array.null_count:
        return name in ("halffloat", "float", "timestamp[ns]", "duration[ns]")
    simple = pa.types.is_primitive(kind) or name in ("string", "large_string")
    return simple and "tz=" not in name and "time64" not in name


def _from_extension(values: list[object]) -> np.ndarray:
    """An extension type's values. A struct, such as an interval, is one value and not weights."""
    return as_objects(map(struct_as_tuple, values))


def struct_as_tuple(value: Any) -> Any:
    """The fields of a struct, which reaches Python as a dict. Any other value stays as it is."""
    return tuple(value.values()) if type(value) is dict else value


def _with_nanoseconds(entries: list[object], times: np.ndarray) -> np.ndarray:
    """Python's times as an array, but with NumPy's `times` for those too fine for Python.

    NumPy has no time of day, so `times` holds one as the time since midnight.
    """
    array = as_objects(entries)
    for at in np.flatnonzero(times != times.astype(f"{times.dtype.char}8[us]")):
        array[at] = times[at]
    return array


def as_arrow(values: object) -> ArrowArray | None:
    """The Arrow array, chunked or not, that `values` is or holds; None if it is neither."""
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):  # This is pandas' ArrowDtype.
        import pyarrow as pa

        return pa.array(values)
    return values if hasattr(type(values), "to_pylist") and hasattr(values, "type") else None


def selectable(array: ArrowArray) -> ArrowArray:
    """`array` in a type that Arrow's `take` accepts: not run-end encoded, nor a view of text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(array.type, pa.RunEndEncodedType):
        array = pc.run_end_decode(array)
    # Arrow cannot join chunks whose dictionaries hold an extension type, such as UUIDs.
    if isinstance(array.type, pa.DictionaryType) and hasattr(array.type.value_type, "storage_type"):
        array = _without_dictionary(array)
    kind = _without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def decoded(array: ArrowArray) -> ArrowArray:
    """A chunked, `selectable` array that holds its values, and not indices into a dictionary."""
    return _without_dictionary(selectable(array))


def _without_dictionary(array: ArrowArray) -> ArrowArray:
    import pyarrow as pa

    chunks, kind = getattr(array, "chunks", [array]), array.type
    if isinstance(kind, pa.DictionaryType):
        chunks, kind = [chunk.dictionary_decode() for chunk in chunks], kind.value_type
    return pa.chunked_array(chunks, kind)


def _without_views(kind: ArrowType) -> ArrowType:
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType):
        storage = _without_views(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    # Arrow can select the rows of a list view, and its cast of one gives an invalid array.
    if "_view" not in str(kind) or isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return kind
    if isinstance(kind, pa.StructType):
        return pa.struct(field.with_type(_without_views(field.type)) for field in kind)
    if isinstance(kind, pa.MapType):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if isinstance(kind, pa.DictionaryType):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if hasattr(kind, "value_type"):
        return pa.large_list(_without_views(kind.value_type))
    return pa.large_string() if kind == "string_view" else pa.large_binary()


# pandas indexes. fairlp pairs items by position, which pandas' users may not expect.


def pandas_axes(values: Any, ndim: int | None = None) -> list[PandasIndex]:
    """A pandas object's indexes, from that of the items outward; None where there is none.

    Where Series are the rows of a list, the items have a list of indexes: one a row.
    """
    if hasattr(type(values), "iloc"):
        ndim = ndim or values.ndim + (values.ndim == 1 and is_nested(values.to_numpy()))
        return [None] * (ndim - values.ndim) + values.axes[::-1]
    if type(values) in (list, tuple) and values and ndim != 1 and hasattr(values[0], "__len__"):
        indexes = [row.index if hasattr(row, "iloc") else None for row in values]
        if any(index is not None for index in indexes):
            return [indexes, None]
    return []


def require_aligned(
    axes: Iterable[PandasIndex], others: Iterable[PandasIndex], first: str, second: str
) -> None:
    """Refuse two arguments, called `first` and `second`, that have one index in two orders."""
    for index, other in zip(axes, others, strict=False):
        if index is None or other is None or index is other:
            continue
        if list in (type(index), type(other)):
            left, right = (each if type(each) is list else repeat(each) for each in (index, other))
            require_aligned(left, right, first, second)
        elif not index.equals(other) and set(index) == set(other) and [*index] != [*other]:
            raise InputError(
                f"{first} and {second} have the same index in different orders. Put them in one "
                "order or, to pair them by position as they are, pass their .to_numpy()."
            )


def look_up(index: PandasIndex, ids: np.ndarray, name: str) -> np.ndarray:
    """The row of each id in a catalogue with this `index`, or else a number that is no row."""
    if not index.is_unique:
        raise InputError(f"{name} has an id twice in its index, so items cannot pick one")
    unsorted = index.name is None and index.dtype.kind in "iu" and not index.is_monotonic_increasing
    size = len(index)  # Two look-ups clear most indexes, and spare a pass over all of one.
    if (
        unsorted
        and size - 1 in index
        and size not in index
        and (index.min(), index.max()) == (0, size - 1)
    ):
        raise InputError(
            f"{name} has an unnamed index out of order, as sorting leaves it. If it holds the "
            "items' ids, pass .sort_index(). If the rows are in order of id, pass .to_numpy()."
        )
    # The default index needs no search.
    is_default = getattr(index, "step", 0) == 1 and index.start == 0
    return ids if is_default else index.get_indexer(ids)
