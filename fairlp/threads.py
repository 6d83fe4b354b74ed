"""Long work in short chunks, on several cores. The kernels release the GIL.

It starts threads of its own, since Python's executors refuse work once the main thread has ended.
"""

import functools
import os
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise
from numbers import Integral
from threading import Thread
from typing import TypeVar

import numpy as np
import numpy.ma  # or `np.unique` would import it later, where no fork waits

from fairlp.errors import InputError, require

T = TypeVar("T")
R = TypeVar("R")

_CHOSEN: ContextVar[int | None] = ContextVar("threads", default=None)
# The modules that call a task, under Dask's local schedulers and on a cluster.
_DASK = "dask.local", "distributed.worker"


@contextmanager
def using(threads: int | None) -> Iterator[None]:
    """Within this block, work on at most `threads` threads. None changes nothing."""
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1
    ):
        raise InputError(f"threads must be a whole number from 1, or None, not {threads!r}")
    token = _CHOSEN.set(_CHOSEN.get() if threads is None else int(threads))
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def count() -> int:
    """The threads to work on: those of `using`, or else as many as the process is allowed."""
    if chosen := _CHOSEN.get():
        return chosen
    if any(frame.f_globals.get("__name__") in _DASK for frame, _ in traceback.walk_stack(None)):
        return 1  # Dask already runs a task on each core
    # OpenMP's variable may list a number for each level of nesting.
    asked = [os.getenv(f"{name}_NUM_THREADS", "").split(",")[0] for name in ("OMP", "NUMBA")]
    limits = [int(text) for text in asked if text.strip().isdecimal() and int(text)]
    return 1 if 1 in limits else min([_cores(int(time.monotonic())), *limits])


@functools.lru_cache(maxsize=1)
def _cores(_second: int) -> int:
    """Counting takes as long as solving a hundred lists, so a count is kept for its second."""
    try:
        return require("joblib").cpu_count()  # Joblib knows a container's quota.
    except RuntimeError:  # It cannot be imported once the main thread has ended.
        return os.cpu_count() or 1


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
    threads = min(count(), len(parts))
    futures: list[Future[R]] = [Future() for _ in parts] if threads > 1 else []
    waiting = deque(zip(futures, parts, strict=False))
    # The threads last for one call, so a forked child inherits none.
    workers = [_worker(work, waiting) for _ in futures[:threads]]
    try:
        started = sum(map(_start, workers))
        results: Iterable[R] = map(Future.result, futures) if started else map(work, parts)
        if progress:
            bar = require("tqdm.auto").tqdm
            results = bar(results, progress, len(parts), leave=False, delay=2, disable=None)
        return list(results)
    finally:
        waiting.clear()
        for worker in filter(Thread.is_alive, workers):
            worker.join()


def interruptibly(work: Callable[[np.ndarray], R], is_brief: bool) -> R:
    """``work(halt)``, for a kernel that stops once the one entry of `halt` is set.

    Unless it `is_brief`, it runs in another thread, so that Ctrl-C can end the wait and set that.
    """
    halt = np.zeros(1, np.int64)
    if is_brief:
        return work(halt)
    future: Future[R] = Future()
    try:
        if not _start(_worker(work, deque([(future, halt)]))):
            return work(halt)
        while not wait([future], 0.1).done:  # a signal need not end an endless wait
            pass
        return future.result()
    finally:
        halt[0] = 1


def _worker(work: Callable[[T], R], waiting: deque[tuple[Future[R], T]]) -> Thread:
    """A thread, not yet started, that works on the `waiting` parts until none is left."""

    def serve() -> None:
        _CHOSEN.set(1)  # these threads start no others
        with suppress(IndexError):
            while True:
                future, part = waiting.popleft()
                try:
                    future.set_result(work(part))
                except BaseException as error:
                    future.set_exception(error)

    return Thread(target=serve, name="fairlp")


def _start(thread: Thread) -> bool:
    """Whether it started. The system may have no thread to spare, nor has Python 3.12 at exit."""
    try:
        thread.start()
    except RuntimeError:
        return False
    return True
