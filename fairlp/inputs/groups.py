"""The `groups` argument, as users hold it."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.attribute import Attribute, encode, intersect
from fairlp.inputs.checks import as_array, column_names, is_nested, locate
from fairlp.inputs.indexes import pandas_axes, require_aligned
from fairlp.inputs.layout import Layout
from fairlp.inputs.membership import Membership, encode_sets

On = Hashable | tuple[Hashable, ...] | None


class Groups:
    """One attribute or several, each encoded for the candidates when it is first used.

    `scores` are as the caller gave them. An attribute may already be an `Attribute`.
    """

    def __init__(self, groups: Any, layout: Layout, scores: Any = None) -> None:
        self.layout = layout
        self._axes = {} if type(scores) is np.ndarray else {"scores": pandas_axes(scores)}
        self._encoded: dict[On, Attribute] = {}
        self._columns: Mapping[Hashable, Any] | None = None
        self._only = groups
        if type(groups) in (np.ndarray, list):
            return
        if hasattr(groups, "iloc") and len(layout.shape) == 1:
            self._axes["groups"] = [groups.index]
        if isinstance(groups, Mapping):
            self._columns = groups
        elif hasattr(groups, "columns") and (
            len(layout.shape) == 1 or layout.catalogue or layout.sparse
        ):
            self._columns = {name: groups[name] for name in column_names(groups)}

    def attribute(self, on: On, missing: str) -> Attribute:
        """The attribute that a constraint's `on` and `missing` options pick."""
        attribute = self._encode(on)
        if attribute.incomplete and missing == "raise":
            absent = self.layout.places(attribute.unlabelled())
            raise InputError(
                f"{_title(on)} has missing labels: {locate(absent)}. Label those items, or pass "
                'missing="ignore" to the constraint to rank them outside every group.'
            )
        return attribute

    def known(self, on: On, wanted: Collection[Hashable]) -> Collection[Hashable]:
        """The candidates' labels or, if those lack any of `wanted`, the labels of every item."""
        labels = set(self._encode(on).labels)
        if self.layout.ids is not None and not labels.issuperset(wanted):
            with suppress(InputError):  # the label of an item that is no candidate may be anything
                parts = [self._read(name, True) for name in (on if type(on) is tuple else [on])]
                if len({len(part.codes) for part in parts}) == 1:
                    labels.update((intersect(parts) if type(on) is tuple else parts[0]).labels)
        return labels

    def require_aligned(self, axes: list[Any], name: str) -> None:
        """Refuse an argument whose pandas `axes` are an earlier one's in another order."""
        if len(axes) > self.layout.catalogue:  # a catalogue's one axis is looked up, not paired
            for first, others in self._axes.items():
                require_aligned(others, axes, first, name)
            self._axes.setdefault(name, axes)

    def _encode(self, on: On) -> Attribute:
        found = self._encoded.get(on)
        if found is None:
            found = (
                intersect([self._encode(o) for o in on]) if type(on) is tuple else self._read(on)
            )
            self._encoded[on] = found
        return found

    def _read(self, on: Hashable, every_item: bool = False) -> Attribute:
        column, name, layout = self.column(on), _title(on), self.layout
        if type(column) is Attribute:
            return column
        flat = type(column) is list or (type(column) is np.ndarray and column.ndim == 1)
        if flat and layout.ids is None and layout.shape == (len(column),):
            return _encode_items(column, name, column)
        values = column if type(column) is Membership else _as_array(column, layout, name)
        ndim = len(values.shape)
        axes = [column.index] if type(column) is Membership else pandas_axes(column, ndim)
        self.require_aligned(axes, name)
        if every_item:
            layout = Layout(values.shape)
        used, spread = layout.select(values.shape, axes[0] if axes else None, name)
        if isinstance(values, Membership):
            found = values.attribute if type(used) is slice else values.attribute.take(used)
        else:
            found = _encode_items(values.ravel()[used], name, column)
        return Attribute(found.labels, spread(found.codes), found.incomplete, found.members)

    def column(self, on: Hashable) -> Any:
        """One attribute, as the caller gave it."""
        if self._columns is None:
            if on is None:
                return self._only
            if on not in column_names(self._only):
                raise InputError(f"on={on!r} needs groups to map attribute names to labels")
            return self._only[on]
        if on is None and len(self._columns) == 1:
            return next(iter(self._columns.values()))
        if on is None or on not in self._columns:
            raise InputError(
                f"on={on!r} picks no attribute of groups; give the constraint on= one of "
                f"{list(islice(self._columns, 20))}. If it maps ids to labels, pass it as a Series."
            )
        return self._columns[on]


def _encode_items(values: np.ndarray | list[Any], name: str, source: Any) -> Attribute:
    try:
        return encode(values, name)
    except TypeError:
        return encode_sets(list(values), name, source)


def _title(on: On) -> str:
    return "groups" if on is None else f"groups[{on!r}]"


def _as_array(values: Any, layout: Layout, name: str) -> np.ndarray:
    """An array with one entry an item: a label, or a collection of them."""
    if type(values) is np.ndarray and (len(layout.shape) == 1 or not is_nested(values)):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), _as_objects(values.data))
    if hasattr(values, "__array__"):
        array = as_array(values, nested=True)
        if not is_nested(array):
            return array
        values = array.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InputError(
            f"{name} must be a sequence with one label an item, or a Membership, not {values!r:.60}"
        )
    # Through objects, because NumPy would turn [1, "a"] into text and tuples into rows.
    if len(layout.shape) == 2 and len(values) and all(map(_is_row, values)):
        lengths = set(map(len, values))
        by_id = layout.catalogue or layout.sparse
        if not by_id or (len(values), *lengths) == layout.shape:
            if by_id and layout.ids is not None and layout.ids.max() < len(values):
                raise InputError(
                    f"{name} could hold a label for each score, or several for each item of the "
                    "catalogue. Pass the former as an array, and the latter as Membership(rows)."
                )
            if len(lengths) > 1:
                raise InputError(
                    f"{name} must have rows of one length. If those are the labels of each "
                    "item, pass Membership(rows)."
                )
            one = Layout(layout.shape[1:])
            return np.stack([_as_objects(_as_array(row, one, name)) for row in values])
    return np.fromiter(values, object, len(values))


def _as_objects(array: np.ndarray) -> np.ndarray:
    """Floats stay NumPy's own, whose type says up to where they are exact."""
    if array.dtype in (np.float16, np.float32):
        return np.fromiter(array.flat, object).reshape(array.shape)
    return array.astype(object)


def _is_row(value: Any) -> bool:
    several = np.iterable(value) and hasattr(value, "__len__")
    return several and not isinstance(value, str | bytes | Set | Mapping)
