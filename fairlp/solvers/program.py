"""A problem as a program in the matrix P, scaled so that every number is near 1."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import LOSS, RATIO
from fairlp.policy.closed_form import Scale
from fairlp.problem.constraints import GroupConstraint
from fairlp.problem.lists import Lists
from fairlp.problem.problem import Problem
from fairlp.problem.rows import Rows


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

    def coefficients(self, basis: int) -> Any:
        """The rows' coefficients on ``P @ weights[basis]``, as a sparse (rows, n) array."""
        from scipy.sparse import csr_array

        terms, items = np.nonzero(self.rate * (self.basis == basis)[:, None])
        entries = self.rate[terms, items], (self.row[terms, items], items)
        return csr_array(entries, shape=(len(self.units), len(self.scores)))

    def measure_prices(self, row_prices: np.ndarray, problem: Problem) -> np.ndarray:
        """The price of each of the problem's measures, in rescaled utility."""
        count = sum(len(rows.labels) for rows in problem.rows)
        return np.bincount(self.measure, row_prices * self.units, count)


class Optimum(NamedTuple):
    """A solver's answer to a `Program`, not yet checked."""

    matrix: np.ndarray  # (n, k)
    row_prices: np.ndarray  # λ, positive where the upper bound binds
    slot_prices: np.ndarray  # η


class _Term(NamedTuple):
    codes: np.ndarray
    rate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: np.ndarray
    units: np.ndarray


def as_program(problem: Problem, scale: Scale, greedy_utility: float) -> Program:
    """The program for a problem of one list."""
    lists, slots = problem.lists, problem.lists.slots
    weights = np.array(slots[:2])
    peaks = weights.max(axis=1)
    scores = scale(lists.scores)
    terms: list[tuple[int, int, _Term]] = []
    for at, rows in enumerate(problem.rows):
        if rows.gain == LOSS:
            # Since the columns of P sum to 1, the loss is −ū'Pv up to a unit and a constant.
            origin = greedy_utility - scale.top * slots.position_weights.sum()
            unit = np.array([scale.spread * peaks[0]])
            lower, upper = (np.ravel(b - origin) / unit for b in (rows.lower, rows.upper))
            terms.append((at, 0, _Term(0 * rows.codes, -scores, lower, upper, 0 * unit, 1 / unit)))
        else:
            terms += [(at, 1, term) for term in _terms(rows, lists, peaks[1])]

    count = sum(len(term.units) for *_, term in terms)
    free = [at for at, rows in enumerate(problem.rows) if rows.compares]
    program = Program(
        scores, weights / peaks[:, None], np.empty((len(terms), len(scores)), np.int64),
        np.empty((len(terms), len(scores))), np.empty(len(terms), np.int64), np.empty((2, count)),
        np.zeros((len(free), count)), np.empty(count, np.int64), np.empty(count), scale,
    )  # fmt: skip
    first = 0
    for f, (at, basis, term) in enumerate(terms):
        own = slice(first, first + len(term.units))
        program.row[f], program.rate[f], program.basis[f] = term.codes + first, term.rate, basis
        program.bounds[:, own], program.units[own] = (term.lower, term.upper), term.units
        measure = sum(len(rows.labels) for rows in problem.rows[:at])
        program.measure[own] = range(measure, measure + len(term.units))
        if at in free:
            program.levels[free.index(at), own] = term.level
        first = own.stop
    return program


def _terms(rows: Rows, lists: Lists, peak: float) -> list[_Term]:
    """One term, or two for a ratio below 1. `peak` is the greatest exposure weight.

    Each row is scaled by its own greatest coefficient, and a level by the least of those. So a
    group of tiny merit has a tiny level coefficient, and leaves the other groups' rows alone.
    """
    count = len(rows.labels)
    if not count:
        return []
    merits, gains = rows.merits(lists)[0], rows.gains(lists)
    largest = _greatest(abs(gains), rows.codes, count)
    bound = (merits > 0) & (largest > 0)
    if np.count_nonzero(bound) <= rows.compares:
        bound[:] = False
    largest = np.where(bound, largest, np.inf)
    per_unit = merits / largest / peak
    lower = np.where(bound, np.ravel(rows.lower), -np.inf) * np.where(bound, per_unit, 1.0)
    upper = np.where(bound, np.ravel(rows.upper), np.inf) * np.where(bound, per_unit, 1.0)
    rate = gains / np.append(largest, np.inf)[rows.codes]
    level = -per_unit / (per_unit.max() or 1.0)
    term = _Term(np.minimum(rows.codes, count - 1), rate, lower, upper, level, per_unit)
    ratio = np.ravel(rows.ratio)[0]
    if rows.rule != RATIO or ratio == 1:
        return [term]
    unbounded = np.full(count, np.inf)
    return [term._replace(lower=-unbounded), term._replace(upper=unbounded, level=ratio * level)]
