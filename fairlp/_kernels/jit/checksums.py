"""Checksums of the kernels' code, which name what was compiled from it.

They cover the bytecode that Python's own loaders give, since a zip archive has no files to open,
and an install may have no sources.
"""

import functools
import hashlib
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, cast

_PACKAGE = "fairlp._kernels"


def digest(data: bytes) -> str:
    """Sixteen hexadecimal digits that stand for `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def checksum(module: str) -> str:
    """A digest of a module, and of every module of kernels that it imports, however indirectly.

    Take it on import: a running process must not put old code under an upgrade's name.
    """
    digests, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and _spec(name):
            digests[name], imports = _read(name)
            waiting += imports
    return digest(repr(sorted(digests.items())).encode())


@functools.cache
def _read(module: str) -> tuple[str, list[str]]:
    """The digest of one module, and the names of all the modules that it may import."""
    contents, imports = [], []
    for code in _nested(cast(Any, _spec(module)).loader.get_code(module)):
        # Paths and line numbers are left out, so a moved install keeps its cache.
        contents += [code.co_code, code.co_names, code.co_varnames, *map(_text, code.co_consts)]
        # `from parent import a, b` holds ("a", "b") as a constant, and these may be modules.
        parents = [name for name in code.co_names if name.startswith(_PACKAGE)]
        names = [name for value in code.co_consts if type(value) is tuple for name in value]
        imports += parents + [f"{parent}.{name}" for parent in parents for name in names]
    return digest(repr(contents).encode()), imports


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code of a module or function, and of all that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _text(constant: Any) -> str:
    """A constant, written the same way in every process."""
    if isinstance(constant, CodeType):
        return constant.co_name
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


@functools.cache
def _spec(module: str) -> ModuleSpec | None:
    """Where a module of kernels is, or None. Unlike `find_spec`, this imports no parent."""
    if module in sys.modules:
        return sys.modules[module].__spec__
    parent = _spec(module.rpartition(".")[0])
    if not (parent and parent.submodule_search_locations):
        return None
    finder = cast(Any, pkgutil.get_importer(parent.submodule_search_locations[0]))
    spec = finder.find_spec(module)
    return spec if spec and spec.loader else None  # a bare folder has no loader
