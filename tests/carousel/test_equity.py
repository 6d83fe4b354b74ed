"""EARS as a goal of `fairest`. tests/api/test_items.py has its inputs and its frontier."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairlp as fl
from tests.carousel.test_ears import problems
from tests.oracles import cascade_reference as reference

EQUITY = fl.EquityOfExposure()


def fairest(scores, patience=0.9, **options):
    defaults = {"groups": None, "max_loss": 0.025, "attention": fl.Cascade(patience)}
    return fl.fairest(scores, constraint=EQUITY, **defaults | options)


@pytest.mark.parametrize("shape", [(40,), (30, 40)])
def test_ears_is_its_shorthand(shape):
    relevance = np.random.default_rng(0).random(shape).round(2) / 2
    result, short = fairest(relevance, k=12), fl.ears(relevance, method="optimal")
    assert (type(result), repr(result)) == (type(short), repr(short))
    np.testing.assert_array_equal(result.exposure, short.exposure)
    np.testing.assert_array_equal(result.sample(5, rng=0), short.sample(5, rng=0))


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_it_matches_a_solve_over_all_permutations():
    for ranked, patience, max_loss in problems(15, 6):
        result = fairest(ranked[::-1], patience, max_loss=max_loss)
        least = reference.least_disparity(ranked, max_loss, patience)
        assert result.disparity == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize("patience", [0.3, 0.9, 1])
def test_its_model_is_that_of_cascade_with_patience_spent_on_the_first_slot(patience):
    relevance, attention = np.array([0.1, 0.4, 0.3, 0.2]), fl.Cascade(patience)
    result = fairest(relevance, patience)
    greedy = fl.solve(relevance, None, [], attention=attention)
    assert result.greedy_utility == pytest.approx(patience * greedy.utility)
    # The general solver can give every item that exposure, and then has that utility.
    exposure = result.exposure / patience
    same = fl.LinearConstraint(np.eye(4), exposure - 1e-9, exposure + 1e-9)
    general = fl.solve(relevance, None, same, attention=attention)
    assert result.utility == pytest.approx(patience * general.utility)
    assert result.loss == pytest.approx(general.loss, abs=1e-7)


def test_without_k_every_item_has_a_slot():
    assert fairest(np.linspace(0.1, 0.2, 30)).sample().shape == (30,)


def test_reports_name_items_by_their_ids():
    relevance, ids = np.array([[0.2, 0.5, 0.1], [0.1, 0.3, 0.4]]), np.array([[7, 3, 9], [5, 7, 8]])
    batch, plain = fairest(relevance, k=2, items=ids), fairest(relevance, k=2)
    e = plain.exposure
    assert batch.by_group["group"] == [3, 7, 8]
    assert batch.by_group["policy"] == pytest.approx([e[0, 1], e[0, 0] + e[1, 1], e[1, 2]])
    assert batch[1].by_item["item"] == batch[1:][0].by_item["item"] == [8, 7]

    matrix = sparse.csr_array((relevance.ravel(), ([0, 0, 0, 1, 1, 1], ids.ravel())), (2, 11))
    stored = fairest(matrix, k=2)
    assert stored.by_group == batch.by_group
    assert stored[1:].exposure.shape == (1, 11)
    np.testing.assert_allclose(stored.matrix[[[0], [1]], ids], plain.matrix)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention": None}, r"needs attention=Cascade\(patience\).*IndividualFairness"),
        ({"attention": 0.9}, "needs attention=Cascade"),
        ({"attention": fl.Cascade(0.9, 0.5)}, "stop=1.*multiply the scores"),
        ({"attention": fl.Cascade(1e-12)}, "patience must be"),
        ({"groups": ["a", "b"]}, "no use for groups"),
        ({"position_weights": [1, 0.5]}, "no use for position_weights"),
        ({"viewers": {"age": [1]}, "tolerance": 1e-3}, "no use for viewers or tolerance"),
        ({"scope": "pooled"}, 'no use for scope="pooled"'),
        ({"scores": [0.5, 1.5]}, "must be a probability"),
        ({"scores": [0.5, 1.5], "items": [4, 2]}, "must be a probability"),
        ({"scores": sparse.csr_array([[0.5, 1.5]])}, "must be a probability"),
        ({"scores": np.zeros(501)}, "501 slots, and the limit is 500. Pass a smaller k"),
    ],
    ids=str,
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(fl.InputError, match=message):
        fairest(**{"scores": [0.9, 0.5]} | options)


def test_one_long_row_of_sparse_scores_cannot_exhaust_memory():
    n = 30_000
    scores = sparse.coo_array((np.full(n, 0.1), (np.zeros(n, int), np.arange(n))), (n, n))
    with pytest.raises(fl.InputError, match="fewer users"):
        fairest(scores, k=2)


def test_rerank_points_to_fairest():
    with pytest.raises(fl.InputError, match="only fairest and frontier"):
        fl.rerank(pd.DataFrame({"score": [0.9]}), EQUITY, max_loss=0.1, attention=fl.Cascade())
