"""A user's own constraint needs no other edit to work everywhere."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import fairlp as fl

V = fl.position_weights("logarithmic", 3)


@dataclass(frozen=True)
class ClickFloor(fl.GroupConstraint):
    floor: float

    gain, merit, measure_name = "score", "count", "clicks per candidate"

    def goal(self, measures):
        return fl.Goal(self, measures, lower=self.floor)


class EqualTotals(fl.RatioConstraint):
    merit, measure_name = "fixed", "exposure a list"


def synthetic(size):
    groups = np.tile([0, 0, 0, 0, 1, 1, 2, 2], (size, 1))
    return np.random.default_rng(0).uniform(0.6, 1, groups.shape) * 0.6**groups, groups


def as_rows(constraint, scores, groups):
    """The same constraint on one list, in fairlp's own terms."""
    masks = np.array([groups == g for g in range(3)]) * 1.0
    if isinstance(constraint, ClickFloor):
        return fl.LinearConstraint(masks * scores / masks.sum(1, keepdims=True), constraint.floor)
    return fl.LinearConstraint(masks[1:] - masks[0], 0, 0)


def shortfall(constraint, exposure, scores, groups):
    if isinstance(constraint, ClickFloor):
        return 1 - min((exposure * scores)[groups == g].mean() for g in range(3)) / constraint.floor
    totals = [exposure[groups == g].sum() for g in range(3)]
    return 1 - min(totals) / max(totals)


each_constraint = pytest.mark.parametrize("constraint", [ClickFloor(0.08), EqualTotals()], ids=repr)


@each_constraint
def test_one_list_on_every_path_and_in_both_scopes(constraint):
    (scores,), (groups,) = synthetic(1)
    expected = fl.solve(scores, None, as_rows(constraint, scores, groups), k=3)
    assert expected.utility < 0.95 * expected.greedy_utility
    results = [fl.solve(scores, groups, constraint, k=3, method=m) for m in ("exact", "primal")]
    for scope in ("query", "pooled"):
        results.append(fl.solve_batch([scores] * 2, groups, constraint, k=3, scope=scope)[0])
    for result in results:
        assert result.utility == pytest.approx(expected.utility, rel=2e-6)
        assert constraint.measure_name in repr(result)
    assert fl.solve(scores, groups, constraint, k=3, method="dual").violation < 1e-9


@each_constraint
@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_table(constraint, scope):
    scores, groups = synthetic(3000)
    table = pd.DataFrame({"score": scores.ravel(), "group": groups.ravel()})
    ranked = fl.rerank(
        table.assign(user=table.index // 8), constraint, k=3, query="user", scope=scope, rng=0
    )
    exposure = np.bincount(ranked.index, V[ranked["rank"] - 1], scores.size).reshape(-1, 8)
    assert abs(shortfall(constraint, exposure, scores, groups)) < 0.05


@each_constraint
def test_a_stream_across_a_restart(constraint):
    scores, groups = synthetic(2000)
    ranker, exposure = fl.OnlineRanker(constraint, k=3, rng=0), np.zeros(scores.shape)
    for at in range(2000):
        exposure[at, ranker.rank(scores[at], groups[at])] = V
        if at == 1000:
            ranker.save(file := io.BytesIO())
            ranker = fl.OnlineRanker.load(io.BytesIO(file.getvalue()))
    assert abs(shortfall(constraint, exposure, scores, groups)) < 0.02


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        (lambda self, measures: (0.1, 1), "must return a Goal"),
        (lambda self, measures: fl.Goal(self, measures, lower=[0.1] * 3), "one for each label"),
        (lambda self, measures: fl.Goal(self, measures, lower=np.nan), "no lower above"),
    ],
)
def test_a_faulty_constraint_is_named(goal, message):
    with pytest.raises(fl.InputError, match=message):
        fl.solve([0.9, 0.5], ["a", "b"], type("Faulty", (fl.GroupConstraint,), {"goal": goal})())
