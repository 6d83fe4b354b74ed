"""The ranked rows of a log, matched to the candidates that they show."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import (
    Attribute,
    Cascade,
    Lists,
    Weights,
    locate,
    owners_of,
    renumber,
    scatter,
    weights_at,
)
from fairlp.ranking import Rule
from fairlp.tables.candidates import (
    Candidates,
    Ids,
    TableGroups,
    align,
    combine,
    hash_values,
    order_unique,
    read_candidates,
    read_ids,
    where,
)
from fairlp.tables.columns import (
    Name,
    Names,
    Roles,
    as_frame,
    as_objects,
    read_numbers,
    read_scores,
    require_present,
    title,
    within,
)

_REMEDY = "audit to count them"
_AGAIN = " If the query was shown several times, name the column that tells those apart as repeat=."

_LOGGED = ' If it is a log of impressions, pass the catalogue instead, with candidates="all".'

_LACKING = {
    "query": ' If it is a catalogue, pass candidates="all".',
    "score": " If there are no scores, pass score=None.",
}


class Reading(NamedTuple):
    """How `audit` reads its two tables."""

    names: Names
    rank: Name
    repeat: tuple[Name, ...]
    catalogue: bool  # whether the first table is one list, which every query shares
    missing: str
    unknown: str
    rules: tuple[Rule, ...]

    @property
    def listed(self) -> Names:
        """The columns of the first table."""
        return self.names._replace(query=()) if self.catalogue else self.names

    def roles(self) -> tuple[Roles, Roles]:
        """The columns that are read of each table."""
        names = self.names
        ruled = [("on", name) for rule in self.rules for name in names.picked(rule.on)]
        matched = names.roles("query", *(["item"] if names.item else ["score", "group"]))
        return (
            [*self.listed.roles("query", "item", "score", "group"), *ruled],
            [*matched, ("rank", self.rank), *(("repeat", name) for name in self.repeat)],
        )

    def frames(self, table: Any, ranked: Any) -> tuple[Any, Any]:
        """Both tables as narwhals frames."""
        listed, logged = self.roles()
        return as_frame(table, "table", listed, _LACKING), as_frame(ranked, "ranked", logged)

    def attribute(self, groups: TableGroups) -> Attribute:
        """The groups that are audited."""
        return groups.columns(self.names.group, self.missing, _REMEDY)


class Showings(NamedTuple):
    """Ranked rows, by showing and then by slot. A showing is one ranking of one query."""

    queries: Ids  # one entry a query that counts
    owners: np.ndarray  # each showing's query
    showing: np.ndarray  # one a row, like the next two
    slot: np.ndarray  # from 0
    candidate: np.ndarray  # or -1 for a row that is none
    unknown: int  # the rows that are no candidate, also of queries that have none

    def weigh(self, weights: Weights, attention: Cascade | None, lists: Lists) -> np.ndarray:
        """What each row gets of these slot `weights`, as a mean over its query's showings."""
        repeats, slots = np.bincount(self.owners)[self.owners][self.showing], lists.slots
        found = weights_at(np.minimum(self.slot, slots.asked - 1), weights, attention)
        found = np.where(self.slot < slots.asked, found, 0.0) / repeats
        if not slots.stop:
            return found
        # The chance of passing all earlier rows, by doubling how far back each product reaches.
        passed = 1 - slots.stop * np.append(lists.scores, 0.0)[self.candidate]
        earlier, step = _earlier(self.showing), 1
        reach = np.where(earlier > 0, np.roll(passed, 1), 1.0)
        while len(at := np.flatnonzero(earlier >= step)):
            reach[at], step = reach[at] * reach[at - step], 2 * step
        return found * reach

    def repeated(self) -> np.ndarray:
        """Whether each row's candidate is also in an earlier slot of its showing."""
        width = int(self.candidate.max(initial=0)) + 2
        return _turns(self.showing * width + self.candidate) > 0


def _earlier(keys: np.ndarray) -> np.ndarray:
    """For each of some sorted keys, how many equal ones come before it."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def read_showings(
    frame: Any, ranked: Any, reading: Reading
) -> tuple[Candidates, TableGroups, Showings]:
    """The candidates in `frame`, their groups, and what `ranked` shows of them."""
    names = reading.names
    with within("the catalogue" if reading.catalogue else "table"):
        advice = " A catalogue lists each item once." if reading.catalogue else _LOGGED
        candidates, items = read_candidates(frame, reading.listed, advice)
        groups = TableGroups(frame, names, candidates.rows)
        attribute = reading.attribute(groups)
    with within("ranked"):
        own = read_ids(ranked, names.query)
        showing = combine([own, read_ids(ranked, reading.repeat)], len(ranked))
        ranks = read_ranks(ranked, reading.rank)
        order = _order_by_slot(showing, ranks, reading.rank)
        if names.item:
            items, shown = items.take(candidates.rows), read_ids(ranked, names.item, required=False)
        else:
            items, shown = (
                _stand_ins(candidates.scores, attribute, names),
                _read_alike(ranked, names),
            )
    with within("table and ranked together"):
        queries, owner = _match_queries(candidates, own, reading.catalogue)
        named = np.flatnonzero(shown.codes >= 0)
        items, wanted = align(items, shown.take(named))
    lists = np.zeros_like(owner) if reading.catalogue else owner
    candidate = np.full(len(ranked), -1)
    turns = 0 if names.item else _turns(showing.codes * wanted.size + wanted.codes)
    candidate[named] = _match_items(candidates, items, lists[named], wanted, turns)
    if reading.unknown == "raise" and (candidate < 0).any():
        unknown = (candidate < 0) & ~_is_placeholder(shown)
        if unknown.any():
            strangers = unknown & (owner < 0)
            raise InputError(f"In ranked: {_describe_unknown(unknown, strangers, own, shown)}")
    order = order[owner[order] >= 0]
    fresh = np.diff(showing.codes[order], prepend=-1) > 0
    rows = np.cumsum(fresh) - 1, ranks[order] - 1, candidate[order]
    return (
        candidates,
        groups,
        Showings(queries, owner[order][fresh], *rows, int((candidate < 0).sum())),
    )


def _order_by_slot(showing: Ids, ranks: np.ndarray, rank: Name) -> np.ndarray:
    """The rows by showing and then by rank. A slot holds one row."""
    values, codes = renumber(ranks)
    if len(values) == 1:
        advice = f" Every rank is the same, {values[0]}. Give each row its slot in the list."
    else:
        advice = " Give tied items different ranks."
    return order_unique(
        showing, Ids((rank,), (values,), codes.astype(np.int64)), "a rank", advice + _AGAIN
    )


def _is_placeholder(shown: Ids) -> np.ndarray:
    """Whether each row's item is missing or -1, which marks a slot that held no candidate."""
    return (shown.codes < 0) | np.isin(shown.codes, np.flatnonzero(shown.values[0] == -1))


def read_ranks(ranked: Any, rank: Name) -> np.ndarray:
    """The column of slots, which count from 1."""
    unranked = ranked.get_column(rank).is_null().to_numpy()
    require_present(unranked, rank, ". Leave the rows that were not shown out of ranked.")
    ranks = read_numbers(ranked, rank)
    if len(ranks) and ranks.min() == 0:
        raise InputError(
            f"column {rank!r} must hold whole numbers from 1, but has 0: its ranks start from 0. "
            f"Add 1 to them. The rows: {locate(ranks == 0)}."
        )
    wrong = (ranks < 1) | (ranks % 1 != 0) | (ranks > 1e15)
    if wrong.any():
        raise InputError(
            f"column {rank!r} must hold whole numbers from 1, but has {ranks[wrong][0]:g}. "
            f"The rows: {locate(wrong)}. Give tied items different ranks, as pandas' "
            'rank(method="first") does.'
        )
    return ranks.astype(np.int64)


def _read_alike(ranked: Any, names: Names) -> Ids:
    scores = read_scores(ranked, names.score)
    groups = TableGroups(ranked, names, np.arange(len(ranked)))
    return _stand_ins(scores, groups.columns(names.group, "ignore", _REMEDY), names)


def _stand_ins(scores: np.ndarray, attribute: Attribute, names: Names) -> Ids:
    """Ids for rows that have no item: those alike in score and groups are interchangeable."""
    matrix, labels = attribute.matrix(), hash_values(as_objects(attribute.labels)).view(np.uint64)
    entries = scatter(scatter(matrix.weight.view(np.uint64)) + labels[matrix.group])
    rows = np.diff(np.append(np.uint64(0), np.cumsum(entries))[matrix.first])
    keys = scatter((scores + 0.0).view(np.uint64)) + rows[attribute.codes]
    values, codes = renumber(keys.view(np.int64))
    return Ids(("",), (values,), codes.astype(np.int64))


def _match_queries(candidates: Candidates, own: Ids, catalogue: bool) -> tuple[Ids, np.ndarray]:
    """The queries that count, and each ranked row's among them, or -1."""
    if catalogue:
        return own._replace(codes=np.arange(own.size if len(own.codes) else 0)), own.codes
    listed, own = align(candidates.queries, own)
    position = np.full(own.size, -1)
    position[listed.codes] = np.arange(len(listed.codes))
    return candidates.queries, position[own.codes]


def _turns(keys: np.ndarray) -> np.ndarray:
    """For each of some keys in any order, how many equal ones come before it."""
    order, turns = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    turns[order] = _earlier(keys[order])
    return turns


def _match_items(
    candidates: Candidates, items: Ids, lists: np.ndarray, shown: Ids, turns: np.ndarray | int
) -> np.ndarray:
    """Each ranked row's candidate, or -1. Among like candidates, it takes the one of its turn."""
    known = owners_of(candidates.starts) * items.size + items.codes
    order = np.argsort(known, kind="stable")
    known = np.append(known[order], np.iinfo(np.int64).min)
    wanted = lists * items.size + shown.codes
    rising, places = np.argsort(wanted), np.empty(len(wanted), np.int64)
    places[rising] = np.searchsorted(known[:-1], wanted[rising])  # which is quickest in order
    places = np.minimum(places + turns, len(order))
    return np.where(known[places] == wanted, np.append(order, -1)[places], -1)


def _describe_unknown(rows: np.ndarray, strangers: np.ndarray, own: Ids, shown: Ids) -> str:
    advice = 'Add them to the table, or pass unknown="ignore".'
    if strangers.any():
        return (
            f"column {title(own.names)} has queries that are not in the table or have no candidate "
            f"there, such as {own.of(strangers.argmax())}. The rows: {locate(strangers)}. {advice}"
        )
    first = np.argmax(rows)
    if shown.names == ("",):
        what = "by their scores and groups, some rows are not among the table's candidates, first"
    else:
        what = (
            f"column {title(shown.names)} has rows that are not among the table's candidates, "
            f"such as {shown.of(first)}"
        )
    return f"{what}{where(own, first)}. The rows: {locate(rows)}. {advice}"
