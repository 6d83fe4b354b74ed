"""How a Python function becomes a kernel. Importing this does not load numba."""

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from fairlp._kernels.jit import cache, interpreter
from fairlp._kernels.jit.checksums import checksum
from fairlp._kernels.jit.twins import is_kernel_module, mark
from fairlp.locks import IMPORTING

F = TypeVar("F", bound=Callable[..., Any])

_DISABLED = os.getenv("NUMBA_DISABLE_JIT", "0") not in ("", "0")


def kernel(function: F) -> F:
    """Compile `function` when that pays, without the GIL, and cache it where possible.

    While it is not in the cache, small calls run as Python. So it must give the same bits either
    way: add in loops, as `np.sum` adds in pairs; take `math.exp`, as NumPy has its own; and write
    a whole power as a product, as numba does.

    It must not return a named tuple: numba crashes if Ctrl-C comes while it looks up the class.
    """
    if _DISABLED:
        return cast(F, functools.wraps(function)(functools.partial(interpreter.run, function)))
    return cast(F, mark(_Pending(function), function, "kernel"))


def step(function: F) -> F:
    """Compile a part of a kernel: it allocates nothing, and only other kernels call it.

    Such a function needs no reference counts, which otherwise dominate short calls, and no
    wrapper for Python, which is slow to compile. So only another step may take an array from it.
    """
    return _part(function, "step")


def routine(function: F) -> F:
    """Compile a `step` that may allocate, and so pays for reference counts."""
    return _part(function, "routine")


def apart(function: F) -> F:
    """Compile a large `step` that returns an int once for all its callers, when one gets there."""
    return _part(function, "apart")


def inline(function: F) -> F:
    """Paste a part into its one caller, with which it may then allocate."""
    return _part(function, "inline")


def always_compile() -> None:
    """From now on, compile every kernel at its first call."""
    interpreter.stop()


def _part(function: F, role: str) -> F:
    checksum(function.__module__)  # now, while the file holds what was imported
    return mark(function, function, role)


def _interruptible(dispatcher: Any) -> Any:
    """`dispatcher`, but one from which Ctrl-C comes out as itself.

    numba calls Python to return an array, so a signal that came while the kernel ran is handled
    there. numba carries on, and Python reports a SystemError caused by the handler's exception.
    """

    @functools.wraps(dispatcher, updated=())
    def call(*args: Any) -> Any:
        try:
            return dispatcher(*args)
        except SystemError as error:
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    return call


class _Pending:
    """Stands for a kernel until it is compiled, and then gives its name to the dispatcher."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function)
        self._entry = cache.entry(function)
        self._cached: bool | None = None
        self._compiled: Any = None

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._compiled is None:
            # Calls take turns here, so none undoes its writes while another runs compiled.
            with interpreter.TURN:
                if self._cached is None:
                    self._cached = cache.holds(self._entry)
                if not (self._cached or self._compiled):
                    result = interpreter.attempt(self, args, keywords)
                    if result is not NotImplemented:
                        return result
                self._hand_over()
        return self._compiled(*args, **keywords)

    def _hand_over(self) -> None:
        with IMPORTING:
            from fairlp._kernels.jit import compiler

            function, compiled = vars(self)["__wrapped__"], compiler.TWINS.of(self)
            if function.__annotations__.get("return") not in (None, bool, int, float):
                compiled = mark(_interruptible(compiled), function, "kernel")
            self._compiled = compiled
            modules: list[ModuleType] = list(filter(is_kernel_module, sys.modules.copy().values()))
            for names in map(vars, modules):
                names.update({name: self._compiled for name in list(names) if names[name] is self})
