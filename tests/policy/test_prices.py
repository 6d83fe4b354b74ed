"""The prices in a pooled result's `by_group`, and the units of its `duals`."""

import pickle

import numpy as np
import pytest

import fairlp as fl
from tests.contract.backends import watching
from tests.oracles.prices import K, Oracle, V, market

DATA = market(600)
N = len(DATA.scores)
TRAFFIC, CASCADE = {"traffic": DATA.traffic}, {"attention": fl.Cascade(0.9, 0.8)}
PARITY, GINI = fl.DemographicParity(on="era"), fl.Gini(on="seller")
SOME = {"on": "some", "missing": "ignore"}
SELLERS = fl.DemographicParity(0.8, on="seller")
TOP = fl.ExposureShare({0: (0.15, 1)}, on="seller")  # Its items have no label in "some".
COLOURS, MERIT = fl.AtMost(1, on="colour"), {g: g % 3 for g in range(12)}


def quota(floor, **options):
    return fl.Quota({2: (floor, None)}, on="era", **options)


# With a `max_loss`, the last constraint is the objective.
CONDITIONS = {
    "parity": ([PARITY], {}),
    "treatment": ([fl.DisparateTreatment(0.99, on="seller")], {}),
    "impact": ([fl.DisparateImpact(on="era")], TRAFFIC),
    "shares": ([fl.ExposureShare({0: (None, 0.36), 2: (0.3, None)}, on="era")], TRAFFIC),
    "shares in a cascade": (
        [fl.ExposureShare({0: (0.1, 0.36), 2: (0.3, 0.5)}, on="era"), SELLERS],
        CASCADE,
    ),
    "an idle share in a cascade": ([fl.ExposureShare({2: (0, None)}, on="era"), SELLERS], CASCADE),
    "exposure": ([fl.Quota(each=(0.16 * N, None), on="seller")], {}),
    "exposure by value": ([quota(0.8, value="margin", per=1)], {}),
    "impressions": ([quota(0.9, unit="impressions", per=1), SELLERS], TRAFFIC),
    "impressions by value": ([quota(1.2 * N, unit="impressions", value="margin")], {}),
    "clicks by value": ([quota(20, unit="clicks", value="margin", per=100)], TRAFFIC),
    "membership": ([fl.DemographicParity(on="mix")], {}),
    "missing": ([fl.DemographicParity(**SOME), TOP], {}),
    "missing in a cascade": ([fl.DisparateImpact(**SOME), TOP], CASCADE),
    "rules": ([COLOURS, PARITY], {}),
    "separate weights": ([PARITY], {"exposure_weights": [1, 0.3, 0.2]}),
    "viewers": ([fl.UtilityFloor(0.975, on="viewer"), PARITY], TRAFFIC),
    "closest share": ([fl.ExposureShare({2: (0.9, None)}, on="era")], {}),
    "closest ratio": ([fl.ExposureShare({0: (0.5, None)}, on="era"), PARITY], {}),
    "ratio": ([fl.DisparateImpact(on="era")], {"max_loss": 0.01}),
    "ratio, loose": ([PARITY], {"max_loss": 0.5}),
    "ratio, no budget": ([PARITY], {"max_loss": 0}),
    "ratio, subject to": ([quota(0.5, per=1), SELLERS], {"max_loss": 0.008}),
}
OBJECTIVES = {
    "gini": ([GINI], {"max_loss": 0.01} | TRAFFIC),
    "gini, loose": ([GINI], {"max_loss": 0.5}),
    "gini, no budget": ([GINI], {"max_loss": 0}),
    "gini, missing": ([TOP, fl.Gini(**SOME)], {"max_loss": 0.015}),
    "gini, rules": ([COLOURS, GINI], {"max_loss": 0.01}),
    "gini, subject to": ([fl.DemographicParity(0.7, on="era"), GINI], {"max_loss": 0.015}),
    "gini, viewers": ([fl.UtilityFloor(0.99, on="viewer"), GINI], {"max_loss": 0.5}),
    "closest gini": ([PARITY, GINI], {"max_loss": 0.001}),
    "nash": ([fl.NashWelfare(on="seller")], {"max_loss": 0.01}),
    "nash, loose": ([fl.NashWelfare(on="seller")], {"max_loss": 0.5}),
    "nash, merit": ([fl.NashWelfare(on="seller", merit=MERIT, offset=0)], {"max_loss": 0.02}),
    "nash, impressions": ([fl.NashWelfare(on="seller", unit="impressions")], {"max_loss": 0.005}),
    "nash, clicks": ([fl.NashWelfare(on="mix", unit="clicks", offset=0)], {"max_loss": 0.01}),
    "nash, clicks, loose": ([fl.NashWelfare(on="seller", unit="clicks")], {"max_loss": 0.5}),
    "nash, clicks, no cap": ([fl.NashWelfare(unit="clicks", **SOME)], {"max_loss": 0.01}),
}
CASES = [(name, method) for name in CONDITIONS for method in ("column_generation", "pdhg")]
CASES += [(name, "pdhg") for name in OBJECTIVES]


def solve(constraints, options, data=DATA):
    given = {"k": K, "scope": "pooled", "viewers": {"viewer": data.viewers}} | options
    arrays = data.scores, data.groups()
    if "max_loss" not in options:
        batch = fl.solve_batch(*arrays, constraints, on_infeasible="closest", **given)
    else:
        *held, aim = constraints
        batch = fl.fairest(*arrays, aim, subject_to=held, on_infeasible="closest", **given)
    return Oracle(data, batch, constraints, options)


@pytest.mark.parametrize(("name", "method"), CASES)
def test_the_policy_is_the_best_at_its_prices_and_at_its_duals(name, method):
    with watching(method):
        oracle = solve(*(CONDITIONS | OBJECTIVES)[name])
    assert oracle.batch.status[0].startswith("closest") == name.startswith("closest")
    prices = np.array(oracle.batch.by_group["price"])
    assert np.isfinite(prices).all()
    assert not np.signbit(prices[prices == 0]).any()
    assert ("outside_price" in oracle.batch.by_group) == ("missing" in name)
    assert min(oracle.batch.by_group.get("outside_price", [-1])) < -1e-3
    assert abs(oracle.regret(oracle.at_prices)) < 1e-5
    assert abs(oracle.regret(oracle.at_duals)) < 1e-5

    # Prices that tied every ranking would pass so far. These must bring the policy back.
    ranked, loss = oracle.sorted(), oracle.loss(oracle.policy)
    assert loss > 5e-4 or "no budget" in name
    assert oracle.loss(ranked) == pytest.approx(loss, rel=0.03, abs=3e-4)
    for _, constraint, rows in oracle.rows():
        theirs, ours = (oracle.measures(constraint, rows, one) for one in (ranked, oracle.policy))
        np.testing.assert_allclose(ours, rows["policy"], rtol=1e-8)
        np.testing.assert_allclose(theirs, ours, rtol=0.04)


@pytest.mark.parametrize(
    ("aim", "max_loss"),
    [(GINI, 0.01), (GINI, 0.5), (fl.NashWelfare(on="seller"), 0.01), (SELLERS, 0.5)],
)
def test_sorting_by_the_prices_of_many_groups_keeps_the_loss_and_the_totals(aim, max_loss):
    scores, attributes, *_ = market(3000, sellers=300)
    sellers = attributes["seller"]
    batch = fl.fairest(scores, {"seller": sellers}, aim, k=K, max_loss=max_loss, scope="pooled")
    keys, exposure = scores + np.array(batch.by_group["price"])[sellers], np.zeros(scores.shape)
    np.put_along_axis(exposure, np.argsort(-keys)[:, :K], V, axis=1)
    greedy = batch.greedy_utility.sum()
    assert (keys * (exposure - batch.exposure)).sum() < 2e-4 * greedy
    assert greedy - (scores * exposure).sum() == pytest.approx(greedy - batch.utility.sum(), 0.03)
    totals = np.bincount(sellers.ravel(), exposure.ravel())
    assert abs(totals - batch.totals()).sum() < 0.03 * totals.sum()


@pytest.mark.parametrize("seed", range(6))
def test_goals_that_fix_the_utility_beyond_the_budget_leave_prices_in_units_of_score(seed):
    """The budget then has no price, and dividing by it once gave prices of 100,000."""
    data = market(1, sellers=4, seed=seed)
    aim = fl.NashWelfare(unit="impressions", offset=0, **SOME)
    oracle = solve([fl.DemographicParity(0.8, on="era"), aim], {"max_loss": 0}, data)
    assert abs(oracle.regret(oracle.at_prices)) < 1e-5
    assert np.abs(oracle.batch.by_group["price"]).max() < 10


def test_under_a_floor_on_each_list_the_prices_rank_the_lists_that_it_does_not_bind():
    oracle = solve([fl.UtilityFloor(0.95), GINI], {"max_loss": 0.01})
    lost = oracle.at_prices(oracle.every).max(1) - oracle.at_prices(oracle.policy)[:, 0]
    free = oracle.batch.loss < 0.05 - 1e-6
    assert lost[free].sum() < 1e-5 * oracle.greedy.sum() < lost[~free].sum()


def test_a_positive_price_lifts_and_a_positive_multiplier_holds_back():
    batch = solve([fl.UtilityFloor(0.98, on="viewer"), quota(0.7, per=1)], {}).batch
    assert np.sign(batch.by_group["price"]).tolist() == [0, 1, 1]
    assert [np.sign(x) for own in batch.duals.multipliers for x in own.values()] == [0, -1, -1]


def test_a_group_without_merit_is_outside():
    data = DATA._replace(scores=DATA.scores * (DATA.attributes["era"] != 1))
    oracle = solve([fl.DisparateTreatment(on="era")], {}, data)
    assert oracle.batch.by_group["price"][1] == 0
    assert len(set(oracle.batch.by_group["outside_price"])) == 1
    assert abs(oracle.regret(oracle.at_prices)) < 1e-5


def test_the_cap_has_a_price_on_the_rows_of_its_own_constraint():
    constraints = [fl.DemographicParity(on="a", missing="ignore"), fl.Quota(on="b", each=(0, 9))]
    groups = {"a": ["x", "y", None], "b": [0, 0, 0]}
    table = fl.solve_batch([[0.9, 0.1, 0.8]], groups, constraints, k=1, scope="pooled").by_group
    assert table["price"] == pytest.approx([-0.4, 0.4, 0], abs=1e-5)
    assert max(table["outside_price"][:2]) <= -0.3 + 1e-5
    assert table["outside_price"][2] == 0


def test_the_price_of_a_linear_constraint_is_multiplied_by_its_coefficients():
    rows = fl.LinearConstraint([[2, 0, 0], [0, 1, 0]], upper=[1, 0.25])
    batch = fl.solve_batch([[0.9, 0.5, 0.1]], None, rows, k=1, scope="pooled")
    assert batch.by_group["price"] == pytest.approx([-0.4, -0.4], abs=1e-5)


def test_a_constraint_that_is_passed_twice_is_priced_once():
    once, twice = (solve([PARITY] * count, {}).batch.by_group["price"] for count in (1, 2))
    assert twice == pytest.approx([*once, 0, 0, 0], abs=1e-3)


def test_every_pooled_result_has_prices_and_prints_none():
    scores, eras = DATA.scores[:50], DATA.attributes["era"][:50]
    batch = fl.solve_batch(scores, eras, k=K, scope="pooled")
    prices = batch.by_group["price"]
    assert batch[0].by_group["price"] == batch[-1].by_group["price"] == prices
    assert pickle.loads(pickle.dumps(batch[1])).by_group["price"] == prices
    points = fl.frontier(scores, eras, fl.Gini(), k=K, points=3, scope="pooled")
    ones = [
        fl.fairest([1.0, 0.5], ["a", "b"], aim, k=1, max_loss=0.1)
        for aim in (fl.Gini(), fl.NashWelfare())
    ]
    for one in ones:  # It mixes the two items, so their keys tie.
        assert np.diff(one.by_group["price"]) == pytest.approx(0.5, abs=1e-3)
    for result in batch, batch[0], *points, *ones:
        assert len(result.by_group["price"]) == len(result.by_group["group"])
        assert "price" not in repr(result)


def test_lists_that_are_solved_apart_have_no_prices():
    scores, groups = [[0.9, 0.5, 0.4]], ["a", "b", None]
    parity = fl.DemographicParity(missing="ignore")
    batch = fl.solve_batch(scores, groups, parity, k=2)
    one = fl.fairest(scores[0], groups, parity, k=2, max_loss=0.01)
    for result in batch, batch[0], one, fl.solve(scores[0], groups, parity, k=2):
        assert not {"price", "outside_price"} & set(result.by_group)
