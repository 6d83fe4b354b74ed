"""The best ranking of a shortlist at given prices."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import apart, routine, step
from fairlp._kernels.ranker import Ranker, best_ranking
from fairlp._kernels.ranker.matroid import first_allowed, is_matroid
from fairlp._kernels.shortlist.runs import Runs


class Prices(NamedTuple):
    """In slot j, a score u of cell c earns ``weight·u·v_j − (slope[c]·u + offset[c])·w_j``."""

    weight: float
    slope: Array
    offset: Array


class Room(NamedTuple):
    """Scratch space for pricing."""

    reals: Array
    integers: Array


@routine
def new_room(longest: int) -> Room:
    """For shortlists of up to `longest` places."""
    return Room(np.empty(4 * longest), np.empty(5 * longest, np.int64))


@step
def best_places(
    ranker: Ranker, at: int, runs: Runs, prices: Prices, room: Room, ranking: Array
) -> bool:
    """As `best_ranking` does for list `at`, but from its `runs` and prices on their cells."""
    if ranker.plain and ranker.falling:
        merge(runs, prices, room, ranking)
        return True
    if is_matroid(ranker, at) and ranker.falling and not ranker.separate:
        return _merge_capped(ranker, at, runs, prices, room, ranking) > 0
    return _by_ranker(ranker, at, runs, prices, room, ranking) > 0


@apart
def _merge_capped(
    ranker: Ranker, at: int, runs: Runs, prices: Prices, room: Room, ranking: Array
) -> int:
    """Merge further and further, until enough places pass the caps."""
    length = len(ranking) + 4
    while True:
        order = ranker.integers[0, : min(length, len(runs.scores))]
        merge(runs, prices, room, order)
        if first_allowed(ranker, at, runs.codes, order, ranking) == len(ranking):
            return 1
        if length >= len(runs.scores):
            return 0
        length *= 2


@apart
def _by_ranker(
    ranker: Ranker, at: int, runs: Runs, prices: Prices, room: Room, ranking: Array
) -> int:
    n, origin = len(runs.scores), 0.0 if ranker.stop > 0 else nearest_zero(runs)
    worth, bonus = room.reals[:n], room.reals[n : 2 * n]
    for r in range(len(runs.cell)):
        slope, offset = prices.slope[runs.cell[r]], prices.offset[runs.cell[r]]
        for place in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            worth[place] = prices.weight * (runs.scores[place] - origin)
            bonus[place] = -(slope * runs.scores[place] + offset)
    return best_ranking(ranker, at, worth, bonus, runs.scores, runs.codes, ranking)


@step
def nearest_zero(runs: Runs) -> float:
    """The point of the scores' range from which they count, so as to lose the fewest digits."""
    low, high = np.inf, -np.inf
    for r in range(len(runs.cell)):
        high = max(high, runs.scores[unsigned(runs.edges[r])])
        low = min(low, runs.scores[unsigned(runs.edges[r + 1] - 1)])
    return min(max(0.0, low), high)


@step
def merge(runs: Runs, prices: Prices, room: Room, ranking: Array) -> None:
    """Fill `ranking` with places, by falling priced score. A steep slope turns its run around.

    The runs' next places meet in a tournament, whose node i is the better of nodes 2i and 2i + 1.
    """
    cursor, winners = room.integers[: len(runs.cell)], room.integers[len(runs.cell) :]
    keys, origin, leaves = room.reals, nearest_zero(runs), 1
    while leaves < len(runs.cell):
        leaves *= 2
    for r in range(leaves):
        keys[leaves + r], winners[leaves + r] = -np.inf, 0
        if r < len(runs.cell):
            turned = prices.slope[runs.cell[r]] > prices.weight
            cursor[r] = runs.edges[r + 1] - 1 if turned else runs.edges[r]
            keys[leaves + r] = _key(runs, prices, origin, r, cursor[r])
            winners[leaves + r] = r
    for node in range(leaves - 1, 0, -1):
        child = unsigned(2 * node + (keys[2 * node + 1] > keys[2 * node]))
        keys[node], winners[node] = keys[child], winners[child]
    winner = winners[1]
    for j in range(len(ranking)):
        own = unsigned(winner)
        ranking[j] = place = cursor[own]
        turned = prices.slope[unsigned(runs.cell[own])] > prices.weight
        cursor[own] = after = place + 1 - 2 * turned
        more = (runs.edges[own] <= after) & (after < runs.edges[own + 1])
        key = _key(runs, prices, origin, own, after * more) if more else -np.inf
        node = unsigned(leaves + own)
        while node > 1:  # an index for a branch, as none could foresee it
            keys[node], winners[node] = key, winner
            rival = keys[node ^ 1]
            winner = winners[node ^ unsigned(rival > key)]
            key, node = rival if rival > key else key, unsigned(node >> 1)


@step
def _key(runs: Runs, prices: Prices, origin: float, r: int, place: int) -> float:
    cell, score = unsigned(runs.cell[r]), runs.scores[unsigned(place)]
    return prices.weight * (score - origin) - prices.slope[cell] * score - prices.offset[cell]
