"""The results of `ears`, for one user and for a batch."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fairlp.carousel.cascade import distributions, hellinger, normalised
from fairlp.carousel.policy import TopPolicy
from fairlp.errors import InputError
from fairlp.model.inputs import Rng, as_generator, as_seed
from fairlp.results.mixture import as_size, require_entries
from fairlp.results.solution import given_up, read_only
from fairlp.results.table import Table
from fairlp.threads import even_chunks, in_threads


class _Result:
    """The measures that both results share: numbers for one user, and (N,) arrays for a batch."""

    def __init__(self, policy: TopPolicy, method: str) -> None:
        self.policy = policy
        self.method = method

    @cached_property
    def expected_clicks(self) -> Any:
        """``Σ r·e``, the chance of a click."""
        return self._shaped(_clicks(self.policy))

    @cached_property
    def greedy_clicks(self) -> Any:
        """The chance of a click when items are sorted by relevance."""
        return self._shaped(_clicks(self._greedy))

    @cached_property
    def disparity(self) -> Any:
        """The Hellinger distance between relevance and clicks, over the k most relevant items."""
        return self._shaped(_disparity(self.policy))

    @cached_property
    def greedy_disparity(self) -> Any:
        """The disparity when items are sorted by relevance, with ties shared."""
        return self._shaped(_disparity(self._greedy))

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

    def _shaped(self, by_user: np.ndarray) -> Any:
        return read_only(by_user)

    def _summary(self, title: str) -> list[str]:
        clicks, greedy = np.mean(self.expected_clicks), np.mean(self.greedy_clicks)
        k, n = self.policy.order.shape[1], self.policy.blocks.shape[1]
        return [
            f"{title}, {k} of {n:,} candidates, patience {self.policy.patience:g}",
            given_up(clicks, greedy, "clicks"),
            f"disparity {np.mean(self.greedy_disparity):.4f} -> {np.mean(self.disparity):.4f}",
        ]


class EarsSolution(_Result):
    """One user's ranking policy under the cascade model.

    Its clicks and disparity are those of the *expected* exposure, not of any one sampled ranking.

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
        return read_only(self.policy.matrix())

    @cached_property
    def by_item(self) -> Table:
        """The k most relevant items' shares of relevance, and of clicks: greedy's and ours."""
        ranked = self.policy.ranked[0]
        return Table(
            {
                "item": self.policy.order[0],
                "relevance": ranked,
                "fair share": normalised(ranked),
                "greedy": distributions(ranked, self._greedy.by_rank[0])[1],
                "policy": distributions(ranked, self.policy.by_rank[0])[1],
            }
        )

    def sample(self, size: int | None = None, rng: Rng = None) -> np.ndarray:
        """Draw rankings, as item positions in slot order.

        Parameters
        ----------
        size
            How many to draw, for shape (size, k). None draws one, of shape (k,).
        rng
            A seed or a NumPy generator. Serving with one fixed seed would repeat one ranking,
            which is not fair: pass a generator, or leave this None.
        """
        drawn = self.policy.draw(as_size(size, self.policy.order.size), as_seed(rng))
        return drawn[0] if size is None else drawn

    def decompose(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights (t,) and rankings (t, k) that rebuild `exposure`, heaviest first.

        There are at most k, unless items tie. For a shuffle they stand in for all K′! orders,
        and so do not rebuild `matrix`.
        """
        return self.policy.decompose()

    def _shaped(self, by_user: np.ndarray) -> Any:
        return by_user.item() if by_user.ndim == 1 else read_only(by_user[0])

    def __repr__(self) -> str:
        how = "optimal" if self.shuffled is None else f"top {self.shuffled} shuffled"
        rows = repr(self.by_item).splitlines()
        if len(rows) > 22:
            rows[21:] = [f"and {len(rows) - 21:,} more in .by_item"]
        return "\n".join([*self._summary(f"EarsSolution: {how}"), "", "share of clicks", *rows])


class EarsBatch(_Result):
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
        return read_only(np.stack([user.matrix for user in self]))

    def sample(self, size: int | None = None, rng: Rng = None) -> np.ndarray:
        """Draw one ranking a user, of shape (N, k), or `size` of them, of shape (N, size, k)."""
        count, k = as_size(size, self.policy.order.size), self.policy.order.shape[1]
        drawn = np.empty((len(self), count, k), np.int64)
        runs = even_chunks(len(self), k * max(count, 1 if self.method == "shuffle" else k))
        seeds = as_generator(rng).integers(2**63, size=len(runs)).tolist()

        def draw(at: int) -> None:
            part = drawn[runs[at]]
            part[:] = self.policy.take(runs[at]).draw(count, seeds[at]).reshape(part.shape)

        in_threads(draw, range(len(runs)))
        return drawn[:, 0] if size is None else drawn

    def decompose(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each user's weights and rankings, as from `EarsSolution.decompose`."""
        return [user.decompose() for user in self]

    def __len__(self) -> int:
        return len(self.policy.order)

    def __iter__(self) -> Iterator[EarsSolution]:
        return (self[user] for user in range(len(self)))

    def __getitem__(self, which: int | slice) -> Any:
        try:
            users = range(len(self))[which]
        except IndexError:
            raise IndexError(f"there is no user {which} in a batch of {len(self):,}") from None
        except (TypeError, ValueError):
            raise InputError(f"index a batch by an integer or a slice, not {which!r}") from None
        if isinstance(users, int):
            return EarsSolution(self.policy.take(slice(users, users + 1)), self.method)
        if not users or users.step != 1:
            raise InputError(f"a slice of a batch must be a run of one user or more, not {which}")
        return EarsBatch(self.policy.take(slice(users.start, users.stop)), self.method)

    def __repr__(self) -> str:
        how = "optimal" if self.shuffled is None else f"top {self.shuffled.mean():.1f} shuffled"
        return "\n".join(self._summary(f"EarsBatch: means of {len(self):,} users, {how}"))


def _clicks(policy: TopPolicy) -> np.ndarray:
    return (policy.ranked * policy.by_rank).sum(axis=1)


def _disparity(policy: TopPolicy) -> np.ndarray:
    return hellinger(*distributions(policy.ranked, policy.by_rank))
