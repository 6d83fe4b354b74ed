"""Reading a result: samples, decompositions, batches, the printed form and pictures."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fairlp as fl
from tests.oracles.reference import RATIOS, random_case


def rebuild(weights, rankings, n):
    assert (np.diff(np.sort(rankings), axis=1) > 0).all(), "a ranking shows an item twice"
    matrix = np.zeros((n, rankings.shape[1]))
    np.add.at(matrix, (rankings, np.arange(rankings.shape[1])), np.c_[weights])
    return matrix


def test_samples_and_the_decomposition_rebuild_the_matrix():
    for seed in range(80):
        solution = random_case(seed, most_groups=7).solve(on_infeasible="closest")
        n = len(solution.exposure)
        weights, rankings = solution.decompose()
        assert (np.diff(weights) <= 0).all()
        np.testing.assert_allclose(rebuild(weights, rankings, n), solution.matrix, atol=1e-12)
        drawn = rebuild(np.full(5000, 1 / 5000), solution.sample(5000, rng=seed), n)
        np.testing.assert_allclose(drawn, solution.matrix, atol=0.035)


def test_a_seed_repeats_and_a_generator_moves_on():
    solution = fl.solve([0.9, 0.5], ["a", "b"], k=1)
    np.testing.assert_array_equal(solution.sample(64, rng=3), solution.sample(64, rng=3))
    rng = np.random.default_rng(0)
    for source in (lambda _: rng, lambda _: None, lambda seed: seed):
        draws = [solution.sample(rng=source(seed))[0] for seed in range(2000)]
        assert np.mean(draws) == pytest.approx(0.5, abs=0.07)
    assert solution.sample(0).shape == (0, 1)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("kind", RATIOS)
def test_a_batch_is_its_lists_solved_alone(kind, count):
    rng = np.random.default_rng(count)
    scores, groups = (rng.random((12_000, 9)) ** 3).round(1), rng.integers(0, count, (12_000, 9))
    batch = fl.solve_batch(scores, groups, kind(0.9), k=6, on_infeasible="closest")
    drawn = batch.sample(rng=0)
    assert (np.take_along_axis(batch.exposure, drawn, 1) > 0).all()
    assert ((batch.violation > 4e-10) == (batch.status == "closest")).all()
    for at in range(0, len(batch), 199):
        alone = fl.solve(scores[at], groups[at], kind(0.9), k=6, on_infeasible="closest")
        assert batch.status[at] == batch[at].status == alone.status
        assert batch.utility[at] == pytest.approx(alone.utility, abs=1e-9)
        np.testing.assert_allclose(batch[at].exposure, batch.exposure[at], atol=1e-12)


def test_the_printed_form_shows_measures_and_the_price():
    assert repr(fl.solve([0.9, 0.5], ["a", "b\x1b[2J"], k=1)) == (
        "Solution: optimal, 1 of 2 candidates, exact path\n"
        "utility 0.7, greedy 0.9, given up 0.2 (22.22%)\n\n"
        "DemographicParity(): exposure per candidate\n"
        "group     candidates  greedy  policy\n"
        "a                  1  1.0000  0.5000\n"
        "b\\x1b[2J           1  0.0000  0.5000\n"
        "ratio 0.0000 -> 1.0000"
    )


def test_labels_stay_text_in_a_notebook():
    page = fl.solve([0.9, 0.5], ["<b>", "c"]).by_group._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


def test_pictures_show_the_result_and_keep_labels_as_text():
    arguments = [0.2, 0.9, 0.5], ["$\\bad$", "a", "$\\bad$"]
    solution, frontier = fl.solve(*arguments, k=1), fl.frontier(*arguments, k=1)
    figure, (left, middle, right) = plt.subplots(1, 3)
    assert fl.plot.matrix(solution, ax=left) is left
    np.testing.assert_allclose(left.images[0].get_array(), [[1 / 3], [2 / 3]])
    assert fl.plot.groups(solution, ax=middle) is middle
    np.testing.assert_allclose([bar.get_height() for bar in middle.patches], [0, 1, 1 / 3, 1 / 3])
    assert fl.plot.frontier(frontier, label="_$\\bad$", ax=right) is right
    np.testing.assert_allclose(right.lines[0].get_ydata(), frontier.ratio)
    figure.canvas.draw()  # mathtext would refuse \bad


@pytest.mark.parametrize("name", fl.plot.__all__)
def test_a_picture_refuses_the_wrong_thing(name):
    with pytest.raises(fl.InputError):
        getattr(fl.plot, name)("result")
