"""Each figure of an audit with its confidence interval. Queries are the independent draws.

A query's *influence* is how far it moves a figure, to first order. The sum of the influences'
squares is the figure's variance (the delta method), which gives most figures Student's interval.
A query with traffic stands for that many equal draws, and its influence is that of each.

A ratio of group measures needs more care, since a rare group may have been shown once or never.

1. A query's *residual* in a group is its influence on the logarithm of the group's measure. The
   parts sum the residuals' squares by group, so the cost follows the rows.
2. Each measure gets gamma limits (Fay and Feuer, 1997), which allow for one more query that is as
   extreme as a query can be.
3. Only the few groups with extreme limits can decide the ratio. For each pair of those, the parts
   sum the products of their residuals, which gives their correlation.
4. The limits of two groups and their correlation bound their quotient (the MOVER method of Donner
   and Zou, 2012).
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp.audits.tally import LOSS, MEASURES, AuditSummary, AuditTally, PartTally
from fairlp.errors import require
from fairlp.model import evaluate
from fairlp.model.evaluate import divide

TOP = 0.01  # the part of the groups whose share of exposure a report prints
EXTREMES = 4  # how many groups are examined at each end of the measures and of their limits
LEAST_DEGREES = 30  # of freedom; with fewer queries, it is the extreme one that allows for that
LARGEST = 1e30  # of an extreme query's measure, so that limits fit in single precision
TRUSTED = 6.0  # a variance that rests on this many queries halves the weight of the extreme query


class Figure(NamedTuple):
    """One figure of an audit, and its error."""

    value: float
    influence: np.ndarray  # of each query; times their traffic, they sum to 0
    variance: float  # the sum of the influences' squares, times their traffic
    low: float
    high: float


def mean(values: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """The weighted mean of the `values` that are not NaN, or else NaN."""
    return float(divide(np.nansum(values * weights), np.sum(~np.isnan(values) * weights)))


def estimate_figures(tally: AuditTally, confidence: float) -> dict[str, Figure]:
    """The figures that two audits are compared by."""
    figures = {name: _ratio_figure(tally, name, confidence) for name in MEASURES}
    figures |= _figures_of_totals(tally, confidence)
    for name in ("ndcg", "utility", LOSS):
        values, traffic = tally.summary.by_query[name], tally.summary.traffic
        value = mean(values, traffic)
        influence = divide(np.nan_to_num(values - value), traffic[~np.isnan(values)].sum())
        figures[name] = _figure(value, influence, traffic, confidence)
    return figures


def _figure(value: float, influence: np.ndarray, traffic: np.ndarray, confidence: float) -> Figure:
    """A figure with Student's interval, which is NaN for fewer than two draws."""
    centred, draws = influence - mean(influence, traffic), traffic.sum()
    degrees = draws - 1 if draws >= 2 else math.nan
    variance = traffic @ centred**2
    error = math.sqrt(variance * draws / degrees)
    margin = error * float(_student((1 + confidence) / 2, degrees))
    return Figure(value, centred, variance, value - margin, value + margin)


def _student(probability: float | np.ndarray, degrees: float) -> np.ndarray:
    """A quantile of Student's t distribution."""
    return require("scipy.special").stdtrit(degrees, probability)


def _figures_of_totals(tally: AuditTally, confidence: float) -> dict[str, Figure]:
    """The figures that depend on one total of each group."""

    def figure(value: float, total: str, slopes: np.ndarray) -> Figure:
        influences = tally.ask(partial(_influence, total), slopes)
        return _figure(value, tally.by_query(influences), summary.traffic, confidence)

    summary = tally.summary
    exposure, shown = summary.by_group["exposure"], summary.by_group["shown"]
    gini, share, count = evaluate.gini(exposure), summary.top_share(TOP), len(exposure)
    # Single precision gives rounding no say in the order.
    rounded = divide(exposure, exposure.sum()).astype(np.float32)
    ranks = np.argsort(np.argsort(rounded, kind="stable"))
    in_top = ranks >= count - summary.top_count(TOP)
    return {
        "gini": figure(
            gini, "exposure", divide((2 * ranks + 1) / count - 1 - gini, exposure.sum())
        ),
        # A query moves the coverage where it is the only one that showed a group.
        "coverage": figure(mean(exposure > 0), "shown", (shown <= 1) / count),
        f"top_share({TOP})": figure(
            share, "exposure", divide(in_top - share, summary.counts.counted)
        ),
    }


def _influence(total: str, part: PartTally, slopes: np.ndarray) -> np.ndarray:
    received = part.received
    return received.by_row(slopes[received.group] * received.sums[total])


def _ratio_figure(tally: AuditTally, name: str, confidence: float) -> Figure:
    """The least pooled measure over the greatest. Showing no group does not count as fair."""
    summary, measures = tally.summary, tally.summary.measures(name)
    value = float(evaluate.ratio(measures)) if (measures > 0).any() else math.nan
    draws = summary.traffic.sum()
    if math.isnan(value) or draws < 2:
        return Figure(value, np.zeros_like(summary.traffic), 0.0, math.nan, math.nan)
    gains, merits = (summary.by_group[total] for total in MEASURES[name])
    totals = gains, merits * (gains > 0), summary.by_group["candidates"]
    powers = tally.ask(partial(_powers, name), *totals)
    squares, fourths = map(tally.by_group, zip(*powers, strict=True))
    # A variance rests on this many queries, by Satterthwaite's formula; on none, if it is rounding.
    support = squares**2 / (fourths + 1e-40)
    doubt = 1 / (1 + (support / TRUSTED) ** 2)

    # The lower end errs only if the truly extreme pair does, but the upper end if any pair does.
    groups = np.flatnonzero(measures >= 0)  # the others have no measure
    misses = (1 - confidence) / np.array([2, max(math.perm(len(groups), 2), 2)])
    below = _student(misses, max(draws - 1, LEAST_DEGREES))
    limits = _limits(summary, name, measures, squares, doubt, np.r_[0, below, -below])

    # Single precision gives rounding no say in which groups are extreme.
    order = groups[np.argsort(limits[:, groups].astype(np.float32), kind="stable")]
    few, columns = np.union1d(order[:, :EXTREMES], order[:, -EXTREMES:]), np.full(len(gains), -1)
    columns[few] = np.arange(len(few))
    # The ratio's logarithm is that of the least measure, less that of the greatest.
    slopes = value * (few == order[0, 0]) - value * (few == order[0, -1])
    answers = tally.ask(partial(_products, name, slopes), columns, *totals)
    products, influences = zip(*answers, strict=True)

    # A correlation that narrows the interval counts only as far as the variances are trusted.
    errors, trust = np.sqrt(squares[few] + 1e-24), np.sqrt(1 - doubt[few])
    correlation = np.minimum(sum(products) / np.outer(errors, errors), np.outer(trust, trust))
    widest, nearest = _quotients(limits[:, few], correlation)
    # The least quotient is 1 over the greatest, so its lower limit is 1 over their highest limit.
    return _figure(value, tally.by_query(influences), summary.traffic, confidence)._replace(
        low=1 / float(widest.max(initial=1)), high=float(nearest.min(initial=1))
    )


def _limits(
    summary: AuditSummary,
    name: str,
    measures: np.ndarray,
    squares: np.ndarray,
    doubt: np.ndarray,
    z: np.ndarray,
) -> np.ndarray:
    """Each measure's limit at each of `z` standard errors, of shape (z, groups).

    They are parts of the greatest measure, so that their squares cannot overflow. A `z` of 0 gives
    the measure itself, and a negative one a lower limit. The extreme query weighs `doubt`.
    """
    totals, top, z = summary.by_group, np.nanmax(measures), z[:, None]
    measures, queries = measures / top, np.maximum(totals["listed"], 1)
    # The extreme query has a group's usual candidates. For an upper limit it gives them the best
    # slots, and for a lower one nothing. In clicks for a unit of score, the scores cancel out.
    best = np.append(0, np.cumsum(np.sort(summary.slots.exposure_weights)[::-1]))
    exposure = np.interp(totals["candidates"] / queries, np.arange(len(best)), best)
    merits = totals["scores" if name == "disparate_treatment" else "candidates"]
    extreme = np.minimum(divide(divide(exposure * queries, merits), top), LARGEST) * (z > 0)
    draws = queries + doubt
    centre = (queries * measures + doubt * extreme) / draws
    # These are the draws' squared deviations from the centre: the queries' from their own mean,
    # that mean's, and the extreme query's.
    deviations = squares * (queries * measures) ** 2 + queries * (measures - centre) ** 2
    deviations += doubt * (extreme - centre) ** 2
    # This is Wilson and Hilferty's gamma quantile, where c is 1/(9·shape). It needs a shape of
    # about 1 or more.
    c = divide(deviations / draws / (draws - 1), 9 * centre**2, 0.0)
    limits = centre * np.maximum(1 - np.minimum(c, 1 / 9) + z * np.sqrt(c), 0) ** 3
    return np.where(z * (limits - measures) > 0, limits, measures)


def _quotients(limits: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The upper limit of a/b for each pair of measures, at both critical values: (2, pairs).

    It is the q at which q·b − a equals its own error, ``√(rise² + q²·fall² − 2·r·q·rise·fall)``.
    `limits` has the measures, two lower limits and two upper ones, and `r` their correlations.
    """
    a, b = limits[0, :, None], limits[0]
    rise, fall = limits[3:, :, None] - a, b - limits[1:3, None]
    square, linear = b**2 - fall**2, a * b - r * rise * fall
    root = np.sqrt(np.maximum(linear**2 - square * (a**2 - rise**2), 0))
    return divide(linear + root, square, np.inf)[:, ~np.eye(len(b), dtype=bool)]


def _residuals(
    name: str, part: PartTally, gains: np.ndarray, merits: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The residual of each offered entry in a query that did not show it, and of each received one.

    It is the query's part of the group's gain, less its part of the group's merit. `gains`,
    `merits` and `counts` of candidates are the groups' totals over the whole table.
    """
    offered, received, (gain, merit) = part.offered, part.received, MEASURES[name]
    gain_part = divide(received.sums[gain], gains[received.group], 0.0)
    merit_part = divide(offered.sums[merit], merits[offered.group], 0.0)
    count_part = offered.sums["candidates"] / counts[offered.group]
    # Without a query that holds much of the merit, the measure would move by its residual over the
    # part that is left (the jackknife). The limits allow for its part of the candidates already.
    leverage = np.maximum((1 - count_part) / np.maximum(1 - merit_part, 1e-6), 1)
    return -merit_part * leverage, (gain_part - merit_part[part.entry]) * leverage[part.entry]


def _powers(name: str, part: PartTally, *totals: np.ndarray) -> list[np.ndarray]:
    """Each group's sum of its residuals' squares, and of their fourth powers."""
    unshown, shown = map(np.square, _residuals(name, part, *totals))
    offered, received = part.offered, part.received
    visits = received.traffic[received.row]
    # Both sums take the queries in one order, so rounding cannot make their difference negative.
    missed = offered.traffic[offered.row] - np.bincount(part.entry, visits, len(unshown))
    return [
        offered.by_group(missed * unshown**power) + received.by_group(visits * shown**power)
        for power in (1, 2)
    ]


def _products(
    name: str, slopes: np.ndarray, part: PartTally, columns: np.ndarray, *totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of products of a few groups' residuals, and each query's influence on the ratio.

    Each of those groups has a column, with one of the `slopes`. The others share a last one, -1.
    """
    offered, received, width = part.offered, part.received, len(slopes) + 1
    unshown, shown = _residuals(name, part, *totals)
    residuals = np.zeros((offered.rows, width))
    residuals[offered.row, columns[offered.group]] = unshown
    residuals = np.resize(residuals, (received.rows, width))
    residuals[received.row, columns[received.group]] = shown
    residuals = residuals[:, :-1]
    return residuals.T * received.traffic @ residuals, residuals @ slopes
