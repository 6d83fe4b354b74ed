"""`frontier`, and `fairest` for individuals. tests/contract has `fairest` for a ratio."""

import cvxpy as cp
import numpy as np
import pytest

import fairlp as fl
from tests.oracles import reference
from tests.oracles.program import Program
from tests.oracles.reference import RATIOS, random_case

INDIVIDUAL = fl.IndividualFairness()


def policy(n, k):
    matrix = cp.Variable((n, k), nonneg=True)
    return matrix, [cp.sum(matrix, 0) == 1, cp.sum(matrix, 1) <= 1]


def ratio_case(seed):
    constraint = RATIOS[seed % 3](on="main", missing="ignore")
    case = random_case(seed, most_groups=6)._replace(constraints=[constraint])
    return case, {"position_weights": case.v, "exposure_weights": case.w}


def best_utility_at(case, ratio):
    kind = type(case.constraints[0])
    constraint = kind(min(max(ratio - 1e-9, 1e-12), 1), on="main", missing="ignore")
    return reference.best_utility(case._replace(constraints=[constraint]))


def test_frontier_runs_from_greedy_to_fairest():
    for seed in range(18):
        case, weights = ratio_case(seed)
        frontier = fl.frontier(case.scores, case.groups, *case.constraints, points=4, **weights)
        assert frontier.utility[0] == pytest.approx(frontier.greedy_utility, abs=1e-9)
        program, (aim,) = Program(case), case.constraints
        highest = program.highest_ratio(program.measures(aim)[0], program.cap(aim))
        assert frontier.ratio[-1] == pytest.approx(highest, abs=1e-6)
        best = [best_utility_at(case, ratio) for ratio in frontier.ratio]
        np.testing.assert_allclose(frontier.utility, best, atol=1e-6)


def test_the_budget_is_a_part_of_the_size_of_a_negative_utility():
    solution = fl.fairest([-1, -2], ["a", "b"], k=1, max_loss=0.2)
    assert (solution.utility, solution.ratio) == pytest.approx((-1.2, 0.25))


def least_distance(case, floor):
    matrix, rules = policy(len(case.scores), len(case.v))
    target = case.scores * case.v.sum() / case.scores.sum()
    error = matrix @ case.v - target
    rules.append(case.scores @ matrix @ case.v >= floor)
    tight = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-11)
    cp.Problem(cp.Minimize(cp.sum_squares(error)), rules).solve("CLARABEL", **tight)
    return np.linalg.norm(error.value)


@pytest.mark.parametrize("max_loss", [1e-4, 0.02, 0.2, 1])
def test_individual_fairness_has_the_least_distance(max_loss):
    for case in (random_case(seed, most_groups=4) for seed in range(24)):
        if not case.scores.any():
            continue
        solution = fl.fairest(
            case.scores, None, INDIVIDUAL, position_weights=case.v, max_loss=max_loss
        )
        floor = solution.greedy_utility * (1 - max_loss)
        assert solution.utility >= floor - 1e-12
        assert solution.gap <= 1e-9
        reached = least_distance(case, floor)
        # Near a distance of 0, the root magnifies the reference's own error.
        assert solution.distance <= reached + 1e-6
        assert solution.distance >= reached - 1e-6 or reached < 1e-4


@pytest.mark.parametrize("max_loss", [0, 0.03, 1])
def test_individual_policy_is_one_distribution_however_it_is_read(max_loss):
    for case in (random_case(seed, most_groups=4) for seed in range(40)):
        n, k = len(case.scores), len(case.v)
        solution = fl.fairest(
            case.scores, None, INDIVIDUAL, position_weights=case.v, max_loss=max_loss
        )
        np.testing.assert_allclose(solution.matrix @ case.v, solution.exposure, atol=1e-12)
        weights, rankings = solution.decompose()
        assert len(weights) <= n or len(set(case.scores)) < n
        drawn = solution.sample(4000, rng=0)
        for chances, rows, error in (
            (weights, rankings, 1e-12),
            (np.full(4000, 1 / 4000), drawn, 0.04),
        ):
            assert (np.diff(np.sort(rows), axis=1) > 0).all()
            rebuilt = np.zeros((n, k))
            np.add.at(rebuilt, (rows, np.arange(k)), chances[:, None])
            np.testing.assert_allclose(rebuilt, solution.matrix, atol=error)


def test_individual_frontier_trades_utility_for_distance():
    case = random_case(3, most_groups=4)
    frontier = fl.frontier(case.scores, None, INDIVIDUAL, position_weights=case.v, points=5)
    assert frontier.distance[0] == pytest.approx(frontier[0].greedy_distance)
    assert (np.diff(frontier.distance) < 0).all()
    best = [least_distance(case, utility) for utility in frontier.utility[1:-1]]
    np.testing.assert_allclose(frontier.distance[1:-1], best, atol=1e-6)


def test_individual_fairness_on_a_long_full_ranking():
    scores = np.random.default_rng(0).random(10_000)
    solution = fl.fairest(scores, None, INDIVIDUAL, max_loss=0.001)
    assert solution.utility == pytest.approx(0.999 * solution.greedy_utility, rel=1e-11)
    assert solution.gap <= 1e-9 * solution.utility
    assert sorted(solution.sample()) == list(range(10_000))


def test_all_zero_scores_share_equally():
    solution = fl.fairest([0, 0, 0, 0], None, INDIVIDUAL, k=1, max_loss=0.1)
    np.testing.assert_allclose(solution.exposure, 0.25)
    assert solution.distance == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.solve([1, 2], None, INDIVIDUAL), "fairest"),
        (lambda: fl.fairest([1, -2], None, INDIVIDUAL, max_loss=0.1), "probabilities"),
        (lambda: fl.fairest([1, 2], [0, 1], max_loss=5), "max_loss"),
        (lambda: fl.fairest([1, 2], [0, 1], fl.ExposureShare({0: (0, 1)}), max_loss=0), "one Demo"),
        (lambda: fl.frontier([1, 2], None, INDIVIDUAL, exposure_weights=[1, 1]), "position_w"),
        (lambda: fl.frontier([1, 2], [0, 1], points=1), "points"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(fl.InputError, match=message):
        call()
