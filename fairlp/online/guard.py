"""Bound the rate at which a backlog is repaid, so that repaying it shuts no group out.

The controller steers by totals, and after an outage it would hand one group everything until they
balanced. This guard looks only at the latest requests. It keeps virtual queues, and overrides the
controller as they grow long:

    account.deficit   what a group has had below its least rate or, if negative, above its greatest
    account.withheld  what a group that its price holds down has had below its usual rate
    goal.withheld     the same for all the items that no price lifts, together

A queue is measured in its own allowance. It acts from a length of 1, and in full at 2, where it
stops growing. docs/mathematics/across-requests.md has the formulas.
"""

import math

from fairlp._jit import Array, step
from fairlp.model import BOUNDS, COUNT, SCORE, TOTAL
from fairlp.online.state import TINY, Record

KEPT = 0.8  # the part of its usual rate that a group keeps while a backlog is repaid
GRACE = 25.0  # a queue's allowance is so many requests at that rate
LATENESS = 20.0  # and so many delays more where records come late, or the guard would oscillate
WINDOW = 20.0  # the requests over which rates are averaged
OVERRIDE = 0.25  # pressure beyond the limit, which outbids another group that is at the limit
SLACK = 0.25  # a share may always run over by what its ceiling gives in this part of a grace
SMALLEST = 0.3  # impressions in a grace; a group that is due less is left to the controller
WATCH = 300.0  # the requests for which a goal is watched after an outage, or after a queue acts

# A group's presence in a request is its number of candidates or, under a goal of scores, its part
# of their sum. It is back from an outage when its presence surges for a streak of requests.
USUAL = 100.0  # its usual presence is the mean over so many requests
SURGE = 2.0  # a surge is so many times that
STREAK = 10.0  # a streak has so many requests; after as many without a candidate, none is usual


@step
def is_guarded(goal: Record, accounts: Array) -> bool:
    """Equal measures are guarded only after an outage: they follow the scores at full speed."""
    return len(accounts) > 1 and (goal.kind == BOUNDS or goal.watch > 0 or accounts[1].lower < 1)


@step
def guarded(goal: Record, account: Record, pressure: float, most: float) -> float:
    """What the queues make of a `pressure` that lies within ±`most`."""
    withheld = account.withheld if pressure > 0 else goal.withheld
    if withheld > 1:
        pressure *= 2 - withheld
    if abs(account.deficit) > 1:
        target = -math.copysign(most + OVERRIDE, account.deficit)
        pressure += (abs(account.deficit) - 1) * (target - pressure)
    return pressure


@step
def is_sheltered(account: Record) -> bool:
    """Whether the group has lately been near its least rate, so that repaying had to wait."""
    return max(account.deficit, account.withheld) > 0.25


@step
def watch(goal: Record, scales: Record, accounts: Array, visits: Array) -> None:
    """Notice when a group is back from an outage."""
    # Credit against a ceiling takes three times as long as a watch to fade.
    goal.watch = max(goal.watch - (1 / 3 if goal.kind == BOUNDS else 1.0), 0.0)
    rate = 1 / min(scales.requests, USUAL)
    for j in range(1, len(visits)):
        account, presence = accounts[j], visits[j].presence
        if goal.kind == BOUNDS and account.upper >= 1:  # only a ceiling gives it credit to spend
            continue
        # Products stand for branches here, which many small groups would take at random.
        missed = scales.requests - account.seen - 1
        usual = account.presence * (missed < STREAK)
        account.streak = (account.streak + 1) * ((presence > SURGE * usual) & (missed == 0))
        account.presence = usual + rate * (presence - usual)
        if account.streak >= STREAK:
            goal.watch = WATCH


@step
def follow_ratio(goal: Record, scales: Record, top: float, accounts: Array, visits: Array) -> None:
    """Update the queues of a goal that compares groups. `top` is the best slot's weight.

    Rates are parts of a request's gain, so that no scale of scores, nor any outlier, upsets them.
    """
    gain = merit = lifted = 0.0
    for j in range(1, len(visits)):
        gain += visits[j].gain
        merit += visits[j].accrued
        lifted += visits[j].accrued if visits[j].asked < 0 else 0.0
    if not (gain > TINY and merit > TINY):
        return
    goal.cost += (min(merit / gain, 1 / TINY) - goal.cost) / (WINDOW if goal.cost else 1.0)
    impression, grace = top / max(scales.exposure, top), GRACE + LATENESS * scales.delay
    per_gain, per_merit = 1 / gain, 1 / max(gain * goal.cost, merit / WINDOW)
    if goal.gains == SCORE:  # what a request gains depends on which groups it shows
        per_gain, per_merit = goal.cost / merit, 1 / merit
    # Without a backlog, the groups that prices lift would be at the ratio, the rest at the level.
    ratio = accounts[1].lower
    level = merit / (ratio * lifted + max(merit - lifted, 0.0))
    rest_got = rest_due = rest_span = 0.0
    for j in range(1, len(visits)):
        account, visit = accounts[j], visits[j]
        got, equal = visit.gain * per_gain, visit.accrued * per_merit
        span = grace * _follow_rate(account, equal, scales.requests - account.seen)
        least = ratio * merit / (ratio * visit.accrued + (merit - visit.accrued))
        account.deficit = _under(account.deficit, got, least * equal, least * span, impression)
        if visit.asked > 0 and ratio < 1:
            due, span = level * equal, level * span
            account.withheld = _under(account.withheld, got, due, span, impression)
            rest_got, rest_due, rest_span = rest_got + got, rest_due + due, rest_span + span
        else:
            account.withheld = 0.0
        if max(account.deficit, account.withheld) > 1:
            goal.watch = WATCH
    goal.withheld = _under(goal.withheld, rest_got, rest_due, rest_span, impression)


@step
def follow_bounds(
    goal: Record, scales: Record, exposure: float, impression: float, accounts: Array, visits: Array
) -> None:
    """Update the queues of a goal with floors and ceilings.

    The request handed out this `exposure`, and an `impression` is the gain in the best slot.
    """
    shares, ceilings = goal.gains == COUNT and goal.merits == TOTAL, 0.0
    for j in range(1, len(visits) if goal.watch else 0):  # their sum counts only after an outage
        ceilings += accounts[j].upper if accounts[j].upper < math.inf else 0.0
    # A worker may be the only one that has candidates for a bound, and so serve it for all.
    workers = 1 + goal.others_requests / max(goal.requests, 1.0)
    grace, lifted_got, lifted_due = GRACE + LATENESS * scales.delay, 0.0, 0.0
    least_share = SMALLEST * impression / max(grace * scales.exposure, TINY) if shares else 0.0
    for j in range(1, len(visits)):
        account, got, merit = accounts[j], visits[j].gain, visits[j].accrued
        floor, ceiling = max(account.lower, 0.0), max(account.upper, 0.0)
        lifted = visits[j].asked < 0
        lifted_got += lifted * got
        lifted_due += lifted * workers * floor * merit
        if floor * account.size < least_share and ceiling >= 1:  # as most of many groups are
            account.deficit = 0.0
            continue
        span = grace * _follow_rate(account, merit, scales.requests - account.seen)
        if account.deficit >= 0:
            account.deficit = _under(account.deficit, got, floor * merit, floor * span, impression)
        if account.deficit <= 0 and shares and 0 < ceiling < 1:
            # A share above its ceiling takes from what that leaves to the others. After an outage
            # several groups may have credit, and for them it is what all the ceilings leave.
            slack = max(SLACK * ceiling * span, 3 * impression)
            allowed = ceiling * (account.merit - account.early) + account.waived_ceiling
            has_credit = allowed - account.gain > slack
            taken = max(ceilings, ceiling) if has_credit else ceiling
            left = ceiling * max(1 - taken, 0.0) / taken
            over = got - merit * (workers * ceiling + (1 - KEPT) * left)
            account.deficit = -_queue(-account.deficit, over, max(left * span, slack))
            if has_credit and account.deficit < -1 and not goal.watch:
                goal.watch = WATCH  # its scores have had an outage
        if visits[j].asked > 0 and ceiling < math.inf:
            due = ceiling * merit / workers
            account.withheld = _under(account.withheld, got, due, ceiling * span, impression)
        else:
            account.withheld = 0.0
    if shares and exposure > 0:
        due = max(1 - lifted_due / scales.exposure, 0.0) * exposure
        got = exposure - lifted_got
        goal.withheld = _under(goal.withheld, got, due, grace * due, impression)


@step
def _follow_rate(account: Record, amount: float, requests: float) -> float:
    """The running mean of what comes to an account a request, after `amount` in so many."""
    rate = account.rate + (amount - account.rate * requests) / max(requests, WINDOW)
    account.rate = max(rate, 0.0)
    return account.rate


@step
def _under(length: float, got: float, due: float, span: float, impression: float) -> float:
    """The queue of what a group lacks of the `KEPT` part of its due, which is `span` in a grace."""
    if span < SMALLEST * impression:
        return 0.0
    return _queue(length, KEPT * due - got, span + impression)


@step
def _queue(length: float, arrivals: float, allowance: float) -> float:
    if length == 0 and arrivals <= 0:
        return 0.0
    return min(max(length + arrivals / max(allowance, TINY), 0.0), 2.0)
