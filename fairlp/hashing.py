"""Hashes, random bits and a hash table for kernels, the same compiled or not.

Arithmetic that must wrap around uses NumPy's ufuncs, as those do so silently in Python too.
"""

from typing import TypeVar

import numpy as np

from fairlp._jit import Array, routine, signed, step

Bits = TypeVar("Bits", np.uint64, np.ndarray)  # Python may hash a whole array at once.

GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, whose multiples spread evenly

# The columns of a hash table. An entry whose VALUE is 0 is empty.
KEY, VALUE = range(2)


@step
def splitmix64(state: Bits) -> Bits:
    """SplitMix64's mixing function: a hash of `state`, or the next state of a random sequence."""
    x = np.add(state, np.uint64(GOLDEN))
    x = np.multiply(x ^ (x >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    x = np.multiply(x ^ (x >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return x ^ (x >> np.uint64(31))


@step
def uniform(state: np.uint64) -> float:
    """A number in [0, 1) from the top bits of `state`."""
    return float(state >> np.uint64(11)) * 2.0**-53


@step
def hash_score(score: float) -> np.uint64:
    """Unequal scores have unequal hashes. Adding 0 turns -0 into 0, which has other bits."""
    return splitmix64(np.float64(score + 0.0).view(np.uint64))


@step
def hash_list(scores: Array) -> np.uint64:
    """A hash of `scores` that does not depend on their order."""
    total = np.uint64(0)
    for score in scores:
        total = np.add(total, hash_score(score))
    return total


@routine
def new_hash_table(capacity: int) -> Array:
    """An empty table from int64 keys to nonzero int64 values, for up to `capacity` keys."""
    size = 2
    while size < 2 * capacity:
        size *= 2
    return np.zeros((size, 2), np.int64)


@step
def find_entry(table: Array, key: int) -> int:
    """The row of `table` that holds `key`, or else the empty one where it belongs.

    This is Fibonacci hashing with linear probing. The table's length is a power of two.
    """
    last = len(table) - 1
    row = (
        signed(np.multiply(np.uint64(key & 0x7FFFFFFFFFFFFFFF), np.uint64(GOLDEN)) >> np.uint64(34))
        & last
    )
    while (table[row, KEY] != key) & (table[row, VALUE] != 0):  # One branch predicts better.
        row = (row + 1) & last
    return row
