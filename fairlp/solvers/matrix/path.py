"""The two paths that solve for the matrix P, and the check that every answer must pass."""

from copy import copy
from typing import NamedTuple

import numpy as np

from fairlp.errors import InputError, SolverError
from fairlp.inputs import as_choice, as_number
from fairlp.model import RATIO, evaluate
from fairlp.policy import ClosedForm, Duals, MatrixPolicy, Solution
from fairlp.problem import Problem
from fairlp.solvers.matrix.dual import closed_form, newton, recover
from fairlp.solvers.matrix.primal import solve_primal
from fairlp.solvers.matrix.program import Optimum, Program, as_program, score_scale
from fairlp.solvers.per_query import Answer
from fairlp.solvers.per_query.levelling import is_levelled, rewards

MAX_MATRIX = 2_000_000
REGULARIZATION = 0.01
SOLVERS = {"primal": ("HIGHS", "SCS", "OSQP", "CLARABEL"), "dual": ("OSQP", "SCS")}

# The most that a returned policy may be off by: from Newton's method, and from a general solver.
TIGHT, LOOSE = 1e-9, 1e-6
# The closest policy may be the only one left, and then its multipliers may be too large for
# Newton's method to resolve. It then misses the constraints that it must miss by this much more
# and, failing that too, the closest policy is the exact path's.
ROOM = 1e-7, 1e-5, 1e-3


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

    def solve(self, exact: Solution, answer: Answer) -> Solution:
        """Solve again on this path, under the goals that the exact path found feasible."""
        try:
            # Numbers at the edge of the floats may overflow; the check refuses what comes of that.
            with np.errstate(all="ignore"):
                if self.regularization is None:
                    return self._linear(exact, answer)
                return self._regularised(exact, answer.relaxed, self.regularization)
        except SolverError as error:
            raise SolverError(f'{error}. method="exact" solves this problem.') from error

    def _linear(self, exact: Solution, answer: Answer) -> Solution:
        # An LP's optimum may not be unique. In a fixed order of items, row order cannot pick one.
        problem, scores = answer.settled, exact.problem.lists.scores
        cells = problem.item_classes().codes
        order = np.lexsort((cells, -scores))
        ordered = Problem(
            problem.lists._replace(scores=scores[order]),
            tuple(goal.take(slice(None), order) for goal in problem.goals),
        )
        program = as_program(ordered, score_scale(exact.problem), exact.greedy_utility)
        # Under a cap, every feasible policy is optimal. HiGHS would return any vertex of them,
        # while the other solvers return a blend, which `MatrixPolicy` can even out.
        if is_levelled(problem) and self.solver == "HIGHS":
            program = program._replace(scores=rewards(scores[order]))
        optimum = solve_primal(program, str(self.solver), None)
        matrix = np.empty_like(optimum.matrix)
        matrix[order] = _share_ties(optimum.matrix, scores[order], cells[order])
        matrix = self._cleaned(matrix, problem, exact)
        rescaled, v = program.scale(scores), program.weights[0]
        self._require_optimal(
            rescaled @ matrix @ v, rescaled @ exact.policy.exposure(v, problem.lists)
        )
        # Where ties raised a ratio, the solver's multipliers price those rows, not the user's.
        if problem is not answer.relaxed:
            return self._solution(exact, matrix, exact.duals)
        return self._solution(exact, matrix, _duals(problem, program, optimum, None))

    def _regularised(self, exact: Solution, relaxed: Problem, gamma: float) -> Solution:
        problem = relaxed = relaxed._replace(groups=exact.problem.groups)
        scale = score_scale(problem)
        program = as_program(problem, scale, exact.greedy_utility)
        if self.solver is not None:
            optimum, converged = solve_primal(program, self.solver, gamma), False
        else:
            exposure = np.array([exact.policy.exposure(w, problem.lists) for w in program.weights])
            optimum, converged = newton(program, gamma, exposure)
            for room in ROOM if exact.status == "closest" else ():
                if not converged:
                    problem = _with_room(relaxed, exact, room)
                    program = as_program(problem, scale, exact.greedy_utility)
                    optimum, converged = newton(program, gamma, exposure)
            if exact.status == "closest" and not converged:
                found = copy(exact)
                found.duals = Duals(
                    exact.duals.multipliers, closed_form(problem, program, optimum, gamma)
                )
                return found
        if converged:  # its P is the closed form of its multipliers, so feasible means optimal
            matrix = self._cleaned(optimum.matrix, problem, exact)
        else:
            recovered, bound = recover(program, optimum, gamma)
            from_multipliers = self.method == "dual" and self.solver is not None
            matrix = self._cleaned(
                recovered if from_multipliers else optimum.matrix, problem, exact
            )
            utility = program.scores @ matrix @ program.weights[0]
            self._require_optimal(utility - gamma / 2 * np.vdot(matrix, matrix), bound)
        form = closed_form(problem, program, optimum, gamma)
        return self._solution(exact, matrix, _duals(problem, program, optimum, form))

    def _cleaned(self, matrix: np.ndarray, problem: Problem, exact: Solution) -> np.ndarray:
        """`matrix` without its noise and with columns that sum to 1, if it then meets the rows.

        A small entry may be noise, or all that a group of tiny merit is due: the rows tell which.
        """
        tolerance = TIGHT if self.solver is None else LOOSE
        error = abs(matrix.sum(axis=0) - 1).max()
        if not error <= tolerance:
            raise SolverError(f"{self._name} fills a slot wrongly, by {error:.2g}")
        best, least = matrix, np.inf
        for floor in (tolerance * 1e-4, 0.0, tolerance * 0.1):
            cleaned = matrix * (matrix > floor)
            cleaned /= cleaned.sum(axis=0)
            exposure = cleaned @ problem.lists.slots.exposure_weights
            loss = exact.greedy_utility - _utility(exact, cleaned)
            residuals = evaluate.violations(
                problem.goals, problem.lists, exposure, loss, relative=False
            )
            error = residuals.max(initial=cleaned.sum(axis=1).max() - 1)
            if error < least:
                best, least = cleaned, error
            if least <= TIGHT / 2:
                break
        if least > tolerance:
            raise SolverError(f"{self._name} misses a constraint by {least:.2g}")
        return best

    def _require_optimal(self, value: float, bound: float) -> None:
        """Refuse a rescaled objective that falls short of a `bound` on the optimum."""
        if not bound - value <= LOOSE * max(1.0, abs(value)):
            raise SolverError(f"{self._name} may be short of optimal, by {bound - value:.2g}")

    @property
    def _name(self) -> str:
        return "the answer of " + (self.solver or "Newton's method")

    def _solution(self, exact: Solution, matrix: np.ndarray, duals: Duals) -> Solution:
        utility, lists = _utility(exact, matrix), exact.problem.lists
        return Solution(
            exact.problem,
            exact.layout,
            MatrixPolicy(matrix, lists if is_levelled(exact.problem) else None),
            utility=utility,
            greedy_utility=exact.greedy_utility,
            gap=max(exact.utility + exact.gap - utility, 0.0),
            duals=duals,
            status=exact.status,
            method=self.method,
            attainable_utility=exact.attainable_utility,
        )


def require_matrix(problem: Problem, method: str) -> None:
    """Refuse a problem that no matrix can state, or whose matrix is too large."""
    n, k = len(problem.lists.scores), problem.lists.slots.k
    if problem.rules is not None or problem.lists.slots.stop:
        raise InputError(
            f'method="{method}" solves for a matrix of slot probabilities, which can express '
            'neither rules nor Cascade attention. Use solve with method="exact".'
        )
    for each in problem.constraints:  # the closed form prices the labels of `groups`, and no others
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


def as_regularization(value: float) -> float:
    """A γ that leaves the scores, and the regulariser, some digits."""
    return as_number(value, "regularization", 1e-10, 1e10)


def _with_room(relaxed: Problem, exact: Solution, room: float) -> Problem:
    """`relaxed`, with each of the goals that `exact` misses loosened by `room` of violation."""
    loss = exact.greedy_utility - exact.utility
    missed = evaluate.violations(
        exact.problem.goals, exact.problem.lists, exact.received, loss, relative=False
    )
    found = list(relaxed.goals)
    for at in np.flatnonzero(missed > TIGHT / 4):
        goal = found[at]
        if goal.kind == RATIO:
            found[at] = goal._replace(ratio=goal.ratio * (1 - room))
        else:
            more = room / 2 * evaluate.scale(goal, relaxed.lists).item()
            found[at] = goal._replace(lower=goal.lower - more, upper=goal.upper + more)
    return relaxed._replace(goals=tuple(found))


def _utility(exact: Solution, matrix: np.ndarray) -> float:
    lists = exact.problem.lists
    return float(lists.scores @ matrix @ lists.slots.position_weights)


def _duals(problem: Problem, program: Program, optimum: Optimum, form: ClosedForm | None) -> Duals:
    """The multipliers in the user's units."""
    unit = program.scale.spread * problem.lists.slots.position_weights.max()
    prices = program.measure_prices(optimum.row_prices * unit)
    return Duals(Duals.by_label(problem.goals, prices, problem.constraints).multipliers, form)


def _share_ties(matrix: np.ndarray, scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Average the rows of each run of items that are equal in score and cell."""
    starts = np.flatnonzero(np.append(True, (np.diff(scores) != 0) | (np.diff(cells) != 0)))
    sizes = np.diff(starts, append=len(scores))
    return np.repeat(np.add.reduceat(matrix, starts) / sizes[:, None], sizes, axis=0)
