"""What a label is: when it is missing, when two of them are one, and how labels become codes."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from itertools import count
from typing import Any, Literal

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.sparse import renumber

INTEGERS = "bhilqBHI"  # the characters of the dtypes that int64 holds

_MIDNIGHT = re.compile(r"(?i)(\d{4}-\d\d-\d\d)[ t]00:00(:00(\.0+)?)?(\+00:00)?")
_EXACT_BELOW: dict[type, int] = {np.float16: 2**11, np.float32: 2**24}


def factorize(values: np.ndarray | list[Any], name: str) -> tuple[Any, np.ndarray]:
    """The distinct labels among `values`, in order; and each value's int32 code, its index there.

    This is the one encoder of groups and of ids. The labels are an int64 array if `values` is an
    array of integers, and otherwise a tuple. A missing value has the code ``len(labels)``. A
    TypeError means that some value is no label.
    """
    if isinstance(values, np.ndarray):
        if values.dtype.char in INTEGERS:
            return renumber(values)
        if values.dtype.kind in "bufmM":
            # NumPy's own scalars say how narrow a float is, and keep a time's nanoseconds.
            unique, inverse = np.unique(values, return_inverse=True)
            labels, codes = factorize(list(unique), name)
            return labels, codes[inverse]
        return factorize(values.tolist(), name)
    distinct = set(values)
    kinds = set(map(type, distinct))
    if kinds == {int} or (kinds == {str} and all(map(str.strip, distinct))):
        labels = sort_labels(distinct)
        code_of = positions(labels)
    elif any(map(is_zoned, distinct)):
        return factorize([as_label(value, name) for value in values], name)
    else:
        cleaned = {value: as_label(value, name) for value in distinct}
        labels = sort_labels(set(cleaned.values()) - {None})
        position = positions((*labels, None))
        code_of = {value: position[label] for value, label in cleaned.items()}
    return labels, np.fromiter(map(code_of.__getitem__, values), np.int32, len(values))


def positions(labels: Iterable[Hashable]) -> dict[Any, int]:
    """Each label's index among `labels`."""
    return dict(zip(labels, count()))


def sort_labels(labels: Iterable[Any]) -> tuple[Hashable, ...]:
    """Labels in an order that depends on nothing but the labels."""
    labels = list(labels)
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(sorted(labels, key=repr))


def as_label(value: Any, name: str = "a label") -> Hashable:
    """`value` as a plain Python label, or None if it is missing. `name` says where it was."""
    if type(value) not in (int, str):
        value = _as_plain(value, name)
    return None if isinstance(value, (str, bytes)) and not value.strip() else value


def _as_plain(value: Any, name: str) -> Hashable:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _as_time(value)
    if isinstance(value, float | np.floating):
        return _as_number(value, name)
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "detach"):  # This is a torch tensor, whose hash is its identity.
        if value.ndim:
            raise TypeError("a tensor is no label")
        return as_label(value.item(), name)
    if isinstance(value, Enum) and isinstance(value, str | int):
        return value.value
    if hasattr(value, "as_py") and isinstance(value.as_py(), Hashable):  # This is an Arrow scalar.
        return as_label(value.as_py(), name)
    if is_zoned(value):
        return value.astimezone(UTC)
    if isinstance(value, tuple):
        parts = tuple(as_label(part, name) for part in value)
        return None if None in parts else parts
    # NaT and Decimal's NaN differ from themselves, and pandas' NA answers neither yes nor no.
    return value if (value == value) is True else None


def _as_number(value: float | np.floating, name: str) -> Hashable:
    """A whole float as an integer: a column of integers turns to floats once one is missing."""
    number = float(value)
    if not number.is_integer():
        return None if np.isnan(number) else number
    limit = _EXACT_BELOW.get(type(value), 2**53)
    if abs(number) >= limit:
        raise InputError(
            f"{name} holds ids as {np.result_type(value)}, which cannot tell apart those past "
            f"{limit:,}, such as {number:.0f}. Read it as integers or text; a join with missing "
            "rows turns integers into floats."
        )
    return int(number)


def _as_time(value: Any) -> Hashable:
    """A NumPy time as Python's own, unless it is too fine or too far off for that."""
    if "[ns]" in value.dtype.name and value.astype(np.int64) % 1000 == 0:
        value = value.astype(f"{value.dtype.char}8[us]")
    plain = value.item()  # This is None for NaT, and an integer where Python has no such time.
    return plain if isinstance(plain, date | timedelta | None) else value


def is_zoned(value: object) -> bool:
    """Whether `value` is a time in a zone other than UTC.

    Python compares two times in one zone by their clocks, so those of the hour that repeats in
    autumn are equal. Such times must go through `as_label` before they are compared or hashed.
    """
    return isinstance(value, datetime) and value.tzinfo not in (None, UTC)


def spelling(label: Hashable, form: Literal["NFKC", "NFC"] | None = "NFKC") -> Hashable:
    """A label as text without outer spaces, so that its type makes no difference.

    Given a Unicode normal `form`, the text is put in that form and loses its case as well.
    """
    if isinstance(label, tuple):
        parts = tuple(spelling(part, form) for part in label)
        return parts if len(parts) != 1 else parts[0]
    if isinstance(label, float) and float(np.float32(label)) == label:
        label = float(str(np.float32(label)))  # A float32 column holds 0.1 as 0.10000000149.
    text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    if form:
        text = unicodedata.normalize(form, text).casefold()
    text = text.strip()
    return midnight[1] if (midnight := _MIDNIGHT.fullmatch(text)) else text


def require_distinct(
    labels: Iterable[Hashable], name: str, form: Literal["NFKC", "NFC"] = "NFKC"
) -> None:
    """Refuse two labels that are probably one: they differ only in case, outer spaces or type."""
    labels = tuple(labels)
    if set(map(type, labels)) == {int}:
        return
    seen: dict[Hashable, Hashable] = {}
    for label in labels:
        other = seen.setdefault(spelling(label, form), label)
        if other != label:
            raise InputError(
                f"{name}: {other!r} and {label!r} differ only in case, outer spaces or type. "
                "Spell them alike if they are one group, or rename one if they are two."
            )


def as_label_keys(mapping: Any, name: str) -> dict[Hashable, Any]:
    """A user's mapping by group, such as shares or populations, with clean and sorted keys."""
    if not hasattr(mapping, "items") or hasattr(mapping, "columns") or not len(mapping):
        raise InputError(
            f"{name} must map at least one group label to a value, not {mapping!r:.60}"
        )
    cleaned = {as_label(key, name): value for key, value in mapping.items()}
    if None in cleaned:
        raise InputError(f"{name} has a missing or blank label among its keys")
    if len(cleaned) < len(mapping):
        raise InputError(f"{name} has a label twice among its keys")
    require_distinct(cleaned, name, "NFC")  # Whoever names both m2 and m² means two groups.
    return {label: cleaned[label] for label in sort_labels(cleaned)}
