"""Audits under traffic, against audits of tables whose queries are repeated."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from tests.synthetic_table import KINDS, NAMES, candidates, greedy, tags

TABLE = candidates(40)
VISITS = {f"u{user}": count for user, count in enumerate(np.arange(40) ** 2 % 7)}  # 0, 1, 2 or 4
TABLE["visits"] = TABLE["user"].map(VISITS)
# Only a query without traffic has this group, and this negative score.
TABLE.loc[(TABLE["user"] == "u0").idxmax(), ["era", "score"]] = "silent", -1.0
CATALOGUE = TABLE[TABLE["visits"] > 0].drop_duplicates("film")[["film", "score", "era", "studio"]]
OPTIONS = NAMES | {"k": 4, "rules": fl.AtMost(2, on="studio"), "unknown": "ignore"}


def log_of(table, seed):
    """A noisy ranker's output, with some items that are no candidates."""
    rng = np.random.default_rng(seed)
    log = greedy(table.assign(score=table["score"] + rng.random(len(table))), 4)
    film = log["film"].where(rng.random(len(log)) > 0.1, 999)
    return log.assign(film=film)[["user", "film", "rank", "visits"]]


def repeated(table):
    if "user" not in table:
        return table
    rows = table.reset_index(drop=True)
    rows = rows.loc[rows.index.repeat(rows["visits"])]
    return rows.assign(user=rows["user"] + "/" + rows.groupby(level=0).cumcount().astype(str))


def both(table, log, **options):
    """The audit under traffic, and that of the repeated queries."""
    weighted = fl.audit(table, log, traffic="visits", **OPTIONS | options)
    return weighted, fl.audit(repeated(table), repeated(log), **OPTIONS | options)


def assert_same_tables(*tables):
    frames = (each.to_pandas().drop(columns="first", errors="ignore") for each in tables)
    pd.testing.assert_frame_equal(*frames, rtol=1e-7, atol=1e-12)


def assert_same_figures(report, expected):
    for name in ("by_group", "spread", "by_rule"):
        assert_same_tables(getattr(report, name), getattr(expected, name))
    for name, value in vars(expected).items():
        if isinstance(value, int | float):
            assert getattr(report, name) == pytest.approx(value, nan_ok=True), name
    intervals = ([*each.intervals.values()] for each in (report, expected))
    np.testing.assert_allclose(*intervals, rtol=1e-7)
    headings = [
        repr(each).split("\n\n")[0].replace(" by traffic", "") for each in (report, expected)
    ]
    assert headings[0] == headings[1]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, {}),
        (TABLE, {"attention": fl.Cascade(0.8, 0.5)}),
        (TABLE, {"score": None}),
        (TABLE.assign(era=tags(TABLE)), {}),
        (TABLE, {"group": "film"}),
        (CATALOGUE, {"candidates": "all"}),
        (CATALOGUE, {"candidates": "all", "group": "film"}),
    ],
)
def test_whole_traffic_gives_what_repeating_the_queries_gives(table, options):
    before = both(table, log_of(TABLE[TABLE["user"] != "u3"], 0), **options)
    # The queries' traffic has changed since, and so has the set of those that have any.
    later = [
        each.assign(visits=(each["visits"] * 3 + 1) % 4) if "visits" in each else each
        for each in (table, log_of(TABLE, 1))
    ]
    after = both(*later, **options)
    assert_same_figures(*before)
    assert_same_figures(*after)
    changes = [new.compare(old) for old, new in zip(before, after, strict=True)]
    assert_same_tables(*changes)
    assert changes[0].paired == changes[1].paired > 0


def test_traffic_weights_a_query_and_not_its_rankings():
    log = pd.concat([log_of(TABLE, seed).assign(request=seed) for seed in range(3)])
    assert_same_figures(*both(TABLE, log, repeat="request"))


@pytest.mark.parametrize("kind", [*KINDS, "dask"])
def test_either_table_may_hold_the_traffic(kind):
    convert = KINDS.get(kind, lambda rows: dd.from_pandas(rows.reset_index(drop=True), 3))
    log = log_of(TABLE, 0)
    for table, ranked, options in [
        (TABLE, log.assign(visits="unread"), {}),
        (TABLE.drop(columns="visits"), log, {}),
        (CATALOGUE.assign(visits="unread"), log, {"candidates": "all"}),
    ]:
        with dask.config.set(scheduler="synchronous"):
            report = fl.audit(*map(convert, (table, ranked)), traffic="visits", **OPTIONS | options)
        assert_same_figures(report, both(CATALOGUE if options else TABLE, log, **options)[1])


def test_a_query_that_is_not_in_a_log_of_traffic_has_none():
    table, log = TABLE.drop(columns="visits"), log_of(TABLE[TABLE["user"] != "u3"], 0)
    report = fl.audit(table, log, traffic="visits", **OPTIONS)
    assert_same_figures(report, both(TABLE[TABLE["user"] != "u3"], log)[1])


def test_the_unit_of_traffic_changes_no_ratio_or_mean():
    log, total = log_of(TABLE, 0), sum(VISITS.values())
    counts = both(TABLE, log)[0]
    shares = fl.audit(
        TABLE.assign(visits=TABLE["visits"] / total), log, traffic="visits", **OPTIONS
    )
    assert shares.ratios == pytest.approx(counts.ratios)
    assert (shares.gini, shares.ndcg) == pytest.approx((counts.gini, counts.ndcg))
    assert shares.spread["median"] == pytest.approx(counts.spread["median"])
    assert shares.exposure * total == pytest.approx(counts.exposure)
    assert np.isnan([*shares.intervals.values()]).all()  # Shares do not say how much was seen.


def test_an_audit_says_who_pays():
    table = pd.DataFrame(
        {"user": [1, 1, 2, 2, 3, 3], "score": [1, 0.9, 1, 0.5, 1, 0], "group": list("ababab")}
    ).assign(visits=[199, 199, 1, 1, 0, 0])
    report = fl.audit(table, table[1::2].assign(rank=1), query="user", traffic="visits")
    assert report.by_query["query"] == [1, 2]
    assert report.loss == pytest.approx([0.1, 0.5])
    assert "Audit: 200 queries by traffic" in repr(report)
    assert "median 10.00%, 99th percentile 10.00%, worst 50.00%" in repr(report)
    points = [[0, 100], [10, 0.5], [50, 0]]
    np.testing.assert_allclose(fl.plot.losses(report).lines[0].get_xydata(), points)
    with pytest.raises(fl.InputError, match="no scores"):
        fl.plot.losses(fl.audit(table, table[1::2].assign(rank=1), query="user", score=None))


def test_traffic_that_cannot_be_read_is_refused():
    log, bare = log_of(TABLE, 0), TABLE.drop(columns="visits")
    for table, ranked, message in [
        (bare, log.drop(columns="visits"), "ranked has no column 'visits' for traffic="),
        (CATALOGUE, log.drop(columns="visits"), "ranked has no column 'visits' for traffic="),
        (bare, log.assign(visits=log["rank"]), "In ranked: .* several values where 'user' is 'u0'"),
        (CATALOGUE, log.assign(visits=-1), "In ranked: column 'visits' has negative values"),
        (CATALOGUE, log.assign(visits=0), "column 'visits' must be above 0 for at least one"),
        (TABLE.assign(visits=0), log, "column 'visits' must be above 0 for at least one"),
    ]:
        listed = "listed" if "user" in table else "all"
        with pytest.raises(fl.InputError, match=message):
            fl.audit(table, ranked, traffic="visits", candidates=listed, **OPTIONS)
    weighted, plain = both(TABLE, log)
    with pytest.raises(fl.InputError, match="must have one traffic, not None and 'visits'"):
        weighted.compare(plain)
