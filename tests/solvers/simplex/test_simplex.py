"""The exact path against published values, HiGHS and its own symmetries."""

import os

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.data import data_path, movies
from tests.oracles import reference
from tests.oracles.reference import RATIOS, Case, check_against_highs, pair_case, random_case

# FAIRLP_CASES=5000 runs the full comparison.
CASES = int(os.environ.get("FAIRLP_CASES", "200"))


@pytest.mark.parametrize(
    ("kind", "equal", "four_fifths", "mean"),
    [
        (fl.DemographicParity, 0.983566, 1.006364, 0.740380),
        (fl.DisparateTreatment, 1.024527, 1.041239, 0.773513),
        (fl.DisparateImpact, 0.936909, 0.970120, 0.664613),
    ],
)
def test_movies(kind, equal, four_fifths, mean):
    scores, eras = movies()
    assert fl.solve(scores[0], eras[0], kind(), k=10).utility == pytest.approx(equal, abs=1e-6)
    loose = fl.solve(scores[0], eras[0], kind(0.8), k=10)
    assert loose.utility == pytest.approx(four_fifths, abs=1e-6)
    assert loose.greedy_utility == pytest.approx(1.094831, abs=1e-6)
    batch = fl.solve_batch(scores, eras, kind(), k=10)
    assert batch.utility.mean() == pytest.approx(mean, abs=1e-6)
    assert batch.greedy_utility.mean() == pytest.approx(0.808622, abs=1e-6)
    assert batch.violation.max() <= 1e-9


@pytest.mark.parametrize(
    ("kind", "utility"), list(zip(RATIOS, [6.962575, 6.964175, 6.964041], strict=True))
)
def test_german_credit(kind, utility):
    table = pd.read_csv(data_path("german_credit/applicants.csv"))
    solution = fl.solve(table["score"], table[["age", "housing"]], kind(on="age"), k=20)
    assert solution.greedy_utility == pytest.approx(6.970800, abs=1e-6)
    assert solution.utility == pytest.approx(utility, abs=1e-6)


@pytest.mark.usefixtures("either_simplex")
def test_agrees_with_highs_at_the_edge_of_feasibility():
    pairs = list(filter(None, map(reference.edge_cases, range(CASES))))
    assert pairs
    for below, above in pairs:
        assert check_against_highs(below)
        assert not check_against_highs(above)


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.parametrize(("n", "k"), [(2500, 4), (150, 135)])
def test_long_lists_and_many_slots_agree_with_highs(kind, n, k):
    rng = np.random.default_rng(n)
    groups, v = rng.integers(0, 3, n), fl.position_weights("logarithmic", k)
    scores = (0.5 + rng.random(n) / 2 - 0.05 * groups).round(3)
    assert check_against_highs(Case(scores, {"g": groups.tolist()}, [kind(on="g")], v, v))


@pytest.mark.parametrize("make", [random_case, pair_case])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.usefixtures("either_simplex")
def test_the_scale_of_scores_never_decides(make, scale):
    same = []
    for case in map(make, range(CASES)):
        plain = case.solve(on_infeasible="closest")
        scaled = case._replace(scores=case.scores * scale).solve(on_infeasible="closest")
        assert scaled.status == plain.status
        proven = 1e-10 + plain.gap + scaled.gap / scale
        assert scaled.utility / scale == pytest.approx(plain.utility, rel=1e-8, abs=proven)
        same.append(np.allclose(scaled.exposure, plain.exposure, atol=1e-7))
    # Between policies that are exactly as useful and as fair, rounding can tip the simplex.
    assert np.mean(same) >= (1 if make is pair_case else 0.99)


@pytest.mark.parametrize("tiny", [1e-6, 1e-10, 1e-30])
@pytest.mark.parametrize("kind", [fl.DisparateTreatment, fl.DisparateImpact])
@pytest.mark.usefixtures("either_simplex")
def test_a_group_of_tiny_merit_is_never_silently_unfair(kind, tiny):
    for seed in range(CASES // 4):
        rng = np.random.default_rng(seed)
        count, k = rng.integers(2, 6), int(rng.integers(1, 4))
        groups = np.arange(4 * count) % count
        scores = rng.uniform(0.1, 1, 4 * count) * np.where(groups == 0, tiny, 1)
        constraint, v = kind([1, 0.8][seed % 2], on="g"), fl.position_weights("logarithmic", k)
        case = Case(scores, {"g": groups.tolist()}, [constraint], v, v)
        solution = case.solve()
        measures = reference.measure_rows(case, constraint)[0] @ solution.exposure
        assert measures.min() >= (constraint.ratio - 1e-9) * measures.max()
        # A ranking that shows the tiny group has a huge measure, which loosens the proof.
        assert solution.gap <= 1e-6 * solution.greedy_utility


@pytest.mark.parametrize("make", [random_case, pair_case])
@pytest.mark.usefixtures("either_simplex")
def test_multipliers_prove_the_optimum(make):
    """At the multipliers' prices, the best ranking is worth exactly the optimal utility."""
    for seed in range(60):
        case, constraint = make(seed), RATIOS[seed % 3]([1, 0.8][seed % 2], on="main")
        labels = np.arange(len(case.scores)) % (2 if make is pair_case else 3)
        case = Case(case.scores + 1, {"main": labels.tolist()}, [constraint], case.v, case.v)
        solution = case.solve(on_infeasible="closest")
        if solution.status == "optimal":
            prices = np.array(list(solution.duals.multipliers[0].values()))
            priced = case.scores - prices @ reference.measure_rows(case, constraint)[0]
            bound = np.sort(priced)[::-1][: len(case.v)] @ np.sort(case.v)[::-1]
            assert bound == pytest.approx(solution.utility, rel=1e-9)


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.parametrize(("count", "ratio"), [(2, 1.0), (2, 0.7), (3, 1.0), (12, 1.0)])
@pytest.mark.parametrize("digits", [1, 15])
def test_the_special_kernels_agree_with_the_simplex(kind, count, ratio, digits):
    """Stated twice, a constraint goes to the simplex."""
    rng = np.random.default_rng(count)
    groups = rng.choice(count, (CASES, 40), p=rng.dirichlet(np.full(count, 3)))
    scores = rng.uniform(0.1, 1, groups.shape).round(digits)
    scores[rng.random(groups.shape) < rng.random((CASES, 1)) * 0.9] = -np.inf
    scores[:, 0] = 0.5
    for v in (1 / np.arange(1, 9), [1, 1, 0.5, 0.5, 0], [0.2, 1, 0.5]):
        once, twice = (
            fl.solve_batch(scores, groups, each, position_weights=v, on_infeasible="closest")
            for each in (kind(ratio), [kind(ratio), kind(ratio)])
        )
        np.testing.assert_array_equal(once.closest, twice.closest)
        np.testing.assert_allclose(once.utility, twice.utility, rtol=1e-9)
        np.testing.assert_allclose(once.violation, twice.violation, atol=1e-9)
        assert (once.gap <= 1e-8).all()
