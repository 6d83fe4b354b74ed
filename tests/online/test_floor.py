"""`UtilityFloor` in an online ranker, on synthetic requests."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.oracles.enumeration import all_rankings, exposures
from tests.streams import V, loaded, saved, serve, share, stream

PARITY = fl.DemographicParity()

DRAWS = {
    "uniform": lambda rng, n: rng.random(n),
    "tied": lambda rng, n: rng.integers(0, 3, n) / 2,
    "zero": lambda rng, n: rng.random(n) * (rng.random(n) < 0.2),
    "negative": lambda rng, n: rng.normal(-0.5, 1, n),
    "huge": lambda rng, n: rng.random(n) * 1e18 ** (rng.random(n) < 0.03),
}
GOALS = [
    lambda: [fl.ExposureShare({2: (0.7, 1)}), PARITY],
    lambda: [fl.DisparateImpact()],
    lambda: [fl.DisparateTreatment(0.9)],
    lambda: [fl.MultiSession(fl.Ledger({0: 1, 1: 2, 2: 5}))],
]
# Each has the ranker's options, its rules, and which of some rankings' groups obey those.
SETTINGS = {
    "plain": ({}, [], None),
    "rising": ({"position_weights": [0.2, 1.0, 0.0]}, [], None),
    "cascade": ({"attention": fl.Cascade(0.9, 0.7)}, [], None),
    "cap": ({}, [fl.AtMost(2, 0)], lambda shown: (shown == 0).sum(1) <= 2),
    "pin": ({}, [fl.Pin(1, slot=1)], lambda shown: shown[:, 0] == 1),
    "least": ({}, [fl.AtLeast(1, 1, top=2)], lambda shown: (shown[:, :2] == 1).any(1)),
}


def kept(scores, rankings):
    return np.take_along_axis(scores, rankings, 1) @ V / (np.sort(scores)[:, :-6:-1] @ V)


@pytest.mark.parametrize("setting", SETTINGS)
def test_no_ranking_is_under_the_floor(setting):
    options, rules, obey = SETTINGS[setting]
    weights = options.get("position_weights", V[:3])
    weights, stop = (0.9 ** np.arange(3), 0.7) if "attention" in options else (weights, 0.0)
    rng, spent = np.random.default_rng(0), []
    for name, draw in DRAWS.items():
        if stop and name in ("negative", "huge"):
            continue
        for keep in 0.0, 0.9, 1.0:
            constraints = GOALS[0 if name == "negative" else rng.integers(4)]() + rules
            for floor in keep, keep / 2:
                constraints.insert(rng.integers(len(constraints) + 1), fl.UtilityFloor(floor))
            ranker = fl.OnlineRanker(constraints, k=3, rng=0, **options)
            for n in rng.integers(3 if rules else 1, 8, 60).tolist():
                groups = rng.permutation(np.append(1, rng.integers(0, 3, n - 1)))
                scores = draw(rng, n) / np.where(groups == 2, 2, 1)
                ranking, every = ranker.rank(scores, groups), all_rankings(n, min(n, 3))
                if obey:
                    assert obey(groups[ranking[None]])
                    every = every[obey(groups[every])]
                utility, *others = (
                    exposures(np.vstack([ranking, every]), scores, weights, stop) @ scores
                )
                greedy = max(others)
                assert len(set(ranking)) == min(n, 3)
                assert greedy - utility <= (1 - keep + 1e-14) * abs(greedy)
                spent.append(keep == 0.9 and greedy - utility > 0.05 * abs(greedy))
            assert not any(ranker.audit().by_rule["broken"])
    assert sum(spent) > 10


def test_a_request_that_cannot_obey_keeps_the_floor_of_its_closest_ranking():
    constraints = [fl.Pin(9, slot=1), fl.UtilityFloor(0.97), PARITY]
    ranker = fl.OnlineRanker(constraints, k=5, on_infeasible="closest", rng=0)
    scores, groups = stream(200)
    assert 0.97 <= kept(scores, serve(ranker, scores, groups)).min() < 0.971
    assert ranker.audit().by_rule["broken"] == [200, 0]


def test_a_floor_of_one_sees_small_differences_between_huge_scores():
    scores, groups = stream(100)
    scores = 1e14 + np.argsort(scores.argsort()) / 32
    rankings = serve(fl.OnlineRanker([PARITY, fl.UtilityFloor(1)], k=5), scores, groups)
    assert (rankings == np.argsort(-scores)[:, :5]).all()


def test_a_floor_alone_needs_no_groups():
    ranker = fl.OnlineRanker(fl.UtilityFloor(0.5), k=2)
    assert ranker.rank([0.1, -np.inf, 0.9, 0.5], None).tolist() == [2, 3]
    assert (ranker.audit().requests, ranker.audit().violation) == (1, 0)


def test_a_floor_that_never_binds_changes_no_ranking():
    free, floored = (fl.OnlineRanker([PARITY, *f], k=5, rng=0) for f in ([], [fl.UtilityFloor(0)]))
    assert (serve(free, *stream(300)) == serve(floored, *stream(300))).all()


@pytest.mark.parametrize(("keep", "low", "expected"), [(0.93, 0.8, 1 - 0.93), (1, 1.0, 0.9)])
def test_equal_candidates_come_in_one_at_a_time_and_by_chance(keep, low, expected):
    constraints = [fl.ExposureShare({1: (0.9, 1)}), fl.UtilityFloor(keep)]
    groups = np.tile(np.repeat([0, 1], 20), (1000, 1))
    rankings = serve(fl.OnlineRanker(constraints, k=5, rng=0), np.where(groups, low, 1), groups)
    # A share s of the exposure costs s·(1 − low) of the utility.
    most = expected / (1 - low) if low < 1 else expected
    assert 0.85 * most < share(rankings, groups, 1) < most + 0.01
    for counts in np.bincount(rankings.ravel()).reshape(2, 20):
        assert counts.min() > counts.mean() / 3


def test_a_candidate_that_no_slot_can_afford_does_not_block_the_others():
    shares = fl.ExposureShare({"hopeless": (0.3, 1), "near": (0.2, 1)})
    ranker = fl.OnlineRanker([shares, fl.UtilityFloor(0.9)], k=1, rng=0)
    for _ in range(500):
        ranker.rank([1.0, 0.95, 0.8], ["best", "near", "hopeless"])
    audit = ranker.audit()
    assert dict(zip(audit.by_group["group"], audit.by_group["shortfall"], strict=True)) == {
        "hopeless": 1.0,
        "near": pytest.approx(0, abs=0.03),
    }


@pytest.mark.parametrize("goal", [PARITY, fl.DisparateImpact()])
def test_a_ratio_out_of_reach_is_approached_and_then_recovered(goal):
    constraints = [fl.UtilityFloor(0.95), goal]
    scores, groups = stream(4000)
    ranker = fl.OnlineRanker(constraints, k=5, rng=0)
    serve(ranker, scores, groups)
    best = fl.solve_batch(
        scores[:1000], groups[:1000], constraints, k=5, scope="pooled", on_infeasible="closest"
    )
    audit = ranker.audit()
    assert 0.8 * best.ratio < audit.ratio < best.ratio < 0.7
    assert audit.violation == pytest.approx(1 - audit.ratio, abs=1e-3)
    scores, groups = stream(1500, seed=1)
    scores /= 0.8**groups  # The groups are now alike.
    rankings = serve(ranker, scores, groups)
    recent = fl.OnlineRanker(goal, k=5)
    for request in zip(rankings[700:], scores[700:], groups[700:], strict=True):
        recent.record(*request)
    assert recent.audit().ratio > 0.9
    assert kept(scores, rankings)[700:].mean() > 0.99


def test_the_audit_counts_other_rankings_that_were_under_the_floor():
    ranker = fl.OnlineRanker([fl.UtilityFloor(0.9), fl.AtMost(2, "a"), fl.UtilityFloor(0.5)], k=1)
    for shown in [0], [1], [2], [-1, 2]:
        ranker.record(shown, [0.7, 0.63, 0.62], ["a", "b", "b"])
    audit = ranker.audit()
    assert (audit.by_rule["broken"], audit.violation) == ([0, 2], 0.5)
    assert "rankings that broke UtilityFloor(keep=0.9): 2" in repr(audit)
    assert copy.copy(ranker).merge(ranker, loaded(saved(ranker))).audit() == audit


def test_the_start_of_its_own_ranking_is_judged_as_the_whole_was():
    ranker, other = (fl.OnlineRanker([PARITY, fl.UtilityFloor(0.9)], k=5, rng=0) for _ in "ab")
    under = 0
    for scores, groups in zip(*stream(300), strict=True):
        shown = ranker.rank(scores, groups, record=False)[:1]
        under += scores[shown[0]] < 0.9 * scores.max()
        for each in ranker, other:
            each.record(shown, scores, groups)
    assert under > 20
    assert (ranker.audit().by_rule["broken"], other.audit().by_rule["broken"]) == ([0], [under])


@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r)), lambda r: loaded(saved(r))],
)
def test_a_copy_goes_on_as_the_original_does(clone):
    ranker = fl.OnlineRanker([PARITY, fl.UtilityFloor(0.97)], k=5, discount=0.999, rng=0)
    serve(ranker, *stream(600))
    twin, (scores, groups) = clone(ranker), stream(100, seed=1)
    assert twin.constraints == ranker.constraints
    assert (serve(twin, scores, groups) == serve(ranker, scores, groups)).all()
    twin.merge(ranker).forget([1])
    assert twin.audit().requests == 800
    assert 0.97 <= kept(scores, serve(twin, scores, groups)).min() < 0.972


@pytest.mark.parametrize("theirs", [[], [fl.UtilityFloor(0.8)]])
def test_rankers_with_different_floors_do_not_merge(theirs):
    with pytest.raises(fl.InputError, match="same constraints"):
        fl.OnlineRanker([PARITY, fl.UtilityFloor(0.9)]).merge(fl.OnlineRanker([PARITY, *theirs]))


def test_a_floor_that_cannot_hold_is_refused():
    with pytest.raises(fl.InputError, match='needs scope="pooled"'):
        fl.OnlineRanker([fl.UtilityFloor(0.9), fl.UtilityFloor(0.5, on="gender")])
    with pytest.raises(fl.InputError, match="belongs to one request"):
        fl.DualRanker([PARITY, fl.UtilityFloor(0.9)])


def test_fit_solves_under_the_floor_wherever_it_stands():
    past, live = stream(300), stream(150, seed=1)
    first, last = (
        fl.OnlineRanker([fl.UtilityFloor(0.95), PARITY][::step], k=5, rng=0) for step in (1, -1)
    )
    with pytest.raises(fl.InfeasibleError, match="UtilityFloor"):
        last.fit(*past)
    rankings = [serve(each.fit(*past, on_infeasible="closest"), *live) for each in (first, last)]
    assert (rankings[0] == rankings[1]).all()
    assert kept(live[0], rankings[0]).min() >= 0.95
    warm, cold = (fl.OnlineRanker([fl.UtilityFloor(0.85), PARITY], k=5, rng=0) for _ in "ab")
    for each in warm.fit(*past), cold:
        serve(each, *live)
    assert warm.audit().ratio > 0.9 > cold.audit().ratio


@pytest.mark.parametrize("form", ["arrays", "ragged", "table"])
def test_fit_counts_a_request_by_its_traffic(form):
    """Only the first past request counts. In it, "b" needs a lift of 0.4."""
    scores, groups = [[0.9, 0.5], [-np.inf] * 2, [100.0, 900.0]], [["a", "b"]] * 3
    given = {"traffic": [2.5, 7, 0]}
    if form == "ragged":
        scores[1], groups[1] = [], []
    past = scores, groups
    if form == "table":
        columns = {"score": np.ravel(scores), "group": np.ravel(groups)}
        visits = np.repeat(given["traffic"], 2)
        past = (pd.DataFrame(columns | {"user": [0, 0, 1, 1, 2, 2], "visits": visits}),)
        given = {"query": "user", "traffic": "visits"}
    ranker = fl.OnlineRanker(k=1).fit(*past, **given)
    assert ranker.rank([0.9, 0.6], ["a", "b"], record=False) == [1]
    assert ranker.rank([0.9, 0.4], ["a", "b"], record=False) == [0]


@pytest.mark.parametrize("last", [[0.8, 0.7], [0.8]])
@pytest.mark.parametrize("traffic", [[1], [1, -1], [1, np.nan], [0, 0], "visits"])
def test_fit_refuses_bad_traffic(last, traffic):
    with pytest.raises(fl.InputError, match="traffic"):
        fl.OnlineRanker(k=1).fit(
            [[0.9, 0.5], last], [["a", "b"], ["a", "b"][: len(last)]], traffic=traffic
        )
