"""A ranking policy for any attainable exposure, in memory linear in the number of items."""

import numpy as np

from fairlp.inputs import Lists, Slots
from fairlp.policy.mixture import Mixture, require_entries, take_turns
from fairlp.policy.mixture_kernels import furthest_behind
from fairlp.policy.schedule_kernels import schedule


class Schedule:
    """Items hold slots for spells of a clock that runs from 0 to 1; a draw stops it at random.

    The clock passes through at most n rankings, which are never listed. Tied items also take
    turns in one another's spells.

    Parameters
    ----------
    order
        The items by falling exposure. Below, an item is named by its place in this order.
    ties
        The size of each run of tied items in that order.
    exposure
        In that order; a point of the permutahedron of the slots' weights, padded with zeros.
    """

    def __init__(
        self, order: np.ndarray, ties: np.ndarray, exposure: np.ndarray, slots: Slots
    ) -> None:
        item, rank, start, end = schedule(padded(slots, len(order)), exposure)
        shown = (rank < slots.k) & (start < end)
        self._stops, tick = np.unique(start[shown], return_inverse=True)
        slot = slots.order[rank[shown]]
        keys = slot * len(self._stops) + tick
        by_key = np.argsort(keys)
        self._keys, self._slot, self._item = keys[by_key], slot[by_key], item[shown][by_key]
        self._length = (end - start)[shown][by_key]
        self._order, self._k = order, slots.k
        self._tied = np.repeat(ties, ties)
        self._first_tied = np.repeat(np.cumsum(ties) - ties, ties)

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        first = self._first_tied[self._item]
        totals = np.bincount(first, self._length * weights[self._slot], len(self._order))
        exposure = np.empty(len(self._order))
        exposure[self._order] = totals[self._first_tied] / self._tied
        return exposure

    def matrix(self) -> np.ndarray:
        n = len(self._order)
        require_entries(n * self._k, "the matrix", "exposure or sample()")
        totals, first = np.zeros((n, self._k)), self._first_tied[self._item]
        np.add.at(totals, (first, self._slot), self._length / self._tied[self._item])
        return totals[self._first_tied[np.argsort(self._order)]]

    def draw(self, size: int, seed: int) -> np.ndarray:
        times, turns = np.random.default_rng(seed).random((2, size))
        items = self._at(np.searchsorted(self._stops, times, "right") - 1)
        first, tied = self._first_tied[items], self._tied[items]
        return self._order[first + (items + (turns[:, None] * tied).astype(np.int64)) % tied]

    def sequence(self, size: int, lists: Lists) -> np.ndarray:
        weights = np.diff(self._stops, append=1)
        turns = furthest_behind(np.array([0, len(weights)]), weights, size)
        return take_turns(self._order[self._at(turns[0])][None], self._blocks(), lists)

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        n, count = len(self._order), len(self._stops)
        require_entries(count * self._k, "the decomposition", "sample()")
        weights, rankings = np.diff(self._stops, append=1), self._order[self._at(np.arange(count))]
        return Mixture(
            np.array([0, n]), np.array([0, count]), weights, rankings, self._blocks()
        ).decompose()

    def _blocks(self) -> np.ndarray:
        blocks = np.empty(len(self._order), np.int32)
        blocks[self._order] = (self._first_tied + 1) * (self._tied > 1)
        return blocks

    def _at(self, ticks: np.ndarray) -> np.ndarray:
        """The ranking that follows each of these stops of the clock."""
        keys = np.arange(self._k) * len(self._stops) + ticks[:, None]
        return self._item[np.searchsorted(self._keys, keys, "right") - 1]


def padded(slots: Slots, n: int) -> np.ndarray:
    """The weights of the slots, falling, and then a zero for each item that is not shown."""
    return np.pad(slots.position_weights[slots.order], (0, n - slots.k))
