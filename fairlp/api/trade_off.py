"""One problem at several budgets of utility, and the `Frontier` that its policies make."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fairlp.api.batch import solve_in_memory
from fairlp.api.runner import BatchPart, BatchSettings, with_advice
from fairlp.api.solve import accept, as_solution
from fairlp.carousel.cascade import as_patience
from fairlp.carousel.ears import Users, solve_ears
from fairlp.errors import InputError
from fairlp.inputs import (
    Cascade,
    Layout,
    require_type,
)
from fairlp.model import (
    DISTANCE,
    GINI,
    NASH,
    RATIO,
    evaluate,
)
from fairlp.policy import Batch, Result, Solution, Table, read_only
from fairlp.problem import Problem, per_query_problem
from fairlp.solvers.per_query import solve_exact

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


class TradeOff(ABC):
    """A problem with an objective, read once for any number of budgets."""

    settings: BatchSettings
    measures: list[str]  # the attributes of a result that say how fair it is

    @abstractmethod
    def at(self, max_loss: float, closest: bool = False) -> Result:
        """The fairest policy within one budget."""

    def frontier(self, points: int, max_loss: float) -> Frontier:
        """Policies from the most useful one to the fairest within `max_loss`."""
        self.settings = self.settings._replace(history=[])  # A point starts from the one before it.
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


class EarsTradeOff(TradeOff):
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


class CompiledTradeOff(TradeOff):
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
