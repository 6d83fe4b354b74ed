"""Small calls run as Python, so that a first answer waits for no compiler."""

import copy
import math
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from fairlp._kernels.jit.twins import Twins
from fairlp.locks import Lock

TURN = Lock()
# Work on more numbers than this would use up the allowance, so it compiles at once.
LARGE = 2**16

_allowance = 1.0  # the seconds that this process may still spend uncompiled
_deadline = math.inf


def attempt(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The kernel's result, or NotImplemented, with its arguments as they were. Hold `TURN`."""
    global _allowance, _deadline
    if _allowance <= 0:
        return NotImplemented
    values = list(_leaves((*args, *keywords.values())))
    arrays = [value for value in values if isinstance(value, np.ndarray | np.void)]
    if sum(array.size for array in arrays) > LARGE:
        stop()
        return NotImplemented
    saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
    _deadline = time.perf_counter() + _allowance
    try:
        return _as_python(run(_TWINS.of(function), *args, **keywords))
    except BaseException as error:
        for array, before in saved:
            np.asarray(array)[...] = before
        if not isinstance(error, Exception):
            raise  # Ctrl-C never leaves a compiled call half done either
        return NotImplemented  # out of time, or Python refuses what the machine allows: log(0)
    finally:
        _allowance, _deadline = _deadline - time.perf_counter(), math.inf


def run(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Run a kernel as Python, with the machine's arithmetic: x/0 is inf, and integers wrap.

    It draws from a copy of any generator. The caller holds the original's lock, which cannot be
    taken twice before NumPy 2.4; and a call that fails then leaves the stream as it was.
    """
    copies = {id(rng): copy.deepcopy(rng) for rng in args if hasattr(rng, "bit_generator")}
    own = (np.float64(v) if type(v) is float else copies.get(id(v), v) for v in args)
    with np.errstate(all="ignore"):
        result = function(*own, **keywords)
    for rng in args:
        if id(rng) in copies:
            rng.bit_generator.state = copies[id(rng)].bit_generator.state
    return result


def stop() -> None:
    """Spend the whole allowance."""
    global _allowance
    with TURN:
        _allowance = 0.0


def _timed_range(*bounds: int) -> Iterable[int]:
    """``range``, with an eye on the clock, since a few arguments can ask for long work."""
    if time.perf_counter() > _deadline:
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
        return tuple.__new__(type(value), map(_as_python, value))
    return value.item() if isinstance(value, np.number | np.bool_) else value


_TWINS = Twins(lambda function, role: function, range=_timed_range)
