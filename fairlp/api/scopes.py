"""Many lists in either scope: each fair on its own, or all of them together."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fairlp import threads
from fairlp.errors import FairlpError, InfeasibleError, InputError, SolverError
from fairlp.inputs import Layout, as_choice, as_number, locate
from fairlp.model import DISTANCE, RATIO, Constraint, as_constraints
from fairlp.policy import ADVICE, Batch, Duals, Mixture, Pieces, PooledBatch, explain, join
from fairlp.problem import LocalParts, Parts, Problem, per_query_problem, require_conditions, split
from fairlp.solvers.per_query.programs import chunk_items
from fairlp.solvers.per_query.stages import solve_exact
from fairlp.solvers.pooled import PooledSolution, solve_pooled
from fairlp.solvers.rounding import round_pooled


class Settings(NamedTuple):
    """How to solve many lists. With a `max_loss`, the last constraint is the objective."""

    pooled: bool
    closest: bool  # whether the closest policy will do
    max_loss: float | None
    tolerance: float | None
    progress: bool

    @classmethod
    def checked(
        cls, scope: str, on_infeasible: str, max_loss: Any, tolerance: Any, progress: bool
    ) -> "Settings":
        """From the arguments of `solve_batch`, `fairest` or `rerank`."""
        return cls(
            as_choice(scope, "scope", ("query", "pooled")) == "pooled",
            as_choice(on_infeasible, "on_infeasible", ("raise", "closest")) == "closest",
            None if max_loss is None else as_number(max_loss, "max_loss", 0, 1),
            None if tolerance is None else as_number(tolerance, "tolerance", 1e-9, 1),
            progress,
        )

    def constraints(self, given: Any, subject_to: Any = None) -> tuple[Constraint, ...]:
        """The constraints in order of priority, none of which depends on earlier requests."""
        found = as_constraints(given)
        if self.max_loss is None and subject_to is not None:
            raise InputError("subject_to goes with max_loss; without one, list the constraints")
        if self.max_loss is not None and len(found) != 1:
            raise InputError(
                "with max_loss, constraint must be one goal; list others in subject_to"
            )
        found = found if subject_to is None else (*as_constraints(subject_to), *found)
        for constraint in found:
            if constraint.sequential:
                raise InputError(
                    f"{type(constraint).__name__} depends on the requests before, so it cannot "
                    "serve a batch or a budget. Call solve for each request."
                )
        return found

    def check(self, problem: Problem, many: bool = True) -> None:
        """Refuse an objective without a budget, and a budget without an objective that fits."""
        if self.max_loss is None:
            require_conditions(problem.goals)
            return
        require_conditions(problem.goals[:-1])
        last = problem.goals[-1] if problem.goals else None
        aim = problem.constraints[-1]
        if (
            last is None
            or last.constraint is not aim
            or not (last.kind == RATIO or last.is_objective)
        ):
            raise InputError(
                "constraint must be one DemographicParity, DisparateTreatment, DisparateImpact, "
                f"Gini, NashWelfare or IndividualFairness, not {aim!r:.60}. Pass shares and rules "
                "in subject_to."
            )
        if last.kind == DISTANCE and (many or len(problem.constraints) > 1):
            raise InputError("IndividualFairness is for one list at a time, without subject_to")
        if last.is_objective and many and not self.pooled:
            raise InputError(
                f'{aim!r} is a matter of totals over all lists, so it needs scope="pooled"'
            )


@contextmanager
def naming_lists(layout: Layout) -> Iterator[None]:
    """Say which of the caller's lists an error is about."""
    try:
        yield
    except (InputError, SolverError) as error:
        if error.at is None or len(layout.shape) == 1:
            raise
        raise type(error)(f"In list {layout.list_of(error.at)}: {error}") from None


def solve_lists(problem: Problem, layout: Layout, settings: Settings) -> Batch:
    """The best policy of the lists or, if `settings` allow it, the closest."""
    retry = partial(solve_lists, problem, layout, settings._replace(closest=True))
    if problem.rules is not None and problem.rules.broken.any() and not settings.closest:
        missed = problem.rules.broken
        reason = problem.rules.explain(int(missed.argmax()))
    elif settings.pooled:
        try:
            return solve_together(problem, settings)
        except InfeasibleError as error:
            raise InfeasibleError(f"{error} {ADVICE}", retry) from None
    else:
        batch = solve_each(problem, settings)
        if settings.closest or not batch.closest.any():
            return batch
        missed = batch.closest if layout.present is None else batch.closest[layout.present]
        reason = explain_list(problem, int(missed.argmax()), settings)
    raise InfeasibleError(
        f"Some lists have no fair policy: {locate(layout.by_list(missed, False))}. In list "
        f"{layout.list_of(int(missed.argmax()))}: {reason} {ADVICE}",
        retry,
    )


def solve_together(problem: Problem, settings: Settings) -> PooledBatch:
    """The pooled policy. Its `InfeasibleError` has neither advice nor a closest policy."""
    indexes, parts = split(problem)
    pooled = solve_pooled(
        parts, settings.tolerance, settings.progress, settings.max_loss, closest=settings.closest
    )
    if pooled.shortfall and not settings.closest:
        raise InfeasibleError(pooled.shortfall)
    policy = Pieces(indexes, _gathered(pooled.policies))
    utility, greedy = map(policy.gather, zip(*_gathered(pooled.utilities), strict=True))
    whole = np.array([pooled.gap]), np.array([pooled.shortfall is not None])
    return PooledBatch(
        pooled.stated(problem)._replace(groups=problem.groups),
        policy,
        utility,
        greedy,
        *whole,
        pooled.duals,
        sweeps=pooled.sweeps,
        converged=pooled.converged,
        rounding=partial(_round, indexes, parts, pooled),
    )


def _round(indexes: list[Any], parts: Parts, pooled: PooledSolution) -> tuple[Pieces, str | None]:
    positions = np.arange(pooled.statistics.size)
    policies, shortfall = round_pooled(parts, pooled, LocalParts([positions[i] for i in indexes]))
    return Pieces(indexes, _gathered(policies)), shortfall


def _gathered(parts: Parts) -> list[Any]:
    return parts.collect(lambda part: part)


def solve_each(problem: Problem, settings: Settings) -> Batch:
    """Each list's own policy; unless ``settings.closest``, a closest list's is not fit to use.

    An error that is about one list has its index in ``at``.
    """

    def solve(which: Any) -> tuple[Any, ...]:
        try:
            return _solve_apart(per_query_problem(problem.piece(which)), settings)
        except FairlpError as error:
            raise error.among(np.arange(problem.lists.size)[which]) from None

    indexes = problem.pieces(chunk_items(problem))
    found = threads.in_threads(solve, indexes, progress="solving" if settings.progress else None)
    mixtures, *arrays = zip(*found, strict=True)
    policy = Pieces(indexes, mixtures)
    utility, greedy, gap, closest = map(policy.gather, arrays)
    if problem.rules is not None:
        closest |= problem.rules.broken
    duals: Any = _duals
    if settings.max_loss is not None:  # the ratio is then an aim, which no list violates
        duals = partial(_duals, max_loss=settings.max_loss, ratio=problem.goals[-1].ratio)
        problem = problem.with_ratio(0.0)
    return Batch(problem, policy, utility, greedy, gap, closest, duals)


def explain_list(problem: Problem, at: int, settings: Settings) -> str:
    """Say how the closest policy of list `at` misses its constraints."""
    own = per_query_problem(problem.piece(slice(at, at + 1)))
    policy = solve_exact(own, settings.max_loss).policy
    if settings.max_loss is not None:
        own = own._replace(goals=own.goals[:-1])
    return explain(own, policy.exposure(own.lists.slots.exposure_weights, own.lists))


def _duals(problem: Problem, max_loss: float | None = None, ratio: Any = None) -> Duals:
    """Solving one list again is cheaper than keeping every list's multipliers."""
    problem = problem if ratio is None else problem.with_ratio(ratio)
    return solve_exact(per_query_problem(problem), max_loss).duals()


def _solve_apart(problem: Problem, settings: Settings) -> tuple[Any, ...]:
    """Solve each list without the caps that only other lists need.

    Even an empty cap steers the choice among equally good policies, which would then depend on
    what else is in the batch.
    """
    lists, goals = problem.lists, problem.goals
    if not any(goal.cap for goal in goals):
        return _solve_alike(problem, settings)
    every = np.ones(lists.size, bool)
    needed = [goal.measures.counts(lists)[:, 0] > 0 if goal.cap else every for goal in goals]
    kinds, kind = np.unique(np.transpose(needed), axis=0, return_inverse=True)
    found = []
    for at, kept in enumerate(kinds):
        which = np.flatnonzero(kind == at)
        part = problem._replace(goals=tuple(compress(goals, kept))).take(which)
        try:
            found.append(_solve_alike(part, settings))
        except FairlpError as error:
            raise error.among(which) from None
    back = np.argsort(np.argsort(kind, kind="stable"))
    mixtures, *arrays = zip(*found, strict=True)
    return join(mixtures).take(back), *(np.concatenate(each)[back] for each in arrays)


def _solve_alike(problem: Problem, settings: Settings) -> tuple[Mixture, Any, Any, Any, Any]:
    answer = solve_exact(problem, settings.max_loss, settings.closest)
    return answer.policy, answer.utility, answer.greedy_utility, answer.gap, answer.closest
