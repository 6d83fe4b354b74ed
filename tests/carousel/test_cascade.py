import numpy as np
import pytest
from scipy.stats import entropy

import fairlp as fl
from tests.oracles import cascade_reference as reference


def test_one_ranking_by_hand():
    report = fl.cascade([0.5, 0.2, 0.1], [1, 0], patience=0.9)
    assert report.exposure == pytest.approx([0.9 * 0.8 * 0.9, 0.9, 0])
    assert report.expected_clicks == pytest.approx(0.5 * 0.648 + 0.2 * 0.9)
    relevance, clicks = np.array([5, 2]) / 7, np.array([0.324, 0.18]) / 0.504
    assert report.hellinger == pytest.approx(np.sqrt(1 - np.sqrt(relevance * clicks).sum()))
    assert report.kullback_leibler == pytest.approx(entropy(relevance, clicks))
    assert report.total_variation == pytest.approx(abs(relevance - clicks).sum() / 2)


def test_a_batch_of_weighted_policies_matches_brute_force():
    rng = np.random.default_rng(0)
    relevance, weights = rng.random((5, 7)), rng.dirichlet(np.ones(3), 5)
    rankings = np.argsort(rng.random((5, 3, 7)))[..., :4]
    report = fl.cascade(relevance, rankings, weights=weights, patience=0.7)
    for user, r in enumerate(relevance):
        exposure = reference.mixed_exposure(r, weights[user], rankings[user], 0.7)
        best = np.argsort(-r)[:4]
        assert report.exposure[user] == pytest.approx(exposure)
        assert report.hellinger[user] == pytest.approx(reference.hellinger(r[best], exposure[best]))


def test_policies_with_one_matrix_can_differ_in_exposure():
    forward, backward = [[0, 1, 2], [1, 2, 0], [2, 0, 1]], [[0, 2, 1], [2, 1, 0], [1, 0, 2]]
    one, other = (fl.cascade([0.9, 0.5, 0.1], policy).exposure for policy in (forward, backward))
    assert abs(one - other).max() > 0.05


def test_a_solution_is_evaluated_from_its_rankings():
    relevance = np.array([0.9, 0.8, 0.3, 0.2])
    solution = fl.solve(relevance, ["a", "a", "b", "b"], k=2)
    weights, rankings = solution.decompose()
    exact = fl.cascade(relevance, rankings, weights=weights).exposure
    sampled = fl.cascade(relevance, solution.sample(20_000, rng=0)).exposure
    assert sampled == pytest.approx(exact, abs=0.02)
    with pytest.raises(fl.InputError, match=r"decompose\(\)"):
        fl.cascade(relevance, solution)


def test_disparity_at_the_extremes():
    assert fl.cascade([0, 0, 0], [0, 1])[1:] == (0, 0, 0, 0)
    assert fl.cascade([0.5, 0.1], [1])[2:] == (1, np.inf, 1)
    assert fl.cascade([1, 0.5], [0, 1]).kullback_leibler == np.inf


def test_a_ranking_may_be_padded_past_the_number_of_items():
    padded, plain = fl.cascade([0.5, 0.4], [1, 0, -1]), fl.cascade([0.5, 0.4], [1, 0])
    np.testing.assert_equal(padded, plain)


def test_ties_for_the_last_slot_do_not_follow_row_order():
    shared = fl.cascade([0.5, 0.5, 0.5], [[0], [1], [2]])
    assert shared.hellinger == pytest.approx(0, abs=1e-15)
    assert fl.cascade([0.5, 0.5], [0]).hellinger == fl.cascade([0.5, 0.5], [1]).hellinger


@pytest.mark.parametrize(
    ("rankings", "options", "message"),
    [
        ([0, 3], {}, "positions from 0 to 2"),
        ([0, -2], {}, "positions from 0 to 2"),
        ([-1, 0], {}, "then -1 in any empty slots"),
        ([0.5], {}, "positions from 0 to 2"),
        ([1, 1], {}, "twice"),
        ([], {}, "must hold a ranking"),
        ([[0], [1]], {"weights": [0.5, 0.6]}, "sum to 1"),
        ([[0], [1]], {"weights": [1.5, -0.5]}, "negative"),
        ([[0], [1]], {"weights": [1]}, "one a ranking"),
        ([0], {"patience": 0}, "patience"),
    ],
)
def test_bad_input_is_named(rankings, options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.cascade([0.3, 0.2, 0.1], rankings, **options)
