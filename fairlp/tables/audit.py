"""`audit`: measure any ranker's output against all of its candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.model.attention import Weights, as_slots
from fairlp.model.constraints import MAX_GROUPS
from fairlp.model.groups import Attribute
from fairlp.model.inputs import Rng, as_choice, as_generator, as_number, locate
from fairlp.model.lists import Lists
from fairlp.tables.candidates import gather, in_query, order_unique
from fairlp.tables.columns import (
    Ids,
    Name,
    Names,
    as_frame,
    as_names,
    join_ids,
    read_groups,
    read_ids,
    read_numbers,
    roles,
    within,
)
from fairlp.tables.report import Audit, Shown

_REMEDY = "audit to count them"


def audit(
    table: Any,
    ranked: Any,
    *,
    query: Name | None = None,
    item: Name | None = None,
    score: Name = "score",
    group: Name | Sequence[Name] = "group",
    rank: Name = "rank",
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    missing: str = "raise",
    confidence: float = 0.95,
    rng: Rng = None,
) -> Audit:
    """Measure how rankings share exposure among the groups of all candidates, shown or not.

    Parameters
    ----------
    table
        Every candidate, as for `rerank`: a pandas, Polars or PyArrow table.
    ranked
        The rows that any ranker showed, and no others, with the columns `query`, `item` and
        `rank`. A query that it lacks still counts, with no exposure.
    query, item, score
        As for `rerank`. Without `item`, ranked rows are matched to candidates by their `score`
        and `group` columns.
    group
        The column of group labels, or several for their intersection.
    rank
        The column of slots, from 1. Ranks may have gaps.
    k
        The number of slots that count: by default as many as there are weights, else the
        greatest rank.
    position_weights, exposure_weights
        As for `solve`.
    missing
        ``"raise"``, or ``"ignore"`` to count items with a missing label outside every group.
    confidence
        The coverage of the bootstrap intervals.
    rng
        A seed or a NumPy generator, for the bootstrap.

    Raises
    ------
    InputError
        A column is absent or malformed, a query has an item or a rank twice, or a ranked row is
        not a candidate. The message names the column and the first rows, by position from 0.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2, 3], "score": [0.9, 0.6, 0.3], "group": list("aab")})
    >>> report = fl.audit(table, pd.DataFrame({"film": [1, 2], "rank": [1, 2]}), item="film")
    >>> report.by_group["share"], report.ratios["demographic_parity"], report.ndcg
    ([1.0, 0.0], 0.0, 1.0)
    """
    names = as_names(query, item, score, group)
    as_choice(missing, "missing", ("raise", "ignore"))
    confidence, generator = as_number(confidence, "confidence", 0.5, 0.99), as_generator(rng)
    if not isinstance(rank, Name):
        raise InputError(f"rank must be the name of a column, not {rank!r:.60}")
    frame = as_frame(table, "table", roles(names))
    chosen = as_frame(
        ranked, "ranked", [*roles(names)[: None if item is None else 2], ("rank", rank)]
    )
    weights = k, position_weights, exposure_weights
    if len(frame):
        return Audit(_measure(frame, chosen, names, rank, weights, missing), confidence, generator)
    if len(chosen):
        raise InputError(f"ranked has {len(chosen):,} rows, but table has no candidates")
    none = np.empty(0, np.int32)
    lists = Lists(np.empty(0), np.zeros(1, np.int64), as_slots(*weights, 1))
    return Audit(Shown(lists, Attribute((), none, False), none, none), confidence, generator)


def _measure(
    frame: Any, chosen: Any, names: Names, rank: Name, weights: tuple[Any, Any, Any], missing: str
) -> Shown:
    """What each candidate received."""
    with within("table"):
        queries, scores = read_ids(frame, names.query), read_numbers(frame, names.score)
        groups = read_groups(frame, names.groups, missing, _REMEDY)
        items = None if names.item is None else read_ids(frame, names.item)
        candidates = gather(queries, items, names)
    if len(groups.labels) > MAX_GROUPS:
        raise InputError(
            f"group={list(names.groups)} gives {len(groups.labels):,} groups, and the limit is "
            f"{MAX_GROUPS}. Merge small groups."
        )
    rows, ranks = np.empty(0, np.int64), np.empty(0, np.int64)
    if len(chosen):
        with within("ranked"):
            own = read_ids(chosen, names.query)
            ranks = _read_ranks(chosen, rank, own, names)
            if items is None:
                identity = _join_values(chosen, names, scores, groups)
            else:
                shown = read_ids(chosen, names.item)
                order_unique(own, shown, names, names.item, "an item")
                identity = join_ids(items, shown)
            rows = _match(join_ids(queries, own), identity, len(frame), names)

    k, position, exposure = weights
    last = int(ranks.max(initial=1))
    if k is None and all(w is None or isinstance(w, str) for w in (position, exposure)):
        k = last
    slots = as_slots(k, position, exposure, max(last, candidates.longest))
    slot = np.full(len(frame), slots.k)  # one past the last is unseen
    slot[rows] = np.minimum(ranks - 1, slots.k)
    order = candidates.order
    lists = Lists(scores[order], candidates.starts, slots)
    return Shown(lists, groups._replace(codes=groups.codes[order]), slot[order], queries.values)


def _read_ranks(chosen: Any, rank: Name, queries: Ids, names: Names) -> np.ndarray:
    ranks = read_numbers(chosen, rank)
    wrong = (ranks < 1) | (ranks % 1 != 0) | (ranks > 1e15)
    if wrong.any():
        raise InputError(
            f"column {rank!r} must hold whole numbers from 1, but has {ranks[wrong][0]:g}. "
            f"The rows: {locate(wrong)}. Give tied items different ranks, as pandas' "
            'rank(method="first") does.'
        )
    ranks = ranks.astype(np.int64)
    order_unique(queries, Ids(*np.unique(ranks, return_inverse=True)), names, rank, "a rank")
    return ranks


def _join_values(chosen: Any, names: Names, scores: np.ndarray, groups: Attribute) -> Ids:
    """Stand-ins for the items of both tables: rows alike in score and group are interchangeable."""
    own = read_groups(chosen, names.groups, "ignore", _REMEDY)
    position = {label: code for code, label in enumerate((*groups.labels, None))}
    recode = np.array([position.get(label, len(position)) for label in (*own.labels, None)])
    values, codes = np.unique(
        np.append(scores, read_numbers(chosen, names.score)), return_inverse=True
    )
    width = len(position) + 1
    pairs = codes * width + np.append(groups.codes, recode[own.codes])
    distinct, codes = np.unique(pairs, return_inverse=True)
    return Ids(values[distinct // width], codes)


def _match(queries: Ids, items: Ids, size: int, names: Names) -> np.ndarray:
    """The candidate of each ranked row. The first `size` codes are the candidates'."""
    pairs = queries.codes * len(items.values) + items.codes
    order, own = np.argsort(pairs[:size]), np.argsort(pairs[size:], kind="stable")
    known, wanted = np.append(pairs[order], -1), pairs[size:][own]
    repeats = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    places = np.empty(len(own), np.int64)
    places[own] = np.minimum(np.searchsorted(known[:-1], wanted) + repeats, size)
    strangers = known[places] != pairs[size:]
    if strangers.any():
        first = size + np.argmax(strangers)
        if queries.codes[first] not in queries.codes[:size]:
            raise InputError(
                f"column {names.query!r} has queries that are not in the table, such as "
                f"{queries.of(first)!r}, where the table has {queries.of(0)!r}. "
                f"The rows: {locate(~np.isin(queries.codes[size:], queries.codes[:size]))}."
            )
        column = names.score if names.item is None else names.item
        raise InputError(
            f"column {column!r} has rows that are not among the table's candidates, such as "
            f"{items.of(first)!r}{in_query(queries, first, names)}. The rows: {locate(strangers)}."
        )
    return order[places]
