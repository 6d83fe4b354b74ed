"""The ranked rows of a log, matched to the candidates that they show."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.hashing import splitmix64
from fairlp.inputs import (
    Attribute,
    Lists,
    as_objects,
    locate,
    owners_of,
    renumber,
    take_runs,
    weights_at,
)
from fairlp.ranking import BROKEN, RELAXED, Rule, judge
from fairlp.tables.candidates import Candidates, TableGroups, Weighting, read_candidates
from fairlp.tables.columns import (
    Name,
    Names,
    as_frame,
    read_numbers,
    read_scores,
    title,
    within,
)
from fairlp.tables.ids import Ids, align, hash_values, order_unique, read_ids, where
from fairlp.tables.queries import QueryRows


class AuditSettings(NamedTuple):
    """The arguments of `audit`, checked."""

    names: Names
    rank: Name
    repeat: tuple[Name, ...]
    catalogue: bool  # whether the first table is one list, which every query shares
    weighting: Weighting
    rules: tuple[Rule, ...]
    missing: str
    unknown: str
    confidence: float
    traffic_logged: bool = False  # whether the column of traffic is in the second table

    @property
    def listed(self) -> Names:
        """The columns of the first table."""
        names = self.names._replace(traffic=()) if self.traffic_logged else self.names
        return names._replace(query=()) if self.catalogue else names

    def frames(self, table: object, ranked: object) -> tuple[Any, Any]:
        """Both tables as narwhals frames, which have the columns that the arguments name."""
        advice = {
            "query": ' If it is a catalogue, pass candidates="all".',
            "score": " If there are no scores, pass score=None.",
        }
        matched = self.names.roles("query", *["item"] if self.names.item else ["score", "group"])
        logged = [*matched, ("rank", self.rank), *(("repeat", name) for name in self.repeat)]
        logged += self.names.roles("traffic") if self.traffic_logged else ()
        return (
            as_frame(table, "table", self.listed.roles(*Names._fields), advice),
            as_frame(
                ranked,
                "ranked",
                logged,
                {"traffic": " Or put it in table, unless that is a catalogue."},
            ),
        )

    def attribute(self, groups: TableGroups) -> Attribute:
        """The groups that are audited."""
        return groups.columns(self.names.group, self.missing, "audit to count them")

    def weights(self, slots: np.ndarray) -> list[np.ndarray]:
        """The position weights and the exposure weights of these `slots`, from 0."""
        position, exposure = self.weighting.position_weights, self.weighting.exposure_weights
        return [
            weights_at(slots, each, self.weighting.attention)
            for each in (position, position if exposure is None else exposure)
        ]


class Impressions(NamedTuple):
    """The ranked rows of the queries that count, by ranking and then by slot."""

    queries: Ids  # one entry a query
    traffic: np.ndarray  # one a query, above 0; the arrays below have one entry a row
    query: np.ndarray
    ranking: np.ndarray  # a query has one ranking for each time that it was shown
    depth: np.ndarray  # how many rows of the same ranking come before
    slot: np.ndarray  # from 0
    candidate: np.ndarray  # or -1 for a row that is none
    known: np.ndarray  # whether the row is a candidate
    unknown: float  # the traffic of the rows that are no candidate; 1 in a query that has none

    @property
    def size(self) -> int:
        """The number of queries."""
        return len(self.queries.codes)

    def by_query(self, values: np.ndarray) -> np.ndarray:
        """Each query's sum of one value a row."""
        return np.bincount(self.query, values, self.size)

    def scores(self, lists: Lists) -> np.ndarray:
        """Each row's score, or 0 if it is no candidate."""
        return np.append(lists.scores, 0.0)[self.candidate]

    def weights(self, lists: Lists, settings: AuditSettings) -> list[np.ndarray]:
        """Each row's position weight and exposure weight, in the mean over a query's rankings."""
        counted, reach = self.slot < lists.slots.asked, np.ones(len(self.slot))
        if lists.slots.stop:
            # The chance of passing all earlier rows is a prefix product within each ranking. The
            # scan of Hillis and Steele doubles the length of every product in each round.
            passed, length = 1 - lists.slots.stop * self.scores(lists), 1
            reach = np.where(self.depth, np.roll(passed, 1), reach)
            while len(rows := np.flatnonzero(self.depth >= length)):
                reach[rows] *= reach[rows - length]
                length *= 2
        share = counted * reach / self.by_query(self.depth == 0)[self.query]
        return [share * each for each in settings.weights(self.slot * counted)]

    def is_first(self) -> np.ndarray:
        """Whether no earlier slot of its ranking has each row's candidate."""
        return _turns(self.ranking * (self.candidate.max(initial=0) + 2) + self.candidate) == 0

    def by_outcome(
        self, rules: tuple[Rule, ...], lists: Lists, groups: TableGroups
    ) -> dict[str, np.ndarray]:
        """How many of each query's rankings broke or relaxed each rule, in the slots that count."""
        counted, is_top = self.slot < lists.slots.asked, self.depth == 0
        rows = (np.cumsum(is_top) - 1)[counted], self.slot[counted], self.candidate[counted]
        query = self.query[is_top]  # A catalogue is the one list of every query.
        outcomes = judge(rules, lists, groups, lists.slots.asked, query % lists.size, *rows)
        return {
            f"{name} {at}": np.bincount(query, each == outcome, self.size)
            for at, each in enumerate(outcomes.T)
            for name, outcome in (("broken", BROKEN), ("relaxed", RELAXED))
        }

    def are_copied_in(
        self, frame: Any, candidates: Candidates, k: int, settings: AuditSettings
    ) -> bool | np.bool_:
        """Whether all the table's rows have ranks within `k`, at which the shown ones were."""
        with suppress(InputError):  # the table's own column may hold anything
            if settings.rank in frame.columns:
                ranks, shown = read_ranks(frame, settings.rank), self.candidate[self.known]
                times = np.bincount(shown)
                same = np.bincount(
                    shown, ranks[candidates.rows[shown]] == self.slot[self.known] + 1
                )
                # Many rankings may reach every rank by chance, but only a log has their column.
                is_log = settings.repeat and set(settings.repeat) <= set(frame.columns)
                return (
                    (is_log or np.all(times <= 1)) and np.all(ranks <= k) and same[times > 0].all()
                )
        return False


def read_impressions(
    frame: Any, log: Any, settings: AuditSettings
) -> tuple[Candidates, TableGroups, Impressions]:
    """The candidates in `frame`, their groups, and what `log` shows of them."""
    names = settings.names
    advice = ' If it is a log of impressions, pass the catalogue instead, with candidates="all".'
    with within("the catalogue" if settings.catalogue else "table"):
        candidates, items = read_candidates(
            frame,
            settings.listed,
            " A catalogue lists each item once." if settings.catalogue else advice,
        )
        groups = TableGroups(frame, names, candidates.rows)
        attribute = settings.attribute(groups)
    with within("ranked"):
        logged, rankings = read_ids(log, names.query), read_ids(log, names.query + settings.repeat)
        ranks = read_ranks(log, settings.rank)
        order = _order_by_slot(rankings, _as_ids(ranks, settings.rank))
        if names.item:
            items, shown = items.take(candidates.rows), read_ids(log, names.item, required=False)
        else:
            labelled = TableGroups(log, names, np.arange(len(log)))
            items = _stand_ins(candidates.scores, attribute)
            shown = _stand_ins(
                read_scores(log, names.score), labelled.columns(names.group, "ignore", "")
            )
    named = order[shown.codes[order] >= 0]
    with within("table and ranked together"):
        queries, query = _match_queries(candidates.queries, logged, settings.catalogue)
        items, wanted = align(items, shown.take(named))
    # Rows that are alike take their candidates in turn.
    turns = 0 if names.item else _turns(rankings.codes[named] * items.size + wanted.codes)
    candidate = np.full(len(log), -1)
    candidate[named] = _find(
        owners_of(candidates.starts) * items.size + items.codes,
        (0 if settings.catalogue else query[named]) * items.size + wanted.codes,
        turns,
    )
    if settings.unknown == "raise":
        _require_candidates(candidate < 0, query < 0, logged, shown)
    order = order[query[order] >= 0]
    traffic = np.ones(len(queries.codes)) if candidates.traffic is None else candidates.traffic
    if settings.traffic_logged:
        with within("ranked"):
            traffic = QueryRows(queries, order, query[order]).traffic(log, *names.traffic)
    unknown = np.append(traffic, 1.0)[query[candidate < 0]].sum()
    if not traffic.all():
        # A query without traffic is left out, and with it any group that only it has.
        counted, order = np.flatnonzero(traffic), order[traffic[query[order]] > 0]
        queries, query, traffic = queries.take(counted), _find(counted, query), traffic[counted]
        if not settings.catalogue:
            starts, kept = take_runs(candidates.starts, counted)
            candidates = Candidates(queries, candidates.rows[kept], starts, candidates.scores[kept])
            groups, candidate = TableGroups(frame, names, candidates.rows), _find(kept, candidate)
    ranking = rankings.codes[order]
    impressions = Impressions(
        queries,
        traffic,
        query[order],
        ranking,
        _turns(ranking),
        ranks[order] - 1,
        candidate[order],
        known=candidate[order] >= 0,
        unknown=unknown,
    )
    return candidates, groups, impressions


def read_ranks(log: Any, rank: Name) -> np.ndarray:
    """The column of slots, which count from 1."""
    ranks = read_numbers(log, rank, ". Leave the rows that were not shown out of ranked.")
    wrong = (ranks < 1) | (ranks % 1 != 0) | (ranks > 1e15)
    if wrong.any():
        least = ranks[wrong].min()
        advice = '. Give tied items different ranks, as pandas\' rank(method="first") does'
        raise InputError(
            f"column {rank!r} must hold whole numbers from 1, but has {least:g}"
            f"{advice if least else ': its ranks start from 0. Add 1 to them'}. "
            f"The rows: {locate(wrong)}."
        )
    return ranks.astype(np.int64)


def _as_ids(keys: np.ndarray, name: Name) -> Ids:
    values, codes = renumber(keys)
    return Ids((name,), (values,), codes)


def _order_by_slot(rankings: Ids, ranks: Ids) -> np.ndarray:
    """The rows by ranking and then by rank. A slot holds one row."""
    advice = " Give tied items different ranks."
    if ranks.size == 1:
        advice = f" Every rank is the same, {ranks.of(0)}. Give each row its slot in the list."
    advice += (
        " If the query was shown several times, name the column that tells those apart as repeat=."
    )
    return order_unique(rankings, ranks, "a rank", advice)


def _stand_ins(scores: np.ndarray, attribute: Attribute) -> Ids:
    """Hashes of the score and the groups, as ids for rows that have no item."""
    # Each label hashes to a number that is not 0, and a row's groups to the weighted sum of those.
    labels = splitmix64(hash_values(as_objects(attribute.labels)).view(np.uint64)) + 2.0**62
    groups = attribute.matrix().dot(labels)[attribute.codes]
    # Adding 0 turns a score of -0 into 0.
    return _as_ids(splitmix64((scores + 0.0).view(np.uint64)) + groups.view(np.uint64), "")


def _match_queries(listed: Ids, logged: Ids, catalogue: bool) -> tuple[Ids, np.ndarray]:
    """The queries that count, and each ranked row's position among them, or -1."""
    if catalogue:
        return logged._replace(codes=np.unique(logged.codes)), logged.codes
    known, wanted = align(listed, logged)
    return listed, _find(known.codes, wanted.codes)


def _turns(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order, turns = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return turns


def _find(keys: np.ndarray, wanted: np.ndarray, turns: np.ndarray | int = 0) -> np.ndarray:
    """The position of each `wanted` key, or -1. Among equal `keys`, it is the one of its turn."""
    keys = np.append(keys, np.iinfo(np.int64).max)
    order = np.argsort(keys, kind="stable")
    positions = order.take(np.searchsorted(keys, wanted, sorter=order) + turns, mode="clip")
    return np.where(keys[positions] == wanted, positions, -1)


def _require_candidates(
    unmatched: np.ndarray, unlisted: np.ndarray, queries: Ids, items: Ids
) -> None:
    """Refuse the `unmatched` rows, and first those whose query is `unlisted`.

    An item that is missing or -1 is a placeholder, for a slot that held no candidate.
    """
    placeholders = np.append(items.values[0] == -1, True)
    rows = unmatched & ~placeholders[items.codes]
    if not rows.any():
        return
    first = rows.argmax()
    if (rows & unlisted).any():
        rows &= unlisted
        fault = (
            f"column {title(queries.names)} has queries that are not in the table or have no "
            f"candidate there, such as {queries.of(rows.argmax())}"
        )
    elif items.names == ("",):
        fault = (
            "by their scores and groups, some rows are not among the table's candidates, "
            f"first{where(queries, first)}"
        )
    else:
        fault = (
            f"column {title(items.names)} has rows that are not among the table's candidates, "
            f"such as {items.of(first)}{where(queries, first)}"
        )
    raise InputError(
        f"In ranked: {fault}. The rows: {locate(rows)}. Add them to the table, or pass "
        'unknown="ignore".'
    )
