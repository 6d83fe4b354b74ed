"""The arrays of an online ranker, and of one request."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array

Record = Any  # one element of an array of the types below


def _record(**kinds: str) -> np.dtype:
    fields = [(name, kind) for kind, names in kinds.items() for name in names.split()]
    return np.dtype((np.record, fields), align=True)


# What steers one group under one goal. It is brought up to date when it next has a candidate.
#   lower, upper, size   its bounds, as parts of what it is due, and its population
#   gain, merit          the part of the past that this worker answers for
#   others_*             the rest of that past
#   early                the merit from before its bounds applied, for which it is owed nothing
#   waived_*             gain that does not count toward each bound: old credit, less forgiven debt
#   integral             the slow part of its pressure
#   deficit, withheld    the queues of guard.py
#   rate                 what has lately come to it a request, by which they are measured
#   presence             its usual one, as guard.py defines it
#   streak               the requests in a row in which it has had far more than that
#   seen                 the ranker's `requests` when it last had a candidate
#   dated, faded         those `requests`, and its goal's `faded`, when it was last up to date
#   goal                 its constraint, or -1 if it has none or has been forgotten
#   bound                whether its bounds apply: from the start if named, or its first candidate
#   place                scratch: its index among a request's visits
ACCOUNT = _record(
    f8="lower upper size gain merit others_gain others_merit waived_floor waived_ceiling "
    "early integral deficit withheld rate presence seen dated faded",
    i4="goal place bound streak",
)

# One constraint.
#   requests, exposure, gain, merit   sums over the past that this worker answers for
#   others_*                          the rest of that past
#   level                             its level over gain/merit, which balances the prices
#   cost                              the merit for a unit of gain in the latest requests
#   watch                             the requests for which an outage is still recent
#   withheld                          a queue of guard.py
#   faded                             the logarithm of what is left of the first request's weight
#   dwarfed                           the requests in a row whose scores its past has dwarfed
#   kind, gains, merits               as in `Goal` and `Measures`
GOAL = _record(
    f8="requests exposure gain merit others_requests others_exposure level "
    "cost withheld watch faded dwarfed",
    i4="kind gains merits",
)

# Running sizes of the requests, so that the scale of the scores drops out.
#   requests, samples        those that this ranker has served, and those that had scores to measure
#   lists, length            those whose candidates it has counted, and their mean number
#   spread, typical, reach   logarithms of the best scores' range and mean, and of all scores' range
#   tail                     the mean size of a request over the usual one, which heavy tails raise
#   exposure                 what a request hands out
#   wildness                 how far the logarithm of a request's size tends to lie from the usual
#   sized                    the number of requests whose size has been taken
#   delay                    how many others tend to be recorded while one waits to be
SCALES = _record(
    f8="requests samples lists length spread typical reach tail exposure wildness sized delay"
)

# An account in one request. It has `accrued` merit since it was last seen. The controller has
# `asked` for a pressure, which becomes the `pressure` under the guard.
VISIT = _record(
    f8="gain merit exposure presence accrued stiffness asked pressure price", i8="account"
)

# Totals have a row an account, and these columns. Steering counts absurd scores and lengths as
# smaller ones, and what was served is GAIN + CUT_GAIN over MERIT + CUT_MERIT. Where every request
# adds to a group's merit, EARLY is the exposure, or the requests, from before its bounds applied.
GAIN, MERIT, EXPOSURE, CUT_GAIN, CUT_MERIT, EARLY = range(COLUMNS := 6)
# Their first rows belong to no account. Row STREAM has the next columns; row SLOTS has the number
# CLIPPED and all the EXPOSURE. Account HEAD + f has the items outside goal f's groups.
# After those, each rule has a row: the requests that BROKE it, and whether its group was PRESENT.
STREAM, SLOTS, HEAD = 0, 1, 2
REQUESTS, UTILITY, GREEDY = 0, 1, 2
CLIPPED = 0
BROKE, PRESENT = 0, 1

RECENT = 15  # the usual size of a request is the median of so many
TINY = 1e-180  # the least scale of scores; any score divided by it is finite


class State(NamedTuple):
    """All that a request reads and writes. There may be spare rows after the last account."""

    accounts: Array  # of ACCOUNT
    goals: Array  # of GOAL
    scales: Array  # one of SCALES
    sizes: Array  # (3, RECENT): the latest requests' sums of scores, greedy utilities and lengths
    own: Array  # the totals of this worker's requests
    pooled: Array  # everyone's
    recent: Array  # the same, discounted up to each `dated`; no columns without a discount
    discount: float
    seed: int


class Request(NamedTuple):
    """Under goal f, candidate i has the entries from ``first[f·n + i]`` up to the next row's.

    Plain labels have one entry a row, of weight 1, and so no `first` or `weight`.
    """

    scores: Array
    account: Array  # int32; -1 is no group
    first: Array
    weight: Array
    slots: Array  # their weights
    stop: float
    filled: int  # the slots of the best lawful ranking
    delay: float  # the requests that have been recorded since it was ranked


class Work(NamedTuple):
    """Copies of what a request changes, so that the state stays as it is until it is recorded."""

    goals: Array
    scales: Array
    accounts: Array
    visits: Array  # goal f has those from starts[f], the first for the items outside its groups
    starts: Array
    entries: Array  # each entry's visit, counted from its goal's first
    counted: Array  # the scores, clipped
    keys: Array  # the scores, less their prices
    greedy: Array  # the best lawful ranking by score
    greedy_exposure: Array  # by slot
    exposure: Array  # of the ranking shown
