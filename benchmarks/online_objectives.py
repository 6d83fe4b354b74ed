"""`OnlineRanker` under an objective: beside the pooled optimum and frozen prices, and its speed."""

from functools import partial

import numpy as np

import fairlp as fl
from benchmarks.harness import DATA, duration, in_turns, report, seconds
from benchmarks.serving import WEIGHTS, movie_columns

BUDGET = 0.02
GINI = fl.Gini()


def _ranker(objective=GINI, **options) -> fl.OnlineRanker:
    return fl.OnlineRanker(objective, k=10, max_loss=BUDGET, rng=0, **options)


def _serve(ranker: fl.OnlineRanker, scores: np.ndarray, groups: np.ndarray) -> fl.OnlineRanker:
    for request in zip(scores, groups, strict=True):
        ranker.rank(*request)
    return ranker


def _best(scores, groups, objective=GINI, max_loss=BUDGET, **options) -> fl.PooledBatch:
    return fl.fairest(scores, groups, objective, k=10, max_loss=max_loss, scope="pooled", **options)


def _frozen(prices: fl.Table, scores: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The Gini and the loss of sorting by score plus price. A newcomer gets the highest price."""
    by_group = np.full(max(groups.max(), *prices["group"]) + 1, max(prices["price"]))
    by_group[prices["group"]] = prices["price"]
    shown = np.argsort(-scores - by_group[groups])[:, :10]
    utility = np.take_along_axis(scores, shown, 1).sum(0) @ WEIGHTS
    winners = np.take_along_axis(groups, shown, 1).ravel()
    totals = np.bincount(winners, np.resize(WEIGHTS, len(winners)), len(by_group))
    totals = np.sort(totals[np.unique(groups)])
    gini = np.linspace(-1, 1, 2 * len(totals) + 1)[1::2] @ totals / totals.sum()
    return gini, 1 - utility / (np.sort(scores)[:, :-11:-1].sum(0) @ WEIGHTS)


def movies(passes: int = 10, orders: int = 5) -> None:
    scores, films = movie_columns("film")
    for floor in [], [fl.UtilityFloor(0.9)]:
        audits = []
        for rng in map(np.random.default_rng, range(10, 10 + orders)):
            users = np.concatenate([rng.permutation(len(scores)) for _ in range(passes)])
            audits.append(_serve(_ranker(subject_to=floor), scores[users], films[users]).audit())
        ginis = [audit.gini for audit in audits]
        report(
            f"Gini by film, {passes} shuffled passes" + (", `UtilityFloor(0.9)`" if floor else ""),
            f"{min(ginis):.4f} to {max(ginis):.4f} (the best: "
            f"{_best(scores, films, subject_to=floor).gini:.4f}), "
            f"loss at most {max(audit.loss for audit in audits):.3%}",
        )


def halves(splits: int = 5) -> None:
    scores, films = movie_columns("film")
    figures = []
    for rng in map(np.random.default_rng, range(10, 10 + splits)):
        users = np.array_split(rng.permutation(len(scores)), 2)
        past, new = ((scores[half], films[half]) for half in users)
        cold, warm = (_serve(each, *new).audit() for each in (_ranker(), _ranker().fit(*past)))
        frozen = _frozen(_best(*past).by_group, *new)
        figures.append((cold.gini, warm.gini, _best(*new).gini, *frozen))
    cold, warm, best, frozen, loss = np.mean(figures, axis=0)
    report(
        "One pass over half of the users, cold and after `fit` on the others",
        f"Gini {cold:.4f} and {warm:.4f} (the best: {best:.4f}), "
        f"which is {(cold - warm) / (cold - best):.0%} of the way",
    )
    report("The same from the others' frozen prices", f"Gini {frozen:.4f}, loss {loss:.2%}")


def _drifting(requests: int, providers: int = 1500) -> tuple[np.ndarray, np.ndarray]:
    """Providers open all along, their quality wanders, and the viewers' taste has a daily cycle."""
    rng = np.random.default_rng(41)
    opens = np.where(rng.random(providers) < 0.5, 0, rng.integers(requests, size=providers))
    popularity, quality = rng.lognormal(0, 1.2, providers), rng.normal(0, 0.6, providers)
    taste, scores, groups = rng.normal(0, 0.4, providers), [], []
    for start in range(0, requests, 100):
        quality += rng.normal(0, 0.03, providers)
        chances = popularity * (opens <= start)
        drawn = rng.choice(providers, (100, 80), p=chances / chances.sum())
        logits = (quality + taste * np.sin(start / 500))[drawn] + rng.normal(-3, 0.4, drawn.shape)
        scores.append(1 / (1 + np.exp(-logits)))
        groups.append(drawn)
    return np.vstack(scores), np.vstack(groups)


def drift(requests: int = 20_000) -> None:
    scores, providers = _drifting(requests)
    for objective, groups, figure in (
        (GINI, providers, "gini"),
        (fl.NashWelfare(), providers, "welfare"),
        (fl.DemographicParity(), providers % 150, "ratio"),
    ):
        audit = _serve(_ranker(objective), scores, groups).audit()
        greedy, best = (_best(scores, groups, objective, budget) for budget in (0, BUDGET))
        report(
            f"{objective!r}, {requests:,} synthetic requests with drift and new providers",
            "{} {:.3f} (greedy {:.3f}, the best {:.3f}), ".format(
                figure, *(getattr(each, figure) for each in (audit, greedy, best))
            )
            + f"loss {audit.loss:.2%}",
        )
    past, new = ((scores[part], providers[part]) for part in np.split(np.arange(requests), [4000]))
    audit = _serve(_ranker().fit(*past), *new).audit()
    report(
        "The same after the first 4,000: frozen prices, and `fit`",
        "Gini {:.3f} for a loss of {:.2%}, ".format(*_frozen(_best(*past).by_group, *new))
        + f"and {audit.gini:.3f} for {audit.loss:.2%}",
    )


def speed(providers: int) -> None:
    rng = np.random.default_rng(0)
    scores, groups = rng.random((2000, 100)), rng.integers(providers, size=(2000, 100))
    rankers = _ranker(), fl.OnlineRanker(fl.ExposureShare(each=(0.5 / providers, 1)), k=10, rng=0)
    everyone = rng.permutation(providers).reshape(-1, 1000)
    for ranker in rankers:
        _serve(ranker, rng.random(everyone.shape), everyone)
    gini, floors = in_turns(*(partial(_serve, each, scores, groups) for each in rankers))
    ranker, catalogue = rankers[0], np.arange(providers)
    ids = [rng.choice(providers, 100, replace=False) for _ in scores]
    requests = list(zip(scores, ids, strict=True))
    by_id = seconds(lambda: [ranker.rank(row, catalogue, items=own) for row, own in requests])
    update = seconds(lambda: ranker.update(subject_to=fl.AtMost(2)), repeats=1)
    report(
        f"`rank` under Gini, 100 candidates of {providers:,} providers",
        f"{duration(gini / len(scores))}, {gini / floors:.2f}× one under floors; "
        f"{duration(by_id / len(scores))} with `items`; an `update` takes {duration(update)}",
    )


def main() -> None:
    speed(2000)
    speed(1_000_000)
    drift()
    if (DATA / "movies").exists():
        movies()
        halves()
