"""The goals as the master holds them, and what they add to a bound."""

from typing import NamedTuple

import numpy as np

from fairlp.model import BOUNDS, RATIO, evaluate


class Limit(NamedTuple):
    """Some scaled measures: within BOUNDS, or with a RATIO of the least to the greatest.

    They may be outside the bounds by `allowance` in total. The bounds of a ratio are 0.
    """

    measures: np.ndarray
    kind: int
    ratio: float
    lower: np.ndarray
    upper: np.ndarray
    allowance: float = 0.0

    def reached(self, measures: np.ndarray) -> float:
        """The least of this limit's `measures` over the greatest; 1 if all are 0."""
        return float(evaluate.ratio(measures[self.measures]))

    def shortfall(self, measures: np.ndarray) -> float:
        """How far `measures` are from the limit, with no allowance."""
        if self.kind == RATIO:
            return max(self.ratio - self.reached(measures), 0.0)
        over, under = measures[self.measures] - self.upper, self.lower - measures[self.measures]
        return float(np.maximum(np.maximum(over, under), 0.0).sum())

    def admit(self, price: np.ndarray) -> np.ndarray:
        """Prices near `price`, one for each of `measures`, at which `cost` is finite."""
        up = np.maximum(price, 0.0) * (self.upper < np.inf)
        down = np.maximum(-price, 0.0) * (self.lower > -np.inf)
        if self.kind == RATIO and up.sum() > self.ratio * down.sum():
            up *= self.ratio * down.sum() / up.sum()
        return up - down

    def cost(self, price: np.ndarray) -> float:
        """The most that measures within the limit can cost, at an admitted `price`."""
        edge = np.where(price > 0, self.upper, np.where(price < 0, self.lower, 0.0))
        return float(price @ edge) + self.allowance * self.worth(price)

    def worth(self, price: np.ndarray) -> float:
        """How much a unit more of shortfall adds to `cost`."""
        if self.kind == BOUNDS:
            return float(abs(price).max(initial=0.0))
        return float(np.maximum(-price, 0.0).sum())
