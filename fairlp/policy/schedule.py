"""A ranking policy for any attainable exposure, in memory linear in the number of items.

The attainable exposures form the permutahedron of the slots' weights. Writing one of its points as
a mixture of rankings is preemptive scheduling on uniform machines: each slot is a machine whose
speed is its weight, all run from time 0 to 1, and each item needs its exposure in work. The
machines' jobs at a uniformly random time are then a ranking with that expected exposure.

`preemptive_schedule` finds the schedule in linear time, and `Schedule` reads rankings off it.
"""

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.inputs import Lists, Slots
from fairlp.policy.mixture import Mixture, require_entries, take_turns
from fairlp.policy.mixture_kernels import furthest_behind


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
        item, rank, start, end = preemptive_schedule(padded(slots, len(order)), exposure)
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


@kernel
def preemptive_schedule(weights: Array, exposure: Array) -> tuple[Array, Array, Array, Array]:
    """Spells (item, slot, start, end) that give each item its `exposure`; both arrays fall.

    One item at a time is carried, with spells that give it too much or too little. It meets the
    next item whose own slot errs the other way. The nearer of the two is served from the first
    carried spells and the rest of that slot, and the other is carried on with what remains.
    """
    n = len(weights)
    item, slot = np.empty(3 * n, np.int64), np.empty(3 * n, np.int64)
    start, end = np.empty(3 * n), np.empty(3 * n)
    spare, until = np.empty(n, np.int64), np.empty(n)  # the carried spells, earliest on top
    spare[0], until[0], top = 0, 1.0, 0
    carried, mean, rich, poor, count = 0, weights[0], 1, 1, 0
    for turn in range(n):
        while rich < n and weights[rich] < exposure[rich]:
            rich += 1
        while poor < n and weights[poor] >= exposure[poor]:
            poor += 1
        if turn == n - 1:
            fresh, served, need, most = carried, carried, 1.0, 1.0
        else:
            if rich == n or (poor < n and mean > exposure[carried]):
                fresh, poor = poor, poor + 1
            else:
                fresh, rich = rich, rich + 1
            served = fresh
            if abs(mean - exposure[carried]) < abs(weights[fresh] - exposure[fresh]):
                served, carried = carried, fresh
            need, most = exposure[served] - weights[fresh], mean - weights[fresh]
        # Rounding may leave the need just outside its range, from none of the spells to all.
        sign = 1.0 if most > 0 else -1.0
        need, most, time = need * sign, most * sign, 0.0
        mean -= sign * min(max(need, 0.0), most)
        need = np.inf if need >= most else need
        while top >= 0 and need > 0:
            rate = sign * (weights[spare[top]] - weights[fresh])
            stop = until[top]
            need -= rate * (stop - time)
            if need < 0:
                stop = max(stop + need / rate, time)
            item[count], slot[count], start[count], end[count] = served, spare[top], time, stop
            count, time, top = count + 1, stop, top - (stop == until[top])
        if time < 1:
            item[count], slot[count], start[count], end[count] = served, fresh, time, 1.0
            count += 1
        if time > 0:
            top += 1
            spare[top], until[top] = fresh, time
    return item[:count], slot[:count], start[:count], end[:count]
