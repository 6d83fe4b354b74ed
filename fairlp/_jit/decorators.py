"""The decorators that mark a function as a kernel, or as a part of one."""

import functools
import os
from typing import Any, cast

from fairlp._jit import interpreter
from fairlp._jit.callgraph import Copies, F, Function, mark
from fairlp.locks import IMPORTING

_DISABLED = os.getenv("NUMBA_DISABLE_JIT", "0") not in ("", "0")


def kernel(function: F) -> F:
    """Compile `function` when that pays, without the GIL, and cache it where possible.

    The first small calls run as Python, so it must give the same bits either way: add in loops, as
    `np.sum` adds in pairs; take `math.exp`, as NumPy has its own; and write a whole power as a
    product, as numba does.

    Neither it nor its steps may have a comprehension, a closure or a `with`.

    It must not return a named tuple: numba crashes if Ctrl-C comes while it looks up the class.
    """

    run: Function = functools.partial(interpreter.run, function)

    def first_calls(*args: Any) -> Any:
        nonlocal run
        # Calls take turns here, so none undoes its writes while another runs compiled.
        with interpreter.TURN:
            if run is first_calls:
                result = interpreter.attempt(call, args)
                if result is not NotImplemented:
                    return result
                with IMPORTING:
                    run = compiled().of(call)
        return run(*args)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return run(*args)
        except SystemError as error:
            # Numba calls Python to return an array, so a signal that came during the kernel is
            # handled there. Numba carries on, and Python wraps the handler's exception in this.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    if not _DISABLED:
        run = first_calls
    return cast(F, mark(call, "kernel"))


def step(function: F) -> F:
    """Compile a part of a kernel that allocates nothing.

    Such a function needs no reference counts, which otherwise dominate short calls, and no
    wrapper for Python, which is slow to compile. So only another step may take an array from it.
    Called from Python, it runs as Python.
    """
    return mark(function, "step")


def routine(function: F) -> F:
    """Compile a `step` that may allocate, and so pays for reference counts."""
    return mark(function, "routine")


def apart(function: F) -> F:
    """Compile a large `step` separately, when it is first called. It must return an int.

    Its callers share that one copy, and a kernel that never reaches it does not wait for it.
    """
    return mark(function, "apart")


def inline(function: F) -> F:
    """Paste a small part into each of its callers, with which it may then allocate."""
    return mark(function, "inline")


@functools.cache
def compiled() -> Copies:
    """The compiled form of every marked function. This imports numba."""
    try:
        from fairlp._jit.tuned import compile_lazily
    except (ImportError, AttributeError):  # this numba lacks a private part that `tuned` uses
        return Copies(_plain_njit)
    return Copies(compile_lazily)


def _plain_njit(function: Function, copy: Function) -> Function:
    """This is slower to compile, and has no cache, as numba's own would miss a change to a step."""
    import numba

    return numba.njit(copy, nogil=True, error_model="numpy")
