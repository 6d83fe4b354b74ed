"""Quotas on a stream of requests, in every unit."""

import numpy as np
import pytest

import fairlp as fl
from tests.streams import loaded, saved

K = 5
V = fl.position_weights("logarithmic", K)
_rng = np.random.default_rng(0)
SELLERS = _rng.integers(0, 4, (3000, 30))
SCORES = _rng.random(SELLERS.shape) / (1 + SELLERS / 4)
# The sellers' margins are of very different sizes.
GROUPS = {"seller": SELLERS, "margin": 100.0 ** (1 - SELLERS) * _rng.uniform(0.5, 2, SELLERS.shape)}


def serve(ranker, requests=range(3000)):
    rows = (ranker.rank(SCORES[at], {on: g[at] for on, g in GROUPS.items()}) for at in requests)
    return np.array([*rows])


def totals(shown, unit, value):
    """Each seller's total, per 1,000 requests."""
    scores, sellers, margins = (
        np.take_along_axis(a[: len(shown)], shown, 1) for a in (SCORES, *GROUPS.values())
    )
    gains = {"exposure": V + 0 * scores, "impressions": np.ones(shown.shape), "clicks": V * scores}
    added = gains[unit] * (margins if value else 1)
    return np.bincount(sellers.ravel(), added.ravel(), 4) * 1000 / len(shown)


def quota_of(unit, value):
    """It holds the best seller back, and lifts the third."""
    greedy = totals(np.argsort(-SCORES)[:, :K], unit, value)
    bounds = {0: (None, 0.7 * greedy[0]), 2: (3 * greedy[2], None)}
    return fl.Quota(bounds, "seller", unit=unit, value=value, per=1000)


@pytest.mark.parametrize("value", [None, "margin"])
@pytest.mark.parametrize("unit", ["exposure", "impressions", "clicks"])
def test_a_stream_meets_its_quota_near_the_pooled_optimum(unit, value):
    quota = quota_of(unit, value)
    ranker = fl.OnlineRanker(quota, k=K, rng=0)
    served, audit = totals(serve(ranker), unit, value), ranker.audit()
    assert served[0] <= 1.01 * quota.totals[0][1]
    assert served[2] >= 0.99 * quota.totals[2][0]
    assert audit.by_group["measure"] == pytest.approx(served[[0, 2]])
    assert audit.violation < 0.01
    assert sum(audit.by_group["share"]) < 1
    best = fl.solve_batch(SCORES, GROUPS, quota, k=K, scope="pooled")
    assert audit.utility == pytest.approx(best.utility.mean(), rel=0.005)


@pytest.mark.parametrize(("unit", "value"), [("impressions", None), ("clicks", "margin")])
def test_fit_starts_at_the_right_prices(unit, value):
    quota = quota_of(unit, value)
    ranker = fl.OnlineRanker(quota, k=K).fit(SCORES, GROUPS)

    def prices():
        accounts = ranker._accounts.state.accounts[-2:]
        return accounts["integral"] / (accounts["value"] if value else 1)

    fitted = prices()
    serve(ranker)
    assert prices() == pytest.approx(fitted, rel=0.2)


def test_units_mix_beside_rules_and_a_floor_and_the_file_keeps_them():
    quotas = [quota_of("impressions", None), quota_of("clicks", "margin")]
    constraints = [*quotas, fl.AtMost(2, within=3, on="seller"), fl.UtilityFloor(0.8)]
    ranker = fl.OnlineRanker(constraints, k=K, rng=0, on_infeasible="closest")
    serve(ranker, range(600))
    copy = loaded(saved(ranker))
    assert copy.constraints == ranker.constraints
    assert (serve(copy, range(600, 700)) == serve(ranker, range(600, 700))).all()
    assert ranker.audit().violation < 0.03


def test_merged_workers_pool_their_totals():
    quota = quota_of("impressions", "margin")
    first, second = (fl.OnlineRanker(quota, k=K) for _ in range(2))
    shown = np.vstack([serve(first, range(1500)), serve(second, range(1500, 3000))])
    measures = first.merge(second).audit().by_group["measure"]
    assert measures == pytest.approx(totals(shown, "impressions", "margin")[[0, 2]])


def test_what_a_stream_cannot_promise_is_refused():
    with pytest.raises(fl.InputError, match="per="):
        fl.OnlineRanker(fl.Quota(each=(1, None)), k=K)
    with pytest.raises(fl.InputError, match="Cascade"):
        fl.OnlineRanker(quota_of("impressions", None), k=K, attention=fl.Cascade())
    ranker = fl.OnlineRanker(quota_of("clicks", "margin"), k=K)
    with pytest.raises(fl.InputError, match="no negative 'margin': 1 of 2, first at 1"):
        ranker.rank([0.9, 0.5], {"seller": [0, 1], "margin": [1, -1]})
    assert ranker.audit().requests == 0
