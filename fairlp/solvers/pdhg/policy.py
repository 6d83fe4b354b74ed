"""From the last iterate to mixtures of rankings."""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel, step
from fairlp.policy import preemptive_schedule
from fairlp.solvers.pdhg.hull import Hull
from fairlp.solvers.pdhg.permutahedron import falling, sort_falling
from fairlp.solvers.pdhg.point import Point

INSTANT = 1e-15  # a ranking that lasts no longer is rounding's work


@kernel
def decompose(point: Point, slots: Any, filled: Array, hull: Hull) -> None:
    """Write rankings that give each list the exposure of `point`, whose entries fall.

    A `hull` with no room for rankings gets only their number, in `first`.
    """
    k, most = len(slots.order), 0
    for at in range(len(filled)):
        most = max(most, point.first[at + 1] - point.first[at])
    weights, place, ranking = np.zeros(most), np.zeros(k, np.int64), np.zeros(k, np.int64)
    for at in range(len(filled)):
        entries = slice(point.first[at], point.first[at + 1])
        items, exposure, row = point.item[entries], point.exposure[entries], hull.first[at]
        falling(slots, filled[at], place, weights[: len(items)])
        ranking[:] = -1
        mixed = False
        for rank in range(filled[at]):
            ranking[place[rank]] = items[rank]
            mixed |= exposure[rank] != weights[rank]
        time = 0.0
        if mixed:
            item, ranks, start, end = preemptive_schedule(weights[: len(items)], exposure)
            spells, early = np.arange(len(item)), -start
            sort_falling(early, spells, len(spells))
            for spell in spells:
                if ranks[spell] < filled[at] and start[spell] < end[spell]:
                    if start[spell] > time + INSTANT and start[spell] < 1 - INSTANT:
                        row = _write(hull, row, start[spell] - time, ranking)
                        time = start[spell]
                    if start[spell] < 1 - INSTANT:
                        ranking[place[ranks[spell]]] = items[item[spell]]
        hull.first[at + 1] = _write(hull, row, 1 - time, ranking)


@step
def _write(hull: Hull, row: int, weight: float, ranking: Array) -> int:
    if len(hull.weights):
        hull.weights[row] = weight
        for j in range(len(ranking)):
            hull.rankings[row, j] = ranking[j]
    return row + 1


@kernel
def tie_blocks(scores: Array, starts: Array, cells: Array, kinds: Array, point: Point) -> Array:
    """A `Mixture`'s blocks: items equal to a shown one in score, cell and, if given, kind."""
    blocks = np.zeros(len(scores), np.int32)
    for at in range(len(starts) - 1):
        for entry in range(point.first[at], point.first[at + 1]):
            shown = starts[at] + point.item[entry]
            if blocks[shown]:
                continue
            for other in range(starts[at], starts[at + 1]):
                tied = scores[other] == scores[shown] and other != shown
                if (
                    tied
                    and cells[other] == cells[shown]
                    and (not len(kinds) or kinds[other] == kinds[shown])
                ):
                    blocks[shown] = blocks[other] = point.item[entry] + 1
    return blocks
