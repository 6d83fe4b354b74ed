"""What rules, overlapping groups and the cascade cost in time, on lists of 100 and ten slots."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

import fairlp as fl
from benchmarks.harness import DATA, duration, in_turns, report, seconds

K = 10
PARITY = fl.DemographicParity(on="era")
CAP = fl.AtMost(3, on="genre")
SPACING = fl.AtMost(1, within=3, on="genre")
TIMES = "{:.1f}× each list, {:.1f}× pooled, {:.1f}× online"


def movies():
    """Scores and codes of era and genre, each (2581, 100). Era 0 is the commonest, 2 the rarest."""
    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    codes = {on: table[on].value_counts().index.get_indexer(table[on]) for on in ("era", "genre")}
    groups = {on: each.reshape(-1, 100) for on, each in codes.items()}
    return table["score"].to_numpy().reshape(-1, 100), groups


def batch(scores, groups, scope):
    options = {"k": K, "scope": scope, "on_infeasible": "closest", "progress": False}
    return lambda constraints: fl.solve_batch(scores, groups, constraints, **options).sample(rng=0)


def online(scores, groups):
    requests = [(u, {on: each[at] for on, each in groups.items()}) for at, u in enumerate(scores)]

    def serve(constraints):
        ranker = fl.OnlineRanker(constraints, k=K, on_infeasible="closest")
        for request in requests:
            ranker.rank(*request)

    return serve


def beside_parity(run, rules):
    """The time with the rules, over the time without."""
    without, ruled = in_turns(lambda: run([PARITY]), lambda: run([PARITY, *rules]))
    return ruled / without


def bite(scores, groups, rules):
    """How often the rules cost a fair list some utility, and how often they rule out parity."""
    free, ruled = (
        fl.solve_batch(scores, groups, [PARITY, *own], k=K, on_infeasible="closest")
        for own in ([], rules)
    )
    binding = ruled.closest | (ruled.utility < free.utility * (1 - 1e-9))
    return f"binds in {binding.mean():.0%}, closest in {ruled.closest.mean():.0%}"


def by_milp(scores, bounds):
    """The best ranking's utility, where each of `bounds` is (items, slots, least, most)."""
    n, gains = len(scores), np.outer(scores, fl.position_weights("logarithmic", K)).ravel()
    items, slots, least, most = zip(*bounds, strict=True)
    counts = sparse.csr_array([np.outer(*pair).ravel() for pair in zip(items, slots, strict=True)])
    rows = [
        LinearConstraint(sparse.kron(sparse.eye(n), np.ones((1, K))), 0, 1),
        LinearConstraint(sparse.kron(np.ones((1, n)), sparse.eye(K)), 1, 1),
        LinearConstraint(counts, least, most),
    ]
    exact = {"mip_rel_gap": 0}
    return -milp(-gains, constraints=rows, integrality=1, bounds=Bounds(0, 1), options=exact).fun


def alone(work, scores, groups, rules, bounds):
    """Rules alone against `milp`, which takes ``bounds(era, genre)`` of the first 30 lists."""
    run = batch(scores, groups, "query")
    ours = seconds(lambda: run(rules), repeats=3) / len(scores)
    found = fl.solve_batch(scores, groups, rules, k=K, on_infeasible="closest")
    some = np.flatnonzero((found.status == "optimal") & (found.sample().min(1) >= 0))[:30]
    programs = [(scores[at], bounds(groups["era"][at], groups["genre"][at])) for at in some]
    np.testing.assert_allclose([by_milp(*each) for each in programs], found.utility[some])
    theirs = seconds(lambda: [by_milp(*each) for each in programs], repeats=1) / len(some)
    report(work, f"{duration(ours)} a list, {theirs / ours:,.0f}× faster than `milp`")


def caps(era, genre):
    return [(genre == g, np.ones(K), 0, 3) for g in np.unique(genre)]


def caps_and_floor(era, genre):
    return [*caps(era, genre), (era == 1, np.arange(K) < 5, 1, K)]


def spacing(scores, groups, paths):
    """One of a genre in any three slots, against a cap on the whole list and against no rule."""

    def windows(era, genre):
        slots = [(begin <= np.arange(K)) & (np.arange(K) < begin + 3) for begin in range(K - 2)]
        return [(genre == g, each, 0, 1) for g in np.unique(genre) for each in slots]

    def utility(*rules):
        return fl.solve_batch(scores, groups, list(rules), k=K, progress=False).utility.sum()

    def gini(rules):
        options = {"k": K, "max_loss": 0.02, "scope": "pooled", "progress": False}
        return lambda: fl.fairest(scores, by_film, fl.Gini(on="film"), subject_to=rules, **options)

    films = pd.read_csv(DATA / "movies" / "candidates.csv.gz")["film"]
    by_film = groups | {"film": pd.factorize(films)[0].reshape(scores.shape)}
    kept = [utility(fl.AtMost(1, within=w, on="genre")) / utility() for w in (2, 3)]
    report("One of a genre in any 2 or 3 slots", "keeps {:.6f} or {:.6f} of utility".format(*kept))
    alone("One of a genre in any 3 slots, alone", scores, groups, [SPACING], windows)
    spaced, capped = in_turns(lambda: paths[0]([SPACING]), lambda: paths[0]([CAP]))
    report("Its time over that of at most 3 a genre", f"{spaced / capped:.1f}×")
    times = [beside_parity(run, [SPACING]) for run in paths]
    report("Parity and that spacing", TIMES.format(*times))
    spaced, free = in_turns(gini([SPACING]), gini([]), repeats=3)
    report("Least Gini by film within a 2% budget, and that spacing", f"{spaced / free:.1f}×")


def by_highs(scores, tags):
    """A call that returns the best utility under parity. Its matrices are built outside it."""
    n, v = len(scores), fl.position_weights("logarithmic", K)
    means = tags.T / tags.sum(axis=0)[:, None]
    parity = (means[1:] - means[0]) / means.max()
    equal = sparse.vstack([sparse.kron(np.ones((1, n)), sparse.eye(K)), sparse.kron(parity, [v])])
    rows = sparse.kron(sparse.eye(n), np.ones((1, K)), "csc"), np.ones(n), equal.tocsc()
    levels, cost = np.append(np.ones(K), np.zeros(len(parity))), -np.outer(scores, v).ravel()
    return lambda: -linprog(cost, *rows, levels).fun


def each_alone(scores, groups, **options):
    """A call that solves and samples each list."""
    lists = list(zip(scores, groups, strict=True))
    return lambda: [fl.solve(*one, k=K, **options).sample() for one in lists]


def overlapping():
    """Synthetic: an item has one of five tags, and others with chance 0.2. Scores fall by tag."""
    rng = np.random.default_rng(0)
    tags = np.eye(5, dtype=bool)[rng.integers(5, size=(8, 100))] | (rng.random((8, 100, 5)) < 0.2)
    scores = rng.random((8, 100)) * (1 - tags @ np.linspace(0, 0.3, 5) / tags.sum(axis=2))
    members, peers = list(map(fl.Membership, tags)), list(map(by_highs, scores, tags))
    for u, groups, peer in zip(scores, members, peers, strict=True):
        np.testing.assert_allclose(fl.solve(u, groups, k=K).utility, peer())
    lists = [[np.flatnonzero(row).tolist() for row in own] for own in tags]
    calls = each_alone(scores, members), each_alone(scores, lists), lambda: [p() for p in peers]
    ours, listed, theirs = np.divide(in_turns(*calls), len(peers))
    report(
        "`solve` and `sample`, 5 overlapping groups as a `Membership`",
        f"{duration(ours)}, {theirs / ours:,.0f}× faster than HiGHS ({duration(theirs)}); "
        f"{duration(listed)} with lists of labels",
    )


def cascade(scores, eras):
    """Scores are scaled to be probabilities."""
    scores, options = scores / scores.max(), {"attention": fl.Cascade(), "on_infeasible": "closest"}
    ours, plain = in_turns(*(each_alone(scores[:200], eras[:200], **own) for own in (options, {})))
    many, many_plain = in_turns(
        lambda: fl.solve_batch(scores, eras, k=K, **options).sample(),
        lambda: fl.solve_batch(scores, eras, k=K).sample(),
    )
    report(
        "`solve` and `sample`, parity by era under `Cascade`",
        f"{duration(ours / 200)}, {ours / plain:.1f}× the time with position weights; "
        f"{many / many_plain:.1f}× in a batch",
    )


def main():
    scores, groups = movies()
    paths = batch(scores, groups, "query"), batch(scores, groups, "pooled"), online(scores, groups)
    floor = fl.AtLeast(1, 1, top=5, on="era")
    for name, rules in {
        "at most 3 a genre": [CAP],
        "`FairPrefixes`, p=0.35": [fl.FairPrefixes(1, p=0.35, on="era")],
        "`FairPrefixes`, p=0.5": [fl.FairPrefixes(1, p=0.5, on="era")],
        "a floor and a pin": [floor, fl.Pin(0, slot=3, on="era")],
    }.items():
        times = [beside_parity(run, rules) for run in paths]
        report(f"Parity and {name} ({bite(scores, groups, rules)})", TIMES.format(*times))
    alone("At most 3 a genre, alone", scores, groups, [CAP], caps)
    alone("The same and a floor by era, which cross", scores, groups, [CAP, floor], caps_and_floor)
    spacing(scores, groups, paths)
    overlapping()
    cascade(scores, groups["era"])
