"""Ties: finding the candidates of a list that are equal, and sharing exposure among them.

A *block* is two or more equal candidates, which a policy shuffles in each draw. Blocks are kept as
one integer a candidate: 0 for a candidate in none, or else 1 + the position of one of its members.
"""

import numpy as np

from fairlp._jit import Array, kernel, routine, segment, segment_range, signed, step, unsigned
from fairlp.hashing import KEY, VALUE, find_entry, hash_score, new_hash_table
from fairlp.inputs import Lists
from fairlp.ranking.selection import top_k_has_tie

CLASS_BITS = 31  # An item class is an int32 that is not negative.


@routine
def find_ties(scores: Array, classes: Array, codes: Array, shown: Array, blocks: Array) -> None:
    """Put the candidates of one list that equal a `shown` one in its block.

    Equal candidates have the same score, item class and rule code; `classes` and `codes` may be
    empty. `shown` holds positions, and -1 for none. `blocks` holds zeros, and is written only where
    there is a tie. All four are int32.
    """
    table = new_hash_table(4 * min(len(shown), len(scores)))  # In a sparse table, misses are quick.
    for i in shown:
        if i >= 0:
            key = _key(scores, classes, codes, signed(i))
            row = find_entry(table, key)
            table[row, KEY], table[row, VALUE] = key, i + 1
    for i in range(len(scores)):
        block = table[find_entry(table, _key(scores, classes, codes, i)), VALUE]
        if (block > 0) & (block != i + 1) and scores[block - 1] == scores[i]:
            blocks[i] = blocks[block - 1] = block


@step
def _key(scores: Array, classes: Array, codes: Array, i: int) -> int:
    """Of candidates with one score, only those of one class and code have the same key."""
    return signed(hash_score(scores[i]) >> np.uint64(1)) ^ class_and_code(classes, codes, i)


@step
def class_and_code(classes: Array, codes: Array, i: int) -> int:
    """Candidate i's item class and rule code as one integer. Either array may be empty."""
    item_class = signed(classes[unsigned(i)]) if len(classes) else 0
    return item_class | (signed(codes[unsigned(i)]) << CLASS_BITS if len(codes) else 0)


@kernel
def tie_blocks(
    scores: Array, starts: Array, classes: Array, first: Array, rankings: Array
) -> Array:
    """`find_ties` by class, for lists whose `rankings` begin at `first`."""
    blocks = np.zeros(len(scores), np.int32)
    for at in range(len(starts) - 1):
        own = segment(starts, at)
        shown = rankings[segment(first, at)].ravel()
        find_ties(scores[own], classes[own], classes[:0], shown, blocks[own])
    return blocks


@routine
def even_out(exposure: Array, blocks: Array) -> None:
    """Give the members of each block of one list their mean `exposure`."""
    total, size = np.zeros(len(blocks) + 1), np.zeros(len(blocks) + 1)
    for i, block in enumerate(blocks):
        total[block] += exposure[i]
        size[block] += 1
    for i, block in enumerate(blocks):
        if block:
            exposure[i] = total[block] / size[block]


@kernel
def mixture_exposure(
    starts: Array,
    first: Array,
    chances: Array,
    rankings: Array,
    blocks: Array,
    weights: Array,
    passes: Array,
) -> Array:
    """Each candidate's expected part of the slots' `weights`, given the fields of a `Mixture`.

    Under a cascade, `passes` is the chance that a user goes on after each candidate; else empty.
    """
    exposure = np.zeros(starts[-1])
    for at in range(len(starts) - 1):
        own, tied = segment(starts, at), False
        for r in segment_range(first, at):
            reach = chances[r]
            for j in range(filled_slots(rankings[r])):
                i = starts[at] + rankings[r, j]
                exposure[i] += reach * weights[j]
                reach *= passes[i] if len(passes) else 1.0
                tied |= blocks[i] > 0
        if tied:
            even_out(exposure[own], blocks[own])
    return exposure


def greedy_exposure(lists: Lists, weights: Array) -> Array:
    """What each candidate gets of these slot `weights` in a sort by score, with ties shared."""
    return _sorted_exposure(
        lists.scores, lists.starts, lists.slots.order, weights, lists.slots.stop
    )


@kernel
def _sorted_exposure(
    scores: Array, starts: Array, slots: Array, weights: Array, stop: float
) -> Array:
    """`slots` is the order in which the slots are filled."""
    size, exposure = longest_list(starts) + 1, np.zeros(len(scores))
    spare_keys, spare_indices = np.empty(size), np.empty(size, np.int64)
    # One more than the slots shows whether a tie goes on past them.
    order, shown = np.empty(len(slots) + 1, np.int64), np.empty(len(slots), np.int32)
    for at in range(len(starts) - 1):
        u, e = scores[segment(starts, at)], exposure[segment(starts, at)]
        best, filled, reach = order[: len(u)], 0, 1.0
        tied = top_k_has_tie(u, best, spare_keys, spare_indices)
        for slot in slots:
            if slot < len(u):
                i = shown[filled] = best[filled]
                e[i] = reach * weights[slot]
                reach *= 1 - stop * u[i]
                filled += 1
        if tied:
            blocks = np.zeros(len(u), np.int32)
            find_ties(u, shown[:0], shown[:0], shown[:filled], blocks)
            even_out(e, blocks)
    return exposure


@step
def filled_slots(ranking: Array) -> int:
    """The length of `ranking` without the -1 in its empty slots."""
    filled = len(ranking)
    while filled and ranking[filled - 1] < 0:
        filled -= 1
    return filled


@step
def copy_ranking(ranking: Array, out: Array) -> None:
    """Write `ranking` in the first slots of `out`, and -1 in the rest."""
    for j in range(len(out)):
        out[j] = ranking[j] if j < len(ranking) else -1


@step
def longest_list(starts: Array) -> int:
    """The most candidates in a list, where list i begins at ``starts[i]``."""
    longest = 0
    for at in range(len(starts) - 1):
        longest = max(longest, starts[at + 1] - starts[at])
    return longest
