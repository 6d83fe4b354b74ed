"""What each group got in each query, for one part of the queries.

A tally stays where its rows were. It gives out sums by group, which add up over the parts, and
figures by query. Nothing here has an entry for a group in a query that lacks it.
"""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fairlp.audits.showings import Reading, Showings, read_ranks, read_showings
from fairlp.errors import InputError
from fairlp.inputs import MAX_SLOTS, Attribute, Lists, Slots, owners_of, renumber
from fairlp.ranking import Rule, greedy_exposure
from fairlp.tables.candidates import Candidates, Ids, TableGroups, Weighting

# Each measure's gain and merit, as fields of `Sums`.
MEASURES = {
    "demographic_parity": ("exposure", "candidates"),
    "disparate_treatment": ("exposure", "scores"),
    "disparate_impact": ("clicks", "scores"),
}


class Sums(NamedTuple):
    """Sums over the candidates of some groups, each counted by its weight in the group."""

    candidates: np.ndarray
    scores: np.ndarray
    target: np.ndarray  # the exposure in the greedy ranking, with ties shared
    exposure: np.ndarray
    clicks: np.ndarray  # exposure times score

    def terms(self, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """The gains and the merits of one of `MEASURES`."""
        gain, merit = MEASURES[measure]
        return getattr(self, gain), getattr(self, merit)


class Summary(NamedTuple):
    """What a tally tells of itself."""

    labels: Sequence[Hashable]
    totals: Sums  # one entry a group, like the next two
    listed: np.ndarray  # how many queries have a candidate of the group
    shown: np.ndarray  # and how many gave it exposure
    queries: Ids
    each: dict[str, np.ndarray]  # figures with one entry a query
    slots: Slots  # those that a greedy ranking fills
    k: int  # those that count
    exposure: float  # all that was handed out, also outside the groups
    overlap: float  # what the groups' totals count again, where an item's weights sum to over 1
    unknown: int
    signed: bool  # whether any score is negative
    exhausted: bool  # whether a query that showed anything showed all of its candidates
    echo: bool  # whether the table is also a log within k, and gave those the ranks that they had
    ruled: list[Collection[Hashable]]  # for each rule that names a group, the labels it could name


class Pairs(NamedTuple):
    """Pairs of a query and a group, in order of query, with the sums of each.

    A catalogue gives every query the `common` sums, and has only the pairs that were shown.
    """

    query: np.ndarray
    group: np.ndarray
    sums: Sums
    common: Sums  # one entry a group
    size: int  # the number of queries

    def by_query(self, values: np.ndarray | None) -> np.ndarray:
        """Each query's sum of one value a pair, or else its number of pairs."""
        return np.bincount(self.query, values, self.size)

    def by_group(self, values: np.ndarray | None) -> np.ndarray:
        """The same for each group."""
        return np.bincount(self.group, values, len(self.common.candidates))

    def unpaired(self) -> np.ndarray:
        """For each group, the number of queries that have no pair with it."""
        return self.size - self.by_group(None)

    def only(self, kept: np.ndarray) -> "Pairs":
        """Some of the pairs."""
        sums = Sums._make(each[kept] for each in self.sums)
        return self._replace(query=self.query[kept], group=self.group[kept], sums=sums)


class Tally(NamedTuple):
    """All that is kept of some queries."""

    pairs: Pairs
    summary: Summary


def take_tally(ranked: Any, table: Any, reading: Reading, weighting: Weighting, last: int) -> Tally:
    """Tally some whole queries. `last` is the greatest rank in any query."""
    frame, log = reading.frames(table, ranked)
    candidates, groups, showings = read_showings(frame, log, reading)
    slots = _slots(weighting, last, candidates.longest)
    signed = bool(candidates.scores.min(initial=0) < 0)
    if slots.stop and signed:
        candidates = candidates._replace(scores=np.maximum(candidates.scores, 0))
    lists, attribute = candidates.lists(slots), reading.attribute(groups)
    _, position, separate, attention = weighting
    attended = showings.weigh(position, attention, lists)
    exposure = attended if separate is None else showings.weigh(separate, attention, lists)
    target = greedy_exposure(lists, slots.exposure_weights)
    greedy = greedy_exposure(lists, slots.position_weights) if slots.separate else target
    pairs = _pairs(lists, attribute, showings, exposure, target, reading.catalogue)
    unpaired, sums = pairs.unpaired(), zip(pairs.sums, pairs.common, strict=True)
    each = _ratios(pairs) | _losses(pairs) | _utilities(lists, showings, attended, greedy)
    shown = showings.candidate[showings.candidate >= 0]
    weights = attribute.matrix().dot(np.ones(len(attribute.labels)))[attribute.codes[shown]]
    exhausted = _covers(shown, candidates, showings)
    summary = Summary(
        attribute.labels,
        Sums._make(pairs.by_group(own) + unpaired * common for own, common in sums),
        pairs.size - unpaired * (not reading.catalogue),
        pairs.by_group(pairs.sums.exposure > 0),
        showings.queries,
        each | _broken(reading.rules, groups, showings, slots.asked),
        slots,
        min(slots.asked, max(last, candidates.longest)),
        float(exposure.sum()),
        float(exposure[showings.candidate >= 0] @ np.maximum(weights - 1, 0)),
        showings.unknown,
        signed,
        exhausted and not reading.catalogue,
        exhausted and _is_echo(frame, reading, candidates, showings, slots.asked),
        [groups.known(rule.on, rule.named) if rule.named else () for rule in reading.rules],
    )
    return Tally(pairs, summary)


def _slots(weighting: Weighting, last: int, longest: int) -> Slots:
    """By default there are as many as there are weights, or else as the `last` rank."""
    weights = weighting.position_weights, weighting.exposure_weights
    if not all(each is None or isinstance(each, str) for each in weights):
        return weighting.slots(max(last, longest))
    if weighting.k is None and last > MAX_SLOTS:
        raise InputError(f"the greatest rank is {last:,}, and the limit is {MAX_SLOTS:,}. Pass k.")
    return weighting._replace(k=last if weighting.k is None else weighting.k).slots(longest)


def _covers(shown: np.ndarray, candidates: Candidates, showings: Showings) -> bool:
    """Whether the candidates `shown` are all those of the queries that have a showing."""
    lengths = np.diff(candidates.starts)  # a catalogue is list 0, and counts once
    offered = lengths[np.isin(np.arange(len(lengths)), showings.owners)].sum()
    return bool(len(shown) >= offered and np.count_nonzero(np.bincount(shown)) == offered)


def _is_echo(
    frame: Any, reading: Reading, candidates: Candidates, showings: Showings, k: int
) -> bool:
    """Whether every row of the table has a rank within `k`, at which its query showed it."""
    if reading.rank in frame.columns:
        with suppress(InputError):  # the table's own column may hold anything
            ranks, known = read_ranks(frame, reading.rank), showings.candidate >= 0
            shown = showings.candidate[known]
            same = shown[ranks[candidates.rows[shown]] == showings.slot[known] + 1]
            # Many showings may reach every rank by chance, but only a log has their column.
            logged = bool(reading.repeat) and set(reading.repeat) <= set(frame.columns)
            once = logged or np.bincount(shown).max(initial=0) <= 1
            return bool(once and ranks.max(initial=0) <= k and _covers(same, candidates, showings))
    return False


def _pairs(
    lists: Lists,
    attribute: Attribute,
    showings: Showings,
    exposure: np.ndarray,
    target: np.ndarray,
    catalogue: bool,
) -> Pairs:
    """The pairs, from each ranked row's `exposure` and each candidate's `target`."""
    size, width, known = len(showings.queries.codes), len(attribute.labels), showings.candidate >= 0
    shown, owner = showings.candidate[known], showings.owners[showings.showing[known]]
    item, group, weight = _memberships(attribute, slice(None))
    offered = weight, weight * lists.scores[item], weight * target[item]
    row, row_group, row_weight = _memberships(attribute, shown)
    received = row_weight * exposure[known][row]
    keys, nothing = owner[row] * width + row_group, np.zeros(width)
    if catalogue:
        pairs, place = renumber(keys)
        common = Sums._make([*(np.bincount(group, e, width) for e in offered), nothing, nothing])
        listed = [each[pairs % max(width, 1)] for each in common[:3]]
    else:
        pairs, own = renumber(lists.owners()[item] * width + group)
        common, place = Sums._make([nothing] * 5), np.searchsorted(pairs, keys)
        listed = [np.bincount(own, each, len(pairs)) for each in offered]
    clicks = received * lists.scores[shown][row]
    sums = Sums._make([*listed, *(np.bincount(place, e, len(pairs)) for e in (received, clicks))])
    query, group = np.divmod(pairs, max(width, 1))
    return Pairs(query, group, sums, common, size)


def _memberships(attribute: Attribute, items: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """For each weight that some items have in a group: which of them, the group, and the weight."""
    codes = attribute.codes[items]
    if attribute.members is None and not attribute.incomplete:
        return slice(None), codes, np.ones(len(codes))
    rows = attribute.matrix().take(codes)
    return owners_of(rows.first), rows.group, rows.weight


def divide(top: np.ndarray, bottom: Any, otherwise: float = np.nan) -> np.ndarray:
    """The quotient, where `bottom` is positive."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.divide(top, bottom, out=np.full(top.shape, otherwise), where=bottom > 0)


def _ratios(pairs: Pairs) -> dict[str, np.ndarray]:
    """Each query's least measure over its greatest; NaN unless it shows one of two groups."""
    found = {}
    for name in MEASURES:
        gains, merits = pairs.sums.terms(name)
        low, high = np.full(pairs.size, np.inf), np.zeros(pairs.size)
        np.minimum.at(low, pairs.query, divide(gains, merits, np.inf))
        np.maximum.at(high, pairs.query, divide(gains, merits, 0.0))
        paired, common = pairs.by_query(merits > 0), np.count_nonzero(pairs.common.terms(name)[1])
        low[paired < common] = 0
        found[name] = divide(low, high * (np.maximum(paired, common) > 1))
    return found


def _losses(pairs: Pairs) -> dict[str, np.ndarray]:
    """Each query's squared distance from its groups' targets, and the two parts that vary."""
    x, target, common = pairs.sums.exposure, pairs.sums.target, pairs.common.target
    unpaired = np.maximum(common @ common - pairs.by_query(common[pairs.group] ** 2), 0)
    loss, disparity = pairs.by_query((x - target) ** 2) + unpaired, pairs.by_query(x * x)
    return {
        "expected_exposure_loss": loss * (loss > 1e-14 * disparity),  # any less is rounding
        "expected_exposure_disparity": disparity,
        "expected_exposure_relevance": pairs.by_query(x * target),
    }


def _utilities(
    lists: Lists, showings: Showings, weights: np.ndarray, greedy: np.ndarray
) -> dict[str, np.ndarray]:
    """Each query's nDCG, its utility and the greedy ranking's, and whether it showed nothing."""
    slots, size, owner = lists.slots, len(showings.queries.codes), showings.owners[showings.showing]
    # An item is useful once, or else a list that repeats its best one would beat the ideal.
    useful = np.where(showings.repeated(), -1, showings.candidate)
    shown, best = weights * np.append(lists.scores, 0.0)[useful], greedy * lists.scores

    def ideal(terms: np.ndarray) -> np.ndarray:  # a catalogue is one list, or none if it is empty
        return np.resize(lists.sums(terms), size)

    return {
        "ndcg": divide(np.bincount(owner, np.maximum(shown, 0), size), ideal(np.maximum(best, 0))),
        "utility": np.bincount(owner, shown, size),
        "greedy_utility": ideal(best),
        "unranked": np.bincount(owner[showings.slot < slots.asked], minlength=size) == 0,
    }


def _broken(
    rules: Sequence[Rule], groups: TableGroups, showings: Showings, k: int
) -> dict[str, np.ndarray]:
    """For each rule, how many of each query's lists break it."""
    counted, size, found = showings.slot < k, len(showings.queries.codes), {}
    rows = showings.showing[counted], showings.slot[counted], showings.candidate[counted]
    for at, rule in enumerate(rules):
        broken = rule.broken(
            groups.attribute(rule.on, rule.missing), *rows, len(showings.owners), k
        )
        found[f"rule {at}"] = np.bincount(showings.owners[broken], minlength=size)
    return found
