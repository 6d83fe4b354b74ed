"""An online audit says what was served, and its alert reads 1 for a group that starves."""

import numpy as np
import pytest

import fairlp as fl
from tests.streams import V, exposure, loaded, saved, serve, stream


def test_starving_sellers_read_1():
    ranker, sellers = fl.OnlineRanker(fl.ExposureShare(each=(1e-4, 1)), k=10), np.arange(1000)
    for _ in range(2500):  # each is then owed more than the best slot
        ranker.record(sellers[:10], np.ones(1000), sellers)
    assert (ranker.audit().violation, ranker.audit().waiting) == (1, [])
    assert ranker.audit().by_group["shortfall"] == [0] * 10 + [1] * 990


@pytest.mark.parametrize(
    ("constraint", "violation"),
    [
        (fl.ExposureShare({"b": (0.4, 1)}), 0.5),
        (fl.ExposureShare({"b": (0, 0.05)}), 3),
        (fl.ExposureShare({"b": (0, 0)}), 0.2),
        (fl.DemographicParity(0.5), 0.5),
    ],
    ids=repr,
)
def test_a_shortfall_is_a_part_of_its_bound(constraint, violation):
    ranker = fl.OnlineRanker(constraint, k=1)
    for item in [0, 0, 0, 0, 1] * 20:
        ranker.record([item], [0.9, 0.5], ["a", "b"])
    assert ranker.audit().violation == pytest.approx(violation)


def show(ranker, labels, times):
    """Show each of the candidates in turn."""
    for item in list(range(len(labels))) * times:
        ranker.record([item], np.ones(len(labels)), list(labels))


def measure(ranker, label, discounted=False):
    table = ranker.audit(discounted=discounted).by_group
    return table["measure"][table["group"].index(label)]


@pytest.mark.parametrize("discount", [1, 0.99])
def test_a_newcomer_counts_from_its_first_candidate(discount):
    floors = fl.ExposureShare({"c": (0.2, 1)}, each=(0.2, 1))
    ranker = fl.OnlineRanker(floors, k=1, discount=discount)
    show(ranker, "a", 300)
    old = loaded(saved(ranker))
    ranker.rank([1], ["b"], record=False)  # no candidacy, since it was never recorded
    show(ranker, "a", 60)
    show(ranker, "abc", 20)
    weights = discount ** np.arange(60)[::-1]
    fresh = fl.OnlineRanker(floors, k=1, discount=discount)
    for each in (ranker, loaded(saved(ranker)), fresh.merge(ranker), old.merge(ranker, fresh)):
        assert measure(each, "b") == pytest.approx(1 / 3)
        assert measure(each, "c") == pytest.approx(20 / 420)  # it is named, and so was always owed
        assert each.audit().by_group["shortfall"][:2] == [0, 0]
    for each in (ranker, loaded(saved(ranker)), fresh):
        assert measure(each, "b", True) == pytest.approx(weights[1::3].sum() / weights.sum())
    ranker.forget(["b"])
    show(ranker, "ab", 5)
    assert measure(ranker, "b") == pytest.approx(0.5)


def test_each_worker_counts_a_newcomer_from_when_it_knew_of_it():
    east, west, idle = (fl.OnlineRanker(fl.ExposureShare(each=(0.3, 1)), k=1) for _ in range(3))
    for ranker, before in ((east, 200), (west, 300), (idle, 100)):
        show(ranker, "a", before)
    show(east, "ab", 10)
    show(west, "abc", 10)
    for ranker in (loaded(saved(west)).merge(idle).merge(east), east.merge(west, idle, west)):
        assert (measure(ranker, "b"), ranker.audit().violation) == (pytest.approx(20 / 50), 0)
    show(idle.merge(east), "a", 30)
    assert measure(east.merge(idle), "b") == pytest.approx(20 / 80)


def test_a_newcomer_gets_its_floor_and_no_arrears():
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0.05, 1)), k=5, rng=0)
    serve(ranker, *stream(2000))
    scores, groups = stream(1000, seed=1)
    groups[:, :3], scores[:, :3] = 9, 0.3
    shown = exposure(serve(ranker, scores, groups))[:, :3].sum() / (1000 * V.sum())
    assert measure(ranker, 9) == pytest.approx(shown)
    assert shown == pytest.approx(0.05, rel=0.06)
    assert ranker.audit().violation < 0.06


@pytest.mark.parametrize("kind", [fl.DisparateImpact, fl.DisparateTreatment, fl.DemographicParity])
@pytest.mark.parametrize("odd", [3, 100])
def test_the_audit_is_of_the_scores_and_lengths_that_were_served(kind, odd):
    rng, totals = np.random.default_rng(0), np.zeros((2, 2, 3))
    ranker = fl.OnlineRanker(kind(), k=5, discount=0.99, rng=0)
    for at in range(200):
        groups = rng.choice(3, 20_000, p=[0.9, 0.05, 0.05]) if at == odd + 1 else np.arange(30) % 3
        scores = rng.pareto(1.5, len(groups))
        scores[0] *= 1e7 if at == odd else 1
        shown = ranker.rank(scores, groups)
        gains = V * scores[shown] if kind is fl.DisparateImpact else V
        merits = scores**0 if kind is fl.DemographicParity else scores
        totals[1] *= 0.99
        totals += np.bincount(groups[shown], gains, 3), np.bincount(groups, merits)
        ranker = loaded(saved(ranker)) if at == 7 else ranker
    fresh = fl.OnlineRanker(kind(), k=5, discount=0.99).merge(loaded(saved(ranker)))
    for each in (ranker, fresh):
        for discounted, (gain, merit) in enumerate(totals):
            audit, measures = each.audit(discounted=bool(discounted)), gain / merit
            np.testing.assert_allclose(audit.by_group["measure"], measures)
            assert audit.ratio == pytest.approx(measures.min() / measures.max())
            assert audit.clipped > 0
            assert audit.clipped_ratio != pytest.approx(audit.ratio, rel=1e-3)


def test_a_request_that_rank_has_counted_cannot_be_recorded():
    ranker, (scores, groups) = fl.OnlineRanker(k=5, rng=0), stream(100)
    rankings, before = serve(ranker, scores, groups), saved(ranker)
    for ranking, row, labels in zip(rankings, scores, groups, strict=True):
        for shown, logged in ((ranking, row), (ranking[:0:-1], row.astype(np.float32))):
            with pytest.raises(fl.InputError, match="record=False"):
                ranker.record(shown, logged, labels)
        ranker.record([], row, labels)  # which counts nothing
    assert saved(ranker) == before
    ranker.record(ranker.rank(scores[0], groups[0], record=False), scores[0], groups[0])
    assert ranker.audit().requests == 101


@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
def test_other_scores_are_another_request(scale):
    ranker = fl.OnlineRanker(k=1)
    for at, stars in enumerate(np.ndindex(3, 3, 3, 3, 3)):
        request = scale * np.array(stars), list("ababa")
        ranker.record([0], *request) if at % 2 else ranker.rank(*request)
    assert ranker.audit().requests == 3**5


def test_so_are_thousands_of_lists_that_have_only_two_scores():
    ranker, groups = fl.OnlineRanker(k=1), np.arange(11) % 2
    for at, liked in enumerate(np.ndindex((2,) * 11)):
        scores = 2.0 + 2 * np.array(liked)
        ranker.rank(scores, groups) if at < 2**10 else ranker.record([0], scores, groups)
    assert ranker.audit().requests == 2**11


@pytest.mark.parametrize("wrap", [list, np.array, lambda labels: [{g: 0.5} for g in labels]])
def test_the_same_scores_with_other_groups_are_another_request(wrap):
    ranker, scores = fl.OnlineRanker(k=1), 1 / np.arange(1, 6)
    for at, labels in enumerate(map(wrap, np.ndindex(3, 3, 3, 3, 3))):
        ranker.record([0], scores, labels) if at % 2 else ranker.rank(scores, labels)
    assert ranker.audit().requests == 3**5
    with pytest.raises(fl.InputError, match="record=False"):
        ranker.record([0], scores, labels)


@pytest.mark.parametrize(
    ("attention", "first", "second"),
    [(None, V[1], V[3]), (fl.Cascade(0.5, 1), 0.5, 0.125 * 0.75)],
)
def test_a_slot_may_have_held_something_else(attention, first, second):
    ledger = fl.Ledger({"a": 1, "b": 1})
    ranker = fl.OnlineRanker([fl.DemographicParity(), fl.MultiSession(ledger)], attention=attention)
    ranker.record([-1, 2, -1, 0, -1], [0.5, -np.inf, 0.25], ["a", None, "b"])
    assert ranker.audit().by_group["measure"][:2] == pytest.approx([second, first])
    assert ranker.audit().utility == pytest.approx(0.25 * first + 0.5 * second)
    assert ledger.levels == pytest.approx({"a": 0.5 * second, "b": 0.25 * first})


def test_rules_count_the_slots_that_held_something_else():
    ranker = fl.OnlineRanker([fl.Pin("b", slot=2), fl.AtMost(1, "a", top=2)], k=3)
    for shown, broken in [([-1, 2], [0, 0]), ([-1, 0, 1], [1, 0]), ([2, -1, 0], [2, 0])]:
        ranker.record(shown, [3, 2, 1], list("aab"))
        assert ranker.audit().by_rule["broken"] == broken
