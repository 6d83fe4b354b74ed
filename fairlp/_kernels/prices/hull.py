"""Projection onto the exposures that any ranker allows, by Wolfe's method.

Each list keeps a few rankings. The nearest point of their convex hull solves a small linear system,
and the ranker, at prices that point from there to the target, finds a ranking to add. A step adds
only a few, so the projection is inexact while prices move fast, and exact once they settle.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.jit import inline, kernel, step
from fairlp._kernels.prices.market import (
    LOSS,
    LOSS_BEND,
    MOVED,
    Market,
    Prices,
    Tally,
    longest,
    note,
    price_apart,
    record,
)
from fairlp._kernels.prices.point import DONE, NO_ROOM, Blend, Point, advance
from fairlp._kernels.ranker import Ranker, Rules, best_ranking, new_ranker, slot_exposure

Array = np.ndarray

CALLS = 2  # of the ranker, for one list in one step
RIDGE = 1e-11  # of a ranking's squared exposure; lets the rankings be affinely dependent


class Hull(NamedTuple):
    """The rankings that each list mixes, as in a `Mixture`."""

    first: Array
    weights: Array
    rankings: Array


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


@kernel
def sweep(
    market: Market,
    slots: Any,
    rules: Rules,
    filled: Array,
    prices: Prices,
    tally: Tally,
    opening: bool,
) -> int:
    """Tally each list's best ranking at `prices` or, at the `opening`, make it the greedy one.

    Returns DONE, or a list whose search under rules ran away.
    """
    n = longest(market)
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, n, rules)
    face = _new_face(1, len(slots.order), n)
    for at in range(len(filled)):
        start, ranking, exposure = (
            market.starts[at],
            face.rankings[0, : filled[at]],
            face.exposure[0],
        )
        price_apart(market, prices, at, face.worth, face.pull)
        if not _rank(market, ranker, rules, at, face, ranking):
            return at
        if opening:
            slot_exposure(ranker, ranker.v, market.scores[start:], ranking, exposure)
            for j, item in enumerate(ranking):
                market.greedy[at, j] = (market.scores[start + item] - market.origin[at]) * exposure[
                    j
                ]
            continue
        _weigh(market, ranker, at, face, 0, len(ranking))
        for j, item in enumerate(ranking):
            record(market, tally, start + item, exposure[j], False)
        note(tally, LOSS, -face.utility[0])
    return DONE


@kernel
def project_by_ranker(
    market: Market,
    slots: Any,
    rules: Rules,
    filled: Array,
    prices: Prices,
    blend: Blend,
    old: tuple[Point, Hull],
    new: tuple[Point, Hull],
    tally: Tally,
) -> int:
    """As `project`. Returns DONE, NO_ROOM, or a list whose search under rules ran away."""
    n, most, hull = longest(market), 0, old[1]
    for at in range(len(filled)):
        most = max(most, hull.first[at + 1] - hull.first[at])
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, n, rules)
    face = _new_face(most + CALLS, len(slots.order), n)
    for at in range(len(filled)):
        price_apart(market, prices, at, face.worth, face.target)
        count = _load(old[0], hull, at, face, market.starts[at + 1] - market.starts[at], filled[at])
        count = _approach(market, ranker, rules, at, face, prices.weight, count, filled[at])
        if not count:
            return at
        if not _store(market, at, face, count, filled[at], blend, new, tally):
            return NO_ROOM
    return DONE


@step
def _approach(
    market: Market,
    ranker: Ranker,
    rules: Rules,
    at: int,
    face: Face,
    weight: float,
    count: int,
    k: int,
) -> int:
    """Move a mixture towards the target. Returns how many rankings it has, or 0 to give up."""
    for row in range(count):
        _weigh(market, ranker, at, face, row, k)
        _multiply(face, row, k)
    count = _settle(face, weight, count, k)
    for _ in range(CALLS):
        if not _rank(market, ranker, rules, at, face, face.rankings[count, :k]):
            return 0
        _weigh(market, ranker, at, face, count, k)
        if count and not _improves(face, weight, count, k):
            break
        face.weights[count] = count == 0
        _multiply(face, count, k)
        count = _settle(face, weight, count + 1, k)
    return count


@inline
def _new_face(rows: int, k: int, n: int) -> Face:
    items = np.zeros((6, n))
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
    )


@inline
def _rank(market: Market, ranker: Ranker, rules: Rules, at: int, face: Face, out: Array) -> bool:
    start, end = market.starts[at], market.starts[at + 1]
    worth, pull = face.worth[: end - start], face.pull[: end - start]
    scores, codes = market.scores[start:end], rules.codes[start:end]
    return best_ranking(ranker, at, worth, pull, scores, codes, out)


@step
def _load(point: Point, hull: Hull, at: int, face: Face, n: int, k: int) -> int:
    """Add list `at`'s iterate to the target, and fetch its rankings."""
    for entry in range(point.first[at], point.first[at + 1]):
        item = point.item[entry]
        face.old[item], face.anchor[item] = point.exposure[entry], point.anchor[entry]
        face.target[item] += point.exposure[entry]
    for item in range(n):
        face.pull[item] = face.target[item]
    first, count = hull.first[at], hull.first[at + 1] - hull.first[at]
    for row in range(count):
        face.weights[row] = hull.weights[first + row]
        for j in range(k):
            face.rankings[row, j] = hull.rankings[first + row, j]
    return count


@step
def _weigh(market: Market, ranker: Ranker, at: int, face: Face, row: int, k: int) -> None:
    """Find a ranking's exposure, and its utility less the greedy one."""
    scores, ranking = market.scores[market.starts[at] :], face.rankings[row, :k]
    exposure, utility = face.exposure[row], 0.0
    slot_exposure(ranker, ranker.v, scores, ranking, exposure)
    for j in range(k):
        utility += (scores[ranking[j]] - market.origin[at]) * exposure[j] - market.greedy[at, j]
    face.utility[row] = utility
    if ranker.separate:
        slot_exposure(ranker, ranker.w, scores, ranking, exposure)


@step
def _multiply(face: Face, row: int, k: int) -> None:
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
def _improves(face: Face, weight: float, row: int, k: int) -> bool:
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
def _settle(face: Face, weight: float, count: int, k: int) -> int:
    """Move to the best mixture of `count` rankings, dropping those that it leaves out."""
    while count > 1:
        _mix(face, count, k)
        for row in range(1, count):
            face.move[row] = _advantage(face, weight, row, k)
        _factorise(face, count)
        _forward(face, count)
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
def _forward(face: Face, count: int) -> None:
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


@step
def _store(
    market: Market,
    at: int,
    face: Face,
    count: int,
    k: int,
    blend: Blend,
    new: tuple[Point, Hull],
    tally: Tally,
) -> bool:
    """Tally the mixture, and write it and the next iterate, if there is room."""
    point, hull = new
    start, n = market.starts[at], market.starts[at + 1] - market.starts[at]
    if point.first[at] + n > len(point.item) or hull.first[at] + count > len(hull.weights):
        return False
    hull.first[at + 1], exposure = hull.first[at] + count, face.spread
    for row in range(count):
        hull.weights[hull.first[at] + row] = face.weights[row]
        for j in range(hull.rankings.shape[1]):
            hull.rankings[hull.first[at] + row, j] = face.rankings[row, j] if j < k else -1
        for j in range(k):
            exposure[face.rankings[row, j]] += face.weights[row] * face.exposure[row, j]
    # An item stands still if every ranking gives it the same. `pull` is free to mark the others.
    for row in range(count):
        for j in range(k):
            if (
                abs(exposure[face.rankings[row, j]] - face.exposure[row, j])
                > 1e-13 * face.exposure[row, j]
            ):
                face.pull[face.rankings[row, j]] = np.inf
    entry, moved = point.first[at], 0.0
    for item in range(n):
        if exposure[item] or face.old[item] or face.anchor[item]:
            record(market, tally, start + item, exposure[item], face.pull[item] == np.inf)
            moved += advance(
                blend, point, entry, item, exposure[item], face.old[item], face.anchor[item]
            )
            entry += point.exposure[entry] != 0 or point.anchor[entry] != 0
            exposure[item] = face.old[item] = face.anchor[item] = 0.0
    point.first[at + 1] = entry
    note(tally, MOVED, moved)
    _note_loss(market, at, face, count, tally)
    return True


@step
def _note_loss(market: Market, at: int, face: Face, count: int, tally: Tally) -> None:
    """Tally the utility given up, and its curvature: how fast it falls as its price rises."""
    loss, bend = -face.utility[0], 0.0
    for row in range(1, count):
        loss -= face.weights[row] * (face.utility[row] - face.utility[0])
        face.move[row] = (face.utility[row] - face.utility[0]) / market.unit
    _forward(face, count)
    for row in range(1, count):
        bend += face.move[row] ** 2
    note(tally, LOSS, loss)
    note(tally, LOSS_BEND, bend)
