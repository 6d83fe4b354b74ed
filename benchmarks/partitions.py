"""`rerank` and `audit` on synthetic rows from Parquet, on two Dask workers of 2 GB each."""

import logging
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import fairlp as fl
from benchmarks.harness import duration, peak_bytes, report
from benchmarks.providers import as_shares, floors
from benchmarks.scale import synthetic
from benchmarks.tables import NAMES, provider_table

OPTIONS = {"k": 10, "rng": 0, "progress": False}


def write_parquet(folder, users):
    """Fifty files that each hold two films of every user, so that every query is split."""
    rng, eras = np.random.default_rng(0), ["new", "recent", "classic"]
    for at in range(50):
        scores, groups = (each.ravel() for each in synthetic(users // 50, rng))
        columns = {
            "user": np.repeat(np.arange(users), 2),
            "film": np.tile([2 * at, 2 * at + 1], users),
            "score": scores,
            "era": pd.Categorical.from_codes(groups, eras),
        }
        pd.DataFrame(columns).to_parquet(folder / f"{at}.parquet")


@contextmanager
def workers():
    """Two fresh workers. The work must lose neither."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        started = set(client.nthreads())
        yield client
        assert set(client.nthreads()) == started, "a worker ran out of memory"


def timed(client, work):
    """The result of `work`, its time, and words for the time and the workers' peak."""
    start = time.perf_counter()
    result = work()
    took, peak = time.perf_counter() - start, max(client.run(peak_bytes).values())
    return result, took, f"{duration(took)}; workers peak at {peak / 1e9:.2f} GB"


def reranked(folder, scope, users):
    """The time of a rerank, whose rankings are left in a folder named after the `scope`."""
    table = dd.read_parquet(folder / "table")
    with workers() as client:
        _, took, words = timed(
            client,
            lambda: fl.rerank(table, scope=scope, **OPTIONS, **NAMES).to_parquet(folder / scope),
        )
    report(f'`rerank` on Dask, {100 * users:,} rows, Parquet in and out, scope "{scope}"', words)
    return took


def parity(folder, users):
    pooled, query = (reranked(folder, scope, users) for scope in ("pooled", "query"))
    table, ranked = (dd.read_parquet(folder / name) for name in ("table", "pooled"))
    with workers() as client:
        audit, took, words = timed(client, lambda: fl.audit(table, ranked, progress=False, **NAMES))
    report(
        f"`audit` of the pooled rankings on Dask, {100 * users:,} rows",
        f"{words}; {took / pooled:.2f}× and {took / query:.2f}× those two times; "
        f"parity {audit.ratios['demographic_parity']:.4f}",
    )


def providers(folder, users):
    table = provider_table(users)
    shares = as_shares(floors(table["provider"].to_numpy().reshape(-1, 100)), users)
    options = OPTIONS | NAMES | {"group": "provider", "scope": "pooled"}
    start = time.perf_counter()
    fl.rerank(table, shares, **options)
    in_memory = time.perf_counter() - start
    dd.from_pandas(table, chunksize=1_000_000).to_parquet(folder / "market")
    with workers() as client:
        market = dd.read_parquet(folder / "market")
        _, took, words = timed(
            client, lambda: fl.rerank(market, shares, **options).to_parquet(folder / "floors")
        )
    report(
        f"`rerank` on Dask, {len(table):,} rows, floors for {len(shares.shares):,} providers",
        f"{words}; {took / in_memory:.1f}× the {duration(in_memory)} in memory",
    )


def main(users=500_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "table").mkdir()
        write_parquet(folder / "table", users)
        parity(folder, users)
        providers(folder, 2 * users // 5)
