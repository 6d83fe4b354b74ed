"""The best ranking when users stop once they are satisfied.

An item earns c, and lets the user pass with probability ``q = patience·(1 − stop·u)``. Swapping
neighbours shows that any set of items is best ordered by falling ``c/(1 − q)``.
"""

import numpy as np

from fairlp._jit import Array, step, unsigned
from fairlp.ranking.selection import top_k
from fairlp.ranking.state import Ranker

NEVER = 1e-150  # stands for 1 − q where q is 1: such items go first or last, by the sign of c


@step
def cascade(ranker: Ranker, c: Array, scores: Array, ranking: Array) -> None:
    """Choose exactly ``len(ranking)`` items from that order, by a dynamic program."""
    n, k, patience, stop = len(c), len(ranking), _patience(ranker), ranker.stop
    index, order = ranker.pooled[:n], ranker.order[:n]
    for i in range(n):
        index[i] = c[i] / max(1 - patience + patience * stop * scores[i], NEVER)
    top_k(index, order, ranker.near, ranker.origin)

    earned, q, ahead, width = ranker.pooled, ranker.near, ranker.spare, n - k + 1
    for i in range(n):
        place = unsigned(order[i])
        earned[i], q[i], ahead[i] = c[place], patience * (1 - stop * scores[place]), 0.0
    # ahead[d] is the most that the slots from j on can earn, once d items have been passed over.
    for j in range(k - 1 if k < n else -1, -1, -1):
        best, takes = -np.inf, ranker.choices[j * width : (j + 1) * width]
        for back in range(width):
            d, at = unsigned(width - 1 - back), unsigned(j + width - 1 - back)
            value = earned[at] + q[at] * ahead[d]
            takes[d] = not value < best
            ahead[d] = best = value if value > best else best
    passed = 0
    for j in range(k):
        while k < n and not ranker.choices[unsigned(j * width + passed)]:
            passed += 1
        ranking[j] = order[unsigned(j + passed)]


@step
def prefers_high_scores(ranker: Ranker, rate: float, bonus: float) -> bool:
    """Whether, of items that earn ``rate·u + bonus``, a best ranking needs only the k highest.

    A higher score earns more, but loses users for the slots after it. Those are worth no more than
    its own ``c/(1 − q)``, or 0.
    """
    patience = _patience(ranker)
    return rate >= 0 and rate * (1 - patience) >= patience * ranker.stop * bonus


@step
def _patience(ranker: Ranker) -> float:
    return ranker.v[min(1, len(ranker.v) - 1)] / ranker.v[0]
