"""What a label is: when it is missing, and when two of them are one."""

import datetime
import enum
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fairlp.errors import InputError

_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ t]00:00(:00(\.0+)?)?(\+00:00)?")
_EXACT_BELOW: dict[type, int] = {np.float16: 2**11, np.float32: 2**24}


def as_label(value: Any, name: str = "a label") -> Hashable:
    """`value` as a plain Python label, or None if it is missing. `name` says where it was."""
    if type(value) is int:
        return value
    if type(value) is str:
        return value if value.strip() else None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else _as_time(value)
    if isinstance(value, float | np.floating):
        return _as_number(value, name)
    if isinstance(value, np.generic):
        value = value.item()
    elif hasattr(value, "detach"):  # a torch tensor, whose hash is its identity
        if value.ndim:
            raise TypeError("a tensor is no label")
        value = value.item()
    elif isinstance(value, enum.Enum) and isinstance(value, str | int):
        value = value.value
    elif hasattr(value, "as_py") and isinstance(value.as_py(), Hashable):  # an Arrow scalar
        value = value.as_py()
    if isinstance(value, str | bytes):
        return value if value.strip() else None
    if isinstance(value, float):
        return _as_number(value, name)
    if is_zoned(value):
        return value.astimezone(datetime.UTC)
    if isinstance(value, tuple):
        parts = tuple(as_label(part, name) for part in value)
        return None if None in parts else parts
    # NaT and Decimal's NaN differ from themselves; pandas' NA answers neither yes nor no.
    return value if (value == value) is True else None


def _as_number(value: Any, name: str) -> Hashable:
    """A whole float as an integer: a column of integers turns to floats once one is missing."""
    number = float(value)
    if not number.is_integer():
        return None if math.isnan(number) else number
    limit = _EXACT_BELOW.get(type(value), 2**53)
    if abs(number) >= limit:
        raise InputError(
            f"{name} holds ids as {np.result_type(value)}, which cannot tell apart those past "
            f"{limit:,}, such as {number:.0f}. Read it as integers or text; a join with missing "
            "rows turns integers into floats."
        )
    return int(number)


def is_zoned(value: Any) -> bool:
    """Whether `value` is a time in a zone other than UTC.

    Python compares two times in one zone by their clocks, so those of the hour that repeats in
    autumn are equal. Such times must go through `as_label` before they are compared or hashed.
    """
    return isinstance(value, datetime.datetime) and value.tzinfo not in (None, datetime.UTC)


def _as_time(value: Any) -> Hashable:
    """A NumPy time as Python's own, unless it is too fine or too far off for that."""
    if np.datetime_data(value.dtype)[0] == "ns" and value.astype(np.int64) % 1000 == 0:
        value = value.astype(f"{value.dtype.char}8[us]")
    plain = value.item()
    return plain if isinstance(plain, datetime.date | datetime.timedelta) else value


def sort_labels(labels: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Labels in an order that depends on nothing but the labels."""
    found: list[Any] = list(labels)
    try:
        return tuple(sorted(found))
    except TypeError:
        return tuple(sorted(found, key=repr))


def require_distinct(labels: Iterable[Hashable], name: str, form: Any = "NFKC") -> None:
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


def spelling(label: Hashable, form: Any = "NFKC") -> Hashable:
    """What is left of a label, in this Unicode `form`, without its case, outer spaces and type."""
    if isinstance(label, tuple):
        parts = tuple(spelling(part, form) for part in label)
        return parts if len(parts) != 1 else parts[0]
    if isinstance(label, float) and float(np.float32(label)) == label:
        label = float(str(np.float32(label)))  # a float32 column holds 0.1 as 0.10000000149
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = unicodedata.normalize(form, text).strip().casefold()
    return midnight[1] if (midnight := _MIDNIGHT.fullmatch(text)) else text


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
    require_distinct(cleaned, name, "NFC")  # who names both m2 and m² means two groups
    return {label: cleaned[label] for label in sort_labels(cleaned)}
