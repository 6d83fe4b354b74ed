"""The one way to solve many lists, behind `solve_batch`, `fairest`, `rerank` and `fit`.

`BatchRun` takes `Parts` that each hold some whole lists: one part in memory, or the partitions
of a Dask frame. Each part is cut into pieces, which bound the memory and the wait for Ctrl-C.

- Per query, each part solves its own pieces in threads, and the parts never meet.
- Pooled, the pieces of all the parts go to one solver, and its policies are then dealt back.

Either way, every part ends with a `PartOutput` beside it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import getitem, itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fairlp.errors import FairlpError, InfeasibleError, InputError, SolverError
from fairlp.inputs import as_choice, as_number, sort_labels
from fairlp.model import (
    RATIO,
    Constraint,
    Constraints,
    IndividualFairness,
    ItemObjective,
    UtilityFloor,
    as_constraints,
)
from fairlp.policy import ADVICE, NAMED, Mixture, Pieces, Schedule, explain
from fairlp.problem import LocalParts, Parts, Problem, per_query_problem, require_conditions, split
from fairlp.solvers.individual import solve_individual
from fairlp.solvers.per_query import chunk_items, solve_exact
from fairlp.solvers.pooled import solve_pooled
from fairlp.solvers.pooled_check import ListUtilities
from fairlp.solvers.rounding import round_pooled
from fairlp.threads import in_threads

T = TypeVar("T")
Index = slice | np.ndarray  # some of a part's lists


class BatchSettings(NamedTuple):
    """What to solve for in many lists, and how."""

    constraints: tuple[Constraint, ...]  # by priority; with `max_loss`, the last is the objective
    pooled: bool
    closest: bool  # whether the closest policy will do
    max_loss: float | None = None
    tolerance: float | None = None
    progress: bool = False
    history: list[Any] | None = None  # as in `PooledTask`

    @property
    def budget(self) -> float:
        """`max_loss` as a number: 0 where there is none."""
        return self.max_loss or 0.0

    @property
    def is_individual(self) -> bool:
        """Whether the objective is `IndividualFairness`."""
        return self.max_loss is not None and isinstance(self.constraints[-1], IndividualFairness)

    def require_pooled(self, subject: str) -> None:
        """Refuse, unless pooled, an option that is about totals. The `subject` has its verb."""
        if not self.pooled:
            raise InputError(f'{subject} totals over all lists, so it needs scope="pooled"')

    def check(self, problem: Problem, many: bool = True) -> None:
        """Refuse an objective without a budget, and a budget without an objective that fits."""
        if self.max_loss is None:
            require_conditions(problem.goals)
            return
        require_conditions(problem.goals[:-1])
        last, aim = problem.goals[-1] if problem.goals else None, self.constraints[-1]
        if not (last and last.constraint is aim and (last.kind == RATIO or last.is_objective)):
            raise InputError(
                "constraint must be one DemographicParity, DisparateTreatment, DisparateImpact, "
                "Gini, NashWelfare, IndividualFairness or EquityOfExposure, not "
                f"{aim!r:.60}. Pass shares, quotas and rules in subject_to."
            )
        if self.is_individual:
            if self.pooled:
                raise InputError(f'{aim!r} is a matter of each list, so it needs scope="query"')
        elif last.is_objective and many:
            self.require_pooled(f"{aim!r} is a matter of")


def by_priority(
    given: Constraints, max_loss: float | None, subject_to: Constraints
) -> tuple[tuple[Constraint, ...], float | None]:
    """All the constraints, of which the last is the objective if there is a budget; and that."""
    constraints = as_constraints(given)
    if max_loss is not None:
        max_loss = as_number(max_loss, "max_loss", 0, 1)
        if len(constraints) != 1:
            raise InputError("with max_loss, there must be one goal; list others in subject_to")
    if subject_to is not None:
        if max_loss is None:
            raise InputError(
                "subject_to goes with max_loss; without one, list the constraints, and pass "
                "subject_to=None"
            )
        constraints = as_constraints(subject_to) + constraints
    return constraints, max_loss


def as_settings(
    given: Constraints,
    scope: str,
    on_infeasible: str,
    tolerance: float | None,
    progress: bool,
    max_loss: float | None = None,
    subject_to: Constraints = None,
) -> BatchSettings:
    """Check the arguments that `solve_batch`, `fairest` and `rerank` share."""
    constraints, max_loss = by_priority(given, max_loss, subject_to)
    for constraint in constraints:
        if constraint.sequential:
            raise InputError(
                f"{type(constraint).__name__} depends on the requests before, so it cannot "
                "serve a batch or a budget. Call solve for each request."
            )
    if max_loss is not None and isinstance(aim := constraints[-1], ItemObjective):
        for floor in constraints[:-1]:
            if not isinstance(floor, UtilityFloor) or floor.on is not None:
                raise InputError(
                    f"{aim!r} is subject_to nothing but a UtilityFloor on each list. Leave out "
                    f"{floor!r:.60}, or spend the budget on a goal of groups."
                )
            max_loss = min(max_loss, 1 - floor.keep)  # Such a floor is only another budget.
    return BatchSettings(
        constraints,
        as_choice(scope, "scope", ("query", "pooled")) == "pooled",
        as_choice(on_infeasible, "on_infeasible", ("raise", "closest")) == "closest",
        max_loss,
        None if tolerance is None else as_number(tolerance, "tolerance", 1e-9, 1),
        progress,
    )


class ListNames(NamedTuple):
    """How the caller knows the lists of one part. The default words suit the rows of an array."""

    ids: np.ndarray  # what messages call each list
    keys: np.ndarray  # an int64 a list, distinct over all the parts, which seeds its draws
    total: int  # how many lists the caller gave
    one: str = "list"  # the words before an id; none if there can be no other list
    many: str = "lists"
    first: str = "at"  # the words before the first few ids

    def take(self, which: Index) -> "ListNames":
        """The names of some of the lists, among the same `total`."""
        return self._replace(ids=self.ids[which], keys=self.keys[which])

    def within(self, at: int, message: object) -> str:
        """A `message` about list `at`, with the name of that list."""
        return f"In {self.one} {self.ids.item(at)!r:.200}: {message}" if self.one else str(message)

    @contextmanager
    def naming(self, which: Index = slice(None)) -> Iterator[None]:
        """Name the list in any error that is about one of the lists `which`."""
        try:
            yield
        except FairlpError as error:
            if error.at is None:
                raise
            raise type(error)(self.take(which).within(error.at, error)) from None


class BatchPart(NamedTuple):
    """Some whole lists. All the parts of a batch have the same goals, groups and slots."""

    problem: Problem
    names: ListNames
    rows: np.ndarray = np.empty(0, np.int64)  # if the lists came from a table, each candidate's row


class PartOutput(NamedTuple):
    """The policy of one part, and then figures with an entry for each of its lists."""

    policy: Pieces
    utility: np.ndarray
    greedy_utility: np.ndarray
    gap: np.ndarray
    closest: np.ndarray  # whether the constraints or the rules could not be met


class BatchRun:
    """Solve `Parts` of `BatchPart`, in the scope of the `settings`.

    Attributes
    ----------
    outputs : Parts
        The `PartOutput` of each part.
    solution : PooledSolution
        Only if pooled: the prices, and whatever else belongs to all the lists together.

    Raises
    ------
    InfeasibleError
        Unless ``settings.closest``. It has only the facts, to which `with_advice` adds a remedy.
    """

    def __init__(self, parts: Parts, settings: BatchSettings) -> None:
        if not settings.pooled:
            # With several parts, the progress bar counts those.
            own = settings._replace(progress=settings.progress and len(parts.parts) == 1)
            self.outputs = parts.map(partial(_solve_per_query, own))
            _refuse_infeasible(settings, parts, self.outputs)
            return
        _refuse_infeasible(settings, parts)
        self._counts, pieces = _into_pieces(parts)
        self._indexes, self._problems, self._keys = map(pieces.map, map(itemgetter, range(3)))
        del pieces  # which a worker would count twice in its memory
        try:
            self.solution = solve_pooled(
                self._problems,
                settings.tolerance,
                settings.progress,
                settings.max_loss,
                closest=settings.closest,
                history=settings.history,
            )
        except SolverError as error:
            parts.collect(partial(_raise_if_own, error))
            raise
        self.outputs = self._by_part(self.solution.policies, settings.closest)

    def rounded(self, closest: bool) -> tuple[Parts, str | None]:
        """Pooled outputs of one fixed ranking a list, and words for the first goal that they miss.

        Their utilities and gap are still those of the policy.
        """
        policies, missed = round_pooled(self._problems, self.solution, self._keys)
        return self._by_part(policies, closest, missed), missed

    def _by_part(self, policies: Parts, closest: bool, missed: str | None = None) -> Parts:
        """Bring the pieces of each part together again, if their `policies` will do."""
        shortfall = self.solution.shortfall or missed
        if shortfall and not closest:
            raise InfeasibleError(shortfall)
        indexes, *others = (
            each.like([each.parts[a:b] for a, b in pairwise([0, *accumulate(self._counts)])])
            for each in (self._indexes, policies, self.solution.utilities)
        )
        return indexes.map(partial(_pooled_output, self.solution.gap, bool(shortfall)), *others)


def with_advice(solve: Callable[[BatchSettings], T], settings: BatchSettings) -> T:
    """``solve(settings)``, whose `InfeasibleError` offers the closest result."""
    try:
        return solve(settings)
    except InfeasibleError as error:
        retry = partial(solve, settings._replace(closest=True))
        raise InfeasibleError(f"{error} {ADVICE}", retry) from None


def _solve_per_query(settings: BatchSettings, part: BatchPart) -> PartOutput:
    """Unless ``settings.closest``, the policy of an infeasible list is not fit to use."""
    pieces = part.problem.pieces(chunk_items(part.problem))
    solve = partial(_solve_piece, settings, part)
    solved = in_threads(solve, pieces, progress="solving" if settings.progress else None)
    indexes, mixtures, *figures = zip(*chain(*solved), strict=True)
    policy = Pieces(indexes, mixtures)
    return PartOutput(policy, *map(policy.gather, figures))


def _solve_piece(
    settings: BatchSettings, part: BatchPart, which: Index
) -> list[tuple[Index, Mixture | Schedule, *tuple[np.ndarray, ...]]]:
    """Solve the lists `which`, in one set or more. Each gives its index and its `PartOutput`."""
    with part.names.naming(which):
        problem = per_query_problem(part.problem.piece(which))
        if settings.is_individual:
            figures = solve_individual(problem.lists, settings.budget)
            return [(which, *figures, _broken(problem))]
        # Even an empty cap on left-out items steers the choice among equally good policies.
        # Lists that need none are solved apart, so that no list depends on the others.
        for goal in problem.goals:
            if goal.cap and not (capped := goal.measures.counts(problem.lists)[:, 0] > 0).all():
                solve, positions = partial(_solve_piece, settings, part), np.r_[which]
                return solve(positions[capped]) + solve(positions[~capped])
        answer = solve_exact(problem, settings.max_loss, settings.closest)
    closest = answer.closest | _broken(problem)
    return [(which, answer.policy, answer.utility, answer.greedy_utility, answer.gap, closest)]


def _into_pieces(parts: Parts) -> tuple[list[int], Parts]:
    """How many pieces each part has, and all the pieces as `Parts` of their own."""
    cut = parts.map(_cut)
    counts = cut.collect(len)
    repeated = cut.like([cut.parts[at] for at in np.arange(len(counts)).repeat(counts)])
    return counts, repeated.map(getitem, LocalParts([*chain(*map(range, counts))]))


def _cut(part: BatchPart) -> list[tuple[Index, Problem, np.ndarray]]:
    """For each piece: which lists it has, their problem, and their keys."""
    keys = part.names.keys
    indexes, problems = split(part.problem, keys)
    return [*zip(indexes, problems.parts, map(keys.__getitem__, indexes), strict=True)]


def _raise_if_own(error: SolverError, part: BatchPart) -> None:
    """Name the list that an error is about, if this part has it. Its ``at`` is the list's key."""
    for at in np.flatnonzero(part.names.keys == error.at).tolist():
        raise SolverError(part.names.within(at, error)) from None


def _pooled_output(
    gap: float,
    closest: bool,
    indexes: list[Index],
    mixtures: list[Mixture],
    utilities: list[ListUtilities],
) -> PartOutput:
    """Every list has the `gap` and the status of the whole."""
    policy = Pieces(indexes, mixtures)
    utility, greedy, _ = map(policy.gather, zip(*utilities, strict=True))
    return PartOutput(
        policy, utility, greedy, np.full(policy.size, gap), np.full(policy.size, closest)
    )


def _refuse_infeasible(settings: BatchSettings, parts: Parts, *outputs: Parts) -> None:
    """Count the lists that have no fair policy, if there are any, and explain the first.

    Without `outputs`, those are the lists that cannot obey their rules.
    """
    if settings.closest:
        return
    answers = parts.collect(partial(_infeasible, settings.max_loss), *outputs)
    infeasible = {name: (names, reason) for names, reason in answers for name in names.ids.tolist()}
    if first := sort_labels(infeasible)[:NAMED]:
        names, reason = infeasible[first[0]]
        message = (
            f"Some {names.many} have no fair policy: {len(infeasible):,} of "
            f"{sum(each.total for each, _ in answers):,}, first {names.first} "
            f"{', '.join(map(repr, first))}. {names.within(0, reason)}"
        )
        raise InfeasibleError(message if names.one else reason)


def _infeasible(
    max_loss: float | None, part: BatchPart, output: PartOutput | None = None
) -> tuple[ListNames, str]:
    """The infeasible lists of one part, and the reason for the first."""
    which = np.flatnonzero(_broken(part.problem) if output is None else output.closest)
    return part.names.take(which), _explain(part.problem, which[0], max_loss) if len(which) else ""


def _broken(problem: Problem) -> np.ndarray:
    """Whether each list cannot obey its rules."""
    return np.zeros(problem.lists.size, bool) if problem.rules is None else problem.rules.broken


def _explain(problem: Problem, at: int, max_loss: float | None) -> str:
    """Say how the closest policy of list `at` misses its rules or constraints."""
    if problem.rules and problem.rules.broken[at]:
        return problem.rules.explain(at)
    own = per_query_problem(problem.piece(slice(at, at + 1)))
    answer = solve_exact(own, max_loss)
    own = own if max_loss is None else own.with_ratio(0.0)
    return explain(own, answer.policy, answer.utility.item(), answer.greedy_utility.item())
