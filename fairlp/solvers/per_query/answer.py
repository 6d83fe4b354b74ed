"""The exact policy of each list, and the goals that it was held to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import SolverError
from fairlp.model import RATIO
from fairlp.policy import Duals, Mixture, join
from fairlp.problem import Problem


class Answer(NamedTuple):
    """Each list's optimal mixture. A list that was not solved has its greedy ranking."""

    policy: Mixture
    results: np.ndarray  # one `RESULT` a list
    multipliers: np.ndarray  # (lists, measures)
    relaxed: Problem  # linear goals, loosened just enough in the lists that cannot meet them
    settled: Problem  # `relaxed` with ratios raised as far as ties allow; may end in extra goals
    pending: bool  # whether the first stage left any list unsolved, or with a choice

    @property
    def utility(self) -> np.ndarray:
        return self.results["utility"]

    @property
    def greedy_utility(self) -> np.ndarray:
        return self.results["greedy"]

    @property
    def gap(self) -> np.ndarray:
        return self.results["gap"]

    @property
    def closest(self) -> np.ndarray:
        """Which lists' goals cannot all hold."""
        return self.results["closest"]

    def single(self) -> tuple[bool, float, float, float]:
        """The first list's `closest`, `utility`, `greedy_utility` and `gap`."""
        closest, _, _, utility, greedy, gap, _, _ = self.results.item(0)
        return closest, utility, greedy, gap

    def duals(self) -> Duals:
        """The first list's multipliers."""
        return Duals.by_label(self.relaxed.goals, self.multipliers[0], self.relaxed.constraints)

    def with_lists(self, which: np.ndarray, other: "Answer") -> "Answer":
        """A copy in which the lists `which` have what `other` found, under its goals."""
        index = np.arange(len(self.results))
        if len(which) == len(index):
            return other
        index[which] = len(index) + np.arange(len(which))
        results, multipliers = self.results.copy(), self.multipliers.copy()
        results[which], multipliers[which] = other.results, other.multipliers
        policy = join([self.policy, other.policy]).take(index)
        problem = with_limits(self.relaxed, which, other.relaxed)
        return Answer(policy, results, multipliers, problem, problem, self.pending)


def with_limits(problem: Problem, which: np.ndarray, part: Problem) -> Problem:
    """`problem`, with the ratios and bounds of the lists `which` taken from `part`."""
    size, merged = problem.lists.size, []
    for goal, new in zip(problem.goals, part.goals, strict=True):
        if goal.kind == RATIO:
            ratio = np.full(size, goal.ratio)
            ratio[which] = new.ratio
            merged.append(goal._replace(ratio=ratio))
        else:
            shape = size, len(goal.measures.labels)
            lower, upper = np.full(shape, goal.lower), np.full(shape, goal.upper)
            lower[which], upper[which] = new.lower, new.upper
            merged.append(goal._replace(lower=lower, upper=upper))
    return problem._replace(goals=tuple(merged))


def on_lists(which: np.ndarray, work: Callable[..., Any], problem: Problem, *more: Any) -> Any:
    """``work(problem, *more)`` on the lists `which` alone. An error's `at` counts all the lists."""
    try:
        return work(problem if len(which) == problem.lists.size else problem.take(which), *more)
    except SolverError as error:
        raise error.among(which) from None
