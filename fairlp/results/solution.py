"""The result of solving one list, the same on every path."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from fairlp._kernels.kinds import LOSS, RATIO
from fairlp.model.inputs import Rng, as_seed
from fairlp.model.problem import LeftOut, Problem
from fairlp.model.rows import Rows, measure_ratio
from fairlp.results.duals import Duals
from fairlp.results.mixture import Policy, as_size
from fairlp.results.table import Table


class Solution:
    """A ranking policy for one list: a distribution over rankings, with its proof.

    The constraints hold for the policy's *expected* exposure, not for any one sampled ranking.

    Attributes
    ----------
    status : {"optimal", "closest"}
        ``"closest"`` marks the nearest policy to constraints that cannot all hold.
    method : str
        The path that found the policy.
    utility : float
        Expected utility, ``u'Pv``.
    greedy_utility : float
        The utility of sorting by score.
    gap : float
        A proven bound on the optimal utility minus `utility`.
    attainable_utility : float
        The best utility that the constraints allow, before any `SourceParity` levels it down.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        *,
        utility: float,
        greedy_utility: float,
        gap: float,
        duals: Duals | np.ndarray,
        status: str = "optimal",
        method: str = "exact",
        attainable_utility: float | None = None,
    ) -> None:
        self.problem = problem
        self.policy = policy
        self.status = status
        self.method = method
        self.utility = utility
        self.greedy_utility = greedy_utility
        self.gap = gap
        self.attainable_utility = utility if attainable_utility is None else attainable_utility
        self._duals = duals

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each item's expected exposure, ``Pw``, in input order: shape (n,)."""
        return read_only(self.policy.exposure(self.problem.lists.slots.exposure_weights))

    @cached_property
    def matrix(self) -> np.ndarray:
        """``P[i, j]``, the probability of item i in slot j: shape (n, k). Built on demand."""
        return read_only(self.policy.matrix())

    @cached_property
    def violation(self) -> float:
        """The worst constraint's shortfall, recomputed from `exposure`.

        For a ratio constraint it is ``max(0, ratio − min m / max m)``. For any other it is the
        row's error, as a part of the greatest value that the row could take.
        """
        loss = self.greedy_utility - self.utility
        return float(self.problem.violations(self.exposure, loss).max(initial=0.0))

    @cached_property
    def ratio(self) -> float:
        """The least group measure over the greatest; the worst such ratio, if there are several."""
        ratios = [
            measure_ratio(rows.measures(self.problem.lists, self.exposure)).item()
            for rows in self.problem.rows
            if rows.rule == RATIO
        ]
        return min(ratios, default=1.0)

    @cached_property
    def duals(self) -> Duals:
        """The multipliers on the constraints, by group label."""
        if isinstance(self._duals, Duals):
            return self._duals
        return Duals.by_label(self.problem, self._duals)

    @cached_property
    def left_out(self) -> tuple[Hashable, ...]:
        """The groups that have no candidate or no merit here, and so are not compared."""
        lists = self.problem.lists
        found = [
            label
            for rows in self.problem.rows
            if rows.compares
            for label, merit in zip(rows.labels, rows.merits(lists)[0], strict=True)
            if merit == 0
        ]
        return tuple(dict.fromkeys(found))

    @cached_property
    def by_group(self) -> Table:
        """Each constraint's measure of each group, under the greedy ranking and this policy."""
        columns: dict[str, list[Any]] = {}
        for rows in self.reported:
            table = self.measures(rows)
            columns.setdefault("constraint", []).extend([repr(rows.constraint)] * len(rows.labels))
            for name, values in table.items():
                columns.setdefault(name, []).extend(values)
        return Table(columns)

    def sample(self, size: int | None = None, rng: Rng = None) -> np.ndarray:
        """Draw rankings, as item positions in slot order.

        Parameters
        ----------
        size
            How many to draw, for shape (size, k). None draws one, of shape (k,).
        rng
            A seed or a NumPy generator. Serving with one fixed seed would repeat one ranking,
            which is not fair: pass a generator, or leave this None.
        """
        if size is None:
            return self.policy.draw(1, as_seed(rng))[0]
        return self.policy.draw(as_size(size, self.problem.lists.slots.k), as_seed(rng))

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `matrix`, heaviest first."""
        return self.policy.decompose()

    @cached_property
    def reported(self) -> list[Rows]:
        """The rows that measure groups; fairlp's own caps are not among them."""
        return [
            rows
            for rows in self.problem.rows
            if rows.gain != LOSS and not isinstance(rows.constraint, LeftOut)
        ]

    def measures(self, rows: Rows) -> Table:
        """The part of `by_group` for one of `reported`."""
        lists = self.problem.lists
        greedy = lists.greedy(lists.slots.exposure_weights)
        return Table(
            {
                "group": rows.labels,
                "candidates": rows.totals(lists, None)[0],
                "greedy": rows.measures(lists, greedy)[0],
                "policy": rows.measures(lists, self.exposure)[0],
            }
        )

    def __repr__(self) -> str:
        lists = self.problem.lists
        lines = [
            f"Solution: {self.status}, {lists.slots.k} of {len(lists.scores):,} candidates, "
            f"{self.method} path",
            given_up(self.utility, self.greedy_utility),
        ]
        if self.method == "pooled":
            lines.append("the constraints bind the batch's totals, and need not hold in this list")
        for rows in self.reported:
            table = self.measures(rows)
            lines += ["", f"{rows.constraint!r}: {rows.constraint.measure_name}", repr(table)]
            if rows.rule == RATIO:
                before, after = measure_ratio(np.array([table["greedy"], table["policy"]]))
                lines.append(f"ratio {before:.4f} -> {after:.4f}")
        if self.left_out:
            lines += ["", f"not compared (no candidate, merit or rival): {list(self.left_out)}"]
        return "\n".join(lines)


def read_only(array: np.ndarray) -> np.ndarray:
    """Lock a cached array, so that a caller's edit cannot change what a result reports."""
    array.flags.writeable = False
    return array


def given_up(utility: float, greedy: float, name: str = "utility") -> str:
    """The line in which every result states the price of fairness."""
    loss = max(greedy - utility, 0.0)
    part = f" ({loss / abs(greedy):.2%})" if greedy else ""
    return f"{name} {utility:.6g}, greedy {greedy:.6g}, given up {loss:.3g}{part}"
