"""A ranking policy as a weighted choice among a few rankings, in which tied items are shuffled.

Most solvers return a `Mixture`. The other kinds of `Policy` have too many rankings to list, so they
keep a shorter description, and use this module's parts on the rankings that they read off it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple, Protocol

import numpy as np

from fairlp._jit import Array, kernel, segment, segment_range, step
from fairlp.hashing import splitmix64, uniform
from fairlp.inputs import Lists, owners_of, require_at_most, starts_of, take_runs
from fairlp.problem import Problem
from fairlp.ranking import mixture_exposure, take_turns

# The most entries in any one array that a result builds on demand: 4 GB of float64.
MAX_ENTRIES = 500_000_000

Terms = tuple[Array, Array]  # weights, of shape (t,), and their rankings, of shape (t, k)

_NO_KEYS = np.empty(0, np.int64)


class Policy(Protocol):
    """A distribution over the rankings of one list; what a `Solution` needs of it."""

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        """Each candidate's expected part of the slots' `weights`; a cascade needs the `lists`."""

    def matrix(self) -> Array:
        """P, of shape (n, k)."""

    def draw(self, size: int, seed: int) -> Array:
        """`size` independent rankings, as (size, k) int64 item positions in slot order."""

    def sequence(self, size: int, lists: Lists) -> Array:
        """`size` rankings, of which every prefix tracks the exposure."""

    def decompose(self) -> Terms:
        """Weights and rankings that rebuild P, heaviest first."""


class Mixture(NamedTuple):
    """For each of some lists: draw one of its rankings by weight, then shuffle within each block.

    A block is a set of interchangeable items; an item off the ranking may stand in for one on it.
    `matrix` and `decompose` are for a mixture of one list.
    """

    starts: Array  # int64 (lists + 1,): where each list's items begin
    first: Array  # int64 (lists + 1,): where each list's rankings begin
    weights: Array  # float64 (rankings,): each list's sum to 1
    rankings: Array  # int32 (rankings, k): positions within the list; -1 in an empty slot
    blocks: Array  # int32 (items,): 0 for an item alone, else a number up to the list's length

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        """Each item's expected part of the slots' `weights`; a cascade needs the `lists` too."""
        passes = weights[:0] if lists is None else lists.slots.passes(lists.scores)
        return mixture_exposure(*self, weights, passes)

    def draw(self, size: int, seed: int, keys: Array = _NO_KEYS) -> Array:
        """`size` rankings of each list in turn, decided by `seed` and its int64 key or position."""
        # One request pays for this call, and numba takes arrays sooner than a record of them.
        return _draw(*self, size, seed, keys)

    def sequence(self, size: int, lists: Lists) -> Array:
        """`size` rankings of each list in turn, each the furthest behind: (lists·size, k)."""
        drawn = self.rankings[furthest_behind_by_list(self.first, self.weights, size)].astype(
            np.int64
        )
        weights = lists.slots.exposure_weights[: drawn.shape[2]]
        passes = 1 - lists.slots.stop * lists.scores
        for at in np.unique(owners_of(self.starts)[self.blocks > 0]):
            items = segment(self.starts, at)
            _take_turns(drawn[at], self.blocks[items].tolist(), weights, passes[items])
        return drawn.reshape(-1, len(weights))

    def propensity(self, drawn: Array) -> Array:
        """For one ranking a list, each item's probability in its slot, where that has an item."""
        return np.minimum(_propensity(self, drawn), 1.0)

    def matrix(self) -> Array:
        return matrix_from(self.exposure, len(self.blocks), self.rankings.shape[1])

    def decompose(self) -> Terms:
        """Rankings without blocks that have the same matrix.

        The b rotations of a block of b items share its slots as a shuffle does. One phase, from 0
        to 1, rotates every block, so the counts of rankings add, and do not multiply.
        """
        blocks = np.append(self.blocks, 0)  # this puts an empty slot, -1, in no block
        members, counts = np.argsort(blocks, kind="stable"), np.bincount(blocks)
        is_tied = blocks[self.rankings] > 0
        tied, k = self.rankings[is_tied], self.rankings.shape[1]
        begin, sizes = starts_of(counts)[blocks[tied]], counts[blocks[tied]]
        stops = np.unique(np.concatenate([np.arange(size + 1) / size for size in {1, *sizes}]))
        phases = (stops[:-1] + stops[1:]) / 2
        require_entries(len(phases) * self.rankings.size, "the decomposition", "sample()")
        rotated = np.argsort(members)[tied] - begin + np.outer(phases, sizes).astype(np.int64)
        rankings = np.tile(self.rankings.astype(np.int64), (len(phases), 1, 1))
        rankings[:, is_tied] = members[begin + rotated % sizes]
        rankings, same = np.unique(rankings.reshape(-1, k), axis=0, return_inverse=True)
        weights = np.bincount(same.ravel(), np.outer(np.diff(stops), self.weights).ravel())
        return heaviest_first(weights, rankings)

    def take(self, which: Array) -> "Mixture":
        """The policies of some of the lists."""
        starts, items = take_runs(self.starts, which)
        first, rankings = take_runs(self.first, which)
        return Mixture(
            starts, first, self.weights[rankings], self.rankings[rankings], self.blocks[items]
        )

    def one(self, at: int, k: int) -> "Mixture":
        """The policy of one list, which has only `k` of the slots."""
        own = self.take(np.array([at]))
        return own._replace(rankings=own.rankings[:, :k].copy())


def join(parts: Sequence[Mixture]) -> Mixture:
    """The lists of several mixtures, end to end."""
    starts, first, *arrays = zip(*parts, strict=True)
    offsets = [starts_of(np.concatenate([*map(np.diff, runs)])) for runs in (starts, first)]
    return Mixture(*offsets, *map(np.concatenate, arrays))


def share_ties(problem: Problem, policy: Mixture) -> Mixture:
    """A solver's blocks ignore rules. Under those, a block's items take turns that obey them."""
    if problem.rules is None:
        return policy
    return Mixture(policy.starts, *take_turns(problem.lists, problem.rules.tables, *policy[1:]))


def matrix_from(exposure: Callable[[Array], Array], n: int, k: int) -> Array:
    """A policy's matrix. Column j is its `exposure` when only slot j has a weight, of 1."""
    require_entries(n * k, "the matrix", "exposure or sample()")
    matrix = np.empty((n, k))
    for slot in range(k):
        matrix[:, slot] = exposure(1.0 * (np.arange(k) == slot))
    return matrix


def heaviest_first(weights: Array, rankings: Array) -> Terms:
    """The terms that have any weight, in falling order of it."""
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return weights[order], rankings[order]


def require_entries(count: int, what: str, instead: str) -> None:
    """Refuse to build an array that would exhaust memory."""
    require_at_most(count, MAX_ENTRIES, what + " would have {:,} entries", f". Use {instead}.")


@kernel
def _propensity(mixture: Mixture, drawn: Array) -> Array:
    """The probability that slot j of list i holds the item ``drawn[i, j]``."""
    result = np.zeros(drawn.shape)
    for at in range(len(drawn)):
        block = mixture.blocks[segment(mixture.starts, at)]
        sizes = np.zeros(len(block) + 1)
        for b in block:
            sizes[b] += 1
        sizes[0] = 1  # an item that is in no block has its slot to itself
        for r in segment_range(mixture.first, at):
            for j, item in enumerate(mixture.rankings[r]):
                b = block[item]
                if item == drawn[at, j] or 0 < b == block[drawn[at, j]]:
                    result[at, j] += mixture.weights[r] / sizes[b]
    return result


@kernel
def _draw(
    starts: Array,
    first: Array,
    weights: Array,
    rankings: Array,
    blocks: Array,
    size: int,
    seed: int,
    keys: Array,
) -> Array:
    """Each list has a random stream of its own, named by its key or else by its position."""
    count, k = len(starts) - 1, rankings.shape[1]
    drawn = np.empty((count * size, k), np.int64)
    members, ends, taken = np.empty((3, len(blocks) + 2), np.int64)
    for at in range(count):
        block, is_sorted = blocks[segment(starts, at)], False
        state = random_stream(seed, keys[at] if len(keys) else at)
        for ranking in drawn[at * size : (at + 1) * size]:
            state = splitmix64(state)
            r, chance = first[at], uniform(state)
            while r + 1 < first[at + 1] and chance >= weights[r]:
                chance -= weights[r]
                r += 1
            for j in range(k):
                item = ranking[j] = rankings[r, j]
                if item >= 0 and block[item]:
                    if not is_sorted:
                        _sort_by_block(block, members, ends, taken)
                        is_sorted = True
                    # A step of Fisher and Yates's shuffle draws a member that is not yet taken.
                    b, state = block[item], splitmix64(state)
                    head = ends[b - 1] + taken[b]
                    pick = head + int(uniform(state) * (ends[b] - head))
                    members[head], members[pick] = members[pick], members[head]
                    ranking[j] = members[head]
                    taken[b] += 1
            if is_sorted:
                for shown in ranking:
                    taken[block[shown]] = 0
    return drawn


@step
def random_stream(seed: int, key: int) -> np.uint64:
    """The first state of the random numbers of the list that has this int64 `key`."""
    return splitmix64(np.uint64(seed)) ^ np.uint64(key & (2**63 - 1))


@step
def _sort_by_block(block: Array, members: Array, ends: Array, taken: Array) -> None:
    """A counting sort: block b is then ``members[ends[b - 1]:ends[b]]``, and none is `taken`."""
    for b in range(len(block) + 2):
        ends[b] = taken[b] = 0
    for b in block:
        ends[b + 1] += 1
    for b in range(len(block)):
        ends[b + 1] += ends[b]
    for item, b in enumerate(block):
        members[ends[b]] = item
        ends[b] += 1


def furthest_behind(weights: Array, size: int) -> Array:
    """`size` turns among one list's rankings, each to the one furthest behind its weight."""
    return furthest_behind_by_list(np.array([0, len(weights)]), weights, size)[0]


@kernel
def furthest_behind_by_list(first: Array, weights: Array, size: int) -> Array:
    """`furthest_behind` for each list, whose rankings begin at `first`."""
    turns, behind = np.empty((len(first) - 1, size), np.int64), np.zeros(len(weights))
    for at in range(len(turns)):
        for turn in range(size):
            best = first[at]
            for r in range(first[at], first[at + 1]):
                behind[r] += weights[r]
                if behind[r] > behind[best]:
                    best = r
            turns[at, turn] = best
            behind[best] -= 1.0
    return turns


def _take_turns(rankings: Array, block: list[int], weights: Array, passes: Array) -> None:
    """In each ranking in turn, give a block's best slots to its least exposed members so far."""
    heaps = defaultdict(list)  # each block's members, least exposed first
    for item, b in enumerate(block):
        heaps[b].append((0.0, item))
    order = np.argsort(-weights, kind="stable").tolist()
    for ranking in rankings:
        reach, shown = 1.0, []
        for j in order:
            if (item := ranking[j]) >= 0 and block[item]:
                had, item = heappop(heaps[block[item]])
                # The small addition makes the members take turns in a slot of no weight too.
                shown.append((had + reach * weights[j] + 1e-9, item))
                ranking[j] = item
            reach *= passes[item]
        for had, item in shown:
            heappush(heaps[block[item]], (had, item))
