"""EARS, the cascade model, the bandit and the carousel: a verified answer, or a FairlpError."""

import json
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit

import fairlp as fl
from fairlp import storage
from tests.carousel.test_bandit import FIXTURE
from tests.oracles import cascade_reference as reference
from tests.simulate.test_carousel import DATA, PLAYLISTS, USERS, folder

unit = st.floats(0, 1) | st.sampled_from([0, 1, 0.5, 0.1, 0.025, 1e-9, 1 - 1e-9])
relevances = st.lists(unit, min_size=1, max_size=9).map(lambda values: np.array(values, float))
patiences = st.floats(1e-9, 1) | st.sampled_from([0.9, 1])
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 4)
    | st.just(10**30)
    | st.floats()
    | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


def spoiled(**arguments):
    """The arguments, with one of them replaced by junk."""
    return st.builds(
        lambda name, value: arguments | {name: value}, st.sampled_from(list(arguments)), junk
    )


def check(result, relevance, max_loss, patience):
    weights, rankings = result.decompose()
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    exposure = reference.mixed_exposure(relevance, weights, rankings, patience)
    assert exposure == pytest.approx(result.exposure, abs=1e-11 * patience)
    greedy = np.argsort(-relevance)[: rankings.shape[1]]
    best = relevance @ reference.exposure(relevance, greedy, patience)
    assert relevance @ exposure >= (1 - max_loss - 1e-10) * best - 1e-300
    report = fl.cascade(relevance, rankings, weights=weights, patience=patience)
    assert report.hellinger == pytest.approx(result.disparity, abs=1e-6)
    assert result.matrix.sum(axis=0) == pytest.approx(1)
    drawn = result.sample(rng=0)
    assert sorted(relevance[drawn]) == sorted(relevance[greedy])
    assert len(set(drawn)) == len(drawn)


@given(relevances, st.integers(1, 10), unit, patiences)
def test_ears_keeps_its_promises(relevance, k, max_loss, patience):
    options = {"k": k, "max_loss": max_loss, "patience": patience}
    shuffle, optimal = (fl.ears(relevance, method=m, **options) for m in ("shuffle", "optimal"))
    check(shuffle, relevance, max_loss, patience)
    check(optimal, relevance, max_loss, patience)
    assert optimal.disparity <= shuffle.disparity + 1e-9


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@given(relevances, unit, patiences)
def test_the_reference_is_right_or_says_so(relevance, max_loss, patience):
    options = {"max_loss": max_loss, "patience": patience}
    degenerate = min(max_loss, patience, *relevance, *(1 - relevance)) < 0.02
    with suppress(fl.SolverError) if degenerate else nullcontext():
        result = fl.ears_reference(relevance, **options)
        check(result, relevance, max_loss + 1e-6, patience)
        # Among near ties, the reference's tolerance on clicks can buy any amount of disparity.
        assert result.disparity <= fl.ears(relevance, method="optimal", **options).disparity + 1e-3


@given(
    spoiled(relevance=[0.3, 0.2], k=2, max_loss=0.1, patience=0.9, method="shuffle", shuffled=None)
)
def test_malformed_ears(arguments):
    with suppress(fl.InputError):
        assert np.all(fl.ears(**arguments).disparity <= 1)


@given(spoiled(size=2, rng=0), junk)
def test_malformed_sampling(arguments, index):
    with suppress(fl.InputError, IndexError):
        assert np.all(fl.ears([[0.3, 0.2]] * 2)[index].sample(**arguments) < 2)


@given(relevances, st.data(), patiences)
def test_cascade_orders_its_disparities(relevance, data, patience):
    orders = data.draw(st.lists(st.permutations(range(len(relevance))), min_size=1, max_size=3))
    rankings = np.array(orders)[:, : data.draw(st.integers(1, len(relevance)))]
    report = fl.cascade(relevance, rankings, patience=patience)
    weights = np.full(len(rankings), 1 / len(rankings))
    exposure = reference.mixed_exposure(relevance, weights, rankings, patience)
    assert report.exposure == pytest.approx(exposure)
    assert report.hellinger**2 - 1e-9 <= report.total_variation <= 2**0.5 * report.hellinger + 1e-9
    assert 2 * report.total_variation**2 <= report.kullback_leibler + 1e-9


@given(spoiled(relevance=[0.3, 0.2], rankings=[[0], [1]], weights=[0.5, 0.5], patience=0.9))
def test_malformed_cascade(arguments):
    with suppress(fl.InputError):
        assert np.all(fl.cascade(**arguments).hellinger <= 1)


@given(st.data(), st.integers(0, 4), st.floats(-100, 100), st.sampled_from([1e-6, 1, 1e12]))
def test_every_accepted_update_reaches_the_mode(data, features, intercept, intercept_precision):
    bandit = fl.ThompsonBandit(
        1, features, intercept=intercept, intercept_precision=intercept_precision
    )
    for visits in data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=3)):
        contexts = data.draw(arrays(float, (visits, features), elements=st.floats(-1000, 1000)))
        clicks = data.draw(arrays(bool, visits))
        mean, precision = bandit.mean[0], bandit.precision[0]
        bandit.record(contexts, np.zeros((visits, 1)), clicks[:, None])
        bandit.update()
        x = np.column_stack([contexts, np.ones(visits)])
        gradient = precision * (bandit.mean[0] - mean) + (expit(x @ bandit.mean[0]) - clicks) @ x
        assert abs(gradient / np.sqrt(bandit.precision[0])).max() < 1e-3
        assert np.all(bandit.sample(contexts) <= 1)


@given(
    spoiled(arms=2, features=1, prior_precision=1, intercept=0, intercept_precision=1, rng=0),
    spoiled(contexts=[1.0], k=1),
    spoiled(contexts=[1.0], rankings=[0, 1], clicks=[0, 1], seen=None),
)
def test_malformed_bandit(options, request_, feedback):
    with suppress(fl.InputError):
        assert np.isfinite(fl.ThompsonBandit(**options).mean).all()
    bandit = fl.ThompsonBandit(2, 1)
    with suppress(fl.InputError):
        assert np.all(bandit.rank(**request_) < 2)
    with suppress(fl.InputError):
        bandit.record(**feedback)
    bandit.update()
    assert np.isfinite(bandit.sample([1.0])).all()


STATE = json.loads(FIXTURE.read_text())["state"]


@given(
    spoiled(**STATE)
    | spoiled(**STATE["pending"]).map(lambda part: STATE | {"pending": part})
    | spoiled(**STATE["rng"]).map(lambda part: STATE | {"rng": part})
)
def test_malformed_stored_bandit(state):
    with tempfile.TemporaryDirectory() as scratch, suppress(fl.InputError):
        path = Path(scratch, "bandit.json")
        storage.save(path, "bandit", json.loads(json.dumps(state), parse_constant=str))
        bandit = fl.ThompsonBandit.load(path)
        bandit.update()
        assert np.isfinite(bandit.sample([1.0])).all()


@given(
    spoiled(
        data=DATA, policies=["optimal 0.1"], users=3, rounds=2, k=3, patience=1, intercept=0, rng=0
    ).filter(lambda arguments: arguments["data"] is not None)
)
def test_malformed_carousel(arguments):
    with suppress(fl.InputError):
        result = fl.simulate.carousel(**arguments)
        assert np.isfinite(result.by_round.to_pandas().iloc[:, 1:]).all(axis=None)


@given(spoiled(users=[[1.0], [2.0]], playlists=[[1.0, 0.0]]), spoiled(users=3, spread=1), junk)
def test_malformed_carousel_data(arrays, options, positions):
    with suppress(fl.InputError):
        assert np.all(fl.simulate.CarouselData(**arrays).relevance([0]) <= 1)
    with suppress(fl.InputError):
        assert np.all(DATA.around(**options).relevance(positions) <= 1)


@given(
    st.booleans(),
    st.integers(0, 40),
    st.integers(0, 5),
    st.binary(max_size=3) | st.sampled_from([b",", b'"', b"\n", b"e99"]),
)
def test_damaged_deezer_files(in_users, at, removed, inserted):
    text = (USERS if in_users else PLAYLISTS).encode()
    with tempfile.TemporaryDirectory() as scratch, suppress(fl.InputError):
        path = folder(Path(scratch)) / (
            "user_features.csv" if in_users else "playlist_features.csv"
        )
        path.write_bytes(text[:at] + inserted + text[at + removed :])
        assert np.all(fl.simulate.read_deezer(scratch).relevance([0]) <= 1)
