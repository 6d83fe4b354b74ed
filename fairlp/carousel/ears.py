"""`ears`, the solver that it shares with `fairest`, and its cvxpy reference."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict, TypeGuard, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.cascade import as_patience, as_relevance
from fairlp.carousel.optimal import cvxpy_exposure, least_disparity
from fairlp.carousel.policy import EarsPolicy, select_top
from fairlp.carousel.results import EarsBatch, EarsResult, EarsSolution
from fairlp.carousel.shuffle import longest_heads, quadrature
from fairlp.errors import InputError, SolverError
from fairlp.inputs import Layout, as_choice, as_count, as_lists, as_number, require_at_most
from fairlp.policy import require_entries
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
) -> EarsResult:
    """Rank the `k` most relevant items so that their clicks follow their relevance.

    Under the `cascade` model, with relevance r and expected exposure e::

        minimise    Hellinger(r/Σr, r·e/Σ(r·e))
        subject to  Σ r·e ≥ (1 − max_loss)·(the clicks of sorting by r)

    From Jeunen and Goethals, "Top-K Contextual Bandits with Equity of Exposure", 2021.

    With ``method="optimal"``, this is shorthand for `fairest` with `EquityOfExposure` and
    ``attention=Cascade(patience)``, which also takes `items` and sparse scores.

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
    users = read_users(relevance, "relevance")
    max_loss, patience = as_number(max_loss, "max_loss", 0, 1), as_patience(patience)
    as_choice(method, "method", ("shuffle", "optimal"))
    _check_head(shuffled, as_count(k, "k"), method)
    return solve_ears(users, k, patience, method, shuffled, threads, False, max_loss)


class Users(NamedTuple):
    """The `relevance` of one user, (n,), or of a batch, (N, n). The rest is as in `EarsPolicy`."""

    relevance: np.ndarray
    ids: np.ndarray | None = None
    columns: int = 0


def read_users(
    scores: ArrayLike, name: str, items: ArrayLike | None = None, k: int | None = None
) -> Users:
    """Scores in any form that `fairest` takes, as rows of one length with -inf for no candidate."""
    if items is None and not hasattr(scores, "tocsr"):
        # A large batch is neither copied nor checked yet: no result keeps it, and each thread
        # checks its part while that is in the cache.
        return Users(scores if _is_plain_batch(scores) else as_relevance(scores, name))
    lists, layout = as_lists(scores, (1, 2), k, name=name, items=items)
    named: Any = layout.ids
    columns = layout.shape[-1] if layout.sparse else 0
    if columns:  # Each row's stored entries move to its front.
        counts = layout.by_list(np.diff(lists.starts), 0)
        width = max(counts.max(), lists.slots.k)
        require_entries(len(counts) * width, "the padded scores", "fewer users in a call")
        stored = np.arange(width) < counts[:, None]
        layout = Layout(stored.shape, np.flatnonzero(stored))
    ids = layout.by_item(named + 1) - 1  # A gap is filled with 0, and so becomes -1.
    relevance = np.where(ids < 0, -np.inf, layout.by_item(lists.scores))
    return Users(relevance, np.atleast_2d(ids), columns)


def solve_ears(
    users: Users,
    k: int | None,
    patience: float,
    method: str,
    shuffled: int | None,
    threads: int | None,
    progress: bool,
    max_loss: float,
) -> EarsResult:
    """`ears`, once its other arguments are checked. Without a `k`, every item has a slot."""
    given, is_optimal = users.relevance, method == "optimal"
    rows = np.atleast_2d(given)
    count, n = rows.shape
    k = n if k is None else min(as_count(k, "k"), n)
    require_at_most(k, MAX_SLOTS, "EARS would fill {:,} slots", ". Pass a smaller k.")
    policy = EarsPolicy(
        patience,
        order=np.empty((count, k), np.int32),
        ranked=np.empty((count, k)),
        filled=np.empty(count, np.int64),
        blocks=np.zeros(rows.shape, np.int32),
        heads=np.empty(count, np.int64),
        target=np.empty((count, k)) if is_optimal else None,
        ids=users.ids,
        columns=users.columns,
    )

    def solve(which: slice) -> bool:
        part = policy.take(which)
        checked = _checked(rows[which], given)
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
        policy.irregular = any(in_threads(solve, chunks, progress="solving" if progress else None))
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


def _check_head(shuffled: int | None, k: int, method: str) -> None:
    """A fixed head must suit `k` and the `method`."""
    if shuffled is not None:
        if method != "shuffle":
            raise InputError(
                f"shuffled fixes the head of method='shuffle', but method is {method!r}"
            )
        if as_count(shuffled, "shuffled") > k:
            raise InputError(f"shuffled is {shuffled:,}, but there are only k={k} slots")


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
