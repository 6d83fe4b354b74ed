"""The best lawful ranking under any bounds and any weights."""

import numpy as np

from fairlp._jit import Array, apart, routine, signed, step
from fairlp.ranking.rules.branching import FOUND, GAVE_UP, NONE, branch_and_bound
from fairlp.ranking.rules.law import (
    BEGIN,
    BOUND,
    END,
    LEAST,
    MAX_SEARCH,
    MOST,
    OUTLYING,
    PARENT,
    RUNAWAY,
    UNLAWFUL,
    obeys,
)
from fairlp.ranking.selection import top_k
from fairlp.ranking.state import Ranker

FREE, LEFT_OUT = -2, -1  # in place of the slot that a place is held in


@apart
def search(
    ranker: Ranker, law: Array, worth: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    """As `lawful_ranking`."""
    n, k = len(worth), len(ranking)
    if not k:
        return UNLAWFUL
    top_k(ranker.keys[:n], ranker.order[:n], ranker.near, ranker.origin)
    depth = 3 * k
    while True:
        m = _shortlist(ranker, law, codes[:n], k, depth)
        if m < k:
            return m
        if 2.0 * k * k * m > MAX_SEARCH:  # it takes two pivots a slot
            return RUNAWAY
        places, links = ranker.places[:m], ranker.opens[:m]
        outcome = _by_scales(ranker, law, worth, bonus, links, places, ranking)
        if outcome == NONE:
            return k - 1
        if outcome == FOUND and obeys(law, codes, ranking, ranker.counts):
            return k
        if outcome == GAVE_UP or depth >= n:
            return RUNAWAY
        depth *= 3


@step
def _shortlist(ranker: Ranker, law: Array, codes: Array, k: int, depth: int) -> int:
    """Write the `places` that better ones of their code cannot replace, and count them.

    Past the first `depth`, a place loses the caps at the end of its chain, which few then keep
    apart. That relaxes the problem, so a lawful answer is still the best. `links` has those codes.
    """
    places, links, seen, kept = ranker.places, ranker.opens, ranker.counts, 0
    for row in range(len(law)):
        seen[row] = 0
    for place in ranker.order[: len(codes)]:
        code, room = signed(codes[place]), k
        while code and kept >= depth and not (ranker.separate or law[law[code, BOUND], LEAST]):
            code = law[code, PARENT]
        link = code
        while link:
            bound = law[link, BOUND]
            if law[bound, BEGIN] == 0 and law[bound, END] >= k:
                room = min(room, law[bound, MOST])
            link = law[link, PARENT]
        if ranker.separate or seen[code] < room:  # separate weights give the places no one order
            places[kept], links[kept] = place, code
            seen[code], kept = seen[code] + 1, kept + 1
    return kept


@routine
def _by_scales(
    ranker: Ranker,
    law: Array,
    worth: Array,
    bonus: Array,
    links: Array,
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
        outcome = branch_and_bound(law, links, places, costs, ranking)
        if outcome != FOUND or not _hold_outliers(ranker, places, ranking, held):
            return outcome


@step
def _hold_outliers(ranker: Ranker, places: Array, ranking: Array, held: Array) -> bool:
    """Hold the places whose keys are greatest in size. False if that leaves no slot to decide.

    A low key that is not shown never enters the simplex's basis, and so blurs nothing.
    """
    keys, slot, greatest, left = ranker.keys, ranker.pool, 0.0, False
    for place in places:
        slot[place] = LEFT_OUT
    for j in range(len(ranking)):
        slot[ranking[j]] = j
    for i, place in enumerate(places):
        if held[i] == FREE:
            greatest = max(greatest, keys[place] if slot[place] < 0 else abs(keys[place]))
    for i, place in enumerate(places):
        if held[i] == FREE and not abs(keys[place]) * OUTLYING < greatest:
            held[i] = slot[place]
        left |= held[i] == FREE and slot[place] >= 0
    return left
