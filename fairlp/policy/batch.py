"""The result of solving many lists, and its policy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import Groups, Lists, as_choice, require_type
from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy.duals import Duals
from fairlp.policy.mixture import Mixture, require_entries
from fairlp.policy.report import ADVICE, losses_in_words
from fairlp.policy.result import Measured, read_only, worst_ratio
from fairlp.policy.schedule import Schedule
from fairlp.policy.solution import Solution
from fairlp.problem import Problem, per_query_problem

Index = slice | np.ndarray


class Pieces:
    """The policy of a batch, kept in the pieces that it was solved in.

    ``mixtures[p]`` is the policy of the lists ``indexes[p]``, from `Problem.pieces`. Each piece is
    only as wide as its own longest list, so memory follows the candidates.
    """

    def __init__(self, indexes: Sequence[Index], mixtures: Sequence[Mixture | Schedule]) -> None:
        self.indexes, self.mixtures = indexes, mixtures
        self._sizes = [len(mixture.starts) - 1 for mixture in mixtures]
        self.size = sum(self._sizes)

    def __iter__(self) -> Iterator[tuple[Index, Mixture | Schedule]]:
        return zip(self.indexes, self.mixtures, strict=True)

    def gather(self, values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """From each piece's value, or its array of one value a list, one array over the lists."""
        gathered = np.empty(self.size, values[0].dtype)
        for which, part in zip(self.indexes, values, strict=True):
            gathered[which] = part
        return gathered

    def one(self, at: int, k: int) -> Mixture | Schedule:
        """The policy of one list, which has `k` slots."""
        piece, position = self._locations
        return self.mixtures[piece[at]].one(position[at], k)

    @cached_property
    def _locations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each list's piece, and its position there."""
        return self.gather(np.arange(len(self._sizes))), self.gather([*map(np.arange, self._sizes)])

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        """Each candidate's expected part of the slots' `weights`."""
        exposure = np.empty(len(lists.scores))
        for which, mixture in self:
            part, items = lists.take(which)
            exposure[items] = mixture.exposure(weights, part)
        return exposure

    def rankings(self, size: int, seed: int | None, lists: Lists) -> np.ndarray:
        """(lists, size, k): drawn from `seed` and each list's position, or else in sequence."""
        require_entries(self.size * size * lists.slots.k, "the rankings", "a smaller k")
        rankings, keys = np.full((self.size, size, lists.slots.k), -1), np.arange(self.size)
        for which, mixture in self:
            if seed is None:
                drawn = mixture.sequence(size, lists.take(which)[0])
            else:
                drawn = mixture.draw(size, seed, keys[which])
            width = drawn.shape[1]
            rankings[which, :, :width] = drawn.reshape(len(keys[which]), size, width)
        return rankings

    def rows(self, keys: np.ndarray, seed: int) -> list[np.ndarray]:
        """One ranking a list, decided by `seed` and that list's int64 key alone, as flat arrays.

        They hold each shown candidate's list, slot, position in its list, and propensity.
        """
        parts, positions = [], np.arange(self.size)
        for which, mixture in self:
            drawn = mixture.draw(1, seed, keys[which])
            row, slot = shown = np.nonzero(drawn >= 0)
            parts.append(
                (positions[which][row], slot, drawn[shown], mixture.propensity(drawn)[shown])
            )
        columns = [*map(np.concatenate, zip(*parts, strict=True))]
        by_list = np.argsort(columns[0], kind="stable")
        return [column[by_list] for column in columns]


class Batch(Measured):
    """A ranking policy for each of N lists. ``batch[i]`` is list i's `Solution`.

    It has all that a `Result` has. `by_group` and `gini` are over all lists together, and `duals`
    has an entry a list. A list without a candidate shows nothing, and counts as optimal.

    Attributes
    ----------
    relaxed : ndarray of bool, shape (N,)
        Whether a rule with ``relax=True`` gave way in each list. ``batch[i].relaxed`` says which.
    """

    scope, _method, _converged = "query", "exact", True
    _solution = Solution  # the type of one list's result

    def __init__(
        self,
        problem: Problem,
        policy: Pieces,
        utility: np.ndarray,
        greedy_utility: np.ndarray,
        gap: np.ndarray,
        closest: np.ndarray,
        duals: Duals | Callable[..., Duals],  # unless pooled, a function of one list's problem
    ) -> None:
        self.problem, self.policy, self._duals = problem, policy, duals
        self.layout = cast(Groups, problem.groups).layout
        self.utility: np.ndarray = read_only(self.layout.by_list(utility, 0.0))
        self.greedy_utility: np.ndarray = read_only(self.layout.by_list(greedy_utility, 0.0))
        self.gap: np.ndarray = self._by_list(gap, 0.0)
        self.closest = self._by_list(closest, False)

    @cached_property
    def status(self) -> np.ndarray:
        """Each list's `Result.status`: shape (N,)."""
        words = ("closest", "optimal") if self._converged else ("closest_stopped", "stopped")
        return read_only(np.where(self.closest, *words))

    @cached_property
    def violation(self) -> np.ndarray:
        """Each list's `Solution.violation`, recomputed from `exposure`: shape (N,)."""
        loss, greedy = self._losses
        worst = [
            evaluate.violations(part.goals, part.lists, mixture, loss[which], greedy[which])
            for which, part, mixture in self._pieces()
        ]
        return self._by_list(self.policy.gather([w.max(axis=0, initial=0.0) for w in worst]), 0.0)

    @cached_property
    def ratio(self) -> Any:
        """Each list's `Solution.ratio`: shape (N,)."""
        ratios = [worst_ratio(part, mixture) for _, part, mixture in self._pieces()]
        return self._by_list(self.policy.gather(ratios), np.nan)

    @cached_property
    def relaxed(self) -> np.ndarray:
        """Whether any rule gave way in each list: shape (N,)."""
        book: Any = self.problem.rules
        relaxed = np.zeros(self.policy.size, bool) if book is None else book.relaxed.any(axis=1)
        return read_only(self.layout.by_list(relaxed, False))

    @cached_property
    def duals(self) -> Any:
        """Each list's `Solution.duals`."""
        return tuple(solution.duals for solution in self)

    def round(self, *, on_infeasible: str = "raise") -> np.ndarray:
        """See `PooledBatch`: only totals over many lists can be met by one ranking a list."""
        raise InputError(
            'round needs scope="pooled"; a list that is fair on its own needs sample()'
        )

    def _pieces(self) -> Iterator[tuple[Index, Problem, Mixture | Schedule]]:
        """For each piece: which lists it has, their own problem, and their policy."""
        for which, mixture in self.policy:
            yield which, per_query_problem(self.problem.take(which)), mixture

    def _by_list(self, values: np.ndarray, fill: float) -> np.ndarray:
        """The solver's figures as one for each of the caller's lists; an empty list has `fill`."""
        return read_only(self.layout.by_list(values, fill))

    def _entries(self) -> int:
        return len(self) * self.lists.slots.k

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        return self.layout.named(self.policy.rankings(size, seed, self.lists), self.lists)

    def __len__(self) -> int:
        return len(self.utility)

    def __iter__(self) -> Iterator[Solution]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Solution:
        require_type(index, int | np.integer, "a batch is indexed by one integer")
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no list {index} in a batch of {len(self):,}")
        index = int(index)
        at = self._positions[index]
        if at < 0:
            return self._empty_solution()
        problem = self.problem.piece(slice(at, at + 1))
        own, duals = self._own(problem)
        return self._solution(
            own,
            self.layout.row(slice(*self.lists.starts[at : at + 2])),
            self.policy.one(at, problem.lists.slots.k),
            self.utility.item(index),
            self.greedy_utility.item(index),
            self.gap.item(index),
            duals,
            self.status.item(index),
            self._method,
            self.score_prices,
        )

    @cached_property
    def _positions(self) -> np.ndarray:
        """The position in `problem` of each of the caller's lists, or -1 if it has no candidate."""
        return self.layout.by_list(np.arange(self.policy.size), -1)

    def _own(self, problem: Problem) -> tuple[Problem, Duals | Callable[[], Duals]]:
        """The goals that one list answers for, and its duals."""
        return per_query_problem(problem), partial(self._duals, problem)

    def _empty_solution(self) -> Solution:
        """The solution of a list without candidates."""
        starts, none = np.zeros(2, np.int64), np.empty(0, np.int32)
        lists = Lists(np.empty(0), starts, self.lists.slots, starts[:1])
        policy = Mixture(starts, np.arange(2), np.ones(1), np.full((1, 1), -1, np.int32), none)
        duals = Duals(tuple({} for _ in self.problem.constraints))
        layout = self.layout.row(slice(0))
        return self._solution(Problem(lists, ()), layout, policy, 0.0, 0.0, 0.0, duals)

    def __repr__(self) -> str:
        closest = self.closest.sum()
        status = f"{len(self) - closest:,} optimal, {closest:,} closest"
        return (
            f"Batch: {len(self):,} lists of {self.lists.slots.k} slots, scope "
            f"{self.scope!r}, {status if self._converged else self.status[0]}\n"
            f"{self._costs('mean ')}\n{losses_in_words(self.loss, self.traffic)}"
        )


class PooledBatch(Batch):
    """A `Batch` whose constraints hold in the totals over all lists, and need not hold in any one.

    Every list has the `status`, `gap` and `violation` of the whole, so ``gap[0]`` bounds how far
    ``mean(utility)`` is from the optimum. Under `Gini` it bounds how much lower `gini` could be
    within the budget, and under `NashWelfare` how much higher `welfare`.

    Attributes
    ----------
    ratio : float
        That of the pooled measures; ``batch[i].ratio`` is list i's own.
    by_group : Table
        Its column ``price`` is in units of score: sorting a list by ``score + price[group]`` gives
        the policy's rankings, up to ties and the tolerance. So a positive price lifts a group.
        The Notes say how other prices enter. Prices need not be unique, and are not printed.
    duals : Duals
        The same prices for a unit of each pooled measure, with the opposite sign. The policy
        maximises ``mean(utility) − Σ multiplier·measure``, for the measures in `by_group`.
    gini, greedy_gini, welfare : float
        Of the groups' `totals`.
    traffic : ndarray or None
        As it was given. It weights `by_group`, `gini`, `mean` and every printed figure.
    sweeps : int
        How many times the solver went over every list.

    Notes
    -----
    A candidate's key is its score plus, for each constraint and each of its groups, the price times
    its weight in that group, times its `value` under a `Quota` that has one. Each list's rankings
    maximise ``Σ slot weight·key``, among those that obey the rules and any floor on each list.

    - For clicks, as under `DisparateImpact`, the price is multiplied by the score too.
    - For impressions, it is no part of the key, but is earned once by being shown in any slot.
    - For a group of viewers, it scales the scores of their lists: ``score·(1 + price)``.
    - If a constraint caps the items that it leaves out, `by_group` also has ``outside_price``. It
      is added to the key of an item in none of the groups that the row's constraint compares.
    - Under a `Cascade`, a share also takes its price times the bound that binds from every key.

    ``batch[i]`` has the prices and duals of the whole, but no rows for groups of viewers.

    Examples
    --------
    >>> import fairlp as fl
    >>> quota = fl.Quota({"new": (1.5, None)})
    >>> scores = [[0.9, 0.8], [0.9, 0.1], [0.9, 0.7]]
    >>> batch = fl.solve_batch(scores, ["old", "new"], quota, k=1, scope="pooled")
    >>> round(batch.by_group["price"][0], 3)
    0.2
    """

    scope = _method = "pooled"
    ratio, duals = Measured.ratio, Measured.duals  # those of the whole, in place of each list's

    def __init__(
        self,
        *arguments: Any,
        sweeps: int,
        converged: bool,
        rounding: Callable[[], tuple[Pieces, str | None]],
        score_prices: Callable[[], Duals],
        **named: Any,
    ) -> None:
        super().__init__(*arguments, **named)
        self.sweeps, self._converged, self.rounding = sweeps, converged, rounding
        self.score_prices = score_prices

    @cached_property
    def violation(self) -> np.ndarray:
        """The worst pooled constraint's shortfall, recomputed from `exposure`: shape (N,)."""
        return self._by_list(self._violation(pooled=True), 0.0)

    def round(self, *, on_infeasible: str = "raise") -> np.ndarray:
        """One fixed ranking a list, of shape (N, k), that meets the shares as delivered.

        Samples meet them only in expectation, which leaves many small groups short. No list is
        under its `UtilityFloor`.

        Raises
        ------
        InfeasibleError
            No such lists were found, and `on_infeasible` is not ``"closest"``. Whole lists can
            fail where a policy does not. The message names the groups.
        """
        as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
        policy, shortfall = self.rounding()
        rankings = self.layout.named(policy.rankings(1, 0, self.lists), self.lists)[:, 0]
        if shortfall and on_infeasible == "raise":
            raise InfeasibleError(f"{shortfall} {ADVICE}", rankings)
        return rankings

    def _by_list(self, values: np.ndarray, fill: float) -> np.ndarray:
        return read_only(np.full(len(self), values[0]))

    def _own(self, problem: Problem) -> tuple[Problem, Duals | Callable[[], Duals]]:
        """The list's own measures. It has no limit but its floor: the others bind the totals."""
        free = tuple(
            goal if goal.is_floor else goal._replace(ratio=0.0, lower=-np.inf, upper=np.inf)
            for goal in problem.goals
            if goal.is_list_floor or not goal.is_floor
        )
        return problem._replace(lists=problem.lists._replace(traffic=None), goals=free), self._duals

    def __repr__(self) -> str:
        return f"{super().__repr__()}\ngap {self.gap[0]:.1g}{self._reports()}"
