"""A problem as a program in the matrix P, scaled so that every number is near 1."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import LOSS, RATIO
from fairlp.model.constraints import GroupConstraint
from fairlp.model.lists import Lists
from fairlp.model.problem import Problem
from fairlp.model.rows import Rows
from fairlp.results.closed_form import Scale


def score_scale(problem: Problem) -> Scale:
    """The best score, and the range of the k + 1 best together with each group's best.

    The range of all scores would let one low outlier flatten the scores that compete.
    """
    scores, k = problem.lists.scores, problem.lists.slots.k
    cut = max(len(scores) - k - 1, 0)
    best = np.partition(scores, (cut, -1))
    top, low = best[-1], best[cut]
    for rows in problem.rows:
        if isinstance(rows.constraint, GroupConstraint) and problem.groups:
            labels, codes, _ = problem.groups.attribute(rows.constraint.on, rows.constraint.missing)
            low = _greatest(scores, codes, len(labels)).min(initial=low)
    return Scale(float(top), float(top - low or top - scores.min() or 1.0))


def _greatest(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """The greatest value of each of `count` groups."""
    greatest = np.full(count + 1, -np.inf)
    np.maximum.at(greatest, codes, values)
    return greatest[:count]


class Program(NamedTuple):
    """Maximise ``ū'Pv − (γ/2)‖P‖²`` over P and free levels t, with ``lower ≤ rows ≤ upper``.

    The rows come in terms, and each item feeds one row of each term. Row r of term f is

        Σ rate[f, i]·(P @ weights[basis[f]])[i] + levels[:, r] @ t,   over i with row[f, i] = r.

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
    scale: Scale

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


class _Term(NamedTuple):
    """One term of a `Program`, with a row for each group of a `Rows`."""

    codes: np.ndarray
    rate: np.ndarray
    basis: int
    lower: np.ndarray
    upper: np.ndarray
    level: np.ndarray
    units: np.ndarray


def as_program(problem: Problem, scale: Scale, greedy_utility: float) -> Program:
    """The program for a problem of one list."""
    lists, weights = problem.lists, np.array(problem.lists.slots[:2])
    scores, peaks = scale(lists.scores), weights.max(axis=1)
    by_rows = [
        [_loss_term(rows, lists, scale, greedy_utility)]
        if rows.gain == LOSS
        else _group_terms(rows, lists, peaks[1])
        for rows in problem.rows
    ]
    shape = sum(map(len, by_rows)), len(scores)
    count = sum(len(term.units) for terms in by_rows for term in terms)
    row, rate, basis = np.empty(shape, np.int64), np.empty(shape), np.empty(shape[0], np.int64)
    bounds, measure, units = np.empty((2, count)), np.empty(count, np.int64), np.empty(count)
    levels = np.zeros((sum(rows.compares for rows in problem.rows), count))
    f = first = measured = free = 0
    for rows, terms in zip(problem.rows, by_rows, strict=True):
        size = len(rows.labels)
        for term in terms:
            own = slice(first, first + size)
            row[f], rate[f], basis[f] = term.codes + first, term.rate, term.basis
            bounds[0, own], bounds[1, own], units[own] = term.lower, term.upper, term.units
            measure[own] = np.arange(measured, measured + size)
            if rows.compares:
                levels[free, own] = term.level
            f, first = f + 1, own.stop
        measured, free = measured + size, free + rows.compares
    weights /= peaks[:, None]
    return Program(scores, weights, row, rate, basis, bounds, levels, measure, units, scale)


def _group_terms(rows: Rows, lists: Lists, peak: float) -> list[_Term]:
    """One term, or two for a ratio below 1. `peak` is the greatest exposure weight.

    Each row is divided by its own greatest coefficient. So a group of tiny merit has a tiny
    coefficient on the level, and leaves the other groups' rows alone.
    """
    count = len(rows.labels)
    if not count:
        return []
    merits, gains = rows.merits(lists)[0], rows.gains(lists)
    largest = _greatest(abs(gains), rows.codes, count)
    idle = (merits == 0) | (largest <= 0)
    if count - np.count_nonzero(idle) <= rows.compares:
        idle[:] = True
    largest[idle] = np.inf
    units = merits / largest / peak
    lower = np.where(idle, -np.inf, np.ravel(rows.lower) * units)
    upper = np.where(idle, np.inf, np.ravel(rows.upper) * units)
    rate, level = gains / np.append(largest, np.inf)[rows.codes], units / -(units.max() or 1.0)
    term = _Term(np.minimum(rows.codes, count - 1), rate, 1, lower, upper, level, units)
    ratio = np.ravel(rows.ratio)[0]
    if rows.rule != RATIO or ratio == 1:
        return [term]
    unbounded = np.full(count, np.inf)
    return [term._replace(lower=-unbounded), term._replace(upper=unbounded, level=ratio * level)]


def _loss_term(rows: Rows, lists: Lists, scale: Scale, greedy_utility: float) -> _Term:
    """As the columns of P sum to 1, the utility given up is −ū'Pv, but for a unit and an origin."""
    v = lists.slots.position_weights
    origin, units = greedy_utility - scale.top * v.sum(), 1 / np.array([scale.spread * v.max()])
    lower, upper = (np.ravel(bound - origin) * units for bound in (rows.lower, rows.upper))
    return _Term(0 * rows.codes, -scale(lists.scores), 0, lower, upper, np.zeros(1), units)
