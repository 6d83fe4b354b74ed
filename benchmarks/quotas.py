"""Promises in real units: quotas of impressions, clicks and revenue, and Nash welfare of clicks."""

import time
from functools import partial

import numpy as np

import fairlp as fl
from benchmarks.harness import duration, in_turns, report, seconds
from benchmarks.providers import POOLED, K, marketplace, movies


def timed(name, solve, scores, repeats=7):
    """Report a pooled solve's time in sorts, and the part of the greedy utility that it keeps."""
    ours, sort = in_turns(solve, partial(np.argsort, scores), repeats=repeats)
    batch = solve()
    assert batch.status[0] == "optimal"
    kept = batch.utility.sum() / batch.greedy_utility.sum()
    report(name, f"keeps {kept:.5f} of greedy utility; {duration(ours)}, {ours / sort:,.0f} sorts")
    return batch


def on_movies():
    scores, films, genres = movies()
    promised = np.flatnonzero(np.bincount(films.ravel()) >= 30)
    floors = fl.Quota(dict.fromkeys(promised.tolist(), (8, None)), "film", unit="impressions")
    margins = np.random.default_rng(0).lognormal(0, 1, films.max() + 1)
    groups = {"film": films, "genre": genres, "margin": margins[films]}

    def solver(constraints):
        return partial(fl.solve_batch, scores, groups, constraints, **POOLED)

    batch = timed(
        f"Movies, 8 impressions for each of {len(promised)} films", solver(floors), scores
    )
    shown = batch.round()
    counts = np.bincount(np.take_along_axis(films, shown, 1).ravel(), minlength=len(margins))
    utility = np.take_along_axis(scores, shown, 1) @ fl.position_weights("logarithmic", K)
    report(
        "Its `round()`",
        f"the fewest impressions are {counts[promised].min()}; keeps "
        f"{utility.sum() / batch.greedy_utility.sum():.5f}; {duration(seconds(batch.round, 1))}",
    )
    for name, other in {
        "parity of genres at 0.5": fl.DemographicParity(0.5, on="genre"),
        "at most 15 clicks a film": fl.Quota(on="film", each=(None, 15), unit="clicks"),
        "`AtMost(3)` a genre": fl.AtMost(3, on="genre"),
    }.items():
        timed(f"The same, and {name}", solver([floors, other]), scores, repeats=1)
    revenue = fl.Quota(on="genre", each=(None, 400), unit="clicks", value="margin")
    timed("Movies, a ceiling on each genre's synthetic revenue", solver(revenue), scores)


def clicks(lists, n):
    """Synthetic chances of a click, in which items differ in popularity."""
    rng = np.random.default_rng(0)
    return rng.random((lists, n)) * rng.uniform(0.05, 1, n)


def nash(scores, k):
    """The program of Saito and Joachims (2022): each item is a group, and there is no budget."""
    aim, items = fl.NashWelfare(unit="clicks", offset=0), np.arange(scores.shape[1])
    return fl.fairest(scores, items, aim, max_loss=1, tolerance=1e-4, **POOLED | {"k": k})


def nash_by_cvxpy(scores, k):
    """The optimum, and the solver's own time, with a matrix of slot probabilities for each list."""
    import cvxpy as cp
    from scipy import sparse

    (lists, n), v = scores.shape, fl.position_weights("logarithmic", k)
    matrices = cp.Variable((lists * n, k), nonneg=True)
    by_item = sparse.hstack([sparse.diags_array(row) for row in scores])
    by_list = sparse.kron(sparse.eye_array(lists), np.ones((1, n)))
    problem = cp.Problem(
        cp.Maximize(cp.sum(cp.log(by_item @ (matrices @ v)))),
        [by_list @ matrices == 1, cp.sum(matrices, axis=1) <= 1],
    )
    times = {}
    for solver in (cp.SCS, cp.CLARABEL):  # The last is the more precise.
        start = time.perf_counter()
        problem.solve(solver)
        times[solver] = time.perf_counter() - start
    return problem.value / n, times


def nash_welfare():
    scores = clicks(100, 50)
    best, times = nash_by_cvxpy(scores, 5)
    ours, batch = seconds(partial(nash, scores, 5)), nash(scores, 5)
    peers = "; ".join(f"{each / ours:,.0f}× faster than {name}" for name, each in times.items())
    report(
        "Nash welfare of clicks, 100 lists of 50×5",
        f"{abs(best - batch.welfare):.0e} from cvxpy's optimum, in {duration(ours)}; {peers}",
    )
    scores = clicks(1000, 500)
    ours, sort = in_turns(partial(nash, scores, K), partial(np.argsort, scores))
    report(
        "The same, 1,000 lists of 500×10",
        f"a proven gap of {nash(scores, K).gap[0]:.0e}; {duration(ours)}, {ours / sort:.0f} sorts",
    )


def main():
    nash_welfare()
    scores, sellers = marketplace(50_000, np.random.default_rng(0))
    quota = fl.Quota(each=(5, 5000), unit="impressions")
    solve = partial(fl.solve_batch, scores, sellers, quota, **POOLED)
    timed("50,000 lists, 5 to 5,000 impressions for each of 10,000 sellers", solve, scores, 1)
    on_movies()
