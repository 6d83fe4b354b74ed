"""How much attention each slot gets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs.checks import (
    as_choice,
    as_count,
    as_floats,
    as_number,
    greatest,
    least,
    refuse,
    require_at_most,
    require_type,
    set_fields,
)

MAX_SLOTS = 100_000_000

Weights = str | ArrayLike | None


def position_weights(name: str, k: int, *, patience: float = 0.9) -> np.ndarray:
    """The weights of `k` slots under a named model. Every solver also takes the name itself.

    Parameters
    ----------
    name
        For slot j from 1, ``"logarithmic"`` is ``1/log2(1 + j)``, as in DCG; ``"geometric"`` is
        ``patience**(j − 1)``, as in rank-biased precision; ``"reciprocal"`` is ``1/j``.
    k
        The number of slots.
    patience
        The chance of going on to the next slot, for ``"geometric"``.

    Examples
    --------
    >>> position_weights("geometric", 3, patience=0.5)
    array([1.  , 0.5 , 0.25])
    """
    as_choice(name, "named weights", ("logarithmic", "geometric", "reciprocal"))
    cascade = Cascade(patience)
    return weights_at(_slot_numbers(k), name, cascade if name == "geometric" else None)


def _slot_numbers(k: int) -> np.ndarray:
    require_at_most(as_count(k, "k"), MAX_SLOTS, "k is {:,}", " slots")
    return np.arange(k)


def weights_at(slots: np.ndarray, weights: Weights, attention: Cascade | None) -> np.ndarray:
    """The weights of just these `slots`, from 0, given arguments that `as_slots` has checked."""
    if not isinstance(weights, str | None):
        return as_floats(weights, "weights")[slots]
    if attention or weights == "geometric":
        return (attention or Cascade()).patience ** slots
    return 1 / (slots + 1.0) if weights == "reciprocal" else 1 / np.log2(slots + 2.0)


@dataclass(frozen=True)
class Cascade:
    """Attention that ends when the user is satisfied, for ``attention=``.

    A user passes item i with probability ``q_i = patience·(1 − stop·u_i)``. An item's exposure is
    the product of q over the items before it, and utility is ``Σ u_i·e_i``.

    Parameters
    ----------
    patience : float
        The chance of going on to the next slot, in (0, 1].
    stop : float
        The chance that a unit of score ends the visit; ``stop·u`` must lie in [0, 1]. TREC's fair
        ranking track used 0.5 for both.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.5, 0.2], None, [], attention=fl.Cascade(patience=0.9)).exposure
    array([1.  , 0.45])
    """

    patience: float = 0.9
    stop: float = 1.0

    def __post_init__(self) -> None:
        set_fields(
            self,
            patience=as_number(self.patience, "patience", 0, 1, open_low=True),
            stop=as_number(self.stop, "stop", 0),
        )


class Slots(NamedTuple):
    """The k slots of a ranking. The arrays may be shared, so never write to them.

    Each weight is multiplied by ``Π(1 − stop·u)`` over the items in earlier slots.
    """

    position_weights: np.ndarray  # v: utility is u'Pv
    exposure_weights: np.ndarray  # w: exposure is Pw; the same object as v unless they differ
    order: np.ndarray  # the slots by falling v, as the greedy ranking fills them
    stop: float = 0.0
    asked: int = 0  # by k or by weights, whether or not any list can fill them; 0 for whole lists

    @property
    def k(self) -> int:
        return len(self.order)

    @property
    def separate(self) -> bool:
        """Whether exposure has weights of its own."""
        return self.exposure_weights is not self.position_weights

    @property
    def impression(self) -> float:
        """The exposure that an impression counts as, where a solver needs one scale for both.

        Impressions are won in the last slots. The quarter is tuned, and affects only speed.
        """
        return float(self.exposure_weights.max()) / 4

    def first(self, n: int) -> Slots:
        """The slots that a list of `n` candidates fills."""
        if n >= self.k:
            return self
        return _slots(self.position_weights[:n], self.exposure_weights[:n], self.asked, self.stop)

    def passes(self, scores: np.ndarray) -> np.ndarray:
        """The chance that each item lets a user go on, or nothing under position weights."""
        return 1 - self.stop * scores if self.stop else scores[:0]

    def check(self, scores: np.ndarray, name: str = "scores") -> None:
        """Refuse scores that a cascade cannot read as chances."""
        if self.stop and (least(scores) < 0 or greatest(scores) * self.stop > 1):
            refuse(
                (scores < 0) | (scores * self.stop > 1),
                f"under Cascade(stop={self.stop:g}), stop·score must lie in [0, 1], but {name} has "
                "values outside",
                ". Use probabilities, or a lower stop.",
            )

    def reach(self, shown: np.ndarray) -> np.ndarray:
        """What each slot keeps of its weight, when the slots hold the scores `shown`."""
        return np.cumprod(np.append(1.0, 1 - self.stop * shown[:-1]))


def as_slots(
    k: int | None, position: Weights, exposure: Weights, n: int, attention: Cascade | None = None
) -> Slots:
    """The slots for lists of up to `n` candidates, from the arguments of `solve`."""
    if k is not None and not (type(k) is int and k > 0):
        k = as_count(k, "k")
    asked = k or 0
    filled = asked if 0 < asked < n else n
    if attention is not None:
        require_type(attention, Cascade, "attention must be a Cascade or None")
    if position is None and exposure is None:
        return (_remembered if filled <= 4096 else _unweighted)(filled, asked, attention)
    if attention:
        raise InputError("attention replaces position_weights and exposure_weights: give one")
    position = _as_weights("logarithmic" if position is None else position, "position_weights")
    exposure = position if exposure is None else _as_weights(exposure, "exposure_weights")
    lengths = [len(each) for each in (position, exposure) if not isinstance(each, str)]
    if len(set(lengths)) > 1:
        raise InputError(
            "the weights must cover the same slots, but position_weights has {} and "
            "exposure_weights has {}".format(*lengths)
        )
    asked = asked or min(lengths, default=0)
    k = min(asked or n, n)
    v, w = _first(position, "position_weights", k), _first(exposure, "exposure_weights", k)
    return _slots(v, w, asked)


def _as_weights(weights: str | ArrayLike, name: str) -> str | np.ndarray:
    return weights if isinstance(weights, str) else as_floats(weights, name)


def _first(weights: str | np.ndarray, name: str, k: int) -> np.ndarray:
    """The first `k` of a caller's weights, checked."""
    if isinstance(weights, str):
        return position_weights(weights, k or 1)
    if len(weights) < k:
        raise InputError(f"{name} has {len(weights)} entries, but there are k={k} slots")
    refuse(weights < 0, f"{name} has negative values")
    if not (weights[:k] > 1e-100).any():
        raise InputError(f"{name} must give at least one of the {k} slots a positive weight")
    return weights[:k]


def _slots(v: np.ndarray, w: np.ndarray, asked: int, stop: float = 0.0) -> Slots:
    return Slots(v, v if np.array_equal(v, w) else w, (-v).argsort(kind="stable"), stop, asked)


def _unweighted(k: int, asked: int, attention: Cascade | None) -> Slots:
    """The slots where no weights are given."""
    v = weights_at(_slot_numbers(k), None, attention)
    return _slots(v, v, asked, attention.stop if attention else 0.0)


_remembered = lru_cache(maxsize=256)(_unweighted)
