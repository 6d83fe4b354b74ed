"""Hashing: of a request, and of integer labels to accounts.

The table of labels has a row ``(label, account + 3)`` a slot.
"""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel, step

UNKNOWN = -2  # in place of an account; -1 is no group
_SHIFT = 3  # so that 0 marks an empty slot
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, whose multiples spread evenly


@kernel
def fingerprint(scores: Array, accounts: Array) -> Any:
    """A hash of the scores and any `accounts`. It stays the same if a log keeps float32 scores.

    Each score is rounded to that precision, but keeps its exponent, so that none overflows.
    """
    bits, one, total = scores.view(np.uint64), np.uint64(1), np.uint64(0)
    dropped = np.uint64(29)  # float32 has so many bits of precision fewer
    salt = np.uint64(0)  # differs by position; a running sum is quicker than a product
    for i in range(len(bits)):
        salt += np.uint64(_GOLDEN)
        even = (bits[i] >> dropped) & one
        total += _mixed(salt ^ ((bits[i] + np.uint64(2**28 - 1) + even) >> dropped))
    for i in range(len(accounts)):
        salt += np.uint64(_GOLDEN)
        total += _mixed(salt ^ np.uint64(accounts[i] + _SHIFT))
    return np.int64(total >> one)


@step
def _mixed(value: np.uint64) -> np.uint64:
    """One term of a hash. The terms are only added, so that the loops can be vectorised."""
    for _ in range(2):  # one round is linear in the low half, so sums of few values would collide
        value += (value >> np.uint64(32)) * (value & np.uint64(2**32 - 1))
    return value


@kernel
def look_up(table: Array, labels: Array, accounts: Array) -> bool:
    """Write each label's account, or UNKNOWN, and return whether all were known."""
    known = True
    for i in range(len(labels)):
        accounts[i] = max(table[_slot(table, labels[i]), 1] - _SHIFT, UNKNOWN)
        known &= accounts[i] != UNKNOWN
    return known


@kernel
def remember(table: Array, labels: Array, accounts: Array) -> None:
    """Enter each label's account. The table must have room to spare."""
    for i in range(len(labels)):
        slot = _slot(table, labels[i])
        table[slot, 0], table[slot, 1] = labels[i], accounts[i] + _SHIFT


@step
def _slot(table: Array, label: np.int64) -> np.uint64:
    """Where `label` is, or would go. The table's length is a power of two."""
    last = np.uint64(len(table) - 1)
    slot = (np.multiply(np.uint64(label), np.uint64(_GOLDEN)) >> np.uint64(34)) & last
    while table[slot, 0] != label and table[slot, 1]:
        slot = (slot + np.uint64(1)) & last
    return slot
