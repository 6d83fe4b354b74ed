"""`solve_batch`: many lists, on every core."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InfeasibleError, InputError
from fairlp.model.attention import Weights
from fairlp.model.constraints import Constraint, Constraints, as_constraints
from fairlp.model.groups import Groups
from fairlp.model.inputs import as_choice, as_number, locate
from fairlp.model.lists import Lists, as_lists
from fairlp.model.problem import LeftOut, Problem, compile_problem
from fairlp.results.batch import Batch, PooledBatch
from fairlp.results.mixture import Mixture, join
from fairlp.results.shortfall import ADVICE
from fairlp.solvers.exact.stages import solve_exact
from fairlp.solvers.pooled.parts import LocalParts, Part, Shard, hash_keys, leave_out
from fairlp.solvers.pooled.stages import compile_pooled, solve_pooled
from fairlp.solvers.solve import explain
from fairlp.threads import chunks, in_threads


def solve_batch(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    scope: str = "query",
    on_infeasible: str = "raise",
    tolerance: float = 1e-6,
    progress: bool = True,
) -> Batch:
    """Solve N lists exactly, in threads.

    Parameters
    ----------
    scores
        Shape (N, n).
    groups
        Labels of shape (N, n), or (n,) if every list has the same; or a mapping of attribute
        name to such labels.
    scope
        ``"query"`` meets the constraints in every list. ``"pooled"`` meets them in the totals
        over all lists, which costs less utility, and returns a `PooledBatch`. There a
        `LinearConstraint` bounds the mean over lists.
    tolerance
        For ``"pooled"``: the greatest proven gap, as a part of the utility. At least 1e-9.
    progress
        Whether long work shows a progress bar on a terminal.
    constraints, k, position_weights, exposure_weights, on_infeasible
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
    as_choice(scope, "scope", ("query", "pooled"))
    as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
    tolerance = as_tolerance(tolerance)
    constraints = as_batch_constraints(constraints)
    lists, shape = as_lists(scores, 2, k, position_weights, exposure_weights)
    if scope == "pooled":
        problem = compile_pooled(lists, Groups(groups, shape, scores), constraints)
        pooled, shortfall = solve_together(problem, np.arange(lists.size), tolerance, progress)
        if shortfall and on_infeasible == "raise":
            raise InfeasibleError(f"{shortfall} {ADVICE}", pooled)
        return pooled
    batch = solve_each(lists, Groups(groups, shape, scores), constraints, progress)
    if on_infeasible == "raise" and batch.closest.any():
        first = int(np.argmax(batch.closest))
        raise InfeasibleError(
            f"Some lists have no fair policy: {locate(batch.closest)}. In list {first}: "
            f"{explain(batch[first])} {ADVICE}",
            batch,
        )
    return batch


def as_batch_constraints(constraints: Any) -> tuple[Constraint, ...]:
    """`as_constraints`, without those that depend on the requests before."""
    found = as_constraints(constraints)
    for constraint in found:
        if constraint.sequential:
            raise InputError(
                f"{type(constraint).__name__} depends on the requests before, so it cannot serve "
                "a batch. Call solve for each request, or use OnlineRanker."
            )
    return found


def as_tolerance(tolerance: Any) -> float:
    """A relative gap that the pooled solver can prove."""
    return as_number(tolerance, "tolerance", 1e-9, 1)


def solve_together(
    problem: Problem, keys: np.ndarray, tolerance: float, progress: bool
) -> tuple[PooledBatch, str | None]:
    """The pooled policy of lists that `keys` name; and how it misses, if it is only the closest."""
    lists, hashes = problem.lists, hash_keys(keys)
    cuts = chunks(lists.starts, 1_000_000 // (lists.slots.k if lists.slots.separate else 1))
    parts = LocalParts([Part(problem.take(which), hashes[which]) for which in cuts])
    pooled = solve_pooled(parts, tolerance, progress)
    problem = leave_out(Part(problem, hashes), pooled.compared).problem
    # One array for all parts, and written only where there are ties, so it takes little memory.
    blocks = np.zeros(len(lists.scores), np.int32)

    def follow(part: tuple[slice, Shard]) -> tuple[Mixture, np.ndarray, np.ndarray]:
        which, shard = part
        items = slice(lists.starts[which.start], lists.starts[which.stop])
        policy, utility, greedy = shard.follow(pooled.plan, problem.take(which), blocks[items])
        return policy._replace(blocks=blocks[:0]), utility, greedy

    shards = list(zip(cuts, pooled.shards.collect(lambda shard: shard), strict=True))
    policies, utility, greedy = zip(*in_threads(follow, shards), strict=True)
    batch = PooledBatch(
        pooled.stated(problem),
        join(policies)._replace(blocks=blocks),
        utility=np.concatenate(utility),
        greedy_utility=np.concatenate(greedy),
        gap=np.full(lists.size, pooled.gap),
        closest=np.full(lists.size, pooled.shortfall is not None),
        duals=pooled.duals,
        sweeps=pooled.sweeps,
    )
    return batch, pooled.shortfall


def solve_each(
    lists: Lists, groups: Groups, constraints: tuple[Constraint, ...], progress: bool
) -> Batch:
    """The best or closest policy of each list on its own."""
    problem = compile_problem(lists, groups, constraints)

    parts = chunks(lists.starts, _chunk_items(problem))
    found = in_threads(
        lambda which: _solve_apart(problem.take(which)),
        parts,
        progress="solving" if progress else None,
    )
    policies, arrays = zip(*found, strict=True)
    loss, greedy, gap, multipliers, closest = map(np.concatenate, zip(*arrays, strict=True))
    return Batch(
        problem,
        join(policies),
        utility=greedy - loss,
        greedy_utility=greedy,
        gap=gap,
        multipliers=multipliers,
        closest=closest,
    )


def _solve_apart(problem: Problem) -> tuple[Mixture, tuple[np.ndarray, ...]]:
    """Solve each list without the caps that only other lists need.

    Even an empty cap steers the choice among equally good policies, which would then depend on
    what else is in the batch.
    """
    lists, rows = problem.lists, problem.rows
    caps = [at for at, each in enumerate(rows) if isinstance(each.constraint, LeftOut)]
    if not caps:
        return _solve_alike(problem)
    needed = np.ones((lists.size, len(rows)), bool)
    for at in caps:
        needed[:, at] = rows[at].totals(lists, None)[:, 0] > 0
    kinds, kind = np.unique(needed, axis=0, return_inverse=True)
    policies, arrays = [], []
    for at, kept in enumerate(kinds):
        part = problem.take(np.flatnonzero(kind == at))
        policy, (*results, prices, closest) = _solve_alike(
            part._replace(rows=tuple(compress(part.rows, kept)))
        )
        held = np.repeat(kept, [len(each.labels) for each in rows])
        multipliers = np.zeros((len(prices), len(held)))
        multipliers[:, held] = prices
        policies.append(policy)
        arrays.append((*results, multipliers, closest))
    back = np.argsort(np.argsort(kind, kind="stable"))
    joined = (np.concatenate(each)[back] for each in zip(*arrays, strict=True))
    return join(policies).take(back), tuple(joined)


def _solve_alike(problem: Problem) -> tuple[Mixture, tuple[np.ndarray, ...]]:
    vertex, closest, *_ = solve_exact(problem)
    # The copies free the room that the kernel set aside for the most rankings possible.
    policy = vertex.policy._replace(
        weights=vertex.policy.weights.copy(), rankings=vertex.policy.rankings.copy()
    )
    return policy, (vertex.loss, vertex.greedy_utility, vertex.gap, vertex.multipliers, closest)


def _chunk_items(problem: Problem) -> int:
    """Enough items to hide Python's overhead, and few enough that Ctrl-C acts at once."""
    measures, slots = sum(len(rows.labels) for rows in problem.rows), problem.lists.slots
    effort = max(1, measures**2 // 32) * (slots.k if slots.separate else 1)
    return 100_000 // effort
