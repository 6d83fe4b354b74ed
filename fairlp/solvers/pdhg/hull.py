"""Projection onto the exposures that any ranker allows, by Wolfe's method.

Each list keeps a few rankings. The nearest point of their convex hull solves a small linear system,
and the ranker, at prices that point from there to the target, finds a ranking to add. A step adds
only a few, so the projection is inexact while prices move fast, and exact once they settle.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, square, step
from fairlp.ranking import Ranker, RuleTables, best_ranking, new_ranker, slot_exposure
from fairlp.solvers.pdhg.face import Face, forward, improves, multiply, new_face, settle
from fairlp.solvers.pdhg.market import (
    LOSS,
    LOSS_BEND,
    MOVED,
    CellPrices,
    Market,
    Tally,
    longest,
    note,
    price_apart,
    record,
)
from fairlp.solvers.pdhg.point import DONE, NO_ROOM, Blend, Point, advance

CALLS = 2  # of the ranker, for one list in one step


class Hull(NamedTuple):
    """The rankings that each list mixes, as in a `Mixture`."""

    first: Array
    weights: Array
    rankings: Array


@kernel
def sweep(
    market: Market,
    slots: Any,
    rules: RuleTables,
    filled: Array,
    prices: CellPrices,
    tally: Tally,
    opening: bool,
) -> int:
    """Tally each list's best ranking at `prices` or, at the `opening`, make it the greedy one.

    Returns DONE, or a list whose search under rules ran away.
    """
    n = longest(market)
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, n, rules)
    face = new_face(1, len(slots.order), n)
    for at in range(len(filled)):
        price_apart(market, prices, at, face.worth, face.pull)
        if not _tally_best(market, ranker, rules, at, face, filled[at], tally, opening):
            return at
    return DONE


@step
def _tally_best(
    market: Market,
    ranker: Ranker,
    rules: RuleTables,
    at: int,
    face: Face,
    k: int,
    tally: Tally,
    opening: bool,
) -> bool:
    start, ranking, exposure = market.starts[at], face.rankings[0, :k], face.exposure[0]
    if not _rank(market, ranker, rules, at, face, ranking):
        return False
    if opening:
        slot_exposure(ranker, ranker.v, market.scores[start:], ranking, exposure)
        for j, item in enumerate(ranking):
            market.greedy[at, j] = (market.scores[start + item] - market.origin[at]) * exposure[j]
        return True
    _weigh(market, ranker, at, face, 0, k)
    for j, item in enumerate(ranking):
        record(market, tally, start + item, exposure[j], False)
    note(tally, LOSS, -face.utility[0])
    return True


@kernel
def project_by_ranker(
    market: Market,
    slots: Any,
    rules: RuleTables,
    filled: Array,
    prices: CellPrices,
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
    face = new_face(most + CALLS, len(slots.order), n)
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
    rules: RuleTables,
    at: int,
    face: Face,
    weight: float,
    count: int,
    k: int,
) -> int:
    """Move a mixture towards the target. Returns how many rankings it has, or 0 to give up."""
    for row in range(count):
        _weigh(market, ranker, at, face, row, k)
        multiply(face, row, k)
    count = settle(face, weight, count, k)
    for _ in range(CALLS):
        if not _rank(market, ranker, rules, at, face, face.rankings[count, :k]):
            return 0
        _weigh(market, ranker, at, face, count, k)
        if count and not improves(face, weight, count, k):
            break
        face.weights[count] = count == 0
        multiply(face, count, k)
        count = settle(face, weight, count + 1, k)
    return count


@step
def _rank(
    market: Market, ranker: Ranker, rules: RuleTables, at: int, face: Face, out: Array
) -> bool:
    """A tie goes to the first that the ranker reads, which must differ from list to list."""
    start, end, turn = market.starts[at], market.starts[at + 1], market.turn[at]
    n, turned = end - start, face.turned
    worth, pull, scores, codes = turned[0, :n], turned[1, :n], turned[2, :n], face.codes[:n]
    _rotate(face.worth, turn, worth)
    _rotate(face.pull, turn, pull)
    if ranker.stop > 0:
        _rotate(market.scores[start:end], turn, scores)
    if ranker.has_rules:
        _rotate(rules.codes[start:end], turn, codes)
    found = best_ranking(ranker, at, worth, pull, scores, codes, out)
    for j in range(len(out)):
        out[j] += turn - n * (out[j] + turn >= n)
    return found


@step
def _rotate(values: Array, turn: int, out: Array) -> None:
    head, tail = values[turn : len(out)], out[len(out) - turn :]
    for i in range(len(head)):
        out[i] = head[i]
    for i in range(len(tail)):
        tail[i] = values[i]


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
    _store_rankings(face, count, k, hull, at)
    exposure = face.spread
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
def _store_rankings(face: Face, count: int, k: int, hull: Hull, at: int) -> None:
    """Also leaves the mixture's exposure in `spread`, and an infinite `pull` on what moves."""
    first = hull.first[at]
    hull.first[at + 1] = first + count
    for row in range(count):
        hull.weights[first + row] = face.weights[row]
        for j in range(hull.rankings.shape[1]):
            hull.rankings[first + row, j] = face.rankings[row, j] if j < k else -1
        for j in range(k):
            face.spread[face.rankings[row, j]] += face.weights[row] * face.exposure[row, j]
    for row in range(count):
        for j in range(k):
            item, own = face.rankings[row, j], face.exposure[row, j]
            if abs(face.spread[item] - own) > 1e-13 * own:
                face.pull[item] = np.inf


@step
def _note_loss(market: Market, at: int, face: Face, count: int, tally: Tally) -> None:
    """Tally the utility given up, and its curvature: how fast it falls as its price rises."""
    loss, bend = -face.utility[0], 0.0
    for row in range(1, count):
        loss -= face.weights[row] * (face.utility[row] - face.utility[0])
        face.move[row] = (face.utility[row] - face.utility[0]) / market.unit
    forward(face, count)
    for row in range(1, count):
        bend += square(face.move[row])
    note(tally, LOSS, loss)
    note(tally, LOSS_BEND, bend)
