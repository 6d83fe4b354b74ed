"""Compiled loops: arrays in, arrays out.

Reach a kernel as ``_kernels.simplex.solve``. The file, and numba with it, loads on first use.
"""

import importlib.util
from typing import Any


def __getattr__(name: str) -> Any:
    if not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
