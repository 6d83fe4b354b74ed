"""The two paths that solve for the matrix P, and the check that every answer must pass."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.errors import InputError, SolverError
from fairlp.inputs import as_choice, starts_of
from fairlp.model import Quota, evaluate
from fairlp.policy import Duals, MatrixPolicy, Solution
from fairlp.policy.closed_form import as_regularization, rescale
from fairlp.problem import Problem
from fairlp.solvers.matrix.newton import LinearOptimum, newton
from fairlp.solvers.matrix.primal import solve_primal
from fairlp.solvers.matrix.program import UTILITY, as_program
from fairlp.solvers.per_query import QueryAnswer
from fairlp.solvers.per_query.levelling import is_levelled, rewards

MAX_MATRIX = 2_000_000
REGULARIZATION = 0.01
SOLVERS = {"primal": ("HIGHS", "CLARABEL", "SCS", "OSQP"), "dual": ("OSQP", "SCS")}

# The most that a returned policy may be off by: from Newton's method, and from a general solver.
TIGHT, LOOSE = 1e-9, 1e-6


class MatrixPath(NamedTuple):
    """A method and its checked options. Without a solver, it is Newton's method."""

    method: str
    solver: str | None
    regularization: float | None

    @classmethod
    def checked(cls, method: str, solver: str | None, regularization: float | None) -> "MatrixPath":
        """Refuse bad options, and fill in the defaults."""
        if regularization is not None:
            regularization = as_regularization(regularization)
        elif method == "dual":
            regularization = REGULARIZATION
        if solver is not None:
            as_choice(solver, f'solver, for method="{method}",', SOLVERS[method])
        elif method == "primal":
            solver = "HIGHS" if regularization is None else "CLARABEL"
        return cls(method, solver, regularization)

    def solve(self, exact: Solution, answer: QueryAnswer) -> Solution:
        """Solve again on this path, under the goals that the exact path found feasible."""
        try:
            # Numbers at the edge of the floats may overflow; the check refuses what comes of that.
            with np.errstate(all="ignore"):
                if self.regularization is None:
                    solution = self._linear(exact, answer)
                else:
                    solution = self._regularised(exact, answer, self.regularization)
        except SolverError as error:
            raise SolverError(f'{error}. method="exact" solves this problem.') from error
        solution.attainable_utility = exact.attainable_utility
        return solution

    def _linear(self, exact: Solution, answer: QueryAnswer) -> Solution:
        # An LP may have many optima. So that the order of the input cannot pick one, the solver
        # gets the items sorted, and those that are equal in score and class then share their rows.
        problem, scores = answer.settled, exact.problem.lists.scores
        keys = np.transpose([-scores, problem.item_classes().codes])
        _, tie, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        order = np.argsort(tie)
        ordered = Problem(
            problem.lists._replace(scores=scores[order]),
            tuple(goal.take(slice(None), order) for goal in problem.goals),
        )
        program = as_program(ordered, exact)
        # Under a cap, every feasible policy is optimal. HiGHS would return any vertex of them,
        # while the other solvers return a blend, which `MatrixPolicy` can even out.
        if is_levelled(problem) and self.solver == "HIGHS":
            program = program._replace(scores=rewards(scores[order]))
        optimum = solve_primal(program, str(self.solver), None)
        shared = np.add.reduceat(optimum.matrix, starts_of(sizes)[:-1]) / sizes[:, None]
        # Where ties raised a ratio, the solver's multipliers price those rows, not the caller's.
        duals = (
            program.duals(problem, optimum.prices, None)
            if problem is answer.relaxed
            else exact.duals
        )
        solution = self._checked_solution(shared[tie], duals, problem, exact)
        rescaled, v = rescale(scores, *program.scale), program.weights[UTILITY]
        self._require_optimal(*(rescaled @ each.policy.exposure(v) for each in (solution, exact)))
        return solution

    def _regularised(self, exact: Solution, answer: QueryAnswer, gamma: float) -> Solution:
        problem = answer.relaxed
        program = as_program(problem, exact)
        if self.solver is None:
            exposure = np.array([*map(exact.policy.exposure, program.weights)])
            multipliers = answer.multipliers[0] / program.unit
            linear = LinearOptimum(exposure, multipliers, problem.lists.slots.order)
            optimum, converged = newton(program, gamma, linear)
        else:
            optimum, converged = solve_primal(program, self.solver, gamma), False
        duals = partial(program.duals, problem, optimum.prices, gamma)
        if converged:
            # Its P is the closed form of its multipliers, so it is optimal if it is feasible. If it
            # fails that check, it is treated below like a search that did not converge.
            with suppress(SolverError):
                return self._checked_solution(optimum.matrix, duals, problem, exact)
        if self.solver is None and exact.status == "closest":
            # The closest policy may be the only one left, with multipliers too large to resolve.
            return replace(exact, _duals=Duals(exact.duals.multipliers, duals().closed_form))
        matrix, bound = program.lagrangian(optimum.prices, gamma)
        if self.method == "primal":  # the dual path reads P off the multipliers
            matrix = optimum.matrix
        solution = self._checked_solution(matrix, duals, problem, exact)
        utility = program.scores @ matrix @ program.weights[UTILITY]
        self._require_optimal(utility - gamma / 2 * np.vdot(matrix, matrix), bound)
        return solution

    def _checked_solution(
        self, matrix: Array, duals: Duals | Callable[[], Duals], problem: Problem, exact: Solution
    ) -> Solution:
        """`matrix` without its noise and with columns that sum to 1, if it then meets the goals."""
        tolerance, lists = TIGHT if self.solver is None else LOOSE, problem.lists
        error = abs(matrix.sum(axis=0) - 1).max()
        if not error <= tolerance:
            raise SolverError(f"{self._name} fills a slot wrongly, by {error:.2g}")
        # A small entry may be noise, or all that a group of tiny merit is due; the goals tell.
        for noise in (1e-4, 0.1, 0.0):
            cleaned = matrix * (matrix > noise * tolerance)
            cleaned /= cleaned.sum(axis=0)
            utility = float(lists.scores @ cleaned @ lists.slots.position_weights)
            policy = MatrixPolicy(cleaned, lists if is_levelled(problem) else None)
            loss = exact.greedy_utility - utility
            violations = evaluate.violations(
                problem.goals, lists, policy, loss, exact.greedy_utility, relative=False
            )
            error = violations.max(initial=cleaned.sum(axis=1).max() - 1)
            if error <= tolerance:
                return replace(
                    exact,
                    policy=policy,
                    utility=utility,
                    gap=max(exact.utility + exact.gap - utility, 0.0),
                    _duals=duals,
                    method=self.method,
                )
        raise SolverError(f"{self._name} misses a constraint by {error:.2g}")

    def _require_optimal(self, value: float, bound: float) -> None:
        """Refuse a rescaled objective that falls short of a `bound` on the optimum."""
        if not bound - value <= LOOSE * max(1.0, abs(value)):
            raise SolverError(f"{self._name} may be short of optimal, by {bound - value:.2g}")

    @property
    def _name(self) -> str:
        return "the answer of " + (self.solver or "Newton's method")


def require_matrix(problem: Problem, method: str) -> None:
    """Refuse a problem that no matrix can state, or whose matrix is too large."""
    n, k = len(problem.lists.scores), problem.lists.slots.k
    if problem.rules is not None or problem.lists.slots.stop:
        raise InputError(
            f'method="{method}" solves for a matrix of slot probabilities, which can express '
            'neither rules nor Cascade attention. Use solve with method="exact".'
        )
    # The closed form prices the exposure of the labels of `groups`, and nothing else.
    for each in problem.constraints:
        if isinstance(each, Quota) and (each.unit == "impressions" or each.value is not None):
            raise InputError(
                f"the {method} method takes no quota of impressions or with a value, such as "
                f'{each!r}. Use solve with method="exact".'
            )
        if hasattr(each, "measures") and not each.measures.__module__.startswith("fairlp."):
            raise InputError(
                f'{type(each).__name__} has its own `measures`, which method="{method}" cannot '
                'honour. Use solve with method="exact".'
            )
    if n * k > MAX_MATRIX:
        raise InputError(
            f'method="{method}" builds an n-by-k matrix: {n:,} × {k:,} is past the limit of '
            f'{MAX_MATRIX:,} entries. Use solve with method="exact", which builds none.'
        )
