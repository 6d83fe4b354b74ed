"""What must be known of all the lists of a pooled problem before any of them can be priced."""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, add_scaled, kernel, segment, segment_range, unsigned
from fairlp.errors import InputError
from fairlp.inputs import Lists, Members, Slots
from fairlp.model import BOUNDS, COUNT, FIXED, ONCE, SCORE, SHOWN, TOTAL, Constraint, Goal
from fairlp.problem.parts import Parts
from fairlp.problem.problem import Problem, require_divisible
from fairlp.problem.totals import (
    add_to_limbs,
    add_up,
    exact_sum,
    from_limbs,
    group_limbs,
    steps_for,
)

LEAST_TRAFFIC = 1e-100  # in all; products of less could underflow
# A list's loss counts as at most this many times the greatest greedy utility in its group. So an
# outlier among the scores cannot overflow the group's total.
MAX_LOSS = 1e4


class GroupStatistics(NamedTuple):
    """The groups of one goal; see `Statistics`."""

    goal: Goal
    counts: Array
    peaks: Array
    merits: Array
    reach: Array
    outside: float


class Statistics(NamedTuple):
    """The sizes of a pooled problem. The last six have an entry for each goal.

    Traffic weights them all, except for `lists`, `candidates` and `peaks`.
    """

    constraints: tuple[Constraint, ...]
    slots: Slots
    lists: int
    candidates: int
    size: float  # how many lists are shown
    exposure: float  # all that the lists hand out; under a cascade, the most that they could
    goals: tuple[Goal, ...] = ()  # without candidates
    counts: tuple[Array, ...] = ()  # how many candidates each group has
    peaks: tuple[Array, ...] = ()  # each group's greatest absolute gain for a unit of exposure
    merits: tuple[Array, ...] = ()  # a group's measure is its total over this, if this is not 0
    reach: tuple[Array, ...] = ()  # a bound on the absolute value of each group's total
    outside: tuple[float, ...] = ()  # how many candidates are in no group

    def spans(self) -> list[Array]:
        """Where each goal's groups are in the vector of all totals, whose entry 0 is utility."""
        ends = np.cumsum([1, *map(len, self.merits)])
        return list(map(np.arange, ends, ends[1:]))


class _GroupSizes(NamedTuple):
    """One goal's groups in some of the lists, and last the candidates that are in none."""

    counts: Array  # in limbs
    peaks: Array  # (2, groups): the greatest absolute weight, times a gain of COUNT and of SCORE

    def merge(self, other: "_GroupSizes") -> "_GroupSizes":
        return _GroupSizes(self.counts + other.counts, np.maximum(self.peaks, other.peaks))


def gather_statistics(parts: Parts) -> Statistics:
    """The statistics of the `parts` of one `Problem`."""
    # A part of short lists may have only the first slots.
    outline = parts.reduce(partial(max, key=lambda each: each.lists.slots.k), _without_lists)
    lists, candidates = add_up(parts, _count_lists).tolist()
    size = lists if outline.lists.traffic is None else exact_sum(parts, attrgetter("lists.traffic"))
    if size < LEAST_TRAFFIC:
        raise InputError(
            f"traffic is 0 in every list that has a candidate, or under {LEAST_TRAFFIC:g} in all"
        )
    exposure = exact_sum(parts, _exposure)
    sizes = outline.constraints, outline.lists.slots, lists, candidates, size, exposure
    whole = Statistics(*sizes)
    by_goal = [
        (_of_floor if goal.is_floor else _of_groups)(parts, whole, at, goal)
        for at, goal in enumerate(outline.goals)
    ]
    return Statistics(*sizes, *zip(*by_goal, strict=True))


def _without_lists(problem: Problem) -> Problem:
    return problem._replace(rules=None).take(np.empty(0, np.int64))


def _count_lists(problem: Problem) -> Array:
    return np.array([problem.lists.size, len(problem.lists.scores)])


def _exposure(problem: Problem) -> Array:
    return problem.lists.by_traffic(problem.lists.total_exposure())


def _of_groups(parts: Parts, whole: Statistics, at: int, goal: Goal) -> GroupStatistics:
    counts, outside, peaks = _count_groups(parts, whole, at)
    gain, merit = goal.measures.gain, goal.measures.merit
    falling, peak = -np.sort(-goal.measures.slot_weights(whole.slots)), peaks[int(gain == SCORE)]
    most = np.minimum(counts * falling[0], whole.size * falling.sum())
    if goal.is_promise:  # only here is a tighter bound worth another pass
        most = np.minimum(most, most_exposure(parts, whole, at, falling))
    # These are `evaluate.merits`, but summed over the parts in fixed point.
    if merit not in (COUNT, SCORE):
        merits = np.full(len(counts), {TOTAL: whole.exposure, FIXED: whole.size, ONCE: 1.0}[merit])
        merits = merits * goal.measures.sizes
    elif merit == COUNT and goal.measures.members is None:
        merits = counts
    else:
        merits = _sum_merits(parts, at, counts * peaks[merit])
    if goal.kind != BOUNDS:
        merits = merits * (peak > 0)
    if merit == SCORE:
        require_divisible(peaks[SCORE], goal.constraint)
    rate = peak / whole.slots.impression if gain == SHOWN else peak
    return GroupStatistics(goal, counts, rate, merits, peak * most, outside)


def _of_floor(parts: Parts, whole: Statistics, at: int, goal: Goal) -> GroupStatistics:
    """A floor on utility, as a ceiling on the totals that `solvers.floors` describes."""
    viewers = parts.map(partial(_as_viewers, at=at))
    counts, _, peaks = _count_groups(viewers, whole, 0)
    peak = np.where(peaks[SCORE], peaks[SCORE], 1.0)
    greedy = abs(_sum_merits(viewers, 0, counts * peak))
    return GroupStatistics(
        goal._replace(upper=goal.upper * (greedy > 0) * (not goal.is_list_floor)),
        counts * whole.slots.k,
        peak / whole.slots.position_weights.sum(),
        np.where(greedy, greedy, counts * peak),
        MAX_LOSS * counts * peak,
        0.0,
    )


def _as_viewers(problem: Problem, at: int) -> Problem:
    """Each list as one candidate of a floor's groups, whose score is the list's greedy utility.

    A floor on each list counts in parts of that utility, so there the scores are 1.
    """
    lists, goal = problem.lists, problem.goals[at]
    scores = np.ones(lists.size) if goal.is_list_floor else problem.greedy_utility()
    viewers = Lists(scores, np.arange(lists.size + 1), lists.slots, None, lists.traffic)
    return Problem(viewers, (goal._replace(measures=goal.measures._replace(merit=SCORE)),))


def _count_groups(parts: Parts, whole: Statistics, at: int) -> tuple[Array, float, Array]:
    """How many candidates each group has, how many are in none, and `_GroupSizes.peaks`."""
    unit = steps_for(whole.size * whole.candidates)
    sizes = parts.reduce(_GroupSizes.merge, partial(_group_sizes, at=at, unit=unit))
    counts = from_limbs(sizes.counts, unit)
    return counts[:-1], counts[-1], sizes.peaks


def _group_sizes(problem: Problem, at: int, unit: Array) -> _GroupSizes:
    lists, measures = problem.lists, problem.goals[at].measures
    count, shown = len(measures.labels), lists.shown() / unit
    sizes = _GroupSizes(np.zeros((count + 1, 2), np.int64), np.zeros((2, count)))
    _size_groups(lists.scores, lists.starts, shown, measures.codes, measures.matrix(), sizes)
    return sizes


@kernel
def _size_groups(
    scores: Array, starts: Array, shown: Array, codes: Array, matrix: Members, sizes: _GroupSizes
) -> None:
    """Go over the candidates by their rows of `matrix`, which are few, and then over the rows."""
    rows = len(matrix.first) - 1
    candidates, greatest = np.zeros((rows, 2), np.int64), np.full(rows, -1.0)
    for at, steps in enumerate(shown):
        if steps > 0:
            for i in segment_range(starts, at):
                code = unsigned(codes[i])
                add_to_limbs(candidates, code, steps)
                greatest[code] = max(greatest[code], abs(scores[i]))
    for row in range(rows):
        if matrix.first[row] == matrix.first[row + 1]:
            add_scaled(sizes.counts[-1], 1, candidates[row])
        elif greatest[row] >= 0:
            for entry in segment_range(matrix.first, row):
                g, weight = matrix.group[entry], abs(matrix.weight[entry])
                add_scaled(sizes.counts[g], 1, candidates[row])
                sizes.peaks[COUNT, g] = max(sizes.peaks[COUNT, g], weight)
                sizes.peaks[SCORE, g] = max(sizes.peaks[SCORE, g], weight * greatest[row])


def _sum_merits(parts: Parts, at: int, bounds: Array) -> Array:
    steps = steps_for(bounds)
    return from_limbs(add_up(parts, _merit_limbs, at=at, steps=steps), steps)


def _merit_limbs(problem: Problem, at: int, steps: Array) -> Array:
    measures, scores = problem.goals[at].measures, problem.lists.scores
    merits = scores if measures.merit == SCORE else np.ones(len(scores))
    return group_limbs(measures, problem.lists.by_traffic(merits), steps)


def most_exposure(parts: Parts, whole: Statistics, at: int, falling: Array) -> Array:
    """What each group gets of some `falling` slot weights, if it has the best in every list."""
    unit = steps_for(whole.size * falling.sum())
    return from_limbs(add_up(parts, _most_limbs, at=at, falling=falling / unit), unit)


def _most_limbs(problem: Problem, at: int, falling: Array) -> Array:
    lists, measures = problem.lists, problem.goals[at].measures
    limbs = np.zeros((len(measures.labels), 2), np.int64)
    shown, matrix = lists.shown(), measures.matrix()
    _fill_slots(lists.starts, lists.filled(), shown, measures.codes, matrix, falling, limbs)
    return limbs


@kernel
def _fill_slots(
    starts: Array,
    filled: Array,
    shown: Array,
    codes: Array,
    matrix: Members,
    falling: Array,
    limbs: Array,
) -> None:
    last_list, taken = np.zeros(len(limbs), np.int64), np.zeros(len(limbs), np.int64)
    for at in range(len(filled)):
        for code in codes[segment(starts, at)]:
            for entry in segment_range(matrix.first, code):
                g = matrix.group[entry]
                if last_list[g] != at:
                    last_list[g], taken[g] = at, 0
                if taken[g] < filled[at]:
                    add_to_limbs(limbs, g, shown[at] * falling[taken[g]])
                    taken[g] += 1
