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
    Terms,
    furthest_behind,
    heaviest_first,
    matrix_from,
    require_entries,
)


class Schedule:
    """A `Policy` in which items hold slots for intervals of a time that runs from 0 to 1.

    The intervals' starts cut the time into at most n phases. Each has one ranking, which is built
    only when asked for.

    Parameters
    ----------
    order
        The items by falling exposure.
    exposure
        In that order; a point of the permutahedron of the slots' weights, padded with zeros.
    """

    def __init__(self, order: Array, exposure: Array, slots: Slots) -> None:
        self._n, self._k = len(order), slots.k
        item, rank, start, end = preemptive_schedule(padded(slots, self._n), exposure)
        shown = (rank < slots.k) & (start < end)
        self._item, self._slot = order[item[shown]], slots.order[rank[shown]]
        self._length = (end - start)[shown]
        self._phase_starts, phase = np.unique(start[shown], return_inverse=True)
        self._weights = np.diff(self._phase_starts, append=1)
        # In the order of these keys, the intervals go by slot and then by time.
        self._keys, self._by_key = np.unique(self._slot * self._n + phase, return_index=True)

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        return np.bincount(self._item, self._length * weights[self._slot], self._n)

    def matrix(self) -> Array:
        return matrix_from(self.exposure, self._n, self._k)

    def draw(self, size: int, seed: int) -> Array:
        times = np.random.default_rng(seed).random(size)
        return self._rankings(np.searchsorted(self._phase_starts, times, "right") - 1)

    def sequence(self, size: int, lists: Lists) -> Array:
        return self._rankings(furthest_behind(self._weights, size))

    def decompose(self) -> Terms:
        count = len(self._weights)
        require_entries(count * self._k, "the decomposition", "sample()")
        return heaviest_first(self._weights, self._rankings(np.arange(count)))

    def _rankings(self, phases: Array) -> Array:
        keys = np.arange(self._k) * self._n + phases[:, None]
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
