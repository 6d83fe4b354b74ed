"""Rules with `within`, against enumeration and an integer program. All the data is synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairlp as fl
from tests.oracles.rules_reference import (
    best_by_milp,
    feasible_rankings,
    obey,
    random_groups,
    random_scores,
    random_spacing,
    random_weights,
)
from tests.streams import loaded, saved

FALLING = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]


def ranking(groups, rules, k, scores=FALLING, **options):
    return fl.solve(scores, groups, rules, k=k, **options).sample(rng=0).tolist()


def small_list(rng, n, k):
    """Scores, groups, rules, and the options of `solve`."""
    groups = random_groups(rng, n) | {"side": rng.permutation(n) % 2}
    groups["tags"] = list(map(set, groups["tags"]))  # as lists, only 0s and 1s could be weights
    options = {"position_weights": fl.position_weights("logarithmic", k)} | random_weights(rng, k)
    return random_scores(rng, n), groups, random_spacing(rng, k), options


def test_a_small_list_gets_the_best_of_all_feasible_rankings():
    rng, short = np.random.default_rng(0), 0
    for _ in range(300):
        n, k = int(rng.integers(2, 8)), int(rng.integers(2, 6))
        scores, groups, rules, options = small_list(rng, n, k)
        scores, v = scores - 0.3 * rng.integers(2), options["position_weights"]
        feasible = feasible_rankings(n, rules, groups, k, scores, v)
        if feasible is None:
            with pytest.raises(fl.FairlpError, match=r"cannot hold|contradict"):
                fl.solve(scores, groups, rules, **options)
        elif feasible.shape[1] == k or not any(rule.lapses for rule in rules):
            solution = fl.solve(scores, groups, rules, **options)
            best = (scores[feasible] @ v[: feasible.shape[1]]).max()
            assert solution.utility == pytest.approx(best)
            assert set(map(tuple, solution.sample(9, rng=0))) <= set(map(tuple, feasible))
            short += feasible.shape[1] < min(n, k)
    assert short > 20


def test_a_long_list_gets_the_integer_programs_optimum():
    rng, checked = np.random.default_rng(0), 0
    for _ in range(40):
        n, k = int(rng.integers(20, 60)), int(rng.integers(6, 14))
        scores, groups, rules, options = small_list(rng, n, k)
        best = best_by_milp(np.outer(scores, options["position_weights"]), rules, groups, k)
        if best is not None:
            solution = fl.solve(scores, groups, rules, **options)
            assert solution.utility == pytest.approx(best, abs=1e-9)
            assert obey(solution.sample(20, rng=0), rules, groups, k).all()
            checked += 1
    assert checked > 20


@pytest.mark.parametrize(("count", "within"), [(1, 2), (1, 3), (1, 5), (2, 5)])
def test_a_dominant_group_is_spaced_as_the_integer_program_does(count, within):
    rng, k = np.random.default_rng(within), 20
    groups = {"genre": rng.geometric(0.2, 80).tolist()}
    scores = rng.random(80) / np.sqrt(groups["genre"])
    rules = [fl.AtMost(count, within=within, on="genre"), fl.AtMost(6, on="genre")]
    best = best_by_milp(np.outer(scores, fl.position_weights("logarithmic", k)), rules, groups, k)
    assert fl.solve(scores, groups, rules, k=k).utility == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_fair_policy_is_the_best_mixture_of_feasible_rankings(scope):
    rng, n, k, checked = np.random.default_rng(1), 6, 4, 0
    while checked < 25:
        scores, groups, rules, options = small_list(rng, n, k)
        v = options["position_weights"]
        feasible = feasible_rankings(n, rules, groups, k)
        if feasible is None or feasible.shape[1] < k:
            continue
        gaps = (2 * groups["side"] - 1)[feasible] @ options.get("exposure_weights", v)
        best = linprog(-scores[feasible] @ v, A_eq=[gaps, np.ones(len(gaps))], b_eq=[0, 1])
        both = [fl.DemographicParity(on="side"), *rules]
        options |= {"scope": scope, "on_infeasible": "closest"}
        batch = fl.solve_batch([scores], {on: [own] for on, own in groups.items()}, both, **options)
        assert batch.status[0] == ("optimal" if best.success else "closest")
        assert not best.success or batch.utility[0] == pytest.approx(-best.fun, rel=1e-5)
        assert obey(batch.sample(20, rng=0)[0], rules, groups, k).all()
        checked += best.success


def test_the_best_item_need_not_come_first():
    assert ranking(list("baac"), fl.AtMost(1, within=2), 3, [1, 0.99, 0.98, 0]) == [1, 0, 2]


def test_a_window_longer_than_the_list():
    assert ranking(list("aabbcc"), fl.AtMost(1, within=10**12), 4) == [0, 2, 4]
    assert ranking(list("aabbcc"), fl.AtLeast(1, "c", within=5), 4) == [0, 1, 2, 3]
    assert ranking(list("aabbcc"), fl.AtLeast(1, "c", within=3), None) == [0, 1, 4, 2, 3, 5]


def test_a_window_may_leave_the_list_short():
    solution = fl.solve(FALLING, list("aaaaab"), fl.AtMost(1, within=2), k=5)
    assert (solution.status, solution.sample().tolist()) == ("optimal", [0, 5, 1])


def test_great_scores_leave_the_order_of_the_rest():
    rule, rest = fl.AtMost(1, within=2), [1, 0.99, 0.98, 0]
    assert ranking(list("zbaac"), rule, 4, [1e30, *rest]) == [0, 2, 1, 3]
    scores = [4e30, 3e30, 2e30, 1e30, *rest]
    assert ranking(list("xxyybaac"), rule, 7, scores) == [0, 2, 1, 3, 5, 4, 6]


def test_equal_scores_take_turns():
    groups, rule = {"artist": [0, 0, 0, 0, 1, 1, 2, 3]}, fl.AtMost(1, within=3, on="artist")
    solution = fl.solve(np.ones(8), groups, rule, k=5)
    assert solution.exposure.min() > 0
    assert obey(solution.sample(300, rng=0), [rule], groups, 5).all()


def test_pooled_objectives_rounding_and_a_service_keep_the_windows():
    rng, k = np.random.default_rng(0), 6
    artists = (30 * rng.random((40, 20)) ** 2).astype(int)
    scores, rule = rng.random(artists.shape) / (1 + artists / 5), fl.AtMost(1, within=3)
    options, floors = {"k": k, "scope": "pooled"}, fl.ExposureShare(each=(0.015, 1))
    fairest = fl.fairest(scores, artists, fl.Gini(), max_loss=0.05, subject_to=[rule], **options)
    assert fairest.gini < fairest.greedy_gini - 0.05
    rounded = fl.solve_batch(scores, artists, [floors, rule], **options).round()
    ranker = loaded(saved(fl.OnlineRanker([floors, rule, fl.UtilityFloor(0.97)], k=k)))
    served = np.array([ranker.rank(*request) for request in zip(scores, artists, strict=True)])
    for rankings in fairest.sample(rng=0), rounded, served:
        shown = np.take_along_axis(artists, rankings, 1)
        assert all((shown[:, gap:] != shown[:, :-gap]).all() for gap in (1, 2))


def test_an_audit_counts_the_lists_that_break_a_window():
    rng, n, k = np.random.default_rng(0), 12, 6
    lists = [random_groups(rng, n) for _ in range(30)]
    shown = [rng.permutation(n)[: rng.integers(1, k + 1)] for _ in lists]
    table = pd.concat(
        pd.DataFrame(own | {"query": at, "item": range(n), "score": 1.0})
        for at, own in enumerate(lists)
    )
    log = pd.concat(
        pd.DataFrame({"query": at, "item": items, "rank": np.arange(len(items)) + 1})
        for at, items in enumerate(shown)
    )
    rules = [rule for _ in range(10) for rule in random_spacing(rng, k)]
    report = fl.audit(table, log, query="query", item="item", group="kind", k=k, rules=rules)
    assert report.by_rule["broken"] == [
        sum(not obey([items], [rule], own, k)[0] for items, own in zip(shown, lists, strict=True))
        for rule in rules
    ]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: fl.AtMost(1, top=3, within=2), "top counts the first slots, and within"),
        (lambda: fl.AtLeast(1, "a", top=3, within=2), "top counts the first slots, and within"),
        (lambda: fl.AtMost(1, within=0), "within"),
        (lambda: fl.AtMost(1, within=2.5), "within"),
        (lambda: fl.AtMost(1, within=True), "within"),
        (lambda: fl.AtLeast(3, "a", within=2), "within"),
        (lambda: fl.solve(np.ones(4001), np.arange(4001), fl.AtMost(1, within=2)), "4,000"),
    ],
)
def test_bad_input_names_its_cause(build, words):
    with pytest.raises(fl.InputError, match=words):
        build()
