"""`solve_batch`: many lists, on every core."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fairlp.api.scopes import Settings, naming_lists, solve_lists
from fairlp.inputs import Cascade, Groups, Weights, as_lists
from fairlp.model import Constraints
from fairlp.policy import Batch
from fairlp.problem import compile_problem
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
    settings = Settings.checked(scope, on_infeasible, None, tolerance, progress)
    constraints = settings.constraints(constraints)
    lists, layout = as_lists(
        scores, 2, k, position_weights, exposure_weights, "scores", attention, items
    )
    with using(threads), naming_lists(layout):
        problem = compile_problem(lists, Groups(groups, layout, scores), constraints, whole=True)
        settings.check(problem)
        return solve_lists(problem, layout, settings)
