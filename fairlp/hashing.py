"""Random bits from a 64-bit state, the same compiled or not."""

import numpy as np

from fairlp._jit import step


@step
def advance(state: np.uint64) -> np.uint64:
    """SplitMix64's mixing function; the ufuncs wrap around silently when run uncompiled too."""
    x = np.add(state, np.uint64(0x9E3779B97F4A7C15))
    x = np.multiply(x ^ (x >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    x = np.multiply(x ^ (x >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return x ^ (x >> np.uint64(31))


@step
def uniform(state: np.uint64) -> float:
    """A number in [0, 1)."""
    return float(state >> np.uint64(11)) * 2.0**-53
