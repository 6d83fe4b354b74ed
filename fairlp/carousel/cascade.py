"""The cascade model: a user scans down a ranking, and stops at a click or on losing patience."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs import Lists, Slots, as_floats, as_number, as_scores, locate
from fairlp.policy import Mixture

# Any less patience would leave the exposure of even the first slots to underflow.
LEAST_PATIENCE = 1e-9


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
    expected_clicks: Any
    hellinger: Any
    kullback_leibler: Any
    total_variation: Any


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
    Where m items tie for the last t of the k places, each counts with ``t/m`` of its relevance.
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
    r = np.maximum(np.atleast_2d(given), 0.0)
    if hasattr(rankings, "sample") and hasattr(rankings, "exposure"):
        raise InputError(
            f"rankings must be item positions, not a {type(rankings).__name__}: pass the "
            "rankings and weights from its decompose(), or the draws from its sample()"
        )
    items = as_rankings(rankings, given.shape, (given.ndim, given.ndim + 1))
    shown = items.reshape(len(r), -1)
    blocked = (np.take_along_axis(given.reshape(r.shape), shown, axis=1) < 0) & (shown >= 0)
    if blocked.any():
        raise InputError(
            f"rankings show items that are no candidates: {locate(blocked.reshape(items.shape))}"
        )
    chances = _as_chances(weights, items.shape[:-1])
    k = items.shape[-1]
    first = np.arange(len(r) + 1) * (chances.size // len(r))
    if items.ndim > given.ndim and weights is None:
        chances /= items.shape[-2]
    totals = np.add.reduceat(chances, first[:-1])
    if (abs(totals - 1) > 1e-6).any():
        raise InputError(f"weights must sum to 1, not {totals[abs(totals - 1).argmax()]:g}")
    exposure = mixed_exposure(r, first, chances, items.reshape(-1, k), patience)

    pair = distributions(r, exposure, _membership(r, k))
    measures = [(r * exposure).sum(axis=1), hellinger(*pair), _kullback_leibler(*pair)]
    measures.append(_total_variation(*pair))
    if given.ndim == 1:
        return CascadeReport(exposure[0], *(values.item() for values in measures))
    return CascadeReport(exposure, *measures)


def cascade_lists(relevance: np.ndarray, k: int, patience: float) -> Lists:
    """Each row as a list under `Cascade` attention, with patience spent on the first slot too."""
    weights, starts = patience ** np.arange(1.0, k + 1), np.arange(len(relevance) + 1)
    slots = Slots(weights, weights, np.arange(k), stop=1.0)
    return Lists(relevance.ravel(), starts * relevance.shape[1], slots)


def mixed_exposure(
    r: np.ndarray, first: np.ndarray, weights: np.ndarray, rankings: np.ndarray, patience: float
) -> np.ndarray:
    """The exposure of each row's items under its weighted rankings, laid out as in `Mixture`."""
    lists = cascade_lists(r, rankings.shape[1], patience)
    mixture = Mixture(lists.starts, first, weights, rankings, np.zeros(r.size, np.int32))
    return mixture.exposure(lists.slots.exposure_weights, lists).reshape(r.shape)


def as_relevance(relevance: ArrayLike) -> np.ndarray:
    """A copy of the relevance of one user or of a batch: from 0 to 1, or -inf for no candidate."""
    r = as_scores(relevance, "relevance", (1, 2))
    if not r.size:
        raise InputError(f"relevance is empty, with shape {r.shape}: there are no candidates")
    if (r.min() < 0 or r.max() > 1) and (wrong := (r > 1) | ((r < 0) & (r > -np.inf))).any():
        raise InputError(
            f"relevance must be a probability, but has values outside [0, 1]: {locate(wrong)}. "
            "Calibrate raw scores first, as with a logistic function, and block an item with -inf."
        )
    return r


def as_patience(patience: float) -> float:
    """The chance of going on to the next slot."""
    return as_number(patience, "patience", LEAST_PATIENCE, 1)


def as_rankings(
    rankings: ArrayLike, shape: tuple[int, ...], ndim: int | tuple[int, ...]
) -> np.ndarray:
    """Rankings as int32, for one user's ``shape = (n,)`` items or a batch's ``(N, n)``."""
    items, n = as_floats(rankings, "rankings", ndim), shape[-1]
    if not items.size or items.shape[: len(shape) - 1] != shape[:-1]:
        users = f" for each of the {shape[0]:,} users" if len(shape) > 1 else ""
        raise InputError(f"rankings must hold a ranking{users}, but has shape {items.shape}")
    wrong = (items < -1) | (items >= n) | (items != np.floor(items))
    wrong[..., :-1] |= (items[..., :-1] == -1) & (items[..., 1:] != -1)
    if wrong.any():
        raise InputError(
            f"rankings must hold positions from 0 to {n - 1}, and then -1 in any empty slots: "
            f"{locate(wrong)} do not"
        )
    rising = np.sort(items)
    repeats = ((np.diff(rising) == 0) & (rising[..., 1:] >= 0)).any(axis=-1)
    if repeats.any():
        raise InputError(f"rankings must not show an item twice: {locate(np.asarray(repeats))}")
    return items.astype(np.int32)


def _as_chances(weights: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    if weights is None:
        return np.ones(shape).ravel()
    chances = as_floats(weights, "weights", (0, 1, 2))
    if chances.shape != shape:
        raise InputError(f"weights must have shape {shape}, one a ranking, not {chances.shape}")
    if (chances < 0).any():
        raise InputError(f"weights has negative values: {locate(chances < 0)}")
    return chances.ravel()


def _membership(relevance: np.ndarray, k: int) -> np.ndarray:
    """The chance that each item is among the k most relevant, when ties are drawn by lot."""
    least = np.partition(relevance, -k)[:, [-k]]
    above, tied = relevance > least, relevance == least
    return above + tied * (k - above.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)


def distributions(
    relevance: np.ndarray, exposure: np.ndarray, membership: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distributions of relevance and of clicks; zeros where there is none."""
    r = normalised(relevance)  # first, or tiny relevance times exposure would underflow
    return normalised(r * membership), normalised(r * exposure * (membership > 0))


def normalised(values: np.ndarray) -> np.ndarray:
    """Each row over its sum. A row of zeros stays so."""
    total = values.sum(axis=-1, keepdims=True)
    return values / np.where(total > 0, total, 1.0)


def hellinger(relevance: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """The Hellinger distance between each row's two `distributions`."""
    distance = np.sqrt(np.square(np.sqrt(relevance) - np.sqrt(clicks)).sum(axis=-1) / 2)
    return _bounded(distance, relevance, clicks)


def _total_variation(relevance: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    return _bounded(abs(relevance - clicks).sum(axis=-1) / 2, relevance, clicks)


def _kullback_leibler(relevance: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = relevance * (np.log(relevance) - np.log(clicks))
    return np.maximum(terms.sum(axis=-1, where=relevance > 0), 0.0)


def _bounded(distance: np.ndarray, relevance: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """Cap a distance at 1, which is also its value for relevance that earns no click."""
    return np.where(clicks.any(axis=-1), np.minimum(distance, 1.0), relevance.any(axis=-1))
