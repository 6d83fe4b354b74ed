"""The people-you-may-know experiment at full size, on a synthetic graph and on Deezer's.

By default this runs two seeds of one setting, for the time a request. ``--full`` runs every
setting with ten seeds on both graphs, and prints the tables in docs/experiments/marketplace.md.
"""

import sys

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
    print(fl.simulate.marketplace(seeds=10, rng=0), end="\n\n", flush=True)
    if (DATA / "deezer_social").exists():
        print(fl.simulate.marketplace(deezer_graph(), seeds=10, rng=0))


def main() -> None:
    summary = fl.simulate.marketplace(settings=[(10, 50)], seeds=2, rng=0).summary()
    for method, seconds in zip(summary["method"], summary["seconds"], strict=True):
        work = f"Marketplace, 1,000 synthetic members, k=10, {method}"
        report(work, f"{duration(seconds)} a request", "none", True)


if __name__ == "__main__":
    full() if "--full" in sys.argv[1:] else main()
