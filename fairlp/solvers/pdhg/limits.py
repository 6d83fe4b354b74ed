"""Bounds and ratios, each with the objective of coming as near to it as can be."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.solvers.pdhg.goals import level as prices_level
from fairlp.solvers.pdhg.terms import Limit, Objective, Quotient, Span, Surrogate, Term
from fairlp.solvers.pooled_task import NEGLIGIBLE

MET = NEGLIGIBLE / 2  # the part of itself by which a bound or a ratio may be missed


class Stated(Limit):
    """A condition that the caller stated, and that may be out of reach."""

    @abstractmethod
    def nearness(self, tolerance: float) -> Objective:
        """What the closest policy maximises."""

    @abstractmethod
    def eased(self, totals: np.ndarray) -> Limit:
        """The condition of being as near as `totals` are."""

    @abstractmethod
    def widened(self, totals: np.ndarray) -> Limit:
        """The least loosening that `totals` meet exactly."""

    def including(self, totals: np.ndarray) -> Limit:
        # A stage inherits the rounding errors of the one before. Were it held to the exact limit
        # and also to the value that those errors bought, it would have no solution. Each stage adds
        # half as much error as the last, so that the sum stays under twice `MET`.
        inherited = self.miss(totals)
        if not 0 < inherited <= 2:
            return self
        return Surrogate(self.widened(totals), lambda new: self.miss(new) / (1 + inherited / 2))


@dataclass(eq=False)
class Bounds(Stated):
    """Totals between `lower` and `upper`, or outside them by `slack` in all."""

    span: Span
    lower: np.ndarray
    upper: np.ndarray
    worth: np.ndarray  # what a unit of each total counts for in that sum
    reach: np.ndarray  # no total is greater in magnitude
    slack: float = 0.0

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        prices = (np.minimum(np.maximum(aimed, self.lower), self.upper) - aimed) / steps
        if not self.slack:
            return prices
        # The slack goes to the dearest groups, which brings their prices down to a common cap.
        dearness, weights = abs(prices) / self.worth, steps * self.worth**2
        cap = max(prices_level(dearness, weights, 0.0, self.slack), 0.0) * self.worth
        return np.clip(prices, -cap, cap)

    def tightened(self, margin: float) -> Term:
        if self.slack:
            return self
        room = (self.upper - self.lower) / 4
        up, down = (
            np.minimum(margin * np.minimum(abs(b), self.reach), room)
            for b in (self.lower, self.upper)
        )
        return Bounds(self.span, self.lower + up, self.upper - down, self.worth, self.reach)

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(np.where(prices > 0, self.lower, self.upper)), prices, 0.0)

    def support(self, prices: np.ndarray) -> float:
        priced = prices != 0
        bounds = np.where(prices > 0, self.lower, self.upper)[priced]
        return self.slack * (abs(prices) / self.worth).max() - (prices[priced] * bounds).sum()

    def miss(self, totals: np.ndarray) -> float:
        if self.slack:
            return (self.shortfall(totals) - self.slack) / (5 * MET * (self.size + self.slack))
        # A bound is met relative to itself, down to where rounding in the total takes over.
        bounds = np.minimum(abs(np.where(totals < self.lower, self.lower, self.upper)), self.reach)
        allowed = MET * bounds + np.where(bounds, 1e-14, 5e-13) * self.reach
        return float((self._outside(totals) / allowed).max())

    def nearness(self, tolerance: float) -> Objective:
        return Shortfall(self, min(tolerance, 3e-7))

    def eased(self, totals: np.ndarray) -> Limit:
        return replace(self, slack=self.shortfall(totals) + 1e-9 * self.size)

    def widened(self, totals: np.ndarray) -> Limit:
        if self.slack:
            return replace(self, slack=self.shortfall(totals))
        lower, upper = np.minimum(self.lower, totals), np.maximum(self.upper, totals)
        return replace(self, lower=lower, upper=upper)

    def shortfall(self, totals: np.ndarray) -> float:
        """How far `totals` are outside the bounds, in all."""
        return float((self.worth * self._outside(totals)).sum())

    @cached_property
    def size(self) -> float:
        """The sum of the bounds, beside which a shortfall is large or small."""
        lower, upper = (np.where(side, abs(side), np.inf) for side in (self.lower, self.upper))
        nearer = np.nan_to_num(np.minimum(lower, upper), posinf=0.0)
        return float((self.worth * np.clip(nearer, 1e-3 * self.reach, self.reach)).sum())

    def _outside(self, totals: np.ndarray) -> np.ndarray:
        return np.maximum(np.maximum(self.lower - totals, totals - self.upper), 0.0)


class Shortfall(Objective):
    """Less the total by which some `Bounds` are missed."""

    def __init__(self, bounds: Bounds, tolerance: float) -> None:
        self.span, self.bounds, self.tolerance = bounds.span, bounds, tolerance
        self.scale = float(bounds.worth.max())

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.clip(self.bounds.respond(aimed, steps), -self.bounds.worth, self.bounds.worth)

    def support(self, prices: np.ndarray) -> float:
        return self.bounds.support(prices)

    def value(self, totals: np.ndarray) -> float:
        return -self.bounds.shortfall(totals)

    def target(self, value: float) -> float:
        return self.tolerance * (self.bounds.size - value)


@dataclass(eq=False)
class Ratio(Stated):
    """The least of ``totals/merits`` is at least `ratio` times the greatest."""

    span: Span
    merits: np.ndarray
    ratio: float

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        measures = aimed / self.merits
        top = max(prices_level(measures, self.merits**2 / steps, self.ratio, 0.0), 0.0)
        return (np.clip(measures, self.ratio * top, top) - measures) * self.merits / steps

    def tightened(self, margin: float) -> Term:
        return replace(self, ratio=min(self.ratio * (1 + margin), 1.0))

    def admit(self, prices: np.ndarray) -> np.ndarray:
        """Lower the prices that hold groups back, until no fair totals are worth less than 0."""
        lift = self.ratio * (np.maximum(prices, 0.0) * self.merits).sum()
        drag = (np.maximum(-prices, 0.0) * self.merits).sum()
        return np.where(prices < 0, prices * (lift / drag), prices) if drag > lift else prices

    def miss(self, totals: np.ndarray) -> float:
        return (self.ratio - self.reached(totals)) / (MET * self.ratio + 1e-12)

    def nearness(self, tolerance: float) -> Objective:
        return HighestRatio(self, tolerance)

    def eased(self, totals: np.ndarray) -> Limit:
        return replace(self, ratio=min(self.ratio, self.reached(totals)))

    widened = eased

    def reached(self, totals: np.ndarray) -> float:
        """The ratio of these totals."""
        return float(evaluate.ratio(np.maximum(totals, 0.0) / self.merits))


class HighestRatio(Quotient):
    """The ratio of a `Ratio`, up to the one that it asks for."""

    def __init__(self, goal: Ratio, tolerance: float) -> None:
        self.span, self.goal, self.tolerance, self.best = goal.span, goal, tolerance, goal.ratio
        self.scale = 2 / goal.merits.sum()
        self._band = 0.0  # the ratio that the last proximal step aimed the totals at

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        merits, level = self.goal.merits, prices_level
        measures, weights = aimed / merits, merits**2 / steps
        low, high = -level(-measures, weights, 0.0, 1.0), level(measures, weights, 0.0, self.level)
        if low > high:
            low = high = ((weights * measures).sum() + 1 - self.level) / weights.sum()
        self._band = max(low / high, 0.0) if high > 0 else 0.0
        return (np.clip(measures, low, high) - measures) * merits / steps

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return replace(self.goal, ratio=self.level).admit(prices)

    def value(self, totals: np.ndarray) -> float:
        return min(self.goal.reached(totals), self.best)

    def aim(self, totals: np.ndarray) -> None:
        self.level = min(self.hoped(totals) + 0.4 * self.tolerance, 1.0)
        self.denominator = float((totals / self.goal.merits).max()) or 1.0

    def hoped(self, totals: np.ndarray) -> float:
        # One small group can hold the ratio down long after the prices know where it will end.
        return min(self._band, self.best)

    def keeper(self, prices: np.ndarray, estimate: float) -> Term:
        return replace(self.goal, ratio=max(min(estimate, self._band) - self.tolerance / 2, 0.0))
