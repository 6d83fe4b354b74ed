"""The mixture of a few rankings that is nearest a target: a quadratic program over their weights.

It maximises ``weight·utility − ½‖exposure − target‖²``, by Newton steps on the rankings in use.
"""

import math
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, step

RIDGE = 1e-11  # of a ranking's squared exposure; lets the rankings be affinely dependent


class Face(NamedTuple):
    """Room for one list: a row for each of its rankings, then an entry for each item."""

    weights: Array
    rankings: Array
    exposure: Array  # by slot
    utility: Array
    gram: Array  # the products of the rankings' exposures
    factor: Array  # Cholesky's, of the same for their differences from the first
    move: Array
    worth: Array  # the score, at the price of utility
    target: Array
    pull: Array  # the target, less the exposure of the mixture
    spread: Array  # zero between uses
    old: Array
    anchor: Array
    turned: Array  # the ranker's three arrays of floats, in the order that it reads them
    codes: Array  # its rule codes, likewise


@inline
def new_face(rows: int, k: int, n: int) -> Face:
    """Room for so many rankings of k slots, among n items."""
    items = np.zeros((9, n))
    return Face(
        np.zeros(rows),
        np.zeros((rows, k), np.int64),
        np.zeros((rows, k)),
        np.zeros(rows),
        np.zeros((rows, rows)),
        np.zeros((rows, rows)),
        np.zeros(rows),
        items[0],
        items[1],
        items[2],
        items[3],
        items[4],
        items[5],
        items[6:],
        np.zeros(n, np.int32),
    )


@step
def multiply(face: Face, row: int, k: int) -> None:
    """Find the products of a ranking's exposure with its own, and with those before it."""
    for j in range(k):
        face.spread[face.rankings[row, j]] = face.exposure[row, j]
    for other in range(row + 1):
        product = 0.0
        for j in range(k):
            product += face.spread[face.rankings[other, j]] * face.exposure[other, j]
        face.gram[row, other] = face.gram[other, row] = product
    for j in range(k):
        face.spread[face.rankings[row, j]] = 0.0


@step
def _advantage(face: Face, weight: float, row: int, k: int) -> float:
    """The gain of moving weight from the first ranking to another."""
    total = weight * (face.utility[row] - face.utility[0])
    for j in range(k):
        mine, first = face.pull[face.rankings[row, j]], face.pull[face.rankings[0, j]]
        total += mine * face.exposure[row, j] - first * face.exposure[0, j]
    return total


@step
def improves(face: Face, weight: float, row: int, k: int) -> bool:
    """Whether a ranking is better than those in the mixture, by more than rounding."""
    best = 0.0
    for other in range(1, row):
        best = max(best, _advantage(face, weight, other, k))
    return _advantage(face, weight, row, k) > best + 1e-14 * face.gram[0, 0]


@step
def _mix(face: Face, count: int, k: int) -> None:
    """Set `pull` from the weights."""
    _release(face, count, k)
    for row in range(count):
        for j in range(k):
            face.pull[face.rankings[row, j]] -= face.weights[row] * face.exposure[row, j]


@step
def _release(face: Face, count: int, k: int) -> None:
    for row in range(count):
        for j in range(k):
            face.pull[face.rankings[row, j]] = face.target[face.rankings[row, j]]


@step
def settle(face: Face, weight: float, count: int, k: int) -> int:
    """Move to the best mixture of `count` rankings, dropping those that it leaves out."""
    while count > 1:
        _mix(face, count, k)
        for row in range(1, count):
            face.move[row] = _advantage(face, weight, row, k)
        _factorise(face, count)
        forward(face, count)
        _backward(face, count)
        length, blocker = 1.0, -1
        for row in range(count):
            if face.weights[row] + length * face.move[row] < 0:
                length, blocker = -face.weights[row] / face.move[row], row
        for row in range(count):
            face.weights[row] = max(face.weights[row] + length * face.move[row], 0.0)
        if blocker < 0:
            break
        _release(face, count, k)
        count -= 1
        _replace(face, blocker, count, k)
    if count == 1:
        face.weights[0] = 1.0
    _mix(face, count, k)
    return count


@step
def _factorise(face: Face, count: int) -> None:
    gram, factor, ridge = face.gram, face.factor, RIDGE * face.gram[0, 0] + 1e-300
    for a in range(1, count):
        for b in range(1, a + 1):
            entry = gram[a, b] - gram[a, 0] - gram[0, b] + gram[0, 0]
            for c in range(1, b):
                entry -= factor[a, c] * factor[b, c]
            factor[a, b] = math.sqrt(max(entry, ridge)) if a == b else entry / factor[b, b]


@step
def forward(face: Face, count: int) -> None:
    """Divide `move` by the factor that `settle` left."""
    for a in range(1, count):
        for b in range(1, a):
            face.move[a] -= face.factor[a, b] * face.move[b]
        face.move[a] /= face.factor[a, a]


@step
def _backward(face: Face, count: int) -> None:
    """Finish the solve. The first ranking gives up what the others gain."""
    face.move[0] = 0.0
    for a in range(count - 1, 0, -1):
        for b in range(a + 1, count):
            face.move[a] -= face.factor[b, a] * face.move[b]
        face.move[a] /= face.factor[a, a]
        face.move[0] -= face.move[a]


@step
def _replace(face: Face, row: int, last: int, k: int) -> None:
    """Put the `last` ranking in the place of another."""
    face.weights[row], face.utility[row] = face.weights[last], face.utility[last]
    for j in range(k):
        face.rankings[row, j] = face.rankings[last, j]
        face.exposure[row, j] = face.exposure[last, j]
    for other in range(last):
        face.gram[row, other] = face.gram[other, row] = face.gram[last, other]
    face.gram[row, row] = face.gram[last, last]
