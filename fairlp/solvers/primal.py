"""The primal path: the program in P, written in cvxpy and handed to a general solver."""

import threading
from typing import Any

import numpy as np

from fairlp.errors import SolverError
from fairlp.solvers.program import Optimum, Program

# Far tighter than the solvers' defaults, which leave errors of 1e-5 in the constraints.
SETTINGS: dict[str, dict[str, Any]] = {
    "HIGHS": {
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
        "small_matrix_value": 1e-12,
        "qp_regularization_value": 1e-12,
        "qp_iteration_limit": 10_000,  # its active-set method can cycle
    },
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 100_000},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True},
    "CLARABEL": {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
}

# cvxpy numbers its variables from one counter, and SCS and OSQP swap the process's signal handler.
_LOCK = threading.Lock()


def solve_primal(program: Program, solver: str, regularization: float | None) -> Optimum:
    """What `solver` says is optimal, with its multipliers."""
    import cvxpy as cp

    n, (v, w), (lower, upper) = len(program.scores), program.weights, program.bounds
    square = n == len(v)
    equal = lower == upper
    sides = equal, ~equal & (upper < np.inf), ~equal & (lower > -np.inf)
    with _LOCK:
        p = cp.Variable((n, len(v)), nonneg=True)
        objective = program.scores @ p @ v
        if regularization is not None:
            objective -= regularization / 2 * cp.sum_squares(p)
        slots = cp.sum(p, axis=0) == 1
        items = cp.sum(p, axis=1) == 1 if square else cp.sum(p, axis=1) <= 1
        rows = (
            program.coefficients(0) @ (p @ v) + program.coefficients(1) @ (p @ w)
            if len(lower)
            else None
        )
        if len(program.levels) and len(lower):
            rows += program.levels.T @ cp.Variable(len(program.levels))
        fair = {}
        if equal.any():
            fair[0] = rows[equal] == upper[equal]
        if sides[1].any():
            fair[1] = rows[sides[1]] <= upper[sides[1]]
        if sides[2].any():
            fair[2] = rows[sides[2]] >= lower[sides[2]]
        run(cp.Problem(cp.Maximize(objective), [slots, items, *fair.values()]), solver)

    row_prices = np.zeros(len(lower))
    for side, constraint in fair.items():
        row_prices[sides[side]] += constraint.dual_value * (-1 if side == 2 else 1)
    # With k = n, a constant can move between η and the items' multipliers; Π needs those ≥ 0.
    shift = items.dual_value.min() if square else 0.0
    return Optimum(p.value, row_prices, slots.dual_value + shift)


def run(problem: Any, solver: str) -> None:
    """``problem.solve``, in steps, so that an unfinished solve is an error and never a warning."""
    import cvxpy as cp

    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
        raw = chain.solve_via_data(problem, data, solver_opts=dict(SETTINGS[solver]))
        solution = chain.invert(raw, inverse)
    except (cp.SolverError, ValueError) as error:
        raise SolverError(f"{solver} failed: {error}") from error
    # An answer short of our settings may still pass fairlp's own check, which has the last word.
    if solution.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"{solver} stopped with the status {solution.status!r}")
    problem.unpack(solution)
