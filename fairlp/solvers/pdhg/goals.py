"""The searches inside the goals' proximal steps."""

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.solvers.pdhg.permutahedron import sort_falling


@kernel
def level(values: Array, weights: Array, ratio: float, amount: float) -> float:
    """The h at which ``Σ weights·((values − h)⁺ − ratio·(ratio·h − values)⁺) = amount ≥ 0``.

    The sum is piecewise linear and falls as h rises: Newton's method, kept within a bracket.
    """
    low, high, mass = np.inf, -np.inf, 0.0
    for g in range(len(values)):
        low, high, mass = min(low, values[g]), max(high, values[g]), mass + weights[g]
    low = min(low, low / ratio if ratio else low) - amount / mass
    high = max(high, high / ratio if ratio else high)
    h = low
    for _ in range(200):
        pull = slope = 0.0
        for g in range(len(values)):
            above, below = weights[g] * (values[g] >= h), weights[g] * (values[g] < ratio * h)
            pull += (above + ratio * below) * values[g]
            slope += above + ratio * ratio * below
        root = (pull - amount) / slope if slope else h
        if root == h:
            break
        low, high = (h, high) if root > h else (low, h)
        h = root if low < root < high else (low + high) / 2
        if not low < h < high:
            return min(max(root, low), high)
    return h


@kernel
def gini_prices(totals: Array, steps: Array, order: Array, prices: Array) -> None:
    """Write the `prices` that make ``totals + steps·prices`` a proximal step for Gini's numerator.

    They lie in the permutahedron of ``(G + 1 − 2i)/G``. Guess that a run of groups ends level. If
    the dearest few would then have more than the dearest prices, they end below the rest, and each
    side is settled alone (Fujishige's decomposition). `order` is any order, and is changed.
    """
    size = len(totals)
    wanted, ends = np.empty(size), np.empty(size + 1, np.int64)
    first, depth, ends[0] = 0, 0, size
    while depth >= 0:
        end = ends[depth]
        # Counted from one of the totals, so that a lone group's price is exact.
        base, mass, height = totals[order[first]], 0.0, (size - first - end) * (end - first) / size
        for group in order[first:end]:
            mass += 1 / steps[group]
            height += (totals[group] - base) / steps[group]
        for at in range(first, end):
            wanted[at] = (height / mass - (totals[order[at]] - base)) / steps[order[at]]
        sort_falling(wanted[first:end], order[first:end], end - first)
        cut, excess, most = end, 0.0, 0.0
        for at in range(first, end - 1):
            excess += wanted[at] - (size - 1 - 2 * at) / size
            if excess > most:
                cut, most = at + 1, excess
        if cut < end:
            depth += 1
            ends[depth] = cut
            continue
        for at in range(first, end):
            prices[order[at]] = wanted[at]
        first, depth = end, depth - 1
