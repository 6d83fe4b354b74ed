"""The dual path against OSQP, SCS and Clarabel; what reusing its multipliers costs; `decompose`.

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
from benchmarks.harness import duration, in_turns, report, seconds
from benchmarks.serving import movie_columns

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


def synthetic(seed: int, n: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Scores and groups, of which each trails the one before."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, count, n)
    return rng.random(n) * (1 - 0.3 * groups / (count - 1)), groups


def dual_speed(n: int, k: int, count: int, lists: int, repeats: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in ("ours", *PEERS)}
    for seed in range(lists):
        scores, groups = synthetic(seed, n, count)

        def call(scores: np.ndarray = scores, groups: np.ndarray = groups) -> fl.Solution:
            return fl.solve(scores, groups, k=k, method="dual", regularization=GAMMA)

        times["ours"].append(seconds(call))
        qp = quadratic(scores, groups, k)
        for name, run in PEERS.items():
            times[name].append(peer_seconds(run, qp, call().matrix, repeats))
    typical = {name: median(values) for name, values in times.items()}
    ours = typical.pop("ours")
    peers = ", ".join(
        f"{time / ours:.0f}× faster than {name} ({duration(time)})"
        for name, time in typical.items()
        if time < np.inf
    )
    report(f"Dual `solve`, {n}×{k}, {count} groups, γ={GAMMA}", f"{duration(ours)}, {peers}")


def reuse_speed(name: str, requests: list[tuple]) -> None:
    ranker, rng = fl.DualRanker(k=10, refresh=10**9, rng=0), np.random.default_rng(0)
    reuse, exact = in_turns(
        lambda: [ranker.rank(*request) for request in requests],
        lambda: [fl.solve(*request, k=10).sample(rng=rng) for request in requests],
    )
    measured = f"{duration(reuse / len(requests))}, {reuse / exact:.2f}× an exact solve and sample"
    report(f"`DualRanker.rank` between refreshes, {name}", measured)


def plain_project(duals: fl.Duals, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The closed form in NumPy, which sorts only the rows whose sum passes 1."""
    form = duals.closed_form
    prices = np.array([form.charges[0].prices[g] for g in range(groups.max() + 1)])[groups]
    values = np.column_stack([(scores - form.scale.top) / form.scale.spread, -prices])
    matrix = np.maximum((values @ form.weights - form.slot_prices) / form.regularization, 0.0)
    over = matrix.sum(axis=1) > 1
    sums = np.cumsum(-np.sort(-matrix[over]), axis=1)
    cuts = ((sums - 1) / np.arange(1, matrix.shape[1] + 1)).max(axis=1, keepdims=True)
    matrix[over] = np.maximum(matrix[over] - cuts, 0.0)
    return matrix


def project_speed(solved: int) -> None:
    """Multipliers from a shorter list leave more rows above 0, and so more to project."""
    duals = fl.solve(*synthetic(0, solved, 3), k=20, method="dual").duals
    request = synthetic(1, 20_000, 3)
    np.testing.assert_allclose(duals.project(*request), plain_project(duals, *request), atol=1e-9)
    ours, plain = in_turns(lambda: duals.project(*request), lambda: plain_project(duals, *request))
    measured = f"{duration(ours)}, {plain / ours:.1f}× faster than the formula in NumPy"
    report(f"`Duals.project`, 20,000×20, with the multipliers of {solved:,} items", measured)


def study(scores: np.ndarray, groups: np.ndarray) -> None:
    """The movies in five random orders, as reuse depends on which lists happen to be solved."""
    orders = [np.random.default_rng(seed).permutation(len(scores)) for seed in range(5)]
    options = {"k": 10, "regularizations": (1, GAMMA), "refresh": (1, 2, 50)}
    tables = [fl.compare(scores[order], groups[order], **options) for order in orders]
    first = tables[0]
    for at, (method, gamma, refresh) in enumerate(
        zip(first["method"], first["regularization"], first["refresh"], strict=True)
    ):
        ratios, kept, times = np.transpose(
            [(t["ratio"][at], t["utility"][at] / t["utility"][0], t["seconds"][at]) for t in tables]
        )
        name = f"dual, γ={gamma:g}, refresh {refresh}" if gamma else method
        measured = (
            f"ratio {ratios.mean():.3f} ({ratios.min():.3f} to {ratios.max():.3f}), "
            f"{kept.mean():.1%} of the exact utility, {duration(median(times))} a list"
        )
        report(f"Movies by era, {name}", measured)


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
    dual_speed(100, 10, 3, lists=9, repeats=5)
    dual_speed(1000, 20, 5, lists=3, repeats=1)
    decompose_speed()
    project_speed(20_000)
    project_speed(100)
    reuse_speed("100×10, 3 groups", [synthetic(seed, 100, 3) for seed in range(200)])
    scores, groups = movie_columns("era")
    reuse_speed("movies by era", list(zip(scores, groups, strict=True)))
    study(scores, groups)
