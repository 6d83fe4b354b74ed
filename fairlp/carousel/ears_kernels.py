"""The cascade exposure of least disparity, and rankings that give it.

Rows hold relevance r in falling order; ``q = patience·(1 − r)`` and ``a = 1 − q``.
docs/mathematics/ears.md derives both methods.
"""

import numpy as np

from fairlp._jit import kernel, step

Array = np.ndarray

# Relevance below this part of the greatest moves the disparity by under 1e-15, and counts as zero.
NEGLIGIBLE = 1e-30
# Sums of exposure are no more precise than this.
NOISE = 1e-14
# The rows of the scratch array: relevance over the greatest, a, greedy exposure over patience,
# the exposure being solved for, and each pool's multiplier and budget of Σ a·e.
R, A, GREEDY, E, PRICE, BUDGET = range(6)
# A run of neighbours that acts as one item, and the coin that joins two: with this `chance`, the
# run from `left` to `border` leads the one from `border` to `end`.
RUN = np.dtype([("first", "i8"), ("exposure", "f8"), ("q", "f8")])
JOINT = np.dtype(
    [
        ("left", "i8"),
        ("border", "i8"),
        ("end", "i8"),
        ("chance", "f8"),
        ("left_q", "f8"),
        ("right_q", "f8"),
    ]
)


@kernel
def optimal(ranked: Array, patience: float, max_loss: Array, rounding: float) -> Array:
    """Each row's exposure of least disparity that loses at most its `max_loss` of clicks."""
    k = ranked.shape[1]
    exposure = np.empty(ranked.shape)
    work, firsts = np.empty((6, k)), np.empty(k + 1, np.int64)
    for user in range(len(ranked)):
        size, reach = 0, 1.0
        for j in range(k):
            r = ranked[user, j]
            work[GREEDY, j] = work[E, j] = reach
            reach *= patience * (1 - r)
            if r > 0 and r / ranked[user, 0] > NEGLIGIBLE:
                work[R, j], work[A, j] = r / ranked[user, 0], 1 - patience + patience * r
                size += 1
        if size > 1:
            _search(work, firsts, size, 1 - patience, max_loss[user], rounding)
        for j in range(k):
            exposure[user, j] = patience * work[E, j]
    return exposure


@step
def _search(
    work: Array, firsts: Array, size: int, quit: float, max_loss: float, rounding: float
) -> None:
    """Tilt equal exposure towards greedy, until the clicks just reach their floor."""
    greedy = relevance = budget = stops = 0.0
    for i in range(size):
        greedy += work[R, i] * work[GREEDY, i]
        relevance += work[R, i]
        budget += work[A, i] * work[GREEDY, i]
        stops += work[A, i]
    equal, floor = budget / stops, (1 - max_loss) * greedy
    low, short = 0.0, equal * relevance - floor
    if short >= -rounding * greedy:  # equal exposure is always attainable, and has no disparity
        for i in range(size):
            work[E, i] = equal
        return

    level = 1 / np.sqrt(equal)
    tilt, high, spare, side = level, np.inf, 0.0, 0
    for _ in range(300):
        excess = _pool(work, firsts, size, quit, level - tilt) - floor
        if abs(excess) <= NOISE * greedy or tilt > 1 / NEGLIGIBLE:
            return
        # The Illinois method: false position, halving the value at an end that stays put.
        if excess < 0:
            low, short, spare, side = tilt, excess, spare / 2 if side < 0 else spare, -1
        else:
            high, spare, short, side = tilt, excess, short / 2 if side > 0 else short, 1
        tilt = 4 * low if high == np.inf else low + (high - low) * short / (short - spare)


@step
def _pool(work: Array, firsts: Array, size: int, quit: float, theta: float) -> float:
    """Pool adjacent items until their multipliers fall. Set the exposure, and return its clicks."""
    pools = 0
    for i in range(size):
        first, budget = i, work[A, i] * work[GREEDY, i]
        price = _fill(work, first, i + 1, budget, quit, theta)
        while pools and work[PRICE, pools - 1] <= price:
            pools -= 1
            first, budget = firsts[pools], budget + work[BUDGET, pools]
            price = _fill(work, first, i + 1, budget, quit, theta)
        firsts[pools], work[PRICE, pools], work[BUDGET, pools] = first, price, budget
        pools += 1
    clicks = 0.0
    for i in range(size):
        clicks += work[R, i] * work[E, i]
    return clicks


@step
def _fill(work: Array, first: int, end: int, budget: float, quit: float, theta: float) -> float:
    """Spend a pool's `budget` on exposure with ``1/√e = θ + ν·a/r``, and return ν, at least 0.

    The unknown x is how far the first item's ``1/√e`` lies above ``max(θ, 0)``, so that no terms
    cancel. ``(Σ a·e)^(−1/2)`` is concave in x: Newton's method climbs to the root from below.
    """
    if budget < 1e-200:  # no user gets this far, so the pool must draw on the one above
        return np.inf
    r, a = work[R, first], work[A, first]
    base, below = max(theta, 0.0), max(-theta, 0.0)
    x = max(np.sqrt(a / budget) - base, 0.0)
    for _ in range(100):
        spent = slope = 0.0
        for i in range(first, end):
            behind = quit * (r - work[R, i]) / (a * work[R, i])
            root = 1 / (base + x + (x + below) * behind)
            work[E, i] = root * root
            spent += work[A, i] * work[E, i]
            slope += work[A, i] * work[E, i] * root * (1 + behind)
        rise = spent / slope * (np.sqrt(spent / budget) - 1)
        if spent <= budget * (1 + 1e-15) or x + rise == x:
            break
        x += rise
    return (x + below) * r / a


@kernel
def decompose(
    ranked: Array, filled: Array, exposure: Array, patience: float
) -> tuple[Array, Array, Array]:
    """At most k weighted rankings a row with this falling `exposure`, laid out as in `Mixture`."""
    users, k = ranked.shape
    first = np.zeros(users + 1, np.int64)
    weights, rankings = np.empty(users * k), np.empty((users * k, k), np.int32)
    runs, joints = np.empty(k, RUN), np.empty(k, JOINT)
    reach, slots = np.empty((k, k)), np.empty((k, k), np.int64)
    for user in range(users):
        r = ranked[user, : filled[user]]
        joined = _join(r, exposure[user], patience, runs, joints)
        mine, count, passed = weights[first[user] :], 1, 1.0
        mine[0] = 1.0
        for j in range(k):
            reach[0, j], slots[0, j] = passed, j
            passed *= patience * (1 - ranked[user, j])
        for at in range(joined - 1, -1, -1):
            count = _split(joints[at], mine, reach, slots, count)
        for t in range(count):
            for j in range(k):
                rankings[first[user] + t, slots[t, j]] = j
        first[user + 1] = first[user] + count
    return first, weights[: first[users]], rankings[: first[users]]


@step
def _join(r: Array, e: Array, patience: float, runs: Array, joints: Array) -> int:
    """Join neighbouring runs of items wherever a coin for their order can give both their due.

    `runs` is a stack. Returns the number of `joints` made.
    """
    depth = joined = 0
    for j in range(len(r)):
        first, right, right_q = j, e[j], patience * (1 - r[j])
        while depth:
            run = runs[depth - 1]
            left, left_q = run["exposure"], run["q"]
            # What each run is due, beyond what it would get by always following the other.
            left_due, right_due = max(left - right_q * right, 0.0), right - left_q * left
            if right_due <= NOISE * right:
                break
            depth -= 1
            chance = left_due / (left_due + right_due)
            joint = joints[joined]
            joint["left"], joint["border"], joint["end"] = run["first"], first, j + 1
            joint["chance"], joint["left_q"], joint["right_q"] = chance, left_q, right_q
            joined += 1
            right = (left + right) / (1 + chance * left_q + (1 - chance) * right_q)
            first, right_q = run["first"], left_q * right_q
        run = runs[depth]
        run["first"], run["exposure"], run["q"] = first, right, right_q
        depth += 1
    return joined


@step
def _split(joint: np.void, weights: Array, reach: Array, slots: Array, count: int) -> int:
    """Undo a joint in each of `count` rankings, cutting at most one in two; return the new count.

    `reach` and `slots` hold each run's exposure and slot, by ranking, under its first item.
    The left run leads in the first rankings, until they hold its share of the pair's exposure.
    """
    left, right, end = joint["left"], joint["border"], joint["end"]
    total = 0.0
    for t in range(count):
        total += weights[t] * reach[t, left]
    owed, leading = joint["chance"] * total, 0
    while leading < count and owed > NOISE * total:
        held = weights[leading] * reach[leading, left]
        if held - owed > NOISE * total:
            for j in range(reach.shape[1]):
                reach[count, j], slots[count, j] = reach[leading, j], slots[leading, j]
            weights[count] = weights[leading] * ((held - owed) / held)
            weights[leading] *= owed / held
            count += 1
        owed -= held
        leading += 1
    for t in range(count):
        if t < leading:
            reach[t, right] = reach[t, left] * joint["left_q"]
            slots[t, right] = slots[t, left] + right - left
        else:
            reach[t, right], slots[t, right] = reach[t, left], slots[t, left]
            reach[t, left] *= joint["right_q"]
            slots[t, left] += end - right
    return count
