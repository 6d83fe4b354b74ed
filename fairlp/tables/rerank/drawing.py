"""From policies to ranked rows, and words for the queries that fall short."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import FairlpError, require
from fairlp.inputs import sort_labels
from fairlp.policy import Pieces
from fairlp.tables.candidates import Candidates, Ids, where
from fairlp.tables.columns import Name, as_frame, title

NAMED = 5  # the queries that an error names


class Drawn(NamedTuple):
    """The chosen rows of a part of the table, and then the columns that `rerank` gives them."""

    rows: np.ndarray
    rank: np.ndarray
    propensity: np.ndarray
    closest: np.ndarray


NOTHING = Drawn(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))


def draw(candidates: Candidates, policy: Pieces, closest: np.ndarray, seed: int) -> Drawn:
    """One ranking of each query, decided by `seed` and the query's id."""
    owner, slot, item, chance = policy.rows(candidates.queries.keys(), seed)
    return Drawn(candidates.rows[candidates.starts[owner] + item], slot + 1, chance, closest[owner])


def with_output(table: Any, drawn: Drawn, marked: bool) -> Any:
    """The drawn rows as the caller's kind of table; with the column "closest" if `marked`."""
    nw, frame = require("narwhals"), as_frame(table, "table")
    columns = list(zip(Drawn._fields, drawn, strict=True))[1 : None if marked else -1]
    ranked = frame[drawn.rows].with_columns(
        nw.Series.from_numpy(name, values, backend=frame.implementation) for name, values in columns
    )
    return ranked.to_native()


@contextmanager
def naming(queries: Ids) -> Iterator[None]:
    """Name the query of an error that is about one list."""
    try:
        yield
    except FairlpError as error:
        if error.at is None or not queries.names:
            raise
        raise type(error)(f"In the query{where(queries, error.at)}: {error}") from None


class Shortfall(NamedTuple):
    """The queries that have no fair policy, among `total`."""

    total: int
    closest: int
    first: list[Any]  # a few of them
    reason: str  # for the very first

    @classmethod
    def of(cls, queries: Ids, closest: np.ndarray, explain: Any) -> "Shortfall":
        """From a flag for each list, and a function that explains one."""
        which = np.flatnonzero(closest)
        reason = explain(int(which[0])) if len(which) else ""
        return cls(len(closest), len(which), queries.take(which[:NAMED]).tolist(), reason)


def describe(shortfalls: Sequence[Shortfall], query: tuple[Name, ...]) -> str | None:
    """Words for an `InfeasibleError`; None if every query of every part has a fair policy."""
    reasons = {each.first[0]: each.reason for each in shortfalls if each.closest}
    if not reasons:
        return None
    reason = reasons[sort_labels(reasons)[0]]
    if not query:
        return reason
    first = sort_labels(name for each in shortfalls for name in each.first)[:NAMED]
    closest, total = sum(s.closest for s in shortfalls), sum(s.total for s in shortfalls)
    return (
        f"Some queries have no fair policy: {closest:,} of {total:,}, first where {title(query)} "
        f"is {', '.join(map(repr, first))}. In the first: {reason}"
    )
