"""Copies of the kernels' modules in which every kernel and step runs one way.

A compiled step cannot be called from Python, nor a Python one from compiled code. So each way
of running has its own copy of the names, and one thread may compile while another interprets.
"""

import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

# By identity: a kernel or step in any form, its Python function, and its role.
_MARKED: dict[int, tuple[Any, Any, str]] = {}


def mark(form: T, function: Any, role: str) -> T:
    """Record that `form` stands for `function`, and the name of its decorator."""
    _MARKED[id(form)] = form, function, role
    return form


def is_kernel_module(value: Any) -> bool:
    """Whether `value` is a module of kernels."""
    name = value.__name__ if type(value) is ModuleType else ""
    return name.startswith("fairlp._kernels.") and not name.startswith(__package__)


class Twins:
    """Kernels and steps as ``convert(function, role)`` makes them, with `names` as builtins."""

    def __init__(self, convert: Callable[[Any, str], Any], **names: Any) -> None:
        self._convert, self._names = convert, names
        self._twins: dict[Any, Any] = {}

    def of(self, value: Any) -> Any:
        """The twin of a kernel, a step or their module. Any other value is its own twin."""
        if is_kernel_module(value):
            return self._of_module(value)
        if id(value) not in _MARKED:
            return value
        _, function, role = _MARKED[id(value)]
        module = self._of_module(sys.modules[function.__module__])
        if function not in self._twins:
            copy = FunctionType(function.__code__, vars(module), None, function.__defaults__)
            self._twins[function] = mark(self._convert(copy, role), function, role)
        return self._twins[function]

    def _of_module(self, module: ModuleType) -> ModuleType:
        if module not in self._twins:
            twin = self._twins[module] = ModuleType(module.__name__)
            try:
                names = {name: self.of(value) for name, value in vars(module).copy().items()}
            except BaseException:  # Ctrl-C must not leave an empty twin behind
                self._twins.clear()
                raise
            vars(twin).update(self._names | names)
        return self._twins[module]
