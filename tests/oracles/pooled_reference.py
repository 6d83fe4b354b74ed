"""The joint LP over many lists, stated for HiGHS without fairlp's rows, and seeded problems."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl
from tests.oracles import reference
from tests.oracles.reference import RATIOS, Case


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


def flat(case):
    groups = {name: labels.ravel().tolist() for name, labels in case.groups.items()}
    return case._replace(scores=case.scores.ravel(), groups=groups)


def inequalities(case):
    """A and b of ``A @ exposure <= b`` over all items, each row scaled to about 1."""
    size, whole = len(case.scores), flat(case)
    greedy = [reference.greedy_exposure(Case(u, {}, [], case.v, case.w)) for u in case.scores]
    rows, total = [(np.zeros(case.scores.size), 0.0)], size * case.w.sum()
    for constraint in case.constraints:
        if isinstance(constraint, RATIOS):
            measures, left_out = reference.measure_rows(whole, constraint)
            if len(measures) > 1:
                rows += [(constraint.ratio * a - b, 0.0) for a, b in permutations(measures, 2)]
                rows.append((left_out * 1.0, np.ravel(greedy)[left_out].sum()))
        elif isinstance(constraint, fl.ExposureShare):
            for group, (floor, ceiling) in constraint.shares.items():
                mask = np.array([x == group for x in reference.labels_of(whole, constraint)]) * 1.0
                rows += [(mask, ceiling * total), (-mask, -floor * total)]
        else:
            row = np.tile(constraint.coefficients[0], size) / size
            rows += [(row, constraint.upper[0]), (-row, -constraint.lower[0])]
    a, b = map(np.array, zip(*[row for row in rows if row[1] < np.inf], strict=True))
    scale = np.where(abs(a).max(1) > 0, abs(a).max(1), 1.0)
    return a / scale[:, None], b / scale


def best_utility(case):
    """The highest mean utility, or None if the case is infeasible."""
    (size, n), k, items = case.scores.shape, len(case.v), case.scores.size
    a, b = inequalities(case)
    scale = abs(case.scores).max() or 1.0
    slots = sparse.kron(sparse.eye(size), sparse.kron(np.ones((1, n)), sparse.eye(k)))
    run = partial(
        linprog,
        np.append(-np.outer(case.scores / scale, case.v).ravel(), np.zeros(items)),
        sparse.block_diag([sparse.kron(sparse.eye(items), np.ones((1, k))), sparse.csr_array(a)]),
        np.append(np.ones(items), b),
        sparse.bmat(
            [[slots, None], [sparse.kron(sparse.eye(items), case.w[None]), -sparse.eye(items)]]
        ),
        np.append(np.ones(size * k), np.zeros(items)),
        options={"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9},
    )
    if (result := run()).status not in (0, 2):  # HiGHS's simplex is undecided now and then
        result = run(method="highs-ipm")
    assert result.status in (0, 2), result.message
    return -result.fun * scale / size if result.status == 0 else None


def check_against_highs(case):
    """Assert that the pooled solver agrees with HiGHS; return whether the case is feasible."""
    best, batch = best_utility(case), solve(case, on_infeasible="closest")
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
        assert -noise <= best - utility <= batch.gap[0] + noise
        assert batch.gap[0] <= 1e-6 * utility + noise
        a, b = inequalities(case)
        assert (a @ batch.exposure.ravel() - b).max() <= 1e-7 * len(batch) * case.w.sum()
        assert batch.violation[0] <= 1e-7
    return best is not None
