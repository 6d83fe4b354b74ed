"""`rerank` and `audit` against pandas, on the movie table and on a synthetic marketplace."""

import numpy as np
import pandas as pd

import fairlp as fl
from benchmarks.harness import DATA, duration, report, seconds
from benchmarks.providers import marketplace

NAMES = {"query": "user", "item": "film", "score": "score", "group": "era"}
GREEDY = "pandas' `sort_values` and `groupby.head`"


def greedy_seconds(table, repeats=7):
    """The time of the greedy top ten, by the quicker of two sorts."""

    def top(by, rising):
        return table.sort_values(by, ascending=rising).groupby("user").head(10)

    orders = (["score"], False), (["user", "score"], [True, False])
    return min(seconds(lambda order=order: top(*order), repeats) for order in orders)


def movies(table):
    greedy = greedy_seconds(table)
    ranked = fl.rerank(table, k=10, rng=0, **NAMES)
    ours = seconds(lambda: fl.rerank(table, k=10, rng=0, **NAMES))
    report(
        '`rerank`, movies by `era`, scope "query"',
        f"{duration(ours)}, {ours / greedy:.1f}× {GREEDY}",
    )
    pooled = seconds(lambda: fl.rerank(table, k=10, scope="pooled", rng=0, **NAMES))
    report('The same, scope "pooled"', f"{duration(pooled)}, {pooled / greedy:.1f}×")
    audit = seconds(lambda: fl.audit(table, ranked, **NAMES))
    report("`audit` of those rankings", f"{duration(audit)}, {audit / greedy:.1f}×")


def provider_table(users):
    """The synthetic marketplace as a table."""
    scores, providers = marketplace(users, np.random.default_rng(0))
    user, film = np.divmod(np.arange(scores.size), 100)
    return pd.DataFrame(
        {"user": user, "film": film, "score": scores.ravel(), "provider": providers.ravel()}
    )


def many_groups(users):
    table = provider_table(users)
    names, greedy = NAMES | {"group": "provider"}, greedy_seconds(table, 1)
    ranked = fl.rerank(table, [], k=10, **names)
    audit = seconds(lambda: fl.audit(table, ranked, **names), 1)
    report(
        f"`audit`, {len(table):,} synthetic rows of {table['provider'].nunique():,} providers",
        f"{duration(audit)}, {audit / greedy:.1f}× {GREEDY}",
    )


def main(users=100_000):
    path = DATA / "movies" / "candidates.csv.gz"
    if path.exists():
        movies(pd.read_csv(path))
    else:
        report("The movie table", "skipped: it is absent; set FAIRLP_DATA to its folder")
    many_groups(users)
