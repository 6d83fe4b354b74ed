"""Pooled lists in memory: a million of them, and items with overlapping tags.

The data is synthetic: uniform scores that favour the larger groups.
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


def tags():
    """Floors on the ten rarest of 20 tags, at each one's part of the catalogue."""
    rng = np.random.default_rng(0)
    tagged = rng.random((5000, 20)) < np.linspace(0.35, 0.05, 20)
    items = np.array([rng.choice(5000, 100, replace=False) for _ in range(2000)])
    scores = rng.random(items.shape) * (1 - 0.3 * tagged[:, 10:].any(axis=1)[items])
    floors = {tag: (tagged[:, tag].mean(), 1) for tag in range(10, 20)}
    arguments = scores, fl.Membership(tagged), fl.ExposureShare(floors, missing="ignore")
    ours = seconds(lambda: fl.solve_batch(*arguments, items=items, k=10, scope="pooled"))
    report(
        "Pooled, 2,000 × 100, k=10, 20 overlapping tags (4 an item), floors on ten",
        f"{duration(ours)}, {ours / seconds(lambda: np.argsort(scores)):.0f}× `np.argsort`",
    )


def main(size=1_000_000):
    tenth, *_ = in_fresh_process(pooled, size // 10)
    ours, sort, sweeps, peak = in_fresh_process(pooled, size)
    report(
        f"Pooled `solve_batch`, {size:,} × 100, k=10, 3 groups",
        f"{duration(ours)} in {sweeps} sweeps, {ours / sort:.1f}× `np.argsort`",
    )
    report("Its process's peak memory", f"{peak:.2f}× the scores and labels")
    report(f"Its time over that of {size // 10:,} lists", f"{ours / tenth:.1f}×")
    tags()
