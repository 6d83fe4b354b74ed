"""The people-you-may-know experiment at full size, on a synthetic graph and on Deezer's.

The suite runs three seeds, for the time a request. As a script, this runs ten, and prints the
tables of docs/experiments/marketplace.md in Markdown.
"""

import argparse
from collections.abc import Callable

import networkx as nx

import fairlp as fl
from benchmarks.harness import DATA, duration, report

HEADINGS = {
    "delta_dp": "ΔDP",
    "abs_delta_dp": "Absolute ΔDP",
    "source_share": "Source share",
    "destination_share": "Destination share",
    "utility_kept": "Utility kept",
}
WITH_MARGINS = ("delta_dp", "destination_share", "utility_kept")

# The table in the slides on Basu et al., 2020: the first four measures, by k, refresh and method.
# At (20, 20) they repeat the other two rows of (20, 50).
SLIDES = {
    (10, 50, "noReranker"): (-0.0216, 0.1964, 0.5100, 0.7051),
    (10, 50, "primal"): (0.0179, 0.1671, 0.5024, 0.5371),
    (10, 50, "dualNoDynamic"): (0.0055, 0.2125, 0.5100, 0.5860),
    (10, 50, "dualWithDynamic"): (0.0249, 0.2008, 0.5100, 0.5706),
    (20, 50, "noReranker"): (-0.0072, 0.1182, 0.5100, 0.7059),
    (20, 50, "primal"): (0.0109, 0.1002, 0.5023, 0.5269),
    (20, 50, "dualNoDynamic"): (0.0122, 0.1090, 0.5099, 0.5536),
    (20, 50, "dualWithDynamic"): (0.0155, 0.1099, 0.5099, 0.5371),
    (20, 20, "dualNoDynamic"): (0.0177, 0.1105, 0.5099, 0.5210),
    (20, 20, "dualWithDynamic"): (0.0185, 0.1090, 0.5099, 0.5166),
}


def deezer_graph() -> nx.Graph:
    import pandas as pd

    nodes, edges = (pd.read_csv(DATA / "deezer_social" / f"{n}.csv") for n in ("nodes", "edges"))
    graph = nx.from_pandas_edgelist(edges, "node_1", "node_2")
    graph.add_nodes_from((node, {"group": target}) for node, target in nodes.to_numpy().tolist())
    return graph


def measure(graph: nx.Graph | None, **options: object) -> list[dict]:
    """A row for each setting and method. Every call meets the same graphs and viewers."""
    summary = fl.simulate.marketplace(graph, seeds=10, rng=0, **options).summary()
    return summary.to_pandas().to_dict("records")


def print_table(title: str, rows: list[dict], slides: dict) -> None:
    print(f"### {title}\n\n| k, refresh | Method | {' | '.join(HEADINGS.values())} |")
    print("|---" * (len(HEADINGS) + 2) + "|")
    for row in rows:
        figures = slides.get((row["k"], row["refresh"], row["method"]), ())
        theirs = dict(zip(HEADINGS, figures, strict=False))
        cells = [
            f"{row[name]:z.3f}"
            + (f" ±{row[f'{name}_margin']:.3f}" if name in WITH_MARGINS else "")
            + (f" [{theirs[name]:.4f}]" if name in theirs else "")
            for name in HEADINGS
        ]
        figures = " | ".join(cells).replace("-", "−")
        print(f"| {row['k']}, {row['refresh']} | {row['method']} | {figures} |")
    left_out = [
        row[f"{name}_margin"] for row in rows for name in HEADINGS if name not in WITH_MARGINS
    ]
    print(f"\nThe margins that are left out are at most {max(left_out):.3f}.\n", flush=True)


def three_settings(graph: nx.Graph | None) -> list[dict]:
    """The slides' settings. Only the dual methods depend on the refresh."""
    duals = ["dualNoDynamic", "dualWithDynamic"]
    rows = measure(graph, settings=[(10, 50), (20, 50)])
    return rows + measure(graph, settings=[(20, 20)], methods=duals)


def program(population: list[int], catch_up: float | None, parity_first: bool = True) -> Callable:
    """The factory of a variant of primalWithDynamic."""

    def factory(k, rng):
        ledger = fl.Ledger(dict(enumerate(population)))
        constraints = [fl.DemographicParity(), fl.MultiSession(ledger, catch_up)]
        if not parity_first:
            constraints.reverse()

        def rank(scores, groups):
            solution = fl.solve(scores, groups, constraints, k=k, on_infeasible="closest")
            ranking = solution.sample(rng=rng)
            ledger.record(solution, ranking)
            return ranking

        return rank

    return factory


def variants() -> list[dict]:
    """What moves primalWithDynamic's share: the catching up, the populations and the split."""
    methods = {
        "The default `catch_up`": program([650, 350], None),
        "Equal totals, parity first": program([1, 1], 0),
        "Equal totals, parity second": program([1, 1], 0, parity_first=False),
    }
    halves = fl.simulate.block_graph(majority=0.5, rng=0)
    rows = measure(None, settings=[(10, 50)], methods=methods)
    even = {"Groups of 500 and 500": program([500, 500], 0)}
    return rows + measure(halves, settings=[(10, 50)], methods=even)


def full() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = ("synthetic", "deezer", "variants")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    wanted = parser.parse_args().tables
    if "synthetic" in wanted:
        print_table("The synthetic graph", three_settings(None), SLIDES)
    if "deezer" in wanted and (DATA / "deezer_social").exists():
        print_table("Deezer's social graph", three_settings(deezer_graph()), {})
    if "variants" in wanted:
        print_table("Variants of primalWithDynamic", variants(), {})


def main() -> None:
    in_cvxpy = {"methods": ["primal"], "primal_path": "primal", "iterations": 20}
    for suffix, options in (("", {}), (" in cvxpy", in_cvxpy)):
        summary = fl.simulate.marketplace(settings=[(10, 50)], seeds=3, rng=0, **options).summary()
        columns = (summary[name] for name in ("method", "seconds", "seconds_margin"))
        for method, seconds, margin in zip(*columns, strict=True):
            work = f"Marketplace, 1,000 synthetic members, k=10, {method}{suffix}"
            report(work, f"{duration(seconds)} ± {duration(margin)} a request")


if __name__ == "__main__":
    full()
