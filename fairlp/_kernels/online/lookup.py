"""Hashing: of a request's scores, and of integer labels to accounts.

The table of labels has a row ``(label, account + 3)`` a slot.
"""

from typing import Any

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import kernel, step

UNKNOWN = -2  # in place of an account; -1 is no group
_SHIFT = 3  # so that 0 marks an empty slot


@kernel
def fingerprint(scores: Array) -> Any:
    """A hash of the scores that is the same after a log has kept them as float32.

    Each is rounded to that precision, but keeps its exponent, so that none overflows.
    """
    bits, one, total = scores.view(np.uint64), np.uint64(1), np.uint64(0)
    dropped, half = np.uint64(29), np.uint64(32)  # float32 has 29 bits of precision fewer
    for i in range(len(bits)):
        even = (bits[i] >> dropped) & one
        rounded = (bits[i] + np.uint64(2**28 - 1) + even) >> dropped
        mixed = rounded ^ (np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15))
        total += mixed + (mixed >> half) * (mixed & np.uint64(2**32 - 1))
    return np.int64(total >> one)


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
    slot = (np.multiply(np.uint64(label), np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(34)) & last
    while table[slot, 0] != label and table[slot, 1]:
        slot = (slot + np.uint64(1)) & last
    return slot
