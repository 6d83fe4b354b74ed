"""A problem as a program in the matrix P, scaled so that every number is near 1."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.inputs import Lists, Members, owners_of
from fairlp.model import LOSS, RATIO, Goal, evaluate
from fairlp.policy import ScoreScale
from fairlp.problem import Problem


def score_scale(problem: Problem) -> ScoreScale:
    """The best score, and the range of the k + 1 best together with each group's best.

    The range of all scores would let one low outlier flatten the scores that compete.
    """
    scores, k = problem.lists.scores, problem.lists.slots.k
    cut = max(len(scores) - k - 1, 0)
    best = np.partition(scores, (cut, -1))
    top, low = best[-1], best[cut]
    for goal in problem.goals:
        if problem.groups and goal.measures.gain != LOSS and not goal.constraint.positional:
            found = problem.groups.attribute(goal.constraint.on, goal.constraint.missing)
            rows = found.matrix().take(found.codes)
            low = _greatest(scores[owners_of(rows.first)], rows, len(found.labels)).min(initial=low)
    return ScoreScale(float(top), float(top - low or top - scores.min() or 1.0))


def _greatest(values: np.ndarray, rows: Members, count: int) -> np.ndarray:
    """The greatest of one value an entry, in each of `count` groups."""
    greatest = np.full(count, -np.inf)
    np.maximum.at(greatest, rows.group, values)
    return greatest


class Program(NamedTuple):
    """Maximise ``ū'Pv − (γ/2)‖P‖²`` over P and free levels t, with ``lower ≤ rows ≤ upper``.

    Each item feeds one row in each term, and a goal has as many terms as an item has groups.
    Row r is

        Σ rate[f, i]·(P @ weights[basis[f]])[i] + levels[:, r] @ t,  where row[f, i] = r.

    A row that binds nothing has infinite bounds.
    """

    scores: np.ndarray  # (n,): ū
    weights: np.ndarray  # (2, k): v and w, each with a maximum of 1
    row: np.ndarray  # int64 (terms, n)
    rate: np.ndarray  # (terms, n)
    basis: np.ndarray  # int64 (terms,): 0 for a term on utility, 1 for one on exposure
    bounds: np.ndarray  # (2, rows): lower and upper
    levels: np.ndarray  # (levels, rows)
    measure: np.ndarray  # int64 (rows,): the problem's measure that each row bounds
    units: np.ndarray  # (rows,): how far a row moves when its measure grows by 1
    scale: ScoreScale

    def coefficients(self) -> Any:
        """The rows' coefficients on the entries of P, as a sparse (rows, n·k) array."""
        from scipy.sparse import csr_array, kron

        def on(basis: int) -> Any:
            terms, items = np.nonzero(self.rate * (self.basis == basis)[:, None])
            entries = self.rate[terms, items], (self.row[terms, items], items)
            by_item = csr_array(entries, shape=(len(self.units), len(self.scores)))
            return kron(by_item, self.weights[basis][None], "csr")

        return on(0) + on(1)

    def measure_prices(self, row_prices: np.ndarray) -> np.ndarray:
        """The price of each of the problem's measures, from those of its one or two rows."""
        return np.bincount(self.measure, row_prices * self.units)


class Optimum(NamedTuple):
    """A solver's answer to a `Program`, not yet checked."""

    matrix: np.ndarray  # (n, k)
    row_prices: np.ndarray  # λ, positive where the upper bound binds
    slot_prices: np.ndarray  # η


class _Side(NamedTuple):
    """A row for each group of a goal: all of it, or one side of a ratio."""

    group: np.ndarray  # (terms, n)
    rate: np.ndarray  # (terms, n)
    basis: int
    lower: np.ndarray
    upper: np.ndarray
    level: np.ndarray
    units: np.ndarray


def as_program(problem: Problem, scale: ScoreScale, greedy_utility: float) -> Program:
    """The program for a problem of one list."""
    lists, weights = problem.lists, np.array(problem.lists.slots[:2])
    scores, peaks = scale(lists.scores), weights.max(axis=1)
    by_goal = [
        [_loss_side(goal, lists, scale, greedy_utility)]
        if goal.measures.gain == LOSS
        else _group_sides(goal, lists, peaks[1])
        for goal in problem.goals
    ]
    shape = sum(len(side.rate) for sides in by_goal for side in sides), len(scores)
    count = sum(len(side.units) for sides in by_goal for side in sides)
    row, rate, basis = np.empty(shape, np.int64), np.empty(shape), np.empty(shape[0], np.int64)
    bounds, measure, units = np.empty((2, count)), np.empty(count, np.int64), np.empty(count)
    levels = np.zeros((sum(goal.compares for goal in problem.goals), count))
    f = first = measured = free = 0
    for goal, sides in zip(problem.goals, by_goal, strict=True):
        size = len(goal.measures.labels)
        for side in sides:
            own, terms = slice(first, first + size), slice(f, f + len(side.rate))
            row[terms], rate[terms], basis[terms] = side.group + first, side.rate, side.basis
            bounds[0, own], bounds[1, own], units[own] = side.lower, side.upper, side.units
            measure[own] = np.arange(measured, measured + size)
            if goal.compares:
                levels[free, own] = side.level
            f, first = terms.stop, own.stop
        measured, free = measured + size, free + goal.compares
    weights /= peaks[:, None]
    return Program(scores, weights, row, rate, basis, bounds, levels, measure, units, scale)


def _group_sides(goal: Goal, lists: Lists, peak: float) -> list[_Side]:
    """One side, or two for a ratio below 1. `peak` is the greatest exposure weight.

    Each row is divided by its own greatest coefficient. So a group of tiny merit has a tiny
    coefficient on the level, and leaves the other groups' rows alone.
    """
    measures, count = goal.measures, len(goal.measures.labels)
    if not count:
        return []
    rows, merits = measures.matrix().take(measures.codes), evaluate.merits(goal, lists)[0]
    item = owners_of(rows.first)
    gains, term = rows.weight * measures.gains(lists)[item], np.arange(len(item)) - rows.first[item]
    largest = _greatest(abs(gains), rows, count)
    idle = (merits == 0) | (largest <= 0)
    if count - np.count_nonzero(idle) <= goal.compares:
        idle[:] = True
    largest[idle] = np.inf
    units = merits / largest / peak
    lower = np.where(idle, -np.inf, np.ravel(goal.lower) * units)
    upper = np.where(idle, np.inf, np.ravel(goal.upper) * units)
    shape = term.max(initial=0) + 1, rows.size
    group, rate = np.zeros(shape, np.int64), np.zeros(shape)
    group[term, item], rate[term, item] = rows.group, gains / largest[rows.group]
    level = units / -(units.max() or 1.0)
    side, ratio = _Side(group, rate, 1, lower, upper, level, units), np.ravel(goal.ratio)[0]
    if goal.kind != RATIO or ratio == 1:
        return [side]
    unbounded = np.full(count, np.inf)
    return [side._replace(lower=-unbounded), side._replace(upper=unbounded, level=ratio * level)]


def _loss_side(goal: Goal, lists: Lists, scale: ScoreScale, greedy_utility: float) -> _Side:
    """As the columns of P sum to 1, the utility given up is −ū'Pv, but for a unit and an origin."""
    v, rate = lists.slots.position_weights, -scale(lists.scores)[None]
    origin, units = greedy_utility - scale.top * v.sum(), 1 / np.array([scale.spread * v.max()])
    lower, upper = (np.ravel(bound - origin) * units for bound in (goal.lower, goal.upper))
    return _Side(np.zeros(rate.shape, np.int64), rate, 0, lower, upper, np.zeros(1), units)
