"""What the ranker is given, and the room that it works in."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, routine


class RuleTables(NamedTuple):
    """The rules of many lists. List i's law is ``laws[first[i]:first[i + 1]]``; see `law`."""

    codes: Array  # int32, one a candidate: its row in its list's law
    first: Array  # int64
    table: Array  # int32, 2-D
    max_rows: int  # no law has more


NO_RULES = RuleTables(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros((0, 1), np.int32), 0)


class Ranker(NamedTuple):
    """The slots, the rules and scratch space. A thread needs its own."""

    v: Array  # position weights
    w: Array  # exposure weights
    stop: float  # an item of score u ends the visit with probability stop·u
    separate: bool  # whether w differs from v
    falling: bool  # whether v never rises
    has_rules: bool
    by_one_key: bool  # whether the best ranking is a sort by one key
    rules: RuleTables
    keys: Array  # each place's priced score. This and the next nine are scratch, of one length
    pooled: Array  # the keys that are still in play
    near: Array  # for `top`, like `origin`
    spare: Array
    pool: Array  # the places that are still in play
    order: Array
    origin: Array
    places: Array  # some that were chosen
    counts: Array  # one a row of a law, like the next
    opens: Array
    choices: Array  # the cascade program's table


@routine
def new_ranker(v: Array, w: Array, stop: float, longest: int, rules: RuleTables) -> Ranker:
    """A ranker for lists of up to `longest` candidates."""
    separate, falling, ruled = False, True, len(rules.first) > 0
    for j in range(len(v)):
        separate |= v[j] != w[j]
        falling &= v[j] <= v[max(j - 1, 0)]
    plain = not (separate | ruled | (stop > 0))
    size = max(longest, rules.max_rows) + 1
    reals, integers = np.empty((4, size)), np.empty((6, size), np.int64)
    choices = np.empty(len(v) * max(longest - len(v) + 1, 0) * (stop > 0), np.bool_)
    return Ranker(
        v, w, stop, separate, falling, ruled, plain, rules, reals[0], reals[1], reals[2], reals[3],
        integers[0], integers[1], integers[2], integers[3], integers[4], integers[5], choices,
    )  # fmt: skip


@inline
def law_of(ranker: Ranker, at: int) -> Array:
    """List `at`'s law."""
    return ranker.rules.table[ranker.rules.first[at] : ranker.rules.first[at + 1]]
