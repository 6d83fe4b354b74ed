"""Utility and its budget, and the two objectives on the groups' total exposure."""

import numpy as np

from fairlp.model import evaluate
from fairlp.solvers.pdhg.goals import gini_prices
from fairlp.solvers.pdhg.limits import Bounds
from fairlp.solvers.pdhg.terms import Limit, Linear, Objective, Quotient, Span, Surrogate, Term
from fairlp.solvers.pooled_task import allowed_gap

UTILITY = slice(0, 1)


class Utility(Linear):
    """Total utility, less the `greedy` one. Gaps are parts of that, or of the `stake` if less.

    A gap of `least` always does.
    """

    def __init__(self, tolerance: float, greedy: float, stake: float, least: float) -> None:
        super().__init__(UTILITY, np.ones(1))
        self.tolerance, self.greedy, self.stake, self.least = tolerance, greedy, stake, least

    def target(self, value: float) -> float:
        return max(allowed_gap(self.tolerance, self.greedy, self.stake, -value), self.least)

    def finer(self, part: float) -> "Utility":
        """The same objective, with that `part` of the tolerance."""
        return Utility(part * self.tolerance, self.greedy, self.stake, self.least)


class Budget(Limit):
    """At most `loss` of utility given up, or `allowed` more."""

    span = UTILITY

    def __init__(self, loss: float, allowed: float) -> None:
        self.loss, self.allowed = loss, allowed

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.maximum(-self.loss - aimed, 0.0) / steps

    def tightened(self, margin: float) -> "Budget":
        return Budget(self.loss * (1 - margin), self.allowed)

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return np.maximum(prices, 0.0)

    def support(self, prices: np.ndarray) -> float:
        return float(prices[0] * self.loss) if prices[0] else 0.0

    def miss(self, totals: np.ndarray) -> float:
        return float(-totals[0] - self.loss) / max(self.allowed, 1e-10 * min(self.loss, -totals[0]))


class Gini(Quotient):
    """Less the Gini coefficient of the totals, which sum to at `least` so much."""

    best = 0.0

    def __init__(self, span: Span, size: int, least: float, tolerance: float) -> None:
        self.span, self.least, self.tolerance = span, least, tolerance
        self._order = np.arange(size)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        prices = np.empty(len(aimed))
        gini_prices(aimed - self.level * steps, steps, self._order, prices)
        return prices - self.level

    def value(self, totals: np.ndarray) -> float:
        return -evaluate.gini(totals) if totals.sum() > 0 else 0.0

    def aim(self, totals: np.ndarray) -> None:
        self.level = self.value(totals) + 0.6 * self.tolerance
        self.denominator = float(totals.sum()) or 1.0

    def like(self, totals: np.ndarray) -> Term:
        """Any totals of nearly this Gini: unlike ones may share it, and differ in utility."""
        self.level = self.value(totals) - self.tolerance / 2
        return _AtLevel(self, 1e-3 * self.tolerance * float(totals.sum()))


class _AtLevel(Term):
    """The cone of totals at which a `Gini`'s h is 0 or more, to within `near`."""

    def __init__(self, objective: Gini, near: float) -> None:
        self.objective, self.span, self.near = objective, objective.span, near
        self._weight, self._slope, self._prices = 1.0, np.inf, np.zeros(0)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The proximal step of ``weight·h``, at the weight that brings h up to 0, by secants."""
        weight, low, high, last = self._weight, 0.0, np.inf, None
        for _ in range(60):
            prices = self.objective.respond(aimed, weight * steps)
            self._weight, self._prices = weight, weight * prices
            h = float(prices @ (aimed + steps * self._prices))
            if abs(h) <= self.near or (h > 0 and weight < 1e-12):
                break
            if last and (h - last[1]) * (weight - last[0]) > 0:
                self._slope = (h - last[1]) / (weight - last[0])
            (low, high), last = (weight, high) if h < 0 else (low, weight), (weight, h)
            weight -= h / self._slope
            if not low < weight < high:
                weight = min(np.sqrt(low * high), 30 * low) if low else high / 30
        return self._prices

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return prices * np.array_equal(prices, self._prices)


class Nash(Objective):
    """The mean of ``log(1 + total)``; h is the sum."""

    def __init__(self, span: Span, size: int, exposure: float, tolerance: float) -> None:
        self.span, self.denominator = span, size
        # Where the totals are small, so is all that there is to gain.
        self.tolerance = tolerance * min(exposure / size, 1.0)
        self.scale = 1 / (1 + exposure / size)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        # The positive root of  steps·p² + (1 + aimed)·p = 1,  in the form that does not cancel.
        half = (1 + aimed) / 2
        far = abs(half) + np.sqrt(half**2 + steps)
        return np.where(half > 0, 1 / far, far / steps)

    def support(self, prices: np.ndarray) -> float:
        prices = np.minimum(prices, 1.0)  # no total is negative, so a higher price gains nothing
        return float((prices - 1 - np.log(prices)).sum())

    def value(self, totals: np.ndarray) -> float:
        return float(np.log1p(totals).mean())

    def bound(self, greatest: float) -> tuple[float, float]:
        return greatest / self.denominator, greatest / self.denominator

    def like(self, totals: np.ndarray) -> Limit:
        """Floors just under these totals."""
        ones = np.ones(len(totals))
        return Bounds(self.span, totals * (1 - self.tolerance / 4), np.inf * ones, ones, totals)


def as_fair(objective: Gini | Nash, totals: np.ndarray) -> Limit:
    """The limit that keeps the value which an objective has at `totals`."""
    best = objective.value(totals)
    return Surrogate(
        objective.like(totals), lambda other: (best - objective.value(other)) / objective.tolerance
    )
