"""Compiled loops: arrays in, arrays out.

Reach a kernel as ``_kernels.simplex.solve``, at each call. Its file loads on first use, and once
it is compiled that name holds numba's own dispatcher.
"""

import importlib.util
from typing import Any

from fairlp.locks import IMPORTING


def __getattr__(name: str) -> Any:
    with IMPORTING:
        if not importlib.util.find_spec(f"{__name__}.{name}"):
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")
