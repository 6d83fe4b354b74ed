"""`rerank` on 50 million synthetic rows from Parquet, on two Dask workers of 2 GB each."""

import logging
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import fairlp as fl
from benchmarks.harness import duration, peak_bytes, report
from benchmarks.scale import synthetic
from benchmarks.tables import NAMES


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


def partitioned(folder, scope, users):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as output:
        workers, start = set(client.nthreads()), time.perf_counter()
        table = dd.read_parquet(folder)
        fl.rerank(table, k=10, scope=scope, rng=0, progress=False, **NAMES).to_parquet(output)
        took, peaks = time.perf_counter() - start, client.run(peak_bytes)
        ranked = dd.read_parquet(output, columns=["era", "rank"]).compute()
    exposure = (1 / np.log2(1 + ranked["rank"])).groupby(ranked["era"]).sum()
    measures = exposure / dd.read_parquet(folder)["era"].value_counts().compute()
    ratio = measures.min() / measures.max()
    report(
        f'`rerank` on Dask, {100 * users:,} rows, Parquet in and out, scope "{scope}"',
        f"{duration(took)}; workers peak at {max(peaks.values()) / 1e9:.2f} GB; "
        f"drawn parity ratio {ratio:.4f}",
        "two workers of 2 GB",
        set(peaks) == workers and len(ranked) == 10 * users and ratio > 0.98,
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(Path(folder), 500_000)
        for scope in ("pooled", "query"):
            partitioned(folder, scope, 500_000)
