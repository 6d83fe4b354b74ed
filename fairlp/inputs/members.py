"""A sparse matrix of weights in groups, by rows; and runs laid end to end, which it is made of."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.inputs.member_kernels import distinct

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where runs of these `lengths` start, and then where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def owners_of(starts: np.ndarray) -> np.ndarray:
    """The run that each entry belongs to."""
    return np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])


def take_runs(starts: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the chosen runs would start, and their entries' index."""
    lengths = starts[1:][which] - starts[which]
    taken = starts_of(lengths)
    return taken, np.arange(taken[-1]) + (starts[which] - taken[:-1]).repeat(lengths)


def renumber(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct integer `keys` in rising order, and each key's int32 rank among them.

    This is ``np.unique(keys, return_inverse=True)``, several times as fast.
    """
    if keys.dtype is not _INT64 or not keys.flags.carray:
        keys = np.array(keys, np.int64)
    codes = np.empty(len(keys), _INT32)
    unique = encode_integers(keys, codes)
    if len(unique) or not len(keys):
        return unique, codes
    order, ordered = sort_keys(keys, max(int(keys.max()), -int(keys.min())))
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    codes[order] = is_first.cumsum() - 1
    return ordered[is_first], codes


@kernel
def encode_integers(keys: Array, codes: Array) -> Array:
    """Write each int64 key's rank into `codes`, and return the distinct keys in order.

    It uses a direct-address table. Keys that are spread too thinly for one return nothing.
    """
    low, high = 2**62, -(2**62)
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    if not 0 <= high - low <= 4 * len(keys) + 1024:  # A difference that overflows is negative.
        return np.empty(0, np.int64)
    rank = np.zeros(high - low + 1, np.int32)
    for i in range(len(keys)):
        rank[keys[i] - low] = 1
    unique, count = np.empty(min(len(rank), len(keys)), np.int64), 0
    for offset in range(len(rank)):
        if rank[offset]:
            unique[count], rank[offset] = low + offset, count
            count += 1
    for i in range(len(keys)):
        codes[i] = rank[keys[i] - low]
    return unique[:count]


def sort_keys(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of int64 `keys` that lie within ±`bound`, and the keys in that order."""
    shift = len(keys).bit_length()
    if (bound + 1) << shift >= 2**63:
        order = np.argsort(keys)
        return order, keys[order]
    # Each key is packed with its position, since a sort is several times as fast as an argsort.
    packed = keys << shift
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & ((1 << shift) - 1), packed >> shift


class Members(NamedTuple):
    """Row r has ``weight[first[r]:first[r + 1]]`` in those places of `group`, which rise."""

    first: np.ndarray  # int64
    group: np.ndarray  # int32
    weight: np.ndarray  # float64, never 0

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
        row, group = np.nonzero(matrix)
        first = np.searchsorted(row, np.arange(len(matrix) + 1))
        return cls(first, group.astype(np.int32), matrix[row, group])

    def distinct(self) -> tuple["Members", np.ndarray]:
        """The distinct rows, in an order that owes nothing to this one; and each row's code."""
        chosen, hashes, kinds = distinct(*self[:2], self.weight.view(np.uint64))
        order, ranks = hashes.argsort(), np.empty(len(chosen), np.int32)
        ranks[order] = np.arange(len(order))
        return self.take(chosen[order]), ranks[kinds]


def scatter(x: np.ndarray) -> np.ndarray:
    """The finaliser of MurmurHash3."""
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ (x >> np.uint64(33))) * np.uint64(factor)
    return x ^ (x >> np.uint64(33))


@lru_cache(maxsize=8)
def identity(groups: int) -> Members:
    """The rows of plain labels: row g is group g, and a last one is no group. Never write to it."""
    first = np.minimum(np.arange(groups + 2), groups)
    return Members(first, np.arange(groups, dtype=np.int32), np.ones(groups))
