"""A million pooled lists in memory.

The data is synthetic: uniform scores that favour the largest of three groups.
"""

import numpy as np

import fairlp as fl
from benchmarks.harness import duration, in_fresh_process, peak_bytes, report, seconds


def synthetic(size, rng):
    """Scores and labels of `size` lists, made in pieces so that they set no peak of their own."""
    scores, groups = np.empty((size, 100)), np.empty((size, 100), np.int64)
    for at in range(0, size, 10_000):
        some = slice(at, at + 10_000)
        groups[some] = rng.choice(3, groups[some].shape, p=[0.6, 0.3, 0.1])
        scores[some] = rng.random(groups[some].shape) * (1 - 0.1 * groups[some])
    return scores, groups


def pooled(size):
    """The times of the solver and of a sort, the sweeps, and the process's peak over the input."""
    scores, groups = synthetic(size, np.random.default_rng(0))
    sweeps = []

    def solve():
        batch = fl.solve_batch(scores, groups, k=10, scope="pooled", progress=False)
        sweeps.append(batch.sweeps)

    ours = seconds(solve, repeats=5)
    peak = peak_bytes() / (scores.nbytes + groups.nbytes)
    return ours, seconds(lambda: np.argsort(scores), repeats=5), sweeps[0], peak


def main():
    tenth, *_ = in_fresh_process(pooled, 100_000)
    ours, sort, sweeps, peak = in_fresh_process(pooled, 1_000_000)
    report(
        "Pooled `solve_batch`, 1,000,000 × 100, k=10, 3 groups",
        f"{duration(ours)} in {sweeps} sweeps, {ours / sort:.1f}× `np.argsort`",
        "at most 8×",
        ours <= 8 * sort,
    )
    report("Its process's peak memory", f"{peak:.2f}× the scores and labels", "under 3×", peak < 3)
    growth = ours / tenth
    report("Its time over that of 100,000 lists", f"{growth:.1f}×", "linear", growth <= 11)
