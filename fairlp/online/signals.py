"""The scale of a control signal: the price that it stands for, and the limit at which it saturates.

Prices here are in units of the scores' spread, and a positive one holds a group down.
"""

import math

import numpy as np

from fairlp._jit import Array, Record, step
from fairlp.model import SCORE

HORIZON = 2000.0  # Step sizes stop falling after this many requests, so that drift is followed.
STEEPNESS = 3.0  # The logarithm of a price has this slope in a signal above 1.
PRICE_MARGIN = 4.0  # A saturated price is this many times what it must outbid.
SCALED_PRICE_MARGIN = 256.0  # The same if a score or a value scales it, as that may be small.


@step
def signal_limit(scales: Record, goals: Array) -> float:
    """The signal at which the first of `goals` saturates.

    Its greatest price is the scores' range times a margin for itself and one for each later goal.
    So it outbids any score and any later goal's price, which gives the earlier goal priority.
    """
    log_price = scales.reach - scales.spread  # Prices are in units of the spread.
    for goal in goals:
        is_scaled = goal.gains == SCORE or goal.has_value
        log_price += math.log(SCALED_PRICE_MARGIN if is_scaled else PRICE_MARGIN)
    return 1 + min(log_price, 50.0) / STEEPNESS  # This inverts `price_of`; e⁵⁰ keeps it finite.


@step
def price_of(signal: float) -> float:
    """Linear, then exponential, so that a bounded backlog bridges any gap between groups."""
    if abs(signal) <= 1:
        return signal
    return math.copysign(math.exp(STEEPNESS * (abs(signal) - 1)), signal)


@step
def signal_of(price: float) -> float:
    """The inverse of `price_of`."""
    if abs(price) <= 1:
        return price
    return math.copysign(1 + math.log(abs(price)) / STEEPNESS, price)


def signals_of(prices: Array) -> Array:
    """`signal_of` each of some prices."""
    return np.fromiter(map(signal_of, prices.tolist()), float)


@step
def clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
