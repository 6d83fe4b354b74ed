"""Policies that reorder each user's k most relevant items, valued under the cascade model."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss

from fairlp.carousel.cascade import (
    cascade_lists,
    distributions,
    hellinger,
    mixed_exposure,
    normalised,
)
from fairlp.carousel.cascade_kernels import share_ties, shuffle_heads, shuffled_exposure
from fairlp.carousel.ears_kernels import decompose, optimal
from fairlp.errors import SolverError
from fairlp.inputs import owners_of
from fairlp.locks import cached_property
from fairlp.policy import Mixture, require_entries

# A loss may pass max_loss by this much, so that rounding never rules out a free shuffle.
ROUNDING = 1e-12


@dataclass
class TopPolicy:
    """For each user: give ranks to the top k items, ties by lot, then put the ranks in order.

    The order is a shuffle of the first `heads` ranks, or else a mixture that yields `target`.
    The two draws are apart because a tie may straddle the end of the head.
    """

    order: np.ndarray  # int32 (users, k): the most relevant items, first to last
    ranked: np.ndarray  # float64 (users, k): their relevance
    filled: np.ndarray  # int64 (users,): the ranks that hold a candidate; the rest stay last, empty
    blocks: np.ndarray  # int32 (users, n): as in a `Mixture`, the items that are equal to others
    tied: np.ndarray  # bool (users,): whether a user has any such block, or an empty rank
    patience: float
    heads: np.ndarray | None = None  # int64 (users,)
    target: np.ndarray | None = None  # float64 (users, k): exposure by rank

    def take(self, users: slice) -> "TopPolicy":
        """The policies of some of the users."""
        heads, target = (None if a is None else a[users] for a in (self.heads, self.target))
        arrays = self.order, self.ranked, self.filled, self.blocks, self.tied
        order, ranked, filled, blocks, tied = (array[users] for array in arrays)
        return TopPolicy(order, ranked, filled, blocks, tied, self.patience, heads, target)

    def greedy(self) -> "TopPolicy":
        """The policy that sorts by relevance."""
        return self._with(np.ones(len(self.order), np.int64), None)

    @cached_property
    def by_rank(self) -> np.ndarray:
        """The expected exposure of each of the top k items, given that it is shown."""
        exposure = self.exposure_under(self.ranked) if self.target is None else self.target.copy()
        share_ties(self.ranked, self.filled, exposure)
        return exposure

    def clicks(self) -> np.ndarray:
        """Each user's chance of a click."""
        return (self.ranked * self.by_rank).sum(axis=1)

    def disparity(self) -> np.ndarray:
        """The Hellinger distance between each user's relevance and clicks."""
        return hellinger(*distributions(self.ranked, self.by_rank))

    def optimal(self, max_loss: np.ndarray) -> np.ndarray:
        """The `target` of least disparity within each user's budget, which this policy keeps."""
        r = normalised(self.ranked)
        exposure = optimal(self.ranked, self.patience, max_loss, ROUNDING)
        greedy = np.vecdot(r, self.greedy().by_rank)
        floor, rounding = (1 - max_loss) * greedy, ROUNDING * greedy
        if not (np.vecdot(r, exposure) >= floor - 2 * rounding).all():
            raise SolverError("the optimal policy missed its floor of clicks; use method='shuffle'")

        # The search stops at the floor itself. A shuffle of near ties can pass it by rounding.
        close = np.flatnonzero(np.vecdot(r, self.by_rank) < floor + rounding)
        if len(close):
            best, shuffle = (
                hellinger(*distributions(r[close], e[close])) for e in (exposure, self.by_rank)
            )
            exposure[close[shuffle < best]] = self.by_rank[close[shuffle < best]]
        return exposure

    def aiming_at(self, target: np.ndarray) -> "TopPolicy":
        """The policy over the same items that yields this exposure by rank."""
        return self._with(None, target)

    def _with(self, heads: np.ndarray | None, target: np.ndarray | None) -> "TopPolicy":
        arrays = self.order, self.ranked, self.filled, self.blocks, self.tied
        return TopPolicy(*arrays, self.patience, heads, target)

    def exposure_under(self, relevance: np.ndarray) -> np.ndarray:
        """The exposure of each rank, were this (users, k) the ranks' true relevance."""
        if self.heads is None:
            return mixed_exposure(relevance, *self.ranks[1:4], self.patience)
        rule = quadrature(relevance.shape[1])
        return shuffled_exposure(relevance, self.heads, self.patience, *rule)

    def exposure(self) -> np.ndarray:
        """Each item's expected exposure: (users, n)."""
        exposure, equal = self._by_item(self.by_rank)
        shared = exposure.sum(axis=1, where=equal) / np.maximum(equal.sum(axis=1), 1)
        np.copyto(exposure, shared[:, None], where=equal)
        return exposure

    @cached_property
    def items(self) -> Mixture:
        """Which item holds each rank, or -1."""
        held = np.arange(self.order.shape[1]) < self.filled[:, None]
        return _one_ranking(np.where(held, self.order, np.int32(-1)), self.blocks)

    @cached_property
    def ranks(self) -> Mixture:
        """Which rank fills each slot."""
        users, k = self.order.shape
        if self.heads is None:
            blocks = np.zeros(users * k, np.int32)
            return Mixture(np.arange(users + 1) * k, *self._peeled(), blocks)
        in_order = np.tile(np.arange(k, dtype=np.int32), (users, 1))
        return _one_ranking(in_order, (in_order < self.heads[:, None]).astype(np.int32))

    def draw(self, size: int, seed: int) -> np.ndarray:
        """`size` rankings of each user in turn: (users·size, k)."""
        if self.tied.any():
            items = self.items.draw(size, seed)
        else:
            items = (self.order if size == 1 else self.order.repeat(size, axis=0)).astype(np.int64)
        if self.heads is not None:  # the same as drawing from `ranks`, and several times faster
            heads = self.heads.repeat(size)
            uniforms = np.random.default_rng(seed).random(heads.sum() - len(heads))
            shuffle_heads(items, heads, uniforms)
            return items
        ranks = self.ranks.draw(size, seed ^ _OTHER_STREAM)
        ranks += np.arange(0, items.size, items.shape[1])[:, None]
        return items.take(ranks)

    def matrix(self) -> np.ndarray:
        """One user's chance of each item in each slot: (n, k)."""
        require_entries(self.blocks.size * self.order.size, "the matrix", "exposure or sample()")
        return self.items.matrix() @ self.ranks.matrix()

    def sequence(self, size: int) -> np.ndarray:
        """`size` rankings of each user in turn, which track `exposure`: (users·size, k)."""
        relevance, equal = self._by_item(self.ranked)
        np.copyto(relevance, self.ranked[:, -1:], where=equal)
        lists = cascade_lists(relevance, self.order.shape[1], self.patience)
        return self.mixture().sequence(size, lists)

    def mixture(self) -> Mixture:
        """At most k rankings a user, and their ties, that rebuild `exposure`."""
        first, weights, ranks = self._peeled()
        rankings = self.items.rankings[owners_of(first)[:, None], ranks]
        return self.items._replace(first=first, weights=weights, rankings=rankings)

    def _by_item(self, by_rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values by rank, laid out by item; and the items that tie for the last rank."""
        values = np.zeros(self.blocks.shape)
        np.put_along_axis(values, self.order, by_rank, axis=1)
        last = np.take_along_axis(self.blocks, self.order[:, -1:], axis=1)
        return values, (self.blocks == last) & (last > 0)

    def _peeled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        exposure = self.exposure_under(self.ranked) if self.target is None else self.target
        return decompose(self.ranked, self.filled, exposure, self.patience)


_OTHER_STREAM = 0x5DEECE66D5DEECE6


def _one_ranking(rankings: np.ndarray, blocks: np.ndarray) -> Mixture:
    first = np.arange(len(rankings) + 1)
    return Mixture(first * blocks.shape[1], first, np.ones(len(rankings)), rankings, blocks.ravel())


@cache
def quadrature(k: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1], exact for polynomials of degree below `k`."""
    nodes, weights = leggauss((k + 1) // 2)
    return (nodes + 1) / 2, weights / 2
