"""Take in the requests that other workers have served.

Another ranker's accounts are first carried over to this one's constraints, if an update has made
them differ (`updating.py`). Then a merge takes these steps.

1. Find the *news*: the part of its totals that this ranker lacks (`workers.py`).
2. Add the news to the pooled totals, which is exact, and to the discounted ones (`_add_recent`).
3. Give the controller an equal share of the pooled past to repay (`_share_past`).

The *unshared* totals are the reverse of the news: what this ranker has and the other lacks.

Last, a group that either side has forgotten is forgotten here. Totals that an update has dropped
look just like forgotten ones. So once there has been an update, a merge removes no group that this
ranker has, and only keeps out those that this ranker has forgotten.
"""

from collections.abc import Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.online.accounts import Accounts, Snapshot, labels_of
from fairlp.online.rate_limiter import WATCH
from fairlp.online.state import (
    CUT_GAIN,
    DISCOUNTED,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    POOLED,
    REQUESTS,
    SINCE,
    SLOTS,
    STREAM,
    RankerState,
    bring_up_to_date,
    groups_of,
    is_blank,
    past_clocks,
    swap_early_and_since,
)
from fairlp.online.updating import carry_over
from fairlp.online.workers import REMEMBERED, SUCCESSORS


def unlike(name: str, theirs: object, ours: object) -> InputError:
    """The error for a setting in which two rankers differ."""
    return InputError(
        f"rankers must have the same {name} to be merged, but one has {theirs!r:.200} and this "
        f"one {ours!r:.200}"
    )


def merge(accounts: Accounts, snapshots: Sequence[Snapshot]) -> Accounts:
    """Enter the requests that other rankers know of and `accounts` do not. Returns the result."""
    ours, scales, known, others = accounts.constraints, accounts.state.scales, accounts.kept, []
    scales["is_updated"] |= any(other.state.scales["is_updated"] for other in snapshots)
    for other in snapshots:
        if other.constraints.identity() == ours.identity():
            others.append(other)
        elif scales["is_updated"]:
            others.append(carry_over(other, ours))
        else:  # Without an update, a difference is more likely to be a file of another service.
            raise unlike("constraints", other.constraints, ours)
    # The best informed go first, so that a stale one cannot bring a forgotten group back.
    others.sort(key=lambda other: -other.state.totals[STREAM, POOLED, REQUESTS])
    their_rows = [_rows_here(accounts, other) for other in others]
    accounts.keep()
    is_gone = np.zeros(len(accounts.labels), bool)
    for other, rows in zip(others, their_rows, strict=True):
        is_gone |= _merge_one(accounts, other, rows, known)
    accounts.worker.rejoin(accounts.state)
    accounts.resample()
    return accounts.without(accounts.first + np.flatnonzero(is_gone[accounts.first :]))


def _rows_here(accounts: Accounts, other: Snapshot) -> np.ndarray:
    """The account here of each of the other's."""
    rows = np.arange(len(other.labels))
    for f in range(len(accounts.directories)):
        labels = labels_of(other.labels, theirs := groups_of(other.state, f))
        rows[theirs] = accounts.resolve(f, labels, apart=labels)
    return rows


def _merge_one(accounts: Accounts, other: Snapshot, rows: np.ndarray, known: int) -> np.ndarray:
    """Enter the other's news, and return whether each account is to be forgotten.

    This ranker had the first `known` accounts before the merge.
    """
    state = accounts.state
    worker = accounts.worker
    ours = worker.team(state)
    theirs = other.team.moved(rows)
    bring_up_to_date(other.state)
    bring_up_to_date(state)
    swap_early_and_since(other.state)
    swap_early_and_since(state)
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
    is_gone = _forgotten(pooled, their_pooled, news)
    if state.scales["is_updated"]:
        is_gone[:known] = False
    else:
        is_gone |= _forgotten(their_pooled, pooled, unshared)
    worker.join(ours.joined(theirs), state)
    pooled += news
    state.accounts["is_active"][rows] |= other.state.accounts["is_active"]
    if news.any():
        _share_past(accounts, *_add_recent(state, their_totals, news, unshared))
        # The rate limiter acts if the other has had an outage, or is still missing a group.
        watch = state.goals["watch"]
        groups = slice(accounts.first, None)
        np.maximum(watch, other.state.goals["watch"], out=watch)
        watch[state.accounts["goal"][groups][news[groups, MERIT] <= 0]] = WATCH
    swap_early_and_since(state)
    return is_gone


def _forgotten(totals: np.ndarray, others: np.ndarray, news: np.ndarray) -> np.ndarray:
    """The accounts that the owner of `totals` has forgotten.

    They are blank there, although `others` hold more of them than is `news`, beyond rounding. So
    that owner once had the rest.
    """
    return is_blank(totals) & (others - abs(news) > 1e-6 * others)[:, :CUT_GAIN].any(axis=1)


def _add_recent(
    state: RankerState, theirs: np.ndarray, news: np.ndarray, unshared: np.ndarray
) -> tuple[float, np.ndarray]:
    """Add `news` to the discounted totals. Returns the weight left to our past, and its part."""
    pooled = state.totals[:, POOLED]
    recent = state.totals[:, DISCOUNTED]
    if state.discount == 1:
        return 1.0, news
    # The news is taken to look like the other's recent past, and to have come at the same time as
    # the requests that only this ranker knew of.
    count = news[STREAM, REQUESTS]
    together = count + unshared[STREAM, REQUESTS]
    weight = _weight_of(state, together) * count / max(together, 1.0)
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
    early = past_clocks(state) - state.totals[:, DISCOUNTED, SINCE] / sharing
    state.accounts["early"] = early.clip(0.0) * state.accounts["population"]
    bring_up_to_date(state)
