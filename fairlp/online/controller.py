"""The controller of one goal: from each group's backlog to a control signal, and on to a price.

A group's *backlog* is how far the gain that it has received lies outside its bounds: positive above
its ceiling, and negative below its floor. Online dual ascent would charge a step size times that
backlog. This is the proportional term of a PI controller, which has an integral term as well:

    signal   = integral + control_gain·backlog      `_signal`
    price    = signal, and exponential beyond 1     `_price`
    integral ← integral + rate·(signal − integral)  `update`

The integral term slowly takes the price over, so that the backlog returns to 0. ("Gain" alone is
what a group receives, as everywhere in fairlp. The controller's is the *control gain*.) Around
that loop are the usual parts of a practical controller.

- **Gain scheduling** (`_control_gain`). The control gain falls as 1/√t. It is higher for a small
  group, and lower where records come late.
- **The set point** (`_level`). Bounds give it outright. Under a ratio, every group's measure must
  lie from ratio·level to level, and the level is found as the requests come.
- **Anti-windup.** The signal saturates at `signal_limit`. The integral term then stands still, and
  backlog beyond the limit is forgiven (`_forgive`). Credit expires too (`_expire_credit`).
- **A rate limiter**, in the second half of this file, keeps the repayment of a great backlog
  under a ratio from shutting a group out. Under bounds, anti-windup leaves no such backlog.

The kernel calls `catch_up` and `set_prices` before it ranks, and `update` afterwards. `accounts`
are copies of those that the request visits, beside their `visits`. The first of each is for the
items outside every group, whose ceiling is the exposure that the greedy ranking gives them.
"""

import math

import numpy as np

from fairlp._jit import Array, inline, square, step
from fairlp.model import BOUNDS, FIXED, LEVEL, SCORE, TOTAL
from fairlp.online.scales import HEAVIEST
from fairlp.online.state import TINY, Record

PROPORTIONAL = 1.5  # The signal for a backlog of one request's gain is this over √t.
HORIZON = 2000.0  # There t stops, so that an old ranker still follows drift.
INTEGRAL_RATE = 0.002  # The integral term takes over this part of the signal each request.
STEEPNESS = 3.0  # The logarithm of a price rises so fast with a signal above 1.
DAMPING = 3.0  # A loop that answers a backlog in fewer delays than this would oscillate.
TAIL_POWER = 1.8  # Under heavy tails a backlog is mostly noise, which would cost utility to chase.
LARGE = 0.05  # A group is large from this part of all that is due.
SMALL = 0.008  # Below this part, a group is steered no harder for being smaller.
LEAD = 0.1  # A price lags its backlog, so a floor is aimed this much high, up to one impression.
EXPIRY = 250.0  # Credit against a bound fades over so many requests, and lasts no longer.
# Several groups may spend credit against their ceilings at once, which leaves the others nothing.
CEILING_EXPIRY = 50.0
PATIENCE = 100.0  # After so many requests, an absence or a fall in the scores is taken to last.


@step
def is_clocked(goal: Record) -> bool:
    """Whether every request adds to each group's merit, with a candidate or not."""
    return goal.merits in (TOTAL, FIXED) and goal.kind != LEVEL


@inline
def catch_up(goal: Record, scales: Record, account: Record, visit: Record) -> None:
    """Add this request's merit to a group's, with that of the requests since its last visit."""
    if goal.kind == LEVEL and visit.merit > 0:  # A ledger's merit is the group's population.
        missed = min(scales.requests - account.seen, PATIENCE) if account.merit > 0 else 1.0
        visit.merit, visit.cut_merit = account.size * missed, 0.0
    added = visit.merit
    if is_clocked(goal) and (goal.kind == BOUNDS or account.merit + added > 0):
        clock, tick = (
            (goal.exposure, scales.exposure) if goal.merits == TOTAL else (goal.requests, 1.0)
        )
        added = account.size * (clock + tick) - account.merit
        if goal.kind != BOUNDS:
            visit.merit = account.size * tick * (scales.requests - account.seen)
        elif not account.bound:
            account.early = account.size * clock
    account.merit += added
    goal.merit += added


@step
def fade(goal: Record, account: Record) -> None:
    """Shrink the account's past as its goal's has shrunk since it was last up to date."""
    if account.faded != goal.faded:
        kept, account.faded = math.exp(goal.faded - account.faded), goal.faded
        account.gain *= kept
        account.merit *= kept
        account.others_gain *= kept
        account.others_merit *= kept
        account.early *= kept
        account.waived_floor *= kept
        account.waived_ceiling *= kept


@step
def signal_limit(scales: Record, goals: Array) -> float:
    """Where the first of `goals` saturates: its price outbids any score, and the later goals."""
    log_price = scales.reach - scales.spread
    for goal in goals:  # A price on clicks must be high to lift an item that has few.
        log_price += math.log(256.0 if goal.gains == SCORE else 4.0)
    return 1 + min(log_price, 50.0) / STEEPNESS


@step
def set_prices(
    goal: Record, scales: Record, top: float, limit: float, accounts: Array, visits: Array
) -> None:
    """Set each visit's price, in units of the scores' spread. `top` is the best slot's weight."""
    tail = worth = 1.0  # A unit of exposure brings this `worth` of gain, in the mean.
    if goal.gains == SCORE:
        tail = max(scales.tail, 1.0)
        worth = math.exp(scales.typical) * tail
    per_request, impression = max(worth * scales.exposure, TINY), max(worth * top, TINY)
    step_size = PROPORTIONAL / math.sqrt(min(goal.requests, HORIZON) + 10)
    too_fast = DAMPING * step_size * scales.delay
    visits[0].control_gain = step_size / max(scales.exposure, TINY) / max(too_fast, 1.0)
    base, whole = step_size / (per_request * tail**TAIL_POWER), per_request * (goal.requests + 1)
    for j in range(1, len(visits)):
        visits[j].control_gain = _control_gain(goal, accounts[j], base, too_fast, whole, impression)
    level = 1.0 if goal.kind == BOUNDS else _level(goal, limit, accounts, visits)
    is_limited = _is_rate_limited(goal, accounts)
    for j in range(len(visits)):
        account, visit, lead = accounts[j], visits[j], 0.0
        due = (account.merit - account.early) * (level if j else 1.0)
        if goal.kind == BOUNDS and account.lower > 0:
            lead = min(LEAD * account.lower * due, impression)
        _expire_credit(goal, scales, account, visit, due, 2 * (impression if j else top))
        visit.signal = _signal(account, due, visit.control_gain, lead)
        signal = _clamp(visit.signal, limit)
        if signal != visit.signal and not (j and _keeps_backlog(goal, account)):
            _forgive(account, due, (signal - account.integral) / visit.control_gain)
        if is_limited and j:
            signal = _rate_limited(goal, account, signal, limit)
        visit.price = _price(signal)


@step
def _above_floor(account: Record, due: float) -> float:
    """The gain above the floor. The bounds are multiples of what is `due`."""
    if account.lower == -np.inf:
        return np.inf
    return account.gain - account.waived_floor - account.lower * due


@step
def _above_ceiling(account: Record, due: float) -> float:
    if account.upper == np.inf:
        return -np.inf
    return account.gain - account.waived_ceiling - account.upper * due


@step
def _signal(account: Record, due: float, control_gain: float, lead: float) -> float:
    """The control signal. As a multiplier must be, it is 0 well within the bounds."""
    over = account.integral + control_gain * _above_ceiling(account, due)
    under = account.integral + control_gain * (_above_floor(account, due) - lead)
    return max(over, 0.0) + min(under, 0.0)


@step
def _price(signal: float) -> float:
    """Linear, then exponential, so that a bounded backlog bridges any gap between groups."""
    if abs(signal) <= 1:
        return signal
    return math.copysign(math.exp(STEEPNESS * (abs(signal) - 1)), signal)


@step
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def _control_gain(
    goal: Record, account: Record, base: float, too_fast: float, whole: float, impression: float
) -> float:
    """The signal for a unit of backlog. The `base` is so many times `too_fast` for the delay."""
    part = owed = 0.0  # The bound decides this `part` of the `whole` gain handed out so far.
    # The sign of the integral term tells which bound has lately been active.
    at_floor = account.integral <= 0 < account.lower
    if goal.kind == BOUNDS and account.merit > 0:
        measure = account.lower if at_floor else _decided_by_ceiling(goal, account)
        part = min(measure * account.merit / whole, 1e9)
        owed = account.lower * (account.merit - account.early)
    elif account.merit > 0:
        part = account.merit / max(goal.merit, account.merit)
        owed = account.lower * part * goal.gain
        part *= account.lower if at_floor else 1.0
    # The same backlog is a greater part of what a small group is due.
    control_gain = base * (1 + 0.2 / (SMALL + part))
    # Few of the pending records are a small group's own, so it need not slow down as much.
    control_gain /= max(too_fast * part / (SMALL + part), 1.0)
    if part < LARGE and owed > account.gain:
        # A rare group that is owed half an impression, and has had none, must get the next one.
        lack = square(1 - account.gain / owed)
        control_gain += 4 * lack * square(lack) / impression
    return control_gain


@step
def _decided_by_ceiling(goal: Record, account: Record) -> float:
    """The measure that a ceiling decides: a high one on a share is a low floor for the rest."""
    return abs(min(account.upper, 1 - account.upper) if goal.merits == TOTAL else account.upper)


@step
def _keeps_backlog(goal: Record, account: Record) -> bool:
    """A large group under a ratio sets the level, so its backlog shrinks only with everyone's."""
    return goal.kind != BOUNDS and account.merit > LARGE * goal.merit


@step
def _forgive(account: Record, due: float, most: float) -> None:
    """Cut the backlog to the `most`, which is negative for a floor."""
    backlog = _above_ceiling(account, due) if most > 0 else _above_floor(account, due)
    if abs(backlog) < np.inf and (backlog - most) * most > 0:
        account.waived_floor += backlog - most
        account.waived_ceiling += backlog - most


@inline
def _expire_credit(
    goal: Record, scales: Record, account: Record, visit: Record, due: float, allowed: float
) -> None:
    """Cap the credit above the `allowed` and let it fade, or a good year would excuse a bad one."""
    floor, ceiling = _above_floor(account, due), _above_ceiling(account, due)
    elapsed, per_request = (
        scales.requests - account.seen,
        (due + account.early) / (goal.requests + 1),
    )
    if floor < np.inf:
        credit = floor - max(ceiling, 0.0) - allowed
        account.waived_floor += _expired(credit, abs(account.lower) * per_request, elapsed, EXPIRY)
    if ceiling > -np.inf:
        credit, expiry = min(floor, 0.0) - ceiling - allowed, EXPIRY
        if goal.kind == BOUNDS:  # What unwinds the integral term is not yet free to spend.
            credit -= max(account.integral, 0.0) / visit.control_gain
            expiry = CEILING_EXPIRY
        decided = _decided_by_ceiling(goal, account) * per_request
        account.waived_ceiling -= _expired(credit, decided, elapsed, expiry)


@step
def _expired(credit: float, per_request: float, elapsed: float, expiry: float) -> float:
    """The `credit` that fades in the `elapsed` requests, or that would last beyond its `expiry`."""
    return max(credit * min(elapsed / expiry, 0.5), credit - per_request * expiry, 0.0)


@step
def _level(goal: Record, limit: float, accounts: Array, visits: Array) -> float:
    """Take a step of Newton's method toward the level at which the prices balance.

    Optimal prices λ satisfy ``Σ merit·λ⁺ = ratio·Σ merit·λ⁻``. Among many groups the visited ones
    are a sample, weighted by their merit in this request, and the step is as short as it is small.
    """
    if not (goal.gain > 0 and goal.merit > 0):
        return 0.0
    mean = min(goal.gain / goal.merit, 1 / TINY)
    sampled = balance = slope = 0.0
    for j in range(1, len(visits)):
        sampled += accounts[j].merit / goal.merit
    for j in range(1, len(visits)):
        account, visit = accounts[j], visits[j]
        signal = _signal(account, goal.level * mean * account.merit, visit.control_gain, 0.0)
        saturated = _clamp(signal, limit)
        price = _price(saturated)
        price_slope = 1.0 if abs(price) <= 1 else STEEPNESS * abs(price)
        if _keeps_backlog(goal, account):
            price += price_slope * (signal - saturated)
        weight = (account.merit if sampled > 0.9 else visit.merit) / goal.merit
        balance += weight * price * (account.lower if price < 0 else 1.0)
        slope += weight * price_slope * visit.control_gain * mean * account.merit
    if slope > 0 and abs(balance) < np.inf:
        moved = goal.level + min(sampled, 1.0) * balance / slope
        goal.level = min(max(moved, goal.level / 2, 1e-9), 2 * goal.level, 1e9)
    return goal.level * mean


@step
def update(
    goal: Record, scales: Record, top: float, limit: float, accounts: Array, visits: Array
) -> float:
    """Take in each visit's gain, and return the part of the goal's past to keep.

    If large groups lose ground although their signals are saturated, they cannot be helped. The
    past then shrinks by twice what they lost, so that such a time is soon forgotten.
    """
    gain = merit = lost = backlog = 0.0
    for j in range(1, len(visits)):
        gain, merit = gain + visits[j].gain, merit + visits[j].merit
    goal.gain += gain
    if goal.kind != BOUNDS:
        _watch_for_outage(goal, scales, merit, accounts, visits)
    if _is_rate_limited(goal, accounts) and min(gain, merit) > TINY:
        _update_queues(goal, scales, top, gain, merit, accounts, visits)
    is_slowed = False  # Ground that is lost to the rate limiter does not count.
    for j in range(len(visits)):
        account, visit = accounts[j], visits[j]
        is_slowed |= visit.signal > 0 and max(account.deficit, goal.held_deficit) > 0.25
        proportional = visit.signal - account.integral
        if abs(visit.signal) <= limit:
            rate = min(INTEGRAL_RATE * (scales.requests - account.seen), 0.1)
            account.integral += rate * proportional
        elif j and _keeps_backlog(goal, account) and merit > 0:
            due = gain * (visit.merit / merit)
            lost += visit.gain - due if proportional > 0 else account.lower * due - visit.gain
            backlog += abs(proportional) / visit.control_gain
        account.gain += visit.gain
    if _is_dwarfed(goal, gain, merit):
        return 0.0
    if backlog > 0 and not (is_slowed and goal.watch):
        return min(max(1 - 2 * lost / backlog, 0.5), 1.0)
    return 1.0


@step
def _is_dwarfed(goal: Record, gain: float, merit: float) -> bool:
    """Whether the past's scores have long been absurd beside the requests', as after a leak."""
    now, past = (merit, goal.merit) if goal.merits == SCORE else (gain, goal.gain)
    if now > 0 and SCORE in (goal.gains, goal.merits):
        goal.dwarfed = goal.dwarfed + 1 if past > HEAVIEST * now * (goal.requests + 1) else 0.0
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


# The rate limiter. The loop above steers by totals, so after an outage it would hand one group
# everything until they balanced. The limiter looks only at the latest requests. It keeps virtual
# queues, as in Lyapunov optimisation, each measured in its own allowance:
#
#     account.deficit     what a group has had below the least rate that the ratio allows
#     goal.held_deficit   what the groups that prices hold down have had below their usual rate
#
# A queue starts to override the signal at a length of 1. At 2 it does so in full, and stops.

KEPT = 0.82  # A group keeps this part of its usual rate while a backlog is repaid.
GRACE = 25.0  # A queue's allowance is so many requests at that rate,
LATENESS = 20.0  # and so many delays more where records come late, or the limiter would oscillate.
OVERRIDE = 0.25  # A signal this far past the limit outbids another group that is at the limit.
SMALLEST = 0.5  # A group that is due fewer impressions in a grace is too noisy to have a queue.
WATCH = 300.0  # An outage is recent for so many requests, from when a queue last acted.
# A group's presence in a request is its merit there or, if that is a sum of scores, its part of
# all the merit. It is back from an outage when its presence surges for a streak of requests.
USUAL = 100.0  # Its usual presence is the mean over so many requests.
SURGE = 2.0  # A surge is so many times that.
STREAK = 10.0  # A streak has so many requests. After as many without a candidate, none is usual.


@step
def _is_rate_limited(goal: Record, accounts: Array) -> bool:
    """Equal measures are limited only after an outage, as they must follow the scores at once."""
    return goal.kind != BOUNDS and len(accounts) > 1 and (goal.watch > 0 or accounts[1].lower < 1)


@step
def _rate_limited(goal: Record, account: Record, signal: float, limit: float) -> float:
    """The goal's queue takes a `signal` toward 0, and the account's toward the greatest lift."""
    signal *= min(2 - goal.held_deficit, 1.0)
    return signal - max(account.deficit - 1, 0.0) * (signal + limit + OVERRIDE)


@inline
def _watch_for_outage(
    goal: Record, scales: Record, merit: float, accounts: Array, visits: Array
) -> None:
    """Start the goal's watch if a group is back from an outage."""
    goal.watch = max(goal.watch - 1, 0.0)
    rate, unit = 1 / min(scales.requests, USUAL), max(merit, TINY) if goal.merits == SCORE else 1.0
    for j in range(1, len(visits)):
        account, presence = accounts[j], visits[j].merit / unit
        # Products stand for branches here, which many small groups would take at random.
        missed = scales.requests - account.seen - 1
        usual = account.presence * (missed < STREAK)
        account.streak = (account.streak + 1) * ((presence > SURGE * usual) & (missed == 0))
        account.presence = usual + rate * (presence - usual)
        if account.streak >= STREAK:
            goal.watch = WATCH


@inline
def _update_queues(
    goal: Record,
    scales: Record,
    top: float,
    gain: float,
    merit: float,
    accounts: Array,
    visits: Array,
) -> None:
    """Rates here are parts of the request's `gain` and `merit`, so no scale of scores matters."""
    impression, grace = top / max(scales.exposure, top), GRACE + LATENESS * scales.delay
    ratio, longest, has_large = accounts[1].lower, goal.held_deficit, False
    lifted = held_got = held_due = held_span = 0.0
    for j in range(1, len(visits)):
        account, visit = accounts[j], visits[j]
        got, due = visit.gain / gain, visit.merit / merit
        span = grace * account.merit / max(goal.merit, merit)  # It is due this in a grace.
        # The ratio allows a group the least when all the others are at the level.
        least = ratio / (ratio * due + max(1 - due, 0.0))
        account.deficit = _queue(account.deficit, got, least * due, least * span, impression)
        if visit.signal < 0:
            lifted += due
        elif visit.signal > 0 and ratio < 1:
            held_got, held_due, held_span = held_got + got, held_due + due, held_span + span
        longest = max(longest, account.deficit)
        has_large |= _keeps_backlog(goal, account)
    # Only a large group keeps a great backlog. Among small ones, queues act now and then by chance.
    if has_large and longest > 1:
        goal.watch = WATCH
    # Without a backlog, the groups that prices lift would be at the ratio, the rest at the level.
    level = 1 / (ratio * lifted + max(1 - lifted, 0.0))
    due, span = level * held_due, level * held_span
    goal.held_deficit = _queue(goal.held_deficit, held_got, due, span, impression)


@step
def _queue(length: float, got: float, due: float, span: float, impression: float) -> float:
    """Lindley's recursion for what is lacking of the `KEPT` part of a due, `span` in a grace."""
    if span < SMALLEST * impression:
        return 0.0
    return min(max(length + (KEPT * due - got) / max(span + impression, TINY), 0.0), 2.0)
