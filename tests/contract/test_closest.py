"""Where the constraints conflict, each in turn is missed by the least, and utility comes last."""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import cases, on_backends, on_variants
from tests.contract.checks import answers, assert_proven, solve
from tests.oracles.program import RATIOS, Case, UndecidedError


def hold_ratio(backend, answer, constraint, held, ease):
    """Check that the ratio is as high as `held` allows, and return the rows that keep it so."""
    program = answer.program
    measures, cap = program.measures(constraint)[0], program.cap(constraint)
    cap = [row - program.least_excess(cap, held) * program.one for row in cap]
    due = min(program.highest_ratio(measures, held + cap), constraint.ratio)
    assert answer.ratio(constraint) >= due - precision(backend, answer)
    return cap + program.at_ratio(measures, due - ease)


def hold_bounds(backend, answer, constraint, held, ease):
    """Likewise for bounds, whose shortfall the two scopes measure differently.

    Pooled, it is their total. One list takes the least widening of all the bounds together, and
    then of each group's in turn.
    """
    program = answer.program
    if backend.pooled:
        stages = [program.total_shortfall(constraint)]
    else:
        stages = [program.rows(constraint), *program.bounds(constraint)]
    kept, error = [], precision(backend, answer) * program.total @ answer.point
    for soft in stages:
        least = program.least_excess(soft, held + kept)
        assert max(row @ answer.point for row in soft) <= least + error
        kept += [row - (least + ease) * program.one for row in soft]
    return kept


def precision(backend, answer):
    """A search that ran out of sweeps misses by a little more."""
    return 1e-3 if answer.status.endswith("stopped") else backend.ratio


def assert_closest(backend, answer, ease):
    """Follow the stages, and hold each to within `ease` of what the oracle reaches."""
    held = []
    for constraint in answer.program.case.goals:
        hold = hold_ratio if isinstance(constraint, RATIOS) else hold_bounds
        held += hold(backend, answer, constraint, held, ease)
    best = answer.program.best_utility(held)
    if best is None:
        raise UndecidedError
    # In so thin a region the easing is worth much utility, and a pooled proof may be looser.
    tolerance = max(backend.gap, 1e-4) if backend.pooled else None
    assert_proven(backend, answer, best - 3000 * ease, tolerance)


@on_variants()
def test_each_constraint_comes_as_near_as_those_before_it_allow(backend, variant):
    missed = 0
    for case in cases(backend, variant, "conflicting", seeds=backend.seeds // 2 + 1):
        for answer in answers(backend, case, solve(backend, case)):
            program = answer.program
            assert answer.closest == (program.best_utility(program.rows(*case.goals)) is None)
            # Goals at their very limits leave so thin a region that HiGHS can lose it.
            try:
                assert_closest(backend, answer, ease=1e-10)
            except UndecidedError:
                assert_closest(backend, answer, ease=1e-8)
            missed += answer.closest
    assert missed


@on_backends()
def test_a_ratio_out_of_reach_is_refused_with_the_closest_policy(backend):
    scores, v = np.array([[0.9, 0.9, 0.01, 0.01]]), fl.position_weights("logarithmic", 4)
    case = Case(scores, {"g": np.array([list("aabb")])}, [fl.DisparateTreatment(on="g")], v, v)
    case = case if backend.pooled else case.take(0)
    with pytest.raises(fl.InfeasibleError, match=r"highest ratio is 0\.0194"):
        solve(backend, case, on_infeasible="raise")
    (answer,) = answers(backend, case, solve(backend, case))
    highest = (v[:2].sum() / 1.8) / (v[2:].sum() / 0.02)
    assert answer.status == "closest"
    assert answer.ratio(*case.goals) == pytest.approx(highest, abs=backend.ratio)
    assert answer.violation == pytest.approx(1 - highest, abs=backend.ratio)


@on_backends()
@pytest.mark.parametrize(("order", "share"), [(1, 0.8), (-1, 0.5)])
def test_the_first_of_two_constraints_in_conflict_holds(backend, order, share):
    both = [fl.ExposureShare({"b": (0.8, 1)}, on="g"), fl.DemographicParity(on="g")][::order]
    v = np.ones(1)
    case = Case(np.array([[0.9, 0.5]]), {"g": np.array([["a", "b"]])}, both, v, v)
    result = solve(backend, case if backend.pooled else case.take(0))
    np.testing.assert_allclose(result.exposure.ravel(), [1 - share, share], atol=backend.ratio)
