"""The tallies of all the parts, added up: the same steps in memory and on Dask."""

import math
from collections.abc import Sequence
from functools import partial
from operator import add, attrgetter
from typing import NamedTuple

import numpy as np

from fairlp.model.measures import gini, measure_ratio
from fairlp.solvers.pooled.parts import LocalParts, Parts
from fairlp.tables.audit.intervals import Estimates, critical_values, ratio_interval, watched
from fairlp.tables.audit.tally import (
    MEASURES,
    Scales,
    Summary,
    Sums,
    divide,
    pair_errors,
    spread_errors,
)
from fairlp.tables.partitions import merge_labels
from fairlp.tables.reading.ids import align

TOP = 0.01  # the part of the groups whose share of exposure a report prints
TOP_SHARE = f"top_share({TOP})"


class Findings(NamedTuple):
    """Everything that a report states."""

    whole: Summary  # of all the queries, in order
    measures: np.ndarray  # (measures, groups); NaN where a group has none
    intervals: list[tuple[float, float]]  # of each measure's ratio
    moves: dict[str, np.ndarray]  # how far each query moves each pooled figure


def ratio(measures: np.ndarray) -> np.ndarray:
    """`measure_ratio`, but showing no group at all does not count as fair."""
    return np.where((measures > 0).any(axis=-1), measure_ratio(measures), np.nan)


def top_count(part: float, groups: int) -> int:
    """How many groups make up a `part` of them, rounded up."""
    return math.ceil(part * groups * (1 - 1e-12))


def add_up(tallies: Parts, name: str, confidence: float) -> Findings:
    """Sum the parts, and then ask each how its queries differ from those sums."""
    whole, places, order = _merge(tallies.collect(attrgetter("summary")), name)
    gains, merits = whole.totals.terms()
    if whole.signed:  # a negative score is no merit
        merits[[merit == "scores" for _, merit in MEASURES.values()]] = 0
    measures = divide(gains, merits)
    scales = Scales(gains, merits, _extremes(measures), *_slopes(whole))
    own = LocalParts([Scales(*(each[..., at] for each in scales)) for at in places])
    powers, moves = zip(*tallies.collect(spread_errors, own), strict=True)
    squares, fourths = _sum_at(places, powers, len(whole.labels))
    names = *MEASURES, "gini", TOP_SHARE, "coverage"
    moved = dict(zip(names, np.concatenate(moves, axis=1)[:, order], strict=True))

    estimates = _estimates(whole, measures, squares, fourths)
    groups = [np.flatnonzero(~np.isnan(each.measures)) for each in estimates]
    critical = [critical_values(len(each), len(order), confidence) for each in groups]
    groups = [
        at[watched(e.take(at), z)] for e, at, z in zip(estimates, groups, critical, strict=True)
    ]
    few, position = np.unique(np.concatenate(groups)), np.full(len(whole.labels), -1)
    position[few] = np.arange(len(few))
    among = LocalParts([position[at] for at in places])
    products = tallies.reduce(add, partial(pair_errors, count=len(few)), own, among)
    intervals = [
        ratio_interval(each.take(at), product[np.ix_(position[at], position[at])], z)
        if len(order) > 1 and (each.measures > 0).any()
        else (math.nan, math.nan)
        for each, at, product, z in zip(estimates, groups, products, critical, strict=True)
    ]
    return Findings(whole, measures, intervals, moved)


def _merge(parts: Sequence[Summary], name: str) -> tuple[Summary, list[np.ndarray], np.ndarray]:
    """One summary, where each part's groups are in it, and the order of the parts' queries."""
    labels, places = merge_labels([part.labels for part in parts], name)
    sides = align(*(part.queries for part in parts))
    codes = np.concatenate([side.codes for side in sides])
    order = np.argsort(codes)

    def by_group(field: str) -> np.ndarray:
        return _sum_at(places, [np.asarray(getattr(part, field)) for part in parts], len(labels))

    whole = Summary(
        labels,
        Sums(*by_group("totals")),
        by_group("listed"),
        by_group("shown"),
        sides[0]._replace(codes=codes[order]),
        {key: np.concatenate([part.each[key] for part in parts])[order] for key in parts[0].each},
        max((part.slots for part in parts), key=attrgetter("k")),
        math.fsum(part.exposure for part in parts),
        sum(part.unknown for part in parts),
        any(part.signed for part in parts),
    )
    return whole, places, order


def _sum_at(places: Sequence[np.ndarray], values: Sequence[np.ndarray], groups: int) -> np.ndarray:
    """The sum of the parts' `values`, whose last axis is each part's own groups."""
    total = np.zeros((*values[0].shape[:-1], groups))
    for at, each in zip(places, values, strict=True):
        total[..., at] += each
    return total


def _extremes(measures: np.ndarray) -> np.ndarray:
    """How each ratio moves with the relative error of each group's measure."""
    slopes = np.zeros(measures.shape)
    for row, values, value in zip(slopes, measures, ratio(measures), strict=True):
        if value > 0:
            # Tied groups take equal parts, so that rounding does not choose among them.
            for end, sign in ((np.nanmin(values), 1), (np.nanmax(values), -1)):
                tied = np.isclose(values, end, rtol=1e-9, atol=0)
                row += sign * value * tied / tied.sum()
    return slopes


def _slopes(whole: Summary) -> tuple[np.ndarray, np.ndarray]:
    """The last two fields of `Scales`."""
    totals, count = whole.totals.exposure, len(whole.labels)
    alone = (whole.shown == 1) / max(count, 1)
    if not totals.any():
        return np.zeros((2, count)), alone
    # Tied groups share their ranks. Single precision keeps rounding from parting them.
    _, tier, tied = np.unique((totals / totals.max()).astype(np.float32), False, True, True)
    below = np.cumsum(tied) - tied
    ranks = ((2 * below + tied - count) / count)[tier]
    top = np.clip((below + tied - count + top_count(TOP, count)) / tied, 0, 1)[tier]
    inequality = (ranks - gini(totals)) / totals.sum()
    return np.array([inequality, (top - top @ totals / whole.exposure) / whole.exposure]), alone


def _estimates(
    whole: Summary, measures: np.ndarray, squares: np.ndarray, fourths: np.ndarray
) -> list[Estimates]:
    """Each measure, beside one more query that gives a group its usual candidates' best slots."""
    totals, queries = whole.totals, np.maximum(whole.listed, 1)
    usual = totals.candidates / queries
    best = np.append(0, np.cumsum(np.sort(whole.slots.exposure_weights)[::-1]))
    exposure = np.interp(usual, np.arange(len(best)), best)
    # A few candidates say little of a group's scores, so those of all groups count as one query.
    overall = totals.scores.sum() / (totals.candidates.sum() or 1)
    scores = (totals.scores + usual * overall) / (queries + 1)
    extreme = Sums(usual, scores, exposure, exposure, exposure * divide(scores, usual))
    gains, merits = extreme.terms()
    # In parts of the greatest measure, whose squares cannot overflow.
    top = np.fmax.reduce(measures, axis=1, initial=0.0, keepdims=True)
    rows = divide(measures, top), squares, fourths, divide(merits, whole.totals.terms()[1])
    return [
        Estimates(m, queries, *errors, merit, np.minimum(most, 1e100))
        for m, *errors, merit, most in zip(*rows, divide(divide(gains, merits), top), strict=True)
    ]
