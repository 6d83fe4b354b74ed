import math

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from fairlp.tables import report as report_module
from tests.data import movie_table
from tests.synthetic_table import KINDS, NAMES, candidates, greedy

TABLE = candidates()
RANKED = greedy(TABLE.assign(score=TABLE["film"] % 7), 4)[["user", "film", "rank"]]


def audit(table=TABLE, ranked=RANKED, **options):
    return fl.audit(table, ranked, **NAMES | {"rng": 0} | options)


def measures(rows):
    sums = (
        rows.assign(one=1, clicks=rows["e"] * rows["score"]).groupby("era").sum(numeric_only=True)
    )
    merit = sums["score"].where(sums["score"] > 0)
    found = sums["e"] / sums["one"], sums["e"] / merit, sums["clicks"] / merit
    return dict(zip(report_module.MEASURES, found, strict=True))


def test_greedy_movie_rankings():
    report = audit(movie_table(), greedy(movie_table(), 10))
    assert report.ratios["demographic_parity"] == pytest.approx(0.134, abs=5e-4)
    assert report.ratios["disparate_treatment"] == pytest.approx(0.237, abs=5e-4)
    assert report.ndcg == pytest.approx(1)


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
    assert math.isnan(signed.ndcg)
    assert "some scores are negative" in repr(signed)


def test_intersections_and_missing_labels():
    assert audit(group=["era", "studio"]).by_group["group"][:2] == [("classic", 0), ("classic", 1)]
    table = TABLE.assign(era=TABLE["era"].mask(TABLE["era"] == "new"))
    assert audit(table, missing="ignore").by_group["share"] == audit().by_group["share"][::2]
    with pytest.raises(fl.InputError, match=r"'era' has missing labels.*to audit"):
        audit(table)


@pytest.mark.parametrize(("chances", "truth"), [([1, 1, 1], 1.0), ([2, 3, 4], 0.5)])
@pytest.mark.parametrize("blocks", [4096, 64])
def test_intervals_cover_the_true_ratio(chances, truth, blocks, monkeypatch):
    monkeypatch.setattr(report_module, "BLOCKS", blocks)
    monkeypatch.setattr(report_module, "RESAMPLES", 200)
    rng, users = np.random.default_rng(0), np.arange(600)
    films = np.tile(range(3), len(users))
    table = pd.DataFrame({"user": users.repeat(3), "film": films, "score": 1.0, "era": films})
    found = []
    for _ in range(40):
        shown = rng.choice(3, len(users), p=np.divide(chances, sum(chances)))
        report = audit(table, pd.DataFrame({"user": users, "film": shown, "rank": 1}), rng=rng)
        found.append(report.intervals["demographic_parity"])
    low, high = np.transpose(found)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.85
    assert np.median(high - low) < 0.35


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
        (RANKED.astype({"film": str}), r"not among the table's candidates, such as '\d+'"),
        (RANKED.assign(user=RANKED["user"] + "x"), r"'user' has queries that are not in.*'u\d+x'"),
        (
            RANKED.assign(rank=RANKED["rank"] - 1),
            r"'rank' must hold whole numbers from 1, but has 0",
        ),
        (RANKED.assign(rank=RANKED["rank"] + 0.5), "whole numbers"),
        (RANKED.assign(rank=1), "'rank' has a rank twice in a query"),
        (RANKED.iloc[[0, 0]].assign(rank=[1, 2]), "'film' has an item twice in a query"),
        (RANKED.assign(rank=RANKED["rank"] * 10**10), "the limit is"),
    ],
)
def test_bad_rankings(ranked, message):
    with pytest.raises(fl.InputError, match=message):
        audit(ranked=ranked)


def test_too_many_groups():
    with pytest.raises(fl.InputError, match="the limit is 256"):
        audit(TABLE.assign(era=TABLE.index))


def test_a_rare_group_that_chance_never_showed_is_not_proof_of_unfairness():
    def report(rare):
        table = pd.DataFrame({"user": np.repeat(range(1000), 2), "film": [0, 1] * 1000})
        table = table.assign(score=1.0, era=np.where(table.index % (2000 // rare) == 1, "b", "a"))
        return audit(table, table[::2].assign(rank=1))

    assert report(1).intervals["demographic_parity"] == (0, 1)
    # At most −ln(0.025) showings of 1,000 candidates, against 1 a candidate.
    assert report(1000).intervals["demographic_parity"] == pytest.approx((0, 0.003689), abs=1e-6)
    assert "no exposure for: b" in repr(report(1))


def test_a_long_table_prints_its_head_and_converts_whole():
    table = candidates(400)
    by_query = audit(table, greedy(table, 2)).by_query
    assert repr(by_query).endswith("and 100 more rows")
    assert pd.DataFrame(by_query).shape == (400, 5)
    assert repr(type(by_query)(by_query.items()).copy()) == repr(by_query)
