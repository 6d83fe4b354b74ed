"""Integer keys, segmented arrays, and the sparse matrix that is made of both.

A segmented (or ragged) array lays its segments end to end. It is indexed by *offsets*, called
`starts`: segment s is ``values[starts[s]:starts[s + 1]]``. Its *segment ids*, called owners, say
which segment each entry is in. The lists of a batch and the rows of a CSR matrix are both so.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, segment_range, unsigned
from fairlp.hashing import splitmix64

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """The offsets of segments with these `lengths`, ending in the total length."""
    starts = np.zeros(len(lengths) + 1, _INT64)
    lengths.cumsum(out=starts[1:])
    return starts


def owners_of(starts: np.ndarray) -> np.ndarray:
    """The segment id of each entry, from the offsets."""
    return np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])


def take_runs(starts: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets that the chosen segments have on their own, and the index of their entries."""
    lengths = starts[1:][which] - starts[which]
    taken = starts_of(lengths)
    return taken, np.arange(taken[-1]) + (starts[which] - taken[:-1]).repeat(lengths)


def renumber(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct integer `keys` in rising order, and each key's int32 rank among them.

    This is ``np.unique(keys, return_inverse=True)``, several times as fast.
    """
    if keys.dtype is not _INT64 or not keys.flags.carray:
        keys = keys.astype(_INT64)
    codes = np.empty(len(keys), _INT32)
    unique = encode_integers(keys, codes)
    if len(unique):
        return unique, codes
    order = argsort(keys)
    ordered = keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    codes[order] = is_first.cumsum() - 1
    return ordered[is_first], codes


def argsort(keys: np.ndarray) -> np.ndarray:
    """The order of int64 `keys`."""
    shift = len(keys).bit_length()
    if shift < 12 or max(keys.max(), ~keys.min()) >> (63 - shift):
        return keys.argsort()
    # Many small keys are packed with their positions, as a sort is several times as fast.
    packed = keys << shift | np.arange(len(keys))
    packed.sort()
    return packed & (2**shift - 1)


def renumber_pairs(
    left: np.ndarray, right: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both halves of the distinct pairs, in order; and each pair's rank. `right` is < `width`."""
    pairs, codes = renumber(left * np.int64(width) + right)
    return pairs // width, pairs % width, codes


@kernel
def encode_integers(keys: Array, codes: Array) -> Array:
    """Write each int64 key's rank into `codes`, and return the distinct keys in order.

    It uses a direct-address table. Keys that are spread too thinly for one return nothing.
    """
    low, high = 2**62, -(2**62)
    for i in range(len(keys)):  # Only a loop by index is vectorised.
        low, high = min(low, keys[i]), max(high, keys[i])
    if not 0 <= high - low <= min(4 * len(keys) + 1024, 2**31 - 1):  # An overflow is negative.
        return np.empty(0, np.int64)
    rank = np.zeros(high - low + 1, np.int32)
    for i in range(len(keys)):
        codes[i] = keys[i] - low
        rank[unsigned(codes[i])] = 1
    unique, count = np.empty(len(keys), np.int64), 0
    for offset in range(len(rank)):
        if rank[offset]:
            unique[count], rank[offset] = low + offset, count
            count += 1
    if count < len(rank):  # Otherwise each key's offset is its rank.
        for i in range(len(keys)):
            codes[i] = rank[unsigned(codes[i])]
    return unique[:count]


class Members(NamedTuple):
    """Weights in groups, as a CSR matrix with a column for each group.

    `first`, `group` and `weight` are SciPy's ``indptr``, ``indices`` and ``data``. SciPy itself
    takes longer to import than a first answer does, and longer to build a matrix than to solve.
    """

    first: np.ndarray  # int64
    group: np.ndarray  # int32, rising within a row
    weight: np.ndarray  # float64; 0 only for an item that a `Quota` gives no value

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.first) - 1

    def take(self, rows: np.ndarray) -> "Members":
        """Some of the rows."""
        first, entries = take_runs(self.first, rows)
        return Members(first, self.group[entries], self.weight[entries])

    def only(self, kept: np.ndarray) -> "Members":
        """The same rows with some of their entries."""
        return Members(starts_of(kept)[self.first], self.group[kept], self.weight[kept])

    def scaled(self, factors: np.ndarray) -> "Members":
        """The same rows, each multiplied by its factor."""
        return self._replace(weight=self.weight * factors[owners_of(self.first)])

    def dot(self, values: np.ndarray) -> np.ndarray:
        """Each row's weighted sum of one value a group."""
        return np.bincount(owners_of(self.first), self.weight * values[self.group], self.size)

    def dense(self, groups: int) -> np.ndarray:
        """The matrix, of shape (rows, `groups`)."""
        matrix = np.zeros((self.size, groups))
        matrix[owners_of(self.first), self.group] = self.weight
        return matrix

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Members":
        """The inverse of `dense`."""
        row, group = matrix.nonzero()
        first = row.searchsorted(np.arange(len(matrix) + 1))
        return cls(first, group.astype(_INT32), matrix[row, group])

    def hashes(self) -> np.ndarray:
        """An int64 for each row, which depends on nothing but its entries."""
        return _hash_rows(self.first, self.group, self.weight.view(np.uint64))

    def distinct(self) -> tuple["Members", np.ndarray]:
        """The distinct rows, and each row's code among them.

        Rows are told apart, and put in order, by a hash. So their own order leaves no trace.
        """
        hashes, codes = renumber(self.hashes())
        example = np.empty(len(hashes), _INT64)
        example[codes] = np.arange(self.size)
        return self.take(example), codes


@kernel
def _hash_rows(first: Array, group: Array, weight_bits: Array) -> Array:
    """63 bits for each row. The chance that any two of a million rows collide is 5e-8."""
    hashes = np.empty(len(first) - 1, np.int64)
    for row in range(len(hashes)):
        state = np.uint64(0)
        for entry in segment_range(first, row):
            state = splitmix64(splitmix64(state ^ weight_bits[entry]) ^ np.uint64(group[entry]))
        hashes[row] = state >> np.uint64(1)
    return hashes


@lru_cache(maxsize=8)
def identity(groups: int) -> Members:
    """The rows of plain labels: row g is group g, and a last one is no group. Never write to it."""
    first = np.minimum(np.arange(groups + 2), groups)
    return Members(first, np.arange(groups, dtype=_INT32), np.ones(groups))
