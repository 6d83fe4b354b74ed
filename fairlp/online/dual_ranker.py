"""The serving rule of Basu et al.: solve now and then, and reuse the multipliers in between."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.solve import solve
from fairlp.errors import InputError
from fairlp.inputs import Groups, Lists, Rng, Weights, as_choice, as_count, as_generator, as_lists
from fairlp.locks import Lock
from fairlp.model import Constraint, Constraints, UtilityFloor, as_constraints
from fairlp.online.settings import refuse_change
from fairlp.policy import Duals, project_rows
from fairlp.problem import compile_problem
from fairlp.solvers.matrix.path import REGULARIZATION, MatrixPath, require_matrix


class DualRanker:
    """Rank from stored multipliers λ and η, which are solved afresh every `refresh` requests.

    Each request gets the matrix ``duals.project(scores, groups)``, and each slot in turn takes
    its likeliest remaining item (Basu et al., 2020). η belongs to the request that it was solved
    on, so **this rule guarantees no constraint**, in one request or in the long run. It is here
    to reproduce and to compare with; serve with `OnlineRanker`.

    A request also triggers a solve if it has a group or a slot that the stored multipliers do not
    cover. The ranker is safe to share between threads, and a refused request leaves it unchanged.

    Parameters
    ----------
    constraints
        As for `solve`, except `SourceParity` and `UtilityFloor`, which belong to one request. A
        `MultiSession` reads its ledger at each solve; record each ranking there with
        `Ledger.record_ranking`.
    k, position_weights, exposure_weights, solver, regularization, on_infeasible
        As for `solve` with ``method="dual"``.
    refresh
        The number of requests that one solve serves, its own included.
    rng
        A seed or a NumPy generator, which breaks ties.

    Attributes
    ----------
    duals : Duals or None
        The stored multipliers; None before the first request.

    Examples
    --------
    >>> import fairlp as fl
    >>> ranker = fl.DualRanker(fl.DemographicParity(), k=2, refresh=50)
    >>> sorted(ranker.rank([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"]).tolist())
    [0, 2]
    """

    def __init__(
        self,
        constraints: Constraints = None,
        *,
        k: int | None = None,
        refresh: int = 50,
        position_weights: Weights = None,
        exposure_weights: Weights = None,
        solver: str | None = None,
        regularization: float = REGULARIZATION,
        on_infeasible: str = "raise",
        rng: Rng = None,
    ) -> None:
        self.constraints = as_constraints(constraints)
        for constraint in self.constraints:
            if type(constraint).cap is not Constraint.cap or isinstance(constraint, UtilityFloor):
                raise InputError(
                    f"{constraint!r} belongs to one request, so its multiplier cannot be reused: "
                    "pass it to solve"
                )
        self.refresh = refresh
        self.duals: Duals | None = None
        self._slots: dict[str, Any] = deepcopy(
            {"k": k, "position_weights": position_weights, "exposure_weights": exposure_weights}
        )
        as_lists([0.0], 1, **self._slots)
        self._options: dict[str, Any] = {
            **self._slots,
            **MatrixPath.checked("dual", solver, regularization)._asdict(),
            "on_infeasible": as_choice(on_infeasible, "on_infeasible", ("raise", "closest")),
        }
        self._rng = as_generator(rng)
        self._served = 0  # by the stored duals
        self._lock = Lock()

    def rank(self, scores: ArrayLike, groups: Any) -> np.ndarray:
        """The positions of k distinct items in slot order; of all items, if there are fewer.

        `scores` and `groups` are as for `solve`, and so are the errors.
        """
        lists, layout = as_lists(scores, 1, **self._slots)
        encoded = Groups(groups, layout, scores)
        # Refuse what a solve would, whether or not one is due.
        require_matrix(compile_problem(lists, encoded, self.constraints), "dual")
        with self._lock:
            duals = self.duals
            served = self._served
            if not duals or served >= self.refresh or not _covers(duals, lists, encoded):
                duals = solve(scores, groups, self.constraints, **self._options).duals
                served = 0
            argument = duals.require_closed_form().argument(lists.scores, encoded)
            self.duals, self._served = duals, served + 1
            shuffled = self._rng.permutation(len(argument))
        ranking = shuffled[_likeliest(argument[shuffled], lists.slots.order)]
        return ranking if layout.kept is None else layout.kept[ranking]

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_change(self, name, ("constraints",))
        super().__setattr__(name, as_count(value, name) if name == "refresh" else value)

    def __repr__(self) -> str:
        return f"DualRanker({list(self.constraints)}, k={self._slots['k']}, refresh={self.refresh})"


def _covers(duals: Duals, lists: Lists, groups: Groups) -> bool:
    """Whether `duals` has a multiplier for each slot and each group of this request."""
    form = duals.require_closed_form()
    unpriced = any(charge.unpriced(groups) for charge in form.charges)
    return len(form.slot_prices) >= lists.slots.k and not unpriced


def _likeliest(argument: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Fill `slots` in turn. Of equally likely items, often all at 0, take the greatest argument."""
    # Rounding in the multipliers must not settle a tie between groups the same way every time.
    matrix = project_rows(argument).round(9)
    argument = argument.round(9)
    ranking = np.empty(len(slots), np.int64)
    for slot in slots:
        chances = matrix[:, slot]
        ranking[slot] = np.argmax(np.where(chances == chances.max(), argument[:, slot], -np.inf))
        matrix[ranking[slot]] = -1.0
    return ranking
