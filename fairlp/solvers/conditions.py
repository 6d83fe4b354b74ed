"""The goals as the pooled methods hold them: convex conditions on one vector of totals.

A method maximises a sum of *terms*, each a concave function h of some of the totals. A condition is
the term that is 0 where it holds. Every dual bound needs a term's conjugate, and the first-order
method also needs its prox. Prices here are added to the scores.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.solvers.pooled_task import NEGLIGIBLE

UTILITY = np.zeros(1, np.int64)  # the span of utility
MET = NEGLIGIBLE / 2  # the part of itself by which a bound or a ratio may be missed


class Term(ABC):
    """A concave function h of the totals at the indices `span`.

    An argument called `totals` has all the totals. Any other array has only those of the span.
    """

    span: Array

    @abstractmethod
    def prox(self, point: Array, damping: Array) -> Array:
        """The prices after one dual step, in which each has the step size ``1/damping``.

        With s for the damping, they are ``(y − point)/s``, where y maximises
        ``h(y) − Σ (y − point)²/(2s)``. By Moreau's identity, that is the prox of h's conjugate.
        """

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        """Prices near these at which the greatest ``h(y) − prices·y`` is finite, and its value."""
        return prices, 0.0

    def tightened(self, margin: float) -> "Term":
        """The same term or, for a condition that allows it, one that is stricter by that part."""
        return self


class Condition(Term):
    """An indicator function: h is 0 where the condition holds, and -inf elsewhere."""

    @abstractmethod
    def violation(self, totals: Array) -> float:
        """How far `totals` are from the condition, in tolerances. Up to 1 counts as feasible."""

    def including(self, totals: Array) -> "Condition":
        """The condition that `totals` meet exactly, if this is a goal that they miss."""
        return self


@dataclass
class BudgetCondition(Condition):
    """At most `loss` of utility is given up, or `rounding` more."""

    loss: float
    rounding: float
    span = UTILITY

    def prox(self, point: Array, damping: Array) -> Array:
        return np.maximum(-self.loss - point, 0.0) / damping

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        return np.maximum(prices, 0.0), prices[0] * self.loss if prices[0] > 0 else 0.0

    def tightened(self, margin: float) -> Term:
        return replace(self, loss=self.loss * (1 - margin))

    def violation(self, totals: Array) -> float:
        lost = -totals[0]
        return (lost - self.loss) / max(self.rounding, 1e-10 * min(self.loss, lost))


@dataclass(eq=False)
class BoundsCondition(Condition):
    """The totals lie between `lower` and `upper`, or outside them by a shortfall of `slack`."""

    span: Array
    lower: Array
    upper: Array
    weights: Array  # what a unit of each total counts for in the shortfall; the greatest is 1
    reach: Array  # no total is greater in magnitude
    slack: float = 0.0
    allowed: float = MET  # the part of itself by which a bound may be missed

    def prox(self, point: Array, damping: Array) -> Array:
        prices = (np.minimum(np.maximum(point, self.lower), self.upper) - point) / damping
        if not self.slack:
            return prices
        # As in a projection onto the l1 ball, the slack brings the highest prices down to a cap.
        level = water_level(abs(prices) / self.weights, damping * self.weights**2, 0.0, self.slack)
        cap = max(level, 0.0) * self.weights
        return np.clip(prices, -cap, cap)

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        bounds = np.where(prices > 0, self.lower, self.upper)
        finite = np.isfinite(bounds)
        prices = np.where(finite, prices, 0.0)
        paid = (prices[finite] * bounds[finite]).sum()
        return prices, self.slack * (abs(prices) / self.weights).max() - paid

    def tightened(self, margin: float) -> Term:
        if self.slack:
            return self
        most = (self.upper - self.lower) / 4
        up, down = (
            np.minimum(margin * np.minimum(abs(bound), self.reach), most)
            for bound in (self.lower, self.upper)
        )
        return replace(self, lower=self.lower + up, upper=self.upper - down)

    def violation(self, totals: Array) -> float:
        if self.slack:
            return (self.shortfall(totals) - self.slack) / (5 * MET * (self.size + self.slack))
        # A bound is met relative to itself, down to where rounding in the total takes over.
        nearer = np.where(totals[self.span] < self.lower, self.lower, self.upper)
        bounds = np.minimum(abs(nearer), self.reach)
        allowed = self.allowed * bounds + np.where(bounds, 1e-14, 5e-13) * self.reach
        return (self._outside(totals) / allowed).max()

    def including(self, totals: Array) -> Condition:
        if self.slack:
            return self.relaxed(totals)
        own = totals[self.span]
        return replace(self, lower=np.minimum(self.lower, own), upper=np.maximum(self.upper, own))

    def relaxed(self, totals: Array) -> Condition:
        """The condition of a shortfall as small as that of `totals`."""
        return replace(self, slack=self.shortfall(totals) + 1e-9 * self.size)

    def shortfall(self, totals: Array) -> float:
        """The weighted sum of how far `totals` are outside the bounds."""
        return (self.weights * self._outside(totals)).sum()

    @cached_property
    def size(self) -> float:
        """The weighted sum of the bounds, beside which a shortfall is large or small."""
        bounds = abs(np.where(self.lower > 0, self.lower, self.upper))
        return (self.weights * np.clip(bounds, 1e-3 * self.reach, self.reach)).sum()

    def _outside(self, totals: Array) -> Array:
        own = totals[self.span]
        return np.maximum(np.maximum(self.lower - own, own - self.upper), 0.0)


@dataclass(eq=False)
class RatioCondition(Condition):
    """The least of the measures ``totals/merits`` is at least `ratio` times the greatest."""

    span: Array
    merits: Array
    ratio: float

    def prox(self, point: Array, damping: Array) -> Array:
        """Clip the measures to ``[ratio·top, top]``, for the top that moves them least."""
        measures = point / self.merits
        top = max(water_level(measures, self.merits**2 / damping, self.ratio, 0.0), 0.0)
        return (np.clip(measures, self.ratio * top, top) - measures) * self.merits / damping

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        """Shrink the negative prices into the dual cone, where no fair totals are worth under 0."""
        positive = self.ratio * (np.maximum(prices, 0.0) * self.merits).sum()
        negative = (np.maximum(-prices, 0.0) * self.merits).sum()
        if negative > positive:
            prices = np.where(prices < 0, prices * (positive / negative), prices)
        return prices, 0.0

    def tightened(self, margin: float) -> Term:
        return replace(self, ratio=min(self.ratio * (1 + margin), 1.0))

    def violation(self, totals: Array) -> float:
        return (self.ratio - self.reached(totals)) / (MET * self.ratio + 1e-12)

    def relaxed(self, totals: Array) -> Condition:
        """The condition of a ratio as high as that of `totals`, up to this one."""
        return replace(self, ratio=min(self.ratio, self.reached(totals)))

    including = relaxed

    def reached(self, totals: Array) -> float:
        """The ratio of these totals."""
        return float(evaluate.ratio(np.maximum(totals[self.span], 0.0) / self.merits))


@kernel
def water_level(values: Array, weights: Array, ratio: float, amount: float) -> float:
    """The t at which ``Σ weights·((values − t)⁺ − ratio·(ratio·t − values)⁺) = amount ≥ 0``.

    The sum is piecewise linear and falls as t rises, so this is Newton's method within a bracket.
    """
    t, low, high = values[0], -np.inf, np.inf
    for _ in range(200):
        intercept = slope = 0.0
        for g in range(len(values)):
            above, below = weights[g] * (values[g] >= t), weights[g] * (values[g] < ratio * t)
            intercept += (above + ratio * below) * values[g]
            slope += above + ratio * ratio * below
        root = (intercept - amount) / slope if slope else t
        if root == t:
            break
        low, high = (t, high) if root > t else (low, t)
        t = root if low < root < high else (low + high) / 2
        if not low < t < high:
            return min(max(root, low), high)
    return t
