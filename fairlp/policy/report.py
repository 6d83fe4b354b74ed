"""The one report on groups, behind every result and audit."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.policy.table import Table

PRINTED, WORST = 25, 10  # of more groups than the first, only so many of the worst are printed


class GroupReport(NamedTuple):
    """Some figures for each group, under one constraint."""

    title: str
    labels: Sequence[Hashable]
    columns: dict[str, np.ndarray]
    shortfall: np.ndarray  # anything that is greatest for the groups that fare worst

    def table(self, which: np.ndarray | None = None) -> Table:
        """A row for each group, or for those in `which`."""
        if which is None:
            return Table({"group": self.labels} | self.columns)
        labels = [self.labels[at] for at in which.tolist()]
        return Table({"group": labels} | {name: c[which] for name, c in self.columns.items()})

    def worst(self, count: int = WORST) -> np.ndarray:
        """The groups that fare worst, from the very worst."""
        keys = -np.nan_to_num(self.shortfall, nan=-np.inf)
        few = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
        return few[np.lexsort((few, keys[few]))]

    def brief(self) -> str:
        """The table in print, cut to the worst groups if there are many."""
        if len(self.labels) <= PRINTED:
            return repr(self.table())
        return f"{self.table(self.worst())!r}\nthe worst {WORST} of {len(self.labels):,} groups"


def by_group(reports: Iterable[GroupReport]) -> Table:
    """Several reports in one table, with their titles in the column "constraint"."""
    columns: dict[str, list[Any]] = {"constraint": [], "group": []}
    for report in reports:
        columns["constraint"] += [report.title] * len(report.labels)
        for name, values in report.table().items():
            columns.setdefault(name, []).extend(values)
    return Table(columns)
