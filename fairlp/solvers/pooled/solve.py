"""One linear program over all lists, which only the groups' totals couple.

This is the frame around the methods: it states the goals, picks a method, and checks its answer.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._kernels.kinds import RATIO
from fairlp.errors import InfeasibleError, SolverError, require
from fairlp.model.goals import Goal
from fairlp.model.measures import measure_ratio
from fairlp.model.problem import Problem, linear
from fairlp.results.duals import Duals
from fairlp.results.mixture import share_ties
from fairlp.solvers.pooled import check, prices
from fairlp.solvers.pooled.arithmetic import ruled_out
from fairlp.solvers.pooled.census import Census, take_census
from fairlp.solvers.pooled.columns import solve as columns
from fairlp.solvers.pooled.left_out import Revision, find_revisions, revise
from fairlp.solvers.pooled.parts import Parts
from fairlp.solvers.pooled.task import BADLY_SCALED, Answer, Task
from fairlp.solvers.pooled.totals import exact_sum

FEW_GROUPS, FEW_MEASURES = 256, 512  # in a goal and in all: the most that column generation takes
MANY_MEASURES = 24  # with fewer, column generation is about as quick at any size
SMALL = 20_000  # so few candidates get its precision, whatever that takes
BREAK_EVEN = 2000  # the two take as long with about this many candidates a squared measure


class Pooled(NamedTuple):
    """The solution over all lists."""

    policies: Parts  # of Mixture
    utilities: Parts  # of pairs of arrays: each list's utility, and its greedy utility
    gap: float  # of the mean utility or, for Gini and Nash, of the objective
    duals: Callable[[], Duals]  # a dictionary of millions of groups is built only on demand
    shortfall: str | None  # how the first goal that cannot hold is missed
    sweeps: int
    census: Census
    prices: np.ndarray  # as in `Answer`
    budget: float | None  # as in `Task`
    revisions: list[Revision]

    @property
    def goals(self) -> tuple[Goal, ...]:
        """The goals with their caps, and without candidates. An objective has the ratio reached."""
        return self.census.goals

    def stated(self, problem: Problem) -> Problem:
        """The problem that was solved, or a part of it, with `goals` for its own."""
        goals = zip(revise(problem, self.revisions).goals, self.goals, strict=True)
        return problem._replace(goals=tuple(own._replace(ratio=g.ratio) for own, g in goals))


def solve_pooled(
    parts: Parts,
    tolerance: float | None = None,
    progress: bool = True,
    max_loss: float | None = None,
    *,
    closest: bool = True,
) -> Pooled:
    """The best or closest policy for the `parts` of one `Problem`, within a gap of `tolerance`.

    With `max_loss`, the last goal is an objective, on which that part of the utility may be spent.

    Raises
    ------
    InfeasibleError
        Arithmetic rules a share out, and the `closest` policy is not wanted.
    """
    tqdm, hidden = require("tqdm.auto").tqdm, None if progress else True
    with tqdm(desc="pooling", unit=" sweeps", leave=False, delay=2, disable=hidden) as bar:
        census = take_census(parts)
        revisions = find_revisions(parts, census)
        if any(each is not None for revision in revisions for each in revision):
            parts = parts.keep(partial(revise, revisions=revisions))
            census = take_census(parts)
        if not closest and (words := check.broken_rules(parts, census.size) or ruled_out(census)):
            raise InfeasibleError(words)
        task = _task(parts, census, tolerance, max_loss, bar.update)._replace(closest=closest)
        *quick, sure = _methods(task)
        for method in quick:
            with suppress(SolverError):
                pooled = _checked(parts, census, task, method(task), revisions)
                if _will_do(pooled, task):
                    return pooled
        return _checked(parts, census, task, sure(task), revisions)


def _task(
    parts: Parts,
    census: Census,
    tolerance: float | None,
    max_loss: float | None,
    tick: Callable[[], object],
) -> Task:
    if census.slots.stop and any(goal.is_share for goal in census.goals):
        parts = parts.keep(linear)
        census = take_census(parts)
    budget = max_loss
    if max_loss and max_loss < np.inf:
        budget = max_loss * abs(exact_sum(parts, _greedy_utilities))
    return Task(parts, census, tolerance or (1e-6 if _is_few(census) else 1e-4), budget, tick)


def _greedy_utilities(problem: Problem) -> np.ndarray:
    shown = problem.greedy(problem.lists.slots.position_weights)
    return (shown * problem.lists.scores)[shown > 0]


def _is_few(census: Census) -> bool:
    counts = [len(goal.measures.labels) for goal in census.goals if not goal.cap]
    return max(counts, default=0) <= FEW_GROUPS and sum(counts) <= FEW_MEASURES


def _methods(task: Task) -> list[Callable[[Task], Answer]]:
    """The methods to try, in turn.

    Column generation takes few sweeps and is the more precise, but its master's time grows with
    the square of the measures. The first-order method takes many sweeps, and nothing else.
    """
    census = task.census
    if any(goal.is_objective for goal in census.goals) or not _is_few(census):
        return [prices.solve]
    measures = sum(len(goal.measures.labels) for goal in census.goals)
    quicker = SMALL <= census.candidates <= BREAK_EVEN * measures**2 and measures >= MANY_MEASURES
    if quicker and task.tolerance >= 1e-6:
        return [prices.solve, columns.solve]
    return [columns.solve]


def _will_do(pooled: Pooled, task: Task) -> bool:
    """Whether column generation could add nothing to the first-order method's answer.

    Where little is lost, that method breaks no ties, and an outlier can hide a loss from it.
    """
    loss = max(check.loss(pooled.utilities), 0.0)
    spent = task.budget is not None and task.budget <= 2 * loss
    refused = bool(pooled.shortfall) and not task.closest
    return pooled.gap * task.census.size < loss / 100 or spent or refused


def _checked(
    parts: Parts, census: Census, task: Task, answer: Answer, revisions: list[Revision]
) -> Pooled:
    """The answer, with every figure but the gap measured afresh from its rankings."""
    measures = check.measure_policies(parts, answer.policies, census)
    utilities = parts.keep(check.utilities, answer.policies, answer.greedy)
    if task.budget is not None and census.goals[-1].kind == RATIO:
        *held, aim = census.goals
        reached = min(aim.ratio, float(measure_ratio(measures[-1])))
        census = census._replace(goals=(*held, aim._replace(ratio=reached)))
    shortfall = check.shortfall(census, measures)
    if task.budget is not None and not shortfall:
        shortfall = check.overspending(utilities, task, answer.closest)
    if shortfall and not answer.closest:
        raise SolverError(BADLY_SCALED)
    broken = check.broken_rules(parts, census.size)
    objective = any(goal.is_objective for goal in census.goals)
    multipliers = answer.prices * np.concatenate([[], *task.census.merits]) / census.size
    return Pooled(
        parts.keep(share_ties, answer.policies),
        utilities,
        answer.gap if objective else answer.gap / census.size,
        partial(Duals.by_label, task.census.goals, multipliers, census.constraints),
        broken or shortfall,
        answer.sweeps,
        census,
        answer.prices,
        task.budget,
        revisions,
    )
