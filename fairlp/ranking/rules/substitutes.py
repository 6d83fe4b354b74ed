"""Searches among the rankings that differ from a given one only by tied candidates.

Each slot keeps its tie, so utility and every group's total stay as they are. Where groups cross or
overlap, a candidate may fit only if several others change with it, which takes a search.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, routine, signed, step
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking.rules.branching import FOUND, branch_and_bound
from fairlp.ranking.rules.law import MAX_SEARCH, obeys

BALANCING = 2**15  # the pairs of an item and a slot that `balance` may price for one ranking
MAX_SWEEPS = 8


class Tied(NamedTuple):
    """The ties of one list."""

    law: Array
    codes: Array  # one a candidate, like the last three
    members: Array  # the candidates that are in a tie
    tie: Array
    block: Array  # as in a `Mixture`, whose draws shuffle the members of a block
    unseen: Array  # at `block_of`: whether no ranking shows that block yet


@step
def block_of(tied: Tied, item: int) -> int:
    """The candidate that stands for all in the block of `item`."""
    return signed(tied.block[item] - 1 if tied.block[item] else item)


@step
def any_unseen(tied: Tied, items: Array) -> bool:
    """Whether any of `items` has yet to be shown."""
    found = False
    for item in items:
        found |= tied.unseen[block_of(tied, item)]
    return found


@step
def mark_seen(tied: Tied, ranking: Array) -> None:
    """Note that the items of `ranking` have had a turn."""
    for item in ranking:
        tied.unseen[block_of(tied, item)] = False


@routine
def show_unseen(tied: Tied, rankings: Array, turns: int) -> int:
    """Follow the first `turns` rankings with more, while one can show an unseen member.

    Returns how many there then are.
    """
    k, members = rankings.shape[1], tied.members
    for _ in range(min(len(rankings) - turns, MAX_SEARCH // _search_size(tied, k))):
        if not any_unseen(tied, members):
            break
        costs = np.empty((k, len(members)))
        for j in range(k):
            for m in range(len(members)):
                costs[j, m] = 0.0 if tied.unseen[block_of(tied, members[m])] else 1.0
        if not _cheapest(tied, costs, rankings[0], rankings[turns]):
            break
        if not any_unseen(tied, rankings[turns]):
            break
        mark_seen(tied, rankings[turns])
        turns += 1
    return turns


@routine
def balance(tied: Tied, rankings: Array) -> bool:
    """Even out how often each member is shown, and then in which slots. False if that is too dear.

    This is coordinate descent on the sum of the squares of those counts: each ranking in turn is
    replaced by the one whose members the others show least. The first pass starts from no counts.
    """
    (turns, k), members = rankings.shape, tied.members
    sweeps = min(BALANCING // (turns * _search_size(tied, k)), MAX_SWEEPS)
    totals, by_slot = np.zeros(len(tied.codes)), np.zeros((k, len(tied.codes)))
    costs, luck = np.empty((k, len(members))), np.uint64(0)
    for sweep in range(sweeps):
        for ranking in rankings:
            _count(ranking, -1.0 if sweep else 0.0, totals, by_slot)
            for m, item in enumerate(members):
                luck = splitmix64(luck)  # without noise, the descent stalls among equal costs
                for j in range(k):
                    costs[j, m] = 4 * k * (totals[item] + uniform(luck) / k) + by_slot[j, item]
            _cheapest(tied, costs, ranking, ranking)
            _count(ranking, 1.0, totals, by_slot)
        if _is_even(tied, totals):
            break
    return sweeps > 0


@step
def _is_even(tied: Tied, totals: Array) -> bool:
    """Whether no member is shown twice more than another of its tie. A tie's members adjoin."""
    least = most = 0.0
    for m, item in enumerate(tied.members):
        if m == 0 or tied.tie[item] != tied.tie[tied.members[m - 1]]:
            least = most = totals[item]
        least, most = min(least, totals[item]), max(most, totals[item])
        if most - least > 1:
            return False
    return True


@step
def _count(ranking: Array, amount: float, totals: Array, by_slot: Array) -> None:
    for j, item in enumerate(ranking):
        totals[item] += amount
        by_slot[j, item] += amount


@step
def _search_size(tied: Tied, k: int) -> int:
    """The pairs that a search prices if it need not branch: it takes two pivots a slot."""
    return 2 * k * k * len(tied.members)


@routine
def _cheapest(tied: Tied, costs: Array, pattern: Array, ranking: Array) -> bool:
    """Write the cheapest feasible `ranking` that fills each slot from the same tie as `pattern`.

    `costs` is (slots, members), and is overwritten. False if the search passes its limit.
    """
    k, size = costs.shape
    places, codes = np.empty(size, np.int64), np.empty(size, np.int64)
    for m in range(size):
        places[m], codes[m] = tied.members[m], tied.codes[tied.members[m]]
        for j in range(k):
            if tied.tie[places[m]] != tied.tie[pattern[j]]:
                costs[j, m] = np.inf
    found = np.empty(k, np.int64)
    if branch_and_bound(tied.law, codes, places, costs, found) != FOUND:
        return False
    if not obeys(tied.law, tied.codes, found, np.empty(len(tied.law), np.int64)):
        return False
    for j in range(k):
        ranking[j] = found[j]
    return True
