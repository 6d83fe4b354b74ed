"""An online ranker that has run for long, on what recommenders really emit."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.reference import RATIOS
from tests.streams import exposure, loaded, saved, serve, share, stream

TREATMENT, IMPACT = fl.DisparateTreatment(), fl.DisparateImpact()


def true_ratio(constraint, shown, scores, groups):
    gains = shown * scores if constraint == IMPACT else shown
    measures = np.bincount(groups.ravel(), gains.ravel()) / np.bincount(
        groups.ravel(), scores.ravel()
    )
    return measures.min() / measures.max()


@pytest.mark.parametrize("constraint", [TREATMENT, IMPACT], ids=repr)
@pytest.mark.parametrize("absurd", [1e3, 1.7e9, 1e100])
@pytest.mark.parametrize("before", [0, 3, 1000])
def test_one_absurd_score_holds_no_group_back_for_long(constraint, absurd, before):
    ranker = fl.OnlineRanker(constraint, k=1, rng=0)
    for _ in range(before):
        ranker.rank([0.5, 0.5], ["a", "b"])
    ranker.rank([absurd, 0.5], ["a", "b"])
    ranker = loaded(saved(ranker))
    shown = [ranker.rank([0.5, 0.5], ["a", "b"])[0] for _ in range(1000)]
    assert np.mean(shown[300:500]) == pytest.approx(0.5, abs=0.05)
    assert np.mean(shown) == pytest.approx(0.5, abs=0.06)
    assert ranker.audit().clipped == 1
    assert ranker.audit().clipped_violation < 0.02
    assert "absurd scores or lengths clipped: 1" in repr(ranker.audit())


@pytest.mark.parametrize("constraint", [TREATMENT, IMPACT, None], ids=repr)
def test_nor_does_one_after_requests_that_all_scored_0(constraint):
    session = fl.MultiSession(fl.Ledger({"a": 1, "b": 1}))
    ranker = fl.OnlineRanker(constraint or session, k=1, rng=0)
    for scores in [[0, 0]] * 500 + [[1.7e9, 0.5]]:
        ranker.rank(scores, ["a", "b"])
    shown = [ranker.rank(row, ["a", "b"])[0] for row in np.random.default_rng(0).random((700, 2))]
    assert np.mean(shown[300:]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.parametrize("before", [0, 3, 20, 500])
def test_nor_does_one_request_for_the_whole_catalogue(kind, before):
    ranker, rng = fl.OnlineRanker(kind(), k=5, rng=0), np.random.default_rng(0)
    serve(ranker, *stream(before, shares=(0.5, 0.5)))
    ranker.rank(rng.random(200_000), rng.random(200_000) // 0.9)
    scores, groups = stream(700, shares=(0.5, 0.5))
    rankings = serve(loaded(saved(ranker)), scores, groups)
    assert share(rankings[300:], groups[300:], 1) == pytest.approx(0.47, abs=0.06)


def test_long_lists_that_are_part_of_the_traffic_count_in_full():
    ranker, rng = fl.OnlineRanker(k=1, rng=0), np.random.default_rng(0)
    for n in ([4] * 19 + [2000]) * 30:
        ranker.rank(rng.random(n), np.arange(n) % 2)
    assert ranker.audit().clipped == 2  # the first two


@pytest.mark.parametrize("constraint", [TREATMENT, IMPACT], ids=repr)
@pytest.mark.parametrize("burst", [20, 300])
def test_a_run_of_absurd_scores_is_over_soon_after_it_ends(constraint, burst):
    leaky, other = (fl.OnlineRanker(constraint, k=1, rng=0) for _ in range(2))
    for score in [0.5] * 500 + [1.7e9] * burst:
        leaky.rank([score, 0.5], ["a", "b"])
        other.rank([0.5, 0.5], ["a", "b"])
    for ranker in (other.merge(leaky), leaky):
        shown = [ranker.rank([0.5, 0.5], ["a", "b"])[0] for _ in range(800)]
        assert np.mean(shown[400:]) == pytest.approx(0.5, abs=0.06)


def test_a_whole_group_of_absurd_scores_is_clipped_also_for_other_workers():
    scores, groups = stream(1500, shares=(0.5, 0.5))
    scores[100, groups[100] == 0] = 1.7e9
    first, second = (fl.OnlineRanker(TREATMENT, k=5, rng=0) for _ in range(2))
    serve(first, scores[:200], groups[:200])
    serve(second, scores[200:400], groups[200:400])
    rankings = serve(second.merge(first), scores[400:], groups[400:])
    assert share(rankings[500:], groups[900:], 1) == pytest.approx(0.8 / 1.8, abs=0.03)
    assert second.audit().clipped == np.count_nonzero(groups[100] == 0)


@pytest.mark.parametrize(("constraint", "kept"), [(TREATMENT, 0.94), (IMPACT, 0.985)], ids=repr)
def test_heavy_tails(constraint, kept):
    """One score may outweigh a thousand requests, so this is about the median stream."""
    figures = []
    for rng in map(np.random.default_rng, range(5)):
        groups = rng.integers(0, 3, (4000, 40))
        scores = rng.pareto(1.1, groups.shape) * 0.8**groups
        shown = exposure(serve(fl.OnlineRanker(constraint, k=5, rng=0), scores, groups))
        best = fl.solve_batch(scores, groups, constraint, k=5, scope="pooled").utility.sum()
        figures.append(
            (true_ratio(constraint, shown, scores, groups), (shown * scores).sum() / best)
        )
    assert (np.median(figures, axis=0) > (0.97, kept)).all()


@pytest.mark.parametrize("constraint", [TREATMENT, IMPACT], ids=repr)
@pytest.mark.parametrize("count", [2, 3, 5])
def test_the_scale_rises_and_the_groups_swap_places(constraint, count):
    rng = np.random.default_rng(0)
    groups, late = rng.integers(0, count, (4000, 40)), np.arange(4000)[:, None] >= 2000
    places = np.where(late, count - 1 - groups, groups) / (count - 1)
    scores = rng.random(groups.shape) * 0.6**places * 100.0**late
    shown = exposure(serve(fl.OnlineRanker(constraint, k=5, rng=0), scores, groups))
    assert true_ratio(constraint, shown, scores, groups) > 0.98


@pytest.mark.parametrize("favoured", [2000, 6000])
@pytest.mark.parametrize(
    ("constraint", "least"),
    [
        (fl.ExposureShare({"b": (0.1, 1)}), 0.1),
        (fl.ExposureShare({"b": (0.01, 1)}), 0.01),
        (fl.ExposureShare({"b": (0.003, 1)}), 0.003),
        (fl.ExposureShare({"a": (0, 0.9)}), 0.1),
        (fl.ExposureShare({"a": (0, 0.995)}), 0.005),
        (fl.DemographicParity(0.25), 0.2),
        (fl.DemographicParity(1 / 199), 0.005),
    ],
    ids=repr,
)
def test_credit_from_a_good_time_runs_out(constraint, least, favoured):
    ranker = fl.OnlineRanker(constraint, k=1, rng=0)
    for _ in range(favoured):
        ranker.rank([0.5, 0.9], ["a", "b"])
    shown = [ranker.rank([0.9, 0.5], ["a", "b"])[0] for _ in range(3000)]
    assert any(shown[:1500])
    assert np.mean(shown[2000:]) == pytest.approx(least, rel=0.05, abs=0.0011)


def test_a_newcomer_has_banked_no_credit_against_a_ceiling():
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0, 0.1)), k=1, rng=0)
    for _ in range(10_000):
        ranker.rank(np.ones(20), np.arange(20))
    shown = [ranker.rank(1.0 + (np.arange(21) == 20), np.arange(21))[0] for _ in range(1000)]
    assert shown.count(20) < 140


@pytest.mark.parametrize("kind", RATIOS)
@pytest.mark.parametrize("score", [0.01, 5.0])
def test_a_stray_label_raises_no_alert(kind, score):
    ranker, (scores, groups) = fl.OnlineRanker(kind(), k=5, rng=0), stream(2000)
    scores[1000, 0], groups[1000, 0] = score, 7
    serve(ranker, scores, groups)
    assert ranker.audit().violation < 0.01
    assert 7 in ranker.audit().by_group["group"]


@pytest.mark.parametrize("kind", RATIOS[:2])
@pytest.mark.parametrize(("n", "k"), [(40, 5), (100, 10)])
def test_a_rare_group_is_shown_when_it_is_owed_an_impression(kind, n, k):
    ranker, (scores, groups) = fl.OnlineRanker(kind(), k=k, rng=0), stream(5000, n=n)
    groups[300::550, 0], scores[300::550, 0] = 7, 0.45
    shown = np.take_along_axis(groups, serve(ranker, scores, groups), 1)
    assert np.count_nonzero(shown == 7) in (1, 2)
    assert ranker.audit().violation < 0.01


def test_less_than_an_impression_is_listed_apart_and_more_is_a_violation():
    ranker = fl.OnlineRanker(fl.ExposureShare({"b": (0.3, 1)}), k=1)
    for _ in range(3):
        ranker.rank([1], ["a"])
    assert (ranker.audit().violation, ranker.audit().waiting) == (0, ["b"])
    assert "within one impression: b" in repr(ranker.audit())
    ranker.rank([1], ["a"])
    assert (ranker.audit().violation, ranker.audit().waiting) == (1, [])


def test_a_group_that_is_shut_out_is_a_violation():
    ranker = fl.OnlineRanker(k=1)
    for _ in range(5):
        ranker.record([0], [0.9, 0.5], ["a", "b"])
    assert (ranker.audit().violation, ranker.audit().ratio, ranker.audit().waiting) == (1, 0, [])
