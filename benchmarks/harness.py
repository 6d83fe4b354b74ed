"""Timing and reporting that every benchmark shares."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from fairlp._jit import always_compile

always_compile()  # else a process's first second of small calls would time Python

DATA = Path(os.environ.get("FAIRLP_DATA", Path(__file__).parents[2] / "shared" / "data"))


def seconds(call: Callable[[], object], repeats: int = 7, least: float = 0.05) -> float:
    """The median time of one warm call, over `repeats` runs of at least `least` seconds each."""
    call()
    runs = []
    for _ in range(repeats):
        calls, start = 0, time.perf_counter()
        while not calls or time.perf_counter() - start < least:
            call()
            calls += 1
        runs.append((time.perf_counter() - start) / calls)
    return median(runs)


def in_turns(*calls: Callable[[], object], repeats: int = 7) -> list[float]:
    """`seconds` of each call, taken in turns, so that a shared machine's moods touch all alike."""
    runs = [[seconds(call, repeats=1) for call in calls] for _ in range(repeats)]
    return list(map(median, zip(*runs, strict=True)))


def peak_bytes() -> int:
    """The most memory that this process has held, on Linux. `getrusage` counts its parent's too."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def in_fresh_process(work: Callable, *arguments: object):
    """``work(*arguments)`` in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def duration(value: float) -> str:
    """Seconds, in a readable unit."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value * 1e6:.3g} µs"


def report(work: str, measured: str) -> None:
    """Print one row of the Markdown table of results."""
    print(f"| {work} | {measured} |", flush=True)
