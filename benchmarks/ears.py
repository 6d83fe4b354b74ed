"""EARS, the bandit and one policy of the carousel experiment, each against its plain peer."""

import math
import time
from functools import partial
from itertools import combinations

import numpy as np
from scipy.special import expit

import fairlp as fl
from benchmarks.carousel import population
from benchmarks.harness import duration, in_fresh_process, in_turns, peak_bytes, report, seconds

K, MAX_LOSS, PATIENCE = 12, 0.025, 0.9


def enumerated_clicks(ranked: list[float], head: int) -> float:
    """The paper's equation 9, corrected: one less the chance of leaving without a click."""
    misses, leaves = [1 - r for r in ranked], 0.0
    for size in range(K + 1):
        if size < head:
            passed = sum(map(math.prod, combinations(misses[:head], size))) / math.comb(head, size)
        else:
            passed = math.prod(misses[:size])
        leaves += PATIENCE**size * (1 - PATIENCE if size < K else 1) * passed
    return 1 - leaves


def enumerated_shuffle(relevance: np.ndarray, rng: np.random.Generator) -> tuple[int, np.ndarray]:
    """The paper's rule for one user: value every K′, and shuffle the longest within budget."""
    order = np.argsort(-relevance)[:K]
    clicks = [enumerated_clicks(relevance[order].tolist(), head + 1) for head in range(K)]
    head = sum(value >= (1 - MAX_LOSS) * clicks[0] for value in clicks)
    rng.shuffle(order[:head])
    return head, order


def compare(work: str, ours: float, peer: float) -> None:
    measured = f"{duration(ours)} against {duration(peer)}: {peer / ours:,.0f}× faster"
    report(work, measured)


def selection(relevance: np.ndarray) -> None:
    rng, few = np.random.default_rng(0), relevance[:10]
    size = f"K={K} of {relevance.shape[1]}, a user"

    def ours(method: str) -> float:
        return seconds(lambda: fl.ears(relevance, method=method).sample(rng=rng)) / len(relevance)

    assert [enumerated_shuffle(r, rng)[0] for r in few] == fl.ears(few).shuffled.tolist()
    peer = seconds(lambda: [enumerated_shuffle(r, rng) for r in few]) / len(few)
    compare(f"Shuffle and sample, {size}, against subsets", ours("shuffle"), peer)

    least = [fl.ears_reference(r).disparity for r in few]
    assert np.allclose(least, fl.ears(few, method="optimal").disparity, rtol=0, atol=1e-6)
    peer = seconds(lambda: [fl.ears_reference(r).sample(rng=rng) for r in few]) / len(few)
    compare(f"Optimal and sample, {size}, against cvxpy", ours("optimal"), peer)


def as_goal(relevance: np.ndarray) -> None:
    """What `fairest` adds to its shorthand, without ids for the items and with them."""
    options = {"k": K, "max_loss": MAX_LOSS, "attention": fl.Cascade(PATIENCE)}
    fairest = partial(fl.fairest, relevance, None, fl.EquityOfExposure(), **options)
    ids = np.random.default_rng(0).permuted(np.indices(relevance.shape)[1], axis=1)
    times = in_turns(
        lambda: fairest().sample(),
        lambda: fl.ears(relevance, method="optimal").sample(),
        lambda: fairest(items=ids).sample(),
    )
    plain, short, named = (duration(each / len(relevance)) for each in times)
    report(
        f"`fairest` with `EquityOfExposure` and `sample`, K={K} of {relevance.shape[1]}, a user",
        f"{plain}, against {short} by `ears`; {named} with `items`",
    )


def scoring(contexts: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    bandit = fl.ThompsonBandit(862, 96, prior_precision=2000, intercept=-5, rng=0)
    deviation, x = bandit.precision**-0.5, np.append(contexts[0], 1)

    def every_weight() -> np.ndarray:
        weights = rng.standard_normal(deviation.shape)
        weights *= deviation
        weights += bandit.mean
        return expit(weights @ x)

    ours = seconds(partial(bandit.sample, contexts)) / len(contexts)
    compare("Bandit scoring, 862 arms × 97, a user in a batch", ours, seconds(every_weight))


def one_policy() -> tuple[float, float]:
    """The seconds and the peak gigabytes of the slowest kind of policy, data included."""
    start = time.perf_counter()
    fl.simulate.carousel(population(), policies=["optimal 0.025"], rng=0, progress=False)
    return time.perf_counter() - start, peak_bytes() / 1e9


def main() -> None:
    taken, peak = in_fresh_process(one_policy)
    work = "Carousel, one policy, 50 rounds of 20,000 among 974,960 synthetic users"
    report(work, f"{duration(taken)}, {peak:.2f} GB")

    data = fl.simulate.CarouselData.synthetic(20_000, rng=0)
    relevance = data.relevance(range(20_000))
    # Each user's K best, in no order. Finding them among all 862 is then timed as well.
    selection(np.random.default_rng(0).permuted(np.sort(relevance)[:, -K:], axis=1))
    selection(relevance)
    as_goal(relevance)
    scoring(data.users[:2000].astype(np.float64))
