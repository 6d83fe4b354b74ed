"""Run a case on one backend, and hold what comes back against the oracle."""

from typing import NamedTuple

import numpy as np
import pytest

import fairlp as fl
from tests.contract.backends import watching
from tests.oracles.enumeration import exposures
from tests.oracles.program import RATIOS, Program, rankings_of, ratio_of

# How far the oracle eases a value that it has reached, so that its next program is feasible.
EASE = 1e-10
SOLVERS = {"simplex", "long_step", "column_generation", "pdhg", "primal", "dual"}


class Answer(NamedTuple):
    """What a result says of one program: of all its lists if pooled, and else of one."""

    program: Program
    status: str
    point: np.ndarray  # for the program's rows
    utility: float  # these three are totals over the lists
    greedy_utility: float
    gap: float
    violation: float

    @property
    def closest(self):
        return self.status.startswith("closest")

    def ratio(self, constraint):
        return ratio_of(self.program.measures(constraint)[0], self.point)


def solve(backend, case, max_loss=None, **options):
    """The result of `backend`. With `max_loss`, it is the fairest for the case's last goal."""
    options = {"on_infeasible": "closest"} | backend.options | options
    with watching(backend.name) as ran:
        if max_loss is None:
            result = case.solve(**options)
        else:
            *held, aim = case.goals
            options |= {"max_loss": max_loss, "subject_to": held + case.rules}
            options |= case.attention | case.audience
            result = fl.fairest(case.scores, case.groups, aim, **options)
    _assert_answered(backend, case, result, ran & SOLVERS, max_loss)
    return result


def _assert_answered(backend, case, result, ran, max_loss):
    """No test may pass because another backend stood in for the one that it names."""
    assert backend.name in ran
    if backend.matrix:  # the exact path always runs first, to say what is feasible
        assert result.method == backend.name or result.status == "closest"
    elif backend.name == "long_step" and _needs_a_later_stage(case, result, max_loss):
        assert ran <= {backend.name, "simplex"}
    else:
        assert ran == {backend.name}, ran


def _needs_a_later_stage(case, result, max_loss):
    """Whether ties, a budget or goals that cannot hold, may leave some list to the simplex."""
    for one in case.lists():
        scores = one.scores[np.isfinite(one.scores)]
        if len(set(scores)) < len(scores):
            return True
    return max_loss is not None or np.any(result.status == "closest")


def answers(backend, case, result):
    """The result's answer to each program, once its rankings are shown to give its figures."""
    solutions = [result] if case.scores.ndim == 1 else list(result)
    for one, solution in zip(case.lists(), solutions, strict=True):
        _assert_is_a_policy(backend, one, solution)
    if backend.pooled:
        (status,) = set(result.status)
        return [_answer(case, result, status)]
    pairs = zip(case.lists(), solutions, strict=True)
    return [_answer(one, solution, solution.status) for one, solution in pairs]


def _answer(case, result, status):
    program = Program(case)
    figures = result.utility, result.greedy_utility, result.gap
    totals = (float(case.shown @ np.ravel(x)) for x in figures)
    point = program.point(result.exposure, result.utility)
    return Answer(program, status, point, *totals, np.max(result.violation))


def _assert_is_a_policy(backend, case, solution):
    weights, rankings = solution.decompose()
    rankings = rankings[:, (rankings >= 0).any(axis=0)]
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    if case.rules:
        assert set(map(tuple, rankings)) <= set(map(tuple, rankings_of(case)))
    else:
        assert rankings.shape[1] == min(len(case.v), np.isfinite(case.scores).sum())
        assert rankings.min() >= 0
        assert np.isfinite(case.scores[rankings]).all()
        assert (np.diff(np.sort(rankings)) > 0).all()
    scores, error = np.nan_to_num(case.scores, neginf=0), 1e-6 if backend.matrix else 1e-11
    attention, exposure = (
        weights @ exposures(rankings, scores, each, case.stop) for each in (case.v, case.w)
    )
    np.testing.assert_allclose(solution.exposure, exposure, atol=error, rtol=0)
    assert solution.utility == pytest.approx(scores @ attention, abs=error)


def assert_meets(backend, answer, constraints):
    """The constraints hold, by the oracle's own measures."""
    program, error = answer.program, backend.violation
    for constraint in constraints:
        if isinstance(constraint, RATIOS):
            assert answer.ratio(constraint) >= constraint.ratio - error
            rows = program.cap(constraint)
        elif isinstance(constraint, fl.UtilityFloor):
            assert max(row @ answer.point for row in program.floors(constraint)) <= error
            continue
        else:
            rows = program.rows(constraint)
        assert all(row @ answer.point <= error * program.total @ answer.point for row in rows)


def assert_proven(backend, answer, best, tolerance=None):
    """The gap is a true bound on the `best` utility, and is within the tolerance."""
    noise = 1e-8 * max(abs(answer.greedy_utility), 1)
    assert answer.gap >= 0
    assert best <= answer.utility + answer.gap + noise
    if not answer.status.endswith("stopped"):
        assert answer.gap <= (tolerance or backend.gap) * max(abs(answer.utility), noise) + noise


def assert_optimal(backend, answer):
    """The status is true and, if that is "optimal", so is the rest. Returns the best utility."""
    program = answer.program
    best = program.best_utility(program.rows(*program.case.goals))
    assert answer.closest == (best is None)
    assert answer.greedy_utility == pytest.approx(program.greedy_utility(), abs=1e-8)
    if best is not None:
        assert answer.status == "optimal"
        assert answer.violation <= backend.violation
        assert_meets(backend, answer, program.case.goals)
        assert_proven(backend, answer, best)
    return best
