"""Spend a budget of utility on an objective: `Gini`, `NashWelfare` or the highest ratio.

At the optimum, a group's price is the objective's slope at its total, times one *multiplier*, which
is the inverse of the budget's Lagrange multiplier. So there are two loops.

- `spend` moves the multiplier, so that the loss stays just within the budget.
- `price_objective` turns a group's total into its price. The slope at a total depends on all the
  others: for Gini it is the total's quantile. So it is read from a sorted sample of the totals,
  which `sample_slopes` takes now and then. A request then costs the same with any number of groups.

A ratio keeps its own controller, and `aim_within_budget` sets the ratio that it aims at.

Slopes, like prices, are positive for a group that is held down. The constants are tuned.
"""

import math

import numpy as np

from fairlp._jit import Array, Record, square, step, unsigned
from fairlp.model import GINI, Goal, evaluate
from fairlp.online.scales import MEMORY, log_mean
from fairlp.online.signals import HORIZON, PRICE_MARGIN, clamp, price_of, signal_of, signals_of
from fairlp.online.state import TINY, RankerState

SAMPLE_SIZE = 128  # The sample has at most this many groups.
RESAMPLING = 64  # It is taken once in this many requests, and after each of the first this many.
TOTAL_GAIN = 0.5  # A group's signal rises by this much when its total grows by a factor of e.
OLDEST = 10_000.0  # A group's age is capped at this, so that its integral term still follows drift.
# Loss grows as the square of the prices, so these two are multiples of √max_loss.
FIRST_MULTIPLIER = 1.8  # The multiplier starts here.
LEAST_MULTIPLIER = 0.05  # Its integral term stays above this, so that it can soon rise again.
TIE_MULTIPLIER = 1e-5  # That term also stays above this, so that a budget of 0 still breaks ties.
BUDGET_GAIN = 0.03  # The weight of the proportional term in the logarithm of the multiplier.
BUDGET_RATE = 0.002  # The integral term takes over at least this part of that term each request.
MOST_RELAXED = 0.999  # The aim of a ratio stays above 0, or its groups would have no common level.
# These three are in units of one usual request's budget.
RESERVE = 0.8  # After t requests, this times √(t + 10) is kept unspent.
MOST_UNSPENT = 250.0  # No more is saved up, or a few viewers would pay for many.
MOST_OVERSPENT = 2000.0  # No more is repaid, or one absurd score would end the objective for good.


def start_budget(goal: Record, max_loss: float) -> None:
    """Give a goal its budget, and a first multiplier unless it has one."""
    goal.has_budget, goal.max_loss = True, max_loss
    if not goal.settled:
        goal.multiplier = goal.settled = FIRST_MULTIPLIER * math.sqrt(max_loss)


def fit_budget(record: Record, solved: Goal, prices: Array) -> Array:
    """Start from the multiplier that the `prices` of a `solved` goal imply.

    Returns them without the part that the goal's `centre` adds to all.
    """
    if solved.compares:
        record.relaxed = min(1 - solved.ratio / solved.constraint.ratio, MOST_RELAXED)
        multiplier, centre = -prices.min(), 0.0
    else:
        # Gini's slopes are uniform from -1 to 1, and Nash welfare's have a median of -1.
        centre = np.median(prices)
        multiplier = 2 * abs(prices - centre).mean() if solved.kind == GINI else -centre
    record.multiplier = record.settled = max(multiplier, TIE_MULTIPLIER)
    return prices - centre


@step
def spend(goal: Record, scales: Record, loss: float, greedy: float) -> None:
    """Take in one request's `loss` and `greedy` utility, and set the multiplier.

    This is a PI controller of the multiplier's logarithm. With x for the square of the unspent
    budget over the reserve, its proportional term is ``BUDGET_GAIN·(x − 1/x)``. That is gentle near
    the reserve, but takes the prices away as the budget runs out, and raises them if it piles up.
    """
    goal.usual = log_mean(goal.usual, abs(greedy), 1 / min(goal.requests + 1, MEMORY))
    unit = goal.max_loss * math.exp(goal.usual)  # the budget of a usual request
    unspent = goal.unspent + goal.max_loss * greedy - loss
    most_unspent = min(goal.requests + 1, MOST_UNSPENT + scales.delay) * unit
    goal.unspent = min(max(unspent, -MOST_OVERSPENT * unit), most_unspent)
    # Late records call for a greater reserve and a slower loop, or it would oscillate.
    reserve = (RESERVE * math.sqrt(min(goal.requests, HORIZON) + 10) + scales.delay / 3) * unit
    x = square(max(goal.unspent / max(reserve, TINY), 1e-9))
    factor = clamp(BUDGET_GAIN * (x - 1 / x), 3 / (1 + scales.delay / 20))
    most = PRICE_MARGIN * math.exp(min(scales.reach - scales.spread, 50.0))
    settled = goal.settled * math.exp(factor * max(BUDGET_RATE, 1 / (scales.samples + 30)))
    least = max(LEAST_MULTIPLIER * math.sqrt(goal.max_loss), TIE_MULTIPLIER)
    goal.settled = min(max(settled, least), most)
    goal.multiplier = min(goal.settled * math.exp(factor), most)


@step
def price_objective(
    goal: Record,
    base: float,
    impression: float,
    limit: float,
    accounts: Array,
    visits: Array,
    sample: Array,
) -> None:
    """Set the price of each visit to a group.

    The control gain is a multiple of the `base` that suits a large group, plus a term that steers
    any group by the part that an `impression` would add to its total. The integral term is a mean
    of the signals, over about the last third of the group's age.
    """
    for j in range(1, len(visits)):
        account, visit = accounts[j], visits[j]
        if not sample.size:  # Before the first request, only `fit` can have given a price.
            visit.signal = account.integral
            visit.price = price_of(account.integral)
            continue
        if not (account.is_active or account.integral):  # A newcomer starts with a full lift.
            account.integral = -min(goal.multiplier, 1.0)
        control_gain = 2 * base + TOTAL_GAIN / (account.gain + 0.2 * impression)
        signal = clamp(_signal(goal, account, control_gain, sample), limit)
        visit.price = price_of(signal) + goal.multiplier * goal.centre
        account.age = min(account.age + visit.elapsed, goal.requests, OLDEST)
        rate = min(3 * visit.elapsed / (account.age + 500), 0.3)
        account.integral += rate * (signal - account.integral)
        visit.signal = account.integral  # This leaves the controller's `update` nothing to add.


@step
def _signal(goal: Record, account: Record, control_gain: float, sample: Array) -> float:
    """The signal of one group, by a step of the proximal method of multipliers.

    It is ``integral + control_gain·(total − y)``, for the total y at which that is also the
    signal of the objective's own price. Where the slope changes slowly, that is the price at the
    group's total. But the optimum holds many groups at one total, across which the slope jumps.
    There this is the PI controller of a bound, which finds each group's own price within the jump.
    """
    # The sample is of an earlier time, when the totals were smaller.
    total = account.gain * (goal.sampled + 1) / (goal.requests + 1) + goal.offset
    stiffness = control_gain * account.population
    wanted = account.integral + control_gain * total
    measures, slopes, scale = sample[0], sample[1], signal_of(goal.multiplier)
    low, size = 0, len(slopes) - 1  # A binary search finds the two entries that y lies between.
    while size > 1:
        half = size >> 1
        at = unsigned(low + half)
        low += half * (scale * slopes[at] + stiffness * measures[at] < wanted)
        size -= half
    high = low + size
    least = scale * slopes[low]
    rise = scale * slopes[high] - least
    width = rise + stiffness * (measures[high] - measures[low])
    part = (wanted - least - stiffness * measures[low]) / max(width, TINY)
    return least + rise * min(max(part, 0.0), 1.0)


@step
def aim_within_budget(goal: Record, ratio: float, accounts: Array, visits: Array) -> None:
    """Aim at the ratio, up to the one asked for, at which the greatest lift is the multiplier.

    A group's signal falls by ``control_gain·due`` as the aim rises by 1, so this is half a step of
    Newton's method for whichever group would reach that lift first.
    """
    lift, change = signal_of(goal.multiplier), ratio
    level = goal.level * goal.gain / max(goal.merit, TINY)
    for j in range(1, len(visits)):
        slope = visits[j].control_gain * level * accounts[j].merit
        if slope > 0:
            change = min(change, (lift + min(visits[j].signal, 0.0)) / slope / 2)
    goal.relaxed = min(max(goal.relaxed - change / ratio, 0.0), MOST_RELAXED)


def sample_slopes(state: RankerState, rows: list[int], offset: float) -> Array:
    """Two rows: the sorted measures of some of the accounts `rows`, and the slope at each.

    The slopes are counted from their median, which goes to the goal's `centre`. Then a signal
    depends only on how groups differ. Gini's slope at the i-th of G totals is proportional to
    ``(2i − G − 1)/G − Gini``. That of Nash welfare is ``−merit/(offset + total)``, here in units of
    its median. To keep it finite, the offset is at least a fiftieth of the mean total or, if that
    is less, of one request's gain.
    """
    goal = state.goals[-1]
    if (groups := len(rows)) > SAMPLE_SIZE:
        rows = [rows[at * groups // SAMPLE_SIZE] for at in range(SAMPLE_SIZE)]
    accounts = state.accounts.take(rows)
    accounts = accounts[(accounts["merit"] > 0) & (accounts["population"] > TINY)]
    if not (count := len(accounts)):
        return np.empty((2, 0))
    totals = accounts["gain"] * np.exp(goal["faded"] - accounts["faded"])
    requests = goal["sampled"] = goal["requests"]
    # This worker's totals are a share of the pooled ones, and so must its offset be.
    offset *= (requests + 1) / (requests + 1 + goal["others_requests"])
    goal["offset"] = offset = max(offset, 0.02 * goal["gain"] / max(requests, groups), TINY)
    measures = np.sort((totals + offset) / accounts["population"])
    if goal["kind"] == GINI:
        slopes = np.arange(1 - count, count, 2) / count
        goal["centre"] = -evaluate.gini(measures)
    else:
        slopes = 1 - measures[count // 2] / measures
        # Beside a great offset the slopes barely differ, and no multiplier would be enough.
        stretch = 1 / min(max(np.ptp(slopes), totals.mean() / offset, 1e-9), 1.0)
        goal["centre"], slopes = -stretch, stretch * slopes
    # Each slope is stored as `signal_of(multiplier·slope)/signal_of(multiplier)`. One product then
    # gives its signal, and the binary search in `_signal` needs no logarithm.
    multiplier = max(goal["multiplier"], TINY)
    return np.array([measures, signals_of(multiplier * slopes) / signal_of(multiplier)])
