"""What the ranker is given, and the room that it works in."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import inline, routine
from fairlp._kernels.ranker.law import MAX_LANES

# Rows of the scratch under rules. LANE_KEYS, LANE_PLACES, LOW and HIGH have a row a lane.
KEYS, NEAR, POOLED, REFERENCE, LANE_KEYS = range(5)  # of `Ranker.reals`
ORDER, ORIGIN, POOL, COUNTS, OPENS, SHORTLIST, LINKS = range(7)
PINNED, DEPTH, STRIDE, TAKEN, CURSOR = range(7, 12)
LANE_PLACES, LOW, HIGH, SCRATCH_ROWS = range(12, 13 + 3 * MAX_LANES, MAX_LANES)


class Rules(NamedTuple):
    """The rules of many lists. List i's law is ``laws[first[i]:first[i + 1]]``; see `law`."""

    codes: Array  # int32, one a candidate: its row in its list's law
    first: Array  # int64
    laws: Array  # int32, 2-D
    rows: int  # no law has more


NO_RULES = Rules(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros((0, 1), np.int32), 0)


class Ranker(NamedTuple):
    """The slots, the rules and scratch space. A thread needs its own."""

    v: Array  # position weights
    w: Array  # exposure weights
    stop: float  # an item of score u ends the visit with probability stop·u
    separate: bool  # whether w differs from v
    falling: bool  # whether v never rises
    ruled: bool
    plain: bool  # whether the best ranking is a sort by one key
    rules: Rules
    reals: Array
    integers: Array
    choices: Array  # the cascade program's table


@routine
def new_ranker(v: Array, w: Array, stop: float, longest: int, rules: Rules) -> Ranker:
    """A ranker for lists of up to `longest` candidates."""
    separate, falling, ruled = False, True, len(rules.first) > 0
    for j in range(len(v)):
        separate |= v[j] != w[j]
        falling &= v[j] <= v[max(j - 1, 0)]
    plain = not (separate | ruled | (stop > 0))
    shape = SCRATCH_ROWS if ruled else 4, max(longest, rules.rows, MAX_LANES) + 1
    reals, integers = np.empty(shape), np.empty(shape, np.int64)
    choices = np.empty(len(v) * max(longest - len(v) + 1, 0) * (stop > 0), np.bool_)
    return Ranker(v, w, stop, separate, falling, ruled, plain, rules, reals, integers, choices)


@inline
def law_of(ranker: Ranker, at: int) -> Array:
    """List `at`'s law."""
    return ranker.rules.laws[ranker.rules.first[at] : ranker.rules.first[at + 1]]
