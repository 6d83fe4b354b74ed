"""Take in the requests that other workers have served.

For each other ranker, a merge takes these steps.

1. Find the *news*: the part of its totals that this ranker lacks (`workers.py`).
2. Add the news to the pooled totals, which is exact (`_add_news`).
3. Give the controller an equal share of the pooled past to repay (`_share_past`).

Last, a group that either side has forgotten is forgotten here. The *unshared* totals are the
reverse of the news: what this ranker has and the other lacks.

The column EARLY is the clock's reading when a group's bounds began to apply. Readings of different
clocks cannot be added, so during step 2 that column holds the time SINCE then instead.
"""

from collections.abc import Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.model import TOTAL
from fairlp.online.accounts import Accounts, Snapshot, labels_of
from fairlp.online.rate_limiter import WATCH
from fairlp.online.state import (
    CUT_GAIN,
    DISCOUNTED,
    EARLY,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    POOLED,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
    RankerState,
    bring_up_to_date,
    by_account,
    clocks,
    groups_of,
    is_blank,
)
from fairlp.online.workers import REMEMBERED, SUCCESSORS

SINCE = EARLY


def merge(accounts: Accounts, others: Sequence[Snapshot]) -> Accounts:
    """Enter the requests that `others` know of and `accounts` do not, and return the result."""
    # The best informed go first, so that a stale one cannot bring a forgotten group back.
    others = sorted(others, key=lambda other: -other.state.totals[STREAM, POOLED, REQUESTS])
    their_rows = [_rows_here(accounts, other) for other in others]
    accounts.keep()
    is_gone = np.zeros(len(accounts.labels), bool)
    for other, rows in zip(others, their_rows, strict=True):
        is_gone |= _merge_one(accounts, other, rows)
    accounts.worker.rejoin(accounts.own)
    return accounts.without(accounts.first + np.flatnonzero(is_gone[accounts.first :]))


def _rows_here(accounts: Accounts, other: Snapshot) -> np.ndarray:
    """The account here of each of the other's."""
    rows = np.arange(len(other.labels))
    for f in range(len(accounts.constraints)):
        labels = labels_of(other.labels, theirs := groups_of(other.state, f))
        rows[theirs] = accounts.resolve(f, labels, apart=labels)
    return rows


def _merge_one(accounts: Accounts, other: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Enter the other's news, and return whether either has forgotten each account."""
    state = accounts.state
    worker = accounts.worker
    ours = worker.team(accounts.own)
    theirs = other.team.moved(rows)
    bring_up_to_date(other.state)
    _swap_early_and_since(other.state)
    their_totals = np.zeros_like(state.totals)
    their_totals[rows] = other.state.totals
    pooled = state.totals[:, POOLED]
    their_pooled = their_totals[:, POOLED]
    news = ours.news_from(theirs, their_pooled)
    unshared = theirs.news_from(ours, pooled)
    # The union is either's totals and what that one lacks, so one exact answer gives the other.
    if news is None:
        if unshared is None:
            raise InputError(
                f"the ranker with {their_pooled[STREAM, REQUESTS]:,.0f} requests cannot be merged "
                "exactly, so nothing was merged. It shares a past with this one, but both have "
                f"restarted more than {SUCCESSORS} times since they last met, or one more than "
                f"{REMEMBERED} times. Delete its file if that is stale, or else go on from one of "
                "them."
            )
        news = their_pooled + unshared - pooled
    elif unshared is None:
        unshared = pooled + news - their_pooled
    is_gone = _forgotten(pooled, their_pooled, news) | _forgotten(their_pooled, pooled, unshared)
    worker.join(ours.joined(theirs), accounts.own)
    if news[STREAM, REQUESTS] > 0:
        bring_up_to_date(state)
        _swap_early_and_since(state)
        kept, added = _add_news(state, their_totals, news, unshared)
        state.accounts["is_active"][rows] |= other.state.accounts["is_active"]
        _swap_early_and_since(state)
        _share_past(accounts, kept, added)
        # The rate limiter acts if the other has had an outage, or is still missing a group.
        watch = state.goals["watch"]
        groups = slice(accounts.first, None)
        np.maximum(watch, other.state.goals["watch"], out=watch)
        watch[state.accounts["goal"][groups][news[groups, MERIT] <= 0]] = WATCH
    return is_gone


def _forgotten(totals: np.ndarray, others: np.ndarray, news: np.ndarray) -> np.ndarray:
    """The accounts that the owner of `totals` has forgotten.

    They are blank there, although `others` hold more of them than is `news`, beyond rounding. So
    that owner once had the rest.
    """
    return is_blank(totals) & (others - abs(news) > 1e-6 * others)[:, :CUT_GAIN].any(axis=1)


def _swap_early_and_since(state: RankerState) -> None:
    """Replace EARLY with ``SINCE = clock − EARLY``, in place. A second call changes it back.

    Both are 0 for an account whose bounds do not yet apply.
    """
    for totals in state.totals.swapaxes(0, 1)[POOLED:]:
        totals[:, EARLY] = state.accounts["is_active"] * (clocks(state, totals) - totals[:, EARLY])
        totals[SLOTS:].clip(0.0, out=totals[SLOTS:])  # Only rounding makes any total negative.


def _add_news(
    state: RankerState, theirs: np.ndarray, news: np.ndarray, unshared: np.ndarray
) -> tuple[float, np.ndarray]:
    """Add `news` to the totals. Returns the weight left to our past, and the news as weighted.

    A group's merged SINCE can be estimated from either side: its own SINCE, plus the requests that
    it lacks, but no more of those than the other's SINCE. An estimate may count time twice that
    both have already, so the lesser is used.

    Say that both knew a group for 70 requests. Then we served 30, and they served 20 and merged
    1,000 from a worker that never met it. Our SINCE is 100 and theirs is 90. The estimates are
    100 + min(1,020, 90) = 190 and 90 + min(30, 100) = 120, which is right.
    """
    pooled = state.totals[:, POOLED]
    recent = state.totals[:, DISCOUNTED]
    here = pooled[:, SINCE]
    there = theirs[:, POOLED, SINCE]
    ours_and_news = here + np.minimum(clocks(state, news), there)
    theirs_and_unshared = there + np.minimum(clocks(state, unshared), here)
    news[:, SINCE] = (np.minimum(ours_and_news, theirs_and_unshared) - here).clip(0.0)
    pooled += news
    if state.discount == 1:
        return 1.0, news
    # The news is taken to look like the other's recent past, and to have come at the same time as
    # the requests that only this ranker knew of.
    count = news[STREAM, REQUESTS]
    together = count + unshared[STREAM, REQUESTS]
    weight = _weight_of(state, together) * count / together
    added = weight * theirs[:, DISCOUNTED] / theirs[STREAM, DISCOUNTED, REQUESTS]
    left = max(_weight_of(state, pooled[STREAM, REQUESTS]) - weight, 0.0)
    kept = left / max(recent[STREAM, REQUESTS], 1.0)
    recent[:] = kept * recent + added
    return kept, added


def _weight_of(state: RankerState, requests: float) -> float:
    """The discounted count of the latest `requests`: ``Σ discount^t`` for t below their number."""
    return -np.expm1(requests * np.log(state.discount)) / (1 - state.discount)


def _share_past(accounts: Accounts, kept: float, added: np.ndarray) -> None:
    """Give the controller one share of the pooled past: `kept` times the old, plus the `added`.

    Workers that each repaid the whole backlog would overshoot, and oscillate.
    """
    state = accounts.state
    sharing = accounts.worker.count_running()
    groups = state.accounts[HEAD:]
    goals = state.goals
    for records, name, news in (
        (groups, "gain", added[HEAD:, GAIN]),
        (groups, "merit", added[HEAD:, MERIT]),
        (goals, "requests", added[STREAM, REQUESTS]),
        (goals, "exposure", added[SLOTS, EXPOSURE]),
    ):
        whole = np.maximum(kept * (records[name] + records[f"others_{name}"]) + news, 0.0)
        records[name] = whole / sharing
        records[f"others_{name}"] = whole - whole / sharing
    for name in ("waived_floor", "waived_ceiling"):
        groups[name] *= kept * accounts.sharing / sharing
    accounts.sharing = sharing
    totals = state.totals[:, DISCOUNTED]
    # The same part of the controller's clock is early as of the totals' clock.
    early_part = totals[:, EARLY] / np.maximum(clocks(state, totals), TINY)
    clock = np.where(goals["merits"] == TOTAL, goals["exposure"], goals["requests"])
    state.accounts["early"] = early_part * state.accounts["population"] * by_account(state, clock)
    bring_up_to_date(state)
