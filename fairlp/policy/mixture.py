"""A ranking policy as a weighted choice among a few rankings."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Lists, as_count, take_runs
from fairlp.policy.mixture_kernels import draw, exposure, furthest_behind, propensity, rotate
from fairlp.problem import Problem

# The most entries in any one array that a result builds on demand: 4 GB of float64.
MAX_ENTRIES = 500_000_000

_NO_KEYS = np.empty(0, np.int64)


class Policy(Protocol):
    """A distribution over the rankings of one list; what a `Solution` needs of it."""

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        """Each candidate's expected part of the slots' `weights`."""

    def matrix(self) -> np.ndarray:
        """P, of shape (n, k)."""

    def draw(self, size: int, seed: int) -> np.ndarray:
        """`size` independent rankings, as (size, k) int64 item positions in slot order."""

    def sequence(self, size: int, lists: Lists) -> np.ndarray:
        """`size` rankings, of which every prefix tracks the exposure."""

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights and rankings that rebuild P."""


class Mixture(NamedTuple):
    """For each of some lists: draw one of its rankings by weight, then shuffle within each block.

    A block is a set of interchangeable items; an item off the ranking may stand in for one on it.
    `matrix` and `decompose` are for a mixture of one list.
    """

    starts: np.ndarray  # int64 (lists + 1,): where each list's items begin
    first: np.ndarray  # int64 (lists + 1,): where each list's rankings begin
    weights: np.ndarray  # float64 (rankings,): each list's sum to 1
    rankings: np.ndarray  # int32 (rankings, k): positions within the list; -1 in an empty slot
    blocks: np.ndarray  # int32 (items,): 0 for an item alone, else a number up to the list's length

    def exposure(self, weights: np.ndarray, lists: Lists | None = None) -> np.ndarray:
        """Each item's expected part of the slots' `weights`; a cascade needs the `lists` too."""
        passes = weights[:0] if lists is None else lists.slots.passes(lists.scores)
        return exposure(*self, weights, passes)

    def sequence(self, size: int, lists: Lists) -> np.ndarray:
        """`size` rankings of each list in turn, each the furthest behind: (lists·size, k)."""
        turns = furthest_behind(self.first, self.weights, size)
        return take_turns(self.rankings[turns], self.blocks, lists)

    def draw(self, size: int, seed: int, keys: np.ndarray = _NO_KEYS) -> np.ndarray:
        """`size` rankings of each list in turn, decided by `seed` and its int64 key or position."""
        return draw(*self, size, seed, keys)

    def propensity(self, drawn: np.ndarray) -> np.ndarray:
        """For one ranking a list, the probability of each of its items in its slot: (lists, k)."""
        return propensity(*self, drawn)

    def matrix(self) -> np.ndarray:
        n, k = len(self.blocks), self.rankings.shape[1]
        require_entries(n * k, "the matrix", "exposure or sample()")
        matrix = np.zeros((n, k))
        chances = self.weights[:, None] * (self.rankings >= 0)
        np.add.at(matrix, (self.rankings, np.arange(k)), chances)
        for members in self._members():
            matrix[members] = matrix[members].mean(axis=0)
        return matrix

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        # Turning a block of b items through its b rotations shares its slots as a shuffle does.
        # One dial from 0 to 1 turns every block, so the count adds over blocks, not multiplies.
        blocks = self._members()
        sizes = {1, *map(len, blocks)}
        stops = np.unique(np.concatenate([np.arange(size + 1) / size for size in sizes]))
        count, k = (len(stops) - 1) * len(self.weights), self.rankings.shape[1]
        require_entries(count * k, "the decomposition", "sample()")
        dial = (stops[:-1] + stops[1:])[:, None] / 2
        rankings = np.tile(self.rankings.astype(np.int64), (len(dial), 1, 1))
        for members in blocks:
            shown = (self.blocks[self.rankings] == self.blocks[members[0]]) & (self.rankings >= 0)
            turned = np.searchsorted(members, self.rankings[shown]) + dial * len(members)
            rankings[:, shown] = members[turned.astype(np.int64) % len(members)]
        rankings, same = np.unique(rankings.reshape(-1, k), axis=0, return_inverse=True)
        weights = np.bincount(same.ravel(), np.outer(np.diff(stops), self.weights).ravel())
        heaviest = np.argsort(-weights, kind="stable")
        return weights[heaviest], rankings[heaviest]

    def _members(self) -> list[np.ndarray]:
        """The items of each block that some ranking shows."""
        shown = self.blocks[self.rankings[self.rankings >= 0]]
        items = np.flatnonzero((self.blocks > 0) & np.isin(self.blocks, shown))
        items = items[np.argsort(self.blocks[items], kind="stable")]
        return (
            np.split(items, np.flatnonzero(np.diff(self.blocks[items])) + 1) if len(items) else []
        )

    def take(self, which: np.ndarray) -> "Mixture":
        """The policies of some of the lists."""
        starts, items = take_runs(self.starts, which)
        first, rankings = take_runs(self.first, which)
        return Mixture(
            starts, first, self.weights[rankings], self.rankings[rankings], self.blocks[items]
        )


def share_ties(problem: Problem, policy: Mixture) -> Mixture:
    """Under rules, a block holds only items of one rule code. Let the other equals share too."""
    if problem.rules is None:
        return policy
    return Mixture(*problem.rules.share_ties(problem.lists, problem.item_classes().codes, policy))


def take_turns(rankings: np.ndarray, blocks: np.ndarray, lists: Lists) -> np.ndarray:
    """`rankings`, (lists, size, k), as (lists·size, k) with each block's members taking turns."""
    drawn, slots = rankings.astype(np.int64), lists.slots
    if blocks.any():
        w = slots.exposure_weights
        order = np.argsort(-w, kind="stable")
        rotate(lists.starts, blocks, drawn, w, order, slots.passes(lists.scores))
    return drawn.reshape(-1, drawn.shape[-1])


def join(parts: Sequence[Mixture]) -> Mixture:
    """The lists of several mixtures, end to end."""
    if len(parts) == 1:
        return parts[0]
    starts, first, *arrays = zip(*parts, strict=True)
    offsets = [np.cumsum(np.concatenate([[0], *map(np.diff, runs)])) for runs in (starts, first)]
    return Mixture(*offsets, *map(np.concatenate, arrays))


def require_entries(count: int, what: str, instead: str) -> None:
    """Refuse to build an array that would exhaust memory."""
    if count > MAX_ENTRIES:
        raise InputError(
            f"{what} would have {count:,} entries, and the limit is {MAX_ENTRIES:,}. Use {instead}."
        )


def as_size(size: int | None, entries: int) -> int:
    """How many draws of `entries` entries each a `sample` makes; None is one."""
    count = 1 if size is None else as_count(size, "size", 0)
    require_entries(count * entries, "the sample", "a smaller size")
    return count
