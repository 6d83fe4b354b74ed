"""The commonest problem, solved without a basis: one ratio between two groups.

The group that leads the greedy ranking is held by one row, ``excess = ratio·m_lead − m_other ≤ 0``.
So the simplex shrinks to two rankings, one on either side of that row. The multiplier is the
slope between them, and the best ranking at that price replaces the one on its side.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import kernel, step
from fairlp._kernels.kinds import FAILED, SOLVED, VERIFIED

Array = np.ndarray


class Pair(NamedTuple):
    """One shortlisted list. Group 0 is ``u[:split]`` and group 1 the rest, by falling score."""

    u: Array
    split: int
    v: Array  # weights of the slots in use, falling
    top: float
    scale: float  # (u − top)·scale runs from −1 to 0
    by_score: bool  # whether an item's gain is its score, not 1


@kernel
def solve(
    edges: Array,
    items: Array,
    values: Array,
    totals: Array,
    ratio: float,
    by_score: bool,
    merit: int,
    v: Array,
    order: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """As `simplex.solve`, where `merit` picks a column of `totals`.

    A list that is infeasible, or unusual in any way, is marked FAILED and left to the simplex.
    """
    lists, k = len(edges), len(order)
    first, weights = np.empty(lists + 1, np.int64), np.empty(2 * lists)
    rankings = np.empty((2 * lists, k), np.int32)
    summary, multipliers = np.empty((6, lists)), np.empty((lists, 2))
    slot, shares = np.empty(k, np.int64), np.empty(k)
    found, worth = np.empty((3, k), np.int64), np.empty((3, 3))
    first[0] = used = 0
    for at in range(lists):
        begin, split, end = edges[at, 0], edges[at, 1], edges[at, 2]
        merit_0, merit_1 = totals[at, 0, merit], totals[at, 1, merit]
        first[at + 1] = used
        for row in range(6):
            summary[row, at] = FAILED * (row == 0)
        if edges[at, 3] > end or (begin < split < end and min(merit_0, merit_1) < 1e-100):
            continue
        top = max(values[begin], values[min(split, end - 1)])
        span = top - min(values[max(split - 1, begin)], values[end - 1])
        span = span if span > 1e-300 else abs(top) if span == 0 and abs(top) > 1e-300 else 1.0
        filled, reach = 0, 0.0
        for j in order:
            if j < end - begin:
                slot[filled], shares[filled] = j, v[j]
                filled, reach = filled + 1, reach + v[j]
        pair = Pair(values[begin:end], split - begin, shares[:filled], top, 1 / span, by_score)
        rates = (1 / merit_0, 1 / merit_1) if begin < split < end else (0.0, 0.0)
        over, under, part, greedy, bound, prices = _search(pair, rates, ratio, reach, found, worth)

        utility = part[0] * worth[over, 0] + part[1] * worth[under, 0]
        m_0 = (part[0] * worth[over, 1] + part[1] * worth[under, 1]) * rates[0]
        m_1 = (part[0] * worth[over, 2] + part[1] * worth[under, 2]) * rates[1]
        if not min(m_0, m_1) >= (ratio - VERIFIED) * max(m_0, m_1):
            continue
        summary[0, at], summary[1, at] = SOLVED, (greedy - utility) * span
        summary[2, at], summary[3, at] = top * reach + greedy * span, max(bound - utility, 0) * span
        summary[5, at] = ratio < 1 and abs(prices[0]) * max(m_0, m_1) <= 1e-9 * reach
        multipliers[at, 0], multipliers[at, 1] = prices[0] * span, prices[1] * span
        for side, which in enumerate((over, under)):
            if part[side] > 0:
                weights[used] = part[side]
                for j in range(filled, k):
                    rankings[used, j] = -1
                for j in range(filled):
                    rankings[used, slot[j]] = items[begin + found[which, j]]
                used += 1
        first[at + 1] = used
    return first, weights[:used], rankings[:used], summary, multipliers


@step
def _search(
    pair: Pair, rates: tuple[float, float], ratio: float, reach: float, found: Array, worth: Array
) -> tuple[np.int64, np.int64, tuple[float, float], float, float, tuple[float, float]]:
    """Two rows of `found` and their weights, the greedy utility, a bound, and the multipliers.

    The weights are NaN if no ranking meets the row.
    """
    over, under, spare = np.int64(0), np.int64(1), np.int64(2)
    _merge(pair, 1.0, 0.0, 0.0, found[over], worth[over])
    greedy = worth[over, 0]
    signs = (
        (ratio, -1.0) if worth[over, 1] * rates[0] > worth[over, 2] * rates[1] else (-1.0, ratio)
    )
    a, b = signs[0] * rates[0], signs[1] * rates[1]
    high = a * worth[over, 1] + b * worth[over, 2]
    if high <= 1e-14 * abs(a) * worth[over, 1]:
        return over, over, (1.0, 0.0), greedy, greedy, (0.0, 0.0)
    _merge(pair, 0.0, a, b, found[under], worth[under])
    low = a * worth[under, 1] + b * worth[under, 2]
    for _ in range(1000 if low < 0 else 0):
        price = max(worth[over, 0] - worth[under, 0], 0.0) / (high - low)
        # A surcharge above rounding settles ties the same way at any scale of the scores.
        charged = price * (1 + 1e-11)
        _merge(pair, 1.0, charged * a, charged * b, found[spare], worth[spare])
        excess = a * worth[spare, 1] + b * worth[spare, 2]
        rounding = 2e-14 * (reach + price * (abs(a) * worth[spare, 1] + abs(b) * worth[spare, 2]))
        if worth[spare, 0] - price * excess <= worth[over, 0] - price * high + rounding:
            bound = worth[spare, 0] - charged * excess + rounding
            part = -low / (high - low), high / (high - low)
            return over, under, part, greedy, bound, (price * signs[0], price * signs[1])
        if excess > 0:
            over, spare, high = spare, over, excess
        else:
            under, spare, low = spare, under, excess
    return over, under, (np.nan, np.nan), greedy, greedy, (0.0, 0.0)


@step
def _merge(pair: Pair, weight: float, a: float, b: float, ranking: Array, worth: Array) -> None:
    """The ranking with most ``weight·utility − a·gain_0 − b·gain_1``; its utility and two gains."""
    u, top, weight = pair.u, pair.top, weight * pair.scale
    slope_0, slope_1 = (a, b) if pair.by_score else (0.0, 0.0)
    offset_0, offset_1 = (0.0, 0.0) if pair.by_score else (a, b)
    # A group whose price outweighs its utility shows its worst items first.
    i, stop_0, stride_0 = (0, pair.split, 1) if weight >= slope_0 else (pair.split - 1, -1, -1)
    j, stop_1, stride_1 = (
        (pair.split, len(u), 1) if weight >= slope_1 else (len(u) - 1, pair.split - 1, -1)
    )
    utility = gain_0 = gain_1 = 0.0
    for slot in range(len(pair.v)):
        x, y = u[min(i, len(u) - 1)], u[min(j, len(u) - 1)]
        key_0 = weight * (x - top) - slope_0 * x - offset_0
        key_1 = weight * (y - top) - slope_1 * y - offset_1
        zero = (j == stop_1) | ((i != stop_0) & (key_0 >= key_1))
        ranking[slot] = j + (i - j) * zero
        score = u[ranking[slot]]
        gain = pair.v[slot] * (score if pair.by_score else 1.0)
        utility += (score - top) * pair.v[slot]
        gain_0, gain_1 = gain_0 + gain * zero, gain_1 + gain * (1 - zero)
        i, j = i + stride_0 * zero, j + stride_1 * (1 - zero)
    worth[0], worth[1], worth[2] = utility * pair.scale, gain_0, gain_1
