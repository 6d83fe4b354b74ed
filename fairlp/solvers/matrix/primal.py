"""The primal path: the program in P, written in cvxpy and handed to a general solver."""

import numpy as np

from fairlp.errors import SolverError, require
from fairlp.locks import Lock
from fairlp.solvers.matrix.program import UTILITY, MatrixOptimum, MatrixProgram

# Far tighter than the solvers' defaults, which leave errors of 1e-5 in the constraints.
SETTINGS: dict[str, dict[str, float]] = {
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


def solve_primal(program: MatrixProgram, solver: str, gamma: float | None) -> MatrixOptimum:
    """The point at which `solver` stops, with its multipliers."""
    cp = require("cvxpy")
    gain = np.outer(program.scores, program.weights[UTILITY])
    rows, levels = program.rows, program.levels()
    # Only inequalities get a slack, as one that is fixed at 0 would defeat OSQP's polishing.
    slacks = np.eye(len(rows))[~rows["equal"]]
    # Every term is written on the entries of P: cvxpy takes n² or n·k² memory for A @ p @ w.
    with _LOCK:
        p = cp.Variable(gain.shape, nonneg=True)
        t, slack = cp.Variable(len(levels)), cp.Variable(len(slacks), nonneg=True)
        objective = cp.sum(cp.multiply(gain, p))
        if gamma is not None:
            objective -= gamma / 2 * cp.sum_squares(p)
        totals = program.coefficients() @ cp.vec(p, order="C") + t @ levels + slack @ slacks
        met = totals == rows["bound"]
        problem = cp.Problem(cp.Maximize(objective), [met, cp.sum(p, axis=1) <= 1])
        # These are the steps of `problem.solve`, without its warnings: `path` judges the answer.
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
            raw = chain.solve_via_data(problem, data, solver_opts=dict(SETTINGS[solver]))
            solution = chain.invert(raw, inverse)
        except (cp.SolverError, ValueError) as error:
            raise SolverError(f"{solver} failed: {error}") from error
        if solution.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise SolverError(f"{solver} stopped with the status {solution.status!r}")
        problem.unpack(solution)
    return MatrixOptimum(p.value, met.dual_value)
