"""`compare`: one problem on every path and solver, side by side."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.solve import solve
from fairlp.errors import SolverError
from fairlp.inputs import Weights, as_choice, as_floats, require_type
from fairlp.model import Constraints
from fairlp.policy import Solution, Table
from fairlp.solvers.matrix.path import SOLVERS, MatrixPath, as_regularization, require_matrix

COLUMNS = (
    "method",
    "solver",
    "regularization",
    "utility",
    "violation",
    "distance",
    "seconds",
    "status",
)


def compare(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    regularizations: ArrayLike = (1.0, 0.1, 0.01, 0.001, 0.0001),
    solvers: Sequence[str] = ("HIGHS", "CLARABEL", "SCS", "OSQP"),
    on_infeasible: str = "raise",
) -> Table:
    """Solve one list on every path, with each solver and each γ.

    Parameters
    ----------
    scores, groups, constraints, k, position_weights, exposure_weights, on_infeasible
        As for `solve`, and so are the errors, except that a solver's failure is only a row.
    regularizations
        The values of γ. The linear program, which has none, always comes first.
    solvers
        The general solvers to run beside fairlp's own simplex and Newton's method. HiGHS runs on
        the linear program only.

    Returns
    -------
    Table
        A row for each ``method``, ``solver`` and ``regularization``. ``utility`` and
        ``violation`` are the solution's. ``distance`` is the greatest difference between its
        matrix and that of the first primal solver that succeeded at the same γ; without γ it can be
        large, as many matrices can give the optimal exposure. ``seconds`` is the time of one warm
        `solve`. ``status`` is the solution's, or ``"failed: "`` and the reason.

    Examples
    --------
    >>> import fairlp as fl
    >>> table = fl.compare([0.9, 0.5], ["a", "b"], k=1, regularizations=[0.01], solvers=["SCS"])
    >>> table["solver"]
    ['SCS', 'simplex', 'SCS', 'Newton', 'SCS']
    >>> max(table["distance"]) < 1e-6
    True
    """
    require_type(solvers, list | tuple, 'solvers must be a list of names, such as ["SCS"]')
    names = dict.fromkeys(as_choice(name, "each of solvers", SOLVERS["primal"]) for name in solvers)
    gammas = [as_regularization(g) for g in as_floats(regularizations, "regularizations").tolist()]
    run = partial(
        solve, scores, groups, constraints, k=k, position_weights=position_weights,
        exposure_weights=exposure_weights, on_infeasible=on_infeasible,
    )  # fmt: skip
    require_matrix(run().problem, "primal")  # bad input is an error, and not a row

    rows = []
    for gamma in dict.fromkeys([None, *gammas]):
        primal = None  # the matrix that the others are measured against
        for path in _paths(names, gamma):
            row, matrix = _measure(run, path)
            if primal is None and path.method == "primal":
                primal = matrix
            if primal is not None and matrix is not None:
                row["distance"] = float(abs(matrix - primal).max())
            rows.append(row)
    return Table({name: [row.get(name) for row in rows] for name in COLUMNS})


def _paths(solvers: Collection[str], gamma: float | None) -> Iterator[MatrixPath]:
    """The primal paths come first, as the others are measured against them."""
    for name in solvers:
        if gamma is None or name != "HIGHS":
            yield MatrixPath("primal", name, gamma)
    yield MatrixPath("exact" if gamma is None else "dual", None, gamma)
    for name in solvers:
        if gamma is not None and name in SOLVERS["dual"]:
            yield MatrixPath("dual", name, gamma)


def _measure(
    run: Callable[..., Solution], path: MatrixPath
) -> tuple[dict[str, object], np.ndarray | None]:
    """One row of the table, and the matrix unless the solver failed."""
    row = path._asdict()
    row["solver"] = path.solver or ("Newton" if path.regularization else "simplex")
    with suppress(SolverError):  # this pays for imports and compilation
        solve([1.0], [0], method=path.method, solver=path.solver)
    start = time.perf_counter()
    try:
        solution = run(**path._asdict())
    except SolverError as error:
        row["status"] = f"failed: {error.__cause__ or error}"
        return row, None
    finally:
        row["seconds"] = time.perf_counter() - start
    row.update(utility=solution.utility, violation=solution.violation, status=solution.status)
    return row, solution.matrix
