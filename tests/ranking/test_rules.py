"""Rules alone: the best feasible ranking, lists that cannot obey, bad input and FA*IR's table."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import fairlp as fl
from tests.oracles.rules_reference import (
    best_by_milp,
    obey,
    random_groups,
    random_rules,
    random_scores,
    random_weights,
)

FALLING = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]


def ranking(groups, rules, k, scores=FALLING, **options):
    return fl.solve(scores, groups, rules, k=k, **options).sample(rng=0).tolist()


def test_the_best_feasible_ranking_of_a_long_list_is_the_integer_programs():
    rng, checked = np.random.default_rng(0), 0
    for _ in range(100):
        n, k = int(rng.integers(20, 60)), int(rng.integers(5, 13))
        scores, groups, rules = random_scores(rng, n), random_groups(rng, n), random_rules(rng, k)
        v = random_weights(rng, k).get("position_weights", fl.position_weights("logarithmic", k))
        best = best_by_milp(np.outer(scores, v), rules, groups, k)
        if best is not None:
            solution = fl.solve(scores, groups, rules, position_weights=v)
            assert solution.utility == pytest.approx(best, abs=1e-9)
            assert solution.greedy_utility == pytest.approx(best, abs=1e-9)
            assert obey(solution.sample(20, rng=0), rules, groups, k).all()
            checked += 1
    assert checked > 50


def test_crossing_caps_do_not_take_the_best_item_first():
    groups = {"artist": list("aab"), "genre": list("xyx")}
    rules = [fl.AtMost(1, on="artist"), fl.AtMost(1, on="genre")]
    assert ranking(groups, rules, 2, [1.0, 0.9, 0.8]) == [1, 2]


def test_a_pin_leaves_its_groups_other_items_free():
    assert ranking(list("aabbbb"), fl.Pin("a", slot=3), 4) == [0, 2, 1, 3]
    assert ranking(list("abbbba"), fl.Pin("a", slot=3), 4) == [1, 2, 0, 3]
    assert ranking(list("abbbba"), fl.Pin("a", slot=3), 4, [9, 8, 7, 6, 5, 5.9]) == [0, 1, 5, 2]


def test_an_item_counts_in_every_group_where_it_has_weight():
    tags = [{"x": 0.9, "y": 0.1}, {"x": 1}, {"y": 1, "z": 0}, {"z": 1}, {"z": 1}, {"w": 1}]
    assert ranking(tags, fl.AtMost(1), 3) == [1, 2, 3]


def test_a_great_score_leaves_the_order_of_the_rest():
    scores = [1e30, 0.8, 0.7, 0.6, 0.5, -1e30]
    assert ranking(list("aababb"), fl.AtLeast(2, "b"), 4, scores) == [0, 1, 2, 4]
    pins = [fl.Pin("b", slot=1), fl.AtLeast(1, "c")]
    assert ranking(list("abbbcc"), pins, 3, [1e30, 0.1, 0.9, 0.2, -1e30, -2e30]) == [2, 0, 4]
    assert ranking(list("abbbcc"), [*pins, fl.Pin("b", slot=2)], 3, scores) == [1, 2, 4]


@pytest.mark.parametrize(("outlier", "shown"), [(1e30, [0, 2, 3, 5]), (-1e30, [2, 3, 5, 0])])
def test_an_outlier_does_not_blur_a_search(outlier, shown):
    groups = {"pin": list("pxxxxxx"), "artist": list("zaabcde"), "genre": list("zxyxxwx")}
    rules = [fl.AtLeast(1, "p", on="pin"), fl.AtMost(1, on="artist"), fl.AtMost(1, on="genre")]
    assert ranking(groups, rules, 4, [outlier, 1, 0.9, 0.8, 0.3, 0.2, 0.1]) == shown


def test_a_cap_shortens_the_list_and_that_is_no_failure():
    solution = fl.solve(FALLING, list("aaabbb"), fl.AtMost(1), k=4)
    assert (solution.status, solution.sample().tolist()[:2]) == ("optimal", [0, 3])
    batch = fl.solve_batch([FALLING] * 2, [list("aaabbb"), list("abcdef")], fl.AtMost(1), k=4)
    assert batch.sample().tolist() == [[0, 3, -1, -1], [0, 1, 2, 3]]
    batch = fl.solve_batch([FALLING] * 2, [list("aaaaaa"), list("ababab")], fl.AtMost(0, "a"), k=2)
    assert batch.sample().tolist() == [[-1, -1], [1, 3]]
    assert batch.utility[0] == 0


def test_only_a_cap_excuses_the_later_prefixes():
    rule = fl.FairPrefixes("b", p=0.7, alpha=0.3, adjust=False)
    assert rule.minimums(6).tolist() == [0, 1, 2, 2, 3, 4]
    assert ranking(list("aaaabb"), [rule, fl.AtMost(2, "a")], 6)[:4] == [0, 4, 5, 1]
    with pytest.raises(fl.InfeasibleError, match="FairPrefixes"):
        ranking(list("aaaabb"), rule, 6)


def test_a_cap_on_any_number_of_groups():
    rng = np.random.default_rng(0)
    scores, artists = rng.random((3000, 100)), rng.integers(4, size=(3000, 100))
    artists += rng.integers(40, size=artists.shape) * 4 + 160 * np.arange(3000)[:, None]
    shown = fl.solve_batch(scores, artists, fl.AtMost(1), k=10).sample()
    for at in range(0, 3000, 100):
        order = np.argsort(-scores[at])
        firsts = np.sort(np.unique(artists[at, order], return_index=True)[1])
        assert shown[at].tolist() == order[firsts[:10]].tolist()


def test_a_floor_at_the_head_of_a_very_long_ranking():
    scores, groups = np.linspace(1, 0, 20_000), np.arange(20_000) // 10_000
    shown = ranking(groups, fl.AtLeast(1, 1, top=3), None, scores)
    assert shown == [0, 1, 10_000, *range(2, 10_000), *range(10_001, 20_000)]


CROSSED = {"gender": list("mmmmww"), "artist": list("abcdee")}
FLOOR, CAP = fl.AtLeast(2, "w", on="gender"), fl.AtMost(1, on="artist")


@pytest.mark.parametrize(
    ("groups", "rules", "k", "closest", "culprit"),
    [
        (list("aaaaab"), [fl.AtLeast(2, "b", top=3)], 4, [0, 1, 5, 2], 0),
        (list("aaaaab"), [fl.Pin("c", slot=1), fl.Pin("b", slot=2)], 3, [0, 5, 1], 0),
        (list("aaaaab"), [fl.Pin("b", slot=3), fl.Pin("b", slot=1)], 3, [0, 1, 5], 1),
        (list("aaaaab"), [fl.Pin("b", slot=8)], 10, [0, 1, 2, 3, 4, 5], 0),
        (list("aaaaab"), [fl.AtMost(1), fl.Pin("b", slot=3)], 3, [0, 5], 1),
        (list("aaaaab"), [fl.Pin("b", slot=3), fl.AtMost(1)], 4, [0, 1, 5], 1),
        (CROSSED, [CAP, FLOOR], 3, [0, 1, 4], 1),
        (CROSSED, [FLOOR, CAP], 3, [0, 4, 5], 1),
        (
            CROSSED,
            [
                fl.Pin("a", 1, on="artist"),
                fl.FairPrefixes("w", 0.9, 0.2, adjust=False, on="gender"),
            ],
            4,
            [0, 4, 5, 1],
            1,
        ),
    ],
)
def test_rules_yield_in_order_each_as_little_as_it_can(groups, rules, k, closest, culprit):
    with pytest.raises(fl.InfeasibleError) as caught:
        ranking(groups, rules, k)
    assert repr(rules[culprit]) in str(caught.value)
    solution = fl.solve(FALLING, groups, rules, k=k, on_infeasible="closest")
    assert (solution.status, solution.sample().tolist()) == ("closest", closest)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_an_error_names_the_rule_and_the_list(scope):
    groups, rule = [list("aaaaab")] * 7 + [list("aaaaaa")], fl.Pin("b", slot=2)
    with pytest.raises(fl.InfeasibleError, match=r"(?s)\b7\b.*Pin\(group='b', slot=2\)"):
        fl.solve_batch([FALLING] * 8, groups, rule, k=3, scope=scope)
    batch = fl.solve_batch([FALLING] * 8, groups, rule, k=3, scope=scope, on_infeasible="closest")
    assert batch.status[7] == "closest"
    assert batch.sample().tolist() == [[0, 5, 1]] * 7 + [[0, 1, 2]]


@pytest.mark.parametrize(
    "rules",
    [
        [fl.AtLeast(3, "a"), fl.AtMost(2)],
        [fl.AtLeast(2, "a", top=3), fl.AtMost(0, "a", top=2)],
        [fl.Pin("a", slot=2), fl.Pin("b", slot=2)],
        [fl.Pin("a", slot=1), fl.Pin("a", slot=4), fl.AtMost(1, "a")],
        [fl.AtLeast(2, "a", top=3), fl.AtLeast(2, "b", top=3)],
        [fl.FairPrefixes("a", p=0.9), fl.AtMost(1)],
    ],
    ids=repr,
)
def test_a_contradiction_names_only_the_rules_at_fault(rules):
    with pytest.raises(fl.InputError, match="contradict") as caught:
        ranking(list("aaabbc"), [fl.AtMost(1, "c"), *rules], 4, on_infeasible="closest")
    assert str(caught.value).endswith(": " + " and ".join(map(repr, rules)))


def test_two_pins_may_share_a_slot_if_an_item_has_both_groups():
    tags = [["a"], ["b"], ["a", "b"], ["a"], ["a"], ["a"]]
    assert ranking(tags, [fl.Pin("a", slot=1), fl.Pin("b", slot=1)], 2) == [2, 0]


@pytest.mark.parametrize(
    "rule", [fl.Pin("a", slot=4), fl.AtMost(1, top=4), fl.AtLeast(4, "a")], ids=repr
)
def test_a_slot_past_k_is_refused(rule):
    with pytest.raises(fl.InputError, match="needs 4 slots, but k is 3"):
        ranking(list("aaaabb"), rule, 3)


def test_without_k_a_rule_may_reach_past_the_list():
    scores, groups = [0.9, 0.8, 0.7], ["ad", "ad", "x"]
    for top in (5, 10**12):
        assert fl.solve(scores, groups, fl.AtMost(1, "ad", top=top)).sample().tolist() == [0, 2]
        assert fl.OnlineRanker(fl.AtLeast(1, "x", top=top)).rank(scores, groups).tolist() == [
            0,
            1,
            2,
        ]
    for rule in fl.Pin("x", slot=4), fl.Pin("x", slot=10**12), fl.AtLeast(4, "ad"):
        with pytest.raises(fl.InfeasibleError, match="cannot hold"):
            fl.solve(scores, groups, rule)
        assert fl.solve(scores, groups, rule, on_infeasible="closest").sample().tolist() == [
            0,
            1,
            2,
        ]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: fl.AtMost(-1), "count"),
        (lambda: fl.AtMost(1.5), "count"),
        (lambda: fl.AtMost(1, top=0), "top"),
        (lambda: fl.AtMost(1, ["a", "b"]), "one label"),
        (lambda: fl.AtMost(1, float("nan")), "one label"),
        (lambda: fl.AtMost(1, "a", on=("x", "y")), "tuple"),
        (lambda: fl.AtLeast(1, None), "label"),
        (lambda: fl.AtLeast(3, "a", top=2), "top"),
        (lambda: fl.Pin("a", slot=0), "slot"),
        (lambda: fl.FairPrefixes("a", p=0), "p must"),
        (lambda: fl.FairPrefixes("a", p=0.5, alpha=1), "alpha"),
        (lambda: fl.FairPrefixes("a", p=0.5, adjust="no"), "adjust"),
        (lambda: fl.FairPrefixes("a", p=0.5).minimums(4001), "4,000"),
        (lambda: ranking(list("aabbcc"), fl.AtMost(1, "A"), 3), "differ only in case"),
        (lambda: ranking([*"aabbc", None], fl.AtMost(1), 3), "missing labels"),
        (lambda: ranking(list("aabbcc"), fl.AtMost(1), 3, attention=fl.Cascade(0.9)), "Cascade"),
        (lambda: ranking(list("aabbcc"), fl.AtMost(1), 3, method="primal"), "rules"),
    ],
)
def test_bad_input_names_its_cause(build, words):
    with pytest.raises(fl.InputError, match=words):
        build()


def test_a_misspelt_group_does_not_silently_limit_nothing():
    kinds = ["ads"] * 3 + ["song"] * 3
    with pytest.raises(fl.InputError, match="'ad'"):
        fl.solve_batch([FALLING] * 2, kinds, fl.AtMost(1, "ad"), k=3)
    allowed = fl.solve_batch([FALLING] * 2, kinds, fl.AtMost(1, "ad", absent="ignore"), k=3)
    assert allowed.sample().tolist() == [[0, 1, 2]] * 2
    printed = [str(fl.solve(FALLING, kinds, fl.AtMost(1, label), k=3)) for label in ("ad", "ads")]
    assert ["no candidate" in text for text in printed] == [True, False]


def test_a_search_past_its_limit_names_the_list():
    groups = {"a": np.tile(np.arange(3000) % 2, (2, 1)), "b": np.tile(np.arange(3000) % 3, (2, 1))}
    scores = np.tile(np.linspace(1, 0, 3000), (2, 1))
    scores[0, 20:] = -np.inf
    rules = [fl.AtMost(1, 0, top=5, on="a"), fl.AtMost(1, 0, top=5, on="b"), fl.Pin(2, 1, on="b")]
    with pytest.raises(fl.SolverError, match=r"list 1: .*limit"):
        fl.solve_batch(scores, groups, rules)


@pytest.mark.parametrize(
    "rule",
    [
        fl.AtMost(np.int64(2), on="artist"),
        fl.AtLeast(1, ("w", 3), top=3, on=("gender", "age"), missing="ignore"),
        fl.Pin(np.datetime64("2020-01-01"), 3, absent="ignore"),
        fl.FairPrefixes("w", 0.4, 0.2, adjust=False),
    ],
    ids=repr,
)
def test_a_rule_survives_json(rule):
    assert type(rule).from_state(json.loads(json.dumps(rule.state()))) == rule


def test_an_audit_counts_the_lists_that_break_each_rule():
    rng, n, k = np.random.default_rng(0), 12, 5
    lists = [random_groups(rng, n) for _ in range(40)]
    shown = [rng.permutation(n)[: rng.integers(1, k + 1)] for _ in lists]
    table = pd.concat(
        pd.DataFrame(groups | {"query": at, "item": range(n), "score": 1.0})
        for at, groups in enumerate(lists)
    )
    log = pd.concat(
        pd.DataFrame({"query": at, "item": items, "rank": np.arange(len(items)) + 1})
        for at, items in enumerate(shown)
    )
    rules = [rule for _ in range(12) for rule in random_rules(rng, k)]
    report = fl.audit(table, log, query="query", item="item", group="kind", k=k, rules=rules)
    expected = [
        sum(not obey([items], [rule], own, k)[0] for items, own in zip(shown, lists, strict=True))
        for rule in rules
    ]
    assert list(report.by_rule["broken"]) == expected


@pytest.mark.parametrize("p", [0.03, 0.3, 0.5, 0.8, 1])
@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.125, 0.6])
def test_the_unadjusted_table_is_the_binomial_quantile(p, alpha):
    table = fl.FairPrefixes("w", p, alpha, adjust=False).minimums(120)
    assert table.tolist() == binom.ppf(alpha, np.arange(1, 121), p).tolist()


@pytest.mark.parametrize(("k", "p"), [(10, 0.5), (40, 0.3), (100, 0.6)])
def test_a_fair_ranking_fails_the_adjusted_table_at_most_alpha_and_a_stricter_one_more(k, p):
    counts, prefixes = (
        np.cumsum(np.random.default_rng(0).random((200_000, k)) < p, 1),
        range(1, k + 1),
    )
    table, noise = fl.FairPrefixes("w", p, 0.1).minimums(k), 0.002  # three standard errors
    assert (counts < table).any(1).mean() <= 0.1 + noise
    level = binom.cdf(table, prefixes, p).min()  # the greatest level with these quantiles
    assert binom.ppf(level * (1 - 1e-9), prefixes, p).tolist() == table.tolist()
    assert (counts < binom.ppf(level * (1 + 1e-9), prefixes, p)).any(1).mean() > 0.1 - noise


def test_a_batch_too_large_for_one_thread_agrees_with_its_slices():
    rng = np.random.default_rng(0)
    scores, groups = rng.random((1500, 50)), rng.integers(8, size=(1500, 50))
    scores[::7, 4:] = -np.inf
    rules = [fl.AtMost(2), fl.FairPrefixes(0, p=0.25), fl.Pin(1, slot=2)]
    options = {"k": 10, "on_infeasible": "closest"}
    whole = fl.solve_batch(scores, groups, rules, threads=2, **options)
    for some in (slice(0, 500), slice(500, 1000), slice(1000, 1500)):
        part = fl.solve_batch(scores[some], groups[some], rules, **options)
        np.testing.assert_array_equal(part.sample(), whole.sample()[some])
        np.testing.assert_array_equal(part.closest, whole.closest[some])
