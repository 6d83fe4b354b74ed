"""`ears` and its cvxpy reference, and their results for one user and for a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict, TypeGuard, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.cascade import (
    ByUser,
    as_patience,
    as_relevance,
    distributions,
    only_user,
)
from fairlp.carousel.optimal import cvxpy_exposure, least_disparity
from fairlp.carousel.policy import EarsPolicy, select_top
from fairlp.carousel.shuffle import longest_heads, quadrature
from fairlp.errors import InputError, SolverError
from fairlp.inputs import as_choice, as_count, as_number, require_at_most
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

# Work grows as k², and the quadrature of a longer head is not precise to `ROUNDING`.
MAX_SLOTS = 500
# Clarabel's exposure and clicks must be this near those of real rankings.
REFERENCE_TOLERANCE = 1e-6


class _EarsOptions(TypedDict, total=False):
    k: int
    max_loss: float
    patience: float
    method: str
    shuffled: int | None
    threads: int | None


@overload
def ears(relevance: Sequence[float], **options: Unpack[_EarsOptions]) -> EarsSolution: ...
@overload
def ears(relevance: Sequence[Sequence[float]], **options: Unpack[_EarsOptions]) -> EarsBatch: ...
@overload
def ears(relevance: ArrayLike, **options: Unpack[_EarsOptions]) -> EarsSolution | EarsBatch: ...
def ears(
    relevance: ArrayLike,
    *,
    k: int = 12,
    max_loss: float = 0.025,
    patience: float = 0.9,
    method: str = "shuffle",
    shuffled: int | None = None,
    threads: int | None = None,
) -> EarsSolution | EarsBatch:
    """Rank the `k` most relevant items so that their clicks follow their relevance.

    Under the `cascade` model, with relevance r and expected exposure e::

        minimise    Hellinger(r/Σr, r·e/Σ(r·e))
        subject to  Σ r·e ≥ (1 − max_loss)·(the clicks of sorting by r)

    From Jeunen and Goethals, "Top-K Contextual Bandits with Equity of Exposure", 2021.

    Parameters
    ----------
    relevance
        The chance of a click on each item once it is examined: (n,), or (N, n) for N users.
        Items of equal relevance get equal exposure, also where only some of them fit.
        An item that is masked, or scored -inf or the lowest float, is no candidate.
    k
        The number of slots, up to 500. With fewer candidates, all are ranked, and a batch pads
        its rankings with -1.
    max_loss
        The part of its expected clicks that each user's ranking may give up; the paper's ε.
    patience
        The chance of going on to each slot; the paper's γ.
    method
        ``"shuffle"`` is the paper's rule: shuffle the longest head that `max_loss` allows.
        ``"optimal"`` finds the least disparity of any policy over the same k items.
    shuffled
        Shuffle this many items for every user, whatever it costs: `max_loss` then has no effect.
    threads
        The most threads to solve and sample a batch on. The default is as for `solve_batch`.

    Returns
    -------
    EarsSolution or EarsBatch
        For one user, or for N.

    Raises
    ------
    InputError
        If relevance is not a probability, or an option is out of range.

    Examples
    --------
    >>> relevance = [0.30, 0.35, 0.05, 0.20, 0.25]
    >>> result = ears(relevance, k=4, max_loss=0.01)
    >>> result.shuffled, round(result.greedy_disparity, 4), round(result.disparity, 4)
    (2, 0.1736, 0.1554)
    >>> round(ears(relevance, k=4, max_loss=0.01, method="optimal").disparity, 4)
    0.1039
    >>> result.sample(rng=0).shape
    (4,)
    """
    # A large batch is neither copied nor checked yet: no result keeps it, and each thread checks
    # its part while that is in the cache.
    given = relevance if _is_plain_batch(relevance) else as_relevance(relevance)
    max_loss, patience = as_number(max_loss, "max_loss", 0, 1), as_patience(patience)
    is_optimal = as_choice(method, "method", ("shuffle", "optimal")) == "optimal"
    rows = np.atleast_2d(given)
    count, n = rows.shape
    k = _as_slots(k, shuffled, method, n)
    policy = EarsPolicy(
        patience,
        order=np.empty((count, k), np.int32),
        ranked=np.empty((count, k)),
        filled=np.empty(count, np.int64),
        blocks=np.zeros(rows.shape, np.int32),
        heads=np.empty(count, np.int64),
        target=np.empty((count, k)) if is_optimal else None,
    )

    def solve(users: slice) -> bool:
        part = policy.take(users)
        checked = _checked(rows[users], given)
        irregular = select_top(checked, part.order, part.ranked, part.filled, part.blocks)
        if part.target is not None:
            part.target[:] = least_disparity(part.ranked, patience, max_loss)
        elif shuffled:
            part.heads[:] = part.filled.clip(1, min(shuffled, k))
        else:
            rule = quadrature(k)
            part.heads[:] = longest_heads(part.ranked, part.filled, patience, max_loss, *rule)
        return irregular

    with using(threads):
        chunks = even_chunks(count, n + k * k if is_optimal else n)
        policy.irregular = any(in_threads(solve, chunks))
    if not policy.filled.any():
        raise InputError("every item in relevance is blocked: there are no candidates")
    kind = EarsSolution if given.ndim == 1 else EarsBatch
    return kind(policy, None if shuffled else max_loss, threads)


def _is_plain_batch(relevance: object) -> TypeGuard[np.ndarray]:
    """Whether the kernels can read `relevance` as it is."""
    return (
        type(relevance) is np.ndarray
        and relevance.dtype == float
        and relevance.ndim == 2
        and relevance.size > 0
        and relevance.flags.carray
    )


def _checked(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`as_relevance` of a part, with an error that counts its entries within the whole."""
    with suppress(InputError):
        return part if 0 <= part.min() <= part.max() <= 1 else as_relevance(part)
    return as_relevance(whole)


def _as_slots(k: int, shuffled: int | None, method: str, n: int) -> int:
    """The number of slots that `n` items fill. A fixed head must suit `k` and the `method`."""
    slots = min(as_count(k, "k"), n)
    require_at_most(slots, MAX_SLOTS, "ears would fill {:,} slots", ". Pass a smaller k.")
    if shuffled is not None:
        if method != "shuffle":
            raise InputError(
                f"shuffled fixes the head of method='shuffle', but method is {method!r}"
            )
        if as_count(shuffled, "shuffled") > k:
            raise InputError(f"shuffled is {shuffled:,}, but there are only k={k} slots")
    return slots


def ears_reference(
    relevance: ArrayLike, *, k: int = 12, max_loss: float = 0.025, patience: float = 0.9
) -> EarsSolution:
    """``ears(relevance, method="optimal")`` for one user, by Clarabel; `max_loss` holds to 1e-6.

    With ``y = e/clicks`` and ``τ = 1/clicks`` the problem is convex. Over the relevant items
    in falling order, with ``a = 1 − patience·(1 − r)`` and greedy exposure g::

        maximise    Σ r·√y
        subject to  Σ r·y = 1,  y falling,  τ·(1 − max_loss)·Σ r·g ≤ 1
                    Σ a·y ≤ τ·Σ a·g over every prefix, with equality over all items

    Raises
    ------
    SolverError
        If Clarabel finds no optimum that passes our check, as when `max_loss` leaves no slack.

    Examples
    --------
    >>> round(ears_reference([0.30, 0.35, 0.05, 0.20, 0.25], k=4, max_loss=0.01).disparity, 4)
    0.1039
    """
    greedy = ears(relevance, k=k, patience=patience, shuffled=1)
    if not isinstance(greedy, EarsSolution):
        raise InputError("relevance must be 1-dimensional: the reference solves one user")
    max_loss, policy = as_number(max_loss, "max_loss", 0, 1), greedy.policy
    r, exposure = policy.ranked, policy.by_rank.copy()
    relevant = r > 0
    exposure[relevant] = cvxpy_exposure(r[relevant], exposure[relevant], policy.patience, max_loss)

    # Clarabel's point may be just out of reach, so report what real rankings make of it.
    reached = replace(policy, target=exposure).exposure_under(r)
    result = EarsSolution(replace(policy, target=reached), max_loss)
    error = abs(reached - exposure).max() / policy.patience
    if max(error, result.violation) > REFERENCE_TOLERANCE:
        raise SolverError("no rankings give Clarabel's exposure within the budget of clicks")
    return result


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
        return self._shaped(self.policy.exposure())

    @cached_property
    def by_group(self) -> Table:
        """The exposure of each item that is shown, summed over users: each item is a group."""
        greedy, policy = (each.exposure().sum(axis=0) for each in (self.policy.greedy, self.policy))
        items = np.flatnonzero(greedy + policy)
        columns = {"greedy": greedy[items], "policy": policy[items]}
        return by_group([GroupReport("EARS", items.tolist(), columns, -policy[items])])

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
            "item": policy.order,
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
        return weights, self._filled(rankings)

    def _filled(self, by_slot: np.ndarray) -> np.ndarray:
        """The columns of the slots that hold a candidate."""
        return by_slot[:, : self._entries()]

    def _entries(self) -> int:
        return self.policy.filled.item()

    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        return self._filled(self.policy.rankings(size, seed))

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
        entries = self._entries() * self.policy.blocks.shape[1]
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
        return np.concatenate(parts).reshape(len(self), size, k)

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
