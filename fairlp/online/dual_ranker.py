"""The serving rule of Basu et al.: solve now and then, and reuse the multipliers in between."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.prepared import prepare
from fairlp.api.solve import solve
from fairlp.errors import InputError
from fairlp.inputs import (
    Groups,
    Rng,
    Weights,
    as_choice,
    as_count,
    as_generator,
    as_lists,
    as_seed,
    least,
)
from fairlp.locks import Lock
from fairlp.model import Constraint, Constraints, UtilityFloor, as_constraints
from fairlp.online.settings import refuse_change
from fairlp.policy import Duals, UnpricedError
from fairlp.problem import compile_problem
from fairlp.solvers.matrix.path import MAX_MATRIX, REGULARIZATION, MatrixPath, require_matrix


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
        slots: dict[str, Any] = deepcopy(
            {"k": k, "position_weights": position_weights, "exposure_weights": exposure_weights}
        )
        self._slots, self._prepared = tuple(slots.values()), prepare(self.constraints)
        as_lists([0.0], 1, *self._slots)
        self._options: dict[str, Any] = {
            **slots,
            **MatrixPath.checked("dual", solver, regularization)._asdict(),
            "on_infeasible": as_choice(on_infeasible, "on_infeasible", ("raise", "closest")),
        }
        self._seed, self._lock = as_seed(as_generator(rng)), Lock()
        self._requests = 0  # how many have been ranked
        self._solved_at = 0  # how many had been ranked before the latest solve

    def rank(self, scores: ArrayLike, groups: Any) -> np.ndarray:
        """The positions of k distinct items in slot order; of all items, if there are fewer.

        `scores` and `groups` are as for `solve`, and so are the errors.
        """
        lists, layout = as_lists(scores, 1, *self._slots)
        encoded, prepared, order = Groups(groups, layout, scores), self._prepared, lists.slots.order
        # Refuse a malformed request, whether or not a solve is due. Stating the whole problem is
        # slow, so it is skipped for goals that can be `prepare`d. Those refuse only a missing
        # label, which `form.ranking` finds too, or a negative score.
        is_large = len(lists.scores) * len(order) > MAX_MATRIX
        if (
            not prepared
            or prepared.rules
            or is_large
            or (prepared.by_score and least(lists.scores) < 0)
        ):
            require_matrix(compile_problem(lists, encoded, self.constraints), "dual")
        with self._lock:
            form, ranking = self.duals and self.duals.closed_form, None
            age, seed = self._requests - self._solved_at, self._seed ^ self._requests
            if form and age < self.refresh and len(order) <= len(form.slot_prices):
                try:
                    ranking = form.ranking(lists.scores, encoded, order, seed)
                except UnpricedError:  # A new group needs a solve.
                    ranking = None
            if ranking is None:
                duals = solve(scores, groups, self.constraints, **self._options).duals
                ranking = duals.closed_form.ranking(lists.scores, encoded, order, seed)
                self.duals, self._solved_at = duals, self._requests
            vars(self)["_requests"] += 1  # Going through `__setattr__` would slow every request.
        return ranking if layout.kept is None else layout.kept[ranking]

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_change(self, name, ("constraints",))
        super().__setattr__(name, as_count(value, name) if name == "refresh" else value)

    def __repr__(self) -> str:
        return (
            f"DualRanker({list(self.constraints)}, k={self._options['k']}, refresh={self.refresh})"
        )
