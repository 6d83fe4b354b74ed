"""Where the rules let no ranking fill the slots, the best ranking of any length is shown."""

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.oracles.reference import Case, best_utility
from tests.oracles.rules_reference import (
    feasible_by_length,
    random_groups,
    random_rules,
    random_weights,
)

COLOURS = [["blue", "green"], ["blue"], ["green"]]
SCORES = np.array([0.9, 0.02, 0.01])
CAP = fl.AtMost(1, on="colour")
GROUPS = {"colour": COLOURS, "side": list("xyy")}


def on_every_path(scores, groups, rules, k):
    """The ranking that each entry point gives, beside a constraint that does not bind too."""
    loose = fl.ExposureShare(each=(0, 1), on="side")
    many = {name: [labels] * 2 for name, labels in groups.items()}
    table = pd.DataFrame(groups | {"query": 0, "score": scores})
    rankings = []
    for asked in rules, [*rules, loose]:
        rankings.append(fl.solve(scores, groups, asked, k=k).sample(rng=0))
        rankings.append(fl.OnlineRanker(asked, k=k).rank(scores, groups))
        for scope in ("query", "pooled"):
            rankings.append(fl.solve_batch([scores] * 2, many, asked, k=k, scope=scope).sample()[1])
            ranked = fl.rerank(table, asked, query="query", group="side", k=k, scope=scope)
            rankings.append(ranked.sort_values("rank").index)
    for goal in fl.DemographicParity(on="side"), fl.Gini(on="side"):
        rankings.append(
            fl.fairest(scores, groups, goal, max_loss=0, subject_to=rules, k=k).sample()
        )
    return {tuple(int(item) for item in ranking if item >= 0) for ranking in rankings}


def test_one_good_item_beats_two_poor_ones():
    solution = fl.solve(SCORES, COLOURS, fl.AtMost(1), k=10)
    assert (solution.status, solution.utility, solution.greedy_utility) == ("optimal", 0.9, 0.9)
    assert on_every_path(SCORES, GROUPS, [CAP], 10) == {(0,)}


def test_a_ranking_that_fills_the_slots_comes_first():
    assert on_every_path(SCORES, GROUPS, [CAP], 2) == {(1, 2)}


@pytest.mark.parametrize(
    "floor",
    [
        fl.AtLeast(1, "y", on="side"),
        fl.AtLeast(1, "y", top=3, on="side"),
        fl.Pin("y", slot=2, on="side"),
        fl.FairPrefixes("y", p=0.7, alpha=0.3, adjust=False, on="side"),
    ],
    ids=repr,
)
def test_a_list_is_not_cut_short_to_escape_a_floor(floor):
    assert on_every_path(SCORES, GROUPS, [CAP, floor], 4) == {(1, 2)}
    assert on_every_path(SCORES, GROUPS, [floor, CAP], 4) == {(1, 2)}


def test_a_short_list_that_already_meets_a_floor_may_win():
    floor = fl.FairPrefixes("x", p=0.7, alpha=0.3, adjust=False, on="side")
    assert on_every_path(SCORES, GROUPS, [CAP, floor], 4) == {(0,)}
    table = pd.DataFrame(GROUPS | {"query": 0, "item": range(3), "score": SCORES})
    columns = {"query": "query", "item": "item", "group": "side", "k": 4}
    ranked = fl.rerank(table, [CAP, floor], **columns)
    assert fl.audit(table, ranked, rules=[CAP, floor], **columns).by_rule["broken"] == [0, 0]


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        ([0.9, -0.1, -0.2], [0]),
        ([-0.1, -5, -6], [0]),
        ([-5, -3, -4], [1, 2]),
        ([0.5, 0.9, -0.1], [1, 2]),
        ([0.5, 0.5, 0], [1, 2]),
    ],
)
def test_a_list_ends_only_where_the_caps_end_it(scores, shown):
    assert fl.solve(scores, GROUPS, CAP, k=3).sample().tolist() == shown
    assert fl.solve([-1, -2, -3], list("aab"), fl.AtMost(1), k=3).sample().tolist() == [0, 2]


def short_list(rng, k):
    """Synthetic groups, and rules that they can obey at several lengths, none of them `k`."""
    while True:
        groups = random_groups(rng, 6) | {"side": rng.permutation(6) % 2}
        caps = [fl.AtMost(1, on=on, missing="ignore") for on in ("tags", "genre")]
        rules = [*caps, *random_rules(rng, k, ["kind"])[: rng.integers(2)]]
        rankings = feasible_by_length(6, rules, groups, k)
        if len(rankings) > 1 and 1 < rankings[0].shape[1] < k:
            return groups, rules, rankings


def test_no_feasible_ranking_of_any_length_is_better():
    rng, shortened = np.random.default_rng(0), 0
    for _ in range(100):
        groups, rules, rankings = short_list(rng, 4)
        scores = (rng.random(6) ** 4).round(rng.choice([1, 6]))
        v = random_weights(rng, 4).get("position_weights", fl.position_weights("logarithmic", 4))
        best = max((scores[own] @ v[: own.shape[1]]).max() for own in rankings)
        solution = fl.solve(scores, groups, rules, position_weights=v)
        assert solution.utility == pytest.approx(best)
        assert any(solution.sample(rng=0).tolist() in own.tolist() for own in rankings)
        shortened += len(solution.sample()) < rankings[0].shape[1]
    assert shortened > 10


@pytest.mark.parametrize("seed", range(20))
def test_a_constraint_is_met_among_the_rankings_of_that_length(seed):
    rng, v = np.random.default_rng(seed), fl.position_weights("logarithmic", 4)
    groups, rules, _ = short_list(rng, 4)
    scores = rng.random(6) ** 4 - 0.2 * (seed % 2)
    goal = fl.ExposureShare({1: (0.4, 0.6)}, on="side")
    best = best_utility(Case(scores, groups, [*rules, goal], v, v))
    solution = fl.solve(scores, groups, [*rules, goal], k=4, on_infeasible="closest")
    assert solution.status == ("closest" if best is None else "optimal")
    assert best is None or solution.utility == pytest.approx(best)
