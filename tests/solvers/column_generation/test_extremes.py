"""Pooled solves at the edges: outliers, tiny merits, constraints out of reach, and budgets."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.pooled_rational import check_budget, check_closest, check_exactly, extreme_case
from tests.solvers.column_generation.test_pooled import solve, synthetic

OUTLIERS = [1e9, 1e20, 1e30, 1e100]


@pytest.mark.parametrize("outlier", [10, *OUTLIERS])
def test_a_low_outlier_leaves_the_optimum_alone(outlier):
    batch = solve([[5, 9, -outlier], [2, 1, 3]], list("abb"), k=1)
    assert batch.utility.mean() == pytest.approx(17 / 3, abs=1e-9)
    assert batch.gap[0] <= 1e-6 * 17 / 3


@pytest.mark.parametrize("outlier", [1e9, 1e30, -1e20, -1e100])
@pytest.mark.parametrize(("k", "count"), [(3, 3), (40, 3), (3, 26)])
def test_an_outlier_shown_or_not_leaves_the_other_lists_alone(k, outlier, count):
    scores, groups = synthetic(600, 40, count)
    losses = []
    for value in (np.sign(outlier) * 100, outlier):
        scores[::50, 0] = value
        batch = solve(scores, groups, fl.DemographicParity(0.95), k=k)
        losses.append((batch.greedy_utility - batch.utility)[np.arange(600) % 50 > 0].mean())
    assert losses[1] == pytest.approx(losses[0], rel=5e-3)
    assert losses[0] > 0


@pytest.mark.parametrize("outlier", OUTLIERS)
def test_a_floor_shows_an_outlier_no_more_than_it_must(outlier):
    scores = [[5, 9, -outlier], [2, 1, -outlier]]
    for floor, shown in ((0, 0), (0.25, 0.5)):
        batch = solve(scores, list("abc"), fl.ExposureShare({"a": (0.7, 1), "c": (floor, 1)}), k=1)
        assert batch.exposure[:, 2].sum() == pytest.approx(shown, rel=1e-6, abs=0)
        assert batch.utility.mean() == pytest.approx(4.7 - outlier * shown / 2, rel=1e-6)


@pytest.mark.parametrize("tiny", [1e-4, 1e-8, 1e-12])
def test_groups_of_tiny_merit_share_the_slot_that_they_must_fill(tiny):
    scores = [[0.7, tiny, 0.3 * tiny]] * 3
    batch = solve(scores, list("abc"), fl.DisparateTreatment(), k=2, on_infeasible="closest")
    assert batch.ratio == pytest.approx(1.3 * tiny * np.log2(3) / 0.7, rel=1e-6, abs=0)
    assert batch.utility.mean() == pytest.approx(0.7 + tiny * 1.09 / 1.3 / np.log2(3), rel=1e-6)


def test_extreme_scores_get_the_exact_optimum():
    assert 60 < sum(check_exactly(extreme_case(seed)) for seed in [*range(120), 329, 353]) < 120


def test_the_closest_policy_misses_by_the_least_and_then_has_the_most_utility():
    seeds = [*range(150), 356, 442, 470, 526]
    assert sum(check_closest(extreme_case(seed, [1])) for seed in seeds) > 25


def test_a_budget_buys_the_highest_ratio_and_then_the_most_utility():
    assert sum(check_budget(extreme_case(seed)) for seed in [*range(70), 117, 159, 160]) > 15


def test_a_budget_is_spent_in_full_until_the_ratio_is_reached():
    scores, groups = synthetic(500)
    found = [
        fl.fairest(scores, groups, fl.DemographicParity(0.9), k=5, max_loss=loss, scope="pooled")
        for loss in (0, 1e-9, 0.01, 1)
    ]
    losses = [1 - batch.utility.sum() / batch.greedy_utility.sum() for batch in found]
    assert losses[:3] == pytest.approx([0, 1e-9, 0.01], abs=1e-9)
    assert found[0].ratio <= found[1].ratio < found[2].ratio < found[3].ratio
    assert found[3].ratio == pytest.approx(0.9, abs=1e-9)
    direct = solve(scores, groups, fl.DemographicParity(found[2].ratio), k=5)
    assert direct.utility.mean() == pytest.approx(found[2].utility.mean(), rel=1e-6)


def test_subject_to_comes_before_the_budget():
    options = {"k": 1, "max_loss": 0.01, "scope": "pooled"}
    floor = fl.ExposureShare({"b": (0.25, 1)})
    with pytest.raises(fl.InfeasibleError, match=r"gives up 0\.125 .* allows 0\.01") as caught:
        fl.fairest([[1.0, 0.5]] * 2, ["a", "b"], subject_to=floor, **options)
    np.testing.assert_allclose(caught.value.closest.exposure.mean(0), [0.75, 0.25], atol=1e-8)


@pytest.mark.parametrize("outlier", [-1e5, -1e9, -1e30])
@pytest.mark.parametrize("goal", [fl.Gini(), fl.NashWelfare()], ids=repr)
def test_an_objective_is_not_held_up_by_low_outliers(goal, outlier):
    for rng in map(np.random.default_rng, range(4)):
        scores, low = rng.random((6, 8)), (rng.random((6, 8)) < 0.25) & (np.arange(8) >= 2)
        options = {"k": 1, "max_loss": 0.02, "scope": "pooled"}
        found, blocked = (
            fl.fairest(np.where(low, mark, scores), np.arange(8) % 2, goal, **options)
            for mark in (outlier, -np.inf)
        )
        assert found.gini == pytest.approx(blocked.gini, abs=1e-3)
        assert found.utility.mean() == pytest.approx(blocked.utility.mean(), abs=1e-3)
        assert found.sweeps < 3 * blocked.sweeps


def test_an_objective_with_nothing_to_compare_still_keeps_its_budget():
    groups, parity = {"one": ["x", "x"], "side": ["a", "b"]}, fl.DemographicParity(on="side")
    options = {"subject_to": parity, "max_loss": 0.01, "k": 1, "scope": "pooled"}
    with pytest.raises(fl.InfeasibleError, match=r"subject_to alone gives up 0\.2") as refusal:
        fl.fairest([[0.9, 0.5]], groups, fl.Gini(on="one"), **options)
    assert refusal.value.closest.utility == pytest.approx([0.7], abs=1e-6)


@pytest.mark.parametrize("tiny", [1e-310, 5e-324])
def test_subnormal_scores_overflow_nothing(tiny):
    batch = solve([[0, tiny], [tiny, 0], [tiny, 0]], [0, 1], k=2)
    assert (batch.status[0], batch.ratio) == ("optimal", pytest.approx(1))
