"""Group labels, as users hold them, turned into integer codes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp.errors import InputError
from fairlp.model.inputs import as_array, is_nested, locate
from fairlp.model.labels import as_label, require_distinct, sort_labels

On = Hashable | tuple[Hashable, ...] | None


class Attribute(NamedTuple):
    """One label an item: item i has ``labels[codes[i]]``.

    The code ``len(labels)`` marks a missing label. Labels are plain Python values in sorted
    order, so that the order of the rows leaves no trace.
    """

    labels: tuple[Hashable, ...]
    codes: np.ndarray  # int32, flat
    incomplete: bool  # whether any label is missing


class Groups:
    """The `groups` argument: one attribute or several, each encoded when first used.

    `shape` is that of the `scores`, which are as the caller gave them. An attribute may already
    be an `Attribute`.
    """

    def __init__(self, groups: Any, shape: tuple[int, ...], scores: Any = None) -> None:
        self.shape = shape
        self._axes = _pandas_axes(scores)
        self._encoded: dict[On, Attribute] = {}
        self._columns: Mapping[Hashable, Any] | None = None
        self._only = groups
        if type(groups) is np.ndarray:
            return
        if isinstance(groups, Mapping):
            self._columns = groups
        elif len(shape) == 1 and hasattr(groups, "columns"):
            names = getattr(groups, "column_names", groups.columns)
            self._columns = {name: groups[name] for name in names}

    def attribute(self, on: On, missing: str) -> Attribute:
        """The attribute that a constraint's `on` and `missing` options pick."""
        attribute = self._encode(on)
        if attribute.incomplete and missing == "raise":
            absent = (attribute.codes == len(attribute.labels)).reshape(self.shape)
            raise InputError(
                f"{_title(on)} has missing labels: {locate(absent)}. Label those items, or pass "
                'missing="ignore" to the constraint to rank them outside every group.'
            )
        return attribute

    def _encode(self, on: On) -> Attribute:
        if on not in self._encoded:
            if isinstance(on, tuple):
                self._encoded[on] = intersect([self._encode(name) for name in on])
            else:
                column = self._column(on)
                if self._axes:
                    _require_aligned(self._axes, _pandas_axes(column), _title(on))
                self._encoded[on] = encode(column, self.shape, _title(on))
        return self._encoded[on]

    def _column(self, on: Hashable) -> Any:
        if self._columns is None:
            if on is not None:
                raise InputError(f"on={on!r} needs groups to map attribute names to labels")
            return self._only
        if on is None and len(self._columns) == 1:
            return next(iter(self._columns.values()))
        if on is None or on not in self._columns:
            raise InputError(
                f"on={on!r} picks no attribute of groups; give the constraint on= one of "
                f"{list(self._columns)}"
            )
        return self._columns[on]


def _pandas_axes(values: Any) -> list[Any]:
    """A pandas object's indexes, from that of the items outward; None where there is none."""
    if not hasattr(values, "iloc"):
        return []
    nested = values.ndim == 1 and values.dtype == object and is_nested(values.to_numpy())
    return [None] * nested + values.axes[::-1]


def _require_aligned(axes: list[Any], others: list[Any], name: str) -> None:
    """Items pair by position, which pandas users do not expect of a reordered index."""
    for index, other in zip(axes, others, strict=False):
        if index is None or other is None or index.equals(other):
            continue
        if set(index) == set(other) and index.tolist() != other.tolist():
            raise InputError(
                f"scores and {name} have the same index in different orders. Put them in one "
                "order or, to pair them by position as they are, pass scores.to_numpy()."
            )


def _title(on: On) -> str:
    return "groups" if on is None else f"groups[{on!r}]"


def encode(values: Any, shape: tuple[int, ...], name: str = "groups") -> Attribute:
    """Encode the labels of scores of this `shape`; one row of labels serves every list."""
    if isinstance(values, Attribute):
        return values
    array = _as_array(values, len(shape), name)
    if array.shape != shape and array.shape != shape[-1:]:
        raise InputError(
            f"{name} must hold one label an item, but has shape {array.shape} where the scores "
            f"have {shape}"
        )
    attribute = _encode_flat(array.ravel(), name)
    if array.shape != shape:
        return attribute._replace(codes=np.tile(attribute.codes, shape[0]))
    return attribute


def _as_array(values: Any, ndim: int, name: str) -> np.ndarray:
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    if hasattr(values, "__array__"):
        array = as_array(values)
        if not is_nested(array):
            return array
        values = array.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InputError(f"{name} must be a sequence with one label an item, not {values!r:.60}")
    # Through objects, because NumPy would turn [1, "a"] into text and tuples into rows.
    if (
        ndim == 2
        and len(values)
        and np.iterable(values[0])
        and not isinstance(values[0], str | bytes)
    ):
        rows = [_as_array(row, 1, name).astype(object) for row in values]
        if len({row.shape for row in rows}) > 1:
            raise InputError(f"{name} must have rows of one length")
        return np.stack(rows)
    return np.fromiter(values, object, len(values))


def _encode_flat(values: np.ndarray, name: str) -> Attribute:
    if values.dtype.kind in "iu" and values.dtype != np.uint64:
        integers = (
            np.require(values, np.int64, ["C", "W"])
            if values.dtype != np.int64 or not values.flags.writeable
            else values
        )
        codes = np.empty(len(values), np.int32)
        found = _kernels.labels.encode_integers(integers, codes)
        if len(found):
            return Attribute(tuple(found.tolist()), codes, False)
    if values.dtype.kind in "biufmM":
        distinct, ranks = np.unique(values, return_inverse=True)
        return from_codes(list(distinct), ranks, name)
    items = values.tolist()
    try:
        position = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise InputError(f"{name} must hold labels such as text or integers: {error}") from error
    codes = np.fromiter(map(position.__getitem__, items), np.int32, len(items))
    return from_codes(list(position), codes, name)


def from_codes(values: Sequence[Any], codes: np.ndarray, name: str = "groups") -> Attribute:
    """The attribute in which item i has the label ``values[codes[i]]``."""
    cleaned = [as_label(value) for value in values]
    labels = sort_labels({label for label in cleaned if label is not None})
    require_distinct(labels, name)
    position = {label: code for code, label in enumerate(labels)}
    recode = np.array([position.get(label, len(labels)) for label in cleaned], np.int32)
    return Attribute(labels, recode[codes], None in cleaned)


def intersect(attributes: Sequence[Attribute]) -> Attribute:
    """A group for each combination of labels that occurs; its label is their tuple."""
    labels: list[Any] = [()]
    codes = np.zeros(len(attributes[0].codes), np.int64)
    for attribute in attributes:
        parts = (*attribute.labels, None)
        pairs, codes = np.unique(codes * len(parts) + attribute.codes, return_inverse=True)
        labels = [(*labels[p // len(parts)], parts[p % len(parts)]) for p in pairs.tolist()]
    return from_codes(labels, codes)


def recode(attribute: Attribute, keys: Sequence[Hashable], name: str) -> np.ndarray:
    """Each item's position in `keys`, or ``len(keys)`` if its label is not among them."""
    require_distinct((*attribute.labels, *keys), f"the labels in groups and the keys of {name}")
    position = {key: code for code, key in enumerate(keys)}
    table = [position.get(label, len(keys)) for label in (*attribute.labels, None)]
    return np.array(table, np.int32)[attribute.codes]
