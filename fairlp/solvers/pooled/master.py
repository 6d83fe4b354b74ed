"""The pooled master program, and the sweeps that feed it.

The master mixes each bucket's columns. Its multipliers are the next sweep's prices, and any sweep
proves a bound. Left alone those prices swing wildly, so they are held to a box around the best
so far (the boxstep method). In the primal, the box is a slack on each measure that can be bought
at the box's edge; a mixture is a policy only when it buys none.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fairlp.errors import SolverError
from fairlp.solvers.pooled.columns import BADLY_SCALED, Columns

FEASIBLE = 1e-10  # HiGHS's finest tolerance, and the most slack that counts as none
STEEPEST = 1e12  # no box grows past this many times its measure's natural price
MAX_TURNS = 5000
DUAL_SIMPLEX, PRIMAL_SIMPLEX = 1, 4  # HiGHS's values of simplex_strategy


class Limit(NamedTuple):
    """``lower + ratio·t ≤ m ≤ upper + t`` for some scaled measures; t is 0 unless `compares`."""

    measures: np.ndarray
    compares: bool
    ratio: float
    lower: np.ndarray
    upper: np.ndarray


class Goal(NamedTuple):
    """Minimise z, from `floor` up, by which the last limit's `measures` are widened each way."""

    measures: np.ndarray
    floor: float = 0.0


class Mix(NamedTuple):
    """A policy within the limits, and the proof of how good it is."""

    weights: np.ndarray  # of the first columns; each bucket's sum to 1
    measures: np.ndarray
    value: float  # the loss, or the goal's z
    bound: float  # no policy has a lower value
    price: np.ndarray  # the price that proves `bound`


class Master:
    """Least loss, or else the `goal`, under `limits`, over the columns found so far."""

    def __init__(self, columns: Columns, limits: Sequence[Limit], goal: Goal | None) -> None:
        import highspy

        self.columns, self.limits, self.goal = columns, limits, goal
        self.priced = np.concatenate([np.empty(0, np.int64), *(x.measures for x in limits)])
        self.objective = columns.unpriced * (goal is None)
        self._optimal = highspy.HighsModelStatus.kOptimal
        self._highs = highspy.Highs()
        for option, value in (
            ("output_flag", False),
            ("presolve", "off"),
            ("solver", "simplex"),
            ("primal_feasibility_tolerance", FEASIBLE),
            ("dual_feasibility_tolerance", FEASIBLE),
            ("small_matrix_value", 1e-12),
        ):
            self._highs.setOptionValue(option, value)
        self._norms = self._costs = np.empty(0)
        self._frame()

    def _frame(self) -> None:
        """Rows: each measure's link to the columns, its upper and lower limit, and each bucket's
        sum of weights. Variables: two slacks a measure, the measures, a level a limit, and z."""
        count, buckets = len(self.priced), self.columns.buckets
        levels, lower, upper = np.zeros((len(self.limits), 3, count)), [], []
        for level, limit in zip(levels, self.limits, strict=True):
            level[1:, np.isin(self.priced, limit.measures)] = [[-1.0], [-limit.ratio]]
            level *= limit.compares
            lower.append(limit.lower)
            upper.append(limit.upper)
        widened = np.isin(self.priced, self.goal.measures if self.goal else [])
        free, none, ones = np.full(count, np.inf), np.zeros(count), np.ones(buckets)
        least = np.concatenate((none, -free, *lower, ones))
        most = np.concatenate((none, *upper, free, ones))
        self._highs.addRows(len(least), least, most, *_sparse(np.empty((len(least), 0))))

        eye, zero = np.eye(count), np.zeros((count, 2 * count))
        matrix = np.block(
            [
                [-eye, zero],
                [eye, zero],
                [-eye, eye, eye],
                [levels.reshape(len(levels), 3 * count)],
                [none, -1.0 * widened, 1.0 * widened],
            ]
        )
        floor = self.goal.floor if self.goal else 0.0
        least = np.concatenate((none, none, -free, np.zeros(len(levels)), [floor]))
        self._add(np.eye(1, len(matrix), len(matrix) - 1)[0], least, matrix)
        self._first = len(matrix)

    def _add(self, costs: np.ndarray, least: np.ndarray, matrix: np.ndarray) -> None:
        most = np.full(len(matrix), np.inf)
        self._highs.addCols(len(matrix), costs, least, most, *_sparse(matrix))
        self._costs = np.append(self._costs, costs)

    def _add_new_columns(self) -> None:
        count, known = len(self.priced), len(self._norms)
        totals, bucket = self.columns.totals[known:], self.columns.bucket[known:]
        matrix = np.zeros((len(totals), 3 * count + self.columns.buckets))
        matrix[:, :count] = totals[:, self.priced]
        matrix[np.arange(len(totals)), 3 * count + bucket] = 1.0
        # A group of tiny merit makes a huge entry, whose column must get a tiny weight.
        norms = abs(matrix).max(axis=1)
        self._add(totals @ self.objective / norms, np.zeros(len(totals)), matrix / norms[:, None])
        self._norms = np.append(self._norms, norms)

    def solve(self, centre: np.ndarray, radius: np.ndarray) -> tuple[Mix, np.ndarray]:
        """The best mixture with prices in a box, and the slack that it buys in each measure.

        The mixture's `bound` is this program's value, and its `price` the multipliers.
        """
        self._add_new_columns()
        count, priced = len(self.priced), self.priced
        costs = self._costs
        costs[: 2 * count] = np.append((radius + centre)[priced], (radius - centre)[priced])
        # Costs must stand clear of HiGHS's tolerance, and it gives up on huge multipliers.
        scale = 1e4 / max(abs(centre).max(), 100.0)
        self._highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), scale * costs)
        self._run()
        solution = self._highs.getSolution()
        x, price, slack = np.array(solution.col_value), self.objective.copy(), np.zeros(len(centre))
        price[priced] = np.array(solution.row_dual[:count]) / -scale
        slack[priced] = x[:count] - x[count : 2 * count]
        weights = np.maximum(x[self._first :], 0.0) / self._norms
        weights /= np.bincount(self.columns.bucket, weights)[self.columns.bucket]
        measures = weights @ self.columns.totals
        value = x[self._first - 1] if self.goal else measures[0]
        return Mix(weights, measures, value, self._highs.getObjectiveValue() / scale, price), slack

    def _run(self) -> None:
        """Solve from the last basis or, if that has gone bad, afresh.

        New columns and costs leave that basis feasible, which suits the primal simplex.
        """
        for strategy in (PRIMAL_SIMPLEX, DUAL_SIMPLEX):
            self._highs.setOptionValue("simplex_strategy", strategy)
            self._highs.run()
            if self._highs.getModelStatus() == self._optimal:
                return
            self._highs.clearSolver()
        raise SolverError(BADLY_SCALED)

    def admit(self, price: np.ndarray) -> tuple[np.ndarray, float]:
        """A price near `price` that proves a bound; and what the limits add to that bound.

        This owes nothing to HiGHS: the bound is the Lagrangian's, in closed form.
        """
        found = self.objective.copy()
        for limit in self.limits:
            up = np.maximum(price[limit.measures], 0.0) * (limit.upper < np.inf)
            down = np.maximum(-price[limit.measures], 0.0) * (limit.lower > -np.inf)
            if limit.compares and up.sum() > limit.ratio * down.sum():
                up *= limit.ratio * down.sum() / up.sum()
            found[limit.measures] = up - down
        constant = 0.0
        if self.goal:
            found /= max(abs(found[self.goal.measures]).sum(), 1.0)
            constant = self.goal.floor * (1 - abs(found[self.goal.measures]).sum())
        for limit in self.limits:
            each = found[limit.measures]
            constant -= each @ np.where(each > 0, limit.upper, np.where(each < 0, limit.lower, 0.0))
        return found, constant


def _sparse(matrix: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The number of entries, and the starts, indices and values of a matrix's rows."""
    row, column = np.nonzero(matrix)
    starts = np.searchsorted(row, np.arange(len(matrix)))
    return len(row), starts.astype(np.int32), column.astype(np.int32), matrix[row, column]


class Search(NamedTuple):
    """Where to begin looking for prices, and when to stop."""

    start: np.ndarray
    radius: np.ndarray
    target: Callable[[float], float]  # the gap that will do, given a policy's value
    steepest: float = STEEPEST  # give up on finding a policy at this many natural prices
    enough: int = MAX_TURNS  # after this many steps, any policy will do


class Box:
    """The prices that the master may choose from, around those of the best bound so far."""

    def __init__(self, centre: np.ndarray, bound: float, radius: np.ndarray) -> None:
        self.centre, self.bound, self.radius = centre, bound, radius.copy()
        self._pushed = np.zeros(len(centre))

    def move(self, price: np.ndarray, proven: float, hoped: float, pushed: np.ndarray) -> None:
        """Centre on a better `price`, and widen the sides that keep holding prices back."""
        trusted = proven - self.bound > 0.75 * (hoped - self.bound)
        self.radius[(pushed != 0) & ((pushed == self._pushed) | trusted)] *= 2
        self.centre, self.bound, self._pushed = price, proven, pushed


def minimise(master: Master, search: Search) -> Mix | None:
    """Sweep until a policy is proven near enough to the best. None if no policy turns up."""
    columns, found = master.columns, None
    steepest = search.steepest * np.maximum(columns.natural, master.goal is not None)
    # With nothing priced, the bound is the greedy ranking's loss or the goal's floor.
    box = Box(*master.admit(master.objective), search.radius)
    if (search.start != box.centre).any():
        price, constant = master.admit(search.start)
        if (proven := columns.sweep(price)[0] + constant) > box.bound:
            box = Box(price, proven, search.radius)
    for turn in range(MAX_TURNS):
        mix, slack = master.solve(box.centre, box.radius)
        bought, hurried = abs(slack) > FEASIBLE, turn >= search.enough
        if not bought.any() and (found is None or mix.value <= found.value):
            found = mix
        target = search.target(found.value if found else box.bound)
        if found and (found.value - box.bound <= target or (hurried and not bought.any())):
            break
        new = 0
        if not bought.any() or (mix.bound - box.bound > target / 2 and not hurried):
            price, constant = master.admit(mix.price)
            least, new = columns.sweep(price)
            if least + constant > box.bound:
                box.move(price, least + constant, mix.bound, np.sign(slack) * bought)
            elif new:
                box.radius /= 2
        if not new:
            # Nothing more is to be had inside the box, so any better policy lies beyond it.
            # In a hurry, widen every side, or the slack would only move to other measures.
            box.radius[bought | hurried] *= 8
            if not bought.any():
                break
        if (box.radius > steepest)[bought].any() and (found is None or not new):
            break
    else:
        raise SolverError(f"the pooled solver did not converge in {MAX_TURNS:,} steps")
    return found and found._replace(bound=min(box.bound, found.value), price=box.centre)
