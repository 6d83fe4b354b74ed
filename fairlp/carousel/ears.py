"""Exposure-aware arm selection: the fairest ranking policy within a budget of clicks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel import cascade_kernels as cascade
from fairlp.carousel.cascade import as_patience, as_relevance
from fairlp.carousel.policy import ROUNDING, TopPolicy, quadrature
from fairlp.carousel.results import EarsBatch, EarsSolution
from fairlp.errors import InputError
from fairlp.inputs import as_choice, as_count, as_number
from fairlp.threads import even_chunks, in_threads, using

# Work grows as k², and the quadrature of a longer head is not precise to ROUNDING.
MAX_SLOTS = 500


class _Options(TypedDict, total=False):
    k: int
    max_loss: float
    patience: float
    method: str
    shuffled: int | None
    threads: int | None


@overload
def ears(relevance: Sequence[float], **options: Unpack[_Options]) -> EarsSolution: ...
@overload
def ears(relevance: Sequence[Sequence[float]], **options: Unpack[_Options]) -> EarsBatch: ...
@overload
def ears(relevance: ArrayLike, **options: Unpack[_Options]) -> EarsSolution | EarsBatch: ...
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
    given: Any = relevance if _is_plain_batch(relevance) else as_relevance(relevance)
    max_loss, patience = as_number(max_loss, "max_loss", 0, 1), as_patience(patience)
    as_choice(method, "method", ("shuffle", "optimal"))
    k, shuffled = _as_lengths(k, shuffled, method, given.shape[-1])
    with using(threads):
        policy = _solve(given, k, patience, max_loss, shuffled, method == "optimal")
    if not np.count_nonzero(policy.filled):
        raise InputError("every item in relevance is blocked: there are no candidates")
    kind = EarsSolution if given.ndim == 1 else EarsBatch
    return kind(policy, max_loss if shuffled is None else None, threads)


def _solve(
    given: np.ndarray, k: int, patience: float, max_loss: float, head: int | None, optimal: bool
) -> TopPolicy:
    relevance = np.atleast_2d(given)
    count, n = relevance.shape
    order, ranked = np.empty((count, k), np.int32), np.empty((count, k))
    filled, heads = np.empty(count, np.int64), np.empty(count, np.int64)
    blocks, tied = np.zeros((count, n), np.int32), np.zeros(count, bool)
    target = np.empty((count if optimal else 0, k))
    shuffle = TopPolicy(order, ranked, filled, blocks, tied, patience, heads)

    def solve(users: slice) -> None:
        r, kernels = relevance[users], cascade
        if given.ndim > 1 and not 0 <= r.min() <= r.max() <= 1:
            r = _checked(r, given)
        kernels.tops(r, order[users], ranked[users])
        kernels.ties(r, order[users], ranked[users], filled[users], blocks[users], tied[users])
        if head is None:
            rule = patience, 1 - max_loss - ROUNDING, *quadrature(k)
            heads[users] = kernels.longest_heads(ranked[users], filled[users], *rule)
        else:
            heads[users] = np.minimum(head, np.maximum(filled[users], 1))
        if optimal:
            target[users] = shuffle.take(users).optimal(np.full(len(r), max_loss))

    in_threads(solve, even_chunks(count, n + (k * k if optimal else 0)))
    return shuffle.aiming_at(target) if optimal else shuffle


def _checked(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`as_relevance` of a part, with an error that counts its entries within the whole."""
    try:
        return as_relevance(part)
    except InputError:
        pass
    return as_relevance(whole)


def _is_plain_batch(relevance: Any) -> bool:
    """Whether the kernels can read `relevance` as it is."""
    plain = type(relevance) is np.ndarray and relevance.dtype == np.float64
    return plain and relevance.ndim == 2 and relevance.size > 0 and relevance.flags.carray


def _as_lengths(k: int, shuffled: int | None, method: str, n: int) -> tuple[int, int | None]:
    """The number of slots that `n` items fill, and the length of a fixed head among them."""
    k = as_count(k, "k")
    if min(k, n) > MAX_SLOTS:
        raise InputError(f"k is {k:,}, and the limit for ears is {MAX_SLOTS} slots")
    if shuffled is None:
        return min(k, n), None
    if method != "shuffle":
        raise InputError(f"shuffled fixes the head of method='shuffle', but method is {method!r}")
    if as_count(shuffled, "shuffled") > k:
        raise InputError(f"shuffled is {shuffled:,}, but there are only k={k} slots")
    return min(k, n), min(int(shuffled), n)
