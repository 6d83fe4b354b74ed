"""Every backend finds the most useful policy that meets the constraints, and proves it."""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import (
    COLUMN_GENERATION,
    DUAL,
    PDHG,
    cases,
    on_backends,
    on_variants,
)
from tests.contract.checks import answers, assert_meets, assert_optimal, assert_proven, solve
from tests.oracles.program import Case


@on_variants()
def test_the_policy_is_feasible_and_within_its_gap_of_the_optimum(backend, variant):
    binding = 0
    for case in cases(backend, variant, "mixed"):
        for answer in answers(backend, case, solve(backend, case)):
            best = assert_optimal(backend, answer)
            binding += best is not None and best < answer.greedy_utility - 1e-6
    assert binding


@on_backends()
def test_the_job_seekers_of_singh_and_joachims(backend):
    scores, v = np.array([[0.82, 0.81, 0.80, 0.79, 0.78, 0.77]]), 1 / np.log(np.arange(2, 8))
    utilities = {
        fl.DemographicParity: 3.803072,
        fl.DisparateTreatment: 3.804421,
        fl.DisparateImpact: 3.803111,
    }
    for kind, utility in utilities.items():
        case = Case(scores, {"sex": np.array([list("mmmfff")])}, [kind(on="sex")], v, v)
        result = solve(backend, case if backend.pooled else case.take(0))
        assert result.greedy_utility == pytest.approx(3.819264, abs=1e-6)
        assert result.utility - 1e-6 <= utility <= result.utility + result.gap + 1e-6
        assert result.gap <= min(backend.gap * utility, 1e-3)


@on_backends([COLUMN_GENERATION, PDHG])
@pytest.mark.parametrize("tolerance", [1e-1, 1e-8])
def test_a_pooled_gap_is_a_true_bound_within_any_tolerance(backend, tolerance):
    for case in cases(backend, "plain", "objective", seeds=4):
        (answer,) = answers(backend, case, solve(backend, case, tolerance=tolerance))
        best = answer.program.best_utility(answer.program.rows(*case.goals))
        assert answer.closest == (best is None)
        if best is not None:
            assert answer.status == "optimal"
            assert_meets(backend, answer, case.goals)
            assert_proven(backend, answer, best, tolerance)


@pytest.mark.parametrize("gamma", [1, 1e-2, 1e-5])
def test_the_gap_of_the_dual_path_shrinks_with_its_regularization(gamma):
    for case in cases(DUAL, "plain", "mixed", seeds=4):
        (answer,) = answers(DUAL, case, solve(DUAL, case, regularization=gamma))
        if assert_optimal(DUAL, answer) is not None:
            # The regulariser is at most γk/2, on scores and weights that are rescaled to 1.
            assert answer.gap <= gamma * len(case.v) / 2 * np.ptp(case.scores) * case.v.max()
