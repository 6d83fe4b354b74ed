"""The viewers' side, as callers meet it: floors, traffic, losses, and their errors."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.data import movies

V = fl.position_weights("logarithmic", 3)
POOLED = {"k": 3, "scope": "pooled"}
TWO = {"scores": [[1.0, 0.5], [1.0, 0.9]], "groups": ["a", "b"], "k": 1}


def marketplace(seed, size=12, n=7, count=5):
    """Synthetic scores of unlike scales, with ties; providers; traffic; and viewers' ages."""
    rng = np.random.default_rng(seed)
    providers = rng.integers(count, size=(size, n))
    scores = (rng.random((size, n)) / (1 + providers)).round(1) * rng.lognormal(0, 1, (size, 1))
    traffic = np.append(0, rng.lognormal(0, 1, size - 1))
    return scores, providers, traffic, {"age": np.arange(size) % 3}


def by_cvxpy(aim, scores, providers, traffic, ages, max_loss, keep, keep_by_age):
    """The least Gini or the greatest welfare, from a matrix for each list."""
    matrices = [cp.Variable((scores.shape[1], 3), nonneg=True) for _ in scores]
    rows = [row for p in matrices for row in (cp.sum(p, 0) == 1, cp.sum(p, 1) <= 1)]
    exposure = cp.vstack([p @ V for p in matrices])
    greedy = -np.sort(-scores)[:, :3] @ V
    loss = greedy - cp.sum(cp.multiply(scores, exposure), 1)
    rows += [loss <= (1 - keep) * greedy, traffic @ loss <= max_loss * traffic @ greedy]
    for own in traffic * (ages == np.unique(ages)[:, None]):
        rows.append(own @ loss <= (1 - keep_by_age) * own @ greedy)
    groups = np.unique(providers[traffic > 0])
    totals = cp.hstack([traffic @ cp.sum(cp.multiply(providers == g, exposure), 1) for g in groups])
    if isinstance(aim, fl.NashWelfare):
        return cp.Problem(cp.Maximize(cp.mean(cp.log1p(totals))), rows).solve(cp.CLARABEL)
    gaps = cp.Variable((len(groups), len(groups)))
    rows += [gaps >= totals[:, None] - totals[None], gaps == gaps.T]
    scale = 2 * len(groups) * traffic.sum() * V.sum()
    return cp.Problem(cp.Minimize(cp.sum(gaps) / scale), rows).solve(cp.CLARABEL)


@pytest.mark.parametrize("aim", [fl.Gini(), fl.NashWelfare()], ids=repr)
@pytest.mark.parametrize(("seed", "max_loss"), [(0, 0.02), (1, 0.03), (2, 1.0)])
def test_objectives_agree_with_cvxpy(aim, seed, max_loss):
    scores, providers, traffic, viewers = marketplace(seed)
    floors = [fl.UtilityFloor(0.93), fl.UtilityFloor(0.965, on="age")]
    options = {"subject_to": floors, "traffic": traffic, "viewers": viewers, **POOLED}
    batch = fl.fairest(scores, providers, aim, max_loss=max_loss, **options)
    best = by_cvxpy(aim, scores, providers, traffic, viewers["age"], max_loss, 0.93, 0.965)
    short = batch.gini - best if isinstance(aim, fl.Gini) else best - batch.welfare
    assert batch.status[0] == "optimal"
    assert -1e-6 <= short <= batch.gap[0] + 1e-6 <= 3e-6
    assert 0.04 < batch.loss.max() <= 0.07 + 1e-9
    assert batch.loss[0] == pytest.approx(0, abs=1e-9)
    assert batch.violation[0] <= 1e-7


def test_the_floors_of_the_movies():
    scores, films = movies("film")
    for keep, gini in {0.9: 0.8773, 0.98: 0.9248}.items():
        floor = fl.UtilityFloor(keep)
        batch = fl.fairest(
            scores, films, fl.Gini(), max_loss=0.02, subject_to=floor, k=10, scope="pooled"
        )
        assert batch.gini == pytest.approx(gini, abs=2e-4)
        assert batch.loss.max() == pytest.approx(1 - keep)


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_unit_of_traffic_does_not_matter(scale):
    scores, providers, traffic, _ = marketplace(3, 60)
    for aim, figure in {fl.Gini(): "gini", fl.DemographicParity(): "ratio"}.items():
        options = {"max_loss": 0.01, "subject_to": fl.UtilityFloor(0.95), **POOLED}
        one, other = (
            getattr(fl.fairest(scores, providers, aim, traffic=t, **options), figure)
            for t in (traffic, scale * traffic)
        )
        assert one == pytest.approx(other, abs=1e-5)


def test_welfare_beside_a_group_that_gets_nothing():
    scores, floor = [[1.0, 0.99, 0.0]] * 4, fl.UtilityFloor(0.99)
    groups = {"seller": ["a", "b", "c"], "safe": ["yes", "yes", "no"]}
    held = [floor, fl.AtMost(0, "no", on="safe")]
    batch = fl.fairest(
        scores,
        groups,
        fl.NashWelfare(on="seller"),
        max_loss=1,
        subject_to=held,
        k=1,
        scope="pooled",
    )
    np.testing.assert_allclose(batch.totals(), [2, 2, 0], atol=5e-3)


@pytest.mark.parametrize("rules", [[], [fl.AtMost(2)]], ids=["free", "capped"])
@pytest.mark.parametrize("weighted", [False, True])
def test_rounded_lists_keep_every_floor_and_share(rules, weighted):
    scores, providers, _, viewers = marketplace(4, 300, 12, 20)
    traffic = np.arange(300) % 4 if weighted else np.ones(300)
    floors = [fl.UtilityFloor(0.85), fl.UtilityFloor(0.985, on="age")]
    constraints = [*floors, fl.ExposureShare(each=(0.02, 1)), *rules]
    options = {"viewers": viewers, "traffic": traffic if weighted else None, **POOLED}
    batch = fl.solve_batch(scores, providers, constraints, **options)
    greedy = batch.greedy_utility

    def loss(shown):
        return greedy - np.take_along_axis(scores, shown, 1) @ V

    assert (loss(batch.sample(rng=0)) > 0.15 * greedy).any()
    shown = batch.round()
    assert (loss(shown) <= 0.15 * greedy + 1e-12).all()
    by_age = [np.bincount(viewers["age"], traffic * each) for each in (loss(shown), greedy)]
    assert (by_age[0] <= 0.015 * by_age[1] + 1e-9).all()
    shown_providers = np.take_along_axis(providers, shown, 1).ravel()
    totals = np.bincount(shown_providers, np.outer(traffic, V).ravel())
    assert totals.min() >= 0.02 * totals.sum() * (1 - 1e-9)


def test_a_batch_says_who_pays():
    scores = [[1.0, 0.5], [-np.inf, -np.inf], [-1.0, -1.2], [0.0, 0.0], [1.0, 0.6]]
    batch = fl.solve_batch(scores, ["a", "b"], k=1)
    np.testing.assert_allclose(batch.loss, [0.25, 0, 0.1, 0, 0.2], atol=1e-12)
    assert batch[0].loss == pytest.approx(0.25)
    assert "median 10.00%, 99th percentile 25.00%, worst 25.00%" in repr(batch)


def test_a_frontier_carries_the_worst_loss():
    frontier = fl.frontier(**TWO, subject_to=fl.UtilityFloor(0.92), scope="pooled", points=2)
    np.testing.assert_allclose(frontier.worst_loss, [0, 0.08], atol=1e-6)
    np.testing.assert_allclose(frontier.ratio, [0, 0.96 / 1.04], atol=1e-6)
    assert frontier.table["worst_loss"] == frontier.worst_loss.tolist()


def test_individual_fairness_keeps_a_floor():
    solution = fl.fairest(
        [1, 0.5], None, fl.IndividualFairness(), max_loss=0.5, subject_to=fl.UtilityFloor(0.95), k=1
    )
    np.testing.assert_allclose(solution.exposure, [0.9, 0.1])


@pytest.mark.parametrize(
    ("floor", "first", "scope", "words"),
    [
        (fl.UtilityFloor(0.9), True, "query", r"In list 0.*highest ratio is 0.25.*0.9\) binds\."),
        (fl.UtilityFloor(0.9), False, "query", "the nearest policy keeps 0.75 of the greedy"),
        (fl.UtilityFloor(0.95), True, "pooled", "highest ratio is 0.4286.*binds in 2 of 2 lists"),
        (fl.UtilityFloor(0.95), False, "pooled", "leaves 1 of 2 lists under it.*worst keeps 0.91"),
        (fl.UtilityFloor(0.95, "age"), True, "pooled", "2 of 2 groups of viewers, first 'old', 'y"),
        (fl.UtilityFloor(0.95, "age"), False, "pooled", "'young' must be at least 0.95.*is 0.91"),
    ],
)
def test_a_conflict_says_what_binds_and_how_near_one_can_get(floor, first, scope, words):
    constraints = [floor, fl.DemographicParity()][:: 1 if first else -1]
    with pytest.raises(fl.InfeasibleError, match=words):
        fl.solve_batch(
            **TWO, constraints=constraints, scope=scope, viewers={"age": ["old", "young"]}
        )


def test_viewers_follow_their_lists_past_an_empty_one():
    scores = [[-np.inf, -np.inf], [1.0, 0.5], [1.0, 0.9], [1.0, 0.95]]
    viewers = pd.DataFrame({"age": [None, "old", "young", None], "sex": list("ffmm")})
    floor = fl.UtilityFloor(0.99, on=("age", "sex"), missing="ignore")
    constraints = [floor, fl.DemographicParity()]
    batch = fl.solve_batch(
        scores, ["a", "b"], constraints, k=1, scope="pooled", viewers=viewers,
        traffic=[9, 1, 1, 1], on_infeasible="closest",
    )  # fmt: skip
    np.testing.assert_allclose(batch.loss, [0, 0.01, 0.01, 0.05], atol=1e-7)
    assert batch.by_group["group"][:2] == [("old", "f"), ("young", "m")]
    assert batch.by_group["policy"][:2] == pytest.approx([0.99, 0.99])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"traffic": [1, -1]}, "traffic has negative values: 1 of 2, first at 1"),
        ({"traffic": [1, np.nan]}, "traffic has NaN"),
        ({"traffic": [0, 0]}, "traffic is 0 in every list"),
        ({"traffic": [1, 2, 3]}, "traffic must have one entry for each of 2 lists, not 3"),
        ({"traffic": "visits"}, "traffic must hold numbers"),
        ({"traffic": [1, 2], "scope": "query"}, 'traffic weights .* needs scope="pooled"'),
        ({"viewers": {"age": ["old"]}}, r"viewers\['age'\] must have one entry for each of 2"),
        ({"viewers": {"age": ["old", None]}}, r"viewers\['age'\] has missing labels"),
        ({"viewers": {"age": [["old", "young"], ["old"]]}}, "one label for each viewer"),
        ({"viewers": {"sex": ["f", "m"]}}, "on='age' picks no attribute of viewers"),
        ({"viewers": ["old", "young"]}, "viewers must map names"),
        ({"viewers": None}, 'needs a batch with scope="pooled" and viewers='),
        ({"scope": "query"}, 'needs a batch with scope="pooled" and viewers='),
    ],
)
def test_bad_traffic_and_viewers_are_refused(options, words):
    options = {"scope": "pooled", "viewers": {"age": ["old", "young"]}} | options
    with pytest.raises(fl.InputError, match=words):
        fl.solve_batch(**TWO, constraints=fl.UtilityFloor(0.9, on="age"), **options)


def test_traffic_in_another_order_than_the_scores_is_refused():
    scores, traffic = pd.DataFrame(TWO["scores"], ["x", "y"]), pd.Series([1, 2], ["y", "x"])
    with pytest.raises(fl.InputError, match="same index in different orders"):
        fl.solve_batch(scores, ["a", "b"], k=1, scope="pooled", traffic=traffic)


@pytest.mark.parametrize("keep", [-0.1, 95, np.nan, "0.9", None])
def test_a_floor_is_a_part(keep):
    with pytest.raises(fl.InputError, match=r"keep must be a number in \[0, 1\]"):
        fl.UtilityFloor(keep)


def test_one_list_takes_no_floor_on_groups_of_viewers():
    with pytest.raises(fl.InputError, match="groups of viewers"):
        fl.solve(
            [1, 0.5], {"age": ["a", "b"]}, [fl.UtilityFloor(0.9, "age"), fl.DemographicParity()]
        )


def test_a_group_without_traffic_is_not_in_the_printed_gini():
    scores, groups = [[0.9, 0.5, 0.1], [0.9, 0.5, 0.2]], [list("aab"), list("abc")]
    batch = fl.fairest(scores, groups, fl.Gini(), max_loss=1, k=1, scope="pooled", traffic=[1, 0])
    assert "Gini 0.5000 -> 0.0000" in repr(batch)


def test_traffic_of_one_changes_nothing_beside_an_empty_list():
    scores = [[1.0, 0.5], [-np.inf, -np.inf], [1.0, 0.9]]
    plain, ones = (
        fl.solve_batch(scores, ["a", "b"], k=1, scope="pooled", traffic=t) for t in (None, [1] * 3)
    )
    assert repr(plain).splitlines()[:3] == repr(ones).splitlines()[:3]
    assert ones.mean(ones.utility) == pytest.approx(1.9 / 3)
    assert ones.traffic.tolist() == [1, 1, 1]


def test_a_conflict_names_the_strictest_of_several_floors():
    constraints = [fl.UtilityFloor(0.5), fl.DemographicParity(), fl.UtilityFloor(0.99)]
    with pytest.raises(fl.InfeasibleError, match=r"UtilityFloor\(keep=0.99\) binds in 2 of 2"):
        fl.solve_batch(**TWO, constraints=constraints, scope="pooled")


def test_a_floor_of_one_beside_an_offset_in_the_scores():
    scores, providers, *_ = marketplace(5, 4)
    floor = fl.UtilityFloor(1)
    batch = fl.fairest(1e9 + scores, providers, fl.Gini(), max_loss=0.1, subject_to=floor, **POOLED)
    assert batch.status[0] == "optimal"
    assert batch.loss.max() <= 1e-12


def test_the_closest_shares_under_a_floor_are_proved():
    scores, films = (each[:900] for each in movies("film"))
    constraints = [fl.UtilityFloor(0.95), fl.ExposureShare(each=(6e-5, 1))]
    batch = fl.solve_batch(
        scores, films, constraints, k=10, scope="pooled", on_infeasible="closest"
    )
    assert batch.status[0] == "closest"
    assert batch.loss.max() == pytest.approx(0.05)
