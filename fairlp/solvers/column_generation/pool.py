"""The pooled problem as the master sees it: columns of totals, a few from each sweep.

Everything here is scaled. Measure 0 is the utility given up, and the others are the groups' pooled
measures, each goal's in a unit that brings them near 1. *Prices* are on these scaled measures.
*Costs* are the same on each unit of gain, in the scores' own unit, and so outlive a rescaling.
"""

from collections.abc import Callable
from functools import partial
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
from fairlp.solvers.column_generation.sweep import SweptPart
from fairlp.solvers.pooled_task import BADLY_SCALED

BUCKET_ITEMS = 100_000  # a sweep of this many takes about as long as a bucket adds to the master
HUGE = 1e6  # a scaled measure above this belongs to a group of tiny merit


class ColumnPool:
    """The lists, in buckets, and every distinct total that a sweep has found for a bucket.

    Attributes
    ----------
    spans
        The indexes of each goal's measures.
    merits, units
        A measure is a total over its merit, and is scaled by its unit.
    spread
        How much utility the order decides in lists like most of these; the first unit of loss.
    typical
        The price of each measure that moves its items by about a unit of loss.
    firm
        The `firm_floors` of the master that is in use.
    bucket, origin, totals
        For each column: its bucket, its sweep's index in `sweep_costs`, and its unscaled totals.
    """

    def __init__(self, parts: Parts, statistics: Statistics, tick: Callable[[], object]) -> None:
        self.statistics, self._tick = statistics, tick
        self.merits = np.concatenate([[1.0], *statistics.merits])
        count = len(self.merits)
        self.spans = statistics.spans()
        # More buckets take fewer sweeps, and make a larger master.
        self.buckets = min(max(count, statistics.candidates // BUCKET_ITEMS, 32), 256)
        self.parts = parts.map(partial(SweptPart, buckets=self.buckets, statistics=statistics))
        self.greedy_utility = exact_sum(self.parts, lambda p: p.floors.traffic * p.greedy_utility)
        # The power of two below the median, since too great a spread would loosen the gap.
        self.spread = statistics.size * typical_size(self.parts, attrgetter("spreads")) / 2
        self._steps = steps_for(np.concatenate([[], *statistics.reach]))

        self.sweep_costs: list[np.ndarray] = []
        self.firm: list[int] = []
        self._known: set[tuple[int, bytes]] = set()
        self.bucket = self.origin = np.empty(0, np.int64)
        self.totals, self.unpriced = np.empty((0, count)), np.eye(1, count)[0]
        self._choose_units(self._sweep(self.unpriced))
        if self.columns().max() > HUGE:
            # The master cannot give a huge column a weight of 1, so it needs another to begin with.
            self.sweep(self.unpriced + (self.typical < 1 / HUGE))

    def _choose_units(self, greedy: np.ndarray) -> None:
        """A ratio's unit is its mean measure in the `greedy` totals, and a bound's is its range."""
        statistics = self.statistics
        self.units = np.full(len(greedy), self.spread)
        gains = np.concatenate([[0.0], *statistics.peaks]) * statistics.exposure
        for goal, span in zip(statistics.goals, self.spans, strict=True):
            merits = self.merits[span]
            if goal.kind == RATIO and greedy[span].any():
                self.units[span] = greedy[span].sum() / merits.sum()
            elif merits.any():
                self.units[span] = gains[span].max() / merits.max() or 1.0
        self._divisors = np.where(self.merits > 0, self.merits * self.units, np.inf)
        self.typical = np.divide(
            self._divisors, gains, out=np.ones(len(gains)), where=self._divisors < gains
        )

    def rescale(self, unit: float) -> None:
        """Count loss in `unit`s of utility from now on."""
        self.units[0] = self._divisors[0] = unit

    def sweep(self, prices: np.ndarray) -> np.ndarray:
        """The measures of the policy that costs least at `prices`. Its columns join the pool."""
        # Only the proportions of the costs matter, and a priced score must stay finite.
        costs = prices * (min(self.units[0], 1.0) / self._divisors)
        costs /= costs[0] if costs[0] > 1e-150 * abs(costs).max() else abs(costs).max() or 1.0
        if not np.isfinite(costs).all():
            raise SolverError(BADLY_SCALED)
        costs[self.firm] = np.inf
        return self._scaled(self._sweep(costs))

    def _sweep(self, costs: np.ndarray) -> np.ndarray:
        self._tick()
        sums = add_up(self.parts, SweptPart.sweep, costs=costs, steps=self._steps)
        limbs, digits = np.split(sums, [2 * len(self._steps)], axis=1)
        gains = from_limbs(limbs.reshape(self.buckets, -1, 2), self._steps)
        totals = np.column_stack((from_digits(digits), gains))
        names = [(bucket, row.tobytes()) for bucket, row in enumerate(totals)]
        new = np.flatnonzero([name not in self._known for name in names])
        self._known.update(names)
        self.bucket = np.append(self.bucket, new)
        self.origin = np.append(self.origin, np.full(len(new), len(self.sweep_costs)))
        self.totals = np.concatenate((self.totals, totals[new]))
        self.sweep_costs.append(costs)
        return totals.sum(axis=0)

    def _scaled(self, totals: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip(totals / self._divisors, -1e200, 1e200)

    def columns(self, first: int = 0) -> np.ndarray:
        """The measures of each column from the `first` on."""
        return self._scaled(self.totals[first:])

    def measures(self, weights: np.ndarray) -> np.ndarray:
        """The measures of the policy that mixes the first columns with these `weights`."""
        return self._scaled(weights @ self.totals[: len(weights)])

    def loss(self, weights: np.ndarray) -> float:
        """The utility that this policy gives up, unscaled."""
        return float(weights @ self.totals[: len(weights), 0])

    def costs(self, prices: np.ndarray) -> np.ndarray:
        """`prices` as costs."""
        return prices * (self.units[0] / self._divisors)

    def prices(self, costs: np.ndarray) -> np.ndarray:
        """`costs` as prices."""
        return costs * (self.merits * self.units) / self.units[0]

    def policies(self, weights: np.ndarray, problems: Parts) -> Parts:
        """Each part's `Mixture`, made by repeating the sweeps that these `weights` use."""
        used = np.flatnonzero(weights)
        sweeps, which = np.unique(self.origin[used], return_inverse=True)
        table = np.zeros((len(sweeps), self.buckets))
        table[which, self.bucket[used]] = weights[used]
        costs = [self.sweep_costs[at] for at in sweeps]
        return self.parts.map(partial(SweptPart.mixture, costs=costs, weights=table), problems)
