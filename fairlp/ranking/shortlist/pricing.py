"""The best ranking of a shortlist at given prices."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, inline, record, routine, step, unsigned
from fairlp.ranking.best import best_ranking
from fairlp.ranking.cascade import cascade, prefers_high_scores
from fairlp.ranking.shortlist.runs import Shortlist
from fairlp.ranking.state import Ranker

# The runs meet in a tournament, whose node i is the better of nodes 2i and 2i + 1. Its `winner` is
# a leaf, which reads one run: from the `place` that has this `key`, by `stride`, to the `last`.
NODE = record("", "winner place stride last", "key")


class ShortlistPrices(NamedTuple):
    """In slot j, a score u of cell c earns ``weight·u·v_j − (slope[c]·u + offset[c])·w_j``."""

    weight: float
    slope: Array
    offset: Array


class PricingWorkspace(NamedTuple):
    """Scratch space for pricing; all but the `nodes` have an entry a place, and one more."""

    nodes: Array
    keys: Array
    spare: Array
    integers: Array


@routine
def new_pricing_workspace(longest: int) -> PricingWorkspace:
    """For shortlists of up to `longest` places."""
    n = longest + 1
    return PricingWorkspace(np.empty(4 * n, NODE), np.empty(n), np.empty(n), np.empty(n, np.int64))


@inline
def best_shortlist_ranking(
    ranker: Ranker,
    at: int,
    runs: Shortlist,
    prices: ShortlistPrices,
    room: PricingWorkspace,
    ranking: Array,
) -> bool:
    """As `best_ranking` does for list `at`, but from its `runs` and prices on their cells."""
    if ranker.by_one_key and ranker.falling:
        merge_runs(runs, prices, room, ranking)
        return True
    return _by_ranker(ranker, at, runs, prices, room, ranking) > 0


@step
def merge_runs(
    runs: Shortlist, prices: ShortlistPrices, room: PricingWorkspace, ranking: Array
) -> None:
    """Fill `ranking` with places, by falling priced score."""
    leaf = _seed(runs, prices, room)
    for j in range(len(ranking)):
        ranking[j], leaf = _pop(room, leaf)


@step
def _seed(runs: Shortlist, prices: ShortlistPrices, room: PricingWorkspace) -> int:
    """Price the places, and return the winning leaf. A steep slope turns its run around."""
    nodes, keys, origin, leaves = room.nodes, room.keys, score_origin(runs), 1
    while leaves < len(runs.item_class):
        leaves *= 2
    keys[-1] = -np.inf  # for a run that has ended
    for r in range(len(runs.item_class)):
        cell, first, last = unsigned(runs.item_class[r]), runs.edges[r], runs.edges[r + 1] - 1
        slope, offset, leaf = prices.slope[cell], prices.offset[cell], nodes[leaves + r]
        for place in range(unsigned(first), unsigned(last + 1)):
            score = runs.scores[place]
            keys[place] = prices.weight * (score - origin) - slope * score - offset
        turned = slope > prices.weight
        leaf.place, leaf.last = last if turned else first, first if turned else last
        leaf.stride, leaf.winner, leaf.key = 1 - 2 * turned, leaves + r, keys[unsigned(leaf.place)]
    for idle in range(leaves + len(runs.item_class), 2 * leaves):
        nodes[idle].winner, nodes[idle].key = leaves, -np.inf
    for i in range(leaves - 1, 0, -1):
        child = nodes[unsigned(2 * i + (nodes[2 * i + 1].key > nodes[2 * i].key))]
        nodes[i].winner, nodes[i].key = child.winner, child.key
    return nodes[1].winner


@step
def _pop(room: PricingWorkspace, winner: int) -> tuple[int, int]:
    """Take the place of the leaf that is the `winner`. Return it, and the next winner."""
    nodes, i = room.nodes, unsigned(winner)
    leaf = nodes[i]
    place = leaf.place
    leaf.place = after = len(room.keys) - 1 if place == leaf.last else place + leaf.stride
    key = room.keys[unsigned(after)]
    while i > 1:  # an index for a branch, as none could foresee it
        nodes[i].winner, nodes[i].key = winner, key
        rival = nodes[i ^ 1].key
        winner = nodes[i ^ unsigned(rival > key)].winner
        key, i = rival if rival > key else key, unsigned(i >> 1)
    return place, winner


@apart
def _by_ranker(
    ranker: Ranker,
    at: int,
    runs: Shortlist,
    prices: ShortlistPrices,
    room: PricingWorkspace,
    ranking: Array,
) -> int:
    if ranker.stop > 0:
        _by_cascade(ranker, runs, prices, room, ranking)
        return 1
    n, origin = len(runs.scores), score_origin(runs)
    worth, bonus = room.keys[:n], room.spare[:n]
    for r in range(len(runs.item_class)):
        slope, offset = prices.slope[runs.item_class[r]], prices.offset[runs.item_class[r]]
        for place in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            worth[place] = prices.weight * (runs.scores[place] - origin)
            bonus[place] = -(slope * runs.scores[place] + offset)
    return best_ranking(ranker, at, worth, bonus, runs.scores, runs.codes, ranking)


@step
def _by_cascade(
    ranker: Ranker, runs: Shortlist, prices: ShortlistPrices, room: PricingWorkspace, ranking: Array
) -> None:
    """Leave out a run's worst places wherever its price gives them no chance."""
    keys, scores, places, n = room.keys, room.spare, room.integers, 0
    for r in range(len(runs.item_class)):
        rate, offset = (
            prices.weight - prices.slope[runs.item_class[r]],
            prices.offset[runs.item_class[r]],
        )
        first, end = runs.edges[r], runs.edges[r + 1]
        if prefers_high_scores(ranker, rate, -offset):
            end = min(end, first + len(ranking))
        for place in range(unsigned(first), unsigned(end)):
            score, own = runs.scores[place], unsigned(n)
            keys[own], scores[own], places[own], n = rate * score - offset, score, place, n + 1
    cascade(ranker, keys[:n], scores, ranking)
    for j in range(len(ranking)):
        ranking[j] = places[unsigned(ranking[j])]


@step
def score_origin(runs: Shortlist) -> float:
    """The point of the scores' range from which they count, so as to lose the fewest digits."""
    low, high = np.inf, -np.inf
    for r in range(len(runs.item_class)):
        high = max(high, runs.scores[unsigned(runs.edges[r])])
        low = min(low, runs.scores[unsigned(runs.edges[r + 1] - 1)])
    return min(max(0.0, low), high)
