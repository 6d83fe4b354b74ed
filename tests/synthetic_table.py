"""A synthetic table of candidates, awkward on purpose, and the kinds of frame that hold it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

NAMES = {"query": "user", "item": "film", "score": "score", "group": "era"}
KINDS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "pyarrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
}


def candidates(users=60, seed=0, longest=25):
    """Lists of 1 to `longest` films in shuffled rows, with many tied scores and some zeros."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, longest + 1, users)
    films = np.concatenate([rng.choice(200, length, replace=False) for length in lengths])
    era = rng.choice(3, 200, p=[0.6, 0.3, 0.1])[films]
    table = pd.DataFrame(
        {
            "user": np.repeat([f"u{user}" for user in range(users)], lengths),
            "film": films,
            "score": (rng.random(len(films)) * (1 - 0.2 * era)).round(1),
            "era": np.array(["new", "recent", "classic"])[era],
            "studio": films % 2,
        }
    )
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def as_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def rankings(ranked):
    """What a result says, whatever its kind and order."""
    rows = as_pandas(ranked)[["user", "rank", "film", "propensity"]]
    return sorted(rows.itertuples(index=False, name=None))


def greedy(table, k, query="user"):
    top = table.sort_values("score", ascending=False, kind="stable").groupby(query).head(k)
    return top.assign(rank=top.groupby(query).cumcount() + 1)


def tags(table):
    """For each row, its film's era and up to two more labels."""
    rows = zip(table["era"], table["film"], strict=True)
    return [[era, *["long"] * (film % 3 == 0), *["funny"] * (film % 4 == 0)] for era, film in rows]


def assert_same_audit(report, expected):
    for name in ("by_group", "by_query", "spread", "by_rule"):
        tables = (getattr(each, name).to_pandas() for each in (report, expected))
        pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=1e-9, atol=1e-12)
    intervals = ([*each.intervals.values()] for each in (report, expected))
    np.testing.assert_allclose(*intervals, rtol=1e-6, atol=1e-12)
    for name in ("gini", "coverage", "utility", "expected_exposure_loss", "unknown", "unranked"):
        np.testing.assert_allclose(getattr(report, name), getattr(expected, name), rtol=1e-9)


def padded(table, film, width=26):
    """`table` with rows of this `film` and no score, until each query has `width` rows."""
    lacking = width - table.groupby("user").size()
    rows = pd.DataFrame({"user": lacking.index.repeat(lacking), "film": film, "score": -np.inf})
    return pd.concat([table, rows.astype({"film": table["film"].dtype})], ignore_index=True)
