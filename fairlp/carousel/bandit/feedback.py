"""What users examined and clicked, held until the bandit's next update."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.cascade import as_rankings
from fairlp.errors import InputError
from fairlp.inputs import as_floats, locate


class Feedback(NamedTuple):
    """Some visits. Each has a context, and a run of examined slots in `arms` and `clicks`."""

    contexts: np.ndarray  # float64 (visits, features)
    seen: np.ndarray  # int64 (visits,): the length of each run
    arms: np.ndarray  # int64 (slots,)
    clicks: np.ndarray  # int64 (slots,): 0 or 1

    def by_arm(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each examined arm, its contexts with a last column of ones, and its clicks."""
        x = np.column_stack([self.contexts, np.ones(len(self.seen))])
        visits = np.repeat(np.arange(len(self.seen)), self.seen)
        order = np.argsort(self.arms, kind="stable")
        for slots in np.split(order, np.flatnonzero(np.diff(self.arms[order])) + 1):
            if len(slots):
                yield self.arms[slots[0]], x[visits[slots]], self.clicks[slots]


def join(parts: Sequence[Feedback]) -> Feedback:
    """The visits of all `parts`, in order."""
    return Feedback(*map(np.concatenate, zip(*parts, strict=True)))


def as_feedback(
    contexts: np.ndarray, rankings: ArrayLike, clicks: ArrayLike, seen: ArrayLike | None, arms: int
) -> Feedback:
    """The examined slots of one visit or of a batch, whose `contexts` are already checked."""
    visits = contexts.shape[:-1]
    shown = as_rankings(rankings, (*visits, arms), contexts.ndim)
    clicked, k = _as_counts(clicks, "clicks", shown.shape, 1), shown.shape[-1]
    if clicked[shown < 0].any():
        raise InputError(f"clicks has one on an empty slot: {locate((clicked > 0) & (shown < 0))}")
    last = (clicked * np.arange(1, k + 1)).max(axis=-1)
    if seen is None:
        examined = np.where(last > 0, last, k)
    else:
        examined = _as_counts(seen, "seen", visits, k)
        if (examined < last).any():
            raise InputError(f"seen stops short of a click: {locate(np.asarray(examined < last))}")
    examined = np.minimum(examined, (shown >= 0).sum(axis=-1))
    mask = np.arange(k) < examined[..., None]
    return Feedback(
        np.atleast_2d(contexts), examined.reshape(-1), shown[mask].astype(np.int64), clicked[mask]
    )


def restored(contexts: np.ndarray, state: dict[str, Any], arms: int) -> Feedback:
    """Stored feedback, whose `contexts` are already checked."""
    seen = _as_counts(state["seen"], "seen", (len(contexts),), arms)
    slots = (int(seen.sum()),)
    shown = _as_counts(state["arms"], "arms", slots, arms - 1)
    return Feedback(contexts, seen, shown, _as_counts(state["clicks"], "clicks", slots, 1))


def _as_counts(values: ArrayLike, name: str, shape: tuple[int, ...], most: int) -> np.ndarray:
    counts = as_floats(values, name, (0, 1, 2))
    if counts.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {counts.shape}")
    wrong = np.asarray((counts < 0) | (counts > most) | (counts != np.floor(counts)))
    if wrong.any():
        raise InputError(f"{name} must hold whole numbers from 0 to {most}: {locate(wrong)} do not")
    return counts.astype(np.int64)
