import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from scipy import sparse

import fairlp as fl
from fairlp.policy import MatrixPolicy
from fairlp.policy.matrix import KEPT


def rebuild(weights, rankings, n):
    """The matrix of a valid decomposition."""
    assert weights.min() > 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert (np.diff(weights) <= 0).all()
    assert rankings.min() >= 0
    assert (np.diff(np.sort(rankings), axis=1) > 0).all()
    matrix = np.zeros((n, rankings.shape[1]))
    np.add.at(matrix, (rankings, np.arange(rankings.shape[1])), weights[:, None])
    return matrix


def mixture(seed, n, k, count):
    rng = np.random.default_rng(seed)
    weights = np.sort(rng.dirichlet(np.ones(count)))[::-1]
    return rebuild(weights, np.array([rng.permutation(n)[:k] for _ in weights]), n)


@pytest.mark.parametrize(
    ("matrix", "count"),
    [
        ([[0.7 + 1e-9, 0.3], [0.3, 0.7]], 2),
        ([[1, -1e-12], [1e-12, 1]], 1),
        ([[0.7, 0.1], [0.2, 0.3], [0.1, 0.6]], 5),
        ([[1]], 1),
        (np.eye(5, dtype=bool), 1),
        ([[0], [0.25], [0.75]], 2),
    ],
)
def test_small_cases(matrix, count):
    weights, rankings = fl.decompose(matrix)
    np.testing.assert_allclose(rebuild(weights, rankings, len(matrix)), matrix, atol=2e-9)
    assert len(weights) == count


@pytest.mark.parametrize(
    ("n", "k", "count"), [(6, 6, 4), (40, 40, 300), (30, 7, 50), (8, 7, 20), (2000, 5, 900)]
)
def test_mixtures_are_rebuilt(n, k, count):
    for seed in range(5):
        matrix = mixture(seed, n, k, count)
        np.testing.assert_allclose(rebuild(*fl.decompose(matrix), n), matrix, atol=1e-12)


def test_rare_items_share_bins_beside_items_that_are_always_shown():
    matrix = np.vstack([[[0.5, 0.5, 0], [0.3, 0.2, 0.1]], np.tile([0.2, 0.3, 0.9], (900, 1)) / 900])
    np.testing.assert_allclose(rebuild(*fl.decompose(matrix), 902), matrix, atol=1e-12)


@pytest.mark.parametrize("k", [2, 4, 5])
def test_the_first_ranking_takes_the_most_weight_that_any_could(k):
    for seed in range(20):
        matrix = mixture(seed, 5, k, 8)
        unshown = 1 - matrix.sum(1)
        most = max(
            min(*matrix[order[:k], range(k)], *unshown[list(order[k:])])
            for order in permutations(range(5))
        )
        assert fl.decompose(matrix)[0][0] == pytest.approx(most)


@pytest.mark.parametrize("noise", [1e-12, 1e-8, 1e-6])
@pytest.mark.parametrize("k", [10, 60])
def test_noise_adds_few_rankings(noise, k):
    matrix = mixture(0, 60, k, 3)
    noisy = matrix + np.random.default_rng(0).uniform(-noise, noise, matrix.shape)
    weights, rankings = fl.decompose(noisy)
    np.testing.assert_allclose(rebuild(weights, rankings, 60), matrix, atol=20 * noise)
    assert (weights > 20 * noise).sum() == 3
    assert len(weights) < 100


def test_memory_follows_the_non_zeros():
    n, items = 8_000, np.arange(8_000)
    coordinates = np.tile(items, 2), np.append(items, np.roll(items, 1))
    matrix = sparse.csc_array((np.repeat([0.75, 0.25], n), coordinates))
    fl.decompose([[1]])
    tracemalloc.start()
    weights, rankings = fl.decompose(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert weights.tolist() == [0.75, 0.25]
    np.testing.assert_array_equal(rankings, [items, np.roll(items, -1)])
    assert peak < n * n / 8


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[2, -1], [-1, 2]], r"negative, but entry \(0, 1\) is -1"),
        ([[0.5, 0.5], [0.5, 0.499]], "column 1 has 0.999"),
        ([[0, 0], [1, 0.5], [0, 0.5]], "row 1 has 1.5"),
        ([[0.5, 0.5]], "no more slots than items"),
        (np.zeros((3, 2)), "column 0 has 0"),
        (sparse.csr_array((3, 2)), "column 0 has 0"),
        (np.zeros((0, 0)), "shape"),
        ([0.5, 0.5], "2-dimensional"),
        ([[np.nan]], "NaN"),
        ([[1 + 9e-3]] + [[-9e-5]] * 100, "row 0"),
        ([[1]] + [[9e-5], [-4.5e-5], [-4.5e-5]] * 50, "errors add up"),
        (np.full((900, 900), 1 / 900), "limit is 500,000,000"),
    ],
)
def test_refusals(matrix, message):
    with pytest.raises(fl.InputError, match=message):
        fl.decompose(matrix)


def test_tolerance_admits_a_rougher_matrix():
    weights, _ = fl.decompose([[0.5, 0.5], [0.5, 0.499]], tolerance=0.01)
    np.testing.assert_allclose(weights, 0.5, atol=1e-3)


@pytest.mark.parametrize("kept", [0, KEPT])
def test_draws_follow_the_matrix_whether_or_not_rankings_are_kept(monkeypatch, kept):
    monkeypatch.setattr("fairlp.policy.matrix.KEPT", kept)
    matrix = mixture(0, 600, 12, 500)
    policy = MatrixPolicy(matrix)
    drawn = policy.draw(50_000, 0)
    frequencies = rebuild(np.full(len(drawn), 1 / len(drawn)), drawn, 600)
    assert (
        abs(frequencies - matrix) <= 6 * np.sqrt(matrix / len(drawn)) + 5e-5 * (matrix > 0)
    ).all()
    assert policy.draw(0, 0).shape == (0, 12)
    np.testing.assert_allclose(rebuild(*policy.decompose(), 600), matrix, atol=1e-12)
