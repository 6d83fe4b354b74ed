"""The cascade model: a user scans down a ranking, and stops at a click or on losing patience."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fairlp._jit import Array
from fairlp.errors import InputError
from fairlp.inputs import Lists, Slots, as_floats, as_number, as_scores, refuse, starts_of
from fairlp.policy import Mixture, Result

# Any less patience would leave the exposure of even the first slots to underflow.
LEAST_PATIENCE = 1e-9

# A figure of each user: its value for one user, and an array of them for a batch.
ByUser: TypeAlias = Any


class CascadeReport(NamedTuple):
    """What `cascade` measures. For a batch, each field gains a first axis of users.

    The three disparities compare the distribution of relevance, ``R = r/Σr``, with that of
    clicks, ``C = r·e/Σ(r·e)``, over the k most relevant items.

    Attributes
    ----------
    exposure : ndarray of shape (n,)
        The chance e that each item is examined.
    expected_clicks : float
        ``Σ r·e``, the chance of a click.
    hellinger : float
        ``‖√R − √C‖/√2``, from 0 to 1. This is the disparity that `ears` lowers.
    kullback_leibler : float
        ``Σ R·ln(R/C)``. It is infinite if a relevant item among the k is never examined.
    total_variation : float
        ``Σ|R − C|/2``, from 0 to 1.
    """

    exposure: np.ndarray
    expected_clicks: ByUser
    hellinger: ByUser
    kullback_leibler: ByUser
    total_variation: ByUser


def cascade(
    relevance: ArrayLike,
    rankings: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    patience: float = 0.9,
) -> CascadeReport:
    """Evaluate a ranking, or a policy given as weighted rankings, under the cascade model.

    An item placed after the set S has exposure ``p·Π_{j∈S} p·(1 − r_j)``, for patience p. That
    depends on which items come first, so a matrix of slot probabilities cannot determine it.

    Parameters
    ----------
    relevance
        The chance of a click on each item once it is examined: (n,), or (N, n) for N users.
        An item that is no candidate, as in `ears`, counts for nothing and may not be shown.
    rankings
        Item positions in slot order: (k,) for one ranking, or (t, k) for a policy, such as
        those from ``decompose()`` or ``sample(t)``. A batch takes (N, k) or (N, t, k).
        A ranking that ends early is padded with -1.
    weights
        The chance of each of a policy's rankings: (t,), or (N, t). They are equal by default.
    patience
        The chance of going on to each slot, the first included.

    Notes
    -----
    Where m items tie for the last t of the k slots, each counts with ``t/m`` of its relevance.
    A user with no relevant item has no disparity. One who never examines any of the k most
    relevant has the greatest.

    Examples
    --------
    >>> report = cascade([0.5, 0.4, 0.1], [[0, 1], [1, 0]], weights=[0.75, 0.25], patience=1)
    >>> report.exposure
    array([0.9  , 0.625, 0.   ])
    >>> round(report.expected_clicks, 4), round(report.hellinger, 4)
    (0.7, 0.0631)
    """
    given, patience = as_relevance(relevance), as_patience(patience)
    if isinstance(rankings, Result):
        raise InputError(
            f"rankings must be item positions, not a {type(rankings).__name__}: pass the "
            "rankings and weights from its decompose(), or the draws from its sample()"
        )
    items = as_rankings(rankings, given.shape, (given.ndim, given.ndim + 1))
    rows, k = np.atleast_2d(given), items.shape[-1]
    by_user = items.reshape(len(rows), -1, k)
    blocked = (np.take_along_axis(rows[:, None], by_user, 2) < 0) & (by_user >= 0)
    refuse(blocked.reshape(items.shape), "rankings show items that are no candidates")
    if weights is None:
        chances = normalised(np.ones(by_user.shape[:2]))
    else:
        chances = _as_chances(weights, items.shape[:-1], len(rows))

    r = np.maximum(rows, 0.0)
    exposure = mixed_exposure(r, chances, by_user, patience)
    fair, clicks = distributions(r, exposure, _chance_in_top(r, min(k, r.shape[1])))
    figures = (
        exposure,
        np.vecdot(r, exposure),
        hellinger(fair, clicks),
        _kullback_leibler(fair, clicks),
        _at_most_one(abs(fair - clicks).sum(axis=1) / 2, fair, clicks),
    )
    return CascadeReport._make(map(only_user, figures) if given.ndim == 1 else figures)


def only_user(by_user: Array) -> ByUser:
    """The figure of a batch of one user, as a plain number or a row."""
    return by_user.item() if by_user.ndim == 1 else by_user[0]


def ordered_exposure(relevance: Array, patience: float) -> Array:
    """The exposure of each row's items, when they are shown in the order that they have."""
    exposure = np.full(relevance.shape, patience)
    exposure[:, 1:] *= 1 - relevance[:, :-1]
    return exposure.cumprod(axis=1)


def mixed_exposure(relevance: Array, weights: Array, rankings: Array, patience: float) -> Array:
    """The exposure of each row's items under its weighted rankings, given as for `as_mixture`."""
    mixture = as_mixture(weights, rankings, np.zeros_like(relevance, np.int32))
    lists = cascade_lists(mixture, relevance, patience)
    return mixture.exposure(lists.slots.exposure_weights, lists).reshape(relevance.shape)


def as_mixture(weights: Array, rankings: Array, blocks: Array) -> Mixture:
    """The `Mixture` of `weights` (users, t), `rankings` (users, t, k) and `blocks` (users, n)."""
    used = weights > 0
    starts, first = row_starts(blocks), starts_of(used.sum(axis=1))
    return Mixture(starts, first, weights[used], rankings[used].astype(np.int32), blocks.ravel())


def row_starts(rows: Array) -> Array:
    """Where each row begins, and the last ends, once they are laid end to end."""
    return np.arange(0, rows.size + 1, rows.shape[1])


def cascade_lists(mixture: Mixture, relevance: Array, patience: float) -> Lists:
    """A mixture's lists under `Cascade` attention, with patience spent on the first slot too."""
    order = np.arange(mixture.rankings.shape[1])
    weights = patience ** (order + 1)
    return Lists(relevance.ravel(), mixture.starts, Slots(weights, weights, order, stop=1.0))


def _chance_in_top(relevance: Array, k: int) -> Array:
    """The chance that each item is among the k most relevant, when ties are drawn by lot."""
    least = np.partition(relevance, -k)[:, [-k]]
    above = relevance > least
    return above + normalised(relevance == least) * (k - above.sum(axis=1, keepdims=True))


def distributions(
    relevance: Array, exposure: Array, in_top: Array | float = 1.0
) -> tuple[Array, Array]:
    """Each row's distributions of relevance and of clicks; zeros where there is none."""
    r = normalised(relevance)  # This comes first, or tiny relevance times exposure would underflow.
    return normalised(r * in_top), normalised(r * exposure * (in_top > 0))


def normalised(values: Array) -> Array:
    """Each row over its sum. A row of zeros stays so."""
    total = values.sum(axis=-1, keepdims=True)
    return values / np.where(total, total, 1.0)


def hellinger(fair: Array, clicks: Array) -> Array:
    """The Hellinger distance between each row's two `distributions`."""
    distance = np.linalg.norm(fair**0.5 - clicks**0.5, axis=-1) / 2**0.5
    return _at_most_one(distance, fair, clicks)


@np.errstate(all="ignore")
def _kullback_leibler(fair: Array, clicks: Array) -> Array:
    terms = fair * (np.log(fair) - np.log(clicks))
    return np.maximum(terms.sum(axis=1, where=fair > 0), 0.0)


def _at_most_one(distance: Array, fair: Array, clicks: Array) -> Array:
    """Cap a distance at 1, which is also its value for relevance that earns no click."""
    return np.where(clicks.any(axis=-1), np.minimum(distance, 1.0), fair.any(axis=-1))


def as_relevance(relevance: ArrayLike, name: str = "relevance") -> Array:
    """A copy of the relevance of one user or of a batch: from 0 to 1, or -inf for no candidate."""
    r = as_scores(relevance, name, (1, 2))
    if not r.size:
        raise InputError(f"relevance is empty, with shape {r.shape}: there are no candidates")
    refuse(
        (r > 1) | ((r < 0) & np.isfinite(r)),
        "relevance must be a probability, but has values outside [0, 1]",
        ". Calibrate raw scores first, as with a logistic function, and block an item with -inf.",
    )
    return r


def as_patience(patience: float) -> float:
    """The chance of going on to the next slot."""
    return as_number(patience, "patience", LEAST_PATIENCE, 1)


def as_rankings(rankings: ArrayLike, shape: tuple[int, ...], ndim: int | tuple[int, ...]) -> Array:
    """Rankings as int64, for one user's ``shape = (n,)`` items or a batch's ``(N, n)``."""
    given, (*users, n) = as_floats(rankings, "rankings", ndim), shape
    if not given.size or given.shape[: len(users)] != shape[:-1]:
        each = f" for each of the {users[0]:,} users" if users else ""
        raise InputError(f"rankings must hold a ranking{each}, but has shape {given.shape}")
    fault = f"rankings must hold positions from 0 to {n - 1}, and then -1 in any empty slots"
    items = as_integers(given, -1, n - 1, fault)
    refuse(np.diff(np.minimum(items, 0)) > 0, fault, " do not")
    rising = np.sort(items)
    repeats = (np.diff(rising) == 0) & (rising[..., 1:] >= 0)
    refuse(repeats.any(axis=-1), "rankings must not show an item twice")
    return items


def as_integers(numbers: Array, least: int, most: int, fault: str) -> Array:
    """`numbers` as int64, if all are whole and in this range; or else an error with the `fault`."""
    refuse(numbers.round().clip(least, most) != numbers, fault, " do not")
    return numbers.astype(np.int64)


def as_shaped(values: ArrayLike, name: str, shape: tuple[int, ...], why: str = "") -> Array:
    """`as_floats`, of exactly this `shape`."""
    floats = as_floats(values, name, (0, 1, 2))
    if floats.shape != shape:
        raise InputError(f"{name} must have shape {shape}{why}, not {floats.shape}")
    return floats


def _as_chances(weights: ArrayLike, shape: tuple[int, ...], users: int) -> Array:
    """The chances of each user's rankings, as a row."""
    given = as_shaped(weights, "weights", shape, ", one a ranking")
    refuse(given < 0, "weights has negative values")
    chances = given.reshape(users, -1)
    totals = chances.sum(axis=1)
    worst = totals[abs(totals - 1).argmax()]
    if abs(worst - 1) > 1e-6:
        raise InputError(f"weights must sum to 1, not {worst:g}")
    return chances
