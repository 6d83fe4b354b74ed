"""The quick paths beside the slow ones: one table of the calls that users make.

If ``FAIRLP_BASELINE`` names a checkout of another version, each row is also timed there, in turns
with this one. So this file uses only the public names, and nothing else in `benchmarks`.

    python benchmarks/paths.py [WORD ...]    only the rows that have one of these words
"""

import os
import subprocess
import sys
import time
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import fairlp as fl

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FAIRLP_DATA", ROOT.parent / "shared" / "data"))
BATCH = {"k": 10, "progress": False}
POOLED = BATCH | {"scope": "pooled"}
FOUR_FIFTHS = fl.DemographicParity(0.8)


@cache
def movies():
    """The scores, and codes for each other column, all of shape (2581, 100)."""
    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    codes = {name: pd.factorize(table[name], sort=True)[0] for name in ("film", "era", "genre")}
    codes = {name: each.reshape(-1, 100) for name, each in codes.items()}
    return table["score"].to_numpy().reshape(-1, 100), codes


def requests(serve, make=lambda scores, groups, ids: (scores, groups), n=100, count=3):
    """Work that calls `serve` on the next of 200 synthetic lists, as `make` presents each.

    The lists change because a processor learns the branches of one that repeats.
    """
    rng = np.random.default_rng(0)
    ids = np.array([rng.choice(10_000, n, replace=False) for _ in range(200)])
    groups = ids % count
    scores = rng.random(ids.shape) * 0.9 ** (groups % 3)
    given, rows = cycle(list(map(make, scores, groups, ids))), cycle(scores)
    return lambda: serve(*next(given)), lambda: np.argsort(next(rows))


def one_list(constraints=None, count=3, n=100, **options):
    return requests(partial(draw, constraints=constraints, **options), n=n, count=count)


def draw(scores, groups, constraints=None, **options):
    return fl.solve(scores, groups, constraints, k=10, **options).sample()


def from_series():
    names = np.array(["new", "known", "classic"])
    return requests(
        draw, lambda scores, groups, ids: (pd.Series(scores, ids), pd.Series(names[groups], ids))
    )


def from_catalogue():
    catalogue = np.arange(10_000) % 3
    return requests(
        lambda scores, ids: draw(scores, catalogue, items=ids), lambda scores, _, ids: (scores, ids)
    )


def with_cap():
    constraints = [fl.DemographicParity(on="group"), fl.AtMost(2, on="seller")]
    return requests(
        partial(draw, constraints=constraints),
        lambda scores, groups, ids: (scores, {"group": groups, "seller": ids % 17}),
    )


def on_movies(solve, groups, *arguments, **options):
    """Work that calls `solve` on all the movies, grouped by one column or by several."""
    scores, codes = movies()
    labels = codes[groups] if isinstance(groups, str) else {name: codes[name] for name in groups}
    return partial(solve, scores, labels, *arguments, **options), partial(np.argsort, scores)


def each_list(groups, constraints, solve=fl.solve_batch, **options):
    def work(*arguments):
        return solve(*arguments, **BATCH | options).sample()

    return on_movies(work, groups, constraints)


def plain_batch(count):
    rng = np.random.default_rng(0)
    groups = rng.integers(count, size=(20_000, 100))
    scores = rng.random(groups.shape) * 0.9**groups
    return lambda: fl.solve_batch(scores, groups, **BATCH).sample(), scores.argsort


def tags():
    """Parity at 0.8 in each of 1,000 synthetic lists, between 20 tags of which an item has 4."""
    rng = np.random.default_rng(0)
    tagged = fl.Membership(rng.random((5000, 20)) < np.linspace(0.3, 0.1, 20))
    items = np.array([rng.choice(5000, 100, replace=False) for _ in range(1000)])
    scores, parity = rng.random(items.shape), fl.DemographicParity(0.8, missing="ignore")
    options = BATCH | {"items": items, "on_infeasible": "closest"}
    return lambda: fl.solve_batch(scores, tagged, parity, **options).sample(), scores.argsort


def pooled(groups, constraints, **options):
    return on_movies(fl.solve_batch, groups, constraints, **POOLED | options)


def impressions():
    """A quota for each film that is in 30 lists or more."""
    films = np.flatnonzero(np.bincount(movies()[1]["film"].ravel()) >= 30).tolist()
    return pooled("film", fl.Quota(dict.fromkeys(films, (8, None)), unit="impressions"))


def on_table(work):
    """Work on the movies as a pandas frame, given that and its greedy rankings."""
    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    columns = {"query": "user", "item": "film", "group": "genre", "k": 10}
    return partial(work, table, fl.rerank(table, [], **columns), columns), movies()[0].argsort


def gini(solve=fl.fairest, **options):
    return on_movies(solve, ("film", "era", "genre"), fl.Gini(on="film"), **POOLED | options)


def ears():
    chances = np.random.default_rng(0).beta(2, 8, (2000, 862))
    return lambda: fl.ears(chances, k=12, method="optimal").sample(), chances.argsort


CAP, CASCADE = fl.AtMost(3, on="genre"), fl.Cascade(0.9)
CROSSING = [CAP, fl.AtLeast(1, 1, top=5, on="era")]
BY_ERA, BOTH = fl.DemographicParity(0.8, on="era"), ("genre", "era")

# Each row builds two calls: the work, and a sort of its scores.
ROWS = {
    "One list: arrays, parity of 3 groups": one_list,
    "One list: reading `exposure`": lambda: requests(
        lambda *given: fl.solve(*given, k=10).exposure
    ),
    "One list: a share": lambda: one_list(fl.ExposureShare({2: (0.3, 1.0)})),
    "One list: `items`, from a catalogue of 10,000": from_catalogue,
    "One list: pandas Series, with text labels": from_series,
    "One list: 18 groups, at 0.8": lambda: one_list(FOUR_FIFTHS, 18),
    "One list: the same of 5,000 candidates": lambda: one_list(FOUR_FIFTHS, 18, 5000),
    "One list: a cascade": lambda: one_list(attention=CASCADE),
    "One list: parity and a cap": with_cap,
    "One list: `fairest`, at 1%": lambda: requests(
        lambda *given: fl.fairest(*given, k=10, max_loss=0.01).sample()
    ),
    'One list: `method="dual"`': lambda: one_list(method="dual"),
    "One list: `OnlineRanker.rank`": lambda: requests(fl.OnlineRanker(k=10, rng=0).rank),
    "Each list: 20,000 synthetic, 2 groups": lambda: plain_batch(2),
    "Each list: 20,000 synthetic, 5 groups": lambda: plain_batch(5),
    "Each list: parity by era": lambda: each_list("era", None),
    "Each list: parity by genre": lambda: each_list("genre", None),
    "Each list: parity by genre, at 0.8": lambda: each_list("genre", FOUR_FIFTHS),
    "Each list: impact by genre": lambda: each_list("genre", fl.DisparateImpact()),
    "Each list: parity by genre and by era, at 0.8": lambda: each_list(
        BOTH, [fl.DemographicParity(0.8, on="genre"), BY_ERA]
    ),
    "Each list: 1,000 synthetic, 20 overlapping tags, at 0.8": tags,
    "Each list: parity by era at 0.8, and at most 3 a genre": lambda: each_list(
        BOTH, [BY_ERA, CAP], on_infeasible="closest"
    ),
    "Each list: parity by genre at 0.8, under a cascade": lambda: each_list(
        "genre", FOUR_FIFTHS, attention=CASCADE
    ),
    "Each list: `fairest` by genre, at 2%": lambda: each_list(
        "genre", None, fl.fairest, max_loss=0.02
    ),
    "Pooled: parity by genre, at 0.8": lambda: pooled("genre", FOUR_FIFTHS),
    "Pooled: Gini by film, at 2%": lambda: gini(max_loss=0.02),
    "Pooled: that Gini, with `UtilityFloor(0.9)`": lambda: gini(
        max_loss=0.02, subject_to=fl.UtilityFloor(0.9)
    ),
    "Pooled: that Gini, under crossing rules": lambda: gini(
        max_loss=0.02, subject_to=CROSSING, on_infeasible="closest"
    ),
    "Pooled: the default `frontier` of that Gini": lambda: gini(fl.frontier),
    "Pooled: parity by film at 0.1, under a cascade": lambda: pooled(
        "film", fl.DemographicParity(0.1), attention=CASCADE
    ),
    "Pooled: 8 impressions for each of 719 films": impressions,
    "Table: `rerank` by genre, at 0.8": lambda: on_table(
        lambda table, _, columns: fl.rerank(table, FOUR_FIFTHS, **columns)
    ),
    "Table: `audit`": lambda: on_table(
        lambda table, ranked, columns: fl.audit(table, ranked, **columns)
    ),
    "EARS: 2,000 synthetic users, optimal, 12 of 862": ears,
}


def seconds(call, least=0.03):
    """The time of one call, from a run of at least `least` seconds."""
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < least:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


@cache
def warm(row):
    """A row's two calls, after a first run."""
    calls = ROWS[row]()
    seconds(calls[0])
    return calls


def baseline_seconds(process, row):
    print(row, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(words=()):
    timers = [lambda row: seconds(warm(row)[0]), lambda row: seconds(warm(row)[1])]
    if checkout := os.getenv("FAIRLP_BASELINE"):
        command, pipe = [sys.executable, __file__, "--serve"], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": checkout}
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        timers.append(partial(baseline_seconds, process))
    for row in ROWS:
        if not words or any(word in row for word in words):
            turns = 21 if timers[0](row) < 0.15 else 3
            runs = [[timer(row) for timer in timers] for _ in range(turns)]
            ours, sort, *theirs = map(median, zip(*runs, strict=True))
            versus = "".join(
                f"; {each / ours:.2f}× as fast as the baseline" for each in theirs if each
            )
            taken = f"{ours * 1e6:.3g} µs" if ours < 1e-3 else f"{ours * 1e3:,.1f} ms"
            print(f"| {row} | {taken}, {ours / sort:,.0f} sorts{versus} |", flush=True)


if __name__ == "__main__":
    fl.warmup()
    if sys.argv[1:] == ["--serve"]:
        for line in sys.stdin:
            try:
                print(seconds(warm(line.strip())[0]), flush=True)
            except AttributeError:  # This version lacks a name that the row needs.
                print(0.0, flush=True)
    else:
        main(sys.argv[1:])
