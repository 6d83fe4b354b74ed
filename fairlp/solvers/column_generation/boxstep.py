"""The loop of column generation, stabilised by the boxstep method (Marsten, Hogan and Blankenship).

Left alone, the master's prices swing wildly. So they are held to a box around those of the best
bound so far. The box grows on the sides that hold prices back, and shrinks after a sweep that
proves nothing better.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fairlp.solvers.column_generation.master import Master

MAX_STEPS = 5000


class ProvenMixture(NamedTuple):
    """A policy within the master's conditions, and the proof of how good it is."""

    weights: np.ndarray  # of the first columns; each bucket's sum to 1
    value: float  # the loss, or the last condition's shortfall
    bound: float  # no policy has a lower value
    prices: np.ndarray  # those that prove `bound`


def boxstep(
    master: Master,
    start: np.ndarray,
    radius: np.ndarray,
    allowed_gap: Callable[[float], float],
    known: np.ndarray | None = None,
    max_radius: np.ndarray | float = 1e12,
    enough: int = MAX_STEPS,
) -> ProvenMixture | None:
    """The policy of least value, or None if no prices within `max_radius` lead to one.

    The first box has this `radius` around the prices `start`. `allowed_gap` takes a policy's value,
    and `known` are the weights of a policy to beat for loss. After `enough` steps, the first policy
    within the conditions will do.
    """
    pool = master.pool
    # With nothing priced, the bound is the greedy ranking's loss or the shortfall's floor.
    centre, bound = master.dual_feasible(master.objective)
    if (start != centre).any():
        centre, bound = max((centre, bound), master.prove(start), key=lambda proof: proof[1])
    weights, value = known, np.inf if known is None else pool.measures(known)[0]
    radius, last_slack = radius.copy(), np.zeros(len(start))
    for turn in range(MAX_STEPS):
        step = master.solve(centre, radius)
        if step is None:
            break
        at_edge, hurried = step.slack != 0, turn >= enough
        feasible = not at_edge.any()
        if feasible and step.value <= value:
            weights, value = step.weights, step.value
        gap = allowed_gap(bound if weights is None else value)
        if value - bound <= gap or (hurried and feasible):
            break
        columns = len(pool.bucket)
        if feasible or (step.model - bound > gap / 2 and not hurried):
            prices, proven = master.prove(step.prices)
            if proven > bound:
                # As in a trust region, widen where the model predicted well, or twice hit one side.
                trusted = proven - bound > 0.75 * (step.model - bound)
                radius[at_edge & ((step.slack == last_slack) | trusted)] *= 2
                centre, bound, last_slack = prices, proven, step.slack
            elif len(pool.bucket) > columns:
                radius /= 2
        if stalled := len(pool.bucket) == columns:
            if feasible:
                break
            # Nothing more is to be had inside the box, so any better policy lies beyond it.
            # In a hurry, widen every side, or the slack would only move to other measures.
            radius[at_edge | hurried] *= 8
        if (radius > max_radius)[at_edge].any() and (weights is None or stalled):
            break
    return None if weights is None else ProvenMixture(weights, value, bound, centre)
