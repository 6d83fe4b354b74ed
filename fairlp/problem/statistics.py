"""What must be known of all the lists before any can be priced."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp.inputs import Slots
from fairlp.model import COUNT, FIXED, SCORE, TOTAL, Constraint, Goal, Measures
from fairlp.problem.parts import Parts
from fairlp.problem.problem import Problem, require_divisible
from fairlp.problem.statistics_kernels import groups as census_groups
from fairlp.problem.statistics_kernels import reach as census_reach
from fairlp.problem.totals import add_up, by_group, from_limbs, steps_for


class Statistics(NamedTuple):
    """The sizes of a pooled problem. The last five have an entry for each goal."""

    goals: tuple[Goal, ...]  # without candidates
    constraints: tuple[Constraint, ...]
    slots: Slots
    size: int  # the number of lists
    candidates: int
    exposure: float  # all that the lists hand out; under a cascade, the most that they could
    counts: list[np.ndarray]  # each group's candidacies
    peaks: list[np.ndarray]  # its greatest absolute gain for a unit of exposure
    merits: list[np.ndarray]  # its measure is its total over this; no merit, no measure
    reach: list[np.ndarray]  # no total of its is greater in magnitude
    outside: list[int]  # the candidates in no group


class _Groups(NamedTuple):
    """One goal's groups, in some of the lists."""

    counts: np.ndarray
    weights: np.ndarray  # the greatest absolute weight of a candidate
    scores: np.ndarray  # the same, times its score
    outside: int

    def merge(self, other: "_Groups") -> "_Groups":
        weights, scores = map(np.maximum, self[1:3], other[1:3])
        return _Groups(self.counts + other.counts, weights, scores, self.outside + other.outside)

    def peaks(self, gain: int) -> np.ndarray:
        return self.scores if gain == SCORE else self.weights


class _Survey(NamedTuple):
    """What one pass finds in some of the lists."""

    candidates: int
    filled: np.ndarray  # how many lists fill 0, 1, ... k slots
    groups: list[_Groups]

    def merge(self, other: "_Survey") -> "_Survey":
        groups = list(map(_Groups.merge, self.groups, other.groups))
        candidates, filled = self.candidates + other.candidates, self.filled + other.filled
        return _Survey(candidates, filled, groups)


def gather_statistics(parts: Parts) -> Statistics:
    """The statistics of `parts` of one `Problem`."""
    slots, goals, constraints = parts.reduce(_longer, _without_candidates)
    candidates, filled, groups = parts.reduce(_Survey.merge, partial(_survey, k=slots.k))
    size, exposure = int(filled.sum()), float(filled[1:] @ np.cumsum(slots.exposure_weights))
    statistics = Statistics(
        goals, constraints, slots, size, candidates, exposure, [], [], [], [], []
    )
    for at, (goal, found) in enumerate(zip(goals, groups, strict=True)):
        peaks = found.peaks(goal.measures.gain)
        statistics.counts.append(found.counts)
        statistics.peaks.append(peaks)
        statistics.merits.append(_merits(parts, statistics, at, found))
        statistics.reach.append(peaks * _most_exposure(parts, statistics, at))
        statistics.outside.append(found.outside)
    return statistics


def _longer(one: tuple, other: tuple) -> tuple:
    """A part may have only the first slots."""
    return one if one[0].k >= other[0].k else other


def _without_candidates(problem: Problem) -> tuple[Slots, tuple[Goal, ...], tuple]:
    none = np.empty(0, np.int64)
    goals = tuple(goal.take(none, none) for goal in problem.goals)
    return problem.lists.slots, goals, problem.constraints


def _survey(problem: Problem, k: int) -> _Survey:
    lists = problem.lists
    return _Survey(
        len(lists.scores),
        np.bincount(lists.filled(), minlength=k + 1),
        [_survey_groups(goal.measures, lists.scores) for goal in problem.goals],
    )


def _survey_groups(measures: Measures, scores: np.ndarray) -> _Groups:
    matrix, count = measures.matrix(), len(measures.labels)
    found = np.zeros(count, np.int64), np.zeros(count), np.zeros(count)
    return _Groups(*found, census_groups(scores, measures.codes, matrix, *found))


def _merits(parts: Parts, statistics: Statistics, at: int, found: _Groups) -> np.ndarray:
    goal = statistics.goals[at]
    gain, merit = goal.measures.gain, goal.measures.merit
    if merit in (TOTAL, FIXED):
        whole = statistics.exposure if merit == TOTAL else statistics.size
        merits = np.full(len(found.counts), float(whole)) * goal.measures.sizes
    elif merit == COUNT and goal.measures.members is None:
        merits = found.counts.astype(float)
    else:
        steps = steps_for(found.counts * found.peaks(merit))
        merits = from_limbs(add_up(parts, partial(_merit_limbs, at=at, steps=steps)), steps)
    if goal.compares or goal.is_objective:
        merits *= found.peaks(gain) > 0
    if merit == SCORE:
        require_divisible(found.scores, goal.constraint)
    return merits


def _merit_limbs(problem: Problem, at: int, steps: np.ndarray) -> np.ndarray:
    measures, scores = problem.goals[at].measures, problem.lists.scores
    return by_group(measures, scores if measures.merit == SCORE else np.ones(len(scores)), steps)


def _most_exposure(parts: Parts, statistics: Statistics, at: int) -> np.ndarray:
    """The most that each group's candidates could get. Only for shares is it worth a pass."""
    falling = -np.sort(-statistics.slots.exposure_weights)
    most = np.minimum(statistics.counts[at] * falling[0], statistics.exposure)
    if not statistics.goals[at].is_share:
        return most
    step = steps_for(statistics.size * falling.sum())
    limbs = add_up(parts, _reach_limbs, at=at, falling=falling / step)
    return np.minimum(most, from_limbs(limbs, step))


def _reach_limbs(problem: Problem, at: int, falling: np.ndarray) -> np.ndarray:
    lists, measures = problem.lists, problem.goals[at].measures
    limbs = np.zeros((len(measures.labels), 2), np.int64)
    filled, matrix = lists.filled(), measures.matrix()
    census_reach(lists.starts, filled, measures.codes, matrix, falling, limbs)
    return limbs
