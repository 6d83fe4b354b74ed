"""Exposure, samples and propensities of mixtures of rankings. See `Mixture` for the arrays."""

import numpy as np

from fairlp._kernels.jit import kernel, step

Array = np.ndarray


@kernel
def exposure(
    starts: Array, first: Array, weights: Array, rankings: Array, blocks: Array, slots: Array
) -> Array:
    """Each item's expected part of the weights in `slots`."""
    result = np.zeros(len(blocks))
    for at in range(len(starts) - 1):
        e, block = result[starts[at] : starts[at + 1]], blocks[starts[at] : starts[at + 1]]
        last = 0
        for r in range(first[at], first[at + 1]):
            for j in range(min(len(slots), len(e))):
                e[rankings[r, j]] += weights[r] * slots[j]
                last = max(last, block[rankings[r, j]])
        if last:
            total, size = np.zeros(last + 1), np.zeros(last + 1)
            for i in range(len(e)):
                if 0 < block[i] <= last:
                    total[block[i]] += e[i]
                    size[block[i]] += 1
            for i in range(len(e)):
                if 0 < block[i] <= last:
                    e[i] = total[block[i]] / size[block[i]]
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
        for j in range(min(drawn.shape[1], len(block))):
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
        filled = min(k, len(block))
        tied = False
        for r in range(first[at], first[at + 1]):
            for j in range(filled):
                tied |= block[rankings[r, j]] > 0
        if tied:
            if len(members) < len(block):
                members = np.empty(len(block), np.int64)
                ends, taken = np.empty(len(block) + 2, np.int64), np.empty(len(block) + 2, np.int64)
            _gather(block, members, ends, taken)
        state = _advance(np.uint64(seed)) ^ np.uint64(keys[at] & (2**63 - 1) if len(keys) else at)
        for row in range(at * size, (at + 1) * size):
            state = _advance(state)
            r, chance = first[at], _uniform(state)
            while r + 1 < first[at + 1] and chance >= weights[r]:
                chance -= weights[r]
                r += 1
            for j in range(k):
                drawn[row, j] = rankings[r, j]
            if tied:
                state = _shuffle(drawn[row, :filled], block, members, ends, taken, state)
    return drawn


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
            state = _advance(state)
            head = ends[b - 1] + taken[b]
            pick = head + int(_uniform(state) * (ends[b] - head))
            members[head], members[pick] = members[pick], members[head]
            ranking[j] = members[head]
            taken[b] += 1
    for item in ranking:
        taken[block[item]] = 0
    return state


@step
def _advance(state: np.uint64) -> np.uint64:
    """SplitMix64's mixing function; the ufuncs wrap around silently when run uncompiled too."""
    x = np.add(state, np.uint64(0x9E3779B97F4A7C15))
    x = np.multiply(x ^ (x >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    x = np.multiply(x ^ (x >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return x ^ (x >> np.uint64(31))


@step
def _uniform(state: np.uint64) -> float:
    return float(state >> np.uint64(11)) * 2.0**-53
