"""The multipliers that price a problem's constraints, and the policy that follows from them.

`Duals` has the multipliers by group label. After a regularised solve it also has a `ClosedForm`,
the formula of Basu et al. that gives each item's row of the matrix from that item alone.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    FINITE,
    LARGEST,
    Groups,
    On,
    as_floats,
    as_lists,
    as_number,
    require_distinct,
)
from fairlp.model import Constraint, DemographicParity, Goal
from fairlp.policy.mixture import require_entries
from fairlp.policy.report import PRINTED, WORST
from fairlp.storage import State

Prices = dict[Hashable, float]  # by label; None is the missing label

# A score this many spreads from the best is as good as infinitely far.
FARTHEST = 1e30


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
        state = {
            "multipliers": [*map(_prices_to_json, self.multipliers)],
            "closed_form": self.closed_form and self.closed_form.state(),
        }
        storage.save(path, "duals", state)

    @classmethod
    def load(cls, path: storage.File) -> Duals:
        """Read what `save` wrote; a damaged or newer file is an `InputError`."""

        def restore(state: State) -> Duals:
            form = state["closed_form"]
            multipliers = tuple(map(_prices_from_json, state["multipliers"]))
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


class ScoreScale(NamedTuple):
    """The rescaled scores are ``(u − top) / spread``."""

    top: float
    spread: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        reach = FARTHEST * self.spread
        return (scores - self.top).clip(-reach, reach) / self.spread


class Charge(NamedTuple):
    """What one constraint charges for a unit of exposure, by the item's label."""

    on: On
    missing: str
    scored: bool  # whether the price is multiplied by the item's score
    closed: bool  # whether the constraint binds every group, so that a new one needs a price
    prices: Prices

    def unpriced(self, groups: Groups) -> list[Hashable]:
        """The labels that need a price and have none."""
        labels = groups.attribute(self.on, self.missing).labels
        new = [label for label in labels if label not in self.prices]
        if new:
            known = [label for label in self.prices if label is not None]
            require_distinct((*known, *new), "groups and the duals' labels")
        return new if self.closed else []

    def of(self, scores: np.ndarray, groups: Groups) -> np.ndarray:
        """Each item's price."""
        if new := self.unpriced(groups):
            raise InputError(
                f"these duals have no multiplier for the groups {new[:5]}. Solve again, on a "
                "request that has them."
            )
        attribute = groups.attribute(self.on, self.missing)
        matrix = attribute.matrix()
        own = np.array([self.prices.get(label, 0.0) for label in attribute.labels])
        if cap := self.prices.get(None):  # it charges the items that have no compared group
            prices = np.where(matrix.dot(own == 0) > 0, 0.0, cap)[attribute.codes]
        else:
            prices = matrix.dot(own)[attribute.codes]
        return prices * scores if self.scored else prices


class ClosedForm(NamedTuple):
    """``p_i = Π((worth·ū_i·v − price_i·w − η) / γ)``, all in rescaled units."""

    regularization: float
    scale: ScoreScale
    weights: np.ndarray  # (2, k): v and w
    slot_prices: np.ndarray  # η
    worth: float  # 1, less the multiplier of any cap on utility
    charges: tuple[Charge, ...]
    item_prices: np.ndarray | None  # a `LinearConstraint`'s, by position

    def argument(self, scores: np.ndarray, groups: Groups) -> np.ndarray:
        """What Π projects: shape (n, k)."""
        layout = groups.layout
        prices = np.zeros(layout.shape) if self.item_prices is None else self.item_prices
        if prices.shape != layout.shape:
            raise InputError(
                f"these duals price a LinearConstraint on {len(prices)} candidates, but scores has "
                f"{layout.shape[0]}"
            )
        prices = prices if layout.kept is None else prices[layout.kept]
        with np.errstate(over="ignore", invalid="ignore"):
            for charge in self.charges:
                prices = prices + charge.of(scores, groups)
            values = np.column_stack([self.worth * self.scale(scores), -prices])
            argument = (values @ self.weights - self.slot_prices) / self.regularization
        if not abs(argument).max() <= LARGEST:
            raise InputError("scores are too far from the scale that these duals were solved on")
        return argument

    def state(self) -> State:
        """The closed form as JSON values."""
        return {
            "regularization": self.regularization,
            **self.scale._asdict(),
            "weights": self.weights.tolist(),
            "slot_prices": self.slot_prices.tolist(),
            "worth": self.worth,
            "charges": [c._asdict() | {"prices": _prices_to_json(c.prices)} for c in self.charges],
            "item_prices": None if self.item_prices is None else self.item_prices.tolist(),
        }

    @classmethod
    def from_state(cls, state: State) -> ClosedForm:
        """The inverse of `state`."""
        weights = as_floats(state["weights"], "weights", 2)
        slot_prices = as_floats(state["slot_prices"], "slot_prices")
        if weights.shape != (2, len(slot_prices)) or not len(slot_prices):
            raise InputError("weights and slot_prices must cover the same slots")
        spread = as_number(state["spread"], "spread", 0, 2 * LARGEST, open_low=True)
        items = state["item_prices"]
        return cls(
            as_number(state["regularization"], "regularization", 0, open_low=True),
            ScoreScale(as_number(state["top"], "top"), spread),
            weights,
            slot_prices,
            as_number(state["worth"], "worth"),
            tuple(map(_charge_from_json, state["charges"])),
            None if items is None else as_floats(items, "item_prices"),
        )


def _charge_from_json(state: State) -> Charge:
    if not isinstance(state["scored"], bool) or not isinstance(state["closed"], bool):
        raise InputError("scored and closed must be true or false")
    on = None if state["on"] is None else storage.label_from_json(state["on"])
    checked = DemographicParity(on=on, missing=state["missing"])  # as when it was solved
    return Charge(
        checked.on,
        checked.missing,
        state["scored"],
        state["closed"],
        _prices_from_json(state["prices"]),
    )


def _prices_to_json(prices: Prices) -> list[list[object]]:
    """Pairs of label and price, as JSON's own keys could only be text."""
    return [[None if g is None else storage.label_to_json(g), p] for g, p in prices.items()]


def _prices_from_json(pairs: list[list[object]]) -> Prices:
    """The inverse of `_prices_to_json`."""
    prices: Prices = {}
    for stored, price in pairs:
        label = None if stored is None else storage.label_from_json(stored)
        if label in prices:
            raise InputError("a label occurs twice")
        prices[label] = as_number(price, "a price", -FINITE, FINITE)
    return prices


def project_rows(argument: np.ndarray) -> np.ndarray:
    """Π: each row's nearest point of ``{x ≥ 0, Σx ≤ 1}``."""
    matrix = np.maximum(argument, 0.0)
    over = matrix.sum(axis=1) > 1
    # The cut is at most 1 below a row's peak, and the digits of a huge peak would drown that 1.
    rows = matrix[over] - matrix[over].max(axis=1, keepdims=True)
    cuts = (np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1) / np.arange(1, matrix.shape[1] + 1)
    matrix[over] = np.maximum(rows - cuts.max(axis=1, keepdims=True), 0.0)
    return matrix
