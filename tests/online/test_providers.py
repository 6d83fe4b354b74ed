"""An online ranker with many groups, which come and go."""

from collections import deque

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from fairlp.model import constraint
from tests.data import movies
from tests.streams import exposure, loaded, saved, serve, stream


def marketplace(requests, providers=300, seed=0):
    rng, appeal = np.random.default_rng(seed), (np.arange(providers) + 10.0) ** -0.9
    groups = rng.choice(providers, (requests, 40), p=appeal / appeal.sum())
    return (appeal / appeal[0])[groups] ** 0.25 * rng.lognormal(0, 0.4, groups.shape), groups


@pytest.mark.parametrize(("delay", "kept"), [(0, 0.985), (100, 0.975)])
def test_the_movies_by_film(delay, kept):
    scores, films = movies("film")
    films = pd.factorize(films.ravel())[0].reshape(films.shape)
    whole = len(scores) * fl.position_weights("logarithmic", 10).sum()
    floors = np.minimum(0.5 / 1869, 0.3 * np.bincount(films.ravel()) / whole)
    shares = fl.ExposureShare({film: (floor, 1) for film, floor in enumerate(floors)})
    ranker, rng = fl.OnlineRanker(shares, k=10, rng=0), np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(scores)) for _ in range(10)])
    pending = deque()
    for request in zip(scores[order], films[order], strict=True):
        pending.append((ranker.rank(*request, record=False), *request))
        if len(pending) > delay:
            ranker.record(*pending.popleft())
    audit = ranker.audit()
    assert np.maximum(floors - audit.by_group["share"], 0).sum() <= 0.01 * floors.sum()
    assert audit.utility >= kept * 0.917256 * audit.greedy_utility


@pytest.mark.parametrize(
    "goal",
    [
        fl.ExposureShare(each=(0.001, 0.02)),
        fl.DemographicParity(),
        fl.DisparateTreatment(0.7),
        fl.DisparateImpact(0.5),
    ],
    ids=repr,
)
def test_hundreds_of_providers_come_near_the_best_in_hindsight(goal):
    ranker, requests = fl.OnlineRanker(goal, k=5, rng=0), marketplace(15_000)
    serve(ranker, *requests)
    audit, best = ranker.audit(), fl.solve_batch(*requests, goal, k=5, scope="pooled")
    assert audit.violation < (0.005 if isinstance(goal, fl.ExposureShare) else 0.07)
    assert audit.utility == pytest.approx(best.utility.mean(), rel=0.02)


@pytest.mark.parametrize("discount", [1, 0.99])
def test_accounts_that_are_seldom_seen_agree_with_a_count(discount):
    goals = [fl.ExposureShare(each=(0.001, 1)), fl.DisparateImpact()]
    ranker, (scores, groups) = (
        fl.OnlineRanker(goals, k=5, discount=discount),
        marketplace(300, 2000),
    )
    weights = discount ** np.arange(300)[::-1, None]
    shown, seen = weights * exposure(serve(ranker, scores, groups)), np.unique(groups)
    given, clicks, merit = (
        np.bincount(groups.ravel(), values.ravel())[seen]
        for values in (shown, shown * scores, weights * scores)
    )
    first = np.unique(groups, return_index=True)[1] // groups.shape[1]
    since = np.cumsum(shown.sum(1)[::-1])[::-1][first]
    table = ranker.audit(discounted=True).by_group
    assert table["group"] == seen.tolist() * 2
    np.testing.assert_allclose(table["measure"], [*given / since, *clicks / merit])


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: row.tolist(),
        lambda row: row.astype(np.int16),
        lambda row: row * 2**50 - 2**60,
        lambda row: row.astype(float),
        lambda row: row.astype(str),
        lambda row: pd.Series(row).astype(str).astype("category"),
        lambda row: [[label] for label in row.tolist()],
    ],
)
def test_every_form_of_labels_ranks_alike(spell):
    scores, groups = marketplace(60)
    expected, spelt = (
        serve(fl.OnlineRanker(fl.ExposureShare(each=(0.003, 1)), k=5, rng=0), scores, labels)
        for labels in (groups, map(spell, groups))
    )
    np.testing.assert_array_equal(spelt, expected)


def test_a_provider_who_comes_late_gets_its_floor():
    ranker = fl.OnlineRanker(fl.ExposureShare({0: (0, 0.3)}, each=(0.02, 1)), k=5, rng=0)
    serve(ranker, *stream(1000))
    scores, groups = stream(1000)
    groups[:, 0], scores[:, 0] = 9, 0.01
    serve(ranker, scores, groups)
    assert ranker.audit().by_group["measure"][::3] == pytest.approx([0.3, 0.02], abs=0.003)


@pytest.mark.parametrize("gone", [range(0, 300, 7), range(5, 300)], ids=["few", "most"])
def test_forgotten_providers_leave_and_may_return(gone):
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0.001, 1)), k=5, rng=0)
    serve(ranker, *marketplace(300))
    before, file = ranker.audit().by_group, saved(ranker)
    ranker.forget([*gone, 10**6])
    staying = {g: s for g, s in zip(before["group"], before["share"], strict=True) if g not in gone}
    restored = loaded(saved(ranker))
    for each in (ranker, restored, loaded(saved(ranker)).merge(loaded(file))):
        after = each.audit().by_group
        assert dict(zip(after["group"], after["share"], strict=True)) == staying
    assert len(saved(ranker)) < len(file)
    requests = marketplace(100, seed=1)
    np.testing.assert_array_equal(serve(ranker, *requests), serve(restored, *requests))
    assert set(ranker.audit().by_group["group"]) == {*staying, *requests[1].ravel().tolist()}


def test_forgetting_under_one_attribute_or_of_a_named_group():
    floor = fl.ExposureShare({1: (0.5, 1)}, on="seller")
    ranker = fl.OnlineRanker([floor, fl.DemographicParity(on="age")], k=1, rng=0)
    request = [0.9, 0.1], {"seller": [0, 1], "age": [1, 1]}
    ranker.rank(*request)
    ranker.forget([1], on="seller")
    ranker = loaded(saved(ranker))
    assert ranker.audit().by_group["constraint"] == ["DemographicParity(on='age')"]
    assert np.mean([ranker.rank(*request) for _ in range(200)]) == pytest.approx(0.5, abs=0.03)
    for labels, on in (("ab", None), (1, None), ([[1]], None), ([1], "colour")):
        with pytest.raises(fl.InputError, match=r"list of labels|no constraint"):
            ranker.forget(labels, on=on)


@pytest.mark.parametrize(("old", "new"), [("Ann", "ann "), (7, "7"), ("7", 7)])
def test_another_spelling_is_refused_until_the_first_is_forgotten(old, new):
    ranker = fl.OnlineRanker(k=1)
    ranker.rank([1], [old])
    for each in (ranker, loaded(saved(ranker))):
        with pytest.raises(fl.InputError, match="differ only"):
            each.rank([1], [new])
        each.forget([old])
        each.rank([1], [new])
        assert each.audit().by_group["group"] == [new]


def test_a_misspelt_key_is_refused_and_other_labels_are_free():
    ranker = fl.OnlineRanker(fl.ExposureShare({"ad": (0, 0)}), k=1)
    assert ranker.rank([1, 0], ["x", "y"]).tolist() == [0]
    assert (ranker.audit().by_group["group"], ranker.audit().left_out) == (["ad"], ("ad",))
    assert "no candidate: ad" in repr(ranker.audit())
    with pytest.raises(fl.InputError, match="'ad' and 'AD'"):
        ranker.rank([1, 0], ["x", "AD"])
    ranker.rank([1, 0], ["x", "ad"])
    assert ranker.audit().left_out == ()


def test_the_limit_on_groups(monkeypatch):
    monkeypatch.setattr(constraint, "MAX_GROUPS", 100)
    ranker = fl.OnlineRanker(k=1)
    ranker.rank(np.ones(100), np.arange(100))
    with pytest.raises(fl.InputError, match="101 groups, and the limit is 100"):
        ranker.rank([1], [100])
    ranker.forget([0])
    assert ranker.rank([1], [100]).tolist() == [0]


def test_the_file_and_the_printed_audit_stay_small():
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(1e-5, 1)), k=5, rng=0)
    serve(ranker, *marketplace(2000, 50_000))
    groups = len(ranker.audit().by_group["group"])
    assert groups > 20_000
    assert len(saved(ranker)) < 50 * groups
    assert f"the worst 10 of {groups:,} groups" in repr(ranker.audit())
    assert len(repr(ranker.audit()).splitlines()) < 20
