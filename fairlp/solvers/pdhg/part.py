"""The lists of one part, and the kernel that sweeps over them.

Work on a part changes nothing that it was given. So an earlier iterate stays valid, and one that a
machine has lost can be made again.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, segment, step
from fairlp.inputs import Lists, Slots
from fairlp.model import COUNT, SCORE, SHOWN
from fairlp.policy import Mixture, order_slots, schedule
from fairlp.problem import (
    Problem,
    Statistics,
    add_exactly,
    no_digits,
)
from fairlp.ranking import (
    FloorSearch,
    Ranker,
    RuleTables,
    longest_list,
    new_floor_search,
    new_ranker,
    tie_blocks,
)
from fairlp.solvers.floors import PartFloors
from fairlp.solvers.pdhg.lists import (
    CURVATURE,
    LOSS,
    LOSS_CURVATURE,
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
from fairlp.solvers.pdhg.permutahedron import IsotonicPools, project_on_permutahedron
from fairlp.solvers.pdhg.wolfe import (
    LONGEST_WAIT,
    MAJOR_CYCLES,
    ActiveSet,
    best_policy,
    project_by_wolfe,
)

DONE, FULL = -1, -2  # how a sweep ended: it is FULL if the new iterate needs longer arrays
PERMUTAHEDRON, WOLFE, BEST = range(3)  # what a sweep does: either projection, or the best policy
# Floors on utility share every variable with the other totals, and so take a part of a full step.
FLOOR_SAFETY = 4.0
USUAL_RANKINGS = 6  # in Wolfe's method, for a list that has no totals to itself
RESTART = Halpern(0.0, restart=True, needs_loss=True)


class PartScales(NamedTuple):
    """As in `Sweeper`, but its `units` are these times the unit of `traffic`."""

    units: Array
    traffic: float
    resolution: Array
    top: float


class GreedySurvey(NamedTuple):
    """An entry for each list."""

    utility: Array  # of its greedy ranking
    weighted: Array  # that utility times the list's traffic
    centred: Array  # the size of that product, with the scores counted from the origin
    spread: Array  # how far its best score is from the best that this ranking leaves out
    origin: Array  # the number nearest zero within the range of its scores


def survey_greedy(problem: Problem) -> GreedySurvey:
    lists, heads = problem.lists, problem.lists.starts[:-1]
    attention = problem.greedy(lists.slots.position_weights)
    low, high = np.minimum.reduceat(lists.scores, heads), np.maximum.reduceat(lists.scores, heads)
    left_out = np.maximum.reduceat(np.where(attention > 0, -np.inf, lists.scores), heads)
    # Under a cascade the total exposure varies, so that an offset would change the problem.
    origin = np.zeros(lists.size) if lists.slots.stop else np.clip(0.0, low, high)
    utility = lists.sums(attention * lists.scores)
    centred = lists.by_traffic(abs(utility - origin * lists.sums(attention)))
    spread = (high - np.maximum(left_out, low)) * (lists.shown() > 0)
    return GreedySurvey(utility, lists.by_traffic(utility), centred, spread, origin)


class PartIterate(NamedTuple):
    """Where a part's lists stand, and the sums of the projection that brought them there."""

    point: SparseExposure
    active_sets: WeightedRankings  # empty where the exposures form a permutahedron
    multipliers: Array  # each list's, on its floor
    idle: Array  # for how many sweeps each list's active set has taken no new ranking
    tally: SweepTally


class SweepWorkspace(NamedTuple):
    """All that a sweep needs for one list."""

    priced: Array  # for `price_list`
    items: ListWorkspace
    pools: IsotonicPools
    active: ActiveSet
    method: int  # PERMUTAHEDRON, WOLFE or BEST
    losses: Array  # (2, lists): where the sweep leaves each list's loss, and its curvature


class PricedPart:
    """A part of the problem, as the kernels read it."""

    def __init__(
        self, problem: Problem, survey: GreedySurvey, statistics: Statistics, scales: PartScales
    ) -> None:
        lists, classes, units = problem.lists, problem.item_classes(), scales.units
        self.slots, self._rulebook, self._scales = lists.slots, problem.rules, scales
        self.floors = floors = PartFloors(problem, survey.utility, statistics)
        # In the totals' units, what a unit of each list's loss adds to each of its floors.
        self.floor_gains = floors.rate * units[0] / units[floors.measure]
        self.rules, self.greedy = problem.rule_tables, survey.utility
        measure, greedy = classes.measure, np.zeros((lists.size, self.slots.k))
        kind, impression = (
            classes.gain[measure],
            statistics.slots.impression * problem.counts_impressions,
        )
        gain = classes.weight / units[1 + measure] / np.where(kind == SHOWN, impression, 1.0)
        if impression and (kind == SHOWN).all():
            # Where nothing else counts, impressions stand in for exposure, which halves the items.
            self.slots = self.slots._replace(exposure_weights=np.full(self.slots.k, impression))
            classes.gain[:], kind[:], impression = COUNT, COUNT, 0.0
        self.needs_wolfe = any([self.slots.separate, self.slots.stop, impression, problem.rules])
        fed = [goal.measures for goal in problem.goals if not goal.is_floor]
        plain = len(fed) == 1 and fed[0].members is None and (kind == COUNT).all() and len(measure)
        shift = int(measure[0]) if plain else -1
        self.matrix = GainMatrix(classes.first, measure, gain, kind, scales.resolution, shift)
        self.lists = PartLists(
            lists.scores,
            classes.codes,
            lists.starts,
            lists.filled(),
            survey.origin,
            greedy,
            units[0],
            impression,
            floors.traffic / scales.traffic,
            floors.allowed / units[0],
            np.minimum(floors.size, units[0] + floors.allowed) / units[0],
        )
        self._classes, self._bins = classes._replace(weight=gain), classes.bins()
        self.empty, self._width = self._blank(0, 0), 2 * np.diff(lists.starts).max() + 1
        # At a vertex of the whole program, the lists mix at most one more ranking for each total.
        self._usual = USUAL_RANKINGS + 2 * len(units) / statistics.lists
        self._is_scored = SCORE in kind
        self.best(np.eye(1, len(units))[0], sets_greedy=True)

    def class_prices(self, prices: Array) -> ClassPrices:
        """The `prices` of the totals, as those of the item classes."""
        offset, slope, flat = self._classes.priced(prices[1:], self._bins)
        # A floor's total is a loss, so its price is that of utility with the other sign.
        costs = -prices * (self._scales.units[0] / self._scales.units)
        costs[0] = prices[0]
        slope = slope if self._is_scored else slope[:0]
        return ClassPrices(*self.floors.prices(costs), offset, slope, flat)

    def step(
        self, old: PartIterate, prices: Array, halpern: Halpern, is_hasty: bool
    ) -> PartIterate:
        """Project ``iterate + priced scores``, and move the iterate."""
        halpern = halpern._replace(needs_loss=halpern.needs_loss or self.floors.may_bind)
        method = WOLFE if self.needs_wolfe else PERMUTAHEDRON
        return self._sweep(old, prices, halpern, method, is_hasty=is_hasty)

    def best(self, prices: Array, sets_greedy: bool = False) -> PartIterate:
        """Every list's best policy at these prices. The last of its rankings meets its floor."""
        return self._sweep(self.empty, prices, RESTART, BEST, sets_greedy=sets_greedy)

    def _sweep(
        self,
        old: PartIterate,
        prices: Array,
        halpern: Halpern,
        method: int,
        *,
        is_hasty: bool = False,
        sets_greedy: bool = False,
    ) -> PartIterate:
        lists, slots, n, sets = self.lists, self.slots, self._width, old.active_sets.first
        by_class, status = self.class_prices(prices), FULL
        spare = 0 if method == PERMUTAHEDRON else MAJOR_CYCLES  # Each cycle may add a ranking.
        rows = spare and np.diff(sets).max() + spare
        longest_wait = LONGEST_WAIT if is_hasty and not halpern.restart else 1
        usual = self._usual if is_hasty else np.inf
        entries = old.point.first[-1] or lists.filled.sum()
        losses = np.empty((2, len(lists.filled)))
        shape = rows, 2 * slots.k if lists.impression else slots.k
        while status == FULL:
            entries = 2 * entries + 256
            new = self._blank(entries, sets[-1] + spare * len(sets))
            new.idle[:] = old.idle
            active = ActiveSet(
                np.zeros(rows), np.zeros(rows), np.zeros(rows), np.zeros(shape, np.int64),
                np.zeros(shape), np.zeros((rows, rows + 2)), self._scales.top**2, usual,
                new.idle, longest_wait, sets_greedy,
            )  # fmt: skip
            items = ListWorkspace(*np.zeros((2, n), np.int64), *np.zeros((3, n)))
            pools = IsotonicPools(*np.zeros((2, n), np.int64), *np.zeros((4, n)))
            work = SweepWorkspace(np.zeros((2, n)), items, pools, active, method, losses)
            status = sweep(lists, self.matrix, slots, self.rules, by_class, halpern, old, new, work)
        if status != DONE and self._rulebook is not None:
            raise self._rulebook.search_limit_error(status)
        if len(self.floors.measure):
            self._tally_floors(losses[0], losses[1], new.tally.measures)
        return new

    def _tally_floors(self, loss: Array, curvature: Array, sums: Array) -> None:
        """Add each list's loss and its curvature to the totals of the floors."""
        floors, scales = self.floors, self._scales
        amounts, units = floors.amounts(loss * scales.units[0]), scales.units[floors.measure]
        moves = (amounts > 0) | ~floors.by_list[:, None]  # An excess of 0 has no slope.
        curvature = curvature * self.floor_gains**2 * moves
        curvature = np.minimum(FLOOR_SAFETY * curvature, 1e3) * self.lists.traffic
        at = floors.measure - 1
        totals = amounts / (units * scales.traffic) * scales.resolution[at]
        np.add.at(sums[:, TOTAL], at, totals.astype(np.int64))
        np.add.at(sums[:, CURVATURE], at, (curvature * UNIT_CURVATURE).astype(np.int64))

    def _blank(self, entries: int, rows: int) -> PartIterate:
        """An iterate that shows nothing yet, with arrays for this many `entries` and rankings."""
        first, second = np.zeros((2, len(self.lists.starts)), np.int64)
        return PartIterate(
            SparseExposure(first, np.empty(entries, np.int32), *np.empty((2, entries))),
            WeightedRankings(second, np.empty(rows), np.empty((rows, self.slots.k), np.int32)),
            np.zeros(len(first) - 1),
            np.zeros(len(first) - 1, np.int64),
            SweepTally(np.zeros((len(self.matrix.resolution), 2), np.int64), no_digits(3)),
        )

    def policy(self, iterate: PartIterate) -> Mixture:
        """The mixtures that give the exposures of an iterate just restarted."""
        lists, point, mixed = self.lists, iterate.point, iterate.active_sets
        if not self.needs_wolfe:  # Equal candidates then have equal exposure, and need no block.
            plain = Lists(lists.scores, lists.starts, self.slots)
            return schedule(plain, point.first, point.item, point.exposure).mixture()
        blocks = tie_blocks(lists.scores, lists.starts, lists.classes, mixed.first, mixed.rankings)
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
    v, w = slots.position_weights, slots.exposure_weights
    ranker = new_ranker(v, w, slots.stop, lists.impression, n, rules)
    search = new_floor_search(n, len(v))
    return _sweep_lists(lists, matrix, slots, ranker, search, prices, halpern, old, new, work)


@step
def _sweep_lists(
    lists: PartLists,
    matrix: GainMatrix,
    slots: Slots,
    ranker: Ranker,
    search: FloorSearch,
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
        multiplier = min(old.multipliers[at], one.cap)
        codes = ranker.rules.codes[segment(lists.starts, at)]
        if work.method == PERMUTAHEDRON:
            if not at or k != lists.filled[at - 1]:
                order_slots(slots, k, pools.slots, pools.w)
            projection = project_on_permutahedron(
                one, items, count, pools, multiplier, halpern.needs_loss
            )
        elif work.method == WOLFE:
            projection = project_by_wolfe(
                one,
                ranker,
                codes,
                items,
                count,
                active,
                multiplier,
                old.active_sets,
                new.active_sets,
            )
        else:
            projection = best_policy(one, ranker, codes, items, active, search, new.active_sets)
        count, multiplier, loss, curvature = projection
        if count < 0:
            return at
        if 0 < multiplier < one.cap:  # The multiplier makes up for any change in the price.
            curvature = 0.0
        new.multipliers[at], work.losses[0, at], work.losses[1, at] = multiplier, loss, curvature
        add_exactly(tally.digits[LOSS], one.traffic * loss)
        add_exactly(tally.digits[LOSS_CURVATURE], one.traffic * curvature)
        if new.point.first[at] + count > len(new.point.item):
            return FULL
        store_projection(one, matrix, items, count, halpern, new.point, tally)
    return DONE
