"""Goals as all the lists together state them, with caps on the items that they leave out."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp.model import Goal, cap_goal
from fairlp.problem.parts import Parts
from fairlp.problem.problem import Problem
from fairlp.problem.statistics import Statistics
from fairlp.problem.totals import exact_sum


class Revision(NamedTuple):
    """What a goal must learn from the whole problem, as no part can tell it."""

    kept: np.ndarray | None = None  # the groups to compare, if any item is left out of that
    cap: float | None = None  # the share of exposure that the greedy rankings give such items
    lower: np.ndarray | None = None  # the floors, less those that lapse without a candidate


def revise(problem: Problem, revisions: list[Revision]) -> Problem:
    """`problem`, or a part of it, with each goal revised, and preceded by its cap if it has one."""
    goals = []
    for goal, (kept, cap, lower) in zip(problem.goals, revisions, strict=True):
        if lower is not None:
            goal = goal._replace(lower=lower, required=None)
        if kept is not None:
            goal = _keep(goal, kept)
        goals += [goal] if cap is None else [cap_goal(goal.constraint, _outside(goal), cap), goal]
    return problem._replace(goals=tuple(goals))


def find_revisions(parts: Parts, statistics: Statistics) -> list[Revision]:
    """One for each goal."""
    return [_revision(parts, statistics, at) for at in range(len(statistics.goals))]


def _revision(parts: Parts, statistics: Statistics, at: int) -> Revision:
    goal, present, measured = (
        statistics.goals[at],
        statistics.counts[at] > 0,
        statistics.merits[at] > 0,
    )
    if goal.required is not None and not (bound := present | goal.required).all():
        return Revision(lower=np.where(bound, goal.lower, -np.inf))
    if not (goal.compares or goal.is_objective):
        return Revision()
    if not statistics.outside[at] and (measured == present).all():
        return Revision()
    if measured.sum() < 2 or not statistics.exposure:
        # Where no comparison remains, every item goes outside, so that equal scores share equally.
        return Revision(measured & goal.is_objective)
    greedy = exact_sum(parts, partial(_greedy_outside, at=at, kept=measured))
    return Revision(measured, greedy / statistics.exposure)


def _keep(goal: Goal, kept: np.ndarray) -> Goal:
    measures = goal.measures
    if measures.members is None:
        codes = np.where(np.append(kept, False), np.arange(len(kept) + 1), len(kept))
        members = None
    else:
        members, codes = measures.members.only(kept[measures.members.group]).distinct()
    codes = codes.astype(np.int32)[measures.codes]
    return goal._replace(measures=measures._replace(codes=codes, members=members))


def _outside(goal: Goal) -> np.ndarray:
    return (np.diff(goal.measures.matrix().first) == 0)[goal.measures.codes]


def _greedy_outside(problem: Problem, at: int, kept: np.ndarray) -> np.ndarray:
    greedy = problem.greedy(problem.lists.slots.exposure_weights)
    return greedy[_outside(_keep(problem.goals[at], kept))]
