"""The result of solving one list, the same on every path."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fairlp.inputs import Layout
from fairlp.locks import cached_property
from fairlp.policy.duals import Duals
from fairlp.policy.mixture import Policy, require_entries
from fairlp.policy.result import Measured, read_only
from fairlp.problem import Problem
from fairlp.ranking import Rule


@dataclass(eq=False, repr=False)
class Solution(Measured):
    """A ranking policy for one list: a distribution over rankings, with its proof.

    It has all that a `Result` has.

    Attributes
    ----------
    method : str
        The path that found the policy.
    ratio : float
        The least group measure over the greatest; NaN if no constraint has a ratio.
    duals : Duals
        The multipliers on the constraints, by group label.
    left_out : tuple
        The groups that have no candidate here, or no merit by which to compare them.
    relaxed : tuple
        The rules with ``relax=True`` that gave way in this list. That is no violation.
    """

    problem: Problem
    layout: Layout
    policy: Policy
    utility: float
    greedy_utility: float
    gap: float
    _duals: Duals | Callable[[], Duals]
    status: str = "optimal"
    method: str = "exact"
    score_prices: Callable[[], Duals] | None = None

    @cached_property
    def attainable_utility(self) -> float:
        """The best utility that the constraints allow, before any `SourceParity` levels it down."""
        return self.utility  # A solver that levels down assigns its own.

    @cached_property
    def matrix(self) -> np.ndarray:
        """``P[i, j]``, the probability of item i in slot j: shape (n, k). Built on demand."""
        k = self._entries()
        require_entries(self.layout.shape[0] * k, "the matrix", "exposure or sample()")
        return read_only(self.layout.by_item(self.policy.matrix()[:, :k]))

    @cached_property
    def violation(self) -> float:
        """The worst constraint's shortfall, recomputed from `exposure`."""
        return self._violation().item()

    @cached_property
    def relaxed(self) -> tuple[Rule, ...]:
        """The rules that gave way."""
        book = self.problem.rules
        return () if book is None else tuple(compress(book.rules, book.relaxed[0]))

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `matrix`, heaviest first."""
        weights, rankings = self.policy.decompose()
        return weights, self._named(rankings)

    def _entries(self) -> int:
        return int(self.lists.filled()[0])

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        if seed is None:
            return self._named(self.policy.sequence(size, self.lists))
        return self._named(self.policy.draw(size, seed))

    def _named(self, rankings: np.ndarray) -> np.ndarray:
        lists, ids = self.lists, self.layout.ids
        if lists.limits is not None:
            rankings = rankings[:, : lists.limits[0]]
        return rankings if ids is None else ids[rankings].astype(np.int64, copy=False)

    def __repr__(self) -> str:
        text = (
            f"Solution: {self.status}, {self._entries()} of {len(self.lists.scores):,} "
            f"candidates, {self.method} path\n{self._costs()}"
        )
        if self.method == "pooled" and self.problem.groups is None:
            text += "\nthe constraints bind the batch's totals, and need not hold in this list"
        return text + self._reports()
