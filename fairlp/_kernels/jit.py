"""The one place that configures numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on its first call, without the GIL, and cache it where possible."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # numba found nowhere writable for its cache
        return numba.njit(function, nogil=True, error_model="numpy")


def step(function: F) -> F:
    """Compile a part of a kernel: it allocates nothing, and only other kernels call it.

    Such a function needs no reference counts, which otherwise dominate short calls, and no
    wrapper for Python, which is slow to compile.
    """
    return numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )
