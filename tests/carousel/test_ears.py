import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from math import comb
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl
from docs import pages
from tests.data import data_path
from tests.oracles import cascade_reference as reference

METHODS = ["shuffle", "optimal"]


def problems(count, longest):
    """Falling relevance at several scales, some with ties, zeros and ones; a patience; a budget."""
    rng = np.random.default_rng(0)
    for at in range(count):
        ranked = rng.random(2 + at % (longest - 1)) ** rng.choice([1, 3])
        ranked = np.round(ranked * 4) / 4 if at % 4 == 0 else ranked * rng.choice([1, 0.3, 0.01])
        if ranked.any():
            patience, max_loss = rng.choice([0.3, 0.7, 0.9, 0.99]), rng.choice([0.001, 0.02, 0.1])
            yield -np.sort(-ranked), patience, max_loss


@pytest.fixture(scope="module")
def deezer():
    return fl.simulate.read_deezer(data_path("deezer_carousel")).relevance(range(9))


@pytest.mark.parametrize("k", range(1, 8))
@pytest.mark.parametrize("patience", [0.5, 0.9, 1])
def test_shuffle_matches_all_permutations(k, patience):
    ranked = -np.sort(-np.random.default_rng(k).random(k))
    clicks = []
    for head in range(1, k + 1):
        exposure = reference.shuffled_exposure(ranked, head, patience)
        result = fl.ears(ranked, k=k, patience=patience, shuffled=head)
        clicks.append(ranked @ exposure)
        assert abs(result.exposure - exposure).max() < 1e-12
        assert abs(result.expected_clicks - clicks[-1]) < 1e-12
        assert abs(result.disparity - reference.hellinger(ranked, exposure)) < 1e-12
    losses = np.maximum(1 - np.array(clicks) / clicks[0], 0)
    for max_loss in [*losses, *(0.999 * losses)]:
        longest = np.flatnonzero(losses <= max_loss + 1e-12)[-1] + 1
        assert fl.ears(ranked, k=k, patience=patience, max_loss=max_loss).shuffled == longest


def test_shuffle_of_200_matches_exact_arithmetic():
    counts = np.random.default_rng(0).integers(1, 300, 200).tolist()
    patience, sums = Fraction(99, 100), [1]
    for count in counts:  # the sums, over subsets of each size, of the products of 1000·(1 − r)
        sums = [a + (1000 - count) * b for a, b in zip([*sums, 0], [0, *sums], strict=True)]
    passes = [Fraction(total, 1000**j * comb(200, j)) for j, total in enumerate(sums)]
    clicks = sum(patience ** (j + 1) * (passes[j] - passes[j + 1]) for j in range(200))
    result = fl.ears(np.array(counts) / 1000, k=200, patience=0.99, max_loss=1)
    assert result.shuffled == 200
    assert abs(result.expected_clicks - clicks) < 1e-12


def test_deezer_users_get_the_heads_of_the_authors_code(deezer):
    result = fl.ears(deezer)
    assert result.shuffled.tolist() == [4, 6, 4, 5, 5, 4, 4, 4, 4]
    assert result.greedy_disparity.mean() == pytest.approx(0.2059, abs=5e-5)


@pytest.mark.parametrize(
    ("max_loss", "expected"),
    [
        (0.01, (0.2007, 0.1822)),
        (0.025, (0.1864, 0.1553)),
        (0.05, (0.1611, 0.1109)),
        (0.1, (0.0678, 0.0231)),
    ],
)
def test_deezer_disparity(deezer, max_loss, expected):
    disparities = [fl.ears(deezer, max_loss=max_loss, method=m).disparity.mean() for m in METHODS]
    assert disparities == pytest.approx(expected, abs=5e-5)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_optimal_matches_a_solve_over_all_permutations():
    for ranked, patience, max_loss in problems(60, 6):
        result = fl.ears(ranked, patience=patience, max_loss=max_loss, method="optimal")
        least = reference.least_disparity(ranked, max_loss, patience)
        assert result.disparity == pytest.approx(least, abs=1e-6)


def test_optimal_matches_its_cvxpy_reference():
    for ranked, patience, max_loss in problems(44, 12):
        options = {"patience": patience, "max_loss": max_loss}
        fast, slow = (
            fl.ears(ranked, method="optimal", **options),
            fl.ears_reference(ranked, **options),
        )
        assert fast.disparity == pytest.approx(slow.disparity, abs=1e-6)
        rebuilt = reference.mixed_exposure(ranked, *slow.decompose(), patience)
        assert rebuilt == pytest.approx(slow.exposure, abs=1e-6)


def test_optimal_keeps_its_floor_beats_the_shuffle_and_is_made_of_rankings():
    for ranked, patience, max_loss in problems(300, 40):
        options = {"k": 40, "patience": patience, "max_loss": max_loss}
        shuffle, optimal = (fl.ears(ranked, method=method, **options) for method in METHODS)
        assert optimal.disparity <= shuffle.disparity + 1e-12
        for result in (shuffle, optimal):
            weights, rankings = result.decompose()
            exposure = reference.mixed_exposure(ranked, weights, rankings, patience)
            assert abs(exposure - result.exposure).max() < 1e-12
            assert ranked @ exposure >= (1 - max_loss - 1e-11) * result.greedy_clicks
            assert len(weights) <= len(ranked) or len(set(ranked)) < len(ranked)


@pytest.mark.parametrize("method", METHODS)
def test_samples_give_the_exposure_and_the_matrix(method):
    relevance = np.array([0.1, 0.4, 0.3, 0.1, 0.3, 0.02, 0.1, 0.35])
    result = fl.ears(relevance, k=5, max_loss=0.008, method=method)
    batch = fl.ears(np.tile(relevance, (40_000, 1)), k=5, max_loss=0.008, method=method)
    for drawn in (result.sample(40_000, rng=0), batch.sample(rng=0)):
        assert fl.cascade(relevance, drawn).exposure == pytest.approx(result.exposure, abs=0.006)
        frequency = (drawn[:, None, :] == np.arange(8)[:, None]).mean(axis=0)
        assert frequency == pytest.approx(result.matrix, abs=0.012)


def test_the_shuffle_draws_every_permutation_evenly():
    drawn = fl.ears([0.5, 0.4, 0.3, 0.2, 0.1], shuffled=4).sample(48_000, rng=1)
    counts = Counter(map(tuple, drawn.tolist()))
    assert len(counts) == 24
    assert all(order[-1] == 4 and abs(count - 2000) < 200 for order, count in counts.items())


@pytest.mark.parametrize("method", METHODS)
class TestEdges:
    def test_all_zeros_share_the_slots(self, method):
        result = fl.ears([0, 0, 0, 0], k=2, method=method)
        assert (result.expected_clicks, result.disparity) == (0, 0)
        assert result.exposure == pytest.approx([(0.9 + 0.81) / 4] * 4)

    def test_certain_clicks_share_the_first_slot(self, method):
        result = fl.ears([1, 0, 1], max_loss=0, method=method)
        assert result.exposure == pytest.approx([0.45, 0, 0.45])

    def test_no_budget_is_greedy(self, method):
        result = fl.ears([0.2, 0.5, 0.3], max_loss=0, method=method)
        assert result.matrix == pytest.approx(np.eye(3)[[2, 0, 1]], abs=1e-9)

    @pytest.mark.parametrize("options", [{"max_loss": 1}, {"max_loss": 0, "patience": 1}])
    def test_a_free_hand_shuffles_all_or_removes_disparity(self, method, options):
        result = fl.ears([0.2, 0.5, 0.3], method=method, **options)
        assert result.shuffled == 3 if method == "shuffle" else result.disparity < 1e-12

    def test_fewer_items_than_slots(self, method):
        assert fl.ears([0.3], method=method).sample().tolist() == [0]
        assert fl.ears([[0.3, 0.1]], method=method).sample(4).shape == (1, 4, 2)

    def test_row_order_does_not_matter(self, method):
        relevance = np.array([0.3, 0.2, 0.3, 0.1, 0.1, 0.1])
        one, other = (fl.ears(r, k=4, method=method) for r in (relevance, relevance[::-1]))
        assert one.exposure == pytest.approx(other.exposure[::-1])

    def test_a_batch_is_its_users_in_any_thread_and_after_pickling(self, method):
        relevance = np.random.default_rng(0).random((24, 30)).round(2)
        batch = pickle.loads(pickle.dumps(fl.ears(relevance, method=method)))
        with ThreadPoolExecutor(8) as pool:
            singles = list(pool.map(lambda r: fl.ears(r, method=method), relevance))
        assert np.array_equal(batch.exposure, [single.exposure for single in singles])
        assert np.array_equal(batch.matrix, [single.matrix for single in singles])
        assert batch[-1].disparity == batch[20:].disparity[-1] == singles[-1].disparity
        assert np.array_equal(batch.sample(rng=3), batch.sample(rng=3))


@pytest.mark.parametrize("n", [5, 12, 64, 65, 300])
def test_the_most_relevant_items_are_shown_in_order(n):
    relevance = np.random.default_rng(n).random((150, n)).round(2)
    drawn = fl.ears(relevance, shuffled=1).sample(rng=0)
    assert np.array_equal(np.take_along_axis(relevance, drawn, 1), -np.sort(-relevance)[:, :12])
    assert np.diff(np.sort(drawn)).all()


def test_later_changes_to_the_input_do_not_reach_a_result():
    relevance = np.array([0.3, 0.2, 0.1])
    result = fl.ears(relevance, k=2, shuffled=1)
    relevance[:] = 0.2
    assert result.exposure == pytest.approx([0.9, 0.567, 0])


def test_printed_forms():
    assert "top 2 shuffled, 2 of 2 candidates" in repr(fl.ears([0.3, 0.29]))
    assert "and 10 more in .by_item" in repr(fl.ears(np.linspace(0, 1, 30), k=30))
    assert "means of 2 users, optimal" in repr(fl.ears([[0.3], [0.2]], method="optimal"))


@pytest.mark.parametrize("method", ["shuffle", "optimal"])
def test_a_batch_says_who_pays(method):
    relevance = np.random.default_rng(0).random((101, 8)) * 0.5
    batch = fl.ears(np.r_[relevance, np.full((50, 8), -np.inf)], k=4, method=method)
    loss = 1 - batch.expected_clicks[:101] / batch.greedy_clicks[:101]
    assert batch.loss == pytest.approx([*loss, *[0] * 50], abs=1e-12)
    assert batch[3].loss == pytest.approx(loss[3], abs=1e-12)
    # The users without a candidate have no list.
    median, high, worst = np.sort(loss)[[50, 99, 100]]
    assert f"median {median:.2%}, 99th percentile {high:.2%}, worst {worst:.2%}" in repr(batch)


@pytest.mark.parametrize(
    ("relevance", "options", "message"),
    [
        ([0.5, 1.2], {}, r"outside \[0, 1\]: 1 of 2, first at 1"),
        ([[0.5, -1e-9]], {}, r"outside \[0, 1\]"),
        ([0.5, np.nan], {}, "NaN"),
        ([], {}, "no candidates"),
        ([[[0.5]]], {}, "dimensional"),
        ([0.5], {"k": 0}, "k must"),
        (np.zeros(600), {"k": 501}, "limit"),
        ([0.5], {"max_loss": 2.5}, "max_loss"),
        ([0.5], {"patience": 1.1}, "patience"),
        ([0.5], {"method": "best"}, "method"),
        ([0.5], {"shuffled": 13}, "only k=12"),
        ([0.5], {"shuffled": 2, "method": "optimal"}, "fixes the head"),
    ],
)
def test_bad_input_is_named(relevance, options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.ears(relevance, **options)


@pytest.mark.parametrize(("n", "k"), [(65, 1), (70, 70), (862, 12), (300, 40)])
def test_long_rows_match_a_sort_and_share_the_last_slot(n, k):
    rng = np.random.default_rng(n)
    relevance = np.vstack([rng.random((20, n)), rng.integers(0, 30, (20, n)) / 30, np.zeros(n)])
    relevance[0].sort()
    batch, best = fl.ears(relevance, k=k, shuffled=1), -np.sort(-relevance)[:, :k]
    np.testing.assert_array_equal(np.take_along_axis(relevance, batch.sample(rng=0), 1), best)
    np.testing.assert_array_equal(batch.exposure > 0, relevance >= best[:, -1:])


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -0.1, 1.1])
def test_a_large_batch_is_checked_to_its_end_and_not_kept(wrong):
    relevance = np.random.default_rng(0).integers(0, 9, (3000, 100)) / 10
    batch, same = fl.ears(relevance), fl.ears(relevance.copy())
    relevance[:] = 0.5
    np.testing.assert_array_equal(batch.exposure, same.exposure)
    relevance[-1, -1] = wrong
    with pytest.raises(fl.InputError, match=r"first at \(2999, 99\)"):
        fl.ears(relevance)


def test_the_tutorial_shows_the_true_table_for_the_real_users(capsys):
    page = (Path(__file__).parents[2] / "docs" / "tutorials" / "ears.md").read_text("utf-8")
    [code] = [block["code"] for block in pages.BLOCK.finditer(page) if "def side" in block["code"]]
    names = {"fl": fl, "np": np}
    exec(code.rpartition("side_by_side(")[0], names)
    names["side_by_side"](fl.simulate.read_deezer(data_path("deezer_carousel")))
    assert f"```text\n{capsys.readouterr().out}```" in page


@pytest.mark.parametrize("patience", [1e-3, 0.5, 1])
@pytest.mark.parametrize("max_loss", [0, 1e-9, 1e-4, 0.2])
def test_the_optimal_policy_keeps_its_budget_where_the_clicks_level_off(patience, max_loss):
    rng = np.random.default_rng(0)
    spread, crowded = 10 ** -rng.uniform(0, 25, (100, 50)), 1 - 1e-3 * rng.random((100, 50))
    relevance = np.vstack([spread, crowded, rng.beta(0.2, 5, (100, 50))])
    batch = fl.ears(relevance, k=40, method="optimal", patience=patience, max_loss=max_loss)
    assert batch.loss.max() <= max_loss + 1e-9
    assert (batch.disparity <= batch.greedy_disparity + 1e-7).all()
