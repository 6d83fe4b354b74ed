"""What the parts of the simplex share."""

from typing import Any, NamedTuple

from fairlp._kernels.found import Array, record
from fairlp._kernels.jit import step
from fairlp._kernels.ranker import Ranker
from fairlp._kernels.shortlist import Room, Runs


# A `Goal` has the measures from `first` to `last`; a `share` is one whose ties go to parity. For
# the list in hand, it has the rows from `head` to `end`, and counts its measures in `unit`.
GOAL = record("share", "kind gain merit first last head end", "unit penalty violation")
# What a goal asks of one measure in one list.
LIMIT = record("", "", "lower upper ratio sizes")
# A measure is `scale` times its total gain. `mass` is the sum of its candidates' gains, and `low`
# and `high` their range. Its `price` comes with a `surcharge`, and gives it a `value`.
MEASURE = record("", "", "merit mass low high scale price surcharge value")
# sign·m[measure] + level·t + aim·s + slack = rhs, for the level t of its goal and the variable s of
# an `Aim`. If `equal`, both of its slacks are elastic.
ROW = record("equal", "goal measure", "sign level aim rhs")

RANKING = -1  # a variable; the others are each goal's level, then s, then two slacks a row


class Aim(NamedTuple):
    """A goal to come as near to as the others allow, in place of maximising utility."""

    goal: int  # or -1
    first: int  # the measures whose bounds may widen
    last: int


class Objective(NamedTuple):
    """Maximise ``aim·s + level·t − weight·loss``, less penalties; t is the aimed goal's level."""

    weight: float
    aim: float
    level: float


class Pricer(NamedTuple):
    """One list, ready to be ranked and measured."""

    ranker: Ranker
    at: int
    runs: Runs
    room: Room
    cells: Any  # a `Cells`
    owner: Array  # each place's cell
    slope: Array  # the prices of the cells
    offset: Array
    ranking: Array  # the latest found; it has an entry for each slot filled, like the next three
    attention: Array  # scratch
    greedy: Array  # the greedy ranking
    greedy_attention: Array


class Master(NamedTuple):
    """The linear program over rankings."""

    goals: Array
    measures: Array
    rows: Array
    aim: Aim
    halt: Array  # another thread sets its one entry to stop the work


class Basis(NamedTuple):
    """The basic variables, by position, with the inverse of their columns."""

    variable: Array
    column: Array  # (position, row)
    inverse: Array  # (row, position)
    x: Array
    x_noise: Array  # how much of each x may be rounding
    cost: Array
    loss: Array  # of a ranking, like the next two
    utility: Array
    ranking: Array  # (position, slot)
    y: Array
    centre: Array  # the multipliers with the best bound so far
    blend: Array  # those at which rankings are priced
    entering: Array  # a new column
    image: Array  # B⁻¹ times that
    noise: Array  # how much of each entry of the image may be rounding
    weights: Array  # those of the rankings in the mixture, by position
    mixed: Array  # its column
    residual: Array  # scratch, like the next
    size: Array


@step
def basis_in(reals: Array, integers: Array, n: int, k: int) -> Basis:
    """A basis of n rows, laid out in ``n·(2n + 15)`` `reals` and ``n·(k + 1)`` `integers`."""
    square, flat = reals[: 2 * n * n].reshape(2, n, n), reals[2 * n * n : n * (2 * n + 15)]
    row = flat.reshape(15, n)
    return Basis(
        integers[:n], square[0], square[1], row[0], row[1], row[2], row[3], row[4],
        integers[n : n * (k + 1)].reshape(n, k), row[5], row[6], row[7], row[8], row[9], row[10],
        row[11], row[12], row[13], row[14],
    )  # fmt: skip


@step
def magnitude(values: Array) -> float:
    largest = 0.0
    for i in range(len(values)):
        largest = max(largest, abs(values[i]))
    return largest


@step
def scatter(index: int) -> float:
    """A number in [0, 1) that neighbouring indices do not share, by the golden ratio."""
    return (index * 40503 & 65535) / 65536
