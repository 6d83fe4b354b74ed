"""Every error that fairlp raises on purpose."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from fairlp.locks import IMPORTING


class FairlpError(Exception):
    """The base of every fairlp error. `at` is the position of the list that it is about, if any."""

    at: int | None = None

    def about(self, at: int | None) -> Self:
        """This error, as one about the list at position `at`."""
        self.at = None if at is None else int(at)
        return self

    def among(self, indexes: Any) -> Self:
        """This error, once the lists that it counted from are known to be those at `indexes`."""
        return self if self.at is None else self.about(indexes[self.at])


class InputError(FairlpError, ValueError):
    """An argument or a file is malformed, ambiguous or past a size limit."""


class InfeasibleError(FairlpError):
    """No policy meets the constraints."""

    def __init__(self, message: str, closest: Any = None) -> None:
        super().__init__(message)
        self._closest = closest

    @property
    def closest(self) -> Any:
        """The result that ``on_infeasible="closest"`` would have returned."""
        # A refusal that took no solve leaves the solve for whoever asks.
        if isinstance(self._closest, functools.partial):
            self._closest = self._closest()
        return self._closest


class SolverError(FairlpError, RuntimeError):
    """A solver gave up, or its answer failed fairlp's own check."""


class MissingExtraError(FairlpError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def explained(fault: str, kinds: Any = (TypeError, ValueError)) -> Iterator[None]:
    """Turn these `kinds` of error into an `InputError` that first states the `fault`."""
    try:
        yield
    except kinds as error:
        raise InputError(f"{fault}: {error}") from error


def require(module: str, extra: str | None = None) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        with IMPORTING:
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
