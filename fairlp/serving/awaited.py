"""The requests that have been ranked and not yet recorded, known by their scores."""

import numpy as np

MAX_AWAITED = 50_000  # past this they are dropped, as some may never be recorded


class Awaited:
    """Measures how late records come, on a clock that counts the requests recorded."""

    def __init__(self) -> None:
        self._times: dict[int, list[float]] = {}
        self._count = 0

    def add(self, scores: np.ndarray, now: float) -> None:
        """Expect a record of these scores."""
        if self._count == MAX_AWAITED:
            self._times, self._count = {}, 0
        self._times.setdefault(hash(scores.tobytes()), []).append(now)
        self._count += 1

    def pop(self, scores: np.ndarray, now: float) -> float:
        """How long the oldest request with these scores has waited; 0 if there is none."""
        key = hash(scores.tobytes())
        if key not in self._times:
            return 0.0
        then = self._times[key].pop(0)
        if not self._times[key]:
            del self._times[key]
        self._count -= 1
        return now - then
