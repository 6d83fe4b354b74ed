"""One list under one ratio, from raw scores and integer labels to its mixture in a single call."""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.inputs import encode_integers
from fairlp.model import COUNT
from fairlp.solvers.found import PAIR, RESULT, TRANSPORT, quickest
from fairlp.solvers.transport import solve as solve_transport
from fairlp.solvers.transport.pair import solve as solve_pair

SMALL, LARGE = 1e-100, 1e38  # a merit or a score beyond these needs a closer look
FEW_GROUPS = 64


@kernel
def solve(scores: Array, labels: Array, v: Array, ratio: float, gain: int, merit: int) -> Any:
    """Whether it is solved; its utility, greedy utility and gap; and its `Mixture`'s last arrays.

    It is not, if a score needs a closer look, or no quick kernel suits it or finishes it.
    """
    n, k, usual = len(scores), len(v), True
    least = -LARGE if gain == merit == COUNT else SMALL
    for score in scores:
        usual &= (least <= score) & (score <= LARGE)
    codes, blocks = np.empty(n, np.int32), np.zeros(n, np.int32)
    count, offsets = len(encode_integers(labels, codes)), np.zeros(4, np.int64)
    if not (usual and 0 < count <= FEW_GROUPS):
        count = 0
    offsets[1], room = n, 2 if count <= 2 else 2 * (k + count + 1)
    task = scores, offsets[:2], codes, count, ratio, gain, merit, v
    weights, rankings = np.empty(room), np.empty((room, k), np.int32)
    results = np.zeros(1, RESULT)
    found = offsets[2:], weights, rankings, blocks, results, np.zeros((1, count))
    done, used, pending = 0, 0, True
    if count and quickest(count, ratio, gain, merit, k) == PAIR:
        done, used, pending = solve_pair(task, found, 0)
    elif count and quickest(count, ratio, gain, merit, k) == TRANSPORT:
        done, used, pending = solve_transport(task, found, 0)
    solved, own = done == 1 and not pending, results[0]
    return solved, own.utility, own.greedy, own.gap, weights[:used], rankings[:used], blocks
