"""The arrays of an online ranker. The names of their fields are also keys in a stored file.

`controller.py` defines backlog, credit, control signal, outage and presence. The *past* is the
requests by which it steers. That shrinks under a discount and when a backlog is given up, and after
a merge each worker keeps an equal share of it, whose backlog it must repay.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, Record, record, step
from fairlp.model import BOUNDS, FIXED, LEVEL, RATIO, TOTAL

# The controller's state for one group under one goal. A request touches only the accounts of its
# own candidates, so an account catches up with the time that has passed when it is next visited.
#   is_active            its bounds apply: from the start if it is named, else from its first visit
#   goal                 the index of its constraint, or -1 if it has none
#   visit, latest        scratch: its index among the visits of its last request, and its gain there
#   lower, upper         its bounds on gain over merit; under a ratio, that ratio and 1
#   population           its size or its weight, where merit is not a sum over candidates
#   gain, merit          what it has received and deserved, in this worker's share of the past
#   others_*             the same in the other workers' shares
#   early                the merit from before its bounds applied, for which it is owed nothing
#   waived_*             what is taken off `gain` for each bound: expired credit, forgiven backlog
#   integral             the integral term of its control signal
#   deficit              its virtual queue in the rate limiter
#   value                under a quota with a value, the usual value of its candidates; else 0
#   presence, streak     its usual presence, and the requests in a row in which it had far more
#   age                  under an objective, the requests since it came, up to a limit
#   seen                 the ranker's `requests` at its last visit
#   dated                the same when its discounted totals were last up to date
#   faded                its goal's `faded` when its past was last up to date
ACCOUNT = record(
    "is_active",
    "goal visit",
    "lower upper population gain merit others_gain others_merit early waived_floor waived_ceiling "
    "integral deficit value presence streak age seen dated faded latest",
)
# These fields of an account shrink with its goal's past.
PAST = "gain", "merit", "others_gain", "others_merit", "early", "waived_floor", "waived_ceiling"

# The controller's state for one constraint.
#   has_value                         whether it is a `Quota` whose gains are multiplied by a value
#   kind, gains, merits               as `kind` in `Goal`, and `gain` and `merit` in `Measures`
#   requests, exposure, gain, merit   sums over this worker's share of the past
#   others_*                          the same over the other workers' shares
#   level                             under a ratio, the top measure as a multiple of gain/merit
#   faded                             the sum of the logarithms of the factors that shrank its past
#   dwarfed                           the requests in a row beside which its past is an outlier
#   watch                             the requests for which an outage will still be recent
#   held_deficit                      the virtual queue of all the groups that prices hold down
#   relaxed                           the part of its ratio that is given up for a floor or a budget
# Only the last goal can have a budget, and `objective.py` uses these fields of it.
#   has_budget, max_loss              whether it has one, and the part of the greedy utility it is
#   unspent, usual                    this worker's unspent budget; log of a usual greedy utility
#   multiplier, settled               the factor from slopes to prices, and its integral term
#   sampled                           its `requests` when the sample of slopes was taken
#   offset, centre                    what the sample adds to each total, and takes from each slope
GOAL = record(
    "has_value has_budget",
    "kind gains merits",
    "requests exposure gain merit others_requests others_exposure level faded dwarfed "
    "watch held_deficit relaxed max_loss unspent usual multiplier settled sampled offset centre",
)

# Running statistics of the requests, by which the scale of the scores drops out.
#   requests, samples        those that this ranker has served, and those that had scores to measure
#   lists, length            those whose candidates it has counted, and their mean number
#   spread                   log of the best score shown, less the best score below all those shown
#   typical                  log of the greedy ranking's mean score, weighted by exposure
#   reach                    log of the widest recent range of scores, which a price must outbid
#   exposure                 what a request hands out
#   sized                    the requests whose size, a sum of scores, has been taken
#   tail                     the mean size over the median one, which heavy tails raise
#   log_deviation            the mean distance of a size's logarithm from the median's
#   is_updated               whether its constraints, or those of a ranker it merged, have changed
#   delay                    how many requests are recorded between one's `rank` and its `record`
SCALES = record(
    "is_updated",
    "",
    "requests samples lists length spread typical reach exposure sized tail log_deviation delay",
)

# An account in one request.
#   account, elapsed              its row, and the requests since its last visit, with this one
#   gain, exposure, merit         what it gets, and what its candidates deserve, with clipped scores
#   cut_gain, cut_merit           what clipping has cut from those
#   value                         the unit of its gain: the account's usual value, or else 1
#   control_gain, signal, price   what the controller sets
VISIT = record(
    "",
    "account",
    "elapsed gain merit exposure cut_gain cut_merit value control_gain signal price",
)

# The totals are exact sums, for audits and merges. They have the shape (accounts, layers, COLUMNS).
# The layers are for this worker's OWN requests, and everyone's POOLED. Under a discount a third has
# the pooled ones DISCOUNTED, and without one that index is the pooled layer again.
OWN, POOLED, DISCOUNTED = 0, 1, -1
# The controller steers by GAIN over MERIT, and what was served is GAIN + CUT_GAIN over
# MERIT + CUT_MERIT. EARLY is the reading of `clocks` when the account's bounds began to apply.
# Readings of different clocks cannot be added, so wherever totals leave the ranker or come into it,
# that column holds the time SINCE then instead.
GAIN, MERIT, EXPOSURE, CUT_GAIN, CUT_MERIT, EARLY = range(COLUMNS := 6)
SINCE = EARLY
# The first rows are no group's. Row STREAM has the columns REQUESTS, UTILITY and GREEDY utility,
# and then the loss and the greedy utility under the present budget. Row SLOTS has the number
# CLIPPED and all the EXPOSURE. Row HEAD + f is the account of the items outside goal f's groups.
# Then each rule has a row, which counts the requests that BROKE it, those in which its group was
# PRESENT, and those in which it GAVE_WAY. A floor on utility has such a row after theirs.
STREAM, SLOTS, HEAD = 0, 1, 2
REQUESTS, UTILITY, GREEDY, BUDGET_LOSS, BUDGET_GREEDY = range(5)
CLIPPED = 0
BROKE, PRESENT, GAVE_WAY = 0, 1, 2

RECENT = 15  # The usual size of a request is the median of this many.
TINY = 1e-180  # This is the least scale of scores; any score divided by it is finite.


class RankerState(NamedTuple):
    """All that a request reads and writes."""

    accounts: Array  # of ACCOUNT
    totals: Array
    goals: Array  # of GOAL
    scales: Array  # one of SCALES
    sizes: Array  # (3, RECENT): the latest requests' sums of scores, greedy utilities and lengths
    sample: Array  # (2, groups): the sorted measures and slopes of an objective; else empty
    discount: float
    seed: int


def new_state(
    owners: list[int] | np.ndarray, goal_count: int, discount: float, seed: int
) -> RankerState:
    """The state before any request, in which account a belongs to goal ``owners[a]``."""
    accounts = np.zeros(len(owners), ACCOUNT)
    goals = np.zeros(goal_count, GOAL)
    scales = np.zeros(1, SCALES)
    accounts["goal"] = owners
    accounts["lower"] = -np.inf  # These bounds stay for the items outside groups.
    accounts["upper"] = 1.0
    goals["level"] = scales["tail"] = 1.0
    scales["spread"] = scales["typical"] = scales["reach"] = goals["usual"] = math.log(TINY)
    totals = np.zeros((len(owners), 3 if discount < 1 else 2, COLUMNS))
    sizes, sample = np.zeros((3, RECENT)), np.empty((2, 0))
    return RankerState(accounts, totals, goals, scales, sizes, sample, discount, seed)


@step
def compares(goal: Record) -> bool:
    """Whether a goal is a condition that measures the groups against each other."""
    return goal.kind in (RATIO, LEVEL)


def groups_of(state: RankerState, f: int) -> np.ndarray:
    """The accounts of goal f's groups. Its first account is for the items outside them."""
    return np.flatnonzero(state.accounts["goal"] == f)[1:]


def by_account(state: RankerState, by_goal: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """For each account, its goal's entry of `by_goal`, if it has a goal."""
    return np.append(by_goal, otherwise)[state.accounts["goal"]]


def clocks(state: RankerState, totals: np.ndarray) -> np.ndarray:
    """For each account, all the exposure or requests in one layer of `totals`.

    A share is a part of the former. A rate is one of the latter, and so are a rule's counts. The
    groups of any other goal have 0.
    """
    requests = totals[STREAM, REQUESTS]
    return by_account(state, _by_merit(state, totals[SLOTS, EXPOSURE], requests), requests)


def past_clocks(state: RankerState) -> np.ndarray:
    """The same over this worker's share of each goal's past."""
    return by_account(state, _by_merit(state, state.goals["exposure"], state.goals["requests"]))


def _by_merit(state: RankerState, exposure: Any, requests: Any) -> np.ndarray:
    merits = state.goals["merits"]
    served = (merits == TOTAL) * exposure + (merits == FIXED) * requests
    return served * (state.goals["kind"] == BOUNDS)


def swap_early_and_since(state: RankerState) -> None:
    """Replace EARLY with ``SINCE = clock − EARLY``, in place. A second call changes it back.

    Both are 0 for an account whose bounds do not yet apply.
    """
    for totals in state.totals.swapaxes(0, 1):
        totals[:, EARLY] = state.accounts["is_active"] * (clocks(state, totals) - totals[:, EARLY])
        totals[SLOTS:].clip(0.0, out=totals[SLOTS:])  # Only rounding makes any total negative.


def is_blank(totals: np.ndarray) -> np.ndarray:
    """Whether each row of one layer of `totals` has had no candidate."""
    return ~np.any(totals[:, :EARLY], axis=1)


def discounted_totals(state: RankerState) -> np.ndarray:
    """The discounted layer of the totals, with every row up to date."""
    ages = state.scales["requests"] - state.accounts["dated"]
    return state.totals[:, DISCOUNTED] * (state.discount**ages)[:, None]


def bring_up_to_date(state: RankerState) -> None:
    """Let every account catch up as a visit would, and sum each goal's gain and merit afresh."""
    accounts = state.accounts
    goals = state.goals
    kept = np.exp(by_account(state, goals["faded"]) - accounts["faded"])
    for name in PAST:
        accounts[name] *= kept
    state.totals[:, DISCOUNTED] = discounted_totals(state)
    accounts["dated"] = state.scales["requests"]
    accounts["faded"] = goals["faded"] = 0.0
    for f, goal in enumerate(goals):
        rows = groups_of(state, f)
        goal.gain = accounts["gain"][rows].sum()
        goal.merit = accounts["merit"][rows].sum()
