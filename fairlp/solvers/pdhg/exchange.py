"""All the lists as the search sees them: prices go in, and totals come out."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp.problem import Parts, Statistics, exact_sum, from_digits, steps_for, typical_size
from fairlp.solvers.pdhg.market import BEND, TOTAL, WHOLE_BEND, Tally
from fairlp.solvers.pdhg.point import Blend
from fairlp.solvers.pdhg.shard import Shard, add_tallies, open_part

LONG_STEP = 1e12


class Sums(NamedTuple):
    """What one pass over the lists found."""

    totals: np.ndarray
    bends: np.ndarray  # how fast each total rises with its price, at most
    moved: float  # the squared distance, as `Blend` says


class Exchange:
    """The parts of a task, behind one vector of totals and one of prices.

    Entry 0 is the utility less the greedy one, and the goals' measures follow end to end. Each is
    counted in its entry of `units`, such that a unit of exposure adds about 1.
    """

    def __init__(
        self, parts: Parts, statistics: Statistics, tick: Callable[[], object] = int
    ) -> None:
        openings = parts.keep(open_part)
        self.statistics, self._tick, self.sweeps = statistics, tick, 0
        self.top = float(
            statistics.slots.exposure_weights.max()
        )  # the most exposure of one candidate
        self.attention = statistics.size * float(statistics.slots.position_weights.sum())
        peaks = [
            np.where((peak > 0) & (not goal.is_objective), peak, 1.0)
            for goal, peak in zip(statistics.goals, statistics.peaks, strict=True)
        ]
        self.units = np.concatenate([[typical_size(openings, attrgetter("spread"))], *peaks])
        self.counts = np.concatenate(
            [[statistics.size * statistics.slots.k], *statistics.counts]
        ).astype(float)
        self.steps = steps_for(2 * np.maximum(self.counts[1:], 1) * self.top)
        shard = partial(Shard, unit=self.units[0], peaks=self.units[1:], steps=self.steps)
        self.shards = parts.keep(shard, openings)
        self.greedy = openings.keep(attrgetter("utility"))
        self.utility = exact_sum(self.greedy) / self.units[0]
        # Neither an offset in the scores nor an outlier among them may make a loss look small.
        self.stake = min(exact_sum(self.shards, _centred) / self.units[0], 30 * self.attention)

    def begin(self, iterates: Parts | None = None) -> tuple[Parts, np.ndarray]:
        """The `iterates` and their totals, by a step of no length.

        The default is the best rankings that obey the rules: one very long step from nothing.
        """
        prices = np.zeros(len(self.units))
        if iterates is None:
            iterates, prices[0] = self.shards.keep(Shard.empty), LONG_STEP
        iterates, sums = self.step(iterates, prices, Blend(0.0, True, False))
        return iterates, sums.totals

    def step(self, iterates: Parts, prices: np.ndarray, blend: Blend) -> tuple[Parts, Sums]:
        """Project every list's ``iterate + priced scores``. Returns the next iterates too."""
        iterates = self.shards.keep(
            partial(Shard.step, blend=blend, **self._quote(prices)), iterates
        )
        return iterates, self._read(iterates.reduce(add_tallies, attrgetter("tally")))

    def sweep(self, prices: np.ndarray) -> np.ndarray:
        """The totals of the best rankings at `prices`."""
        return self._read(
            self.shards.reduce(add_tallies, partial(Shard.sweep, **self._quote(prices)))
        ).totals

    def policies(self, iterates: Parts) -> Parts:
        """Each part's `Mixture`."""
        return self.shards.keep(Shard.policy, iterates)

    def _quote(self, prices: np.ndarray) -> dict:
        return {"weight": prices[0] / self.units[0], "by_step": prices[1:] * self.steps}

    def _read(self, tally: Tally) -> Sums:
        self.sweeps += 1
        self._tick()
        loss, bend, moved = from_digits(tally.digits)
        return Sums(
            np.append(-loss / self.units[0], tally.groups[:, TOTAL] * self.steps),
            np.append(bend, tally.groups[:, BEND] / WHOLE_BEND),
            moved,
        )


def _centred(shard: Shard) -> np.ndarray:
    return abs(shard.market.greedy.cumsum(axis=1)[:, -1])
