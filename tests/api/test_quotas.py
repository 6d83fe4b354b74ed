"""Quotas and the options of Nash welfare, through every call that takes them."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.contract.backends import watching
from tests.synthetic_table import KINDS

K = 4
V = fl.position_weights("logarithmic", K)
POOLED = {"k": K, "scope": "pooled"}
_rng = np.random.default_rng(0)
SELLERS = _rng.permutation(300) % 60
MARGINS = _rng.lognormal(0, 1, 300).round(2)
IDS = np.array([_rng.choice(300, 20, replace=False) for _ in range(200)])
SCORES = _rng.random(IDS.shape) / (1 + SELLERS[IDS] / 10)
CATALOGUE = {"seller": SELLERS, "margin": MARGINS}
TABLE = pd.DataFrame(
    {"user": np.arange(IDS.size) // 20, "item": IDS.ravel(), "score": SCORES.ravel()}
).assign(seller=SELLERS[IDS].ravel(), margin=MARGINS[IDS].ravel())
COLUMNS = {"query": "user", "item": "item", "group": "seller"}
PROMISES = [
    fl.Quota({7: (40, None)}, "seller", each=(5, 45), unit="impressions"),
    fl.Quota({0: (None, 9)}, "seller", unit="clicks"),
    fl.Quota({30: (4, None)}, "seller", unit="clicks", value="margin"),
]


def pooled(constraints, **options):
    return fl.solve_batch(SCORES, CATALOGUE, constraints, items=IDS, **POOLED | options)


def assert_delivered(shown, scores):
    """Check `PROMISES` on the ids that were `shown` by slot."""
    impressions = np.bincount(SELLERS[shown].ravel(), minlength=60)
    assert impressions[7] >= 40
    assert impressions.min() >= 5
    assert np.delete(impressions, 7).max() <= 45
    assert (scores * V)[SELLERS[shown] == 0].sum() <= 9
    assert (scores * V * MARGINS[shown])[SELLERS[shown] == 30].sum() >= 4


@pytest.mark.parametrize(
    "others", [[], [fl.AtMost(1, within=2, on="seller"), fl.UtilityFloor(0.7)]]
)
def test_round_delivers_whole_impressions_and_every_other_unit(others):
    batch = pooled(others + PROMISES)
    shown = batch.round()
    scores = np.array(
        [
            own[(row == ids[:, None]).argmax(1)]
            for own, row, ids in zip(SCORES, IDS, shown, strict=True)
        ]
    )
    assert_delivered(shown, scores)
    assert (scores @ V).sum() > 0.998 * batch.utility.sum()
    assert not others or (np.diff(SELLERS[shown]) != 0).all()


def test_round_meets_impressions_that_leave_no_slot_spare():
    scores = np.random.default_rng(1).random((30, 12)) ** np.arange(1, 13)
    quota = fl.Quota(each=(10, 10), unit="impressions")
    shown = fl.solve_batch(scores, np.arange(12), quota, **POOLED).round()
    assert np.bincount(shown.ravel()).tolist() == [10] * 12


@pytest.mark.parametrize("kind", [*KINDS, "dask"])
def test_rerank_reads_a_value_from_a_column(kind):
    blocked = TABLE[:1].assign(item=999, score=-np.inf, margin=np.nan)  # Its value is not read.
    table = pd.concat([TABLE, blocked]).sample(frac=1, random_state=0)
    with dask.config.set(scheduler="synchronous"):
        frame = dd.from_pandas(table, 3) if kind == "dask" else KINDS[kind](table)
        ranked = fl.rerank(frame, PROMISES, draw="round", **POOLED, **COLUMNS)
        ranked = ranked.compute() if kind == "dask" else ranked
    ranked = pd.DataFrame(
        {name: np.asarray(ranked[name]) for name in ("user", "rank", "item", "score")}
    )
    ranked = ranked.sort_values(["user", "rank"])
    assert_delivered(*(ranked[name].to_numpy().reshape(-1, K) for name in ("item", "score")))


def test_per_scales_the_bounds_to_the_lists_and_their_traffic():
    traffic = np.arange(200) % 3 + 1
    plain = fl.Quota({7: (0.2 * traffic.sum(), None)}, "seller", unit="impressions")
    per = fl.Quota({7: (200, None)}, "seller", unit="impressions", per=1000)
    first, second = pooled(plain, traffic=traffic), pooled(per, traffic=traffic)
    assert second.mean(second.utility) == pytest.approx(first.mean(first.utility), rel=2e-6)
    assert first.by_group["policy"] == pytest.approx([0.2 * traffic.sum()])
    assert second.by_group["policy"] == pytest.approx([200])
    assert "impressions per 1,000 lists" in repr(second)


def test_one_list_has_the_same_answer_whether_or_not_its_call_is_prepared():
    quota = fl.Quota({"b": (1.5, None)}, each=(None, 2), unit="impressions")
    for scores in SCORES[:5, :6]:
        solution = fl.solve(scores, list("aaaabb"), quota, k=3)
        with watching("simplex"):
            assert solution.utility == fl.solve(scores, list("aaaabb"), quota, k=3).utility
        assert solution.matrix[4:].sum() >= 1.5 - 1e-9


@pytest.mark.parametrize("unit", ["exposure", "clicks"])
@pytest.mark.parametrize("method", ["primal", "dual"])
def test_the_matrix_methods_take_exposure_and_clicks(unit, method):
    floor = {"exposure": 0.8, "clicks": 0.15}[unit]
    arguments = SCORES[0], np.arange(20) % 3, fl.Quota(each=(floor, None), unit=unit)
    options = {"regularization": 1e-6} if method == "dual" else {}
    solution = fl.solve(*arguments, k=K, method=method, **options)
    assert solution.utility == pytest.approx(fl.solve(*arguments, k=K).utility, abs=1e-5)
    assert solution.utility < solution.greedy_utility - 1e-3


def test_a_sample_of_many_lists_owes_only_its_part_of_a_quota(monkeypatch):
    quota = fl.Quota({7: (40, None)}, "seller", unit="impressions")
    expected, solved = pooled(quota).utility.sum(), []
    stages = "fairlp.solvers.column_generation.stages."
    monkeypatch.setattr(stages + "SAMPLED_FROM", 100)
    maximise = fl.solvers.column_generation.stages._ColumnStages.maximise_utility

    def spy(*arguments):
        solved.append(maximise(*arguments))
        return solved[-1]

    monkeypatch.setattr(stages + "_ColumnStages.maximise_utility", spy)
    assert pooled(quota).utility.sum() == pytest.approx(expected, rel=2e-6)
    assert solved[:2] == [True, True]


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_ties_that_a_quota_leaves_go_to_parity(scope):
    quota = fl.Quota(each=(0.1, None), unit="impressions")
    batch = fl.solve_batch(np.ones((1, 4)), list("abcd"), quota, k=1, scope=scope)
    assert batch.exposure == pytest.approx(0.25, abs=1e-5)


def test_a_frontier_holds_a_quota_at_every_point():
    options = {"items": IDS, "subject_to": PROMISES[0], "points": 3, "max_loss": 0.15}
    frontier = fl.frontier(SCORES, CATALOGUE, fl.Gini("seller"), **POOLED, **options)
    assert (np.diff(frontier.gini) < 0).all()
    assert all(batch.by_group["policy"][7] >= 40 - 1e-5 for batch in frontier)


def test_the_one_other_attribute_needs_no_name():
    quota = fl.Quota({"b": (1, None)}, value="price")
    solution = fl.solve([0.9, 0.5], {"shop": ["a", "b"], "price": [1, 4]}, quota, k=1)
    assert solution.exposure == pytest.approx([0.75, 0.25])
    assert "price from exposure" in repr(solution)


def test_a_share_takes_none_for_no_bound():
    share = fl.ExposureShare({"a": (None, 0.6)})
    assert fl.solve([0.9, 0.5], ["a", "b"], share, k=1).exposure == pytest.approx([0.6, 0.4])


@pytest.mark.parametrize(
    ("quota", "words"),
    [
        (
            fl.Quota({7: (500, None)}, "seller", unit="impressions"),
            f"seller 7 is promised 500 impressions and is a candidate in "
            f"{(SELLERS[IDS] == 7).any(axis=1).sum()} lists, where it could get at most "
            f"{(SELLERS[IDS] == 7).sum()}",
        ),
        (
            fl.Quota(on="seller", each=(14, None), unit="impressions"),
            "floors sum to 840, which is more than all the 800 impressions",
        ),
        (
            fl.Quota(on="seller", each=(None, 10), unit="impressions"),
            "room for only 600 of the 800 impressions",
        ),
        (
            fl.Quota({7: (25, None)}, "seller", unit="clicks"),
            "the clicks of group 7 must be at least 25, and the nearest is 1",
        ),
    ],
)
def test_an_impossible_quota_is_refused_in_its_own_units(quota, words):
    with pytest.raises(fl.InfeasibleError, match=words) as caught:
        pooled(quota)
    assert caught.value.closest.status[0] == "closest"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: fl.Quota(each=(1, None), unit="views"), "unit must be one of"),
        (lambda: fl.NashWelfare(unit="click"), "unit must be one of"),
        (lambda: fl.Quota(), "totals must"),
        (lambda: fl.Quota({"a": 500}), r"totals\['a'\] must be a pair"),
        (lambda: fl.Quota({"a": (5, 4)}), "the ceiling of totals"),
        (lambda: fl.Quota({"a": (-1, 4)}), "the floor of totals"),
        (lambda: fl.Quota({"a": (np.nan, 4)}), "the floor of totals"),
        (lambda: fl.Quota(each=(1, None), per=0), "per must be"),
        (lambda: fl.Quota(each=(1, None), value=[1.0, 2.0]), "value must be the name"),
        (lambda: fl.NashWelfare(merit={"a": -1}), r"merit\['a'\] must be a number"),
        (lambda: fl.NashWelfare(merit=[1, 2]), "merit must"),
        (lambda: fl.NashWelfare(offset=-1), "offset must be"),
    ],
)
def test_bad_options_are_named(build, words):
    with pytest.raises(fl.InputError, match=words):
        build()


@pytest.mark.parametrize(
    ("margins", "words"),
    [
        (None, "margin"),
        ([1.0, np.nan], "margin.* missing"),
        ([1.0, None], "margin.* (missing|numbers)"),
        (["1,5", "2"], "margin.* must hold numbers"),
        ([1.0, np.inf], "margin.* infinite"),
    ],
)
def test_a_bad_value_is_named(margins, words):
    groups = {"group": ["a", "b"]} | ({} if margins is None else {"margin": margins})
    quota = fl.Quota({"b": (0.1, None)}, "group", value="margin", per=1)
    for call in (
        lambda: fl.solve([0.9, 0.5], groups, quota, k=1),
        lambda: fl.rerank(pd.DataFrame(groups | {"score": [0.9, 0.5]}), quota, k=1),
        lambda: fl.OnlineRanker(quota, k=1).rank([0.9, 0.5], groups),
    ):
        with pytest.raises(fl.InputError, match=words):
            call()


def test_what_cannot_count_a_unit_says_so():
    impressions, lists = fl.Quota(each=(0.1, None), unit="impressions"), ([0.9, -0.5], ["a", "b"])
    with pytest.raises(fl.InputError, match="Cascade"):
        fl.solve([0.9, 0.5], ["a", "b"], impressions, attention=fl.Cascade())
    with pytest.raises(fl.InputError, match='method="exact"'):
        fl.solve(*lists, impressions, method="dual")
    with pytest.raises(fl.InputError, match="negative"):
        fl.solve(*lists, fl.Quota(each=(0.1, None), unit="clicks"))


def nash(scores, max_loss=0.05, subject_to=None, **options):
    aim = fl.NashWelfare(**{"offset": 0} | options)
    return fl.fairest(scores, SELLERS[IDS], aim, max_loss=max_loss, subject_to=subject_to, **POOLED)


def test_no_scale_of_the_scores_changes_the_welfare_of_clicks():
    batch = nash(SCORES, unit="clicks")
    for factor in 1e-9, 1e6:
        scaled = nash(factor * SCORES, unit="clicks")
        assert scaled.welfare - np.log(factor) == pytest.approx(batch.welfare, abs=2e-6)
        assert scaled.totals() / factor == pytest.approx(batch.totals(), rel=1e-2)


def test_exposure_follows_merit_where_the_budget_allows():
    merit = pd.Series(np.arange(60) % 3 + 2.0)
    batch = nash(SCORES, max_loss=1, merit=merit)
    assert batch.totals() == pytest.approx(merit / merit.sum() * 200 * V.sum(), rel=5e-3)
    assert pickle.loads(pickle.dumps(batch.problem.constraints)) == batch.problem.constraints
    with pytest.raises(fl.InputError, match=r"no weight for 1 of the groups, such as \[59\]"):
        nash(SCORES, merit=merit[:-1])


@pytest.mark.parametrize(
    "options",
    [
        {"scores": SCORES * (SELLERS[IDS] != 3), "unit": "clicks"},
        {"scores": SCORES, "merit": {g: float(g != 3) for g in range(60)}},
        {"scores": SCORES, "subject_to": fl.AtMost(0, 3)},
        {"scores": SCORES, "subject_to": fl.Quota({3: (None, 0)}, unit="impressions")},
    ],
)
def test_a_group_that_can_gain_nothing_is_left_out(options):
    batch = nash(**options, max_loss=0.1)
    assert (batch.status[0], batch.left_out, len(batch.totals())) == ("optimal", (3,), 59)
    assert batch.welfare == pytest.approx(np.log(batch.totals()).mean())
    assert batch.totals().min() > 0.1


def test_without_an_offset_a_frontier_rises_from_minus_infinity():
    aim = fl.NashWelfare(unit="clicks", offset=0)
    frontier = fl.frontier(SCORES, SELLERS[IDS], aim, points=4, **POOLED)
    assert frontier.welfare[0] == -np.inf
    assert (np.diff(frontier.welfare) > 0).all()
    assert {batch.status[0] for batch in frontier} == {"optimal"}
    assert "welfare -inf -> " in repr(frontier[-1])
    assert fl.plot.frontier(frontier).lines


def test_the_duals_of_welfare_price_each_total_in_mean_utility():
    batch = nash(SCORES)
    prices = np.array([batch.duals.multipliers[0][g] for g in range(60)])
    priced = SCORES - len(SCORES) * prices[SELLERS[IDS]]
    best = -np.sort(-priced)[:, :K] @ V
    assert (priced * batch.exposure).sum() == pytest.approx(best.sum(), rel=1e-5)


@pytest.mark.parametrize("bound", [pd.NA, np.nan])
def test_a_missing_bound_is_refused_with_the_way_to_give_none(bound):
    for pair in (3, bound), (bound, 3):
        with pytest.raises(fl.InputError, match="unless it is None, must be a number"):
            fl.Quota({1: pair})


def test_a_value_is_named_by_any_integer_and_holds_no_times():
    quota = fl.Quota({"b": (1, None)}, on=0, unit="impressions", value=np.int64(1))
    solution = fl.solve([0.9, 0.5], {0: ["a", "b"], 1: [1, 4]}, quota, k=1)
    assert solution.exposure == pytest.approx([0.75, 0.25])
    with pytest.raises(fl.InputError, match="must hold numbers, not times"):
        fl.solve([0.9, 0.5], {0: ["a", "b"], 1: np.array([1, 4], "M8[ns]")}, quota, k=1)


def test_a_lorenz_curve_is_in_the_unit_of_the_welfare():
    aim = fl.NashWelfare(unit="clicks")
    batch = fl.fairest([[0.9, 0.5]], ["a", "b"], aim, k=1, max_loss=0.1, scope="pooled")
    assert fl.plot.lorenz(batch).get_ylabel() == "their share of clicks (%)"
