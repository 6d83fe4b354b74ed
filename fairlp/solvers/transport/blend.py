"""From a few items' exposures to a few rankings.

A *track* is one slot in each of the rankings; at first there is one ranking, and a track for each
slot. An item whose exposure lies between two tracks' takes part of each, and what they have left
is a new track. So each item adds at most one ranking.
"""

from typing import NamedTuple

from fairlp._jit import Array, step, unsigned


class Tracks(NamedTuple):
    """The tracks of as many items, by falling exposure. Slots from k on are off the ranking."""

    slot: Array  # (rankings, tracks)
    exposure: Array
    v: Array  # each slot's weight, and then zeros
    weights: Array  # each ranking's


@step
def blend(tracks: Tracks, exposure: Array, places: Array) -> int:
    """Give track i the `exposure` of ``places[i]``, which fall; count the rankings.

    The least go first, so that rounding is left with the greatest.
    """
    slot, held, count = tracks.slot, tracks.exposure, 1
    tracks.weights[0] = 1.0
    for i in range(len(places)):
        slot[0, i], held[i] = i, tracks.v[i]
    for i in range(len(places) - 1, 0, -1):
        due, low = exposure[unsigned(places[i])], i
        if due - held[i] > 1e-14 * due:
            while low > 1 and held[low - 1] < due:
                low -= 1
            count = _borrow(tracks, count, len(places), low, due - held[low], 1e-14 * due)
            held[low - 1] -= due - held[low]
            for moved in range(low, i):
                held[moved] = held[moved + 1]
                for row in range(count):
                    slot[row, moved], slot[row, moved + 1] = slot[row, moved + 1], slot[row, moved]
    return count


@step
def _borrow(tracks: Tracks, count: int, width: int, low: int, need: float, rounding: float) -> int:
    """Swap the slots of track `low` and the one above, in enough rankings to gain its `need`."""
    slot, weights = tracks.slot, tracks.weights
    for row in range(count):
        rate = tracks.v[unsigned(slot[row, low - 1])] - tracks.v[unsigned(slot[row, low])]
        if need > rounding:
            if need < weights[row] * rate - rounding:
                for i in range(width):
                    slot[count, i] = slot[row, i]
                weights[count], weights[row] = weights[row] - need / rate, need / rate
                count += 1
            slot[row, low - 1], slot[row, low] = slot[row, low], slot[row, low - 1]
            need -= weights[row] * rate
    return count
