"""Sums over all the parts of a problem that do not depend on the order of their terms.

Integers add to the same sum in any order, so neither threads nor partitions leave a trace. There
are two fixed-point formats.

- A group's total has a known bound, which sets its *step*. It is two int64 *limbs*: whole steps,
  and parts of a step.
- In utility, one score may dwarf all the others. It is a row of *digits* that spans every float,
  which is Kulisch's long accumulator.
"""

import math
from functools import partial

import numpy as np

from fairlp._jit import Array, kernel, segment_range, step, unsigned
from fairlp.inputs import Members
from fairlp.model import Measures
from fairlp.problem.parts import Parts, Work

LOW_LIMB = 2.0**22  # the parts of a step, which leaves room to add 2**41 terms
DIGIT_BITS, LEAST_EXPONENT = 30, -1074  # a digit has room to add 2**33 terms
DIGIT_VALUES = np.ldexp(1.0, np.arange(LEAST_EXPONENT, 1024, DIGIT_BITS))
MAX_EXPONENT = 900  # of a `typical_size`, so that one can divide by it


def add_up(parts: Parts, work: Work, *others: Parts, **options: object) -> Array:
    """The sum of the integer arrays that `work` returns for the parts."""
    return parts.reduce(np.add, partial(work, **options), *others)


def steps_for(bounds: Array | float) -> Array:
    """The finest powers of two in which sums up to `bounds` fit the high limb."""
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 62, -1000))


@step
def add_to_limbs(limbs: Array, at: int, steps: float) -> None:
    """Add this many `steps` to ``limbs[at]``."""
    whole = int(steps)
    limbs[at, 0] += whole
    # Rounding up keeps a tiny gain from passing as none, and so as equal to a group's that is.
    limbs[at, 1] += int(np.ceil((steps - whole) * LOW_LIMB))


def from_limbs(limbs: Array, steps: Array) -> Array:
    """Fixed-point totals as floats."""
    return (limbs[..., 0] + limbs[..., 1] / LOW_LIMB) * steps


def group_limbs(measures: Measures, values: Array, steps: Array) -> Array:
    """Each group's weighted sum of one value a candidate, in limbs of its step: (G, 2)."""
    limbs = np.zeros((len(steps), 2), np.int64)
    _add_by_group(values, measures.codes, measures.matrix(), steps, limbs)
    return limbs


@kernel
def _add_by_group(values: Array, codes: Array, matrix: Members, steps: Array, limbs: Array) -> None:
    for i in range(len(codes)):
        for entry in segment_range(matrix.first, unsigned(codes[i])):
            g = unsigned(matrix.group[entry])
            add_to_limbs(limbs, g, matrix.weight[entry] * values[i] / steps[g])


def no_digits(*shape: int) -> Array:
    """Exact sums of nothing yet."""
    return np.zeros((*shape, len(DIGIT_VALUES)), np.int64)


@step
def add_exactly(digits: Array, value: float) -> None:
    """Add `value` to the number ``digits @ DIGIT_VALUES``, with no rounding at all."""
    at = (math.frexp(value)[1] - 1 - LEAST_EXPONENT) // DIGIT_BITS
    while value:
        digit = int(value / DIGIT_VALUES[at])
        digits[at] += digit
        value -= digit * DIGIT_VALUES[at]
        at -= 1


def from_digits(digits: Array) -> Array:
    """Exact sums as floats."""
    return (digits * DIGIT_VALUES).sum(axis=-1)


def exact_sum(parts: Parts, work: Work = np.asarray) -> float:
    """The sum of all the numbers that `work` returns for the parts, whatever their sizes."""
    return float(from_digits(add_up(parts, _digits, terms=work)))


def _digits(part: object, terms: Work) -> Array:
    digits = no_digits()
    _add_all_exactly(digits, np.ascontiguousarray(terms(part), float))
    return digits


@kernel
def _add_all_exactly(digits: Array, values: Array) -> None:
    for value in values:
        add_exactly(digits, value)


def typical_size(parts: Parts, work: Work) -> float:
    """The power of two above the median of the positive numbers that `work` returns, or else 1.

    Outliers cannot move it, so it is the scale in which the pooled methods count scores.
    """
    below = np.cumsum(add_up(parts, _count_exponents, values=work))
    return 2.0 ** int(np.searchsorted(below, below[-1] / 2) - MAX_EXPONENT) if below[-1] else 1.0


def _count_exponents(part: object, values: Work) -> Array:
    sizes = values(part)
    exponents = np.clip(np.frexp(sizes[sizes > 0])[1], -MAX_EXPONENT, MAX_EXPONENT)
    return np.bincount(exponents + MAX_EXPONENT, minlength=2 * MAX_EXPONENT + 1)
