import importlib
import pickle

import numpy as np
import pytest

import fairlp as fl
from fairlp.problem import parts
from fairlp.solvers import pdhg as prices
from fairlp.solvers.column_generation import stages as pooled
from tests.data import movies
from tests.oracles import pooled_reference, reference


def solve(scores, groups, constraints=None, **options):
    return fl.solve_batch(scores, groups, constraints, scope="pooled", **options)


def synthetic(size, n=20, count=3, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(count, size=(size, n))
    return rng.random((size, n)) * (1 - 0.5 * groups / count), groups


@pytest.mark.parametrize(
    ("attribute", "constraint", "utility"),
    [
        ("era", fl.DemographicParity(), 0.768574),
        ("era", fl.DisparateTreatment(), 0.794346),
        ("genre", fl.DemographicParity(), 0.779615),
        ("genre", fl.DisparateTreatment(), 0.794944),
    ],
)
def test_movies(attribute, constraint, utility):
    batch = solve(*movies(attribute), constraint, k=10)
    assert batch.utility.mean() == pytest.approx(utility, abs=1e-5)
    assert batch.ratio >= 1 - 1e-9
    assert batch.gap[0] <= 1e-6 * utility
    assert batch.sweeps <= 60


@pytest.mark.parametrize("seed", [178, 936])
def test_hard_mixtures_of_constraints_agree_with_highs(seed):
    pooled_reference.check_against_highs(pooled_reference.random_case(seed))


def test_one_hard_list_gets_the_answer_of_solve():
    for seed in [443, 603, 770, 2408]:
        case = reference.random_case(seed, 12)
        alone = case.solve(on_infeasible="closest")
        batch = pooled_reference.solve(
            case._replace(scores=case.scores[None]), on_infeasible="closest"
        )
        assert batch.status[0] == alone.status
        shares = [c for c in case.constraints if isinstance(c, fl.ExposureShare)]
        # Only pooled shares are missed by the least total.
        if alone.status == "optimal" or all(len(c.named) < 2 for c in shares):
            assert batch.utility[0] == pytest.approx(alone.utility, rel=2e-5)
            assert batch.violation[0] == pytest.approx(alone.violation, abs=1e-6)


def test_the_multipliers_price_the_mean_utility():
    scores, groups = synthetic(400)
    batch = solve(scores, groups, fl.DisparateTreatment(), k=5)
    (prices,) = batch.duals.multipliers
    penalty = np.array([prices[g] / (scores[groups == g].sum() / 400) for g in range(3)])
    best = -np.sort(penalty[groups] - scores)[:, :5] @ fl.position_weights("logarithmic", 5)
    assert best.mean() == pytest.approx(batch.utility.mean() + batch.gap[0], rel=1e-9)


def test_a_sample_starts_the_search_and_leaves_the_optimum_alone(monkeypatch):
    scores, groups = synthetic(8000)
    cold = solve(scores, groups, k=5)
    monkeypatch.setattr(pooled, "SAMPLED_FROM", 400)
    warm = solve(scores, groups, k=5)
    assert warm.utility.mean() == pytest.approx(cold.utility.mean(), rel=1e-6)
    assert warm.sweeps < cold.sweeps


@pytest.mark.parametrize("constraint", reference.RATIOS)
def test_parts_threads_and_item_order_leave_no_trace(constraint, monkeypatch):
    monkeypatch.setattr(pooled, "SAMPLED_FROM", 100)
    scores, groups = synthetic(300)
    scores = scores.round(2)
    whole = solve(scores, groups, constraint(), k=5)
    monkeypatch.setattr(parts, "PART_ITEMS", 700)
    split = solve(scores[:, ::-1], groups[:, ::-1], constraint(), k=5)
    assert split.duals.multipliers == whole.duals.multipliers
    assert (split.utility == whole.utility).all()
    np.testing.assert_allclose(split.exposure[:, ::-1], whole.exposure, atol=1e-15)


@pytest.mark.parametrize("factor", [1e-8, 1e8, 1e90])
@pytest.mark.parametrize("constraint", reference.RATIOS)
def test_scale_does_not_matter(constraint, factor):
    scores, groups = synthetic(30)
    options = {"k": 5, "tolerance": 1e-9}  # a looser one admits policies of other exposure
    plain, scaled = (solve(scores * f, groups, constraint(), **options) for f in (1, factor))
    np.testing.assert_allclose(scaled.exposure, plain.exposure, atol=1e-7)


@pytest.mark.parametrize("shift", [1e6, -0.85])
def test_neither_a_shift_nor_a_low_outlier_loosens_the_gap(shift):
    scores, groups = synthetic(500)
    scores[:, 0] = -1e9
    plain, moved = solve(scores, groups, k=3, tolerance=1e-9), solve(scores + shift, groups, k=3)
    loss = (plain.greedy_utility - plain.utility).mean()
    assert (moved.greedy_utility - moved.utility).mean() == pytest.approx(loss, abs=2e-6)


def test_tolerance_bounds_the_gap():
    scores, groups = synthetic(3000)
    rough, fine = (solve(scores, groups, k=5, tolerance=t) for t in (1e-2, 1e-9))
    assert fine.gap[0] <= 1e-9 * fine.utility.mean()
    assert 0 < fine.utility.mean() - rough.utility.mean() <= rough.gap[0]
    assert rough.violation[0] < 1e-9
    with pytest.raises(fl.InputError, match="tolerance"):
        solve(scores, groups, tolerance=0)


def test_a_group_of_tiny_merit_does_not_erase_the_others():
    scores = np.tile([1e-10, 0.9, 0.8, 0.5, 0.4], (3, 1))
    batch = solve(scores, list("ABBCC"), fl.DisparateTreatment(), k=2)
    exposure = batch.exposure.sum(0)
    assert exposure[1:3].sum() / 1.7 == pytest.approx(exposure[3:].sum() / 0.9, rel=1e-7)
    assert batch.ratio == pytest.approx(1, abs=1e-7)


def test_items_left_out_get_no_more_than_greedy_gives_them():
    batch = solve(
        [[0.9, 0.1, 0.6]] * 2, ["A", "B", None], fl.DemographicParity(missing="ignore"), k=1
    )
    np.testing.assert_allclose(batch.exposure.mean(0), [0.5, 0.5, 0], atol=1e-9)
    assert list(batch.duals.multipliers[0]) == ["A", "B", None]


@pytest.mark.parametrize(
    "constraint", [fl.DemographicParity(0.1), fl.ExposureShare({"B": (0.05, 1.0)})]
)
def test_ties_go_to_the_highest_ratio_at_no_cost(constraint):
    scores = np.array([[0.9, 0.5]] * 3 + [[0.7, 0.7]] * 2 + [[0.2, 0.6]] * 2 + [[0.5, 0.4999]])
    batch = solve(scores, ["A", "B"], constraint, k=1)
    np.testing.assert_allclose(batch.exposure.sum(0), [4, 4], atol=1e-7)
    np.testing.assert_allclose(batch.utility, batch.greedy_utility, atol=1e-10)


def test_a_constraint_that_greedy_meets_changes_nothing():
    scores, groups = synthetic(200)
    batch = solve(scores, groups, fl.DemographicParity(0.01), k=5)
    assert (batch.sample(rng=0) == np.argsort(-scores)[:, :5]).all()
    assert solve(scores, groups, [], k=5).utility == pytest.approx(batch.greedy_utility)


def test_infeasible_totals_say_how_near_they_get():
    scores = [[0.9, 0.9, 0.01, 0.01]] * 3
    with pytest.raises(fl.InfeasibleError, match=r"Pooled.*highest ratio is 0\.01947") as caught:
        solve(scores, list("AABB"), fl.DisparateTreatment())
    closest = pickle.loads(pickle.dumps(caught.value)).closest
    assert list(closest.status) == ["closest"] * 3
    assert closest.violation[0] == pytest.approx(1 - closest.ratio)


def test_constraints_are_honoured_in_order():
    floor, parity = fl.ExposureShare({"B": (0.8, 1.0)}), fl.DemographicParity()
    scores = [[0.9, 0.5], [0.8, 0.1]]
    for constraints, share in (([floor, parity], 0.8), ([parity, floor], 0.5)):
        batch = solve(scores, ["A", "B"], constraints, k=1, on_infeasible="closest")
        assert batch.exposure[:, 1].mean() == pytest.approx(share, abs=1e-7)
    with pytest.raises(fl.InfeasibleError, match=r"'C' must be at least 0\.1"):
        solve(scores, ["A", "B"], fl.ExposureShare({"C": (0.1, 1.0)}, absent="ignore"), k=1)


def test_one_list_of_the_batch_reports_its_own_ratio():
    batch = solve([[0.9, 0.5], [0.2, 0.6]], ["a", "b"], k=1)
    assert (batch.ratio, batch[0].ratio, batch[0].violation) == (1, 0, 0)
    assert "scope 'pooled'" in repr(batch)


def test_a_tiny_gain_is_not_taken_for_none():
    weights = {"position_weights": [0, 0.25, 0], "exposure_weights": [0, 0, 0.75]}
    batch = solve([[0.25, 1e-30, 0.25]], [0, 0, 1], fl.DisparateImpact(), **weights)
    assert (batch.status[0], batch.ratio) == ("optimal", pytest.approx(1, abs=1e-7))
    assert batch.utility[0] == pytest.approx(0.25 * 0.25)


@pytest.mark.parametrize("sampled_from", [100, 30_000])
def test_equal_lists_get_one_policy_in_any_item_order(sampled_from, monkeypatch):
    monkeypatch.setattr(pooled, "SAMPLED_FROM", sampled_from)
    batch = solve([[0.9, 0.5], [0.5, 0.9]] * 500, [["a", "b"], ["b", "a"]] * 500, k=1)
    np.testing.assert_allclose(batch.exposure, 0.5, atol=1e-9)
    assert (batch.sample(rng=0) != batch.sample(rng=1)).mean() > 0.4


@pytest.mark.parametrize("count", [3, 30])
def test_copies_of_a_list_get_its_policy_in_any_part(count, monkeypatch):
    monkeypatch.setattr(parts, "PART_ITEMS", 2000)
    scores, groups = synthetic(60, 40, count)
    rng = np.random.default_rng(1)
    lists = rng.integers(60, size=600)[:, None]
    items = rng.permuted(np.tile(np.arange(40), (600, 1)), axis=1)
    attributes = {"a": groups[lists, items], "b": groups[lists, items] % 2}
    constraints = [fl.DemographicParity(on="a"), fl.ExposureShare({0: (0.1, 0.9)}, on="b")]
    batch = solve(scores.round(2)[lists, items], attributes, constraints, k=4)
    exposure = np.zeros((60, 40))
    exposure[lists, items] = batch.exposure
    np.testing.assert_allclose(batch.exposure, exposure[lists, items], atol=1e-9)


@pytest.mark.parametrize(
    ("shares", "words"),
    [
        ({"each": (0.03, 1)}, r"floors sum to 1\.5, which is more than all the exposure"),
        ({"each": (0, 0.01)}, r"ceilings leave room for only 0\.5 of the exposure"),
        ({"shares": {7: (0.7, 1)}}, r"of 7 must be at least 0\.7, .* could get at most 0\.6131"),
    ],
)
def test_what_arithmetic_rules_out_is_refused_without_a_sweep(shares, words, monkeypatch):
    scores = np.random.default_rng(0).random((4, 50))
    with monkeypatch.context() as patch:
        patch.delattr(pooled, "ColumnPool")
        with pytest.raises(fl.InfeasibleError, match=words) as caught:
            solve(scores, np.arange(50), fl.ExposureShare(**shares), k=2)
    assert set(caught.value.closest.status) == {"closest"}


def test_shares_at_the_edge_of_the_arithmetic_are_met():
    scores = np.random.default_rng(0).random((4, 10))
    batch = solve(scores, np.arange(10), fl.ExposureShare(each=(0.1, 0.1)), k=1)
    np.testing.assert_allclose(batch.exposure.mean(0), 0.1, atol=1e-9)


def test_one_hopeless_floor_does_not_lower_the_others():
    shares = fl.ExposureShare({"b": (0.9, 1), "c": (0.2, 1)})
    batch = solve(
        [[0.9, 0.5, 0.1]], list("abc"), shares, position_weights=[1, 1], on_infeasible="closest"
    )
    np.testing.assert_allclose(batch.exposure[0], [0.6, 1, 0.4], atol=1e-7)


def test_column_generation_takes_over_where_the_other_method_fails(monkeypatch):
    scores, groups = synthetic(600, 40, 26)
    quick = solve(scores, groups, k=3)

    def fail(task):
        raise fl.SolverError("no convergence")

    monkeypatch.setattr(prices, "solve", fail)
    sure = solve(scores, groups, k=3)
    assert sure.sweeps < quick.sweeps
    assert sure.utility.mean() == pytest.approx(quick.utility.mean(), rel=2e-6)


def test_a_list_that_cannot_obey_its_rules_makes_the_batch_the_closest():
    scores, groups = [[0.9, 0.5, 0.4]] * 2, [list("abc"), list("abb")]
    constraints = [fl.AtLeast(1, "c"), fl.ExposureShare({"b": (0.5, 1)})]
    with pytest.raises(fl.InfeasibleError, match="AtLeast"):
        solve(scores, groups, constraints, k=1)
    batch = solve(scores, groups, constraints, k=1, on_infeasible="closest")
    assert set(batch.status) == {"closest"}
    np.testing.assert_allclose(batch.exposure, [[0, 0, 1], [0, 1, 0]], atol=1e-9)


def test_a_budget_of_nothing_needs_only_the_quicker_method(monkeypatch):
    scores, groups = synthetic(600, 40, 26)
    options = {"k": 3, "max_loss": 0, "scope": "pooled"}
    sure = fl.fairest(scores.round(1)[:200], groups[:200], **options)
    monkeypatch.delattr(pooled, "ColumnPool")
    thrice = np.tile(scores.round(1)[:200], (3, 1)), np.tile(groups[:200], (3, 1))
    quick = fl.fairest(*thrice, **options)
    assert quick.ratio == pytest.approx(sure.ratio, abs=2e-6)
    assert quick.utility.sum() == pytest.approx(quick.greedy_utility.sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("count", "method", "name"),
    [(3, "column_generation.sweep", "rank"), (300, "pdhg.part", "sweep")],
)
def test_a_search_that_runs_away_at_some_price_names_its_list(count, method, name, monkeypatch):
    def give_up_in_the_short_part(*arguments):
        size = len(arguments[0].filled)
        return 7 if size == 60 else kernel(*arguments)

    module = importlib.import_module(f"fairlp.solvers.{method}")
    solve(*synthetic(121, 10, count), [fl.DemographicParity(0.1), fl.AtMost(2)], k=3)
    kernel = getattr(module, name)
    monkeypatch.setattr(module, name, give_up_in_the_short_part)
    monkeypatch.setattr(parts, "PART_ITEMS", 500)
    with pytest.raises(fl.SolverError, match=r"In list 68: the search .* passed its limit"):
        solve(*synthetic(121, 10, count), [fl.DemographicParity(0.1), fl.AtMost(2)], k=3, threads=2)
