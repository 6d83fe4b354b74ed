"""The closed form of Basu et al. (2020), which gives an item's row of P from that item alone.

`ClosedForm` holds the multipliers of a regularised solve as prices by label, so that they apply to
the items of any request. It gives that request's matrix, or the ranking that `DualRanker` serves.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fairlp import storage
from fairlp._jit import Array, kernel, routine, step
from fairlp.errors import InputError
from fairlp.hashing import splitmix64
from fairlp.inputs import FINITE, LARGEST, Groups, On, as_floats, as_number, require_distinct
from fairlp.model import DemographicParity
from fairlp.storage import State

Prices = dict[Hashable, float]  # by label; None is the missing label

FARTHEST = 1e30  # A score this many spreads from the best is as good as infinitely far.
TIE = 1e-9  # Chances this near are equal, so that rounding in the multipliers favours no group.


def as_regularization(value: float) -> float:
    """A γ that leaves the scores, and the regulariser, some digits."""
    return as_number(value, "regularization", 1e-10, 1e10)


class UnpricedError(InputError):
    """A request has a group that must be compared, and that the multipliers do not cover."""


class ScoreScale(NamedTuple):
    """The rescaled scores are ``ū = (u − top) / spread``."""

    top: float
    spread: float


@step
def rescale(scores: Any, top: float, spread: float) -> Any:
    """ū, for one score or for an array of them."""
    reach = FARTHEST * spread
    return np.minimum(np.maximum(scores - top, -reach), reach) / spread


class Charge(NamedTuple):
    """What one constraint charges for a unit of exposure, by the item's label."""

    on: On
    missing: str
    scored: bool  # whether the price is multiplied by the item's score
    closed: bool  # whether the constraint binds every group, so that a new one needs a price
    prices: Prices

    def of(self, scores: Array, groups: Groups) -> Array:
        """Each item's price."""
        attribute, known = groups.attribute(self.on, self.missing), self.prices
        own = [*map(known.get, attribute.labels), known.get(None, 0.0)]
        if None in own:
            new = [label for label in attribute.labels if label not in known]
            require_distinct((*known.keys() - {None}, *new), "groups and the duals' labels")
            if self.closed:
                raise UnpricedError(
                    f"these duals have no multiplier for the groups {new[:5]}. Solve again, on a "
                    "request that has them."
                )
            own = [price or 0.0 for price in own]
        by_code = np.array(own)
        if members := attribute.members:
            cap = by_code[-1]  # It charges the items that have no compared group.
            by_code = cap * (members.dot(by_code == 0) == 0) if cap else members.dot(by_code)
        prices = by_code.take(attribute.codes)
        return prices * scores if self.scored else prices


class ClosedForm(NamedTuple):
    """``p_i = Π((worth·ū_i·v − price_i·w − η) / γ)``, all in rescaled units."""

    regularization: float
    scale: ScoreScale
    weights: Array  # (2, k): v and w
    slot_prices: Array  # η
    worth: float  # 1, less the multiplier of any cap on utility
    charges: tuple[Charge, ...]
    item_prices: Array | None  # a `LinearConstraint`'s, by position

    def matrix(self, scores: Array, groups: Groups) -> Array:
        """Each candidate's row, of shape (n, k)."""
        with np.errstate(over="ignore", invalid="ignore"):
            return _in_range(project(self._request(scores, groups)))

    def ranking(self, scores: Array, groups: Groups, slots: Array, seed: int) -> Array:
        """The candidate in each slot, when the `slots` in turn take their likeliest one left."""
        return _in_range(_likeliest(self._request(scores, groups), slots, seed))

    def _request(self, scores: Array, groups: Groups) -> tuple:
        """The fields of a `PricedRequest`, as numba reads a plain tuple faster."""
        prices, layout = self.item_prices, groups.layout
        if prices is not None:
            if prices.shape != layout.shape:
                raise InputError(
                    f"these duals price a LinearConstraint on {len(prices)} candidates, but scores "
                    f"has {layout.shape[0]}"
                )
            prices = prices if layout.kept is None else prices[layout.kept]
        for charge in self.charges:
            own = charge.of(scores, groups)
            prices = own if prices is None else prices + own
        return (
            scores, np.zeros(len(scores)) if prices is None else prices, self.weights,
            self.slot_prices, self.regularization, self.worth, *self.scale,
        )  # fmt: skip

    def state(self) -> State:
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
    def from_state(cls, state: State) -> "ClosedForm":
        """The inverse of `state`."""
        weights = as_floats(state["weights"], "weights", 2)
        slot_prices = as_floats(state["slot_prices"], "slot_prices")
        if weights.shape != (2, len(slot_prices)) or not len(slot_prices):
            raise InputError("weights and slot_prices must cover the same slots")
        spread = as_number(state["spread"], "spread", 0, 2 * LARGEST, open_low=True)
        items = state["item_prices"]
        return cls(
            as_regularization(state["regularization"]),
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
        prices_from_json(state["prices"]),
    )


def prices_to_json(prices: Prices) -> list[list[object]]:
    """Pairs of label and price, as JSON's own keys could only be text."""
    return [[None if g is None else storage.label_to_json(g), p] for g, p in prices.items()]


def prices_from_json(pairs: list[list[object]]) -> Prices:
    """The inverse of `prices_to_json`."""
    prices: Prices = {}
    for stored, price in pairs:
        label = None if stored is None else storage.label_from_json(stored)
        if label in prices:
            raise InputError("a label occurs twice")
        prices[label] = as_number(price, "a price", -FINITE, FINITE)
    return prices


def _in_range(result: Array | None) -> Array:
    if result is None:
        raise InputError("scores are too far from the scale that these duals were solved on")
    return result


class PricedRequest(NamedTuple):
    """A request as the kernels read it: its items' scores and prices, and the `ClosedForm`."""

    scores: Array
    prices: Array
    weights: Array
    slot_prices: Array
    regularization: float
    worth: float
    top: float
    spread: float


@kernel
def project(fields: tuple) -> Array | None:
    """The matrix of a `PricedRequest`, or None if its prices are out of range."""
    request = PricedRequest(*fields)
    values, shown, in_range = _screen(request)
    matrix = np.zeros((len(values), len(request.slot_prices)))
    for i in shown:
        _project_row(request, values, i, matrix[i])
    return matrix if in_range else None


@kernel
def _likeliest(fields: tuple, slots: Array, seed: int) -> Array | None:
    """The ranking of a `PricedRequest`, or None if its prices are out of range.

    Of equally likely items, which are often all at 0, a slot takes the one of greatest surplus. Any
    tie that remains goes by lot.
    """
    request, ranking = PricedRequest(*fields), np.empty(len(slots), np.int64)
    values, shown, in_range = _screen(request)
    rows, tie = np.empty((len(shown), len(request.slot_prices))), TIE * request.regularization
    for at, i in enumerate(shown):
        _project_row(request, values, i, rows[at])
    likeliest = shown.copy()  # It has `count` items for each slot, or none if every chance is 0.
    for j in slots:
        chance, count = TIE, 0
        for at, i in enumerate(shown):
            if rows[at, j] > max(chance - TIE, TIE) and values[i] > -np.inf:
                count *= rows[at, j] < chance + TIE  # A likelier item starts the list again.
                likeliest[count], count, chance = i, count + 1, rows[at, j]
        best, surplus = 0, -np.inf
        for at in range(count or len(values)):
            i = likeliest[at] if count else at
            own = _surplus(request, values, i, j)
            if own >= surplus - tie and (own > surplus + tie or _lot(seed, i) > _lot(seed, best)):
                best, surplus = i, own
        ranking[j], values[best] = best, -np.inf  # No later slot will take it.
    return ranking if in_range else None


@step
def _lot(seed: int, item: int) -> np.uint64:
    return splitmix64(splitmix64(np.uint64(seed)) ^ np.uint64(item))


@routine
def _screen(request: PricedRequest) -> tuple[Array, Array, bool]:
    """Each item's ``worth·ū``; the few items whose rows are not 0; and whether none overflows."""
    n, in_range, count = len(request.scores), True, 0
    values, shown = np.empty(n), np.zeros(n, np.int64)
    for i in range(n):
        values[i] = request.worth * rescale(request.scores[i], request.top, request.spread)
        in_range &= abs(values[i]) + abs(request.prices[i]) <= LARGEST
    for j in range(len(request.slot_prices)):
        for i in range(n):
            shown[i] |= _surplus(request, values, i, j) > 0
    for i in range(n):
        if shown[i]:
            shown[count], count = i, count + 1
    return values, shown[: count * in_range], in_range


@step
def _project_row(request: PricedRequest, values: Array, i: int, row: Array) -> None:
    """Write item i's row of P."""
    peak = 0.0
    for j in range(len(row)):
        row[j] = _surplus(request, values, i, j) / request.regularization
        peak = max(peak, row[j])
    # The cut is at most 1 below the peak. Counting from the peak keeps its digits if it is huge.
    for j in range(len(row)):
        row[j] -= peak
    cut = threshold(row, -min(peak, 1.0))
    for j in range(len(row)):
        row[j] = max(row[j] - cut, 0.0)


@step
def _surplus(request: PricedRequest, values: Array, i: int, j: int) -> float:
    """What item i is worth in slot j, less both their prices. Π's argument is this over γ."""
    gain = values[i] * request.weights[0, j] - request.prices[i] * request.weights[1, j]
    return gain - request.slot_prices[j]


@step
def threshold(values: Array, cut: float) -> float:
    """The least cut, from `cut` up, that leaves the `values` above it a sum of at most 1.

    This is Michelot's method: each pass cuts those still above to a sum of 1, and drops some. From
    a cut of 0, what is left above it is Π, the nearest point of ``{x ≥ 0, Σx ≤ 1}``.
    """
    while True:
        excess, kept = -1.0, 0
        for value in values:
            if value > cut:
                excess, kept = excess + value, kept + 1
        if kept == 0 or excess / kept <= cut:
            return cut
        cut = excess / kept
