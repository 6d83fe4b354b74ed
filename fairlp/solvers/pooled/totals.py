"""Totals over all parts, in fixed point, so that they are the same in any order."""

from functools import partial
from typing import Any

import numpy as np

from fairlp import _kernels
from fairlp.solvers.pooled.parts import Parts, Work

RUNG_BITS = 8  # a term on a ladder keeps all but so many of its digits


def steps_for(bounds: np.ndarray | float) -> np.ndarray:
    """The finest powers of two in which sums up to `bounds` fit the high limb."""
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 62, -1000))


def ladder_for(greatest: float) -> np.ndarray:
    """Falling steps, among which any term up to `greatest` finds one of its own size."""
    top = np.ldexp(2.0, np.frexp(greatest)[1]) / _kernels.totals.RUNG_ROOM
    return np.ldexp(1.0, np.arange(max(np.frexp(top)[1], -1000), -1001, -RUNG_BITS))


def from_limbs(limbs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Fixed-point totals as floats."""
    return (limbs[..., 0] + limbs[..., 1] / _kernels.totals.LOW_LIMB) * steps


def add_up(parts: Parts, work: Work, *others: Parts, **options: Any) -> np.ndarray:
    """The sum of the limbs that `work` finds in each part."""
    return parts.reduce(np.add, partial(work, **options), *others)


def exact_sum(arrays: Parts) -> float:
    """The sum of all the entries of `arrays`, whatever their sizes."""
    ladder = ladder_for(arrays.reduce(max, _greatest))
    return float(from_limbs(add_up(arrays, _on_ladder, ladder=ladder), ladder).sum())


def _greatest(values: np.ndarray) -> float:
    return float(abs(values).max(initial=0.0))


def _on_ladder(values: np.ndarray, ladder: np.ndarray) -> np.ndarray:
    limbs = np.zeros((len(ladder), 2), np.int64)
    _kernels.totals.on_ladder(values, ladder, limbs)
    return limbs
