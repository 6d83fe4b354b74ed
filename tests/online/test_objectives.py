"""Objectives within a budget, against the pooled solver and plain counts. All data is synthetic."""

import copy
from collections import deque

import numpy as np
import pytest

import fairlp as fl
from tests.streams import V, exposure, loaded, saved, serve, share, stream


def providers(requests, seed=0, count=60):
    """A few popular providers have most of the candidates, and the best scores."""
    popularity = 1 / np.arange(1, count + 1)
    scores, groups = stream(requests, seed, popularity / popularity.sum())
    return scores / 0.8**groups * (groups + 1.0) ** -0.15, groups


def losses(rankings, scores):
    """The part of all the greedy utility that has been given up, after each request."""
    greedy = (np.sort(scores)[:, :-6:-1] @ V).cumsum()
    return (greedy - (exposure(rankings) * scores).sum(1).cumsum()) / abs(greedy)


def gini(totals):
    return abs(totals[:, None] - totals).mean() / (2 * totals.mean())


MERIT = {g: 1 + g % 3 for g in range(60)}
OBJECTIVES = [
    (fl.Gini(), "gini"),
    (fl.NashWelfare(), "welfare"),
    (fl.NashWelfare(offset=1e4), "welfare"),
    (fl.NashWelfare(unit="impressions", merit=MERIT), "welfare"),
    (fl.NashWelfare(unit="clicks", offset=0.1), "welfare"),
    (fl.DisparateTreatment(), "ratio"),
]


@pytest.mark.parametrize(("objective", "figure"), OBJECTIVES)
def test_it_comes_most_of_the_way_to_the_pooled_optimum_within_the_budget(objective, figure):
    scores, groups = stream(2000) if figure == "ratio" else providers(2000)
    options = {"k": 5, "scope": "pooled", "tolerance": 1e-3}
    greedy, best = (
        getattr(fl.fairest(scores, groups, objective, max_loss=budget, **options), figure)
        for budget in (0, 0.02)
    )
    ranker = fl.OnlineRanker(objective, k=5, max_loss=0.02, rng=0)
    lost, audit = losses(serve(ranker, scores, groups), scores), ranker.audit()
    assert lost.max() <= 0.02 + 1e-12
    assert (audit.loss, audit.budget_spent) == pytest.approx((lost[-1], lost[-1] / 0.02))
    assert 0.9 < (getattr(audit, figure) - greedy) / (best - greedy) < 1.01
    assert audit.violation == 0


def test_the_audit_has_the_objective_of_what_was_shown():
    scores, groups = providers(200)
    objective = fl.NashWelfare(unit="clicks", merit=MERIT | {1: 0}, offset=0.5)
    ranker = fl.OnlineRanker(objective, k=5, max_loss=0.05, rng=0)
    clicks = exposure(serve(ranker, scores, groups)) * scores
    totals = np.delete(np.bincount(groups.ravel(), clicks.ravel()), 1)
    welfare = np.average(np.log(0.5 + totals), weights=np.delete([*MERIT.values()], 1))
    audit = ranker.audit()
    assert (audit.gini, audit.welfare) == pytest.approx((gini(totals), welfare))
    assert f"Gini {audit.gini:.4f}" in repr(audit)
    assert np.isnan(audit.ratio)


@pytest.mark.parametrize("objective", [fl.Gini(), fl.NashWelfare(), fl.DemographicParity()])
def test_a_budget_that_is_not_needed_is_not_spent(objective):
    scores, groups = stream(2000)
    best = fl.fairest(scores, groups, objective, k=5, max_loss=1, scope="pooled")
    ranker = fl.OnlineRanker(objective, k=5, max_loss=1, rng=0)
    lost = losses(serve(ranker, scores, groups), scores)[-1]
    assert lost == pytest.approx(1 - best.utility.sum() / best.greedy_utility.sum(), rel=0.1)


@pytest.mark.parametrize("objective", [fl.Gini(), fl.NashWelfare(), fl.DemographicParity()])
def test_a_budget_of_0_still_breaks_ties(objective):
    ranker = fl.OnlineRanker(objective, k=1, max_loss=0, rng=0)
    shown = [ranker.rank([1, 1, 1, 1, 0.5], list("aaabb")).item() for _ in range(400)]
    assert 4 not in shown
    assert shown.count(3) > 150  # Chance alone would give it 100.
    assert (ranker.audit().violation, ranker.audit().loss) == (0, 0)


@pytest.mark.parametrize("change", [lambda u: u * 1e-6, lambda u: u * 1e9, lambda u: u - 2])
def test_the_scale_and_the_sign_of_the_scores_do_not_matter(change):
    scores, groups = providers(1000)
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.02, rng=0)
    assert 0.019 < losses(serve(ranker, change(scores), groups), change(scores))[-1] <= 0.02
    best = fl.fairest(change(scores), groups, fl.Gini(), k=5, max_loss=0.02, scope="pooled")
    assert ranker.audit().gini < best.gini + 0.02


@pytest.mark.parametrize("at", [0, 500])
def test_one_absurd_score_does_not_buy_a_budget_for_all_other_requests(at):
    scores, groups = providers(3000)
    scores[at, 0] = 1.7e9
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.02, rng=0)
    rankings = serve(ranker, scores, groups)
    assert losses(rankings[at + 1 :], scores[at + 1 :])[-1] == pytest.approx(0.02, abs=0.004)


def test_what_it_is_subject_to_comes_before_the_budget():
    scores, groups = stream(1500)
    floor = fl.ExposureShare({2: (0.5, None)})
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.01, subject_to=floor, rng=0)
    rankings, audit = serve(ranker, scores, groups), ranker.audit()
    cheapest = fl.solve_batch(scores, groups, floor, k=5, scope="pooled")
    assert share(rankings, groups, 2) == pytest.approx(0.5, abs=0.01)
    assert audit.loss < 1.05 * (1 - cheapest.utility.sum() / cheapest.greedy_utility.sum())
    assert audit.violation == pytest.approx(audit.loss / 0.01 - 1)


def test_a_floor_and_a_rule_hold_in_every_ranking_beside_it():
    scores, groups = providers(1500)
    conditions = [fl.UtilityFloor(0.97), fl.AtMost(2)]
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.015, subject_to=conditions, rng=0)
    rankings = serve(ranker, scores, groups)
    greedy = fl.solve_batch(scores, groups, fl.AtMost(2), k=5).utility
    utility = (exposure(rankings) * scores).sum(1)
    assert (utility >= 0.97 * greedy - 1e-12).all()
    assert 0.014 < 1 - utility.sum() / greedy.sum() <= 0.015
    assert max(np.bincount(row).max() for row in np.take_along_axis(groups, rankings, 1)) == 2


def test_items_outside_every_group_do_not_gain_from_it():
    scores, groups = providers(2000)
    labels = np.where(groups % 4 == 1, None, groups)
    ranker = fl.OnlineRanker(fl.Gini(missing="ignore"), k=5, max_loss=0.03, rng=0)
    outside = exposure(serve(ranker, scores, labels))[groups % 4 == 1].sum()
    assert outside < 1.02 * exposure(np.argsort(-scores)[:, :5])[groups % 4 == 1].sum()
    best = fl.fairest(scores, labels, *ranker.constraints, k=5, max_loss=0.03, scope="pooled")
    assert ranker.audit().gini < best.gini + 0.02


@pytest.mark.parametrize("objective", [fl.Gini(), fl.NashWelfare(), fl.DemographicParity()])
def test_it_goes_on_exactly_after_a_save_or_a_copy(objective):
    scores, groups = providers(300)
    ranker = fl.OnlineRanker(objective, k=5, max_loss=0.02, subject_to=fl.AtMost(3), rng=0)
    serve(ranker, scores[:205], groups[:205])
    others = loaded(saved(ranker)), copy.copy(ranker)
    expected = serve(ranker, scores[205:], groups[205:])
    for other in others:
        assert repr(other) == repr(ranker)
        assert (serve(other, scores[205:], groups[205:]) == expected).all()


@pytest.mark.parametrize(("discount", "delay"), [(1, 0), (0.999, 0), (1, 50)])
def test_workers_that_merge_do_about_as_well_as_one_ranker(discount, delay):
    scores, groups = providers(3000)
    options = {"k": 5, "max_loss": 0.02, "discount": discount, "rng": 0}
    alone, *workers = (fl.OnlineRanker(fl.Gini(), **options) for _ in range(4))
    serve(alone, scores, groups)
    waiting = deque()
    for at, request in enumerate(zip(scores, groups, strict=True)):
        worker = workers[at % 3]
        waiting.append((worker, worker.rank(*request, record=False), request))
        if len(waiting) > delay:
            worker, ranking, request = waiting.popleft()
            worker.record(ranking, *request)
        if at % 100 == 99:
            workers = [worker.merge(*workers) for worker in workers]
    audit = workers[0].audit()
    assert audit.requests == 3000 - delay
    assert audit.gini == pytest.approx(alone.audit().gini, abs=0.015)
    assert audit.loss < 0.0202


def test_a_great_offset_does_not_leave_the_budget_unspent():
    ranker = fl.OnlineRanker(fl.NashWelfare(offset=1e8), k=5, max_loss=0.02, rng=0)
    serve(ranker, *providers(2000))
    assert 0.95 < ranker.audit().budget_spent <= 1


def test_late_records_do_not_overspend_the_budget():
    ranker, waiting = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.02, rng=0), deque()
    for request in zip(*providers(8000), strict=True):
        waiting.append((ranker.rank(*request, record=False), *request))
        if len(waiting) > 300:
            ranker.record(*waiting.popleft())
    assert 0.85 < ranker.audit().budget_spent <= 1  # The reserve is larger, too.


@pytest.mark.parametrize(("objective", "figure"), [OBJECTIVES[0], OBJECTIVES[1], OBJECTIVES[-1]])
def test_fit_starts_from_the_prices_of_the_past(objective, figure):
    draw = stream if figure == "ratio" else providers
    past, runs = draw(1000, seed=99), []
    cold = fl.OnlineRanker(objective, k=5, max_loss=0.02, rng=0)
    warm = copy.copy(cold).fit(*past)
    assert warm.audit().requests == 0
    for seed in range(10):
        for ranker in map(copy.copy, (cold, warm)):
            serve(ranker, *draw(100, seed))
            runs.append(getattr(ranker.audit(), figure) * (-1 if figure == "gini" else 1))
    assert np.mean(runs[1::2]) > np.mean(runs[::2])


def test_an_objective_with_few_groups_is_found_among_many_of_another_constraint():
    scores, groups = stream(600)
    sellers = np.random.default_rng(0).integers(5000, size=groups.shape)
    ceiling = fl.ExposureShare(each=(None, 0.5), on="seller")
    ranker = fl.OnlineRanker(fl.Gini(on="kind"), k=5, max_loss=0.5, subject_to=ceiling, rng=0)
    for row, kind, seller in zip(scores, groups, sellers, strict=True):
        ranker.rank(row, {"kind": kind, "seller": seller})
    assert ranker.audit().gini < 0.01


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"constraints": fl.Gini()}, "with a max_loss"),
        ({"constraints": [fl.Gini(), fl.AtMost(1)], "max_loss": 0.1}, "subject_to"),
        ({"constraints": fl.ExposureShare(each=(0, 1)), "max_loss": 0.1}, "subject_to"),
        ({"constraints": fl.Gini(), "max_loss": 2}, "max_loss"),
        ({"constraints": fl.Gini(), "max_loss": 0.1, "subject_to": fl.Gini()}, "to optimise"),
        ({"constraints": fl.Gini(), "max_loss": 0.1, "attention": fl.Cascade(0.9)}, "Cascade"),
    ],
)
def test_what_fairest_refuses_is_refused(arguments, words):
    with pytest.raises(fl.InputError, match=words):
        fl.OnlineRanker(**arguments, k=2)
