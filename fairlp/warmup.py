"""Compile ahead of traffic."""

import numpy as np

from fairlp._kernels import jit
from fairlp.carousel.bandit.thompson import ThompsonBandit
from fairlp.carousel.cascade import cascade
from fairlp.carousel.ears import FEW, ears
from fairlp.model.constraints import DemographicParity, IndividualFairness
from fairlp.serving.online_ranker import OnlineRanker
from fairlp.solvers.batch import solve_batch
from fairlp.solvers.fairest import fairest
from fairlp.solvers.solve import solve


def warmup() -> None:
    """Compile every kernel, or load it from the cache on disk, so that no request waits for one.

    Call it once when a server starts, or while building its image: an empty cache takes far
    longer to fill than a full one takes to load. It does not import cvxpy.
    """
    jit.always_compile()
    scores, groups = [0.9, 0.8, 0.8, 0.7, 0.6, 0.5], np.array([0, 0, 1, 1, 2, 2])
    for solution in (
        solve(scores[:4], groups[:4], k=2),
        solve(scores, groups, DemographicParity(0.1), k=6),
        solve(scores, groups, k=2, exposure_weights="reciprocal"),
        solve(scores, groups, k=2, method="dual"),
        fairest(scores, None, IndividualFairness(), k=2, max_loss=0.05),
    ):
        solution.sample()
        repr(solution)
    for scope in ("query", "pooled"):
        batch = solve_batch([scores], groups, k=2, scope=scope)
        batch.policy.propensity(batch.policy.draw_keyed(groups[:1], 0))
    OnlineRanker(k=2).fit([scores], groups).rank(scores, groups)
    for relevance in (scores, scores * FEW):
        for method in ("shuffle", "optimal"):
            result = ears(relevance, k=3, method=method)
            result.sample()
            repr(result)
            cascade(relevance, result.sample())
    ThompsonBandit(1, 1).sample([0.0])
