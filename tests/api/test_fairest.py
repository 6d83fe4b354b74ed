"""`frontier`, and `fairest` for individuals. tests/contract has `fairest` for a ratio."""

from types import SimpleNamespace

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


@pytest.mark.parametrize("max_loss", [1e-3, 0.05, 1])
def test_each_list_of_a_batch_has_the_least_distance_within_its_own_budget(max_loss):
    rng, weights = np.random.default_rng(0), np.array([0.5, 1, 0, 0.3])
    scores = (0.1 + rng.random((14, 7))).round(1) * rng.choice([0.1, 1, 10], (14, 1))
    scores[np.arange(7) > np.arange(14)[:, None] % 7] = -np.inf
    batch = fl.fairest(scores, None, INDIVIDUAL, position_weights=weights, max_loss=max_loss)
    assert isinstance(batch, fl.Batch)
    assert batch.loss.max() <= max_loss + 1e-12
    for at, row in enumerate(scores):
        case = SimpleNamespace(scores=row[row > 0], v=weights[: np.sum(row > 0)])
        padded = np.pad(case.v, (0, len(case.scores) - len(case.v)))
        greedy = np.sort(case.scores) @ np.sort(padded)
        assert batch.greedy_utility[at] == pytest.approx(greedy)
        assert batch.target[at] == pytest.approx(row.clip(0) * case.v.sum() / case.scores.sum())
        reached = least_distance(case, greedy * (1 - max_loss))
        assert batch.distance[at] == pytest.approx(reached, abs=1e-6 if reached > 1e-4 else 1e-4)


def test_the_rankings_of_a_batch_give_its_exposure():
    scores, weights = np.random.default_rng(0).random((6, 9)).round(1), np.array([0.5, 1, 0.3])
    batch = fl.fairest(scores, None, INDIVIDUAL, position_weights=weights, max_loss=0.1)
    for rankings, error in ((batch.sample(8000, rng=0), 0.02), (batch.sequence(8000), 1e-3)):
        exposure = ((rankings[..., None] == np.arange(9)) * weights[:, None]).sum(2).mean(1)
        np.testing.assert_allclose(exposure, batch.exposure, atol=error)
    # Equal lists draw apart from one another.
    copies = fl.fairest(np.tile([0.6, 0.2], (4000, 1)), None, INDIVIDUAL, k=1, max_loss=1)
    assert copies.sample(rng=0).mean() == pytest.approx(0.25, abs=0.025)
    assert "mean distance 0.3536 -> " in repr(copies)


def test_one_list_is_the_same_in_either_scope():
    query, pooled = (
        fl.fairest([0.6, 0.2], None, INDIVIDUAL, k=1, max_loss=0.1, scope=scope)
        for scope in ("query", "pooled")
    )
    assert query.distance == pooled.distance
    assert isinstance(query.duals, fl.Duals)


@pytest.mark.parametrize("max_loss", [0, 1e-12, 1e-9, 1e-3, 1])
def test_individual_fairness_keeps_its_budget_at_any_scale(max_loss):
    rng = np.random.default_rng(0)
    near_ties = 1 + rng.integers(9, size=(50, 60)) * 10.0 ** rng.integers(-16, -5, (50, 1))
    spread = 10.0 ** rng.uniform(-300, 99, (50, 60))
    scores = np.vstack(
        [near_ties, spread, 1e-300 * rng.random((50, 60)), rng.random((50, 60)) ** 30]
    )
    for scale in (1e-90, 1, 1e90):
        weights = scale * fl.position_weights("reciprocal", 8)
        rows = scores if scale >= 1 else scores[:100]  # Otherwise their utility would underflow.
        batch = fl.fairest(rows, None, INDIVIDUAL, position_weights=weights, max_loss=max_loss)
        assert batch.loss.max() <= max_loss + 1e-12
        assert (batch.gap <= 1e-9 * batch.greedy_utility).all()
        assert (batch.distance <= batch.greedy_distance + 1e-9 * scale).all()
        assert (np.diff(np.sort(batch.sample(20))) > 0).all()
        assert batch.sample(20).min() >= 0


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
