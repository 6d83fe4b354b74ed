"""The pooled problem as the master sees it: columns of totals, a few from each sweep.

Everything here is scaled. Measure 0 is the utility given up, as a part of the scores' spread, and
the others are the groups' pooled measures, each constraint's in a unit that brings them near 1.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from fairlp._kernels.kinds import COUNT, FIXED, RATIO, SCORE, TOTAL
from fairlp.errors import SolverError
from fairlp.model.problem import LeftOut
from fairlp.solvers.pooled.parts import (
    Census,
    Parts,
    Plan,
    Shard,
    add_up,
    from_limbs,
    steps_for,
    sums,
)

BADLY_SCALED = (
    "the pooled solver found no policy that passes its check, because the problem is too badly "
    "scaled. Round scores or coefficients that are negligible beside the rest to 0."
)


class Columns:
    """The lists, in buckets, and every distinct total that a sweep has found for a bucket.

    Attributes
    ----------
    rows
        The problem's rows, without items, and with each cap's bound filled in.
    spans
        The measures of each of `rows`.
    merits, units
        A measure is a total over its merit, and is scaled by its unit. No merit, no measure.
    natural
        The price of each measure that moves its items by about the spread of the scores.
    bucket, origin, totals
        For each column: its bucket, its sweep's index in `prices`, and its scaled totals.
    """

    def __init__(self, parts: Parts, census: Census, tick: Callable[[], object]) -> None:
        self.size, self._tick = census.size, tick
        edges = list(accumulate((len(rows.labels) for rows in census.rows), initial=1))
        self.spans = [np.arange(first, last) for first, last in pairwise(edges)]
        # More buckets take fewer sweeps, and make a larger master.
        self.buckets = min(max(4 * edges[-1], 32), 256)
        self.shards = parts.keep(partial(Shard, buckets=self.buckets))
        self.prices: list[np.ndarray] = []
        self._known: set[tuple[int, bytes]] = set()
        self.bucket, self.origin = np.empty(0, np.int64), np.empty(0, np.int64)
        self.totals = np.empty((0, edges[-1]))
        self._weigh(parts, census)

        # The first sweep is the greedy ranking, from which losses count and units follow.
        self.unpriced = np.eye(1, edges[-1])[0]
        greedy = self._limbs(self.unpriced)
        self._deficit = greedy[:, 0].copy()
        self._scale(census, from_limbs(greedy.sum(0), self._steps))
        self._record(self.unpriced, greedy)

    def _weigh(self, parts: Parts, census: Census) -> None:
        """Find the merits, the caps' bounds, and the steps in which totals are counted."""
        v, w, _ = census.slots
        exposure, self.rows = census.total(w), list(census.rows)
        merits, bounds, gains = (
            [np.ones(1)],
            [np.array([census.width * census.total(v)])],
            [np.ones(1)],
        )
        for at, (rows, counts, peaks) in enumerate(
            zip(census.rows, census.counts, census.peaks, strict=True)
        ):
            merit = np.full(len(counts), exposure if rows.merit == TOTAL else census.size, float)
            if rows.merit in (COUNT, SCORE):
                merit = counts if rows.merit == COUNT else _sum(parts, at, counts * peaks)
            if isinstance(rows.constraint, LeftOut) and exposure:
                self.rows[at] = rows._replace(upper=_sum(parts, at, merit)[0] / exposure)
            gain = np.ones(len(peaks)) if rows.gain == COUNT else np.where(peaks > 0, peaks, 1.0)
            merits.append(merit[:-1])
            gains.append(gain[:-1])
            bounds.append((gain * np.minimum(counts * w.max(), exposure))[:-1])
        self.merits, self._gains = np.concatenate(merits), np.concatenate(gains)
        self._steps = steps_for(np.concatenate(bounds))

    def _scale(self, census: Census, greedy: np.ndarray) -> None:
        v, w, _ = census.slots
        steps = steps_for(np.array([census.height, census.width]) * census.total(v))
        best, spread = from_limbs(add_up(self.shards, Shard.heads, steps=steps), steps)
        self.units = np.ones(len(greedy))
        # The spread is that of the best scores alone, so that a low outlier does not set it.
        self.units[0] = max(spread, greedy[0]) or census.width * census.total(v) or 1.0
        self.greedy_utility = (best - greedy[0]) / self.units[0]
        exposure = census.total(w) or 1.0
        for rows, span in zip(self.rows, self.spans, strict=True):
            if rows.rule == RATIO and greedy[span].any():
                self.units[span] = greedy[span].sum() / self.merits[span].sum()
            elif rows.gain == FIXED:
                self.units[span] = self._gains[span] * exposure / census.size
        self._divisors = np.where(self.merits > 0, self.merits * self.units, np.inf)
        self.natural = np.minimum(self._divisors / (exposure * self._gains), 1.0)

    def sweep(self, price: np.ndarray) -> tuple[float, int]:
        """The least that any policy costs at `price`, and how many new columns show it."""
        costs, known = self.costs(price), len(self.bucket)
        totals = self._record(costs, self._limbs(costs))
        return float(totals.sum(0) @ price), len(self.bucket) - known

    def _limbs(self, costs: np.ndarray) -> np.ndarray:
        if not (abs(costs) < 1e190).all():  # a priced score must stay finite
            raise SolverError(BADLY_SCALED)
        self._tick()
        return add_up(self.shards, Shard.sweep, price=costs, steps=self._steps)

    def _record(self, costs: np.ndarray, limbs: np.ndarray) -> np.ndarray:
        limbs[:, 0] -= self._deficit
        with np.errstate(all="ignore"):
            totals = from_limbs(limbs, self._steps) / self._divisors
        if not np.isfinite(totals).all():
            raise SolverError(BADLY_SCALED)
        names = [(bucket, row.tobytes()) for bucket, row in enumerate(limbs)]
        new = np.flatnonzero([name not in self._known for name in names])
        self._known.update(names)
        self.bucket = np.append(self.bucket, new)
        self.origin = np.append(self.origin, np.full(len(new), len(self.prices)))
        self.totals = np.concatenate((self.totals, totals[new]))
        self.prices.append(costs)
        return totals

    def costs(self, price: np.ndarray) -> np.ndarray:
        """A price on scaled measures as one on each unit of gain, in the scores' own unit."""
        return price * (self.units[0] / self._divisors)

    def price(self, costs: np.ndarray) -> np.ndarray:
        """The inverse of `costs`."""
        return costs * (self.merits * self.units / self.units[0])

    def plan(self, weights: np.ndarray) -> Plan:
        """The policy that mixes the first columns with these `weights`."""
        used = np.flatnonzero(weights)
        sweeps, which = np.unique(self.origin[used], return_inverse=True)
        table = np.zeros((self.buckets, len(sweeps)))
        table[self.bucket[used], which] = weights[used]
        return Plan(np.array([self.prices[at] for at in sweeps]), table)


def _sum(parts: Parts, at: int, bounds: np.ndarray) -> np.ndarray:
    steps = steps_for(bounds)
    return from_limbs(add_up(parts, sums, at=at, steps=steps), steps)
