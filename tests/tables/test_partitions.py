"""`rerank` and `audit` on Dask, with a real cluster of two worker processes on loopback."""

import logging
import os
import signal
import time
from datetime import date

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fairlp as fl
from fairlp.tables.partitions import DaskParts
from tests.synthetic_table import (
    KINDS,
    NAMES,
    assert_same_audit,
    candidates,
    greedy,
    padded,
    rankings,
    tags,
)

SCOPES = ("query", "pooled")
TABLE = candidates(150)


def rerank(table, constraints=None, **options):
    defaults = NAMES | {"k": 5, "rng": 0, "on_infeasible": "closest"}
    return fl.rerank(table, constraints, **defaults | options)


@pytest.fixture(scope="module")
def cluster():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    with cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)  # one that a test killed is replaced
        yield client


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(("scope", "fatal"), [("query", 7), ("pooled", 18)])
def test_a_cluster_gives_the_result_in_memory_even_if_a_worker_is_killed(
    client, scope, fatal, tmp_path, monkeypatch
):
    # Each file has its own categories, and every query is split among the files.
    for at, rows in TABLE.groupby(TABLE.index % 4):
        rows.astype({"era": "category"}).to_parquet(tmp_path / f"{at}.parquet")
    table = dd.read_parquet(sorted(tmp_path.glob("*.parquet")))

    def through_parquet(name):
        rerank(table, fl.DisparateTreatment(), scope=scope).to_parquet(tmp_path / name)
        return rankings(pd.read_parquet(tmp_path / name))

    expected = rankings(rerank(TABLE, fl.DisparateTreatment(), scope=scope))

    later, calls, pids = DaskParts.later, [], client.run(os.getpid)

    def plan_then_kill(*arguments, **options):
        calls.append(None)
        if len(calls) == fatal:
            held = client.has_what()
            os.kill(pids[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)
        return later(*arguments, **options)

    monkeypatch.setattr(DaskParts, "later", plan_then_kill)
    assert through_parquet("killed") == expected
    assert len(calls) > fatal
    assert len(set(pids) & set(client.nthreads())) == 1


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("count", [1, 7])
def test_partitioning_leaves_no_trace(in_process, scope, count):
    table = TABLE.assign(era=TABLE["era"].mask(TABLE["film"] < 3).mask(TABLE.index == 0, "rare"))
    constraints = [
        fl.ExposureShare({0: (0.3, 0.6)}, on="studio"),
        fl.DisparateImpact(0.8, on=("era", "studio"), missing="ignore"),
    ]
    options = {"group": ["era", "studio"], "scope": scope}
    ranked = rerank(dd.from_pandas(table, npartitions=count), constraints, **options).compute()
    expected = rerank(table, constraints, **options)
    pd.testing.assert_frame_equal(ranked.sort_index(), expected.sort_index(), check_dtype=False)


def test_a_query_is_regrouped_though_partitions_number_their_categories_differently(in_process):
    pieces = [rows.astype({"user": "category"}) for _, rows in TABLE.groupby(TABLE.index % 6)]
    table = dd.from_map(lambda at: pieces[at], range(6))
    assert rankings(rerank(table).compute()) == rankings(rerank(TABLE))


@pytest.mark.parametrize("scope", SCOPES)
def test_empty_partitions_one_list_and_no_rows(in_process, scope):
    one = TABLE[TABLE["user"] == "u0"]
    for query in ("user", None):
        ranked = rerank(dd.from_pandas(one, npartitions=4), query=query, scope=scope).compute()
        assert rankings(ranked) == rankings(rerank(one, query=query, scope=scope))
    empty = rerank(dd.from_pandas(TABLE[:0]), scope=scope, on_infeasible="raise").compute()
    assert (list(empty), len(empty)) == ([*TABLE, "rank", "propensity"], 0)


@pytest.mark.parametrize("scope", SCOPES)
def test_infeasibility_reads_as_it_does_in_memory(in_process, scope):
    floor, errors = fl.ExposureShare({"classic": (0.9, 1.0)}), []
    for table in (TABLE, dd.from_pandas(TABLE, npartitions=3)):
        with pytest.raises(fl.InfeasibleError) as caught:
            rerank(table, floor, scope=scope, on_infeasible="raise")
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    assert rankings(errors[0].closest) == rankings(errors[1].closest.compute())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (TABLE[:1], r"'film' has an item twice"),
        (TABLE[:1].assign(film=-1, score=float("nan")), r"In partition 1: column 'score'.*at 0"),
        (TABLE[:1].assign(film=-1, era="New"), r"'era': 'New' and 'new'"),
        (TABLE[:1].assign(film=-1, user="u7 "), r"'user' has both 'u7' and 'u7 '"),
        (TABLE[:1].assign(era=None), r"In partition 1: column 'era' has missing labels"),
    ],
)
def test_errors_that_span_partitions(in_process, second, message):
    with pytest.raises(fl.InputError, match=message):
        rerank(dd.concat([dd.from_pandas(TABLE), dd.from_pandas(second)]))


def spread(table, count=3):
    """As a Dask frame that keeps its columns of objects."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table, npartitions=count)


def test_ids_of_another_type_in_another_partition_are_refused(in_process):
    numbered = TABLE.assign(user=TABLE["user"].str[1:].astype(int))
    pieces = [numbered[1:], numbered[:1].astype({"user": str})]
    table = dd.from_map(lambda at: pieces[at], [0, 1], enforce_metadata=False)
    with pytest.raises(fl.InputError, match=r"'user' has both '(\d+)' and \1,"):
        rerank(table)
    with pytest.raises(fl.InputError, match=r"'user' has both '(\d+)' and \1,"):
        fl.audit(spread(numbered), spread(greedy(numbered, 2).astype({"user": str})), **NAMES)


def test_a_cluster_keeps_every_type_of_column_and_joins_times_of_any_unit(client, tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE["user"].str[1:].astype(int), "D")
    table = TABLE.assign(user=days, era=tags(TABLE), poster=b"\xff\x00")
    table["about"] = [{"film": film} for film in table["film"]]
    for at, unit in enumerate(("ns", "us", "ns")):
        table[at::3].astype({"user": f"M8[{unit}]"}).to_parquet(tmp_path / f"{at}.parquet")
    whole = dd.read_parquet(sorted(tmp_path.glob("*.parquet")))
    lazy = rerank(whole)
    ranked = lazy.compute()
    assert rankings(ranked) == rankings(rerank(table))
    assert [*map(list, ranked["era"])] == list(table["era"][ranked.index])
    assert list(ranked["about"]) == [{"film": film} for film in ranked["film"]]
    assert set(ranked["poster"]) == {b"\xff\x00"}
    assert_same_audit(fl.audit(whole, lazy, **NAMES), fl.audit(table, ranked, **NAMES))


def test_labels_are_checked_over_the_whole_table(in_process):
    table = spread(TABLE.assign(era=TABLE["era"].mask(TABLE.index == 0, "rare")))
    assert (
        not rerank(table, fl.ExposureShare({"rare": (0, 0.9)}), scope="pooled")["closest"]
        .any()
        .compute()
    )
    with pytest.raises(fl.InputError, match=r"names \['old'\]"):
        rerank(table, fl.ExposureShare({"old": (0, 0.5)}))


@pytest.mark.parametrize(
    ("constraints", "options"),
    [
        (fl.ExposureShare(each=(0.02, 1)), {"group": "artist", "draw": "round"}),
        (fl.Gini(), {"group": "artist", "max_loss": 0.02, "tolerance": 1e-2}),
        ([fl.DemographicParity(0.9), fl.AtMost(1, on="artist")], {}),
        (fl.DemographicParity(0.9), {"group": "tags", "attention": fl.Cascade(0.8, 0.5)}),
        (fl.DemographicParity(0.9), {"k": None}),
    ],
)
def test_every_pooled_goal_gives_the_lists_in_memory(in_process, constraints, options):
    table = TABLE.assign(artist=TABLE["film"] // 5, tags=tags(TABLE))
    table["score"] = table["score"].mask(table["film"] == 7, -np.inf)
    table.loc[table["user"] > "u8", "user"] = "long"
    table, options = table.drop_duplicates(["user", "film"]), options | {"scope": "pooled"}
    ranked = rerank(spread(table), constraints, **options).compute()
    expected = rerank(table, constraints, **options)
    pd.testing.assert_frame_equal(ranked.sort_index(), expected.sort_index(), check_dtype=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": "film", "k": 3},
        {"group": ["era", "studio"], "rules": [fl.AtMost(2, on="era")]},
        {"group": "tags", "item": None, "attention": fl.Cascade(0.5, 0.5)},
        {"candidates": "all", "score": None, "repeat": "request"},
        {"unknown": "ignore", "repeat": "request", "query": ["user", "site"]},
    ],
)
def test_an_audit_gives_the_figures_in_memory(in_process, options):
    table = TABLE.assign(tags=tags(TABLE), site="shop")
    logs = [greedy(table.assign(score=-table["score"]), 4), greedy(table, 2)]
    logs = [log.assign(score=log["score"].abs(), request=at) for at, log in enumerate(logs)]
    if "repeat" in options:
        logs[0] = pd.concat(logs, ignore_index=True)
    if "unknown" in options:
        table = table[(table["film"] > 9) & (table["user"] != "u3")]
    if "candidates" in options:
        table = table.drop_duplicates("film")
    options = NAMES | {"k": 4} | options
    expected = [fl.audit(table, log, **options) for log in logs]
    reports = [
        fl.audit(spread(table, 5), spread(logs[0], 2), **options),
        fl.audit(KINDS["polars"](table), spread(logs[1], 9), **options),
    ]
    for report, wanted in zip(reports, expected, strict=True):
        assert_same_audit(report, wanted)
    changes = (after.compare(before).to_pandas() for before, after in (reports, expected))
    pd.testing.assert_frame_equal(*changes, rtol=1e-6, atol=1e-9)


def test_impressions_alone_are_refused(in_process):
    log = greedy(TABLE[TABLE["user"] < "u11"], 4)  # so few queries that some parts have none
    for table, ranked in ((spread(log, 9), spread(log)), (log, spread(log))):
        with pytest.raises(fl.InputError, match='candidates="all"'):
            fl.audit(table, ranked, **NAMES)


def test_dates_in_polars_meet_dates_on_dask(in_process):
    table = TABLE.assign(user=[date.fromordinal(730_000 + int(u[1:])) for u in TABLE["user"]])
    log = greedy(table, 2)
    report = fl.audit(spread(table), KINDS["polars"](log), **NAMES)
    assert_same_audit(report, fl.audit(table, log, **NAMES))


def test_ctrl_c_leaves_no_work_on_the_cluster(client, monkeypatch):
    def interrupt(futures):
        raise KeyboardInterrupt

    monkeypatch.setattr("distributed.as_completed", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:  # whose traceback still holds the parts
        rerank(spread(TABLE).map_partitions(lambda rows: time.sleep(1) or rows, meta=TABLE[:0]))
    monkeypatch.undo()
    deadline = time.monotonic() + 30
    while (tasks := client.cluster.scheduler.tasks) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert caught.tb
    assert not tasks


def test_padding_and_placeholders_are_read_as_in_memory(in_process):
    table = TABLE.assign(film=(TABLE["film"] + 2**60).astype("Int64"))
    longer = padded(table, None)
    ranked = rerank(spread(longer)).compute()
    assert rankings(ranked) == rankings(rerank(table))
    log = ranked.assign(film=ranked["film"].mask(ranked["rank"] % 2 == 0))
    report = fl.audit(spread(longer), KINDS["polars"](log), **NAMES)
    assert_same_audit(report, fl.audit(table, log, **NAMES))


def test_dasks_global_settings_are_never_changed(in_process, monkeypatch):
    table, changes = spread(TABLE.assign(era=tags(TABLE))), []
    monkeypatch.setattr(dask.config.set, "_assign", lambda _, *change, **__: changes.append(change))
    monkeypatch.setattr(dask.callbacks.Callback, "__enter__", lambda self: changes.append(self))
    ranked = rerank(table)
    fl.audit(table, ranked, **NAMES)
    fl.audit(table, greedy(TABLE, 2), **NAMES)
    assert not changes
    assert {type(labels) for labels in ranked["era"].compute()} == {list}
    assert ranked.dtypes.equals(ranked.compute().dtypes)
    assert len(ranked[ranked["rank"] == 1][["user"]]) == TABLE["user"].nunique()
