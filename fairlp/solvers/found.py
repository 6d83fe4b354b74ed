"""What the kernels that solve each list alone have in common."""

from typing import NamedTuple

from fairlp._jit import Array, record, step
from fairlp.model import COUNT, SCORE

RUNAWAY = 3  # an outcome beside those in `kinds`: a search for a lawful ranking passed its limit

SIMPLEX, PAIR, TRANSPORT = range(3)
TRANSPORT_SLOTS = 32  # its time grows as their cube


# `choice` says that ties might allow a higher ratio at no cost; `closest` is left to Python. `loss`
# is against the `greedy` utility. `reached` is an aim's ratio, or the widening that it needs.
RESULT = record("closest choice", "outcome", "utility greedy gap loss reached")


class Task(NamedTuple):
    """Lists under one ratio between disjoint groups."""

    scores: Array
    starts: Array
    codes: Array  # each candidate's group, or `groups` for none
    groups: int
    ratio: float
    gain: int
    merit: int
    v: Array


class Found(NamedTuple):
    """The arrays of a `Mixture`, each list's `RESULT`, and its multipliers.

    Python allocates them, which is quicker than returning them: zeros, but for the rankings.
    """

    first: Array
    weights: Array
    rankings: Array
    blocks: Array
    results: Array
    multipliers: Array


@step
def quickest(groups: int, ratio: float, gain: int, merit: int, k: int) -> int:
    """Which kernel to give a `Task`."""
    if groups <= 2 and (gain == COUNT or merit == SCORE):
        return PAIR
    return TRANSPORT if ratio == 1 and gain == COUNT and k <= TRANSPORT_SLOTS else SIMPLEX


@step
def falls(v: Array) -> bool:
    """Whether the weights never rise."""
    falling = True
    for j in range(1, len(v)):
        falling &= v[j] <= v[j - 1]
    return falling


@step
def has_room(found: Found, at: int, most: int) -> bool:
    """Whether there is a list `at`, and room for `most` rankings of it."""
    return at < len(found.results) and found.first[at] + most <= len(found.weights)


@step
def progress(found: Found, done: int) -> tuple[int, int, bool]:
    """How many lists are `done` and their rankings; and whether any needs another stage."""
    pending = False
    for result in found.results[:done]:
        pending |= (result.outcome != 0) | result.choice
    return done, found.first[done], pending
