"""The requests that have been ranked and not yet recorded, known by their scores."""

from typing import NamedTuple

import numpy as np

MAX_AWAITED = 50_000  # past this they are dropped, as some may never be recorded
MAX_ALIKE = 256  # the search for a ranking goes back through so many with the same scores
COMPARED = 64  # slots


class Given(NamedTuple):
    """A ranking that was handed out."""

    time: float  # on a clock that counts the requests recorded
    start: bytes
    broken: list[int] | None  # the places of the rules that it breaks, if they are known


class Awaited:
    """Tells how stale the prices behind a record are.

    Where scores recur, a record is of the latest ranking that it fits. Older ones may never be
    recorded, and if the latest is the same, the wait has done no harm.
    """

    def __init__(self) -> None:
        self._given: dict[int, list[Given]] = {}
        self._count = 0

    def add(
        self, scores: np.ndarray, ranking: np.ndarray, now: float, broken: list[int] | None
    ) -> None:
        """Expect a record of this ranking."""
        if self._count == MAX_AWAITED:
            self._given, self._count = {}, 0
        alike = self._given.setdefault(_key(scores), [])
        alike.append(Given(now, ranking[:COMPARED].tobytes(), broken))
        self._count += 1

    def pop(self, scores: np.ndarray, shown: np.ndarray, now: float) -> Given:
        """The ranking that `shown` starts. If no request had these scores, it dates from `now`."""
        key, start = _key(scores), shown[:COMPARED].tobytes()
        if not (alike := self._given.get(key)):
            return Given(now, start, None)
        latest = range(-1, -1 - min(len(alike), MAX_ALIKE), -1)
        at = next((at for at in latest if alike[at].start.startswith(start)), None)
        given = alike.pop(at) if at else alike.pop()._replace(broken=None)
        if not alike:
            del self._given[key]
        self._count -= 1
        return given


def _key(scores: np.ndarray) -> int:
    """A log may keep the scores as float32 until they are recorded."""
    with np.errstate(over="ignore", under="ignore"):
        return hash(scores.astype(np.float32).tobytes())
