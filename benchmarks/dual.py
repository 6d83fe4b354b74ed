"""The dual path against OSQP, SCS and Clarabel on the same QP, and `decompose` against a loop.

Each peer gets the QP in its own format, at the loosest tolerance that brings its matrix within
1e-5 of ours, and only the solve time that it reports is counted. Ours is the whole public call.
"""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import clarabel
import numpy as np
import osqp
import scs
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

import fairlp as fl
from benchmarks.harness import duration, report, seconds

GAMMA = 0.01


class Quadratic(NamedTuple):
    """Minimise ``x'Hx/2 + c'x`` with ``Ax ≤ b``, where the first `equal` rows are equalities."""

    h: sparse.csc_matrix
    c: np.ndarray
    a: sparse.csc_matrix
    b: np.ndarray
    equal: int


def quadratic(scores: np.ndarray, groups: np.ndarray, k: int) -> Quadratic:
    n, v = len(scores), fl.position_weights("logarithmic", k)
    masks = np.array([groups == g for g in np.unique(groups)])
    low = min(np.sort(scores)[-k - 1], *(scores[mask].max() for mask in masks))
    scaled = (scores - scores.max()) / (scores.max() - low)
    means = masks / masks.sum(axis=1, keepdims=True)
    parity = (means[1:] - means[0]) / means.max()
    blocks = [
        sparse.kron(np.ones((1, n)), sparse.eye(k)),
        sparse.kron(parity, v[None]),
        sparse.kron(sparse.eye(n), np.ones((1, k))),
        -sparse.eye(n * k),
    ]
    a = sparse.vstack(blocks, format="csc")
    a.eliminate_zeros()
    b = np.concatenate([np.ones(k), np.zeros(len(parity)), np.ones(n), np.zeros(n * k)])
    h = GAMMA * sparse.eye(n * k, format="csc")
    return Quadratic(h, -np.outer(scaled, v).ravel(), a, b, k + len(parity))


def run_osqp(qp: Quadratic, eps: float) -> tuple[np.ndarray, float]:
    solver, lower = osqp.OSQP(), np.where(np.arange(len(qp.b)) < qp.equal, qp.b, -np.inf)
    options = {"eps_abs": eps, "eps_rel": eps, "max_iter": 20_000, "polishing": True}
    solver.setup(qp.h, qp.c, qp.a, lower, qp.b, verbose=False, **options)
    result = solver.solve(raise_error=False)
    return result.x, result.info.solve_time + result.info.polish_time


def run_scs(qp: Quadratic, eps: float) -> tuple[np.ndarray, float]:
    data, cones = {"P": qp.h, "c": qp.c, "A": qp.a, "b": qp.b}, {"z": qp.equal}
    cones["l"] = len(qp.b) - qp.equal
    result = scs.solve(data, cones, eps_abs=eps, eps_rel=eps, max_iters=20_000, verbose=False)
    return result["x"], result["info"]["solve_time"] / 1000


def run_clarabel(qp: Quadratic, eps: float) -> tuple[np.ndarray, float]:
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    # An interior point needs a far smaller gap than the error that it is to reach.
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = eps**1.5
    cones = [clarabel.ZeroConeT(qp.equal), clarabel.NonnegativeConeT(len(qp.b) - qp.equal)]
    result = clarabel.DefaultSolver(qp.h, qp.c, qp.a, qp.b, cones, settings).solve()
    return np.array(result.x), result.solve_time


PEERS = {"OSQP": run_osqp, "SCS": run_scs, "Clarabel": run_clarabel}


def peer_seconds(run: Callable, qp: Quadratic, matrix: np.ndarray, repeats: int) -> float:
    for eps in 10.0 ** -np.arange(3, 10):
        x, time = run(qp, eps)
        if abs(x - matrix.ravel()).max() <= 1e-5:
            return median([time, *(run(qp, eps)[1] for _ in range(repeats - 1))])
    return np.inf


def dual_speed(n: int, k: int, count: int, lists: int, repeats: int) -> None:
    """Synthetic scores, in which each group trails the one before."""
    times: dict[str, list[float]] = {name: [] for name in ("ours", *PEERS)}
    for seed in range(lists):
        rng = np.random.default_rng(seed)
        groups = rng.integers(0, count, n)
        scores = rng.random(n) * (1 - 0.3 * groups / (count - 1))

        def call(scores: np.ndarray = scores, groups: np.ndarray = groups) -> fl.Solution:
            return fl.solve(scores, groups, k=k, method="dual", regularization=GAMMA)

        times["ours"].append(seconds(call))
        qp = quadratic(scores, groups, k)
        for name, run in PEERS.items():
            times[name].append(peer_seconds(run, qp, call().matrix, repeats))
    typical = {name: median(values) for name, values in times.items()}
    ours, fastest = typical["ours"], min(PEERS, key=typical.__getitem__)
    ratio = typical[fastest] / ours
    measured = (
        f"{duration(ours)}, {ratio:.0f}× faster than {fastest} ({duration(typical[fastest])})"
    )
    report(f"Dual `solve`, {n}×{k}, {count} groups, γ={GAMMA}", measured)


def plain_decompose(matrix: np.ndarray) -> tuple[list[float], list[np.ndarray]]:
    left, slots, weights, rankings = matrix.copy(), np.arange(len(matrix)), [], []
    while (ranking := maximum_bipartite_matching(sparse.csr_array(left > 1e-13))).min() >= 0:
        weights.append(left[ranking, slots].min())
        rankings.append(ranking)
        left[ranking, slots] -= weights[-1]
    return weights, rankings


def decompose_speed() -> None:
    matrix = np.random.default_rng(0).random((100, 100))
    for axis in (0, 1) * 50:
        matrix /= matrix.sum(axis=axis, keepdims=True)
    weights, rankings = fl.decompose(matrix)
    rebuilt = np.zeros_like(matrix)
    np.add.at(rebuilt, (rankings, np.arange(100)), weights[:, None])
    error = abs(rebuilt - matrix).max()
    ours, loop = seconds(lambda: fl.decompose(matrix)), seconds(lambda: plain_decompose(matrix), 3)
    measured = f"{duration(ours)}, {loop / ours:.1f}× faster than the loop; error {error:.0e}"
    report("`decompose`, dense 100×100, against a loop over SciPy's matching", measured)


def main() -> None:
    dual_speed(100, 10, 2, lists=9, repeats=5)
    dual_speed(1000, 20, 5, lists=3, repeats=1)
    decompose_speed()
