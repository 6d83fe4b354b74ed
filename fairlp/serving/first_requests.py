"""Clip a ranker's first requests in hindsight: when they came, nothing told what is usual.

Each function returns whether it found an absurd one. The state has so many `rows` in use.
"""

import numpy as np

from fairlp._kernels.kinds import COUNT, SCORE
from fairlp._kernels.online.scales import HEAVIEST, absurd
from fairlp._kernels.online.state import (
    CLIPPED,
    GAIN,
    HEAD,
    MERIT,
    RECENT,
    REQUESTS,
    SLOTS,
    STREAM,
    State,
)
from fairlp.serving.workers import Workers


def clip_lengths(state: State, rows: int, workers: Workers) -> bool:
    """Clip the merit of a request with an absurd number of candidates."""
    lengths = state.sizes[2]
    odd = lengths > (most := HEAVIEST * np.median(lengths))
    if not odd.any() or state.pooled[STREAM, REQUESTS] > RECENT:  # other requests may be as long
        return False
    state.scales["length"] = lengths[~odd].mean()
    if COUNT not in state.goals["merits"]:
        return False
    _hold(state, rows, workers, "merit", COUNT, lengths[~odd].sum() + most)
    _count(state, odd)
    return True


def clip_scores(state: State, rows: int, workers: Workers) -> bool:
    """Clip the gain and merit of a request with absurd scores."""
    scales = state.scales[0]
    sizes = state.sizes[: 1 + (SCORE in state.goals["gains"])]
    usual = np.median(sizes, axis=1, keepdims=True)
    scales["wildness"] = min(np.median(abs(np.log(sizes / usual)[-1])), 3.0)
    if not (odd := (sizes > usual * absurd(scales.wildness)).any(axis=0)).any():
        return False
    scored = state.pooled[STREAM, REQUESTS] - max(scales.requests - scales.samples, 0.0)
    most = (state.sizes[:2, ~odd].sum(axis=1) + HEAVIEST * usual[-1]) * max(scored / RECENT, 1.0)
    _hold(state, rows, workers, "merit", SCORE, most[0])
    _hold(state, rows, workers, "gain", SCORE, most[1])
    _count(state, odd)
    return True


def _hold(state: State, rows: int, workers: Workers, name: str, unit: int, most: float) -> None:
    """Hold every group's gain or merit to `most`, where it is in this `unit`."""
    accounts, column = state.accounts, GAIN if name == "gain" else MERIT
    groups = np.arange(HEAD + len(state.goals), rows)
    owners = accounts["goal"][groups]
    groups = groups[(owners >= 0) & (state.goals[f"{name}s"][owners] == unit)]
    for totals in (state.own, state.pooled, state.recent):
        totals[groups, column] = np.minimum(totals[groups, column], most)
    workers.clip(groups, column, most)
    accounts[name][groups] = np.minimum(accounts[name][groups], most)
    accounts["waived_floor"][groups] = accounts["waived_ceiling"][groups] = 0.0


def _count(state: State, odd: np.ndarray) -> None:
    for totals in (state.own, state.pooled, state.recent)[: 2 + (state.discount < 1)]:
        totals[SLOTS, CLIPPED] += odd.sum()
