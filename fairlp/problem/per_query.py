"""A problem in which each list must meet the goals on its own."""

from itertools import chain

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Lists, Members, owners_of, renumber, starts_of
from fairlp.model import BOUNDS, LEVEL, RATIO, SCORE, Goal, cap_goal, evaluate
from fairlp.problem.problem import LEAST_MERIT, Problem, require_divisible

# The simplex's time grows about as the cube of its rows.
MAX_GROUPS = 256
MAX_MEASURES = 512


def per_query_problem(problem: Problem) -> Problem:
    """`problem` with goals that know only each list's own groups, and caps on what they leave out.

    Raises
    ------
    InputError
        A list has too many groups. The error's ``at`` says which.
    """
    lists, count, ready = problem.lists, 0, True
    for goal in problem.goals:
        count += len(goal.measures.labels)
        ready = ready and goal.required is None and not _may_leave_out(goal, lists)
    if ready and count <= MAX_GROUPS:
        return problem
    goals = [
        _local(g, lists) if count > MAX_GROUPS else _own_floors(g, lists) for g in problem.goals
    ]
    if (count := sum(len(goal.measures.labels) for goal in goals)) > MAX_MEASURES:
        raise InputError(
            f"the constraints have {count:,} groups and rows in all, and the limit is "
            f"{MAX_MEASURES:,} in one list. Merge small groups, or drop a constraint."
        )
    found = (_leave_out(g, problem) if _may_leave_out(g, lists) else [g] for g in goals)
    return problem._replace(goals=tuple(chain.from_iterable(found)))


def _own_floors(goal: Goal, lists: Lists) -> Goal:
    """The goal without the floors that lapse where a list has no candidate of their group."""
    if goal.required is None:
        return goal
    bound = (goal.measures.counts(lists) > 0) | goal.required
    return goal._replace(lower=np.where(bound, goal.lower, -np.inf), required=None)


def _local(goal: Goal, lists: Lists) -> Goal:
    """The goal with each list's groups numbered from 0: those it has, and those it owes a floor."""
    measures, count = goal.measures, len(goal.measures.labels)
    if isinstance(measures.sizes, np.ndarray) or count <= 1:  # a ledger's groups are few
        return _own_floors(goal, lists)
    rows = measures.matrix().take(measures.codes)
    keys = lists.owners()[owners_of(rows.first)] * count + rows.group
    owed = np.empty(0, np.int64)
    if goal.kind == BOUNDS and measures.merits(lists.take(slice(0, 1))[0]).all():
        floors = np.broadcast_to(goal.lower, count) > 0
        owed = np.flatnonzero(floors if goal.required is None else floors & goal.required)
        _require_few(goal, np.array([len(owed)]))
    extra = (np.arange(lists.size)[:, None] * count + owed).ravel()
    keys, ranks = renumber(np.append(keys, extra), lists.size * count)
    owner, group = np.divmod(keys, count)
    sizes = np.bincount(owner, minlength=lists.size)
    _require_few(goal, sizes)
    width, place = max(int(sizes.max()), 1), np.arange(len(keys)) - starts_of(sizes)[owner]
    local = place[ranks[: len(rows.group)]].astype(np.int32)
    if measures.members is None:
        members, codes = None, np.full(len(measures.codes), width, np.int32)
        codes[measures.codes < count] = local
    else:
        members, codes = Members(rows.first, local, rows.weight).distinct()
    one = lists.size == 1 and len(group)
    labels = tuple(map(measures.labels.__getitem__, group.tolist())) if one else range(width)
    goal = goal._replace(measures=measures._replace(labels=labels, codes=codes, members=members))
    if goal.kind != BOUNDS:
        return goal
    lower, upper = np.full((lists.size, width), -np.inf), np.full((lists.size, width), np.inf)
    lower[owner, place] = np.broadcast_to(goal.lower, count)[group]
    upper[owner, place] = np.broadcast_to(goal.upper, count)[group]
    return goal._replace(lower=lower, upper=upper, required=None)


def _require_few(goal: Goal, sizes: np.ndarray) -> None:
    if sizes.max() > MAX_GROUPS:
        raise InputError(
            f"{type(goal.constraint).__name__} has {sizes.max():,} groups in one list, and the "
            f'limit is {MAX_GROUPS}. Pass scope="pooled" to solve_batch or rerank, merge small '
            "groups or, for fairness to each item, use fairest with IndividualFairness()."
        ).about(int(sizes.argmax()))


def _may_leave_out(goal: Goal, lists: Lists) -> bool:
    if goal.kind not in (RATIO, LEVEL):
        return False
    if goal.constraint.missing != "raise" or not goal.constraint.open:
        return True
    scored = goal.measures.gain == SCORE or goal.measures.merit == SCORE
    return scored and lists.scores.min() < LEAST_MERIT


def _leave_out(goal: Goal, problem: Problem) -> list[Goal]:
    """Move items without a measure outside every group, and cap their exposure at greedy's."""
    lists, measures = problem.lists, goal.measures
    merits = evaluate.merits(goal, lists)
    require_divisible(merits, goal.constraint)
    rows, owners = measures.matrix().take(measures.codes), lists.owners()
    rows = rows.only((merits > 0)[owners[owners_of(rows.first)], rows.group])
    inside = np.diff(rows.first) > 0
    if inside.all():
        return [goal]
    # Where no comparison remains, every item goes outside, so that equal scores share equally.
    compared = np.count_nonzero(merits, axis=1) > 1
    lone = ~compared & ~np.logical_and.reduceat(inside, lists.starts[:-1])
    kept = inside & ~lone[owners]
    if measures.members is None:
        measures = measures._replace(codes=np.where(kept, measures.codes, len(measures.labels)))
    else:
        members, codes = rows.only(kept[owners_of(rows.first)]).distinct()
        measures = measures._replace(codes=codes, members=members)
    goal, capped = goal._replace(measures=measures), ~inside & compared[owners]
    if not capped.any():
        return [goal]
    greedy = lists.sums(problem.greedy(lists.slots.exposure_weights) * capped)
    total = lists.total_exposure()
    share = np.divide(greedy, total, out=np.zeros(lists.size), where=total > 0)
    return [cap_goal(goal.constraint, capped, share[:, None]), goal]
