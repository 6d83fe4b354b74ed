"""The exact path: first the goals, in order; then utility; then the highest ratio.

Each stage is a linear program a list, run only on the lists that need it.
"""

from functools import reduce
from typing import Any

import numpy as np

from fairlp.model import (
    BOUNDS,
    INFEASIBLE,
    RATIO,
    SOLVED,
    Goal,
    evaluate,
    loss_goal,
)
from fairlp.policy import share_ties
from fairlp.problem import Problem, linear
from fairlp.solvers.lexicographic import parity_of
from fairlp.solvers.per_query.answer import Answer, on_lists, with_limits
from fairlp.solvers.per_query.programs import by_feasible_simplex, chunk_items, optimise

__all__ = ["Answer", "chunk_items", "solve_exact"]

# A shortfall that rounding explains; `Solution.violation` stays under 1e-9 with it.
NEGLIGIBLE = 4e-10


def solve_exact(problem: Problem, max_loss: float | None = None, closest: bool = True) -> Answer:
    """The best policy of each list or, where there is none, the closest.

    With `max_loss`, the last goal's ratio is as high as that part of each list's greedy utility
    can buy, up to its own. Unless `closest`, a list that plainly has no fair policy stays greedy.
    """
    problem = linear(problem)
    if max_loss is not None:
        answer = _settle_ties(_fairest(problem, max_loss, closest))
    elif (answer := optimise(problem)).pending:
        answer = _settle_ties(_come_close(answer, closest))
    if problem.rules is None:
        return answer
    return answer._replace(policy=share_ties(problem, answer.policy))


def _come_close(answer: Answer, closest: bool) -> Answer:
    """Give the lists that were not solved their closest policy, or else mark them."""
    outcome = answer.results["outcome"]
    answer.closest[:] = outcome != SOLVED
    which = np.flatnonzero(answer.closest & (closest | (outcome != INFEASIBLE)))
    if not len(which):
        return answer
    return answer.with_lists(which, on_lists(which, _closest, answer.relaxed))


def _closest(problem: Problem) -> Answer:
    found, lists = by_feasible_simplex(relax(problem)), problem.lists
    exposure = found.policy.exposure(lists.slots.exposure_weights, lists)
    found.closest[:] = (
        evaluate.violations(problem.goals, problem.lists, exposure, found.results["loss"])
        > NEGLIGIBLE
    ).any(0)
    return found


def _fairest(problem: Problem, max_loss: float, closest: bool) -> Answer:
    """The other goals come first, and then the budget."""
    ratio = problem.goals[-1].ratio
    first = _come_close(optimise(problem.with_ratio(0.0)), closest)
    which = np.flatnonzero(first.results["outcome"] == SOLVED)
    loss, size = first.results["loss"][which], abs(first.greedy_utility[which])
    budget = max_loss * size if max_loss < np.inf else loss + np.inf

    def spend(part: Problem) -> Answer:
        reached = _highest_ratio(part, len(part.goals) - 1, np.maximum(budget, loss))
        found = by_feasible_simplex(part.with_ratio(np.minimum(reached, ratio)))
        found.closest[:] = first.closest[which] | (loss > budget + NEGLIGIBLE * size)
        return found

    return first.with_lists(which, on_lists(which, spend, first.relaxed)) if len(which) else first


def _settle_ties(answer: Answer) -> Answer:
    """Where ties leave a choice, raise each ratio in turn as far as it goes at no cost."""
    relaxed = answer.relaxed
    free = reduce(np.logical_or, map(_may_move, relaxed.goals), False)
    which = np.flatnonzero(answer.results["choice"] & free)
    if not len(which):
        return answer
    before, shares = answer.results[which], [goal for goal in relaxed.goals if goal.is_share]
    extended = relaxed._replace(goals=(*relaxed.goals, *map(parity_of, shares)))
    settled = with_limits(extended, which, on_lists(which, raise_ratios, extended, before["loss"]))
    found = on_lists(which, by_feasible_simplex, settled)
    # The first solve's multipliers prove this policy too, as it has the same utility.
    found.gap[:] = before["gap"] + np.maximum(found.results["loss"] - before["loss"], 0.0)
    found.closest[:] = before["closest"]
    found = found._replace(multipliers=answer.multipliers[which])
    merged = answer._replace(relaxed=extended).with_lists(which, found)
    return merged._replace(relaxed=relaxed, settled=settled)


def _may_move(goal: Goal) -> Any:
    """Whether a tie could raise the goal's ratio, in each list: not if its shares are all fixed."""
    if not goal.is_share or goal.measures.members is not None:
        return goal.is_share or goal.kind == RATIO
    count = len(goal.measures.labels)
    lower, upper = (
        np.maximum(bound, np.zeros((1, count))).sum(1) for bound in (goal.lower, goal.upper)
    )
    return (lower < 1 - NEGLIGIBLE) & (
        (upper > 1 + NEGLIGIBLE) | (goal.measures.codes.max() >= count)
    )


def relax(problem: Problem) -> Problem:
    """Loosen each goal in turn, as little as those before it allow."""
    held: tuple[Goal, ...] = ()
    for at, goal in enumerate(problem.goals):
        nearest = by_feasible_simplex(problem._replace(goals=(*held, goal)), at)
        reached, count = nearest.results["reached"], len(goal.measures.labels)
        if goal.kind == RATIO:
            held += (goal._replace(ratio=np.minimum(goal.ratio, reached)),)
            continue
        widening = np.repeat(reached[:, None], count, axis=1)
        if goal.kind == BOUNDS and count > 1:
            # One group out of reach is no reason to neglect the others. But where a group has a
            # price, it misses by as much in every nearest policy.
            prices = abs(nearest.multipliers[:, -count:])
            movable = (widening > 0) & (prices <= 1e-9 * prices.max(axis=1, keepdims=True))
            for group in np.flatnonzero(movable.any(axis=0)).tolist():
                which = np.flatnonzero(movable[:, group])
                widening[which, group] = 0.0
                trial = problem._replace(goals=(*held, _widen(goal, widening)))
                found = on_lists(which, by_feasible_simplex, trial, at, group)
                widening[which, group] = found.results["reached"]
        held += (_widen(goal, widening),)
    return problem._replace(goals=held)


def raise_ratios(problem: Problem, loss: np.ndarray) -> Problem:
    """Raise each ratio in turn as far as it goes, giving up at most `loss` of greedy utility."""
    held = list(problem.goals)
    for at, goal in enumerate(problem.goals):
        if goal.kind == RATIO and np.min(goal.ratio) < 1:
            reached = _highest_ratio(problem._replace(goals=tuple(held)), at, loss)
            held[at] = goal._replace(ratio=np.maximum(goal.ratio, reached))
    return problem._replace(goals=tuple(held))


def _highest_ratio(problem: Problem, at: int, loss: np.ndarray) -> np.ndarray:
    budget = loss_goal(None, problem.lists, -np.inf, loss[:, None])
    return by_feasible_simplex(problem._replace(goals=(*problem.goals, budget)), at).results[
        "reached"
    ]


def _widen(goal: Goal, widening: np.ndarray) -> Goal:
    return goal._replace(lower=goal.lower - widening, upper=goal.upper + widening)
