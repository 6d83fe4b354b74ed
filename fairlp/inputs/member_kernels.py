"""Putting a sparse matrix of memberships in order. Its three arrays are those of a `Members`."""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel, signed, step
from fairlp.hashing import splitmix64


@kernel
def tidy(first: Array, group: Array, weight: Array, groups: int) -> Any:
    """Sort each row by group, in two counting passes.

    It drops weights of 0, the group numbered `groups`, and repeats within a row. Returns the three
    arrays, in which the groups that remain are numbered afresh; those groups; and a row that had a
    repeat, or -1.
    """
    heads, starts = np.zeros(groups + 2, np.int64), np.zeros(len(first) + 1, np.int64)
    for entry in range(len(group)):
        heads[group[entry] + 1] += 1
    for g in range(groups):
        heads[g + 1] += heads[g]
    ends, rows, weights = heads.copy(), np.empty(len(group), np.int64), np.empty(len(group))
    repeated = -1
    for row in range(len(first) - 1):
        for entry in range(first[row], first[row + 1]):
            g = group[entry]
            if g == groups or weight[entry] == 0:
                continue
            if ends[g] > heads[g] and rows[ends[g] - 1] == row:
                repeated = row
                continue
            rows[ends[g]], weights[ends[g]] = row, weight[entry]
            ends[g] += 1
            starts[row + 2] += 1
        starts[row + 2] += starts[row + 1]
    group, weight = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    used, count = np.empty(groups, np.int64), 0
    for g in range(groups):
        for entry in range(heads[g], ends[g]):
            place = starts[rows[entry] + 1]
            group[place], weight[place], starts[rows[entry] + 1] = count, weights[entry], place + 1
        used[count] = g
        count += ends[g] > heads[g]
    return starts[:-1], group, weight, used[:count], repeated


@kernel
def distinct(first: Array, group: Array, bits: Array) -> tuple[Array, Array, Array]:
    """The first row of each kind, a hash of each kind, and every row's kind.

    `bits` are the weights, read as unsigned integers.
    """
    rows, size, count = len(first) - 1, 2, 0
    while size < 2 * rows:
        size *= 2
    table, kinds = np.zeros(size, np.int32), np.empty(rows, np.int32)
    chosen, hashes = np.empty(rows, np.int64), np.empty(rows, np.uint64)
    for row in range(rows):
        key = np.uint64(0)
        for entry in range(first[row], first[row + 1]):
            key = splitmix64(splitmix64(key ^ bits[entry]) ^ np.uint64(group[entry]))
        at = signed(key & np.uint64(size - 1))
        while table[at] and not _same(first, group, bits, row, chosen[table[at] - 1]):
            at = (at + 1) & (size - 1)
        if not table[at]:
            chosen[count], hashes[count], table[at] = row, key, count + 1
            count += 1
        kinds[row] = table[at] - 1
    return chosen[:count], hashes[:count], kinds


@step
def _same(first: Array, group: Array, bits: Array, one: int, other: int) -> bool:
    shift = first[other] - first[one]
    same = first[other + 1] - first[one + 1] == shift
    for entry in range(first[one], first[one + 1] * same):
        same &= (group[entry] == group[entry + shift]) & (bits[entry] == bits[entry + shift])
    return same
