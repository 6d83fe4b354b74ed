"""What a new process waits for, with an empty kernel cache and with a full one."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.harness import duration, report

FIRST_ANSWER = """
import numpy as np, fairlp as fl
rng = np.random.default_rng(0)
fl.solve(rng.random(100), rng.integers(0, 3, 100), k=10).sample()
"""
WARMUP = "import fairlp; fairlp.warmup()"


def process_seconds(program: str, cache: str, repeats: int = 5) -> float:
    """The median time of a whole process, from its start to its exit."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
        runs.append(time.perf_counter() - start)
    return median(runs)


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
