"""The first small calls run as Python, so that a first answer waits for no compiler.

This is the ski-rental rule: interpret until that has cost about as much as the alternative, which
is to compile the kernel, or only to load it if it is in the cache.
"""

import functools
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from fairlp._jit import cache
from fairlp._jit.callgraph import Copies, Function
from fairlp.locks import Lock

TURN = Lock()
# The seconds that a process may spend interpreting, before a kernel is loaded or else compiled.
SECONDS_IF_CACHED, SECONDS = 0.1, 1.0
LARGE = 2**16  # work on more numbers than this would use up those seconds, so it compiles at once

_spent = 0.0  # by the calls that have ended
_running: tuple[Function, float]  # the kernel that is being interpreted, and when it began


def always_compile() -> None:
    """From now on, compile every kernel at its first call."""
    global _spent
    with TURN:
        _spent = np.inf


def attempt(function: Function, args: tuple[Any, ...]) -> Any:
    """The kernel's result, or NotImplemented, with its arguments as they were. Hold `TURN`."""
    global _spent, _running
    arrays = [value for value in _leaves(args) if isinstance(value, np.ndarray | np.void)]
    if sum(array.size for array in arrays) > LARGE:
        always_compile()
    _running = function, (began := time.perf_counter())
    if _is_late():
        return NotImplemented
    saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
    try:
        return _as_python(run(_COPIES.of(function), *args))
    except BaseException as error:
        for array, before in saved:
            np.asarray(array)[...] = before
        if not isinstance(error, Exception):
            raise  # Ctrl-C never leaves a compiled call half done either
        return NotImplemented  # out of time, or Python refuses what the machine allows: log(0)
    finally:
        _spent += time.perf_counter() - began


def run(function: Function, *args: Any) -> Any:
    """Run a kernel as Python, with the machine's arithmetic: x/0 is inf, and integers wrap."""
    with np.errstate(all="ignore"):
        return function(*(np.float64(each) if type(each) is float else each for each in args))


def _is_late() -> bool:
    function, began = _running
    spent = _spent + time.perf_counter() - began
    return spent > SECONDS or (spent > SECONDS_IF_CACHED and _is_cached(function))


def _timed_range(*bounds: int) -> Iterable[int]:
    """``range``, with an eye on the clock, since a few arguments can ask for long work."""
    if _is_late():
        raise TimeoutError
    steps = range(*bounds)
    if len(steps) <= 1024:
        return steps
    runs = (steps[at : at + 1024] for at in range(0, len(steps), 1024))
    return chain.from_iterable(_timed_range(run.start, run.stop, run.step) for run in runs)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for part in value:
            yield from _leaves(part)
    else:
        yield value


def _as_python(value: Any) -> Any:
    """A result with Python's numbers for NumPy's, as numba returns it."""
    if isinstance(value, tuple):
        return tuple(map(_as_python, value))
    return value.item() if isinstance(value, np.number | np.bool_) else value


_is_cached = functools.cache(cache.holds)
_COPIES = Copies(lambda _, copy: copy, range=_timed_range)
