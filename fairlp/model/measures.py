"""What is measured of each group."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fairlp.inputs import Lists, Members, identity, owners_of
from fairlp.model.kinds import COUNT, FIXED, SCORE, TOTAL


class Measures(NamedTuple):
    """A measure for each of G groups: ``m_g = Σ a_ig·gain_i·e_i / merit_g``.

    A constraint's `goal` receives these, and reads only their `labels`.

    Attributes
    ----------
    labels : sequence
        The G groups.
    """

    labels: Sequence[Hashable]
    codes: np.ndarray  # int32: each candidate's row of `matrix()`, which holds its weights a_ig
    members: Members | None = None  # None: code g is group g, and G is outside every group
    gain: int = COUNT  # COUNT: 1. SCORE: u_i. LOSS: m is the greedy utility less the policy's
    merit: int = COUNT  # the group's COUNT or SCORE sum, the list's TOTAL exposure, or FIXED sizes
    sizes: float | np.ndarray = 1.0  # broadcasts to (G,)

    def matrix(self) -> Members:
        """The row of groups and weights for each code."""
        return identity(len(self.labels)) if self.members is None else self.members

    def take(self, items: slice | np.ndarray) -> "Measures":
        """The measures of some of the candidates."""
        return self._replace(codes=self.codes[items])

    def gains(self, lists: Lists) -> np.ndarray:
        """Each candidate's gain for a unit of exposure, before its weights."""
        return lists.scores if self.gain == SCORE else np.ones(len(lists.scores))

    def totals(self, lists: Lists, values: np.ndarray | None, pooled: bool = False) -> np.ndarray:
        """``Σ a_ig·values_i`` in each list and group, (lists, G), or `pooled`, (1, G)."""
        width, pooled = len(self.labels) + 1, pooled or lists.size == 1
        bins, owners = self.codes, None if pooled else lists.owners()
        if self.members is not None:
            rows = self.members if pooled else self.members.take(self.codes)
            values = np.bincount(self.codes, values, rows.size) if pooled else values
            row = owners_of(rows.first)
            bins, values = rows.group, rows.weight if values is None else rows.weight * values[row]
            owners = None if owners is None else owners[row]
        if owners is None:
            return np.bincount(bins, values, width)[None, :-1]
        totals = np.bincount(owners * width + bins, values, lists.size * width)
        return totals.reshape(-1, width)[:, :-1]

    def counts(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """How many candidates each group has, whatever their weights."""
        members = self.members and self.members._replace(weight=np.ones(len(self.members.weight)))
        return self._replace(members=members).totals(lists, None, pooled).astype(np.int64)

    def merits(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """The denominator of each measure, in the shape of `totals`; 0 where there is none."""
        if self.merit not in (TOTAL, FIXED):
            return self.totals(lists, lists.scores if self.merit == SCORE else None, pooled) * 1.0
        each = lists.total_exposure() if self.merit == TOTAL else np.ones(lists.size)
        each = each.sum(keepdims=True) if pooled else each
        return each[:, None] * (np.zeros(len(self.labels)) + self.sizes)
