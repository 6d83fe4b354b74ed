"""The mirror problem: be as fair as a budget of utility allows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.batch import read_batch
from fairlp.api.prepared import prepare
from fairlp.api.runner import BatchSettings, as_settings
from fairlp.api.trade_off import CompiledTradeOff, EarsTradeOff, Frontier, TradeOff
from fairlp.carousel.ears import read_users
from fairlp.errors import InputError
from fairlp.inputs import (
    Cascade,
    Groups,
    Weights,
    as_count,
    as_lists,
    as_number,
    require_at_most,
)
from fairlp.model import (
    Constraint,
    Constraints,
    EquityOfExposure,
    ItemObjective,
    RatioConstraint,
)
from fairlp.threads import using

MAX_POINTS = 10_000


def fairest(
    scores: ArrayLike,
    groups: Any,
    constraint: Constraint | None = None,
    *,
    max_loss: float,
    subject_to: Constraints = None,
    k: int | None = None,
    items: ArrayLike | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    scope: str = "query",
    viewers: Any = None,
    traffic: ArrayLike | None = None,
    on_infeasible: str = "raise",
    tolerance: float | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """The fairest policy whose utility is at least ``greedy − max_loss·|greedy|``.

    Parameters
    ----------
    scores
        One list, as for `solve`, or a batch, as for `solve_batch`.
    constraint
        `DemographicParity` (the default), `DisparateTreatment` or `DisparateImpact`, for the
        highest ratio up to its own, and then the most utility. Or `Gini` or `NashWelfare`. Or,
        with None for `groups`, one of two goals that compare the items of each list:
        `IndividualFairness`, or `EquityOfExposure` under `Cascade` attention.
    max_loss
        The part of the greedy utility that may be given up, from 0 to 1: in each list, or in
        total with ``scope="pooled"``.
    subject_to
        Constraints and rules that must hold. They come before the budget. A total budget falls on
        the viewers with the smallest scores, unless a `UtilityFloor` here protects them. The two
        goals of items take nothing here but a floor on each list.
    groups, k, items, position_weights, exposure_weights, attention, scope, viewers, traffic, \
on_infeasible, tolerance, threads, progress
        As for `solve_batch`.

    Returns
    -------
    Solution or Batch
        For one list, or for many. Under `IndividualFairness` they also have `target` and
        `distance`. Under `EquityOfExposure` the result is an `EarsSolution` or an `EarsBatch`.

    Raises
    ------
    InfeasibleError
        `subject_to` cannot hold, or not within the budget. A budget alone is never infeasible.

    Examples
    --------
    >>> import fairlp as fl
    >>> solution = fl.fairest([1.0, 0.5], ["a", "b"], k=1, max_loss=0.1)
    >>> solution.exposure.round(3), round(solution.ratio, 3)
    (array([0.8, 0.2]), 0.25)
    """
    max_loss = as_number(max_loss, "max_loss", 0, 1)
    settings = as_settings(
        constraint, scope, on_infeasible, tolerance, progress, max_loss, subject_to
    )
    return _solve(
        settings, None, settings.budget, scores, groups, k, items, position_weights,
        exposure_weights, attention, viewers, traffic, threads,
    )  # fmt: skip


def frontier(
    scores: ArrayLike,
    groups: Any,
    constraint: Constraint | None = None,
    *,
    points: int = 21,
    max_loss: float | None = None,
    subject_to: Constraints = None,
    k: int | None = None,
    items: ArrayLike | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    scope: str = "query",
    viewers: Any = None,
    traffic: ArrayLike | None = None,
    on_infeasible: str = "raise",
    tolerance: float | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Frontier:
    """Utility against fairness, from the most useful policy to the fairest.

    Parameters
    ----------
    points
        How many policies: evenly spaced in ratio for one list, and else in utility.
    max_loss
        Stop at this budget, short of the fairest policy.
    scores, groups, constraint, subject_to, k, items, position_weights, exposure_weights, \
attention, scope, viewers, traffic, on_infeasible, tolerance, threads, progress
        As for `fairest`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.frontier([1.0, 0.5], ["a", "b"], k=1, points=3)
      loss  utility   ratio
    0.0000   1.0000  0.0000
    0.1667   0.8333  0.5000
    0.2500   0.7500  1.0000
    """
    require_at_most(as_count(points, "points", 2), MAX_POINTS, "points is {:,}")
    budget = 1.0 if max_loss is None else max_loss
    settings = as_settings(
        constraint, scope, on_infeasible, tolerance, progress, budget, subject_to
    )
    # With negative scores, even the whole of the greedy utility may not buy the fairest policy, so
    # the default budget is unlimited. An `ItemObjective` refuses such scores, and must keep the
    # budget in `settings`, because that is where its `UtilityFloor` went.
    is_open = max_loss is None and not isinstance(settings.constraints[-1], ItemObjective)
    return _solve(
        settings, points, np.inf if is_open else settings.budget, scores, groups, k, items,
        position_weights, exposure_weights, attention, viewers, traffic, threads,
    )  # fmt: skip


def _solve(
    settings: BatchSettings,
    points: int | None,
    max_loss: float,
    scores: ArrayLike,
    groups: Any,
    k: int | None,
    items: ArrayLike | None,
    position_weights: Weights,
    exposure_weights: Weights,
    attention: Cascade | None,
    viewers: Any,
    traffic: ArrayLike | None,
    threads: int | None,
) -> Any:
    """The `frontier` of this many `points` up to `max_loss` or, with None, the `fairest` there."""
    constraints = settings.constraints
    with using(threads):
        trade_off: TradeOff
        if isinstance(constraints[-1], EquityOfExposure):
            _refuse_unused(
                {
                    "groups": groups,
                    "position_weights": position_weights,
                    "exposure_weights": exposure_weights,
                    'scope="pooled"': settings.pooled or None,
                    "viewers": viewers,
                    "traffic": traffic,
                    "tolerance": settings.tolerance,
                }
            )
            users = read_users(scores, "scores", items, k)
            trade_off = EarsTradeOff(users, k, attention, settings, threads)
        else:
            lists, layout = as_lists(
                scores, (1, 2), k, position_weights, exposure_weights, "scores", attention, items
            )
            is_one = (
                len(layout.shape) == 1
                and not settings.pooled
                and points is viewers is traffic is None
            )
            call = is_one and isinstance(constraints[-1], RatioConstraint) and prepare(constraints)
            if call and (
                solution := call.solve(lists, Groups(groups, layout, scores), constraints, max_loss)
            ):
                return solution
            part = read_batch(lists, layout, scores, groups, viewers, traffic, settings)
            trade_off = CompiledTradeOff(part, layout, settings)
        return trade_off.frontier(points, max_loss) if points else trade_off.at(max_loss)


def _refuse_unused(arguments: dict[str, object]) -> None:
    """Refuse those of these `arguments` that were given with `EquityOfExposure`."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(
            "EquityOfExposure compares the items of each list, exactly and under Cascade "
            f"attention, so it has no use for {' or '.join(given)}. Pass None for groups, and "
            "leave out the other arguments that it cannot use."
        )
