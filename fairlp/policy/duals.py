"""The multipliers that price a problem's constraints, and the policy that follows from them.

`Duals` has the multipliers by group label. After a regularised solve it also has a `ClosedForm`.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    Groups,
    as_lists,
)
from fairlp.model import Constraint, Goal
from fairlp.policy.closed_form import ClosedForm, Prices, prices_from_json, prices_to_json
from fairlp.policy.mixture import require_entries
from fairlp.policy.report import PRINTED, WORST
from fairlp.storage import State


@dataclass(frozen=True)
class Duals:
    """The price of each group's measure, in utility.

    The policy maximises ``utility − Σ multiplier·measure``, less the regulariser if there is
    one. So a positive multiplier holds a group back and a negative one lifts it.

    The measures are those in ``by_group``. For pooled lists, utility is the mean over the lists
    that have a candidate, weighted by any traffic. Under a `Cascade` a share is not linear in the
    policy. Its multiplier is then that of ``group's exposure − bound·all exposure``, as a part of
    the most exposure that the slots could give.

    Attributes
    ----------
    multipliers : tuple of dict
        For each constraint, its multipliers by group label. Where it leaves items out, the label
        None has the price of the cap on their share of exposure. A rule has none, and nor has a
        floor on the utility of each pooled list: the policy is the best of those that obey them.
    """

    multipliers: tuple[Prices, ...]
    closed_form: ClosedForm | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        parts = ", ".join(map(_brief, self.multipliers)) + "," * (len(self.multipliers) == 1)
        return f"Duals(multipliers=({parts}))"

    @classmethod
    def by_label(
        cls,
        goals: Sequence[Goal],
        values: np.ndarray,
        constraints: Sequence[Constraint],
        closed_form: ClosedForm | None = None,
    ) -> Duals:
        """From one multiplier for each measure of `goals`, end to end."""
        multipliers: tuple[Prices, ...] = tuple({} for _ in constraints)
        # A user's constraint may have an array field, which `==` cannot compare.
        identities = list(map(id, constraints))
        for goal, prices in sorted(by_goal(goals, values), key=lambda pair: pair[0].cap):
            if goal.constraint is not None and not goal.is_list_floor:
                own = multipliers[identities.index(id(goal.constraint))]
                for label, price in zip(goal.measures.labels, prices.tolist(), strict=True):
                    # Solvers charge for what viewers lose, and a report shows what they keep.
                    own[label] = own.get(label, 0.0) + (-price if goal.is_floor else price)
        return cls(multipliers, closed_form)

    def project(self, scores: ArrayLike, groups: object) -> np.ndarray:
        """The matrix that these multipliers give, by the closed form of Basu et al., 2020:

            p_i = Π((ū_i·v − (A'λ)_i·w − η) / γ),   Π projecting onto {x ≥ 0, Σx ≤ 1}.

        Each row depends on its own item alone: the score scale, and each label's price for a
        unit of exposure, stay as they were solved. On the request that was solved, the result is
        the solution's matrix, unless its `method` says that a closest policy fell back to the exact
        path. On any other, its columns need not sum to 1, and it need not be fair.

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
        if (form := self.closed_form) is None:
            raise InputError(
                'project needs the duals of a regularised program: solve with method="dual"'
            )
        lists, layout = as_lists(scores, 1, 1)
        require_entries(layout.shape[0] * len(form.slot_prices), "the matrix", "fewer scores")
        return layout.by_item(form.matrix(lists.scores, Groups(groups, layout, scores)))

    def save(self, path: storage.File) -> None:
        """Write JSON to a binary file, or to a path: a kill leaves the old file or the new one."""
        state = {
            "multipliers": [*map(prices_to_json, self.multipliers)],
            "closed_form": self.closed_form and self.closed_form.state(),
        }
        storage.save(path, "duals", state)

    @classmethod
    def load(cls, path: storage.File) -> Duals:
        """Read what `save` wrote; a damaged or newer file is an `InputError`."""

        def restore(state: State) -> Duals:
            form = state["closed_form"]
            multipliers = tuple(map(prices_from_json, state["multipliers"]))
            return cls(multipliers, None if form is None else ClosedForm.from_state(form))

        return storage.load(path, "duals", restore)


def by_goal(goals: Sequence[Goal], values: np.ndarray) -> Iterator[tuple[Goal, np.ndarray]]:
    """Each goal with its part of `values`, which has one for each measure, end to end."""
    for goal in goals:
        count = len(goal.measures.labels)
        yield goal, values[:count]
        values = values[count:]


def _brief(prices: Prices) -> str:
    """All of a few prices, or the largest of many."""
    if len(prices) <= PRINTED:
        return repr(prices)
    largest = dict(heapq.nlargest(WORST, prices.items(), key=lambda pair: abs(pair[1])))
    return f"{repr(largest)[:-1]}, and {len(prices) - WORST:,} no larger}}"
