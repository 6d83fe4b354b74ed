"""All the lists as the search sees them: prices go in, and totals come out.

The lists stay in their parts, perhaps on other machines; see `part`.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.model import GINI
from fairlp.problem import (
    Parts,
    Statistics,
    exact_sum,
    from_digits,
    steps_for,
    typical_size,
)
from fairlp.ranking import Rule
from fairlp.solvers.pdhg.lists import (
    CURVATURE,
    TOTAL,
    UNIT_CURVATURE,
    Halpern,
    SweepTally,
)
from fairlp.solvers.pdhg.part import RESTART, PartScales, PricedPart, survey_greedy

LONG_STEP = 1e12  # a step on utility so long that it ends at the greedy rankings
MAX_UTILITY_SCALE = 30  # in units, for each unit of attention; only outliers give more
# Wolfe's method takes its shortcuts for this many sweeps. A solve that needs more is badly
# conditioned, and their errors would keep it from converging.
HASTY_SWEEPS = 500


class SweepSums(NamedTuple):
    """What one sweep adds up to."""

    totals: Array
    curvature: Array  # as in `SweepTally`
    moved: float  # at a restart, the squared distance of the exposure from its anchor


class Sweeper:
    """The parts of a task, behind one vector of totals and one of prices.

    Entry 0 is the utility less the greedy one, and the goals' measures follow end to end.

    Attributes
    ----------
    units
        The unit of each total, such that a unit of exposure in a list of mean traffic adds about 1.
    tick
        It is called once a sweep, for a progress bar. At first it does nothing.
    firm
        The `firm_floors` of the search in hand.
    counts
        How many candidates add to each total. For utility, it is the number of slots.
    reach
        A bound on the size of each measure's total.
    top, attention
        The most exposure of one candidate; and the sum of the position weights of all lists.
    is_inexact
        Whether some lists are projected by Wolfe's method, which may take several sweeps.
    greedy, greedy_utility
        Each list's greedy utility, as parts; and their sum, in units.
    utility_scale
        The size of that sum, which neither an offset in the scores nor an outlier may inflate.
    """

    def __init__(self, parts: Parts, statistics: Statistics) -> None:
        slots, surveys = statistics.slots, parts.map(survey_greedy)
        self.statistics, self.sweeps = statistics, 0
        self.tick: Callable[[], object] = int
        self.top = float(slots.exposure_weights.max())
        traffic = 2.0 ** round(np.log2(statistics.size / statistics.lists))  # about the mean
        self.attention = statistics.size / traffic * float(slots.position_weights.sum())
        peaks = [  # Gini compares the groups' totals, so they share one unit.
            np.where((peak > 0) & (goal.kind != GINI), peak, 1.0)
            for goal, peak in zip(statistics.goals, statistics.peaks, strict=True)
        ]
        units = np.concatenate([[typical_size(surveys, attrgetter("spread"))], *peaks])
        self.units, self.firm = units * traffic, list[int]()
        self.counts = np.concatenate([[statistics.size * slots.k], *statistics.counts]) / traffic
        self.reach = np.maximum(np.concatenate([[0.0], *statistics.reach]) / self.units, self.top)
        self._resolution = 1 / steps_for(2 * self.reach[1:])
        self.has_rules = any(isinstance(each, Rule) for each in statistics.constraints)
        scales = PartScales(units, traffic, self._resolution, self.top)
        self.parts = parts.map(partial(PricedPart, statistics=statistics, scales=scales), surveys)
        self.is_inexact = any(self.parts.collect(attrgetter("needs_wolfe")))
        self.greedy = surveys.map(attrgetter("utility"))
        self.greedy_utility = exact_sum(surveys, attrgetter("weighted")) / self.units[0]
        self.utility_scale = min(
            exact_sum(surveys, attrgetter("centred")) / self.units[0],
            MAX_UTILITY_SCALE * self.attention,
        )

    def begin(self, iterates: Parts | None = None) -> tuple[Parts, Array]:
        """The `iterates`, by default those of the greedy rankings, and their totals."""
        prices = np.zeros(len(self.units))
        if iterates is None:
            iterates, prices[0] = self.parts.map(attrgetter("empty")), LONG_STEP
        iterates, sums = self.step(iterates, prices, RESTART)
        return iterates, sums.totals

    def step(self, iterates: Parts, prices: Array, halpern: Halpern) -> tuple[Parts, SweepSums]:
        """The next iterates, and the sums of the projections of ``iterate + priced scores``."""
        prices, is_hasty = self._with_firm(prices), self.sweeps < HASTY_SWEEPS
        iterates = self.parts.map(
            partial(PricedPart.step, prices=prices, halpern=halpern, is_hasty=is_hasty), iterates
        )
        return iterates, self._add_up(iterates, attrgetter("tally"))

    def best_totals(self, prices: Array) -> Array:
        """The totals of the best rankings at `prices`."""
        return self._add_up(self.parts, partial(_best_tally, prices=self._with_firm(prices))).totals

    def _with_firm(self, prices: Array) -> Array:
        prices = prices.copy()
        prices[self.firm] = -np.inf
        return prices

    def _add_up(self, parts: Parts, tally_of: Callable[..., SweepTally]) -> SweepSums:
        tally = parts.reduce(_add_tallies, tally_of)
        self.sweeps += 1
        self.tick()
        loss, curvature, moved = from_digits(tally.digits)
        return SweepSums(
            np.append(-loss, tally.measures[:, TOTAL] / self._resolution),
            np.append(curvature, tally.measures[:, CURVATURE] / UNIT_CURVATURE),
            moved,
        )


def _best_tally(part: PricedPart, prices: Array) -> SweepTally:
    return part.best(prices).tally


def _add_tallies(one: SweepTally, other: SweepTally) -> SweepTally:
    return SweepTally(*map(np.add, one, other))
