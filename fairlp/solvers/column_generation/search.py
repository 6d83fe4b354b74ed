"""Sweep at the master's prices until a policy is proven near enough to the best (boxstep)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fairlp.solvers.column_generation.master import Master

MAX_TURNS = 5000


class Mix(NamedTuple):
    """A policy within the limits, and the proof of how good it is."""

    weights: np.ndarray  # of the first columns; each bucket's sum to 1
    value: float  # the loss, or the last limit's shortfall
    bound: float  # no policy has a lower value
    price: np.ndarray  # the price that proves `bound`


class Search(NamedTuple):
    """Where to begin looking for prices, and when to stop."""

    start: np.ndarray
    radius: np.ndarray
    target: Callable[[float], float]  # the gap that will do, given a policy's value
    steepest: np.ndarray | float = 1e12  # give up when the box is so wide
    enough: int = MAX_TURNS  # after this many steps, any policy will do
    least: float = -np.inf  # and so will one of a lower value than this


class Box:
    """The prices that the master may choose from, around those of the best bound so far."""

    def __init__(self, centre: np.ndarray, bound: float, radius: np.ndarray) -> None:
        self.centre, self.bound, self.radius = centre, bound, radius.copy()
        self._pushed = np.zeros(len(centre))

    def move(self, price: np.ndarray, proven: float, hoped: float, pushed: np.ndarray) -> None:
        """Centre on a better `price`, and widen the sides that keep holding prices back."""
        trusted = proven - self.bound > 0.75 * (hoped - self.bound)
        self.radius[(pushed != 0) & ((pushed == self._pushed) | trusted)] *= 2
        self.centre, self.bound, self._pushed = price, proven, pushed


def minimise(master: Master, search: Search, known: np.ndarray | None = None) -> Mix | None:
    """The best policy found, or None. `known` are the weights of one to beat for loss."""
    pool, box = master.pool, _first_box(master, search)
    weights, value = known, np.inf if known is None else pool.measures(known)[0]
    for turn in range(MAX_TURNS):
        step = master.solve(box.centre, box.radius)
        if step is None:
            break
        bought, hurried = step.pushed != 0, turn >= search.enough
        if not bought.any() and step.value <= value:
            weights, value = step.weights, step.value
        target = search.target(box.bound if weights is None else value)
        if value - box.bound <= target or value < search.least or (hurried and not bought.any()):
            break
        columns = len(pool.bucket)
        if not bought.any() or (step.hoped - box.bound > target / 2 and not hurried):
            price, proven = _prove(master, step.price)
            if proven > box.bound:
                box.move(price, proven, step.hoped, step.pushed)
            elif len(pool.bucket) > columns:
                box.radius /= 2
        if stalled := len(pool.bucket) == columns:
            # Nothing more is to be had inside the box, so any better policy lies beyond it.
            # In a hurry, widen every side, or the slack would only move to other measures.
            box.radius[bought | hurried] *= 8
            if not bought.any():
                break
        if (box.radius > search.steepest)[bought].any() and (weights is None or stalled):
            break
    return None if weights is None else Mix(weights, value, box.bound, box.centre)


def _first_box(master: Master, search: Search) -> Box:
    """The box around the search's start, if that proves more than no price does."""
    # With nothing priced, the bound is the greedy ranking's loss or the shortfall's floor.
    box = Box(*master.admit(master.objective), search.radius)
    if (search.start != box.centre).any():
        price, proven = _prove(master, search.start)
        if proven > box.bound:
            return Box(price, proven, search.radius)
    return box


def _prove(master: Master, price: np.ndarray) -> tuple[np.ndarray, float]:
    """Sweep near `price`: the price used, and the bound that it proves."""
    price, constant = master.admit(price)
    measures = master.pool.sweep(price)
    rounding = 4e-16 * (abs(measures) @ abs(price) + abs(constant))
    return price, float(measures @ price + constant - rounding)
