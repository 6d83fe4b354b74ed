"""What rules cost in time, on the movies: 2,581 lists of 100, and ten slots."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

import fairlp as fl
from benchmarks.harness import DATA, duration, report, seconds

K = 10
PARITY = fl.DemographicParity(on="era")
CAP = fl.AtMost(3, on="genre")


def movies():
    """Scores and codes of era and genre, each (2581, 100). Era 0 is the commonest, 2 the rarest."""
    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    codes = {on: table[on].value_counts().index.get_indexer(table[on]) for on in ("era", "genre")}
    groups = {on: each.reshape(-1, 100) for on, each in codes.items()}
    return table["score"].to_numpy().reshape(-1, 100), groups


def batch(scores, groups, scope):
    options = {"k": K, "scope": scope, "on_infeasible": "closest", "progress": False}
    return lambda constraints: fl.solve_batch(scores, groups, constraints, **options).sample(rng=0)


def online(scores, groups):
    requests = [(u, {on: each[at] for on, each in groups.items()}) for at, u in enumerate(scores)]

    def serve(constraints):
        ranker = fl.OnlineRanker(constraints, k=K)
        for request in requests:
            ranker.rank(*request)

    return serve


def beside_parity(work, run, rules, size):
    without = seconds(lambda: run([PARITY]), repeats=3)
    ruled = seconds(lambda: run([PARITY, *rules]), repeats=3)
    report(work, f"{duration(ruled / size)} a list, {ruled / without:.1f}× the time without")


def by_milp(scores, bounds):
    """The best ranking's utility, where each of `bounds` is (items, slots, least, most)."""
    n, gains = len(scores), np.outer(scores, fl.position_weights("logarithmic", K)).ravel()
    items, slots, least, most = zip(*bounds, strict=True)
    counts = sparse.csr_array([np.outer(*pair).ravel() for pair in zip(items, slots, strict=True)])
    rows = [
        LinearConstraint(sparse.kron(sparse.eye(n), np.ones((1, K))), 0, 1),
        LinearConstraint(sparse.kron(np.ones((1, n)), sparse.eye(K)), 1, 1),
        LinearConstraint(counts, least, most),
    ]
    exact = {"mip_rel_gap": 0}
    return -milp(-gains, constraints=rows, integrality=1, bounds=Bounds(0, 1), options=exact).fun


def alone(work, scores, groups, rules, bounds):
    """Rules alone against `milp`, which takes ``bounds(era, genre)`` of the first 30 lists."""
    run = batch(scores, groups, "query")
    ours = seconds(lambda: run(rules), repeats=3) / len(scores)
    found = fl.solve_batch(scores, groups, rules, k=K, on_infeasible="closest")
    some = np.flatnonzero((found.status == "optimal") & (found.sample().min(1) >= 0))[:30]
    programs = [(scores[at], bounds(groups["era"][at], groups["genre"][at])) for at in some]
    np.testing.assert_allclose([by_milp(*each) for each in programs], found.utility[some])
    theirs = seconds(lambda: [by_milp(*each) for each in programs], repeats=1) / len(some)
    report(work, f"{duration(ours)} a list, {theirs / ours:,.0f}× faster than `milp`")


def caps(era, genre):
    return [(genre == g, np.ones(K), 0, 3) for g in np.unique(genre)]


def caps_and_floor(era, genre):
    return [*caps(era, genre), (era == 1, np.arange(K) < 5, 1, K)]


def main():
    scores, groups = movies()
    paths = {
        "each list fair": batch(scores, groups, "query"),
        "pooled": batch(scores, groups, "pooled"),
        "online": online(scores, groups),
    }
    floor = fl.AtLeast(1, 1, top=5, on="era")
    for name, rules in {
        "at most 3 a genre": [CAP],
        "`FairPrefixes` by era": [fl.FairPrefixes(1, p=0.25, on="era")],
        "a floor and a pin by era": [floor, fl.Pin(0, slot=3, on="era")],
    }.items():
        for path, run in paths.items():
            beside_parity(f"Parity by era and {name}, {path}", run, rules, len(scores))
    alone("At most 3 a genre, alone", scores, groups, [CAP], caps)
    alone("The same and a floor by era, which cross", scores, groups, [CAP, floor], caps_and_floor)
