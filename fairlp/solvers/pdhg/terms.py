"""What the search maximises: a sum of terms, each a concave function h of some of the totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

Span = slice | np.ndarray


class Term(ABC):
    """A function of the totals at `span`. Its prices are added to the scores."""

    span: Span

    @abstractmethod
    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The prices after a proximal step.

        They are ``(y − aimed)/steps``, where y maximises ``h(y) − Σ (y − aimed)²/(2·steps)``.
        """

    def tightened(self, margin: float) -> "Term":
        """The same term or, if it is a limit with the room, one stricter by that part."""
        return self

    def admit(self, prices: np.ndarray) -> np.ndarray:
        """Prices near these at which `support` is finite."""
        return prices

    def support(self, prices: np.ndarray) -> float:
        """The greatest ``h(y) − prices·y``, which turns a sweep at `prices` into a bound."""
        return 0.0


class Limit(Term):
    """A condition: h is 0 where it holds, and -inf elsewhere."""

    @abstractmethod
    def miss(self, totals: np.ndarray) -> float:
        """How far `totals` are from the condition; up to 1 counts as meeting it."""

    def including(self, totals: np.ndarray) -> "Limit":
        """The same limit, but one that `totals` meet exactly if they meet it up to rounding."""
        return self


class Surrogate(Limit):
    """A condition that is steered by another `term`, and checked by the function `missed`."""

    def __init__(self, term: Term, missed: Callable[[np.ndarray], float]) -> None:
        self.span, self.term, self.missed = term.span, term, missed

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.term.respond(aimed, steps)

    def admit(self, prices: np.ndarray) -> np.ndarray:
        return self.term.admit(prices)

    def support(self, prices: np.ndarray) -> float:
        return self.term.support(prices)

    def miss(self, totals: np.ndarray) -> float:
        return self.missed(totals)


class Objective(Term):
    """What is maximised under the limits."""

    tolerance: float
    best = np.inf  # no totals have a greater value
    scale = 1.0  # the size of its prices
    denominator = 1.0  # a change in h, over this, is about the change in value

    @abstractmethod
    def value(self, totals: np.ndarray) -> float:
        """In the objective's own units."""

    def target(self, value: float) -> float:
        """The gap that will do at this value."""
        return self.tolerance

    def aim(self, totals: np.ndarray) -> None:
        """Adapt h to the latest totals, where the value itself is not concave."""
        return

    def bound(self, greatest: float) -> tuple[float, float]:
        """From a bound on h: a bound on the value, and an estimate of the best value."""
        return greatest, greatest

    def hoped(self, totals: np.ndarray) -> float:
        """The value that polishing these totals should reach."""
        return self.value(totals)

    def keeper(self, prices: np.ndarray, estimate: float) -> Term:
        """What stands in for the objective while the limits are polished."""
        return Linear(self.span, prices)


class Linear(Objective):
    """Totals at fixed prices."""

    def __init__(self, span: Span, prices: np.ndarray) -> None:
        self.span, self.prices = span, prices

    def respond(self, aimed: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.prices

    def value(self, totals: np.ndarray) -> float:
        return float((self.prices * totals).sum())


class Quotient(Objective):
    """A value that is a concave function over a positive one, by Dinkelbach's method.

    h is ``numerator − level·denominator``. If no policy makes it positive, none has a value above
    the level. So the level is kept just above the value reached, by less than the tolerance.
    """

    level = 0.0
    least = 0.0  # no policy has a smaller denominator

    def bound(self, greatest: float) -> tuple[float, float]:
        estimate = min(self.level + greatest / self.denominator, self.best)
        beyond = 0.0 if greatest <= 0 else greatest / self.least if self.least else np.inf
        return min(self.level + beyond, self.best), estimate
