"""What the parts of the simplex share."""

from typing import NamedTuple

from fairlp._jit import Array, record, step
from fairlp.problem import ItemClasses
from fairlp.ranking import PricingWorkspace, Ranker, Shortlist

# A `Goal` has the measures from `first` to `last`; a `share` is one whose ties go to parity. For
# the list in hand, it has the rows from `head` to `end`, and counts its measures in `unit`.
GOAL = record("share", "kind gain merit first last head end", "unit penalty violation")
# What a goal asks of one measure in one list.
LIMIT = record("", "", "lower upper ratio sizes")
# A measure is `scale` times its total gain. `mass` is the sum of its candidates' gains, and `low`
# and `high` their range. Its `price` comes with a `surcharge`, and gives it a `value`.
MEASURE = record("", "", "merit mass low high scale price surcharge value")
# sign·m[measure] + level·t + aim·s + slack = rhs, for the level t of its goal and the variable s of
# an `Aim`. If `equal`, both of its slacks are elastic. Its multiplier is `y`, and was `centre` at
# the best bound so far; rankings are found at its `price`. `mixed` is the mixture's sign·m.
ROW = record("equal", "goal measure", "sign level aim rhs y centre price mixed")
# A variable of the basis has the value `x`, and if it is a ranking this `weight` in the mixture.
# `x_noise` and `noise` are how much of x and of the image may be rounding; the rest is scratch.
BASIC = record("", "variable", "x x_noise noise loss utility weight residual error")

RANKING = -1  # a variable. Slacks are below it; each goal's level is from 0, and then comes s.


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
    runs: Shortlist
    room: PricingWorkspace
    cells: ItemClasses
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

    basic: Array
    column: Array  # (position, row); this and the next two may be larger than they need
    inverse: Array  # (row, position)
    ranking: Array  # (position, slot)
    entering: Array  # a new column
    image: Array  # B⁻¹ times that


@step
def scatter(index: int) -> float:
    """A number in [0, 1) that neighbouring indices do not share, by the golden ratio."""
    return (index * 40503 & 65535) / 65536
