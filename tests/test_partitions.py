"""`rerank` on Dask, with a real cluster of two worker processes on loopback."""

import logging
import os
import signal

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fairlp as fl
from fairlp.solvers.pooled import stages as pooled
from fairlp.tables.partitions import DaskParts
from tests.synthetic_table import NAMES, candidates, rankings

SCOPES = ("query", "pooled")
TABLE = candidates(150)


def rerank(table, constraints=None, **options):
    defaults = NAMES | {"k": 5, "rng": 0, "on_infeasible": "closest"}
    return fl.rerank(table, constraints, **defaults | options)


@pytest.fixture
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(("scope", "fatal"), [("query", 1), ("pooled", 8)])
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
    assert through_parquet("calm") == expected

    collect, calls, pids = DaskParts.collect, [], client.run(os.getpid)

    def collect_then_kill(parts, work):
        calls.append(collect(parts, work))
        if len(calls) == fatal:
            held = client.has_what()
            os.kill(pids[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)
        return calls[-1]

    monkeypatch.setattr(DaskParts, "collect", collect_then_kill)
    assert through_parquet("killed") == expected
    assert len(calls) > fatal
    assert len(set(pids) & set(client.nthreads())) == 1


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("count", [1, 7])
def test_partitioning_leaves_no_trace(in_process, scope, count, monkeypatch):
    monkeypatch.setattr(pooled, "SAMPLED_FROM", 50)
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
    ],
)
def test_errors_that_span_partitions(in_process, second, message):
    with pytest.raises(fl.InputError, match=message):
        rerank(dd.concat([dd.from_pandas(TABLE), dd.from_pandas(second)]))
