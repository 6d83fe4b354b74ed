"""`compare`: one list, or a stream of them, on every path and solver, side by side."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fairlp._jit import Array, always_compile, segment
from fairlp.api.batch import solve_batch
from fairlp.api.solve import solve
from fairlp.errors import InputError, SolverError
from fairlp.inputs import (
    Groups,
    Lists,
    Weights,
    as_choice,
    as_count,
    as_floats,
    as_lists,
    require_type,
)
from fairlp.model import FIXED, ONCE, Constraints, evaluate
from fairlp.online.dual_ranker import DualRanker
from fairlp.online.online_ranker import OnlineRanker
from fairlp.policy import Measured, Solution, Table
from fairlp.policy.closed_form import as_regularization
from fairlp.policy.result import worst_ratio
from fairlp.solvers.matrix.path import SOLVERS, require_matrix

COLUMNS = (
    "method",
    "solver",
    "regularization",
    "refresh",
    "utility",
    "ratio",
    "violation",
    "distance",
    "seconds",
    "status",
)
REFRESH = (1, 2, 10, 50)

_OWN_SOLVERS = {"exact": "simplex", "dual": "Newton", "online": "OnlineRanker"}


def compare(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    regularizations: ArrayLike = (1.0, 0.1, 0.01, 0.001, 0.0001),
    refresh: int | Sequence[int] | None = None,
    solvers: Sequence[str] | None = None,
    on_infeasible: str = "raise",
) -> Table:
    """Serve one list, or a stream of them, on every path, with each solver, γ and refresh.

    Parameters
    ----------
    scores, groups, constraints, k, position_weights, exposure_weights, on_infeasible
        As for `solve`, or for `solve_batch`, whose lists are then served in order. So are the
        errors, except that a solver's failure is only a row.
    regularizations
        The values of γ. The linear program, which has none, always comes first.
    refresh
        For many lists, how many of them one solve of the dual serves: by default 1, 2, 10 and 50.
        At 1 every list is solved. Above it, `DualRanker` reuses the multipliers.
    solvers
        The general solvers to run beside fairlp's own: any of ``"HIGHS"``, ``"CLARABEL"``,
        ``"SCS"`` and ``"OSQP"``. HiGHS runs on the linear program only. They take milliseconds a
        list, or far more, so the default is all four for one list, and none for many.

    Returns
    -------
    Table
        A row for each ``method``, ``solver``, ``regularization`` and, for many lists, ``refresh``.
        Many lists also have a last row for `OnlineRanker`, whose method is ``"online"``.

        - ``utility`` is the mean over the lists.
        - ``violation`` is that of all the lists pooled, and so is ``ratio``, which only many lists
          have. A solved list counts with its expected exposure, and a ranker's with its ranking.
          Fair lists need not add up to fair totals, so read reuse against the rows of refresh 1.
        - ``distance`` is the greatest difference from the matrices of the first primal solver that
          succeeded at the same γ. Without γ it can be large, as many matrices can be optimal.
        - ``seconds`` is the mean time from a list to its ranking, once the code is compiled.
        - ``status`` is ``"optimal"``, or ``"closest"`` if that is any list's. It is
          ``"approximate"`` for a ranker, which proves nothing; or ``"failed: "`` and the reason.

    Examples
    --------
    >>> import fairlp as fl
    >>> table = fl.compare([0.9, 0.5], ["a", "b"], k=1, regularizations=[0.01], solvers=["SCS"])
    >>> table["solver"]
    ['SCS', 'simplex', 'SCS', 'Newton', 'SCS']
    >>> max(table["distance"]) < 1e-6
    True
    >>> stream = [[0.9, 0.5], [0.9, 0.1]]
    >>> table = fl.compare(stream, ["a", "b"], k=1, regularizations=[0.01], refresh=[1, 50])
    >>> table["method"], table["refresh"]
    (['exact', 'dual', 'dual', 'online'], [1, 1, 50, None])
    """
    slots: dict[str, Any] = {
        "k": k,
        "position_weights": position_weights,
        "exposure_weights": exposure_weights,
    }
    many = len(as_lists(scores, (1, 2), **slots)[1].shape) > 1
    if refresh is None:
        refresh = REFRESH if many else 1
    given: Any = refresh if np.iterable(refresh) else [refresh]
    periods = [as_count(each, "refresh") for each in given]
    if periods != [1] and not many:
        raise InputError("refresh needs a stream: pass scores of shape (N, n), with a row a list")
    if solvers is None:
        solvers = () if many else SOLVERS["primal"]
    require_type(solvers, list | tuple, 'solvers must be a list of names, such as ["SCS"]')
    names = [as_choice(name, "each of solvers", SOLVERS["primal"]) for name in solvers]
    gammas = map(as_regularization, as_floats(regularizations, "regularizations").tolist())
    paths = [*dict.fromkeys(_paths(names, [None, *gammas], periods))]
    if many:
        paths.append(Path("online", refresh=None))

    always_compile()  # A process's first calls would otherwise run, and be timed, uncompiled.
    # Solving once first makes bad input raise an error, where it would else fill failed rows.
    options = {"constraints": constraints, "on_infeasible": on_infeasible, **slots}
    exact = (solve_batch if many else solve)(scores, groups, **options)
    longest = np.diff(exact.lists.starts).argmax(0, keepdims=True)
    require_matrix(exact.problem.take(longest), "primal")

    study = Study(exact, _requests(exact) if many else [(scores, groups)], options, bool(names))
    rows = list(map(study.row, paths))
    columns = [name for name in COLUMNS if many or name not in ("refresh", "ratio")]
    return Table({name: [row.get(name) for row in rows] for name in columns})


class Path(NamedTuple):
    """One way to serve the lists, which is one row of the table. No solver means fairlp's own."""

    method: str
    solver: str | None = None
    regularization: float | None = None
    refresh: Any = 1  # or None, where there is no solve

    def server(self, **options: Any) -> Callable[[Any, Any], Solution | Array]:
        """A fresh function from scores and groups to their solution, or to a ranking."""
        if self.method == "online":
            if options.pop("exposure_weights", None) is not None:
                raise InputError("OnlineRanker takes no exposure_weights")
            return OnlineRanker(rng=0, **options).rank
        options |= {"solver": self.solver, "regularization": self.regularization}
        if self.refresh == 1:
            return partial(solve, method=self.method, **options)
        return DualRanker(refresh=self.refresh, rng=0, **options).rank


def _paths(
    solvers: Collection[str], gammas: Sequence[float | None], periods: Sequence[int]
) -> Iterator[Path]:
    """At each γ the primal paths come first, as the others are measured against them."""
    for gamma in gammas:
        yield from (Path("primal", name, gamma) for name in solvers if not gamma or name != "HIGHS")
        if gamma is None:
            yield Path("exact")
            continue
        for name in (None, *(each for each in solvers if each in SOLVERS["dual"])):
            yield from (Path("dual", name, gamma, period) for period in periods)


def _requests(batch: Measured) -> list[tuple[Array, Any]]:
    """The scores and groups of each list's candidates."""
    lists, groups = batch.lists, cast(Groups, batch.problem.groups)
    if batch.layout.kept is not None and any(c.positional for c in batch.problem.constraints):
        raise InputError("compare takes a LinearConstraint only on dense lists without padding")
    segments = (segment(lists.starts, at) for at in range(lists.size))
    return [(lists.scores[own], groups.take(own)) for own in segments]


class Exposure(NamedTuple):
    """A policy of which only the exposure is kept: one figure for each candidate of a stream."""

    values: Array

    def exposure(self, weights: Array, lists: Lists) -> Array:
        return self.values


class Study:
    """Serves the same `requests` on one path after another. `exact` is their optimum."""

    def __init__(
        self, exact: Measured, requests: list[Any], options: dict[str, Any], has_primal: bool
    ) -> None:
        self.requests, self.options, self.has_primal = requests, options, has_primal
        self.primal: dict[float | None, list[Array]] = {}  # by γ, the matrices to measure against
        # Here a quota bounds each list, so it is compared with the mean of the lists, not the sum.
        goals = [
            goal._replace(measures=goal.measures._replace(merit=FIXED))
            if goal.measures.merit == ONCE
            else goal
            for goal in exact.problem.goals
        ]
        self.problem = exact.problem._replace(goals=tuple(goals))
        self.greedy = self.problem.greedy_utility()

    def row(self, path: Path) -> dict[str, object]:
        """One row of the table."""
        row = path._asdict() | {"solver": path.solver or _OWN_SOLVERS[path.method]}
        try:
            _serve(path.server(**self.options), self.requests[0])  # This imports and compiles.
            return row | self._measure(path)
        except (SolverError, InputError) as error:  # A ranker may refuse what `solve` takes.
            return row | {"status": f"failed: {error.__cause__ or error}"}

    def _measure(self, path: Path) -> dict[str, object]:
        lists, server = self.problem.lists, path.server(**self.options)
        v, w = lists.slots.position_weights, lists.slots.exposure_weights
        utility, exposure = np.empty(lists.size), np.zeros(len(lists.scores))
        seconds, statuses, matrices = 0.0, set(), []
        for at, request in enumerate(self.requests):
            start = time.perf_counter()
            served = _serve(server, request)
            seconds += time.perf_counter() - start
            own = segment(lists.starts, at)
            if isinstance(served, Solution):
                utility[at], exposure[own] = served.utility, served.received
                statuses.add(served.status)
                if self.has_primal:
                    matrices.append(served.policy.matrix())
            else:
                utility[at] = lists.scores[own][served] @ v[: len(served)]
                exposure[own][served] = w[: len(served)]
        policy, goals, loss = Exposure(exposure), self.problem.goals, self.greedy - utility
        violations = evaluate.violations(goals, lists, policy, loss, self.greedy, pooled=True)
        return {
            "utility": float(utility.mean()),
            "ratio": worst_ratio(self.problem, policy, pooled=True).item(),
            "violation": float(violations.max(initial=0.0)),
            "distance": self._distance(path, matrices),
            "seconds": seconds / lists.size,
            "status": min(statuses, default="approximate"),  # "closest" comes before "optimal".
        }

    def _distance(self, path: Path, matrices: list[Array]) -> float | None:
        """The greatest difference from the primal's matrices, which may be these."""
        if path.method == "primal":
            self.primal.setdefault(path.regularization, matrices)
        pairs = zip(matrices, self.primal.get(path.regularization, []), strict=False)
        return max((float(abs(ours - primal).max()) for ours, primal in pairs), default=None)


def _serve(server: Callable, request: tuple[Any, Any]) -> Solution | Array:
    """The answer to one request. A solution also draws its ranking, as that is part of its cost."""
    served = server(*request)
    if isinstance(served, Solution):
        served.sample()
    return served
