"""The goals as each scope states them: for each list on its own, or for all the lists pooled.

The scope decides which groups are present, and two things follow from that.

- A floor that is not `required` lapses where its group has no candidate.
- A group without merit is left out of a comparison, and so is an item in no group. A solver could
  then make the other groups equal by showing none of them. So the items that are left out get a
  cap: no more exposure than the greedy ranking gives them.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Lists, Members, owners_of, renumber, require_at_most, starts_of
from fairlp.model import BOUNDS, NASH, SCORE, Goal, cap_goal, evaluate
from fairlp.problem.parts import Parts
from fairlp.problem.problem import LEAST_MERIT, Problem, count_measures, require_divisible
from fairlp.problem.statistics import Statistics
from fairlp.problem.totals import exact_sum

# For one list. The simplex's time grows about as the cube of its rows.
MAX_GROUPS = 256
MAX_MEASURES = 512


def per_query_problem(problem: Problem) -> Problem:
    """`problem` with goals that know only each list's own groups, and caps on what they leave out.

    Raises
    ------
    InputError
        A list has too many groups. The error's ``at`` says which.
    """
    lists, goals = problem.lists, problem.goals
    if count_measures(goals) > MAX_GROUPS:
        goals = tuple(_renumber_groups(goal, lists) for goal in goals)
        require_at_most(
            count_measures(goals),
            MAX_MEASURES,
            "the constraints have {:,} groups and rows in all",
            " in one list. Merge small groups, or drop a constraint.",
        )
    stated = []
    for goal in goals:
        if goal.required is not None:
            goal = _lapse_floors(goal, goal.measures.counts(lists) > 0)
        stated += _with_cap(goal, problem) if _may_leave_out(goal, lists) else [goal]
    return problem._replace(goals=tuple(stated))


def _renumber_groups(goal: Goal, lists: Lists) -> Goal:
    """The goal with each list's groups numbered from 0: those it has, and those with its floors."""
    measures, count = goal.measures, len(goal.measures.labels)
    if isinstance(measures.sizes, np.ndarray) or count <= 1:  # a ledger's groups are few
        return goal
    required = np.empty(0, np.int64)
    if goal.kind == BOUNDS and measures.merits(lists.take(slice(0, 1))[0]).all():
        required = np.flatnonzero(_lapse_floors(goal, np.zeros(count, bool)).lower > 0)
        _require_few(goal, np.array([len(required)]))
    # Number the distinct pairs of a list and a group: first the candidates', then the required.
    rows = measures.matrix().take(measures.codes)
    pairs = np.append(
        lists.owners()[owners_of(rows.first)] * count + rows.group,
        np.arange(lists.size)[:, None] * count + required,
    )
    pairs, ranks = renumber(pairs)
    owner, group = np.divmod(pairs, count)
    sizes = np.bincount(owner, minlength=lists.size)
    _require_few(goal, sizes)
    width, number = max(int(sizes.max()), 1), np.arange(len(pairs)) - starts_of(sizes)[owner]
    local = number[ranks[: len(rows.group)]].astype(np.int32)
    named = lists.size == 1 and len(group)
    labels = tuple(map(measures.labels.__getitem__, group.tolist())) if named else range(width)
    goal = _regrouped(goal, labels, rows._replace(group=local))
    if goal.kind != BOUNDS:
        return goal
    lower, upper = np.full((lists.size, width), -np.inf), np.full((lists.size, width), np.inf)
    lower[owner, number] = np.broadcast_to(goal.lower, count)[group]
    upper[owner, number] = np.broadcast_to(goal.upper, count)[group]
    return goal._replace(lower=lower, upper=upper, required=None)


def _require_few(goal: Goal, sizes: np.ndarray) -> None:
    if sizes.max() > MAX_GROUPS:
        raise InputError(
            f"{type(goal.constraint).__name__} has {sizes.max():,} groups in one list, and the "
            f'limit is {MAX_GROUPS}. Pass scope="pooled" to solve_batch or rerank, merge small '
            "groups or, for fairness to each item, use fairest with IndividualFairness()."
        ).about(int(sizes.argmax()))


def _may_leave_out(goal: Goal, lists: Lists) -> bool:
    """A quick test that spares most problems the passes of `_with_cap`."""
    if not goal.compares:
        return False
    if goal.constraint.missing != "raise" or not goal.constraint.open:
        return True
    return SCORE in (goal.measures.gain, goal.measures.merit) and lists.scores.min() < LEAST_MERIT


def _with_cap(goal: Goal, problem: Problem) -> list[Goal]:
    """A list's goal on the groups that have a measure, after its cap if it needs one."""
    lists, merits = problem.lists, evaluate.merits(goal, problem.lists)
    require_divisible(merits, goal.constraint)
    left_out = _is_outside(_keep_groups(goal, lists, merits > 0))
    if not left_out.any():
        return [goal]
    # Where no comparison remains, every item goes outside, so that equal scores share equally.
    compared = np.count_nonzero(merits, axis=1) > 1
    kept = compared | (lists.sums(left_out) == 0)
    goal = _keep_groups(goal, lists, (merits > 0) & kept[:, None])
    if not (capped := left_out & compared[lists.owners()]).any():
        return [goal]
    greedy = lists.sums(problem.greedy(lists.slots.exposure_weights) * capped)
    share = evaluate.divide(greedy, lists.total_exposure(), 0.0)
    return [cap_goal(goal.constraint, capped, share[:, None]), goal]


class Revision(NamedTuple):
    """What a pooled goal must learn from the whole problem, as no part can tell it."""

    present: np.ndarray | None = None  # the groups with a candidate, if any floor lapses
    kept: np.ndarray | None = None  # the groups to compare, if any item is left out of that
    cap: float | None = None  # the share of exposure that the greedy rankings give such items


def find_revision(parts: Parts, statistics: Statistics, at: int) -> Revision:
    """The revision of one goal."""
    goal, present, kept = statistics.goals[at], statistics.counts[at] > 0, statistics.merits[at] > 0
    if goal.required is not None and not (present | goal.required).all():
        return Revision(present)
    whole = not statistics.outside[at] and (kept == present).all()
    if whole or goal.kind in (BOUNDS, NASH):  # Neither is helped by hiding the groups.
        return Revision()
    if kept.sum() < 2 or not statistics.exposure:  # as in `_with_cap`, no comparison remains
        return Revision(kept=kept & goal.is_objective)
    greedy = exact_sum(parts, partial(_greedy_outside, at=at, kept=kept))
    return Revision(kept=kept, cap=greedy / statistics.exposure)


def _greedy_outside(problem: Problem, at: int, kept: np.ndarray) -> np.ndarray:
    greedy = problem.lists.by_traffic(problem.greedy(problem.lists.slots.exposure_weights))
    return greedy[_is_outside(_keep_groups(problem.goals[at], problem.lists, kept))]


def pooled_problem(problem: Problem, revisions: list[Revision]) -> Problem:
    """`problem`, or a part of it, with each goal revised, and after its cap if it has one."""
    stated = []
    for goal, revision in zip(problem.goals, revisions, strict=True):
        if revision.present is not None:
            goal = _lapse_floors(goal, revision.present)
        if revision.kept is not None:
            goal = _keep_groups(goal, problem.lists, revision.kept)
        if revision.cap is not None:
            stated.append(cap_goal(goal.constraint, _is_outside(goal), revision.cap))
        stated.append(goal)
    return problem._replace(goals=tuple(stated))


def _lapse_floors(goal: Goal, present: np.ndarray) -> Goal:
    """The goal without the floors of groups that are neither `present` nor required."""
    binding = present | (True if goal.required is None else goal.required)
    return goal._replace(lower=np.where(binding, goal.lower, -np.inf), required=None)


def _keep_groups(goal: Goal, lists: Lists, kept: np.ndarray) -> Goal:
    """The goal with its candidates in only the `kept` groups, of shape (G,) or (lists, G)."""
    measures = goal.measures
    kept = np.broadcast_to(kept, (lists.size, len(measures.labels)))
    rows = measures.matrix().take(measures.codes)
    rows = rows.only(kept[lists.owners()[owners_of(rows.first)], rows.group])
    return _regrouped(goal, measures.labels, rows)


def _regrouped(goal: Goal, labels: Sequence[Hashable], rows: Members) -> Goal:
    """The goal on these `labels`, in which candidate i has the groups of row i of `rows`."""
    if goal.measures.members is None:
        members, codes = None, np.full(rows.size, len(labels), np.int32)
        codes[np.diff(rows.first) > 0] = rows.group
    else:
        members, codes = rows.distinct()
    measures = goal.measures._replace(labels=labels, codes=codes, members=members)
    return goal._replace(measures=measures)


def _is_outside(goal: Goal) -> np.ndarray:
    """Whether each candidate is in no group."""
    return (np.diff(goal.measures.matrix().first) == 0)[goal.measures.codes]
