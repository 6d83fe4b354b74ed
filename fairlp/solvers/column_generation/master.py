"""The master program: the best mixture of the columns found so far.

Its multipliers are the next sweep's prices. Left alone they swing wildly, so they are held to a
box. In the primal, the box is a slack on each measure that can be bought at the box's edge; a
mixture is a policy only when it buys none.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.model import BOUNDS, RATIO
from fairlp.solvers.column_generation.limits import Limit
from fairlp.solvers.column_generation.pool import Pool

FEASIBLE = 1e-10  # HiGHS's finest tolerance, and the most slack that counts as none
DUST = 1e-6  # a scaled measure, or a part of all exposure, that hardly counts
DEAREST = 1e12  # no cost is higher; the box sells any measure for far less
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


class Step(NamedTuple):
    """The master's solution within one box."""

    weights: np.ndarray  # of the columns; each bucket's sum to 1
    value: float  # the loss, or the last limit's shortfall
    hoped: float  # the value with the slack paid for: no price in the box proves more
    price: np.ndarray
    pushed: np.ndarray  # the sign of the slack that is bought in each measure


class Master:
    """Least loss under `limits` or, with a `floor`, the last limit's least shortfall from there up.

    `sizes` says about how great each measure will be. Tolerances are parts of it, and a shortfall
    is counted in the least size among its limit's measures.
    """

    def __init__(
        self, pool: Pool, limits: Sequence[Limit], sizes: np.ndarray, floor: float | None = None
    ) -> None:
        self.pool, self.limits, self.sizes, self.floor = pool, limits, sizes, floor
        self.objective = pool.unpriced * (floor is None)
        self._priced = np.concatenate([np.empty(0, np.int64), *(x.measures for x in limits)])
        self._highspy = require("highspy")
        self._highs = self._highspy.Highs()
        for option, value in OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self._norms = self._costs = np.empty(0)
        self._frame()
        self._first, self._doubt = len(self._costs), self._find_doubt()

    def _find_doubt(self) -> np.ndarray:
        """The way in which each multiplier had better err.

        That of a group of tiny merit is lost in HiGHS's tolerance. Too low, it floods a sweep with
        the group and ruins the bound; too high, it costs the bound next to nothing.
        """
        natural = self.pool.natural * self.sizes
        doubt = (natural < 1e-3) * 1.0
        for limit in self.limits:
            if limit.kind == RATIO and len(span := limit.measures):  # its prices must balance
                doubt[span[natural[span].argmax()]] -= doubt[span].sum() / max(limit.ratio, 1e-3)
        return doubt

    def _frame(self) -> None:
        """The program without columns. Its first rows link the measures to those, and the next
        add up each bucket's weights; its first variables are the slacks, and the next is z."""
        count = len(self._priced)
        bought, sold = self._variables(count, 0.0), self._variables(count, 0.0)
        z = self._variables(1, self.floor or 0.0, cost=1.0)
        measures = np.zeros(len(self.sizes), np.int64)
        measures[self._priced] = self._variables(count, -np.inf)
        self._rows(0.0, 0.0, (bought, -1.0), (sold, 1.0), (measures[self._priced], -1.0))
        self._rows(np.ones(self.pool.buckets), 1.0, (z, 0.0))
        for limit in self.limits:
            widened = float(self.floor is not None and limit is self.limits[-1])
            hold = self._bound if limit.kind == BOUNDS else self._compare
            if len(limit.measures):
                hold(limit, measures[limit.measures], z, widened)

    def _bound(self, limit: Limit, m: np.ndarray, z: np.ndarray, widened: float) -> None:
        lower, upper = limit.lower, limit.upper
        if not (widened or limit.allowance):
            self._highs.changeColsBounds(len(m), m.astype(np.int32), lower, upper)
            return
        under, over = self._variables(len(m), 0.0), self._variables(len(m), 0.0)
        self._rows(lower, upper, (m, 1.0), (under, 1.0), (over, -1.0))
        self._rows(-np.inf, limit.allowance, *((s, 1.0) for s in (*under, *over)), (z, -widened))

    def _compare(self, limit: Limit, m: np.ndarray, z: np.ndarray, widened: float) -> None:
        size = self.sizes[limit.measures]
        level, top = self._variables(1, 0.0), size.max()
        self._rows(-np.inf, 0.0, (m, size / top), (level, -1.0))
        # A floor too low to resolve is raised, where that takes next to no exposure.
        cheap = self.pool.natural[limit.measures] * size < 2 * DUST
        floor = np.maximum(limit.ratio * top, 1e-4 * size * cheap)
        unit = np.maximum(size, floor)
        terms = (m, size / unit), (level, -floor / unit)
        self._rows(0.0, np.inf, *terms, (z, widened * size.min() / unit))

    def _variables(self, count: int, least: float, cost: float = 0.0) -> np.ndarray:
        self._highs.addVars(count, np.full(count, least), np.full(count, np.inf))
        self._costs = np.append(self._costs, np.full(count, cost))
        return np.arange(len(self._costs) - count, len(self._costs))

    def _rows(self, least: Any, most: Any, *terms: tuple[Any, Any]) -> None:
        """Add ``least ≤ Σ factor·variable ≤ most``, broadcast to as many rows as it takes."""
        flat = (each for term in terms for each in term)
        table = np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, (least, most, *flat))))
        entries = _sparse(table[:, 3::2], table[:, 2::2])
        self._highs.addRows(len(table), table[:, 0].copy(), table[:, 1].copy(), *entries)

    def _add_new_columns(self) -> None:
        count, known = len(self._priced), len(self._norms)
        totals, bucket = self.pool.totals[known:], self.pool.bucket[known:]
        new = len(totals)
        values = np.column_stack(((totals / self.sizes)[:, self._priced], np.ones(new)))
        rows = np.column_stack((np.tile(np.arange(count), (new, 1)), count + bucket))
        # A group of tiny merit makes a huge entry, whose column must get a tiny weight.
        norms = abs(values).max(axis=1)
        none, entries = np.zeros(new), _sparse(values / norms[:, None], rows)
        self._highs.addCols(new, none, none, none + np.inf, *entries)
        self._costs = np.append(self._costs, totals @ self.objective / norms)
        self._norms = np.append(self._norms, norms)

    def solve(self, centre: np.ndarray, radius: np.ndarray) -> Step | None:
        """The best mixture with prices in a box; None if HiGHS finds none."""
        self._add_new_columns()
        count, priced, costs = len(self._priced), self._priced, self._costs
        high, low = ((centre + side * radius) * self.sizes for side in (1, -1))
        costs[: 2 * count] = np.append(high[priced], -low[priced])
        # Costs must stand clear of HiGHS's tolerance, and it gives up on huge multipliers.
        scale = 1e4 / max(abs(centre * self.sizes).max(), 100.0)
        every = np.arange(len(costs), dtype=np.int32)
        self._highs.changeColsCost(len(costs), every, np.minimum(scale * costs, DEAREST))
        if not self._run():
            return None
        solution = self._highs.getSolution()
        x, duals = np.array(solution.col_value), np.array(solution.row_dual[:count])
        price, pushed = self.objective.copy(), np.zeros(len(centre))
        price[priced] = (10 * FEASIBLE * self._doubt[priced] - duals) / (scale * self.sizes[priced])
        slack = x[:count] - x[count : 2 * count]
        pushed[priced] = np.sign(slack) * (abs(slack) > FEASIBLE)
        weights = np.maximum(x[self._first :], 0.0) / self._norms
        sums = np.bincount(self.pool.bucket, weights)
        if not sums.all():
            return None
        weights /= sums[self.pool.bucket]
        value = weights @ self.pool.totals[:, 0] if self.floor is None else x[2 * count]
        return Step(weights, value, self._highs.getObjectiveValue() / scale, price, pushed)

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

    def admit(self, price: np.ndarray) -> tuple[np.ndarray, float]:
        """A price near `price` that proves a bound; and what the limits add to that bound.

        This owes nothing to HiGHS: the bound is the Lagrangian's, in closed form.
        """
        found, constant = self.objective.copy(), 0.0
        for limit in self.limits:
            found[limit.measures] = limit.admit(price[limit.measures])
        if self.floor is not None:
            last = self.limits[-1]
            worth = last.worth(found[last.measures]) * self.sizes[last.measures].min()
            if worth > 1 or (worth and self.floor):
                found /= worth
            else:
                constant = self.floor * (1 - worth)
        return found, constant - sum(limit.cost(found[limit.measures]) for limit in self.limits)


def _sparse(values: np.ndarray, places: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, Any]:
    """Rows of `values` as HiGHS takes them: how many are not 0, and their starts and `places`."""
    kept = values != 0
    starts = np.cumsum(kept.sum(axis=1)) - kept.sum(axis=1)
    return int(kept.sum()), starts.astype(np.int32), places[kept].astype(np.int32), values[kept]
