"""`solve_batch`: many lists, on every core."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.runner import (
    BatchPart,
    BatchRun,
    BatchSettings,
    ListNames,
    as_settings,
    with_advice,
)
from fairlp.inputs import (
    Cascade,
    Groups,
    Layout,
    Lists,
    Weights,
    as_lists,
    read_viewers,
    with_traffic,
)
from fairlp.model import Constraint, Constraints, loss_goal
from fairlp.policy import Batch, Duals, IndividualBatch, Pieces, PooledBatch
from fairlp.problem import LocalParts, Problem, compile_problem, per_query_problem
from fairlp.solvers.per_query import solve_exact
from fairlp.threads import using


def solve_batch(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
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
) -> Batch:
    """Solve N lists exactly, in threads.

    Parameters
    ----------
    scores
        Shape (N, n), with ``-inf`` for no candidate. Or a SciPy sparse matrix, whose stored
        entries are the candidates and whose columns are the items.
    groups
        Labels of shape (N, n), or (n,) if every list has the same; or a `Membership`; or a mapping
        of attribute name to these. With `items`, they have one entry a catalogue item.
    items
        Shape (N, n): each score's id in the catalogue, or -1 for no candidate.
    scope
        ``"query"`` meets the constraints in every list. ``"pooled"`` meets them in the totals
        over all lists, which costs less utility, and returns a `PooledBatch`. There a
        `LinearConstraint` bounds the mean over the lists that have a candidate.
    viewers
        For ``"pooled"``: a mapping of attribute name to one label a list, or a data frame with a
        row a list. A `UtilityFloor` picks its groups of viewers from these.
    traffic
        For ``"pooled"``: how often each list is shown, shape (N,). It weights every total, merit,
        mean and budget, so whole numbers give what repeating the lists gives. A list without
        traffic counts in nothing, and keeps its greedy utility.
    tolerance
        For ``"pooled"``: the greatest proven gap, as a part of the utility, from 1e-9 up. The
        default is 1e-6, or 1e-4 with more than 256 groups.
    threads
        By default as many as ``OMP_NUM_THREADS``, ``NUMBA_NUM_THREADS`` and the CPU quota allow.
    progress
        Whether long work shows a progress bar on a terminal.
    constraints, k, position_weights, exposure_weights, attention, on_infeasible
        As for `solve`.

    Raises
    ------
    InfeasibleError
        Some lists have no fair policy; the message counts them and explains the first. Or the
        pooled totals cannot be fair; the message says how near they can get.

    Examples
    --------
    >>> import fairlp as fl
    >>> batch = fl.solve_batch([[0.9, 0.5], [0.2, 0.6]], ["a", "b"], k=1)
    >>> batch.utility
    array([0.7, 0.4])

    Pooled, each list may show its best item, as the two even out:

    >>> fl.solve_batch([[0.9, 0.5], [0.2, 0.6]], ["a", "b"], k=1, scope="pooled").utility
    array([0.9, 0.6])
    """
    settings = as_settings(constraints, scope, on_infeasible, tolerance, progress)
    with using(threads):
        lists, layout = as_lists(
            scores, 2, k, position_weights, exposure_weights, "scores", attention, items
        )
        part = read_batch(lists, layout, scores, groups, viewers, traffic, settings)
        settings.check(part.problem)
        return with_advice(partial(solve_in_memory, part), settings)


def read_batch(
    lists: Lists,
    layout: Layout,
    scores: ArrayLike,
    groups: object,
    viewers: object,
    traffic: ArrayLike | None,
    settings: BatchSettings,
) -> BatchPart:
    """The arrays that `solve_batch`, `fairest` and `frontier` take, as the one part of a batch."""
    if traffic is not None:
        settings.require_pooled("traffic weights")
        lists, layout = with_traffic(traffic, lists, layout, scores)
    labels = Groups(groups, layout, scores)
    if viewers is not None:
        attributes = read_viewers(viewers, layout, scores)
        labels.viewers = attributes if settings.pooled else None
    return as_part(lists, labels, settings.constraints, whole=len(layout.shape) > 1)


def as_part(
    lists: Lists, groups: Groups, constraints: tuple[Constraint, ...], whole: bool = False
) -> BatchPart:
    """Lists in memory as the one part of a batch. `whole` is as for `compile_problem`."""
    given = groups.layout.by_list(np.ones(lists.size, bool), False)  # some may have no candidate
    one = "list" if len(given) > 1 else ""
    names = ListNames(np.flatnonzero(given), np.arange(lists.size), len(given), one)
    with names.naming():
        return BatchPart(compile_problem(lists, groups, constraints, whole=whole), names)


def solve_in_memory(part: BatchPart, settings: BatchSettings) -> Batch:
    """The best policy of the lists or, if the `settings` allow it, the closest."""
    run, problem = BatchRun(LocalParts([part]), settings), part.problem
    (output,) = run.outputs.parts
    if settings.pooled:
        pooled = run.solution
        return PooledBatch(
            pooled.stated(problem)._replace(groups=problem.groups),
            duals=pooled.duals,
            score_prices=pooled.score_prices,
            sweeps=pooled.sweeps,
            converged=pooled.converged,
            rounding=partial(_round, run),
            **output._asdict(),
        )
    if settings.max_loss is None:
        return Batch(problem, duals=_duals, **output._asdict())
    if settings.is_individual:  # A list answers for its budget alone, and no group has a price.
        allowed = settings.max_loss * output.greedy_utility[:, None]
        budget = loss_goal(settings.constraints[-1], problem.lists, -np.inf, allowed)
        return IndividualBatch(
            problem._replace(goals=(budget,)), duals=Duals(()), **output._asdict()
        )
    # The last ratio is then an objective, which no list violates.
    duals = partial(_duals, max_loss=settings.max_loss, ratio=problem.goals[-1].ratio)
    return Batch(problem.with_ratio(0.0), duals=duals, **output._asdict())


def _round(run: BatchRun) -> tuple[Pieces, str | None]:
    outputs, shortfall = run.rounded(closest=True)
    return outputs.parts[0].policy, shortfall


def _duals(problem: Problem, max_loss: float | None = None, ratio: Any = None) -> Duals:
    """Solving one list again is cheaper than keeping every list's multipliers."""
    problem = problem if ratio is None else problem.with_ratio(ratio)
    return solve_exact(per_query_problem(problem), max_loss).duals()
