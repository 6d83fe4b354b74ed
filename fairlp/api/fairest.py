"""The mirror problem: be as fair as a budget of utility allows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.batch import read_batch, solve_in_memory
from fairlp.api.runner import BatchPart, BatchSettings, as_settings, with_advice
from fairlp.api.solve import accept, as_solution
from fairlp.carousel.cascade import as_patience
from fairlp.carousel.ears import Users, read_users, solve_ears
from fairlp.errors import InputError
from fairlp.inputs import (
    Cascade,
    Layout,
    Weights,
    as_count,
    as_lists,
    as_number,
    require_at_most,
    require_type,
)
from fairlp.model import (
    DISTANCE,
    GINI,
    NASH,
    RATIO,
    Constraint,
    Constraints,
    EquityOfExposure,
    ItemObjective,
    evaluate,
)
from fairlp.policy import Batch, Result, Solution, Table, read_only
from fairlp.problem import Problem, per_query_problem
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
    gini, welfare, distance, disparity : ndarray or None
        Its value of `Gini`, `NashWelfare` (which has `gini` too), `IndividualFairness` or
        `EquityOfExposure`. The last two are means over lists.
    measure : str
        The name of the attribute that was optimised.
    table : Table
        The same columns, for printing or for a data frame.
    """

    utility: np.ndarray
    ratio: np.ndarray
    gini = welfare = distance = disparity = None

    def __init__(self, results: Sequence[Any], measures: Sequence[str], loss: np.ndarray) -> None:
        self._results, self.measure, first = tuple(results), measures[0], results[0]
        # A solver may pass its budget by 1e-12, which is no loss worth printing.
        self.greedy_utility, self.loss = first.mean(first.greedy_utility), read_only(loss.round(11))
        self.worst_loss = read_only(np.round([np.max(result.loss) for result in results], 11))
        self.utility = read_only(np.array([result.mean(result.utility) for result in results]))
        for name in ("ratio", *measures):
            means = [_mean(getattr(result, name)) for result in results]
            setattr(self, name, read_only(np.array(means)))
        # One list's loss is its own worst.
        losses = ["loss", "worst_loss"] if np.ndim(first.loss) else ["loss"]
        self.table = Table({name: getattr(self, name) for name in (*losses, "utility", *measures)})

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __getitem__(self, index: int) -> Any:
        require_type(index, int | np.integer, "a frontier is indexed by one integer")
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
        highest ratio up to its own, and then the most utility. Or `Gini` or `NashWelfare`. Or,
        with None for `groups`, one of two goals that compare the items of each list:
        `IndividualFairness`, or `EquityOfExposure` under `Cascade` attention.
    max_loss
        The part of the greedy utility that may be given up, from 0 to 1: in each list, or in
        total with ``scope="pooled"``.
    subject_to
        Constraints and rules that must hold. They come before the budget. A total budget falls on
        the viewers with the smallest scores, unless a `UtilityFloor` here protects them. The two
        goals of items take nothing here but a floor on each list.
    groups, k, items, position_weights, exposure_weights, attention, scope, viewers, traffic, \
on_infeasible, tolerance, threads, progress
        As for `solve_batch`.

    Returns
    -------
    Solution or Batch
        For one list, or for many. Under `IndividualFairness` they also have `target` and
        `distance`. Under `EquityOfExposure` the result is an `EarsSolution` or an `EarsBatch`.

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
        trade_off = _read(
            settings, scores, groups, k, items, position_weights, exposure_weights, attention,
            viewers, traffic, threads,
        )  # fmt: skip
        return trade_off.at(settings.budget)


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
        trade_off = _read(
            settings, scores, groups, k, items, position_weights, exposure_weights, attention,
            viewers, traffic, threads,
        )  # fmt: skip
        # With negative scores, even the whole of the greedy utility may not buy the fairest policy,
        # so the default budget is unlimited. An `ItemObjective` refuses such scores, and must keep
        # the budget in `settings`, because that is where its `UtilityFloor` went.
        is_open = max_loss is None and not isinstance(settings.constraints[-1], ItemObjective)
        return trade_off.frontier(points, np.inf if is_open else settings.budget)


def _read(
    settings: BatchSettings,
    scores: ArrayLike,
    groups: Any,
    k: int | None,
    items: ArrayLike | None,
    position_weights: Weights,
    exposure_weights: Weights,
    attention: Cascade | None,
    viewers: Any,
    traffic: ArrayLike | None,
    threads: int | None,
) -> _TradeOff:
    """The problem that these arguments of `fairest` or `frontier` state."""
    if isinstance(settings.constraints[-1], EquityOfExposure):
        unused = {
            "groups": groups,
            "position_weights": position_weights,
            "exposure_weights": exposure_weights,
            'scope="pooled"': settings.pooled or None,
            "viewers": viewers,
            "traffic": traffic,
            "tolerance": settings.tolerance,
        }
        if given := [name for name, value in unused.items() if value is not None]:
            raise InputError(
                "EquityOfExposure compares the items of each list, exactly and under Cascade "
                f"attention, so it has no use for {' or '.join(given)}. Pass None for groups, and "
                "leave out the other arguments that it cannot use."
            )
        return _EarsTradeOff(
            read_users(scores, "scores", items, k), k, attention, settings, threads
        )
    lists, layout = as_lists(
        scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
    )
    part = read_batch(lists, layout, scores, groups, viewers, traffic, settings)
    return _CompiledTradeOff(part, layout, settings)


class _TradeOff(ABC):
    """A problem with an objective, read once for any number of budgets."""

    settings: BatchSettings
    measures: list[str]  # the attributes of a result that say how fair it is

    @abstractmethod
    def at(self, max_loss: float, closest: bool = False) -> Result:
        """The fairest policy within one budget."""

    def frontier(self, points: int, max_loss: float) -> Frontier:
        """Policies from the most useful one to the fairest within `max_loss`."""
        last, first = self.at(max_loss), self.at(0.0, closest=True)
        results = [*self._between(first, last, points), last]
        return Frontier(results, self.measures, np.array([*map(self._loss, results)]))

    def _between(self, first: Any, last: Any, points: int) -> Sequence[Result]:
        """All but the last of the `points`, evenly spaced in loss."""
        budgets = np.linspace(self._loss(first), self._loss(last), points)[:-1].tolist()
        return [self.at(budget, closest=True) for budget in budgets]

    def _loss(self, result: Result) -> float:
        """The least budget that `result` keeps to."""
        if not self.settings.pooled:
            return float(np.max(result.loss))
        greedy, utility = result.mean(result.greedy_utility), result.mean(result.utility)
        return float(evaluate.relative_loss(greedy - utility, greedy))


class _EarsTradeOff(_TradeOff):
    """`EquityOfExposure`, which the solver of `ears` takes."""

    def __init__(
        self,
        users: Users,
        k: int | None,
        attention: Cascade | None,
        settings: BatchSettings,
        threads: int | None,
    ) -> None:
        if not (isinstance(attention, Cascade) and attention.stop == 1):
            raise InputError(
                "EquityOfExposure counts clicks that end a visit, so it needs attention="
                f"Cascade(patience) with stop=1, not {attention!r:.60}. For another stop, multiply "
                "the scores by it. For position weights, use IndividualFairness."
            )
        self.settings, self.measures = settings, ["disparity"]
        patience = as_patience(attention.patience)
        self._solve = partial(
            solve_ears, users, k, patience, "optimal", None, threads, settings.progress
        )

    def at(self, max_loss: float, closest: bool = False) -> Result:
        return self._solve(max_loss)


class _CompiledTradeOff(_TradeOff):
    """A `Problem` whose last goal is the objective."""

    def __init__(self, part: BatchPart, layout: Layout, settings: BatchSettings) -> None:
        problem, many = part.problem, len(layout.shape) > 1
        # Each objective has a solver in one scope only, and for one list the two scopes agree.
        if part.names.total == 1 and any(goal.is_objective for goal in problem.goals):
            settings = settings._replace(pooled=not settings.is_individual)
        settings.check(problem, many)
        self.part, self.layout, self.settings, self.many = part, layout, settings, many
        kind = problem.goals[-1].kind
        self.measures = _MEASURES[kind]
        self.one_ratio = kind == RATIO and not (many or settings.pooled)

    def at(self, max_loss: float, closest: bool = False) -> Batch | Solution:
        closest |= self.settings.closest
        if self.one_ratio:
            solution = self._solve_one(self.part.problem, max_loss)
            return accept(solution, "closest" if closest else "raise")
        return with_advice(self._solve, self.settings._replace(max_loss=max_loss, closest=closest))

    def _between(self, first: Any, last: Any, points: int) -> Sequence[Result]:
        """The points of one list's ratio are evenly spaced in that."""
        if not self.one_ratio:
            return super()._between(first, last, points)
        low, high = (float(end.problem.goals[-1].ratio) for end in (first, last))
        ratios = np.linspace(low, high, points)[:-1].tolist()
        return [self._solve_one(self.part.problem.with_ratio(ratio)) for ratio in ratios]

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
        solution = batch[0]
        # The constraints of a pooled batch of one list are that list's own.
        solution.problem = batch.problem
        return solution
