"""What a kernel finds for lists that are each solved alone."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import inline, routine, step

Array = np.ndarray

RUNAWAY = 3  # an outcome beside those in `kinds`: a search for a lawful ranking passed its limit


def record(integers: str, reals: str) -> np.dtype:
    """A type whose fields, named in these words, read as attributes even when run uncompiled."""
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in reals.split()]
    return np.dtype((np.record, fields))


# `loss` is against the `greedy` utility. `reached` is an aim's ratio, or the widening that its
# bounds need. `choice` says that ties might allow a higher ratio at no cost.
RESULT = record("outcome choice", "utility loss greedy gap reached")


class Found(NamedTuple):
    """The arrays of a `Mixture`, each list's `RESULT`, and its multipliers."""

    first: Array
    weights: Array
    rankings: Array
    blocks: Array
    results: Array
    multipliers: Array


@inline
def new_found(starts: Array, k: int, measures: int, most: int) -> Found:
    """Room for two rankings a list and `most` more. Few lists need the most possible."""
    lists = len(starts) - 1
    return Found(
        np.zeros(lists + 1, np.int64), np.empty(2 * lists + most),
        np.empty((2 * lists + most, k), np.int32), np.zeros(starts[lists], np.int32),
        np.zeros(lists, RESULT), np.zeros((lists, measures)),
    )  # fmt: skip


@step
def has_room(found: Found, at: int, most: int) -> bool:
    """Whether there is a list `at`, and room for `most` rankings of it."""
    return at < len(found.results) and found.first[at] + most <= len(found.weights)


@routine
def grown(found: Found) -> Found:
    """The same, with room for twice the rankings."""
    rows, k = found.rankings.shape
    weights, rankings = np.empty(2 * rows), np.empty((2 * rows, k), np.int32)
    for row in range(rows):
        weights[row] = found.weights[row]
        for j in range(k):
            rankings[row, j] = found.rankings[row, j]
    return Found(found.first, weights, rankings, found.blocks, found.results, found.multipliers)


@inline
def arrays_of(found: Found) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Its fields, without the spare room. A plain tuple reaches Python sooner."""
    first, weights, rankings, blocks, results, multipliers = found
    return first, weights[: first[-1]], rankings[: first[-1]], blocks, results, multipliers
