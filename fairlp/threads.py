"""Long work in short chunks, on every core. The kernels release the GIL."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")


def chunks(starts: np.ndarray, items: int) -> list[slice]:
    """Runs of whole lists with about `items` items each; list i begins at ``starts[i]``."""
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], max(items, 1)))
    edges = np.union1d(cuts, [0, len(starts) - 1]).tolist()
    return [slice(first, last) for first, last in pairwise(edges)]


def even_chunks(users: int, entries: int) -> list[slice]:
    """Runs of users with `entries` entries each: small enough for the cache, and for Ctrl-C."""
    size = max(2**17 // entries, 1)
    return [slice(start, start + size) for start in range(0, users, size)]


def in_threads(
    work: Callable[[T], R], parts: Sequence[T], *, progress: str | None = None
) -> list[R]:
    """``[work(part) for part in parts]``, in parallel. Ctrl-C waits only for the running parts.

    With `progress`, work that passes two seconds shows a bar of that name on a terminal.
    """
    if len(parts) < 2:
        return [work(part) for part in parts]
    pool = ThreadPoolExecutor(_cores())
    try:
        results: Iterable[R] = pool.map(work, parts)
        if progress:
            from tqdm.auto import tqdm

            results = tqdm(results, progress, len(parts), leave=False, delay=2, disable=None)
        return list(results)
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
