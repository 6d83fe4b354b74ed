"""The arrays that the parts of the simplex share, and the names of their rows."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import step

Array = np.ndarray

RULE, GAIN, BASE, FIRST, LAST = range(5)  # columns of `terms`; BASE is the kind of merit
LOWER, UPPER, FLOOR, SIZE = range(4)  # rows of `limits`, by measure; FLOOR is the least ratio
VALUE, PRICE, MERIT = range(2, 5)  # rows of `state`, by measure, after its scaled LOWER and UPPER
RANKING = -1  # in `Basis.variable`; others are levels from 0, then two slacks a row


class Rules(NamedTuple):
    """The constraints, as `solvers/simplex.py` packs them. Term f is one `Rows`."""

    terms: Array  # (F, 5): rule, gain, merit, first measure, last measure + 1
    table: Array  # (F, cells): group codes
    factors: Array  # (F, cells): coefficients
    goal: Array  # a term to make as fair as can be, or -1 for utility; its measures to widen
    ease: float  # loosens every row, for a region too thin to find


class Ranker(NamedTuple):
    """One list, ready for pricing. Items are named by their places in the shortlist."""

    edges: Array  # (cells + 1,)
    u: Array  # scores
    scaled: Array  # scores, from −1 to 0
    cell: Array
    v: Array  # weights of the slots in use, by falling v
    w: Array
    measure: Array  # (F, cells): the measure that a cell feeds, or -1
    rate: Array  # (F, cells): by how much; for a LOSS term, rate[f, 0] is its scale
    sorter: Array  # (3, cells) scratch for pricing
    heap: Array  # (3, cells) scratch for the merge


class Master(NamedTuple):
    """Row i reads ``sign[i]·m[measure[i]] + levels[:, i]·t + slack = rhs[i]``."""

    measure: Array
    sign: Array
    rhs: Array
    equal: Array  # whether both of the row's slacks are elastic
    levels: Array  # (levels, rows): a column for each free level, and one for the goal
    worth: Array  # (levels,): their costs
    size: Array  # the rows and levels in use


class Basis(NamedTuple):
    """The basic variables, by position, with the inverse of their columns."""

    variable: Array
    column: Array  # (position, row)
    inverse: Array  # (row, position)
    x: Array
    utility: Array
    norm: Array  # a ranking's column is divided by this, so θ = x / norm
    ranking: Array  # (position, k)
    work: Array  # (6, rows) scratch: y, entering column, its image, costs, y's centre, y's blend


@step
def magnitude(values: Array) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    return largest


@step
def scatter(index: int) -> float:
    """A number in [0, 1) that neighbouring indices do not share, by the golden ratio."""
    return (index * 40503 & 65535) / 65536
