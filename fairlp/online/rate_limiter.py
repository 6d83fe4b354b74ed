"""The rate limiter, which keeps the repayment of a great backlog from shutting a group out.

An *outage* is a time in which a group has no candidates, or far fewer or worse ones than usual.
The controller steers by totals, so it would then hand that group everything until they balanced.
The rate limiter looks only at the latest requests. It keeps virtual queues, as in Lyapunov
optimisation, of what is lacking from the `KEPT` part of a rate:

    account.deficit     for a group, of the least rate that the ratio allows it
    goal.held_deficit   for all the groups that prices hold down, of their rate without a backlog

A queue's unit is its *allowance*: `GRACE` requests at that rate, and one impression. It starts to
override the signal at a length of 1. At 2 it does so in full, and grows no further.
"""

from fairlp._jit import Array, Record, inline, step
from fairlp.model import SCORE
from fairlp.online.state import TINY, compares

LARGE = 0.05  # A group is large from this share of all that is due.
KEPT = 0.82  # A group keeps this part of its usual rate while a backlog is repaid.
GRACE = 25.0  # A queue's allowance is this many requests at its rate.
LATENESS = 20.0  # Late records add this many delays to the grace, or the limiter would oscillate.
FILLING = 0.25  # A queue that is longer than this is taken to be filling, and not just noisy.
OVERRIDE = 0.25  # A signal this far past the limit outbids another group that is at the limit.
SMALLEST = 0.5  # A group that is due fewer impressions in a grace is too noisy to have a queue.
WATCH = 300.0  # An outage counts as recent for this many requests after a queue last acted.
USUAL = 100.0  # A group's usual presence is the mean over this many requests.
SURGE = 2.0  # A surge is this many times the usual presence.
STREAK = 10.0  # This many surges in a row end an outage.


@step
def keeps_backlog(goal: Record, account: Record) -> bool:
    """Whether a group is forgiven no backlog. A large one under a ratio sets the others' level."""
    return compares(goal) and account.merit > LARGE * goal.merit


@step
def is_rate_limited(goal: Record, accounts: Array) -> bool:
    """Below a ratio of 1 the limiter always runs. At 1, it runs only while ``goal.watch > 0``.

    A ratio of 1 has no slack, so each ordinary swing in the scores must be repaid at once. Every
    group's `lower` is the ratio.
    """
    return compares(goal) and len(accounts) > 1 and (goal.watch > 0 or accounts[1].lower < 1)


@step
def rate_limited(goal: Record, account: Record, signal: float, limit: float) -> float:
    """The `signal` under the queues. As each goes from 1 to 2, it moves the signal linearly.

    The goal's queue takes it to 0, and then the account's takes it to ``−limit − OVERRIDE``.
    """
    signal *= min(2 - goal.held_deficit, 1.0)
    return signal - max(account.deficit - 1, 0.0) * (signal + limit + OVERRIDE)


@inline
def watch_for_outage(
    goal: Record, scales: Record, merit: float, accounts: Array, visits: Array
) -> None:
    """Count `goal.watch` down, or set it to WATCH if a group is back from an outage.

    A group's *presence* is its merit in a request or, if that is a sum of scores, its share of the
    request's `merit`. It is back once that has been over SURGE times the usual for STREAK requests
    in a row. After STREAK requests without a candidate, its usual presence is 0.
    """
    goal.watch = max(goal.watch - 1, 0.0)
    rate = 1 / min(scales.requests, USUAL)
    unit = max(merit, TINY) if goal.merits == SCORE else 1.0
    for j in range(1, len(visits)):
        account, presence, elapsed = accounts[j], visits[j].merit / unit, visits[j].elapsed
        # Products stand for branches here, which many small groups would take at random.
        usual = account.presence * (elapsed <= STREAK)
        account.streak = (account.streak + 1) * ((presence > SURGE * usual) & (elapsed == 1))
        account.presence = usual + rate * (presence - usual)
        if account.streak >= STREAK:
            goal.watch = WATCH


@inline
def update_queues(
    goal: Record,
    scales: Record,
    top: float,
    gain: float,
    merit: float,
    accounts: Array,
    visits: Array,
) -> None:
    """Add a request to the queues.

    All rates are shares of its `gain`, so no scale of scores matters. A group is `due` its share of
    the request's `merit`, times the `_share_level`. Its `span` is its usual due over a grace.
    """
    impression = top / max(scales.exposure, top)
    grace = GRACE + LATENESS * scales.delay
    ratio, longest, has_large = accounts[1].lower, goal.held_deficit, False
    lifted = held_got = held_due = held_span = 0.0
    for j in range(1, len(visits)):
        account = accounts[j]
        visit = visits[j]
        got = visit.gain / gain
        due = visit.merit / merit
        span = grace * account.merit / max(goal.merit, merit)
        # A group gets the least if it alone is at the ratio. But after an outage, one that is ahead
        # may be used to the higher rate that it has when most of the merit is there with it.
        low = max(due, 1 - due) if goal.watch and visit.signal > 0 else due
        least = ratio * _share_level(ratio, low)
        account.deficit = _queue(account.deficit, got, least * due, least * span, impression)
        if visit.signal < 0:
            lifted += due
        elif visit.signal > 0 and ratio < 1:  # At a ratio of 1 their own queues ask as much.
            held_got += got
            held_due += due
            held_span += span
        longest = max(longest, account.deficit)
        has_large |= keeps_backlog(goal, account)
    # Only a large group keeps a great backlog. Among small ones, queues act now and then by chance.
    if has_large and longest > 1:
        goal.watch = WATCH
    # Without a backlog, the groups that prices lift would be at the ratio, the rest at the level.
    level = _share_level(ratio, lifted)
    goal.held_deficit = _queue(
        goal.held_deficit, held_got, level * held_due, level * held_span, impression
    )


@step
def _share_level(ratio: float, low: float) -> float:
    """The level at which shares sum to 1, if a share `low` of the merit gets `ratio` times it."""
    return 1 / (ratio * low + max(1 - low, 0.0))


@step
def _queue(length: float, got: float, due: float, span: float, impression: float) -> float:
    """Lindley's recursion, ``length + (KEPT·due − got)/allowance``, kept from 0 to 2."""
    if span < SMALLEST * impression:
        return 0.0
    return min(max(length + (KEPT * due - got) / max(span + impression, TINY), 0.0), 2.0)
