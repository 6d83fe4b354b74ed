"""The primal path: the program in P, written in cvxpy and handed to a general solver."""

import operator
from typing import Any

import numpy as np

from fairlp.errors import SolverError, require
from fairlp.locks import Lock
from fairlp.solvers.matrix.program import Optimum, Program

# Far tighter than the solvers' defaults, which leave errors of 1e-5 in the constraints.
SETTINGS: dict[str, dict[str, Any]] = {
    "HIGHS": {
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
        "small_matrix_value": 1e-12,
        "qp_regularization_value": 1e-12,
        "qp_iteration_limit": 10_000,  # it has no limit otherwise, and may not finish
    },
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 100_000},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True},
    "CLARABEL": {"tol_gap_abs": 1e-15, "tol_gap_rel": 1e-15, "tol_feas": 1e-12},
}

# cvxpy and its solvers keep state for the whole process, such as the handler of Ctrl-C.
_LOCK = Lock()


def solve_primal(program: Program, solver: str, regularization: float | None) -> Optimum:
    """The point at which `solver` stops, with its multipliers."""
    cp = require("cvxpy")
    n, v = len(program.scores), program.weights[0]
    # Every term is written on the entries of P: cvxpy takes n² or n·k² memory for A @ p @ w.
    with _LOCK:
        p = cp.Variable((n, len(v)), nonneg=True)
        objective = cp.sum(cp.multiply(np.outer(program.scores, v), p))
        if regularization is not None:
            objective -= regularization / 2 * cp.sum_squares(p)
        slots = cp.sum(p, axis=0) == 1
        items = cp.sum(p, axis=1) == 1 if n == len(v) else cp.sum(p, axis=1) <= 1
        fair = _fairness(program, p)
        _run(cp.Problem(cp.Maximize(objective), [slots, items, *(c for c, *_ in fair)]), solver)

    row_prices = np.zeros(len(program.units))
    for constraint, which, sign in fair:
        row_prices[which] += sign * constraint.dual_value
    # With k = n, a constant can move between η and the items' multipliers; Π needs those ≥ 0.
    shift = items.dual_value.min() if n == len(v) else 0.0
    return Optimum(p.value, row_prices, slots.dual_value + shift)


def _fairness(program: Program, p: Any) -> list[tuple[Any, np.ndarray, int]]:
    """cvxpy's constraints, each with the rows that it bounds and the sign of its multipliers."""
    cp = require("cvxpy")
    if not np.isfinite(program.bounds).any():
        return []
    rows = program.coefficients() @ cp.vec(p, order="C")
    if len(program.levels):
        rows += program.levels.T @ cp.Variable(len(program.levels))
    lower, upper = program.bounds
    sides = (
        (operator.eq, upper, lower == upper, 1),
        (operator.le, upper, (lower < upper) & (upper < np.inf), 1),
        (operator.ge, lower, (lower < upper) & (lower > -np.inf), -1),
    )
    return [
        (holds(rows[which], bound[which]), which, sign)
        for holds, bound, which, sign in sides
        if which.any()
    ]


def _run(problem: Any, solver: str) -> None:
    """``problem.solve`` in its steps, which do not warn: fairlp's own check judges the answer."""
    cp = require("cvxpy")
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
        raw = chain.solve_via_data(problem, data, solver_opts=dict(SETTINGS[solver]))
        solution = chain.invert(raw, inverse)
    except (cp.SolverError, ValueError) as error:
        raise SolverError(f"{solver} failed: {error}") from error
    if solution.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"{solver} stopped with the status {solution.status!r}")
    problem.unpack(solution)
