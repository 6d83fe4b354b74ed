"""Take in the requests that other workers have served."""

from collections.abc import Sequence

import numpy as np

from fairlp._kernels.online.state import EXPOSURE, GAIN, HEAD, MERIT, REQUESTS, SLOTS, STREAM
from fairlp.serving.accounts import Accounts, Snapshot, bring_up_to_date
from fairlp.serving.workers import Team

SILENCE = 1000  # a worker counts as stopped once this one has served so many without news of it

_STEERING = "gain", "merit", "others_gain", "others_merit", "waived_floor", "waived_ceiling"


def merge(accounts: Accounts, others: Sequence[Snapshot]) -> None:
    """Enter the requests that `others` know of and `accounts` do not. An error changes nothing."""
    try:
        places = [_places(accounts, other) for other in others]
    except BaseException:
        accounts.undo()
        raise
    opened = np.arange(accounts.kept, len(accounts.labels))
    accounts.keep()
    for other, own in zip(others, places, strict=True):
        _merge_one(accounts, other, own)
    # Without news of them, groups that this worker has forgotten stay forgotten.
    accounts.forget(opened[~accounts.state.pooled[opened].any(axis=1)])


def _places(accounts: Accounts, other: Snapshot) -> np.ndarray:
    """The account here of each of the other's."""
    places, first = np.arange(len(other.labels)), HEAD + len(accounts.constraints)
    for f in range(len(accounts.constraints)):
        rows = first + np.flatnonzero(other.state.accounts["goal"][first:] == f)
        places[rows] = accounts.resolve(f, list(map(other.labels.__getitem__, rows.tolist())))
    return places


def _merge_one(accounts: Accounts, other: Snapshot, places: np.ndarray) -> None:
    state, workers, rows = accounts.state, accounts.workers, len(accounts.labels)
    mine, theirs = workers.team(state.own[:rows]), other.team.moved(places)
    pooled, their_pooled = state.pooled[:rows], np.zeros((rows, 3))
    their_pooled[places] = other.state.pooled
    news, estimated = mine.lacks(theirs, their_pooled)
    unshared, their_estimated = theirs.lacks(mine, pooled)
    # The union is also their totals and what they lack, which may be known better.
    turned = their_pooled + unshared - pooled
    if (turned[STREAM, REQUESTS], -their_estimated) > (news[STREAM, REQUESTS], -estimated):
        news = turned
    workers.join(mine.joined(theirs))
    if not news[STREAM, REQUESTS] > 0:
        return
    bring_up_to_date(state, rows)
    bring_up_to_date(other.state, len(places))
    recent = np.zeros((rows, 3))
    recent[places] = other.state.recent
    kept, weighed = _discounted(state.discount, news, unshared, pooled, their_pooled, recent)
    if state.discount < 1:
        state.recent[:rows] = kept * state.recent[:rows] + weighed
    if not pooled[STREAM, REQUESTS]:
        _take_over(accounts, other, places)
        weighed, kept = np.zeros_like(news), 1.0
    pooled += news
    for totals in (pooled, state.recent):
        np.maximum(totals[SLOTS:], 0.0, out=totals[SLOTS:])  # but for rounding, they already are
    _share(accounts, _running(accounts, mine, theirs), kept, weighed)


def _discounted(
    discount: float,
    news: np.ndarray,
    unshared: np.ndarray,
    pooled: np.ndarray,
    their_pooled: np.ndarray,
    their_recent: np.ndarray,
) -> tuple[float, np.ndarray]:
    """What is left of the discounted totals here, and what the news adds to them.

    The news is taken to be the other's latest requests, and to have come between this worker's
    `unshared` ones.
    """
    if discount == 1:
        return 1.0, news

    def weight(requests: float) -> float:
        return -np.expm1(requests * np.log(discount)) / (1 - discount)

    count, mine, theirs = (totals[STREAM, REQUESTS] for totals in (news, pooled, their_pooled))
    both = count + unshared[STREAM, REQUESTS]
    added = weight(both) * count / both
    # The more of their memory is news, the more it looks like that, and the less like its mean.
    latest = weight(count) / weight(theirs)
    each = latest * their_recent / weight(theirs) + (1 - latest) * news / count
    return max(weight(mine + count) - added, 0.0) / weight(mine) if mine else 0.0, added * each


def _take_over(accounts: Accounts, other: Snapshot, places: np.ndarray) -> None:
    """Steer as the other does. Prices that `fit` has set stay."""
    state, fitted = accounts.state, accounts.state.scales["samples"][0] > 0
    now = other.state.scales["requests"][0]
    state.accounts["seen"] = state.accounts["dated"] = state.scales["requests"] = now
    for name in (*_STEERING, "seen") + (() if fitted else ("integral",)):
        state.accounts[name][places] = other.state.accounts[name]
    state.goals[:], accounts.sharing = other.state.goals, other.sharing
    if not fitted:
        state.scales[:], state.sizes[:] = other.state.scales, other.state.sizes


def _running(accounts: Accounts, mine: Team, theirs: Team) -> int:
    """How many workers are serving beside this one, with it."""
    workers, served = accounts.workers, accounts.state.own[STREAM, REQUESTS]
    for name, worker in theirs.workers.items():
        known = mine.workers.get(name)
        if worker.last > workers.own.born and (not known or worker.requests > known.requests):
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
    accounts.sharing = sharing
    bring_up_to_date(accounts.state, rows)
