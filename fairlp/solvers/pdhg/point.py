"""The iterate of the lists, and Halpern's update of it."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, square, step

DONE, NO_ROOM = -1, -2  # how a pass over the lists ended


class Point(NamedTuple):
    """Each list's exposures now and at the last restart, for the candidates that have either."""

    first: Array  # int64 (lists + 1,): where each list's entries begin
    item: Array  # int32: a position within the list
    exposure: Array
    anchor: Array


class Blend(NamedTuple):
    """The next iterate is ``reflected·(2·projection − iterate) + (1 − reflected)·anchor``."""

    reflected: float
    restart: bool  # then the iterate and the anchor both become the projection
    budgeted: bool  # whether utility has a price that moves, and must be tallied at every step


@step
def advance(
    blend: Blend, new: Point, at: int, item: Any, projected: float, old: float, anchor: float
) -> float:
    """Write an item's next iterate at `at`. At a restart, returns the square of how far it came."""
    place = np.uint64(at)
    new.item[place] = item
    if blend.restart:
        new.exposure[place] = new.anchor[place] = projected
        return square(projected - anchor)
    new.exposure[place] = anchor + blend.reflected * (2 * projected - old - anchor)
    new.anchor[place] = anchor
    return 0.0
