"""What each group got in each query, for one part of the queries.

A tally stays where its rows were. It gives out sums by group, which add up over the parts, and
figures by query. Nothing here has an entry for a group in a query that lacks it.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.model.attention import Slots
from fairlp.model.attribute import Attribute
from fairlp.model.lists import Lists
from fairlp.model.members import owners_of, renumber
from fairlp.model.rules import Rule
from fairlp.tables.audit.showings import Reading, Showings, read_showings
from fairlp.tables.reading.candidates import TableGroups, Weighting
from fairlp.tables.reading.ids import Ids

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

    def terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The gain and the merit of each measure, in rows."""
        gains, merits = np.array(
            [[getattr(self, f) for f in pair] for pair in MEASURES.values()]
        ).swapaxes(0, 1)
        return gains, merits


class Summary(NamedTuple):
    """What a tally tells of itself."""

    labels: Sequence[Hashable]
    totals: Sums  # one entry a group, like the next two
    listed: np.ndarray  # how many queries have a candidate of the group
    shown: np.ndarray  # and how many gave it exposure
    queries: Ids
    each: dict[str, np.ndarray]  # figures with one entry a query
    slots: Slots
    exposure: float  # all that was handed out, also outside the groups
    unknown: int
    signed: bool  # whether any score is negative


class Tally(NamedTuple):
    """Pairs of a query and a group, by query, with the sums of each.

    A catalogue gives every query the `common` sums. Its pairs are only those that were shown.
    """

    query: np.ndarray
    group: np.ndarray
    sums: Sums
    common: Sums  # one entry a group
    summary: Summary


def take_tally(table: Any, ranked: Any, reading: Reading, weighting: Weighting, last: int) -> Tally:
    """Tally some whole queries. `last` is the greatest rank in any query."""
    candidates, groups, showings = read_showings(*reading.frames(table, ranked), reading)
    slots = weighting.slots(max(last, candidates.longest))
    signed = bool(candidates.scores.min(initial=0) < 0)
    if slots.stop and signed:
        candidates = candidates._replace(scores=np.maximum(candidates.scores, 0))
    lists, size = candidates.lists(slots), len(showings.queries.codes)
    attribute = reading.attribute(groups)
    exposure = showings.weigh(slots.exposure_weights, slots, lists.scores)
    target = lists.greedy(slots.exposure_weights)
    query, group, sums, common = _pairs(lists, attribute, showings, exposure, target, reading)

    width = len(attribute.labels)
    absent = size - np.bincount(group, minlength=width)
    totals = Sums(
        *(np.bincount(group, s, width) + absent * c for s, c in zip(sums, common, strict=True))
    )
    each = _ratios(query, group, sums, common, size) | _losses(query, group, sums, common, size)
    each |= _utilities(
        lists, showings, lists.greedy(slots.position_weights) if slots.separate else target
    )
    each |= _broken(reading.rules, groups, showings, slots.asked)
    summary = Summary(
        attribute.labels,
        totals,
        size - absent * (not reading.catalogue),
        np.bincount(group[sums.exposure > 0], minlength=width),
        showings.queries,
        each,
        slots,
        float(exposure.sum()),
        showings.unknown,
        signed,
    )
    return Tally(query, group, sums, common, summary)


def _pairs(
    lists: Lists,
    attribute: Attribute,
    showings: Showings,
    exposure: np.ndarray,
    target: np.ndarray,
    reading: Reading,
) -> tuple[np.ndarray, np.ndarray, Sums, Sums]:
    """The first four fields of a `Tally`, from each ranked row's exposure and each candidate's
    target."""
    width, known = len(attribute.labels), showings.candidate >= 0
    shown, exposure = showings.candidate[known], exposure[known]
    item, group, weight = _memberships(attribute, slice(None))
    row, row_group, row_weight = _memberships(attribute, shown)
    keys = showings.owners[showings.showing[known]][row] * width + row_group
    bound, nothing = len(showings.queries.codes) * width, np.zeros(width)
    offered = weight, weight * lists.scores[item], weight * target[item]
    if reading.catalogue:
        pairs, place = renumber(keys, bound)
        common = [np.bincount(group, each, width) for each in offered]
        listed = [each[pairs % max(width, 1)] for each in common]
    else:
        pairs, own = renumber(lists.owners()[item] * width + group, bound)
        common, place = [nothing] * 3, np.searchsorted(pairs, keys)
        listed = [np.bincount(own, each, len(pairs)) for each in offered]
    received = row_weight * exposure[row]
    gains = [
        np.bincount(place, each, len(pairs))
        for each in (received, received * lists.scores[shown][row])
    ]
    query, group = np.divmod(pairs, max(width, 1))
    return query, group.astype(np.int32), Sums(*listed, *gains), Sums(*common, nothing, nothing)


def _memberships(attribute: Attribute, items: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """For each weight that some items have in a group: which of them, the group, and the weight."""
    codes = attribute.codes[items]
    if attribute.members is None and not attribute.incomplete:
        return slice(None), codes, np.ones(len(codes))
    rows = attribute.matrix().take(codes)
    return owners_of(rows.first), rows.group, rows.weight


def divide(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """The quotient, where `bottom` is positive."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.divide(top, bottom, out=np.full(top.shape, otherwise), where=bottom > 0)


def _ratios(
    query: np.ndarray, group: np.ndarray, sums: Sums, common: Sums, size: int
) -> dict[str, np.ndarray]:
    """Each query's least measure over its greatest; NaN unless it shows one of two groups."""
    found = {}
    for name, (gain, merit) in MEASURES.items():
        measured = getattr(sums, merit) > 0
        owner, measures = (
            query[measured],
            divide(getattr(sums, gain), getattr(sums, merit))[measured],
        )
        low, high = np.full(size, np.inf), np.zeros(size)
        np.minimum.at(low, owner, measures)
        np.maximum.at(high, owner, measures)
        paired, everywhere = (
            np.bincount(owner, minlength=size),
            np.count_nonzero(getattr(common, merit)),
        )
        low[paired < everywhere] = 0
        found[name] = divide(low, high * (np.maximum(paired, everywhere) > 1))
    return found


def _losses(
    query: np.ndarray, group: np.ndarray, sums: Sums, common: Sums, size: int
) -> dict[str, np.ndarray]:
    """Each query's squared distance from its groups' targets, and the two parts that vary."""
    x, target = sums.exposure, sums.target
    unpaired = common.target @ common.target - np.bincount(query, common.target[group] ** 2, size)
    return {
        "expected_exposure_loss": np.bincount(query, (x - target) ** 2, size)
        + np.maximum(unpaired, 0),
        "expected_exposure_disparity": np.bincount(query, x * x, size),
        "expected_exposure_relevance": np.bincount(query, x * target, size),
    }


def _utilities(lists: Lists, showings: Showings, greedy: np.ndarray) -> dict[str, np.ndarray]:
    """Each query's nDCG, its utility and the greedy ranking's, and whether it showed nothing."""
    slots, size, owner = lists.slots, len(showings.queries.codes), showings.owners[showings.showing]
    weights = showings.weigh(slots.position_weights, slots, lists.scores)
    shown, best = weights * np.append(lists.scores, 0.0)[showings.candidate], greedy * lists.scores

    def ideal(terms: np.ndarray) -> np.ndarray:  # a catalogue is one list, or none if it is empty
        return np.resize(lists.sums(terms), size)

    return {
        "ndcg": divide(np.bincount(owner, np.maximum(shown, 0), size), ideal(np.maximum(best, 0))),
        "utility": np.bincount(owner, shown, size),
        "greedy_utility": ideal(best),
        "unranked": np.bincount(owner[showings.slot < slots.k], minlength=size) == 0,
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


class Scales(NamedTuple):
    """What a part must know of its groups in the whole table, to place its queries' errors."""

    gains: np.ndarray  # (measures, groups), like the next
    merits: np.ndarray
    extremes: np.ndarray  # the ratio for the least group, minus that for the greatest, else 0
    slopes: np.ndarray  # (figures, groups): how each figure moves with a group's exposure
    alone: np.ndarray  # the coverage that rests on the one query that shows the group, else 0


def _residuals(tally: Tally, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """For each measure: the residual of each pair, and of each group in a query without a pair."""
    gains, merits = tally.sums.terms()
    shown = scales.gains > 0
    paired = divide(gains, scales.gains[:, tally.group], 0.0)
    paired -= divide(merits, (scales.merits * shown)[:, tally.group], 0.0)
    return paired, -divide(tally.common.terms()[1], scales.merits * shown, 0.0)


def spread_errors(tally: Tally, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """The residuals' squares and fourth powers, (2, measures, groups); and how far each query
    moves each pooled figure, up to a constant: (figures, queries)."""
    query, group, (paired, unpaired) = tally.query, tally.group, _residuals(tally, scales)
    size, width = len(tally.summary.queries.codes), len(tally.summary.labels)
    absent, squares = size - np.bincount(group, minlength=width), paired**2
    powers = [
        [np.bincount(group, row, width) for row in values] + absent * unpaired**power
        for power, values in ((2, squares), (4, squares**2))
    ]
    moves = (
        *(scales.extremes[:, group] * (paired - unpaired[:, group])),
        *(scales.slopes[:, group] * tally.sums.exposure),
        scales.alone[group] * (tally.sums.exposure > 0),
    )
    return np.array(powers), np.array([np.bincount(query, row, size) for row in moves])


def pair_errors(tally: Tally, scales: Scales, places: np.ndarray, count: int) -> np.ndarray:
    """The sums of products of the residuals of `count` groups: (measures, count, count).

    `places` gives each group's position among those, or -1.
    """
    sparse, size = require("scipy.sparse"), len(tally.summary.queries.codes)
    kept = np.flatnonzero(places[tally.group] >= 0)
    few = tally._replace(group=tally.group[kept], sums=Sums(*(each[kept] for each in tally.sums)))
    where, products = (tally.query[kept], places[few.group]), []
    for paired, unpaired in zip(*_residuals(few, scales), strict=True):
        # The residuals are `base` in every query, plus a sparse matrix.
        extra = sparse.csr_array((paired - unpaired[few.group], where), (size, count))
        base = np.bincount(places[places >= 0], unpaired[places >= 0], count)
        cross = np.outer(extra.sum(0), base)
        products.append((extra.T @ extra).toarray() + cross + cross.T + size * np.outer(base, base))
    return np.array(products)
