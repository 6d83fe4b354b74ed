"""`solve`: one list, on any path."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InfeasibleError, InputError
from fairlp.model.attention import Weights
from fairlp.model.constraints import Constraints, UtilityLimit, as_constraints
from fairlp.model.groups import Groups
from fairlp.model.inputs import as_choice
from fairlp.model.lists import as_lists
from fairlp.model.problem import Problem, compile_problem
from fairlp.model.rows import loss_rows
from fairlp.results.shortfall import ADVICE, describe
from fairlp.results.solution import Solution
from fairlp.solvers.exact.stages import NEGLIGIBLE, Answer, solve_exact


def solve(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    method: str = "exact",
    solver: str | None = None,
    regularization: float | None = None,
    on_infeasible: str = "raise",
) -> Solution:
    """Find the most useful ranking policy that meets the constraints.

    With ``P[i, j]`` the probability of item i in slot j, this maximises the utility ``u'Pv``
    under linear constraints on the exposure ``e = Pw`` (Singh and Joachims, 2018).

    Parameters
    ----------
    scores
        The candidates' scores u, shape (n,).
    groups
        One label an item, or a mapping of attribute name to such labels.
    constraints
        One constraint or a list, in order of priority. The default is `DemographicParity()`.
    k
        The number of slots: by default as many as there are weights, else n.
    position_weights
        The slots' weights v, or a name from `position_weights`. The default is ``1/log2(1 + j)``.
    exposure_weights
        The weights w, if exposure is counted differently from utility.
    method
        ``"exact"`` is the compiled simplex, ``"primal"`` the matrix program in cvxpy, and
        ``"dual"`` Newton's method on the multipliers of the regularised program.
    solver
        For ``"primal"``: ``"HIGHS"``, ``"SCS"``, ``"OSQP"`` or ``"CLARABEL"``. For ``"dual"``:
        ``"OSQP"`` or ``"SCS"``, to take the multipliers from that solver.
    regularization
        The γ in ``u'Pv − (γ/2)‖P‖²``, on rescaled scores. The dual's default is 0.01.
    on_infeasible
        ``"raise"``, or ``"closest"`` to honour the constraints in order, miss each as narrowly
        as those before it allow, and then maximise utility.

    Raises
    ------
    InputError
        An argument is malformed or ambiguous.
    InfeasibleError
        No policy meets the constraints. The message says how near one can get.
    SolverError
        The solver's answer failed fairlp's own check.

    Examples
    --------
    >>> import fairlp as fl
    >>> solution = fl.solve([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"], k=2)
    >>> solution.exposure.round(3)
    array([0.815, 0.   , 0.815, 0.   ])
    >>> solution.sample(rng=0).shape
    (2,)
    """
    as_choice(method, "method", ("exact", "primal", "dual"))
    as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
    if method == "exact" and (solver is not None or regularization is not None):
        raise InputError('solver and regularization need method="primal" or method="dual"')
    constraints = as_constraints(constraints)
    lists, shape = as_lists(scores, 1, k, position_weights, exposure_weights)
    if method != "exact":
        from fairlp.solvers.matrix.path import MatrixPath

        path = MatrixPath.checked(lists, method, solver, regularization)
    problem = compile_problem(lists, Groups(groups, shape, scores), constraints)

    answer = solve_exact(problem)
    solution = as_solution(problem, answer)
    for constraint in constraints:
        if isinstance(constraint, UtilityLimit):
            solution, answer = _level_down(solution, answer, constraint)
    if on_infeasible == "raise" and solution.status == "closest":
        raise InfeasibleError(f"{explain(solution)} {ADVICE}", solution)
    return solution if method == "exact" else path.solve(solution, answer)


def as_solution(problem: Problem, answer: Answer, attainable: float | None = None) -> Solution:
    """The exact answer for a problem of one list."""
    vertex = answer.vertex
    greedy = vertex.greedy_utility.item()
    return Solution(
        problem,
        vertex.policy,
        utility=greedy - vertex.loss.item(),
        greedy_utility=greedy,
        gap=vertex.gap.item(),
        duals=vertex.multipliers[0],
        status="closest" if answer.closest.item() else "optimal",
        attainable_utility=attainable,
    )


def explain(closest: Solution) -> str:
    """Say how the closest policy misses the first constraint that it misses."""
    problem, loss = closest.problem, closest.greedy_utility - closest.utility
    at = int(np.argmax(problem.violations(closest.exposure, loss)[:, 0] > NEGLIGIBLE / 2))
    rows = problem.rows[at]
    measures = rows.measures(problem.lists, closest.exposure)[0]
    return f"{'After the constraints before it, ' if at else ''}{describe(rows, measures)}"


def _level_down(solution: Solution, answer: Answer, limit: UtilityLimit) -> tuple[Solution, Answer]:
    """Solve again under a cap on utility, which yields to every other constraint."""
    cap = limit.cap(solution.attainable_utility)
    if cap >= solution.utility:
        return solution, answer
    problem = solution.problem
    rows = loss_rows(limit, problem.lists, solution.greedy_utility - cap, np.inf)
    capped = solve_exact(answer.relaxed._replace(rows=(*answer.relaxed.rows, rows)))
    capped = capped._replace(closest=answer.closest)
    stated = problem._replace(rows=(*problem.rows, capped.relaxed.rows[-1]))
    return as_solution(stated, capped, solution.attainable_utility), capped
