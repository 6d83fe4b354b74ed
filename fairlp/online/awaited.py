"""The latest requests that have been ranked, known by their keys."""

from typing import NamedTuple

import numpy as np

from fairlp.errors import InputError

MAX_AWAITED = 50_000  # past this they are dropped, as some may never be recorded
MAX_ALIKE = 256  # the search for a ranking goes back through so many with the same scores
COMPARED = 64  # slots


class Given(NamedTuple):
    """A ranking that was handed out."""

    time: float  # on a clock that counts the requests recorded
    start: bytes
    broken: list[int] | None  # the places of the rules that it breaks, if they are known


class Awaited:
    """Tells how stale the prices behind a record are, and whether its request already counts.

    Where scores recur, a record is of the latest ranking that it fits. Older ones may never be
    recorded, and if the latest is the same, the wait has done no harm.
    """

    def __init__(self) -> None:
        self._given: dict[int, list[Given]] = {}
        self._count = 0
        self._counted = np.zeros(MAX_AWAITED, np.int64)  # a ring of those that `rank` recorded
        self._turns = 0

    def add_counted(self, key: int) -> None:
        """Expect no record of this request, which was counted as it was ranked."""
        self._counted[self._turns % MAX_AWAITED] = key
        self._turns += 1

    def add(self, key: int, ranking: np.ndarray, now: float, broken: list[int] | None) -> None:
        """Expect a record of this ranking."""
        if self._count >= MAX_AWAITED:
            self._given, self._count = {}, 0
        alike = self._given.setdefault(key, [])
        alike.append(Given(now, ranking[:COMPARED].tobytes(), broken))
        self._count += 1

    @property
    def has_counted(self) -> bool:
        """Whether `rank` has ever counted a request itself."""
        return self._turns > 0

    def require_uncounted(self, key: int) -> None:
        """Refuse the record of a request that was counted as it was ranked."""
        if key in self._counted[: self._turns]:
            raise InputError(
                "rank has already counted a request with these scores and groups, so recording it "
                "would count it twice. Pass record=False to rank, and then record what was shown."
            )

    def pop(self, key: int, shown: np.ndarray) -> Given | None:
        """The ranking that `shown` starts, if a request with these scores awaits its record."""
        start = shown[:COMPARED].tobytes()
        if not (alike := self._given.get(key)):
            return None
        latest = range(-1, -1 - min(len(alike), MAX_ALIKE), -1)
        at = next((at for at in latest if alike[at].start.startswith(start)), None)
        given = alike.pop(at) if at else alike.pop()._replace(broken=None)
        if not alike:
            del self._given[key]
        self._count -= 1
        return given
