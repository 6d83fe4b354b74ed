"""The marketplace's members: their graph, their scores for each other, and new connections."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairlp.errors import InputError, require
from fairlp.inputs import LARGEST, Rng, as_count, as_floats, as_number, as_seed, encode

MAX_MEMBERS = 10_000  # networkx visits every pair to draw a block model
MAX_GROUPS = 256  # each is in every request's list, and a list takes no more
FEATURES = 10


def block_graph(
    members: int = 1000,
    *,
    majority: float = 0.65,
    within_majority: float = 0.025,
    within_minority: float = 0.02,
    between: float = 0.01,
    rng: Rng = None,
) -> Any:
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
    nx = require("networkx")
    if (members := as_count(members, "members", 2)) > MAX_MEMBERS:
        raise InputError(
            f"members is {members:,}, and the limit is {MAX_MEMBERS:,}. Give marketplace a "
            "larger graph of your own."
        )
    first = min(round(members * as_number(majority, "majority", 0.5, 1)), members - 1)
    between = as_number(between, "between", 0, 1)
    chances = [
        [as_number(within_majority, "within_majority", 0, 1), between],
        [between, as_number(within_minority, "within_minority", 0, 1)],
    ]
    # The sparse method divides by log(1 − p), which rounds to 0 for a tiny chance.
    sizes = [first, members - first]
    graph = nx.stochastic_block_model(sizes, chances, seed=as_seed(rng), sparse=False)
    for node, attributes in graph.nodes(data=True):
        attributes["group"] = "majority" if node < first else "minority"
    return graph


@dataclass
class Network:
    """A graph as arrays, with members numbered from 0 and the largest group as group 0."""

    neighbours: list[np.ndarray]  # each is replaced, never edited, so a copy may share them
    groups: np.ndarray
    features: np.ndarray
    affinity: np.ndarray  # p(G_i, G_j)

    @classmethod
    def from_graph(
        cls, graph: Any, group: Hashable, features: Hashable, rng: np.random.Generator
    ) -> Network:
        """Check a networkx graph. Without `features`, members get synthetic ones."""
        nx = require("networkx")
        if not isinstance(graph, nx.Graph) or graph.is_directed():
            raise InputError(f"graph must be an undirected networkx graph, not {graph!r:.60}")
        groups = _group_codes(graph, group)
        number = {node: at for at, node in enumerate(graph)}
        neighbours = [
            np.array([number[other] for other in graph[node] if other != node], np.int64)
            for node in graph
        ]
        if features is None:
            # Scaled so that two members are about 1 apart.
            points = rng.normal(0, (2 * FEATURES) ** -0.5, (len(graph), FEATURES))
        else:
            points = as_floats(_values(graph, features, "features"), "features", (1, 2))
        sizes = np.bincount(groups)
        links = np.zeros((len(sizes), len(sizes)))
        ends = np.repeat(groups, list(map(len, neighbours))), groups[np.concatenate(neighbours)]
        np.add.at(links, ends, 1)
        # One imagined link keeps groups that have never met from scoring each other 0.
        affinity = (links + 1) / (np.outer(sizes, sizes) - np.diag(sizes) + 1)
        return cls(neighbours, groups, points.reshape(len(graph), -1), affinity)

    def candidates(
        self, viewer: int, closure: float, similarity: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every member whom `viewer` is not connected to, and their scores."""
        size, friends = len(self.groups), self.neighbours[viewer]
        strangers = np.delete(np.arange(size), np.append(friends, viewer))
        second = np.concatenate([friends[:0], *(self.neighbours[friend] for friend in friends)])
        common = np.bincount(second, minlength=size)[strangers]
        distance = np.linalg.norm(self.features[strangers] - self.features[viewer], axis=1)
        exponent = closure * common - similarity * distance
        if len(strangers) and abs(exponent.max()) > np.log(LARGEST) / 2:
            raise InputError(
                f"a member's best score is about exp({exponent.max():.3g}), which is out of range. "
                "Lower closure or similarity, or scale the features down."
            )
        affinity = self.affinity[self.groups[viewer], self.groups[strangers]]
        return strangers, affinity * np.exp(exponent)

    def connect(self, viewer: int, members: np.ndarray) -> None:
        """Connect `viewer` to each of `members`."""
        self.neighbours[viewer] = np.append(self.neighbours[viewer], members)
        for member in members:
            self.neighbours[member] = np.append(self.neighbours[member], viewer)


def _values(graph: Any, attribute: Hashable, name: str) -> list[Any]:
    if not isinstance(attribute, str | int):
        raise InputError(f"{name} must name a node attribute, not {attribute!r:.60}")
    if lacking := [node for node, values in graph.nodes(data=True) if attribute not in values]:
        raise InputError(
            f"{name}={attribute!r} must name an attribute of every node, but {len(lacking):,} of "
            f"{len(graph):,} lack it, such as {lacking[0]!r}"
        )
    return [values[attribute] for _, values in graph.nodes(data=True)]


def _group_codes(graph: Any, group: Hashable) -> np.ndarray:
    name = f"the node attribute {group!r}"
    try:
        labels, codes, incomplete, _ = encode(
            np.fromiter(_values(graph, group, "group"), object), name
        )
    except TypeError as error:
        raise InputError(f"{name} must hold one label a member: {error}") from error
    if incomplete:
        raise InputError(f"{name} has a missing label at node {list(graph)[codes.argmax()]!r}")
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise InputError(f"{name} must make 2 to {MAX_GROUPS} groups, but makes {len(labels):,}")
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
