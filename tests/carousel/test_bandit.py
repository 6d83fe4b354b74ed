import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import ks_2samp

import fairlp as fl
from fairlp import storage
from fairlp.carousel.bandit import posterior

FIXTURE = Path(__file__).parents[1] / "fixtures" / "bandit-v1.json"


def visit(bandit, seed, users=40):
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(users, bandit.features))
    rankings = bandit.rank(contexts, k=2)
    bandit.record(contexts, rankings, rng.random(rankings.shape) < 0.3)


def trained():
    bandit = fl.ThompsonBandit(4, 3, rng=0)
    visit(bandit, 0)
    bandit.update()
    return bandit


@pytest.mark.parametrize("visits", [3, 200])
def test_updates_match_cvxpy(visits):
    rng = np.random.default_rng(visits)
    bandit = fl.ThompsonBandit(1, 6, prior_precision=3, intercept=-2, intercept_precision=0.5)
    mean, precision = np.array([0] * 6 + [-2.0]), np.array([3] * 6 + [0.5])
    for _ in range(2):
        contexts, clicks = rng.normal(1, 2, (visits, 6)), rng.random(visits) < 0.4
        bandit.record(contexts, np.zeros((visits, 1)), clicks[:, None])
        bandit.update()
        x, weights = np.column_stack([contexts, np.ones(visits)]), cp.Variable(7)
        loss = cp.sum(cp.logistic(x @ weights)) - clicks @ x @ weights
        cp.Problem(cp.Minimize(loss + precision @ (weights - mean) ** 2 / 2)).solve("CLARABEL")
        mean, chance = weights.value, expit(x @ weights.value)
        precision = precision + (chance * (1 - chance)) @ x**2
        assert bandit.mean[0] == pytest.approx(mean, abs=1e-4)
        assert bandit.precision[0] == pytest.approx(precision, rel=1e-3)


def test_an_arm_without_clicks_keeps_a_finite_intercept():
    bandit = fl.ThompsonBandit(2, 0, intercept=-5)
    bandit.record(np.empty((10_000, 0)), np.zeros((10_000, 1)), np.zeros((10_000, 1)))
    bandit.update()
    root = brentq(lambda b: b + 5 + 10_000 * expit(b), -20, 0)
    assert bandit.mean[:, 0] == pytest.approx([root, -5])


def test_scores_are_distributed_as_if_every_weight_were_drawn():
    bandit, context = trained(), np.array([0.5, -2.0, 1.0])
    direct = logit(bandit.sample(np.tile(context, (20_000, 1))))
    weights = np.random.default_rng(1).normal(bandit.mean, bandit.precision**-0.5, (20_000, 4, 4))
    assert ks_2samp(direct, weights @ [*context, 1]).pvalue.min() > 0.001
    assert abs(np.corrcoef(direct.T) - np.eye(4)).max() < 0.03
    assert bandit.predict(context) == pytest.approx(expit(bandit.mean @ [*context, 1]))


def test_rank_sorts_the_sample():
    contexts = np.random.default_rng(0).normal(size=(50, 3))
    assert np.array_equal(
        trained().rank(contexts, k=3), np.argsort(-trained().sample(contexts))[:, :3]
    )
    assert sorted(trained().rank(contexts[0], k=9)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("clicks", "seen", "taught"),
    [
        ([0, 1, 0, 0], None, [-1, 1, 0, 0]),
        ([1, 0, 1, 0], None, [1, -1, 1, 0]),
        ([0, 0, 0, 0], None, [-1, -1, -1, -1]),
        ([0, 0, 0, 0], 1, [-1, 0, 0, 0]),
        ([0, 0, 0, 0], 0, [0, 0, 0, 0]),
        ([1, 0, 0, 0], 3, [1, -1, -1, 0]),
    ],
)
def test_only_examined_slots_teach_and_only_at_the_update(clicks, seen, taught):
    bandit = fl.ThompsonBandit(4, 1)
    bandit.record([1.0], [3, 2, 1, 0], clicks, seen=seen)
    assert (bandit.pending, bandit.mean.any()) == (1, False)
    bandit.update()
    assert (bandit.pending, np.sign(bandit.mean[::-1, 0]).tolist()) == (0, taught)


@pytest.mark.parametrize(
    "select",
    [
        lambda r, rng: fl.ears(r, k=2, shuffled=1).sample(rng=rng),
        lambda r, rng: fl.ears(r, k=2).sample(rng=rng),
        lambda r, rng: fl.ears(r, k=2, method="optimal").sample(rng=rng),
        lambda r, rng: fl.solve_batch(r, [0, 1, 0, 1], k=2).sample(rng=rng),
    ],
)
def test_it_learns_under_any_selection_rule(select):
    rng, bandit = np.random.default_rng(0), fl.ThompsonBandit(4, 1, rng=0)
    for _ in range(10):
        contexts = rng.choice([-1.0, 1.0], (200, 1))
        truth = expit(contexts * [2, -2, 0, 0] - 2)
        rankings = select(bandit.sample(contexts), rng)
        liked = rng.random((200, 2)) < np.take_along_axis(truth, rankings, 1)
        bandit.record(contexts, rankings, liked & (liked.cumsum(axis=1) == 1))
        bandit.update()
    assert bandit.predict([[1], [-1]])[:, :2].diagonal() == pytest.approx([0.5, 0.5], abs=0.08)


@pytest.mark.parametrize("by", ["file", "pickle"])
def test_a_restored_bandit_continues_exactly(by, tmp_path):
    original = trained()
    visit(original, 1)
    visit(original, 2)
    original.save(tmp_path / "bandit.json")
    restored = fl.ThompsonBandit.load(tmp_path / "bandit.json")
    if by == "pickle":
        restored = pickle.loads(pickle.dumps(original))
    for bandit in (original, restored):
        visit(bandit, 3)
        bandit.update()
    assert np.array_equal(original.sample(np.eye(3)), restored.sample(np.eye(3)))


def test_a_version_1_file_loads():
    bandit = fl.ThompsonBandit.load(FIXTURE)
    assert repr(bandit) == "ThompsonBandit: 2 arms, 1 features, 1 visits awaiting update()"
    bandit.update()
    weight = brentq(lambda w: w - expit(-2 * w), 0, 1)
    assert bandit.mean == pytest.approx(np.array([[weight, weight], [-weight, -weight]]))


@pytest.mark.parametrize(
    "change",
    [
        {"precision": [[1.0, 0.0], [1.0, 1.0]]},
        {"precision": [[1.0, 1.0]]},
        {"mean": [[1e90, 0.0], [0.0, 0.0]]},
        {"rng": {"bit_generator": "MT19937"}},
        {"pending": {"contexts": [[1.0]], "seen": [1], "arms": [2], "clicks": [0]}},
        {"pending": {"contexts": [[1.0]], "seen": [2], "arms": [1], "clicks": [0]}},
    ],
)
def test_an_impossible_state_is_refused(change, tmp_path):
    storage.save(tmp_path / "bad.json", "bandit", json.loads(FIXTURE.read_text())["state"] | change)
    with pytest.raises(fl.InputError, match="damaged"):
        fl.ThompsonBandit.load(tmp_path / "bad.json")


def test_an_interrupted_update_changes_nothing(monkeypatch):
    def interrupt_the_second(*arguments):
        if next(calls):
            raise KeyboardInterrupt
        return posterior(*arguments)

    bandit, calls = trained(), iter(range(2))
    visit(bandit, 1)
    before = pickle.dumps(bandit)
    monkeypatch.setattr("fairlp.carousel.bandit.posterior", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        bandit.update()
    assert pickle.dumps(bandit) == before


def test_threads_lose_no_feedback():
    # So strong a prior holds the chance at 1/2, and each visit adds 1/4 to the precision.
    bandit = fl.ThompsonBandit(1, 0, intercept_precision=1e9)

    def serve(_):
        bandit.record([], bandit.rank([], k=1), [1])
        bandit.update()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(200)))
    assert bandit.precision[0, 0] - 1e9 == pytest.approx(50)


@pytest.mark.parametrize(
    ("arguments", "seen", "message"),
    [
        (([1, 2], [0], [0]), None, "3 features"),
        (([1, 2, np.nan], [0], [0]), None, "NaN"),
        (([1, 2, 1.7e9], [0], [0]), None, "Standardise"),
        (([1, 2, 3], [4], [0]), None, "positions from 0 to 3"),
        (([1, 2, 3], [1, 1], [0, 0]), None, "twice"),
        (([1, 2, 3], [0, 1], [0]), None, "shape"),
        (([1, 2, 3], [0, 1], [0, 2]), None, "from 0 to 1"),
        (([1, 2, 3], [0, 1], [0, 1]), 1, "short of a click"),
        (([[1, 2, 3]] * 2, [[0, 1]], [[0, 1]]), None, "each of the 2 users"),
    ],
)
def test_refused_feedback_changes_nothing(arguments, seen, message):
    bandit = trained()
    before = pickle.dumps(bandit)
    with pytest.raises(fl.InputError, match=message):
        bandit.record(*arguments, seen=seen)
    assert pickle.dumps(bandit) == before


@pytest.mark.parametrize("shape", [(10, 2001), (10**9, 5), (np.int64(2**62), np.int64(3))])
def test_size_limits(shape):
    with pytest.raises(fl.InputError, match="limits"):
        fl.ThompsonBandit(*shape)
