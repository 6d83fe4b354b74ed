"""The results of EARS, for one user and for a batch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, overload

import numpy as np

from fairlp.carousel.cascade import ByUser, distributions, only_user
from fairlp.carousel.optimal import least_disparity
from fairlp.carousel.policy import EarsPolicy
from fairlp.errors import InputError
from fairlp.inputs import renumber
from fairlp.locks import cached_property
from fairlp.policy import (
    GroupReport,
    Result,
    Table,
    by_group,
    given_up,
    losses_in_words,
    read_only,
    require_entries,
)
from fairlp.threads import even_chunks, in_threads, using


class EarsResult(Result):
    """The figures that both results share: numbers for one user, and (N,) arrays for a batch."""

    def __init__(
        self, policy: EarsPolicy, max_loss: float | None, threads: int | None = None
    ) -> None:
        """`max_loss` is None where the head was fixed."""
        self.policy, self._max_loss, self._threads = policy, max_loss, threads
        self.method = "shuffle" if policy.target is None else "optimal"

    @cached_property
    def status(self) -> ByUser:
        """Always ``"optimal"``, as sorting keeps any budget. See `gap` for a shuffle."""
        return self._shaped(np.full(self.policy.filled.shape, "optimal"))

    @cached_property
    def expected_clicks(self) -> ByUser:
        """``Σ r·e``, the chance of a click."""
        return self._shaped(self.policy.clicks())

    @cached_property
    def greedy_clicks(self) -> ByUser:
        """The chance of a click when items are sorted by relevance."""
        return self._shaped(self.policy.greedy.clicks())

    @cached_property
    def utility(self) -> ByUser:
        """The same as `expected_clicks`."""
        return self.expected_clicks

    @cached_property
    def greedy_utility(self) -> ByUser:
        """The same as `greedy_clicks`."""
        return self.greedy_clicks

    @cached_property
    def loss(self) -> ByUser:
        """The part of `greedy_clicks` that is given up, which is what `max_loss` bounds."""
        return self._shaped(self.policy.loss())

    @cached_property
    def disparity(self) -> ByUser:
        """The Hellinger distance between relevance and clicks, over the k most relevant items."""
        return self._shaped(self.policy.disparity)

    @cached_property
    def greedy_disparity(self) -> ByUser:
        """The disparity when items are sorted by relevance, with ties shared."""
        return self._shaped(self.policy.greedy.disparity)

    @cached_property
    def gap(self) -> ByUser:
        """`disparity`, less the least possible within the budget or a fixed head's own loss."""
        policy = self.policy
        best = replace(
            policy, target=least_disparity(policy.ranked, policy.patience, self._budget())
        )
        return self._shaped(np.maximum(policy.disparity - best.disparity, 0.0))

    @cached_property
    def violation(self) -> ByUser:
        """How far the part of the clicks given up passes `max_loss`; 0 for a fixed head."""
        return self._shaped(np.maximum(self.policy.loss() - self._budget(), 0.0))

    @cached_property
    def ratio(self) -> ByUser:
        """The least exposure over the greatest, among the top k items of any relevance; or NaN."""
        exposure = np.where(self.policy.ranked, self.policy.by_rank, np.nan)
        return self._shaped(np.fmin.reduce(exposure, axis=1) / np.fmax.reduce(exposure, axis=1))

    @cached_property
    def shuffled(self) -> ByUser:
        """K′, the length of the shuffled head; None for ``method="optimal"``."""
        return self._shaped(self.policy.heads) if self.method == "shuffle" else None

    @cached_property
    def exposure(self) -> np.ndarray:
        """The chance that each item is examined, in input order: (n,), or (N, n) for a batch."""
        return self._shaped(
            self.policy.laid_out(self.policy.exposure(), sparse=isinstance(self, EarsBatch))
        )

    @cached_property
    def by_group(self) -> Table:
        """The exposure of each item that is shown, summed over users: each item is a group."""
        exposures = self.policy.greedy.exposure(), self.policy.exposure()
        users, items = shown = np.nonzero(np.add(*exposures))
        items, group = renumber(self.policy.named(items, users))
        greedy, policy = (np.bincount(group, each[shown]) for each in exposures)
        columns = {"greedy": greedy, "policy": policy}
        return by_group([GroupReport("EARS", items.tolist(), columns, -policy)])

    def _budget(self) -> np.ndarray | float:
        return self.policy.loss() if self._max_loss is None else self._max_loss

    def _shaped(self, by_user: np.ndarray) -> ByUser:
        return read_only(by_user)

    def _summary(self) -> str:
        policy = self.policy
        clicks = given_up(policy.clicks().mean(), policy.greedy.clicks().mean(), "clicks")
        return (
            f"{policy.filled.max()} of {policy.blocks.shape[1]:,} candidates, "
            f"patience {policy.patience:g}\n{clicks}\n"
            f"disparity {policy.greedy.disparity.mean():.4f} -> {policy.disparity.mean():.4f}"
        )


class EarsSolution(EarsResult):
    """One user's ranking policy under the cascade model.

    It has all that a `Result` has, where utility is clicks and `gap` is in disparity. Both are
    those of the *expected* exposure, not of any one sampled ranking.

    Attributes
    ----------
    method : {"shuffle", "optimal"}
    expected_clicks, greedy_clicks, loss, disparity, greedy_disparity : float
    shuffled : int or None
    exposure : ndarray of shape (n,)
    """

    @cached_property
    def matrix(self) -> np.ndarray:
        """``P[i, j]``, the probability of item i in slot j: shape (n, k). Built on demand."""
        return read_only(self._filled(self.policy.matrix()))

    @cached_property
    def by_item(self) -> Table:
        """The k most relevant items' shares of relevance, and of clicks: greedy's and ours."""
        policy = self.policy
        fair, greedy = distributions(policy.ranked, policy.greedy.by_rank)
        columns = {
            "item": policy.named(policy.order),
            "relevance": policy.ranked,
            "fair share": fair,
            "greedy": greedy,
            "policy": distributions(policy.ranked, policy.by_rank)[1],
        }
        return Table({name: self._filled(column)[0] for name, column in columns.items()})

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `exposure`, heaviest first.

        There are at most k, unless items tie. For a shuffle they stand in for all K′! orders,
        and so do not rebuild `matrix`.
        """
        weights, rankings = self.policy.mixture().decompose()
        return weights, self.policy.named(self._filled(rankings))

    def _filled(self, by_slot: np.ndarray) -> np.ndarray:
        """The columns of the slots that hold a candidate."""
        return by_slot[:, : self._entries()]

    def _entries(self) -> int:
        return self.policy.filled.item()

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        return self.policy.named(self._filled(self.policy.rankings(size, seed)))

    def _shaped(self, by_user: np.ndarray) -> ByUser:
        return only_user(read_only(by_user))

    def __repr__(self) -> str:
        how = f"top {self.shuffled} shuffled" if self.shuffled else "optimal"
        rows = repr(self.by_item).splitlines()
        if len(rows) > 22:
            rows[21:] = [f"and {len(rows) - 21:,} more in .by_item"]
        return f"EarsSolution: {how}, {self._summary()}\n\nshare of clicks\n" + "\n".join(rows)


class EarsBatch(EarsResult):
    """The policies of N users. ``batch[i]`` is an `EarsSolution`, and a slice is a batch.

    Attributes
    ----------
    method : {"shuffle", "optimal"}
    expected_clicks, greedy_clicks, loss, disparity, greedy_disparity : ndarray of shape (N,)
    shuffled : ndarray of shape (N,), or None
    exposure : ndarray of shape (N, n)
    """

    @cached_property
    def matrix(self) -> np.ndarray:
        """Each user's probability of each item in each slot: shape (N, n, k). Built on demand."""
        entries = self._entries() * self.exposure.shape[1]
        require_entries(entries, "the matrix", "batch[i].matrix")
        return read_only(np.stack([user.policy.matrix() for user in self]))

    def decompose(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each user's weights and rankings, as from `EarsSolution.decompose`."""
        return [user.decompose() for user in self]

    def _entries(self) -> int:
        return self.policy.order.size

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        k = self.policy.order.shape[1]

        def draw(users: slice) -> np.ndarray:
            return self.policy.take(users).rankings(size, seed, users.start)

        # All but a shuffle's draw go through k rankings a user.
        rankings = size + (1 if self.method == "shuffle" and seed is not None else k)
        with using(self._threads):
            parts = in_threads(draw, even_chunks(len(self), k * rankings))
        drawn = np.concatenate(parts).reshape(len(self), size, k)
        return self.policy.named(drawn, np.arange(len(self))[:, None, None])

    def __len__(self) -> int:
        return len(self.policy.order)

    def __iter__(self) -> Iterator[EarsSolution]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, which: int) -> EarsSolution: ...
    @overload
    def __getitem__(self, which: slice) -> EarsBatch: ...
    def __getitem__(self, which: Any) -> EarsSolution | EarsBatch:
        try:
            users = range(len(self))[which]
        except IndexError:
            raise IndexError(f"there is no user {which} in a batch of {len(self):,}") from None
        except (TypeError, ValueError):
            raise InputError(f"index a batch by an integer or a slice, not {which!r}") from None
        if isinstance(users, int):
            return EarsSolution(self.policy.take([users]), self._max_loss)
        if not users or users.step != 1:
            raise InputError(f"a slice of a batch must be a run of one user or more, not {which}")
        return EarsBatch(self.policy.take(which), self._max_loss, self._threads)

    def __repr__(self) -> str:
        how = "optimal" if self.shuffled is None else f"top {self.shuffled.mean():.1f} shuffled"
        losses = losses_in_words(self.loss[self.policy.filled > 0])
        return f"EarsBatch: means of {len(self):,} users, {how}, {self._summary()}\n{losses}"
