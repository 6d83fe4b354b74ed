"""The result of solving many lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import Layout, Lists, as_choice
from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy.duals import Duals
from fairlp.policy.measured import Measured
from fairlp.policy.mixture import Mixture
from fairlp.policy.pieces import Pieces
from fairlp.policy.result import read_only
from fairlp.policy.shortfall import ADVICE
from fairlp.policy.solution import Solution
from fairlp.problem import Problem, per_query_problem


class Batch(Measured):
    """A ranking policy for each of N lists. ``batch[i]`` is list i's `Solution`.

    It has all that a `Result` has. `by_group` and `gini` are over all lists together, and `duals`
    has an entry a list. A list without a candidate shows nothing, and counts as optimal.
    """

    scope, _method, _converged = "query", "exact", True

    def __init__(
        self,
        problem: Problem,
        policy: Pieces,
        utility: np.ndarray,
        greedy_utility: np.ndarray,
        gap: np.ndarray,
        closest: np.ndarray,
        duals: Any,  # a function of a problem of one list, which runs only when asked
    ) -> None:
        self.problem = problem
        self.layout = (
            problem.groups.layout if problem.groups else Layout(problem.lists.scores.shape)
        )
        self.policy = policy
        self.utility = read_only(self.layout.by_list(utility, 0.0))
        self.greedy_utility = read_only(self.layout.by_list(greedy_utility, 0.0))
        self.gap = self._by_list(gap, 0.0)
        self.closest = self._by_list(closest, False)
        self._duals = duals

    @cached_property
    def status(self) -> np.ndarray:
        """Each list's `Result.status`: shape (N,)."""
        words = ("closest", "optimal") if self._converged else ("closest_stopped", "stopped")
        return read_only(np.where(self.closest, *words))

    @cached_property
    def violation(self) -> np.ndarray:
        """Each list's `Solution.violation`, recomputed from `exposure`: shape (N,)."""
        return self._each(
            lambda part, e: evaluate.violations(part.goals, part.lists, e, 0.0).max(
                axis=0, initial=0.0
            ),
            0.0,
        )

    @cached_property
    def ratio(self) -> Any:
        """Each list's `Solution.ratio`: shape (N,)."""
        return self._each(partial(self._ratios, pooled=False), np.nan)

    @cached_property
    def duals(self) -> Any:
        """Each list's `Solution.duals`."""
        return tuple(solution.duals for solution in self)

    def round(self, *, on_infeasible: str = "raise") -> np.ndarray:
        """See `PooledBatch`: only totals over many lists can be met by one ranking a list."""
        raise InputError(
            'round needs scope="pooled"; a list that is fair on its own needs sample()'
        )

    def _each(self, measure: Callable[[Problem, np.ndarray], np.ndarray], fill: float) -> Any:
        found = []
        for which, mixture in self.policy:
            part = per_query_problem(self.problem.take(which))
            found.append(
                measure(part, mixture.exposure(part.lists.slots.exposure_weights, part.lists))
            )
        return self._by_list(self.policy.gather(found), fill)

    def _by_list(self, values: np.ndarray, fill: Any) -> np.ndarray:
        return read_only(self.layout.by_list(values, fill))

    def _entries(self) -> int:
        return len(self) * self.problem.lists.slots.k

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        lists = self.problem.lists
        return self.layout.named(self.policy.rankings(size, seed, lists), lists)

    def __len__(self) -> int:
        return len(self.utility)

    def __iter__(self) -> Iterator[Solution]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Solution:
        if not isinstance(index, int | np.integer):
            raise InputError(f"a batch is indexed by one integer, not {index!r}")
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no list {index} in a batch of {len(self):,}")
        row = at = int(index) % len(self)
        present, starts = self.layout.present, self.problem.lists.starts
        if present is not None:
            at = int(np.searchsorted(present, row))
            if row not in present[at : at + 1]:
                return self._nothing()
        problem = self.problem.piece(slice(at, at + 1))
        policy = self.policy.one(at)
        rankings = np.ascontiguousarray(policy.rankings[:, : problem.lists.slots.k])
        layout = self.layout.row(slice(starts[at], starts[at + 1]))
        own, duals = self._own(problem)
        return Solution(
            own,
            layout if len(self.layout.shape) > 1 else Layout(problem.lists.scores.shape),
            policy._replace(rankings=rankings),
            float(self.utility[row]),
            float(self.greedy_utility[row]),
            float(self.gap[row]),
            duals,
            str(self.status[row]),
            self._method,
        )

    def _own(self, problem: Problem) -> tuple[Problem, Any]:
        """The goals that one list answers for, and its duals."""
        return per_query_problem(problem), partial(self._duals, problem)

    def _nothing(self) -> Solution:
        """The solution of a list without candidates."""
        starts, none = np.zeros(2, np.int64), np.empty(0, np.int32)
        lists = Lists(np.empty(0), starts, self.problem.lists.slots, starts[:1])
        policy = Mixture(starts, np.arange(2), np.ones(1), np.full((1, 1), -1, np.int32), none)
        duals = Duals(tuple({} for _ in self.problem.constraints))
        return Solution(Problem(lists, ()), self.layout.row(slice(0)), policy, 0.0, 0.0, 0.0, duals)

    def __repr__(self) -> str:
        closest = np.count_nonzero(self.closest)
        status = f"{len(self) - closest:,} optimal, {closest:,} closest"
        title = (
            f"Batch: {len(self):,} lists of {self.problem.lists.slots.k} slots, "
            f"scope {self.scope!r}, {status if self._converged else self.status[0]}"
        )
        return "\n".join([title, *self._costs("mean ")])


class PooledBatch(Batch):
    """A `Batch` whose constraints hold in the totals over all lists, and need not hold in any one.

    Every list has the `status`, `gap` and `violation` of the whole, so ``gap[0]`` bounds how far
    ``utility.mean()`` is from the optimum. Under `Gini` it bounds how much lower `gini` could be
    within the budget, and under `NashWelfare` how much higher `welfare`.

    Attributes
    ----------
    ratio : float
        That of the pooled measures; ``batch[i].ratio`` is list i's own.
    duals : Duals
        The price of each group's pooled measure, in mean utility a list.
    gini, greedy_gini, welfare : float
        Of the groups' total exposure.
    sweeps : int
        How many times the solver went over every list.
    """

    scope = _method = "pooled"

    def __init__(
        self,
        *arguments: Any,
        sweeps: int,
        converged: bool,
        rounding: Callable[[], tuple[Pieces, str | None]],
        **named: Any,
    ) -> None:
        super().__init__(*arguments, **named)
        self.sweeps = sweeps
        self._converged = converged
        self.rounding = rounding

    @cached_property
    def violation(self) -> np.ndarray:
        """The worst pooled constraint's shortfall, recomputed from `exposure`: shape (N,)."""
        found = evaluate.violations(
            self.problem.goals, self.problem.lists, self.received, pooled=True
        )
        return self._by_list(np.max(found, initial=0.0, keepdims=True), 0.0)

    @cached_property
    def ratio(self) -> float:
        """The least pooled measure over the greatest; NaN if no constraint has a ratio."""
        return self._ratios(self.problem, self.received, True).item()

    @cached_property
    def duals(self) -> Duals:
        """The price of each group's pooled measure."""
        return self._duals if isinstance(self._duals, Duals) else self._duals()

    def round(self, *, on_infeasible: str = "raise") -> np.ndarray:
        """One fixed ranking a list, of shape (N, k), that meets the shares as delivered.

        Samples meet them only in expectation, which leaves many small groups short.

        Raises
        ------
        InfeasibleError
            No such lists were found, and `on_infeasible` is not ``"closest"``. Whole lists can
            fail where a policy does not. The message names the groups.
        """
        as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
        (policy, shortfall), lists = self.rounding(), self.problem.lists
        rankings = self.layout.named(policy.rankings(1, 0, lists), lists)[:, 0]
        if shortfall and on_infeasible == "raise":
            raise InfeasibleError(f"{shortfall} {ADVICE}", rankings)
        return rankings

    def _by_list(self, values: np.ndarray, fill: Any) -> np.ndarray:
        return read_only(np.full(len(self), values.flat[0]))

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), f"gap {self.gap[0]:.1g}", *self._reports()])

    def _own(self, problem: Problem) -> tuple[Problem, Any]:
        """The list's own measures, with no limits: those bind the totals alone."""
        free = (g._replace(ratio=0.0, lower=-np.inf, upper=np.inf) for g in problem.goals)
        return problem._replace(goals=tuple(free)), self._duals
