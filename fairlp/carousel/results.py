"""The results of `ears`, for one user and for a batch."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from fairlp.carousel.cascade import distributions, normalised
from fairlp.carousel.policy import TopPolicy
from fairlp.errors import InputError
from fairlp.locks import cached_property
from fairlp.policy import GroupReport, Result, Table, by_group, given_up, read_only, require_entries
from fairlp.threads import even_chunks, in_threads, using


class _EarsResult(Result):
    """The measures that both results share: numbers for one user, and (N,) arrays for a batch."""

    def __init__(
        self, policy: TopPolicy, max_loss: float | None, threads: int | None = None
    ) -> None:
        self.policy = policy
        self.method = "optimal" if policy.heads is None else "shuffle"
        self._max_loss = max_loss  # None where the head was fixed
        self._threads = threads

    @cached_property
    def status(self) -> Any:
        """Always ``"optimal"``, as sorting keeps any budget. See `gap` for a shuffle."""
        return self._shaped(np.full(len(self.policy.order), "optimal"))

    @cached_property
    def utility(self) -> Any:
        """The same as `expected_clicks`."""
        return self.expected_clicks

    @cached_property
    def greedy_utility(self) -> Any:
        """The same as `greedy_clicks`."""
        return self.greedy_clicks

    @cached_property
    def gap(self) -> Any:
        """`disparity`, less the least possible within the budget or a fixed head's own loss."""
        if self.method == "optimal":
            return self._shaped(np.zeros(len(self._loss)))
        budget = self._loss if self._max_loss is None else np.full(len(self._loss), self._max_loss)
        least = self.policy.aiming_at(self.policy.optimal(budget)).disparity()
        return self._shaped(np.maximum(self.policy.disparity() - least, 0.0))

    @cached_property
    def violation(self) -> Any:
        """How far the part of the clicks given up passes `max_loss`; 0 for a fixed head."""
        budget = 1.0 if self._max_loss is None else self._max_loss
        return self._shaped(np.maximum(self._loss - budget, 0.0))

    @cached_property
    def ratio(self) -> Any:
        """The least exposure over the greatest, among the top k items of any relevance; or NaN."""
        exposure = np.where(self.policy.ranked > 0, self.policy.by_rank, np.nan)
        return self._shaped(np.fmin.reduce(exposure, axis=1) / np.fmax.reduce(exposure, axis=1))

    @cached_property
    def by_group(self) -> Table:
        """The exposure of each item that is shown, summed over users: each item is a group."""
        greedy, policy = (each.exposure().sum(axis=0) for each in (self._greedy, self.policy))
        items = np.flatnonzero(greedy + policy)
        columns = {"greedy": greedy[items], "policy": policy[items]}
        return by_group([GroupReport("EARS", items.tolist(), columns, -policy[items])])

    @cached_property
    def expected_clicks(self) -> Any:
        """``Σ r·e``, the chance of a click."""
        return self._shaped(self.policy.clicks())

    @cached_property
    def greedy_clicks(self) -> Any:
        """The chance of a click when items are sorted by relevance."""
        return self._shaped(self._greedy.clicks())

    @cached_property
    def disparity(self) -> Any:
        """The Hellinger distance between relevance and clicks, over the k most relevant items."""
        return self._shaped(self.policy.disparity())

    @cached_property
    def greedy_disparity(self) -> Any:
        """The disparity when items are sorted by relevance, with ties shared."""
        return self._shaped(self._greedy.disparity())

    @cached_property
    def shuffled(self) -> Any:
        """K′, the length of the shuffled head; None for ``method="optimal"``."""
        return None if self.policy.heads is None else self._shaped(self.policy.heads.copy())

    @cached_property
    def exposure(self) -> np.ndarray:
        """The chance that each item is examined, in input order: (n,), or (N, n) for a batch."""
        return self._shaped(self.policy.exposure())

    @cached_property
    def _greedy(self) -> TopPolicy:
        return self.policy.greedy()

    @cached_property
    def _loss(self) -> np.ndarray:
        r = normalised(self.policy.ranked)  # or tiny relevance would underflow
        clicks, greedy = (np.vecdot(r, each.by_rank) for each in (self.policy, self._greedy))
        return np.maximum(greedy - clicks, 0.0) / np.where(greedy > 0, greedy, 1.0)

    def _shaped(self, by_user: np.ndarray) -> Any:
        return read_only(by_user)

    def _summary(self, title: str) -> list[str]:
        clicks, greedy = np.mean(self.expected_clicks), np.mean(self.greedy_clicks)
        k, n = self.policy.filled.max(), self.policy.blocks.shape[1]
        return [
            f"{title}, {k} of {n:,} candidates, patience {self.policy.patience:g}",
            given_up(clicks, greedy, "clicks"),
            f"disparity {np.mean(self.greedy_disparity):.4f} -> {np.mean(self.disparity):.4f}",
        ]


class EarsSolution(_EarsResult):
    """One user's ranking policy under the cascade model.

    It has all that a `Result` has, where utility is clicks and `gap` is in disparity. Both are
    those of the *expected* exposure, not of any one sampled ranking.

    Attributes
    ----------
    method : {"shuffle", "optimal"}
    expected_clicks, greedy_clicks, disparity, greedy_disparity : float
    shuffled : int or None
    exposure : ndarray of shape (n,)
    """

    @cached_property
    def matrix(self) -> np.ndarray:
        """``P[i, j]``, the probability of item i in slot j: shape (n, k). Built on demand."""
        return read_only(self.policy.matrix()[:, : self._entries()])

    @cached_property
    def by_item(self) -> Table:
        """The k most relevant items' shares of relevance, and of clicks: greedy's and ours."""
        ranked = self.policy.ranked[0]
        columns = {
            "item": self.policy.order[0],
            "relevance": ranked,
            "fair share": normalised(ranked),
            "greedy": distributions(ranked, self._greedy.by_rank[0])[1],
            "policy": distributions(ranked, self.policy.by_rank[0])[1],
        }
        return Table({name: column[: self._entries()] for name, column in columns.items()})

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `exposure`, heaviest first.

        There are at most k, unless items tie. For a shuffle they stand in for all K′! orders,
        and so do not rebuild `matrix`.
        """
        weights, rankings = self.policy.mixture().decompose()
        return weights, rankings[:, : self._entries()]

    def _entries(self) -> int:
        return int(self.policy.filled[0])

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        drawn = self.policy.sequence(size) if seed is None else self.policy.draw(size, seed)
        return drawn[:, : self._entries()]

    def _shaped(self, by_user: np.ndarray) -> Any:
        return by_user.item() if by_user.ndim == 1 else read_only(by_user[0])

    def __repr__(self) -> str:
        how = "optimal" if self.shuffled is None else f"top {self.shuffled} shuffled"
        rows = repr(self.by_item).splitlines()
        if len(rows) > 22:
            rows[21:] = [f"and {len(rows) - 21:,} more in .by_item"]
        return "\n".join([*self._summary(f"EarsSolution: {how}"), "", "share of clicks", *rows])


class EarsBatch(_EarsResult):
    """The policies of N users. ``batch[i]`` is an `EarsSolution`, and a slice is a batch.

    Attributes
    ----------
    method : {"shuffle", "optimal"}
    expected_clicks, greedy_clicks, disparity, greedy_disparity : ndarray of shape (N,)
    shuffled : ndarray of shape (N,), or None
    exposure : ndarray of shape (N, n)
    """

    @cached_property
    def matrix(self) -> np.ndarray:
        """Each user's probability of each item in each slot: shape (N, n, k). Built on demand."""
        entries = self.policy.blocks.size * self.policy.order.shape[1]
        require_entries(entries, "the matrix", "batch[i].matrix")
        return read_only(np.stack([user.policy.matrix() for user in self]))

    def decompose(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each user's weights and rankings, as from `EarsSolution.decompose`."""
        return [user.decompose() for user in self]

    def _entries(self) -> int:
        return self.policy.order.size

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        k, n = self.policy.order.shape[1], self.policy.blocks.shape[1]
        drawn = np.empty((len(self), size, k), np.int64)
        entries = k * max(size, 1 if self.method == "shuffle" else k)
        runs = even_chunks(len(self), entries + (n + k * k if seed is None else 0))
        seeds = np.random.default_rng(seed).integers(2**63, size=len(runs)).tolist()

        def draw(at: int) -> None:
            policy, part = self.policy.take(runs[at]), drawn[runs[at]]
            rows = policy.sequence(size) if seed is None else policy.draw(size, seeds[at])
            part[:] = rows.reshape(part.shape)

        with using(self._threads):
            in_threads(draw, range(len(runs)))
        return drawn

    def __len__(self) -> int:
        return len(self.policy.order)

    def __iter__(self) -> Iterator[EarsSolution]:
        return (self[user] for user in range(len(self)))

    @overload
    def __getitem__(self, which: int) -> EarsSolution: ...
    @overload
    def __getitem__(self, which: slice) -> "EarsBatch": ...
    def __getitem__(self, which: int | slice) -> "EarsSolution | EarsBatch":
        try:
            users = range(len(self))[which]
        except IndexError:
            raise IndexError(f"there is no user {which} in a batch of {len(self):,}") from None
        except (TypeError, ValueError):
            raise InputError(f"index a batch by an integer or a slice, not {which!r}") from None
        if isinstance(users, int):
            return EarsSolution(self.policy.take(slice(users, users + 1)), self._max_loss)
        if not users or users.step != 1:
            raise InputError(f"a slice of a batch must be a run of one user or more, not {which}")
        policy = self.policy.take(slice(users.start, users.stop))
        return EarsBatch(policy, self._max_loss, self._threads)

    def __repr__(self) -> str:
        how = "optimal" if self.shuffled is None else f"top {self.shuffled.mean():.1f} shuffled"
        return "\n".join(self._summary(f"EarsBatch: means of {len(self):,} users, {how}"))
