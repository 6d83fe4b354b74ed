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


def as_label(value: Any) -> Hashable:
    """`value` as a plain Python label, or None if it is missing."""
    if type(value) is int:
        return value
    if type(value) is str:
        return value if value.strip() else None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else _as_time(value)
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
    if isinstance(value, float):  # a column of integers turns to floats once one is missing
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, tuple):
        parts = tuple(map(as_label, value))
        return None if None in parts else parts
    # NaT and Decimal's NaN differ from themselves; pandas' NA answers neither yes nor no.
    return value if (value == value) is True else None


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
    cleaned = {as_label(key): value for key, value in mapping.items()}
    if None in cleaned:
        raise InputError(f"{name} has a missing or blank label among its keys")
    if len(cleaned) < len(mapping):
        raise InputError(f"{name} has a label twice among its keys")
    require_distinct(cleaned, name, "NFC")  # who names both m2 and m² means two groups
    return {label: cleaned[label] for label in sort_labels(cleaned)}
