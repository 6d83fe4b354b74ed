"""The two-sided marketplace experiment: people you may know, on a graph that grows."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import always_compile
from fairlp.api.solve import solve
from fairlp.errors import InfeasibleError, InputError, require
from fairlp.inputs import Rng, as_choice, as_count, as_number, as_seed, position_weights
from fairlp.model import Constraint, DemographicParity
from fairlp.multi_session.constraints import MultiSession
from fairlp.multi_session.ledger import Ledger
from fairlp.online.dual_ranker import DualRanker
from fairlp.online.online_ranker import OnlineRanker
from fairlp.simulate.marketplace_graph import Network, block_graph
from fairlp.simulate.marketplace_result import MarketplaceResult, Measures, Request, measure

METHODS = (
    "noReranker",
    "primal",
    "dualNoDynamic",
    "dualWithDynamic",
    "online",
    "onlineWithDynamic",
)
SETTINGS = ((10, 50), (20, 50), (20, 20))
MAX_REQUESTS = 10_000_000

Ranker = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Run(NamedTuple):
    k: int
    refresh: int
    method: str

    def essential(self) -> _Run:
        """The same for runs that differ only in a setting that their method ignores."""
        return self if self.method.startswith("dual") else self._replace(refresh=1)


class _World(NamedTuple):
    iterations: int
    closure: float
    similarity: float
    acceptance: float
    discount: float
    primal_path: str


def marketplace(
    graph: Any = None,
    *,
    group: Hashable = "group",
    features: Hashable = None,
    methods: Sequence[str] = METHODS,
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
        `OnlineRanker`, under the same constraint. ``"dualWithDynamic"`` and
        ``"onlineWithDynamic"`` add `MultiSession`, the first with ``catch_up=0``.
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
        The `method` of `solve` for ``"primal"``: ``"exact"``, or ``"primal"`` to solve the same
        program far more slowly in cvxpy.
    progress
        Show a progress bar, in a terminal or a notebook.

    Raises
    ------
    InputError
        If the graph or an option is malformed, or the runs have over 10 million requests.

    Examples
    --------
    >>> graph = block_graph(100, rng=0)
    >>> result = marketplace(graph, methods=["noReranker"], iterations=50, seeds=2, rng=0)
    >>> result.summary()["k"]
    [10, 20, 20]
    """
    rows, seeds = _as_runs(settings, methods), as_count(seeds, "seeds", 2)
    world = _World(
        as_count(iterations, "iterations"),
        as_number(closure, "closure", 0),
        as_number(similarity, "similarity", 0),
        as_number(acceptance, "acceptance", 0, 1),
        as_number(discount, "discount", 0, 1, open_low=True),
        as_choice(primal_path, "primal_path", ("exact", "primal")),
    )
    runs: dict[_Run, list[Measures]] = {row.essential(): [] for row in rows}
    if (total := seeds * len(runs) * world.iterations) > MAX_REQUESTS:
        raise InputError(f"the runs have {total:,} requests, and the limit is {MAX_REQUESTS:,}")
    draw = np.random.default_rng(as_seed(rng))
    with require("tqdm.auto").tqdm(
        None, "marketplace", total, unit="request", disable=None if progress else True
    ) as bar:
        for _ in range(seeds):
            start = block_graph(rng=draw) if graph is None else graph
            network, seed = Network.from_graph(start, group, features, draw), as_seed(draw)
            majority = int(np.count_nonzero(network.groups == 0))
            for run, measured in runs.items():
                requests = list(_simulate(network, run, world, seed, bar.update))
                measured.append(measure(requests, majority, len(start) - majority))
    title = (
        f"{len(start):,} members{' of a synthetic graph' if graph is None else ''}, "
        f"{majority / len(start):.1%} in the majority, {world.iterations:,} iterations"
    )
    return MarketplaceResult(rows, np.array([runs[row.essential()] for row in rows]), title)


def _as_runs(settings: Any, methods: Any) -> list[_Run]:
    if not isinstance(methods, list | tuple) or not methods:
        raise InputError(f"methods must list some of {list(METHODS)}, not {methods!r:.60}")
    if not isinstance(settings, list | tuple) or not (
        settings and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in settings)
    ):
        raise InputError(f"settings must list pairs (k, refresh), not {settings!r:.60}")
    return [
        _Run(as_count(k, "k"), as_count(refresh, "refresh"), as_choice(method, "methods", METHODS))
        for (k, refresh), method in product(settings, methods)
    ]


def _simulate(
    start: Network, run: _Run, world: _World, seed: int, tick: Callable[[], object]
) -> Iterator[Request]:
    network = replace(start, neighbours=list(start.neighbours))
    visits, replies, draws = np.random.default_rng(seed).spawn(3)
    # Compiling is no part of a request's time, so a ranker of the same kind goes first.
    always_compile()
    _ranker(run, network, world, draws)(np.linspace(1, 0, 60), np.arange(60) % 2)
    rank = _ranker(run, network, world, draws)
    weights = position_weights("logarithmic", min(run.k, len(network.groups)))
    for viewer in visits.integers(len(network.groups), size=world.iterations):
        tick()
        members, scores = network.candidates(viewer, world.closure, world.similarity)
        if not len(members):
            continue
        groups, began = network.groups[members], time.process_time()
        ranking = rank(scores, groups)
        seconds = time.process_time() - began
        v, major = weights[: len(ranking)], groups[ranking] == 0
        gains = scores[ranking] * v
        accepted = replies.random(len(v)) < world.acceptance * gains / scores.max()
        network.connect(viewer, members[ranking[accepted]])
        yield Request(
            by_majority=network.groups[viewer] == 0,
            delta_dp=v @ major / v.sum() - np.mean(groups == 0),
            utility=gains.sum(),
            majority_gain=gains @ major,
            greedy_utility=np.sort(scores)[::-1][: len(v)] @ v,
            seconds=seconds,
        )


def _ranker(run: _Run, network: Network, world: _World, rng: np.random.Generator) -> Ranker:
    k, refresh, method = run
    if method == "noReranker":
        # Ties go to a random member, since members are numbered group by group.
        return OnlineRanker([], k=k, rng=rng).rank
    if method == "primal":
        options: dict[str, Any] = {"k": k, "method": world.primal_path, "on_infeasible": "closest"}
        return lambda scores, groups: solve(scores, groups, **options).sample(rng=rng)
    ledger = Ledger(dict(enumerate(np.bincount(network.groups))), world.discount)
    constraints: list[Constraint] = [DemographicParity()]
    if method.endswith("WithDynamic"):
        constraints.append(MultiSession(ledger, 0 if method.startswith("dual") else None))
    if method.startswith("online"):
        return OnlineRanker(constraints, k=k, rng=rng).rank
    dual = DualRanker(constraints, k=k, refresh=refresh, rng=rng)

    def rank(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
        try:
            ranking = dual.rank(scores, groups)
        except InfeasibleError as error:  # no multipliers worth keeping: the next request refreshes
            ranking = error.closest.sample(rng=rng)
        if method == "dualWithDynamic":
            ledger.record_ranking(ranking, scores, groups)
        return ranking

    return rank
