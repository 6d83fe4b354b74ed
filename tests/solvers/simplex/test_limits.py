"""The exact path where it is hardest: spread scores, outliers, no fair policy, long solves."""

import os
import queue
import signal

import numpy as np
import pytest

import fairlp as fl
from fairlp.model import goals as kinds
from fairlp.solvers import long_step, simplex
from fairlp.solvers.per_query import QueryStages
from tests.contract.backends import force
from tests.oracles import rational
from tests.oracles.reference import RATIOS, Case

CASES = int(os.environ.get("FAIRLP_CASES", "200"))


def test_a_ratio_far_below_one_is_found():
    scores, groups, treatment = [0.7, 1e-4, 3e-5], list("abc"), fl.DisparateTreatment()
    batch = fl.solve_batch([scores, [0.5] * 3], groups, treatment, k=2, on_infeasible="closest")
    for solution in (
        fl.solve(scores, groups, treatment, k=2, on_infeasible="closest"),
        fl.fairest(scores, groups, treatment, k=2, max_loss=0.5),
        fl.frontier(scores, groups, treatment, k=2)[-1],
        batch[0],
    ):
        assert solution.ratio == pytest.approx(2.9435e-4, rel=1e-4)
        assert solution.utility == pytest.approx(0.700053, abs=1e-6)
    assert batch.closest.tolist() == [True, False]
    with pytest.raises(fl.InfeasibleError):
        fl.solve(scores, groups, treatment, k=2, method="dual")


@pytest.mark.parametrize("orders", [12, 30])
@pytest.mark.usefixtures("either_simplex")
def test_spread_scores_agree_with_fractions(orders):
    cases = [rational.spread_case(seed, orders) for seed in range(CASES // 4)]
    assert 0.3 < np.mean([rational.check_closest(case) for case in cases]) < 0.9
    for seed, case in enumerate(cases):
        rational.check_fairest(case, [0, 1e-9, 1e-3, 0.1, 1][seed % 5])
    for case in cases[::5]:
        rational.check_frontier(case)


def test_spread_scores_under_rules_agree_with_fractions():
    seeds = *range(CASES // 4), 3375, 3632  # in these, rules leave only the least scores
    cases = [rational.with_rules(rational.spread_case(seed), seed) for seed in seeds]
    assert 0.2 < np.mean([rational.check_closest(case) for case in cases]) < 0.9


@pytest.mark.parametrize("kind", RATIOS[1:])
def test_the_dual_path_meets_a_due_of_thirteen_orders_less(kind):
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    for scores in rng.uniform(0.1, 1, (20, 60)) * np.where(groups, 1, 1e-13):
        dual = fl.solve(scores, groups, kind(), k=10, method="dual")
        assert dual.ratio == pytest.approx(1, abs=1e-9)
        assert dual.utility == pytest.approx(
            fl.solve(scores, groups, kind(), k=10).utility, rel=0.01
        )


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.usefixtures("either_simplex")
def test_long_lists_of_spread_scores_are_proven(kind):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 6, (CASES // 2, 30))
    powers = np.take_along_axis(rng.uniform(0, 8, (len(groups), 6)), groups, 1)
    scores = 10 ** -(powers + rng.uniform(0, 4, groups.shape))
    closest = fl.solve_batch(scores, groups, kind(), k=6, on_infeasible="closest")
    fairest = fl.fairest(scores, groups, kind(), k=6, max_loss=1.0)
    for one, other in zip(closest, fairest, strict=True):
        assert one.ratio == pytest.approx(other.ratio, rel=1e-7)
        assert one.utility == pytest.approx(other.utility, rel=1e-6)
        assert one.gap <= 1e-6 * one.greedy_utility


def outlier_case(seed, outlier):
    """Synthetic: ordinary scores but for one or two, under parity and perhaps a share."""
    rng = np.random.default_rng(seed)
    n, k = 6, int(rng.integers(1, 4))
    scores, groups = rng.random(n).round(2) - rng.choice([0, 1]), np.arange(n) % rng.integers(2, 5)
    scores[rng.choice(n, 2)] = outlier
    share = fl.ExposureShare({1: (rng.choice([0.0, 0.125]), rng.choice([0.75, 1.0]))}, "g")
    parity = fl.DemographicParity(rng.choice([1, 1, 0.5]), "g")
    v = [1 / np.log2(np.arange(k) + 2), 0.5 ** np.arange(k)][seed % 2]
    w = v if rng.random() < 0.8 else v[::-1].copy()
    return Case(
        scores, {"g": groups.tolist()}, [[parity], [share], [share, parity]][seed % 3], v, w
    )


@pytest.mark.parametrize("outlier", [-1e9, -1e30, -1e100, 1e30])
@pytest.mark.usefixtures("either_simplex")
def test_an_outlier_spoils_neither_the_optimum_nor_the_gap(outlier):
    for seed in range(CASES // 4):
        rational.check_closest(outlier_case(seed, outlier))


@pytest.mark.parametrize("ratio", [1.0, 0.9])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.usefixtures("either_simplex")
def test_an_outlier_in_the_last_slot_leaves_the_others_their_best_order(count, ratio):
    rng, parity = np.random.default_rng(count), fl.DemographicParity(ratio)
    groups = np.arange(12) % count
    scores = rng.random(12) * (1 - 0.2 * groups)
    mild, wild = (fl.solve(np.append(scores[:-1], low), groups, parity) for low in (-1e3, -1e30))
    assert mild.matrix[-1, -1] == pytest.approx(1)
    assert scores[:-1] @ wild.exposure[:-1] == pytest.approx(scores[:-1] @ mild.exposure[:-1])


@pytest.mark.parametrize("each", [(0.03, 1.0), (0.0, 0.01)])
def test_shares_that_cannot_add_up_are_refused(each):
    scores, groups = np.random.default_rng(0).random((20, 100)), np.arange(100) % 50
    with pytest.raises(fl.InfeasibleError, match="20 of 20") as caught:
        fl.solve_batch(scores, groups, fl.ExposureShare(each=each), k=10)
    exposure = caught.value.closest[0].exposure
    np.testing.assert_allclose(np.bincount(groups, exposure) / exposure.sum(), 0.02)


def test_only_a_tie_that_is_shown_and_can_move_takes_another_stage(monkeypatch):
    staged, raise_ratio = [], QueryStages.raise_ratio
    monkeypatch.setattr(QueryStages, "raise_ratio", lambda *a: staged.append(1) or raise_ratio(*a))
    for scores, floor, ratio, count in [
        ([0.9, 0.8, 0.1, 0.1], 0.1, 1 / 9, 0),
        ([0.9, 0.9, 0.1, 0.1], 0.5, 1, 0),
        ([0.9, 0.9, 0.1, 0.1], 0.1, 1, 1),
    ]:
        exposure = fl.solve(scores, list("abab"), fl.ExposureShare(each=(floor, 1)), k=1).exposure
        assert (exposure[1] / exposure[0], len(staged)) == (pytest.approx(ratio), count)


def test_one_group_alone_is_fair_beside_a_share_out_of_reach():
    constraints = [fl.ExposureShare({0: (0.3, 0.6)}), fl.DemographicParity(0.7)]
    solution = fl.solve([0.5], [0], constraints, on_infeasible="closest")
    assert (solution.status, solution.violation) == ("closest", pytest.approx(0.4 / 0.6))


def test_a_failure_names_its_list(monkeypatch):
    solve = simplex.solve

    def fail_on_a_quarter(fields, *rest):
        mixture, results, multipliers, _ = solve(fields, *rest)
        task = simplex.SimplexTask(*fields)
        results["outcome"][task.scores[task.starts[:-1]] == 0.25] = kinds.FAILED
        return mixture, results, multipliers, True

    force(monkeypatch, "simplex")
    monkeypatch.setattr(simplex, "solve", fail_on_a_quarter)
    scores = np.random.default_rng(0).uniform(0.5, 1, (9, 6))
    scores[7, 0] = 0.25
    with pytest.raises(fl.SolverError, match="In list 7"):
        fl.solve_batch(scores, list("abcabc"), fl.DisparateImpact(), k=2)


@pytest.mark.parametrize(("kernel", "count"), [(simplex, 100), (long_step, 250)])
def test_ctrl_c_stops_a_long_solve(kernel, count, monkeypatch):
    force(monkeypatch, kernel.__name__.removeprefix("fairlp.solvers."))
    fl.solve([0.9, 0.8, 0.7], list("abc"), fl.DisparateImpact(), k=1)
    solve, outcomes = kernel.solve, queue.Queue()

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)  # in this thread, so that no wait is cut short
        _, results, *_ = returned = solve(*arguments)
        outcomes.put(results["outcome"].item())
        return returned

    monkeypatch.setattr(kernel, "solve", interrupted)
    scores, groups = np.random.default_rng(0).random(5000), np.arange(5000) % count
    with pytest.raises(KeyboardInterrupt):
        fl.solve(scores, groups, fl.DisparateImpact(0.9), k=500)
    assert outcomes.get(timeout=30) == kinds.FAILED
