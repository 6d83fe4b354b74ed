"""Among the most useful policies the fairest wins, and equal items get equal exposure."""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import (
    BACKENDS,
    COLUMN_GENERATION,
    DUAL,
    PDHG,
    cases,
    on_backends,
    on_variants,
)
from tests.contract.checks import EASE, answers, assert_optimal, solve
from tests.oracles.program import RATIOS, Case, memberships, ratio_of

# The dual path's smoothed optimum is unique.
BREAK_TIES = [backend for backend in BACKENDS if backend is not DUAL]


def measures_to_even_out(program, constraint):
    """A share has no ratio of its own, so its ties go to parity among its groups and the rest."""
    if isinstance(constraint, RATIOS):
        return program.measures(constraint)[0]
    groups = memberships(program.case, constraint)
    named = [groups[group] for group in constraint.shares if group in groups]
    rest = np.isfinite(program.case.scores).ravel() & ~np.any(named, axis=0)
    return np.array([program.on_exposure(a / a.sum()) for a in (*named, rest) if a.any()])


def promises_ties(backend, case, costs_utility):
    """The exceptions are those under "Awkward input" in docs/limits.md."""
    if not (backend.pooled and costs_utility):
        return True
    shares = any(isinstance(each, fl.ExposureShare) for each in case.goals)
    return not shares and not (backend is PDHG and len(case.goals) > 1)


@on_variants(BREAK_TIES)
def test_each_ratio_in_turn_is_the_highest_that_costs_no_utility(backend, variant):
    raised = 0
    for case in cases(backend, variant, "loose"):
        for answer in answers(backend, case, solve(backend, case)):
            program, best = answer.program, assert_optimal(backend, answer)
            if best is None or not promises_ties(
                backend, case, best < answer.greedy_utility - 1e-8
            ):
                continue
            held = [*program.rows(*case.goals), (best - EASE / 10) * program.one - program.utility]
            for constraint in case.goals:
                measures = measures_to_even_out(program, constraint)
                highest = program.highest_ratio(measures, held)
                assert ratio_of(measures, answer.point) >= highest - backend.ratio
                held += program.at_ratio(measures, highest - EASE)
                raised += highest > getattr(constraint, "ratio", 0) + 0.01
    assert raised


@on_variants()
def test_items_equal_in_score_and_labels_get_equal_exposure(backend, variant):
    for case in cases(backend, variant, "loose", seeds=2):
        best = case.lists()[0].scores.argmax()
        case = case.take((..., [best, *range(case.scores.shape[-1])]))  # a good item, twice
        exposures = np.atleast_2d(solve(backend, case).exposure)
        for one, exposure in zip(case.lists(), exposures, strict=True):
            read = {each.on for each in one.constraints}
            columns = (one.scores, *(one.groups[name] for name in read))
            items = list(zip(*columns, strict=True))
            first_equal = np.array([items.index(item) for item in items])
            np.testing.assert_allclose(exposure, exposure[first_equal], atol=1e-9)


@on_backends()
def test_equal_items_share_even_where_few_of_them_fit(backend):
    v, groups = np.array([1, 0.6]), {"g": np.array([list("aaaaabbb")])}
    case = Case(np.ones((1, 8)), groups, [fl.DemographicParity(on="g")], v, v)
    result = solve(backend, case if backend.pooled else case.take(0))
    np.testing.assert_allclose(result.exposure, 0.2, atol=1e-6)
    assert set(result.sample(100, rng=0).ravel()) == set(range(8))


@pytest.mark.parametrize(
    ("backend", "count", "evens_out"),
    [(COLUMN_GENERATION, 12, True), (COLUMN_GENERATION, 50, False), (PDHG, 50, True)],
    ids=["column_generation-narrow", "column_generation-wide", "pdhg-wide"],
)
def test_only_column_generation_may_leave_the_ties_of_many_groups(backend, count, evens_out):
    rng, v = np.random.default_rng(0), np.array([1, 0.6])
    labels = rng.permutation(np.arange(8 * count) % count).reshape(-1, 8)
    scores, parity = rng.integers(1, 3, labels.shape) / 2, fl.DemographicParity(0.01, on="g")
    case = Case(scores, {"g": labels}, [parity], v, v)
    (answer,) = answers(backend, case, solve(backend, case))
    program, best = answer.program, assert_optimal(backend, answer)
    if evens_out:
        at_no_cost = [(best - EASE) * program.one - program.utility]
        highest = program.highest_ratio(program.measures(parity)[0], at_no_cost)
        assert highest > 0.1
        assert answer.ratio(parity) == pytest.approx(highest, abs=backend.ratio)
