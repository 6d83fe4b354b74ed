"""`OnlineRanker` and the ledger's constraints: speed, memory, fairness and utility."""

from collections import deque
from functools import partial
from itertools import cycle

import numpy as np
import psutil

import fairlp as fl
from benchmarks.harness import DATA, duration, in_turns, report, seconds

WEIGHTS = fl.position_weights("logarithmic", 10)


def speed() -> None:
    # Fresh lists each call, because a processor learns the branches of a list that repeats.
    rng = np.random.default_rng(0)
    scores, groups = rng.random((200, 1000)), rng.integers(0, 3, (200, 1000))
    requests = cycle(list(zip(scores * 0.9**groups, groups, strict=True)))
    for constraint in (fl.DemographicParity(), fl.DisparateTreatment(), fl.DisparateImpact()):
        ranker = fl.OnlineRanker(constraint, k=10, rng=0)
        ours = seconds(lambda ranker=ranker: ranker.rank(*next(requests)))
        sort = seconds(lambda: np.argsort(next(requests)[0]))
        report(
            f"`OnlineRanker.rank`, 1,000 candidates, k=10, {type(constraint).__name__}",
            f"{duration(ours)}, {ours / sort:.1f}× `np.argsort`",
        )


def memory(count: int = 1_000_000) -> None:
    rng = np.random.default_rng(0)
    scores, groups = rng.random((997, 50)), rng.integers(0, 3, (997, 50))
    requests = cycle(list(zip(scores * 0.9**groups, groups, strict=True)))
    ranker, held = fl.OnlineRanker(k=10, rng=0), []
    for part in (1000, count - 1000):
        for _ in range(part):
            ranker.rank(*next(requests))
        held.append(psutil.Process().memory_info().rss)
    growth = held[1] - held[0]
    work = f"`OnlineRanker`, resident memory over {count:,} requests"
    report(work, f"changes by {growth / 1e6:+.1f} MB")


def movie_columns(*names: str) -> list[np.ndarray]:
    """The scores, and these columns as codes."""
    import pandas as pd

    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    columns = table["score"].to_numpy(), *(pd.factorize(table[n], sort=True)[0] for n in names)
    return [column.reshape(-1, 100) for column in columns]


def _request_seconds(constraints, scores: np.ndarray, groups) -> float:
    ranker = fl.OnlineRanker(constraints, k=10, rng=0)
    requests = list(zip(scores, groups, strict=True))
    return seconds(lambda: [ranker.rank(*request) for request in requests]) / len(requests)


def movies() -> None:
    scores, eras, genres = movie_columns("era", "genre")
    new = (eras == 1).sum(1)  # the eras are classic, new and recent
    for constraint in (fl.DemographicParity(), fl.DisparateTreatment()):
        best = fl.solve_batch(scores, eras, constraint, k=10, scope="pooled").utility.mean()
        for name, key in (("cold", np.zeros(len(scores))), ("under drift", new)):
            ranker = fl.OnlineRanker(constraint, k=10, rng=0)
            for user in np.argsort(key, kind="stable"):
                ranker.rank(scores[user], eras[user])
            audit = ranker.audit()
            report(
                f"`OnlineRanker`, movies by era, {type(constraint).__name__}, {name}",
                f"ratio {audit.ratio:.4f}, {audit.utility / best:.2%} of the best in hindsight",
            )
    ranker = fl.OnlineRanker(k=10, rng=0)
    for *request, k in zip(
        scores, eras, np.random.default_rng(0).integers(3, 11, len(eras)), strict=True
    ):
        ranker.record(ranker.rank(*request, record=False)[:k], *request)
    report(
        "`OnlineRanker`, parity by era, lists cut to 3 to 10 slots",
        f"ratio {ranker.audit().ratio:.4f}",
    )
    parity = fl.DemographicParity(on="era")
    both = [{"era": era, "genre": genre} for era, genre in zip(eras, genres, strict=True)]
    ruled, free = (
        _request_seconds(c, scores, both) for c in ([parity, fl.AtMost(3, on="genre")], parity)
    )
    work = "`OnlineRanker.rank`, parity by era and at most 3 a genre"
    report(work, f"{duration(ruled)}, {ruled / free:.1f}× the time without the rule")


def late_records(delay: int = 100, passes: int = 4) -> None:
    scores, eras = movie_columns("era")
    best = fl.solve_batch(scores, eras, k=10, scope="pooled").utility.mean()
    ranker, waiting = fl.OnlineRanker(k=10, rng=0), deque()
    for request in list(zip(scores, eras, strict=True)) * passes:
        waiting.append((ranker.rank(*request, record=False), *request))
        if len(waiting) > delay:
            ranker.record(*waiting.popleft())
    audit = ranker.audit()
    report(
        f"`OnlineRanker`, parity by era, {passes} passes, each record {delay} requests late",
        f"ratio {audit.ratio:.4f}, {audit.utility / best:.2%} of the best in hindsight",
    )


def _film_shares(films: np.ndarray) -> tuple[np.ndarray, fl.ExposureShare]:
    """Each film's least share of the exposure, and the constraint that asks for those."""
    candidacies, whole = np.bincount(films.ravel()), len(films) * WEIGHTS.sum()
    floors = np.minimum(0.5 / len(candidacies), 0.3 * candidacies / whole)
    return floors, fl.ExposureShare({film: (floor, 1) for film, floor in enumerate(floors)})


def films(passes: int = 10) -> None:
    scores, films, eras = movie_columns("film", "era")
    floors, shares = _film_shares(films)
    best = fl.solve_batch(scores, films, shares, k=10, scope="pooled").utility.mean()
    ranker, rng = fl.OnlineRanker(shares, k=10, rng=0), np.random.default_rng(0)
    for _ in range(passes):
        for user in rng.permutation(len(scores)):
            ranker.rank(scores[user], films[user])
    audit = ranker.audit()
    unmet = np.maximum(floors - audit.by_group["share"], 0).sum() / floors.sum()
    many, few = _request_seconds(shares, scores, films), _request_seconds(None, scores, eras)
    report(
        f"`OnlineRanker`, floors on {len(floors):,} films, {passes} shuffled passes",
        f"{unmet:.2%} of the floors unmet, {audit.utility / best:.2%} of the best in hindsight; "
        f"a request costs {many / few:.2f}× one with 3 groups",
    )


def _floor_cost(goal, keep: float, scores: np.ndarray, groups: np.ndarray, **options) -> float:
    """The time of `rank` with a floor on utility over that without, at settled prices."""

    def serve(ranker: fl.OnlineRanker) -> None:
        for request in zip(scores, groups, strict=True):
            ranker.rank(*request)

    rankers = (fl.OnlineRanker(c, rng=0, **options) for c in ([fl.UtilityFloor(keep), goal], goal))
    floored, free = in_turns(*(partial(serve, ranker) for ranker in rankers))
    return floored / free


def floor_speed(keep: float = 0.95) -> None:
    rng = np.random.default_rng(0)
    for n, k, attention in (
        (20, 5, None),
        (1000, 10, None),
        (1000, 10, fl.Cascade(0.9, 0.3)),
        (20_000, 10, None),
        (1000, 100, None),
    ):
        groups = rng.integers(0, 3, (200, n))
        scores = rng.random(groups.shape) * 0.7**groups
        cost = _floor_cost(fl.DemographicParity(), keep, scores, groups, k=k, attention=attention)
        report(
            f"`OnlineRanker.rank` with `UtilityFloor({keep})`, {n:,} synthetic candidates, k={k}"
            + (", a cascade" if attention else ""),
            f"{cost:.2f}× the time without",
        )


def floor_on_movies(passes: int = 10) -> None:
    scores, films, eras = movie_columns("film", "era")
    greedy, (floors, shares) = np.sort(scores)[:, :-11:-1] @ WEIGHTS, _film_shares(films)

    def ratio(result) -> str:
        return f"ratio {result.ratio:.3f}"

    def unmet(result) -> str:
        got = result.by_group["policy" if isinstance(result, fl.PooledBatch) else "share"]
        return f"{np.maximum(floors - got, 0).sum() / floors.sum():.1%} unmet"

    for name, goal, groups, keep, fairness in (
        ("parity by era", fl.DemographicParity(), eras, 0.9, ratio),
        ("parity by era", fl.DemographicParity(), eras, 0.95, ratio),
        (f"floors on {len(floors):,} films", shares, films, 0.9, unmet),
    ):
        constraints, rng = [fl.UtilityFloor(keep), goal], np.random.default_rng(0)
        ranker = fl.OnlineRanker(constraints, k=10, rng=0)
        worst = max(
            1 - scores[user, ranker.rank(scores[user], groups[user])] @ WEIGHTS / greedy[user]
            for _ in range(passes)
            for user in rng.permutation(len(scores))
        )
        best = fl.solve_batch(
            scores, groups, constraints, k=10, scope="pooled", on_infeasible="closest"
        )
        report(
            f"`OnlineRanker` with `UtilityFloor({keep})`, {name}, {passes} shuffled passes",
            f"worst loss {worst:.2%}, {fairness(ranker.audit())} (pooled: {fairness(best)}); "
            f"{_floor_cost(goal, keep, scores, groups, k=10):.2f}× the time without",
        )


def _beside_hindsight(constraint, scores: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The ratio of the measures, from unclipped scores, and the part of the best utility kept."""
    ranker, shown = fl.OnlineRanker(constraint, k=10, rng=0), np.zeros(scores.shape)
    for row, *request in zip(shown, scores, groups, strict=True):
        row[ranker.rank(*request)] = WEIGHTS
    gains = shown * scores if constraint.gain == "score" else shown
    measures = np.divide(*(np.bincount(groups.ravel(), x.ravel()) for x in (gains, scores)))
    best = fl.solve_batch(scores, groups, constraint, k=10, scope="pooled", on_infeasible="closest")
    return measures.min() / measures.max(), (shown * scores).sum() / best.utility.sum()


def hard_scores(requests: int = 5000, streams: int = 9) -> None:
    def pareto(rng, groups):
        return rng.pareto(1.1, groups.shape) * 0.8**groups

    def lognormal(rng, groups):
        return rng.beta(2, 8, groups.shape) * 0.8**groups * rng.lognormal(0, 2, (requests, 1))

    def swapped(rng, groups):
        late = np.arange(requests)[:, None] >= requests // 2
        return rng.random(groups.shape) * 0.7 ** np.where(late, 2 - groups, groups) * 100.0**late

    treatment, impact = fl.DisparateTreatment(), fl.DisparateImpact()
    for constraint, name, draw in (
        (treatment, "Pareto(1.1) scores", pareto),
        (treatment, "the scale rises 100× as groups swap places", swapped),
        (impact, "Pareto(1.1) scores", pareto),
        (impact, "lognormal scales of requests", lognormal),
    ):
        figures = []
        for rng in map(np.random.default_rng, range(streams)):
            groups = rng.integers(0, 3, (requests, 50))
            figures.append(_beside_hindsight(constraint, draw(rng, groups), groups))
        (ratio, kept), (worst, _) = np.median(figures, axis=0), np.min(figures, axis=0)
        report(
            f"`OnlineRanker`, {type(constraint).__name__}, {name}; {streams} synthetic streams",
            f"median ratio {ratio:.3f} (worst {worst:.3f}), {kept:.1%} of the best in hindsight",
        )


def multi_session() -> None:
    rng, groups = np.random.default_rng(0), np.resize(["a", "b"], 30)
    for catch_up, fading, course in ((0, 1.0, "constant"), (None, 0.99, "fading")):
        ledger = fl.Ledger({"a": 650, "b": 350}, discount=0.99)
        ledger.record_ranking([0], [5.0], ["a"])
        start, error = ledger.levels["a"], 0.0
        for step in range(1, 1001):
            ledger.record(fl.solve(rng.random(30), groups, fl.MultiSession(ledger, catch_up), k=10))
            gap = ledger.levels["a"] - ledger.levels["b"]
            error = max(error, abs(gap / start - fading**step))
        report(
            f"`MultiSession(catch_up={catch_up})`, 1,000 synthetic requests",
            f"the gap is {course} to within {error:.0e} of its start",
        )


def multi_session_on_movies() -> None:
    scores, films, eras = movie_columns("film", "era")
    population = {era: len(np.unique(films[eras == era])) for era in range(3)}
    for floor in [], [fl.UtilityFloor(0.9)]:
        ledger, log = fl.Ledger(population, discount=1), []
        constraints = [*floor, fl.MultiSession(ledger)]
        for request in zip(scores, eras, strict=True):
            solution = fl.solve(*request, constraints, k=10, on_infeasible="closest")
            ledger.record(solution)
            log.append((solution.utility, solution.greedy_utility))
        (utility, greedy), levels = np.transpose(log), ledger.levels.values()
        report(
            "`MultiSession`, movies by era" + (", after `UtilityFloor(0.9)`" if floor else ""),
            f"keeps {utility.sum() / greedy.sum():.1%} of the utility, worst loss "
            f"{(1 - utility / greedy).max():.1%}, ratio of levels {min(levels) / max(levels):.3f}",
        )


def _serve_viewers(means: tuple[float, float], rule: str) -> np.ndarray:
    """Each viewer group's mean utility over 4,000 synthetic requests: received, and attainable."""
    rng, ledger, log = np.random.default_rng(0), fl.Ledger({0: 1, 1: 1}), []
    for viewer in rng.integers(0, 2, 4000):
        scores = rng.random(30) * means[viewer] * rng.uniform(0.7, 1.3)
        parity = fl.SourceParity(ledger, viewer, max_loss=0.3, rule=rule)
        solution = fl.solve(scores, np.arange(30) % 2, parity, k=10)
        ledger.record(solution)
        log.append((viewer, solution.utility, solution.attainable_utility))
    table = np.array(log)
    return np.array([table[table[:, 0] == viewer, 1:].mean(0) for viewer in (0, 1)]).T


def source_parity() -> None:
    received, _ = _serve_viewers((1, 0.8), "attainable")
    apart = 1 - received.min() / received.max()
    work = "`SourceParity`, viewer groups with means 1 and 0.8"
    report(work, f"{apart:.1%} apart")
    default, slides = (
        1 - np.divide(*_serve_viewers((1, 1), rule).sum(1)) for rule in ("attainable", "slides")
    )
    measured = f"lose {default:.1%} ({slides:.1%} under the slides' rule)"
    report("`SourceParity`, identical viewer groups", measured)


def main() -> None:
    speed()
    floor_speed()
    memory()
    if (DATA / "movies").exists():
        movies()
        late_records()
        films()
        floor_on_movies()
        multi_session_on_movies()
    hard_scores()
    multi_session()
    source_parity()
