"""The people-you-may-know experiment at full size, on a synthetic graph and on Deezer's.

The suite runs three seeds, for the time a request. As a script, this runs ten on both graphs, and
prints the figures in docs/experiments/marketplace.md.
"""

import networkx as nx

import fairlp as fl
from benchmarks.harness import DATA, duration, report


def deezer_graph() -> nx.Graph:
    import pandas as pd

    nodes, edges = (pd.read_csv(DATA / "deezer_social" / f"{n}.csv") for n in ("nodes", "edges"))
    graph = nx.from_pandas_edgelist(edges, "node_1", "node_2")
    graph.add_nodes_from((node, {"group": target}) for node, target in nodes.to_numpy().tolist())
    return graph


def full() -> None:
    options = {"settings": [(10, 50)], "seeds": 10, "rng": 0}
    print(fl.simulate.marketplace(**options), end="\n\n", flush=True)
    if (DATA / "deezer_social").exists():
        print(fl.simulate.marketplace(deezer_graph(), **options))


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
