"""Take in the requests that other workers have served.

For each other ranker, a merge takes these steps.

1. Find the *news*: the part of its totals that this ranker lacks (`workers.py`).
2. Add the news to the pooled totals, which is exact (`_add_news`).
3. Let the controller answer for an equal share of the pooled past (`_share_past`).

Last, a group that either side has forgotten is forgotten here.
"""

from collections.abc import Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.model import TOTAL
from fairlp.online.accounts import Accounts, Snapshot, labels_of
from fairlp.online.controller import WATCH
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
    state, worker = accounts.state, accounts.worker
    ours, theirs = worker.team(accounts.own), other.team.moved(rows)
    bring_up_to_date(other.state)
    _flip_early(other.state)
    their_totals = np.zeros_like(state.totals)
    their_totals[rows] = other.state.totals
    pooled, their_pooled = state.totals[:, POOLED], their_totals[:, POOLED]
    news, unshared = ours.news_from(theirs, their_pooled), theirs.news_from(ours, pooled)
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
        _flip_early(state)
        kept, added = _add_news(state, their_totals, news, unshared)
        state.accounts["bound"][rows] |= other.state.accounts["bound"]
        _flip_early(state)
        _share_past(accounts, kept, added)
        # The rate limiter acts if the other has had an outage, or is still missing a group.
        watch, groups = state.goals["watch"], slice(accounts.first, None)
        np.maximum(watch, other.state.goals["watch"], out=watch)
        watch[state.accounts["goal"][groups][news[groups, MERIT] <= 0]] = WATCH
    return is_gone


def _forgotten(totals: np.ndarray, others: np.ndarray, news: np.ndarray) -> np.ndarray:
    """The accounts that `totals` lack, although not all that `others` have of them is `news`."""
    return is_blank(totals) & (others - abs(news) > 1e-6 * others)[:, :CUT_GAIN].any(axis=1)


def _flip_early(state: RankerState) -> None:
    """Turn the time before each account's bounds began into the time since, or back again.

    The time since is 0 where they have not begun, so it is what adds up between workers.
    """
    for totals in state.totals.swapaxes(0, 1)[POOLED:]:
        totals[:, EARLY] = state.accounts["bound"] * (clocks(state, totals) - totals[:, EARLY])
        totals[SLOTS:].clip(0.0, out=totals[SLOTS:])  # Only rounding makes any total negative.


def _add_news(
    state: RankerState, theirs: np.ndarray, news: np.ndarray, unshared: np.ndarray
) -> tuple[float, np.ndarray]:
    """Add `news` to the totals. Returns the weight left to our past, and the news as weighted.

    Our totals and `theirs` have the time since in the column EARLY. They lack the `unshared`.
    """
    pooled, recent = state.totals[:, POOLED], state.totals[:, DISCOUNTED]
    # What one side lacks is the latest of the other's requests, and it counts only as far back as
    # the other had known of the group.
    here, there = pooled[:, EARLY], theirs[:, POOLED, EARLY]
    ours_and_news = here + np.minimum(clocks(state, news), there)
    theirs_and_unshared = there + np.minimum(clocks(state, unshared), here)
    news[:, EARLY] = (np.minimum(ours_and_news, theirs_and_unshared) - here).clip(0.0)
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
    """Answer for one share of the pooled past. Workers that each repaid all would oscillate."""
    state, sharing = accounts.state, accounts.worker.count_running()
    groups, goals = state.accounts[HEAD:], state.goals
    for records, name, news in (
        (groups, "gain", added[HEAD:, GAIN]),
        (groups, "merit", added[HEAD:, MERIT]),
        (goals, "requests", added[STREAM, REQUESTS]),
        (goals, "exposure", added[SLOTS, EXPOSURE]),
    ):
        whole = np.maximum(kept * (records[name] + records[f"others_{name}"]) + news, 0.0)
        records[name], records[f"others_{name}"] = whole / sharing, whole - whole / sharing
    for name in ("waived_floor", "waived_ceiling"):
        groups[name] *= kept * accounts.sharing / sharing
    accounts.sharing, totals = sharing, state.totals[:, DISCOUNTED]
    early_part = totals[:, EARLY] / np.maximum(clocks(state, totals), TINY)
    clock = np.where(goals["merits"] == TOTAL, goals["exposure"], goals["requests"])
    state.accounts["early"] = early_part * state.accounts["size"] * by_account(state, clock)
    bring_up_to_date(state)
