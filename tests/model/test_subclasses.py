"""A user's subclass is honoured with a true proof or refused, whichever way it is solved."""

import pickle
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.optimize import linprog

import fairlp as fl
from tests.oracles.enumeration import all_rankings, exposures

SCORES = np.array([[0.9, 0.8, 0.7, 0.3, 0.2], [0.6, 0.9, 0.5, 0.1, 0.4]])
GROUPS = np.array([0, 0, 1, 2, 2])
TABLE = pd.DataFrame({"q": np.repeat([0, 1], 5), "score": SCORES.ravel(), "group": [*GROUPS] * 2})
V = fl.position_weights("logarithmic", 2)

PATHS = {
    "solve": lambda c: fl.solve(SCORES[0], GROUPS, c, k=2),
    "primal": lambda c: fl.solve(SCORES[0], GROUPS, c, k=2, method="primal"),
    "query": lambda c: fl.solve_batch(SCORES, GROUPS, c, k=2),
    "pooled": lambda c: fl.solve_batch(SCORES, GROUPS, c, k=2, scope="pooled"),
    "fairest": lambda c: fl.fairest(SCORES, GROUPS, c, k=2, max_loss=0.1, scope="pooled"),
    "subject_to": lambda c: fl.frontier(SCORES[0], GROUPS, k=2, subject_to=c),
    "rerank": lambda c: fl.rerank(TABLE, c, query="q", k=2),
    "online": lambda c: fl.OnlineRanker(c, k=2).rank(SCORES[0], GROUPS),
    "dual": lambda c: fl.DualRanker(c, k=2).rank(SCORES[0], GROUPS),
}


def subclass(base, **changes):
    return type("Mine", (base,), changes)


def method(self, *arguments):
    raise AssertionError("an override that is refused must not be called")


@pytest.mark.parametrize(
    ("base", "arguments", "name", "value"),
    [
        (fl.AtMost, [1], "bounds", method),
        (fl.AtMost, [1], "goals", method),
        (fl.AtLeast, [1, 0], "lapses", True),
        (fl.Pin, [0, 1], "target", method),
        (fl.FairPrefixes, [0, 0.5], "minimums", method),
        (fl.NashWelfare, [], "gain", "score"),
        (fl.Gini, [], "merit", "count"),
        (fl.Gini, [], "goal", method),
        (fl.IndividualFairness, [], "goals", method),
        (fl.ExposureShare, [{0: (0, 1)}], "gain", "score"),
        (fl.ExposureShare, [{0: (0, 1)}], "merit", "fixed"),
        (fl.DemographicParity, [], "goals", method),
        (fl.DemographicParity, [], "cap", method),
        (fl.DisparateImpact, [], "open", False),
        (fl.RatioConstraint, [], "named", (0, 1)),
        (fl.GroupConstraint, [], "positional", True),
        (fl.LinearConstraint, [np.ones(5)], "goals", method),
        (fl.MultiSession, [fl.Ledger({0: 1, 1: 1, 2: 1})], "gain", "count"),
        (fl.SourceParity, [fl.Ledger({0: 1}), "viewer", 0.1], "cap", method),
    ],
)
def test_a_change_that_solvers_cannot_honour_is_refused(base, arguments, name, value):
    mine = subclass(base, **{name: value})(*arguments)
    for path in PATHS.values():
        with pytest.raises(fl.InputError, match=f"Mine has its own `{name}`.* {base.__name__}"):
            path(mine)


def test_a_field_is_refused_as_an_attribute_of_the_class_is():
    @dataclass(frozen=True, kw_only=True)
    class Clicks(fl.NashWelfare):
        gain: str

    with pytest.raises(fl.InputError, match="Clicks has its own `gain`"):
        PATHS["fairest"](Clicks(gain="score"))


@pytest.mark.parametrize("base", [fl.Constraint, fl.Rule])
def test_the_bare_bases_are_refused(base):
    with pytest.raises(fl.InputError, match=f"may not subclass {base.__name__}"):
        PATHS["solve"](subclass(base, goal=method)())


def test_a_rule_must_be_hashable():
    @dataclass(frozen=True)
    class Noted(fl.AtMost):
        notes: np.ndarray = field(default_factory=lambda: np.ones(2))

    with pytest.raises(fl.InputError, match="hashable"):
        PATHS["solve"](Noted(1))


@pytest.mark.parametrize(
    "goal",
    [
        lambda self, measures: fl.Goal(self, measures, 0.1),
        lambda self, measures: fl.Goal(self, measures, 0, 1),
        lambda self, measures: fl.Goal(self, measures, ratio=0.8),
        lambda self, measures: fl.Goal(self, measures._replace(sizes=2.0), lower=0.1),
        lambda self, measures: fl.NashWelfare().goal(measures),
    ],
)
def test_a_goal_that_is_no_bound_on_its_measures_is_refused(goal):
    for path in PATHS.values():
        with pytest.raises(fl.InputError, match=r"Mine\.goal must return"):
            path(subclass(fl.GroupConstraint, goal=goal)())


def test_a_ratio_is_checked_even_if_the_subclass_skips_that():
    unchecked = subclass(fl.DemographicParity, __post_init__=lambda self: None)
    for path in PATHS.values():
        with pytest.raises(fl.InputError, match="ratio"):
            path(unchecked(1.5))


def test_the_matrix_methods_refuse_groups_that_are_not_the_labels():
    mine = subclass(fl.RatioConstraint, measures=lambda *a: fl.RatioConstraint.measures(*a))()
    assert PATHS["solve"](mine).ratio == pytest.approx(1)
    for path in ("primal", "dual"):
        with pytest.raises(fl.InputError, match="its own `measures`"):
            PATHS[path](mine)


def test_a_subclass_that_only_fixes_options_is_honoured():
    @dataclass(frozen=True)
    class OneEach(fl.AtMost):
        count: int = 1

    assert PATHS["solve"](OneEach()).sample().tolist() == [0, 2]
    assert PATHS["online"](OneEach()).tolist() == [0, 2]
    renamed = subclass(fl.Gini, measure_name="plays", gain="count")()
    assert PATHS["fairest"](renamed).gini == PATHS["fairest"](fl.Gini()).gini


def test_a_goal_may_come_from_a_built_in_constraint():
    parity = fl.DemographicParity(0.8)
    found = PATHS["solve"](subclass(fl.GroupConstraint, goal=lambda _, m: parity.goal(m))())
    assert found.duals == PATHS["solve"](parity).duals


def best_utility(scores, gain, merit, floor):
    """By the LP over all rankings: each measure is at least `floor`, or else 0.9 of any other."""
    seen = block_diag(*(exposures(all_rankings(5, 2), u, V) for u in scores))
    u, size = scores.ravel(), len(scores)
    inside = np.tile(GROUPS, size) == np.arange(3)[:, None]
    merits = {"count": inside.sum(1), "score": inside @ u, "total": size * V.sum(), "fixed": size}
    rows = seen @ (inside * (u if gain == "score" else 1)).T / merits[merit]
    upper = -rows.T if floor else np.array([0.9 * a - b for a, b in permutations(rows.T, 2)])
    one_each = np.kron(np.eye(size), np.ones(20))
    return -linprog(-seen @ u, upper, np.full(len(upper), -floor), one_each, np.ones(size)).fun


@pytest.mark.parametrize("gain", ["count", "score"])
@pytest.mark.parametrize("merit", ["count", "score", "total", "fixed"])
@pytest.mark.parametrize("floor", [0, 0.06])
def test_every_gain_and_merit_gets_the_optimum(gain, merit, floor):
    mine = subclass(fl.RatioConstraint, gain=gain, merit=merit)(0.9)
    if floor:
        bound = {"goal": lambda self, measures: fl.Goal(self, measures, lower=floor)}
        mine = subclass(fl.GroupConstraint, gain=gain, merit=merit, **bound)()
    each = [best_utility(u[None], gain, merit, floor) for u in SCORES]
    assert PATHS["solve"](mine).utility == pytest.approx(each[0])
    assert PATHS["primal"](mine).utility == pytest.approx(each[0])
    assert PATHS["query"](mine).utility == pytest.approx(each)
    pooled = best_utility(SCORES, gain, merit, floor)
    assert PATHS["pooled"](mine).utility.sum() == pytest.approx(pooled, rel=2e-6)
    ranker = fl.OnlineRanker(mine, k=2, rng=0)
    for u in np.tile(SCORES, (500, 1)):
        ranker.rank(u, GROUPS)
    assert 2 * ranker.audit().utility == pytest.approx(pooled, rel=0.02)


@dataclass(frozen=True)
class Floors(fl.GroupConstraint):
    floors: np.ndarray

    def goal(self, measures):
        return fl.Goal(self, measures, lower=self.floors[list(measures.labels)])


@pytest.mark.parametrize("path", ["solve", "primal", "query", "pooled"])
def test_two_constraints_with_an_array_field_each_have_their_duals(path):
    both = [Floors(np.array([0, 0.5, 0])), Floors(np.array([0, 0, 0.1]))]
    found = PATHS[path](both)
    found = found[0] if path == "query" else found
    lifted = [[g for g, price in own.items() if price < -1e-6] for own in found.duals.multipliers]
    assert lifted == [[1], [2]]
    assert len(found.by_group["group"]) == 6
    assert repr(found).count("Floors(") == 2
    assert pickle.loads(pickle.dumps(PATHS["pooled"](both))).duals.multipliers[1][2] < 0


def test_two_constraints_with_an_array_field_serve_and_merge():
    both = [Floors(np.array([0, 0.5, 0])), Floors(np.array([0, 0, 0.1]))]
    assert [len(PATHS[path](both)) for path in ("rerank", "dual", "subject_to")] == [4, 2, 21]
    first, second = (fl.OnlineRanker(both, k=2) for _ in range(2))
    for ranker in (first, second):
        ranker.rank(SCORES[0], GROUPS)
    assert first.merge(second).audit().requests == 2
