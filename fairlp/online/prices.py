"""The controller of one goal: from each account's debt to its pressure, and on to its price.

`accounts` are copies of those that the request visits, and the first is for the items outside
every group. docs/mathematics/across-requests.md has the formulas.
"""

import math

import numpy as np

from fairlp._jit import Array, inline, square, step
from fairlp.model import BOUNDS, FIXED, LEVEL, SCORE, TOTAL
from fairlp.online.guard import guarded, is_guarded, is_sheltered
from fairlp.online.scales import HEAVIEST
from fairlp.online.state import TINY, Record

PROPORTIONAL = 1.5  # pressure for one request's worth of imbalance, before dividing by √t
INTEGRATING = 0.002  # the part of the pressure that the integral term takes over each request
STEEPNESS = 3.0  # how fast the logarithm of a price rises with a pressure above 1
HORIZON = 2000.0  # t stops here, so that an old ranker still follows drift
DAMPING = 3.0  # a price takes so many delays to answer a debt, where records come late
EXPIRY = 250.0  # requests over which credit against a bound fades, and for which it may last
PATIENCE = 100.0  # requests after which an absence, or a fall in the scores, is taken to last
MAJOR = 0.05  # a group is large from this part of all that is due
SMALL = 0.008  # and below this part, it is steered no harder for being smaller
LEAD = 0.1  # a floor is aimed at so much too high, up to one showing, as a price lags its debt


@step
def is_clocked(goal: Record) -> bool:
    """Whether every request adds to each group's merit, with a candidate or not."""
    return goal.merits in (TOTAL, FIXED) and goal.kind != LEVEL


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


@inline
def accrue(goal: Record, scales: Record, account: Record, visit: Record) -> None:
    """Add this request's merit to a group's, with that of the requests since it was last seen."""
    if goal.kind == LEVEL and visit.merit > 0:
        missed = min(scales.requests - account.seen, PATIENCE) if account.merit > 0 else 1.0
        visit.merit = account.size * missed
    added = visit.accrued = visit.merit
    if is_clocked(goal) and (goal.kind == BOUNDS or account.merit + visit.merit > 0):
        clock, tick = (
            (goal.exposure, scales.exposure) if goal.merits == TOTAL else (goal.requests, 1.0)
        )
        added = account.size * (clock + tick) - account.merit
        missed = scales.requests - account.seen
        if goal.kind != BOUNDS:
            missed = min(missed, PATIENCE)
        elif not account.bound:
            account.early, account.seen, missed = account.size * clock, scales.requests - 1, 1.0
        visit.accrued = account.size * tick * missed
    account.merit += added
    goal.merit += added


@step
def steer(
    goal: Record, scales: Record, top: float, most: float, accounts: Array, visits: Array
) -> None:
    """Set each visit's price, in units of the scores' spread. `top` is the best slot's weight."""
    tail, worth = _tail(goal, scales), worth_of(goal, scales)
    request, showing = max(worth * scales.exposure, TINY), max(worth * top, TINY)
    unit = PROPORTIONAL / math.sqrt(min(goal.requests, HORIZON) + 10)
    haste = _haste(unit, scales)
    visits[0].stiffness = unit / max(scales.exposure, TINY) / max(haste, 1.0)
    unit /= request * tail**1.8
    for j in range(1, len(visits)):
        whole = request * (goal.requests + 1)
        visits[j].stiffness = _stiffness(goal, accounts[j], unit, haste, whole, showing)
    guarding = is_guarded(goal, accounts)
    level = 1.0 if goal.kind == BOUNDS else _level(goal, most, accounts, visits)
    for j in range(len(visits)):
        account, visit, lead = accounts[j], visits[j], 0.0
        due = (account.merit - account.early) * (level if j else 1.0)
        if goal.kind == BOUNDS and account.lower > 0:
            lead = min(LEAD * account.lower * due, showing)
        _expire(goal, account, due, 2 * (showing if j else top), scales.requests)
        visit.pressure = visit.asked = _pressure(account, due, visit.stiffness, lead)
        held = min(max(visit.pressure, -most), most)
        if held != visit.pressure and not (j and _sets_level(goal, account)):
            # One showing can take a small group to its limit, so it keeps a large group's debt.
            room = max(1.0, visit.stiffness / (2 * unit)) if j else 1.0
            _forgive(account, due, room * (held - account.integral) / visit.stiffness)
        price = guarded(goal, account, held, most) if guarding and j else held
        if price != held and abs(price) < most:  # the integral term follows what was charged
            visit.pressure = price
        visit.price = _price(price)


@step
def _tail(goal: Record, scales: Record) -> float:
    """How noisy the debts are. Under heavy tails it would cost utility to chase them."""
    return max(scales.tail, 1.0) if goal.gains == SCORE else 1.0


@step
def worth_of(goal: Record, scales: Record) -> float:
    """The gain for a unit of exposure. Debts are sums, so this is an arithmetic mean."""
    return math.exp(scales.typical) * _tail(goal, scales) if goal.gains == SCORE else 1.0


@step
def _haste(rate: float, scales: Record) -> float:
    """How many times too fast `rate` is. A price that outruns the records swings ever wider."""
    return DAMPING * rate * scales.delay


@inline
def _stiffness(
    goal: Record, account: Record, unit: float, haste: float, whole: float, showing: float
) -> float:
    """The pressure for a unit of debt."""
    part = owed = 0.0  # of the `whole` gain that has been handed out
    floored = account.integral < 0  # the sign tells which bound it last pressed on
    if goal.kind == BOUNDS and account.merit > 0:
        measure = min(max(account.gain / account.merit, account.lower), account.upper)
        if account.integral != 0:  # its own measure may be of a past that no longer counts
            measure = account.lower if floored else _stake(goal, account.upper)
        part = min(max(measure, 0.0) * account.merit / whole, 1e9)
        owed = account.lower * (account.merit - account.early)
    elif account.merit > 0:
        part = account.merit / max(goal.merit, account.merit)
        owed = account.lower * part * goal.gain
        part *= account.lower if floored else 1.0
    # The same debt is a greater part of what a small group is due.
    stiffness = unit * (1 + 0.2 / (SMALL + part))
    if haste > 1:  # few of the awaited records are a small group's own
        stiffness /= max(haste * part / (SMALL + part), 1.0)
    if part < MAJOR and owed > account.gain:  # owed half a showing and given none, it is shown
        lack = square(1 - account.gain / owed)
        stiffness += 4 * (lack * square(lack)) / (showing + part * haste / unit)
    return stiffness


@step
def _stake(goal: Record, ceiling: float) -> float:
    """What a ceiling decides: a high one on a share is a low floor for the rest."""
    return abs(min(ceiling, 1 - ceiling) if goal.merits == TOTAL else ceiling)


@step
def _sets_level(goal: Record, account: Record) -> bool:
    return goal.kind != BOUNDS and account.merit > MAJOR * goal.merit


@step
def _above_floor(account: Record, due: float) -> float:
    if account.lower == -np.inf:
        return np.inf
    return account.gain - account.waived_floor - account.lower * due


@step
def _above_ceiling(account: Record, due: float) -> float:
    if account.upper == np.inf:
        return -np.inf
    return account.gain - account.waived_ceiling - account.upper * due


@step
def _pressure(account: Record, due: float, stiffness: float, lead: float) -> float:
    """How far the integral term and the gain lie outside the account's bounds."""
    over = account.integral + stiffness * _above_ceiling(account, due)
    under = account.integral + stiffness * (_above_floor(account, due) - lead)
    return max(over, 0.0) + min(under, 0.0)


@inline
def _expire(goal: Record, account: Record, due: float, allowed: float, now: float) -> None:
    """Cap the credit above the `allowed` and let it fade, or a good year would excuse a bad one."""
    part = min((now - account.seen) / EXPIRY, 0.5)
    span = (due + account.early) * EXPIRY / (goal.requests + 1)
    floor, ceiling = _above_floor(account, due), _above_ceiling(account, due)
    if floor < np.inf:
        credit = max(floor - max(ceiling, 0.0) - allowed, 0.0)
        account.waived_floor += max(part * credit, credit - abs(account.lower) * span)
    if ceiling > -np.inf:
        credit = max(min(floor, 0.0) - ceiling - allowed, 0.0)
        account.waived_ceiling -= max(part * credit, credit - _stake(goal, account.upper) * span)


@step
def _forgive(account: Record, due: float, greatest: float) -> None:
    """Cut the distance from a bound to the `greatest`, which is negative for a floor."""
    debt = _above_ceiling(account, due) if greatest > 0 else _above_floor(account, due)
    if abs(debt) < np.inf and (debt - greatest) * greatest > 0:
        account.waived_floor += debt - greatest
        account.waived_ceiling += debt - greatest


@step
def _level(goal: Record, most: float, accounts: Array, visits: Array) -> float:
    """Take a step of Newton's method to the level at which the prices balance, as optimal ones do.

    Of many groups the visited ones are a sample, by their merit now, and the step is short.
    """
    if not (goal.gain > 0 and goal.merit > 0):
        return 0.0
    mean, sampled = min(goal.gain / goal.merit, 1 / TINY), 0.0
    for j in range(1, len(visits)):
        sampled += accounts[j].merit / goal.merit
    balance = slope = 0.0
    for j in range(1, len(visits)):
        account, visit = accounts[j], visits[j]
        pressure = _pressure(account, goal.level * mean * account.merit, visit.stiffness, 0.0)
        held = min(max(pressure, -most), most)
        price = _price(held)
        rise = 1.0 if abs(held) <= 1 else STEEPNESS * abs(price)
        if _sets_level(goal, account):  # it keeps its debt, which then counts in full
            price += rise * (pressure - held)
        weight = (account.merit if sampled > 0.9 else visit.merit) / goal.merit
        balance += weight * price * (account.lower if price < 0 else 1.0)
        slope += weight * rise * visit.stiffness * mean * account.merit
    if slope > 0 and abs(balance) < np.inf:
        moved = goal.level + max(square(square(min(sampled, 1.0))), 0.02) * balance / slope
        goal.level = min(max(moved, goal.level / 2, 1e-9), 2 * goal.level, 1e9)
    return goal.level * mean


@step
def _price(pressure: float) -> float:
    """Linear, then exponential: any gap between groups is crossed with a bounded debt."""
    if abs(pressure) <= 1:
        return pressure
    return math.copysign(math.exp(STEEPNESS * (abs(pressure) - 1)), pressure)


@step
def most_pressure(scales: Record, goals: Array) -> float:
    """The first goal's greatest useful pressure: enough to outbid any score, and the others."""
    most = scales.reach - scales.spread
    for f in range(len(goals)):  # a price on clicks must be high to lift an item that has few
        most += math.log(256.0 if goals[f].gains == SCORE else 4.0)
    return 1 + min(most, 50.0) / STEEPNESS


@step
def learn(goal: Record, scales: Record, most: float, accounts: Array, visits: Array) -> float:
    """Take in each visit's gain, and return the part of the goal's past to keep.

    If the large groups that are at their greatest prices still lose ground, they cannot be helped.
    The past then shrinks by more than they lost, so that such a time is soon forgotten.
    """
    gain = merit = lost = debt = 0.0
    for j in range(1, len(visits)):
        gain, merit = gain + visits[j].gain, merit + visits[j].merit
    goal.gain += gain
    integrating = INTEGRATING / max(_haste(INTEGRATING, scales), 1.0)
    slowed = False  # whether it is the guard that keeps them from gaining ground
    fitting = 1.0  # the part of the past that would bring them all within `most`
    for j in range(len(visits)):
        account, visit = accounts[j], visits[j]
        if goal.watch > 0 and goal.kind != BOUNDS:
            slowed |= is_sheltered(account) & (visit.asked > 0)
        push = visit.pressure - account.integral
        if abs(visit.pressure) <= most:
            account.integral += min(integrating * (scales.requests - account.seen), 0.1) * push
        elif j and _sets_level(goal, account) and merit > 0 and push != 0:
            due = gain * (visit.merit / merit)
            lost += visit.gain - due if push > 0 else account.lower * due - visit.gain
            debt += abs(push) / visit.stiffness
            fitting = min(fitting, (math.copysign(most, push) - account.integral) / push)
        # The integral term stops short, or an account at its limit would be left no past at all.
        account.integral = min(max(account.integral, 0.5 - most), most - 0.5)
        account.gain += visit.gain
    if _is_dwarfed(goal, gain, merit):
        return 0.0
    return min(max(0.5, 1 - 2 * lost / debt, fitting), 1.0) if debt > 0 and not slowed else 1.0


@step
def _is_dwarfed(goal: Record, gain: float, merit: float) -> bool:
    """Whether the past's scores have long been absurd beside the requests', as after a leak."""
    now, past = (merit, goal.merit) if goal.merits == SCORE else (gain, goal.gain)
    if now > 0 and SCORE in (goal.gains, goal.merits):
        goal.dwarfed = goal.dwarfed + 1 if past > HEAVIEST * now * (goal.requests + 1) else 0.0
    if goal.dwarfed < PATIENCE:
        return False
    goal.dwarfed = 0.0
    return True
