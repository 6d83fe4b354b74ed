"""One request of the online ranker: price the groups, sort, and enter the result in the books.

Constraint f has an account for each of its groups, and account ``1 + f`` for the items outside
them. An account's *pressure* is its integral term plus its pooled imbalance, and its price is
that pressure in units of the scores' spread. `books.py` has the layout of the arrays.
"""

import math

import numpy as np

from fairlp._kernels.books import (
    DISCOUNTED,
    EXPOSURE,
    GAIN,
    GREEDY,
    HEAVIEST,
    IDLE,
    INTEGRAL,
    LOWER,
    MERIT,
    OWED,
    PATIENCE,
    REACH,
    REQUESTS,
    SAMPLES,
    SIZE,
    SPREAD,
    STEERING,
    TAIL,
    TINY,
    TYPICAL,
    UPPER,
    UTILITY,
)
from fairlp._kernels.jit import kernel, step
from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, SCORE, TOTAL

Array = np.ndarray

PROPORTIONAL = 1.5  # pressure for one request's worth of imbalance, before dividing by √t
INTEGRATING = 0.002  # the part of the pressure that the integral term takes over each request
STEEPNESS = 3.0  # how fast the logarithm of a price rises with a pressure above 1
HORIZON = 2000.0  # t stops here, so that an old ranker still follows drift
MEMORY = 200.0  # requests over which the scales of the scores are averaged


@kernel
def rank(
    scores: Array,
    accounts: Array,
    weights: Array,
    order: Array,
    terms: Array,
    owner: Array,
    limits: Array,
    books: Array,
    control: Array,
    gauges: Array,
    discount: float,
    seed: int,
) -> Array:
    """Fill the slots, and update `books`, `control` and `gauges`.

    `accounts` is (F, n): each item's account under each constraint. `terms` is (F, 3): each
    constraint's rule, gain and merit. `owner` is each account's constraint.
    """
    n, k = len(scores), len(order)
    luck = _mix(np.uint64(seed) ^ _mix(np.uint64(gauges[SAMPLES])))
    greedy, shown = np.empty(min(k + 1, n), np.int64), np.empty(k, np.int64)
    _select(scores, luck, greedy)
    entry, work = np.zeros((len(owner), 3)), np.zeros((5, len(owner)))
    entry[0, GREEDY], total = _gauge(scores, greedy, weights, order, terms, gauges)

    spread, typical, top = math.exp(gauges[SPREAD]), math.exp(gauges[TYPICAL]), scores[greedy[0]]
    flat, scored, seen, keys = work[0], work[1], work[2], np.empty(n)
    for i in range(n):
        keys[i] = scores[i] - top
    for f in range(len(terms)):
        account = accounts[f]
        _enter_merits(f, terms, scores, account, total, owner, limits, control, seen, entry)
        kept = _steer(f, terms, total, owner, limits, books[STEERING], control, gauges, work)
        if kept < 1:
            _forget(f, owner, kept, books)
        for i in range(n):
            keys[i] -= spread * flat[np.uint32(account[i])]
        if terms[f, 1] == SCORE:
            for i in range(n):
                keys[i] -= spread * scored[np.uint32(account[i])] * min(scores[i] / typical, 1e12)
    _select(keys, luck, shown)

    ranking = np.empty(k, np.int64)
    entry[0, REQUESTS] = 1.0
    for j in range(k):
        ranking[order[j]], weight = shown[j], weights[order[j]]
        entry[0, UTILITY] += scores[shown[j]] * weight
        for f in range(len(terms)):
            gain = scores[shown[j]] if terms[f, 1] == SCORE else 1.0
            a, b = accounts[f, shown[j]], accounts[f, greedy[j]]
            entry[a, EXPOSURE] += weight
            if a > len(terms) and books[STEERING, a, MERIT] + entry[a, MERIT] > 0:
                entry[a, GAIN] += gain * weight
            else:
                entry[1 + f, GAIN] += weight
            # What the greedy ranking gives the items outside every group is their entitlement.
            if b <= len(terms) or books[STEERING, b, MERIT] + entry[b, MERIT] == 0:
                entry[1 + f, MERIT] += weight
    for book in range(len(books)):
        kept = discount if book >= DISCOUNTED else 1.0
        for a in range(len(entry)):
            for column in range(3):
                books[book, a, column] = kept * books[book, a, column] + entry[a, column]
    return ranking


@kernel
def translate(codes: Array, table: Array, accounts: Array, f: int) -> None:
    """``accounts[f] = table[codes]``, without NumPy's conversion and bounds checks."""
    for i in range(len(codes)):
        accounts[f, i] = table[np.uint32(codes[i])]


@kernel
def gauge(scores: Array, weights: Array, order: Array, terms: Array, gauges: Array) -> None:
    """Update `gauges` with each row of `scores`."""
    greedy = np.empty(min(len(order) + 1, scores.shape[1]), np.int64)
    for at in range(len(scores)):
        _select(scores[at], np.uint64(0), greedy)
        _gauge(scores[at], greedy, weights, order, terms, gauges)


@kernel
def pressure_of(price: float, on_scores: bool, gauges: Array) -> float:
    """The pressure that charges `price` for a unit of gain, which may be a gain `on_scores`."""
    if price == 0:
        return 0.0
    size = math.log(abs(price)) - gauges[SPREAD] + (gauges[TYPICAL] if on_scores else 0.0)
    return math.copysign(
        math.exp(size) if size < 0 else min(1 + size / STEEPNESS, _most(gauges, 1)), price
    )


@step
def _gauge(
    scores: Array, greedy: Array, weights: Array, order: Array, terms: Array, gauges: Array
) -> tuple[float, float]:
    """Follow the scores' scales, and return the greedy utility and the sum of the weights.

    The scales are means of logarithms, so that no odd request upsets them.
    """
    utility = total = 0.0
    for j in range(len(order)):
        utility += scores[greedy[j]] * weights[order[j]]
        total += weights[j]
    top = lowest = scores[greedy[0]]
    for i in range(len(scores)):
        lowest = scores[i] if scores[i] < lowest else lowest
    reach = top - lowest
    for f in range(len(terms)):
        if terms[f, 1] == SCORE:  # holding a group back may take a price above its scores
            reach = top
    spread = top - scores[greedy[-1]]
    if spread == 0:
        spread = reach
    gauges[SAMPLES] += 1
    rate = 1 / min(gauges[SAMPLES], MEMORY)
    for scale, value in ((SPREAD, spread), (TYPICAL, utility / total)):
        if value > TINY:
            first = gauges[scale] <= math.log(TINY)
            gauges[scale] += (1.0 if first else rate) * (math.log(value) - gauges[scale])
    size = min(max(utility / total / math.exp(gauges[TYPICAL]), 0.0), HEAVIEST)
    gauges[TAIL] += (size - gauges[TAIL]) / min(gauges[SAMPLES], HORIZON)
    gauges[REACH] = max(math.log(max(reach, TINY)), gauges[REACH] - 0.5 / MEMORY, gauges[SPREAD])
    return utility, total


@step
def _enter_merits(
    f: int,
    terms: Array,
    scores: Array,
    account: Array,
    total: float,
    owner: Array,
    limits: Array,
    control: Array,
    seen: Array,
    entry: Array,
) -> None:
    """Enter this request's merits, and mark in `seen` the accounts that have a candidate."""
    merit = terms[f, 2]
    if merit in (SCORE, FIXED):
        for i in range(len(scores)):
            seen[np.uint32(account[i])] += scores[i]
    else:
        for i in range(len(scores)):
            seen[np.uint32(account[i])] += 1.0
    seen[1 + f] = 1.0
    for a in range(1 + len(terms), len(owner)):
        if owner[a] != f:
            continue
        control[a, IDLE] = 0.0 if seen[a] > 0 else control[a, IDLE] + 1
        if merit in (COUNT, SCORE):
            entry[a, MERIT] = seen[a]
        elif merit == TOTAL:
            entry[a, MERIT] = total
        elif control[a, IDLE] < PATIENCE:
            entry[a, MERIT] = limits[a, SIZE]


@step
def _steer(
    f: int,
    terms: Array,
    total: float,
    owner: Array,
    limits: Array,
    book: Array,
    control: Array,
    gauges: Array,
    work: Array,
) -> float:
    """Set constraint f's prices, and move its integral terms.

    The prices go to `work`: row 0 for a unit of exposure, and row 1 for exposure times score.
    Returns the part of the past to keep, so that no pressure is above the greatest useful one.
    """
    flat, seen, stiffness, share = work[0], work[2], work[3], work[4]
    compares, first = terms[f, 0] != BOUNDS, 1 + len(terms)
    most = _most(gauges, len(terms) - f)
    unit = PROPORTIONAL / (total * math.sqrt(min(book[0, REQUESTS], HORIZON) + 10))
    # Debts are sums, so those that carry a score are measured against its arithmetic mean.
    gain = math.exp(gauges[TYPICAL]) * max(gauges[TAIL], 1.0) if terms[f, 1] == SCORE else 1.0
    merits = 0.0
    for a in range(first, len(owner)):
        merits += book[a, MERIT] if owner[a] == f else 0.0
    for a in range(first, len(owner)):
        share[a] = book[a, MERIT] / merits if owner[a] == f and book[a, MERIT] > 0 else 0.0
        part = share[a]
        if not compares and part > 0:  # the share within its bounds that is nearest to its own
            part = min(max(book[a, GAIN] / book[a, MERIT], limits[a, LOWER]), limits[a, UPPER])
        # The same debt is a greater part of what a small group is due.
        stiffness[a] = unit * (1 + 0.2 / (0.001 + part)) / gain
    level = _level(limits, book, control, stiffness, share, most) if compares else 0.0

    stiffness[1 + f], kept = unit, 1.0
    for a in range(1, len(owner)):
        if owner[a] != f or (a < first and not compares):
            continue
        prices = work[1] if terms[f, 1] == SCORE and a >= first else flat
        if book[a, MERIT] == 0 and a >= first:  # no measure yet, so outside every group
            flat[a] = flat[1 + f]
            prices[a] += _price(control[a, INTEGRAL])
            continue
        due = level * share[a] if compares and a >= first else book[a, MERIT]
        pressure = _pressure(a, due, limits, book, control, stiffness)
        held = min(max(pressure, -most), most)
        # The integral term stops short, or an account at its limit would leave no past at all.
        integral = min(max(control[a, INTEGRAL], 0.5 - most), most - 0.5)
        if held != pressure:
            # One showing can take a small group to its limit, so it keeps a large group's debt.
            room = max(1.0, stiffness[a] * gain / (2 * unit)) if a >= first else 1.0
            kept = min(kept, room * (held - integral) / (pressure - integral))
        elif seen[a] > 0:
            integral += INTEGRATING * (held - integral)
        prices[a], control[a, INTEGRAL] = _price(held), integral
    return kept


@step
def _forget(f: int, owner: Array, kept: float, books: Array) -> None:
    for a in range(len(owner)):
        if owner[a] == f:
            for book in (OWED, STEERING):
                books[book, a, GAIN] *= kept
                books[book, a, MERIT] *= kept


@step
def _most(gauges: Array, priority: int) -> float:
    """The greatest useful pressure: enough to outbid any score, and every later constraint."""
    return 1 + min(gauges[REACH] - gauges[SPREAD] + math.log(4) * priority, 50.0) / STEEPNESS


@step
def _pressure(
    a: int, due: float, limits: Array, book: Array, control: Array, stiffness: Array
) -> float:
    """How far the integral term and the gain lie outside the account's bounds on `due`."""
    gain = book[a, GAIN]
    over = control[a, INTEGRAL] + stiffness[a] * (gain - limits[a, UPPER] * due)
    under = control[a, INTEGRAL] + stiffness[a] * (gain - limits[a, LOWER] * due)
    return max(over, 0.0) + min(under, 0.0)


@step
def _level(
    limits: Array, book: Array, control: Array, stiffness: Array, share: Array, most: float
) -> float:
    """The free level at which the prices balance, as optimal ones do: found by bisection."""
    low, high, scale = 0.0, math.inf, TINY
    for a in range(len(share)):
        if share[a] > 0:
            scale += book[a, GAIN] + 1 / stiffness[a]
    for _ in range(80):
        level = max(scale, 4 * low) if high == math.inf else (low + high) / 2
        if high - low < 1e-13 * level:
            break
        balance = 0.0
        for a in range(len(share)):
            if share[a] > 0:
                pressure = _pressure(a, level * share[a], limits, book, control, stiffness)
                price = _price(min(max(pressure, -most), most))
                balance += share[a] * price * (limits[a, LOWER] if price < 0 else 1.0)
        if balance == 0:
            break
        low, high = (level, high) if balance > 0 else (low, level)
    return level


@step
def _price(pressure: float) -> float:
    """Linear, then exponential: any gap between groups is crossed with a bounded debt."""
    if abs(pressure) <= 1:
        return pressure
    return math.copysign(math.exp(STEEPNESS * (abs(pressure) - 1)), pressure)


@step
def _select(keys: Array, luck: np.uint64, best: Array) -> None:
    """Write the items of the greatest keys into `best`, greatest first; `luck` orders ties."""
    size = len(best)
    for i in range(size):
        best[i] = i
    for at in range(size // 2 - 1, -1, -1):
        _sift(keys, luck, best, size, at, best[at])
    least = keys[best[0]]
    for i in range(size, len(keys)):
        if keys[np.uint64(i)] >= least and _before(keys, luck, i, best[0]):
            _sift(keys, luck, best, size, 0, i)
            least = keys[best[0]]
    for end in range(size - 1, 0, -1):
        last = best[0]
        _sift(keys, luck, best, end, 0, best[end])
        best[end] = last


@step
def _sift(keys: Array, luck: np.uint64, heap: Array, size: int, at: int, item: int) -> None:
    """Put `item` at or below `at` in a heap whose root ranks last."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _before(keys, luck, heap[child], heap[child + 1])
        if _before(keys, luck, heap[child], item):
            break
        heap[at], at = heap[child], child
    heap[at] = item


@step
def _before(keys: Array, luck: np.uint64, i: int, j: int) -> bool:
    if keys[i] != keys[j]:
        return keys[i] > keys[j]
    return bool(_mix(np.add(luck, np.uint64(i))) > _mix(np.add(luck, np.uint64(j))))


@step
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64's mixing function; the ufuncs wrap around silently when run uncompiled too."""
    x = np.multiply(state, np.uint64(0x9E3779B97F4A7C15))
    x = np.multiply(x ^ (x >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    x = np.multiply(x ^ (x >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return x ^ (x >> np.uint64(31))
