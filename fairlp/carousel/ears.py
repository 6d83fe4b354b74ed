"""Exposure-aware arm selection: the fairest ranking policy within a budget of clicks."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp import _kernels
from fairlp.carousel.cascade import as_patience, as_relevance, distributions, hellinger, normalised
from fairlp.carousel.policy import TopPolicy, quadrature
from fairlp.carousel.results import EarsBatch, EarsSolution
from fairlp.errors import InputError, SolverError
from fairlp.model.inputs import as_choice, as_count, as_number
from fairlp.threads import even_chunks, in_threads

# Work grows as k², and the quadrature of a longer head is not precise to ROUNDING.
MAX_SLOTS = 500
# A loss may pass max_loss by this much, so that rounding never rules out a free shuffle.
ROUNDING = 1e-12
# Up to this many candidates, comparing every pair is faster than inserting each.
FEW = 64


def ears(
    relevance: ArrayLike,
    *,
    k: int = 12,
    max_loss: float = 0.025,
    patience: float = 0.9,
    method: str = "shuffle",
    shuffled: int | None = None,
) -> Any:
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
    k
        The number of slots, up to 500. With fewer items, all are ranked.
    max_loss
        The part of its expected clicks that each user's ranking may give up; the paper's ε.
    patience
        The chance of going on to each slot; the paper's γ.
    method
        ``"shuffle"`` is the paper's rule: shuffle the longest head that `max_loss` allows.
        ``"optimal"`` finds the least disparity of any policy over the same k items.
    shuffled
        Shuffle this many items for every user, whatever it costs: `max_loss` then has no effect.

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
    r = np.atleast_2d(given)
    max_loss, patience = as_number(max_loss, "max_loss", 0, 1), as_patience(patience)
    as_choice(method, "method", ("shuffle", "optimal"))
    k, shuffled = _as_lengths(k, shuffled, method, r.shape[1])

    order, ranked = np.empty((len(r), k), np.int32), np.empty((len(r), k))
    blocks, tied = np.zeros(r.shape, np.int32), np.zeros(len(r), bool)
    heads = np.full(len(r), shuffled or 1)
    target = np.empty((len(r), k)) if method == "optimal" else None
    shuffle = TopPolicy(order, ranked, blocks, tied, patience, heads)
    top = _kernels.cascade.top if r.shape[1] > FEW else _kernels.cascade.top_of_few

    def solve(users: slice) -> None:
        if not 0 <= r[users].min() <= r[users].max() <= 1:
            as_relevance(given)  # raises, and names the entries
        top(r[users], order[users], ranked[users])
        _kernels.cascade.ties(r[users], order[users], ranked[users], blocks[users], tied[users])
        if shuffled is None:
            heads[users] = _kernels.cascade.longest_heads(
                ranked[users], patience, 1 - max_loss - ROUNDING, *quadrature(k)
            )
        if target is not None:
            target[users] = _optimal(shuffle.take(users), max_loss)

    in_threads(solve, even_chunks(len(r), r.shape[1] + (0 if target is None else k * k)))
    policy = shuffle if target is None else replace(shuffle, heads=None, target=target)
    return (EarsSolution if given.ndim == 1 else EarsBatch)(policy, method)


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


def _optimal(shuffle: TopPolicy, max_loss: float) -> np.ndarray:
    """The optimal exposure by rank for the users of `shuffle`, checked against the click floor."""
    ranked, r = shuffle.ranked, normalised(shuffle.ranked)
    exposure = _kernels.ears.optimal(ranked, shuffle.patience, max_loss, ROUNDING)
    greedy = np.vecdot(r, shuffle.greedy().by_rank)
    floor, rounding = (1 - max_loss) * greedy, ROUNDING * greedy
    if not (np.vecdot(r, exposure) >= floor - 2 * rounding).all():
        raise SolverError("the optimal policy missed its floor of clicks; use method='shuffle'")

    # The search stops at the floor itself. A shuffle of near ties can pass it by rounding alone.
    close = np.flatnonzero(np.vecdot(r, shuffle.by_rank) < floor + rounding)
    if len(close):
        ours, theirs = (
            hellinger(*distributions(r[close], e[close])) for e in (exposure, shuffle.by_rank)
        )
        exposure[close[theirs < ours]] = shuffle.by_rank[close[theirs < ours]]
    return exposure
