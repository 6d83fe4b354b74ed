"""Seeded problems of one list, and short ways to put one to the oracle in `program`."""

import numpy as np

import fairlp as fl
from tests.oracles.program import RATIOS, Case, Program, labels_of, ratio_of

__all__ = ["RATIOS", "Case", "labels_of"]


def measure_rows(case, constraint):
    """A row on exposure for each group that has a measure, and the items left out."""
    (measures, left_out), n = Program(case).measures(constraint), case.scores.size
    return np.array([row[:n] for row in measures]), left_out[:n] > 0


def inequalities(case):
    """A and b of ``A @ exposure <= b``, each row scaled to about 1."""
    program = Program(case)
    rows = np.array([0 * program.one, *program.rows(*case.goals)])
    a, b = rows[:, : case.scores.size], -rows @ program.one
    scale = np.where(abs(a).max(1) > 0, abs(a).max(1), 1.0)
    return a / scale[:, None], b / scale


def best_utility(case):
    """The greatest total utility, or None if the case is infeasible."""
    program = Program(case)
    return program.best_utility(program.rows(*case.goals))


def violation(case, exposure):
    """The worst shortfall in any ratio, or in a scaled row as a part of all the exposure."""
    program, (a, b) = Program(case), inequalities(case)
    shortfalls = (a @ exposure.ravel() - b) / (program.size * case.w.sum())
    for constraint in case.goals:
        if isinstance(constraint, RATIOS):
            ratio = ratio_of(program.measures(constraint)[0], program.point(exposure))
            shortfalls = np.append(shortfalls, constraint.ratio - ratio)
    return shortfalls.max()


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
    """Two groups under one ratio, with one set of weights, which is the commonest problem."""
    case = random_case(seed, most_groups=7)
    constraint = RATIOS[seed % 3](ratio=[1, 1, 0.8, 0.3][seed % 4], on="other")
    return case._replace(constraints=[constraint], w=case.v)
