"""`fairest` and `frontier` over batches, and beside constraints that must hold."""

import numpy as np
import pytest

import fairlp as fl

FLOOR = fl.ExposureShare({2: (0.15, 1)})


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_subject_to_comes_before_the_budget(scope):
    options = {"k": 1, "max_loss": 0.01, "subject_to": fl.ExposureShare({"b": (0.4, 1)})}
    for scores in ([1.0, 0.5], [[1.0, 0.5]] * 2):
        with pytest.raises(fl.InfeasibleError, match="max_loss") as raised:
            fl.fairest(scores, ["a", "b"], scope=scope, **options)
        np.testing.assert_allclose(raised.value.closest.utility, 0.8, atol=1e-6)
        assert np.all(raised.value.closest.status == "closest")


@pytest.mark.parametrize(
    ("goal", "scope", "sign"),
    [
        (fl.DemographicParity(), "query", 1),
        (fl.DisparateTreatment(), "pooled", 1),
        (fl.Gini(), "pooled", -1),
        (fl.NashWelfare(), "pooled", 1),
    ],
    ids=str,
)
def test_a_frontier_runs_from_greedy_to_the_fairest(goal, scope, sign):
    rng = np.random.default_rng(0)
    ids = np.array([rng.permutation(12)[:6] for _ in range(30)])
    scores, options = (
        rng.random(ids.shape) * 0.6 ** (ids % 4),
        {"k": 2, "items": ids, "scope": scope},
    )
    frontier = fl.frontier(scores, np.arange(12) % 4, goal, points=4, **options)
    fairness = getattr(frontier, frontier.measure)
    assert frontier.loss[0] == pytest.approx(0, abs=1e-6)
    assert (np.diff(frontier.loss) > 0).all()
    assert (sign * np.diff(fairness) > 0).all()
    assert set(frontier[1].sample().ravel()) <= set(ids.ravel())
    short = fl.frontier(scores, np.arange(12) % 4, goal, points=2, max_loss=0.01, **options)
    assert 0 < short.loss[-1] <= 0.01 + 1e-7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *data: fl.fairest(*data, fl.Gini(), max_loss=0.1), 'scope="pooled"'),
        (lambda *data: fl.frontier(*data, fl.NashWelfare()), 'scope="pooled"'),
        (lambda *data: fl.solve_batch(*data, fl.Gini(), scope="pooled"), "with a max_loss"),
        (lambda *data: fl.fairest(*data, FLOOR, max_loss=0.1), "which no item has"),
        (lambda *data: fl.fairest(*data, fl.AtMost(1), max_loss=0.1), "in subject_to"),
        (lambda *data: fl.fairest(*data, max_loss=0.1, subject_to=fl.Gini()), "no condition"),
        (lambda *data: fl.fairest(*data, max_loss=None), "max_loss must be a number"),
        (lambda *data: fl.fairest(*data, max_loss=0.1, threads=0), "threads must be"),
    ],
)
def test_what_cannot_be_meant_is_refused(call, message):
    with pytest.raises(fl.InputError, match=message):
        call([[0.9, 0.5], [0.8, 0.7]], ["a", "b"])


def test_a_frontier_of_separate_lists_states_the_budget_that_each_point_needs():
    scores, groups = [[0.9, 0.5, 0.3], [0.2, 0.6, 0.4]], list("abb")
    frontier = fl.frontier(scores, groups, k=1, points=3)
    for loss, ratio in zip(frontier.loss, frontier.ratio, strict=True):
        assert fl.fairest(scores, groups, k=1, max_loss=loss).ratio.mean() == pytest.approx(ratio)
