"""Where scores tie, neither a position nor a label is favoured in list after list."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fairlp as fl
from tests.oracles.rules_reference import feasible_rankings, obey, random_groups, random_rules

STARS = np.random.default_rng(0).integers(1, 6, (600, 60)) * 1.0  # synthetic, and all alike
GROUPS = {"artist": np.arange(60) // 4, "side": np.arange(60) % 2}
CAP = fl.AtMost(2, on="artist")


def thirds(exposure):
    """Each third of the items' part of the exposure, over an even part."""
    totals = np.asarray(exposure.sum(axis=0)).reshape(3, -1).sum(axis=1)
    return totals / totals.mean()


@pytest.mark.parametrize("scope", ["query", "pooled"])
@pytest.mark.parametrize("beside", [[], [fl.DemographicParity(on="side")]], ids=len)
def test_a_cap_shares_ties_as_no_rule_would(beside, scope):
    capped, free = (
        fl.solve_batch(STARS, GROUPS, [*rules, *beside], k=6, scope=scope) for rules in ([CAP], [])
    )
    np.testing.assert_allclose(thirds(capped.exposure), thirds(free.exposure), atol=0.02)
    shown = GROUPS["artist"][capped.sample(5, rng=0)]
    assert (shown[..., None] == np.arange(15)).sum(axis=-2).max() == 2


@pytest.mark.parametrize("rule", [fl.AtMost(1, "women"), fl.AtMost(1), fl.AtLeast(1, "men")])
def test_equals_that_a_rule_tells_apart_share_equally(rule):
    solution = fl.solve([1, 1, 1, 1], ["men", "men", "women", "women"], rule, k=2)
    np.testing.assert_allclose(solution.matrix, 0.25)


def test_the_cap_on_items_left_out_does_not_follow_their_order():
    scores, side = np.array([1, 1, 1, 1, 0.1]), np.array([None, None, "a", "a", "b"])
    artist, parity = np.array([0, 0, 1, 1, 2]), fl.DemographicParity(on="side", missing="ignore")
    for order in ([0, 1, 2, 3, 4], [2, 3, 0, 1, 4]):
        groups = {"side": side[order], "artist": artist[order]}
        solution = fl.solve(scores[order], groups, [parity, fl.AtMost(1, on="artist")], k=2)
        assert solution.utility == pytest.approx((1 + 1 / np.log2(3)) * (1 - 0.9 / 6))


@pytest.mark.parametrize("seed", range(40))
def test_every_turn_is_feasible_and_as_good(seed):
    rng = np.random.default_rng(seed)
    feasible, weights = None, fl.position_weights("logarithmic", 4)
    while feasible is None or feasible.shape[1] < 2:
        groups, rules = random_groups(rng, 7), random_rules(rng, 4)
        feasible = feasible_rankings(7, rules, groups, 4)
    scores = rng.choice([0.0, -0.0, 1.0], 7)
    feasible = feasible_rankings(7, rules, groups, 4, scores, weights)
    solution = fl.solve(scores, groups, rules, k=4)
    utilities = scores[feasible] @ weights[: feasible.shape[1]]
    best = set(map(tuple, feasible[utilities > utilities.max() - 1e-12].tolist()))
    assert set(map(tuple, solution.decompose()[1].tolist())) <= best
    assert set(np.flatnonzero(solution.exposure)) == set().union(*best)
    assert solution.problem.greedy(weights) @ scores == pytest.approx(utilities.max())


ONE_A_LINE = [fl.AtMost(1, on="row"), fl.AtMost(1, on="column")]


def grid(rows, columns, seed=None):
    cells = np.arange(rows * columns)
    cells = cells if seed is None else np.random.default_rng(seed).permutation(cells)
    return {"row": cells // columns, "column": cells % columns}


@pytest.mark.parametrize("seed", [None, *range(5)])
def test_equal_scores_in_a_grid_are_shown_equally_often(seed):
    solution = fl.solve(np.ones(16), grid(4, 4, seed), ONE_A_LINE, k=3)
    np.testing.assert_allclose(solution.matrix.sum(axis=1), 3 / 16)


@pytest.mark.parametrize(
    ("rows", "columns", "k"), [(4, 4, 3), (4, 4, 4), (2, 2, 2), (3, 5, 3), (3, 4, 5), (7, 7, 7)]
)
def test_every_candidate_of_a_grid_gets_a_turn_on_every_path(rows, columns, k):
    n, groups = rows * columns, grid(rows, columns, seed=k)
    scores, groups["side"] = np.ones((2, n)), groups["row"] % 2
    for beside in [], [fl.DemographicParity(0.5, on="side")]:
        for scope in ("query", "pooled"):
            batch = fl.solve_batch(scores, groups, [*ONE_A_LINE, *beside], k=k, scope=scope)
            assert (batch.exposure > 0).all()
            shown = batch.sample(50, rng=0).reshape(-1, k)[:, : min(rows, k)]
            assert obey(shown, ONE_A_LINE, groups, k).all()
    if n <= 16:
        ranker = fl.OnlineRanker(ONE_A_LINE, k=k, rng=0)
        assert len({i for _ in range(60) for i in ranker.rank(scores[0], groups).tolist()}) == n
        table = pd.DataFrame(groups | {"score": 1.0}).loc[np.tile(range(n), 100)]
        table["query"] = np.repeat(range(100), n)
        ranked = fl.rerank(table, ONE_A_LINE, query="query", group="row", k=k, rng=0)
        assert ranked.index.nunique() == n


@pytest.mark.parametrize("seed", range(30))
def test_a_tied_candidate_is_shown_if_any_best_ranking_shows_it(seed):
    rng, weights = np.random.default_rng(seed), fl.position_weights("logarithmic", 3)
    groups, scores = random_groups(rng, 10), rng.choice([1.0, 1.0, 2.0], 10)
    rules = [fl.AtMost(1, on=on, missing="ignore") for on in ("artist", "genre", "tags")]
    rules = rules[: 1 + seed % 3]
    feasible = feasible_rankings(10, rules, groups, 3, scores, weights)
    utilities = scores[feasible] @ weights[: feasible.shape[1]]
    shown = np.flatnonzero(fl.solve(scores, groups, rules, k=3).exposure)
    assert shown.tolist() == np.unique(feasible[utilities > utilities.max() - 1e-12]).tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"exposure_weights": "reciprocal"}, {"attention": fl.Cascade(0.9, 0.1)}],
    ids=["plain", "separate", "cascade"],
)
def test_a_floor_that_costs_utility_leaves_the_other_groups_even(options):
    artist = np.append(GROUPS["artist"], 15)
    scores = np.column_stack([STARS, np.zeros(len(STARS))])
    floors = fl.ExposureShare(each=(0.01, 1))
    batch = fl.solve_batch(scores, artist, floors, k=6, scope="pooled", **options)
    np.testing.assert_allclose(thirds(batch.exposure[:, :60]), 1, atol=0.12)


def test_floors_for_many_artists_beside_a_cap_favour_no_ids():
    rng = np.random.default_rng(0)
    ids = np.sort(rng.random((600, 1200)).argsort()[:, :60])
    clicks = sparse.csr_array((np.ones(ids.size), ids.ravel(), np.arange(601) * 60))
    promises = [fl.ExposureShare(each=(2e-4, 1)), fl.AtMost(2)]
    batch = fl.solve_batch(clicks, np.arange(1200) // 4, promises, k=6, scope="pooled")
    np.testing.assert_allclose(thirds(batch.exposure), 1, atol=0.12)
