"""Optimal EARS: the cascade exposure of least disparity, and rankings that give it.

A user's items are in falling order of relevance r. The user gets past an item with probability
``q = patience·(1 − r)``, and stops at it with ``a = 1 − q``. For greedy exposure g, we solve

    minimise    Hellinger(r/Σr, r·e/Σ(r·e))
    subject to  Σ r·e ≥ (1 − max_loss)·Σ r·g, the floor of clicks
                Σ a·e ≤ Σ a·g over every prefix, and equal over all items

The last line says that some mixture of rankings gives the exposure e: it is the base polytope of a
submodular function, whose vertices are the rankings.

`least_disparity` finds e. Equal exposure has no disparity, so it is the answer if it meets the
floor. Otherwise the optimality conditions are ``1/√e = θ + ν·a/r``. The multiplier ν falls only
after a tight prefix, so it is constant on *pools* of neighbours, each of which spends exactly its
greedy ``Σ a·g``. Three nested searches solve these conditions:

1. `_meet_floor` finds the θ at which the clicks equal their floor, by Anderson and Björck's method.
2. `_pool` finds the pools for one θ, by the pool-adjacent-violators algorithm.
3. `_spend` finds the ν of one pool, by Newton's method.

`decompose` then writes e as at most k weighted rankings:

1. `_join` merges neighbouring runs of items. A weighted coin decides which of the two leads.
2. `_split` undoes the joins, last first. Each cuts at most one ranking in two.

`cvxpy_exposure` states the same problem for Clarabel, as a reference.
docs/mathematics/ears.md has the derivations.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from fairlp._jit import Array, copy_into, kernel, record, step
from fairlp.carousel.cascade import normalised, ordered_exposure
from fairlp.errors import SolverError, require

# A loss may pass max_loss by this much, so that rounding never rules out what is free.
SLACK = 1e-12
# Relevance below this part of the total moves the disparity by under 1e-15, and counts as zero.
NEGLIGIBLE = 1e-30
# Sums of exposure are no more precise than this.
NOISE = 1e-14
# A pool with less than this to spend is out of every user's reach, and its ν would overflow.
UNREACHED = 1e-200

# An item. The last of a pool also holds the position of the pool's `first` item, and its ν.
ITEM = record("", "first", "r a greedy exposure multiplier")
# A run of neighbours that acts as one item. It is kept at the position of its last item.
RUN = record("", "first", "exposure q")
# With this `chance`, the run from `left` up to `right` leads the one from `right` up to `end`.
JOIN = record("", "left right end", "chance left_q right_q")
# Where one ranking has a run: its first slot, and its exposure up to a factor that all share.
PLACEMENT = record("", "slot", "reach")


def least_disparity(ranked: Array, patience: float, max_loss: Array | float) -> Array:
    """Each row's exposure of least disparity that gives up at most its `max_loss` of clicks."""
    items = np.empty(ranked.shape, ITEM)
    items["r"] = r = normalised(ranked)
    items["a"] = a = 1 - patience + patience * ranked
    items["greedy"] = greedy = ordered_exposure(ranked, patience)
    relevant, floor = r > NEGLIGIBLE, (1 - max_loss - SLACK) * np.vecdot(r, greedy)

    # Equal exposure spends Σ a·g. As r sums to 1, that exposure is also the clicks that it earns.
    equal = np.vecdot(normalised(a * relevant), greedy)
    items["exposure"] = np.where(relevant, equal[:, None], greedy)
    _meet_floors(items, np.flatnonzero(equal < floor), relevant.sum(axis=1), floor, 1 - patience)
    if not np.all(np.vecdot(r, items["exposure"]) >= floor - SLACK * patience):
        raise SolverError("the optimal policy missed its floor of clicks; use method='shuffle'")
    return items["exposure"]


@kernel
def _meet_floors(items: Array, users: Array, sizes: Array, floor: Array, impatience: float) -> None:
    """`_meet_floor` for each of `users`, whose first `sizes` items are relevant."""
    for user in users:
        _meet_floor(items[user, : sizes[user]], floor[user], impatience)


@step
def _meet_floor(items: Array, floor: float, impatience: float) -> None:
    """Tilt the items' equal exposure towards greedy, until the clicks just reach their `floor`.

    Equal exposure has ``θ = 1/√e``, and the tilt is how far θ lies below that. The tilt grows until
    the excess of clicks changes sign. From then on, the root lies between it and `other`.
    """
    equal = items[0].exposure
    tilt = untilted = 1 / np.sqrt(equal)
    last, last_excess, other, other_excess = 0.0, equal - floor, np.inf, 0.0
    for _ in range(300):
        excess = _pool(items, impatience, untilted - tilt) - floor
        if abs(excess) <= NOISE * floor:
            return
        # This is false position, but it shrinks the value at an end that stays put. Shrinking it
        # by more than the Illinois method's half would stall where the clicks level off.
        other_excess *= max(1 - excess / last_excess, 0.5)
        if excess * last_excess < 0:
            other, other_excess = last, last_excess
        last, last_excess = tilt, excess
        tilt += 3 * tilt if other == np.inf else (other - tilt) * excess / (excess - other_excess)


@step
def _pool(items: Array, impatience: float, theta: float) -> float:
    """Pool adjacent items until their multipliers fall. Set the exposure, and return its clicks."""
    for end, last in enumerate(items):
        first = end
        while True:
            last.multiplier = _spend(items[first : end + 1], impatience, theta)
            if not first or items[first - 1].multiplier > last.multiplier:
                break
            first = items[first - 1].first
        last.first = first
    clicks = 0.0
    for item in items:
        clicks += item.r * item.exposure
    return clicks


@step
def _spend(pool: Array, impatience: float, theta: float) -> float:
    """Spend a pool's ``Σ a·g`` on exposure with ``1/√e = θ + ν·a/r``, and return ν, at least 0.

    The unknown x is how far the first item's ``1/√e`` lies above ``max(θ, 0)``, so that no terms
    cancel. ``(Σ a·e)^(−1/2)`` is concave in x: Newton's method climbs to the root from below.
    """
    budget = 0.0
    for item in pool:
        budget += item.a * item.greedy
    if budget < UNREACHED:
        return np.inf  # This merges the pool with the one before it.
    r, a = pool[0].r, pool[0].a
    base, below = max(theta, 0.0), max(-theta, 0.0)
    x = max(np.sqrt(a / budget) - base, 0.0)
    for _ in range(100):
        spent = slope = 0.0
        for item in pool:
            # This is the item's a/r over the first item's, less 1.
            behind = impatience * (r - item.r) / (a * item.r)
            root = 1 / (base + x + (x + below) * behind)
            item.exposure = root * root
            spent += item.a * item.exposure
            slope += item.a * item.exposure * root * (1 + behind)
        if spent <= budget * (1 + 1e-15):
            break
        before = x
        x += spent / slope * (np.sqrt(spent / budget) - 1)
        if x == before:
            break
    return (x + below) * r / a


def decompose(ranked: Array, exposure: Array, patience: float) -> tuple[Array, Array]:
    """Weights (users, k) and rankings (users, k, k) that give each row's falling `exposure`.

    The rankings that a user does not need have no weight. An item without exposure stays last.
    """
    users, k = ranked.shape
    runs = np.empty(ranked.shape, RUN)
    runs["first"], runs["exposure"], runs["q"] = np.arange(k), exposure, patience * (1 - ranked)
    weights, rankings = np.zeros(ranked.shape), np.zeros((users, k, k), np.int32)
    _decompose(runs, weights, rankings)
    return weights, rankings


@kernel
def _decompose(runs: Array, weights: Array, rankings: Array) -> None:
    k = runs.shape[1]
    joins, placed = np.empty(k, JOIN), np.empty((k, k), PLACEMENT)
    for user, chances in enumerate(weights):
        # The runs that `_join` leaves have a fixed order, so one ranking shows them.
        chances[0] = count = 1
        for j, run in enumerate(placed[0]):
            run.slot, run.reach = j, 1.0
        for join in joins[: _join(runs[user], joins)][::-1]:
            count = _split(join, chances, placed, count)
        for t in range(count):
            for j, run in enumerate(placed[t]):
                rankings[user, t, run.slot] = j


@step
def _join(runs: Array, joins: Array) -> int:
    """Join each run to the one before, while it needs more exposure than following that gives.

    Returns the number of `joins` made.
    """
    count = 0
    for last, right in enumerate(runs):
        while right.first:
            left = runs[right.first - 1]
            # Each run needs this much more than it would get by always following the other.
            left_need = max(left.exposure - right.q * right.exposure, 0.0)
            right_need = right.exposure - left.q * left.exposure
            if right_need <= NOISE * right.exposure:
                break
            join = joins[count]
            count += 1
            join.left, join.right, join.end = left.first, right.first, last + 1
            join.chance = chance = left_need / (left_need + right_need)
            join.left_q, join.right_q = left.q, right.q
            # The leader gets the joined run's exposure, and the follower gets q times that.
            right.exposure += left.exposure
            right.exposure /= 1 + chance * left.q + (1 - chance) * right.q
            right.first = left.first
            right.q *= left.q
    return count


@step
def _split(join: Any, weights: Array, placed: Array, count: int) -> int:
    """Undo a `JOIN` in each of `count` rankings, cutting at most one in two; return the new count.

    `placed` has each run's `PLACEMENT`, by ranking and first item. The left run leads in the first
    rankings, until they hold its share of the pair's exposure.
    """
    total = 0.0
    for t in range(count):
        total += weights[t] * placed[t, join.left].reach
    remaining, noise, t = join.chance * total, NOISE * total, 0
    while t < count:
        left, right = placed[t, join.left], placed[t, join.right]
        right.slot, right.reach = left.slot, left.reach
        held = weights[t] * left.reach
        if noise < remaining < held - noise:
            copy_into(placed[count], placed[t])
            weights[count] = weights[t] * ((held - remaining) / held)
            weights[t] *= remaining / held
            count += 1
        if remaining > noise:
            right.slot += join.right - join.left
            right.reach *= join.left_q
        else:
            left.slot += join.end - join.right
            left.reach *= join.right_q
        remaining -= held
        t += 1
    return count


def cvxpy_exposure(relevance: Array, greedy: Array, patience: float, max_loss: float) -> Array:
    """`least_disparity` of one user's relevant items, by the program in `ears_reference`."""
    cp = require("cvxpy")
    r, a = normalised(relevance), normalised(1 - patience + patience * relevance)
    clicks = r @ greedy  # This is the unit of exposure, so that y and tau are near 1.
    # Equal exposure has no disparity. The objective is flat there, so Clarabel would be 5e-6 off.
    if a @ greedy >= (1 - max_loss) * clicks:
        return a @ greedy
    y, tau = cp.Variable(len(r), nonneg=True), cp.Variable()
    spare = tau * np.cumsum(a * greedy / clicks) - cp.cumsum(cp.multiply(a, y))
    problem = cp.Problem(
        cp.Maximize(r @ cp.sqrt(y)),
        [r @ y == 1, cp.diff(y) <= 0, tau * (1 - max_loss) <= 1, spare[:-1] >= 0, spare[-1] == 0],
    )
    with suppress(cp.SolverError):  # This leaves the problem without a status.
        problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
    if problem.status != "optimal":
        raise SolverError(f"Clarabel ended the EARS reference as {problem.status or 'failed'}")
    return clicks * y.value / tau.value
