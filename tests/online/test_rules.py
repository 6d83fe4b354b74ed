"""Rules in an online ranker, and what its audit says of them."""

import itertools

import numpy as np
import pytest

import fairlp as fl
from tests.streams import loaded, saved, serve, stream


def with_genres(requests):
    scores, groups = stream(requests)
    genres = np.random.default_rng(1).permuted(np.tile(np.arange(40) % 4, (requests, 1)), axis=1)
    groups[:, :3] = 2
    return scores, {"side": groups, "genre": genres}


RULES = [
    fl.AtMost(2, on="genre"),
    fl.Pin(1, slot=2, on="genre"),
    fl.AtLeast(1, 2, top=3, on="side"),
    fl.FairPrefixes(2, p=0.3, on="side"),
]


@pytest.mark.parametrize("rules", [RULES[:1], RULES[:2], RULES[2:3], RULES[3:]], ids=repr)
def test_rules_hold_in_every_ranking_and_survive_a_restart(rules):
    goals, (scores, groups) = [fl.DemographicParity(on="side"), *rules], with_genres(1500)
    requests = [{name: rows[at] for name, rows in groups.items()} for at in range(1500)]
    ranker = fl.OnlineRanker(goals, k=5, rng=0)
    first = serve(ranker, scores[:700], requests[:700])
    ranker = loaded(saved(ranker))
    rankings = np.vstack([first, serve(ranker, scores[700:], requests[700:])])
    sides, genres = (np.take_along_axis(rows, rankings, 1) for rows in groups.values())
    holds = [
        all(((genres == genre).sum(1) <= 2).all() for genre in range(4)),
        (genres[:, 1] == 1).all(),
        (sides[:, :3] == 2).any(1).all(),
        (np.cumsum(sides == 2, 1) >= RULES[3].minimums(5)).all(),
    ]
    assert list(ranker.constraints) == goals
    assert all(holds[RULES.index(rule)] for rule in rules)
    best = fl.solve_batch(scores, groups, goals, k=5, scope="pooled")
    assert ranker.audit().ratio > 0.985
    assert ranker.audit().utility == pytest.approx(best.utility.mean(), rel=0.004)
    assert ranker.audit().greedy_utility == pytest.approx(best.greedy_utility.mean())


def test_a_request_that_cannot_obey_changes_nothing_unless_the_closest_will_do():
    goals = [fl.DemographicParity(), fl.Pin("ad", slot=2), fl.AtMost(1)]
    ranker = fl.OnlineRanker(goals, k=3)
    assert ranker.rank([3, 2, 1, 0], ["ad", "a", "a", "b"]).tolist() == [1, 0, 3]
    before, request = saved(ranker), ([3, 2, 1], ["new", "new", "b"])
    with pytest.raises(fl.InfeasibleError, match=r"Pin\(.*cannot hold.*closest"):
        ranker.rank(*request)
    assert saved(ranker) == before
    lenient = loaded(saved(fl.OnlineRanker(goals, k=3, on_infeasible="closest")))
    assert lenient.rank(*request).tolist() == [0, 2]
    assert fl.OnlineRanker(fl.AtMost(0, "a")).rank([1], ["a"]).tolist() == []


def test_a_rule_about_a_later_slot_leaves_a_shorter_request_alone():
    ranker = fl.OnlineRanker([fl.Pin("ad", slot=3), fl.AtMost(1)], k=3)
    assert ranker.rank([3, 2, 1, 0], ["ad", "a", "a", "b"]).tolist() == [1, 3, 0]
    assert ranker.rank([0, 2, 1, 0.5], ["ad", "a", "a", "b"], k=2).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("goals", "options", "message"),
    [
        (fl.Pin("ad", slot=4), {"k": 3}, "needs 4 slots"),
        ([fl.AtLeast(2, "a"), fl.AtMost(1)], {"k": 3}, "contradict"),
        (fl.AtMost(1), {"attention": fl.Cascade()}, "Cascade"),
        (fl.Pin(1j, slot=1), {}, "cannot store the label"),
        (fl.Gini(), {}, "fairest"),
        (None, {"on_infeasible": "never"}, "on_infeasible"),
    ],
)
def test_settings_that_no_request_could_meet_are_refused_at_once(goals, options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.OnlineRanker(goals, **options)


@pytest.mark.parametrize("rule", [[], [fl.AtMost(2)]], ids=repr)
def test_ties_between_feasible_rankings_are_even(rule):
    ranker = fl.OnlineRanker(rule, k=2, rng=0)
    drawn = [tuple(ranker.rank([1, 1, 1], list("aab")).tolist()) for _ in range(600)]
    assert all(70 < drawn.count(pair) < 130 for pair in itertools.permutations(range(3), 2))


@pytest.mark.parametrize("k", [6, None])
def test_a_short_request_holds_each_rule_as_far_as_it_can(k):
    request = -np.arange(12.0), list("xxxxppppqqqq")
    for rule, expected in [
        (fl.AtLeast(1, "p"), [0, 1, 4]),
        (fl.AtLeast(4, "p"), [4, 5, 6]),
        (fl.AtLeast(4, "p", top=6), [4, 5, 6]),
        (fl.Pin("p", slot=4), [0, 1, 2]),
        (fl.AtMost(1, "x", top=5), [0, 4, 5]),
    ]:
        ranker = fl.OnlineRanker(rule, k=k)
        assert ranker.rank(*request, k=3).tolist() == expected
        ranker.rank(*request, k=3, record=False)
        ranker.record(expected[:1], *request)
        assert (ranker.audit().violation, ranker.audit().left_out) == (0, ())
    crowded = fl.OnlineRanker([fl.AtLeast(2, "p"), fl.AtLeast(2, "q")], k=k)
    with pytest.raises(fl.InfeasibleError, match=r"With k=3, AtLeast.*'q'"):
        crowded.rank(*request, k=3)


def test_without_k_a_cap_may_reach_past_the_candidates():
    ranker = fl.OnlineRanker(fl.AtMost(1, "ad", top=5))
    assert ranker.rank([0.9, 0.8, 0.7], ["ad", "x", "x"]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("goals", [[], [fl.DemographicParity()]], ids=repr)
def test_broken_rules_are_counted_once_through_restarts_and_merges(goals):
    rules = [fl.Pin("p", slot=1), fl.AtMost(2), fl.AtLeast(1, "q")]
    first = fl.OnlineRanker([*goals, *rules], k=2, discount=0.5, on_infeasible="closest")
    for labels in ("ab", "pq", "pb"):
        first.rank([0.9, 0.5], list(labels))
    assert first.audit(discounted=True).by_rule["broken"] == pytest.approx([0.25, 0, 1.25])
    second = loaded(file := saved(first))
    for ranker in (first, second):
        ranker.rank([0.9, 0.5], ["a", "b"], record=False)
        ranker.record(ranker.rank([0.9, 0.5], ["a", "q"], record=False), [0.9, 0.5], ["a", "q"])
    first.forget(["a", "b", "p", "q"])
    audit = loaded(saved(first.merge(second, loaded(file)))).merge(second).audit()
    assert audit.by_rule == {"rule": list(map(repr, rules)), "broken": [3, 0, 2]}
    assert audit.violation == pytest.approx(3 / 5)
    assert f"rankings that broke {rules[0]}: 3" in repr(audit)


def test_another_rankers_list_is_judged_by_the_slots_that_were_shown():
    ranker = fl.OnlineRanker([fl.AtMost(1), fl.Pin("b", slot=2), fl.AtLeast(1, "c")], k=3)
    for shown, broken in [([0], [0, 0, 0]), ([0, 1], [1, 1, 0]), ([0, 2, 1], [2, 1, 1])]:
        ranker.record(shown, [4, 3, 2, 1], list("aabc"))
        assert ranker.audit().by_rule["broken"] == broken


def test_a_rules_group_that_never_had_a_candidate_is_left_out():
    first, second = (fl.OnlineRanker([fl.AtMost(0, "ad"), fl.AtMost(1)], k=2) for _ in range(2))
    first.rank([0.9, 0.5], ["ads", "x"])
    first.rank([0.9, 0.5], ["ad", "x"], record=False)
    assert loaded(saved(first)).audit().left_out == ("ad",)
    second.rank([0.9, 0.5], ["ad", "x"])
    assert first.merge(second).audit().left_out == ()
