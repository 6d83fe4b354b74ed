"""A table's rows, gathered into one list a query."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.model.inputs import locate
from fairlp.tables.columns import Ids, Names, read_ids


class Candidates(NamedTuple):
    """List i is the table's rows ``order[starts[i]:starts[i + 1]]``.

    Lists are in order of query, and rows in order of item, so the table's order leaves no trace.
    """

    queries: Ids
    order: np.ndarray
    starts: np.ndarray

    @property
    def longest(self) -> int:
        """The most candidates that any query has."""
        return int(np.diff(self.starts).max())


def read_candidates(frame: Any, names: Names) -> Candidates:
    """Gather a frame that has at least one row."""
    items = None if names.item is None else read_ids(frame, names.item)
    return gather(read_ids(frame, names.query), items, names)


def gather(queries: Ids, items: Ids | None, names: Names) -> Candidates:
    """Sort the rows, and refuse an item that a query has twice."""
    starts = np.concatenate(([0], np.cumsum(np.bincount(queries.codes))))
    if items is None:
        return Candidates(queries, np.argsort(queries.codes, kind="stable"), starts)
    return Candidates(queries, order_unique(queries, items, names, names.item, "an item"), starts)


def order_unique(queries: Ids, others: Ids, names: Names, column: Any, what: str) -> np.ndarray:
    """The rows by query and then by `others`, none of which may be in a query twice."""
    pairs = queries.codes * len(others.values) + others.codes
    order = np.argsort(pairs)
    ordered = pairs[order]
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        rows = np.isin(pairs, repeated)
        first = np.argmax(rows)
        raise InputError(
            f"column {column!r} has {what} twice in a query, such as {others.of(first)!r}"
            f"{in_query(queries, first, names)}. The rows: {locate(rows)}."
        )
    return order


def in_query(queries: Ids, row: Any, names: Names) -> str:
    """Words that say which query a row belongs to."""
    if names.query is None:
        return " (without query=, the table is one list)"
    return f" where {names.query!r} is {queries.of(row)!r}"
