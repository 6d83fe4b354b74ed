"""Checks on plain arguments. Each returns a clean value, or raises an error that names it."""

import math
import numbers
import os
import random
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs.arrow import arrow_to_numpy, as_arrow, extension_to_numpy, with_nanoseconds

# Leaves room to square and sum any input without overflow.
LARGEST = 1e100
FINITE = float(np.finfo(float).max)  # the bound on stored results, which may pass LARGEST

Rng = int | np.random.Generator | None

_FLOAT64 = np.dtype(np.float64)
_ENTROPY = random.Random()  # asking the system for each seed would take as long as a draw
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ENTROPY.seed)


def as_floats(values: ArrayLike, name: str, ndim: int | tuple[int, ...] = 1) -> np.ndarray:
    """A finite, contiguous float64 copy of `values`, with `ndim` axes."""
    array = _with_axes(as_numeric(values, name), name, ndim)
    if not _is_moderate(array):
        _require_finite(array, name)
    return array


def read_scores(
    values: ArrayLike, name: str, ndim: int | tuple[int, ...], absent: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """`as_floats` with -inf for each item that is no candidate; and which those are, if any.

    They are the `absent` ones, the masked ones, and those scored -inf or the lowest float.
    """
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.ndim == ndim:
        array = values.copy()
    else:
        array = _with_axes(as_numeric(values, name, -np.inf), name, ndim)
    if absent is not None:
        if absent.shape != array.shape:
            raise InputError(f"items has shape {absent.shape}, where {name} has {array.shape}")
        array[absent] = -np.inf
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


def _with_axes(array: np.ndarray, name: str, ndim: int | tuple[int, ...]) -> np.ndarray:
    if array.ndim != ndim and (isinstance(ndim, int) or array.ndim not in ndim):
        allowed = (ndim,) if isinstance(ndim, int) else ndim
        wanted = " or ".join(f"{axes}-dimensional" for axes in allowed)
        raise InputError(f"{name} must be {wanted}, but has shape {array.shape}")
    return array


def _is_moderate(array: np.ndarray) -> bool:
    """Whether every entry is far from the ends of the floats, in one pass if there are few."""
    if array.size <= 4096:  # the sum of squares is small only if every entry is, and NaN never is
        return bool(np.vdot(array, array) <= 1e76)
    return bool(array.min() >= -1e38 and array.max() <= 1e38)


def column_names(frame: Any) -> list[Any]:
    """Those of a frame of any library; none, if it is no frame."""
    return list(getattr(frame, "column_names", getattr(frame, "columns", ())))


def as_array(values: Any, nested: bool = False) -> np.ndarray:
    """``np.asarray``, for the containers that it misreads. A column of lists becomes rows, unless
    it is to stay `nested`."""
    if hasattr(values, "detach"):  # a torch tensor may carry gradients, and floats that NumPy lacks
        values = values.detach().cpu()
        known = str(values.dtype).endswith((".float16", ".float32"))
        return (values.double() if values.is_floating_point() and not known else values).numpy()
    if type(values) in (list, tuple) and values and hasattr(values[0], "detach"):
        values = list(map(as_array, values))
    if (arrow := as_arrow(values)) is not None:
        array = arrow_to_numpy(arrow)
    elif hasattr(values, "to_dummies") and hasattr(values, "dtype"):
        array = _polars_to_numpy(values)
    else:
        array = np.asarray(values)
    rounded = nested and array.dtype == np.float64 and hasattr(values, "to_list")
    if rounded and (abs(array) >= 2**53).any():  # a null has made floats of integer labels
        return np.fromiter(values.to_list(), object)
    return np.array(array.tolist()) if is_nested(array) and not nested else array


def _polars_to_numpy(series: Any) -> np.ndarray:
    """Polars' conversion would drop a struct's field names, and a time's zone or last digits."""
    dtype = series.dtype
    if str(dtype).startswith("List(Float"):  # Python's floats would hide how narrow these are
        return np.asarray(series)
    if hasattr(dtype, "ext_storage"):
        return extension_to_numpy(series.to_list())
    if dtype.is_nested():
        return np.fromiter(series.to_list(), object)
    array = np.asarray(series)
    if getattr(dtype, "time_zone", None):
        return with_nanoseconds(series.to_list(), array)
    if str(dtype) == "Time":
        return with_nanoseconds(series.to_list(), np.asarray(series.to_physical()).astype("m8[ns]"))
    return array


def is_nested(array: np.ndarray) -> bool:
    """Whether `array` is a column of lists, as from ``groupby(...).agg(list)``."""
    flat = array.dtype == object and array.ndim == 1 and len(array) > 0
    return flat and isinstance(array[0], list | np.ndarray)


def as_numeric(values: Any, name: str, masked: float = np.nan) -> np.ndarray:
    """A contiguous float64 copy of `values`, with `masked` for the entries that are."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values.copy()
    try:
        array = as_array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        advice = ". Pad shorter lists with -inf, or use rerank." if name == "scores" else ""
        raise InputError(
            f"{name} must be an array of numbers, in rows of one length{advice}"
        ) from error
    if array.dtype.kind not in "biuf":
        for position, value in enumerate(array.ravel().tolist()):
            if array.dtype.kind in "mM" or not isinstance(value, numbers.Real | Decimal | np.bool_):
                raise InputError(
                    f"{name} must hold numbers, but entry {position} is "
                    f"{value!r:.60} ({type(value).__name__})"
                )
    if array.dtype == np.float16 and masked == -np.inf:
        array = np.where(array == np.finfo(np.float16).min, masked, array)
    try:
        array = np.array(array.real, dtype=np.float64, order="C")
    except (OverflowError, ValueError) as error:
        raise InputError(f"{name} must hold finite numbers: {error}") from error
    if (mask := mask_of(values)) is not None:
        array[mask] = masked
    return array


def mask_of(values: Any) -> np.ndarray | None:
    """The mask of a masked array, or of rows among which there is one. `np.asarray` drops it."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.getmaskarray(values)
    rows = isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    if rows and np.iterable(values) and np.ma.MaskedArray in set(map(type, values)):
        return np.array(list(map(np.ma.getmaskarray, values)))
    return None


def _require_finite(array: np.ndarray, name: str) -> None:
    if array.min() >= -LARGEST and array.max() <= LARGEST:
        return
    if not np.isfinite(array).all():
        raise InputError(f"{name} has NaN or infinite values: {locate(~np.isfinite(array))}")
    raise InputError(f"{name} must lie within ±{LARGEST:g}: {locate(abs(array) > LARGEST)}")


def locate(found: np.ndarray) -> str:
    """How many entries are true, and the first few: ``2 of 9, first at 3, 5``."""
    places = np.transpose(np.unravel_index(np.flatnonzero(found)[:5], found.shape or (1,)))
    first = ", ".join(str(at[0] if len(at) == 1 else tuple(at)) for at in places.tolist())
    return f"{np.count_nonzero(found):,} of {found.size:,}, first at {first}"


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def as_number(
    value: Any, name: str, low: float = -LARGEST, high: float = LARGEST, *, open_low: bool = False
) -> float:
    """A number from `low` to `high`; `open_low` excludes `low` itself."""
    number = math.nan
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        try:
            number = float(value)
        except (OverflowError, ValueError):
            number = math.nan
    if not low <= number <= high or (open_low and number == low):
        interval = f"{'(' if open_low else '['}{low:g}, {high:g}]"
        raise InputError(f"{name} must be a number in {interval}, not {value!r}")
    return number


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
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
    return int(rng) % (2**63 - 25)
