"""The best lawful ranking under any bounds and any weights."""

import numpy as np

from fairlp._kernels.jit import apart, routine, step
from fairlp._kernels.ranker.branching import FOUND, NONE, branch_and_bound
from fairlp._kernels.ranker.law import (
    BEGIN,
    BOUND,
    END,
    LEAST,
    MAX_SEARCH,
    MOST,
    PARENT,
    RUNAWAY,
    obeys,
)
from fairlp._kernels.ranker.selection import top
from fairlp._kernels.ranker.state import COUNTS, KEYS, NEAR, ORDER, ORIGIN, POOL, Array, Ranker

FREE, LEFT_OUT = -2, -1  # in place of the slot that a place is held in
OUTLYING = 1e4  # a key this many times another's size blurs that one's digits


@apart
def search(
    ranker: Ranker, law: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """As `lawful_ranking`."""
    n, k = len(worth), len(ranking)
    places, counts = ranker.integers[ORDER, :n], ranker.integers[COUNTS]
    top(ranker.reals[KEYS, :n], places, ranker.reals[NEAR], ranker.integers[ORIGIN])
    m = n if ranker.separate else _shortlist(law, codes, places, k, counts)
    if m < k or not k:
        return min(m, k - 1)
    if 2.0 * k * k * m > MAX_SEARCH:  # it takes two pivots a slot
        return RUNAWAY
    outcome = _by_scales(ranker, law, worth, bonus, codes, places[:m], ranking)
    if outcome == NONE:
        return k - 1
    return k if outcome == FOUND and obeys(law, codes, ranking, counts) else RUNAWAY


@step
def _shortlist(law: Array, codes: Array, order: Array, k: int, seen: Array) -> int:
    """Keep in `order`, which is by falling key, only the places that k better ones cannot replace.

    A place can stand in for another of its code, and code 0 for any that no floor counts.
    """
    for row in range(len(law)):
        seen[row] = 0
    kept = 0
    for at in range(len(order)):
        code, wanted = np.int64(codes[order[at]]), seen[0] < k
        link, room = code, k
        while link:
            bound = law[link, BOUND]
            wanted |= law[bound, LEAST] > 0
            if law[bound, BEGIN] == 0 and law[bound, END] >= k:
                room = min(room, law[bound, MOST])
            link = law[link, PARENT]
        if wanted and seen[code] < room:
            order[kept], seen[code], kept = order[at], seen[code] + 1, kept + 1
    return kept


@routine
def _by_scales(
    ranker: Ranker,
    law: Array,
    worth: Array,
    bonus: Array,
    codes: Array,
    places: Array,
    ranking: Array,
) -> int:
    """Solve; then hold the outliers where they are, and solve again for the rest."""
    k, held = len(ranking), np.full(len(places), FREE)
    costs = np.empty((k, len(places)))
    while True:
        for j in range(k):
            taken = False
            for i in range(len(places)):
                taken |= held[i] == j
            for i in range(len(places)):
                earned = worth[places[i]] * ranker.v[j] + bonus[places[i]] * ranker.w[j]
                costs[j, i] = -earned if held[i] == (j if taken else FREE) else np.inf
        outcome = branch_and_bound(law, codes, places, costs, ranking)
        if outcome != FOUND or not _hold_outliers(ranker, places, ranking, held):
            return outcome


@step
def _hold_outliers(ranker: Ranker, places: Array, ranking: Array, held: Array) -> bool:
    """Hold the places whose keys are greatest in size. False if that leaves no slot to decide.

    A low key that is not shown never enters the simplex's basis, and so blurs nothing.
    """
    keys, slot, greatest, left = ranker.reals[KEYS], ranker.integers[POOL], 0.0, False
    for place in places:
        slot[place] = LEFT_OUT
    for j in range(len(ranking)):
        slot[ranking[j]] = j
    for i, place in enumerate(places):
        if held[i] == FREE:
            greatest = max(greatest, keys[place] if slot[place] < 0 else abs(keys[place]))
    for i, place in enumerate(places):
        if held[i] == FREE and abs(keys[place]) * OUTLYING >= greatest:
            held[i] = slot[place]
        left |= held[i] == FREE and slot[place] >= 0
    return left
