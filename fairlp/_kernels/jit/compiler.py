"""How numba compiles each kind of function, and finds it again."""

import functools
import gc
import pickle
import sys
from typing import Any

import numba
import numpy.ma  # noqa: F401  # or numba imports it at a kernel's first call, where no fork waits
from numba.core import caching, codegen, compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock

from fairlp._kernels.jit import cache
from fairlp._kernels.jit.linking import link
from fairlp._kernels.jit.twins import Twins
from fairlp.locks import hold_across_forks

hold_across_forks(global_compiler_lock._lock)

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _dispatcher(function: Any, role: str) -> Any:
    if role == "inline":
        return numba.jit(function, inline="always", **_OPTIONS)
    if role in ("step", "routine"):
        options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": role == "routine"}
        return _Step(function, targetoptions=options, pipeline_class=_StepCompiler)
    options = {"nogil": True} if role == "kernel" else {"no_cpython_wrapper": True, "_nrt": False}
    dispatcher = _Kernel(function, targetoptions=_OPTIONS | options)
    dispatcher._cache = _Cache(cache.entry(function))
    return dispatcher if role == "kernel" else link(function, dispatcher)


class _Kernel(registry.CPUDispatcher):
    @global_compiler_lock  # from the start, since numba imports more before it takes this
    def _compile_for_args(self, *args: Any) -> Any:
        return super()._compile_for_args(*args)

    @global_compiler_lock
    def compile(self, sig: Any) -> Any:
        # The compiler makes millions of objects, and searching them for cycles adds an eighth.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if collecting:
                gc.enable()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile it again for each constant passed, even for a counter's first value.
        plain = numba.types.unliteral
        return super().get_call_template(
            tuple(map(plain, args)), {name: plain(kind) for name, kind in kws.items()}
        )


class _Step(_Kernel):
    """It has no entry point, so callers know it by its descriptor."""

    def add_overload(self, result: Any) -> None:
        self.overloads[result.signature.args] = result._replace(entry_point=result.fndesc)
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])


class _StepCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _StepLibrary(codegen.JITCodeLibrary):
    """Only ever linked into kernels, which optimise all of it and make their own machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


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


def _variant(signature: Any, generator: Any) -> str:
    """What only numba knows for sure. The cache's own names cover the code and the interpreter."""
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT)
    return repr((numba.__version__, settings, generator.magic_tuple(), _describe(signature)))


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
