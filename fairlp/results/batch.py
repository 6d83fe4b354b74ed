"""The result of solving many lists."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fairlp._kernels.kinds import RATIO
from fairlp.errors import InputError
from fairlp.model.inputs import Rng, as_seed
from fairlp.model.problem import Problem
from fairlp.model.rows import Rows, measure_ratio
from fairlp.results.duals import Duals
from fairlp.results.mixture import Mixture, as_size
from fairlp.results.solution import Solution, given_up, read_only


class Batch:
    """A ranking policy for each of N lists. ``batch[i]`` is list i's `Solution`.

    Attributes
    ----------
    utility, greedy_utility, gap : ndarray, shape (N,)
        As on a `Solution`.
    """

    scope = "query"

    def __init__(
        self,
        problem: Problem,
        policy: Mixture,
        *,
        utility: np.ndarray,
        greedy_utility: np.ndarray,
        gap: np.ndarray,
        multipliers: np.ndarray,
        closest: np.ndarray,
    ) -> None:
        self.problem = problem
        self.policy = policy
        self.utility = read_only(utility)
        self.greedy_utility = read_only(greedy_utility)
        self.gap = read_only(gap)
        self.closest = read_only(closest)
        self._multipliers = multipliers

    @cached_property
    def status(self) -> np.ndarray:
        """``"optimal"`` or ``"closest"`` for each list: shape (N,)."""
        return read_only(np.where(self.closest, "closest", "optimal"))

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each item's expected exposure, in input order: shape (N, n)."""
        exposure = self.policy.exposure(self.problem.lists.slots.exposure_weights)
        return read_only(exposure.reshape(len(self), -1))

    @cached_property
    def violation(self) -> np.ndarray:
        """Each list's `Solution.violation`, recomputed from `exposure`: shape (N,)."""
        found = self.problem.violations(self.exposure.ravel(), self.greedy_utility - self.utility)
        return read_only(found.max(axis=0, initial=0.0))

    def sample(self, rng: Rng = None, *, size: int | None = None) -> np.ndarray:
        """Draw one ranking a list, of shape (N, k), or `size` of them, of shape (N, size, k)."""
        if size is None:
            return self.policy.draw(1, as_seed(rng))
        k = self.problem.lists.slots.k
        size = as_size(size, len(self) * k)
        return self.policy.draw(size, as_seed(rng)).reshape(len(self), size, k)

    def __len__(self) -> int:
        return len(self.utility)

    def __iter__(self) -> Iterator[Solution]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Solution:
        if not isinstance(index, int | np.integer):
            raise InputError(f"a batch is indexed by one integer, not {index!r}")
        at = range(len(self))[index]
        problem = self._problem_of(at)
        return Solution(
            problem,
            self.policy.take(np.array([at])),
            utility=float(self.utility[at]),
            greedy_utility=float(self.greedy_utility[at]),
            gap=float(self.gap[at]),
            duals=self._duals_of(at),
            status="closest" if self.closest[at] else "optimal",
            method="exact" if self.scope == "query" else "pooled",
        )

    def _problem_of(self, at: int) -> Problem:
        return self.problem.take(np.array([at]))

    def _duals_of(self, at: int) -> Duals | np.ndarray:
        return self._multipliers[at]

    def __repr__(self) -> str:
        utility, greedy = self.utility.mean(), self.greedy_utility.mean()
        closest = np.count_nonzero(self.closest)
        return (
            f"Batch: {len(self):,} lists of {self.problem.lists.slots.k} slots, "
            f"scope {self.scope!r}, {len(self) - closest:,} optimal, {closest:,} closest\n"
            f"mean {given_up(utility, greedy)}"
        )


class PooledBatch(Batch):
    """A `Batch` whose constraints hold in the totals over all lists, and need not hold in any one.

    Every list has the `status`, `gap` and `violation` of the whole, so ``gap[0]`` bounds how far
    ``utility.mean()`` is from the optimum. ``batch[i].ratio`` is list i's own ratio.

    Attributes
    ----------
    duals : Duals
        For each constraint, the price of each group's pooled measure, in mean utility a list.
        Where a constraint leaves items out, the label None has the price of the cap on them.
    sweeps : int
        How many times the solver sorted every list.
    """

    scope = "pooled"

    def __init__(
        self, problem: Problem, policy: Mixture, *, duals: Duals, sweeps: int, **arrays: Any
    ) -> None:
        super().__init__(problem, policy, multipliers=np.empty((0, 0)), **arrays)
        self.duals = duals
        self.sweeps = sweeps

    @cached_property
    def violation(self) -> np.ndarray:
        """The worst pooled constraint's shortfall, recomputed from `exposure`: shape (N,)."""
        worst = 0.0
        for rows in self.problem.rows:
            units = 1.0 if rows.coefficients is None else rows.units(self.problem.lists).max()
            worst = max(worst, rows.violation(self._measures(rows), units).item())
        return read_only(np.full(len(self), worst))

    @cached_property
    def ratio(self) -> float:
        """The least pooled measure over the greatest; the worst ratio, if there are several."""
        compared = (rows for rows in self.problem.rows if rows.rule == RATIO)
        return min((measure_ratio(self._measures(rows)).item() for rows in compared), default=1.0)

    def _measures(self, rows: Rows) -> np.ndarray:
        return rows.measures(self.problem.lists, self.exposure.ravel(), pooled=True)

    def _problem_of(self, at: int) -> Problem:
        """The list's own measures, with no limits: those bind the totals alone."""
        problem = super()._problem_of(at)
        free = (rows._replace(ratio=0.0, lower=-np.inf, upper=np.inf) for rows in problem.rows)
        return problem._replace(rows=tuple(free))

    def _duals_of(self, at: int) -> Duals:
        return self.duals
