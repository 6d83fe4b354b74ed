"""What a new process waits for, with an empty kernel cache and with a full one."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import duration, report

FIRST_ANSWER = """
import numpy as np, fairlp as fl
rng = np.random.default_rng(0)
fl.solve(rng.random(100), rng.integers(0, 3, 100), k=10).sample()
"""
WARMUP = "import fairlp; fairlp.warmup()"
ROOT = Path(__file__).parents[1]


def process_seconds(program: str, cache: str, repeats: int = 5, checkout: Path = ROOT) -> float:
    """The median time of a whole process that imports this `checkout`, from start to exit."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", program]  # This imports from the working folder first.
        subprocess.run(
            command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        runs.append(time.perf_counter() - start)
    return median(runs)


def second_example(checkout: Path) -> str:
    """The second block of Python in a checkout's README, as a program."""
    blocks = re.findall(r"```python\n(.*?)```", (checkout / "README.md").read_text("utf-8"), re.S)
    return f"import fairlp as fl\n{blocks[1]}"


def time_second_example() -> None:
    """If ``FAIRLP_BASELINE`` names a checkout of another version, its own example is timed too."""
    with tempfile.TemporaryDirectory() as cache:
        empty = process_seconds(second_example(ROOT), cache, repeats=1)
        full = process_seconds(second_example(ROOT), cache)
    measured = f"{duration(empty)} with an empty cache, {duration(full)} with a full one"
    if baseline := os.getenv("FAIRLP_BASELINE"):
        with tempfile.TemporaryDirectory() as cache:
            theirs = process_seconds(second_example(Path(baseline)), cache, 1, Path(baseline))
        measured += f"; empty, {theirs / empty:.2f}× as fast as the baseline ({duration(theirs)})"
    report("A process that runs the README's second example", measured)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        peer = process_seconds("import cvxpy", cache)
        first = {"an empty": process_seconds(FIRST_ANSWER, cache)}
        compiling = process_seconds(WARMUP, cache, repeats=1)
        first["a full"] = process_seconds(FIRST_ANSWER, cache)
        loading = process_seconds(WARMUP, cache)
    for state, taken in first.items():
        work = f"A process that solves and samples 100×10, 3 groups, with {state} cache"
        report(work, f"{duration(taken)}, {taken / peer:.2f}× `import cvxpy`")
    measured = f"{duration(compiling)} with an empty cache, {duration(loading)} with a full one"
    report("A process that calls `warmup`", measured)
    time_second_example()
