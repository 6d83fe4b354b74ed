"""Follow the scale of the scores, and clip those that are absurd beside it.

Prices are in units of the scores' spread, so that no setting depends on their scale. Where scores
are gain or merit, one leaked timestamp would outweigh all other requests for good. So the
controller counts an outlier as a smaller one, which statisticians call winsorising. A request's
*size* is the sum of its scores, or its greedy utility where scores are gain. Where merit counts
candidates, an absurdly long list is clipped likewise. All the constants are tuned.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, Record, step
from fairlp.model import COUNT, SCORE
from fairlp.online.state import (
    CLIPPED,
    CUT_GAIN,
    CUT_MERIT,
    POOLED,
    RECENT,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
    RankerState,
    bring_up_to_date,
    groups_of,
)
from fairlp.online.workers import Worker

MEMORY = 200.0  # The scales are running means over this many requests.
LONG_MEMORY = 2000.0  # Means that rare, large requests decide need this many.
OUTLIER_FACTOR = 100.0  # A request that is clipped counts as this many usual ones.
MAX_WIDENING = 50.0  # Under heavy tails, a request must be up to this much larger to be clipped.


class RequestSize(NamedTuple):
    """What `measure_request` finds."""

    total: float  # of the scores
    greedy: float  # the greedy ranking's utility
    last: float  # the least score that it shows
    clipped: int  # the number of scores, or 1 if only the length was clipped


@step
def measure_request(
    state: RankerState, scales: Record, scores: Array, greedy: Array, exposure: Array, out: Array
) -> RequestSize:
    """Update `scales`, and write the clipped scores to `out` if any goal reads them.

    The slots of the `greedy` ranking get this `exposure`.
    """
    utility = handed_out = total = 0.0
    top = below = -np.inf  # The ranking's scores run from `top` to `last`, and `below` is the next.
    last = lowest = np.inf
    for j in range(len(greedy)):
        score = scores[greedy[j]]
        utility += score * exposure[j]
        handed_out += exposure[j]
        top = max(top, score)
        last = min(last, score)
    clipped = 0
    for score in scores:  # Unlike `min` and `max`, these conditionals compile without branches.
        total += score
        lowest = score if score < lowest else lowest
        under = score if score < last else -np.inf
        below = under if under > below else below
    runner_up = below if below > -np.inf else last
    score_gains = score_merits = count_merits = False
    for goal in state.goals:
        score_gains |= goal.gains == SCORE
        score_merits |= goal.merits == SCORE
        count_merits |= goal.merits == COUNT
    if handed_out > 0:
        # The reach is the most that a price must outbid. To hold a group's clicks back, that is a
        # whole score, and not only a difference between two.
        reach = top if score_gains else top - lowest
        _follow_scores(scales, top - runner_up, utility / handed_out, reach, handed_out)
    if score_gains or score_merits:
        sizes, size = (state.sizes[1], utility) if score_gains else (state.sizes[0], total)
        ceiling = _score_ceiling(scales, sizes, size, scores)
        for i in range(len(scores)):
            out[i] = min(scores[i], ceiling)
            clipped += scores[i] > ceiling
    if (score_merits or count_merits) and counted_part(scales, len(scores)) < 1:
        clipped = max(clipped, 1)
    return RequestSize(total, utility, last, clipped)


@step
def _follow_scores(
    scales: Record, spread: float, typical: float, reach: float, exposure: float
) -> None:
    """Take in one request's figures, which `SCALES` defines.

    `spread` and `typical` have geometric means, which no odd request upsets. `reach` has a running
    maximum, which falls by a factor of e in 2·MEMORY requests.
    """
    scales.samples += max(reach, typical) > TINY
    rate = 1 / min(max(scales.samples, 1.0), MEMORY)
    scales.spread = log_mean(scales.spread, spread if spread > 0 else reach, rate)
    scales.typical = log_mean(scales.typical, typical, rate)
    scales.reach = max(math.log(max(reach, TINY)), scales.reach - 0.5 / MEMORY, scales.spread)
    scales.exposure += (rate if scales.exposure else 1.0) * (exposure - scales.exposure)


@step
def log_mean(mean: float, value: float, rate: float) -> float:
    """A running `mean` of logarithms after one more `value`. The first value sets it."""
    if not value > TINY:
        return mean
    return mean + (1.0 if mean <= math.log(TINY) else rate) * (math.log(value) - mean)


@step
def _score_ceiling(scales: Record, sizes: Array, size: float, scores: Array) -> float:
    """The most that a score counts for in a request of this `size`, after the latest `sizes`.

    An outlier exceeds ``OUTLIER_FACTOR · median · min(exp(7·d), MAX_WIDENING)``, where d is the
    mean absolute deviation of log size. So the more the sizes vary, the larger a real one may be.
    """
    if scales.sized < RECENT or size <= TINY:
        return np.inf
    usual = _median(sizes)
    most = usual * OUTLIER_FACTOR
    is_outlier = size > most * min(math.exp(7 * scales.log_deviation), MAX_WIDENING)
    # The cap keeps an outlier from widening the test for the next one by much.
    distance = min(abs(math.log(size) - math.log(usual)), 3.0)
    scales.log_deviation += (distance - scales.log_deviation) / min(scales.sized, MEMORY)
    if not is_outlier:
        scales.tail += (min(size / usual, OUTLIER_FACTOR) - scales.tail) / min(
            scales.sized, LONG_MEMORY
        )
        return np.inf
    large_scores = 0  # Those above an equal share of the `most` divide it among them.
    for score in scores:
        large_scores += score * len(scores) > most
    return most / max(large_scores, 1)


@step
def _median(values: Array) -> float:
    """The greatest of some positive `values` that has fewer than half of them below it."""
    median = 0.0
    for value in values:
        below = 0
        for other in values:
            below += other < value
        median = max(median, value if 2 * below < len(values) else 0.0)
    return median


@step
def counted_part(scales: Record, length: int) -> float:
    """The part of its merit that a request with this many candidates counts for."""
    return min(OUTLIER_FACTOR * scales.length / length, 1.0) if scales.lists >= RECENT else 1.0


@step
def record_request(
    sizes: Array, scales: Record, size: RequestSize, length: int, delay: float
) -> None:
    """Take in the size, the length and the delay of a request that has been shown."""
    if min(size.total, size.greedy) > TINY:
        at = int(scales.sized) % RECENT
        sizes[0, at] = size.total
        sizes[1, at] = size.greedy
        scales.sized += 1
    sizes[2, int(scales.lists) % RECENT] = length
    # The mean is arithmetic, so that long lists count in full once they are part of the traffic.
    counted = length * counted_part(scales, length)
    scales.lists += 1
    scales.length += (counted - scales.length) / min(scales.lists, LONG_MEMORY)
    # This tracks the 80th percentile of the delays, where the steps balance: 0.2·1 = 0.8·0.25.
    scales.delay = max(scales.delay + (1.0 if delay > scales.delay else -0.25), 0.0)


def first_outliers(state: RankerState) -> np.ndarray:
    """Which of `state.sizes` are outliers, in the rows that have just filled for the first time.

    Nothing told what is usual when those requests came, so they can only be clipped in hindsight.
    """
    scales, goals, sizes = state.scales[0], state.goals, state.sizes
    is_large = sizes > OUTLIER_FACTOR * np.median(sizes, axis=1, keepdims=True)
    outliers = np.zeros_like(is_large)
    score_gains = SCORE in goals["gains"]
    if scales.sized == RECENT and (score_gains or SCORE in goals["merits"]):
        outliers[:2] = is_large[0] | (is_large[1] & score_gains)
    if scales.lists == RECENT:
        scales.length = sizes[2, ~is_large[2]].mean()
        outliers[2] = is_large[2] & (COUNT in goals["merits"])
    return outliers


def clip_first_outliers(
    state: RankerState, outliers: np.ndarray, workers: Iterable[Worker]
) -> None:
    """Cut each group's gain and merit to what all the first requests would have had, clipped.

    The `workers`' totals are cut too, or a merge would bring the outliers back.
    """
    accounts = state.accounts
    scales = state.scales[0]
    usual = np.median(state.sizes, axis=1, keepdims=True)
    np.minimum(state.sizes, OUTLIER_FACTOR * usual, out=state.sizes, where=outliers)
    # The totals may hold more than RECENT requests with scores, such as other workers'. So the
    # clipped sums are scaled up to that number.
    scored = state.totals[STREAM, POOLED, REQUESTS] - max(scales.requests - scales.samples, 0.0)
    sums = state.sizes.sum(axis=1) * max(scored / RECENT, 1.0)
    score_sum, utility, length = np.where(outliers.any(axis=1), sums, np.inf)
    most = np.full((len(accounts), 2), np.inf)  # It has the columns GAIN and MERIT.
    for f, goal in enumerate(state.goals):
        most[groups_of(state, f)] = (
            utility if goal.gains == SCORE else np.inf,
            {SCORE: score_sum, COUNT: length}.get(goal.merits, np.inf),
        )
    tables = [(layer, most) for layer in state.totals.swapaxes(0, 1)]
    for totals, limits in tables + [(worker.totals, most[worker.rows]) for worker in workers]:
        clipped = np.minimum(totals[:, :2], limits)
        totals[:, [CUT_GAIN, CUT_MERIT]] += totals[:, :2] - clipped
        totals[:, :2] = clipped
    for name, limits in zip(("gain", "merit"), most.T, strict=True):
        accounts[name] = np.minimum(accounts[name], limits)
    accounts["waived_floor"] = accounts["waived_ceiling"] = 0.0
    state.totals[SLOTS, :, CLIPPED] += outliers[1:].sum()
    bring_up_to_date(state)
