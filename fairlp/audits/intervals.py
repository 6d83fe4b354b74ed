"""Intervals for a ratio of group measures, with queries as the independent draws.

Each measure gets gamma limits (Fay and Feuer, 1997) that allow for one more query, as extreme as
a query can be. The limits of two groups and their correlation then bound their quotient (Donner
and Zou, 2012). Only sums by group are needed, so the cost follows the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from fairlp.errors import require

# The groups nearest each end of each limit whose pairs are examined.
WATCHED = 8
# A variance that rests on this many queries halves the weight of the extreme query.
TRUSTED = 6.0


class Estimates(NamedTuple):
    """One measure of each group that has it, with what is known of its error."""

    measures: np.ndarray
    queries: np.ndarray  # how many have a candidate of the group
    squares: np.ndarray  # the sum of the residuals' squares: the relative variance
    fourths: np.ndarray  # and of their fourth powers
    merit: np.ndarray  # of one more query, as a part of the group's
    best: np.ndarray  # the greatest measure that such a query could have

    def take(self, groups: np.ndarray) -> "Estimates":
        """The estimates of some groups."""
        return Estimates(*(each[groups] for each in self))

    def doubt(self) -> np.ndarray:
        """The weight of the extreme query: 1 unless the variance rests on many queries."""
        support = self.squares**2 / (self.fourths + 1e-40)  # rounding errors support nothing
        return 1 / (1 + (support / TRUSTED) ** 2)

    def limit(self, z: float) -> np.ndarray:
        """Each measure's limit at `z` standard errors; the lower one if `z` is negative."""
        m, doubt = self.measures, self.doubt()
        extreme, total = self.best * (z > 0), 1 + doubt * self.merit
        mean = (m + doubt * self.merit * extreme) / total
        spread = m**2 * self.squares + (mean - m) ** 2 / self.queries
        spread += doubt * (self.merit * (extreme - mean)) ** 2
        draws = self.queries + doubt
        variance = spread / total**2 * draws / (draws - 1)
        # Wilson and Hilferty's form of the gamma quantile, which needs a shape of about 1 or more.
        c = np.divide(variance, 9 * mean**2, out=np.zeros(len(m)), where=mean**2 > 0)
        limit = mean * np.maximum(1 - np.minimum(c, 1 / 9) + z * np.sqrt(c), 0) ** 3
        return np.maximum(limit, m) if z > 0 else np.minimum(limit, m)


def critical_values(groups: int, queries: int, confidence: float) -> tuple[float, float]:
    """The standard errors to allow below a ratio of so many `groups`, and above it.

    The lower end errs only if the truly extreme pair does. The upper end errs if any pair does.
    """
    misses = (1 - confidence) / np.array([2, max(groups * (groups - 1), 2)])
    # Student's quantiles; below 30 queries it is the extreme query that allows for so few.
    below, above = -require("scipy.special").stdtrit(max(queries - 1, 30), misses)
    return below, above


def watched(estimates: Estimates, critical: tuple[float, float]) -> np.ndarray:
    """The groups that can decide the interval: those with extreme limits or measures."""
    if len(estimates.measures) <= 6 * WATCHED:
        return np.arange(len(estimates.measures))
    below, above = critical
    limit = estimates.limit
    ends = (sign * limit(sign * z) for z in (-below, above) for sign in (1, -1))
    return np.unique([*map(_least, ends), _least(estimates.measures), _least(-estimates.measures)])


def _least(values: np.ndarray) -> np.ndarray:
    """The first `WATCHED` of the least values, in single precision so that rounding has no say."""
    values = np.clip(values, -1e30, 1e30).astype(np.float32)
    near = np.flatnonzero(values <= np.partition(values, WATCHED)[WATCHED])
    return near[np.argsort(values[near], kind="stable")[:WATCHED]]


def ratio_interval(
    estimates: Estimates, products: np.ndarray, critical: tuple[float, float]
) -> tuple[float, float]:
    """The interval of the least measure over the greatest. `products` sums pairs of residuals."""
    if len(estimates.measures) < 2:
        return 1.0, 1.0
    errors = np.sqrt(np.outer(estimates.squares, estimates.squares))
    correlation = np.divide(products, errors, out=np.zeros(errors.shape), where=errors > 1e-24)
    # A correlation that narrows the interval counts only as far as the variances are trusted.
    trust = np.sqrt(1 - estimates.doubt())
    correlation = np.clip(correlation, -1, np.outer(trust, trust))
    pairs = ~np.eye(len(trust), dtype=bool)
    widest, nearest = (_greatest_quotients(estimates, correlation, z)[pairs] for z in critical)
    return 1 / float(widest.max()), min(float(nearest.min()), 1.0)


def _greatest_quotients(estimates: Estimates, correlation: np.ndarray, z: float) -> np.ndarray:
    """For each pair of measures a and b, the upper limit of a/b: the q at which q·b − a equals
    its own error, ``√(rise² + q²·fall² − 2·r·q·rise·fall)``."""
    a, b = estimates.measures[:, None], estimates.measures
    rise, fall = estimates.limit(z)[:, None] - a, b - estimates.limit(-z)
    square, linear = b**2 - fall**2, a * b - correlation * rise * fall
    root = np.sqrt(np.maximum(linear**2 - square * (a**2 - rise**2), 0))
    return np.divide(linear + root, square, out=np.full(root.shape, math.inf), where=square > 0)
