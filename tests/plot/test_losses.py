"""The picture of who pays."""

import numpy as np
import pytest

import fairlp as fl

SCORES = np.random.default_rng(0).random((40, 4)) * [1, 0.9, 0.6, 0.5]
GROUPS = list("aabb")


def height(curve, x):
    """Of a curve of steps, each of which starts at its point."""
    assert curve.get_drawstyle() == "steps-post"
    return curve.get_ydata()[np.searchsorted(curve.get_xdata(), x) - 1]


def test_each_curve_is_the_part_of_the_lists_that_lose_more():
    batches = {"_$\\bad$": fl.solve_batch(SCORES, GROUPS, k=1), "ears": fl.ears(SCORES, k=3)}
    ax = fl.plot.losses(batches)
    for curve, batch in zip(ax.lines, batches.values(), strict=True):
        worst = batch.loss.max()
        for x in np.linspace(0.01, 0.99, 9) * worst:
            assert height(curve, 100 * x) == pytest.approx(100 * np.mean(batch.loss > x))
        assert curve.get_xydata()[-1] == pytest.approx([100 * worst, 0])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"_\$\bad\$", "ears"]
    ax.figure.canvas.draw()


def test_lists_count_by_their_traffic():
    traffic = np.arange(40) % 3
    batch = fl.solve_batch(SCORES, GROUPS, k=1, scope="pooled", traffic=traffic)
    [curve], loss = fl.plot.losses(batch).lines, batch.loss.repeat(traffic)
    for x in np.linspace(0.01, 0.99, 9) * loss.max():
        assert height(curve, 100 * x) == pytest.approx(100 * np.mean(loss > x))


@pytest.mark.parametrize("wrong", [{}, [0.1, 0.2], {"one": fl.ears([0.3, 0.2])}])
def test_only_batches_have_a_distribution(wrong):
    with pytest.raises(fl.InputError, match="needs the result of solve_batch"):
        fl.plot.losses(wrong)
