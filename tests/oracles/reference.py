"""An independent statement of the ranking LP for HiGHS, and seeded problems to put to it.

Nothing here uses fairlp's rows: it compares every pair of groups, on the whole matrix P.
"""

from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl

RATIOS = (fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact)


class Case(NamedTuple):
    scores: np.ndarray
    groups: dict
    constraints: list
    v: np.ndarray
    w: np.ndarray

    def solve(self, **options):
        return fl.solve(
            self.scores,
            self.groups,
            self.constraints,
            position_weights=self.v,
            exposure_weights=self.w,
            **options,
        )


def labels_of(case, constraint):
    names = constraint.on if isinstance(constraint.on, tuple) else (constraint.on,)
    rows = zip(*(case.groups[name] for name in names), strict=True)
    return [None if None in row else row if len(row) > 1 else row[0] for row in rows]


def measure_rows(case, constraint):
    """A row on exposure for each group that has a measure, and the items left out."""
    u, labels = case.scores, labels_of(case, constraint)
    gain = u if isinstance(constraint, fl.DisparateImpact) else np.ones(len(u))
    merit = np.ones(len(u)) if isinstance(constraint, fl.DemographicParity) else u
    masks = [
        np.array([label == g for label in labels]) for g in dict.fromkeys(labels) if g is not None
    ]
    masks = [mask for mask in masks if merit[mask].sum() > 0]
    rows = np.array([gain * mask / merit[mask].sum() for mask in masks])
    return rows, ~np.any(masks, axis=0)


def greedy_exposure(case):
    exposure = np.zeros(len(case.scores))
    exposure[np.argsort(-case.scores)[: len(case.v)]] = case.w[np.argsort(-case.v, kind="stable")]
    return np.array([exposure[case.scores == score].mean() for score in case.scores])


def inequalities(case):
    """A and b of ``A @ exposure <= b``, each row scaled to about 1."""
    rows, total = [(np.zeros(len(case.scores)), 0.0)], case.w.sum()
    for constraint in case.constraints:
        if isinstance(constraint, RATIOS):
            measures, left_out = measure_rows(case, constraint)
            if len(measures) > 1:
                rows += [(constraint.ratio * a - b, 0.0) for a, b in permutations(measures, 2)]
                rows.append((left_out * 1.0, greedy_exposure(case)[left_out].sum()))
        elif isinstance(constraint, fl.ExposureShare):
            for group, (floor, ceiling) in constraint.shares.items():
                mask = np.array([label == group for label in labels_of(case, constraint)]) * 1.0
                rows += [(mask, ceiling * total), (-mask, -floor * total)]
        else:
            for row, lower, upper in zip(
                constraint.coefficients, constraint.lower, constraint.upper, strict=True
            ):
                rows += [(row, upper), (-row, -lower)]
    a, b = map(np.array, zip(*[row for row in rows if row[1] < np.inf], strict=True))
    scale = np.where(abs(a).max(1) > 0, abs(a).max(1), 1.0)
    return a / scale[:, None], b / scale


def best_utility(case):
    """The optimum, or None if the case is infeasible."""
    n, k = len(case.scores), len(case.v)
    a, b = inequalities(case)
    scale = abs(case.scores).max() or 1.0
    # The variables are P, then the exposure; that keeps the pairwise rows sparse.
    solve = partial(
        linprog,
        np.append(-np.outer(case.scores / scale, case.v).ravel(), np.zeros(n)),
        sparse.block_diag([sparse.kron(sparse.eye(n), np.ones((1, k))), sparse.csr_array(a)]),
        np.append(np.ones(n), b),
        sparse.bmat(
            [
                [sparse.kron(np.ones((1, n)), sparse.eye(k)), None],
                [sparse.kron(sparse.eye(n), case.w[None]), -sparse.eye(n)],
            ]
        ),
        np.append(np.ones(k), np.zeros(n)),
        options={
            "primal_feasibility_tolerance": 1e-10,
            "dual_feasibility_tolerance": 1e-10,
            "presolve": False,
        },
    )
    result = solve()
    if result.status not in (0, 2):  # HiGHS's simplex is undecided about once in 2,500
        result = solve(method="highs-ipm")
    assert result.status in (0, 2), result.message
    return -result.fun * scale if result.status == 0 else None


def violation(case, exposure):
    """The worst shortfall in any ratio or scaled row."""
    a, b = inequalities(case)
    worst = max(0.0, (a @ exposure - b).max() / case.w.sum())
    for constraint in case.constraints:
        if isinstance(constraint, RATIOS):
            rows, _ = measure_rows(case, constraint)
            if len(rows) > 1 and (rows @ exposure).max() > 0:
                worst = max(
                    worst, constraint.ratio - (rows @ exposure).min() / (rows @ exposure).max()
                )
    return worst


def random_case(seed, most_groups=20):
    """Synthetic: 2 to 20 groups, ties, zeros, tiny groups, missing labels and mixed constraints."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, rng.choice([4, 7, most_groups]).clip(max=most_groups) + 1))
    n = int(rng.integers(count, 3 * count + 15))
    k = int(n if rng.random() < 0.15 else rng.integers(1, min(n, 12) + 1))
    scores = [
        rng.random(n),
        rng.integers(0, 4, n) / 3,
        rng.random(n).round(1),
        rng.random(n) * (rng.random(n) < 0.6),
        rng.lognormal(0, 1.5, n),
        0.5 + 0.01 * rng.random(n),
    ][rng.integers(6)]
    main = rng.choice(count, n, p=rng.dirichlet(np.full(count, rng.choice([0.4, 5]))))
    main[rng.permutation(n)[:count]] = np.arange(count)
    groups = {"main": main.tolist(), "other": rng.integers(0, 2, n).tolist()}
    if rng.random() < 0.15:
        groups["main"] = [None if rng.random() < 0.2 else label for label in groups["main"]]
    v = [1 / np.log2(np.arange(k) + 2), 0.6 ** np.arange(k), rng.integers(1, 4, k) / 3][
        rng.choice(3, p=[0.6, 0.2, 0.2])
    ]
    w = v if rng.random() < 0.85 else rng.random(k) + 0.05
    constraints = [
        _random_constraint(rng, scores, w, count) for _ in range(rng.choice([1, 1, 1, 2, 3]))
    ]
    return Case(scores, groups, constraints, v, w)


def _random_constraint(rng, scores, w, count):
    kind = rng.choice(5, p=[0.25, 0.25, 0.25, 0.15, 0.1])
    if kind < 3:
        on = ["main", "other", ("main", "other")][
            rng.choice(3, p=[0.7, 0.2, 0.1] if count <= 10 else [0.8, 0.2, 0])
        ]
        return RATIOS[kind](ratio=rng.choice([1, 1, 0.95, 0.8, 0.4]), on=on, missing="ignore")
    if kind == 3:
        floors = {int(g): rng.random() * 0.4 for g in rng.choice(count, 2)}
        shares = {g: (floor, floor + rng.choice([0, 0.1, 0.6])) for g, floor in floors.items()}
        return fl.ExposureShare(shares, on="main", missing="ignore")
    coefficients = rng.normal(size=len(scores)).round(rng.choice([0, 3]))
    middle = rng.normal() * 0.3 * w.sum()
    return fl.LinearConstraint(coefficients, middle, middle + rng.choice([0, 0.2, np.inf]))


def check_against_highs(case):
    """Assert that the exact path agrees with HiGHS; return whether the case is feasible."""
    best, solution = best_utility(case), case.solve(on_infeasible="closest")
    assert (solution.status == "optimal") == (best is not None)
    matrix = solution.matrix
    np.testing.assert_allclose(matrix.sum(0), 1, atol=1e-12)
    assert matrix.min() >= 0
    assert matrix.sum(1).max() <= 1 + 1e-12
    np.testing.assert_allclose(matrix @ case.w, solution.exposure, atol=1e-12)
    np.testing.assert_allclose(
        case.scores @ matrix @ case.v, solution.utility, rtol=1e-11, atol=1e-13
    )
    if best is not None:
        np.testing.assert_allclose(solution.utility, best, rtol=1e-8, atol=1e-12)
        assert violation(case, solution.exposure) <= 1e-9
        assert solution.violation <= 1e-9
        assert 0 <= solution.gap <= 1e-8 * max(solution.greedy_utility, case.v.sum() * (best == 0))
    return best is not None


def edge_cases(seed):
    """A case whose equality is out of reach, at ratios just below and just above the highest."""
    case = random_case(seed, most_groups=8)
    kind = RATIOS[seed % 3]
    case = case._replace(constraints=[kind(on="main", missing="ignore")])
    highest = case.solve(on_infeasible="closest").ratio
    ratios = (highest - 1e-6, highest + 1e-6) if 1e-3 < highest < 0.999 else ()
    return [case._replace(constraints=[kind(r, on="main", missing="ignore")]) for r in ratios]


def pair_case(seed):
    """Two groups under one ratio, with one set of weights: the problem with a kernel of its own."""
    case = random_case(seed, most_groups=7)
    constraint = RATIOS[seed % 3](ratio=[1, 1, 0.8, 0.3][seed % 4], on="other")
    return case._replace(constraints=[constraint], w=case.v)
