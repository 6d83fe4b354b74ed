"""What must be known of all the lists of a pooled problem before any of them can be priced."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.inputs import Members, Slots
from fairlp.model import COUNT, FIXED, SCORE, TOTAL, Constraint, Goal
from fairlp.problem.parts import Parts
from fairlp.problem.problem import Problem, require_divisible
from fairlp.problem.totals import add_to_limbs, add_up, from_limbs, group_limbs, steps_for


class Statistics(NamedTuple):
    """The sizes of a pooled problem. The last five have an entry for each goal."""

    goals: tuple[Goal, ...]  # without candidates
    constraints: tuple[Constraint, ...]
    slots: Slots
    size: int  # the number of lists
    candidates: int
    exposure: float  # all that the lists hand out; under a cascade, the most that they could
    counts: list[Array]  # how many candidates each group has
    peaks: list[Array]  # each group's greatest absolute gain for a unit of exposure
    merits: list[Array]  # a group's measure is its total over this; without merit it has none
    reach: list[Array]  # a bound on the absolute value of each group's total
    outside: list[int]  # how many candidates are in no group

    def spans(self) -> list[Array]:
        """Where each goal's groups are in the vector of all totals, whose entry 0 is utility."""
        ends = np.cumsum([1, *map(len, self.merits)])
        return list(map(np.arange, ends, ends[1:]))


class _GroupSizes(NamedTuple):
    """One goal's groups in some of the lists, and last the candidates that are in none."""

    counts: Array
    peaks: Array  # (2, groups): the greatest absolute weight, times a gain of COUNT and of SCORE

    def merge(self, other: "_GroupSizes") -> "_GroupSizes":
        return _GroupSizes(self.counts + other.counts, np.maximum(self.peaks, other.peaks))


def gather_statistics(parts: Parts) -> Statistics:
    """The statistics of the `parts` of one `Problem`."""
    # A part of short lists may have only the first slots.
    outline = parts.reduce(partial(max, key=lambda each: each.lists.slots.k), _without_lists)
    slots = outline.lists.slots
    *filled, candidates = add_up(parts, _count_lists, k=slots.k).tolist()
    size, exposure = sum(filled), float(filled[1:] @ np.cumsum(slots.exposure_weights))
    falling = -np.sort(-slots.exposure_weights)
    statistics = Statistics(
        outline.goals, outline.constraints, slots, size, candidates, exposure, [], [], [], [], []
    )
    for at, goal in enumerate(outline.goals):
        sizes = parts.reduce(_GroupSizes.merge, partial(_group_sizes, at=at))
        counts, peaks = sizes.counts[:-1], sizes.peaks[goal.measures.gain]
        most = np.minimum(counts * falling[0], exposure)
        if goal.is_share:  # only here is a tighter bound worth another pass
            step = steps_for(size * falling.sum())
            limbs = add_up(parts, _most_exposure, at=at, falling=falling / step)
            most = np.minimum(most, from_limbs(limbs, step))
        statistics.counts.append(counts)
        statistics.peaks.append(peaks)
        statistics.merits.append(_merits(parts, statistics, at, sizes.peaks))
        statistics.reach.append(peaks * most)
        statistics.outside.append(int(sizes.counts[-1]))
    return statistics


def _without_lists(problem: Problem) -> Problem:
    return problem._replace(rules=None).take(np.empty(0, np.int64))


def _count_lists(problem: Problem, k: int) -> Array:
    """How many lists fill 0, 1, ... k slots, and then how many candidates there are."""
    lists = problem.lists
    return np.append(np.bincount(lists.filled(), minlength=k + 1), len(lists.scores))


def _group_sizes(problem: Problem, at: int) -> _GroupSizes:
    measures = problem.goals[at].measures
    count = len(measures.labels)
    sizes = _GroupSizes(np.zeros(count + 1, np.int64), np.zeros((2, count)))
    _size_groups(problem.lists.scores, measures.codes, measures.matrix(), sizes)
    return sizes


@kernel
def _size_groups(scores: Array, codes: Array, matrix: Members, sizes: _GroupSizes) -> None:
    """Go over the candidates by their rows of `matrix`, which are few, and then over the rows."""
    rows = len(matrix.first) - 1
    candidates, greatest = np.zeros(rows, np.int64), np.zeros(rows)
    for i in range(len(codes)):
        code = np.uint64(codes[i])
        candidates[code] += 1
        if abs(scores[i]) > greatest[code]:
            greatest[code] = abs(scores[i])
    for row in range(rows):
        if matrix.first[row] == matrix.first[row + 1]:
            sizes.counts[-1] += candidates[row]
        elif candidates[row]:
            for entry in range(matrix.first[row], matrix.first[row + 1]):
                g, weight = matrix.group[entry], abs(matrix.weight[entry])
                sizes.counts[g] += candidates[row]
                sizes.peaks[COUNT, g] = max(sizes.peaks[COUNT, g], weight)
                sizes.peaks[SCORE, g] = max(sizes.peaks[SCORE, g], weight * greatest[row])


def _merits(parts: Parts, statistics: Statistics, at: int, peaks: Array) -> Array:
    """As `evaluate.merits`, but summed over the parts in fixed point."""
    goal, counts = statistics.goals[at], statistics.counts[at]
    merit = goal.measures.merit
    if merit in (TOTAL, FIXED):
        whole = statistics.exposure if merit == TOTAL else statistics.size
        merits = np.full(len(counts), float(whole)) * goal.measures.sizes
    elif merit == COUNT and goal.measures.members is None:
        merits = counts.astype(float)
    else:
        steps = steps_for(counts * peaks[merit])
        merits = from_limbs(add_up(parts, _merit_limbs, at=at, steps=steps), steps)
    if goal.compares or goal.is_objective:
        merits *= statistics.peaks[at] > 0
    if merit == SCORE:
        require_divisible(peaks[SCORE], goal.constraint)
    return merits


def _merit_limbs(problem: Problem, at: int, steps: Array) -> Array:
    measures, scores = problem.goals[at].measures, problem.lists.scores
    return group_limbs(measures, scores if measures.merit == SCORE else np.ones(len(scores)), steps)


def _most_exposure(problem: Problem, at: int, falling: Array) -> Array:
    """What each group gets when, in every list, its candidates take the best slots; in limbs."""
    lists, measures = problem.lists, problem.goals[at].measures
    limbs = np.zeros((len(measures.labels), 2), np.int64)
    _fill_slots(lists.starts, lists.filled(), measures.codes, measures.matrix(), falling, limbs)
    return limbs


@kernel
def _fill_slots(
    starts: Array, filled: Array, codes: Array, matrix: Members, falling: Array, limbs: Array
) -> None:
    last_list, taken = np.zeros(len(limbs), np.int64), np.zeros(len(limbs), np.int64)
    for at in range(len(filled)):
        for code in codes[starts[at] : starts[at + 1]]:
            for entry in range(matrix.first[code], matrix.first[code + 1]):
                g = matrix.group[entry]
                if last_list[g] != at:
                    last_list[g], taken[g] = at, 0
                if taken[g] < filled[at]:
                    add_to_limbs(limbs, g, falling[taken[g]])
                    taken[g] += 1
