"""The mirror problem: be as fair as a budget of utility allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.batch import read_batch, solve_in_memory
from fairlp.api.runner import BatchPart, BatchSettings, as_settings, with_advice
from fairlp.api.solve import accept, as_solution
from fairlp.errors import InputError
from fairlp.inputs import Cascade, Layout, Weights, as_count, as_lists, as_number, require_at_most
from fairlp.model import (
    DISTANCE,
    GINI,
    NASH,
    RATIO,
    Constraint,
    Constraints,
    Gini,
    NashWelfare,
    evaluate,
)
from fairlp.policy import Batch, Solution, Table, read_only
from fairlp.problem import Problem, per_query_problem
from fairlp.solvers.individual import Individual
from fairlp.solvers.per_query import solve_exact
from fairlp.threads import using

MAX_POINTS = 10_000

_MEASURES = {RATIO: ["ratio"], GINI: ["gini"], NASH: ["welfare", "gini"], DISTANCE: ["distance"]}


class Frontier:
    """Policies from the greedy one to the fairest. ``frontier[i]`` is point i's result.

    Attributes
    ----------
    utility : ndarray
        Each point's utility, falling; for a batch, its mean over lists.
    loss : ndarray
        The part of the greedy utility that it gives up: the `max_loss` that it needs. With
        ``scope="query"``, that is the greatest of any list.
    worst_loss : ndarray
        The greatest part of its own greedy utility that any one list gives up.
    ratio : ndarray
        Its least measure over its greatest; with ``scope="query"``, the mean over lists.
    gini, welfare, distance : ndarray or None
        Its value of `Gini`, `NashWelfare` (which has `gini` too) or `IndividualFairness`.
    measure : str
        The name of the attribute that was optimised.
    table : Table
        The same columns, for printing or for a data frame.
    """

    utility: np.ndarray
    ratio: np.ndarray
    gini = welfare = distance = None

    def __init__(self, results: Sequence[Any], measures: Sequence[str], loss: np.ndarray) -> None:
        self._results, self.measure, first = tuple(results), measures[0], results[0]
        self.greedy_utility, self.loss = first.mean(first.greedy_utility), read_only(loss.round(14))
        self.worst_loss = read_only(np.round([np.max(result.loss) for result in results], 14))
        self.utility = read_only(np.array([result.mean(result.utility) for result in results]))
        for name in ("ratio", *measures):
            means = [_mean(getattr(result, name)) for result in results]
            setattr(self, name, read_only(np.array(means)))
        # One list's loss is its own worst.
        losses = ["loss", "worst_loss"] if isinstance(first, Batch) else ["loss"]
        self.table = Table({name: getattr(self, name) for name in (*losses, "utility", *measures)})

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int | np.integer):
            raise InputError(f"a frontier is indexed by one integer, not {index!r}")
        return self._results[index]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def _mean(values: Any) -> float:
    return float(np.nan if np.isnan(values).all() else np.nanmean(values))


def fairest(
    scores: ArrayLike,
    groups: Any,
    constraint: Constraint | None = None,
    *,
    max_loss: float,
    subject_to: Constraints = None,
    k: int | None = None,
    items: ArrayLike | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    scope: str = "query",
    viewers: Any = None,
    traffic: ArrayLike | None = None,
    on_infeasible: str = "raise",
    tolerance: float | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """The fairest policy whose utility is at least ``greedy − max_loss·|greedy|``.

    Parameters
    ----------
    scores
        One list, as for `solve`, or a batch, as for `solve_batch`.
    constraint
        `DemographicParity` (the default), `DisparateTreatment` or `DisparateImpact`, for the
        highest ratio up to its own, and then the most utility. Or `Gini` or `NashWelfare`. Or, for
        one list, `IndividualFairness`, whose result also has `target` and `distance`.
    max_loss
        The part of the greedy utility that may be given up, from 0 to 1: in each list, or in
        total with ``scope="pooled"``.
    subject_to
        Constraints and rules that must hold. They come before the budget. A total budget falls on
        the viewers with the smallest scores, unless a `UtilityFloor` here protects them.
    groups, k, items, position_weights, exposure_weights, attention, scope, viewers, traffic, \
on_infeasible, tolerance, threads, progress
        As for `solve_batch`.

    Returns
    -------
    Solution or Batch
        For one list, or for many.

    Raises
    ------
    InfeasibleError
        `subject_to` cannot hold, or not within the budget. A budget alone is never infeasible.

    Examples
    --------
    >>> import fairlp as fl
    >>> solution = fl.fairest([1.0, 0.5], ["a", "b"], k=1, max_loss=0.1)
    >>> solution.exposure.round(3), round(solution.ratio, 3)
    (array([0.8, 0.2]), 0.25)
    """
    max_loss = as_number(max_loss, "max_loss", 0, 1)
    settings = as_settings(
        constraint, scope, on_infeasible, tolerance, progress, max_loss, subject_to
    )
    with using(threads):
        lists, layout = as_lists(
            scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
        )
        part = read_batch(lists, layout, scores, groups, viewers, traffic, settings)
        return _TradeOff(part, layout, settings).at(max_loss)


def frontier(
    scores: ArrayLike,
    groups: Any,
    constraint: Constraint | None = None,
    *,
    points: int = 21,
    max_loss: float | None = None,
    subject_to: Constraints = None,
    k: int | None = None,
    items: ArrayLike | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    scope: str = "query",
    viewers: Any = None,
    traffic: ArrayLike | None = None,
    on_infeasible: str = "raise",
    tolerance: float | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Frontier:
    """Utility against fairness, from the most useful policy to the fairest.

    Parameters
    ----------
    points
        How many policies: evenly spaced in ratio for one list, and else in utility.
    max_loss
        Stop at this budget, short of the fairest policy.
    scores, groups, constraint, subject_to, k, items, position_weights, exposure_weights, \
attention, scope, viewers, traffic, on_infeasible, tolerance, threads, progress
        As for `fairest`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.frontier([1.0, 0.5], ["a", "b"], k=1, points=3)
      loss  utility   ratio
    0.0000   1.0000  0.0000
    0.1667   0.8333  0.5000
    0.2500   0.7500  1.0000
    """
    require_at_most(as_count(points, "points", 2), MAX_POINTS, "points is {:,}")
    budget = 1.0 if max_loss is None else max_loss
    settings = as_settings(
        constraint, scope, on_infeasible, tolerance, progress, budget, subject_to
    )
    with using(threads):
        lists, layout = as_lists(
            scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
        )
        part = read_batch(lists, layout, scores, groups, viewers, traffic, settings)
        # With negative scores, even the whole of the greedy utility may not buy the fairest policy.
        return _TradeOff(part, layout, settings).sweep(
            points, np.inf if max_loss is None else float(max_loss)
        )


class _TradeOff:
    """A problem whose last goal is an objective, compiled once for any number of budgets."""

    def __init__(self, part: BatchPart, layout: Layout, settings: BatchSettings) -> None:
        problem, objective, many = part.problem, settings.constraints[-1], len(layout.shape) > 1
        # Only the pooled solver takes these objectives, and for one list the two scopes agree.
        if isinstance(objective, Gini | NashWelfare) and part.names.total == 1:
            settings = settings._replace(pooled=True)
        settings.check(problem, many)
        self.part, self.layout, self.settings, self.many = part, layout, settings, many
        self.kind = problem.goals[-1].kind
        self.one_ratio = self.kind == RATIO and not (many or settings.pooled)
        if self.kind == DISTANCE:
            self.individual = Individual(problem.lists, layout, objective)

    def at(self, max_loss: float, closest: bool = False) -> Batch | Solution:
        """The fairest policy within one budget."""
        closest |= self.settings.closest
        if self.kind == DISTANCE:
            floors = (float(goal.upper) for goal in self.part.problem.goals[:-1])
            return self.individual.fairest(min(max_loss, 1.0, *floors))
        if self.one_ratio:
            solution = self._solve_one(self.part.problem, max_loss)
            return accept(solution, "closest" if closest else "raise")
        return with_advice(self._solve, self.settings._replace(max_loss=max_loss, closest=closest))

    def sweep(self, points: int, max_loss: float) -> Frontier:
        """Policies from the most useful one to the fairest within `max_loss`."""
        last, first = self.at(max_loss), self.at(0.0, closest=True)
        results: list[Batch | Solution]
        if self.one_ratio:
            low, high = (float(end.problem.goals[-1].ratio) for end in (first, last))
            ratios = np.linspace(low, high, points)[:-1].tolist()
            results = [self._solve_one(self.part.problem.with_ratio(ratio)) for ratio in ratios]
        else:
            budgets = np.linspace(self._loss(first), self._loss(last), points)[:-1].tolist()
            results = [self.at(budget, closest=True) for budget in budgets]
        results.append(last)
        return Frontier(results, _MEASURES[self.kind], np.array([*map(self._loss, results)]))

    def _solve_one(self, problem: Problem, max_loss: float | None = None) -> Solution:
        """One list's solution, which answers for the ratio that it was held to."""
        problem = per_query_problem(problem)
        answer = solve_exact(problem, max_loss)
        reached = np.min(answer.relaxed.goals[-1].ratio)
        return as_solution(problem.with_ratio(reached), self.layout, answer)

    def _solve(self, settings: BatchSettings) -> Batch | Solution:
        batch = solve_in_memory(self.part, settings)
        if self.many:
            return batch
        # The constraints of a pooled batch of one list are that list's own.
        figures = batch.utility.item(), batch.greedy_utility.item(), batch.gap.item()
        policy, status = batch.policy.one(0), str(batch.status[0])
        return Solution(
            batch.problem, self.layout, policy, *figures, batch.duals, status, "pooled",
            batch.score_prices,
        )  # fmt: skip

    def _loss(self, result: Batch | Solution) -> float:
        """The least budget that `result` keeps to."""
        if not self.settings.pooled:
            return float(np.max(result.loss))
        greedy, utility = result.mean(result.greedy_utility), result.mean(result.utility)
        return float(evaluate.relative_loss(greedy - utility, greedy))
