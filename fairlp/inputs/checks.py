"""Checks on plain arguments. Each returns a clean value, or raises an error that names it."""

import math
import os
import random
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs.containers import as_array, mask_of

LARGEST = 1e100  # This leaves room to square and sum any input without overflow.
FINITE = float(np.finfo(float).max)  # This bounds stored results, which may pass LARGEST.

Rng = int | np.random.Generator | None

_FLOAT64 = np.dtype(float)
_ENTROPY = random.Random()  # Asking the system for each seed would take as long as a draw.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ENTROPY.seed)


def locate(wrong: np.ndarray) -> str:
    """How many entries are true, and the first few: ``2 of 9, first at 3, 5``."""
    indices = np.argwhere(np.atleast_1d(wrong))[:5].tolist()
    first = ", ".join(str(tuple(index) if wrong.ndim > 1 else index[0]) for index in indices)
    return f"{np.count_nonzero(wrong):,} of {wrong.size:,}, first at {first}"


def and_more(count: int) -> str:
    """The end of a list in a message, if a positive `count` of its entries are left out."""
    return f" and {count:,} more" if count > 0 else ""


def least(array: np.ndarray) -> Any:
    """``array.min()``, as a Python number. On a short list this takes a quarter of the time."""
    return array.item(array.argmin())


def greatest(array: np.ndarray) -> Any:
    """``array.max()``, in the way of `least`."""
    return array.item(array.argmax())


def refuse(wrong: np.ndarray, fault: str, advice: str = "") -> None:
    """If any entry is `wrong`, raise an error that states the `fault` and locates it."""
    if np.count_nonzero(wrong):  # This is quicker than `any` on a short list.
        raise InputError(f"{fault}: {locate(wrong)}{advice}")


def require_type(value: object, kind: type | UnionType, fault: str) -> None:
    """Refuse a `value` of another `kind`. The `fault` says what it must be."""
    if not isinstance(value, kind):
        raise InputError(f"{fault}, not {value!r:.60}")


def require_at_most(count: int, limit: int, fact: str, advice: str = "") -> None:
    """Refuse a size that is past its `limit`. The `fact` states it, with ``{:,}`` for `count`."""
    if count > limit:
        raise InputError(f"{fact.format(count)}, and the limit is {limit:,}{advice}")


def set_fields(frozen: object, **values: object) -> None:
    """Replace fields of a frozen dataclass by their checked values, in its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def as_floats(values: ArrayLike, name: str, ndim: int | tuple[int, ...] = 1) -> np.ndarray:
    """A finite, contiguous float64 copy of `values`, with `ndim` axes."""
    array = as_numeric(values, name)
    _require_axes(array, name, ndim)
    _require_finite(array, name)
    return array


def read_scores(
    values: ArrayLike, name: str, ndim: int | tuple[int, ...], ids: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """`as_floats` with -inf for each item that is no candidate; and which those are, if any.

    They are those with `ids` of -1, the masked ones, and those scored -inf or the lowest float.
    """
    array = as_numeric(values, name, -np.inf)
    if array.ndim != ndim:
        _require_axes(array, name, ndim)
    if ids is not None:
        if ids.shape != array.shape:
            raise InputError(f"items has shape {ids.shape}, where {name} has {array.shape}")
        if least(ids) < 0:
            array[ids < 0] = -np.inf
    if _is_moderate(array):
        return array, None
    # This range has the lowest bfloat16, and the lowest float32 even when it has been through text.
    dropped = (array <= -FINITE) | ((array > -3.4028236e38) & (array < -3.3895e38))
    array[dropped] = 0.0
    _require_finite(array, name)
    array[dropped] = -np.inf
    return array, dropped if dropped.any() else None


def as_scores(values: ArrayLike, name: str, ndim: int | tuple[int, ...] = 1) -> np.ndarray:
    """The first result of `read_scores`."""
    return read_scores(values, name, ndim)[0]


def as_numeric(values: Any, name: str, masked: float = np.nan) -> np.ndarray:
    """A contiguous float64 copy of `values`, with `masked` for the entries that are."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return values.copy()
    try:
        array = as_array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        advice = ". Pad shorter lists with -inf, or use rerank." if name == "scores" else ""
        raise InputError(
            f"{name} must be an array of numbers, in rows of one length{advice}"
        ) from error
    if array.dtype.kind in "mM" and array.size:  # The loop below may see a time as an integer.
        raise InputError(f"{name} must hold numbers, not times ({array.dtype})")
    if array.dtype.kind not in "biuf":
        for position, value in enumerate(array.ravel().tolist()):
            if not isinstance(value, Real | Decimal | np.bool_):
                raise InputError(
                    f"{name} must hold numbers, but entry {position} is "
                    f"{value!r:.60} ({type(value).__name__})"
                )
    try:
        floats = array.real.astype(float, order="C")
    except (OverflowError, ValueError) as error:
        raise InputError(f"{name} must hold finite numbers: {error}") from error
    if array.dtype.char == "e" and masked < 0:
        floats[floats == -65504] = masked  # The lowest float16 marks a score as masked.
    if (mask := mask_of(values, array.ndim)) is not None:
        floats[mask] = masked
    return floats


def _require_axes(array: np.ndarray, name: str, ndim: int | tuple[int, ...]) -> None:
    allowed = ndim if isinstance(ndim, tuple) else (ndim,)
    if array.ndim not in allowed:
        wanted = " or ".join(map("{}-dimensional".format, allowed))
        raise InputError(f"{name} must be {wanted}, but has shape {array.shape}")


def _is_moderate(array: np.ndarray) -> np.bool_:
    """Whether every entry is within ±1e38, and so no NaN, nor the lowest float32."""
    # A sum of squares takes one pass, but BLAS would start threads for a long one.
    if array.size <= 4096:
        return np.vdot(array, array) <= 1e76
    return array.min() >= -1e38 and array.max() <= 1e38


def _require_finite(array: np.ndarray, name: str) -> None:
    if not _is_moderate(array):
        refuse(~np.isfinite(array), f"{name} has NaN or infinite values")
        refuse(abs(array) > LARGEST, f"{name} must lie within ±{LARGEST:g}")


def as_count(value: object, name: str, low: int = 1) -> int:
    """A whole number, `low` or more."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < low:
        raise InputError(f"{name} must be an integer of at least {low}, not {value!r}")
    return int(value)


def as_number(
    value: object,
    name: str,
    low: float = -LARGEST,
    high: float = LARGEST,
    *,
    open_low: bool = False,
) -> float:
    """A number from `low` to `high`; `open_low` excludes `low` itself."""
    number = value if type(value) is float else math.nan
    if number is not value and isinstance(value, Real | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError, ValueError):
            number = float(value)
    if not low <= number <= high or (open_low and number == low):
        raise InputError(
            f"{name} must be a number in {'(' if open_low else '['}{low:g}, {high:g}], "
            f"not {value!r}"
        )
    return number


def as_choice(value: object, name: str, choices: Collection[str]) -> str:
    """One of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def as_generator(rng: Rng) -> np.random.Generator:
    """A NumPy generator from a seed, a generator, or None for fresh entropy."""
    return rng if isinstance(rng, np.random.Generator) else np.random.default_rng(as_seed(rng))


def as_seed(rng: Rng) -> int:
    """63 bits that seed a kernel; far cheaper than building a generator."""
    if rng is None:
        return _ENTROPY.getrandbits(63)
    if isinstance(rng, np.random.Generator):
        return int(rng.random() * 2**63)
    if isinstance(rng, bool) or not isinstance(rng, int | np.integer) or rng < 0:
        raise InputError(f"rng must be a seed of 0 or more, a NumPy Generator or None, not {rng!r}")
    return int(rng) % (2**63 - 25)  # The modulus is prime, so every bit of a long seed counts.
