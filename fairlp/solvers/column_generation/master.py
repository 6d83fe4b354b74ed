"""The master program: the best mixture of the columns found so far.

Its multipliers are the next sweep's prices. Left alone they swing wildly, so they are held to a
box. In the primal, the box is a slack on each measure, to be bought at the box's edge. A mixture is
a policy only if it buys none.

    minimise    the loss, or z   +   the cost of the slack
    subject to  m = columns·weights + slack, where each bucket's weights sum to 1
                the goals on m, of which the last may be missed by z
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import require
from fairlp.solvers.column_generation.pool import ColumnPool
from fairlp.solvers.conditions import BoundsCondition, RatioCondition
from fairlp.solvers.floors import firm_floors

MasterGoal = BoundsCondition | RatioCondition  # on the scaled measures, all of weight and merit 1

FEASIBLE = 1e-10  # HiGHS's finest tolerance, and the most slack that counts as none
SLIGHT = 1e-6  # a scaled measure, or a part of all exposure, that hardly counts
MAX_STEPS = 5000  # of one search
MAX_COST = 1e12  # no cost is higher; the box sells any measure for far less
DUAL_SIMPLEX, PRIMAL_SIMPLEX = 1, 4  # HiGHS's values of simplex_strategy
PIVOTS_A_CALL = 500  # Ctrl-C can act only between calls of HiGHS
# The most pivots for each row, in the order tried. The primal simplex can cycle among tied columns.
PIVOTS_A_ROW = {PRIMAL_SIMPLEX: 10, DUAL_SIMPLEX: 100}
OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "primal_feasibility_tolerance": FEASIBLE,
    "dual_feasibility_tolerance": FEASIBLE,
    "small_matrix_value": 1e-12,
    "simplex_iteration_limit": PIVOTS_A_CALL,
}


class MasterStep(NamedTuple):
    """The master's solution within one box."""

    weights: np.ndarray  # of the columns; each bucket's sum to 1
    value: float  # the loss, or the last goal's shortfall
    model: float  # the value with the slack paid for: no prices in the box prove more
    prices: np.ndarray
    slack: np.ndarray  # the sign of the slack that is bought in each measure


class Master:
    """Least loss under `goals` or, with a `floor`, the last goal's least shortfall from there up.

    Attributes
    ----------
    sizes
        About how great each measure will be, judged by the `known` policy, since those of a ratio
        may lie far apart. Tolerances are parts of it, and a shortfall is counted in the least size
        among its goal's measures.
    """

    def __init__(
        self,
        pool: ColumnPool,
        goals: Sequence[MasterGoal],
        known: np.ndarray | None,
        floor: float | None = None,
    ) -> None:
        self.pool, self.floor, self.objective = pool, floor or 0.0, pool.unpriced * (floor is None)
        self._missed = None if floor is None else goals[-1]
        self.goals = [goal for goal in goals if getattr(goal, "ratio", 1) or goal is self._missed]
        pool.firm = firm_floors(
            [goal for goal in goals if goal is not self._missed], pool.statistics
        )
        self._priced = np.concatenate([np.empty(0, int), *(goal.span for goal in self.goals)])
        self.sizes = np.ones(len(pool.units))
        measures = self.sizes if known is None else pool.measures(known)
        self._bias = np.zeros(len(pool.units))
        for goal in self.goals:
            if isinstance(goal, RatioCondition) and measures[goal.span].any():
                self._fit_tiny_merits(goal, measures[goal.span])
        self._highspy = require("highspy")
        self._highs = self._highspy.Highs()
        for option, value in OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self._norms = self._costs = np.empty(0)
        self._frame()
        self._first_column = len(self._costs)

    def _fit_tiny_merits(self, goal: RatioCondition, measures: np.ndarray) -> None:
        """Size a ratio's `measures`, and choose the way in which each multiplier had better err.

        A group of tiny merit may leap from the bottom to the top, so it is sized for that. And its
        multiplier is lost in HiGHS's tolerance. Too low, it floods a sweep with the group and ruins
        the bound; too high, it costs the bound next to nothing.
        """
        span, typical = goal.span, self.pool.typical[goal.span]
        least = measures.min() if measures.min() > SLIGHT else min(measures.max(), 1.0)
        self.sizes[span] = np.maximum(measures, np.clip(SLIGHT / typical, least, measures.max()))
        typical = typical * self.sizes[span]
        self._bias[span] = typical < 1e-3
        # A ratio's prices must balance, so the largest group's errs the other way.
        self._bias[span[typical.argmax()]] -= self._bias[span].sum() / max(goal.ratio, 1e-3)

    def _frame(self) -> None:
        """State the program without columns.

        Its first rows link the measures to the columns, and the next add up each bucket's weights.
        Its first variables are the slacks, and the next is z.
        """
        count = len(self._priced)
        bought, sold = self._variables(count, 0.0), self._variables(count, 0.0)
        z = self._variables(1, self.floor, cost=1.0)
        measures = np.zeros(len(self.sizes), np.int64)
        measures[self._priced] = self._variables(count, -np.inf)
        self._rows(0.0, 0.0, (bought, -1.0), (sold, 1.0), (measures[self._priced], -1.0))
        self._rows(np.ones(self.pool.buckets), 1.0, (z, 0.0))
        for goal in self.goals:
            widened = float(goal is self._missed)
            if isinstance(goal, RatioCondition):
                self._compare(goal, measures[goal.span], z, widened)
            else:
                self._bound(goal, measures[goal.span], z, widened)

    def _bound(self, goal: BoundsCondition, m: np.ndarray, z: np.ndarray, widened: float) -> None:
        lower, upper = goal.lower, goal.upper
        if not (widened or goal.slack):
            self._highs.changeColsBounds(len(m), m.astype(np.int32), lower, upper)
            return
        under, over = self._variables(len(m), 0.0), self._variables(len(m), 0.0)
        self._rows(lower, upper, (m, 1.0), (under, 1.0), (over, -1.0))
        self._rows(-np.inf, goal.slack, *((s, 1.0) for s in (*under, *over)), (z, -widened))

    def _compare(self, goal: RatioCondition, m: np.ndarray, z: np.ndarray, widened: float) -> None:
        size = self.sizes[goal.span]
        level, top = self._variables(1, 0.0), size.max()
        self._rows(-np.inf, 0.0, (m, size / top), (level, -1.0))
        # A floor too low to resolve is raised, where that takes next to no exposure.
        cheap = self.pool.typical[goal.span] * size < 2 * SLIGHT
        floor = np.maximum(goal.ratio * top, 1e-4 * size * cheap)
        unit = np.maximum(size, floor)
        terms = (m, size / unit), (level, -floor / unit)
        self._rows(0.0, np.inf, *terms, (z, widened * size.min() / unit))

    def _variables(self, count: int, least: float, cost: float = 0.0) -> np.ndarray:
        self._highs.addVars(count, np.full(count, least), np.full(count, np.inf))
        self._costs = np.append(self._costs, np.full(count, cost))
        return np.arange(len(self._costs) - count, len(self._costs))

    def _rows(self, least: ArrayLike, most: ArrayLike, *terms: tuple[ArrayLike, ArrayLike]) -> None:
        """Add ``least ≤ Σ factor·variable ≤ most``, broadcast to as many rows as it takes."""
        flat = (each for term in terms for each in term)
        table = np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, (least, most, *flat))))
        entries = _sparse(table[:, 3::2], table[:, 2::2])
        self._highs.addRows(len(table), table[:, 0].copy(), table[:, 1].copy(), *entries)

    def _add_new_columns(self) -> None:
        count, known = len(self._priced), len(self._norms)
        totals, bucket = self.pool.columns(known), self.pool.bucket[known:]
        new = len(totals)
        values = np.column_stack(((totals / self.sizes)[:, self._priced], np.ones(new)))
        rows = np.column_stack((np.tile(np.arange(count), (new, 1)), count + bucket))
        # A group of tiny merit makes a huge entry, whose column must get a tiny weight.
        norms = abs(values).max(axis=1)
        none, entries = np.zeros(new), _sparse(values / norms[:, None], rows)
        self._highs.addCols(new, none, none, none + np.inf, *entries)
        self._costs = np.append(self._costs, totals @ self.objective / norms)
        self._norms = np.append(self._norms, norms)

    def solve(self, centre: np.ndarray, radius: np.ndarray) -> MasterStep | None:
        """The best mixture with prices in a box; None if HiGHS finds none."""
        self._add_new_columns()
        count, priced, costs = len(self._priced), self._priced, self._costs
        high, low = ((centre + side * radius) * self.sizes for side in (1, -1))
        costs[: 2 * count] = np.append(high[priced], -low[priced])
        # Costs must stand clear of HiGHS's tolerance, and it gives up on huge multipliers.
        scale = 1e4 / max(abs(centre * self.sizes).max(), 100.0)
        every = np.arange(len(costs), dtype=np.int32)
        self._highs.changeColsCost(len(costs), every, np.minimum(scale * costs, MAX_COST))
        if not self._run():
            return None
        solution = self._highs.getSolution()
        x, duals = np.array(solution.col_value), np.array(solution.row_dual[:count])
        prices, signs = self.objective.copy(), np.zeros(len(centre))
        prices[priced] = (10 * FEASIBLE * self._bias[priced] - duals) / (scale * self.sizes[priced])
        slack = x[:count] - x[count : 2 * count]
        signs[priced] = np.sign(slack) * (abs(slack) > FEASIBLE)
        weights = np.maximum(x[self._first_column :], 0.0) / self._norms
        sums = np.bincount(self.pool.bucket, weights)
        if not sums.all():
            return None
        weights /= sums[self.pool.bucket]
        value = x[2 * count] if self._missed else self.pool.measures(weights)[0]
        return MasterStep(weights, value, self._highs.getObjectiveValue() / scale, prices, signs)

    def _run(self) -> bool:
        """Solve from the last basis or, if that has gone bad, afresh.

        New columns and costs leave that basis feasible, which suits the primal simplex.
        """
        status = self._highspy.HighsModelStatus
        for strategy, pivots in PIVOTS_A_ROW.items():
            self._highs.setOptionValue("simplex_strategy", strategy)
            for _ in range(0, pivots * self._highs.getNumRow(), PIVOTS_A_CALL):
                self._highs.run()  # it goes on from the basis at which it stopped
                if self._highs.getModelStatus() != status.kIterationLimit:
                    break
            if self._highs.getModelStatus() == status.kOptimal:
                return True
            self._highs.clearSolver()
        return False

    def dual_feasible(self, near: np.ndarray) -> tuple[np.ndarray, float]:
        """Prices `near` these that prove a bound; and what the goals add to that bound."""
        prices, constant = self.objective.copy(), 0.0
        for goal in self.goals:  # A condition's prices are rewards, and these are charges.
            rewards, conjugate = goal.conjugate(-near[goal.span])
            prices[goal.span], constant = -rewards, constant - conjugate
        if last := self._missed:
            # The Lagrangian has the term (1 − slope)·z, which must be bounded from z's floor up.
            own = prices[last.span] * self.sizes[last.span].min()
            slope = -own[own < 0].sum() if isinstance(last, RatioCondition) else abs(own).max()
            if slope > 1 or (slope and self.floor):
                return prices / slope, constant / slope
            constant += self.floor * (1 - slope)
        return prices, constant

    def prove(self, near: np.ndarray) -> tuple[np.ndarray, float]:
        """Sweep at prices `near` these. Returns them, and the Lagrangian bound that they prove.

        The bound is in closed form, and owes nothing to HiGHS.
        """
        prices, constant = self.dual_feasible(near)
        measures = self.pool.sweep(prices)
        rounding = 4e-16 * (abs(measures) @ abs(prices) + abs(constant))
        return prices, float(measures @ prices + constant - rounding)


def _sparse(
    values: np.ndarray, indexes: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `values` as HiGHS takes them: how many are not 0, and their starts and `indexes`."""
    kept = values != 0
    starts = np.cumsum(kept.sum(axis=1)) - kept.sum(axis=1)
    return int(kept.sum()), starts.astype(np.int32), indexes[kept].astype(np.int32), values[kept]


class ProvenMixture(NamedTuple):
    """A policy within the master's conditions, and the proof of how good it is."""

    weights: np.ndarray  # of the first columns; each bucket's sum to 1
    value: float  # the loss, or the last condition's shortfall
    bound: float  # no policy has a lower value
    prices: np.ndarray  # those that prove `bound`


def boxstep(
    master: Master,
    start: np.ndarray,
    radius: np.ndarray,
    allowed_gap: Callable[[float], float],
    known: np.ndarray | None = None,
    max_radius: np.ndarray | float = 1e12,
    enough: int = MAX_STEPS,
) -> ProvenMixture | None:
    """The policy of least value, or None if no prices within `max_radius` lead to one.

    This is the loop of column generation, stabilised by the boxstep method of Marsten, Hogan and
    Blankenship. The box lies around the prices of the best bound so far. It grows on the sides that
    hold prices back, and shrinks after a sweep that proves nothing better.

    The first box has this `radius` around the prices `start`. `allowed_gap` takes a policy's value,
    and `known` are the weights of a policy to beat for loss. After `enough` steps, the first policy
    within the conditions will do.
    """
    pool = master.pool
    # With nothing priced, the bound is the greedy ranking's loss or the shortfall's floor.
    centre, bound = master.dual_feasible(master.objective)
    if (start != centre).any():
        centre, bound = max((centre, bound), master.prove(start), key=lambda proof: proof[1])
    weights, value = known, np.inf if known is None else pool.measures(known)[0]
    radius, last_slack = radius.copy(), np.zeros(len(start))
    for turn in range(MAX_STEPS):
        step = master.solve(centre, radius)
        if step is None:
            break
        at_edge, hurried = step.slack != 0, turn >= enough
        feasible = not at_edge.any()
        if feasible and step.value <= value:
            weights, value = step.weights, step.value
        gap = allowed_gap(bound if weights is None else value)
        if value - bound <= gap or (hurried and feasible):
            break
        columns = len(pool.bucket)
        if feasible or (step.model - bound > gap / 2 and not hurried):
            prices, proven = master.prove(step.prices)
            if proven > bound:
                # As in a trust region, widen where the model predicted well, or twice hit one side.
                trusted = proven - bound > 0.75 * (step.model - bound)
                radius[at_edge & ((step.slack == last_slack) | trusted)] *= 2
                centre, bound, last_slack = prices, proven, step.slack
            elif len(pool.bucket) > columns:
                radius /= 2
        if stalled := len(pool.bucket) == columns:
            if feasible:
                break
            # Nothing more is to be had inside the box, so any better policy lies beyond it.
            # In a hurry, widen every side, or the slack would only move to other measures.
            radius[at_edge | hurried] *= 8
        if (radius > max_radius)[at_edge].any() and (weights is None or stalled):
            break
    return None if weights is None else ProvenMixture(weights, value, bound, centre)
