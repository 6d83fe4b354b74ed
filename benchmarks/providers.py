"""Fair exposure for thousands of providers: the movies by film, and a synthetic marketplace."""

import time

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl
from benchmarks.harness import (
    DATA,
    duration,
    in_fresh_process,
    in_turns,
    peak_bytes,
    report,
    seconds,
)

K = 10
WEIGHTS = fl.position_weights("logarithmic", K)
POOLED = {"k": K, "scope": "pooled", "progress": False}
GINI_BUDGETS = (0.003024, 0.007347, 0.021788, 0.073045)


def movies():
    """Scores, film codes and genres, each of shape (2581, 100)."""
    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    codes = (pd.factorize(table[name], sort=True)[0] for name in ("film", "genre"))
    return [each.reshape(-1, 100) for each in (table["score"].to_numpy(), *codes)]


def marketplace(size, rng):
    """Synthetic scores and providers of `size` lists of 100, with a provider for every five lists.

    Provider j has appeal ``(j + 10)^-0.9``, and is drawn in proportion to it. The lists are made in
    pieces, so that they set no peak of memory.
    """
    appeal = (np.arange(size // 5) + 10.0) ** -0.9
    quality, chances = (appeal / appeal[0]) ** 0.25, appeal / appeal.sum()
    scores, providers = np.empty((size, 100)), np.empty((size, 100), np.int64)
    for at in range(0, size, 10_000):
        some = slice(at, at + 10_000)
        providers[some] = rng.choice(len(appeal), providers[some].shape, p=chances)
        scores[some] = quality[providers[some]] * rng.lognormal(0, 0.4, providers[some].shape)
    return scores, providers


def floors(providers, part=0.5, least=1):
    """Floors on total exposure: `part` of an equal share, but at most 0.3 a candidacy.

    Providers with fewer than `least` candidacies have none.
    """
    counts = np.bincount(providers.ravel())
    equal = len(providers) * WEIGHTS.sum() / np.count_nonzero(counts)
    return np.minimum(part * equal, 0.3 * counts) * (counts >= least)


def as_shares(totals, size, **options):
    """Floors on total exposure over `size` lists, as a constraint."""
    shares = (totals / (size * WEIGHTS.sum())).tolist()
    return fl.ExposureShare({g: (share, 1.0) for g, share in enumerate(shares) if share}, **options)


def highs(scores, providers, totals):
    """The time and utility of HiGHS's quickest form: y[list, item, j] is P(item in the top j)."""
    (size, n), count = scores.shape, scores.size * K
    drops, columns = WEIGHTS - np.append(WEIGHTS[1:], 0), np.arange(count)
    slots = sparse.csr_array((np.ones(count), (columns // (n * K) * K + columns % K, columns)))
    gains = sparse.csr_array((np.tile(drops, scores.size), (np.repeat(providers, K), columns)))
    start = time.perf_counter()
    program = linprog(
        -np.outer(scores, drops).ravel(),
        -gains,
        -totals,
        slots,
        np.tile(np.arange(1, K + 1), size),
        (0, 1),
        options={"presolve": False},
    )
    return time.perf_counter() - start, -program.fun


def timed(scores, solve):
    """The result of `solve`, its time, and that time in words."""
    ours, sort = in_turns(solve, lambda: np.argsort(scores))
    return solve(), ours, in_words(ours, sort)


def in_words(ours, sort):
    return f"{duration(ours)}, {ours / sort:.0f} sorts"


def kept(batch):
    """A batch's utility and gap, as parts of the greedy utility."""
    greedy = batch.greedy_utility.mean()
    return f"{batch.utility.mean() / greedy:.6f} of greedy, gap {batch.gap[0] / greedy:.0e}"


def against_highs(scores, providers, name):
    totals = floors(providers)
    shares = as_shares(totals, len(scores))
    batch, ours, words = timed(scores, lambda: fl.solve_batch(scores, providers, shares, **POOLED))
    theirs, best = highs(scores, providers, totals)
    report(
        f"Movies, floors on {name}",
        f"{kept(batch)}; {words}; {theirs / ours:.0f}× faster than HiGHS "
        f"({duration(theirs)}, {best / batch.greedy_utility.sum():.6f})",
    )


def gini(scores, films):
    for loss in GINI_BUDGETS:
        batch, _, words = timed(
            scores, lambda loss=loss: fl.fairest(scores, films, fl.Gini(), max_loss=loss, **POOLED)
        )
        report(f"Movies, least Gini by film at `max_loss={loss}`", f"{batch.gini:.4f}; {words}")


def delivered(scores, films, genres):
    """Rounding, and a rule, with floors on the films that have ten candidacies or more."""
    totals, groups = floors(films, least=10), {"film": films, "genre": genres}
    shares = as_shares(totals, len(scores), on="film")
    batch, free, _ = timed(scores, lambda: fl.solve_batch(scores, groups, shares, **POOLED))
    shown = batch.round(on_infeasible="closest")
    taken = seconds(lambda: batch.round(on_infeasible="closest"), repeats=1)
    utility = (np.take_along_axis(scores, shown, 1) @ WEIGHTS).sum()
    got = np.bincount(
        np.take_along_axis(films, shown, 1).ravel(), np.tile(WEIGHTS, len(shown)), len(totals)
    )
    missed, cost = np.sum(got < totals * (1 - 1e-9)), 1 - utility / batch.utility.sum()
    report(
        "Movies, `round()` with floors on films of ten candidacies or more",
        f"{missed} floors missed, for {cost:.2%} more utility; {duration(taken)}",
    )
    both = [shares, fl.AtMost(5, on="genre")]
    batch, ours, words = timed(
        scores, lambda: fl.solve_batch(scores, groups, both, tolerance=1e-3, **POOLED)
    )
    report(
        "The same floors, and at most 5 a genre, `tolerance=1e-3`",
        f"{kept(batch)}; {words}; {ours / free:.1f}× the time without the rule",
    )


def synthetic(size):
    """The marketplace's time, its words, and the process's peak memory over the input."""
    for lists in (2000, size):  # the first only loads the kernels
        scores, providers = marketplace(lists, np.random.default_rng(0))
        shares, start = as_shares(floors(providers), lists), time.perf_counter()
        batch = fl.solve_batch(scores, providers, shares, **POOLED)
    ours, peak = time.perf_counter() - start, peak_bytes() / (scores.nbytes + providers.nbytes)
    sort = seconds(lambda: np.argsort(scores), repeats=3)
    return ours, f"{kept(batch)}; {in_words(ours, sort)}", peak


def main():
    scores, films, genres = movies()
    against_highs(scores, films, "1,869 films")
    for count in (64, 256):
        against_highs(scores, films % count, f"{count} groups")
    gini(scores, films)
    delivered(scores, films, genres)
    tenth, words, _ = in_fresh_process(synthetic, 100_000)
    report("Synthetic marketplace, floors: 100,000 lists, 20,000 providers", words)
    ours, words, peak = in_fresh_process(synthetic, 1_000_000)
    report(
        "The same with 1,000,000 lists, 200,000 providers",
        f"{words}; {ours / tenth:.1f}× that time; peak memory {peak:.1f}× the scores and labels",
    )
