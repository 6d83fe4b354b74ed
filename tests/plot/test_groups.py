"""Pictures of many groups, and of audits."""

import numpy as np
import pandas as pd
import pytest

import fairlp as fl


@pytest.fixture(scope="module")
def audits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(400) // 10, "item": np.arange(400) % 10})
    table = table.assign(score=rng.random(400) / (1 + table["item"]), group=table["item"] % 4)
    names = {"query": "user", "item": "item"}
    return [
        fl.audit(table, fl.rerank(table, fl.DemographicParity(ratio), k=2, rng=0, **names), **names)
        for ratio in (1e-9, 1)
    ]


def gini_of(curve):
    x, y = curve.get_xydata().T / 100
    return 1 - 2 * np.trapezoid(y, x)


def names(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_thousands_of_groups_are_drawn_as_curves():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 3000, (1000, 20))
    scores = rng.random(groups.shape) / (1 + groups) ** 0.2
    batch = fl.fairest(scores, groups, fl.Gini(), k=5, max_loss=0.02, scope="pooled")
    greedy, policy, _ = fl.plot.lorenz(batch).lines
    assert gini_of(greedy) == pytest.approx(batch.greedy_gini, abs=1e-4)
    assert gini_of(policy) == pytest.approx(batch.gini, abs=1e-4)
    drawn = fl.plot.groups(batch).lines[1].get_ydata()
    assert len(drawn) <= 1000
    assert drawn[[0, -1]] == pytest.approx([batch.totals().min(), batch.totals().max()])


@pytest.mark.parametrize(("goal", "measure"), [(fl.Gini(), "gini"), (fl.NashWelfare(), "welfare")])
def test_a_frontier_draws_what_it_optimised(goal, measure):
    scores = np.random.default_rng(0).random((10, 4)) * [1, 0.8, 0.5, 0.2]
    frontier = fl.frontier(scores, range(4), goal, k=1, scope="pooled", points=3)
    [curve] = fl.plot.frontier(frontier).lines
    assert curve.get_ydata().tolist() == getattr(frontier, measure).tolist()


def test_lorenz_curves_of_audits(audits):
    drawn = fl.plot.lorenz(*audits).lines[:2]
    assert list(map(gini_of, drawn)) == pytest.approx([audit.gini for audit in audits])
    ax = fl.plot.lorenz({"_$\\bad$": audits[0]})
    assert names(ax.legend(loc="best")) == [rf" _\$\bad\$, Gini {audits[0].gini:.3f}"]
    ax.figure.canvas.draw()


def test_a_change_is_drawn_from_before_to_after(audits):
    before, after = audits
    change = after.compare(before)
    ax = fl.plot.change(change)
    rows = [label.get_text().partition(" ÷")[0] for label in ax.get_yticklabels()]
    old, new = (dict(zip(rows, line.get_xdata(), strict=True)) for line in ax.lines)
    assert (old["gini"], new["gini"]) == (before.gini, after.gini)
    assert (old["utility"], new["utility"]) == pytest.approx((1, after.utility / before.utility))
    at = change["figure"].index("gini")
    interval = ax.collections[1].get_segments()[rows.index("gini")][:, 0] - before.gini
    assert interval == pytest.approx([change["low"][at], change["high"][at]])


def test_a_matrix_names_items_as_the_caller_does():
    solution = fl.solve(
        [-np.inf, 0.9, 0.5], [[], ["a", "b"], ["b"]], fl.DemographicParity(0.1), k=2
    )
    ticks = fl.plot.matrix(solution).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["1 (a, b)", "2 (b)"]
