import networkx as nx
import numpy as np
import pytest
from scipy import stats

import fairlp as fl
from fairlp.simulate.marketplace import as_network, block_graph, marketplace
from fairlp.simulate.reports import ShownRanking, measure_run

SMALL = {"iterations": 150, "seeds": 2, "settings": [(5, 20)], "rng": 0}


def small_graph():
    return block_graph(120, within_majority=0.15, within_minority=0.06, between=0.05, rng=0)


def labelled(graph, labels):
    nx.set_node_attributes(graph, dict(zip(graph, labels, strict=True)), "group")
    return graph


def test_scores_follow_the_formula_as_connections_form():
    graph = nx.relabel_nodes(small_graph(), lambda node: f"member {node}")
    points = np.random.default_rng(0).random((120, 3))
    nx.set_node_attributes(graph, dict(zip(graph, points, strict=True)), "x")
    adjacency, minor = nx.to_numpy_array(graph), np.arange(120) >= 78
    density = np.where(
        minor,
        (adjacency[minor][:, minor].sum() + 1) / (42 * 41 + 1),
        (adjacency[minor][:, ~minor].sum() + 1) / (42 * 78 + 1),
    )
    network = as_network(graph, "group", "x", None)
    for viewer in (100, 119, 100):
        members, scores = network.candidates(viewer, 0.4, 2.0)
        assert set(members) == set(np.flatnonzero(adjacency[viewer] == 0)) - {viewer}
        distance = np.linalg.norm(points - points[viewer], axis=1)
        expected = density * np.exp(0.4 * (adjacency @ adjacency)[viewer]) * np.exp(-2 * distance)
        np.testing.assert_allclose(scores, expected[members])
        network.graph.add_edges_from((viewer, member) for member in members[:9])
        adjacency[viewer, members[:9]] = adjacency[members[:9], viewer] = 1


def test_the_measures_of_a_run():
    requests = [
        ShownRanking(True, 0.3, 4, 3, 5, 1),
        ShownRanking(True, 0, 2, 2, 2, 1),
        ShownRanking(False, -0.6, 2, 1, 3, 4),
    ]
    assert measure_run(requests, [3, 2]) == pytest.approx((-0.1, 0.3, 0.6, 0.75, 0.8, 2, 1, 2.5))


def test_every_method_runs_and_the_fair_ones_are_fair():
    graph = small_graph()
    edges = graph.number_of_edges()
    summary = marketplace(graph, **SMALL | {"iterations": 400}).summary()
    gap, kept, share = (
        dict(zip(summary["method"], summary[name], strict=True))
        for name in ("delta_dp", "utility_kept", "destination_share")
    )
    assert graph.number_of_edges() == edges
    assert gap["noReranker"] > 0.04
    assert max(abs(gap["primal"]), abs(gap["online"])) < 0.02
    assert kept["noReranker"] == pytest.approx(1)
    assert kept["online"] > kept["primal"]
    assert share["online"] > 0.8
    assert share["onlineWithDynamic"] == pytest.approx(0.65, abs=0.05)
    # Without catching up, what an infeasible request leaves unequal is never made good.
    assert 0.65 < share["primalWithDynamic"] < share["primal"] - 0.05
    assert abs(gap["primalWithDynamic"]) < 0.02
    assert kept["primalWithDynamic"] < kept["primal"]


def test_the_default_graph_gives_the_majority_about_70_percent_unaided():
    result = marketplace(methods=["noReranker"], settings=[(10, 50)], seeds=2, rng=0)
    assert result.summary()["destination_share"] == pytest.approx([0.7], abs=0.04)
    assert "synthetic" in repr(result)


def test_a_seed_repeats_and_no_method_depends_on_the_others():
    alone, together = (
        marketplace(small_graph(), methods=methods, **SMALL | {"seeds": 3})
        for methods in (["primal"], ["online", "primal"])
    )
    values = alone.by_seed["utility_kept"]
    assert values == together.by_seed["utility_kept"][3:]
    high = stats.t.interval(0.95, 2, scale=stats.sem(values))[1]
    assert alone.summary()["utility_kept_margin"] == pytest.approx([high])


@pytest.mark.parametrize("method", ["primal", "primalWithDynamic"])
def test_the_primal_methods_run_in_cvxpy_too(method):
    options = SMALL | {"iterations": 3, "methods": [method], "acceptance": 0}
    kept = [
        marketplace(small_graph(), primal_path=path, **options).summary()["utility_kept"]
        for path in ("exact", "primal")
    ]
    assert kept[0] == pytest.approx(kept[1], abs=0.05)


def test_primal_with_dynamic_samples_the_program_of_the_slides():
    statuses = []

    def program(k, rng):
        ledger, sizes = fl.Ledger({0: 78, 1: 42}), np.array([78, 42])
        constraints = [fl.DemographicParity(), fl.MultiSession(ledger, catch_up=0)]

        def rank(scores, groups):
            solution = fl.solve(scores, groups, constraints, k=k, on_infeasible="closest")
            statuses.append(solution.status)
            # Parity holds even where the two constraints cannot both.
            exposure = np.bincount(groups, solution.exposure) / np.bincount(groups)
            assert exposure[0] == pytest.approx(exposure[1])
            levels = np.array(list(ledger.levels.values()))
            change = np.bincount(groups, scores * solution.exposure) / sizes - 0.01 * levels
            if solution.status == "optimal":
                assert change[0] == pytest.approx(change[1], abs=1e-9)
            ranking = solution.sample(rng=rng)
            ledger.record(solution, ranking)
            return ranking

        return rank

    methods = ["primalWithDynamic", {"copy": program}]
    summary = marketplace(small_graph(), methods=methods, **SMALL).summary()
    assert set(statuses) == {"optimal", "closest"}
    for name in ("delta_dp", "destination_share", "utility_kept"):
        assert summary[name][0] == pytest.approx(summary[name][1])


def test_members_may_run_out_of_strangers():
    graph = labelled(nx.path_graph(4), "aabc")
    summary = marketplace(graph, acceptance=1, **SMALL | {"iterations": 40}).summary()
    assert min(summary["utility_kept"]) > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": "edges.csv"}, "networkx graph"),
        ({"graph": nx.DiGraph([(0, 1)])}, "undirected"),
        ({"graph": nx.path_graph(3)}, "3 of 3 lack it"),
        ({"graph": nx.Graph()}, "makes 0"),
        ({"graph": labelled(nx.path_graph(3), "aaa")}, "makes 1"),
        ({"graph": labelled(nx.path_graph(3), ["a", None, "b"])}, "missing label at node 1"),
        ({"features": "group"}, "features must hold numbers"),
        ({"graph": labelled(nx.path_graph(2), [["a"], ["b"]])}, "one label a member"),
        ({"methods": []}, "one name or more"),
        ({"methods": ["dual"]}, "cannot hold 'dual'. Use built-in names like .*'primal'"),
        ({"settings": [(10, 50, 1)]}, "pairs"),
        ({"settings": [(0, 50)]}, "k must be an integer"),
        ({"settings": (10, 50)}, "pairs"),
        ({"settings": [{5, 10}]}, "pairs"),
        ({"seeds": 1}, "seeds"),
        ({"iterations": 10**9}, "limit"),
        ({"closure": 1000}, "Lower closure"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fl.InputError, match=message):
        marketplace(**{"graph": small_graph()} | SMALL | options)


def test_a_block_graph_has_its_densities_and_a_size_limit():
    graph = block_graph(300, within_majority=0.3, within_minority=0.1, between=1e-200, rng=0)
    parts = sorted(nx.connected_components(graph), key=len)
    assert [len(part) for part in parts] == [105, 195]
    densities = [nx.density(graph.subgraph(part)) for part in parts]
    assert densities == pytest.approx([0.1, 0.3], abs=0.015)
    with pytest.raises(fl.InputError, match="limit is 10,000"):
        block_graph(10**6)
