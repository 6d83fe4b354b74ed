"""The two-sided marketplace experiment: people you may know, on a graph that grows."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairlp._jit import Array, always_compile
from fairlp.api.solve import solve
from fairlp.errors import InfeasibleError, InputError, explained, require
from fairlp.inputs import (
    LARGEST,
    Rng,
    as_choice,
    as_count,
    as_floats,
    as_number,
    as_seed,
    encode,
    position_weights,
    require_at_most,
    require_type,
)
from fairlp.model import Constraint, DemographicParity
from fairlp.multi_session.constraints import MultiSession
from fairlp.multi_session.ledger import Ledger
from fairlp.online.dual_ranker import DualRanker
from fairlp.online.online_ranker import OnlineRanker
from fairlp.simulate.rankers import Entry, as_factories, as_shown, new_ranker
from fairlp.simulate.reports import (
    MarketplaceResult,
    Run,
    ShownRanking,
    measure_run,
    progress_bar,
    require_list,
)

if TYPE_CHECKING:
    from networkx import Graph

METHODS = (
    "noReranker",
    "primal",
    "primalWithDynamic",
    "dualNoDynamic",
    "dualWithDynamic",
    "online",
    "onlineWithDynamic",
)
SETTINGS = ((10, 50), (20, 50), (20, 20))
MAX_REQUESTS = 10_000_000
MAX_MEMBERS = 10_000  # networkx visits every pair to draw a block model.
MAX_GROUPS = 256  # Each is in every request's list, and a list takes no more.
SYNTHETIC_FEATURES = 10


class MarketplaceOptions(NamedTuple):
    """The arguments of `marketplace` that every run shares, checked."""

    factories: dict[str, Any]  # those of the user's methods, by name
    iterations: int
    closure: float
    similarity: float
    acceptance: float
    discount: float
    primal_path: str


def marketplace(
    graph: Graph | None = None,
    *,
    group: Hashable = "group",
    features: Hashable = None,
    methods: Entry | Sequence[Entry] = METHODS,
    settings: Sequence[tuple[int, int]] = SETTINGS,
    iterations: int = 1000,
    seeds: int = 5,
    closure: float = 0.1,
    similarity: float = 1.0,
    acceptance: float = 0.3,
    discount: float = 0.99,
    primal_path: str = "exact",
    rng: Rng = None,
    progress: bool = True,
) -> MarketplaceResult:
    """Run the people-you-may-know experiment of Basu et al., 2020.

    Each iteration draws a viewer i, and scores every member j who is not yet a connection by

        s(i, j) = p(G_i, G_j)·exp(λ·A²(i, j))·exp(−μ·‖X_i − X_j‖),

    where p is the starting graph's density of edges between two groups, A²(i, j) counts common
    neighbours, and X are the members' features. A method shows k of them, and some connect.
    Within a seed, every method starts from the same graph and meets the same viewers. The source
    gives no parameters, so the defaults are this library's assumptions.

    Parameters
    ----------
    graph
        An undirected networkx graph, which is not modified. By default each seed draws a
        synthetic `block_graph` of 1,000 members.
    group, features
        The node attributes that hold a member's group, and a number or a vector X. Without
        `features`, each seed draws synthetic ones.
    methods
        ``"noReranker"`` sorts by score. ``"primal"`` samples from each request's linear program
        under `DemographicParity`. ``"dualNoDynamic"`` is `DualRanker`, and ``"online"`` is
        `OnlineRanker`, under the same constraint. ``"primalWithDynamic"``, ``"dualWithDynamic"``
        and ``"onlineWithDynamic"`` add `MultiSession`, the first two with the slides'
        ``catch_up=0``. Where a linear program cannot meet both, parity comes first.

        An entry ``{name: factory}`` adds a ranker of your own. Each run calls
        ``factory(k=k, rng=rng)``, as it could call `OnlineRanker`, for a fresh function
        ``rank(scores, groups)`` or an object with that method. Both arguments are arrays with an
        entry for each candidate, and the groups are numbered by falling size, so 0 is the
        majority. It returns the integer positions of k distinct candidates in slot order, or of
        all of them if there are fewer.
    settings
        Pairs of k and the `DualRanker`'s refresh.
    iterations, seeds
        The requests in a run, and the number of independent runs: at least 2.
    closure, similarity
        λ and μ.
    acceptance
        A member shown in slot r connects with probability ``acceptance·v_r·s/max s``.
    discount
        The `Ledger`'s.
    primal_path
        The `method` of `solve` for the two primal methods: ``"exact"``, or ``"primal"`` to solve
        the same program far more slowly in cvxpy.
    progress
        Show a progress bar, in a terminal or a notebook.

    Raises
    ------
    InputError
        If the graph, an option or a ranking is malformed, or the runs have over 10 million
        requests.

    Examples
    --------
    >>> graph = block_graph(100, rng=0)
    >>> result = marketplace(graph, methods=["noReranker"], iterations=50, seeds=2, rng=0)
    >>> result.summary()["k"]
    [10, 20, 20]
    >>> def by_lot(k, rng):
    ...     return lambda scores, groups: rng.permutation(len(scores))[:k]
    >>> methods = ["noReranker", {"by lot": by_lot}]
    >>> marketplace(graph, methods=methods, settings=[(5, 50)], iterations=50).summary()["method"]
    ['noReranker', 'by lot']
    """
    factories = as_factories(methods, "methods", "|".join(METHODS), METHODS)
    runs, seeds = _as_runs(settings, factories), as_count(seeds, "seeds", 2)
    options = MarketplaceOptions(
        factories,
        as_count(iterations, "iterations"),
        as_number(closure, "closure", 0),
        as_number(similarity, "similarity", 0),
        as_number(acceptance, "acceptance", 0, 1),
        as_number(discount, "discount", 0, 1, open_low=True),
        as_choice(primal_path, "primal_path", ("exact", "primal")),
    )
    total = seeds * len(runs) * options.iterations
    require_at_most(total, MAX_REQUESTS, "the runs have {:,} requests")
    draw, measured = np.random.default_rng(as_seed(rng)), []
    with progress_bar("marketplace", total, "request", progress) as bar:
        for _ in range(seeds):
            start = block_graph(rng=draw) if graph is None else graph
            network, seed = as_network(start, group, features, draw), as_seed(draw)
            sizes = np.bincount(network.groups > 0)  # the majority's, and the minority's
            measured.append(
                [
                    measure_run(list(_simulate(network, run, options, seed, bar.update)), sizes)
                    for run in runs
                ]
            )
    title = (
        f"{len(start):,} members{' of a synthetic graph' if graph is None else ''}, "
        f"{sizes[0] / len(start):.1%} in the majority, {iterations:,} iterations"
    )
    return MarketplaceResult(runs, np.transpose(measured), title)


def _as_runs(settings: Sequence[tuple[int, int]], methods: Iterable[str]) -> list[Run]:
    fault = "settings must list pairs (k, refresh)"
    require_list(settings, fault)
    for pair in settings:
        require_list(pair, fault)
    with explained(fault):
        return [
            Run(as_count(k, "k"), as_count(refresh, "refresh"), method)
            for (k, refresh), method in product(settings, methods)
        ]


def _simulate(
    start: Network, run: Run, options: MarketplaceOptions, seed: int, tick: Callable[[], object]
) -> Iterator[ShownRanking]:
    """The requests of one run, on a copy of the network."""
    network = replace(start, graph=start.graph.copy())
    visits, replies, draws = np.random.default_rng(seed).spawn(3)
    always_compile()  # Otherwise the first requests would time Python.
    if run.method in METHODS:
        rank = _built_in(run, start.groups, options, draws)
    else:
        rank = new_ranker(run.method, options.factories[run.method], run.k, draws)
    for viewer in visits.integers(len(start.groups), size=options.iterations):
        tick()
        members, scores = network.candidates(viewer, options.closure, options.similarity)
        if not len(members):
            continue
        # The ranker gets copies, which it may change.
        request, began = (scores.copy(), start.groups[members]), time.process_time()
        ranking = rank(*request)
        seconds = time.process_time() - began
        v = position_weights("logarithmic", min(run.k, len(members)))
        if run.method not in METHODS:
            ranking = as_shown(ranking, run.method, scores.shape, len(v), ndim=1)
        major = start.groups[members] == 0
        gains = scores[ranking] * v
        accepted = replies.random(len(v)) < options.acceptance * gains / scores.max()
        network.graph.add_edges_from(product([viewer], members[ranking[accepted]]))
        yield ShownRanking(
            by_majority=start.groups[viewer] == 0,
            delta_dp=v @ major[ranking] / v.sum() - major.mean(),
            utility=gains.sum(),
            majority_gain=gains @ major[ranking],
            greedy_utility=np.sort(scores)[::-1][: len(v)] @ v,
            seconds=seconds,
        )


def _built_in(
    run: Run, member_groups: Array, options: MarketplaceOptions, rng: np.random.Generator
) -> Callable[[Array, Array], Array]:
    """A fresh ranker for one of `METHODS`: a function from scores and groups to one ranking."""
    is_dynamic = "WithDynamic" in run.method
    ledger = Ledger(dict(enumerate(np.bincount(member_groups))), options.discount)
    # Without a constraint `OnlineRanker` sorts, and gives a tie to a random member.
    constraints: list[Constraint] = [] if run.method == "noReranker" else [DemographicParity()]
    if is_dynamic:
        # The slides' equality of increments has no catching up. It comes second, so it is the one
        # to give way where both cannot hold.
        constraints.append(MultiSession(ledger, None if "online" in run.method else 0))
    if "primal" in run.method:

        def choose(scores: Array, groups: Array) -> Array:
            return solve(
                scores,
                groups,
                constraints,
                k=run.k,
                method=options.primal_path,
                on_infeasible="closest",
            ).sample(rng=rng)

    elif "dual" in run.method:
        choose = DualRanker(constraints, k=run.k, refresh=run.refresh, rng=rng).rank
    else:
        return OnlineRanker(constraints, k=run.k, rng=rng).rank  # It keeps the ledger itself.

    def rank(scores: Array, groups: Array) -> Array:
        try:
            ranking = choose(scores, groups)
        except InfeasibleError as error:  # No multipliers are kept, so the next request refreshes.
            ranking = error.closest.sample(rng=rng)
        if is_dynamic:
            ledger.record_ranking(ranking, scores, groups)
        return ranking

    return rank


def block_graph(
    members: int = 1000,
    *,
    majority: float = 0.65,
    within_majority: float = 0.025,
    within_minority: float = 0.02,
    between: float = 0.01,
    rng: Rng = None,
) -> Graph:
    """A synthetic networkx graph of two groups, from the stochastic block model.

    Parameters
    ----------
    members
        The number of nodes, at most 10,000. Each has the attribute ``"group"``, which is
        ``"majority"`` or ``"minority"``.
    majority
        The majority's part of the members.
    within_majority, within_minority, between
        The chance that two members are connected, by their groups.

    Examples
    --------
    >>> block_graph(20, rng=0).nodes[19]["group"]
    'minority'
    """
    members = as_count(members, "members", 2)
    require_at_most(
        members, MAX_MEMBERS, "members is {:,}", ". Give marketplace a larger graph of your own."
    )
    first = min(round(members * as_number(majority, "majority", 0.5, 1)), members - 1)
    between = as_number(between, "between", 0, 1)
    chances = [
        [as_number(within_majority, "within_majority", 0, 1), between],
        [between, as_number(within_minority, "within_minority", 0, 1)],
    ]
    # The sparse method divides by log(1 − p), which rounds to 0 for a tiny chance.
    graph = require("networkx").stochastic_block_model(
        [first, members - first], chances, seed=as_seed(rng), sparse=False
    )
    for node in graph:
        graph.nodes[node]["group"] = "majority" if node < first else "minority"
    return graph


@dataclass
class Network:
    """The members, numbered from 0, with the largest group as group 0."""

    graph: Graph
    groups: Array
    features: Array
    affinity: Array  # p(G_i, G_j)

    def candidates(self, viewer: int, closure: float, similarity: float) -> tuple[Array, Array]:
        """Every member whom `viewer` is not connected to, and their scores."""
        size, friends = len(self.groups), [viewer, *self.graph[viewer]]
        strangers = np.delete(np.arange(size), friends)
        two_steps_away = np.fromiter(chain(*map(self.graph.neighbors, friends)), int)
        common = np.bincount(two_steps_away, minlength=size)
        distance = np.linalg.norm(self.features - self.features[viewer], axis=1)
        exponent = (closure * common - similarity * distance)[strangers]
        if len(strangers) and abs(exponent.max()) > np.log(LARGEST) / 2:
            raise InputError(
                f"a member's best score is about exp({exponent.max():.3g}), which is out of range. "
                "Lower closure or similarity, or scale the features down."
            )
        affinity = self.affinity[self.groups[viewer], self.groups[strangers]]
        return strangers, affinity * np.exp(exponent)


def as_network(
    graph: Graph, group: Hashable, features: Hashable, rng: np.random.Generator
) -> Network:
    """Check a networkx graph. Without `features`, members get synthetic ones."""
    nx = require("networkx")
    if not isinstance(graph, nx.Graph) or graph.is_directed():
        raise InputError(f"graph must be an undirected networkx graph, not {graph!r:.60}")
    groups = _group_codes(graph, group)
    if features is None:
        # At this deviation two members are about 1 apart.
        points = rng.normal(0, (2 * SYNTHETIC_FEATURES) ** -0.5, (len(graph), SYNTHETIC_FEATURES))
    else:
        points = as_floats(_node_values(graph, features, "features"), "features", (1, 2))
    simple, sizes = nx.Graph(nx.convert_node_labels_to_integers(graph)), np.bincount(groups)
    # One imagined link keeps groups that have never met from scoring each other 0.
    pairs = np.outer(sizes, sizes) - np.diag(sizes) + 1
    links = np.ones_like(pairs)
    for one, other in simple.to_directed(as_view=True).edges:
        links[groups[one], groups[other]] += one != other
    return Network(simple, groups, points.reshape(len(graph), -1), links / pairs)


def _node_values(graph: Graph, attribute: Hashable, name: str) -> list[Any]:
    require_type(attribute, str | int, f"{name} must name a node attribute")
    values = require("networkx").get_node_attributes(graph, attribute)
    if lacking := [node for node in graph if node not in values]:
        raise InputError(
            f"{name}={attribute!r} must name an attribute of every node, but {len(lacking):,} of "
            f"{len(graph):,} lack it, such as {lacking[0]!r}"
        )
    return list(values.values())


def _group_codes(graph: Graph, group: Hashable) -> Array:
    """Each member's group, numbered from 0 by falling size, and then by label."""
    name = f"the node attribute {group!r}"
    labels = _node_values(graph, group, "group")
    with explained(f"{name} must hold one label a member"):
        attribute = encode(labels, name)
    codes, count = attribute.codes, len(attribute.labels)
    if count in codes:
        raise InputError(f"{name} has a missing label at node {list(graph)[codes.argmax()]!r}")
    if not 2 <= count <= MAX_GROUPS:
        raise InputError(f"{name} must make 2 to {MAX_GROUPS} groups, but makes {count:,}")
    return np.argsort(-np.bincount(codes), kind="stable").argsort()[codes]
