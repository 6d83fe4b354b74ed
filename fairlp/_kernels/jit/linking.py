"""Calls to a part that is compiled apart: once for all its callers, and when one first gets there.

Numba pastes a function's code into every kernel that calls it, and optimises it again each time.
These calls go through an address instead, which each kernel looks up once in a process.
"""

import functools
import importlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fairlp.locks import IMPORTING

_PARTS: dict[tuple[str, str], Any] = {}


def link(function: Any, dispatcher: Any) -> Any:
    """What a kernel calls in place of `dispatcher`, which compiles `function`, returning an int."""
    name = function.__module__, function.__name__
    _PARTS[name] = dispatcher

    def typed(_: Any, *given: Any) -> Any:
        kinds = tuple(map(types.unliteral, given))

        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            address = _remembered(context, builder, functools.partial(_address, name, kinds))
            shape = context.call_conv.get_function_type(types.int64, kinds)
            callee = builder.inttoptr(address, shape.as_pointer())
            values = cgutils.unpack_tuple(builder, packed[0])
            status, result = context.call_conv.call_function(
                builder, callee, types.int64, kinds, values
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return types.int64(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(typed)


def _remembered(context: Any, builder: Any, find: Any) -> Any:
    """Code for the integer that ``find()`` returns, which takes the GIL only the first time."""
    word = ir.IntType(64)
    cell = cgutils.add_global_variable(builder.module, word, "address")
    cell.linkage, cell.initializer = "internal", word(0)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(cell))):
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        found = python.call(python.unserialize(python.serialize_object(find)))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, found)):
            python.gil_release(state)
            context.call_conv.return_exc(builder)
        builder.store(python.long_as_longlong(found), cell)
        python.gil_release(state)
    return builder.load(cell)


def _address(name: tuple[str, str], kinds: tuple[Any, ...]) -> int:
    from fairlp._kernels.jit.compiler import TWINS

    with IMPORTING:
        TWINS.of(getattr(importlib.import_module(name[0]), name[1]))
    _PARTS[name].compile(types.int64(*kinds))
    result = _PARTS[name].overloads[kinds]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
