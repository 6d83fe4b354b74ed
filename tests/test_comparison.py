"""`compare` and its pictures, against loops over the public calls."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairlp as fl
from fairlp import comparison
from fairlp.solvers.matrix import primal
from tests import data
from tests.solvers.matrix.test_paths import synthetic

K = 3
V = fl.position_weights("logarithmic", K)
FIGURES = "utility", "ratio", "violation"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def stream(lists=40, n=12):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 3, (lists, n))
    return rng.random((lists, n)) * rng.uniform(0.5, 1, (lists, 1)) ** groups, groups


def study(scores, groups, constraints=None, **options):
    options = {"k": K, "regularizations": [0.1], "refresh": [1, 5]} | options
    return fl.compare(scores, groups, constraints, **options)


def assert_same(table, other):
    for name in FIGURES:
        np.testing.assert_allclose(table[name], other[name], atol=1e-12)


def exposure_of(ranker, scores, groups):
    exposure = np.zeros(scores.shape)
    for row, *request in zip(exposure, scores, groups, strict=True):
        row[ranker.rank(*request)] = V
    return exposure


def test_compare_has_a_row_for_each_path_and_says_which_failed(monkeypatch):
    monkeypatch.setitem(primal.SETTINGS, "OSQP", {"max_iter": 1})
    table = fl.compare(*synthetic(), k=3, regularizations=[1, 0.01])
    frame = table.to_pandas()
    assert len(frame) == 5 + 2 * 6
    assert not {"refresh", "ratio"} & set(table)
    failed, rest = frame[frame.solver == "OSQP"], frame[frame.solver != "OSQP"]
    assert failed.status.str.startswith("failed: OSQP stopped with the status").all()
    assert failed.utility.isna().all()
    assert set(rest.status) == {"optimal"}
    assert rest.dropna().distance.max() < 1e-5
    newton = frame[frame.solver == "Newton"].utility.tolist()
    assert newton[1] == fl.solve(*synthetic(), k=3, method="dual").utility
    assert newton[0] < newton[1] <= frame.utility[0] + 1e-9
    lines = fl.plot.comparison(table, "distance").lines
    assert [line.get_label() for line in lines] == ["primal, SCS", "dual, Newton", "dual, SCS"]
    assert lines[1].get_xdata().tolist() == [0.01, 1]


def test_compare_raises_what_solve_would():
    with pytest.raises(fl.InfeasibleError):
        fl.compare([0.9, 0.9, 0.01, 0.01], list("AABB"), fl.DisparateTreatment())
    with pytest.raises(fl.InputError, match="2,000,000"):
        fl.compare(np.ones(2001), np.arange(2001) % 2, k=1000)
    with pytest.raises(fl.InputError, match="no distance"):
        fl.plot.comparison(fl.compare(*synthetic(), k=3, solvers=[]), "distance")


@pytest.mark.parametrize("kind", [fl.DemographicParity, fl.DisparateTreatment])
def test_a_stream_has_the_figures_of_a_loop(kind):
    scores, groups = stream()
    goal, options = kind(0.9), {"k": K, "on_infeasible": "closest"}
    table = study(scores, groups, goal, **options)
    assert table["method"] == ["exact", "dual", "dual", "online"]
    assert table["refresh"] == [1, 1, 5, None]
    assert table["status"][2:] == ["approximate"] * 2
    requests = list(zip(scores, groups, strict=True))
    solved = [
        [fl.solve(*request, goal, **options, **path).exposure for request in requests]
        for path in ({}, {"method": "dual", "regularization": 0.1})
    ]
    rankers = (
        fl.DualRanker(goal, refresh=5, regularization=0.1, rng=0, **options),
        fl.OnlineRanker(goal, rng=0, **options),
    )
    ranked = [exposure_of(ranker, scores, groups) for ranker in rankers]
    merits = np.bincount(groups.ravel(), scores.ravel() if kind is fl.DisparateTreatment else None)
    for row, exposure in enumerate(np.array(solved + ranked)):
        measures = np.bincount(groups.ravel(), exposure.ravel()) / merits
        ratio = measures.min() / measures.max()
        expected = (scores * exposure).sum(axis=1).mean(), ratio, max(1 - ratio / 0.9, 0)
        assert [table[name][row] for name in FIGURES] == pytest.approx(expected, abs=1e-9)
    assert min(table["seconds"]) > 0


def test_a_stream_takes_groups_in_every_form():
    scores, groups = stream()
    clean, labels = study(scores, groups), np.array(list("abc"))[groups]
    assert_same(study(scores.tolist(), labels.tolist()), clean)
    assert_same(study(pd.DataFrame(scores), pd.DataFrame(labels)), clean)
    assert_same(study(scores, fl.Membership(np.eye(3)[groups])), clean)
    assert_same(study(scores, {"era": labels}), clean)
    both = {"era": labels, "same": np.zeros_like(groups)}
    assert_same(study(scores, both, fl.DemographicParity(on=("era", "same"))), clean)
    twice = [fl.DemographicParity(), fl.DemographicParity(0.1, on="era")]
    assert study(scores, {"era": labels}, twice)["utility"][0] == pytest.approx(clean["utility"][0])
    shared = study(scores, np.tile(groups[0], (len(scores), 1)))
    assert_same(study(scores, groups[0]), shared)
    assert_same(study(sparse.csr_array(scores), groups[0]), shared)


def test_padding_and_empty_lists_count_for_nothing():
    scores, groups = stream()
    padding = (0, 1), (2, 0)
    padded = np.pad(scores, padding, constant_values=-np.inf), np.pad(groups, padding)
    assert_same(study(*padded), study(scores, groups))


def test_lists_may_be_shorter_than_k():
    scores, groups = stream()
    scores[::2, 2:] = -np.inf
    table = study(scores, groups, on_infeasible="closest")
    batch = fl.solve_batch(scores, groups, k=K, on_infeasible="closest")
    assert table["utility"][0] == pytest.approx(batch.utility.mean())
    assert table["status"] == ["optimal", "optimal", "approximate", "approximate"]


def test_one_infeasible_list_makes_a_stream_infeasible():
    arguments = (
        [[0.9, 0.8, 0.8, 0.7], [0.9, 0.9, 0.01, 0.01]],
        list("AABB"),
        fl.DisparateTreatment(),
    )
    with pytest.raises(fl.InfeasibleError, match="In list 1"):
        study(*arguments, k=4)
    assert study(*arguments, k=4, on_infeasible="closest")["status"][:2] == ["closest"] * 2


def test_general_solvers_agree_on_every_list_of_a_stream():
    frame = study(*stream(4), solvers=["CLARABEL", "SCS"]).to_pandas()
    solved = frame[(frame.regularization == 0.1) & (frame.refresh == 1)]
    assert solved.solver.tolist() == ["CLARABEL", "SCS", "Newton", "SCS"]
    assert solved.distance.iloc[0] == 0 < solved.distance.iloc[1:].min()
    assert solved.distance.max() < 1e-6
    assert frame[frame.refresh == 5].distance.isna().all()


def test_the_defaults_for_a_stream_run_no_general_solver():
    table = fl.compare(*stream(3), k=K)
    assert set(table["solver"]) == {"simplex", "Newton", "OnlineRanker"}
    assert table["refresh"][1:5] == [1, 2, 10, 50]
    assert study(*stream(3), refresh=7)["refresh"] == [1, 7, None]


def test_a_quota_for_each_list_is_judged_in_the_mean():
    table = study(*stream(), fl.Quota({0: (None, 0.5)}), on_infeasible="closest")
    assert table["violation"][0] < 1e-9
    assert table["status"][-1].startswith("failed: ")


def test_a_ranker_that_refuses_the_problem_is_only_a_row():
    floor = study(*stream(), [fl.DemographicParity(0.1), fl.UtilityFloor(0.1)])
    assert [status[:6] for status in floor["status"]] == ["optima", "optima", "failed", "approx"]
    assert "belongs to one request" in floor["status"][2]
    separate = study(*stream(), exposure_weights=[1, 1, 1], on_infeasible="closest")
    assert separate["status"][-1] == "failed: OnlineRanker takes no exposure_weights"
    assert len(fl.plot.comparison(separate, "ratio").lines) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refresh": [1, 0]}, "refresh must be an integer"),
        ({"refresh": "50"}, "refresh must be an integer"),
        ({"constraints": fl.AtMost(2)}, "neither rules"),
        ({"constraints": fl.MultiSession(fl.Ledger({0: 1, 1: 1, 2: 1}))}, "requests before"),
    ],
)
def test_a_stream_refuses_what_no_row_could_serve(options, message):
    with pytest.raises(fl.InputError, match=message):
        study(*stream(), **options, on_infeasible="closest")


def test_one_list_has_nothing_to_refresh():
    with pytest.raises(fl.InputError, match="refresh needs a stream"):
        study(*synthetic())


def test_reuse_is_unfair_on_the_movies():
    table = fl.compare(*data.movies(), k=10, regularizations=[0.01], refresh=[1, 2, 50])
    assert table["ratio"] == pytest.approx([1, 1, 0.65, 0.47, 1], abs=0.03)


def test_the_pictures_show_the_tables_figures():
    table = study(*stream(), regularizations=[1, 0.01], refresh=[5, 1])
    utility, ratio, seconds = fl.plot.comparison(table).figure.axes
    costs = [100 * (1 - table["utility"][row] / table["utility"][0]) for row in (4, 2)]
    np.testing.assert_allclose(utility.lines[0].get_xydata().T, [[0.01, 1], costs])
    assert [line.get_label() for line in ratio.lines] == ["γ = 1", "γ = 0.01", "OnlineRanker"]
    np.testing.assert_allclose(ratio.lines[0].get_xydata().T, [[1, 5], table["ratio"][2:0:-1]])
    assert ratio.lines[2].get_ydata()[0] == table["ratio"][-1]
    assert seconds.lines[1].get_ydata()[0] == "dual, Newton, refresh 5"
    assert sorted(np.concatenate([line.get_xdata() for line in seconds.lines])) == sorted(
        table["seconds"]
    )
    _, ax = plt.subplots()
    assert fl.plot.comparison(table, ax=ax) is ax
    assert ax.get_ylabel() == utility.get_ylabel()


def test_the_default_picture_has_what_the_table_has():
    def titles(table):
        return [ax.get_ylabel()[:16] for ax in fl.plot.comparison(table).figure.axes]

    shares = study(*stream(), fl.ExposureShare({2: (0.4, None)}), refresh=5)
    assert titles(shares) == ["pooled violation", ""]
    assert titles(study(*stream(), regularizations=[])) == [""]
    with pytest.raises(fl.InputError, match="no ratio"):
        fl.plot.comparison(shares, "ratio")
    with pytest.raises(fl.InputError, match="measure"):
        fl.plot.comparison(shares, "time")


def test_a_linear_constraint_needs_every_position():
    (scores, _), first = stream(), fl.LinearConstraint(np.arange(12) < 4, upper=0.5)
    expected = fl.solve_batch(scores, None, first, k=K).utility.mean()
    assert study(scores, None, first)["utility"][0] == pytest.approx(expected)
    scores[::2, 8:] = -np.inf
    with pytest.raises(fl.InputError, match="without padding"):
        study(scores, None, first)


def test_what_a_path_pays_once_is_not_in_its_time(monkeypatch):
    """The clock stands still, but for the first solve of each problem on each path."""
    seen = set()

    def solve(scores, groups, **options):
        seen.add((len(scores), repr(options)))
        return fl.solve(scores, groups, **options)

    monkeypatch.setattr(comparison, "solve", solve)
    monkeypatch.setattr(comparison, "time", SimpleNamespace(perf_counter=seen.__len__))
    assert set(study(*stream(), fl.ExposureShare({0: (0.4, None)}))["seconds"]) == {0}
    assert len(seen) == 2
