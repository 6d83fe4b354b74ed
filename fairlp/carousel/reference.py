"""Optimal EARS in cvxpy, written to read like its formula. The fast path answers to this."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.ears import ears
from fairlp.carousel.results import EarsSolution
from fairlp.errors import InputError, SolverError, require
from fairlp.inputs import as_number

TOLERANCE = 1e-6


def ears_reference(
    relevance: ArrayLike, *, k: int = 12, max_loss: float = 0.025, patience: float = 0.9
) -> EarsSolution:
    """``ears(relevance, method="optimal")`` for one user, by Clarabel; `max_loss` holds to 1e-6.

    With ``y = e/clicks`` and ``τ = 1/clicks`` the problem is convex. Over the relevant items
    in falling order, with ``a = 1 − patience·(1 − r)`` and greedy exposure g::

        maximise    Σ r·√y
        subject to  Σ r·y = 1,  y falling,  τ·(1 − max_loss)·Σ r·g ≤ 1
                    Σ a·y ≤ τ·Σ a·g over every prefix, with equality over all items

    Raises
    ------
    SolverError
        If Clarabel finds no optimum that passes our check, as when `max_loss` leaves no room.

    Examples
    --------
    >>> round(ears_reference([0.30, 0.35, 0.05, 0.20, 0.25], k=4, max_loss=0.01).disparity, 4)
    0.1039
    """
    result = ears(relevance, k=k, patience=patience, shuffled=1)
    if not isinstance(result, EarsSolution):
        raise InputError("relevance must be 1-dimensional: the reference solves one user")
    max_loss, greedy = as_number(max_loss, "max_loss", 0, 1), result.policy
    exposure, relevant = greedy.by_rank.copy(), greedy.ranked > 0
    if relevant.sum() > 1:
        r = greedy.ranked[relevant]
        a = 1 - greedy.patience + greedy.patience * r
        exposure[relevant] = _solve(r / r.sum(), a / a.sum(), exposure[relevant], max_loss)

    # Clarabel's point may be just out of reach, so report what real rankings make of it.
    reached = greedy.aiming_at(exposure).exposure_under(greedy.ranked)
    floor = (1 - max_loss - TOLERANCE) * result.greedy_clicks
    if (
        abs(reached - exposure).max() > TOLERANCE * greedy.patience
        or np.vdot(greedy.ranked, reached) < floor
    ):
        raise SolverError("no rankings give Clarabel's exposure within the budget of clicks")
    return EarsSolution(greedy.aiming_at(reached), max_loss)


def _solve(r: np.ndarray, a: np.ndarray, greedy: np.ndarray, max_loss: float) -> np.ndarray:
    cp = require("cvxpy")
    clicks = r @ greedy  # the unit of exposure, so that y and tau are near 1
    # Equal exposure has no disparity. The objective is flat there, so Clarabel would be 5e-6 off.
    if a @ greedy >= (1 - max_loss) * clicks:
        return np.full(len(r), a @ greedy)
    y, tau = cp.Variable(len(r), nonneg=True), cp.Variable()
    spare = tau * np.cumsum(a * greedy / clicks) - cp.cumsum(cp.multiply(a, y))
    problem = cp.Problem(
        cp.Maximize(r @ cp.sqrt(y)),
        [r @ y == 1, cp.diff(y) <= 0, tau * (1 - max_loss) <= 1, spare[:-1] >= 0, spare[-1] == 0],
    )
    try:
        problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
    except cp.SolverError as error:
        raise SolverError(f"Clarabel failed on the EARS reference: {error}") from error
    if problem.status != "optimal":
        raise SolverError(f"Clarabel ended the EARS reference with status {problem.status!r}")
    return clicks * y.value / tau.value
