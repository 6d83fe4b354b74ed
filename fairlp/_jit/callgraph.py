"""The marked functions, and what each of them refers to by a global name."""

import functools
import hashlib
import inspect
import opcode
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, Literal, TypeVar

import numpy as np

Function = Callable[..., Any]
Role = Literal["kernel", "step", "routine", "apart", "inline"]
F = TypeVar("F", bound=Function)

ROLES: dict[Function, Role] = {}

_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]  # its argument is twice the name's index, plus a flag


def mark(function: F, role: Role) -> F:
    """Record the name of the decorator that `function` has."""
    ROLES[function] = role
    return function


def full_name(value: object) -> str:
    """The module and name of a function or class."""
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"


class Copies:
    """Copies of the marked functions that call only each other, and so all run in one way.

    A compiled step cannot be called from Python, nor a Python one from compiled code. With a set of
    copies for each way, one thread may compile while another interprets.

    Parameters
    ----------
    convert
        Given a marked function and its plain copy, returns what the other copies are to call.
    builtins
        Replacements for Python's built-in names.
    """

    def __init__(
        self, convert: Callable[[Function, Function], Function], **builtins: Function
    ) -> None:
        self._convert, self._builtins = convert, builtins
        self._copies: dict[Function, Function] = {}

    def of(self, function: Function) -> Function:
        """The converted copy of a marked function."""
        if function not in self._copies:
            source = inspect.unwrap(function)
            names: dict[str, object] = {"__name__": source.__module__, **self._builtins}
            for name, value in _globals_used(source).items():
                names[name] = self.of(value) if _is_marked(value) else value
            copy = FunctionType(source.__code__, names, None, source.__defaults__)
            self._copies[function] = self._convert(function, copy)
        return self._copies[function]


@functools.cache
def checksum(function: Function) -> str:
    """A digest of all that is compiled into a marked function: its code, constants and steps."""
    source = inspect.unwrap(function)
    return digest(describe((source.__code__, *_globals_used(source).values())).encode())


def digest(data: bytes) -> str:
    """Sixteen hexadecimal digits that stand for `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


def describe(value: Any) -> str:
    """Text that changes with whatever the compiler reads in `value`, the same in every process."""
    if isinstance(value, CodeType):
        # Paths and line numbers are left out, so a moved install keeps its cache. So are strings
        # that end a sentence, which are docstrings.
        constants = [each for each in value.co_consts if not str(each).rstrip().endswith(".")]
        arguments = value.co_varnames[: value.co_argcount]
        return describe((value.co_code, value.co_names, arguments, *constants))
    if isinstance(value, tuple):
        return f"{describe(type(value))}({', '.join(map(describe, value))})"
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, value.tobytes()))
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype):
        return repr(value)
    if _is_marked(value) and ROLES[value] != "apart":  # the code of such a part stays apart
        return ROLES[value] + checksum(value)
    return f"{full_name(value)}{getattr(value, '_fields', '')}"


def _is_marked(value: object) -> bool:
    return isinstance(value, FunctionType) and value in ROLES


def _globals_used(function: FunctionType) -> dict[str, Any]:
    names = _global_names(function.__code__)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _global_names(code: CodeType) -> Iterator[str]:
    """The names that `code` loads as globals. The module `dis` is too slow for a first call."""
    extension = 0
    for operation, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        argument |= extension
        extension = argument << 8 if operation == opcode.EXTENDED_ARG else 0
        if operation == _LOAD_GLOBAL:
            yield code.co_names[argument >> 1]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
