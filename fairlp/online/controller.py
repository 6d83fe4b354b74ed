"""The controller of one goal: from each group's backlog to a control signal, and on to a price.

A group's *gain* is what it has received, as everywhere in fairlp. Its floor is ``lower·due`` and
its ceiling ``upper·due``, where ``due = level·merit``. These words are all in units of gain:

    backlog      how far the gain is outside the bounds: positive above the ceiling, else negative
    credit       how far it is inside one: gain above the floor, or unused room below the ceiling
    impression   the gain of one usual item in the best slot

Online dual ascent would charge a step size times the backlog. That is the proportional term of a PI
controller. Its integral term slowly takes the price over, so that the backlog returns to 0:

    signal   = integral + control_gain·backlog      `_signal`
    price    = signal, and exponential beyond 1     `price_of`
    integral ← integral + rate·(signal − integral)  `update`

A positive price holds a group down, and a negative one lifts it. Around that loop are the usual
parts of a practical controller.

- **Gain scheduling** (`_control_gain`). The control gain falls as 1/√t over t requests. It is
  higher for a small group, and lower where records come late.
- **The set point** (`_level`). Under BOUNDS the level is 1. Under a ratio, every group's gain over
  merit must lie from ratio·level to level, and the level is found as the requests come. A goal of
  the kind LEVEL, such as a `MultiSession`'s, is treated as a ratio of 1.
- **Anti-windup.** The signal saturates at `signal_limit`. The integral term then stands still, and
  backlog beyond the limit is forgiven (`_forgive`). Credit expires too (`_expire_credit`).
  Where a floor on utility puts a ratio out of reach, the controller aims at a lower one (`update`).
- **An objective** has no bounds. `objective.py` sets its prices, and the aim of a budgeted ratio.
- **A rate limiter** (`rate_limiter.py`) keeps the repayment of a great backlog under a ratio
  from shutting a group out. Under BOUNDS, anti-windup leaves no such backlog.

The kernel calls `copy_accounts` and `set_prices` before it ranks, and `update` afterwards.
`accounts` are copies of those that the request visits, beside their `visits`. The first of each is
for the items outside every group, whose ceiling is the exposure that the greedy ranking gives them.

The form of each formula has the reason that is given beside it. Every constant is tuned, on the
benchmarks' movies and on synthetic streams, unless it is said to be derived. A bound such as 1e9
or `TINY` only keeps a number finite.
"""

import math

import numpy as np

from fairlp._jit import Array, Record, inline, square, step
from fairlp.model import BOUNDS, FIXED, GINI, LEVEL, ONCE, SCORE, SHOWN, TOTAL
from fairlp.online.objective import price_objective
from fairlp.online.rate_limiter import (
    FILLING,
    LARGE,
    is_rate_limited,
    keeps_backlog,
    rate_limited,
    update_queues,
    watch_for_outage,
)
from fairlp.online.scales import MEMORY, OUTLIER_FACTOR
from fairlp.online.signals import HORIZON, STEEPNESS, clamp, price_of
from fairlp.online.state import TINY, compares

PROPORTIONAL = 1.5  # The step size is this over √(t + 10), for a backlog of one request's gain.
INTEGRAL_RATE = 0.002  # The integral term takes over this part of the signal each request.
DAMPING = 3.0  # A loop that repays a backlog in fewer delays than this would oscillate.
TAIL_POWER = 1.8  # Under heavy tails a backlog is mostly noise, which would cost utility to chase.
SMALL = 0.008  # Below this share, a group is steered little harder for being smaller.
BOOST = 0.2  # At about this share, a group is steered twice as hard as the step size says.
LEAD = 0.1  # A price lags its backlog, so a floor is aimed this much high, up to one impression.
# Credit beyond two impressions decays with this time constant, in requests, and is capped at what
# is at stake in as many.
EXPIRY = 250.0
SHORT_EXPIRY = 50.0  # The same for credit that could shut a group out; see `_expire_credit`.
PATIENCE = 100.0  # After this many requests, an absence or a fall in the scores is taken to last.
RELAXING = 0.005  # Under a floor on utility, the ratio aimed at moves by this part each request.


@step
def is_clocked(goal: Record) -> bool:
    """Whether every request adds to each group's merit, with a candidate or not."""
    return goal.merits in (TOTAL, FIXED, ONCE) and goal.kind != LEVEL


@step
def copy_accounts(
    originals: Array, goal: Record, scales: Record, accounts: Array, visits: Array
) -> None:
    """Copy each visit's account to `accounts`, and bring it up to date."""
    for j in range(len(visits)):
        accounts[j] = originals[visits[j].account]
        visits[j].elapsed = scales.requests - accounts[j].seen
        if goal.has_value and visits[j].value:
            rate = 1 / MEMORY if accounts[j].value else 1.0
            accounts[j].value += rate * (visits[j].value - accounts[j].value)
        visits[j].value = accounts[j].value or 1.0
        fade(goal, accounts[j])
        if j:
            catch_up(goal, scales, accounts[j], visits[j])


@inline
def catch_up(goal: Record, scales: Record, account: Record, visit: Record) -> None:
    """Add this request's merit to a group's, with that of the requests since its last visit.

    `visit.merit` comes in as a sum over the group's candidates. What is added depends on the goal:

        kind            merits          the group's merit
        LEVEL           any             grows by `population` each request, PATIENCE at most
        BOUNDS, RATIO   COUNT, SCORE    grows by that sum
        BOUNDS, RATIO   TOTAL, FIXED    is `population` times a clock: all exposure or requests
        GINI, NASH      ONCE            is `population` times the requests

    Unless under BOUNDS, a group joins with its first candidate of any merit. Then `visit.merit`
    goes out as the merit since the last visit, by which `_level` and `update` weigh the visit.
    """
    if goal.kind == LEVEL and visit.merit > 0:
        requests = min(visit.elapsed, PATIENCE) if account.merit > 0 else 1.0
        visit.merit = account.population * requests
        visit.cut_merit = 0.0
    added = visit.merit
    if is_clocked(goal) and (goal.kind == BOUNDS or account.merit + added > 0):
        clock = goal.exposure if goal.merits == TOTAL else goal.requests
        tick = scales.exposure if goal.merits == TOTAL else 1.0  # This request adds about a tick.
        added = account.population * (clock + tick) - account.merit
        if goal.kind != BOUNDS:
            visit.merit = account.population * tick * visit.elapsed
        elif not account.is_active:  # A newcomer is owed nothing for the time before it came.
            account.early = account.population * clock
    account.merit += added
    goal.merit += added
    account.lower *= 1 - goal.relaxed  # This is for one request, and is not written back.


@step
def fade(goal: Record, account: Record) -> None:
    """Shrink the account's past as its goal's has shrunk since it was last up to date."""
    if account.faded != goal.faded:
        kept = math.exp(goal.faded - account.faded)
        account.faded = goal.faded
        account.gain *= kept
        account.merit *= kept
        account.others_gain *= kept
        account.others_merit *= kept
        account.early *= kept
        account.waived_floor *= kept
        account.waived_ceiling *= kept


@step
def set_prices(
    goal: Record,
    scales: Record,
    top: float,
    limit: float,
    accounts: Array,
    visits: Array,
    sample: Array,
) -> None:
    """Set each visit's price, in units of the scores' spread. `top` is the best slot's weight."""
    tail, gain_per_exposure = 1.0, 1 / top if goal.gains == SHOWN else 1.0
    if goal.gains == SCORE:
        tail = max(scales.tail, 1.0)
        gain_per_exposure = math.exp(scales.typical) * tail
    request_gain = max(gain_per_exposure * scales.exposure, TINY)
    impression = max(gain_per_exposure * top, TINY)
    step_size = PROPORTIONAL / math.sqrt(min(goal.requests, HORIZON) + 10)
    if goal.has_budget:  # Beside the small prices of a tight budget, the usual step would be noise.
        step_size *= min(goal.multiplier + TINY, 1.0)
    # A backlog is repaid in about 1/step_size requests, which should be at least DAMPING delays.
    overshoot = DAMPING * step_size * scales.delay
    visits[0].control_gain = step_size / max(scales.exposure, TINY) / max(overshoot, 1.0)
    base = step_size / (request_gain * tail**TAIL_POWER)
    all_gain = request_gain * (goal.requests + 1)
    count = len(visits)  # The loops below price this many. Under an objective, only visit 0.
    if goal.kind >= GINI:
        price_objective(
            goal, base / max(overshoot, 1.0), impression, limit, accounts, visits, sample
        )
        count = 1
    for j in range(1, count):
        value = visits[j].value
        visits[j].control_gain = _control_gain(
            goal, accounts[j], base / value, overshoot, all_gain * value, impression * value
        )
    level = _level(goal, limit, accounts, visits) if compares(goal) else 1.0
    is_limited = is_rate_limited(goal, accounts)
    for j in range(count):  # Visit 0, of the items outside every group, counts exposure.
        account, visit, lead = accounts[j], visits[j], 0.0
        due = (account.merit - account.early) * (level if j else 1.0)
        if goal.kind == BOUNDS and account.lower > 0:
            lead = min(LEAD * account.lower * due, impression * visit.value)
        if not (goal.has_budget and goal.relaxed):  # A higher aim may yet need the credit.
            _expire_credit(goal, account, visit, due, 2 * (impression * visit.value if j else top))
        visit.signal = _signal(account, due, visit.control_gain, lead)
        signal = clamp(visit.signal, limit)
        if signal != visit.signal and not (j and keeps_backlog(goal, account)):
            _forgive(account, due, (signal - account.integral) / visit.control_gain)
        if is_limited and j:
            signal = rate_limited(goal, account, signal, limit)
        visit.price = price_of(signal) / visit.value


@step
def _above_floor(account: Record, due: float) -> float:
    """Credit if it is positive, and backlog if it is negative."""
    if account.lower == -np.inf:
        return np.inf
    return account.gain - account.waived_floor - account.lower * due


@step
def _above_ceiling(account: Record, due: float) -> float:
    """Backlog if it is positive, and credit if it is negative."""
    if account.upper == np.inf:
        return -np.inf
    return account.gain - account.waived_ceiling - account.upper * due


@step
def _signal(account: Record, due: float, control_gain: float, lead: float) -> float:
    """The control signal. Well within the bounds it is 0, as complementary slackness requires."""
    over = account.integral + control_gain * _above_ceiling(account, due)
    under = account.integral + control_gain * (_above_floor(account, due) - lead)
    return max(over, 0.0) + min(under, 0.0)


@inline
def _control_gain(
    goal: Record, account: Record, base: float, overshoot: float, all_gain: float, impression: float
) -> float:
    """The signal for a unit of backlog.

    With s the share of `all_gain` so far that the group's bound puts at stake, it is

        base · (1 + BOOST/(SMALL + s)) / max(overshoot·s/(SMALL + s), 1)
            + 4·(1 − gain/floor)⁶ / impression,   for a group that is below its floor and not LARGE.

    - The first factor steers a small group harder, as the same backlog is more of what it is due.
    - The divisor slows a loop that is `overshoot` times too fast for the records' delay. Few of the
      pending records are a small group's own, so it need not slow down as much.
    - The last term gives a rare group that has had nothing a signal of −2 once it is owed half an
      impression. That is a price of 20 spreads, so it is shown. The sixth power confines the term
      to such groups: with half of its floor, a group gets a 64th of it.
    """
    share = floor = 0.0
    # The sign of the integral term tells which bound has lately been active.
    at_floor = account.integral <= 0 < account.lower
    if goal.kind == BOUNDS and account.merit > 0:
        measure = account.lower if at_floor else _ceiling_stake(goal, account)
        share = min(measure * account.merit / all_gain, 1e9)
        floor = account.lower * (account.merit - account.early)
    elif account.merit > 0:  # Under a ratio, a group is due about its share of the merit.
        share = account.merit / max(goal.merit, account.merit)
        floor = account.lower * share * goal.gain
        share *= account.lower if at_floor else 1.0
    control_gain = base * (1 + BOOST / (SMALL + share))
    control_gain /= max(overshoot * share / (SMALL + share), 1.0)
    if share < LARGE and floor > account.gain:
        shortfall = 1 - account.gain / floor
        control_gain += 4 * square(shortfall * shortfall * shortfall) / impression
    return control_gain


@step
def _ceiling_stake(goal: Record, account: Record) -> float:
    """The measure that a ceiling u puts at stake, as a magnitude: u may be negative, or over 1.

    A ceiling of u on a share is a floor of 1 − u for the other groups, so the lesser one counts.
    """
    return abs(min(account.upper, 1 - account.upper) if goal.merits == TOTAL else account.upper)


@step
def _forgive(account: Record, due: float, most: float) -> None:
    """Cut the backlog to the `most`, which is negative for a floor."""
    backlog = _above_ceiling(account, due) if most > 0 else _above_floor(account, due)
    if abs(backlog) < np.inf and (backlog - most) * most > 0:
        account.waived_floor += backlog - most
        account.waived_ceiling += backlog - most


@inline
def _expire_credit(
    goal: Record, account: Record, visit: Record, due: float, allowed: float
) -> None:
    """Waive old credit beyond the `allowed`, or a good year would excuse a bad one.

    Gain beyond the other bound is no credit, but a backlog that must still be repaid.
    """
    above_floor = _above_floor(account, due)
    above_ceiling = _above_ceiling(account, due)
    request_due = (due + account.early) / (goal.requests + 1)
    # Under BOUNDS no rate limiter acts, so credit that could shut a group out must expire soon.
    expiry = SHORT_EXPIRY if goal.kind == BOUNDS else EXPIRY
    if above_floor < np.inf:
        credit = above_floor - max(above_ceiling, 0.0) - allowed
        # A group that its ceiling holds down gets nothing until that ends and this credit is spent.
        floor_expiry = expiry if max(account.integral, above_ceiling) > 0 else EXPIRY
        stake = abs(account.lower) * request_due
        account.waived_floor += _expired(credit, stake, visit.elapsed, floor_expiry)
    if above_ceiling > -np.inf:
        # Several groups may spend this credit at once, which would leave the others nothing.
        credit = min(above_floor, 0.0) - above_ceiling - allowed
        if goal.kind == BOUNDS:
            # The signal is positive until the credit reaches integral/control_gain. That much must
            # not expire, or a price that is not needed any more could never fall to 0.
            credit -= max(account.integral, 0.0) / visit.control_gain
        stake = _ceiling_stake(goal, account) * request_due
        account.waived_ceiling -= _expired(credit, stake, visit.elapsed, expiry)


@step
def _expired(credit: float, stake: float, elapsed: float, expiry: float) -> float:
    """How much of the `credit` to waive, under a bound that has this `stake` in each request.

    It fades by 1/expiry in each of the `elapsed` requests, but by at most half at one visit. What
    is left is no more than the stake of `expiry` requests.
    """
    return max(credit * min(elapsed / expiry, 0.5), credit - stake * expiry, 0.0)


@step
def _level(goal: Record, limit: float, accounts: Array, visits: Array) -> float:
    """Take a step of Newton's method toward the level at which the prices balance.

    The level is a free variable of the linear program, so its optimal prices λ satisfy
    ``balance = Σ merit·λ⁺ − ratio·Σ merit·λ⁻ = 0``. The `slope` overstates how fast that falls
    as the level rises, by taking every group to be at its ceiling, which damps the step. The step
    is scaled by the visited groups' share of all merit, and at most halves or doubles the level.
    `goal.level` holds it as a multiple of the mean measure, and this returns the level itself.
    """
    if not (goal.gain > 0 and goal.merit > 0):
        return 0.0
    mean = min(goal.gain / goal.merit, 1 / TINY)
    visited_share = balance = slope = 0.0
    for j in range(1, len(visits)):
        visited_share += accounts[j].merit / goal.merit
    for j in range(1, len(visits)):
        account = accounts[j]
        visit = visits[j]
        signal = _signal(account, goal.level * mean * account.merit, visit.control_gain, 0.0)
        saturated = clamp(signal, limit)
        price = price_of(saturated)
        price_slope = 1.0 if abs(price) <= 1 else STEEPNESS * abs(price)
        if keeps_backlog(goal, account):  # Its backlog counts past the limit, along the tangent.
            price += price_slope * (signal - saturated)
        # If nearly all merit is here, the sum is nearly exact. Otherwise the visits are a sample in
        # which frequent groups come more often, so each is weighted by this request's merit alone.
        weight = (account.merit if visited_share > 0.9 else visit.merit) / goal.merit
        balance += weight * price * (account.lower if price < 0 else 1.0)
        slope += weight * price_slope * visit.control_gain * mean * account.merit
    if slope > 0 and abs(balance) < np.inf:
        moved = goal.level + min(visited_share, 1.0) * balance / slope
        goal.level = min(max(moved, goal.level / 2, 1e-9), 2 * goal.level, 1e9)
    return goal.level * mean


@step
def update(
    goal: Record,
    scales: Record,
    top: float,
    limit: float,
    accounts: Array,
    visits: Array,
    has_floor: bool,
) -> float:
    """Take in each visit's gain, and return the part of the goal's past to keep.

    A large group under a ratio is forgiven nothing. But if its backlog grows although its signal is
    saturated, no price can help it. The whole past, and with it every backlog, then shrinks by the
    factor ``1 − 2·growth/backlog``, which takes back twice the growth. Both are magnitudes summed
    over such groups. The factor is 1 if their backlog fell, and never below a half. The one
    exception is a past that `_is_dwarfed`, which is dropped whole, by a factor of 0.

    A floor on utility limits how much exposure can be moved. Groups whose signals all saturate
    would share that alike, although only the one furthest behind decides the ratio. So if the
    ranker `has_floor`, the ratio that it aims at falls while a large group's signal is saturated,
    and otherwise rises back. Meanwhile the past fades at the same rate, so that little is owed
    once the ratio is within reach again.
    """
    gain = merit = growth = backlog = 0.0
    for j in range(1, len(visits)):
        gain += visits[j].gain
        merit += visits[j].merit
    goal.gain += gain
    if compares(goal):
        watch_for_outage(goal, scales, merit, accounts, visits)
    if is_rate_limited(goal, accounts) and min(gain, merit) > TINY:
        update_queues(goal, scales, top, gain, merit, accounts, visits)
    # The past does not shrink while the rate limiter may be what makes the backlog grow.
    is_slowed = False
    for j in range(len(visits)):
        account = accounts[j]
        visit = visits[j]
        is_slowed |= visit.signal > 0 and max(account.deficit, goal.held_deficit) > FILLING
        proportional = visit.signal - account.integral
        if abs(visit.signal) <= limit:
            # A rare group makes up for the requests that it missed, by up to a tenth at a time.
            account.integral += min(INTEGRAL_RATE * visit.elapsed, 0.1) * proportional
        elif j and keeps_backlog(goal, account) and merit > 0:
            due = gain * (visit.merit / merit)
            growth += visit.gain - due if proportional > 0 else account.lower * due - visit.gain
            backlog += abs(proportional) / visit.control_gain
        account.gain += visit.gain
    if _is_dwarfed(goal, gain, merit):
        return 0.0
    is_short = backlog > 0 and not (is_slowed and goal.watch > 0)
    if has_floor and not goal.has_budget and (is_short or goal.relaxed > 0):
        aim = (1 - goal.relaxed) * (1 - RELAXING if is_short else 1 + RELAXING)
        # The aim stops at a hundredth of the ratio, from which it recovers in about 900 requests.
        goal.relaxed = min(max(1 - aim, 0.0), 0.99)
        return 1 - RELAXING
    if is_short:
        return min(max(1 - 2 * growth / backlog, 0.5), 1.0)
    return 1.0


@step
def _is_dwarfed(goal: Record, gain: float, merit: float) -> bool:
    """Whether the past's mean request is an outlier beside each of the last PATIENCE requests.

    Its scores were then on another scale, and it would outweigh all that is to come.
    """
    now, past = (merit, goal.merit) if goal.merits == SCORE else (gain, goal.gain)
    if now > 0 and SCORE in (goal.gains, goal.merits):
        is_outlier = past > OUTLIER_FACTOR * now * (goal.requests + 1)
        goal.dwarfed = goal.dwarfed + 1 if is_outlier else 0.0
        return goal.dwarfed >= PATIENCE
    return False


@step
def shrink_past(goal: Record, kept: float) -> None:
    """Keep only this part of the goal's past. Its accounts `fade` when they are next visited."""
    goal.requests *= kept
    goal.exposure *= kept
    goal.gain *= kept
    goal.merit *= kept
    goal.others_requests *= kept
    goal.others_exposure *= kept
    goal.faded += math.log(max(kept, 1e-300))
