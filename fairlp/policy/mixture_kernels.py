"""Exposure, samples and propensities of mixtures of rankings. See `Mixture` for the arrays."""

import numpy as np

from fairlp._jit import kernel, step
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking import even_out, filled_slots

Array = np.ndarray


@kernel
def exposure(
    starts: Array,
    first: Array,
    weights: Array,
    rankings: Array,
    blocks: Array,
    slots: Array,
    passes: Array,
) -> Array:
    """Each item's expected part of the weights in `slots`.

    Under a cascade, `passes` is the chance that each item lets a user go on; else it is empty.
    """
    result = np.zeros(len(blocks))
    for at in range(len(starts) - 1):
        e, block = result[starts[at] : starts[at + 1]], blocks[starts[at] : starts[at + 1]]
        last = 0
        for r in range(first[at], first[at + 1]):
            reach = weights[r]
            for j in range(filled_slots(rankings[r])):
                i = rankings[r, j]
                e[i] += reach * slots[j]
                reach *= passes[starts[at] + i] if len(passes) else 1.0
                last = max(last, block[i])
        if last:
            even_out(e, block, last)
    return result


@kernel
def propensity(
    starts: Array, first: Array, weights: Array, rankings: Array, blocks: Array, drawn: Array
) -> Array:
    """The probability that slot j of list i holds the item ``drawn[i, j]``."""
    result = np.zeros(drawn.shape)
    for at in range(len(starts) - 1):
        block = blocks[starts[at] : starts[at + 1]]
        size = np.zeros(len(block) + 1)
        for number in block:
            size[number] += 1
        for j in range(filled_slots(rankings[first[at]])):
            number = block[drawn[at, j]]
            for r in range(first[at], first[at + 1]):
                if number and block[rankings[r, j]] == number:
                    result[at, j] += weights[r] / size[number]
                elif rankings[r, j] == drawn[at, j]:
                    result[at, j] += weights[r]
            result[at, j] = min(result[at, j], 1.0)
    return result


@kernel
def draw(
    starts: Array,
    first: Array,
    weights: Array,
    rankings: Array,
    blocks: Array,
    size: int,
    seed: int,
    keys: Array,
) -> Array:
    """`size` rankings of each list, from a stream of its own: `keys` or its position names it."""
    k = rankings.shape[1]
    drawn = np.empty(((len(starts) - 1) * size, k), np.int64)
    ends = members = taken = np.empty(0, np.int64)
    for at in range(len(starts) - 1):
        block = blocks[starts[at] : starts[at + 1]]
        filled = filled_slots(rankings[first[at]])
        tied = False
        for r in range(first[at], first[at + 1]):
            for j in range(filled):
                tied |= block[rankings[r, j]] > 0
        if tied:
            if len(members) < len(block):
                members = np.empty(len(block), np.int64)
                ends, taken = np.empty(len(block) + 2, np.int64), np.empty(len(block) + 2, np.int64)
            _gather(block, members, ends, taken)
        state = splitmix64(np.uint64(seed)) ^ np.uint64(keys[at] & (2**63 - 1) if len(keys) else at)
        for row in range(at * size, (at + 1) * size):
            state = splitmix64(state)
            r, chance = first[at], uniform(state)
            while r + 1 < first[at + 1] and chance >= weights[r]:
                chance -= weights[r]
                r += 1
            for j in range(k):
                drawn[row, j] = rankings[r, j]
            if tied:
                state = _shuffle(drawn[row, :filled], block, members, ends, taken, state)
    return drawn


@kernel
def furthest_behind(first: Array, weights: Array, size: int) -> Array:
    """`size` turns for each list, each given to the ranking that is furthest behind its weight."""
    turns, behind = np.empty((len(first) - 1, size), np.int64), np.zeros(len(weights))
    for at in range(len(first) - 1):
        for turn in range(size):
            best = first[at]
            for r in range(first[at], first[at + 1]):
                behind[r] += weights[r]
                best = r if behind[r] > behind[best] else best
            turns[at, turn] = best
            behind[best] -= 1.0
    return turns


@kernel
def rotate(
    starts: Array, blocks: Array, drawn: Array, slots: Array, order: Array, passes: Array
) -> None:
    """In `drawn`, (lists, size, k), give a block's best slots to its least exposed members so far.

    `order` has the slots by falling weight. `slots` and `passes` are as for `exposure`.
    """
    for at in range(len(starts) - 1):
        block = blocks[starts[at] : starts[at + 1]]
        n = len(block)
        members, had = np.empty(n, np.int64), np.zeros(n)
        ends, taken = np.empty(n + 2, np.int64), np.empty(n + 2, np.int64)
        _gather(block, members, ends, taken)  # each block is then a heap, least exposed on top
        for ranking in drawn[at]:
            reach = 1.0
            for j in order:
                if j >= len(ranking) or ranking[j] < 0:
                    continue
                b = block[ranking[j]]
                if b:
                    ranking[j] = _pop(members[ends[b - 1] : ends[b] - taken[b]], had)
                    taken[b] += 1
                had[ranking[j]] += reach * slots[j] + 1e-9  # a slot of no weight goes round too
                reach *= passes[starts[at] + ranking[j]] if len(passes) else 1.0
            for item in ranking:
                b = block[item] if item >= 0 else 0
                if b:
                    taken[b] -= 1
                    _push(members[ends[b - 1] : ends[b] - taken[b]], had)


@step
def _pop(heap: Array, keys: Array) -> int:
    """Move the item of least key to the end of `heap`, and return it."""
    size, at, least, item = len(heap) - 1, 0, heap[0], heap[-1]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and keys[heap[child + 1]] < keys[heap[child]]:
            child += 1
        if keys[heap[child]] >= keys[item]:
            break
        heap[at], at = heap[child], child
    heap[at], heap[size] = item, least
    return least


@step
def _push(heap: Array, keys: Array) -> None:
    """Move the last item of `heap` up to its place."""
    at, item = len(heap) - 1, heap[-1]
    while at and keys[heap[(at - 1) // 2]] > keys[item]:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = item


@step
def _gather(block: Array, members: Array, ends: Array, taken: Array) -> None:
    """Sort items by block, so that block b is ``members[ends[b - 1]:ends[b]]``."""
    for b in range(len(block) + 2):
        ends[b] = taken[b] = 0
    for b in block:
        ends[b + 1] += 1
    for b in range(len(block) + 1):
        ends[b + 1] += ends[b]
    for i in range(len(block)):
        members[ends[block[i]]] = i
        ends[block[i]] += 1


@step
def _shuffle(
    ranking: Array, block: Array, members: Array, ends: Array, taken: Array, state: np.uint64
) -> np.uint64:
    """Replace each tied item by a fresh member of its block, by Fisher and Yates's method."""
    for j in range(len(ranking)):
        b = block[ranking[j]]
        if b:
            state = splitmix64(state)
            head = ends[b - 1] + taken[b]
            pick = head + int(uniform(state) * (ends[b] - head))
            members[head], members[pick] = members[pick], members[head]
            ranking[j] = members[head]
            taken[b] += 1
    for item in ranking:
        taken[block[item]] = 0
    return state
