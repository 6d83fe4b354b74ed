"""A ranking policy for any attainable exposure, in memory linear in the number of items.

The attainable exposures form the permutahedron of the slots' weights. Writing one of its points as
a mixture of rankings is preemptive scheduling on uniform machines: each slot is a machine whose
speed is its weight, all run from time 0 to 1, and each item needs its exposure in work. The
machines' jobs at a uniformly random time are then a ranking with that expected exposure.

`schedule` finds each list's schedule in linear time, and `Schedule` reads rankings off them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, Record, kernel, record, routine, segment, step
from fairlp.hashing import splitmix64, uniform
from fairlp.inputs import Lists, Slots, owners_of
from fairlp.policy.mixture import (
    Mixture,
    Terms,
    furthest_behind_by_list,
    heaviest_first,
    matrix_from,
    random_stream,
    require_entries,
)

INSTANT = 1e-15  # a phase that is no longer than this comes of rounding

# The item at the position `holder` in its list has this slot, from the time `start` up to `end`.
INTERVAL = record("", "holder slot", "start end")

_ONE_LIST = np.zeros(1, np.int64)


class Schedule(NamedTuple):
    """For each of some lists: items hold slots for intervals of a time that runs from 0 to 1.

    The intervals' starts cut a list's time into at most n phases. Each has one ranking, which is
    built only when asked for. The methods are those of a `Mixture`.

    A *moment* is the complex number ``list + time·1j``, as NumPy sorts those by list and then time.
    """

    starts: Array  # int64 (lists + 1,): where each list's items begin
    first: Array  # int64 (lists + 1,): where each list's intervals begin
    intervals: Array  # of `INTERVAL`
    k: int

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        held = self.intervals
        gains = (held["end"] - held["start"]) * weights[held["slot"]]
        items = self.starts[owners_of(self.first)] + held["holder"]
        return np.bincount(items, gains, self.starts[-1])

    def draw(self, size: int, seed: int, keys: Array = _ONE_LIST) -> Array:
        return self._rankings(_random_moments(keys, size, seed))

    def sequence(self, size: int, lists: Lists) -> Array:
        moments, weights = self._phases()
        turns = furthest_behind_by_list(self._first_of(moments), weights, size)
        return self._rankings(moments[turns.ravel()])

    def propensity(self, drawn: Array) -> Array:
        return self.mixture().propensity(drawn)

    def matrix(self) -> Array:
        return matrix_from(self.exposure, self.starts[-1], self.k)

    def decompose(self) -> Terms:
        moments, weights = self._phases()
        require_entries(len(weights) * self.k, "the decomposition", "sample()")
        return heaviest_first(weights, self._rankings(moments))

    def one(self, at: int, k: int) -> Schedule:
        intervals = self.intervals[segment(self.first, at)]
        starts = self.starts[at : at + 2] - self.starts[at]
        return Schedule(starts, np.array([0, len(intervals)]), intervals, k)

    def mixture(self) -> Mixture:
        """The same policy, with the ranking of every phase written out."""
        moments, weights = self._phases()
        require_entries(len(weights) * self.k, "the policy", "a smaller k")
        rankings = self._rankings(moments).astype(np.int32)
        blocks = np.zeros(self.starts[-1], np.int32)
        return Mixture(self.starts, self._first_of(moments), weights, rankings, blocks)

    def _phases(self) -> tuple[Array, Array]:
        """The moment at which each phase begins, and its length."""
        moments = np.sort(owners_of(self.first) + 1j * self.intervals["start"], kind="stable")
        # The time 1 of one list is the time 0 of the next.
        steps = np.diff(moments, append=len(self.first) - 1)
        lengths = steps.real + steps.imag
        lasting = lengths > INSTANT
        return moments[lasting], lengths[lasting]

    def _first_of(self, moments: Array) -> Array:
        """Where each list's `moments` begin."""
        return moments.real.searchsorted(np.arange(len(self.first)))

    def _rankings(self, moments: Array) -> Array:
        """The ranking at each of `moments`, which are in the order of their lists."""
        rows, rankings = moments.argsort(kind="stable"), np.full((len(moments), self.k), -1)
        times = moments.imag[rows]
        _fill(self.first, self.intervals, self._first_of(moments), times, rows, rankings)
        return rankings


@kernel
def _random_moments(keys: Array, size: int, seed: int) -> Array:
    """`size` moments of each list in turn, from a random stream that is named by its key."""
    moments = np.empty((len(keys), size), np.complex128)
    for at, key in enumerate(keys):
        state = random_stream(seed, key)
        for turn in range(size):
            state = splitmix64(state)
            moments[at, turn] = complex(at, uniform(state))
    return moments.ravel()


@kernel
def _fill(
    first: Array, intervals: Array, first_time: Array, times: Array, rows: Array, rankings: Array
) -> None:
    """Write each list's ranking at each of its rising `times`, in these `rows` of `rankings`."""
    for at in range(len(first) - 1):
        own = segment(first_time, at)
        for interval in intervals[segment(first, at)]:
            turn = own.start + np.searchsorted(times[own], interval.start)
            while turn < own.stop and times[turn] < interval.end:
                rankings[rows[turn], interval.slot] = interval.holder
                turn += 1


def schedule(lists: Lists, first: Array, items: Array, exposure: Array) -> Schedule:
    """The policy that gives some `items` of each list their `exposure`, and the others none.

    List i has the entries from ``first[i]`` up to ``first[i + 1]``, and at least one for each slot
    that it fills. They are a point of the permutahedron, in falling order.
    """
    intervals = np.empty(3 * first[-1], INTERVAL)
    ends = _schedule_lists(lists.slots, lists.filled(), first, items, exposure, intervals)
    return Schedule(lists.starts, ends, intervals[: ends[-1]], lists.slots.k)


@kernel
def _schedule_lists(
    slots: Slots, filled: Array, first: Array, items: Array, exposure: Array, intervals: Array
) -> Array:
    """Write the `intervals` in which an item is shown, and return where each list's begin."""
    order, ends = np.empty(len(slots.order), np.int64), np.zeros(len(first), np.int64)
    for at, k in enumerate(filled):
        own, free = exposure[segment(first, at)], intervals[ends[at] :]
        weights = np.zeros(len(own))
        order_slots(slots, k, order, weights)
        count = _preemptive_schedule(weights, own, k, free)
        for interval in free[:count]:
            interval.holder = items[first[at] + interval.holder]
            interval.slot = order[interval.slot]
        ends[at + 1] = ends[at] + count
    return ends


@step
def order_slots(slots: Slots, k: int, order: Array, weights: Array) -> None:
    """Write the first `k` slots by falling weight, and their weights."""
    rank = 0
    for slot in slots.order:
        if slot < k:
            order[rank], weights[rank] = slot, slots.position_weights[slot]
            rank += 1


@routine
def _preemptive_schedule(weights: Array, exposure: Array, k: int, out: Array) -> int:
    """Write intervals that give each item its `exposure`, and count them. Both arrays fall.

    Only the first `k` slots are shown, and the intervals of the others are left out.

    Item i begins with all of slot i, which gives it a surplus or a deficit. One item at a time is
    carried, with intervals that cover the time from 0 to 1. It meets the next item that errs the
    other way. Whichever errs less is served, from the carried intervals up to some time and from
    the new slot after it. The other is carried on, with the two remaining parts.
    """
    n = len(weights)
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
            count += _write(out[count], k, served, stacked[top], time, stop)
            time = stop
            if stop == until[top]:
                top -= 1
        count += _write(out[count], k, served, new, time, 1.0)
        if time > 0:
            top += 1
            stacked[top], until[top] = new, time
    return count


@step
def _write(interval: Record, k: int, holder: int, slot: int, start: float, end: float) -> bool:
    """Fill in an `INTERVAL`. It is worth keeping if it lasts, and is in one of the `k` slots."""
    interval.holder, interval.slot, interval.start, interval.end = holder, slot, start, end
    return (slot < k) & (start < end)
