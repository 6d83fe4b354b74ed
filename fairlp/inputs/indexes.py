"""pandas indexes: fairlp pairs items by position, which their users may not expect."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.checks import is_nested


def pandas_axes(values: Any, ndim: int | None = None) -> list[Any]:
    """A pandas object's indexes, from that of the items outward; None where there is none.

    Where Series are the rows of a list, the items have a list of indexes: one a row.
    """
    if not hasattr(values, "iloc"):
        rows = type(values) in (list, tuple) and values and hasattr(values[0], "__len__")
        if not rows or ndim == 1 or not any(hasattr(t, "iloc") for t in set(map(type, values))):
            return []
        return [[row.index if hasattr(row, "iloc") else None for row in values], None]
    if ndim is None:
        ndim = values.ndim + (values.ndim == 1 and is_nested(values.to_numpy()))
    return [None] * (ndim - values.ndim) + values.axes[::-1]


def require_aligned(axes: Iterable[Any], others: Iterable[Any], first: str, second: str) -> None:
    """Refuse two arguments that have one index in two orders."""
    for index, other in zip(axes, others, strict=False):
        if index is None or other is None:
            continue
        if list in (type(index), type(other)):
            left, right = (each if type(each) is list else repeat(each) for each in (index, other))
            require_aligned(left, right, first, second)
        elif not index.equals(other) and set(index) == set(other) and [*index] != [*other]:
            raise InputError(
                f"{first} and {second} have the same index in different orders. Put them in one "
                "order or, to pair them by position as they are, pass their .to_numpy()."
            )


def _is_shuffled(index: Any) -> bool:
    """Whether `index` holds the positions of its own rows, out of order."""
    if index.dtype.kind not in "iu" or index.is_monotonic_increasing:
        return False
    return np.array_equal(np.sort(index), np.arange(len(index)))


def look_up(index: Any, ids: np.ndarray, name: str) -> np.ndarray:
    """The row of each id in a catalogue with this `index`, or -1."""
    if not index.is_unique:
        raise InputError(f"{name} has an id twice in its index, so items cannot pick one")
    if index.name is None and _is_shuffled(index):
        raise InputError(
            f"{name} has an unnamed index out of order, as sorting leaves it. If it holds the "
            "items' ids, pass .sort_index(). If the rows are in order of id, pass .to_numpy()."
        )
    return index.get_indexer(ids)
