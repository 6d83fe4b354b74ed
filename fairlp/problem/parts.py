"""Parts of a problem, which stay where they are while work is sent to them."""

from collections.abc import Callable, Sequence
from itertools import compress
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np

from fairlp.locks import Lock
from fairlp.problem.problem import Problem, count_measures
from fairlp.threads import count, in_threads

Work = Callable[..., Any]

PART_ITEMS = 2_500_000  # enough to hide Python's overhead, and few enough that Ctrl-C acts at once


class Parts(Protocol):
    """Things that stay where they are, and to which work is sent.

    `work` is called with a part, and then with the part at the same place in each of `others`.
    """

    @property
    def parts(self) -> list[Any]:
        """The parts themselves or, if they are elsewhere, a handle for each."""

    def like(self, parts: list[Any]) -> "Parts":
        """`Parts` of the same kind, made of entries of `parts` or of lists of those."""

    def map(self, work: Work, *others: Any) -> "Parts":
        """The results of `work`, each left beside its part."""

    def collect(self, work: Work, *others: Any) -> list[Any]:
        """The results of `work`, brought here."""

    def reduce(self, combine: Callable[[Any, Any], Any], work: Work, *others: Any) -> Any:
        """The results of `work`, combined in any order, and never all held at once."""

    def only(self, wanted: Sequence[object]) -> "Parts":
        """The parts for which `wanted` is true."""


class LocalParts(NamedTuple):
    """`Parts` in this process, worked on in threads."""

    parts: list[Any]

    def like(self, parts: list[Any]) -> "LocalParts":
        return LocalParts(parts)

    def map(self, work: Work, *others: "LocalParts") -> "LocalParts":
        return LocalParts(self.collect(work, *others))

    def collect(self, work: Work, *others: "LocalParts") -> list[Any]:
        return in_threads(lambda each: work(*each), self._zip(others))

    def reduce(self, combine: Callable[[Any, Any], Any], work: Work, *others: "LocalParts") -> Any:
        if len(self.parts) == 1:  # A small problem's sweeps would feel the rest.
            return work(*self._zip(others)[0])
        lock = Lock()
        held: list[Any] = []

        def fold(each: tuple[Any, ...]) -> None:
            result = work(*each)
            with lock:
                held.append(combine(held.pop(), result) if held else result)

        in_threads(fold, self._zip(others))
        return held.pop()

    def only(self, wanted: Sequence[object]) -> "LocalParts":
        return LocalParts(list(compress(self.parts, wanted)))

    def _zip(self, others: Sequence["LocalParts"]) -> list[tuple[Any, ...]]:
        return list(zip(self.parts, *(each.parts for each in others), strict=True))


def split(problem: Problem, keys: np.ndarray | None = None) -> tuple[list[Any], LocalParts]:
    """The index of each part's lists, as from `Problem.pieces`; and the parts.

    An error about one list will have its position in ``at``, or else its entry of `keys`.
    """
    if problem.rules is not None:
        keys = np.arange(problem.lists.size) if keys is None else keys
        problem = problem._replace(rules=problem.rules._replace(keys=keys))
    slots = problem.lists.slots
    # Every part returns a total for each measure, which must cost little beside its candidates.
    items = max(
        PART_ITEMS // (slots.k if slots.separate else 1), 32 * count_measures(problem.goals)
    )
    # Starting a thread takes as long as a sweep of a small part, if its rankings are plain sorts.
    size, least = len(problem.lists.scores), PART_ITEMS / (10 if problem.ranks_by_sort else 40)
    threads = min(count(), max(round(size / least), 1))
    each = max(round(size / items / threads), 1)  # as many for each thread, and of even sizes
    pieces = problem.pieces(ceil(size / (threads * each)))
    return pieces, LocalParts([problem.piece(which) for which in pieces])
