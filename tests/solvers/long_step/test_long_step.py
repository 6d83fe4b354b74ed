"""The dual simplex alone, on lists that are larger than the contract's. All data is synthetic."""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.backends import watching
from tests.oracles.reference import RATIOS, Case, check_against_highs

V = fl.position_weights("logarithmic", 10)


def assert_solved_by_long_steps(case):
    with watching("long_step") as ran:
        assert check_against_highs(case)
    assert ran == {"long_step"}


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.parametrize("ratio", [1, 0.8])
@pytest.mark.parametrize(("n", "count"), [(100, 18), (200, 60)])
def test_many_groups_agree_with_highs(kind, ratio, n, count):
    rng = np.random.default_rng(n)
    for _ in range(3):
        groups = rng.choice(count, n, p=rng.dirichlet(np.ones(count)))
        scores = rng.uniform(0.3, 1, n) * rng.uniform(0.5, 1, count)[groups]
        assert_solved_by_long_steps(
            Case(scores, {"g": groups.tolist()}, [kind(ratio, on="g")], V, V)
        )


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_tags_beside_other_constraints_agree_with_highs(seed):
    rng = np.random.default_rng(seed)
    tags = [dict.fromkeys(rng.choice(20, 4).tolist(), 1.0) for _ in range(100)]
    groups = {"tag": tags, "side": rng.integers(3, size=100).tolist()}
    constraints = [
        fl.DemographicParity(0.8, on="tag"),
        fl.DisparateImpact(0.9, on="side"),
        fl.LinearConstraint(rng.normal(size=100), lower=1),
    ]
    assert_solved_by_long_steps(Case(rng.random(100), groups, constraints, V, V))


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_scores_that_are_mostly_tied_make_no_cycle(levels):
    rng = np.random.default_rng(levels)
    for _ in range(10):
        scores, groups = rng.integers(levels, size=100) + 1.0, rng.integers(12, size=100).tolist()
        assert_solved_by_long_steps(
            Case(scores, {"g": groups}, [fl.DemographicParity(on="g")], V, V)
        )


def test_a_great_offset_on_the_scores_changes_no_exposure():
    rng = np.random.default_rng(0)
    scores, groups = rng.integers(2**20, size=100) / 2**20, rng.integers(12, size=100)
    plain, offset = (fl.solve(scores + each, groups, k=10).exposure for each in (0, 2**30))
    np.testing.assert_allclose(offset, plain, atol=1e-12)


def test_a_short_list_has_the_same_policy_beside_a_long_one():
    """The long one has too many slots for long steps."""
    rng = np.random.default_rng(0)
    scores, groups, parity = rng.random((2, 90)), np.arange(90) % 4, fl.DemographicParity(0.99)
    scores[0, 20:] = -np.inf
    with watching() as ran:
        beside = fl.solve_batch(scores, groups, parity, k=90)[0]
    assert ran == {"long_step", "simplex"}
    alone = fl.solve_batch(scores[:1], groups, parity, k=90)[0]
    np.testing.assert_array_equal(beside.sample(50, rng=0), alone.sample(50, rng=0))


def test_a_constraint_that_does_not_bind_costs_exactly_nothing():
    scores = np.random.default_rng(0).random((200, 30))
    batch = fl.solve_batch(scores, np.arange(30) % 2, fl.DemographicParity(0.01), k=20)
    assert (batch.utility == batch.greedy_utility).all()


def test_a_very_long_list_beside_a_short_one_needs_no_square_of_its_slots():
    scores = np.random.default_rng(0).random((2, 200_000))
    scores[0, 10:] = -np.inf
    batch = fl.solve_batch(scores, np.arange(200_000) % 2)
    assert batch.ratio == pytest.approx(1)
