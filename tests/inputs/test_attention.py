"""Group fairness under cascade attention."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles import memberships
from tests.oracles.memberships import random_constraint, random_lists

CASCADES = [fl.Cascade(), fl.Cascade(0.5, 0.5), fl.Cascade(1, 1)]


@pytest.mark.parametrize("cascade", CASCADES, ids=repr)
@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_agrees_with_the_lp_over_all_rankings(cascade, scope):
    feasible, weights = 0, cascade.patience ** np.arange(3)
    for seed in range(24):
        rng, kind = np.random.default_rng(seed), ["plain", "overlapping", "fractional"][seed % 3]
        lists, constraints = random_lists(rng, 3, kind, extremes=seed % 2), [random_constraint(rng)]
        feasible += memberships.check(
            lists, constraints, scope, weights, cascade.stop, attention=cascade
        )
    assert feasible >= 12


@pytest.mark.parametrize(("scope", "shown"), [("query", 0.5), ("pooled", 0.2)])
def test_the_closest_shares_favour_neither_floors_nor_ceilings(scope, shown):
    shares = fl.ExposureShare({"a": (0.8, 1), "b": (0, 0.2), "c": (0, 0.2)})
    groups = fl.Membership([{"a", "b", "c"}, {"d"}])
    options = {"k": 1, "scope": scope, "on_infeasible": "closest"}
    for attention in (None, fl.Cascade()):  # with one slot they are the same model
        batch = fl.solve_batch([[0.9, 0.5]], groups, shares, attention=attention, **options)
        assert batch.exposure[0, 0] == pytest.approx(shown, abs=1e-6)


def test_with_endless_patience_every_order_of_a_whole_list_is_free():
    options = {"scope": "pooled", "attention": fl.Cascade(1, 0.5)}
    for rng in map(np.random.default_rng, range(20)):
        scores, groups = rng.integers(1, 10, (2, 3)) / 10, rng.integers(2, size=(2, 3))
        free, paid = (fl.fairest(scores, groups, max_loss=loss, **options) for loss in (0, 0.5))
        assert free.ratio == pytest.approx(paid.ratio, abs=1e-5)


def test_floors_for_many_groups_take_about_the_sweeps_of_position_weights():
    rng = np.random.default_rng(0)
    groups = rng.integers(60, size=(200, 100))
    scores, floors = (
        rng.random(groups.shape) / (groups + 5) ** 0.5,
        fl.ExposureShare(each=(0.008, 1)),
    )
    plain, cascade = (
        fl.solve_batch(scores, groups, floors, k=10, scope="pooled", attention=attention)
        for attention in (None, fl.Cascade())
    )
    assert cascade.violation.max() < 1e-7
    assert cascade.sweeps < 4 * plain.sweeps


def test_it_is_the_model_of_ears():
    scores, groups = np.array([0.5, 0.4, 0.4, 0.3, 0.1]), list("aaabb")
    solution = fl.solve(scores, groups, k=3, attention=fl.Cascade(0.9))
    weights, rankings = solution.decompose()
    report = fl.cascade(scores, rankings, weights=weights, patience=0.9)
    np.testing.assert_allclose(report.exposure, 0.9 * solution.exposure, atol=1e-12)
    assert report.expected_clicks == pytest.approx(0.9 * solution.utility)
    shown = fl.cascade(scores, solution.sequence(2000), patience=0.9).exposure
    np.testing.assert_allclose(shown, report.exposure, atol=1e-3)


def test_no_stop_is_geometric_weights():
    scores, groups = [3, 2, -1, 0.5], list("aabb")
    found = fl.solve(scores, groups, k=3, attention=fl.Cascade(0.9, 0))
    expected = fl.solve(scores, groups, k=3, position_weights="geometric")
    np.testing.assert_array_equal(found.exposure, expected.exposure)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_fairest_spends_its_budget_as_the_lp_would(scope):
    (one,), cascade = random_lists(np.random.default_rng(1), 1, "plain"), fl.Cascade(0.8, 0.9)
    options = {"k": 3, "attention": cascade, "scope": scope}
    points = fl.frontier(*one, points=4, **options)
    for point in points:
        parity = [fl.DemographicParity(max(point.ratio - 1e-9, 1e-9))]
        best = memberships.best_utility([one], parity, 0.8 ** np.arange(3), 0.9)
        assert point.utility == pytest.approx(best, abs=1e-5)
    fairest = fl.fairest(*one, max_loss=points.loss[1], **options)
    assert fairest.ratio == pytest.approx(points.ratio[1], abs=1e-5)
    assert points.ratio[0] < points.ratio[1] < points.ratio[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [1.5, 0.5]}, r"stop·score must lie in \[0, 1\]"),
        ({"scores": [0.5, -0.5]}, "1 of 2, first at 1"),
        ({"position_weights": "geometric"}, "attention replaces"),
        ({"method": "dual"}, 'method="exact"'),
        ({"attention": "cascade"}, "must be a Cascade"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(fl.InputError, match=message):
        fl.solve(**{"scores": [0.9, 0.5], "groups": [0, 1], "attention": fl.Cascade()} | change)


@pytest.mark.parametrize("goal", [fl.Gini(), fl.NashWelfare(), fl.IndividualFairness()], ids=repr)
def test_objectives_of_totals_refuse_it(goal):
    with pytest.raises(fl.InputError, match=r"position.weights"):
        fl.fairest([0.9, 0.5], [0, 1], goal, max_loss=0.1, attention=fl.Cascade())
