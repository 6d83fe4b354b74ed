"""A sparse matrix of weights in groups, by rows; and runs laid end to end, which it is made of."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairlp.inputs.member_kernels import distinct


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


def renumber(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `keys`, which lie from 0 up to `bound`, in order; and each key's rank."""
    if bound > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    found = np.zeros(bound, bool)
    found[keys] = True
    return np.flatnonzero(found), (np.cumsum(found, dtype=np.int32) - 1)[keys]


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
