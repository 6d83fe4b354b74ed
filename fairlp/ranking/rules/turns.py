"""Sharing a tie among candidates that the rules tell apart.

A *tie* is the candidates that equal a shown one in score and item class. Exchanging them changes
neither utility nor any group's total, but it might break a rule, so they cannot simply be shuffled.
Each ranking of a policy is replaced by several *turns*, in which every slot keeps its tie.

1. Round robin. A tie's members stand in a circle. Each turn fills the tie's slots from one step
   further round, and passes over any member that a rule bars.
2. Where groups cross, a member may fit only if several others change with it. So `search` finds the
   turn whose members the other turns show least. That replaces each turn of a small tie, to even
   them out, and adds turns while any can show a member that all the others miss.
"""

import math
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, record, routine, segment, segment_range, step
from fairlp.hashing import hash_list, splitmix64, uniform
from fairlp.inputs import Lists, starts_of
from fairlp.ranking.rules.search import MAX_SEARCH, branch_and_bound
from fairlp.ranking.rules.table import (
    GREEDY,
    SEARCH,
    UNSHOWN,
    RuleTables,
    in_chunks,
    move,
    obeys,
    table_of,
    unroll,
)
from fairlp.ranking.selection import top_k
from fairlp.ranking.ties import copy_ranking, filled_slots, find_ties

# A list's round robin may fill this many slots, which keeps memory in step with the candidates.
# The search may add as many again.
SLOTS_A_CANDIDATE, SLOTS_A_LIST = 16, 1024
MAX_TRIES = 64  # One slot is offered to this many members of its tie.
FEW_TURNS = 24  # Up to this many turns are worth it for ties of unlike sizes to come out even.
MAX_BALANCING = 2**15  # Evening out one ranking's turns may price this many items in slots.
MAX_SWEEPS = 8
ADDED = 0  # the seed of a turn that is added, which is of use only if it shows a new block

# A tie has `count` members in the circle, up to `end`. It is `mixed` if their rule codes differ,
# and then it `rotates` if the ranking shows it.
TIE = record("mixed rotates", "count end cursor", "")


class TiedList(NamedTuple):
    """One list's ties. A candidate that equals no other is a tie, and a block, by itself."""

    table: Array
    codes: Array
    tie: Array  # each candidate's, as the position of one member
    block: Array  # likewise: those of its tie that have its rule code too
    ties: Array  # TIE
    circle: Array  # the candidates, tie after tie
    slot: Array  # each candidate's in the current turn, or UNSHOWN
    counts: Array  # each bound's in the current turn


def take_turns(
    lists: Lists, rules: RuleTables, first: Array, chances: Array, rankings: Array, ties: Array
) -> tuple[Array, Array, Array, Array]:
    """Let each of the `rankings` take its turns, in these last four fields of a `Mixture`.

    The blocks that are given are the `ties`, whatever their rule codes.
    """
    scores, starts = lists.scores, lists.starts
    if not np.count_nonzero(ties):
        return first, chances, rankings, ties
    turns, blocks = np.ones(len(chances), np.int64), np.zeros(len(scores), np.int32)

    def work(some: slice) -> Array:
        return _write_turns(
            scores, starts, ties, rules, first, chances, rankings, some.start, some.stop, turns,
            blocks,
        ).astype(np.int32)  # fmt: skip

    rankings = np.concatenate(in_chunks(work, starts))
    return starts_of(turns)[first], np.repeat(chances / turns, turns), rankings, blocks


@kernel
def _write_turns(
    scores: Array,
    starts: Array,
    ties: Array,
    rules: RuleTables,
    first: Array,
    chances: Array,
    rankings: Array,
    begin: int,
    end: int,
    turns: Array,
    blocks: Array,
) -> Array:
    """The turns of the lists from `begin` up to `end`. Writes their `turns` and `blocks`."""
    k, used = rankings.shape[1], 0
    slots = SLOTS_A_CANDIDATE * (starts[end] - starts[begin]) + SLOTS_A_LIST * (end - begin)
    out = np.empty((2 * (slots // k + 2 * (first[end] - first[begin])), k), np.int64)
    for at in range(begin, end):
        own = segment(starts, at)
        most = (SLOTS_A_CANDIDATE * (starts[at + 1] - starts[at]) + SLOTS_A_LIST) // k
        for r in segment_range(first, at):
            tied = False
            for j, i in enumerate(rankings[r]):
                out[used, j] = i
                tied |= i >= 0 and ties[starts[at] + i] > 0
            if tied:
                table, codes = unroll(table_of(rules, at), k), rules.codes[own]
                one = _arrange(table, scores[own], codes, ties[own], blocks[own])
                turns[r] = _round_robin(one, out[used : used + 2 * int(most * chances[r] + 1)])
            used += turns[r]
    return out[:used]


@routine
def _arrange(table: Array, scores: Array, codes: Array, tied: Array, blocks: Array) -> TiedList:
    """Write the `blocks` of the candidates that are `tied`, and put each tie in its circle."""
    n, seed = len(scores), hash_list(scores)
    integers, members = np.zeros((6, n + 1), np.int64), np.empty(n, np.int32)
    tie, block, block_size, placed = integers[0], integers[1], integers[2], integers[3]
    ties, circle, keys = np.zeros(n, TIE), integers[4, :n], np.empty(n)
    for i in range(n):
        members[i], tie[i] = (i, tied[i] - 1) if tied[i] else (-1, i)
        ties[tie[i]].count += 1
        ties[tie[i]].mixed |= codes[i] != codes[tie[i]]
    find_ties(scores, tied, codes, members, blocks)
    for i in range(n):
        block[i] = blocks[i] - 1 if blocks[i] else i
        block_size[block[i]] += 1
    # Each block is spread evenly round its circle, so that a cap seldom bars a member. A hash of
    # the list says where it begins, so that no position is favoured in every list.
    for i in range(n):
        offset = uniform(splitmix64(seed ^ np.uint64(codes[i])))
        keys[i] = 2 * tie[i] + (placed[block[i]] + offset) / block_size[block[i]]
        placed[block[i]] += 1
    top_k(keys, circle, np.empty(n + 1), integers[5])
    for at, i in enumerate(circle):
        ties[tie[i]].end = at + 1
    counts = np.empty(len(table), np.int64)
    return TiedList(table, codes, tie, block, ties, circle, np.full(n, UNSHOWN), counts)


@routine
def _round_robin(one: TiedList, out: Array) -> int:
    """Replace the feasible ranking in the first row of `out` by its turns, and count them."""
    current = out[0].copy()
    ranking = current[: filled_slots(current)]
    largest = multiple = 1  # of the sizes of the ties that rotate
    for j, i in enumerate(ranking):
        tie, one.slot[i] = one.ties[one.tie[i]], j
        if tie.mixed:
            tie.rotates, largest = True, max(largest, tie.count)
            multiple *= tie.count // math.gcd(multiple, tie.count)
            multiple = multiple if multiple <= FEW_TURNS else 0
    turns = min(max(largest, multiple), len(out) // 2)
    obeys(one.table, one.codes, ranking, one.counts)
    for turn in range(turns):
        # The member that is first in line takes any slot that it can. In a matroid, one exchange
        # reaches every member that some turn can show.
        for j, i in enumerate(ranking):
            tie = one.ties[one.tie[i]]
            tie.cursor = turn * tie.count // turns
            first = one.circle[tie.end - 1 - tie.cursor]
            if tie.mixed and one.slot[first] == UNSHOWN:
                _exchange(one, ranking, j, first)
        for j in range(len(ranking)):
            _offer_slot(one, ranking, j)
        copy_ranking(current, out[turn])
    if one.table[0].method == GREEDY:
        return turns
    return _mend_by_search(one, out, turns, len(ranking))


@step
def _offer_slot(one: TiedList, ranking: Array, j: int) -> None:
    """Give slot j to the first member of its tie, from the cursor on, that may have it."""
    tie = one.ties[one.tie[ranking[j]]]
    for passed in range(min(tie.count, MAX_TRIES) if tie.mixed else 0):
        i = one.circle[tie.end - 1 - (tie.cursor + passed) % tie.count]
        if not 0 <= one.slot[i] < j and _exchange(one, ranking, j, i):
            # A member that was barred from this slot stays first in line for the next, unless so
            # many were that the cursor would be stuck behind them.
            tie.cursor += max(passed - MAX_TRIES // 2, 0) if passed else 1
            return


@step
def _exchange(one: TiedList, ranking: Array, j: int, new: int) -> bool:
    """Swap a `new` candidate with the one in slot j, unless that breaks a rule."""
    table, counts, old, other = one.table, one.counts, ranking[j], one.slot[new]
    move(table, one.codes[old], j, other, counts)
    # A move to the same slot only checks the bounds.
    if not (
        move(table, one.codes[new], other, j, counts) and move(table, one.codes[old], j, j, counts)
    ):
        move(table, one.codes[old], other, j, counts)
        move(table, one.codes[new], j, other, counts)
        return False
    if other != UNSHOWN:
        ranking[other] = old
    ranking[j], one.slot[old], one.slot[new] = new, other, j
    return True


@routine
def _mend_by_search(one: TiedList, out: Array, turns: int, k: int) -> int:
    """Even out the first `turns` in `out`, and add more for any member that they miss."""
    members, m = np.empty(len(one.circle), np.int64), 0
    for i in one.circle:
        members[m] = i
        m += one.slot[i] != UNSHOWN or one.ties[one.tie[i]].rotates
    members, search_size = members[:m], 2 * k * k * m  # A search takes about two pivots a slot.
    # Caps that cross leave the round robin uneven. This is coordinate descent on the sum of the
    # squares of how often each member is shown.
    if one.table[0].method == SEARCH:
        for at in range(min(MAX_BALANCING // search_size, MAX_SWEEPS * turns)):
            _show_least_shown(one, members, out[:turns], at % turns, k, at + 1)
    limit = min(len(out), turns + MAX_SEARCH // search_size)
    while turns < limit:
        copy_ranking(out[0], out[turns])
        if not _show_least_shown(one, members, out[: turns + 1], turns, k, ADDED):
            break
        turns += 1
    return turns


@routine
def _show_least_shown(
    one: TiedList, members: Array, rankings: Array, turn: int, k: int, seed: int
) -> bool:
    """Replace one `turn` by the feasible ranking whose members the other `rankings` show least.

    Members that are never shown matter most, then how often each is shown, and then in which slots.
    Returns whether it shows a block that the others miss.
    """
    n, m, ranking = len(one.circle), len(members), rankings[turn, :k]
    times, in_slot, seen = np.zeros(n), np.zeros((k, n)), np.zeros(n)
    for other in range(len(rankings)):
        if other != turn:
            for j, i in enumerate(rankings[other, :k]):
                times[i] += 1
                in_slot[j, i] += 1
                seen[one.block[i]] = k * len(rankings)  # This outweighs any difference in `times`.
    costs, codes, slots = np.empty((k, m)), np.empty(m, np.int64), np.empty(m, np.int64)
    may_help = seed != ADDED
    for at, i in enumerate(members):
        may_help |= not seen[one.block[i]]
        # Without noise, the descent would stall among equal costs.
        noise, codes[at] = uniform(splitmix64(np.uint64(seed * m + at))), one.codes[i]
        cost = 4 * (k * (seen[one.block[i]] + times[i]) + noise)
        for j in range(k):
            costs[j, at] = cost + in_slot[j, i] if one.tie[i] == one.tie[ranking[j]] else np.inf
    shows_new = False
    if may_help and branch_and_bound(one.table, codes, costs, slots) == k:
        for at, i in enumerate(members):
            if slots[at] != UNSHOWN:
                ranking[slots[at]] = i
                shows_new |= not seen[one.block[i]]
    return shows_new
