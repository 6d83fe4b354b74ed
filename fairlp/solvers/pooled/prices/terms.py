"""The goals, as terms that the search maximises: each is a concave function h of some totals.

A term says three things. Its `respond` is the proximal step on its prices: for the y that maximises
``h(y) − Σ (y − aimed)²/(2·steps)``, it returns ``(y − aimed)/steps``. Its `support` is the greatest
``h(y) − prices·y``, which turns a sweep into a bound. And it judges totals: a `Limit` by whether
they meet it, an `Objective` by their value.
"""

from abc import ABC, abstractmethod

import numpy as np

from fairlp import _kernels
from fairlp.model.measures import gini, measure_ratio

MET = 5e-8  # the part of a bound by which it may be missed

Span = slice | np.ndarray


class Term(ABC):
    """A function of the totals at `span`."""

    span: Span

    @abstractmethod
    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The prices after a proximal step."""

    def admit(self, prices: np.ndarray) -> np.ndarray:
        """Prices near these at which `support` is finite."""
        return prices

    def support(self, prices: np.ndarray) -> float:
        """The greatest ``h(y) − prices·y``."""
        return 0.0


class Limit(Term):
    """A condition: h is 0 where it holds, and -inf elsewhere."""

    @abstractmethod
    def miss(self, totals: np.ndarray) -> float:
        """How far `totals` are from the condition; up to 1 counts as meeting it."""


class Goal(Limit):
    """A condition that the caller stated, and that may be out of reach."""

    @abstractmethod
    def nearness(self, tolerance: float) -> "Objective":
        """What the closest policy maximises."""

    @abstractmethod
    def eased(self, totals: np.ndarray) -> Limit:
        """The condition of being as near as `totals` are."""


class Objective(Term):
    """What is maximised."""

    scale = 1.0  # the size of its prices
    denominator = 1.0  # h over this is about a change in value
    tolerance: float

    @abstractmethod
    def value(self, totals: np.ndarray) -> float:
        """In the objective's own units."""

    def target(self, value: float) -> float:
        """The gap that will do at this value."""
        return self.tolerance

    def aim(self, totals: np.ndarray) -> None:
        """Adapt h to the latest totals, if the value itself is not concave."""

    def hoped(self, totals: np.ndarray) -> float:
        """The value that polishing these totals should keep."""
        return self.value(totals)

    def keeper(self, prices: np.ndarray, estimate: float) -> Term:
        """What stands in for the objective while the limits are polished."""
        return Linear(self.span, prices)

    def bound(self, greatest: float) -> tuple[float, float]:
        """From a bound on h, one on the value, and an estimate of that where it is infinite."""
        return greatest, greatest


class Linear(Objective):
    """Fixed prices: on utility alone or, to polish, whichever an objective has reached."""

    def __init__(self, span: Span, prices: np.ndarray) -> None:
        self.span, self.prices = span, prices

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.prices

    def value(self, totals: np.ndarray) -> float:
        return float(self.prices @ totals)


class Utility(Linear):
    """Total utility, less the `greedy` one. That is `centred` when no list has an offset."""

    def __init__(self, tolerance: float, greedy: float, centred: float, least: float) -> None:
        super().__init__(slice(0, 1), np.ones(1))
        self.tolerance, self.greedy, self.centred, self.least = tolerance, greedy, centred, least

    def target(self, value: float) -> float:
        # Adding a constant to all scores must not loosen the gap, nor centring them close it.
        size = max(min(abs(self.greedy + value), self.centred), -1e-3 * value)
        return max(self.tolerance * size, self.least)


class Bounds(Goal):
    """Totals between `lower` and `upper`, or outside by `slack` in all, each at its `worth`."""

    def __init__(
        self,
        span: Span,
        lower: np.ndarray,
        upper: np.ndarray,
        worth: np.ndarray,
        reach: np.ndarray,
        slack: float = 0.0,
    ) -> None:
        self.span, self.lower, self.upper = span, lower, upper
        self.worth, self.reach, self.slack = worth, reach, slack
        self.sizes = np.minimum(
            np.where(lower, abs(lower), np.inf), np.where(upper, abs(upper), np.inf)
        )
        self.sizes = np.where(np.isfinite(self.sizes), self.sizes, 0.0)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        prices = (np.minimum(np.maximum(aimed, self.lower), self.upper) - aimed) / steps
        if not self.slack:
            return prices
        # The slack goes to the dearest groups, which brings their prices down to a common cap.
        cap = _kernels.prices.level(
            abs(prices) / self.worth, steps * self.worth**2, 0.0, self.slack
        )
        return np.clip(prices, -max(cap, 0.0) * self.worth, max(cap, 0.0) * self.worth)

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(np.where(prices > 0, self.lower, self.upper)), prices, 0.0)

    def support(self, prices: np.ndarray) -> float:
        priced = prices != 0
        bounds = np.where(prices > 0, self.lower, self.upper)[priced]
        return self.slack * (abs(prices) / self.worth).max() - (prices[priced] * bounds).sum()

    def outside(self, totals: np.ndarray) -> np.ndarray:
        """How far each total is outside its bounds."""
        return np.maximum(np.maximum(self.lower - totals, totals - self.upper), 0.0)

    def miss(self, totals: np.ndarray) -> float:
        # A bound is met relative to itself, down to where rounding in the total takes over.
        bounds = abs(np.where(totals < self.lower, self.lower, self.upper))
        allowed = MET * np.minimum(bounds, self.reach) + np.where(bounds, 1e-13, 1e-10) * self.reach
        if self.slack:
            excess = (self.worth * self.outside(totals)).sum() - self.slack
            return float(excess / (MET * self.size()))
        return float((self.outside(totals) / allowed).max())

    def size(self) -> float:
        """The sum of the bounds that could be missed, at their worth."""
        return float(
            (self.worth * np.maximum(np.minimum(self.sizes, self.reach), 1e-3 * self.reach)).sum()
        )

    def nearness(self, tolerance: float) -> Objective:
        return Shortfall(self, min(tolerance, 1e-7) * self.size())

    def eased(self, totals: np.ndarray) -> Limit:
        slack = float((self.worth * self.outside(totals)).sum()) + 1e-9 * self.size()
        return Bounds(self.span, self.lower, self.upper, self.worth, self.reach, slack)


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
        return -float((self.bounds.worth * self.bounds.outside(totals)).sum())


class AsFair(Bounds):
    """Floors just under an objective's best `totals`, which count as met if its value is kept."""

    def __init__(self, objective: Objective, totals: np.ndarray, part: float) -> None:
        ones = np.ones(len(totals))
        super().__init__(objective.span, totals * (1 - part), np.inf * ones, ones, totals)
        self.objective, self.best = objective, objective.value(totals)

    def miss(self, totals: np.ndarray) -> float:
        return (self.best - self.objective.value(totals)) / self.objective.tolerance


class Budget(Limit):
    """At most `loss` of utility given up, give or take `allowed`."""

    span = slice(0, 1)

    def __init__(self, loss: float, allowed: float) -> None:
        self.loss, self.allowed = loss, allowed

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.maximum(-self.loss - aimed, 0.0) / steps

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return np.maximum(prices, 0.0)

    def support(self, prices: np.ndarray) -> float:
        return float(prices[0] * self.loss)

    def miss(self, totals: np.ndarray) -> float:
        return float(-totals[0] - self.loss) / self.allowed


class Ratio(Goal):
    """The least of ``totals/merits`` is at least `ratio` times the greatest."""

    def __init__(self, span: Span, merits: np.ndarray, ratio: float) -> None:
        self.span, self.merits, self.ratio = span, merits / merits.max(), ratio

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        measures = aimed / self.merits
        top = max(_kernels.prices.level(measures, self.merits**2 / steps, self.ratio, 0.0), 0.0)
        return (np.clip(measures, self.ratio * top, top) - measures) * self.merits / steps

    def admit(self, prices: np.ndarray) -> np.ndarray:
        """Lower the prices that hold groups back, until no fair totals are worth less than 0."""
        lift = self.ratio * (np.maximum(prices, 0.0) * self.merits).sum()
        drag = (np.maximum(-prices, 0.0) * self.merits).sum()
        return np.where(prices < 0, prices * (lift / drag), prices) if drag > lift else prices

    def reached(self, totals: np.ndarray) -> float:
        """The ratio of these totals."""
        return float(measure_ratio(np.maximum(totals, 0.0) / self.merits))

    def miss(self, totals: np.ndarray) -> float:
        return (self.ratio - self.reached(totals)) / (MET * self.ratio + 1e-12)

    def nearness(self, tolerance: float) -> Objective:
        return HighestRatio(self, tolerance)

    def eased(self, totals: np.ndarray) -> Limit:
        return Ratio(self.span, self.merits, min(self.ratio, self.reached(totals)))


class Quotient(Objective):
    """A value that is a concave function over a positive one, by Dinkelbach's method.

    h is ``numerator − level·denominator``. If no policy makes it positive, none has a value above
    the level. So the level is kept just above the value reached, by less than the tolerance.
    """

    level = 0.0
    best: float  # no totals have a greater value

    def bound(self, greatest: float) -> tuple[float, float]:
        estimate = min(self.level + greatest / self.denominator, self.best)
        return (min(self.level, self.best) if greatest <= 0 else self.best), estimate


class HighestRatio(Quotient):
    """The ratio of a `Ratio`, up to the one that it asks for."""

    def __init__(self, goal: Ratio, tolerance: float) -> None:
        self.span, self.goal, self.tolerance, self.best = goal.span, goal, tolerance, goal.ratio
        self.scale, self._band = 2 / goal.merits.sum(), 0.0

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        merits, level = self.goal.merits, _kernels.prices.level
        measures, weights = aimed / merits, merits**2 / steps
        low, high = -level(-measures, weights, 0.0, 1.0), level(measures, weights, 0.0, self.level)
        if low > high:
            low = high = ((weights * measures).sum() + 1 - self.level) / weights.sum()
        self._band = max(low / high, 0.0) if high > 0 else 0.0
        return (np.clip(measures, low, high) - measures) * merits / steps

    def admit(self, prices: np.ndarray) -> np.ndarray:
        """Those that make ``prices·y`` no less than ``min y − level·max y``, for y ≥ 0."""
        return Ratio(self.span, self.goal.merits, self.level).admit(prices)

    def value(self, totals: np.ndarray) -> float:
        return min(self.goal.reached(totals), self.best)

    def aim(self, totals: np.ndarray) -> None:
        self.level = min(self.hoped(totals) + 0.4 * self.tolerance, 1.0)
        self.denominator = float((totals / self.goal.merits).max()) or 1.0

    def hoped(self, totals: np.ndarray) -> float:
        # One small group can hold the ratio down long after the prices know where it will end.
        return min(self._band, self.best)

    def keeper(self, prices: np.ndarray, estimate: float) -> Term:
        return Ratio(
            self.span, self.goal.merits, max(min(estimate, self._band) - 0.5 * self.tolerance, 0.0)
        )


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
        return -gini(totals) if totals.any() else 0.0

    def aim(self, totals: np.ndarray) -> None:
        self.level = self.value(totals) + 0.6 * self.tolerance
        self.denominator = float(totals.sum()) or 1.0


class Nash(Objective):
    """The sum of ``log(1 + total)``."""

    def __init__(self, span: Span, size: int, exposure: float, tolerance: float) -> None:
        self.span, self.tolerance = span, tolerance * size
        self.scale = 1 / (1 + exposure / size)

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        # The positive root of  steps·p² + (1 + aimed)·p = 1,  in the form that does not cancel.
        half = (1 + aimed) / 2
        far = abs(half) + np.sqrt(half**2 + steps)
        return np.where(half > 0, 1 / far, far / steps)

    def support(self, prices: np.ndarray) -> float:
        # No total is negative, so a price above 1 gains nothing.
        prices = np.minimum(prices, 1.0)
        return float((prices - 1 - np.log(prices)).sum())

    def value(self, totals: np.ndarray) -> float:
        return float(np.log1p(totals).sum())
