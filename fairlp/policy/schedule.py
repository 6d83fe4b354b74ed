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
from fairlp.policy.mixture import (
    Mixture,
    Terms,
    furthest_behind,
    matrix_from,
    require_entries,
    take_turns,
)


class Schedule:
    """A `Policy` in which items hold slots for intervals of a time that runs from 0 to 1.

    The intervals' starts cut the time into at most n phases. Each has one ranking, which is built
    only when asked for. Tied items also take turns in one another's intervals.

    Parameters
    ----------
    order
        The items by falling exposure. Below, an item is named by its position in this order.
    ties
        The size of each run of tied items in that order.
    exposure
        In that order; a point of the permutahedron of the slots' weights, padded with zeros.
    """

    def __init__(self, order: Array, ties: Array, exposure: Array, slots: Slots) -> None:
        item, rank, start, end = preemptive_schedule(padded(slots, len(order)), exposure)
        shown = (rank < slots.k) & (start < end)
        self._item, self._slot = item[shown], slots.order[rank[shown]]
        self._length = (end - start)[shown]
        self._phase_starts, phase = np.unique(start[shown], return_inverse=True)
        # In the order of these keys, the intervals go by slot and then by time.
        keys = self._slot * len(order) + phase
        self._by_key = np.argsort(keys)
        self._keys, self._order, self._k = keys[self._by_key], order, slots.k
        self._tie_size = np.repeat(ties, ties)
        self._tie_start = np.repeat(np.cumsum(ties) - ties, ties)

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        exposure, tie = np.empty(len(self._order)), self._tie_start
        totals = np.bincount(tie[self._item], self._length * weights[self._slot], len(tie))
        exposure[self._order] = totals[tie] / self._tie_size
        return exposure

    def matrix(self) -> Array:
        return matrix_from(self.exposure, len(self._order), self._k)

    def draw(self, size: int, seed: int) -> Array:
        """Each draw is the ranking at a random time, with every tie rotated by a random part."""
        times, turns = np.random.default_rng(seed).random((2, size, 1))
        items = self._rankings(np.searchsorted(self._phase_starts, times, "right") - 1)
        start, tied = self._tie_start[items], self._tie_size[items]
        return self._order[start + (items + (turns * tied).astype(np.int64)) % tied]

    def sequence(self, size: int, lists: Lists) -> Array:
        first, weights, blocks = self._as_mixture()
        phases = furthest_behind(first, weights, size)
        return take_turns(self._order[self._rankings(phases[..., None])], blocks, lists)

    def decompose(self) -> Terms:
        first, weights, blocks = self._as_mixture()
        require_entries(len(weights) * self._k, "the decomposition", "sample()")
        rankings = self._order[self._rankings(np.arange(len(weights))[:, None])]
        return Mixture(np.array([0, len(blocks)]), first, weights, rankings, blocks).decompose()

    def _as_mixture(self) -> tuple[Array, Array, Array]:
        """The `first`, `weights` and `blocks` of a `Mixture` with a ranking for each phase."""
        weights = np.diff(self._phase_starts, append=1)
        blocks = np.empty(len(self._order), np.int32)
        blocks[self._order] = (self._tie_start + 1) * (self._tie_size > 1)
        return np.array([0, len(weights)]), weights, blocks

    def _rankings(self, phases: Array) -> Array:
        """The ranking in each of `phases`: from shape (..., 1) to (..., k)."""
        keys = np.arange(self._k) * len(self._order) + phases
        return self._item[self._by_key[np.searchsorted(self._keys, keys, "right") - 1]]


def padded(slots: Slots, n: int) -> Array:
    """The weights of the slots, falling, and then a zero for each item that is not shown."""
    return np.pad(slots.position_weights[slots.order], (0, n - slots.k))


@kernel
def preemptive_schedule(weights: Array, exposure: Array) -> tuple[Array, Array, Array, Array]:
    """Intervals (item, slot, start, end) that give each item its `exposure`; both arrays fall.

    Item i begins with all of slot i, which gives it a surplus or a deficit. One item at a time is
    carried, with intervals that cover the time from 0 to 1. It meets the next item that errs the
    other way. Whichever errs less is served, from the carried intervals up to some time and from
    the new slot after it. The other is carried on, with the two remaining parts.
    """
    n = len(weights)
    item, slot = np.empty((2, 3 * n), np.int64)
    start, end = np.empty((2, 3 * n))
    # The carried intervals are a stack, with the earliest on top: their slots, and their ends.
    stacked, until, top = np.zeros(n, np.int64), np.ones(n), 0
    carried, carried_work, count = 0, weights[0], 0
    surplus = deficit = 1  # the next item of each kind
    for turn in range(n):
        while surplus < n and weights[surplus] < exposure[surplus]:
            surplus += 1
        while deficit < n and weights[deficit] >= exposure[deficit]:
            deficit += 1
        # `need` is the work that the served item needs beyond that of the new slot, and `most` is
        # what all the carried intervals would add. The last item takes them all.
        new = served = carried
        need = most = 1.0
        if turn < n - 1:
            if surplus == n or (deficit < n and carried_work > exposure[carried]):
                new, deficit = deficit, deficit + 1
            else:
                new, surplus = surplus, surplus + 1
            served = new
            if abs(carried_work - exposure[carried]) < abs(weights[new] - exposure[new]):
                served, carried = carried, new
            need, most = exposure[served] - weights[new], carried_work - weights[new]
        sign = 1.0 if most > 0 else -1.0
        need, most, time = need * sign, most * sign, 0.0
        # Rounding may leave the need just outside its range, from none of the intervals to all.
        carried_work -= sign * min(max(need, 0.0), most)
        if need >= most:
            need = np.inf
        while top >= 0 and need > 0:
            rate, stop = sign * (weights[stacked[top]] - weights[new]), until[top]
            need -= rate * (stop - time)
            if need < 0:
                stop = max(stop + need / rate, time)
            item[count], slot[count], start[count], end[count] = served, stacked[top], time, stop
            count, time = count + 1, stop
            if stop == until[top]:
                top -= 1
        if time < 1:
            item[count], slot[count], start[count], end[count] = served, new, time, 1.0
            count += 1
        if time > 0:
            top += 1
            stacked[top], until[top] = new, time
    return item[:count], slot[:count], start[:count], end[:count]
