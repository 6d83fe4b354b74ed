"""The stages of a solve, each a linear program: least loss, least shortfall or highest ratio."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from fairlp.errors import SolverError
from fairlp.model import BOUNDS, ONCE, RATIO
from fairlp.problem import Parts, Statistics, exact_sum, gather_statistics
from fairlp.solvers import lexicographic
from fairlp.solvers.column_generation.master import MAX_STEPS, Master, MasterGoal, boxstep
from fairlp.solvers.column_generation.pool import ColumnPool
from fairlp.solvers.column_generation.sweep import SweptPart
from fairlp.solvers.conditions import UTILITY, BoundsCondition, RatioCondition
from fairlp.solvers.pooled_task import (
    BADLY_SCALED,
    NEGLIGIBLE,
    PooledAnswer,
    PooledTask,
    allowed_gap,
    is_wide,
)

PRECISION = 1e-8  # to which the nearest ratio or bound is found
MARGIN = 1e-9  # left around a goal that can only just be met
ROUNDS = 50  # the most times that loss is given a new unit, or that a ratio is raised
SAMPLED_FROM, ONE_IN = 30_000, 16  # this many lists start from the prices of such a sample
TIE_WEIGHT = 1e6  # utility's weight against a ratio, while only ties may be broken
# On ties, a step of Dinkelbach's method finds its policy in a few sweeps, but needs dozens to prove
# it the best. So after this many, it takes the first feasible policy and goes on to the next step.
TIE_SWEEPS = 6


def solve(task: PooledTask) -> PooledAnswer:
    """The best or closest policy, as a mixture of a few sweeps."""
    stages = _ColumnStages(task)
    lexicographic.solve(stages, task.statistics.goals, task.budget is not None)
    return stages.answer()


class _ColumnStages:
    """The `Stages` of column generation.

    Attributes
    ----------
    asked, held
        The goals as they were stated; and those that now bind, by their positions. A goal with
        nothing to bound or to compare is in neither.
    weights
        The columns' weights in the best policy so far, or None.
    costs, bound
        The unscaled prices of the last search for utility, and the least loss that they prove.
    radius
        How far from `costs` the best prices are thought to be.
    """

    def __init__(self, task: PooledTask, one_in: int = ONE_IN) -> None:
        self.task = task
        self._begin(task.parts, task.statistics)
        if task.statistics.lists >= SAMPLED_FROM:
            self._start_from_sample(one_in)

    def _begin(self, parts: Parts, statistics: Statistics) -> None:
        self.parts, self.pool = parts, ColumnPool(parts, statistics, self.task.tick)
        self.asked = _master_goals(self.pool)
        self.conditions = len(self.task.statistics.goals) - (self.task.budget is not None)
        self.held = {at: goal for at, goal in self.asked.items() if at < self.conditions}
        self.weights: np.ndarray = None  # type: ignore[assignment]
        self.costs, self.radius = self.pool.unpriced, self.pool.typical / 4
        self.bound, self.closest, self.infeasible = np.inf, False, False

    def _start_from_sample(self, one_in: int) -> None:
        """Begin at the prices that suit a sample, and look about as far as its error reaches."""
        sample = self.pool.parts.map(partial(SweptPart.sample, one_in=one_in), self.parts)
        sizes = sample.collect(attrgetter("lists.size"))
        # Equal lists join a sample together, so it may hold none of them, or all.
        shown = exact_sum(sample, lambda problem: problem.lists.shown())
        if 0.5 < shown * ONE_IN / self.task.statistics.size < 2:
            sample = sample.only(sizes)
            statistics = _of_sample(gather_statistics(sample), self.task.statistics)
            task = self.task._replace(parts=sample, statistics=statistics)
            stages = _ColumnStages(task, one_in * ONE_IN)
            if stages.maximise_utility(1e-5):
                error = np.sqrt(self.pool.typical / sum(sizes)) / 12  # a small box grows quickly
                self.costs, self.radius = stages.costs, np.minimum(self.radius, error)

    def answer(self) -> PooledAnswer:
        """The policy so far, and its proof."""
        pool, loss = self.pool, self.pool.loss(self.weights)
        gap = max(loss - self.bound, 0.0)
        size = allowed_gap(1.0, pool.greedy_utility, np.inf, loss)
        converged = gap <= max(self.task.tolerance * size, 1e-10 * min(pool.units[0], pool.spread))
        # Goals that conflict can leave so little room that a looser proof must do.
        if not converged and gap > 1e-4 * size * self.closest:
            raise SolverError(BADLY_SCALED)
        return PooledAnswer(
            pool.policies(self.weights, self.parts),
            pool.parts.map(attrgetter("greedy_utility")),
            self.costs[1 : 1 + sum(map(len, self.task.statistics.merits))],
            gap,
            len(pool.sweep_costs),
            self.closest,
            converged,
        )

    def maximise_utility(self, tolerance: float | None = None) -> bool:
        """Unless a policy is known, fail if none turns up at prices of a reasonable size.

        Floats resolve prices and losses only so far below their unit. Where an outlier has put that
        far from the loss, the search begins again in the unit of the best loss so far.
        """
        pool = self.pool

        def gap(loss: float) -> float:
            greedy = pool.greedy_utility / pool.units[0]
            return allowed_gap(tolerance or self.task.tolerance, greedy, min(1.0, 1e3 * loss), loss)

        for _ in range(ROUNDS):
            master = Master(pool, list(self.held.values()), self.weights)
            widest = np.maximum(100 * pool.typical, PRECISION) if self.weights is None else 1e12
            best = boxstep(master, pool.prices(self.costs), self.radius, gap, self.weights, widest)
            if best is None:
                return False
            self.weights, self.costs = best.weights, pool.costs(best.prices)
            self.bound, self.radius = min(best.bound, best.value) * pool.units[0], pool.typical / 4
            loss = pool.loss(best.weights)
            if loss <= 0 or best.value - best.bound <= gap(best.value) or 0.1 < best.value < 10:
                break
            pool.rescale(loss)
        return True

    def relax(self, at: int) -> None:
        pool, goal = self.pool, self.asked.get(at)
        if not at:
            self.held, self.weights = {}, np.ones(pool.buckets)  # the greedy rankings
        if isinstance(goal, RatioCondition):
            self.infeasible |= self._highest_ratio(goal, [], 0 * pool.unpriced, PRECISION)
            missed = goal.ratio - self._hold_ratio(at, goal)
        elif goal:
            missed = self._least_shortfall(goal)
            self.held[at] = replace(goal, slack=missed + MARGIN * (missed > MARGIN))
        else:
            return
        if missed > NEGLIGIBLE and not self.infeasible:
            raise SolverError(BADLY_SCALED)  # only a bound may call the goals infeasible
        self.closest |= missed > PRECISION
        if missed > 1e-3 and not self.task.closest:
            raise lexicographic.OutOfReach

    def spend_budget(self) -> None:
        pool, budget, goal = self.pool, self.task.budget or 0.0, self.asked.get(self.conditions)
        if self.bound <= budget < pool.loss(self.weights):  # the gap hides whether it is enough
            self.maximise_utility(1e-10)
        cheapest, least = self.weights, pool.loss(self.weights)
        self.closest |= least > budget
        if not isinstance(goal, RatioCondition) or max(least, 0.0) >= budget:
            return
        self._raise_objective(goal, [], 0 * pool.unpriced)
        if (loss := pool.loss(self.weights)) > budget:
            # A mixture of the cheapest and the fairest policy spends the budget, and is seldom far
            # from the answer. Beside an outlier, the search could not find such a start by itself.
            part = (budget - least) / (loss - least)
            self.weights = part * self.weights
            self.weights[: len(cheapest)] += (1 - part) * cheapest
            pool.rescale(budget)
            del self.held[self.conditions]
            self._raise_objective(goal, [self._budget(budget)], pool.prices(self.costs))

    def _raise_objective(
        self, goal: RatioCondition, budget: list[MasterGoal], prices: np.ndarray
    ) -> None:
        self._highest_ratio(goal, budget, prices, max(self.task.tolerance / 10, PRECISION))
        self._hold_ratio(self.conditions, goal)
        self.maximise_utility()

    def may_rise(self, at: int) -> bool:
        """A goal may rise if it has no price. On a wide master, ties could take minutes."""
        pool = self.pool
        pool.rescale(max(min(pool.units[0], pool.spread), pool.loss(self.weights)))
        priced = (abs(pool.prices(self.costs)) > 1e-6 * pool.typical)[pool.spans[at]].any()
        return not (priced or is_wide(self.task.statistics))

    def add_parities(self, shares: Sequence[int]) -> None:
        """The columns lack the new goals' totals, so the stages before begin again."""
        parts = self.parts.map(partial(lexicographic.with_parities, shares=shares))
        self._begin(parts, gather_statistics(parts))
        lexicographic.optimise(self, self.conditions, self.task.budget is not None)

    def raise_ratio(self, at: int) -> None:
        if isinstance(goal := self.asked.get(at), RatioCondition):
            start = TIE_WEIGHT * self.pool.prices(self.costs)
            start[goal.span], highest = 0.0, replace(goal, ratio=1.0)
            self.held.pop(at, None)
            budget = self._budget(self.pool.loss(self.weights))
            self._highest_ratio(highest, [budget], start, 1e-7, TIE_SWEEPS)
            self._hold_ratio(at, highest)

    def _budget(self, loss: float) -> BoundsCondition:
        lower, upper, one = np.array([[-np.inf], [loss / self.pool.units[0]], [1.0]])
        return BoundsCondition(UTILITY, lower, upper, one, one)

    def _hold_ratio(self, at: int, goal: RatioCondition) -> float:
        """Hold a goal, at a ratio that admits the policy so far. Returns that policy's ratio."""
        reached = goal.reached(self.pool.measures(self.weights))
        margin = MARGIN * (reached < goal.ratio * (1 - MARGIN))
        self.held[at] = replace(goal, ratio=min(reached * (1 - margin), goal.ratio))
        return reached

    def _least_shortfall(self, goal: BoundsCondition) -> float:
        """Come as near to some bounds as the held goals allow, and return the shortfall."""
        pool = self.pool
        if missed := goal.shortfall(pool.measures(self.weights)):
            master = Master(pool, [*self.held.values(), goal], self.weights, floor=0.0)
            nearest = boxstep(master, 0 * pool.unpriced, 1 / master.sizes, lambda _: PRECISION)
            if nearest and goal.shortfall(pool.measures(nearest.weights)) < missed:
                self.weights = nearest.weights
            self.infeasible |= bool(nearest and nearest.bound > 0)
        return goal.shortfall(pool.measures(self.weights))

    def _highest_ratio(
        self,
        goal: RatioCondition,
        budget: list[MasterGoal],
        prices: np.ndarray,
        precision: float,
        enough: int = MAX_STEPS,
    ) -> bool:
        """Raise a ratio up to the `goal`'s, and say whether a bound shows that it can go no higher.

        This is Dinkelbach's method: at the ratio ρ so far, maximise ``min m − ρ·max m``. It starts
        from `prices` for the other goals, beside which this one's would sum to 1 each way.
        """
        pool, bound = self.pool, -np.inf
        for _ in range(ROUNDS):
            measures = pool.measures(self.weights)
            ratio, own = goal.reached(measures), measures[goal.span]
            if ratio >= goal.ratio - precision:
                break
            goals = [*budget, *self.held.values(), replace(goal, ratio=ratio)]
            master = Master(pool, goals, self.weights, floor=-1e3)
            if not prices[goal.span].any():
                prices[goal.span[[own.argmin(), own.argmax()]]] = -1.0, ratio
            radius = 1 / master.sizes + abs(prices) / 2
            # While the ratio still rises fast, a rough step does as well as an exact one.
            step = boxstep(master, prices, radius, lambda z: max(precision, -z / 20), enough=enough)
            if step is None:
                break
            bound = step.bound
            if goal.reached(pool.measures(step.weights)) <= ratio * (1 + precision / 10):
                break
            self.weights, prices = step.weights, step.prices.copy()
            if bound > -precision:
                break
        return bound > -1e-3


def _of_sample(sample: Statistics, whole: Statistics) -> Statistics:
    """The statistics of a `sample`, which owes only its own part of a quota on the `whole`."""
    merits = (
        own * sample.size / whole.size if goal.measures.merit == ONCE else own
        for goal, own in zip(sample.goals, sample.merits, strict=True)
    )
    return sample._replace(merits=tuple(merits))


def _master_goals(pool: ColumnPool) -> dict[int, MasterGoal]:
    """Each goal by its position, on those of its measures that exist and can bind, if any."""
    goals: dict[int, MasterGoal] = {}
    for at, (goal, span) in enumerate(zip(pool.statistics.goals, pool.spans, strict=True)):
        lower, upper = goal.lower / pool.units[span], goal.upper / pool.units[span]
        binds = (pool.merits[span] > 0) & ((lower > -np.inf) | (upper < np.inf))
        ones = np.ones(binds.sum())
        if goal.kind == RATIO and len(ones) > 1:
            goals[at] = RatioCondition(span[binds], ones, float(goal.ratio))
        elif goal.kind == BOUNDS and len(ones):
            goals[at] = BoundsCondition(span[binds], lower[binds], upper[binds], ones, ones)
    return goals
