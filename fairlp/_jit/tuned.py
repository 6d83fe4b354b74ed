"""Numba, tuned through its private parts to compile quickly and to find its work again.

Plain `njit` gives every step machine code of its own, a wrapper for Python, and a new version for
each constant that it is passed. That takes about eight times as long on the simplex.

Importing this raises ImportError or AttributeError if a part is missing.
"""

import functools
import gc
import pickle
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numba
import numpy.ma  # noqa: F401  # or numba imports it at a kernel's first call, where no fork waits
from llvmlite import ir
from numba.core import caching, cgutils, compiler, registry, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fairlp._jit import cache
from fairlp._jit.callgraph import ROLES, Function
from fairlp._jit.pipeline import KernelCompiler, StepCompiler
from fairlp.locks import hold_across_forks

# These are overridden or called only later, so their absence would otherwise show too late.
attrgetter(
    "registry.CPUDispatcher._compile_for_args",
    "registry.CPUDispatcher.get_call_template",
    "registry.CPUDispatcher.add_overload",
    "compiler.Compiler.define_pipelines",
    "compiler.CompileResult._rebuild",
    "compiler.CompileResult._reduce",
    "codegen.JITCodeLibrary._optimize_final_module",
    "codegen.JITCodeLibrary._finalize_final_module",
    "lowering.Lower._find_singly_assigned_variable",
    "options.DefaultOptions._nrt",
    "serialize.dumps",
)(numba.core)
hold_across_forks(global_compiler_lock._lock)

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}

DISPATCHERS: dict[Function, Any] = {}  # of the kernels, and of the parts that are compiled apart


def compile_lazily(function: Function, copy: Function) -> Function:
    """What compiles the `copy` of a marked `function` at its first call."""
    role = ROLES[function]
    if role == "inline":
        return numba.jit(copy, inline="always", **_OPTIONS)
    inner = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": role == "routine"}
    if role in ("step", "routine"):
        return _Step(copy, targetoptions=inner, pipeline_class=StepCompiler)
    options = _OPTIONS | {"nogil": True} if role == "kernel" else inner
    dispatcher = DISPATCHERS[function] = _Kernel(
        copy, targetoptions=options, pipeline_class=KernelCompiler
    )
    dispatcher._cache = _Cache(function)
    return dispatcher if role == "kernel" else _call_by_address(function)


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
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Step(_Kernel):
    """It has no entry point, so callers know it by its descriptor."""

    def add_overload(self, result: Any) -> None:
        self.overloads[result.signature.args] = result._replace(entry_point=result.fndesc)
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])


class _Cache(caching.NullCache):
    """In place of numba's own, which sees one source file and ignores a read-only folder."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        data = cache.read(self._function, _variant(sig, target_context.codegen()))
        if data is None:
            _announce()
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(data))

    def save_overload(self, sig: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # an address means nothing to another process
            data = serialize.dumps(result._reduce())
            cache.write(self._function, _variant(sig, result.codegen), data)


def _variant(signature: Any, generator: Any) -> str:
    """What only numba knows for sure. The cache's own names cover the code and the interpreter."""
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT)
    return repr((numba.__version__, settings, generator.magic_tuple(), _describe(signature)))


def _describe(kind: Any) -> Any:
    """A type's name, with the class and fields of a named tuple, which its name leaves out."""
    if not isinstance(kind, tuple | types.BaseTuple):
        return str(kind)
    named = getattr(kind, "instance_class", None), getattr(kind, "fields", None)
    return named, [_describe(part) for part in kind]


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("fairlp: compiling for this machine; later runs will not need to", file=sys.stderr)


def _call_by_address(function: Function) -> Function:
    """What a kernel calls in place of a part that is compiled `apart`.

    Numba pastes a function's code into every kernel that calls it, and optimises it again each
    time. These calls go through an address instead, which each kernel looks up once in a process.
    """

    def typed(_: Any, *given: Any) -> Any:
        kinds = tuple(map(types.unliteral, given))

        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            find = functools.partial(_address, function.__module__, function.__name__, kinds)
            shape = context.call_conv.get_function_type(types.int64, kinds)
            callee = builder.inttoptr(_remembered(context, builder, find), shape.as_pointer())
            values = cgutils.unpack_tuple(builder, packed[0])
            status, result = context.call_conv.call_function(
                builder, callee, types.int64, kinds, values
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return types.int64(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(typed)


def _remembered(context: Any, builder: Any, find: Callable[[], int]) -> Any:
    """Code for the integer that ``find()`` returns, which takes the GIL only the first time."""
    word = ir.IntType(64)
    address = cgutils.add_global_variable(builder.module, word, "address")
    address.linkage, address.initializer = "internal", word(0)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        result = python.call(python.unserialize(python.serialize_object(find)))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            python.gil_release(state)
            context.call_conv.return_exc(builder)
        builder.store(python.long_as_longlong(result), address)
        python.gil_release(state)
    return builder.load(address)


def _address(module: str, name: str, kinds: tuple[Any, ...]) -> int:
    """Where the machine code of a part is, for arguments of these types."""
    dispatcher = DISPATCHERS[getattr(sys.modules[module], name)]
    dispatcher.compile(types.int64(*kinds))
    result = dispatcher.overloads[kinds]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
