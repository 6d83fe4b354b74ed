"""`solve`: one list, on any path."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fairlp.api.prepared import DEFAULT_CALL, prepare, state_problem
from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import Cascade, Groups, Layout, Weights, as_choice, as_lists
from fairlp.model import Constraint, Constraints, as_constraints
from fairlp.policy import ADVICE, Solution, explain
from fairlp.problem import Problem
from fairlp.solvers.matrix.path import MatrixPath, require_matrix
from fairlp.solvers.per_query import QueryAnswer, solve_exact
from fairlp.solvers.per_query.levelling import level_down


def solve(
    scores: ArrayLike,
    groups: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    items: ArrayLike | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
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
        The items' scores u, shape (n,). An item is no candidate, and is never shown or counted,
        if its score is ``-inf``, masked, or the lowest number of its floating-point type.
    groups
        For each item a label, a list or set of labels, or a mapping of label to weight; or a
        `Membership`. Or else a mapping of attribute name to any of these.
    constraints
        One constraint or rule, or a list in order of priority. The default is
        `DemographicParity()`.
    k
        The number of slots: by default as many as there are weights, else n.
    items
        Each score's id in a catalogue, or -1 for no candidate. `groups` then describes the
        catalogue, by its pandas index or else by position, and rankings hold these ids.
    position_weights
        The slots' weights v, or a name from `position_weights`. The default is ``1/log2(1 + j)``.
    exposure_weights
        The weights w, if exposure is counted differently from utility.
    attention
        A `Cascade`, in place of both kinds of weights.
    method
        ``"exact"`` is the compiled simplex, ``"primal"`` the matrix program in cvxpy, and
        ``"dual"`` Newton's method on the multipliers of the regularised program.
    solver
        For ``"primal"``: ``"HIGHS"``, ``"SCS"``, ``"OSQP"`` or ``"CLARABEL"``. For ``"dual"``:
        ``"OSQP"`` or ``"SCS"``, to take the multipliers from that solver.
    regularization
        The γ in ``u'Pv − (γ/2)‖P‖²``, on rescaled scores. The dual's default is 0.01.
    on_infeasible
        ``"raise"``, or ``"closest"`` to honour the rules and then the constraints in order, miss
        each as narrowly as those before it allow, and then maximise utility.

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
    is_default, constraints = constraints is None, as_constraints(constraints)
    call = method == "exact" and (DEFAULT_CALL if is_default else prepare(constraints))
    if call and call.takes_arrays and items is exposure_weights is attention is None:
        solution = call.solve_arrays(scores, groups, constraints, k, position_weights)
        if solution:
            return solution
    lists, layout = as_lists(
        scores, 1, k, position_weights, exposure_weights, "scores", attention, items
    )
    groups = Groups(groups, layout, scores)
    if call and (solution := call.solve(lists, groups, constraints)):
        return solution
    problem = state_problem(lists, groups, constraints)
    if method != "exact":
        path = MatrixPath.checked(method, solver, regularization)
        require_matrix(problem, method)

    answer = solve_exact(problem)
    solution = as_solution(problem, layout, answer)
    for constraint in constraints:
        cap = constraint.cap(solution.attainable_utility)
        if cap < solution.utility:
            solution, answer = _level_down(solution, answer, constraint, cap)
    accept(solution, on_infeasible)
    return solution if method == "exact" else path.solve(solution, answer)


def as_solution(problem: Problem, layout: Layout, answer: QueryAnswer) -> Solution:
    """The exact answer for a problem of one list."""
    broken = problem.rules is not None and problem.rules.broken[0]
    status = "closest" if answer.closest[0] or broken else "optimal"
    figures = answer.utility.item(), answer.greedy_utility.item(), answer.gap.item()
    return Solution(problem, layout, answer.policy, *figures, answer.duals, status)


def accept(solution: Solution, on_infeasible: str) -> Solution:
    """`solution`, unless it is only the closest and the caller did not ask for that."""
    if solution.status == "closest" and on_infeasible == "raise":
        why = explain(solution.problem, solution.policy, solution.utility, solution.greedy_utility)
        raise InfeasibleError(f"{why} {ADVICE}", solution)
    return solution


def _level_down(
    best: Solution, answer: QueryAnswer, owner: Constraint, cap: float
) -> tuple[Solution, QueryAnswer]:
    """`best` under a `cap` on utility, with its own status."""
    problem, capped = best.problem, level_down(answer, owner, cap)
    # Goals that could only just be met may leave the second program less room than the first.
    if capped.utility[0] < cap - 1e-7 * abs(best.greedy_utility):
        return best, answer
    stated = problem._replace(goals=(*problem.goals, capped.relaxed.goals[-1]))
    solution = as_solution(stated, best.layout, capped)
    solution.status, solution.attainable_utility = best.status, best.attainable_utility
    return solution, capped
