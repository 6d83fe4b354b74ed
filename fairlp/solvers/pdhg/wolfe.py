"""Projection onto the exposures that any ranker allows, by Wolfe's nearest-point method.

Each list keeps an *active set* of a few rankings, and weights for them that maximise

    price of utility·utility − ½‖exposure − target‖².

Utility stands apart from the target because, with separate weights, exposure does not determine it.

- A *major cycle* asks the ranker for the best ranking along the gradient, and adds it to the set.
- A *minor cycle* takes a Newton step on the weights. If that would make one negative, it stops
  short and drops that ranking, and another minor cycle follows.

A sweep runs few major cycles, from the active set of the last. So the projection is inexact while
the prices move fast, and exact once they settle. A *hasty* sweep also takes two shortcuts:

- Where many candidates have one price, an exact projection would spread over them all, and a Newton
  step takes time as the cube of the rankings. So a large set takes a new ranking only if its
  advantage is some part of the distance that the list moves in this step.
- The ranker takes most of the time, and most active sets soon stop changing. So a list for which it
  finds nothing better asks it less and less often. In between, only the weights move.

A floor on utility is one more equation in the Newton step, whose multiplier adds to the price of
utility. Each step then ends on the floor or above it, and so does every point on the way.
"""

import math
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, copy_into, segment_range, square, step, unsigned
from fairlp.ranking import (
    FlooredList,
    FloorSearch,
    Ranker,
    best_ranking,
    copy_ranking,
    meet_floor,
    slot_exposure,
)
from fairlp.solvers.pdhg.lists import (
    ListWorkspace,
    PricedList,
    Projection,
    WeightedRankings,
    next_multiplier,
)

MAJOR_CYCLES = 2  # for one list in one step
LONGEST_WAIT = 8  # the most hasty sweeps from one of a list's calls to the ranker to its next
# Both are parts of the top slot's squared exposure.
LEAST_PIVOT = 5e-11  # lets the rankings of an active set be affinely dependent
LEAST_ADVANTAGE = 5e-14  # a ranking with less may be better only by rounding
INEXACT = 0.1  # the part of the move that each ranking beyond the usual number adds; it is tuned


class ActiveSet(NamedTuple):
    """A row for each ranking of one list.

    The list's `target` has the mixture's exposure taken off, which makes it the gradient.
    """

    weights: Array
    utility: Array  # less that of the greedy ranking
    direction: Array  # of the Newton step
    rankings: Array  # with impressions, each shown candidate i is listed again, as item n + i
    exposure: Array  # what each of those gets
    system: Array  # the linear system of the Newton step
    top_squared: float  # the square of the most exposure that a slot has
    usual: float  # a list seldom needs more rankings than this
    idle: Array  # as in `PartIterate`; the sweep brings it up to date
    longest_wait: int  # every list asks the ranker at least once in this many sweeps
    sets_greedy: bool  # whether this sweep finds the greedy rankings, and must record them


@step
def project_by_wolfe(
    one: PricedList,
    ranker: Ranker,
    codes: Array,
    work: ListWorkspace,
    count: int,
    active: ActiveSet,
    multiplier: float,
    old: WeightedRankings,
    new: WeightedRankings,
) -> Projection:
    """Move a list with `count` active items from its `old` active set to its `new` one."""
    size, k = 0, one.k
    for stored in segment_range(old.first, one.at):
        copy_into(active.rankings[size], old.rankings[stored])
        _enter(one, ranker, active, size, old.weights[stored])
        size += 1
    size, multiplier, curvature = _minor_cycles(one, active, size, multiplier, work.projected)
    needed = LEAST_ADVANTAGE * active.top_squared
    if size > active.usual:
        moved = math.sqrt(active.top_squared * _moved(one, active, size, work, count))
        needed += INEXACT * (size - active.usual) * moved
    for _ in range(MAJOR_CYCLES if _is_due(active, one.at) else 0):
        ranking, price = active.rankings[size, :k], one.price + multiplier
        if one.allowed < np.inf:
            for item, score in enumerate(one.scores):
                one.worth[item] = price / one.unit * (score - one.origin)
        if not best_ranking(ranker, one.at, one.worth, one.target, one.scores, codes, ranking):
            return Projection(-1, 0.0, 0.0, 0.0)
        _enter(one, ranker, active, size, 0.0 if size else 1.0)
        if size and _advantage(one, active, size, price) <= needed:
            break
        if _is_repeated(active.rankings[: size + 1, :k]):  # Its advantage is only rounding.
            break
        active.idle[one.at] = 0
        size, multiplier, curvature = _minor_cycles(
            one, active, size + 1, multiplier, work.projected
        )
    loss = _store_active_set(one, active, size, new)
    return Projection(
        _write_projection(one, active, size, work, count), multiplier, loss, curvature
    )


@step
def _is_due(active: ActiveSet, at: int) -> bool:
    """Count a sweep of list `at`, and say whether the list asks the ranker in it.

    This is exponential back-off: it asks after 0, 1, 2, 4, … idle sweeps, up to the longest wait.
    """
    idle = active.idle[at]
    active.idle[at] += 1
    return (idle & (idle - 1)) == 0 or idle % active.longest_wait == 0


@step
def _moved(one: PricedList, active: ActiveSet, size: int, work: ListWorkspace, count: int) -> float:
    """The squared distance of the mixture from the iterate, which has `count` active items."""
    for row in range(size):
        _add_exposure(active, row, active.weights[row], work.projected, one.entries)
    total = 0.0
    for item in work.active[:count]:
        total += square(work.projected[item] - work.previous[item])
    for row in range(size):
        for item in active.rankings[row, : one.entries]:
            work.projected[item] = 0.0
    return total


@step
def _is_repeated(rankings: Array) -> bool:
    """Whether the last of these `rankings` is one of the others."""
    for other in rankings[:-1]:
        same = True
        for j, item in enumerate(rankings[-1]):
            same &= item == other[j]
        if same:
            return True
    return False


@step
def best_policy(
    one: PricedList,
    ranker: Ranker,
    codes: Array,
    work: ListWorkspace,
    active: ActiveSet,
    search: FloorSearch,
    new: WeightedRankings,
) -> Projection:
    """In place of a projection: the best ranking at the prices, or two that meet the floor."""
    ranking, size = active.rankings[0, : one.k], 1
    is_found = best_ranking(ranker, one.at, one.worth, one.target, one.scores, codes, ranking)
    _enter(one, ranker, active, 0, 0.0)
    active.weights[0] = 1.0
    if is_found and -active.utility[0] > one.allowed:
        price, allowed, cap = one.price / one.unit, one.allowed * one.unit, one.cap / one.unit
        floored = FlooredList(one.at, one.scores, one.target, codes, price, allowed, cap, 0.0)
        is_found, size = meet_floor(ranker, floored, ranking, search) > 0, 2
        copy_ranking(search.safe[: one.k], active.rankings[1])
        _enter(one, ranker, active, 0, 1 - search.share[0])
        _enter(one, ranker, active, 1, search.share[0])
    loss = _store_active_set(one, active, size, new)
    return Projection(
        _write_projection(one, active, size, work, 0) if is_found else -1, 0.0, loss, 0.0
    )


@step
def _enter(one: PricedList, ranker: Ranker, active: ActiveSet, row: int, weight: float) -> None:
    """Find the utility and the exposure of the ranking in `row`, and give it this `weight`."""
    ranking, exposure, utility = active.rankings[row, : one.k], active.exposure[row], 0.0
    slot_exposure(ranker, ranker.v, one.scores, ranking, exposure)
    for j, item in enumerate(ranking):
        earned = (one.scores[item] - one.origin) * exposure[j]
        if active.sets_greedy:
            one.greedy[j] = earned
        utility += earned - one.greedy[j]  # an outlier that keeps its slot leaves no trace
    slot_exposure(ranker, ranker.w, one.scores, ranking, exposure)
    for j in range(one.k, one.entries):
        active.rankings[row, j], exposure[j] = (
            len(one.scores) + ranking[j - one.k],
            ranker.impression,
        )
    active.utility[row], active.weights[row] = utility / one.unit, weight
    _add_exposure(active, row, -weight, one.target, one.entries)


@step
def _minor_cycles(
    one: PricedList, active: ActiveSet, size: int, multiplier: float, zeros: Array
) -> tuple[int, float, float]:
    """Move to the best mixture of `size` rankings, with some `zeros` for scratch.

    Returns how many of the rankings remain, the floor's multiplier, and the curvature of utility.
    """
    weights, direction = active.weights, active.direction
    while size > 1:
        _state_system(one, active, size, one.price + multiplier, zeros)
        curvature, loss = _solve_system(active, size), 0.0
        _set_direction(active, size, 0.0)
        for row in range(size):
            loss -= (weights[row] + direction[row]) * active.utility[row]
        before, multiplier = multiplier, next_multiplier(one, multiplier, loss, curvature)
        _set_direction(active, size, multiplier - before)
        length, blocking = 1.0, -1
        for row in range(size):
            if weights[row] + length * direction[row] < 0:
                length, blocking = -weights[row] / direction[row], row
        for row in range(size):
            change = max(length * direction[row], -weights[row])
            weights[row] += change
            _add_exposure(active, row, -change, one.target, one.entries)
        if blocking < 0:
            return size, multiplier, curvature
        size -= 1  # the last ranking replaces the blocking one
        weights[blocking], active.utility[blocking] = weights[size], active.utility[size]
        copy_into(active.rankings[blocking], active.rankings[size])
        copy_into(active.exposure[blocking], active.exposure[size])
    weights[0] = 1.0
    return size, next_multiplier(one, multiplier, -active.utility[0], 0.0), 0.0


@step
def _state_system(
    one: PricedList, active: ActiveSet, size: int, price: float, difference: Array
) -> None:
    """Newton's system for moving weight from ranking 0 to each of the others.

    Its matrix is the Gram matrix of their differences in exposure. Two columns follow: the
    gradient, and the differences in utility.
    """
    system, entries = active.system, one.entries
    for row in range(1, size):
        _add_exposure(active, row, 1.0, difference, entries)
        _add_exposure(active, 0, -1.0, difference, entries)
        for other in range(1, row + 1):
            product = _dot_difference(active, other, difference, entries)
            system[row, other] = system[other, row] = product
        for j in range(entries):
            difference[active.rankings[row, j]] = difference[active.rankings[0, j]] = 0.0
        system[row, size] = _advantage(one, active, row, price)
        system[row, size + 1] = active.utility[row] - active.utility[0]


@step
def _solve_system(active: ActiveSet, size: int) -> float:
    """Make the system diagonal by Gauss-Jordan elimination, and return the utility's curvature.

    That is ``dᵀG⁻¹d``, for the Gram matrix G and the differences in utility d.
    """
    system, curvature = active.system, 0.0
    for row in range(1, size):
        system[row, row] = pivot = max(system[row, row], LEAST_PIVOT * active.top_squared)
        curvature += square(system[row, size + 1]) / pivot
        for other in range(1, size):
            if other != row:
                factor = system[other, row] / pivot
                for column in range(row + 1, size + 2):
                    system[other, column] -= factor * system[row, column]
    return curvature


@step
def _set_direction(active: ActiveSet, size: int, rise: float) -> None:
    """Read the Newton step off the diagonal system, after this `rise` in the price of utility."""
    system, direction = active.system, active.direction
    direction[0] = 0.0
    for row in range(1, size):
        direction[row] = (system[row, size] + rise * system[row, size + 1]) / system[row, row]
        direction[0] -= direction[row]


@step
def _advantage(one: PricedList, active: ActiveSet, row: int, price: float) -> float:
    """The rate of gain in moving weight from ranking 0 to that in `row`, at utility's `price`."""
    utility = active.utility[row] - active.utility[0]
    return price * utility + _dot_difference(active, row, one.target, one.entries)


@step
def _dot_difference(active: ActiveSet, row: int, values: Array, entries: int) -> float:
    """The product of the items' `values` with one ranking's exposure less that of ranking 0."""
    rankings, exposure, total = active.rankings, active.exposure, 0.0
    for j in range(entries):
        own, first = values[unsigned(rankings[row, j])], values[unsigned(rankings[0, j])]
        total += own * exposure[row, j] - first * exposure[0, j]
    return total


@step
def _add_exposure(active: ActiveSet, row: int, factor: float, values: Array, entries: int) -> None:
    """Add `factor` times a ranking's exposure to the items' `values`."""
    for j in range(entries):
        values[unsigned(active.rankings[row, j])] += factor * active.exposure[row, j]


@step
def _store_active_set(
    one: PricedList, active: ActiveSet, size: int, new: WeightedRankings
) -> float:
    """Write a list's rankings, and return the utility that their mixture gives up."""
    first, loss = new.first[one.at], 0.0
    new.first[one.at + 1] = first + size
    for row in range(size):
        new.weights[first + row] = active.weights[row]
        loss -= active.weights[row] * active.utility[row]
        copy_ranking(active.rankings[row, : one.k], new.rankings[first + row])
    return loss


@step
def _write_projection(
    one: PricedList, active: ActiveSet, size: int, work: ListWorkspace, count: int
) -> int:
    """Write the mixture's exposure, add its items to the `count` active ones, and count again."""
    for row in range(size):
        _add_exposure(active, row, active.weights[row], work.projected, one.entries)
    for item in work.active[:count]:
        one.target[item] = -np.inf  # marks an active item
    for row in range(size):
        for j in range(one.entries):
            item, own = active.rankings[row, j], active.exposure[row, j]
            # An item is free if the rankings disagree on its exposure.
            work.free[item] |= abs(work.projected[item] - own) > 1e-13 * own
            if one.target[item] != -np.inf:
                one.target[item], work.active[count] = -np.inf, item
                count += 1
    return count
