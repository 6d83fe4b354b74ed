"""The best ranking when users stop once they are satisfied.

An item earns c, and lets the user pass with probability ``q = patience·(1 − stop·u)``. Swapping
neighbours shows that any set of items is best ordered by falling ``c/(1 − q)``.
"""

import numpy as np

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import step
from fairlp._kernels.ranker.selection import top
from fairlp._kernels.ranker.state import Ranker

NEVER = 1e-150  # stands for 1 − q where q is 1: such items go first or last, by the sign of c


@step
def cascade(ranker: Ranker, c: Array, scores: Array, ranking: Array) -> None:
    """Choose exactly ``len(ranking)`` items from that order, by a dynamic program."""
    n, k = len(c), len(ranking)
    patience = ranker.v[min(1, len(ranker.v) - 1)] / ranker.v[0]
    index, order = ranker.reals[1, :n], ranker.integers[1, :n]
    for i in range(n):
        index[i] = c[i] / max(1 - patience + patience * ranker.stop * scores[i], NEVER)
    top(index, order, ranker.reals[2], ranker.integers[2])

    earned, q, ahead, width = ranker.reals[1], ranker.reals[2], ranker.reals[3], n - k + 1
    for i in range(n):
        earned[i], q[i] = c[order[i]], patience * (1 - ranker.stop * scores[order[i]])
        ahead[i] = 0.0
    # ahead[d] is the most that the slots from j on can earn, once d items have been passed over.
    for j in range(k - 1 if k < n else -1, -1, -1):
        best, takes = -np.inf, ranker.choices[j * width : (j + 1) * width]
        for back in range(width):
            d, at = unsigned(width - 1 - back), unsigned(j + width - 1 - back)
            value = earned[at] + q[at] * ahead[d]
            takes[d] = not value < best
            ahead[d] = best = max(best, value)
    passed = 0
    for j in range(k):
        while k < n and not ranker.choices[j * width + passed]:
            passed += 1
        ranking[j] = order[j + passed]
