"""The one place that imports and configures numba."""

import functools
import pickle
import sys
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock

from fairlp._kernels.jit import cache
from fairlp._kernels.jit.twins import Twins
from fairlp.locks import hold_across_forks

hold_across_forks(global_compiler_lock._lock)

_OPTIONS: dict[str, dict[str, Any]] = {
    "kernel": {"nogil": True},
    "step": {"no_cpython_wrapper": True, "_nrt": False},
    "inline": {"inline": "always"},
}


def _dispatcher(function: Any, role: str) -> Any:
    dispatcher = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **_OPTIONS[role])
    if role == "kernel":
        dispatcher._cache = _Cache(cache.entry(function))
    return dispatcher


class _Cache(caching.NullCache):
    """In place of numba's own, which sees one source file and ignores a read-only folder."""

    def __init__(self, entry: str) -> None:
        self._entry = entry

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        data = cache.read(self._entry, _variant(sig, target_context.codegen()))
        if data is None:
            _announce()
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(data))

    def save_overload(self, sig: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # an address means nothing to another process
            data = serialize.dumps(result._reduce())
            cache.write(self._entry, _variant(sig, result.codegen), data)


def _variant(signature: Any, codegen: Any) -> str:
    """All that machine code depends on, but for its source."""
    versions = sys.implementation.cache_tag, numba.__version__, np.__version__
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT)
    return repr((versions, settings, codegen.magic_tuple(), _describe(signature)))


def _describe(kind: Any) -> Any:
    """A type's name, with the class and fields of a named tuple, which its name leaves out."""
    if not isinstance(kind, tuple | numba.types.BaseTuple):
        return str(kind)
    named = getattr(kind, "instance_class", None), getattr(kind, "fields", None)
    return named, [_describe(part) for part in kind]


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("fairlp: compiling for this machine; later runs will not need to", file=sys.stderr)


TWINS = Twins(_dispatcher)
