"""What `status` and `violation` promise, where a budget or a bound is only just met or missed."""

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.oracles.providers_reference import Program, make_case

OBJECTIVES = [fl.Gini(on="a"), fl.NashWelfare(on="a"), fl.DemographicParity(on="a")]


def loss(result):
    return 1 - np.sum(result.utility) / np.sum(result.greedy_utility)


def test_a_fixed_share_that_needs_more_than_the_budget_is_refused_or_the_closest():
    given = [1, 0, 0], {"a": [0, 1, 0], "b": [1, 0, 2]}, fl.Gini(on="a")
    options = {"max_loss": 0.2, "subject_to": fl.ExposureShare({1: (0.3, 0.3)}, on="b")}
    with pytest.raises(fl.InfeasibleError, match=r"subject_to alone gives up 0\.3607"):
        fl.fairest(*given, **options)
    closest = fl.fairest(*given, **options, on_infeasible="closest")
    # The first item takes the second slot as often as its share allows, which leaves the first
    # slot to the only item of group 1.
    second = 1 / np.log2(3)
    share = 0.3 * (1.5 + second)
    on_top = (share - second) / (1 - second)
    assert closest.status == "closest"
    assert closest.exposure[:2] == pytest.approx([share, 1 - on_top * (1 - second)], abs=1e-5)


def floor_and_its_cost(seed, count):
    """A floor on a third of the groups, and the least part of the utility that it costs."""
    case = make_case(seed, lists=max(count // 2, 12), groups=count, n=4 + 3 * (count < 10))
    program, favoured = Program(case), (case.labels % 3 == 0) * 1.0
    best = program.best(program.utility, [favoured @ program.totals >= 0.45 * program.all])
    given = case.scores, {"a": case.groups, "b": case.groups % 3}
    options = {"subject_to": fl.ExposureShare({0: (0.45, 1)}, on="b"), **case.options}
    return given, options, 1 - best / program.greedy


@pytest.mark.parametrize("count", [6, 300])
@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_a_budget_that_is_only_just_enough_is_kept_and_one_just_short_is_refused(objective, count):
    given, options, needed = floor_and_its_cost(2, count)
    assert needed > 1e-3
    result = fl.fairest(*given, objective, max_loss=needed + 1e-7, **options)
    assert result.status[0] in ("optimal", "stopped")
    assert loss(result) <= needed + 1e-7 + 1e-9
    assert result.violation[0] <= 1e-7
    with pytest.raises(fl.InfeasibleError, match="subject_to alone gives up"):
        fl.fairest(*given, objective, max_loss=needed - 3e-7, **options)


@pytest.mark.parametrize("seed", range(8))
def test_a_frontier_under_a_fixed_share_is_optimal_only_within_the_tolerance(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 3, (2, 4)) / 2
    groups = {"a": rng.integers(3, size=(2, 4)), "b": np.arange(4) % 2}
    options = {"subject_to": fl.ExposureShare({1: (0.3, 0.3)}, on="b"), "k": 2, "scope": "pooled"}
    points = fl.frontier(scores, groups, fl.Gini(on="a"), points=3, **options)
    assert {point.status[0] for point in points} <= {"optimal", "stopped"}
    assert max(point.gap[0] for point in points if point.status[0] == "optimal") <= 1e-6
    assert max(point.violation[0] for point in points) <= 1e-7
    assert (np.diff(points.gini) <= 2e-6).all()


def test_a_search_that_runs_out_of_sweeps_says_so_and_keeps_the_budget():
    case = make_case(0, lists=150, groups=300, n=4)
    fair = fl.fairest(case.scores, case.groups, fl.NashWelfare(), max_loss=0.1, **case.options)
    lower = 0.8 * case.totals(fair.exposure) / fair.exposure.sum()
    floors = fl.ExposureShare({g: (x, 1) for g, x in zip(case.labels.tolist(), lower, strict=True)})
    options = {"subject_to": floors, "tolerance": 1e-9, **case.options}
    program = Program(case)
    needed = 1 - program.best(program.utility, program.shares(lower)) / program.greedy
    enough = fl.fairest(case.scores, case.groups, fl.Gini(), max_loss=needed + 1e-9, **options)
    assert (enough.status[0], enough[0].status) == ("stopped", "stopped")
    assert "stopped" in repr(enough)
    assert enough.gap[0] > 1e-9
    assert loss(enough) <= needed + 2e-8
    short = fl.fairest(
        case.scores, case.groups, fl.Gini(), max_loss=0, on_infeasible="closest", **options
    )
    assert short.closest[0]
    assert short.status[0] == "closest_stopped" or short.gap[0] <= 1e-9
    assert loss(short) == pytest.approx(needed, abs=1e-7)
    query, item = np.nonzero(case.real)
    columns = {"score": case.scores[case.real], "group": case.groups[case.real]}
    table = pd.DataFrame({"query": query, "item": item, **columns})
    options = {"k": 3, "scope": "pooled", "subject_to": floors, "tolerance": 1e-9}
    with pytest.warns(UserWarning, match="stopped before it reached the tolerance") as caught:
        fl.rerank(table, fl.Gini(), max_loss=needed + 1e-9, query="query", group="group", **options)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("scope", ["query", "pooled"])
@pytest.mark.parametrize(
    ("constraint", "violation"),
    [
        (fl.ExposureShare({"absent": (1e-4, 1)}, absent="ignore"), 1.0),
        (fl.ExposureShare({"b": (0.8, 1)}), (0.8 - 0.5) / 0.8),
        (fl.ExposureShare({"b": (0, 0.2)}), (0.5 - 0.2) / 0.2),
        (fl.ExposureShare({"b": (0, 0)}), 0.5),
        (fl.DisparateTreatment(0.4), (0.4 - 0.1) / 0.4),
        (fl.LinearConstraint([0, 1], lower=4), (4 - 1) / 4),
    ],
    ids=["starved", "floor", "ceiling", "ceiling of 0", "ratio", "linear"],
)
def test_violation_is_a_part_of_the_bound_that_is_missed(constraint, violation, scope):
    options = {"position_weights": [1, 1], "on_infeasible": "closest"}
    batch = fl.solve_batch([[1.0, 0.1]] * 2, ["a", "b"], constraint, scope=scope, **options)
    alone = fl.solve([1.0, 0.1], ["a", "b"], constraint, **options)
    assert [*batch.violation, alone.violation] == pytest.approx([violation] * 3)


@pytest.mark.parametrize("floor", [1e-6, 1e-10])
def test_a_tiny_floor_among_few_groups_is_not_taken_for_none(floor):
    groups = np.arange(30) % 3
    scores = np.random.default_rng(0).random((20, 30)) + (groups == 0)
    batch = fl.solve_batch(scores, groups, fl.ExposureShare(each=(floor, 1)), k=3, scope="pooled")
    shares = np.bincount(groups, batch.exposure.sum(axis=0)) / batch.exposure.sum()
    assert batch.status[0] == "optimal"
    assert shares.min() >= floor * (1 - 1e-3)
