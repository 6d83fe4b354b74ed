"""The exact path against general solvers on the matrix LP, and against a sort.

Scores are synthetic: uniform, and scaled down by up to 30% by group, so that parity binds.
"""

import tracemalloc
from statistics import mean

import clarabel
import numpy as np
import pandas as pd
import scs
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl
from benchmarks.harness import DATA, duration, in_turns, report, seconds
from benchmarks.rules import movies as read_movies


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
        output = scs.solve({"A": stacked, "b": bounds, "c": cost}, cone, verbose=False)
        return -output["info"]["pobj"]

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
    return min(((name, mean(each)) for name, each in times.items()), key=lambda pair: pair[1])


def one_list(n, k, count, lists):
    scores, groups = synthetic((lists, n), count)
    name, theirs = fastest_peer(scores, groups, k)
    ours, text = (
        mean(
            seconds(lambda u=u, labels=labels: fl.solve(u, labels, k=k).sample())
            for u, labels in zip(scores, each, strict=True)
        )
        for each in (groups, np.char.add("group ", groups.astype(str)).tolist())
    )
    report(
        f"`solve` and `sample`, {n}×{k}, {count} groups",
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than {name} ({duration(theirs)}); "
        f"{duration(text)} with a list of text labels",
    )


def by_highs_within(ratio, scores, groups):
    """A call that returns the best utility at a `ratio` of parity. Its last variable is a level."""
    n, v = len(scores), fl.position_weights("logarithmic", 10)
    means = sparse.kron([(groups == g) / np.sum(groups == g) for g in np.unique(groups)], [v])
    level, shown = np.ones((means.shape[0], 1)), sparse.kron(sparse.eye(n), np.ones((1, 10)))
    at_most = sparse.block_array([[means, -level], [-means, ratio * level], [shown, None]]).tocsc()
    filled = sparse.hstack([sparse.kron(np.ones((1, n)), sparse.eye(10)), np.zeros((10, 1))])
    cost, limits = np.append(-np.outer(scores, v), 0), np.append(np.zeros(2 * len(level)), [1] * n)
    return lambda: -linprog(cost, at_most, limits, filled.tocsc(), np.ones(10)).fun


def typical():
    """Real lists in pandas Series, under the four-fifths rule between genres that are text."""
    table, parity = pd.read_csv(DATA / "movies" / "candidates.csv.gz"), fl.DemographicParity(0.8)
    lists = [(rows["score"], rows["genre"]) for _, rows in table[:10_000].groupby("user")]
    peers = [by_highs_within(0.8, *map(np.asarray, each)) for each in lists]
    for each, peer in zip(lists, peers, strict=True):
        np.testing.assert_allclose(fl.solve(*each, parity, k=10).utility, peer())
    calls = (
        lambda: [fl.solve(*each, parity, k=10).sample() for each in lists],
        lambda: [peer() for peer in peers],
    )
    ours, theirs = np.divide(in_turns(*calls), len(lists))
    report(
        "`solve` and `sample`, movies by genre at 0.8, from pandas Series",
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than HiGHS ({duration(theirs)})",
    )


def batch(count):
    scores, groups = synthetic((20_000, 100), count)
    name, theirs = fastest_peer(scores[:8], groups[:8], 10)
    calls = lambda: fl.solve_batch(scores, groups, k=10).sample(), lambda: np.argsort(scores)
    ours, sort = np.divide(in_turns(*calls), len(scores))
    report(
        f"`solve_batch` and `sample`, 20,000 lists of 100×10, {count} groups, per list",
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than {name}; {ours / sort:.1f} sorts",
    )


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
        f"{duration(ours)}, {ours / sort:.2f} sorts; {extra:.0f} MB extra",
    )


def individual():
    scores, goal = np.random.default_rng(0).random(10_000), fl.IndividualFairness()
    ours = seconds(lambda: fl.fairest(scores, None, goal, max_loss=0.001).sample())
    sort = seconds(lambda: np.argsort(scores))
    report(
        "`IndividualFairness` and `sample`, n = k = 10,000",
        f"{duration(ours)}, {ours / sort:.0f} sorts",
    )


def individuals(lists, n):
    scores, goal = np.random.default_rng(0).random((lists, n)), fl.IndividualFairness()

    def solve(rows):
        return fl.fairest(rows, None, goal, k=10, max_loss=0.02, threads=1).sample()

    ours, sort, loop = in_turns(
        lambda: solve(scores), lambda: np.argsort(scores), lambda: [*map(solve, scores[:100])]
    )
    report(
        f"`IndividualFairness` and `sample`, {lists:,} lists of {n:,}, k = 10, per list",
        f"{duration(ours / lists)}, {ours / sort:.0f} sorts; a loop takes {duration(loop / 100)}",
    )


def movies():
    """By era, what quotas on every prefix give beside exposure."""
    scores, groups = read_movies()
    eras = groups["era"]
    shares = np.bincount(eras.ravel()) / eras.size
    quotas = [
        fl.AtLeast(int(share * top), era, top=top)
        for era, share in enumerate(shares)
        for top in range(1, 11)
    ]
    by_quota = fl.solve_batch(scores, eras, quotas, k=10, on_infeasible="closest")
    means = np.bincount(eras.ravel(), by_quota.exposure.ravel()) / shares
    ratio = means.min() / means.max()
    by_price = [
        fl.solve_batch(scores, eras, fl.DemographicParity(each), k=10, scope="pooled")
        for each in (ratio, 1)
    ]
    quota, same, equal = (
        1 - batch.utility.sum() / by_price[0].greedy_utility.sum()
        for batch in (by_quota, *by_price)
    )
    report(
        "Movies by era, the best lists under DetConstSort's quotas",
        f"parity {ratio:.2f} for {quota:.2%} of utility; pooled, that costs {same:.2%}, "
        f"and parity 1 costs {equal:.2%}",
    )


def sequence(n):
    scores = np.random.default_rng(0).random(n)
    solution = fl.fairest(scores, None, fl.IndividualFairness(), max_loss=1)
    weights = np.tile(fl.position_weights("logarithmic", n), 1000) / 1000
    in_turn, drawn = (
        np.linalg.norm(np.bincount(rankings.ravel(), weights) - solution.exposure)
        for rankings in (solution.sequence(1000), solution.sample(1000, rng=0))
    )
    report(
        f"Distance from the policy after 1,000 rankings of {n}",
        f"{in_turn:.4f} by `sequence`, {drawn:.4f} by `sample`",
    )


def main():
    one_list(100, 10, 2, lists=8)
    one_list(1000, 20, 5, lists=2)
    batch(2)
    batch(5)
    long_list()
    individual()
    individuals(20_000, 100)
    individuals(2000, 1000)
    sequence(20)
    sequence(100)
    typical()
    movies()
