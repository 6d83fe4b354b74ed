"""How the queries of one tally differ from the totals of all: the raw material of intervals.

For one measure, a query's residual in a group is its part of the group's gain, less its part of
the group's merit. That is how far it moves the logarithm of the measure, unless it holds much of
the merit: without it, the measure would move by that over the part that is left (the jackknife).
"""

import numpy as np

from fairlp.audits.tally import Pairs, Tally, divide
from fairlp.errors import require


def _residuals(pairs: Pairs, measure: str, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residual of each pair, and of each group in a query that has no pair with it.

    `totals` are the groups' gains, merits and candidates in the whole table; 0 if the gain is.
    """
    (gains, merits), all_merits = pairs.sums.terms(measure), totals[1]
    gain, merit, count = (
        divide(own, total[pairs.group], 0.0)
        for own, total in zip((gains, merits, pairs.sums.candidates), totals, strict=True)
    )
    # The intervals allow for a query's part of the candidates already; this is for great scores.
    paired = (gain - merit) * np.maximum((1 - count) / np.maximum(1 - merit, 1e-6), 1)
    return paired, -divide(pairs.common.terms(measure)[1], all_merits, 0.0)


def residual_powers(pairs: Pairs, measure: str, totals: np.ndarray) -> np.ndarray:
    """Each group's sum of its residuals' squares, and of their fourth powers: (2, groups)."""
    paired, unpaired = (each * each for each in _residuals(pairs, measure, totals))
    rest = pairs.unpaired() * unpaired
    return np.array([pairs.by_group(paired) + rest, pairs.by_group(paired**2) + rest * unpaired])


def residual_products(
    pairs: Pairs, measure: str, totals: np.ndarray, places: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the few groups that have `places`, else -1: the sums of products of their residuals.

    And each query's sum of those residuals times their `slopes`, up to a constant.
    """
    pairs, count, few = pairs.only(places[pairs.group] >= 0), len(slopes), places >= 0
    paired, unpaired = _residuals(pairs, measure, totals)
    # The residuals are `base` in every query, plus a sparse matrix.
    base = np.bincount(places[few], unpaired[few], count)
    entries = paired - unpaired[pairs.group], (pairs.query, places[pairs.group])
    extra = require("scipy.sparse").csr_array(entries, (pairs.size, count))
    cross = np.outer(extra.sum(0), base)
    products = (extra.T @ extra).toarray() + cross + cross.T + pairs.size * np.outer(base, base)
    return products, extra @ slopes


def exposure_moves(tally: Tally, slopes: np.ndarray) -> np.ndarray:
    """How far each query moves some figures, from their `slopes` in each group's exposure; but
    the last figure's slopes are in whether the group was shown: (figures, queries)."""
    pairs = tally.pairs
    exposure = pairs.sums.exposure
    amounts = *[exposure] * (len(slopes) - 1), exposure > 0
    return np.array(
        [pairs.by_query(each[pairs.group] * x) for each, x in zip(slopes, amounts, strict=True)]
    )
