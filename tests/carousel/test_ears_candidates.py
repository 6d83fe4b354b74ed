"""EARS on users who have fewer candidates than items, and its results beside every other."""

import numpy as np
import pytest

import fairlp as fl

OPTIONS = [{}, {"max_loss": 1}, {"shuffled": 5}, {"method": "optimal", "max_loss": 0.05}]


def ragged(n):
    """Users with every number of candidates up to 8, and with zeros and ties among them."""
    rng = np.random.default_rng(n)
    relevance = rng.choice([0, 0.1, 0.3, 1, *rng.random(4)], (45, n))
    relevance[rng.random((45, n)).argsort() >= np.arange(45)[:, None] % 9] = -np.inf
    return relevance


@pytest.mark.parametrize("n", [8, 80])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_blocked_item_is_as_if_it_were_not_there(options, n):
    relevance = ragged(n)
    batch = fl.ears(relevance, k=5, **options)
    rankings = np.concatenate([batch.sample(20, rng=0), batch.sequence(20)], axis=1)
    for row, user, drawn in zip(relevance, batch, rankings, strict=True):
        candidates = np.flatnonzero(row >= 0)
        filled = min(len(candidates), 5)
        assert np.isin(drawn[:, :filled], candidates).all()
        assert (drawn[:, filled:] == -1).all()
        assert not user.exposure[row < 0].any()
        assert user.sample().shape == (filled,)
        assert user.matrix.sum(axis=0) == pytest.approx(np.ones(filled))
        if filled:
            alone = fl.ears(row[candidates], k=5, **options)
            assert user.exposure[candidates] == pytest.approx(alone.exposure, abs=1e-12)
            for name in ("utility", "greedy_utility", "disparity", "ratio", "gap", "shuffled"):
                expected = pytest.approx(getattr(alone, name), abs=1e-7, nan_ok=True)
                assert getattr(user, name) == expected
            weights, few = user.decompose()
            assert fl.cascade(row, few, weights=weights).exposure == pytest.approx(user.exposure)


@pytest.mark.parametrize("blocked", [-np.inf, np.finfo("f4").min, np.finfo("f8").min, np.ma.masked])
def test_every_way_to_block_an_item(blocked):
    relevance = np.ma.array([[0.2, 0.9, 0.5]] * 2)
    relevance[0, 1] = blocked
    relevance = relevance if blocked is np.ma.masked else relevance.data
    assert fl.ears(relevance, max_loss=0).sample().tolist() == [[2, 0, -1], [1, 2, 0]]
    assert fl.ears(relevance[0], max_loss=0).sample().tolist() == [2, 0]


def test_bad_relevance_beside_a_blocked_item_is_named_by_its_place_in_the_batch():
    relevance = np.full((3000, 100), -np.inf)
    with pytest.raises(fl.InputError, match="there are no candidates"):
        fl.ears(relevance)
    relevance[2999, 7] = -1e9
    with pytest.raises(fl.InputError, match=r"first at \(2999, 7\).*block an item with -inf"):
        fl.ears(relevance)


def test_cascade_takes_padded_rankings_and_refuses_a_blocked_item():
    relevance = [[0.5, -np.inf, 0.2], [-np.inf] * 3]
    report = fl.cascade(relevance, [[2, 0, -1], [-1] * 3], patience=1)
    assert report.exposure.tolist() == [[0.8, 0, 1], [0, 0, 0]]
    assert report.hellinger.tolist() == [fl.cascade([0.5, 0.2], [1, 0], patience=1).hellinger, 0]
    with pytest.raises(fl.InputError, match="no candidates: 1 of 2, first at 1"):
        fl.cascade(relevance[0], [0, 1])


@pytest.mark.parametrize("seen", [None, [3, 3]])
def test_an_empty_slot_teaches_the_bandit_nothing(seen):
    padded, plain = fl.ThompsonBandit(3, 1), fl.ThompsonBandit(3, 1)
    padded.record([[1.0], [2.0]], [[1, 0, -1], [-1] * 3], np.zeros((2, 3)), seen=seen)
    plain.record([1.0], [1, 0], [0, 0])
    for bandit in (padded, plain):
        bandit.update()
    assert np.array_equal(padded.mean, plain.mean)
    with pytest.raises(fl.InputError, match="empty slot"):
        padded.record([1.0], [1, -1], [0, 1])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("digits", [1, 9])
def test_every_prefix_of_a_sequence_tracks_the_exposure(options, digits):
    relevance = (0.4 * np.random.default_rng(0).random(20)).round(digits)
    result = fl.ears(relevance, k=8, **options)
    sequence = result.sequence(3000)
    for size in (30, 300, 3000):
        assert np.array_equal(result.sequence(size), sequence[:size])
        exposure = fl.cascade(relevance, sequence[:size]).exposure
        assert abs(exposure - result.exposure).max() <= 2 / size


def test_the_shared_surface():
    relevance = [0.30, 0.35, 0.05, 0.20, 0.25]
    shuffle, best = (
        fl.ears(relevance, k=4, max_loss=0.01, method=m) for m in ("shuffle", "optimal")
    )
    assert shuffle.gap == pytest.approx(shuffle.disparity - best.disparity)
    assert (best.status, best.gap, best.utility) == ("optimal", 0, best.expected_clicks)
    assert shuffle.violation == 0 <= best.violation < 1e-11
    shown = best.exposure[[0, 1, 3, 4]]
    assert best.ratio == shown.min() / shown.max()
    assert (best.by_group["group"], best.by_group["policy"]) == ([0, 1, 3, 4], shown.tolist())

    fixed = fl.ears([relevance] * 2, k=4, shuffled=3)
    loss = 1 - fixed.utility[0] / fixed.greedy_utility[0]
    least = fl.ears_reference(relevance, k=4, max_loss=loss).disparity
    assert fixed.gap == pytest.approx(fixed.disparity - least, abs=1e-5)
    assert fixed.by_group["policy"] == (2 * fixed.exposure[0, [0, 1, 3, 4]]).tolist()
