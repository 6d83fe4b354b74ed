"""Words for the kernels' arrays and numbers, and the few loops that they all need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fairlp._jit.decorators import step

Array = np.ndarray
Record = Any  # one entry of an array of `record`s, whose fields no type checker can know

# An index that is known not to be negative, which spares the test for one.
unsigned: Callable[[Any], Any] = np.uint32
# Any integer as the usual kind, so that a step is compiled for that one alone.
signed: Callable[[Any], Any] = np.int64


@step
def square(x: float) -> float:
    """For ``x**2``, which Python leaves to C's `pow`, so that its last bit is not numba's."""
    return x * x


@step
def segment(starts: Array, at: int) -> slice:
    """Where segment `at` is, among segments that are laid end to end and begin at `starts`."""
    return slice(starts[at], starts[at + 1])


@step
def segment_range(starts: Array, at: int) -> range:
    """The indices of that `segment`, which are `unsigned`."""
    return range(unsigned(starts[at]), unsigned(starts[at + 1]))


@step
def copy_into(target: Array, source: Array) -> None:
    """Copy the entries that both have. Numba's own assignment to a slice may allocate."""
    for j in range(min(len(target), len(source))):
        target[j] = source[j]


@step
def add_scaled(target: Array, factor: float, source: Array) -> None:
    """``target += factor·source``, where `source` may be the longer."""
    for j in range(len(target)):
        target[j] += factor * source[j]


def record(flags: str, integers: str, reals: str) -> np.dtype:
    """A type whose fields, named in these words, read as attributes even when run uncompiled."""
    kinds = {"?": flags, "i8": integers, "f8": reals}
    fields = [(name, kind) for kind, names in kinds.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(fields, align=True)))
