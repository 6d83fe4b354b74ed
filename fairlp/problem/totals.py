"""Totals over all parts, in fixed point, so that they are the same in any order."""

from functools import partial
from typing import Any

import numpy as np

from fairlp.model import Measures
from fairlp.problem.parts import Parts, Work
from fairlp.problem.total_kernels import LOW_LIMB, PLACES, digits_of
from fairlp.problem.total_kernels import by_group as totals_by_group

MAX_EXPONENT = 900  # which leaves room to divide by any of the powers
POWERS = np.ldexp(1.0, np.arange(-MAX_EXPONENT, MAX_EXPONENT + 1))


def steps_for(bounds: np.ndarray | float) -> np.ndarray:
    """The finest powers of two in which sums up to `bounds` fit the high limb."""
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 62, -1000))


def from_limbs(limbs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Fixed-point totals as floats."""
    return (limbs[..., 0] + limbs[..., 1] / LOW_LIMB) * steps


def add_up(parts: Parts, work: Work, *others: Parts, **options: Any) -> np.ndarray:
    """The sum of the limbs that `work` finds in each part."""
    return parts.reduce(np.add, partial(work, **options), *others)


def by_group(measures: Measures, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each group's weighted sum of one value a candidate, in limbs of its step: (G, 2)."""
    limbs = np.zeros((len(steps), 2), np.int64)
    totals_by_group(values, measures.codes, measures.matrix(), steps, limbs)
    return limbs


def no_digits(*shape: int) -> np.ndarray:
    """Exact sums of nothing yet."""
    return np.zeros((*shape, len(PLACES)), np.int64)


def from_digits(digits: np.ndarray) -> np.ndarray:
    """Exact sums as floats."""
    return (digits * PLACES).sum(axis=-1)


def exact_sum(parts: Parts, work: Work = np.asarray) -> float:
    """The sum of all the numbers that `work` finds in the parts, whatever their sizes."""
    return float(from_digits(add_up(parts, _digits, terms=work)))


def count_up_to(parts: Parts, work: Work) -> np.ndarray:
    """How many of the positive numbers that `work` finds are below each of the `POWERS` of two."""
    return np.cumsum(add_up(parts, _exponents, values=work))


def _exponents(part: Any, values: Work) -> np.ndarray:
    found = values(part)
    exponents = np.clip(np.frexp(found[found > 0])[1], -MAX_EXPONENT, MAX_EXPONENT)
    return np.bincount(exponents + MAX_EXPONENT, minlength=len(POWERS))


def _digits(part: Any, terms: Work) -> np.ndarray:
    digits = no_digits()
    digits_of(np.ascontiguousarray(terms(part), float), digits)
    return digits
