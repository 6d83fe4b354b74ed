"""The `groups` argument, in every form that users hold it."""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from fairlp.errors import InputError, explained
from fairlp.inputs.attribute import Attribute, encode, encode_members, intersect
from fairlp.inputs.checks import LARGEST, as_numeric, refuse
from fairlp.inputs.containers import (
    PandasIndex,
    as_array,
    as_objects,
    attribute_names,
    column_names,
    is_column,
    is_nested,
    pandas_axes,
    require_aligned,
    struct_as_tuple,
    take_rows,
)
from fairlp.inputs.labels import as_label
from fairlp.inputs.lists import Layout
from fairlp.inputs.sparse import Members, renumber

On = Hashable | tuple[Hashable, ...] | None

_PLAIN, _ALL = (np.ndarray, list, dict), slice(None)


class Groups:
    """One attribute or several, each encoded for the candidates when it is first used.

    `groups` and `scores` are as the caller gave them. An attribute may already be an `Attribute`.
    Messages call the argument by `name`.
    """

    viewers: "Groups | None" = None  # the attributes of whole lists, where those are pooled

    def __init__(
        self, groups: Any, layout: Layout, scores: object = None, name: str = "groups"
    ) -> None:
        self.layout, self._given, self._name = layout, groups, name
        self._axes: dict[str, list[PandasIndex]] = {}  # the pandas indexes of each argument
        self._encoded: dict[On, Attribute] = {}
        self.numeric: dict[Hashable, np.ndarray] = {}  # the attributes that were read as `values`
        self._by_name = type(groups) is dict  # whether it has attributes by name, or is itself one
        if type(scores) is not np.ndarray:
            self._axes["scores"] = pandas_axes(scores, len(layout.shape))
        if (kind := type(groups)) not in _PLAIN:
            one_list = len(layout.shape) == 1
            # A frame beside a batch has a label for each score, unless its rows are items' ids.
            by_item = one_list or layout.catalogue or layout.sparse
            self._by_name = isinstance(groups, Mapping) or (by_item and hasattr(kind, "columns"))
            if one_list and hasattr(kind, "iloc"):
                self._axes["groups"] = [groups.index]

    def attribute(self, on: On, missing: str) -> Attribute:
        """The attribute that a constraint's `on` and `missing` options pick."""
        attribute = self._encode(on)
        if attribute.incomplete and missing == "raise":
            refuse(
                self.layout.places(attribute.unlabelled()),
                f"{self.title(on)} has missing labels",
                '. Fill them in, or pass missing="ignore" to the constraint to leave those '
                "outside every group.",
            )
        return attribute

    def values(self, on: Hashable) -> np.ndarray:
        """An attribute that has a number for each candidate."""
        if on not in self.numeric:
            self.numeric[on] = self._read_values(on)
        return self.numeric[on]

    def take(self, items: slice) -> dict[On, Attribute]:
        """The attributes that have been read, as the `groups` of a call on some candidates."""
        names = [on for on in self._encoded if type(on) is not tuple]
        # None picks the only attribute, which needs no second entry if it was also read by name.
        return {on: self._encode(on).take(items) for on in set(names) - {None} or names}

    def known(self, on: On, wanted: Collection[Hashable]) -> Collection[Hashable]:
        """The candidates' labels or, if those lack any of `wanted`, the labels of every item."""
        labels = set(self._encode(on).labels)
        if not labels.issuperset(wanted):
            with suppress(InputError):  # The label of an item that is no candidate may be anything.
                parts = [self._read(name, True) for name in (on if type(on) is tuple else [on])]
                if len({len(part.codes) for part in parts}) == 1:
                    labels.update(intersect(parts).labels)
        return labels

    def column(self, on: Hashable, option: str = "on") -> Any:
        """One attribute, as the caller gave it. This `option` of a constraint picked it."""
        given = self._given
        if on is None and not self._by_name:
            return given
        names = attribute_names(given)
        if on is None and len(names) == 1 + len(self.numeric):
            [on] = set(names).difference(self.numeric)
        elif on is None or on not in names:
            if not self._by_name:
                raise InputError(f"{option}={on!r} needs groups to map names to attributes")
            raise InputError(
                f"{option}={on!r} picks no attribute of {self._name}; give the constraint "
                f"{option}= one of {names[:20]}. If it maps ids to labels, pass it as "
                "a Series."
            )
        return given[on]

    def entries(
        self, column: Any, name: str, what: str = "label"
    ) -> tuple[Any, np.ndarray | slice]:
        """The entries of a `column` that are used, and the index of each candidate's among them.

        They are a list or a flat array. One list uses each of them once, and in order.
        """
        layout, kind = self.layout, type(column)
        flat = kind is list or (kind is np.ndarray and column.ndim == 1)
        if flat and layout.ids is None and layout.shape == (len(column),):
            return column, _ALL  # The usual request has nothing to select or align.
        by_id = layout.catalogue and len(layout.shape) == 1
        if by_id and (flat or isinstance(column, list | tuple | range) or is_column(column)):
            # The rows are taken before any is converted, so the catalogue's size costs nothing.
            index = None if flat or not hasattr(kind, "iloc") else column.index
            picked = take_rows(column, layout.select((len(column),), index, name, what)[0])
            return picked if flat else _as_labels(picked, layout, name), _ALL
        labels = _as_labels(column, layout, name)
        axes = pandas_axes(column, labels.ndim)
        self.require_aligned(axes, name)
        used, spread = layout.select(labels.shape, axes[0] if axes else None, name, what)
        return labels.ravel()[used], spread

    def require_aligned(self, axes: list[PandasIndex], name: str) -> None:
        """Refuse an argument whose pandas `axes` are an earlier one's in another order."""
        if len(axes) > self.layout.catalogue:  # A catalogue's one axis is looked up, not paired.
            for first, others in self._axes.items():
                require_aligned(others, axes, first, name)
            self._axes.setdefault(name, axes)

    def _encode(self, on: On) -> Attribute:
        if on not in self._encoded:
            self._encoded[on] = (
                intersect(list(map(self._encode, on))) if type(on) is tuple else self._read(on)
            )
        return self._encoded[on]

    def _read(self, on: Hashable, every_item: bool = False) -> Attribute:
        """One attribute, of the candidates or else of every item that has a label."""
        column, name, layout = self.column(on), self.title(on), self.layout
        if type(column) is Attribute:
            return column
        if type(column) is not Membership:
            if every_item:
                return encode_items(_as_labels(column, layout, name).ravel(), name, column)
            labels, spread = self.entries(column, name)
            attribute = encode_items(labels, name, column)
            return attribute if type(spread) is slice else attribute.spread(spread)
        self.require_aligned([column.index], name)
        layout = Layout(column.shape) if every_item else layout
        used, spread = layout.select(column.shape, column.index, name)
        attribute = column.attribute if type(used) is slice else column.attribute.take(used)
        return attribute.spread(spread)

    def _read_values(self, on: Hashable) -> np.ndarray:
        name = self.title(on)
        numbers, spread = self.entries(self.column(on, "value"), name, "number")
        values = as_numeric(numbers, name)[spread]
        if (wrong := ~(abs(values) <= LARGEST)).any():
            refuse(self.layout.places(wrong), f"{name} has missing or infinite values")
        return values

    def title(self, on: On) -> str:
        """What messages call an attribute."""
        return self._name if on is None else f"{self._name}[{on!r}]"


def _as_labels(values: Any, layout: Layout, name: str) -> np.ndarray:
    """An array with one entry an item: a label, or a collection of them."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), _boxed(values.data))
    if hasattr(values, "__array__"):
        array = as_array(values, nested=True)
        if not is_nested(array):
            return array
        values = array.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InputError(
            f"{name} must be a sequence with one label an item, or a Membership, not {values!r:.60}"
        )
    if len(layout.shape) == 2 and values and all(map(_is_row, values)):
        # These are a row of labels for each list, unless they fit only as a catalogue.
        lengths = set(map(len, values))
        by_id = layout.catalogue or layout.sparse
        if not by_id or (len(values), *lengths) == layout.shape:
            if by_id and layout.ids.max() < len(values):  # type: ignore[union-attr]
                raise InputError(
                    f"{name} could hold a label for each score, or several for each item of the "
                    "catalogue. Pass the former as an array, and the latter as Membership(rows)."
                )
            if len(lengths) > 1:
                raise InputError(
                    f"{name} must have rows of one length. If those are the labels of each "
                    "item, pass Membership(rows)."
                )
            return np.stack([_boxed(_as_labels(row, Layout(()), name)) for row in values])
    return as_objects(values)  # NumPy would turn [1, "a"] into text, and tuples into rows.


def _boxed(array: np.ndarray) -> np.ndarray:
    """An array of objects. Narrow floats stay NumPy's, whose type says how far they are exact."""
    if array.dtype.char in "ef":
        return as_objects(array.flat).reshape(array.shape)
    return array.astype(object)


def _is_row(value: object) -> bool:
    several = np.iterable(value) and hasattr(value, "__len__")
    return several and not isinstance(value, str | bytes | Set | Mapping)


class Membership:
    """Each item's weight in each group, to pass wherever labels go.

    With weight ``a_ig``, group g's measure is ``Σ a_ig·gain_i·e_i / Σ a_ig·merit_i``, and its share
    is ``Σ a_ig·e_i / Σ e_i``. An item with no positive weight has a missing label. One list also
    takes the lists, sets or mappings themselves; a batch needs this class to tell them from rows.

    Parameters
    ----------
    matrix
        Weights from 0 up, with a row an item and a column a group: an array, a SciPy sparse
        matrix or a data frame. For a batch, the rows are the catalogue that `items` picks from,
        or the n items of every list; or the array has shape (N, n, G). Or else, for each item, a
        list or set of labels, each of weight 1, or a mapping of label to weight.
    labels
        The columns' labels: by default a frame's column names, or else 0, 1, 2 and so on.
        Of a matrix with over 256 columns, only those that have an entry need be read.

    Examples
    --------
    >>> import fairlp as fl
    >>> gender = fl.Membership([[0.8, 0.2], [0.1, 0.9]], labels=["f", "m"])
    >>> fl.solve([0.9, 0.5], gender, k=1).exposure
    array([0.5, 0.5])
    """

    def __init__(self, matrix: Any, labels: Sequence[Hashable] | None = None) -> None:
        self.index = matrix.index if hasattr(matrix, "iloc") else None
        if names := column_names(matrix):
            labels = names if labels is None else labels
            matrix = np.column_stack([as_numeric(matrix[name], "matrix") for name in names])
        if hasattr(matrix, "tocsr") and matrix.ndim == 2:
            matrix = matrix.tocsr(copy=True)
            matrix.sum_duplicates()
            weights = Members(matrix.indptr, matrix.indices, as_numeric(matrix.data, "matrix"))
        elif labels is None and (rows := _as_rows(matrix)) is not None:
            self.shape: tuple[int, ...] = (len(rows),)
            self.attribute = _encode_collections(rows, "matrix", matrix)
            return
        else:
            matrix = as_numeric(matrix, "matrix")
            if matrix.ndim not in (2, 3) or not matrix.size:
                raise InputError(
                    f"matrix must have a row an item and a column a group, not shape {matrix.shape}"
                )
            weights = Members.of(matrix.reshape(-1, matrix.shape[-1]))
        self.shape = matrix.shape[:-1]
        entries = _name_columns(weights.group, labels, matrix.shape[-1])
        self.attribute = encode_members(np.diff(weights.first), entries, weights.weight, "matrix")

    def __repr__(self) -> str:
        return f"Membership({np.prod(self.shape):,} items, {len(self.attribute.labels):,} groups)"


def _name_columns(columns: np.ndarray, labels: Any, count: int) -> Attribute:
    """The label of each entry, from its column. A wide matrix's empty columns cost nothing."""
    if labels is None:
        return encode(columns)
    read, columns = renumber(columns) if count > 256 else (np.arange(count), columns)
    with suppress(TypeError):
        indexed = isinstance(labels, Sequence) or hasattr(labels, "__array__")
        given: Any = labels if indexed else list(labels)
        if not isinstance(labels, str | Set) and len(given) == count:
            picked = given.take(read) if hasattr(given, "take") else [given[int(c)] for c in read]
            attribute = encode(list(picked), "labels")
            if len(attribute.labels) == len(read):
                return attribute.spread(columns)
    raise InputError(f"labels must name each of the {count:,} columns once, not {labels!r:.60}")


def _as_rows(matrix: Any) -> Sequence[Any] | None:
    """Each item's labels; None if `matrix` is one of weights."""
    if not isinstance(matrix, list | tuple):
        array = as_array(matrix, nested=True)
        if array.ndim != 1 or array.dtype.kind not in "OU":
            return None
        matrix = array.tolist()
    if not (numbers := _numbers_of_grid(matrix)):
        return matrix
    if numbers <= {0, 1} or any(number % 1 for number in numbers):
        return None
    raise InputError(
        "matrix has rows of whole numbers, which could be weights or labels. Pass weights as a "
        "NumPy array, and labels as sets."
    )


def _numbers_of_grid(rows: Sequence[Any]) -> set[Any]:
    """The values in lists of one length, above 1, that hold only numbers; none for other rows."""
    if all(isinstance(row, list | np.ndarray) and len(row) == len(rows[0]) > 1 for row in rows):
        values = list(chain.from_iterable(rows))
        if all(isinstance(value, Real | np.bool_) for value in values):
            return set(values)
    return set()


def encode_items(items: np.ndarray | list[Any], name: str, source: object) -> Attribute:
    """The attribute of items that each have a label, a list or set of them, or their weights.

    pandas reads a map as a list of pairs. So pairs are weights if the `source` of the items is a
    column or an array, and labels like any other tuple if it is a Python sequence.
    """
    try:
        return encode(items, name)
    except TypeError:
        return _encode_collections(list(items), name, source)


def _encode_collections(items: Sequence[Any], name: str, source: object) -> Attribute:
    if _numbers_of_grid(items) in ({0}, {1}, {0, 1}):
        raise InputError(
            f"{name} has rows of 0 and 1. If they are weights in groups, pass Membership(rows). "
            "If they are labels, pass them as sets."
        )
    with explained(
        f"{name} must hold labels such as text or integers, or lists of them", TypeError
    ):
        rows, labels, given = _flatten(items, pairs=not isinstance(source, Sequence))
        entries = encode(labels, name)
    weights = None
    if given:
        weights = as_numeric([0 if w is None else w for w in given], f"the weights in {name}")
        if weights.ndim != 1:
            raise InputError(f"the weights in {name} must be numbers, not lists of them")
    return encode_members(np.fromiter(map(len, rows), int), entries, weights, name)


def _flatten(rows: Sequence[Any], pairs: bool) -> tuple[Sequence[Any], list[Any], Sequence[Any]]:
    """Each item as a collection; all their labels, end to end; and any weights that they give."""
    if not set(map(type, rows)) <= {list, set}:
        rows = list(map(_as_collection, rows))
    kinds = set(map(type, rows))
    if any(issubclass(kind, Mapping) for kind in kinds):
        rows = [row if isinstance(row, Mapping) else dict.fromkeys(row, 1) for row in rows]
        weights = [weight for row in rows for weight in row.values()]
        return rows, list(chain.from_iterable(rows)), weights
    entries = list(chain.from_iterable(rows))
    if pairs and kinds <= {list, np.ndarray}:
        fields = list(map(struct_as_tuple, entries))
        if all(map(_is_weighted, fields)):
            return rows, [label for label, _ in fields], [weight for _, weight in fields]
    return rows, entries, ()


def _as_collection(item: object) -> Any:
    """An item's labels. A lone tuple goes in a set, where it is not taken for a weight."""
    if isinstance(item, Mapping | list | Set | np.ndarray):
        return item
    return [] if as_label(item) is None else {item}


def _is_weighted(entry: Any) -> bool:
    """Whether `entry` is a pair of a label and its weight."""
    return type(entry) is tuple and len(entry) == 2 and isinstance(entry[1], Real | Decimal | None)
