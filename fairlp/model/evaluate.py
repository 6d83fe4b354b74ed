"""How a policy fares against a goal: its groups' measures, their scale, and their shortfall.

Every result, check and message takes these figures from here. Given `pooled`, a function treats all
the lists as one, and its result has one row where it would have had one for each list.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fairlp.inputs import Lists, owners_of
from fairlp.model.goals import BOUNDS, COUNT, LEVEL, LOSS, RATIO, SCORE, SHOWN, TOTAL, Goal


class HasExposure(Protocol):
    """A policy, as far as it is measured."""

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        """Each candidate's expected part of the slots' `weights`."""


def merits(goal: Goal, lists: Lists, pooled: bool = False) -> np.ndarray:
    """The denominator of each measure, or 0 where a group has none: (lists, G)."""
    measures = goal.measures
    result = measures.merits(lists, pooled)
    # A group that can gain nothing is compared with no other. Its own sum already says so.
    if goal.kind != BOUNDS and measures.merit not in (SCORE, measures.gain):
        result *= measures.totals(lists, measures.gains(lists), pooled) > 0
    return result


def measure(goal: Goal, lists: Lists, exposure: np.ndarray, pooled: bool = False) -> np.ndarray:
    """Each group's measure under this `exposure`, NaN where it has none: (lists, G).

    The exposure must be that of the goal's own `Measures.slot_weights`.
    """
    gains = exposure * lists.scores if goal.measures.gain == SCORE else exposure
    denominators = merits(goal, lists, pooled)
    if goal.is_share and lists.slots.stop:  # under a cascade, the total varies with the policy
        each = lists.sums(exposure)
        denominators[:] = lists.by_traffic(each).sum() if pooled else each[:, None]
    return divide(goal.measures.totals(lists, gains, pooled), denominators)


def measure_policy(
    goal: Goal, lists: Lists, policy: HasExposure, pooled: bool = False
) -> np.ndarray:
    """`measure`, under a `policy`."""
    exposure = policy.exposure(goal.measures.slot_weights(lists.slots), lists)
    return measure(goal, lists, exposure, pooled)


def divide(top: Any, bottom: Any, otherwise: float = np.nan) -> np.ndarray:
    """The quotient where `bottom` is positive. So a group without merit has NaN for a measure."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.divide(top, bottom, out=np.full(np.shape(top), otherwise), where=bottom > 0)


def has_unit_scale(goal: Goal) -> bool:
    """Whether the goal's shortfall is that of a ratio or a share, and so at most 1."""
    return goal.kind == RATIO or (goal.measures.gain, goal.measures.merit) == (COUNT, TOTAL)


def scale(goal: Goal, lists: Lists, pooled: bool = False) -> np.ndarray:
    """The most that a measure could be in each list, which is the scale of its errors."""
    measures = goal.measures
    if has_unit_scale(goal):
        return np.ones(1 if pooled else lists.size)
    if measures.gain == LOSS:
        high = np.maximum.reduceat(lists.scores, lists.starts[:-1])
        low = 0 if lists.slots.stop else np.minimum.reduceat(lists.scores, lists.starts[:-1])
        most = (high - low) * lists.slots.position_weights.sum()
    else:
        rows = measures.matrix().take(measures.codes)
        item = owners_of(rows.first)
        exposure = lists.filled() if measures.gain == SHOWN else lists.total_exposure()
        owner = np.zeros(len(item), np.int64) if pooled else lists.owners()[item]
        gains = abs(rows.weight * measures.gains(lists)[item])
        most = np.zeros(1 if pooled else lists.size)
        np.fmax.at(most, owner, divide(gains, merits(goal, lists, pooled)[owner, rows.group]))
        most *= lists.by_traffic(exposure).sum() if pooled else exposure
    return np.where(most > 0, most, 1.0)


def shortfalls(goal: Goal, measures: np.ndarray) -> np.ndarray:
    """How far each of `measures`, of shape (..., G), is from the goal; 0 where it meets it."""
    if goal.is_objective:
        return np.zeros(measures.shape)
    if goal.kind == RATIO:
        top = np.fmax.reduce(measures, axis=-1, initial=0.0, keepdims=True)
        parts = np.divide(measures, top, out=np.ones(measures.shape), where=top > measures)
        return np.maximum(np.asarray(goal.ratio)[..., None] - parts, 0.0)
    over, under = measures - goal.upper, goal.lower - measures
    if goal.kind == LEVEL:
        return np.fmax(under + np.fmax.reduce(over, axis=-1, initial=-np.inf, keepdims=True), 0.0)
    return np.fmax(np.maximum(over, under), 0.0)


def relative_shortfalls(
    goal: Goal, measures: np.ndarray, scale: np.ndarray | float = 1.0
) -> np.ndarray:
    """`shortfalls` as parts of the bounds that they miss, so that a starved group reads 1.

    Where a bound is 0 up to rounding, or there is none, they are parts of the `scale`.
    """
    bounds: np.ndarray | float = 0.0
    if goal.kind == RATIO:
        bounds = np.asarray(goal.ratio)[..., None]
    elif goal.kind == BOUNDS and goal.measures.gain != LOSS:
        bounds = abs(np.where(measures < goal.lower, goal.lower, goal.upper))
    return shortfalls(goal, measures) / np.where(bounds > 1e-12 * scale, bounds, scale)


def violations(
    goals: Sequence[Goal],
    lists: Lists,
    policy: HasExposure,
    loss: np.ndarray | float,
    greedy: np.ndarray | float,
    *,
    pooled: bool = False,
    relative: bool = True,
) -> np.ndarray:
    """The worst shortfall of each goal in each list: (goals, lists).

    `loss` is what the policy gives up of each list's `greedy` utility. A shortfall is
    `relative` to its bound, or else to its `scale`, as a solver's rounding errors are.
    """
    worst = np.zeros((len(goals), 1 if pooled else lists.size))
    for at, goal in enumerate(goals):
        if goal.is_floor:
            short = np.maximum(-floor_margins(goal, lists, loss, greedy), 0.0)
            worst[at] = short.max(initial=0.0) if pooled else short
            continue
        if goal.measures.gain == LOSS:
            measures = np.reshape(loss, (-1, 1))
        else:
            measures = measure_policy(goal, lists, policy, pooled)
        most = scale(goal, lists, pooled)[:, None]
        if relative:
            missed = relative_shortfalls(goal, measures, most)
        else:
            missed = shortfalls(goal, measures) / most
        worst[at] = missed.max(axis=1, initial=0.0)
    return worst


def relative_loss(loss: Any, greedy: Any) -> np.ndarray:
    """A `loss` as a part of the `greedy` utility's absolute value; or as it is, where that is 0."""
    return np.maximum(loss, 0.0) / np.where(greedy, abs(greedy), 1.0)


def floor_margins(goal: Goal, lists: Lists, loss: Any, greedy: Any) -> np.ndarray:
    """How far above a floor on utility each list is, or each group of viewers.

    Margins are parts of the `greedy` utility, and are negative where the floor is missed.
    """
    if not goal.is_list_floor:
        loss, greedy = (goal.measures.totals(lists, each, True)[0] for each in (loss, greedy))
    return goal.upper * (greedy != 0) - relative_loss(loss, greedy)


def ratio(measures: np.ndarray) -> np.ndarray:
    """The least measure over the greatest along the last axis, skipping NaN; 1 if all are 0."""
    low = np.fmin.reduce(measures, axis=-1, initial=np.inf)
    high = np.fmax.reduce(measures, axis=-1, initial=0.0)
    return np.divide(low, high, out=np.ones(np.shape(high)), where=high > low)


def gini(totals: np.ndarray) -> float:
    """``Σ(2i − G − 1)·T_(i) / (G·ΣT)``, for G totals T in rising order; NaN if they are all 0."""
    count, total = len(totals), totals.sum()
    ranks = 2.0 * np.arange(count) + 1 - count
    return max(float(ranks @ np.sort(totals) / (count * total)), 0.0) if total > 0 else np.nan


def welfare(totals: np.ndarray, offset: float = 1.0, weights: np.ndarray | None = None) -> float:
    """The weighted mean of ``log(offset + T)`` over the groups' totals T; NaN if there are none."""
    with np.errstate(divide="ignore"):
        logs = np.log1p(totals / offset) + np.log(offset) if offset else np.log(totals)
    return float(np.average(logs, weights=weights)) if len(logs) else np.nan
