"""The pooled problem as the master sees it: columns of totals, a few from each sweep.

Everything here is scaled. Measure 0 is the utility given up, and the others are the groups' pooled
measures, each goal's in a unit that brings them near 1.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter

import numpy as np

from fairlp.errors import SolverError
from fairlp.model import RATIO
from fairlp.problem import (
    Parts,
    Statistics,
    add_up,
    exact_sum,
    from_digits,
    from_limbs,
    steps_for,
    typical_size,
)
from fairlp.solvers.column_generation.shard import Plan, Shard
from fairlp.solvers.pooled_task import BADLY_SCALED

BUCKET_ITEMS = 100_000  # a sweep of so many takes about as long as a bucket adds to the master
HUGE = 1e6  # a scaled measure above this belongs to a group of tiny merit


class Pool:
    """The lists, in buckets, and every distinct total that a sweep has found for a bucket.

    Attributes
    ----------
    spans
        The measures of each of the statistics's goals.
    merits, units
        A measure is a total over its merit, and is scaled by its unit.
    spread
        The utility that is at stake in lists like most of these, and the first unit of loss.
    natural
        The price of each measure that moves its items by about a unit of loss.
    bucket, origin, totals
        For each column: its bucket, its sweep's index in `prices`, and its scaled totals.
    """

    def __init__(self, parts: Parts, statistics: Statistics, tick: Callable[[], object]) -> None:
        self.statistics, self._tick = statistics, tick
        edges = list(accumulate(map(len, statistics.merits), initial=1))
        self.spans = [np.arange(first, last) for first, last in pairwise(edges)]
        # More buckets take fewer sweeps, and make a larger master.
        self.buckets = min(max(edges[-1], statistics.candidates // BUCKET_ITEMS, 32), 256)
        self.shards = parts.keep(partial(Shard, buckets=self.buckets))
        self.greedy_utility = exact_sum(self.shards, attrgetter("greedy_utility"))
        self.spread = statistics.size * typical_size(self.shards, attrgetter("spreads"))
        self.merits = np.concatenate([[1.0], *statistics.merits])
        self._steps = steps_for(np.concatenate([[], *statistics.reach]))

        self.prices: list[np.ndarray] = []
        self._known: set[tuple[int, bytes]] = set()
        self.bucket, self.origin = np.empty(0, np.int64), np.empty(0, np.int64)
        self.totals, self._losses = np.empty((0, edges[-1])), np.empty(0)
        self.unpriced = np.eye(1, edges[-1])[0]
        greedy = self._add_up(self.unpriced)
        self._scale(greedy.sum(axis=0))
        if self._record(self.unpriced, greedy).max() > HUGE:
            # The master cannot give a huge column a weight of 1, so it needs another to begin with.
            self.sweep(self.unpriced + (self.natural < 1 / HUGE))

    def _scale(self, greedy: np.ndarray) -> None:
        statistics = self.statistics
        self.units = np.full(len(greedy), self.spread)
        for goal, span, peaks in zip(statistics.goals, self.spans, statistics.peaks, strict=True):
            merits = self.merits[span]
            if goal.kind == RATIO and greedy[span].any():
                self.units[span] = greedy[span].sum() / merits.sum()
            elif merits.any():
                self.units[span] = peaks.max() * statistics.exposure / merits.max() or 1.0
        self._divisors = np.where(self.merits > 0, self.merits * self.units, np.inf)
        gains = np.concatenate([[0.0], *statistics.peaks]) * statistics.exposure
        steep = self._divisors < gains
        self.natural = np.divide(self._divisors, gains, out=np.ones(len(gains)), where=steep)

    def rescale(self, unit: float) -> None:
        """Count loss in `unit`s of utility from now on."""
        with np.errstate(over="ignore"):
            self.totals[:, 0] = np.minimum(self._losses / unit, 1e200)
        self.units[0] = self._divisors[0] = unit

    def sweep(self, price: np.ndarray) -> np.ndarray:
        """The measures of the policy that costs least at `price`. Its columns join the pool."""
        # Only the proportions of the costs matter, and a priced score must stay finite.
        costs = price * (min(self.units[0], 1.0) / self._divisors)
        costs /= costs[0] if costs[0] > 1e-150 * abs(costs).max() else abs(costs).max() or 1.0
        return self._record(costs, self._add_up(costs)).sum(axis=0)

    def _add_up(self, costs: np.ndarray) -> np.ndarray:
        """Each bucket's loss and its groups' totals, when every list is ranked at `costs`."""
        if not np.isfinite(costs).all():
            raise SolverError(BADLY_SCALED)
        self._tick()
        sums = add_up(self.shards, Shard.sweep, costs=costs, steps=self._steps)
        limbs, digits = np.split(sums, [2 * len(self._steps)], axis=1)
        totals = from_limbs(limbs.reshape(self.buckets, -1, 2), self._steps)
        return np.column_stack((from_digits(digits), totals))

    def _record(self, costs: np.ndarray, found: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            totals = np.clip(found / self._divisors, -1e200, 1e200)
        names = [(bucket, row.tobytes()) for bucket, row in enumerate(found)]
        new = np.flatnonzero([name not in self._known for name in names])
        self._known.update(names)
        self.bucket = np.append(self.bucket, new)
        self.origin = np.append(self.origin, np.full(len(new), len(self.prices)))
        self.totals = np.concatenate((self.totals, totals[new]))
        self._losses = np.append(self._losses, found[new, 0])
        self.prices.append(costs)
        return totals

    def measures(self, weights: np.ndarray) -> np.ndarray:
        """The measures of the policy that mixes the first columns with these `weights`."""
        return weights @ self.totals[: len(weights)]

    def blend(self, weights: np.ndarray, other: np.ndarray, part: float) -> np.ndarray:
        """The policy that follows `other` this `part` of the time."""
        found = np.zeros(len(self.bucket))
        found[: len(weights)] += (1 - part) * weights
        found[: len(other)] += part * other
        return found

    def loss(self, weights: np.ndarray) -> float:
        """The utility that this policy gives up, unscaled."""
        return float(weights @ self._losses[: len(weights)])

    def costs(self, price: np.ndarray) -> np.ndarray:
        """A price on scaled measures as one on each unit of gain, in the scores' own unit."""
        return price * (self.units[0] / self._divisors)

    def price(self, costs: np.ndarray) -> np.ndarray:
        """The inverse of `costs`."""
        return costs * (self.merits * self.units) / self.units[0]

    def plan(self, weights: np.ndarray) -> Plan:
        """The policy that mixes the first columns with these `weights`, for shards to follow."""
        used = np.flatnonzero(weights)
        sweeps, which = np.unique(self.origin[used], return_inverse=True)
        table = np.zeros((self.buckets, len(sweeps)))
        table[self.bucket[used], which] = weights[used]
        return Plan(np.array([self.prices[at] for at in sweeps]), table)
