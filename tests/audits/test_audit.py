import math
import re
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.data import movie_table
from tests.synthetic_table import KINDS, NAMES, assert_same_audit, candidates, greedy, tags

MEASURES = "demographic_parity", "disparate_treatment", "disparate_impact"
TABLE = candidates()
RANKED = greedy(TABLE.assign(score=TABLE["film"] % 7), 4)[["user", "film", "rank"]]


def audit(table=TABLE, ranked=RANKED, **options):
    return fl.audit(table, ranked, **NAMES | options)


def measures(rows):
    sums = (
        rows.assign(one=1, clicks=rows["e"] * rows["score"]).groupby("era").sum(numeric_only=True)
    )
    merit = sums["score"].where(sums["score"] > 0)
    each = sums["e"] / sums["one"], sums["e"] / merit, sums["clicks"] / merit
    return dict(zip(MEASURES, each, strict=True))


def test_greedy_movie_rankings():
    report = audit(movie_table(), greedy(movie_table(), 10))
    assert report.ratios["demographic_parity"] == pytest.approx(0.134, abs=5e-4)
    assert report.ratios["disparate_treatment"] == pytest.approx(0.237, abs=5e-4)
    assert report.ndcg == pytest.approx(1)


def test_the_greedy_ranking_has_no_expected_exposure_loss():
    table = TABLE.assign(score=np.random.default_rng(0).random(len(TABLE)))
    assert audit(table, greedy(table, 10)).expected_exposure_loss == 0


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_a_join_in_pandas(kind):
    report = audit(KINDS[kind](TABLE), KINDS["polars"](RANKED), exposure_weights="reciprocal")
    rows = TABLE.merge(RANKED, how="left")
    rows["e"] = (1 / rows["rank"]).fillna(0)
    by_group = report.by_group.to_pandas().set_index("group")
    assert by_group["candidates"].to_dict() == rows["era"].value_counts().to_dict()
    np.testing.assert_allclose(by_group["share"], rows.groupby("era")["e"].sum() / rows["e"].sum())
    for name, values in measures(rows).items():
        np.testing.assert_allclose(by_group[name], values)
        assert report.ratios[name] == pytest.approx(values.min() / values.max())

    def dcg(rows):
        return (rows["score"] / np.log2(1 + rows["rank"])).groupby(rows["user"]).sum()

    assert report.ndcg == pytest.approx((dcg(rows) / dcg(greedy(TABLE, 4))).mean())
    each = [measures(own)["demographic_parity"] for _, own in rows.groupby("user")]
    ratios = [m.min() / m.max() if len(m) > 1 else math.nan for m in each]
    np.testing.assert_allclose(report.by_query["demographic_parity"], ratios)
    assert report.spread["median"][0] == pytest.approx(np.nanmedian(ratios))


def test_without_items_rows_are_matched_by_score_and_group():
    ranked = RANKED.merge(TABLE)
    assert repr(audit(ranked=ranked, item=None)) == repr(audit())
    table = pd.DataFrame({"score": [0.5, 0.5, 0.1], "group": [*"aab"]})
    for rows in (table.iloc[[0, 0, 0]], table.assign(group="c"), table.assign(score=0.7)):
        with pytest.raises(fl.InputError, match="not among the table's candidates"):
            fl.audit(table, rows.assign(rank=[1, 2, 3]))


def test_a_group_that_is_never_shown_has_exposure_zero():
    report = audit(ranked=greedy(TABLE[TABLE["era"] != "classic"], 4))
    assert (report.by_group["group"][0], report.by_group["exposure"][0]) == ("classic", 0)
    assert report.ratios["demographic_parity"] == 0


def test_unranked_queries_gaps_and_ranks_beyond_k_get_no_exposure():
    table = pd.DataFrame({"user": [1, 1, 2], "film": [1, 2, 1], "score": 1.0, "era": [*"aba"]})
    ranked = pd.DataFrame({"user": 1.0, "film": [1, 2], "rank": [1.0, 7.0]})
    assert audit(table, ranked).by_group["exposure"] == pytest.approx([1, 1 / 3])
    assert audit(table, ranked, k=3).by_group["exposure"] == [1, 0]
    assert audit(table, ranked, position_weights=[2, 1]).by_group["exposure"] == [2, 0]
    assert "nothing was shown for 1 of" in repr(audit(table, ranked))


def test_what_has_no_value_is_not_called_fair():
    for report in (audit(ranked=RANKED[:0]), audit(TABLE[:0], RANKED[:0])):
        assert all(map(math.isnan, report.ratios.values()))
    signed = audit(TABLE.assign(score=TABLE["score"] - 0.5))
    assert signed.ratios["demographic_parity"] == audit().ratios["demographic_parity"]
    assert math.isnan(signed.ratios["disparate_impact"])
    assert "some scores are negative" in repr(signed)


def test_intersections_and_missing_labels():
    assert audit(group=["era", "studio"]).by_group["group"][:2] == [("classic", 0), ("classic", 1)]
    table = TABLE.assign(era=TABLE["era"].mask(TABLE["era"] == "new"))
    assert audit(table, missing="ignore").by_group["share"] == audit().by_group["share"][::2]
    with pytest.raises(fl.InputError, match=r"'era' has missing labels.*to audit"):
        audit(table)


def test_bands_are_labels_and_scores_may_have_any_scale():
    bands = TABLE["era"].map({"classic": "[0, 1]", "new": "[1, 2.5]", "recent": "[3-4]"})
    expected = [*audit().intervals.values()]
    for scale in (1e-300, 1e99):
        report = audit(TABLE.assign(era=bands, score=TABLE["score"] * scale))
        np.testing.assert_allclose([*report.intervals.values()], expected)
    apart = audit(TABLE.assign(score=np.where(TABLE["era"] == "new", 1e99, 1e-250)))
    assert apart.intervals["disparate_treatment"] == pytest.approx((0, 0))


def test_labels_stay_text():
    report = audit(TABLE.assign(era=TABLE["era"].replace({"new": "<script>\x1b[2J"})))
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert "\x1b" not in repr(report)


@pytest.mark.parametrize(
    ("ranked", "message"),
    [
        (RANKED.drop(columns="rank"), r"ranked has no column 'rank'.*\['user', 'film'\]"),
        (RANKED.assign(film=RANKED["film"] + 500), r"ranked.*'film'.*not among.*first at 0, 1"),
        (RANKED.astype({"film": str}), r"'film' has both '(\d+)' and \1, which differ only in"),
        (RANKED.assign(user=RANKED["user"] + " "), r"'user' has both 'u0' and 'u0 '"),
        (RANKED.assign(user=RANKED["user"] + "x"), r"'user' has queries that are not in.*'u\d+x'"),
        (
            RANKED.assign(rank=RANKED["rank"] - 1),
            r"'rank' must hold whole numbers from 1, but has 0: its ranks start from 0. Add 1",
        ),
        (TABLE.merge(RANKED, how="left"), "'rank' has missing.*Leave the rows that were not shown"),
        (RANKED.assign(rank=RANKED["rank"] + 0.5), "whole numbers"),
        (RANKED.assign(rank=1), "'rank' has a rank twice.*Every rank is the same, 1.*repeat="),
        (RANKED.assign(rank=RANKED["rank"].clip(upper=3)), "rank twice.*such as 3.*tied items"),
        (RANKED.assign(rank=RANKED["rank"] * 10**10), "the limit is"),
    ],
)
def test_bad_rankings(ranked, message):
    with pytest.raises(fl.InputError, match=message):
        audit(ranked=ranked)


def test_a_rare_group_that_chance_never_showed_is_not_proof_of_unfairness():
    def report(rare):
        table = pd.DataFrame({"user": np.repeat(range(1000), 2), "film": [0, 1] * 1000})
        table = table.assign(score=1.0, era=np.where(table.index % (2000 // rare) == 1, "b", "a"))
        return audit(table, table[::2].assign(rank=1))

    assert report(1).intervals["demographic_parity"] == (0, 1)
    # At most −ln(0.025) impressions of 1,000 candidates, against 1 a candidate.
    assert report(1000).intervals["demographic_parity"] == pytest.approx((0, 0.003689), abs=5e-5)
    assert "no exposure for: b" in repr(report(1))


def test_a_long_table_prints_its_head_and_converts_whole():
    table = candidates(400)
    by_query = audit(table, greedy(table, 2)).by_query
    assert repr(by_query).endswith("and 100 more rows")
    assert pd.DataFrame(by_query).shape == (400, 5)
    assert repr(type(by_query)(by_query.items()).copy()) == repr(by_query)


def test_a_negative_grade_counts_as_zero_in_ndcg():
    table = pd.DataFrame({"film": [1, 2, 3], "score": [2.0, -2.0, 1.0], "era": [*"aba"]})
    report = audit(table, table[["film"]].assign(rank=[2, 1, 3]), query=None)
    assert report.ndcg == pytest.approx((2 / math.log2(3) + 1 / 2) / (2 + 1 / math.log2(3)))


@pytest.mark.parametrize("blocked", [-np.inf, np.finfo(np.float32).min])
def test_a_blocked_row_counts_in_nothing_and_needs_no_label(blocked):
    gone = ~TABLE.index.isin(RANKED.index) & (TABLE.index % 3 == 0)
    table = TABLE.assign(score=TABLE["score"].mask(gone, blocked), era=TABLE["era"].mask(gone))
    assert_same_audit(audit(table), audit(TABLE[~gone]))
    with pytest.raises(fl.InputError, match="not among the table's candidates"):
        audit(table, TABLE[gone & (TABLE["user"] == "u0")][:1].assign(rank=1))


def test_gini_coverage_and_top_share_of_many_groups():
    report = audit(group="film")
    rows = TABLE.merge(RANKED, how="left")
    totals = (1 / np.log2(1 + rows["rank"])).groupby(rows["film"]).sum().to_numpy()
    differences = abs(totals[:, None] - totals).sum()
    assert report.gini == pytest.approx(differences / (2 * len(totals) * totals.sum()))
    assert report.coverage == pytest.approx((totals > 0).mean())
    best = np.sort(totals)[::-1] / totals.sum()
    assert report.top_share(10 / len(best)) == pytest.approx(best[:10].sum())
    assert (report.top_share(1e-9), report.top_share(1)) == pytest.approx((best[0], 1))
    np.testing.assert_allclose(report.exposure, totals)
    assert "the worst 10 of" in repr(report)
    assert len(repr(report).splitlines()) < 35


def test_memory_follows_the_rows_not_queries_times_groups():
    rows = np.arange(100_000)
    table = pd.DataFrame({"user": np.minimum(rows // 4, 20_000), "film": rows, "score": 1.0})
    ranked = table.assign(rank=table.groupby("user").cumcount() + 1)
    audit()
    tracemalloc.start()
    report = audit(table, ranked, group="film")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.coverage, len(report.by_group["group"])) == (1, len(rows))
    assert peak < 1500 * len(rows)


CATALOGUE = TABLE.drop_duplicates("film").drop(columns="user")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"group": "film"}, {"attention": fl.Cascade(0.8, 0.5)}, {"group": "tags"}]
)
def test_a_catalogue_gives_the_figures_of_its_cross_product(kind, options):
    catalogue = CATALOGUE.assign(tags=tags(CATALOGUE))
    crossed = RANKED[["user"]].drop_duplicates().merge(catalogue, how="cross")
    other, options = greedy(TABLE, 3)[["user", "film", "rank"]], options | {"k": 4}
    shared = [
        audit(KINDS[kind](catalogue), r, candidates="all", **options) for r in (RANKED, other)
    ]
    listed = [audit(crossed, ranked, **options) for ranked in (RANKED, other)]
    assert_same_audit(shared[0], listed[0])
    for name in ("low", "high"):
        changes = (reports[0].compare(reports[1])[name] for reports in (shared, listed))
        np.testing.assert_allclose(*changes, atol=1e-9)


def test_impressions_alone_are_refused_and_the_remedy_works():
    log = greedy(TABLE, 4)
    for ranked, k in ((log, None), (log[::-1], 4), (log[["user", "film", "rank"]], 10)):
        with pytest.raises(fl.InputError, match='candidates="all"'):
            audit(log, ranked, k=k)
    everything = greedy(TABLE, 100)
    for own in ("old", everything["rank"][::-1].to_numpy()):  # such as retrieval's
        assert_same_audit(audit(everything.assign(rank=own), everything), audit(ranked=everything))
    assert_same_audit(audit(everything, everything, k=4), audit(TABLE, log))
    with pytest.raises(fl.InputError, match=r"no column 'user'.*candidates=\"all\""):
        audit(CATALOGUE, log)
    report = audit(CATALOGUE.drop(columns="score"), log, candidates="all", score=None)
    exposure = (1 / np.log2(1 + log["rank"])).groupby(log["era"]).sum()
    parity = exposure / CATALOGUE["era"].value_counts()
    assert report.ratios["demographic_parity"] == pytest.approx(parity.min() / parity.max())
    lacking = report.ndcg, report.utility, report.expected_exposure_loss
    assert np.isnan([*lacking, *map(report.ratios.get, MEASURES[1:])]).all()
    assert "nan" not in repr(report)


def test_a_log_is_refused_however_it_is_filtered():
    log = greedy(TABLE, 4)
    blocked = log.assign(score=np.r_[-np.inf, log["score"][1:]])
    again = log.assign(
        request=1, rank=log.groupby("user")["rank"].transform("max") + 1 - log["rank"]
    )
    twice = pd.concat([log.assign(request=0), again]).sample(frac=1, random_state=0)
    for table, ranked, options in [
        (blocked, blocked, {"unknown": "ignore"}),
        (log[log["film"] % 2 > 0], log, {"unknown": "ignore"}),
        (log, log[log["user"] > log["user"].min()], {}),
        (twice, twice, {"repeat": "request"}),
        (twice.drop_duplicates(["user", "film"]), twice, {"repeat": "request"}),
        (log.drop_duplicates("film"), log.drop_duplicates("film"), {"candidates": "all"}),
    ]:
        with pytest.raises(fl.InputError, match='candidates="all"'):
            audit(table, ranked, **options)
    # These could be whole rankings, so they only get a warning.
    for report in (
        audit(log.drop(columns="rank"), log),
        audit(log, log, k=3),
        audit(log, twice, repeat="request"),
    ):
        assert re.search('every candidate was shown.*candidates="all"', repr(report))
    for report in (audit(), audit(ranked=log[:0]), audit(CATALOGUE, log, candidates="all")):
        assert "every candidate" not in repr(report)


@pytest.mark.parametrize("weights", ["logarithmic", "reciprocal", "geometric"])
def test_a_far_rank_costs_no_more_than_a_near_one(weights):
    table = pd.DataFrame({"user": 1, "film": [1, 2, 3], "score": 1.0, "era": [*"abc"]})
    ranked = table.assign(rank=[1, 7, 99_999_999])
    audit()
    tracemalloc.start()
    report = audit(table, ranked, position_weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    far = {"logarithmic": 1 / math.log2(1e8), "reciprocal": 1e-8, "geometric": 0}[weights]
    assert report.exposure == pytest.approx([1, fl.position_weights(weights, 7)[6], far])
    assert peak < 1e8
    assert "99,999,999 slots" in repr(report)


def test_the_top_share_of_overlapping_groups_is_a_share():
    table = pd.DataFrame({"user": 1, "film": [1, 2], "score": 1.0, "era": [["a", "b"], ["a"]]})
    report = audit(table, table.assign(rank=[1, 2]), position_weights=[2, 1])
    assert (report.top_share(0.5), report.top_share(1)) == (3 / 5, 1)


def test_compare_pairs_query_columns_by_name():
    table, ranked = (each.assign(day=each["user"].str.len()) for each in (TABLE, RANKED))
    before = audit(table, ranked, query=["user", "day"])
    renamed = (each.rename(columns={"day": "date"}) for each in (table, ranked))
    for after in (
        audit(table, ranked, query=["day", "user"]),
        audit(*renamed, query=["date", "user"]),
    ):
        assert after.compare(before).paired == TABLE["user"].nunique()


def test_unknown_items_keep_their_slots_and_are_counted():
    table = pd.DataFrame({"user": 1, "film": [1, 2], "score": 1.0, "era": [*"ab"]})
    ranked = pd.DataFrame({"user": [1, 1, 1, 2], "film": [1, 9, 2, 1], "rank": [1, 2, 3, 1]})
    report = audit(table, ranked, unknown="ignore", position_weights=[4, 3, 1])
    assert (report.by_group["exposure"], report.by_group["share"]) == ([4, 1], [4 / 8, 1 / 8])
    assert report.unknown == 2
    assert "2 ranked rows are no candidates" in repr(report)
    with pytest.raises(fl.InputError, match=r"has both '1' and 1"):
        audit(table, ranked.astype({"film": str}), unknown="ignore")


def test_a_query_of_several_columns():
    def split(rows):
        number = rows["user"].str[1:].astype(int)
        return rows.assign(user=(number // 7).astype(str), day=number % 7)

    report = audit(split(TABLE), KINDS["polars"](split(RANKED)), query=["user", "day"])
    assert report.by_query["query"][:2] == [("0", 0), ("0", 1)]
    assert (report.ratios, report.ndcg) == (
        pytest.approx(audit().ratios),
        pytest.approx(audit().ndcg),
    )


@pytest.mark.parametrize(("kind", "stop"), [("pandas", 0.5), ("polars", 1.0), ("pyarrow", 0.0)])
def test_repeated_rankings_under_a_cascade_agree_with_a_loop(kind, stop):
    table, rng = TABLE.assign(tags=tags(TABLE)), np.random.default_rng(0)
    log, losses, totals = [], [], Counter()

    def exposure(scores):
        return 0.7 ** np.arange(len(scores)) * np.cumprod([1, *(1 - stop * scores[:-1])])

    for user, rows in table.groupby("user"):
        scores, count = rows["score"].to_numpy(), rng.integers(1, 4)
        got, ideal, best = np.zeros(len(rows)), np.zeros(len(rows)), np.argsort(-scores)[:6]
        for request in range(count):
            shown = rng.permutation(len(rows))[:6]
            got[shown] += exposure(scores[shown]) / count
            log += [
                (user, request, film, at + 1) for at, film in enumerate(rows["film"].iloc[shown])
            ]
        ideal[best] = exposure(scores[best])
        ideal = pd.Series(ideal).groupby(scores).transform("mean")
        x, t = (
            rows.assign(e=np.array(e)).explode("tags").groupby("tags")["e"].sum()
            for e in (got, ideal)
        )
        losses.append([((x - t) ** 2).sum(), x @ x, x @ t, got @ scores])
        totals.update(x.to_dict())
    log = pd.DataFrame(log, columns=["user", "request", "film", "rank"]).sample(
        frac=1, random_state=0
    )
    options = {"group": "tags", "repeat": "request", "attention": fl.Cascade(0.7, stop)}
    report = audit(KINDS[kind](table), KINDS[kind](log), **options)
    parts = (getattr(report, f"expected_exposure_{p}") for p in ("loss", "disparity", "relevance"))
    np.testing.assert_allclose([*parts, report.utility], np.mean(losses, axis=0))
    assert dict(zip(report.by_group["group"], report.exposure, strict=True)) == pytest.approx(
        totals
    )
    shown = log.merge(table)
    assert audit(table, shown, item=None, **options).gini == pytest.approx(report.gini)


def test_weights_by_label_in_every_kind_of_column():
    weights = [{"f": 0.8, "m": 0.2}, {"m": 1.0}, None]
    table = pd.DataFrame({"film": [1, 2, 3], "score": 1.0, "era": weights})
    structs = KINDS["pyarrow"](table)
    pairs = pa.array([w and [*w.items()] for w in weights], pa.map_(pa.string(), pa.float64()))
    maps = structs.set_column(2, "era", pairs)
    ranked = pd.DataFrame({"film": [1, 2, 3], "rank": [1, 2, 3]})
    options = {"query": None, "position_weights": [4, 2, 1], "missing": "ignore"}
    for kind in (
        table,
        structs,
        maps,
        maps.to_pandas(),
        pl.from_arrow(structs),
        pl.from_arrow(maps),
    ):
        by_group = audit(kind, ranked, **options).by_group
        assert by_group["group"] == ["f", "m"]
        assert by_group["exposure"] + by_group["candidates"] == pytest.approx([3.2, 2.8, 0.8, 1.2])
        with pytest.raises(fl.InputError, match=r"missing labels.*first at 2"):
            audit(kind, ranked, query=None)


def test_lists_that_break_each_rule_are_counted_and_named():
    rules = [fl.AtMost(2), fl.AtLeast(1, "classic", top=3), fl.Pin(0, slot=2, on="studio")]
    rows = RANKED.merge(TABLE)
    everyone = set(TABLE["user"])
    counts = rows.groupby(["user", "era"]).size()
    broken = [
        set(counts[counts > 2].index.get_level_values("user")),
        everyone - set(rows.query("era == 'classic' and rank <= 3")["user"]),
        everyone - set(rows.query("studio == 0 and rank == 2")["user"]),
    ]
    report = audit(rules=rules)
    assert report.by_rule["broken"] == [*map(len, broken)]
    assert report.by_rule["first"] == [sorted(users)[:5] for users in broken]
    assert "AtMost" in repr(report)
    with pytest.raises(fl.InputError, match=r"names \['classics'\]"):
        audit(rules=fl.AtMost(1, "classics"))
    with pytest.raises(fl.InputError, match="needs 5 slots"):
        audit(rules=fl.Pin("classic", slot=5), k=4)
    with pytest.raises(fl.InputError, match="rules must hold rules"):
        audit(rules=[fl.DemographicParity()])


SHELF = pd.DataFrame({"user": 1, "film": [11, 13], "score": [0.9, 0.5], "era": ["a", "b"]})


@pytest.mark.parametrize("kind", KINDS)
def test_a_repeated_item_gets_each_slots_exposure_and_is_useful_once(kind):
    log = pd.DataFrame({"user": 1, "film": [11, 11, 13], "rank": [1, 2, 3]})
    report = audit(SHELF, KINDS[kind](log[::-1]), rules=fl.AtMost(1))
    assert report.exposure == pytest.approx([1.6309, 0.5], abs=5e-5)
    assert report.utility == pytest.approx(0.9 + 0.5 / 2)
    assert report.by_rule["broken"] == [1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "gap"), [(int, -1), (float, -1), (float, None), ("Int64", None), ("string", None)]
)
def test_placeholders_keep_their_slots(kind, dtype, gap):
    films = pd.Series([11, gap, gap, 13], dtype=object).astype(dtype)
    log = KINDS[kind](pd.DataFrame({"user": 1, "film": films, "rank": [1, 2, 3, 4]}))
    table = SHELF.astype({"film": dtype})
    report = audit(table, log, position_weights=[8, 4, 2, 1])
    assert (report.by_group["share"], report.unknown) == ([8 / 15, 1 / 15], 2)
    assert audit(table, log[1:3]).by_group["exposure"] == [0, 0]


def test_minus_one_may_be_an_item_and_other_placeholders_are_unknown_items():
    log = pd.DataFrame({"user": 1, "film": [None, -1, 99, 99], "rank": [1, 2, 3, 4]})
    table = SHELF.assign(film=[11, -1])
    with pytest.raises(fl.InputError, match=r"such as 99.*2 of 4, first at 2, 3.*unknown="):
        audit(table, log)
    report = audit(table, log, unknown="ignore", position_weights=[8, 4, 2, 1])
    assert (report.by_group["exposure"], report.unknown) == ([0, 4], 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2}, "one k, not 4 and 2"),
        ({"ranked": RANKED[RANKED["rank"] < 3]}, "one k, not 4 and 2"),
        ({"position_weights": "reciprocal"}, "same position_weights"),
        ({"exposure_weights": [1, 1, 1, 1]}, "same exposure_weights"),
        ({"attention": fl.Cascade(0.9, 0.5)}, "and attention"),
        ({"group": "studio"}, r"one group, not \['era'\] and \['studio'\]"),
        ({"table": TABLE.assign(era=TABLE["studio"])}, "no group in common"),
        ({"score": "studio"}, "one score"),
        ({"table": CATALOGUE, "candidates": "all"}, "one candidates"),
    ],
)
def test_audits_that_measure_different_things_are_not_compared(options, message):
    with pytest.raises(fl.InputError, match=message):
        audit(**options).compare(audit())


def test_compare_goes_by_what_the_settings_mean():
    weights = fl.position_weights("logarithmic", 4)
    for before, after in [
        ({}, {"k": 4, "exposure_weights": "logarithmic", "missing": "ignore"}),
        ({}, {"position_weights": weights, "rules": fl.AtMost(1)}),
        ({"position_weights": "geometric"}, {"attention": fl.Cascade(0.9, 0)}),
    ]:
        np.testing.assert_allclose(audit(**after).compare(audit(**before))["change"], 0, atol=1e-12)
    with pytest.raises(fl.InputError, match="and attention"):
        audit(attention=fl.Cascade(0.9, 0.5)).compare(audit(attention=fl.Cascade(0.9, 1)))


def test_a_drawn_interval_stays_within_its_figures_range():
    table = TABLE[TABLE["user"] < "u14"]
    before, after = (audit(table, greedy(table.assign(score=s), 4)) for s in (0, table["score"]))
    change = after.compare(before)
    assert change["before"][0] + change["high"][0] > 1
    bars = np.array(fl.plot.change(change).collections[1].get_segments())[:, :, 0]
    assert bars[0, 1] == 1
    assert (bars[:-2] <= 1).all()
    assert (bars >= 0).all()
