"""What one request to an online ranker may ask for, and what of it is counted."""

from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.data import movies
from tests.streams import V, exposure, loaded, saved, serve, stream


@pytest.mark.parametrize("kind", [fl.OnlineRanker, fl.DualRanker])
@pytest.mark.parametrize("blocked", [-np.inf, np.finfo(np.float32).min, np.ma.masked])
def test_a_blocked_item_is_never_shown_and_its_label_is_not_read(kind, blocked):
    plain, gapped = (kind(fl.DisparateImpact(), k=5, rng=0) for _ in range(2))
    for scores, groups in zip(*stream(20, n=12), strict=True):
        padded = np.ma.array(np.repeat(scores, 2))
        padded[::2] = blocked
        labels = [label for group in groups.tolist() for label in (None, group)]
        assert gapped.rank(padded, labels).tolist() == (2 * plain.rank(scores, groups) + 1).tolist()
    assert sorted(gapped.rank([0.5, -np.inf, 0.5], [0, 1, 1]).tolist()) == [0, 2]
    with pytest.raises(fl.InputError, match="no candidates"):
        gapped.rank([-np.inf], [0])


@pytest.mark.parametrize("rules", [[], [fl.AtMost(3)]], ids=repr)
def test_ranking_and_then_recording_is_ranking(rules):
    ledgers = [fl.Ledger({0: 1, 1: 1, 2: 1}) for _ in range(2)]
    whole, apart = (
        fl.OnlineRanker([fl.DisparateTreatment(0.8), fl.MultiSession(ledger), *rules], k=5, rng=0)
        for ledger in ledgers
    )
    for at, (scores, groups) in enumerate(zip(*stream(200), strict=True)):
        scores[0] = -np.inf
        ranking = apart.rank(scores, groups, k=3 + at % 3, record=False)
        apart.record(ranking, scores, groups)
        assert whole.rank(scores, groups, 3 + at % 3).tolist() == ranking.tolist()
    assert apart.audit() == whole.audit()
    assert ledgers[0].levels == ledgers[1].levels


def test_what_is_not_recorded_changes_nothing():
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0.1, 1)), k=5, rng=0)
    serve(ranker, *stream(50))
    before = saved(ranker)
    for scores, groups in zip(*stream(50), strict=True):
        assert len(ranker.rank(scores, groups + 2, record=False)) == 5
        ranker.record([], scores, groups)
    for shown in ([0, 0], [3], [1], [0.5], [-2, 0], "ab", [[0]]):
        with pytest.raises(fl.InputError, match="shown"):
            ranker.record(shown, [0.9, -np.inf, 0.5], [0, 1, 9])
    assert saved(ranker) == before


@pytest.mark.parametrize("known", [True, False], ids=["asked for", "cut later"])
def test_only_displayed_slots_count_on_the_movies(known):
    (scores, eras), weights = movies(), fl.position_weights("logarithmic", 10)
    ranker, shown = fl.OnlineRanker(k=10, rng=0), np.zeros(scores.shape)
    for user, k in enumerate(np.random.default_rng(0).integers(3, 11, len(scores))):
        ranking = ranker.rank(scores[user], eras[user], k if known else None, known)[:k]
        if not known:
            ranker.record(ranking, scores[user], eras[user])
        shown[user, ranking] = weights[:k]
    measures = [shown[eras == era].mean() for era in ranker.audit().by_group["group"]]
    np.testing.assert_allclose(ranker.audit().by_group["measure"], measures)
    assert min(measures) / max(measures) >= 0.99


@pytest.mark.parametrize(
    ("goal", "delay", "kinds"),
    [
        *(
            (goal, *case)
            for goal in (fl.DemographicParity(), fl.DisparateTreatment())
            for case in [(30, 4000), (100, 4000), (100, 20)]
        ),
        (fl.DemographicParity(0.8), 100, 4000),  # Here the rate limiter is always on.
    ],
    ids=repr,
)
def test_records_may_come_late(goal, delay, kinds):
    scores, groups = (np.resize(rows, (4000, 40)) for rows in stream(kinds))
    ranker, rankings = fl.OnlineRanker(goal, k=5, rng=0), []
    for at in range(4000):
        if at % 3 == 0:  # a preview
            ranker.rank(scores[-at], groups[-at], record=False)
        rankings.append(ranker.rank(scores[at], groups[at], record=False))
        if (then := at - delay) >= 0:
            ranker.record(rankings[then], scores[then].astype(np.float32), groups[then])
    best = fl.solve_batch(scores, groups, goal, k=5, scope="pooled").utility.mean()
    assert ranker.audit().ratio > 0.98 * goal.ratio
    assert ranker.audit().utility > 0.99 * best


def test_rankings_that_are_never_displayed_slow_nothing():
    plain, peeking = (fl.OnlineRanker(k=5, rng=0) for _ in range(2))
    recurring, others = (list(zip(*stream(n, n), strict=True)) for n in (10, 300))
    for request, other in zip(recurring * 30, others, strict=True):
        peeking.rank(*other, record=False)
        peeking.rank(*request, record=False)
        peeking.record([], *request)
        peeking.rank(*request, record=False)
        peeking.record(ranking := peeking.rank(*request, record=False), *request)
        assert ranking.tolist() == plain.rank(*request).tolist()


@pytest.mark.parametrize(
    "goal",
    [fl.DemographicParity(), fl.DisparateImpact(), fl.ExposureShare({2: (0.45, 1)})],
    ids=repr,
)
def test_items_in_several_groups(goal):
    rng = np.random.default_rng(0)
    weights = rng.random((40, 3)) * (rng.random((40, 3)) < 0.5)
    weights[weights.sum(1) == 0, 0] = 1
    scores = rng.random((1500, 40)) * 0.6 ** weights[:, 2]
    labels = [{g: a for g, a in enumerate(row) if a} for row in weights.tolist()]
    ranker, members = fl.OnlineRanker(goal, k=5, rng=0), fl.Membership(weights)
    shown = exposure(serve(ranker, scores, [labels] * 100 + [members] * 1400))
    gains, merits = {
        "DemographicParity": (shown, scores**0),
        "DisparateImpact": (shown * scores, scores),
    }.get(type(goal).__name__, (shown, None))
    measures = gains.sum(0) @ weights / (shown.sum() if merits is None else merits.sum(0) @ weights)
    audit, best = ranker.audit(), fl.solve_batch(scores, members, goal, k=5, scope="pooled")
    np.testing.assert_allclose(audit.by_group["measure"], measures[audit.by_group["group"]])
    assert audit.violation < 0.015
    assert audit.utility == pytest.approx(best.utility.mean(), rel=0.005)


def test_a_ledger_follows_memberships_beside_plain_labels():
    ledger, check = (fl.Ledger({"x": 1, "y": 2}) for _ in range(2))
    goals = [fl.DemographicParity(on="side"), fl.MultiSession(ledger, on="tags", missing="ignore")]
    ranker, tags = fl.OnlineRanker(goals, k=3), [["x"], ["x", "y"], [], ["y"]] * 2
    for scores, sides in zip(*stream(30, n=8), strict=True):
        ranking = ranker.rank(scores, {"side": sides, "tags": tags})
        check.record_ranking(ranking, scores, tags, missing="ignore")
    assert ledger.levels == pytest.approx(check.levels)


@pytest.mark.parametrize(
    "goal",
    [fl.DemographicParity(), fl.DisparateImpact(), fl.ExposureShare({2: (0.3, 1)})],
    ids=repr,
)
def test_cascade_attention(goal):
    attention, (scores, groups) = fl.Cascade(0.8, 0.5), stream(2000)
    ranker = loaded(saved(fl.OnlineRanker(goal, k=5, attention=attention, rng=0)))
    rankings = serve(ranker, scores, groups)
    shown, labels = (np.take_along_axis(rows, rankings, 1) for rows in (scores, groups))
    reached = np.cumprod(np.column_stack([np.ones(2000), 0.8 * (1 - 0.5 * shown[:, :-1])]), 1)
    audit = ranker.audit()
    best = fl.solve_batch(scores, groups, goal, k=5, attention=attention, scope="pooled")
    assert audit.by_group["share"][-1] == pytest.approx(reached[labels == 2].sum() / reached.sum())
    assert audit.utility == pytest.approx((reached * shown).sum(1).mean())
    assert audit.violation < 0.015
    assert audit.utility == pytest.approx(best.utility.mean(), rel=0.004)
    with pytest.raises(fl.InputError, match="stop·score"):
        ranker.rank([3.0], [0])


def test_fit_takes_padded_ragged_and_tabular_pasts_alike():
    scores, groups = stream(300, seed=1)
    lengths = np.random.default_rng(0).integers(20, 41, 300)
    padded = np.where(np.arange(40) < lengths[:, None], scores, -np.inf)
    rows, labels = ([row[:n] for row, n in zip(a, lengths, strict=True)] for a in (scores, groups))
    table = pd.DataFrame({"user": range(300), "u": rows, "side": labels})
    long = table.explode(["u", "side"]).astype({"u": float, "side": int})

    def rankings(*past, **options):
        ranker = fl.OnlineRanker(k=5, rng=0)
        return serve(ranker.fit(*past, **options) if past else ranker, *stream(30)).tolist()

    expected = rankings(padded, groups)
    assert rankings() != expected
    assert rankings(rows, labels) == expected
    assert rankings(rows, {"side": labels}) == expected
    assert rankings(table["u"], table["side"]) == expected
    assert rankings(long, query="user", score="u", group="side") == expected
    series = [pd.Series(row) for row in labels]
    assert rankings(list(map(pd.Series, rows)), series) == expected
    assert rankings(table["u"], table[["side"]]) == expected
    masked = [np.ma.array([9, *row], mask=[1] + [0] * len(row)) for row in rows]
    assert rankings(masked, [[None, *row] for row in labels]) == expected
    for column in (pl.Series, pa.array, lambda rows: pa.chunked_array([rows])):
        assert rankings(column(rows), column(labels)) == expected
    for past, options, message in [
        ((list(map(pd.Series, rows)), [row[::-1] for row in series]), {}, "different orders"),
        ((table["u"], table["side"][::-1]), {}, "different orders"),
        ((rows[:2], [{"side": labels[0]}, {"side": labels[1]}]), {}, "a row for each"),
        ((dd.from_pandas(long),), {"query": "user"}, "in memory: pass .compute"),
        ((rows, labels[::-1]), {}, "a row for each request"),
        ((long,), {"score": "u"}, "query="),
        ((long,), {}, "query="),
        (([[], []], [[], []]), {}, "no candidates"),
        ((long, labels), {"query": "user"}, "columns"),
    ]:
        with pytest.raises(fl.InputError, match=message):
            rankings(*past, **options)


@pytest.mark.parametrize(
    ("goals", "attention"),
    [
        ([fl.ExposureShare({2: (0.3, 1)})], fl.Cascade(0.8, 0.5)),
        ([fl.DemographicParity(), fl.AtMost(3)], None),
    ],
    ids=["cascade", "rules"],
)
def test_fit_under_any_ranker(goals, attention):
    cold, fitted = (fl.OnlineRanker(goals, k=5, attention=attention, rng=0) for _ in range(2))
    for ranker in (cold, fitted.fit(*stream(500, seed=1))):
        serve(ranker, *stream(100))
    assert fitted.audit().violation < cold.audit().violation / 2


def test_fit_gives_each_share_its_own_price_under_a_cascade():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 3, (400, 20))
    scores = rng.random((400, 20)) * np.array([1, 0.5, 0.2])[groups]
    shares = fl.ExposureShare({0: (None, 0.5), 2: (0.25, 0.9)}, each=(0.05, 0.9))
    cascade = fl.Cascade(0.9, 0.5)
    cold, fitted = (fl.OnlineRanker(shares, k=5, attention=cascade, rng=0) for _ in range(2))
    for ranker in (cold, fitted.fit(scores, groups)):
        serve(ranker, scores[:60], groups[:60])
    assert fitted.audit().violation < cold.audit().violation / 2


def test_fit_refuses_a_past_that_cannot_be_fair():
    ranker = fl.OnlineRanker(fl.ExposureShare({2: (0.5, 1)}), k=5)
    before, past = saved(ranker), stream(20, shares=(0.5, 0.5))
    with pytest.raises(fl.InfeasibleError, match="closest"):
        ranker.fit(*past)
    assert saved(ranker) == before
    assert ranker.fit(*past, on_infeasible="closest").audit().requests == 0


class Quotas(fl.GroupConstraint):
    """No dataclass, with options that JSON alone would change, and bounds that read all labels."""

    merit = "fixed"

    def __init__(self, extra, pair, array):
        self.extra, self.pair, self.array = extra, pair, array

    def goal(self, measures):
        each = 1.5 / len(measures.labels)
        return fl.Goal(self, measures, lower=[self.extra.get(g, 0) + each for g in measures.labels])


def test_a_constraint_of_ones_own_ranks_merges_and_is_stored():
    team = [fl.OnlineRanker(Quotas({2: 0.5}, (1, None), np.ones(2)), k=5, rng=0) for _ in range(2)]
    for seed, ranker in enumerate(team):
        ranker.rank([1], [0])
        serve(ranker, *stream(1000, seed))
    merged = loaded(saved(team[0])).merge(team[1])
    assert (merged.constraints[0].extra, merged.constraints[0].pair) == ({2: 0.5}, (1, None))
    assert merged.audit().by_group["measure"][1:] == pytest.approx([0.5, 1], abs=0.02)
    assert sum(merged.audit().by_group["measure"]) == pytest.approx(V.sum(), rel=0.01)
    with pytest.raises(fl.InputError, match="same constraints"):
        merged.merge(fl.OnlineRanker(Quotas({}, (1, None), np.ones(2)), k=5))
    with pytest.raises(fl.InputError, match="cannot store the options of Quotas"):
        saved(fl.OnlineRanker(Quotas({}, print, None)))


@dataclass(frozen=True)
class Halves(fl.RatioConstraint):
    """Parity between the even and the odd labels."""

    def measures(self, lists, groups):
        measures = super().measures(lists, groups)
        parities = np.array(measures.labels, np.int32) % 2
        return measures._replace(labels=("even", "odd"), codes=parities[measures.codes])


def test_a_constraint_may_make_its_own_groups():
    ranker = fl.OnlineRanker(Halves(), k=5, rng=0)
    serve(ranker, *stream(500))
    assert (ranker.audit().by_group["group"], ranker.audit().ratio > 0.98) == (
        ["even", "odd"],
        True,
    )
