"""Rules beside constraints in frontiers, tables and services. tests/contract has the solvers."""

import io

import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.oracles.rules_reference import (
    feasible_rankings,
    obey,
    random_groups,
    random_rules,
    random_scores,
    random_weights,
)

N, K = 6, 3
LOGARITHMIC = fl.position_weights("logarithmic", K)


class Case:
    """Synthetic lists that can all obey some random rules, and a constraint on their sides."""

    def __init__(self, seed, size):
        rng = np.random.default_rng(seed)
        while not self._draw(rng, size):
            pass
        self.scores, self.options = random_scores(rng, (size, N)), random_weights(rng, K) | {"k": K}
        self.v = self.options.get("position_weights", LOGARITHMIC)
        self.feasible = [
            feasible_rankings(N, self.rules, own, K, scores, self.v)
            for own, scores in zip(self.lists, self.scores, strict=True)
        ]
        kinds = fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact
        self.constraint = kinds[seed % 3](rng.choice([1, 0.8]), on="side")
        if seed % 4 == 0:
            self.constraint = fl.ExposureShare({1: (0.45, 0.6)}, on="side")

    def _draw(self, rng, size):
        self.rules, self.lists, self.feasible = random_rules(rng, K), [], []
        for _ in range(3 * size):
            own = random_groups(rng, N) | {"side": rng.permutation(N) % rng.integers(2, 4)}
            feasible = feasible_rankings(N, self.rules, own, K)
            if feasible is not None and feasible.shape[1] > 1 and len(self.lists) < size:
                self.lists.append(own)
                self.feasible.append(feasible)
        return len(self.lists) == size and any(feasible.shape[1] == K for feasible in self.feasible)

    def assert_feasible(self, at, rankings):
        shown = {tuple(i for i in ranking if i >= 0) for ranking in np.asarray(rankings).tolist()}
        assert shown <= set(map(tuple, self.feasible[at].tolist()))

    def table(self):
        return pd.concat(
            pd.DataFrame(own | {"query": at, "item": range(N), "score": self.scores[at]})
            for at, own in enumerate(self.lists)
        )


def test_a_frontier_starts_at_the_best_feasible_ranking():
    scores, groups = [0.9, 0.8, 0.7, 0.3, 0.2], {"artist": list("aabcd"), "side": [0, 0, 0, 1, 1]}
    rule, goal = fl.AtMost(1, on="artist"), fl.DemographicParity(on="side")
    points = list(fl.frontier(scores, groups, goal, k=2, subject_to=[rule]))
    assert points[0].utility == pytest.approx(0.9 + 0.7 * LOGARITHMIC[1])
    assert points[-1].utility == pytest.approx(fl.solve(scores, groups, [goal, rule], k=2).utility)
    assert all(obey(point.sample(50, rng=0), [rule], groups, 2).all() for point in points)


@pytest.mark.parametrize("seed", range(300, 308))
@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_table_obeys_and_its_propensities_are_true(seed, scope):
    case, copies = Case(seed, 2), 300
    table = case.table()
    table = pd.concat(table.assign(query=table["query"] + 2 * copy) for copy in range(copies))
    both, options = [case.constraint, *case.rules], case.options | {"on_infeasible": "closest"}
    ranked = fl.rerank(
        table, both, query="query", item="item", group="side", scope=scope, rng=0, **options
    )
    ranked = ranked.sort_values(["query", "rank"]).assign(copied=lambda rows: rows["query"] % 2)
    for at, own in ranked.groupby("copied"):
        case.assert_feasible(at, own["item"].to_numpy().reshape(copies, -1))
    seen = ranked.groupby(["copied", "item", "rank"])["propensity"].agg(["mean", "size"])
    np.testing.assert_allclose(seen["size"] / copies, seen["mean"], atol=0.12)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_partitions_obey_as_a_table_in_memory_does(scope):
    case = Case(301, 6)
    table, both = case.table().reset_index(drop=True), [case.constraint, *case.rules]
    options = case.options | {"query": "query", "item": "item", "group": "side", "scope": scope}
    options |= {"on_infeasible": "closest", "rng": 0}
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        apart = fl.rerank(dask.dataframe.from_pandas(table, 3), both, **options).compute()
    apart, whole = (
        t.sort_values(["query", "rank"]) for t in (apart, fl.rerank(table, both, **options))
    )
    assert apart["item"].tolist() == whole["item"].tolist()
    for at, own in apart.groupby("query"):
        case.assert_feasible(at, [own["item"]])


def test_lists_equal_but_for_their_rules_groups_each_obey_their_own():
    scores, side = np.tile([0.9, 0.8, 0.7, 0.3, 0.2], (40, 1)), [0, 0, 0, 1, 1]
    artists = np.tile([[0, 0, 1, 2, 3], [0, 1, 0, 2, 2]], (20, 1))
    both = [fl.DemographicParity(on="side"), fl.AtMost(1, on="artist")]
    batch = fl.solve_batch(scores, {"side": side, "artist": artists}, both, k=3, scope="pooled")
    for shown in batch.sample(20, rng=0).swapaxes(0, 1):
        assert (np.diff(np.sort(np.take_along_axis(artists, shown, 1))) > 0).all()
    assert batch.violation.max() <= 1e-7


@pytest.mark.parametrize("seed", range(400, 412))
def test_a_service_obeys_in_every_request_and_after_a_restart(seed):
    case = Case(seed, 4)
    ranker = fl.OnlineRanker([case.constraint, *case.rules], position_weights=case.v, k=K)
    for _ in range(2):
        for at in np.tile(range(4), 25):
            case.assert_feasible(at, [ranker.rank(case.scores[at], case.lists[at])])
        ranker.save(file := io.BytesIO())
        ranker = fl.OnlineRanker.load(io.BytesIO(file.getvalue()))


def marketplace():
    """Synthetic: 60 lists of 20 songs by 40 artists, of whom the first are liked best."""
    rng = np.random.default_rng(0)
    artists = (40 * rng.random((60, 20)) ** 2).astype(int)
    return rng.random(artists.shape) / (1 + artists / 5), artists


@pytest.mark.parametrize("goal", [fl.ExposureShare(each=(0.01, 1)), fl.Gini()], ids=repr)
def test_a_cap_an_artist_beside_fairness_to_all_artists(goal):
    (scores, artists), rule, options = marketplace(), fl.AtMost(1), {"k": 5, "scope": "pooled"}
    if isinstance(goal, fl.Gini):
        batch = fl.fairest(scores, artists, goal, max_loss=0.1, subject_to=[rule], **options)
        assert batch.gini < fl.fairest(scores, artists, goal, max_loss=0, **options).gini - 0.1
    else:
        batch = fl.solve_batch(scores, artists, [goal, rule], **options)
        totals = np.bincount(artists.ravel(), batch.exposure.ravel())
        assert totals.min() >= 0.01 * totals.sum() * (1 - 1e-7)
    for shown in (*batch.sample(20, rng=0).swapaxes(0, 1), batch.round(on_infeasible="closest")):
        assert (np.diff(np.sort(np.take_along_axis(artists, shown, 1))) > 0).all()


def test_a_printed_result_parts_the_cost_of_rules_from_that_of_fairness():
    groups = {"artist": list("aabc"), "side": [0, 0, 0, 1]}
    both = [fl.AtMost(0, "a", on="artist"), fl.ExposureShare({1: (0.5, 1)}, on="side")]
    printed = str(fl.solve([1.0, 0.9, 0.8, 0.4], groups, both, k=1))
    assert "rules cost 0.2 (20" in printed
    assert "fairness costs 0.2 (25" in printed


@pytest.mark.parametrize("weights", [None, [0.2, 1.0, 0.0, 0.5]])
@pytest.mark.parametrize("digits", [1, 17])
def test_a_batch_under_rules_alone_has_the_simplex_s_answer_for_each_list(weights, digits):
    rng = np.random.default_rng(digits)
    scores = rng.normal(size=(40, 12)).round(digits)
    scores[np.arange(12) > np.arange(40)[:, None]] = -np.inf  # Some lists are short.
    groups = {"a": rng.integers(4, size=scores.shape), "b": rng.integers(3, size=scores.shape)}
    rules = [fl.AtMost(1, on="a"), fl.AtLeast(0, 1, top=2, on="b")]
    options = {"k": 4, "position_weights": weights, "on_infeasible": "closest"}
    batch = fl.solve_batch(scores, groups, rules, **options)
    for at, own in enumerate(scores):
        labels, idle = (
            {on: each[at] for on, each in groups.items()},
            fl.LinearConstraint(0 * own.clip(0), -1),
        )
        one = fl.solve(own, labels, [*rules, idle], **options)  # A goal calls for the simplex.
        assert batch.status[at] == one.status
        assert batch.utility[at] == pytest.approx(one.utility, abs=1e-12)
        assert batch[at].exposure == pytest.approx(one.exposure, abs=1e-12)
