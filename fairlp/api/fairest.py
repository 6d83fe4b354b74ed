"""The mirror problem: be as fair as a budget of utility allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.scopes import Settings, naming_lists, solve_lists
from fairlp.api.solve import accept, as_solution
from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import Cascade, Groups, Layout, Lists, Weights, as_count, as_lists, as_number
from fairlp.model import DISTANCE, GINI, NASH, RATIO, Constraint, Constraints
from fairlp.policy import Frontier, Solution
from fairlp.problem import Problem, compile_problem, per_query_problem
from fairlp.solvers.individual import Individual
from fairlp.solvers.per_query.stages import solve_exact
from fairlp.threads import using

MAX_POINTS = 10_000

_MEASURES = {RATIO: ["ratio"], GINI: ["gini"], NASH: ["welfare", "gini"], DISTANCE: ["distance"]}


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
        Constraints and rules that must hold. They come before the budget.
    groups, k, items, position_weights, exposure_weights, attention, scope, on_infeasible, \
tolerance, threads, progress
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
    settings = Settings.checked(scope, on_infeasible, max_loss, tolerance, progress)
    lists, layout = as_lists(
        scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
    )
    with using(threads), naming_lists(layout):
        constraints = settings.constraints(constraint, subject_to)
        return _TradeOff(lists, Groups(groups, layout, scores), constraints, settings).at(max_loss)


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
attention, scope, on_infeasible, tolerance, threads, progress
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
    if as_count(points, "points", 2) > MAX_POINTS:
        raise InputError(f"points is {points:,}, and the limit is {MAX_POINTS:,}")
    settings = Settings.checked(scope, on_infeasible, max_loss, tolerance, progress)
    settings = settings if max_loss is not None else settings._replace(max_loss=np.inf)
    lists, layout = as_lists(
        scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
    )
    with using(threads), naming_lists(layout):
        constraints = settings.constraints(constraint, subject_to)
        return _TradeOff(lists, Groups(groups, layout, scores), constraints, settings).sweep(points)


class _TradeOff:
    """A problem whose last goal is an objective, compiled once for any number of budgets."""

    def __init__(
        self, lists: Lists, groups: Groups, constraints: Sequence[Constraint], settings: Settings
    ) -> None:
        self.layout, self.many = groups.layout, len(groups.layout.shape) > 1
        self.problem = compile_problem(lists, groups, constraints, whole=self.many)
        settings.check(self.problem, self.layout.shape[:-1] not in ((), (1,)))
        self.kind = self.problem.goals[-1].kind
        self.settings = settings._replace(pooled=settings.pooled or self.kind in (GINI, NASH))
        self.exact = not (self.many or self.settings.pooled) and self.kind == RATIO
        if self.kind == DISTANCE:
            settings.check(self.problem, self.many)
            self.individual = Individual(lists, self.layout, constraints[-1])

    def at(self, max_loss: float, closest: bool = False) -> Any:
        """The fairest policy within one budget."""
        closest |= self.settings.closest
        settings = self.settings._replace(max_loss=max_loss, closest=closest)
        if self.kind == DISTANCE:
            return self.individual.fairest(min(max_loss, 1.0))
        if self.exact:
            solution = _solve_exact(per_query_problem(self.problem), self.layout, max_loss)
            return accept(solution, "closest" if settings.closest else "raise")
        if self.many:
            return solve_lists(self.problem, self.layout, settings)
        try:
            return _only_list(solve_lists(self.problem, self.layout, settings))
        except InfeasibleError as error:
            raise InfeasibleError(str(error), _only_list(error.closest)) from None

    def sweep(self, points: int) -> Frontier:
        """Policies from the most useful one to the fairest that the settings' budget allows."""
        last, first = self.at(self.settings.max_loss or 0.0), self.at(0.0, closest=True)
        if self.exact:
            low, high = (float(end.problem.goals[-1].ratio) for end in (first, last))
            problem = per_query_problem(self.problem)
            between = [problem.with_ratio(r) for r in np.linspace(low, high, points)[:-1].tolist()]
            found = [_solve_exact(each, self.layout, None) for each in between]
        else:
            budgets = np.linspace(self._loss(first), self._loss(last), points)[:-1].tolist()
            found = [self.at(budgets[0], True) if np.any(first.status != "optimal") else first]
            found += [self.at(budget, True) for budget in budgets[1:]]
        found.append(last)
        return Frontier(found, _MEASURES[self.kind], np.array(list(map(self._loss, found))))

    def _loss(self, result: Any) -> float:
        """The least budget that `result` keeps to."""
        total = np.sum if self.settings.pooled else np.asarray
        greedy, utility = total(result.greedy_utility), total(result.utility)
        return float(np.max((greedy - utility) / np.where(greedy, abs(greedy), 1.0), initial=0.0))


def _solve_exact(problem: Problem, layout: Layout, max_loss: float | None) -> Solution:
    """One list's solution, which answers for the ratio that it was held to."""
    answer = solve_exact(problem, max_loss)
    return as_solution(problem.with_ratio(np.min(answer.relaxed.goals[-1].ratio)), layout, answer)


def _only_list(batch: Any) -> Solution:
    """A pooled batch of one list, whose constraints are then that list's own."""
    figures = batch.utility.item(), batch.greedy_utility.item(), batch.gap.item()
    policy, status = batch.policy.one(0), str(batch.status[0])
    return Solution(batch.problem, batch.layout, policy, *figures, batch.duals, status, "pooled")
