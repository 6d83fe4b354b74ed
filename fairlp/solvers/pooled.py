"""One linear program over all lists, which only the groups' totals couple.

This is the frame around the methods: it states the goals, picks a method, and checks its answer. A
method is a function from a `PooledTask` to a `PooledAnswer`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InfeasibleError, SolverError, require
from fairlp.model import RATIO, Goal, evaluate
from fairlp.policy import Duals, share_ties
from fairlp.problem import (
    Parts,
    Problem,
    Revision,
    Statistics,
    exact_sum,
    find_revision,
    gather_statistics,
    linear,
    pooled_problem,
)
from fairlp.solvers import column_generation, pdhg
from fairlp.solvers import pooled_check as check
from fairlp.solvers.pooled_task import BADLY_SCALED, SMALL, PooledAnswer, PooledTask, is_wide

FEW_GROUPS, FEW_MEASURES = 256, 512  # in a goal and in all: the most that column generation takes


class PooledSolution(NamedTuple):
    """The solution over all lists."""

    policies: Parts  # of Mixture
    utilities: Parts  # of ListUtilities
    gap: float  # of the mean utility or, for Gini and Nash, of the objective
    duals: Callable[[], Duals]  # a dictionary of millions of groups is built only on demand
    score_prices: Callable[[], Duals]  # the same, but with `by_group`'s prices for values
    shortfall: str | None  # how the first goal that cannot hold is missed
    converged: bool  # as in `PooledAnswer`
    sweeps: int
    statistics: Statistics
    prices: np.ndarray  # as in `PooledAnswer`
    budget: float | None  # as in `PooledTask`
    revisions: list[Revision]

    @property
    def goals(self) -> tuple[Goal, ...]:
        """The goals with their caps, and without candidates.

        An objective has the ratio that it reached, or sizes of 0 for the groups that it left out.
        """
        return self.statistics.goals

    def stated(self, problem: Problem) -> Problem:
        """The problem that was solved, or a part of it, with `goals` for its own."""
        pairs = zip(pooled_problem(problem, self.revisions).goals, self.goals, strict=True)
        goals = (
            own._replace(ratio=g.ratio, measures=own.measures._replace(sizes=g.measures.sizes))
            for own, g in pairs
        )
        return problem._replace(goals=tuple(goals))


def solve_pooled(
    parts: Parts,
    tolerance: float | None = None,
    progress: bool = True,
    max_loss: float | None = None,
    *,
    closest: bool = True,
    history: list[Any] | None = None,
) -> PooledSolution:
    """The best or closest policy for the `parts` of one `Problem`, within a gap of `tolerance`.

    With `max_loss`, the last goal is an objective, on which that part of the utility may be spent.
    The `history` is as in `PooledTask`.

    Raises
    ------
    InfeasibleError
        Arithmetic rules a share or a quota out, and the `closest` policy is not wanted.
    """
    tqdm, hidden = require("tqdm.auto").tqdm, None if progress else True
    with tqdm(desc="pooling", unit=" sweeps", leave=False, delay=2, disable=hidden) as bar:
        statistics = gather_statistics(parts)
        revisions = [find_revision(parts, statistics, at) for at in range(len(statistics.goals))]
        if any(each is not None for revision in revisions for each in revision):
            parts = parts.map(partial(pooled_problem, revisions=revisions))
            statistics = gather_statistics(parts)
        if not closest and (words := check.ruled_out(parts, statistics)):
            raise InfeasibleError(words)
        task = _task(parts, statistics, tolerance, max_loss, bar.update)
        return _solve(parts, statistics, task._replace(closest=closest, history=history), revisions)


def _solve(
    parts: Parts, statistics: Statistics, task: PooledTask, revisions: list[Revision]
) -> PooledSolution:
    """The first checked answer that converged or came from column generation; or else the last."""
    solution, errors = None, []
    for method in _methods(task):
        try:
            solution = _checked(parts, statistics, task, method(task), revisions)
        except SolverError as error:
            if error.at is not None:  # the fault is in one list, where any method would meet it
                raise
            errors.append(error)
            continue
        # Column generation is the more precise, so no method is tried after it has an answer.
        if method is column_generation.solve or solution.converged:
            break
    if not solution:
        raise errors[0]
    return solution


def _task(
    parts: Parts,
    statistics: Statistics,
    tolerance: float | None,
    max_loss: float | None,
    tick: Callable[[], object],
) -> PooledTask:
    if statistics.slots.stop and any(goal.is_share for goal in statistics.goals):
        parts = parts.map(linear)
        statistics = gather_statistics(parts)
    budget = max_loss
    if max_loss and max_loss < np.inf:
        budget = max_loss * abs(exact_sum(parts, _greedy_utilities))
    return PooledTask(
        parts, statistics, tolerance or (1e-6 if _is_few(statistics) else 1e-4), budget, tick
    )


def _greedy_utilities(problem: Problem) -> np.ndarray:
    shown = problem.greedy(problem.lists.slots.position_weights)
    return problem.lists.by_traffic(shown * problem.lists.scores)[shown > 0]


def _is_few(statistics: Statistics) -> bool:
    counts = [len(goal.measures.labels) for goal in statistics.goals if not goal.cap]
    return max(counts, default=0) <= FEW_GROUPS and sum(counts) <= FEW_MEASURES


def _methods(task: PooledTask) -> list[Callable[[PooledTask], PooledAnswer]]:
    """The methods to try, in turn.

    Column generation takes few sweeps and is the more precise, but its master's time grows with
    the square of the measures. The first-order method takes many sweeps, and nothing else.
    """
    statistics = task.statistics
    if any(goal.is_objective for goal in statistics.goals) or not _is_few(statistics):
        return [pdhg.solve]
    if not is_wide(statistics):
        return [column_generation.solve, pdhg.solve]
    return [_briefly if statistics.candidates < SMALL else pdhg.solve, column_generation.solve]


def _briefly(task: PooledTask) -> PooledAnswer:
    """The first-order method, for about as long as column generation takes on a small problem."""
    return pdhg.solve(task._replace(max_sweeps=400))


def _checked(
    parts: Parts,
    statistics: Statistics,
    task: PooledTask,
    answer: PooledAnswer,
    revisions: list[Revision],
) -> PooledSolution:
    """The answer, with every figure but the gap measured afresh from its rankings."""
    utilities = parts.map(check.utilities, answer.policies, answer.greedy)
    measures = check.measure_policies(parts, answer.policies, utilities, statistics)
    if task.budget is not None:
        *held, aim = statistics.goals
        if aim.kind == RATIO:
            aim = aim._replace(ratio=min(aim.ratio, float(evaluate.ratio(measures[-1]))))
        elif answer.counted is not None:
            aim = aim._replace(
                measures=aim.measures._replace(sizes=aim.measures.sizes * answer.counted)
            )
        statistics = statistics._replace(goals=(*held, aim))
    shortfall = check.shortfall(statistics, measures)
    if task.budget is not None and not shortfall:
        shortfall = check.overspending(utilities, task)
    if shortfall and not answer.closest:
        raise SolverError(BADLY_SCALED)
    if shortfall and not (answer.converged or task.closest):  # only a proof may refuse the goals
        raise SolverError(
            f"the pooled search did not converge in {answer.sweeps:,} sweeps. Loosen constraints "
            'that can only just be met, or pass on_infeasible="closest".'
        )
    broken = next(filter(None, parts.collect(check.broken_rules)), None)
    objective = any(goal.is_objective for goal in statistics.goals)
    multipliers = answer.prices * np.concatenate([[], *task.statistics.merits]) / statistics.size
    by_label = partial(Duals.by_label, task.statistics.goals, constraints=statistics.constraints)
    return PooledSolution(
        parts.map(share_ties, answer.policies),
        utilities,
        answer.gap if objective else answer.gap / statistics.size,
        partial(by_label, multipliers),
        partial(by_label, -answer.prices),
        broken or shortfall,
        answer.converged,
        answer.sweeps,
        statistics,
        answer.prices,
        task.budget,
        revisions,
    )
