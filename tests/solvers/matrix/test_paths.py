"""The primal and dual paths, against an independent statement of their programs."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest

import fairlp as fl
from fairlp.solvers.matrix import newton, primal
from fairlp.solvers.matrix import path as matrix
from tests import data
from tests.oracles import reference
from tests.oracles.reference import random_case

LINEAR = [{"method": "primal", "solver": name} for name in ("HIGHS", "CLARABEL", "SCS")]
REGULARISED = [
    {"method": "dual"},
    {"method": "dual", "solver": "SCS"},
    {"method": "dual", "solver": "OSQP"},
    *({"method": "primal", "solver": name, "regularization": 0.01} for name in primal.SETTINGS),
]


def paths(options):
    return pytest.mark.parametrize("path", options, ids=lambda o: "-".join(map(str, o.values())))


def synthetic(seed=0, n=24, count=3):
    rng = np.random.default_rng(seed)
    groups = np.arange(n) % count
    return rng.random(n) * (1 - 0.2 * groups), groups


def spread(case):
    """The range of the k + 1 best scores and each group's best."""
    u = case.scores
    best = [np.sort(u)[::-1][: len(case.v) + 1].min()]
    for constraint in case.constraints:
        if not isinstance(constraint, fl.LinearConstraint):
            labels = reference.labels_of(case, constraint)
            best += [u[[g == label for g in labels]].max() for label in set(labels) - {None}]
    return u.max() - min(best) or np.ptp(u) or 1.0


def quadratic_optimum(case, gamma, more=lambda p: []):
    """By Clarabel, on a row for every pair of groups."""
    p = cp.Variable((len(case.scores), len(case.v)), nonneg=True)
    a, b = reference.inequalities(case)
    scaled = (case.scores - case.scores.max()) / spread(case)
    objective = scaled @ p @ case.v / case.v.max() / gamma - cp.sum_squares(p) / 2
    rows = [cp.sum(p, axis=0) == 1, cp.sum(p, axis=1) <= 1, a @ p @ case.w <= b, *more(p)]
    cp.Problem(cp.Maximize(objective), rows).solve("CLARABEL", **primal.SETTINGS["CLARABEL"])
    return p.value


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("gamma", [1, 0.1, 0.01, 1e-3, 1e-4])
def test_newton_finds_the_quadratic_optimum(gamma):
    solved = 0
    for seed in range(50):
        case = random_case(seed, most_groups=5)
        exact = case.solve(on_infeasible="closest")
        if exact.status == "closest":
            continue
        solved += 1
        solution = case.solve(method="dual", regularization=gamma)
        np.testing.assert_allclose(solution.matrix, quadratic_optimum(case, gamma), atol=1e-5)
        assert reference.violation(case, solution.exposure) <= 1e-9
        projected = solution.duals.project(case.scores, case.groups)
        np.testing.assert_allclose(projected, solution.matrix, atol=1e-8)
        np.testing.assert_allclose(projected.sum(0), 1, atol=1e-8)
        bound = gamma * len(case.v) / 2 * spread(case) * case.v.max()
        assert exact.utility - solution.utility <= solution.gap + 1e-12 <= bound + 1e-9
    assert solved > 25


@paths(LINEAR[1:])  # tests/contract has the default solver
def test_the_primal_finds_the_linear_optimum(path):
    for seed in range(25):
        case = random_case(seed, most_groups=5)
        solution, best = case.solve(on_infeasible="closest", **path), reference.best_utility(case)
        assert (solution.status == "closest") == (best is None)
        if best is not None:
            assert solution.utility == pytest.approx(best, rel=1e-6, abs=1e-9)
            assert reference.violation(case, solution.exposure) <= 1e-6


@paths([*LINEAR, {"method": "primal", "solver": "OSQP"}])
def test_the_job_seekers(path):
    scores, weights = [0.82, 0.81, 0.80, 0.79, 0.78, 0.77], 1 / np.log(np.arange(2, 8))
    for kind, best in zip(reference.RATIOS, [3.803072, 3.804421, 3.803111], strict=True):
        solution = fl.solve(scores, list("mmmfff"), kind(), position_weights=weights, **path)
        assert solution.utility == pytest.approx(best, abs=1e-6)


@paths(REGULARISED[1:])
@pytest.mark.parametrize("k", [4, 9])
def test_every_solver_gives_newtons_multipliers(path, k):
    scores, groups = synthetic(n=9)
    constraints = [fl.DemographicParity(0.95), fl.ExposureShare({1: (0.34, 1.0)})]
    ours = fl.solve(scores, groups, constraints, k=k, method="dual")
    theirs = fl.solve(scores, groups, constraints, k=k, **path)
    np.testing.assert_allclose(theirs.matrix, ours.matrix, atol=1e-5)
    np.testing.assert_allclose(theirs.duals.project(scores, groups), ours.matrix, atol=1e-5)
    for a, b in zip(theirs.duals.multipliers, ours.duals.multipliers, strict=True):
        assert a == pytest.approx(b, abs=1e-5)


@paths([LINEAR[0], {"method": "dual", "regularization": 1e-7}])
@pytest.mark.parametrize("kind", reference.RATIOS)
def test_multipliers_are_in_the_exact_paths_units(path, kind):
    scores, groups = synthetic()
    options = {"position_weights": [3, 2, 1.5], "exposure_weights": [20, 9, 7]}
    exact = fl.solve(50 * scores, groups, kind(0.9), **options).duals.multipliers[0]
    result = fl.solve(50 * scores, groups, kind(0.9), **options, **path).duals.multipliers[0]
    assert result == pytest.approx(exact, rel=1e-4, abs=1e-6)


@paths(LINEAR + REGULARISED)
def test_the_scale_and_origin_of_scores_change_nothing(path):
    scores, groups = synthetic()

    def policy(scores, constraint):
        return fl.solve(scores, groups, constraint, k=4, **path).exposure

    for factor in (1e-8, 1e8):
        result = policy(factor * scores, fl.DisparateTreatment())
        np.testing.assert_allclose(result, policy(scores, fl.DisparateTreatment()), atol=1e-5)
    np.testing.assert_allclose(policy(scores - 1e6, None), policy(scores, None), atol=1e-5)


@paths(LINEAR)
def test_free_ties_go_to_the_highest_ratio(path):
    solution = fl.solve([1, 1, 1], list("abb"), fl.DemographicParity(0.2), k=1, **path)
    np.testing.assert_allclose(solution.exposure, 1 / 3, atol=1e-6)


@paths(LINEAR + REGULARISED)
@pytest.mark.parametrize("merit", [1e-6, 1e-10, 1e-20])
def test_tiny_merit_is_fair_or_an_error(path, merit):
    scores, groups = np.array([merit, 0.9, 0.8, 0.5, 0.4]), np.array([0, 1, 1, 2, 2])
    try:
        exposure = fl.solve(scores, groups, fl.DisparateTreatment(), k=2, **path).exposure
    except fl.SolverError:
        assert path not in (LINEAR[0], REGULARISED[0]) or merit < 1e-10
        return
    measures = np.bincount(groups, exposure) / np.bincount(groups, scores)
    np.testing.assert_allclose(measures, measures[1], rtol=2e-6)


def test_newton_reaches_items_far_below_scores_that_nearly_tie():
    scores, groups = synthetic()
    scores[:8] = 1 + np.arange(8) * 1e-11
    arguments = scores, groups, fl.ExposureShare({0: (0.99, 1)})
    solution = fl.solve(*arguments, k=5, method="dual")
    assert solution.utility == pytest.approx(fl.solve(*arguments, k=5).utility, abs=1e-9)
    assert solution.violation <= 1e-9


@pytest.mark.parametrize("seed", [0, 1, 7, 10, 13])
def test_newton_finds_a_closest_policy_that_is_the_only_one(seed):
    rng = np.random.default_rng(seed)
    groups = (rng.random(980) < 0.35) * 1
    scores = rng.lognormal(0, 0.1, 980) * np.where(groups, 0.3, 1)
    constraints = [fl.DemographicParity(), fl.MultiSession(fl.Ledger({0: 650, 1: 350}))]
    options = {"k": 10 + 10 * (seed % 2), "on_infeasible": "closest"}
    solution = fl.solve(scores, groups, constraints, method="dual", **options)
    nearest = fl.solve(scores, groups, constraints, **options).violation
    assert solution.status == "closest"
    assert solution.ratio >= 1 - 1e-9
    assert solution.violation == pytest.approx(nearest, abs=2e-7)


@paths([LINEAR[0], REGULARISED[0]])
def test_multi_session_keeps_its_gap(path):
    ledger = fl.Ledger({0: 5, 1: 3})
    ledger.record_ranking([0], [0.2, 0.1], [0, 1])
    for seed in range(1000 if path["method"] == "dual" else 100):
        scores, groups = synthetic(seed, 12, 2)
        ledger.record(fl.solve(scores, groups, fl.MultiSession(ledger, 0), k=3, **path))
        assert ledger.levels[0] - ledger.levels[1] == pytest.approx(0.04, abs=1e-8)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("gamma", [1, 0.01, 1e-4])
def test_the_constraints_on_a_ledger_give_the_quadratic_optimum(gamma):
    scores, groups = synthetic(n=12, count=2)
    ledger = fl.Ledger({0: 5, 1: 4}, discount=1)
    ledger.record_ranking([0], [0.5, 0.1], [0, 1], viewer="served")
    ledger.record_ranking([1], [0.1, 0.3], [0, 1], viewer="neglected")
    case = reference.Case(
        scores, {"g": groups}, [fl.DemographicParity(0.1, "g")], np.array([3, 2, 1]), np.ones(3)
    )
    over_time = [fl.MultiSession(ledger, 1), fl.SourceParity(ledger, "served", 0.3)]
    both = case._replace(constraints=case.constraints + over_time)
    cap = 0.7 * both.solve().attainable_utility

    def more(p):
        gains = [scores * (groups == g) / size @ p @ case.w for g, size in enumerate([5, 4])]
        return [0.5 / 5 + gains[0] == 0.3 / 4 + gains[1], scores @ p @ case.v <= cap]

    solution = both.solve(method="dual", regularization=gamma)
    np.testing.assert_allclose(solution.matrix, quadratic_optimum(case, gamma, more), atol=1e-5)
    projected = solution.duals.project(scores, case.groups)
    np.testing.assert_allclose(projected, solution.matrix, atol=1e-8)
    assert solution.attainable_utility == pytest.approx(cap / 0.7)
    assert both.solve(method="primal").utility == pytest.approx(cap)


@pytest.mark.parametrize("outlier", [False, True])
def test_the_default_regularization_keeps_the_movies_utility(outlier):
    kept = []
    for scores, groups in list(zip(*data.movies(), strict=True))[::10]:
        u = np.where(outlier & (np.arange(100) == scores.argmin()), -1000, scores)
        kept.append(fl.solve(u, groups, k=10, method="dual").utility)
        kept[-1] /= fl.solve(u, groups, k=10).utility
    assert np.median(kept) >= 0.995


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: np.eye(*p.shape), "misses a constraint"),
        (lambda p: np.full_like(p, 1 / len(p)), "short of optimal"),
        (lambda p: 0.999 * p, "fills a slot wrongly"),
        (lambda p: np.nan * p, "fills a slot wrongly"),
    ],
)
@pytest.mark.parametrize("gamma", [None, 0.01])
def test_a_wrong_answer_is_never_returned(monkeypatch, spoil, message, gamma):
    def spoiled(*arguments):
        optimum = primal.solve_primal(*arguments)
        return optimum._replace(matrix=spoil(optimum.matrix))

    monkeypatch.setattr(matrix, "solve_primal", spoiled)
    with pytest.raises(fl.SolverError, match=message):
        fl.solve(*synthetic(), k=2, method="primal", regularization=gamma)


def test_an_unfinished_search_is_an_error(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ROUNDS", 1)
    with pytest.raises(fl.SolverError, match=r'Newton.*method="exact"'):
        fl.solve(*synthetic(), k=4, method="dual", regularization=1e-4)


@paths(LINEAR[1:] + REGULARISED[:3])
def test_eight_threads_get_the_serial_results(path):
    def run(seed):
        return fl.solve(*synthetic(seed), k=3, **path).matrix

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(8))), list(map(run, range(8))))


@paths(LINEAR + REGULARISED)
def test_a_solution_samples_its_matrix_in_silence_and_pickles(path, capfd):
    solution = pickle.loads(pickle.dumps(fl.solve(*synthetic(n=8), k=3, **path)))
    shown = solution.sample(20_000, rng=0)[:, None] == np.arange(8)[:, None]
    np.testing.assert_allclose(shown.mean(0), solution.matrix, atol=0.015)
    assert solution.method == path["method"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dual", "solver": "HIGHS"}, "'OSQP', 'SCS', not 'HIGHS'"),
        ({"method": "primal", "solver": "scs"}, "solver"),
        ({"method": "dual", "regularization": 0}, "regularization"),
        ({"method": "primal", "regularization": float("nan")}, "regularization"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.solve(*synthetic(), **options)


def test_the_primal_takes_no_memory_that_grows_as_n_squared():
    program = """
import resource, numpy as np, fairlp as fl
fl.solve([3, 2, 1], [0, 1, 2], method="primal")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
fl.solve(np.random.default_rng(0).random(6000), np.arange(6000) % 3, k=2, method="primal")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 1.5


@pytest.mark.parametrize("seed", [33, 55, 77, 87, 175])
def test_newton_reaches_a_level_far_from_zero(seed):
    rng = np.random.default_rng(seed)
    scores, groups = (
        1 / (1 + np.exp(-rng.normal(-5, 3, 30))),
        rng.choice(3, 30, p=[0.65, 0.25, 0.1]),
    )
    exact, dual = (
        fl.solve(scores, groups, fl.DisparateTreatment(), method=method, on_infeasible="closest")
        for method in ("exact", "dual")
    )
    assert dual.ratio == pytest.approx(exact.ratio, rel=1e-4)
    assert dual.utility == pytest.approx(exact.utility, rel=1e-2)


def test_the_dual_path_calls_an_infeasible_list_infeasible():
    both, infeasible = [fl.DisparateTreatment(), fl.DisparateImpact()], 0
    for rng in map(np.random.default_rng, range(40)):
        groups = rng.integers(3, size=30)
        scores = (rng.random(30) * 0.6**groups) ** 8
        exact = fl.solve(scores, groups, both, k=10, on_infeasible="closest")
        if exact.status == "closest":
            with pytest.raises(fl.InfeasibleError):
                fl.solve(scores, groups, both, k=10, method="dual")
            dual = fl.solve(scores, groups, both, k=10, method="dual", on_infeasible="closest")
            assert dual.status == "closest"
            assert dual.violation == pytest.approx(exact.violation, abs=2e-7)
            assert dual.duals.project(scores, groups).shape == (30, 10)
            infeasible += 1
    assert infeasible > 10
