"""Items that belong to several groups, or to each with some probability."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.attribute import Attribute, encode, encode_members, from_codes
from fairlp.inputs.checks import as_array, as_numeric, column_names
from fairlp.inputs.labels import as_label
from fairlp.inputs.members import Members, renumber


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

    def __init__(self, matrix: Any, labels: Sequence[Any] | None = None) -> None:
        self.index = matrix.index if hasattr(matrix, "iloc") else None
        if names := column_names(matrix):
            labels = names if labels is None else labels
            matrix = np.column_stack([as_numeric(matrix[name], "matrix") for name in names])
        if hasattr(matrix, "tocsr") and matrix.ndim == 2:
            stored = matrix.tocsr(copy=True)
            stored.sum_duplicates()
            shape = stored.shape
            weights = Members(stored.indptr, stored.indices, as_numeric(stored.data, "matrix"))
        elif labels is None and (rows := _as_rows(matrix)) is not None:
            self.shape: tuple[int, ...] = (len(rows),)
            self.attribute = encode_sets(rows, "matrix", matrix)
            return
        else:
            dense = as_numeric(matrix, "matrix")
            if dense.ndim not in (2, 3) or not dense.size:
                raise InputError(
                    f"matrix must have a row an item and a column a group, not shape {dense.shape}"
                )
            shape, weights = dense.shape, Members.of(dense.reshape(-1, dense.shape[-1]))
        self.shape = shape[:-1]
        entries = _name_columns(weights.group, labels, shape[-1])
        self.attribute = encode_members(np.diff(weights.first), entries, weights.weight, "matrix")

    def __repr__(self) -> str:
        return f"Membership({np.prod(self.shape):,} items, {len(self.attribute.labels):,} groups)"


def _name_columns(columns: np.ndarray, labels: Any, count: int) -> Attribute:
    """The label of each entry, from its column. A wide matrix's empty columns cost nothing."""
    if labels is None:
        return encode(columns)
    if count > max(256, len(columns)):
        read, columns = renumber(columns)
    else:
        read = np.arange(count)
    with suppress(TypeError):
        indexed = isinstance(labels, Sequence) or hasattr(labels, "__array__")
        given: Any = labels if indexed else list(labels)
        if not isinstance(labels, str | Set) and len(given) == count:
            picked = given.take(read) if hasattr(given, "take") else [given[int(c)] for c in read]
            names = [as_label(label, "labels") for label in picked]
            if len(set(names) - {None}) == len(read):
                return from_codes(names, columns, "matrix")
    raise InputError(f"labels must name each of the {count:,} columns once, not {labels!r:.60}")


def _as_rows(matrix: Any) -> list[Any] | None:
    """Each item's labels; None if `matrix` is one of weights."""
    if not isinstance(matrix, list | tuple):
        array = as_array(matrix, nested=True)
        if array.ndim != 1 or array.dtype.kind not in "OU":
            return None
        matrix = array.tolist()
    if not _is_grid(matrix):
        return list(matrix)
    values = set(chain.from_iterable(matrix))
    if values <= {0, 1} or any(value % 1 for value in values):
        return None
    raise InputError(
        "matrix has rows of whole numbers, which could be weights or labels. Pass weights as a "
        "NumPy array, and labels as sets."
    )


def _is_grid(rows: Sequence[Any]) -> bool:
    """Whether these are lists of one length, above 1, that hold nothing but numbers."""
    return (
        all(isinstance(row, list | np.ndarray) and len(row) == len(rows[0]) > 1 for row in rows)
        and all(isinstance(value, numbers.Real | np.bool_) for row in rows for value in row)
        and len(rows) > 0
    )


def encode_sets(items: Sequence[Any], name: str, source: Any) -> Attribute:
    """The attribute of items that each have a label, a list or set of them, or their weights.

    pandas reads a map as a list of pairs. So pairs are weights if the `source` of the items is a
    column or an array, and labels like any other tuple if it is a Python sequence.
    """
    if _is_grid(items) and set(chain.from_iterable(items)) <= {0, 1}:
        raise InputError(
            f"{name} has rows of 0 and 1. If they are weights in groups, pass Membership(rows). "
            "If they are labels, pass them as sets."
        )
    try:
        kinds = set(map(type, items))
        rows = items if kinds <= {list, set} or kinds == {dict} else list(map(_as_row, items))
        entries, given = _labels_and_weights(rows, not isinstance(source, Sequence))
        labels = encode(entries, name)
    except TypeError as error:
        raise InputError(
            f"{name} must hold labels such as text or integers, or lists of them: {error}"
        ) from error
    lengths, weights = np.fromiter(map(len, rows), np.int64, len(rows)), None
    if given is not None:
        given = [0 if weight is None else weight for weight in given]
        weights = as_numeric(given, f"the weights in {name}")
        if weights.ndim != 1:
            raise InputError(f"the weights in {name} must be numbers, not lists of them")
    return encode_members(lengths, labels, weights, name)


def _as_row(item: Any) -> Any:
    """An item's labels as a collection. A lone tuple goes in a set, where it is not a weight."""
    if isinstance(item, Mapping | list | Set | np.ndarray):
        return item
    return [] if as_label(item) is None else {item}


def _labels_and_weights(rows: Sequence[Any], pairs: bool) -> tuple[list[Any], list[Any] | None]:
    """The labels of all the rows, end to end; and their weights, if any row gives some."""
    kinds = set(map(type, rows))
    mappings = {kind for kind in kinds if issubclass(kind, Mapping)}
    if mappings:
        rows = [row if type(row) in mappings else dict.fromkeys(row, 1) for row in rows]
        return list(chain.from_iterable(rows)), [each for row in rows for each in row.values()]
    entries = list(chain.from_iterable(rows))
    # A pair is a tuple or, from a list of structs, a dict of two fields.
    if pairs and entries and kinds <= {list, np.ndarray} and all(map(_is_weighted, entries)):
        labels, weights = zip(*map(_fields, entries), strict=True)
        return list(labels), list(weights)
    return entries, None


def _fields(entry: Any) -> tuple[Any, ...]:
    return tuple(entry.values()) if type(entry) is dict else entry


def _is_weighted(entry: Any) -> bool:
    """Whether `entry` is a pair of a label and its weight."""
    pair = type(entry) in (tuple, dict) and len(entry) == 2
    return pair and isinstance(_fields(entry)[1], numbers.Real | Decimal | None)
