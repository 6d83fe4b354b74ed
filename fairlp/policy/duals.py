"""The multipliers that price a problem's constraints."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import Groups, as_lists
from fairlp.model import Constraint, Goal
from fairlp.policy.closed_form import ClosedForm, prices_from_json, prices_to_json, project_rows
from fairlp.policy.mixture import require_entries
from fairlp.policy.report import PRINTED, WORST


@dataclass(frozen=True)
class Duals:
    """The price of each group's measure, in utility.

    The policy maximises ``utility − Σ multiplier·measure``, less the regulariser if there is
    one. So a positive multiplier holds a group back and a negative one lifts it.

    Attributes
    ----------
    multipliers : tuple of dict
        For each constraint, its multipliers by group label. Where it leaves items out, the label
        None has the price of the cap on them. A rule has none.
    """

    multipliers: tuple[dict[Hashable, float], ...]
    closed_form: ClosedForm | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        parts = ", ".join(map(_brief, self.multipliers)) + "," * (len(self.multipliers) == 1)
        return f"Duals(multipliers=({parts}))"

    @classmethod
    def by_label(
        cls, goals: Sequence[Goal], values: np.ndarray, constraints: Sequence[Constraint]
    ) -> Duals:
        """From one multiplier for each measure of `goals`, end to end."""
        found: list[dict[Hashable, float]] = [{} for _ in constraints]
        ends = np.cumsum([len(goal.measures.labels) for goal in goals], dtype=np.int64)
        # A user's constraint may have an array field, which `==` cannot compare.
        identities = list(map(id, constraints))
        pairs = zip(goals, np.split(values, ends), strict=False)
        for goal, prices in sorted(pairs, key=lambda pair: pair[0].cap):
            if goal.constraint is not None:
                own = found[identities.index(id(goal.constraint))]
                for label, price in zip(goal.measures.labels, prices.tolist(), strict=True):
                    own[label] = own.get(label, 0.0) + price
        return cls(tuple(found))

    def project(self, scores: ArrayLike, groups: Any) -> np.ndarray:
        """The matrix that these multipliers give, by the closed form of Basu et al., 2020:

            p_i = Π((ū_i·v − (A'λ)_i·w − η) / γ),   Π projecting onto {x ≥ 0, Σx ≤ 1}.

        Each row depends on its own item alone: the score scale, and each label's price for a
        unit of exposure, stay as they were solved. On the request that was solved, the result is
        the solution's matrix. On any other, its columns need not sum to 1, and it need not be fair.

        Parameters
        ----------
        scores, groups
            As for `solve`, with any number n of candidates.

        Returns
        -------
        ndarray
            Shape (n, k).

        Raises
        ------
        InputError
            The solve had no regularization, or a group that must be compared has no multiplier.

        Examples
        --------
        >>> import fairlp as fl
        >>> duals = fl.solve([0.9, 0.5], ["a", "b"], k=1, method="dual").duals
        >>> duals.project([0.5, 0.9, 0.1], ["b", "a", "a"]).round(6)
        array([[0.5],
               [0.5],
               [0. ]])
        """
        form, (lists, layout) = self.require_closed_form(), as_lists(scores, 1, 1)
        require_entries(layout.shape[0] * len(form.slot_prices), "the matrix", "fewer scores")
        argument = form.argument(lists.scores, Groups(groups, layout, scores))
        return layout.by_item(project_rows(argument))

    def require_closed_form(self) -> ClosedForm:
        """The formula behind `project`, which only a regularised program has."""
        if self.closed_form is None:
            raise InputError(
                'project needs the duals of a regularised program: solve with method="dual"'
            )
        return self.closed_form

    def save(self, path: storage.File) -> None:
        """Write JSON to a binary file, or to a path: a kill leaves the old file or the new one."""
        storage.save(path, "duals", self._state())

    @classmethod
    def load(cls, path: storage.File) -> Duals:
        """Read what `save` wrote; a damaged or newer file is an `InputError`."""
        return storage.load(path, "duals", cls._from_state)

    def _state(self) -> dict[str, Any]:
        return {
            "multipliers": [prices_to_json(prices) for prices in self.multipliers],
            "closed_form": self.closed_form and self.closed_form.state(),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Duals:
        form = state["closed_form"]
        multipliers = tuple(map(prices_from_json, state["multipliers"]))
        return cls(multipliers, None if form is None else ClosedForm.from_state(form))


def _brief(prices: dict[Hashable, float]) -> str:
    """All of a few prices, or the largest of many."""
    if len(prices) <= PRINTED:
        return repr(prices)
    largest = dict(heapq.nlargest(WORST, prices.items(), key=lambda pair: abs(pair[1])))
    return f"{repr(largest)[:-1]}, and {len(prices) - len(largest):,} no larger}}"
