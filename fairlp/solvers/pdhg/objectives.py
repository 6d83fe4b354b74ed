"""The terms that are objectives: utility, nearness to a condition, Gini and Nash welfare."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fairlp._jit import Array, kernel, unsigned
from fairlp.model import evaluate
from fairlp.solvers.conditions import (
    UTILITY,
    BoundsCondition,
    RatioCondition,
    Term,
    water_level,
)
from fairlp.solvers.pooled_task import allowed_gap

SHORTFALL_TOLERANCE = 3e-7  # the closest policy's shortfall has at most this tolerance
LEAST_TOTAL = 1e-300  # keeps the logarithm of a total of 0 finite, so that states can be compared


class ObjectiveTerm(Term):
    """A term whose `value` is maximised under the conditions. The value need not be h itself."""

    tolerance: float
    best = np.inf  # no totals have a greater value
    scale = 1.0  # the size of its prices
    first_step = 1.0  # multiplies the step size at which a search begins; it is tuned
    estimate = -np.inf  # of the best value, from the last `bound`
    denominator = 1.0  # a change in h, over this, is about the change in value

    @abstractmethod
    def value(self, totals: Array) -> float:
        """In the objective's own units."""

    def allowed_gap(self, value: float) -> float:
        """The gap that will do at this value."""
        return self.tolerance

    def update(self, totals: Array) -> None:
        """Adapt h, or its `scale`, to the latest totals before an epoch."""

    def bound(self, greatest: float) -> float:
        """A bound on the value, from one on h."""
        self.estimate = greatest / self.denominator
        return self.estimate

    def height(self, totals: Array) -> float:
        """The function h itself."""
        return self.value(totals) * self.denominator


@dataclass
class UtilityObjective(ObjectiveTerm):
    """The total utility, less the `greedy` one."""

    tolerance: float
    greedy: float
    utility_scale: float  # as in `Sweeper`
    least_gap: float  # a gap this small always does
    span = UTILITY

    def prox(self, point: Array, damping: Array) -> Array:
        return np.ones(1)

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        return np.ones(1), 0.0

    def value(self, totals: Array) -> float:
        return totals[0]

    def allowed_gap(self, value: float) -> float:
        return max(
            allowed_gap(self.tolerance, self.greedy, self.utility_scale, -value), self.least_gap
        )


@dataclass
class PenalisedUtility(ObjectiveTerm):
    """Utility, plus `weight` times the h of an earlier objective.

    No policy with as great an h has more utility than the best of these. A high enough weight
    keeps h near its optimum, and that is far better conditioned than a constraint which does so.
    """

    aim: ObjectiveTerm
    weight: float
    tolerance: float
    gap: float  # that will do

    def __post_init__(self) -> None:
        self.span = np.append(UTILITY, self.aim.span)

    def prox(self, point: Array, damping: Array) -> Array:
        return np.append(1.0, self.weight * self.aim.prox(point[1:], self.weight * damping[1:]))

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        own, value = self.aim.conjugate(prices[1:] / self.weight)
        return np.append(1.0, self.weight * own), self.weight * value

    def value(self, totals: Array) -> float:
        return totals[0] + self.weight * self.aim.height(totals)

    def allowed_gap(self, value: float) -> float:
        return self.gap


class ShortfallObjective(ObjectiveTerm):
    """Minus the shortfall of some bounds."""

    def __init__(self, bounds: BoundsCondition, tolerance: float) -> None:
        self.span, self.bounds = bounds.span, bounds
        self.tolerance = min(tolerance, SHORTFALL_TOLERANCE)

    def prox(self, point: Array, damping: Array) -> Array:
        return np.clip(self.bounds.prox(point, damping), -self.bounds.weights, self.bounds.weights)

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        return self.bounds.conjugate(prices)

    def value(self, totals: Array) -> float:
        return -self.bounds.shortfall(totals)

    def allowed_gap(self, value: float) -> float:
        return self.tolerance * (self.bounds.size - value)


class QuotientObjective(ObjectiveTerm):
    """A value that is a concave function over a positive one, by Dinkelbach's method.

    h is ``numerator − target·denominator``, where the target is Dinkelbach's parameter. If no
    policy makes h positive, none has a value above the target. So `update` sets

        target = value reached + part·tolerance.

    With any part under 1, such a proof leaves a gap within the tolerance. Only that limit is
    derived: the parts themselves, 0.3 for a ratio and 0.6 for Gini, are tuned.
    """

    target: float
    least_denominator = 0.0  # of any policy, or 0 if that is not known

    def bound(self, greatest: float) -> float:
        beyond = 0.0
        if greatest > 0:
            beyond = greatest / self.least_denominator if self.least_denominator else np.inf
        self.estimate = min(self.target + greatest / self.denominator, self.best)
        return min(self.target + beyond, self.best)


class RatioObjective(QuotientObjective):
    """The least measure over the greatest, up to the ratio that a `goal` asks for."""

    def __init__(self, goal: RatioCondition, tolerance: float) -> None:
        self.span, self.goal, self.tolerance, self.best = goal.span, goal, tolerance, goal.ratio
        self.scale = 2 / goal.merits.sum()

    def prox(self, point: Array, damping: Array) -> Array:
        """Clip the measures, so that the prices sum to 1 below and to the target above."""
        merits = self.goal.merits
        measures, weights = point / merits, merits**2 / damping
        low = -water_level(-measures, weights, 0.0, 1.0)
        high = water_level(measures, weights, 0.0, self.target)
        if low > high:
            low = high = ((weights * measures).sum() + 1 - self.target) / weights.sum()
        return (np.clip(measures, low, high) - measures) * merits / damping

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        return replace(self.goal, ratio=self.target).conjugate(prices)

    def value(self, totals: Array) -> float:
        return min(self.goal.reached(totals), self.best)

    def update(self, totals: Array) -> None:
        """Aim beyond the dual estimate too, as one lagging group can make the value far too low."""
        self.target = min(max(self.value(totals), self.estimate) + 0.3 * self.tolerance, 1.0)
        self.denominator = (totals[self.span] / self.goal.merits).max() or 1.0


class GiniObjective(QuotientObjective):
    """Minus the Gini coefficient of the totals, whose sum is at least `least`."""

    best = 0.0

    def __init__(self, span: Array, least: float, tolerance: float) -> None:
        self.span, self.least_denominator, self.tolerance = span, least, tolerance

    def prox(self, point: Array, damping: Array) -> Array:
        return _gini_prox(point - self.target * damping, 1 / damping) - self.target

    def value(self, totals: Array) -> float:
        return -np.fmax(evaluate.gini(totals[self.span]), 0.0)  # totals of 0 count as equal

    def update(self, totals: Array) -> None:
        self.target = self.value(totals) + 0.6 * self.tolerance
        self.denominator = totals[self.span].sum() or 1.0

    def height(self, totals: Array) -> float:
        return (self.value(totals) - self.target) * totals[self.span].sum()


@kernel
def _gini_prox(point: Array, steps: Array) -> Array:
    """The prices of the prox of Gini's numerator, by Fujishige's decomposition algorithm.

    They lie in the permutahedron of the weights ``(G − 1 − 2i)/G``. Guess that a run of groups ends
    at one total. If the few with the highest prices would then have more than as many weights
    allow, they end below the rest, and each side is solved alone.

    The worst such set has every price above some weight, and none below the next. So it takes no
    sort to find it, but only a histogram of the prices, with a bucket for each weight.
    """
    size, prices, sums = len(point), np.empty(len(point)), np.zeros(len(point))
    order, buckets, counts = np.arange(size), np.empty(size, np.int64), np.zeros(size, np.int64)
    ends = np.empty(size + 1, np.int64)  # a stack of runs
    first, depth, ends[0] = 0, 0, size
    while depth >= 0:
        end = ends[depth]
        # The common total is base + height/mass. Counting from one group makes a lone price exact.
        base, mass, height = point[order[first]], 0.0, (size - first - end) * (end - first) / size
        for group in order[first:end]:
            mass += steps[unsigned(group)]
            height += (point[unsigned(group)] - base) * steps[unsigned(group)]
        for at in range(unsigned(first), unsigned(end)):
            group = unsigned(order[at])
            prices[group] = price = (height / mass - (point[group] - base)) * steps[group]
            buckets[at] = bucket = unsigned(min(end - 1, max(first, (1 - price) * size / 2)))
            sums[bucket] += price
            counts[bucket] += 1
        cut, last, taken, total, most = end, 0, first, 0.0, 0.0
        for bucket in range(unsigned(first), unsigned(end)):
            taken, total = taken + counts[bucket], total + sums[bucket]
            excess = total - (size - first - taken) * (taken - first) / size
            if excess > most and taken < end:
                cut, last, most = taken, bucket, excess
            sums[bucket] = counts[bucket] = 0
        if cut == end:
            first, depth = end, depth - 1
            continue
        depth += 1
        ends[depth], taken = cut, first
        for at in range(unsigned(first), unsigned(end)):  # Lomuto's partition, without a branch
            order[at], order[unsigned(taken)] = order[unsigned(taken)], order[at]
            taken += buckets[at] <= last
    return prices


@dataclass(eq=False)
class NashObjective(ObjectiveTerm):
    """The mean of ``weight·log(offset + total)``, less a constant; h is the sum.

    The `weights` have a mean of 1. The `offsets` are in the totals' units, and are all 0 or none.
    """

    span: Array
    weights: Array
    offsets: Array
    tolerance: float
    first_step = 8.0  # A total pools many lists, so that h is nearly linear in any one of them.

    def __post_init__(self) -> None:
        self.denominator, self.has_offset = len(self.span), bool(self.offsets.all())
        # h counts the totals in these units, so that with an offset it is log(1 + total).
        self._units = np.where(self.offsets, self.offsets, 1.0)

    def only(self, kept: Array) -> "NashObjective":
        """The same objective over some of the groups."""
        weights = self.weights[kept]
        return NashObjective(
            self.span[kept], weights / weights.mean(), self.offsets[kept], self.tolerance
        )

    def update(self, totals: Array) -> None:
        """The scale is the mean slope of h or, if that may be infinite, the slope at the mean."""
        own = self.offsets + totals[self.span]
        self.scale = np.mean(1 / own) if self.has_offset else 1 / (own.mean() or 1.0)

    def prox(self, point: Array, damping: Array) -> Array:
        """The positive root of ``damping·p² + (offset + point)·p = weight``, computed stably."""
        half = (self.offsets + point) / 2
        far = abs(half) + np.sqrt(half**2 + damping * self.weights)
        return np.where(half > 0, self.weights / far, far / damping)

    def conjugate(self, prices: Array) -> tuple[Array, float]:
        # No total is negative, so a price above weight/offset gains nothing.
        slopes = np.minimum(prices * self._units / self.weights, 1.0 if self.has_offset else np.inf)
        return prices, self.weights @ (slopes * self.has_offset - 1 - np.log(slopes))

    def value(self, totals: Array) -> float:
        own = np.maximum(totals[self.span] / self._units, LEAST_TOTAL)
        return evaluate.welfare(own, self.has_offset, self.weights)

    def held_at(self, totals: Array) -> BoundsCondition:
        """Floors just under these totals. Welfare is strictly concave, so no others are as good."""
        own, part = totals[self.span], self.tolerance / 4
        ones, reach = np.ones(len(own)), own + self.offsets
        return BoundsCondition(
            self.span, own * (1 - part), np.inf * ones, ones, reach, allowed=2 * part
        )
