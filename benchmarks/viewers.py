"""The viewers' side: floors on each list's utility, and lists that count by their traffic."""

import time
from functools import partial

import numpy as np

import fairlp as fl
from benchmarks.harness import duration, in_fresh_process, in_turns, peak_bytes, report, seconds
from benchmarks.providers import POOLED, WEIGHTS, marketplace, movies

FLOORS = (0.9, 0.95, 0.98)


def least_gini(scores, providers, keep=None, **options):
    floor = keep and fl.UtilityFloor(keep)
    return fl.fairest(
        scores, providers, fl.Gini(), max_loss=0.02, subject_to=floor, **POOLED, **options
    )


def floors(scores, films):
    free = least_gini(scores, films)
    report(
        "Movies, least Gini by film at `max_loss=0.02`, without a floor",
        f"{free.gini:.4f}; {np.mean(free.loss > 0.1):.0%} of the lists lose over 10%, and the "
        f"worst {free.loss.max():.0%}",
    )
    for keep in FLOORS:
        solve = partial(least_gini, scores, films)
        ours, without = in_turns(partial(solve, keep), solve)
        batch = solve(keep)
        shown = batch.round(on_infeasible="closest")
        taken = seconds(partial(batch.round, on_infeasible="closest"), repeats=1)
        kept = np.take_along_axis(scores, shown, 1) @ WEIGHTS / batch.greedy_utility
        totals = np.bincount(
            np.take_along_axis(films, shown, 1).ravel(),
            np.tile(WEIGHTS, len(shown)),
            films.max() + 1,
        )
        gini = abs(totals - totals[:, None]).mean() / (2 * totals.mean())
        report(
            f"The same with `UtilityFloor({keep})`",
            f"{batch.gini:.4f}; {ours / without:.1f}× the time without. `round()` leaves "
            f"{np.sum(kept < keep - 1e-12)} lists under the floor, with a Gini of {gini:.4f}, in "
            f"{duration(taken)}",
        )


def film_floors(films, traffic):
    """As `providers.floors`, but for lists with this traffic, and as a constraint."""
    counts = np.bincount(films.ravel(), traffic.repeat(films.shape[1]))
    shares = np.minimum(0.5 / len(counts), 0.3 * counts / (traffic.sum() * WEIGHTS.sum()))
    return fl.ExposureShare({film: (share, 1.0) for film, share in enumerate(shares.tolist())})


def with_traffic(name, solve, size, repeats=7):
    """`solve` takes each list's traffic, and returns the call to time without it and with it."""
    traffic = np.random.default_rng(0).lognormal(0, 2, size)
    calls = partial(solve(traffic), traffic=traffic), solve(np.ones(size))
    ours, without = in_turns(*calls, repeats=repeats)
    report(f"{name}, with synthetic `traffic`", f"{ours / without:.1f}× the time without")


def traffic(scores, films, genres):
    def batch(groups, constraint):
        return partial(fl.solve_batch, scores, groups, constraint, **POOLED)

    def fairest(groups, aim):
        return partial(fl.fairest, scores, groups, aim, max_loss=0.02, **POOLED)

    for name, solve in {
        "parity of two groups": lambda _: batch(films % 2, fl.DemographicParity()),
        "treatment by genre": lambda _: batch(genres, fl.DisparateTreatment(0.8)),
        "floors on films": lambda traffic: batch(films, film_floors(films, traffic)),
        "Gini by film": lambda _: fairest(films, fl.Gini()),
        "Nash welfare by film": lambda _: fairest(films, fl.NashWelfare()),
    }.items():
        with_traffic(f"Movies, {name}", solve, len(scores))


def synthetic(keep):
    """The Gini of the marketplace of 100,000 lists, its time, and the process's peak memory."""
    for lists in (2000, 100_000):  # the first only loads the kernels
        scores, providers = marketplace(lists, np.random.default_rng(0))
        start = time.perf_counter()
        batch = least_gini(scores, providers, keep)
    return time.perf_counter() - start, peak_bytes(), batch.gini


def main():
    scores, films, genres = movies()
    floors(scores, films)
    traffic(scores, films, genres)
    (free, free_peak, _), (ours, peak, gini) = (in_fresh_process(synthetic, k) for k in (None, 0.9))
    report(
        "Synthetic marketplace of 100,000 lists, least Gini with `UtilityFloor(0.9)`",
        f"{gini:.4f}; {duration(ours)}, {ours / free:.1f}× the time and {peak / free_peak:.2f}× "
        "the peak memory without",
    )
    large = marketplace(100_000, np.random.default_rng(0))
    with_traffic("The same without the floor", lambda _: partial(least_gini, *large), 100_000, 1)
