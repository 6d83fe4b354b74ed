"""Seeded problems of several lists, and their pooled solve against the oracle in `program`."""

from dataclasses import replace

import numpy as np

import fairlp as fl
from tests.oracles import reference


def random_case(seed, size=None, most_groups=6):
    """Synthetic: one of `reference.random_case`, with more lists that resample its items."""
    case, rng = reference.random_case(seed, most_groups), np.random.default_rng([seed, 1])
    shape = size or int(rng.integers(1, 9)), len(case.scores)
    scores = rng.choice(case.scores, shape)
    if rng.random() < 0.5:
        scores = scores * rng.uniform(0.5, 1.5, shape)
    items = rng.integers(0, shape[1], shape)
    groups = {name: np.array(labels, object)[items] for name, labels in case.groups.items()}
    return case._replace(scores=scores, groups=groups)


def tolerant(constraints):
    """Resampling may leave a share's group without an item, which is no misspelling here."""
    return [
        replace(c, absent="ignore") if isinstance(c, fl.ExposureShare) else c for c in constraints
    ]


def solve(case, **options):
    return fl.solve_batch(
        case.scores,
        case.groups,
        tolerant(case.constraints),
        position_weights=case.v,
        exposure_weights=case.w,
        scope="pooled",
        **options,
    )


def check_against_highs(case):
    """Assert that the pooled solver agrees with HiGHS; return whether the case is feasible."""
    best, batch = reference.best_utility(case), solve(case, on_infeasible="closest")
    assert set(batch.status) == {"closest" if best is None else "optimal"}
    matrices = np.array([solution.matrix for solution in batch])
    np.testing.assert_allclose(matrices.sum(1), 1, atol=1e-12)
    assert matrices.min() >= 0
    assert matrices.sum(2).max() <= 1 + 1e-12
    np.testing.assert_allclose(matrices @ case.w, batch.exposure, atol=1e-12)
    np.testing.assert_allclose(
        (case.scores * (matrices @ case.v)).sum(1), batch.utility, atol=1e-11
    )
    if best is not None:
        utility, noise = batch.utility.mean(), 1e-8 * batch.greedy_utility.mean() + 1e-12
        assert -noise <= best / len(batch) - utility <= batch.gap[0] + noise
        assert batch.gap[0] <= 1e-6 * utility + noise
        a, b = reference.inequalities(case)
        assert (a @ batch.exposure.ravel() - b).max() <= 1e-7 * len(batch) * case.w.sum()
        assert batch.violation[0] <= 1e-7
    return best is not None
