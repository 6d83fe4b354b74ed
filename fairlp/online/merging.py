"""Take in the requests that other workers have served."""

from collections.abc import Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.model import TOTAL
from fairlp.online.accounts import PAST, Accounts, Snapshot, bring_up_to_date, clocks
from fairlp.online.guard import WATCH
from fairlp.online.state import (
    COLUMNS,
    CUT_GAIN,
    EARLY,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
)
from fairlp.online.stored import GOAL_FIELDS
from fairlp.online.workers import REMEMBERED, SUCCESSORS, Team

SILENCE = 1000  # a worker counts as stopped once this one has served so many without news of it

_STEERING = (*PAST, "deficit", "withheld", "rate", "presence", "seen")


def merge(accounts: Accounts, others: Sequence[Snapshot]) -> None:
    """Enter the requests that `others` know of and `accounts` do not."""
    # The best informed go first, so that stale ones have the least to add.
    others = sorted(others, key=lambda other: -other.state.pooled[STREAM, REQUESTS])
    places = [_places(accounts, other) for other in others]
    opened, rows = accounts.kept, len(accounts.labels)
    accounts.keep()
    gone = np.zeros(rows, bool)
    for other, own in zip(others, places, strict=True):
        gone |= _merge_one(accounts, other, own)
    state, workers = accounts.state, accounts.workers
    workers.join(workers.team(state.own[:rows]).pruned(), state.own)
    gone[opened:] |= ~state.pooled[opened:rows].any(axis=1)
    gone[: accounts.first] = False
    accounts.forget(np.flatnonzero(gone & (state.accounts["goal"][:rows] >= 0)))


def _places(accounts: Accounts, other: Snapshot) -> np.ndarray:
    """The account here of each of the other's."""
    places, first = np.arange(len(other.labels)), accounts.first
    for f in range(len(accounts.constraints)):
        rows = first + np.flatnonzero(other.state.accounts["goal"][first:] == f)
        labels = list(map(other.labels.__getitem__, rows.tolist()))
        places[rows] = accounts.resolve(f, labels, apart=labels)
    return places


def _merge_one(accounts: Accounts, other: Snapshot, places: np.ndarray) -> np.ndarray:
    """Enter the other's news, and return whether either has forgotten each account."""
    state, workers, rows = accounts.state, accounts.workers, len(accounts.labels)
    mine, theirs = workers.team(state.own[:rows]), other.team.moved(places)
    pooled, their_pooled = state.pooled[:rows], np.zeros((rows, COLUMNS))
    their_pooled[places] = other.state.pooled
    news, unshared = mine.lacks(theirs, their_pooled), theirs.lacks(mine, pooled)
    gone = np.zeros(rows, bool)
    if news is not None:
        gone |= _forgotten(pooled, their_pooled, news)
    if unshared is not None:
        gone |= _forgotten(their_pooled, pooled, unshared)
    # The union is either's totals and what that one lacks, so one exact answer gives the other.
    if news is None and unshared is not None:
        news = their_pooled + unshared - pooled
    if news is None:
        raise InputError(
            f"the ranker with {their_pooled[STREAM, REQUESTS]:,.0f} requests cannot be merged "
            "exactly, so nothing was merged. It shares a past with this one, but both have "
            f"restarted more than {SUCCESSORS} times since they last met, or one more than "
            f"{REMEMBERED} times. Delete its file if that is stale, or else go on from one of them."
        )
    if unshared is None:
        unshared = pooled + news - their_pooled
    workers.join(mine.joined(theirs), state.own)
    if news[STREAM, REQUESTS] > 0:
        kept, weighed = _enter(accounts, other, places, news, unshared)
        _share(accounts, _running(accounts, mine, theirs), kept, weighed)
        _watch(accounts, other, news)
    return gone


def _watch(accounts: Accounts, other: Snapshot, news: np.ndarray) -> None:
    """Guard the goals under which the other has had an outage, or is still missing a group."""
    goals, groups = accounts.state.goals, slice(accounts.first, len(news))
    owners = accounts.state.accounts["goal"][groups]
    goals["watch"] = np.maximum(goals["watch"], other.state.goals["watch"])
    goals["watch"][owners[(owners >= 0) & (news[groups, MERIT] <= 0)]] = WATCH


def _forgotten(totals: np.ndarray, others: np.ndarray, news: np.ndarray) -> np.ndarray:
    """The accounts that `totals` lack, although not all that `others` have of them is news."""
    known = (others - abs(news) > 1e-6 * others)[:, :CUT_GAIN]
    return ~totals.any(axis=1) & known.any(axis=1)


def _enter(
    accounts: Accounts, other: Snapshot, places: np.ndarray, news: np.ndarray, unshared: np.ndarray
) -> tuple[float, np.ndarray]:
    """Add `news` to the totals. Returns what is left of the past to steer by, and what is added."""
    state, rows = accounts.state, len(accounts.labels)
    bring_up_to_date(state, rows)
    bring_up_to_date(other.state, len(places))
    their_pooled, their_recent = _align_starts(accounts, other, places)
    news[:, EARLY] = _early_news(accounts, their_pooled, news, unshared)
    served, kept, weighed = state.pooled[STREAM, REQUESTS], 1.0, news
    if state.discount < 1:
        theirs, apart = their_pooled[STREAM, REQUESTS], unshared[STREAM, REQUESTS]
        kept, weighed = _discounted(state.discount, news, their_recent, served, theirs, apart)
        state.recent[:rows] = kept * state.recent[:rows] + weighed
    state.pooled[:rows] += news
    for totals in (state.pooled, state.recent):
        np.maximum(totals[SLOTS:], 0.0, out=totals[SLOTS:])  # but for rounding, they already are
    if served:
        return kept, weighed
    _take_over(accounts, other, places)
    return 1.0, np.zeros_like(news)


def _align_starts(
    accounts: Accounts, other: Snapshot, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The other's pooled and recent totals, in this ranker's rows.

    Where only one of the two has had a group's first candidate, all the other's past is early.
    """
    state, rows = accounts.state, len(accounts.labels)
    here, there = state.accounts["bound"][:rows] > 0, np.zeros(rows, bool)
    there[places] = other.state.accounts["bound"] > 0
    pooled, recent = np.zeros_like(state.pooled[:rows]), np.zeros_like(state.recent[:rows])
    pooled[places], recent[places] = other.state.pooled, other.state.recent
    for totals, unmet in (
        (state.pooled[:rows], there & ~here),
        (state.recent[:rows], there & ~here),
        (pooled, here & ~there),
        (recent, here & ~there),
    ):
        if totals.size:
            totals[unmet, EARLY] = clocks(state, totals)[unmet]
    state.accounts["bound"][:rows] = here | there
    return pooled, recent


def _early_news(
    accounts: Accounts, theirs: np.ndarray, news: np.ndarray, unshared: np.ndarray
) -> np.ndarray:
    """How much of the `news` was served before its workers knew of each group.

    What either side lacks is the latest of the other's requests, so it reaches back past a
    group's first candidate only if it is longer than the time since.
    """
    state = accounts.state
    pooled, added = state.pooled[: len(news)], clocks(state, news)
    here, there = (clocks(state, totals) - totals[:, EARLY] for totals in (pooled, theirs))
    since = np.minimum(
        here + np.minimum(added, there), there + np.minimum(clocks(state, unshared), here)
    )
    early = added - np.maximum(since - here, 0.0)
    return np.where((state.accounts["bound"][: len(news)] > 0) & (early > 1e-9 * added), early, 0.0)


def _discounted(
    discount: float,
    news: np.ndarray,
    their_recent: np.ndarray,
    mine: float,
    theirs: float,
    unshared: float,
) -> tuple[float, np.ndarray]:
    """What is left of the discounted totals here, and what the news adds to them.

    The news is taken to be the latest of `theirs` requests, and to have come between the
    `unshared` ones of `mine`.
    """

    def weight(requests: float) -> float:
        return -np.expm1(requests * np.log(discount)) / (1 - discount)

    count = news[STREAM, REQUESTS]
    added = weight(count + unshared) * count / (count + unshared)
    # The more of their memory is news, the more it looks like that, and the less like its mean.
    latest = weight(count) / weight(theirs)
    each = latest * their_recent / weight(theirs) + (1 - latest) * news / count
    return max(weight(mine + count) - added, 0.0) / weight(mine) if mine else 0.0, added * each


def _take_over(accounts: Accounts, other: Snapshot, places: np.ndarray) -> None:
    """Steer as the other does. Prices that `fit` has set stay."""
    state, fitted = accounts.state, accounts.state.scales["samples"][0] > 0
    now = other.state.scales["requests"][0]
    state.accounts["seen"] = state.accounts["dated"] = state.scales["requests"] = now
    for name in _STEERING + (() if fitted else ("integral",)):
        state.accounts[name][places] = other.state.accounts[name]
    state.goals[GOAL_FIELDS], accounts.sharing = other.state.goals[GOAL_FIELDS], other.sharing
    if not fitted:
        state.scales[:], state.sizes[:] = other.state.scales, other.state.sizes


def _running(accounts: Accounts, mine: Team, theirs: Team) -> int:
    """How many workers are serving beside this one, with it."""
    workers, served = accounts.workers, accounts.state.own[STREAM, REQUESTS]
    for name, worker in theirs.workers.items():
        known = mine.workers.get(name)
        if worker.last > workers.began and (not known or worker.requests > known.requests):
            workers.heard[name] = served
    workers.heard = {
        name: at
        for name, at in workers.heard.items()
        if served - at < SILENCE and workers.others.is_active(name)
    }
    return 1 + len(workers.heard)


def _share(accounts: Accounts, sharing: int, kept: float, news: np.ndarray) -> None:
    """Answer for a part of the pooled past: if each repaid it all, they would swing ever wider."""
    rows = len(accounts.labels)
    records, goals = accounts.state.accounts[HEAD:rows], accounts.state.goals
    for table, name, added in (
        (records, "gain", news[HEAD:, GAIN]),
        (records, "merit", news[HEAD:, MERIT]),
        (goals, "requests", news[STREAM, REQUESTS]),
        (goals, "exposure", news[SLOTS, EXPOSURE]),
    ):
        whole = np.maximum(kept * (table[name] + table[f"others_{name}"]) + added, 0.0)
        table[name], table[f"others_{name}"] = whole / sharing, whole - whole / sharing
    for name in ("waived_floor", "waived_ceiling"):
        records[name] *= kept * accounts.sharing / sharing
    state = accounts.state
    totals = (state.recent if state.discount < 1 else state.pooled)[:rows]
    early = totals[:, EARLY] / np.maximum(clocks(state, totals), TINY)
    clock = np.where(goals["merits"] == TOTAL, goals["exposure"], goals["requests"])
    records["early"] = early[HEAD:] * records["size"] * np.append(clock, 0.0)[records["goal"]]
    accounts.sharing = sharing
    bring_up_to_date(accounts.state, rows)
