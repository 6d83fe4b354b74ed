"""What the two objectives of items share: every form of input, frontiers, and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairlp as fl

INDIVIDUAL, EQUITY, CASCADE = fl.IndividualFairness(), fl.EquityOfExposure(), fl.Cascade(0.8)
# Each goal with the attention that it needs, and the name of its measure.
GOALS = {
    "individual": (INDIVIDUAL, {}, "distance"),
    "equity": (EQUITY, {"attention": CASCADE}, "disparity"),
}
each_goal = pytest.mark.parametrize("name", GOALS)


def fairest(name, scores, **options):
    goal, attention, _ = GOALS[name]
    return fl.fairest(scores, None, goal, **{"k": 4, "max_loss": 0.03} | attention | options)


def ragged(users=27, n=9):
    """Lists with every number of candidates up to 8, and with zeros and ties among them."""
    rng = np.random.default_rng(0)
    scores = rng.choice([0, 0.1, 0.3, 1, *rng.random(9)], (users, n))
    scores[rng.random((users, n)).argsort() >= np.arange(users)[:, None] % 9] = -np.inf
    return scores


def assert_same(name, result, expected):
    for figure in ("utility", "greedy_utility", "loss", "ratio", GOALS[name][2]):
        np.testing.assert_allclose(getattr(result, figure), getattr(expected, figure), atol=1e-9)


@each_goal
def test_a_batch_is_its_lists_solved_alone(name):
    scores = ragged()
    batch = pickle.loads(pickle.dumps(fairest(name, scores)))
    assert batch.violation.max() < 1e-9
    assert batch.gap.max() < 1e-9
    assert (batch.status == "optimal").all()
    rankings = np.concatenate([batch.sample(20, rng=0), batch.sequence(20)], axis=1)
    for at, (row, own) in enumerate(zip(scores, batch, strict=True)):
        candidates = np.flatnonzero(row >= 0)
        filled = min(len(candidates), 4)
        assert np.isin(rankings[at, :, :filled], candidates).all()
        assert (np.diff(np.sort(rankings[at, :, :filled])) > 0).all()
        assert (rankings[at, :, filled:] == -1).all()
        assert own.sample().shape == (filled,)
        assert getattr(own, GOALS[name][2]) == pytest.approx(getattr(batch, GOALS[name][2])[at])
        np.testing.assert_allclose(own.exposure, batch.exposure[at], atol=1e-15)
        assert type(own).__name__ in ("IndividualSolution", "EarsSolution")
        repr(own)
        if filled:
            alone = fairest(name, row[candidates])
            assert_same(name, own, alone)
            np.testing.assert_allclose(own.exposure[candidates], alone.exposure, atol=1e-12)
            np.testing.assert_allclose(own.matrix.sum(axis=0), np.ones(filled))


@each_goal
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda scores: np.ma.masked_invalid(scores),
        lambda scores: np.maximum(scores, np.finfo(float).min),
    ],
)
def test_every_container_gives_the_same_policy(name, form):
    scores = ragged()
    result, expected = fairest(name, form(scores)), fairest(name, scores)
    np.testing.assert_array_equal(result.exposure, expected.exposure)
    np.testing.assert_array_equal(result.sample(3, rng=0), expected.sample(3, rng=0))
    one = fairest(name, pd.Series(scores[8], list("abcdefghi")))
    np.testing.assert_allclose(one.exposure, expected.exposure[8], atol=1e-12)


def named(ids, rankings):
    """Each list's rankings of positions, as rankings of its ids."""
    return np.array([np.append(own, -1)[drawn] for own, drawn in zip(ids, rankings, strict=True)])


@each_goal
@pytest.mark.parametrize("largest", [500, 2**31 - 1, 2**62])
def test_rankings_hold_the_ids_in_items(name, largest):
    scores, rng = ragged(), np.random.default_rng(1)
    ids = largest - rng.random((len(scores), 30)).argsort()[:, :9]
    plain = fairest(name, scores)
    # An item is no candidate if either its score or its id says so.
    by_id = np.where(scores < 0, 0.5, scores), np.where(scores < 0, -1, ids)
    for given, items in ((scores, ids), by_id):
        batch = fairest(name, given, items=items)
        np.testing.assert_array_equal(batch.exposure, plain.exposure)
        np.testing.assert_array_equal(batch.sample(5, 0), named(ids, plain.sample(5, 0)))
        np.testing.assert_array_equal(batch.sequence(5), named(ids, plain.sequence(5)))
        assert batch.sample(0).shape == (len(scores), 0, 4)
        for own in (batch[7], fairest(name, given[7], items=items[7])):
            np.testing.assert_array_equal(own.sequence(5), ids[7][plain[7].sequence(5)])
            np.testing.assert_array_equal(own.decompose()[1], ids[7][plain[7].decompose()[1]])
            np.testing.assert_allclose(own.matrix, plain[7].matrix, atol=1e-12)


@each_goal
@pytest.mark.parametrize("k", [None, 4, 20])
def test_sparse_scores_are_their_stored_entries(name, k):
    scores = ragged(n=30)
    stored = np.nonzero(scores >= 0)
    batch = fairest(name, sparse.coo_array((scores[stored], stored), scores.shape), k=k)
    plain = fairest(name, scores, k=k or 8)
    assert_same(name, batch, plain)
    np.testing.assert_allclose(batch.exposure.toarray(), plain.exposure, atol=1e-12)
    drawn = batch.sample(rng=0)
    assert drawn.shape == plain.sample().shape
    assert (np.take_along_axis(scores, drawn, 1)[drawn >= 0] >= 0).all()
    np.testing.assert_array_equal(drawn < 0, plain.sample() < 0)
    for at in (0, 3, 8):
        np.testing.assert_allclose(batch[at].exposure, plain[at].exposure, atol=1e-12)
        assert batch[at].matrix.shape == plain[at].matrix.shape


@each_goal
def test_threads_change_nothing(name):
    scores = np.random.default_rng(0).random((9000, 50)).round(2)
    one, two = (fairest(name, scores, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.exposure, two.exposure)
    np.testing.assert_array_equal(one.sample(rng=0), two.sample(rng=0))
    np.testing.assert_allclose(one.exposure[-1], fairest(name, scores[-1]).exposure, atol=1e-12)


@each_goal
@pytest.mark.parametrize("scores", [ragged(), ragged()[8]], ids=["batch", "one"])
def test_the_stricter_of_a_floor_and_the_budget_holds(name, scores):
    floors = [fl.UtilityFloor(0.5), fl.UtilityFloor(0.99)]
    expected = fairest(name, scores, max_loss=0.01)
    assert_same(name, fairest(name, scores, max_loss=0.5, subject_to=floors), expected)
    assert_same(name, fairest(name, scores, max_loss=0.01, subject_to=floors[0]), expected)
    goal, attention, _ = GOALS[name]
    frontier = fl.frontier(scores, None, goal, k=4, points=3, subject_to=floors, **attention)
    assert_same(name, frontier[-1], expected)


@each_goal
@pytest.mark.parametrize("scores", [ragged(), ragged()[8]], ids=["batch", "one"])
def test_each_point_of_a_frontier_is_the_fairest_within_its_loss(name, scores):
    goal, attention, measure = GOALS[name]
    frontier = fl.frontier(scores, None, goal, k=4, points=5, **attention)
    values = getattr(frontier, measure)
    assert frontier.measure == measure
    assert list(frontier.table) == ["loss", *["worst_loss"] * (scores.ndim - 1), "utility", measure]
    assert values[0] == pytest.approx(np.mean(getattr(frontier[0], f"greedy_{measure}")), abs=1e-5)
    assert (np.diff(values) < 0).all()
    for loss, value in zip(frontier.loss, values, strict=True):
        result = fairest(name, scores, max_loss=loss)
        assert np.mean(getattr(result, measure)) == pytest.approx(value, abs=1e-5)
    np.testing.assert_array_equal(fl.plot.frontier(frontier).lines[0].get_ydata(), values)
    assert pickle.loads(pickle.dumps(frontier)).table == frontier.table


@each_goal
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject_to": fl.AtMost(1)}, "nothing but a UtilityFloor.*Leave out AtMost"),
        ({"subject_to": [fl.UtilityFloor(0.9), fl.DemographicParity()]}, "Leave out Demographic"),
        ({"subject_to": fl.UtilityFloor(0.9, on="age")}, "UtilityFloor on each list"),
        ({"subject_to": INDIVIDUAL}, "Leave out IndividualFairness"),
        ({"scope": "pooled"}, "scope="),
        ({"traffic": [1, 2]}, "traffic"),
        ({"exposure_weights": [1, 0.1]}, "position_weights alone|no use for exposure_weights"),
        ({"items": [[0, 0], [0, 1]]}, "an id twice"),
        ({"items": [0, 1]}, "items has shape"),
        ({"k": 0}, "k must be"),
        ({"threads": 0}, "threads must be"),
        ({"max_loss": 2}, "max_loss must be"),
        ({"scores": [[0.5, 0.2], [0.1, -0.3]]}, r"first at \(1, 1\)"),
        ({"scores": [[0.5, 0.2], [0.1]]}, "Pad shorter lists with -inf"),
        ({"scores": [[-np.inf]]}, "no candidates"),
    ],
    ids=str,
)
@pytest.mark.parametrize("call", [fl.fairest, fl.frontier])
def test_what_cannot_be_honoured_is_refused(call, name, options, message):
    goal, attention, _ = GOALS[name]
    options = {"scores": [[0.9, 0.5], [0.8, 0.7]], "max_loss": 0.1} | attention | options
    with pytest.raises(fl.InputError, match=message):
        call(groups=None, constraint=goal, **options)


@pytest.mark.parametrize("goal", [INDIVIDUAL, EQUITY], ids=repr)
@pytest.mark.parametrize(
    "call",
    [
        lambda goal: fl.solve([0.9, 0.5], None, goal),
        lambda goal: fl.solve_batch([[0.9, 0.5]], None, goal),
        lambda goal: fl.solve_batch([[0.9, 0.5]], None, goal, scope="pooled"),
        lambda goal: fl.rerank(pd.DataFrame({"score": [0.9, 0.5]}), goal),
        lambda goal: fl.compare([0.9, 0.5], None, goal),
        lambda goal: fl.OnlineRanker(goal),
        lambda goal: fl.OnlineRanker(goal, max_loss=0.1),
        lambda goal: fl.DualRanker(goal).rank([0.9, 0.5], None),
        lambda goal: fl.fairest([0.9, 0.5], ["a", "b"], max_loss=0.1, subject_to=goal),
    ],
)
def test_other_calls_point_to_fairest(call, goal):
    with pytest.raises(fl.InputError, match=f"{type(goal).__name__}.*fairest"):
        call(goal)


@pytest.mark.parametrize("goal", [INDIVIDUAL, EQUITY], ids=repr)
def test_an_audit_takes_them_for_no_rule(goal):
    table = pd.DataFrame({"film": [1], "score": [0.9], "group": ["a"]})
    with pytest.raises(fl.InputError, match=f"rules.*{type(goal).__name__}"):
        fl.audit(table, table.assign(rank=1), item="film", rules=goal)
