"""Rules with ``relax=True``: how far they give way, and who is told. All the data is synthetic."""

from dataclasses import replace

import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.oracles.rules_reference import (
    random_groups,
    random_rules,
    random_scores,
    random_spacing,
    random_weights,
    settle,
)
from tests.streams import loaded, saved

FALLING = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]
CAP, PIN = fl.AtMost(1, relax=True), fl.Pin("c", slot=2, relax=True)
LISTS = [list("aaabbb"), list("abcdef"), list("aaaabc")]  # Both, neither and the cap give way.
NAMES = {"query": "query", "item": "item", "k": 4}
TABLE = pd.concat(
    [
        pd.DataFrame({"query": at, "item": range(6), "score": FALLING, "group": own})
        for at, own in enumerate(LISTS)
    ],
    ignore_index=True,
)


def test_a_small_list_gets_the_best_ranking_under_the_least_weakened_rules():
    rng, relaxed = np.random.default_rng(0), 0
    for _ in range(400):
        n, k = int(rng.integers(2, 8)), int(rng.integers(2, 6))
        scores, groups = random_scores(rng, n), random_groups(rng, n)
        groups["tags"] = list(map(set, groups["tags"]))
        rules = [random_rules, random_spacing][rng.integers(2)](rng, k)
        rules = [replace(rule, relax=not rule.lapses and rng.random() < 0.7) for rule in rules]
        v = random_weights(rng, k).get("position_weights", fl.position_weights("logarithmic", k))
        if (settled := settle(n, rules, groups, k, scores, v)) is None:
            with pytest.raises(fl.FairlpError, match=r"cannot hold|contradict"):
                fl.solve(scores, groups, rules, position_weights=v)
            continue
        feasible, gave_way = settled
        if feasible.shape[1] == k or not any(rule.lapses for rule in rules):
            solution = fl.solve(scores, groups, rules, position_weights=v)
            assert (solution.status, solution.relaxed) == ("optimal", gave_way)
            best = (scores[feasible] @ v[: feasible.shape[1]]).max()
            assert solution.utility == pytest.approx(best)
            assert set(map(tuple, solution.sample(9, rng=0))) <= set(map(tuple, feasible))
            relaxed += bool(gave_way)
    assert relaxed > 100


@pytest.mark.parametrize(
    ("groups", "rules", "shown", "gave_way"),
    [
        ("aaabbb", [CAP], [0, 1, 3, 4], [0]),
        ("aaabbb", [fl.AtMost(1, within=4, relax=True)], [0, 3, 1, 4], [0]),
        ("aaaaab", [fl.AtMost(1, within=9, relax=True)], [0, 1, 2, 3], [0]),
        ("aaaaab", [fl.AtMost(2, within=4, relax=True)], [0, 1, 5, 2], [0]),
        ("aaabbc", [fl.AtMost(0, "a", within=2, relax=True)], [0, 3, 4, 5], [0]),
        ("aaaaab", [fl.AtLeast(1, "b", within=2, relax=True)], [0, 5, 1, 2], [0]),
        ("aaaaab", [fl.AtLeast(2, "b", top=2, relax=True), PIN], [0, 5, 1, 2], [0, 1]),
        ("aaaaab", [fl.FairPrefixes("b", 0.99, relax=True)], [5, 0, 1, 2], [0]),
        # A strict rule prevails wherever it stands, and of two relaxed rules the first does.
        ("aaaabc", [PIN, fl.Pin("b", slot=2)], [0, 4, 1, 2], [0]),
        ("aaaabc", [PIN, fl.Pin("b", slot=2, relax=True)], [0, 5, 1, 2], [1]),
        ("aaaabc", [CAP, fl.AtLeast(3, "a")], [0, 1, 2, 4], [0]),
        ("aaaabc", [fl.AtLeast(3, "a", relax=True), fl.AtMost(1)], [0, 4, 5], [0]),
        ("aaabbb", [CAP, fl.AtMost(0, "b")], [0, 1, 2], [0]),
        ("aaabbb", [fl.AtMost(1, within=2, relax=True), fl.AtMost(0)], [], []),
        ("aaabbb", [fl.AtMost(1, within=2), fl.AtMost(0)], [], []),
        ("aabbcc", [fl.AtMost(2, relax=True), PIN], [0, 4, 1, 2], []),
    ],
)
def test_a_rule_gives_way_only_as_far_as_it_must(groups, rules, shown, gave_way):
    solution = fl.solve(FALLING, list(groups), rules, k=4)
    assert (solution.status, solution.violation) == ("optimal", 0)
    assert solution.sample().tolist() == shown
    assert solution.relaxed == tuple(rules[at] for at in gave_way)
    assert [f"{rule!r} gave way" in str(solution) for rule in rules] == [
        at in gave_way for at in range(len(rules))
    ]


def test_the_strict_rules_alone_set_the_length_of_a_short_list():
    scores, groups = [0.9, 0.8, 0.1], {"seller": list("xxy"), "genre": list("aba")}
    sellers, genres = fl.AtMost(1, on="seller"), fl.AtMost(1, on="genre")
    both = fl.solve(scores, groups, [sellers, replace(genres, relax=True)], k=3)
    assert (both.sample().tolist(), both.relaxed) == ([1, 2], ())
    # Here the strict rules prefer one slot to two, so the pin has none.
    groups["item"], pin = list("pqr"), fl.Pin("r", slot=2, on="item", relax=True)
    short = fl.solve(scores, groups, [sellers, genres, pin], k=3)
    assert (short.sample().tolist(), short.relaxed) == ([0], (pin,))


def test_a_relaxed_cap_does_not_excuse_the_later_prefixes():
    rule = fl.FairPrefixes("b", p=0.7, alpha=0.3, adjust=False)
    with pytest.raises(fl.InfeasibleError, match="FairPrefixes"):
        fl.solve(FALLING, list("aaaabb"), [rule, fl.AtMost(2, "a", relax=True)], k=6)


def test_only_a_strict_rule_makes_a_list_infeasible():
    with pytest.raises(fl.InfeasibleError, match=r"Pin\(group='z'") as caught:
        fl.solve(FALLING, LISTS[0], [CAP, fl.Pin("z", slot=1)], k=4)
    assert (caught.value.closest.status, caught.value.closest.relaxed) == ("closest", (CAP,))


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_batch_says_which_lists_gave_way(scope):
    scores, both = [*[FALLING] * 3, [-np.inf] * 6], [fl.ExposureShare({"a": (0, 0.6)}), CAP, PIN]
    batch = fl.solve_batch(scores, [*LISTS, LISTS[0]], both, k=4, scope=scope)
    assert set(batch.status) == {"optimal"}
    assert batch.relaxed.tolist() == [True, False, True, False]
    assert [solution.relaxed for solution in batch] == [(CAP, PIN), (), (CAP,), ()]
    assert f"{CAP!r} gave way in 2 of the lists" in str(batch)
    assert (batch.sample(rng=0)[:3] >= 0).all()
    assert not fl.solve_batch(scores, LISTS[0], k=4, scope=scope).relaxed.any()


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_table_marks_the_queries_that_gave_way(scope):
    ranked = fl.rerank(TABLE, [CAP, PIN], scope=scope, **NAMES)
    assert ranked["relaxed"].tolist() == np.repeat([True, False, True], 4).tolist()
    assert "relaxed" not in fl.rerank(TABLE, fl.AtMost(1), scope=scope, **NAMES)
    options = NAMES | {"scope": scope, "on_infeasible": "closest"}
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        apart = fl.rerank(dask.dataframe.from_pandas(TABLE, 2), [CAP, PIN], **options).compute()
    apart = apart.sort_values(["query", "rank"])
    assert apart["relaxed"].tolist() == ranked["relaxed"].tolist()
    assert not apart["closest"].any()
    by_rule = fl.audit(TABLE, ranked, rules=[CAP, PIN], **NAMES).by_rule
    assert (by_rule["broken"], by_rule["relaxed"]) == ([0, 0], [2, 1])


def test_an_audit_counts_a_ranking_that_gave_way_further_than_it_had_to():
    shown = [[3, 4, 0, 1], [0, 1, 2, 3], [0, 1, 2, 5]]
    log = pd.DataFrame(
        {"query": np.repeat(range(3), 4), "item": np.ravel(shown), "rank": [1, 2, 3, 4] * 3}
    )
    window = fl.AtMost(1, within=3, relax=True)
    for rule, broken in (CAP, [2]), (PIN, [1, 2]), (window, [0, 2]):
        assert fl.audit(TABLE, log, rules=rule, **NAMES).by_rule["first"] == [broken]
    catalogue = TABLE[:6].drop(columns="query")
    report = fl.audit(catalogue, log, rules=CAP, candidates="all", attention=fl.Cascade(), **NAMES)
    assert report.by_rule["first"] == [[1, 2]]


def test_a_service_counts_what_gave_way_and_its_file_keeps_that():
    ranker, other = (fl.OnlineRanker([CAP, PIN], k=4) for _ in range(2))
    assert ranker.rank(FALLING, LISTS[0]).tolist() == [0, 1, 3, 4]
    assert ranker.rank(FALLING, LISTS[1]).tolist() == [0, 2, 1, 3]
    other.record(other.rank(FALLING, LISTS[2], record=False)[:2], FALLING, LISTS[2])
    ranker = loaded(saved(ranker)).merge(other)
    audit = ranker.audit()
    assert ranker.constraints == (CAP, PIN)
    assert (audit.by_rule["relaxed"], audit.by_rule["broken"]) == ([2, 1], [0, 0])
    assert audit.violation == 0
    assert f"rankings that relaxed {CAP!r}: 2" in str(audit)
    assert ranker.rank(FALLING, LISTS[0], k=3).tolist() == [0, 1, 3]


def test_a_service_judges_another_rankers_top_by_what_all_its_slots_would_need():
    ranker = fl.OnlineRanker(CAP, k=4)
    for shown in [0, 1], [0, 1, 2], [0, 3]:
        ranker.record(shown, FALLING, LISTS[0])
    assert ranker.audit().by_rule == {"rule": [repr(CAP)], "broken": [1], "relaxed": [1]}


@pytest.mark.parametrize("relax", ["yes", 1, None])
@pytest.mark.parametrize(
    "rule", [CAP, PIN, fl.AtLeast(1, "a"), fl.FairPrefixes("a", 0.5)], ids=repr
)
def test_relax_is_true_or_false(rule, relax):
    with pytest.raises(fl.InputError, match="relax must be True or False"):
        replace(rule, relax=relax)
