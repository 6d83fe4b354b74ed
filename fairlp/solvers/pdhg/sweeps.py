"""All the lists as the search sees them: prices go in, and totals come out.

The lists stay in their parts, perhaps on other machines. Work on a part changes nothing that it was
given, so an earlier iterate stays valid, and a lost one can be made again.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step
from fairlp.inputs import Slots
from fairlp.policy import MAX_ENTRIES, Mixture, require_entries
from fairlp.problem import (
    Parts,
    Problem,
    Statistics,
    exact_sum,
    from_digits,
    no_digits,
    steps_for,
    typical_size,
)
from fairlp.ranking import Ranker, RuleTables, longest_list, new_ranker, tie_blocks
from fairlp.solvers.pdhg.lists import (
    CURVATURE,
    TOTAL,
    UNIT_CURVATURE,
    ClassPrices,
    GainMatrix,
    Halpern,
    ListWorkspace,
    PartLists,
    SparseExposure,
    SweepTally,
    WeightedRankings,
    load_iterate,
    price_list,
    store_projection,
)
from fairlp.solvers.pdhg.permutahedron import (
    IsotonicPools,
    decompose,
    order_slots,
    project_on_permutahedron,
)
from fairlp.solvers.pdhg.wolfe import ActiveSet, project_by_wolfe

DONE, FULL = -1, -2  # how a sweep ended: it is FULL if the new iterate needs longer arrays
MAJOR_CYCLES = 2  # of Wolfe's method, for one list in one step
LONG_STEP = 1e12  # a step on utility so long that it ends at the greedy rankings
MAX_UTILITY_SCALE = 30  # in units, for each unit of attention; only outliers give more
RESTART = Halpern(0.0, restart=True, needs_loss=True)


class SweepSums(NamedTuple):
    """What one sweep adds up to."""

    totals: Array
    curvature: Array  # as in `SweepTally`
    moved: float  # at a restart, the squared distance of the exposure from its anchor


class Sweeper:
    """The parts of a task, behind one vector of totals and one of prices.

    `tick` is called once a sweep, for a progress bar. The default does nothing.

    Entry 0 is the utility less the greedy one, and the goals' measures follow end to end.

    Attributes
    ----------
    units
        The unit of each total, such that a unit of exposure adds about 1.
    counts
        How many candidates add to each total. For utility, it is the number of slots.
    top, attention
        The most exposure of one candidate; and the sum of the position weights of all lists.
    greedy, greedy_utility
        Each list's greedy utility, as parts; and their sum, in units.
    utility_scale
        The size of that sum, which neither an offset in the scores nor an outlier may inflate.
    """

    def __init__(
        self, parts: Parts, statistics: Statistics, tick: Callable[[], object] = int
    ) -> None:
        slots, surveys = statistics.slots, parts.map(_survey)
        self.statistics, self._tick, self.sweeps = statistics, tick, 0
        self.top = float(slots.exposure_weights.max())
        self.attention = statistics.size * float(slots.position_weights.sum())
        peaks = [
            np.where((peak > 0) & (not goal.is_objective), peak, 1.0)
            for goal, peak in zip(statistics.goals, statistics.peaks, strict=True)
        ]
        unit = typical_size(surveys, attrgetter("spread"))
        self.units = np.concatenate([[unit], *peaks])
        self.counts = np.concatenate([[statistics.size * slots.k], *statistics.counts], dtype=float)
        self._resolution = 1 / steps_for(2 * np.maximum(self.counts[1:], 1) * self.top)
        self.parts = parts.map(
            partial(PricedPart, units=self.units, resolution=self._resolution, top=self.top),
            surveys,
        )
        self.greedy = surveys.map(attrgetter("utility"))
        self.greedy_utility = exact_sum(self.greedy) / unit
        self.utility_scale = min(
            exact_sum(surveys, attrgetter("centred")) / unit, MAX_UTILITY_SCALE * self.attention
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
        iterates = self.parts.map(
            partial(PricedPart.step, prices=prices, halpern=halpern), iterates
        )
        return iterates, self._add_up(iterates, attrgetter("tally"))

    def best_totals(self, prices: Array) -> Array:
        """The totals of the best rankings at `prices`."""
        return self._add_up(self.parts, partial(PricedPart.best_tally, prices=prices)).totals

    def _add_up(self, parts: Parts, tally_of: Callable[..., SweepTally]) -> SweepSums:
        tally = parts.reduce(_add_tallies, tally_of)
        self.sweeps += 1
        self._tick()
        loss, curvature, moved = from_digits(tally.digits)
        return SweepSums(
            np.append(-loss, tally.measures[:, TOTAL] / self._resolution),
            np.append(curvature, tally.measures[:, CURVATURE] / UNIT_CURVATURE),
            moved,
        )


def _add_tallies(one: SweepTally, other: SweepTally) -> SweepTally:
    return SweepTally(*map(np.add, one, other))


class _GreedySurvey(NamedTuple):
    """An entry for each list."""

    utility: Array  # of its greedy ranking
    centred: Array  # the size of that utility, with the scores counted from the origin
    spread: Array  # how far its best score is from the best that this ranking leaves out
    origin: Array  # the number nearest zero within the range of its scores


def _survey(problem: Problem) -> _GreedySurvey:
    lists, heads = problem.lists, problem.lists.starts[:-1]
    attention = problem.greedy(lists.slots.position_weights)
    low, high = np.minimum.reduceat(lists.scores, heads), np.maximum.reduceat(lists.scores, heads)
    left_out = np.maximum.reduceat(np.where(attention > 0, -np.inf, lists.scores), heads)
    # Under a cascade the total exposure varies, so that an offset would change the problem.
    origin = np.zeros(lists.size) if lists.slots.stop else np.clip(0.0, low, high)
    utility = lists.sums(attention * lists.scores)
    centred = abs(utility - origin * lists.sums(attention))
    return _GreedySurvey(utility, centred, high - np.maximum(left_out, low), origin)


class PartIterate(NamedTuple):
    """Where a part's lists stand, and the sums of the projection that brought them there."""

    point: SparseExposure
    active_sets: WeightedRankings  # empty where the exposures form a permutahedron
    tally: SweepTally


class SweepWorkspace(NamedTuple):
    """All that a sweep needs for one list."""

    priced: Array  # for `price_list`
    items: ListWorkspace
    pools: IsotonicPools
    active: ActiveSet  # with no major cycles, the sweep projects onto the permutahedron


class PricedPart:
    """A part of the problem, as the kernels read it."""

    def __init__(
        self, problem: Problem, survey: _GreedySurvey, units: Array, resolution: Array, top: float
    ) -> None:
        lists, goals, classes = problem.lists, problem.goals, problem.item_classes()
        self.slots, self._rulebook, self._top = lists.slots, problem.rules, top
        self.rules = problem.rule_tables
        self._needs_wolfe = self.slots.separate or self.slots.stop or problem.rules is not None
        measure, greedy = classes.measure, np.zeros((lists.size, self.slots.k))
        gain, scored = classes.weight / units[1 + measure], classes.scored[measure]
        is_identity = len(goals) == 1 and goals[0].measures.members is None and not scored.any()
        self.matrix = GainMatrix(classes.first, measure, gain, scored, resolution, is_identity)
        self.lists = PartLists(
            lists.scores,
            classes.codes,
            lists.starts,
            lists.filled(),
            survey.origin,
            greedy,
            units[0],
        )
        self._classes, self._bins = classes._replace(weight=gain), classes.bins()
        self.empty, self._width = self._blank(0, 0), np.diff(lists.starts).max() + 1
        self.best_tally(np.eye(1, len(units))[0], sets_greedy=True)

    def class_prices(self, prices: Array) -> ClassPrices:
        """The `prices` of the totals, as those of the item classes."""
        offset, slope = self._classes.priced(prices[1:], self._bins)
        return ClassPrices(prices[0], slope if self.matrix.scored.any() else slope[:0], offset)

    def step(self, old: PartIterate, prices: Array, halpern: Halpern) -> PartIterate:
        """Project ``iterate + priced scores``, and move the iterate."""
        return self._sweep(old, prices, halpern, MAJOR_CYCLES if self._needs_wolfe else 0, False)

    def best_tally(self, prices: Array, sets_greedy: bool = False) -> SweepTally:
        """The sums of every list's best ranking at these prices."""
        return self._sweep(self.empty, prices, RESTART, 1, sets_greedy).tally

    def _sweep(
        self, old: PartIterate, prices: Array, halpern: Halpern, cycles: int, sets_greedy: bool
    ) -> PartIterate:
        lists, slots, n, sets = self.lists, self.slots, self._width, old.active_sets.first
        by_class, status = self.class_prices(prices), FULL
        rows, entries = np.diff(sets).max() + cycles, old.point.first[-1] or lists.filled.sum()
        while status == FULL:
            entries = 2 * entries + 256
            new = self._blank(entries, sets[-1] + cycles * len(sets))
            active = ActiveSet(
                np.zeros(rows), np.zeros(rows), np.zeros(rows), np.zeros((rows, slots.k), np.int64),
                np.zeros((rows, slots.k)), np.zeros((rows, rows + 2)), prices[0], self._top**2,
                cycles, sets_greedy,
            )  # fmt: skip
            items = ListWorkspace(*np.zeros((2, n), np.int64), *np.zeros((3, n)))
            pools = IsotonicPools(*np.zeros((2, n), np.int64), *np.zeros((3, n)))
            work = SweepWorkspace(np.zeros((2, n)), items, pools, active)
            status = sweep(lists, self.matrix, slots, self.rules, by_class, halpern, old, new, work)
        if status != DONE and self._rulebook is not None:
            raise self._rulebook.search_limit_error(status)
        return new

    def _blank(self, entries: int, rows: int) -> PartIterate:
        """An iterate that shows nothing yet, with arrays for this many `entries` and rankings."""
        first, second = np.zeros((2, len(self.lists.starts)), np.int64)
        return PartIterate(
            SparseExposure(first, np.empty(entries, np.int32), *np.empty((2, entries))),
            WeightedRankings(second, np.empty(rows), np.empty((rows, self.slots.k), np.int32)),
            SweepTally(np.zeros((len(self.matrix.resolution), 2), np.int64), no_digits(3)),
        )

    def policy(self, iterate: PartIterate) -> Mixture:
        """The mixtures that give the exposures of an iterate just restarted."""
        lists, point, mixed, k = self.lists, iterate.point, iterate.active_sets, self.slots.k
        if self._needs_wolfe:
            blocks = tie_blocks(
                lists.scores, lists.starts, lists.classes, self.rules.codes, point.first, point.item
            )
        else:  # this projection gives equal candidates equal exposure, so no block is needed
            blocks = np.zeros(len(lists.scores), np.int32)
            mixed = self._blank(0, min(point.first[-1], MAX_ENTRIES // k)).active_sets
            decompose(point, self.slots, lists.filled, mixed)
            require_entries(mixed.first[-1] * k, "the policy", "a smaller k")
        used = np.arange(mixed.first[-1])
        return Mixture(lists.starts, mixed.first, mixed.weights[used], mixed.rankings[used], blocks)


@kernel
def sweep(
    lists: PartLists,
    matrix: GainMatrix,
    slots: Slots,
    rules: RuleTables,
    prices: ClassPrices,
    halpern: Halpern,
    old: PartIterate,
    new: PartIterate,
    work: SweepWorkspace,
) -> int:
    """Fill `new` from the projection of each list's ``old iterate + priced scores``.

    Returns DONE, FULL, or a list whose search for a feasible ranking passed its limit.
    """
    n = longest_list(lists.starts)
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, n, rules)
    return _sweep_lists(lists, matrix, slots, ranker, prices, halpern, old, new, work)


@step
def _sweep_lists(
    lists: PartLists,
    matrix: GainMatrix,
    slots: Slots,
    ranker: Ranker,
    prices: ClassPrices,
    halpern: Halpern,
    old: PartIterate,
    new: PartIterate,
    work: SweepWorkspace,
) -> int:
    items, pools, active, tally = work.items, work.pools, work.active, new.tally
    for at, k in enumerate(lists.filled):
        one = price_list(lists, prices, at, work.priced)
        count = load_iterate(one, old.point, items)
        if active.cycles:
            codes = ranker.rules.codes[lists.starts[at] : lists.starts[at + 1]]
            count = project_by_wolfe(
                one, ranker, codes, items, count, active, old.active_sets, new.active_sets, tally
            )
        else:
            if not at or k != lists.filled[at - 1]:
                order_slots(slots, k, pools.slots, pools.w)
            count = project_on_permutahedron(one, items, count, pools, halpern.needs_loss, tally)
        if count < 0:
            return at
        if new.point.first[at] + count > len(new.point.item):
            return FULL
        store_projection(one, matrix, items, count, halpern, new.point, tally)
    return DONE
