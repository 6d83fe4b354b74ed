"""Ties: finding the candidates of a list that are equal, and sharing exposure among them.

A *block* is two or more equal candidates, of which a policy shows at least one. Blocks are kept as
one integer a candidate: 0 for a candidate in none, or else 1 + the position of one of its members.
"""

import numpy as np

from fairlp._jit import Array, apart, kernel, signed, step
from fairlp.hashing import KEY, VALUE, find_entry, hash_score, new_hash_table
from fairlp.inputs import Lists
from fairlp.ranking.selection import top_k


@apart
def find_ties(
    table: Array, scores: Array, classes: Array, codes: Array, shown: Array, blocks: Array
) -> int:
    """Put one list's candidates that equal a `shown` one in its block. Returns 1 if any does.

    Equal candidates have the same score, item class and rule code; `classes` and `codes` may be
    empty. `shown` holds positions, and -1 for none. `blocks` holds zeros, and is written only where
    there is a tie. All four are int32. `table` is an empty hash table for the distinct ones that
    are shown, and is left empty.
    """
    for i in shown:
        if i >= 0:
            key = _key(scores, classes, codes, signed(i))
            row = find_entry(table, key)
            table[row, KEY], table[row, VALUE] = key, i + 1
    tied = 0
    for i in range(len(scores)):
        block = table[find_entry(table, _key(scores, classes, codes, i)), VALUE]
        if block and block != i + 1 and scores[block - 1] == scores[i]:
            blocks[i] = blocks[block - 1] = block
            tied = 1
    for row in range(len(table)):
        table[row, VALUE] = 0
    return tied


@step
def _key(scores: Array, classes: Array, codes: Array, i: int) -> int:
    """Of candidates with one score, only those of one class and code have the same key."""
    return signed(hash_score(scores[i]) >> np.uint64(1)) ^ class_and_code(classes, codes, i)


@step
def class_and_code(classes: Array, codes: Array, i: int) -> int:
    """Candidate i's item class and rule code as one integer. Either array may be empty."""
    item_class = signed(classes[i]) if len(classes) else 0
    return item_class | (signed(codes[i]) << 31 if len(codes) else 0)


@kernel
def tie_blocks(
    scores: Array, starts: Array, classes: Array, codes: Array, first: Array, shown: Array
) -> Array:
    """`find_ties` for many lists, of which list i shows ``shown[first[i]:first[i + 1]]``."""
    blocks = np.zeros(len(scores), np.int32)
    for at in range(len(starts) - 1):
        own, its_shown = slice(starts[at], starts[at + 1]), shown[first[at] : first[at + 1]]
        table = new_hash_table(4 * min(len(its_shown), starts[at + 1] - starts[at]))
        find_ties(table, scores[own], classes[own], codes[own], its_shown, blocks[own])
    return blocks


def greedy_exposure(lists: Lists, weights: Array) -> Array:
    """What each candidate gets of these slot `weights` in a sort, with ties shared."""
    return _exposure(lists.scores, lists.starts, lists.slots.order, weights, lists.slots.stop)


@kernel
def _exposure(scores: Array, starts: Array, order: Array, weights: Array, stop: float) -> Array:
    """Each item's part of `weights` when every list fills its slots, in `order`, by score."""
    longest = 0
    for at in range(len(starts) - 1):
        longest = max(longest, starts[at + 1] - starts[at])
    near, origin = np.empty(longest + 1), np.empty(longest + 1, np.int64)
    result, places = np.zeros(len(scores)), np.empty(len(order) + 1, np.int64)
    for at in range(len(starts) - 1):
        u, e = scores[starts[at] : starts[at + 1]], result[starts[at] : starts[at + 1]]
        best = places[: len(u)]  # one past the slots shows whether a tie crosses the cut
        top_k(u, best, near, origin)
        filled, reach = 0, 1.0
        for slot in order:
            if slot < len(u):
                e[best[filled]] = reach * weights[slot]
                filled, reach = filled + 1, reach * (1 - stop * u[best[filled]])

        first, total = 0, 0.0
        for j in range(len(best)):
            total += e[best[j]]
            if j + 1 < len(best) and u[best[j + 1]] == u[best[j]]:
                continue
            tied = best[first : j + 1]
            if first < filled <= j:
                count = 0
                for i in range(len(u)):
                    origin[count] = i
                    count += u[i] == u[best[j]]
                tied = origin[:count]
            for i in tied:
                e[i] = total / len(tied)
            first, total = j + 1, 0.0
    return result
