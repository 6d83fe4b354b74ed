"""What each group was offered and what it received in each query, and the sums of those.

Both are sparse matrices with a column a group, so memory follows the rows. What was offered has a
row for each list of candidates, and what was received has one for each query. Those are the same
rows, unless all the queries share a catalogue, which is one list.

A row's entries are those of one visit. Sums over the rows count each by its traffic.
"""

import math
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.audits.impressions import AuditSettings, Impressions, read_impressions
from fairlp.inputs import (
    MAX_SLOTS,
    Attribute,
    Lists,
    Slots,
    owners_of,
    renumber_pairs,
    require_at_most,
)
from fairlp.model.evaluate import divide
from fairlp.problem import LocalParts, Parts, Work
from fairlp.ranking import greedy_exposure
from fairlp.tables.candidates import Weighting
from fairlp.tables.ids import Ids, align
from fairlp.tables.partitions import merge_labels
from fairlp.tables.statement import Known, known_labels, require_known

Columns = dict[str, np.ndarray]

# Each measure is a sum that was received, its gain, over one that was offered, its merit.
MEASURES = {
    "demographic_parity": ("exposure", "candidates"),
    "disparate_treatment": ("exposure", "scores"),
    "disparate_impact": ("clicks", "scores"),
}
LOSS = "expected_exposure_loss"
DISPARITY = "expected_exposure_disparity"
RELEVANCE = "expected_exposure_relevance"

ROUNDING = 1e-13  # a loss that is a smaller part of the disparity is a rounding error


class GroupMatrix(NamedTuple):
    """Sparse matrices that have the same entries, in coordinate form."""

    row: np.ndarray
    group: np.ndarray
    sums: Columns  # over the entry's candidates, each times its weight in the group
    traffic: np.ndarray  # how many times each row counts
    rows: int
    groups: int

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Each row's sum of one value an entry."""
        return np.bincount(self.row, values, self.rows)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Each group's sum of one value an entry."""
        return np.bincount(self.group, values, self.groups)

    def totals(self) -> Columns:
        """Each group's total of each of the `sums`, in which a row counts by its `traffic`."""
        traffic = self.traffic[self.row]
        return {name: self.by_group(values * traffic) for name, values in self.sums.items()}


class LogCounts(NamedTuple):
    """Single numbers that add up over the parts."""

    exposure: float  # all that was handed out, also outside the groups
    counted: float  # the same, with an item counted as often as its weights in groups add up to
    unknown: float  # ranked rows that are no candidates
    negative: int | np.integer  # scores below 0
    unshown: int  # candidates that were not shown, though their query showed something
    original: int  # parts whose table is more than a copy of their log


class AuditSummary(NamedTuple):
    """What the caller learns of one part, or of all of them."""

    labels: Sequence[Hashable]
    by_group: Columns  # the totals of what was offered and received
    queries: Ids
    by_query: Columns
    counts: LogCounts
    slots: Slots  # those that the greedy ranking fills
    known: Known = ()  # in a part, the labels that the rules could name

    @property
    def traffic(self) -> np.ndarray:
        """How many times each query counts: once, unless a column says otherwise."""
        return self.by_query["traffic"]

    def measures(self, name: str) -> np.ndarray:
        """Each group's pooled measure of this name, or NaN if it has none."""
        gain, merit = MEASURES[name]
        return divide(self.by_group[gain], self.by_group[merit])

    def top_count(self, part: float) -> int:
        """How many groups make up a `part` of them, rounded up."""
        return math.ceil(part * len(self.labels) * (1 - 1e-12))

    def top_share(self, part: float) -> float:
        """As `Audit.top_share`."""
        top = np.sort(self.by_group["exposure"])[::-1][: self.top_count(part)]
        return float(divide(top.sum(), self.counts.counted))


class PartTally(NamedTuple):
    """All that is kept of some queries. It stays where their rows were."""

    offered: GroupMatrix  # of "candidates", "scores", "target", and "listed", which is 1
    received: GroupMatrix  # of "exposure", "clicks", and "shown", whether there was any exposure
    entry: np.ndarray  # for each entry of `received`, the one of `offered` that it drew on
    summary: AuditSummary


def tally_part(settings: AuditSettings, last_rank: int, ranked: object, table: object) -> PartTally:
    """Tally some whole queries. `last_rank` is the greatest in any part."""
    frame, log = settings.frames(table, ranked)
    candidates, groups, impressions = read_impressions(frame, log, settings)
    slots = _slots(settings.weighting, last_rank, candidates.longest)
    negative = np.count_nonzero(candidates.scores < 0)
    if slots.stop:  # a negative score stops no one
        candidates = candidates._replace(scores=np.maximum(candidates.scores, 0))
    lists, attribute = candidates.lists(slots), settings.attribute(groups)
    attention, exposure = impressions.weights(lists, settings)
    target = greedy_exposure(lists, slots.exposure_weights)
    greedy = greedy_exposure(lists, slots.position_weights) if slots.separate else target

    offered, received, entry = _matrices(lists, attribute, impressions, exposure, target)
    by_group = offered.totals() | received.totals()
    by_query = _fairness(offered, received, entry) | _utility(lists, impressions, attention, greedy)
    by_query["traffic"] = impressions.traffic
    by_query |= impressions.by_outcome(settings.rules, lists, groups)

    delivered = exposure * impressions.traffic[impressions.query]
    shown, handed_out = impressions.candidate[impressions.known], delivered.sum()
    weights = attribute.matrix().dot(np.ones(offered.groups))[attribute.codes[shown]]
    counted = handed_out + delivered[impressions.known] @ np.maximum(weights - 1, 0)
    showable = np.diff(lists.starts) @ np.isin(np.arange(lists.size), impressions.query)
    unshown = showable - np.count_nonzero(np.bincount(shown))
    original = unshown or not impressions.are_copied_in(frame, candidates, slots.asked, settings)
    summary = AuditSummary(
        attribute.labels,
        by_group,
        impressions.queries,
        by_query,
        LogCounts(handed_out, counted, impressions.unknown, negative, unshown, original),
        slots,
        known_labels(settings.rules, groups),
    )
    return PartTally(offered, received, entry, summary)


def _slots(weighting: Weighting, last_rank: int, longest: int) -> Slots:
    """By default there are as many as there are weights, or else as the `last_rank`."""
    weights = weighting.position_weights, weighting.exposure_weights
    if not all(isinstance(each, str | None) for each in weights):
        return weighting.slots(max(last_rank, longest))
    if weighting.k is None:
        require_at_most(last_rank, MAX_SLOTS, "the greatest rank is {:,}", ". Pass k.")
        weighting = weighting._replace(k=last_rank)
    return weighting.slots(longest)


def _matrices(
    lists: Lists,
    attribute: Attribute,
    impressions: Impressions,
    exposure: np.ndarray,
    target: np.ndarray,
) -> tuple[GroupMatrix, GroupMatrix, np.ndarray]:
    """The first three fields of a `PartTally`, from each impression's `exposure`.

    A candidate's `target` is its exposure in the greedy ranking.
    """
    width = len(attribute.labels)

    def matrix(
        codes: np.ndarray, row: np.ndarray, traffic: np.ndarray, **values: np.ndarray
    ) -> GroupMatrix:
        # Unless every candidate has one plain label, repeat each for every group that it is in.
        if attribute.members or attribute.incomplete:
            members = attribute.matrix().take(codes)
            item = owners_of(members.first)
            values = {name: members.weight * each[item] for name, each in values.items()}
            row, codes = row[item], members.group
        row, group, entry = renumber_pairs(row, codes, width)
        sums = {name: np.bincount(entry, each) for name, each in values.items()}
        return GroupMatrix(row, group, sums, traffic, len(traffic), width)

    offers = {"candidates": np.ones(len(target)), "scores": lists.scores, "target": target}
    # Every query of a catalogue has list 0.
    list_of = np.arange(impressions.size) % max(lists.size, 1)
    traffic = np.bincount(list_of, impressions.traffic, lists.size)
    offered = matrix(attribute.codes, lists.owners(), traffic, **offers)
    offered.sums["listed"] = np.ones(len(offered.row))
    known = impressions.known
    received = matrix(
        attribute.codes[impressions.candidate[known]],
        impressions.query[known],
        impressions.traffic,
        exposure=exposure[known],
        clicks=(exposure * impressions.scores(lists))[known],
    )
    received.sums["shown"] = received.sums["exposure"] > 0
    wanted = list_of[received.row] * width + received.group
    return offered, received, np.searchsorted(offered.row * width + offered.group, wanted)


def _fairness(offered: GroupMatrix, received: GroupMatrix, entry: np.ndarray) -> Columns:
    """Each query's expected exposure figures (Diaz et al., 2020), and its ratio of each measure."""

    def of_list(values: np.ndarray) -> np.ndarray:
        """For each query, the sum of one value an offered entry over its list."""
        return np.resize(offered.by_row(values), received.rows)

    exposure, target = received.sums["exposure"], offered.sums["target"]
    disparity, relevance = received.by_row(exposure**2), received.by_row(exposure * target[entry])
    loss = disparity - 2 * relevance + of_list(target**2)
    figures = {
        LOSS: loss * (loss > ROUNDING * disparity),
        DISPARITY: disparity,
        RELEVANCE: relevance,
    }
    for name, (gain, merit) in MEASURES.items():
        merits = offered.sums[merit]
        measures = divide(received.sums[gain], merits[entry])
        low, high = np.full((2, received.rows), np.nan)
        np.fmin.at(low, received.row, measures)
        np.fmax.at(high, received.row, measures)
        compared = of_list(merits > 0)
        low[received.by_row(measures >= 0) < compared] = 0  # some group was not shown
        figures[name] = divide(low, high * (compared > 1))
    return figures


def _utility(
    lists: Lists, impressions: Impressions, attention: np.ndarray, greedy: np.ndarray
) -> Columns:
    """Each query's nDCG, its utility and the greedy ranking's, and whether it showed nothing."""
    # An item is useful once, or else a list that repeats its best one would beat the ideal.
    gains = attention * impressions.scores(lists) * impressions.is_first()
    best = greedy * lists.scores
    total, ideal = (np.resize(lists.sums(each), impressions.size) for each in (best, best.clip(0)))
    return {
        "ndcg": divide(impressions.by_query(gains.clip(0)), ideal),
        "utility": impressions.by_query(gains),
        "greedy_utility": total,
        "unranked": impressions.by_query(impressions.slot < lists.slots.asked) == 0,
    }


class AuditTally:
    """The `PartTally`s of a whole audit, and their `summary`, whose queries are in order."""

    def __init__(self, parts: Parts, settings: AuditSettings) -> None:
        each: list[AuditSummary] = parts.collect(attrgetter("summary"))
        require_known(settings.rules, [part.known for part in each])
        labels, self._positions = merge_labels([part.labels for part in each], settings.names.group)
        queries = align(*(part.queries for part in each))
        codes = np.concatenate([part.codes for part in queries])
        self._parts, self._order = parts, np.argsort(codes)
        self.summary = AuditSummary(
            labels,
            {key: self.by_group([p.by_group[key] for p in each]) for key in each[0].by_group},
            queries[0]._replace(codes=np.sort(codes)),
            {key: self.by_query([p.by_query[key] for p in each]) for key in each[0].by_query},
            LogCounts._make(map(sum, zip(*(part.counts for part in each), strict=True))),
            max((part.slots for part in each), key=attrgetter("k")),
        )
        lacking = [] if settings.names.score else ["utility", "greedy_utility", LOSS, RELEVANCE]
        if self.summary.counts.negative:  # such scores are no merit
            self.summary.by_group["scores"][:] = 0
            lacking = ["disparate_treatment", "disparate_impact"]
        self.summary.by_query.update(dict.fromkeys(lacking, np.full(len(codes), np.nan)))

    def ask(self, work: Work, *by_group: np.ndarray) -> list[Any]:
        """``work(part, *by_group)`` for each part, with only the entries of its own groups."""
        dealt = (LocalParts([each[own] for own in self._positions]) for each in by_group)
        return self._parts.collect(work, *dealt)

    def by_group(self, answers: Sequence[np.ndarray]) -> np.ndarray:
        """The sum of the parts' `answers`, which have one entry for each of their own groups."""
        return np.bincount(np.concatenate(self._positions), np.concatenate(answers))

    def by_query(self, answers: Sequence[np.ndarray]) -> np.ndarray:
        """The parts' `answers`, which have one entry for each of their own queries, in order."""
        return np.concatenate(answers)[self._order]
