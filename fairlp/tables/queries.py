"""The columns that belong to a whole query, such as its traffic or its viewer's attributes."""

from typing import NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.tables.columns import Frame, Name, read_traffic
from fairlp.tables.ids import Ids, where


class QueryRows(NamedTuple):
    """Some rows of a frame, and the query of each. The frame's other rows may hold anything."""

    queries: Ids  # one entry a query
    rows: np.ndarray
    owners: np.ndarray  # for each of the `rows`, its entry of `queries`

    def constant(self, name: Name, values: np.ndarray) -> np.ndarray:
        """Each query's one value, from a column's number or code in each row; 0 without a row."""
        each = np.zeros(len(self.queries.codes), values.dtype)
        each[self.owners] = values
        varying = self.owners[values != each[self.owners]]
        if len(varying):
            raise InputError(
                f"column {name!r} must be constant within a query, but has several values"
                f"{where(self.queries, varying[0])}"
            )
        return each

    def traffic(self, frame: Frame, name: Name) -> np.ndarray:
        """How often each query is shown."""
        ignored = np.bincount(self.rows, minlength=len(frame)) == 0
        return self.constant(name, read_traffic(frame, name, ignored)[self.rows])
