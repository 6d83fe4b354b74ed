"""Permuting the candidates, or the lists, permutes the answer."""

import numpy as np

import fairlp as fl
from tests.contract.cases import BACKENDS, PDHG, cases, on_variants
from tests.contract.checks import solve


def with_candidates(case, order):
    constraints = [
        fl.LinearConstraint(each.coefficients[:, order], each.lower, each.upper)
        if isinstance(each, fl.LinearConstraint)
        else each
        for each in case.constraints
    ]
    return case.take((..., order))._replace(constraints=constraints)


def with_and_without_ties(backend, variant):
    seeds = (backend.seeds + 1) // 3
    return [*cases(backend, variant, "mixed", seeds), *cases(backend, variant, "loose", seeds)]


@on_variants()
def test_the_order_of_the_candidates_decides_nothing(backend, variant):
    rng = np.random.default_rng(0)
    for case in with_and_without_ties(backend, variant):
        order = rng.permutation(case.scores.shape[-1])
        first, second = solve(backend, case), solve(backend, with_candidates(case, order))
        np.testing.assert_array_equal(second.status, first.status)
        if case.rules or backend is PDHG:  # the order may pick among equally good policies
            difference = abs(np.sum(second.utility) - np.sum(first.utility))
            assert difference <= np.sum(first.gap + second.gap) + 1e-7
        else:
            np.testing.assert_allclose(second.exposure, first.exposure[..., order], atol=1e-8)


@on_variants([backend for backend in BACKENDS if not backend.matrix])
def test_the_order_of_the_lists_decides_nothing(backend, variant):
    batches = [case for case in cases(backend, variant, "loose", seeds=3) if case.scores.ndim == 2]
    for case in batches[-2:]:
        order = np.roll(np.arange(len(case.scores)), 1)
        first, second = solve(backend, case), solve(backend, case.take(order))
        np.testing.assert_array_equal(second.exposure, first.exposure[order])
