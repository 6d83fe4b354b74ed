"""The result of solving one list, the same on every path."""

from collections.abc import Callable

import numpy as np

from fairlp.inputs import Layout
from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy.duals import Duals
from fairlp.policy.measured import Measured
from fairlp.policy.mixture import Policy, require_entries
from fairlp.policy.result import read_only
from fairlp.problem import Problem


class Solution(Measured):
    """A ranking policy for one list: a distribution over rankings, with its proof.

    It has all that a `Result` has.

    Attributes
    ----------
    method : str
        The path that found the policy.
    attainable_utility : float
        The best utility that the constraints allow, before any `SourceParity` levels it down.
    left_out : tuple
        The groups that have no candidate here, or no merit by which to compare them.
    """

    def __init__(
        self,
        problem: Problem,
        layout: Layout,
        policy: Policy,
        utility: float,
        greedy_utility: float,
        gap: float,
        duals: Duals | Callable[[], Duals],
        status: str = "optimal",
        method: str = "exact",
        attainable_utility: float | None = None,
    ) -> None:
        self.problem = problem
        self.layout = layout
        self.policy = policy
        self.status = status
        self.method = method
        self.utility = utility
        self.greedy_utility = greedy_utility
        self.gap = gap
        self.attainable_utility = utility if attainable_utility is None else attainable_utility
        self._duals = duals

    @cached_property
    def matrix(self) -> np.ndarray:
        """``P[i, j]``, the probability of item i in slot j: shape (n, k). Built on demand."""
        n, k = self.layout.shape[0], self._entries()
        require_entries(n * k, "the matrix", "exposure or sample()")
        matrix = self.layout.by_item(self.policy.matrix()[:, :k]) if k else np.zeros((n, 0))
        return read_only(matrix)

    @cached_property
    def violation(self) -> float:
        """The worst constraint's shortfall, recomputed from `exposure`."""
        loss = self.greedy_utility - self.utility
        return float(
            evaluate.violations(self.problem.goals, self.problem.lists, self.received, loss).max(
                initial=0.0
            )
        )

    @cached_property
    def ratio(self) -> float:
        """The least group measure over the greatest; NaN if no constraint has a ratio."""
        return self._ratios(self.problem, self.received, True).item()

    @cached_property
    def duals(self) -> Duals:
        """The multipliers on the constraints, by group label."""
        return self._duals if isinstance(self._duals, Duals) else self._duals()

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `matrix`, heaviest first."""
        weights, rankings = self.policy.decompose()
        return weights, self._named(rankings)

    def _entries(self) -> int:
        return int(self.problem.lists.filled()[0])

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        if seed is None:
            return self._named(self.policy.sequence(size, self.problem.lists))
        return self._named(self.policy.draw(size, seed))

    def _named(self, rankings: np.ndarray) -> np.ndarray:
        lists, ids = self.problem.lists, self.layout.ids
        if lists.limits is not None:
            rankings = rankings[:, : lists.limits[0]]
        return rankings if ids is None else ids[rankings].astype(np.int64)

    def __repr__(self) -> str:
        lines = [
            f"Solution: {self.status}, {self._entries()} of {len(self.problem.lists.scores):,} "
            f"candidates, {self.method} path",
            *self._costs(),
        ]
        if self.method == "pooled" and self.problem.groups is None:
            lines.append("the constraints bind the batch's totals, and need not hold in this list")
        return "\n".join(lines + self._reports())
