"""Clip a ranker's first requests in hindsight: when they came, nothing told what is usual."""

from typing import NamedTuple

import numpy as np

from fairlp.model import COUNT, SCORE
from fairlp.online.scales import HEAVIEST, absurd
from fairlp.online.state import (
    CLIPPED,
    CUT_GAIN,
    CUT_MERIT,
    GAIN,
    HEAD,
    MERIT,
    RECENT,
    REQUESTS,
    SLOTS,
    STREAM,
    State,
)
from fairlp.online.workers import Workers


class Limit(NamedTuple):
    """The `most` that a group may have of gain or merit, where that is in this `unit`."""

    name: str
    unit: int
    most: float


class Clipping(NamedTuple):
    """What some absurd `requests` call for."""

    limits: list[Limit]
    requests: int


def absurd_lengths(state: State) -> Clipping | None:
    """Take the usual number of candidates, and find the requests that had absurdly many."""
    lengths = state.sizes[2]
    odd = lengths > (most := HEAVIEST * np.median(lengths))
    if not odd.any() or state.pooled[STREAM, REQUESTS] > RECENT:  # other requests may be as long
        return None
    state.scales["length"] = lengths[~odd].mean()
    if COUNT not in state.goals["merits"]:
        return None
    return Clipping([Limit("merit", COUNT, lengths[~odd].sum() + most)], odd.sum())


def absurd_scores(state: State) -> Clipping | None:
    """Take how much the sizes of requests vary, and find those that had absurd scores."""
    scales = state.scales[0]
    sizes = state.sizes[: 1 + (SCORE in state.goals["gains"])]
    usual = np.median(sizes, axis=1, keepdims=True)
    scales["wildness"] = min(np.median(abs(np.log(sizes / usual)[-1])), 3.0)
    if not (odd := (sizes > usual * absurd(scales.wildness)).any(axis=0)).any():
        return None
    scored = state.pooled[STREAM, REQUESTS] - max(scales.requests - scales.samples, 0.0)
    most = (state.sizes[:2, ~odd].sum(axis=1) + HEAVIEST * usual[-1]) * max(scored / RECENT, 1.0)
    return Clipping([Limit("merit", SCORE, most[0]), Limit("gain", SCORE, most[1])], odd.sum())


def clip(state: State, rows: int, workers: Workers, clipping: Clipping) -> None:
    """Hold the groups to the limits. The state has so many `rows` in use."""
    for limit in clipping.limits:
        _hold(state, rows, workers, limit)
    for totals in _all_totals(state):
        totals[SLOTS, CLIPPED] += clipping.requests


def _all_totals(state: State) -> list[np.ndarray]:
    return [totals for totals in (state.own, state.pooled, state.recent) if totals.size]


def _hold(state: State, rows: int, workers: Workers, limit: Limit) -> None:
    accounts, name = state.accounts, limit.name
    column, cut = (GAIN, CUT_GAIN) if name == "gain" else (MERIT, CUT_MERIT)
    groups = np.arange(HEAD + len(state.goals), rows)
    owners = accounts["goal"][groups]
    groups = groups[(owners >= 0) & (state.goals[f"{name}s"][owners] == limit.unit)]

    def hold(totals: np.ndarray, numbers: np.ndarray) -> None:
        over = np.isin(numbers, groups) & (totals[:, column] > limit.most)
        totals[over, cut] += totals[over, column] - limit.most
        totals[over, column] = limit.most

    for totals in _all_totals(state):
        hold(totals, np.arange(len(totals)))
    workers.change(hold)
    accounts[name][groups] = np.minimum(accounts[name][groups], limit.most)
    accounts["waived_floor"][groups] = accounts["waived_ceiling"][groups] = 0.0
