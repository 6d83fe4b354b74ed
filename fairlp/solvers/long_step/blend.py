"""From the exposures of a few items to a mixture of a few rankings.

The exposures are majorised by the slots' weights. So they can be reached by a series of
T-transforms (Hardy, Littlewood and Pólya), each of which averages two entries.

A *track* is one slot in each ranking of the mixture. At first there is one ranking, and a track for
each slot. An item whose exposure lies between that of two neighbouring tracks takes a part of each,
and what they have left is a new track. So each item adds at most one ranking.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, copy_into, step, unsigned

ROUNDING = 1e-14  # an amount of exposure that is this small a part of another is rounding


class Tracks(NamedTuple):
    """As many tracks as items, by falling exposure. The slots from k on are off the ranking."""

    slot: Array  # (rankings, tracks)
    exposure: Array  # of each track
    v: Array  # each slot's weight, and then zeros
    weights: Array  # of each ranking


@step
def blend(tracks: Tracks, exposure: Array) -> int:
    """Give track i the ``exposure[i]``, which falls with i. Count the rankings.

    The least go first, so that the rounding errors are left with the greatest.
    """
    slot, held, rankings = tracks.slot, tracks.exposure, 1
    tracks.weights[0] = 1.0
    for i in range(len(exposure)):
        slot[0, i], held[i] = i, tracks.v[i]
    for i in range(len(exposure) - 1, 0, -1):
        target, low = exposure[i], i
        if target - held[i] > ROUNDING * target:
            # Find the two tracks on either side of its target.
            while low > 1 and held[low - 1] < target:
                low -= 1
            rankings = _take_from_above(tracks, rankings, len(exposure), low, target)
            held[low - 1] -= target - held[low]
            for moved in range(low, i):  # The finished track moves down to its item, at i.
                held[moved] = held[moved + 1]
                for r in range(rankings):
                    slot[r, moved], slot[r, moved + 1] = slot[r, moved + 1], slot[r, moved]
    return rankings


@step
def _take_from_above(tracks: Tracks, rankings: int, width: int, low: int, target: float) -> int:
    """Swap the slots of track `low` and the one above, in enough rankings to reach its `target`.

    The last of those rankings may be split in two. Returns how many there then are.
    """
    slot, weights = tracks.slot, tracks.weights
    need, rounding = target - tracks.exposure[low], ROUNDING * target
    for r in range(rankings):
        gain = tracks.v[unsigned(slot[r, low - 1])] - tracks.v[unsigned(slot[r, low])]
        if need > rounding:
            if need < weights[r] * gain - rounding:
                copy_into(slot[rankings], slot[r, :width])
                weights[rankings], weights[r] = weights[r] - need / gain, need / gain
                rankings, need = rankings + 1, -np.inf
            slot[r, low - 1], slot[r, low] = slot[r, low], slot[r, low - 1]
            need -= weights[r] * gain
    return rankings
