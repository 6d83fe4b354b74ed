from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fairlp as fl
from tests.data import movies
from tests.oracles.reference import RATIOS
from tests.streams import V, exposure, serve, share, stream


@pytest.mark.parametrize(
    ("constraint", "best"),
    [(fl.DemographicParity(), 0.768574), (fl.DisparateTreatment(), 0.794346)],
)
@pytest.mark.parametrize(("drift", "ratio", "kept"), [(False, 0.99, 0.995), (True, 0.97, 0.99)])
def test_the_movies_from_cold(constraint, best, drift, ratio, kept):
    scores, eras = movies()
    order = np.argsort((eras == "new").sum(1) * drift, kind="stable")
    ranker = fl.OnlineRanker(constraint, k=10, rng=0)
    serve(ranker, scores[order], eras[order])
    assert ranker.audit().ratio >= ratio
    assert ranker.audit().utility >= kept * best


@pytest.mark.parametrize(
    "constraints",
    [
        *(kind(ratio) for kind in RATIOS for ratio in (1, 0.8)),
        fl.ExposureShare({2: (0.25, 1), 1: (0, 0.1)}),
        [fl.DemographicParity(0.5), fl.ExposureShare({2: (0.25, 1)})],
    ],
    ids=repr,
)
def test_it_comes_near_the_best_policy_in_hindsight(constraints):
    ranker, requests = fl.OnlineRanker(constraints, k=5, rng=0), stream(2000)
    serve(ranker, *requests)
    best = fl.solve_batch(*requests, constraints, k=5, scope="pooled").utility.mean()
    assert ranker.audit().violation < 0.01
    assert ranker.audit().utility == pytest.approx(best, rel=0.004)


def test_the_audit_agrees_with_a_count_of_the_rankings():
    scores, groups = stream(300)
    constraints = [*(kind() for kind in RATIOS), fl.ExposureShare({1: (0.9, 1)})]
    ranker = fl.OnlineRanker(constraints, k=5, discount=0.9)
    shown = exposure(serve(ranker, scores, groups))
    for discounted in (False, True):
        weights = (0.9 if discounted else 1) ** np.arange(300)[::-1, None]
        e, u, one = (
            [(weights * x)[groups == g].sum() for g in range(3)] for x in (shown, scores, scores**0)
        )
        clicks = [(weights * shown * scores)[groups == g].sum() for g in range(3)]
        measures = np.divide([e, e, clicks], [one, u, u])
        audit = ranker.audit(discounted=discounted)
        np.testing.assert_allclose(audit.by_group["measure"], [*measures.ravel(), e[1] / sum(e)])
        assert audit.ratio == pytest.approx((measures.min(1) / measures.max(1)).min())
        assert audit.violation == pytest.approx(max(1 - audit.ratio, 1 - e[1] / sum(e) / 0.9))
        assert audit.utility == pytest.approx(sum(clicks) / weights.sum())
    assert ranker.audit().greedy_utility == pytest.approx((-np.sort(-scores)[:, :5] @ V).mean())


def test_multi_session_evens_the_ledger_that_it_keeps():
    ledger, check = (fl.Ledger({0: 300, 1: 300, 2: 400, 3: 50}, 0.999) for _ in range(2))
    ranker = fl.OnlineRanker(fl.MultiSession(ledger), k=5, rng=0)
    for at, (scores, groups) in enumerate(zip(*stream(2000), strict=True)):
        ranking = ranker.rank(scores, groups, time=at / 2)
        check.record_ranking(ranking, scores, groups, time=at / 2)
    assert ledger.levels == pytest.approx(check.levels)
    *levels, absent = ledger.levels.values()
    assert (min(levels) / max(levels) > 0.98, absent) == (True, 0)
    assert ranker.audit().ratio > 0.99


@pytest.mark.parametrize("kind", RATIOS)
def test_neither_the_scale_of_scores_nor_the_type_of_labels_matters(kind):
    scores, groups = stream(300)
    expected = serve(fl.OnlineRanker(kind(), k=5, rng=0), scores, groups)
    for scale, labels in [(1e-8, groups), (1e8, np.array(["x", "y", "z"])[groups].tolist())]:
        ranker = fl.OnlineRanker(kind(), k=5, rng=0)
        np.testing.assert_array_equal(serve(ranker, scores * scale, labels), expected)


@pytest.mark.parametrize("trouble", ["outliers", "gulf", "rescaled", "odd request", "ratings"])
def test_awkward_scores(trouble):
    scores, groups = stream(2000)
    if trouble == "outliers":
        scores[np.arange(2000), scores.argmin(1)] = -1000
    elif trouble == "gulf":
        scores += 1e6 * (groups == 0)
    elif trouble == "rescaled":
        scores[1000:] *= 1e4
    elif trouble == "odd request":
        scores[500] *= 1e30
    else:
        scores = np.ceil(scores * 3)
    ranker = fl.OnlineRanker(k=5, rng=0)
    utilities = (exposure(serve(ranker, scores, groups)) * scores).sum(1)[1200:]
    best = fl.solve_batch(scores[1200:], groups[1200:], k=5, scope="pooled").utility
    assert ranker.audit().ratio > 0.98
    assert utilities.mean() > 0.97 * best.mean()


def test_groups_may_be_absent_or_come_late():
    ranker = fl.OnlineRanker(k=5, rng=0)
    serve(ranker, *stream(1000, shares=(0.5, 0.5)))
    assert ranker.audit().by_group["group"] == [0, 1]
    serve(ranker, *stream(1000, shares=(0.5, 0, 0.47, 0.03)))
    assert ranker.audit().by_group["group"] == [0, 1, 2, 3]
    assert ranker.audit().ratio > 0.95


@pytest.mark.parametrize("starved", [1000, 10_000])
@pytest.mark.parametrize("present", [0, 1])
def test_no_wind_up_while_a_floor_is_out_of_reach(starved, present):
    ranker = fl.OnlineRanker(fl.ExposureShare({2: (0.5, 1)}), k=5, rng=0)
    scores, groups = stream(starved, shares=(0.5, 0.5))
    groups[:, :present] = 2
    serve(ranker, scores, groups)
    assert ranker.audit().violation == pytest.approx(1 - present / V.sum() / 0.5, abs=0.04)
    scores, groups = stream(300)
    rankings = serve(ranker, scores, groups)
    assert share(rankings[100:], groups[100:], 2) == pytest.approx(0.5, abs=0.05)
    assert ranker.audit().violation > 0.1


def test_no_wind_up_while_treatment_is_out_of_reach():
    ranker, groups = fl.OnlineRanker(fl.DisparateTreatment(), k=5, rng=0), np.arange(40) > 0
    for _ in range(5000):
        ranker.rank(np.where(groups, 0.005, 1), groups)
    assert ranker.audit().ratio < 0.2
    scores, groups = stream(300, shares=(0.5, 0.5))
    rankings = serve(ranker, scores, groups.astype(bool))
    assert share(rankings[100:], groups[100:], 0) == pytest.approx(1 / 1.8, abs=0.03)


def test_of_two_constraints_in_conflict_the_first_holds():
    first, second = fl.ExposureShare({2: (0.6, 1)}), fl.ExposureShare({2: (0, 0.1)})
    ranker, (scores, groups) = fl.OnlineRanker([first, second], k=5, rng=0), stream(3000)
    rankings = serve(ranker, scores, groups)
    assert share(rankings[1000:], groups[1000:], 2) == pytest.approx(0.6, abs=0.03)


def test_unlabelled_items_get_no_more_than_greedy_gives_them():
    scores, groups = stream(2000, shares=(0.4, 0.4, 0.2))
    scores[groups == 2] *= 1.4
    scores[groups == 1] *= 0.5
    ranker = fl.OnlineRanker(fl.DemographicParity(missing="ignore"), k=5, rng=0)
    rankings = serve(ranker, scores, np.where(groups == 2, np.nan, groups))
    assert ranker.audit().ratio > 0.98
    assert share(rankings, groups, 2) < share(np.argsort(-scores)[:, :5], groups, 2) + 0.005


def test_a_group_without_merit_is_no_filler_for_impact():
    scores, groups = stream(1000, shares=(0.3, 0.4, 0.3))
    scores = np.choose(groups, [0.9 + scores / 10, scores**8, 0])
    ranker = fl.OnlineRanker([fl.DisparateImpact(), fl.ExposureShare({1: (0, 0.2)})], k=5, rng=0)
    assert share(serve(ranker, scores, groups)[500:], groups[500:], 2) < 0.02
    assert ranker.audit().by_group["group"] == [0, 1, 1]


def test_ties_do_not_follow_row_order():
    ranker = fl.OnlineRanker(k=5, rng=0)
    rankings = serve(ranker, np.ones((4000, 40)), np.tile(np.arange(40) // 20, (4000, 1)))
    np.testing.assert_allclose(exposure(rankings).mean(0), V.sum() / 40, rtol=0.2)


def test_without_constraints_it_sorts_into_the_slots_by_weight():
    ranker = fl.OnlineRanker([], position_weights=[0.2, 1, 0.5])
    assert ranker.rank([4, 1, 3, 2], None).tolist() == [3, 0, 2]
    assert ranker.rank([1, 2], None).tolist() == [0, 1]
    scores = np.random.default_rng(0).random(3000)
    np.testing.assert_array_equal(fl.OnlineRanker([]).rank(scores, None), np.argsort(-scores))


@pytest.mark.parametrize(
    "constraint", [*(kind() for kind in RATIOS), fl.ExposureShare({2: (0.3, 1)})], ids=repr
)
def test_fit_is_fair_from_the_start(constraint):
    scores, groups = stream(1000, seed=1)
    fitted = fl.OnlineRanker(constraint, k=5, rng=0).fit(scores * 100, groups)
    cold = fl.OnlineRanker(constraint, k=5, rng=0)
    assert fitted.audit().requests == 0
    scores, groups = stream(100)
    for ranker in (fitted, cold):
        serve(ranker, scores * 100, groups)
    assert fitted.audit().violation < cold.audit().violation / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [1, np.nan]}, "NaN"),
        ({"scores": [1, -1]}, "negative"),
        ({"scores": []}, "empty"),
        ({"groups": {"x": ["new", None], "y": [0, 1]}}, "missing labels"),
        ({"groups": {"x": ["new", "A"], "y": [0, 1]}}, "'a' and 'A'"),
        ({"groups": {"x": ["new", "a"], "y": [0, 7]}}, "population"),
        ({"time": 0.5}, "backwards"),
        ({"groups": {"x": ["new", object()], "y": [0, 1]}}, "cannot store the label"),
        ({"k": 0}, "k must be"),
    ],
)
def test_a_refused_request_changes_nothing(change, message, tmp_path):
    session = fl.MultiSession(fl.Ledger({0: 1, 1: 1}), on="y")
    ranker = fl.OnlineRanker([fl.DisparateTreatment(on="x"), session], k=1)
    request = {"scores": [1, 2], "groups": {"x": ["a", "b"], "y": [0, 1]}}
    ranker.rank(**request)
    ranker.save(tmp_path / "before")
    with pytest.raises(fl.InputError, match=message):
        ranker.rank(**request | {"groups": {"x": ["new", "b"], "y": [0, 1]}} | change)
    ranker.save(tmp_path / "after")
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()


def test_constraints_on_one_request_are_refused():
    ledger = fl.Ledger({"a": 1})
    for constraints in (
        fl.LinearConstraint([1, 0], 0, 1),
        fl.SourceParity(ledger, "a", 0.1),
        fl.MultiSession(ledger, catch_up=0),
        [fl.MultiSession(ledger)] * 2,
    ):
        with pytest.raises(fl.InputError, match=r"call solve|own ledger"):
            fl.OnlineRanker(constraints, k=1)
    with pytest.raises(fl.InputError, match="call fairest"):
        fl.OnlineRanker(fl.IndividualFairness(), k=1)


@pytest.mark.parametrize(
    ("large", "kind"), [(2**53, float), (2**64, float), (2**24, np.float32), (2**11, np.float16)]
)
@pytest.mark.parametrize("named", [False, True])
def test_a_float_that_was_rounded_to_a_known_id_is_refused(large, kind, named):
    ranker = fl.OnlineRanker(fl.ExposureShare({1: (0.1, 1)}) if named else None, k=1)
    ranker.rank([0.9, 0.5], [1, large])
    rounded = np.array([1, large + 1], kind)
    for labels in [rounded] if kind is np.float16 else [rounded, list(rounded), [1, rounded[1]]]:
        with pytest.raises(fl.InputError, match="cannot tell apart"):
            ranker.rank([0.9, 0.5], labels)
    ranker.rank([0.9, 0.5], np.ones(2, kind))
    assert ranker.audit().requests == 2


def test_measures_of_another_gain_are_refused():
    class Clicks(fl.RatioConstraint):
        def measures(self, lists, groups):
            return fl.DisparateImpact().measures(lists, groups)

    with pytest.raises(fl.InputError, match="must keep its class's gain and merit"):
        fl.OnlineRanker(Clicks(), k=1).rank([0.9, 0.5], ["a", "b"])


def test_a_floor_with_its_own_constructor_holds_in_a_short_request():
    class TwoNew(fl.AtLeast):
        def __init__(self):
            super().__init__(2, "new")

    ranker, request = fl.OnlineRanker(TwoNew(), k=4), ([4, 3, 2, 1], ["old", "old", "new", "new"])
    assert [ranker.rank(*request, k=k).tolist() for k in (1, 3)] == [[2], [0, 2, 3]]


def test_threads_share_one_ranker():
    ranker, (scores, groups) = fl.OnlineRanker(k=5, rng=0), stream(4000)
    with ThreadPoolExecutor(8) as pool:
        shown = exposure(np.array(list(pool.map(ranker.rank, scores, groups))))
    assert ranker.audit().requests == 4000
    measures = [shown[groups == g].mean() for g in range(3)]
    np.testing.assert_allclose(ranker.audit().by_group["measure"], measures)
    assert ranker.audit().ratio > 0.99


@pytest.mark.parametrize("kind", [fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact])
def test_a_rare_group_with_low_scores_is_served(kind):
    rng, ranker = np.random.default_rng(0), fl.OnlineRanker(kind(), k=10, rng=0)
    for groups in (rng.random((5000, 50)) < 0.001).astype(int):
        ranker.rank(rng.beta(2, 8, 50) * np.where(groups, 0.5, 1), groups)
    assert ranker.audit().ratio > 0.9


class ClickFloor(fl.GroupConstraint):
    gain, merit = "score", "fixed"

    def goal(self, measures):
        return fl.Goal(self, measures, lower=[0.002 * label for label in measures.labels])


@pytest.mark.parametrize(("goal", "part"), [(fl.DisparateImpact(), 0.003), (ClickFloor(), 0.1)])
def test_a_price_on_clicks_lifts_a_group_of_far_lower_scores(goal, part):
    rng, ranker = np.random.default_rng(0), fl.OnlineRanker(goal, k=10, rng=0)
    for groups in (rng.random((5000, 50)) < part).astype(int):
        ranker.rank(rng.beta(2, 8, 50) * np.where(groups, 0.05, 1), groups)
    usual, low = ranker.audit().by_group["measure"]
    assert low == pytest.approx(0.002 if isinstance(goal, ClickFloor) else usual, rel=0.05)


def test_impact_keeps_its_utility_when_requests_differ_in_scale():
    rng, impact = np.random.default_rng(0), fl.DisparateImpact()
    groups = rng.integers(0, 3, (3000, 50))
    scores = rng.beta(2, 8, groups.shape) * 0.8**groups * rng.lognormal(0, 2, (3000, 1))
    ranker = fl.OnlineRanker(impact, k=10, rng=0)
    for request in zip(scores, groups, strict=True):
        ranker.rank(*request)
    best = fl.solve_batch(scores, groups, impact, k=10, scope="pooled").utility.mean()
    assert ranker.audit().utility > 0.97 * best
    assert ranker.audit().ratio > 0.95


@pytest.mark.parametrize("bounds", [(0.001, 0.3), (0, 0.005)])
def test_a_ceiling_holds_beside_a_small_bound(bounds):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 20)
    ranker = fl.OnlineRanker(fl.ExposureShare({0: bounds}), k=1, rng=0)
    for scores in rng.random((5000, 40)) * 0.7**groups:
        ranker.rank(scores, groups)
    assert ranker.audit().by_group["share"] == pytest.approx([bounds[1]], abs=0.001)


def test_one_absurd_score_does_not_shut_a_group_out():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 20)
    scores = rng.random((3000, 40)) * 0.7**groups
    scores[500, 0] = 1.7e9
    ranker = fl.OnlineRanker(fl.DisparateImpact(), k=5, rng=0)
    shown = [groups[ranker.rank(request, groups)] for request in scores]
    assert np.mean(shown[2000:]) == pytest.approx(0.5, abs=0.05)
