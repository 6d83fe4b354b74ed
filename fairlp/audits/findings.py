"""The tallies of all the parts, added up: the same steps in memory and on Dask."""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.audits.intervals import Estimates, critical_values, ratio_interval, watched
from fairlp.audits.residuals import exposure_moves, residual_powers, residual_products
from fairlp.audits.tally import MEASURES, Summary, Sums, Tally, divide
from fairlp.model import evaluate
from fairlp.problem import LocalParts, Parts, Work
from fairlp.tables.candidates import align
from fairlp.tables.partitions import merge_labels

TOP = 0.01  # the part of the groups whose share of exposure a report prints
TOP_SHARE = f"top_share({TOP})"


class Findings(NamedTuple):
    """Everything that a report states."""

    whole: Summary  # of all the queries, in order
    measures: dict[str, np.ndarray]  # one entry a group; NaN where it has none
    intervals: dict[str, tuple[float, float]]  # of each measure's ratio
    moves: dict[str, np.ndarray]  # how far each query moves each pooled figure


class Placing(NamedTuple):
    """Where the parts' groups and queries are among those of the whole table."""

    places: list[np.ndarray]  # for each part, the position of each of its groups
    groups: int
    order: np.ndarray  # sorts the parts' queries, laid end to end

    def deal(self, values: np.ndarray) -> LocalParts:
        """Each part's own entries of `values`, whose last axis is the groups."""
        return LocalParts([values[..., at] for at in self.places])

    def by_group(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The sum of the parts' `values`, whose last axis is each part's own groups."""
        total = np.zeros((*np.shape(values[0])[:-1], self.groups))
        for at, each in zip(self.places, values, strict=True):
            total[..., at] += each
        return total

    def by_query(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The parts' `values`, whose last axis is each part's own queries, in the whole's order."""
        return np.concatenate(values, axis=-1)[..., self.order]


def ratio(measures: np.ndarray) -> float:
    """`measure_ratio`, but showing no group at all does not count as fair."""
    return float(evaluate.ratio(measures)) if (measures > 0).any() else math.nan


def top_count(part: float, groups: int) -> int:
    """How many groups make up a `part` of them, rounded up."""
    return math.ceil(part * groups * (1 - 1e-12))


def add_up(tallies: Parts, name: Any, confidence: float) -> Findings:
    """Sum the parts, and then ask each how its queries differ from those sums."""
    whole, placing = _merge(tallies.collect(attrgetter("summary")), name)
    moves = placing.by_query(tallies.collect(exposure_moves, placing.deal(_slopes(whole))))
    found = Findings(whole, {}, {}, dict(zip(("gini", TOP_SHARE, "coverage"), moves, strict=True)))
    for measure, (_, merit) in MEASURES.items():
        gains, merits = whole.totals.terms(measure)
        # A negative score is no merit.
        found.measures[measure] = divide(gains, merits * (merit != "scores" or not whole.signed))
        found.intervals[measure] = math.nan, math.nan
        found.moves[measure] = np.zeros(len(placing.order))
    names = [name for name, measures in found.measures.items() if (measures > 0).any()]
    if names and len(placing.order) > 1:
        _add_errors(found, tallies, placing, names, confidence)
    return found


def _add_errors(
    found: Findings, tallies: Parts, placing: Placing, names: list[str], confidence: float
) -> None:
    """Fill in the interval of each of these measures' ratios, and how far each query moves it."""
    sums = found.whole.totals
    terms = np.array([(*sums.terms(name), sums.candidates) for name in names])
    totals = placing.deal(terms * (terms[:, :1] > 0))
    powers = placing.by_group(tallies.collect(partial(_each, residual_powers, names), totals))
    places, watches = np.full((len(names), placing.groups), -1), []
    for name, own, place in zip(names, powers, places, strict=True):
        groups = np.flatnonzero(~np.isnan(found.measures[name]))
        estimates = _estimates(found.whole, name, found.measures[name], *own).take(groups)
        critical = critical_values(len(groups), len(placing.order), confidence)
        few = watched(estimates, critical)
        place[groups[few]] = np.arange(len(few))
        watches.append((estimates.take(few), critical))
    slopes = LocalParts([[_extremes(few.measures) for few, _ in watches]] * len(placing.places))
    work = partial(_each, residual_products, names)
    parts = tallies.collect(work, totals, placing.deal(places), slopes)
    for at, (name, (estimates, critical)) in enumerate(zip(names, watches, strict=True)):
        products, moves = zip(*(part[at] for part in parts), strict=True)
        found.intervals[name] = ratio_interval(estimates, np.sum(products, axis=0), critical)
        found.moves[name] = placing.by_query(moves)


def _each(work: Work, names: list[str], tally: Tally, *arguments: Any) -> list[Any]:
    """`work` for each measure, with its entry of each argument. One pass serves them all."""
    return [work(tally.pairs, *own) for own in zip(names, *arguments, strict=True)]


def _merge(parts: Sequence[Summary], name: Any) -> tuple[Summary, Placing]:
    """The summary of all the parts, and where each part is in it."""
    labels, places = merge_labels([part.labels for part in parts], name)
    sides = align(*(part.queries for part in parts))
    codes = np.concatenate([side.codes for side in sides])
    placing = Placing(places, len(labels), np.argsort(codes))
    whole = Summary(
        labels,
        Sums._make(map(placing.by_group, zip(*(part.totals for part in parts), strict=True))),
        placing.by_group([part.listed for part in parts]),
        placing.by_group([part.shown for part in parts]),
        sides[0]._replace(codes=codes[placing.order]),
        {key: placing.by_query([part.each[key] for part in parts]) for key in parts[0].each},
        max((part.slots for part in parts), key=attrgetter("k")),
        max(part.k for part in parts),
        math.fsum(part.exposure for part in parts),
        math.fsum(part.overlap for part in parts),
        sum(part.unknown for part in parts),
        any(part.signed for part in parts),
        all(part.exhausted for part in parts),
        all(part.echo for part in parts),
        [set().union(*each) for each in zip(*(part.ruled for part in parts), strict=True)],
    )
    return whole, placing


def _extremes(measures: np.ndarray) -> np.ndarray:
    """How the ratio moves with the logarithm of each measure."""
    # Tied groups take equal parts, so that rounding does not choose among them.
    least, most = (np.isclose(measures, end, 1e-9, 0) for end in (measures.min(), measures.max()))
    return ratio(measures) * (least / least.sum() - most / most.sum())


def _slopes(whole: Summary) -> np.ndarray:
    """For `exposure_moves`: the slopes of Gini, of the top share and of coverage."""
    totals, count = whole.totals.exposure, len(whole.labels)
    if not totals.any():
        return np.zeros((3, count))
    # Tied groups share their ranks. Single precision keeps rounding from parting them.
    _, tier, tied = np.unique((totals / totals.max()).astype(np.float32), False, True, True)
    below = np.cumsum(tied) - tied
    ranks = ((2 * below + tied - count) / count)[tier]
    top = np.clip((below + tied - count + top_count(TOP, count)) / tied, 0, 1)[tier]
    alone = (whole.shown == 1) / count  # only one query stands between these and no showing
    inequality, counted = (
        (ranks - evaluate.gini(totals)) / totals.sum(),
        whole.exposure + whole.overlap,
    )
    return np.array([inequality, (top - top @ totals / counted) / counted, alone])


def _estimates(
    whole: Summary, name: str, measures: np.ndarray, squares: np.ndarray, fourths: np.ndarray
) -> Estimates:
    """One measure, beside one more query that gives a group's usual candidates the best slots."""
    totals, queries = whole.totals, np.maximum(whole.listed, 1)
    usual = totals.candidates / queries
    best = np.append(0, np.cumsum(np.sort(whole.slots.exposure_weights)[::-1]))
    exposure = np.interp(usual, np.arange(len(best)), best)
    # A few candidates say little of a group's scores, so those of all groups count as one query,
    # up to a hundred times its own.
    overall = usual * totals.scores.sum() / totals.candidates.sum()
    scores = (totals.scores + np.minimum(overall, 100 * totals.scores / queries)) / (queries + 1)
    extreme = Sums(usual, scores, exposure, exposure, exposure * divide(scores, usual))
    gain, merit = extreme.terms(name)
    # In parts of the greatest measure, whose squares cannot overflow.
    top, part = np.nanmax(measures), divide(merit, totals.terms(name)[1])
    most = np.minimum(divide(divide(gain, merit), top), 1e50)
    return Estimates(measures / top, queries, squares, fourths, part, most)
