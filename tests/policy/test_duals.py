"""Multipliers after their solve: the closed form, their file and `DualRanker`."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl
from fairlp import storage
from fairlp.online import dual_ranker
from fairlp.policy.closed_form import project
from tests.oracles.reference import random_case
from tests.solvers.matrix.test_paths import synthetic

FIXTURE = Path(__file__).parents[1] / "fixtures" / "duals-v1.json"


def nearest_points(points):
    """Π of any rows of two entries, which the closed form makes from these scores and prices."""
    scores, prices = np.array(points, float).T.copy()
    return project((scores, -prices, np.eye(2), np.zeros(2), 1.0, 1.0, 0.0, 1.0))


def test_the_projection_is_the_nearest_point():
    rng = np.random.default_rng(0)
    scores, prices = rng.normal(size=(2, 500)) * rng.choice([0.3, 3], 500)
    weights, eta = rng.random((2, 4)), rng.normal(size=4)
    points = (np.outer(scores, weights[0]) - np.outer(prices, weights[1]) - eta) / 2
    nearest = project((scores, prices, weights, eta, 2.0, 1.0, 0.0, 1.0))
    assert nearest.min() >= 0
    assert nearest.sum(1).max() <= 1 + 1e-12
    for corner in np.eye(5, 4):
        assert ((points - nearest) * (corner - nearest)).sum(1).max() <= 1e-12
    assert nearest_points([[1e29, 1e29], [1e29, 0]]).tolist() == [[0.5, 0.5], [1, 0]]


@pytest.mark.parametrize("kind", [fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact])
def test_project_keeps_the_scale_and_the_labels(kind):
    scores, groups = synthetic()
    solution = fl.solve(scores, groups, kind(), k=4, method="dual")
    part = np.flatnonzero(groups > 0)[::-1]
    projected = solution.duals.project([*scores[part], 50], [*groups[part], 1])
    np.testing.assert_allclose(projected[:-1], solution.matrix[part], atol=1e-9)


def test_project_refuses_what_it_cannot_price():
    scores, groups = [0.9, 0.5], ["a", "b"]
    duals = fl.solve(scores, groups, k=1, method="dual").duals
    with pytest.raises(fl.InputError, match=r"no multiplier for the groups \['c'\]"):
        duals.project(scores, ["a", "c"])
    with pytest.raises(fl.InputError, match="missing labels"):
        duals.project(scores, ["a", None])
    with pytest.raises(fl.InputError, match='method="dual"'):
        fl.solve(scores, groups, k=1).duals.project(scores, groups)
    linear = fl.solve(scores, None, fl.LinearConstraint([1, 0], upper=0.7), k=1, method="dual")
    with pytest.raises(fl.InputError, match="on 2 candidates"):
        linear.duals.project([0.9], None)


def test_a_share_leaves_new_groups_free_unless_misspelt():
    floor = fl.ExposureShare({0: (0.3, 1)})
    duals = fl.solve([0.9, 0.5], [1, 0], floor, k=1, method="dual").duals
    np.testing.assert_allclose(duals.project([0.9, 0.5], [7, 0]), [[0.7], [0.3]])
    with pytest.raises(fl.InputError, match="differ only"):
        duals.project([0.5], ["0"])


@pytest.mark.parametrize("method", ["exact", "dual"])
def test_loaded_duals_are_the_saved_ones(tmp_path, method):
    for seed in range(20):
        case = random_case(seed, most_groups=5)
        duals = case.solve(method=method, on_infeasible="closest").duals
        duals.save(tmp_path / "duals.json")
        loaded = fl.Duals.load(tmp_path / "duals.json")
        assert loaded == duals
        if method == "dual":
            request = case.scores[::-1], case.groups
            np.testing.assert_array_equal(loaded.project(*request), duals.project(*request))


def test_many_multipliers_print_as_the_largest_few():
    assert repr(fl.Duals(({"a": 0.5},))) == "Duals(multipliers=({'a': 0.5},))"
    text = repr(fl.Duals(({group: -1.0 * group for group in range(5000)}, {})))
    assert text.startswith("Duals(multipliers=({4999: -4999.0, ")
    assert text.endswith("4990: -4990.0, and 4,990 no larger}, {}))")


def test_the_version_1_file_loads():
    duals = fl.Duals.load(FIXTURE)
    assert duals.multipliers[0] == pytest.approx({1: 0.2, "b": -0.2})
    np.testing.assert_allclose(duals.project([0.9, 0.5], [1, "b"]), [[0.5], [0.5]])


@pytest.mark.parametrize(
    "damage",
    [{"spread": 0}, {"weights": [[1.0]]}, {"slot_prices": []}, {"charges": [{}]}, {"worth": "1"}],
)
def test_a_file_with_a_true_checksum_is_still_checked(tmp_path, damage):
    state = storage.load(FIXTURE, "duals", dict)
    state["closed_form"] |= damage
    storage.save(tmp_path / "duals.json", "duals", state)
    with pytest.raises(fl.InputError, match="damaged"):
        fl.Duals.load(tmp_path / "duals.json")


@pytest.fixture
def solves(monkeypatch):
    """The scores of each request that a `DualRanker` solves."""
    seen = []

    def recorded(scores, *arguments, **options):
        solution = fl.solve(scores, *arguments, **options)
        seen.append(scores)
        return solution

    monkeypatch.setattr(dual_ranker, "solve", recorded)
    return seen


def test_each_slot_takes_its_likeliest_remaining_item(solves):
    ranker = fl.DualRanker(k=5, refresh=7)
    for seed in range(30):
        scores, groups = synthetic(seed)
        scores *= [1, 0.01, 100][seed % 3]  # the stored η then leaves slots empty, or overfull
        ranking = ranker.rank(scores, groups)
        assert len(set(ranking)) == len(ranking) == 5
        assert len(solves) == seed // 7 + 1
        matrix = ranker.duals.project(scores, groups)
        for slot, item in enumerate(ranking):
            assert matrix[item, slot] >= np.delete(matrix[:, slot], ranking[:slot]).max() - 1e-9


def test_a_slot_that_nothing_is_likely_in_takes_the_best_item():
    ranker = fl.DualRanker([], k=2)
    ranker.rank([9, 8, 7], None)
    assert ranker.rank([1, 3, 2], None).tolist() == [1, 2]


def test_new_groups_and_slots_trigger_a_solve(solves):
    ranker = fl.DualRanker(k=3)
    for labels, count in [("ab", 1), ("aabb", 2), ("b", 2), ("aabc", 3), ("abca", 3)]:
        ranking = ranker.rank(np.linspace(1, 0.5, len(labels)), list(labels))
        assert len(set(ranking)) == min(3, len(labels))
        assert len(solves) == count


def test_ties_far_from_the_solved_scale_go_by_lot():
    ranker = fl.DualRanker([], k=1, refresh=1000, rng=0)
    ranker.rank([1, 0.5], None)
    firsts = [ranker.rank([-1e12] * 4, None)[0] for _ in range(400)]
    assert np.bincount(firsts, minlength=4).min() > 60


def test_ties_do_not_follow_row_order():
    ranker = fl.DualRanker(k=1, rng=0)
    firsts = [ranker.rank([1, 1, 1, 1], list("aabb"))[0] for _ in range(400)]
    assert np.bincount(firsts, minlength=4).min() > 60


def test_a_refused_request_leaves_the_ranker_unchanged(solves):
    ranker = fl.DualRanker(fl.DisparateTreatment(), refresh=2)
    fine, groups = [0.9, 0.8, 0.8, 0.7], list("AABB")
    ranker.rank(fine, groups)
    with pytest.raises(fl.InputError, match="negative"):
        ranker.rank([0.9, 0.8, 0.8, -1], groups)
    ranker.rank(fine, groups)
    stored = ranker.duals
    with pytest.raises(fl.InfeasibleError):
        ranker.rank([0.9, 0.9, 0.01, 0.01], groups)
    assert ranker.duals is stored
    assert len(solves) == 1
    ranker.rank(fine, groups)
    assert len(solves) == 2


def test_threads_share_one_count(solves):
    ranker = fl.DualRanker(k=3, refresh=10)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: ranker.rank(*synthetic(seed)), range(200)))
    assert len(solves) == 20


def test_the_ranker_reads_its_ledger_at_each_solve():
    ledger = fl.Ledger({0: 10, 1: 10}, discount=1)
    ranker = fl.DualRanker(fl.MultiSession(ledger, 1), k=3, refresh=1, on_infeasible="closest")
    for seed in range(100):
        request = synthetic(seed, count=2)
        ledger.record_ranking(ranker.rank(*request), *request)
    assert ledger.levels[1] == pytest.approx(ledger.levels[0], rel=0.02)
    with pytest.raises(fl.InputError, match="one request"):
        fl.DualRanker(fl.SourceParity(ledger, 0, 0.1))


def plain_ranking(matrix, argument, order):
    """The rule in NumPy, for requests without ties."""
    ranking, left = np.empty(len(order), int), list(range(len(matrix)))
    for slot in order:
        ranking[slot] = max(left, key=lambda i: (matrix[i, slot].round(9), argument[i, slot]))
        left.remove(ranking[slot])
    return ranking


@pytest.mark.parametrize("kind", [fl.DemographicParity, fl.DisparateImpact])
@pytest.mark.parametrize("gamma", [1, 0.01])
def test_reuse_follows_the_formula(kind, gamma):
    v, w = np.array([0.5, 1, 0.2, 0.7]), np.array([1, 0.5, 0.4, 0.1])
    options = {"position_weights": v, "exposure_weights": w, "regularization": gamma}
    ranker = fl.DualRanker(kind(0.9), refresh=10, on_infeasible="closest", **options)
    for seed in range(60):
        scores, groups = synthetic(seed)
        scores *= [1, 0.5, 2][seed % 3]
        ranking = ranker.rank(scores, groups)
        form = ranker.duals.closed_form
        [charge] = form.charges
        prices = np.array([charge.prices[g] for g in groups]) * (scores if charge.scored else 1)
        rescaled = (scores - form.scale.top) / form.scale.spread
        argument = (np.outer(rescaled, v) - np.outer(prices, w) - form.slot_prices) / gamma
        matrix = ranker.duals.project(scores, groups)
        if seed % 10:  # A solved request has items that its multipliers tie.
            assert ranking.tolist() == plain_ranking(matrix, argument, [1, 3, 0, 2]).tolist()


def test_a_refused_request_draws_no_lots():
    rankers = [fl.DualRanker(k=1, rng=0) for _ in range(2)]
    tied = [1] * 8, list("aaaabbbb")
    for _ in range(20):
        assert rankers[0].rank(*tied) == rankers[1].rank(*tied)
        with pytest.raises(fl.InputError, match="missing"):
            rankers[0].rank([1, 1], ["a", None])


def test_a_request_past_the_limit_is_refused_between_refreshes():
    ranker = fl.DualRanker(k=200)
    ranker.rank(*synthetic(n=200))
    with pytest.raises(fl.InputError, match="2,000,000"):
        ranker.rank(*synthetic(n=10_001))


def test_prices_that_overflow_are_refused():
    duals = fl.solve([9e-150, 5e-150], [0, 1], fl.DisparateImpact(), k=1, method="dual").duals
    with pytest.raises(fl.InputError, match="too far"):
        duals.project([1e100, 1e100], [0, 1])


def test_neighbouring_seeds_draw_unrelated_lots():
    rankers = [fl.DualRanker([], k=3, rng=seed) for seed in range(2)]
    drawn = [{tuple(each.rank(np.ones(200), None)) for _ in range(50)} for each in rankers]
    assert len(drawn[0] | drawn[1]) == 100


def test_a_copy_counts_its_own_requests(solves):
    ranker = fl.DualRanker(k=3, refresh=4)
    rankers = ranker, copy.copy(ranker)
    for seed in range(40):
        rankers[seed % 2].rank(*synthetic(seed))
    assert len(solves) == 10
