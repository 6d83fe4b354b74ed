"""Every error that fairlp raises on purpose."""

import importlib
from typing import Any


class FairlpError(Exception):
    """The base of every fairlp error."""


class InputError(FairlpError, ValueError):
    """An argument or a file is malformed, ambiguous or past a size limit."""


class InfeasibleError(FairlpError):
    """No policy meets the constraints.

    Attributes
    ----------
    closest
        The result that ``on_infeasible="closest"`` would have returned.
    """

    def __init__(self, message: str, closest: Any = None) -> None:
        super().__init__(message)
        self.closest = closest


class SolverError(FairlpError, RuntimeError):
    """A solver gave up, or its answer failed fairlp's own check."""


class MissingExtraError(FairlpError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str | None = None) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        how = (
            f'pip install ".[{extra}]" in the fairlp checkout'
            if extra
            else f"pip install {package}"
        )
        raise MissingExtraError(
            f"this needs {package}, which is not installed: run {how}"
        ) from error
