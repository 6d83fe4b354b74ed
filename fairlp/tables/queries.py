"""The columns that belong to a whole query, such as its traffic or its viewer's attributes."""

from typing import NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import locate, owners_of
from fairlp.tables.columns import Frame, Name, Names, read_traffic, title
from fairlp.tables.ids import Ids, where


class QueryRows(NamedTuple):
    """Query i has the rows ``rows[starts[i]:starts[i + 1]]`` of a frame, and at least one."""

    queries: Ids  # one entry a query
    rows: np.ndarray
    starts: np.ndarray

    def constant(self, frame: Frame, name: Name, values: np.ndarray) -> np.ndarray:
        """Each query's one value, from the column's numbers or codes in each of the `rows`."""
        first, owners = values[self.starts[:-1]], owners_of(self.starts)
        varying = np.flatnonzero(values != first[owners])
        if len(varying):
            query = owners[varying[0]]
            one, other = frame.get_column(name)[
                self.rows[[self.starts[query], varying[0]]]
            ].to_list()
            raise InputError(
                f"column {name!r} must be constant within a query, but has both {one!r:.80} and "
                f"{other!r:.80}{where(self.queries, query)}. The rows that differ from their "
                f"query's first: {locate(_mask(frame, self.rows[varying]))}."
            )
        return first

    def traffic(self, frame: Frame, name: Name) -> np.ndarray:
        """How often each query is shown. The frame's other rows may hold anything."""
        traffic = read_traffic(frame, name, ~_mask(frame, self.rows))
        return self.constant(frame, name, traffic[self.rows])


def _mask(frame: Frame, rows: np.ndarray) -> np.ndarray:
    """Whether each row of the `frame` is one of these."""
    return np.bincount(rows, minlength=len(frame)) > 0


def require_traffic(names: Names, counted: bool) -> None:
    """Refuse a column of traffic under which no query of the whole table is `counted`."""
    if names.traffic and not counted:
        raise InputError(f"column {title(names.traffic)} must be above 0 for at least one query")
