"""`OnlineRanker` and the ledger's constraints: speed, memory and fairness against their targets."""

from itertools import cycle

import numpy as np
import psutil

import fairlp as fl
from benchmarks.harness import DATA, duration, report, seconds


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
            "at most 4×",
            ours <= 4 * sort,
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
    report(work, f"changes by {growth / 1e6:+.1f} MB", "flat", growth < count // 2)


def movies() -> None:
    import pandas as pd

    table = pd.read_csv(DATA / "movies" / "candidates.csv.gz")
    scores, eras = (table[name].to_numpy().reshape(-1, 100) for name in ("score", "era"))
    for constraint in (fl.DemographicParity(), fl.DisparateTreatment()):
        best = fl.solve_batch(scores, eras, constraint, k=10, scope="pooled").utility.mean()
        for name, key, ratio, kept in (
            ("cold", np.zeros(len(scores)), 0.99, 0.995),
            ("under drift", (eras == "new").sum(1), 0.97, 0.99),
        ):
            ranker = fl.OnlineRanker(constraint, k=10, rng=0)
            for user in np.argsort(key, kind="stable"):
                ranker.rank(scores[user], eras[user])
            audit = ranker.audit()
            report(
                f"`OnlineRanker`, movies by era, {type(constraint).__name__}, {name}",
                f"ratio {audit.ratio:.4f}, {audit.utility / best:.2%} of the best in hindsight",
                f"{ratio}, {kept:.1%}",
                audit.ratio >= ratio and audit.utility >= kept * best,
            )


def multi_session() -> None:
    rng, groups = np.random.default_rng(0), np.resize(["a", "b"], 30)
    for catch_up, fading, target in (
        (0, 1.0, "constant"),
        (None, 0.99, "fading with the discount"),
    ):
        ledger = fl.Ledger({"a": 650, "b": 350}, discount=0.99)
        ledger.record_ranking([0], [5.0], ["a"])
        start, error = ledger.levels["a"], 0.0
        for step in range(1, 1001):
            ledger.record(fl.solve(rng.random(30), groups, fl.MultiSession(ledger, catch_up), k=10))
            gap = ledger.levels["a"] - ledger.levels["b"]
            error = max(error, abs(gap / start - fading**step))
        report(
            f"`MultiSession(catch_up={catch_up})`, 1,000 synthetic requests",
            f"gap off by {error:.0e} of its start",
            f"{target}, to 1e-8",
            error <= 1e-8,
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
    report(work, f"{apart:.1%} apart", "within 2%", apart <= 0.02)
    default, slides = (
        1 - np.divide(*_serve_viewers((1, 1), rule).sum(1)) for rule in ("attainable", "slides")
    )
    measured = f"lose {default:.1%} ({slides:.1%} under the slides' rule)"
    report("`SourceParity`, identical viewer groups", measured, "under 3%", default < 0.03)


def main() -> None:
    speed()
    memory()
    if (DATA / "movies").exists():
        movies()
    multi_session()
    source_parity()
