"""`rerank` against pandas, and the pooled solver's sweeps, on the movie table."""

import pandas as pd

import fairlp as fl
from benchmarks.harness import DATA, duration, report, seconds

NAMES = {"query": "user", "item": "film", "score": "score", "group": "era"}


def rerank(table):
    orders = (["score"], False), (["user", "score"], [True, False])
    greedy = min(
        seconds(lambda by=by, up=up: table.sort_values(by, ascending=up).groupby("user").head(10))
        for by, up in orders
    )
    ours = seconds(lambda: fl.rerank(table, k=10, rng=0, **NAMES))
    report(
        '`rerank`, movies by `era`, scope "query"',
        f"{duration(ours)}, {ours / greedy:.1f}× pandas' `sort_values` and `groupby.head`",
        "at most 3×",
        ours <= 3 * greedy,
    )
    pooled = seconds(lambda: fl.rerank(table, k=10, scope="pooled", rng=0, **NAMES))
    report('The same, scope "pooled"', f"{duration(pooled)}, {pooled / greedy:.1f}×")
    ranked = fl.rerank(table, k=10, rng=0, **NAMES)
    audit = seconds(lambda: fl.audit(table, ranked, **NAMES))
    report("`audit` of those rankings", f"{duration(audit)}, {audit / greedy:.1f}×")


def sweeps(table):
    scores, genres = (table[name].to_numpy().reshape(-1, 100) for name in ("score", "genre"))
    parity, treatment = (
        fl.solve_batch(scores, genres, constraint, k=10, scope="pooled").sweeps
        for constraint in (fl.DemographicParity(), fl.DisparateTreatment())
    )
    report(
        "Pooled, movies by `genre` (18 groups)",
        f"{parity} sweeps for parity, {treatment} for treatment",
        "at most 300",
        max(parity, treatment) <= 300,
    )


def main():
    path = DATA / "movies" / "candidates.csv.gz"
    if not path.exists():
        report("Tables", "skipped: the movie table is absent; set FAIRLP_DATA to its folder")
        return
    table = pd.read_csv(path)
    rerank(table)
    sweeps(table)
