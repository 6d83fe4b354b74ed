"""Compile ahead of traffic."""

import numpy as np

from fairlp._kernels import jit
from fairlp.carousel.bandit.thompson import ThompsonBandit
from fairlp.carousel.ears import FEW, ears
from fairlp.model.constraints import DemographicParity, ExposureShare
from fairlp.model.objectives import Gini, IndividualFairness
from fairlp.model.rules import AtLeast, AtMost
from fairlp.serving.online_ranker import OnlineRanker
from fairlp.solvers.batch import solve_batch
from fairlp.solvers.fairest import fairest
from fairlp.solvers.solve import solve

_SCORES = np.array([0.9, 0.8, 0.8, 0.7, 0.6, 0.5])
_GROUPS = np.array([0, 1, 1, 0, 2, 2])


def warmup() -> None:
    """Compile every kernel, or load it from the cache on disk, so that no request waits for one.

    Call it once when a server starts, and while building its image: an empty cache takes far
    longer to fill than a full one takes to load. It does not import cvxpy.

    The cache is in the folder ``NUMBA_CACHE_DIR`` if that is set, or else beside the package, or
    else in ``~/.cache/fairlp``. It may be read-only. It suits one model of processor, unless
    ``NUMBA_CPU_NAME=generic`` is set both times.
    """
    jit.always_compile()
    for work in (_one_list, _rules, _batches, _providers, _online, _carousel):
        work()


def _one_list() -> None:
    for solution in (
        solve(_SCORES[:4], _GROUPS[:4], k=2),
        solve(_SCORES, _GROUPS, k=2, exposure_weights="reciprocal"),
        solve(_SCORES, _GROUPS, k=2, method="dual"),
        fairest(_SCORES, None, IndividualFairness(), k=2, max_loss=0.05),
    ):
        solution.sample()
        solution.sequence(2)
        repr(solution)


def _rules() -> None:
    # The best item is in both capped groups, and only a search finds that it must go.
    crossing = {"a": [0, 0, 1, 2], "b": [0, 1, 0, 2]}
    caps = [AtMost(1, on=name) for name in crossing]
    for rules in (caps, [AtLeast(1, 2, on="a")]):
        repr(solve([0.9, 0.8, 0.8, 0.0], crossing, rules, k=2))


def _batches() -> None:
    for scope in ("query", "pooled"):
        batch = solve_batch([_SCORES] * 2, _GROUPS, k=2, scope=scope)
        batch.policy.rows(np.arange(2), 0)
        repr(batch)
    floors = ExposureShare(each=(0.2, 1.0))
    solve_batch([_SCORES] * 3, _GROUPS, floors, k=2, scope="pooled").round(on_infeasible="closest")


def _providers() -> None:
    parity = [DemographicParity(0.1)]
    for options in ({"subject_to": parity}, {"exposure_weights": "reciprocal"}):
        fairest([_SCORES] * 2, _GROUPS, Gini(), k=2, max_loss=0.05, scope="pooled", **options)


def _online() -> None:
    OnlineRanker(k=2).fit([_SCORES], _GROUPS).rank(_SCORES, _GROUPS)


def _carousel() -> None:
    for relevance in (_SCORES, np.tile(_SCORES, FEW)):
        for method in ("shuffle", "optimal"):
            result = ears(relevance, k=3, method=method)
            result.sample()
            repr(result)
    ThompsonBandit(1, 1).sample([0.0])
