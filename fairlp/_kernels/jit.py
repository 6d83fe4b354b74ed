"""The one place that configures numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on its first call, without the GIL, and cache it where possible.

    Numba's cache notices edits only in the kernel's own file. So a kernel's parts share that
    file, or else a subpackage, whose checksum then goes into the name that it is cached under.
    """
    folder = Path(function.__code__.co_filename).parent
    if folder != Path(__file__).parent:
        sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
        function.__qualname__ += f"_{zlib.crc32(sources):08x}"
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


def inline(function: F) -> F:
    """Paste a part into its one caller. Every level of calls compiles all below it once more."""
    return numba.njit(function, inline="always")
