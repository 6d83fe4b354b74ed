"""Lists of candidates, laid end to end. One request is a batch of one list."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp import _kernels
from fairlp.errors import InputError
from fairlp.model.attention import Slots, Weights, as_slots
from fairlp.model.inputs import as_floats


class Lists(NamedTuple):
    """List i is ``scores[starts[i]:starts[i + 1]]``: never empty, but maybe shorter than k."""

    scores: np.ndarray  # float64, flat
    starts: np.ndarray  # int64, from 0
    slots: Slots

    @property
    def size(self) -> int:
        """The number of lists."""
        return len(self.starts) - 1

    def owners(self) -> np.ndarray:
        """The list that each item belongs to."""
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each list's sum of one value an item."""
        return np.add.reduceat(values, self.starts[:-1])

    def total_exposure(self) -> np.ndarray:
        """The exposure that each list hands out."""
        filled = np.minimum(np.diff(self.starts), self.slots.k)
        return np.cumsum(self.slots.exposure_weights)[filled - 1]

    def greedy(self, weights: np.ndarray) -> np.ndarray:
        """What each item gets of these slot `weights` in the greedy ranking, with ties shared."""
        return _kernels.greedy.exposure(self.scores, self.starts, self.slots.order, weights)

    def take(self, which: slice | np.ndarray) -> tuple["Lists", slice | np.ndarray]:
        """Some of the lists, and the index that picks their items."""
        items: slice | np.ndarray
        if isinstance(which, slice):
            starts = self.starts[which.start : which.stop + 1]
            items, starts = slice(starts[0], starts[-1]), starts - starts[0]
        else:
            starts, items = take_runs(self.starts, which)
        return Lists(self.scores[items], starts, self.slots), items


def take_runs(starts: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs laid end to end: where the chosen ones would start, and their entries' index."""
    lengths = starts[which + 1] - starts[which]
    taken = np.concatenate(([0], np.cumsum(lengths)))
    return taken, np.arange(taken[-1]) + np.repeat(starts[which] - taken[:-1], lengths)


def as_lists(
    scores: ArrayLike,
    ndim: int | tuple[int, ...],
    k: int | None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    name: str = "scores",
) -> tuple[Lists, tuple[int, ...]]:
    """Validate the scores of one list or of a batch; also return their shape."""
    array = as_floats(scores, name, ndim)
    if not array.size:
        raise InputError(f"{name} is empty, with shape {array.shape}: there are no candidates")
    n = array.shape[-1]
    slots = as_slots(k, position_weights, exposure_weights, n)
    return Lists(array.ravel(), np.arange(0, array.size + 1, n), slots), array.shape
