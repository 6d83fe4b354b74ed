"""`fairest` meets `subject_to`, then the budget, then raises the ratio, and then the utility."""

from itertools import cycle

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import GENERAL, cases, on_backends, on_variants
from tests.contract.checks import EASE, answers, assert_meets, assert_proven, solve
from tests.oracles.program import Case


@on_variants(GENERAL)
def test_the_ratio_is_the_highest_that_the_budget_buys(backend, variant):
    spent = 0
    budgets = cycle([0.01, 1, 0.002, 0, 0.05])
    for case, max_loss in zip(cases(backend, variant, "objective"), budgets, strict=False):
        *subject_to, aim = case.goals
        for answer in answers(backend, case, solve(backend, case, max_loss)):
            program = answer.program
            held = program.rows(*subject_to) + program.cap(aim)
            least, cheapest = (1 - max_loss) * program.greedy_utility(), program.best_utility(held)
            assert answer.closest == (cheapest is None or cheapest < least - 1e-9)
            if answer.closest:
                continue
            assert_meets(backend, answer, subject_to)
            assert answer.utility >= least - 1e-9 * answer.greedy_utility
            measures = program.measures(aim)[0]
            within = (least - EASE) * program.one - program.utility
            due = min(program.highest_ratio(measures, [*held, within]), aim.ratio)
            assert answer.ratio(aim) >= due - backend.ratio
            reached = program.at_ratio(measures, min(answer.ratio(aim), due) - EASE)
            assert_proven(backend, answer, program.best_utility(held + reached))
            spent += answer.utility < answer.greedy_utility - 1e-6
    assert spent


def two_items(*constraints):
    v = np.ones(1)
    return Case(np.array([[1, 0.5]] * 2), {"g": np.array([["a", "b"]] * 2)}, constraints, v, v)


@on_backends(GENERAL)
def test_nothing_is_spent_past_the_ratio_asked_for(backend):
    result = solve(backend, two_items(fl.DemographicParity(0.25, on="g")), max_loss=0.5)
    np.testing.assert_allclose(result.exposure, [[0.8, 0.2]] * 2, atol=2 * backend.gap)


@on_backends(GENERAL)
def test_subject_to_comes_before_the_budget(backend):
    case = two_items(fl.ExposureShare({"b": (0.4, 1)}, on="g"), fl.DemographicParity(on="g"))
    with pytest.raises(fl.InfeasibleError, match="max_loss"):
        solve(backend, case, max_loss=0.01, on_infeasible="raise")
    result = solve(backend, case, max_loss=0.01)
    assert set(result.status) == {"closest"}
    np.testing.assert_allclose(result.exposure, [[0.6, 0.4]] * 2, atol=2 * backend.gap)
