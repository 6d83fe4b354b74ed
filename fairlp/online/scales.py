"""Follow the scale of the scores, and clip those that are absurd beside it."""

import math

import numpy as np

from fairlp._jit import Array, step
from fairlp.online.state import RECENT, TINY, Record

MEMORY = 200.0  # requests over which the scales are averaged
HEAVIEST = 100.0  # a request that is clipped counts as so many usual ones
WILDEST = 50.0  # where sizes vary most, clipping starts at this many times that


@step
def follow(scales: Record, spread: float, typical: float, reach: float, exposure: float) -> None:
    """Take one request in. Means of logarithms let no odd request upset them."""
    scales.samples += max(reach, typical) > TINY
    rate = 1 / min(max(scales.samples, 1.0), MEMORY)
    scales.spread = _toward(scales.spread, spread if spread > 0 else reach, rate)
    scales.typical = _toward(scales.typical, typical, rate)
    scales.reach = max(math.log(max(reach, TINY)), scales.reach - 0.5 / MEMORY, scales.spread)
    scales.exposure += (rate if scales.exposure else 1.0) * (exposure - scales.exposure)


@step
def counted_part(scales: Record, length: int) -> float:
    """The part of its merit that a request of this length counts for."""
    return min(HEAVIEST * scales.length / length, 1.0) if scales.lists >= RECENT else 1.0


@step
def follow_length(scales: Record, length: int) -> None:
    """An arithmetic mean, so that long lists count in full once they are part of the traffic."""
    counted = length * counted_part(scales, length)
    scales.lists += 1
    scales.length += (counted - scales.length) / min(scales.lists, 10 * MEMORY)


@step
def follow_delay(scales: Record, delay: float) -> None:
    """Step toward the delay that a fifth of the records exceed."""
    scales.delay = max(scales.delay + (1.0 if delay > scales.delay else -0.25), 0.0)


@step
def _toward(scale: float, value: float, rate: float) -> float:
    if not value > TINY:
        return scale
    return scale + (1.0 if scale <= math.log(TINY) else rate) * (math.log(value) - scale)


@step
def clip(scales: Record, sizes: Array, size: float, scores: Array, counted: Array) -> int:
    """Write the scores as they count into `counted`, and return how many were clipped.

    The request has this `size`, and the latest ones had `sizes`.
    """
    ceiling = np.inf
    if scales.sized >= RECENT and size > TINY:
        usual = _median(sizes)
        if size > usual * absurd(scales.wildness):
            great = 0
            for score in scores:
                great += score * len(scores) > usual * HEAVIEST
            ceiling = usual * HEAVIEST / max(great, 1)
        else:
            tail = min(size / usual, HEAVIEST)
            scales.tail += (tail - scales.tail) / min(scales.sized, 10 * MEMORY)
        distance = min(abs(math.log(size) - math.log(usual)), 3.0)
        scales.wildness += (distance - scales.wildness) / MEMORY
    clipped = 0
    for i in range(len(scores)):
        counted[i] = min(scores[i], ceiling)
        clipped += scores[i] > ceiling
    return clipped


@step
def absurd(wildness: float) -> float:
    """How many usual requests one must outweigh to be clipped; more, where tails are heavy."""
    return HEAVIEST * min(math.exp(7 * wildness), WILDEST)


@step
def _median(values: Array) -> float:
    found = 0.0
    for value in values:
        below = 0
        for other in values:
            below += other < value
        found = max(found, value if 2 * below < len(values) else 0.0)
    return found
