"""Each figure of an audit with its confidence interval. Queries are the independent draws.

A query's *influence* is how far it moves a figure, to first order. The sum of the influences'
squares is the figure's variance (the delta method), which gives most figures Student's interval.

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

from fairlp.audits.tally import LOSS, MEASURES, AuditSummary, PartTally, Tally, divide
from fairlp.errors import require
from fairlp.model import evaluate

TOP = 0.01  # the part of the groups whose share of exposure a report prints
EXTREMES = 8  # how many groups are examined at each end of the measures and of their limits
TRUSTED = 6.0  # a variance that rests on this many queries halves the weight of the extreme query


class Figure(NamedTuple):
    """One figure of an audit, and its error."""

    value: float
    influence: np.ndarray  # of each query; they sum to 0
    low: float
    high: float


def mean(values: np.ndarray) -> float:
    """The mean of the `values` that are not NaN, or else NaN."""
    return float(divide(np.nansum(values), np.sum(~np.isnan(values))))


def estimate_figures(tally: Tally, confidence: float) -> dict[str, Figure]:
    """The figures that two audits are compared by."""
    summary = tally.summary
    figures = {name: _ratio_figure(tally, name, confidence) for name in MEASURES}
    for name, (value, total, slopes) in _figures_of_totals(summary).items():
        influence = tally.by_query(tally.ask(partial(_influence, total), slopes))
        figures[name] = _figure(value, influence, confidence)
    for name in ("ndcg", "utility", LOSS):
        values = summary.by_query[name]
        influence = divide(np.nan_to_num(values - mean(values)), np.sum(~np.isnan(values)))
        figures[name] = _figure(mean(values), influence, confidence)
    return figures


def _figure(value: float, influence: np.ndarray, confidence: float) -> Figure:
    """A figure with Student's interval, which is NaN for a single query."""
    centred, size = influence - mean(influence), len(influence)
    error = math.sqrt(divide(centred @ centred * size, size - 1))
    margin = error * float(_student((1 + confidence) / 2, size - 1))
    return Figure(value, centred, value - margin, value + margin)


def _student(probability: float | np.ndarray, degrees: int) -> np.ndarray:
    """A quantile of Student's t distribution."""
    return require("scipy.special").stdtrit(degrees, probability)


def _figures_of_totals(summary: AuditSummary) -> dict[str, tuple[float, str, np.ndarray]]:
    """Each figure's value, the groups' total that it depends on, and its slope in each of those."""
    exposure, shown = summary.by_group["exposure"], summary.by_group["shown"]
    gini, share, count = evaluate.gini(exposure), summary.top_share(TOP), len(exposure)
    # Tied groups share their ranks. Single precision keeps rounding from parting them.
    rounded = divide(exposure, exposure.max(initial=0)).astype(np.float32)
    below, up_to = (np.searchsorted(np.sort(rounded), rounded, side) for side in ("left", "right"))
    in_top = np.clip((up_to - count + summary.top_count(TOP)) / (up_to - below), 0, 1)
    return {
        "gini": (gini, "exposure", divide((below + up_to) / count - 1 - gini, exposure.sum())),
        # A query moves the coverage where it is the only one that showed a group.
        "coverage": (mean(exposure > 0), "shown", (shown == 1) / count),
        f"top_share({TOP})": (share, "exposure", divide(in_top - share, summary.counts.counted)),
    }


def _influence(total: str, part: PartTally, slopes: np.ndarray) -> np.ndarray:
    received = part.received
    return received.by_row(slopes[received.group] * received.sums[total])


class MeasureErrors(NamedTuple):
    """One measure of some groups, with what is known of its error."""

    measures: np.ndarray  # as parts of the greatest, so that their squares cannot overflow
    queries: np.ndarray  # how many have a candidate of the group
    variance: np.ndarray  # relative to the measure: the sum of the residuals' squares
    doubt: np.ndarray  # the weight of the extreme query: 1 unless the variance rests on many
    extra_merit: np.ndarray  # of that query, as a part of the group's
    extra_measure: np.ndarray  # the greatest that it could have

    def take(self, groups: np.ndarray) -> "MeasureErrors":
        """Those of fewer groups."""
        return MeasureErrors._make(each[groups] for each in self)

    def limit(self, z: float) -> np.ndarray:
        """Each measure's limit at `z` standard errors; the lower one if `z` is negative."""
        measures, extreme = self.measures, self.extra_measure * (z > 0)
        weight, draws = self.doubt * self.extra_merit, self.queries + self.doubt
        centre = (measures + weight * extreme) / (1 + weight)
        squares = measures**2 * self.variance + (centre - measures) ** 2 / self.queries
        squares += weight * self.extra_merit * (extreme - centre) ** 2
        # This is Wilson and Hilferty's gamma quantile, with c = 1/(9·shape). It needs a shape of
        # about 1 or more.
        c = divide(squares * draws / (draws - 1), (3 * centre * (1 + weight)) ** 2, 0.0)
        limit = centre * np.maximum(1 - np.minimum(c, 1 / 9) + z * np.sqrt(c), 0) ** 3
        return (np.maximum if z > 0 else np.minimum)(limit, measures)

    def extremes(self, critical: np.ndarray) -> np.ndarray:
        """The groups that can decide the interval: those with extreme limits or measures."""
        low, high = critical
        ends = [sign * self.limit(sign * z) for z in (-low, high) for sign in (1, -1)]
        # Single precision gives rounding no say in the order.
        keys = np.clip([*ends, self.measures, -self.measures], -1e30, 1e30).astype(np.float32)
        return np.unique(np.argsort(keys, kind="stable")[:, :EXTREMES])

    def quotients(self, products: np.ndarray, z: float) -> np.ndarray:
        """For each pair of measures a and b, the upper limit of a/b at `z` standard errors.

        It is the q at which q·b − a equals its error, ``√(rise² + q²·fall² − 2·r·q·rise·fall)``.
        The correlation r comes from the sums of `products` of the residuals.
        """
        errors, trust = np.sqrt(self.variance), np.sqrt(1 - self.doubt)
        # A correlation that narrows the interval counts only as far as the variances are trusted.
        r = np.clip(divide(products, np.outer(errors, errors), 0.0), -1, np.outer(trust, trust))
        a, b = self.measures[:, None], self.measures
        rise, fall = self.limit(z)[:, None] - a, b - self.limit(-z)
        square, linear = b**2 - fall**2, a * b - r * rise * fall
        root = np.sqrt(np.maximum(linear**2 - square * (a**2 - rise**2), 0))
        return divide(linear + root, square, np.inf)[~np.eye(len(b), dtype=bool)]


def _ratio_figure(tally: Tally, name: str, confidence: float) -> Figure:
    """The least pooled measure over the greatest. Showing no group does not count as fair."""
    summary, size = tally.summary, tally.summary.size
    measures = summary.measures(name)
    value = float(evaluate.ratio(measures)) if (measures > 0).any() else math.nan
    if math.isnan(value) or size < 2:
        return Figure(value, np.zeros(size), math.nan, math.nan)
    gains, merits = (summary.by_group[total] for total in MEASURES[name])
    totals = gains, merits * (gains > 0), summary.by_group["candidates"]
    squares, fourths = map(
        tally.by_group, zip(*tally.ask(partial(_powers, name), *totals), strict=True)
    )
    groups = np.flatnonzero(measures >= 0)
    errors = _errors(summary, name, squares, fourths).take(groups)

    # The lower end errs only if the truly extreme pair does, but the upper end if any pair does.
    misses = (1 - confidence) / np.array([2, max(len(groups) * (len(groups) - 1), 2)])
    # Below 30 queries, it is the extreme query that allows for there being so few.
    critical = -_student(misses, max(size - 1, 30))
    few = errors.extremes(critical)
    errors, columns = errors.take(few), np.full(len(measures), -1)
    columns[groups[few]] = np.arange(len(few))

    # The ratio rises with the least measure. Tied groups take equal parts in that.
    least, most = (np.isclose(errors.measures, end, 1e-9, 0) for end in (value, 1))
    slopes = value * (least / least.sum() - most / most.sum())
    answers = tally.ask(partial(_products, name, slopes), columns, *totals)
    products, influences = zip(*answers, strict=True)
    widest, nearest = (errors.quotients(np.sum(products, 0), z) for z in critical)
    return _figure(value, tally.by_query(influences), confidence)._replace(
        low=1 / float(widest.max(initial=1)), high=float(nearest.min(initial=1))
    )


def _errors(
    summary: AuditSummary, name: str, squares: np.ndarray, fourths: np.ndarray
) -> MeasureErrors:
    """The extreme query gives a group's usual number of candidates the best slots."""
    totals, measures, (gain, merit) = summary.by_group, summary.measures(name), MEASURES[name]
    queries = np.maximum(totals["listed"], 1)
    usual = totals["candidates"] / queries
    best = np.append(0, np.cumsum(np.sort(summary.slots.exposure_weights)[::-1]))
    exposure = np.interp(usual, np.arange(len(best)), best)
    # A few candidates say little of a group's scores, so those of all groups count as one query,
    # up to a hundred times its own.
    overall = usual * totals["scores"].sum() / totals["candidates"].sum()
    scores = (totals["scores"] + np.minimum(overall, 100 * totals["scores"] / queries)) / (
        queries + 1
    )
    extreme = {"candidates": usual, "scores": scores, "exposure": exposure}
    extreme["clicks"] = exposure * divide(scores, usual)
    # By Satterthwaite's formula, the variance rests on so many queries; on none, if it is rounding.
    support, top = squares**2 / (fourths + 1e-40), np.nanmax(measures)
    return MeasureErrors(
        measures / top,
        queries,
        squares,
        doubt=1 / (1 + (support / TRUSTED) ** 2),
        extra_merit=divide(extreme[merit], totals[merit]),
        extra_measure=np.minimum(divide(divide(extreme[gain], extreme[merit]), top), 1e50),
    )


def _residuals(name: str, part: PartTally, *totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residual of each offered entry in a query that did not show it, and of each received one.

    It is the query's part of the group's gain, less its part of the group's merit. `totals` are the
    gains, merits and candidates of the whole table.
    """
    offered, received, (gain, merit) = part.offered, part.received, MEASURES[name]
    gain_part, merit_part, count_part = (
        divide(matrix.sums[key], total[matrix.group], 0.0)
        for matrix, key, total in zip(
            (received, offered, offered), (gain, merit, "candidates"), totals, strict=True
        )
    )
    # Without a query that holds much of the merit, the measure would move by its residual over the
    # part that is left (the jackknife). The limits allow for its part of the candidates already.
    leverage = np.maximum((1 - count_part) / np.maximum(1 - merit_part, 1e-6), 1)
    return -merit_part * leverage, (gain_part - merit_part[part.entry]) * leverage[part.entry]


def _powers(name: str, part: PartTally, *totals: np.ndarray) -> list[np.ndarray]:
    """Each group's sum of its residuals' squares, and of their fourth powers."""
    unshown, shown = map(np.square, _residuals(name, part, *totals))
    times = part.repeats - np.bincount(part.entry, minlength=len(unshown))
    return [
        part.offered.by_group(times * unshown**power) + part.received.by_group(shown**power)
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
    return residuals.T @ residuals, residuals @ slopes
