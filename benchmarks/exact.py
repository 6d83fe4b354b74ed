"""The exact path against general solvers on the matrix LP, and against a sort.

Scores are synthetic: uniform, and scaled down by up to 30% by group, so that parity binds.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from statistics import mean

import clarabel
import numpy as np
import scs
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl
from benchmarks.harness import duration, report, seconds


def synthetic(shape, count):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, count, shape)
    return rng.random(shape) * (1 - 0.3 * groups / (count - 1)), groups


def peers(scores, groups, k):
    """Calls that return the optimal utility. Their matrices are built here, outside the timing."""
    n, v = len(scores), fl.position_weights("logarithmic", k)
    means = np.array([(groups == g) / np.sum(groups == g) for g in np.unique(groups)])
    parity = (means[1:] - means[0]) / means.max()
    cost = -np.outer(scores, v).ravel()
    equal = sparse.vstack([sparse.kron(np.ones((1, n)), sparse.eye(k)), sparse.kron(parity, [v])])
    equal, at_most = equal.tocsc(), sparse.kron(sparse.eye(n), np.ones((1, k)), "csc")
    levels, ones = np.append(np.ones(k), np.zeros(len(parity))), np.ones(n)
    stacked = sparse.vstack([equal, at_most, -sparse.eye(n * k)], "csc")
    bounds = np.concatenate([levels, ones, np.zeros(n * k)])
    cone = {"z": len(levels), "l": n + n * k}
    cones = [clarabel.ZeroConeT(cone["z"]), clarabel.NonnegativeConeT(cone["l"])]
    settings, flat = clarabel.DefaultSettings(), sparse.csc_matrix((n * k, n * k))
    settings.verbose = False

    def by_highs():
        return -linprog(cost, at_most, ones, equal, levels).fun

    def by_scs():
        found = scs.solve({"A": stacked, "b": bounds, "c": cost}, cone, verbose=False)
        return -found["info"]["pobj"]

    def by_clarabel():
        return -clarabel.DefaultSolver(flat, cost, stacked, bounds, cones, settings).solve().obj_val

    return {"HiGHS": by_highs, "SCS": by_scs, "Clarabel": by_clarabel}


def fastest_peer(scores, groups, k):
    """The name and mean time of the fastest peer on these lists; all must find our optimum."""
    times = {}
    for u, labels in zip(scores, groups, strict=True):
        for name, call in peers(u, labels, k).items():
            np.testing.assert_allclose(call(), fl.solve(u, labels, k=k).utility, rtol=1e-2)
            times.setdefault(name, []).append(seconds(call, repeats=1 if name == "SCS" else 3))
    return min(((name, mean(found)) for name, found in times.items()), key=lambda pair: pair[1])


def one_list(n, k, count, lists, target):
    scores, groups = synthetic((lists, n), count)
    name, theirs = fastest_peer(scores, groups, k)
    ours = mean(
        seconds(lambda u=u, labels=labels: fl.solve(u, labels, k=k).sample())
        for u, labels in zip(scores, groups, strict=True)
    )
    report(
        f"`solve` and `sample`, {n}×{k}, {count} groups",
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than {name} ({duration(theirs)})",
        f"{target}× faster",
        theirs / ours >= target,
    )


def batch(count):
    scores, groups = synthetic((20_000, 100), count)
    name, theirs = fastest_peer(scores[:8], groups[:8], 10)
    ours = seconds(lambda: fl.solve_batch(scores, groups, k=10)) / len(scores)
    sort = seconds(lambda: np.argsort(scores)) / len(scores)
    work = f"`solve_batch`, 20,000 lists of 100×10, {count} groups, per list"
    measured = (
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than {name}; {ours / sort:.1f}× `argsort`"
    )
    if count == 2:
        met = theirs / ours >= 1500 and ours / sort <= 6
        report(work, measured, "1,500× faster; at most 6× `argsort`", met)
    else:
        report(work, measured)


def long_list():
    scores, groups = synthetic(1_000_000, 5)
    ours = seconds(lambda: fl.solve(scores, groups, k=100).sample())
    sort = seconds(lambda: np.argsort(scores))
    tracemalloc.start()  # it sees numba's arrays too, which come from Python's allocator
    fl.solve(scores, groups, k=100).sample()
    extra = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    report(
        "`solve` and `sample`, 1,000,000×100, 5 groups",
        f"{duration(ours)}, {ours / sort:.2f}× `argsort`; {extra:.0f} MB extra",
        "at most 3× `argsort`; under 200 MB",
        ours / sort <= 3 and extra < 200,
    )


def individual():
    scores, goal = np.random.default_rng(0).random(10_000), fl.IndividualFairness()
    ours = seconds(lambda: fl.fairest(scores, None, goal, max_loss=0.001).sample())
    sort = seconds(lambda: np.argsort(scores))
    report(
        "`IndividualFairness` and `sample`, n = k = 10,000",
        f"{duration(ours)}, {ours / sort:.0f}× `argsort`",
        "at most 1,000× `argsort`",
        ours / sort <= 1000,
    )


def first_call(call):
    """The seconds that a new process takes to import fairlp and `call`: uncached, then cached."""
    program = (
        f"import time; start = time.perf_counter(); import fairlp as fl; {call}; "
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return [
            float(subprocess.check_output([sys.executable, "-c", program], env=environment))
            for _ in range(2)
        ]


def start_up(count):
    call = f"fl.solve(range(10), [i % {count} for i in range(10)], k=3).sample()"
    cold, warm = np.median([first_call(call) for _ in range(3)], axis=0)
    report(
        f"Import, first `solve` and `sample`, {count} groups",
        f"{duration(cold)} with an empty cache, {duration(warm)} with a warm one",
        "about 15 s and 2 s",
        cold <= 15 and warm <= 2,
    )


def main():
    one_list(100, 10, 2, lists=8, target=100)
    one_list(1000, 20, 5, lists=2, target=500)
    batch(2)
    batch(5)
    long_list()
    individual()
    start_up(2)
    start_up(5)
    cold, warm = map(duration, first_call("fl.warmup()"))
    report("Import and `warmup`", f"{cold} with an empty cache, {warm} with a warm one")
