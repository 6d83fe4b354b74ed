"""Policies that reorder each user's k most relevant items, valued under the cascade model."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fairlp._jit import Array, kernel, unsigned
from fairlp.carousel.cascade import (
    as_mixture,
    cascade_lists,
    distributions,
    hellinger,
    mixed_exposure,
    normalised,
    ordered_exposure,
)
from fairlp.carousel.optimal import decompose
from fairlp.carousel.shuffle import shuffle_heads, shuffled_exposure
from fairlp.inputs import Layout, as_seed
from fairlp.locks import cached_property
from fairlp.model.evaluate import relative_loss
from fairlp.policy import Mixture
from fairlp.ranking import find_ties, top_k_has_tie


@dataclass
class EarsPolicy:
    """For each user: give ranks to the top k items, ties by lot, then put the ranks in order.

    The order is a mixture that gives the exposure `target`, or else a shuffle of the first `heads`
    ranks. The two draws are apart because a tie may straddle the end of the head.
    """

    patience: float
    order: Array  # int32 (users, k): the most relevant items, first to last
    ranked: Array  # float64 (users, k): their relevance, or 0 in an empty rank
    filled: Array  # int64 (users,): the ranks that hold a candidate; the rest stay last, empty
    blocks: Array  # int32 (users, n): as in a `Mixture`, the items that are equal to others
    heads: Array  # int64 (users,): unused if there is a target
    target: Array | None  # float64 (users, k): exposure by rank
    ids: Array | None  # (users, n): what rankings call each item, or -1; None for its position
    columns: int  # of the sparse scores that the `ids` are columns of, or else 0
    irregular: bool = False  # whether any user may have a block or an empty rank

    def take(self, users: slice | list[int]) -> EarsPolicy:
        """The policies of some of the users; for a slice, as views of these."""
        values: list[Any] = [getattr(self, field.name) for field in fields(self)]
        return EarsPolicy(*(value[users] if hasattr(value, "shape") else value for value in values))

    @cached_property
    def greedy(self) -> EarsPolicy:
        """The policy that sorts the same items by relevance."""
        return replace(self, target=ordered_exposure(self.ranked, self.patience))

    @cached_property
    def by_rank(self) -> Array:
        """The expected exposure of each of the top k items, given that it is shown."""
        return _share_ties(self._drawn.copy(), np.take_along_axis(self.blocks, self.order, 1))

    def exposure(self) -> Array:
        """Each item's expected exposure: (users, n)."""
        return _share_ties(self.by_item(self._drawn, self.order), self.blocks)

    def clicks(self) -> Array:
        """Each user's chance of a click."""
        return np.vecdot(self.ranked, self.by_rank)

    def loss(self) -> Array:
        """The part of the greedy policy's clicks that each user gives up."""
        r = normalised(self.ranked)  # Tiny relevance times exposure would underflow.
        greedy = np.vecdot(r, self.greedy.by_rank)
        return relative_loss(greedy - np.vecdot(r, self.by_rank), greedy)

    @cached_property
    def disparity(self) -> Array:
        """The Hellinger distance between each user's relevance and clicks."""
        return hellinger(*distributions(self.ranked, self.by_rank))

    def exposure_under(self, relevance: Array) -> Array:
        """The exposure of each rank, were this (users, k) the ranks' true relevance."""
        if self.target is None:
            return shuffled_exposure(relevance, self.heads, self.patience)
        return mixed_exposure(relevance, *self._decomposition, self.patience)

    def by_item(self, by_rank: Array, items: Array, others: Array | float = 0.0) -> Array:
        """The values of the ranks, laid out by the `items` that hold them: (users, n)."""
        values = np.full(self.blocks.shape, others)
        np.put_along_axis(values, items, by_rank, 1)
        return values

    def named(self, items: Array, users: Array | int = 0) -> Array:
        """What the caller calls the `items` of these `users`. An empty slot stays -1."""
        return items if self.ids is None else np.where(items < 0, items, self.ids[users, items])

    def laid_out(self, values: Array, sparse: bool = False) -> Array:
        """`values` of shape (users, n, ...), with the columns that the caller's scores had."""
        if self.ids is None or not self.columns:
            return values
        user, _ = stored = np.nonzero(self.ids >= 0)
        kept = user * self.columns + self.ids[stored]
        return Layout((len(values), self.columns), kept, sparse=sparse).by_item(values[stored])

    @cached_property
    def items(self) -> Mixture:
        """Which item holds each rank, or -1."""
        return _one_ranking(self._candidates, self.blocks)

    @cached_property
    def ranks(self) -> Mixture:
        """Which rank fills each slot."""
        if self.target is None:
            in_order = np.indices(self.order.shape)[1]
            return _one_ranking(in_order, (in_order < self.heads[:, None]).astype(np.int32))
        return as_mixture(*self._decomposition, np.zeros_like(self.order))

    def matrix(self) -> Array:
        """One user's chance of each item in each slot: (n, k)."""
        return self.laid_out(self.items.matrix()[None])[0] @ self.ranks.matrix()

    def mixture(self) -> Mixture:
        """At most k rankings a user, and their ties, that rebuild `exposure`."""
        weights, ranks = self._decomposition
        rankings = np.take_along_axis(self._candidates[:, None], ranks, 2)
        return as_mixture(weights, rankings, self.blocks)

    def rankings(self, size: int, seed: int | None, stream: int = 0) -> Array:
        """`size` rankings of each user in turn: drawn from a `seed`, or else in sequence."""
        if seed is None:
            # An item outside the top k is shown only if it ties with the last.
            relevance = self.by_item(self.ranked, self.order, self.ranked[:, -1:])
            mixture = self.mixture()
            return mixture.sequence(size, cascade_lists(mixture, relevance, self.patience))
        rng = np.random.default_rng([seed, stream])
        if self.irregular:
            items = self.items.draw(size, as_seed(rng))
        else:
            items = self.order.repeat(size, axis=0).astype(np.int64)
        if self.target is not None:
            return np.take_along_axis(items, self.ranks.draw(size, as_seed(rng)), 1)
        # This is the same as drawing from `ranks`, and several times faster.
        heads = self.heads.repeat(size)
        shuffle_heads(items, heads, rng.random(heads.sum() - len(heads)))
        return items

    @cached_property
    def _candidates(self) -> Array:
        """`order`, with -1 in the empty ranks."""
        return np.where(np.arange(self.order.shape[1]) < self.filled[:, None], self.order, -1)

    @cached_property
    def _drawn(self) -> Array:
        """The exposure of each rank, once ties have been drawn by lot. An empty rank has none."""
        exposure = self.exposure_under(self.ranked) if self.target is None else self.target
        return exposure * (self._candidates >= 0)

    @cached_property
    def _decomposition(self) -> tuple[Array, Array]:
        return decompose(self.ranked, self._drawn, self.patience)


def _one_ranking(rankings: Array, blocks: Array) -> Mixture:
    return as_mixture(np.ones((len(blocks), 1)), rankings[:, None], blocks)


@kernel
def select_top(relevance: Array, order: Array, ranked: Array, filled: Array, blocks: Array) -> bool:
    """Fill in these fields of an `EarsPolicy`, and return whether it is `irregular`.

    `blocks` must hold zeros.
    """
    n, k, irregular = relevance.shape[1], order.shape[1], False
    spare_keys, spare_indices = np.empty(n + 1), np.empty(n + 1, np.int64)
    # One more than the slots shows whether a tie goes on past them.
    best = np.empty(min(k + 1, n), np.int64)
    for user in range(len(relevance)):  # Naming a row would cost it two reference counts.
        tied, candidates = top_k_has_tie(relevance[user], best, spare_keys, spare_indices), 0
        for j in range(k):
            r = relevance[user, unsigned(best[j])]
            order[user, j], ranked[user, j] = best[j], max(r, 0.0)
            candidates += r >= 0
        filled[user] = candidates
        if tied:
            shown = order[user, :candidates]
            find_ties(relevance[user], shown[:0], shown[:0], shown, blocks[user])
        irregular |= tied or candidates < k
    return irregular


def _share_ties(exposure: Array, blocks: Array) -> Array:
    """`exposure`, changed so that the members of each of a row's `blocks` have their mean."""
    tied = user, _ = np.nonzero(blocks)
    _, block = np.unique(user + blocks[tied] * np.int64(len(blocks)), return_inverse=True)
    exposure[tied] = (np.bincount(block, exposure[tied]) / np.bincount(block))[block]
    return exposure
