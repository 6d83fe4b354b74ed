"""The multipliers that price a problem's constraints."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.model.groups import Groups
from fairlp.model.lists import as_lists
from fairlp.model.problem import Problem
from fairlp.results.closed_form import ClosedForm, prices_from_json, prices_to_json, project_rows
from fairlp.results.mixture import require_entries


@dataclass(frozen=True)
class Duals:
    """The price of each group's measure, in utility.

    The policy maximises ``utility − Σ multiplier·measure``, less the regulariser if there is
    one. So a positive multiplier holds a group back and a negative one lifts it.

    Attributes
    ----------
    multipliers : tuple of dict
        For each constraint, its multipliers by group label.
    """

    multipliers: tuple[dict[Hashable, float], ...]
    closed_form: ClosedForm | None = field(default=None, repr=False, compare=False)

    @classmethod
    def by_label(
        cls, problem: Problem, values: np.ndarray, closed_form: ClosedForm | None = None
    ) -> "Duals":
        """From one multiplier a measure, in the order of the problem's rows."""
        flat = iter(values.tolist())
        found = tuple({label: next(flat) for label in rows.labels} for rows in problem.rows)
        return cls(found, closed_form)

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
        form, (lists, shape) = self.require_closed_form(), as_lists(scores, 1, 1)
        require_entries(shape[0] * len(form.slot_prices), "the matrix", "fewer scores a call")
        return project_rows(form.argument(lists.scores, Groups(groups, shape, scores)))

    def require_closed_form(self) -> ClosedForm:
        """The formula behind `project`, which only a regularised program has."""
        if self.closed_form is None:
            raise InputError(
                'project needs the duals of a regularised program: solve with method="dual"'
            )
        return self.closed_form

    def save(self, path: storage.FilePath) -> None:
        """Write the duals as JSON. A kill at any moment leaves the old file or the new one."""
        storage.save(path, "duals", self._state())

    @classmethod
    def load(cls, path: storage.FilePath) -> "Duals":
        """Read what `save` wrote; a damaged or newer file is an `InputError`."""
        return storage.load(path, "duals", cls._from_state)

    def _state(self) -> dict[str, Any]:
        return {
            "multipliers": [prices_to_json(prices) for prices in self.multipliers],
            "closed_form": self.closed_form and self.closed_form.state(),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Duals":
        form = state["closed_form"]
        multipliers = tuple(map(prices_from_json, state["multipliers"]))
        return cls(multipliers, None if form is None else ClosedForm.from_state(form))
