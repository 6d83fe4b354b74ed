"""Utility and its budget, and the two objectives on the groups' total exposure."""

import numpy as np

from fairlp import _kernels
from fairlp.model.measures import gini
from fairlp.solvers.pooled.prices.terms import Limit, Linear, Objective, Quotient, Span

UTILITY = slice(0, 1)


class Utility(Linear):
    """Total utility, less the `greedy` one, which is `centred` once the lists' offsets are gone.

    A gap of `least` always does.
    """

    def __init__(self, tolerance: float, greedy: float, centred: float, least: float) -> None:
        super().__init__(UTILITY, np.ones(1))
        self.tolerance, self.greedy, self.centred, self.least = tolerance, greedy, centred, least

    def target(self, value: float) -> float:
        # Adding a constant to all scores must not loosen the gap, nor centring them close it.
        size = max(min(abs(self.greedy + value), self.centred), -1e-3 * value)
        return max(self.tolerance * size, self.least)


class Budget(Limit):
    """At most `loss` of utility given up, or `allowed` more."""

    span = UTILITY

    def __init__(self, loss: float, allowed: float) -> None:
        self.loss, self.allowed = loss, allowed

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.maximum(-self.loss - aimed, 0.0) / steps

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return np.maximum(prices, 0.0)

    def support(self, prices: np.ndarray) -> float:
        return float(prices[0] * self.loss) if prices[0] else 0.0

    def miss(self, totals: np.ndarray) -> float:
        return float(-totals[0] - self.loss) / self.allowed


class Gini(Quotient):
    """Less the Gini coefficient of the totals."""

    best = 0.0

    def __init__(self, span: Span, size: int, tolerance: float) -> None:
        self.span, self.tolerance, self._order = span, tolerance, np.arange(size)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        prices = np.empty(len(aimed))
        _kernels.prices.gini_prices(aimed - self.level * steps, steps, self._order, prices)
        return prices - self.level

    def value(self, totals: np.ndarray) -> float:
        return -gini(totals) if totals.sum() > 0 else 0.0

    def aim(self, totals: np.ndarray) -> None:
        self.level = self.value(totals) + 0.6 * self.tolerance
        self.denominator = float(totals.sum()) or 1.0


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
