"""The surface that every result shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fairlp.inputs import Rng, as_seed
from fairlp.policy.mixture import as_size


class Result(ABC):
    """A ranking policy, with its proof. Constraints hold for its *expected* exposure.

    A result for one list has numbers where one for N lists has arrays of shape (N,).

    Attributes
    ----------
    status : {"optimal", "closest", "stopped", "closest_stopped"}
        ``"optimal"`` meets the constraints and the budget, and is the best to within the tolerance.
        ``"closest"`` is the nearest policy to constraints, or a budget, that cannot all hold. The
        other two say the same of a pooled search that ran out of sweeps before it could prove its
        policy the best; `gap` is still a true bound.
    utility, greedy_utility : float
        Expected utility, and that of sorting by score or, under rules, of the best lawful ranking.
    gap : float
        A proven bound on the optimal utility minus `utility`.
    exposure : ndarray
        Each item's expected exposure, laid out as the scores were.
    violation : float
        The worst shortfall as a part of the bound or ratio that it misses, recomputed from
        `exposure`. A group that has a floor and gets nothing reads 1. Where the bound is 0, the
        shortfall is a part of the most that the measure could be.
    ratio : float
        The least group measure over the greatest; the worst, if several constraints have one, and
        NaN if none has.
    by_group : Table
        Each constraint's measure of each group, under the greedy ranking and under this policy.
    """

    status: Any
    utility: Any
    greedy_utility: Any
    gap: Any

    def sample(self, size: int | None = None, rng: Rng = None) -> np.ndarray:
        """Draw rankings, as item positions, or the ids in `items`, in slot order.

        Parameters
        ----------
        size
            How many to draw of each list, for shape (size, k) or (N, size, k). None draws one,
            for shape (k,) or (N, k). A batch has -1 in the slots that a list does not fill.
        rng
            A seed or a NumPy generator. Serving with one fixed seed would repeat one ranking,
            which is not fair: pass a generator, or leave this None.
        """
        if size is None:
            return self._rankings(1, as_seed(rng))[..., 0, :]
        return self._rankings(as_size(size, self._entries()), as_seed(rng))

    def sequence(self, size: int) -> np.ndarray:
        """`size` rankings without randomness, of which every prefix tracks `exposure` closely.

        Each is the ranking that is furthest behind its weight, and equal items take turns. Use it
        where one list is shown many times. The shape is that of ``sample(size)``.
        """
        return self._rankings(as_size(as_size(size, 0), self._entries()), None)

    @abstractmethod
    def _entries(self) -> int:
        """The slots of all lists together."""

    @abstractmethod
    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        """Rankings of shape (..., size, k): drawn from `seed`, or in sequence if it is None."""


def read_only(array: Any) -> Any:
    """Lock a cached array, so that a caller's edit cannot change what a result reports."""
    (array if isinstance(array, np.ndarray) else array.data).flags.writeable = False
    return array


def given_up(utility: float, greedy: float, name: str = "utility") -> str:
    """The line in which every result states the price of fairness."""
    return f"{name} {utility:.6g}, greedy {greedy:.6g}, given up {cost(utility, greedy)}"


def cost(utility: float, best: float) -> str:
    """What `utility` lacks of `best`, and that as a part of it."""
    loss = max(best - utility, 0.0)
    return f"{loss:.3g} ({loss / abs(best):.2%})" if best else f"{loss:.3g}"
