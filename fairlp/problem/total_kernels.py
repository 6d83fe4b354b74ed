"""Sums that do not depend on the order of their terms.

Integers add to the same sum in any order, so neither threads nor partitions leave a trace. A
group's total is two int64 *limbs*: whole steps, and parts of a step. Utility, in which one score
may dwarf all the others, is a row of *digits* that spans every float.
"""

import math
from typing import Any

import numpy as np

from fairlp._jit import Array, kernel, step

LOW_LIMB = 2.0**22  # parts of a step; leaves room to add 2**41 terms
DIGIT_BITS, LEAST_EXPONENT = 30, -1074  # a digit has room to add 2**33 terms
PLACES = np.ldexp(1.0, np.arange(LEAST_EXPONENT, 1024, DIGIT_BITS))


@step
def add(limbs: Array, at: Any, steps: float) -> None:
    """Add so many `steps` to ``limbs[at]``."""
    whole = int(steps)
    limbs[at, 0] += whole
    # Rounding up keeps a tiny gain from passing as none, and so as equal to a group's that is.
    limbs[at, 1] += int(np.ceil((steps - whole) * LOW_LIMB))


@kernel
def by_group(values: Array, codes: Array, members: Any, steps: Array, limbs: Array) -> None:
    """Add each of `values` to the groups in its row of `members`, by their weights."""
    for i in range(len(codes)):
        row = np.uint64(codes[i])
        for entry in range(members.first[row], members.first[row + np.uint64(1)]):
            g = np.uint64(members.group[np.uint64(entry)])
            add(limbs, g, members.weight[np.uint64(entry)] * values[i] / steps[g])


@step
def add_exactly(digits: Array, value: float) -> None:
    """Add `value` to the number ``digits @ PLACES``, with no rounding at all."""
    at = (math.frexp(value)[1] - 1 - LEAST_EXPONENT) // DIGIT_BITS
    while value:
        digit = int(value / PLACES[at])
        digits[at] += digit
        value -= digit * PLACES[at]
        at -= 1


@kernel
def digits_of(values: Array, digits: Array) -> None:
    """Add all `values` to `digits`."""
    for value in values:
        add_exactly(digits, value)
