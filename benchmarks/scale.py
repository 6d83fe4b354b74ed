"""A million pooled lists in memory and, with ``--dask``, 50 million rows on two small workers.

The data is synthetic: uniform scores that favour the largest of three groups.
"""

import argparse
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fairlp as fl
from benchmarks.harness import duration, report, seconds

NAMES = {"query": "user", "item": "film", "score": "score", "group": "era"}


def synthetic(size, rng):
    """Scores and labels of `size` lists, made in pieces so that they set no peak of their own."""
    scores, groups = np.empty((size, 100)), np.empty((size, 100), np.int64)
    for at in range(0, size, 10_000):
        some = slice(at, at + 10_000)
        groups[some] = rng.choice(3, groups[some].shape, p=[0.6, 0.3, 0.1])
        scores[some] = rng.random(groups[some].shape) * (1 - 0.1 * groups[some])
    return scores, groups


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def pooled(size):
    """The times of the solver and of a sort, the sweeps, and the process's peak over the input."""
    scores, groups = synthetic(size, np.random.default_rng(0))
    sweeps = []

    def solve():
        batch = fl.solve_batch(scores, groups, k=10, scope="pooled", progress=False)
        sweeps.append(batch.sweeps)

    ours = seconds(solve, repeats=3)
    peak = peak_bytes() / (scores.nbytes + groups.nbytes)
    return ours, seconds(lambda: np.argsort(scores), repeats=3), sweeps[0], peak


def million():
    # A fresh process, so that the peak is this work's own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (tenth, *_), (ours, sort, sweeps, peak) = pool.map(pooled, (100_000, 1_000_000))
    report(
        "Pooled `solve_batch`, 1,000,000 × 100, k=10, 3 groups",
        f"{duration(ours)} in {sweeps} sweeps, {ours / sort:.1f}× `np.argsort`",
        "at most 8×",
        ours <= 8 * sort,
    )
    report("Its process's peak memory", f"{peak:.2f}× the scores and labels", "under 3×", peak < 3)
    growth = ours / tenth
    report("Its time over that of 100,000 lists", f"{growth:.1f}×", "linear", growth <= 11)


def write_parquet(folder, users):
    """Fifty files that each hold two films of every user, so that every query is split."""
    import pandas as pd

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
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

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


def main(dask=False):
    if not dask:
        million()
        return
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(Path(folder), 500_000)
        for scope in ("pooled", "query"):
            partitioned(folder, scope, 500_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dask", action="store_true", help="run the Dask benchmark instead")
    main(parser.parse_args().dask)
