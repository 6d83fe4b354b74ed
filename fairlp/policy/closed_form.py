"""The regularised policy as a formula in the multipliers, which prices each item on its own."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import FINITE, LARGEST, Groups, On, as_floats, as_number, require_distinct
from fairlp.model import DemographicParity

# A score this many spreads from the best is as good as infinitely far.
FARTHEST = 1e30


class Scale(NamedTuple):
    """The rescaled scores are ``(u − top) / spread``."""

    top: float
    spread: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        reach = FARTHEST * self.spread
        return np.maximum(np.minimum(scores - self.top, reach), -reach) / self.spread


class Charge(NamedTuple):
    """What one constraint charges for a unit of exposure, by the item's label."""

    on: On
    missing: str
    scored: bool  # whether the price is multiplied by the item's score
    closed: bool  # whether the constraint binds every group, so that a new one needs a price
    prices: dict[Hashable, float]  # None is the missing label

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
    scale: Scale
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

    def state(self) -> dict[str, Any]:
        """The closed form as JSON values."""
        return {
            "regularization": self.regularization,
            **self.scale._asdict(),
            "weights": self.weights.tolist(),
            "slot_prices": self.slot_prices.tolist(),
            "worth": self.worth,
            "charges": [c._asdict() | {"prices": prices_to_json(c.prices)} for c in self.charges],
            "item_prices": None if self.item_prices is None else self.item_prices.tolist(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ClosedForm":
        """The inverse of `state`."""
        weights = as_floats(state["weights"], "weights", 2)
        slot_prices = as_floats(state["slot_prices"], "slot_prices")
        if weights.shape != (2, len(slot_prices)) or not len(slot_prices):
            raise InputError("weights and slot_prices must cover the same slots")
        spread = as_number(state["spread"], "spread", 0, 2 * LARGEST, open_low=True)
        items = state["item_prices"]
        return cls(
            as_number(state["regularization"], "regularization", 0, open_low=True),
            Scale(as_number(state["top"], "top"), spread),
            weights,
            slot_prices,
            as_number(state["worth"], "worth"),
            tuple(map(_charge_from_json, state["charges"])),
            None if items is None else as_floats(items, "item_prices"),
        )


def _charge_from_json(state: dict[str, Any]) -> Charge:
    if not isinstance(state["scored"], bool) or not isinstance(state["closed"], bool):
        raise InputError("scored and closed must be true or false")
    on = None if state["on"] is None else storage.label_from_json(state["on"])
    checked = DemographicParity(on=on, missing=state["missing"])  # as when it was solved
    prices = prices_from_json(state["prices"])
    return Charge(checked.on, checked.missing, state["scored"], state["closed"], prices)


def prices_to_json(prices: dict[Hashable, float]) -> list[list[Any]]:
    """Pairs of label and price, as JSON's own keys could only be text."""
    return [[None if g is None else storage.label_to_json(g), p] for g, p in prices.items()]


def prices_from_json(pairs: list[list[Any]]) -> dict[Hashable, float]:
    """The inverse of `prices_to_json`."""
    labels = [None if label is None else storage.label_from_json(label) for label, _ in pairs]
    if len(set(labels)) < len(labels):
        raise InputError("a label occurs twice")
    values = (as_number(price, "a price", -FINITE, FINITE) for _, price in pairs)
    return dict(zip(labels, values, strict=True))


def project_rows(argument: np.ndarray) -> np.ndarray:
    """Π: each row's nearest point of ``{x ≥ 0, Σx ≤ 1}``."""
    matrix = np.maximum(argument, 0.0)
    over = matrix.sum(axis=1) > 1
    # The cut is at most 1 below a row's peak, and the digits of a huge peak would drown that 1.
    rows = matrix[over] - matrix[over].max(axis=1, keepdims=True)
    cuts = (np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1) / np.arange(1, matrix.shape[1] + 1)
    matrix[over] = np.maximum(rows - cuts.max(axis=1, keepdims=True), 0.0)
    return matrix
