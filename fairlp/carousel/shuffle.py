"""The paper's method: shuffle the longest head of the sorted items that the budget allows.

An item of relevance r lets the user pass with probability ``q = patience·(1 − r)``.

To shuffle is to give each item a uniform time x, and sort. An item at x follows item j with
probability x, so it keeps ``1 − x + x·q_j`` of its exposure, and

    e_i = patience·∫₀¹ Π_{j≠i} (1 − x + x·q_j) dx

The integrand is a polynomial, so Gauss-Legendre quadrature gives the integral exactly.
"""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss

from fairlp._jit import Array, kernel
from fairlp.carousel.cascade import ordered_exposure

# A loss may pass max_loss by this much, so that rounding never rules out a free shuffle. It is just
# under what `optimal` allows itself, so that not even a shuffle of near ties beats the optimum.
ROUNDING = 0.9e-12


@cache
def quadrature(k: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights on [0, 1], exact for polynomials of degree below `k`."""
    nodes, weights = leggauss((k + 1) // 2)
    return (nodes + 1) / 2, weights / 2


def shuffled_exposure(relevance: Array, heads: Array, patience: float) -> Array:
    """The exposure of each row's items, shown in order but for a shuffle of the first `heads`."""
    k = relevance.shape[1]
    # A head of one item is no shuffle, and keeps its exposure to the last bit.
    in_head = np.arange(k) < np.where(heads > 1, heads, 0)[:, None]
    stop, integral = in_head * (1 - patience * (1 - relevance)), 0.0
    for x, weight in zip(*quadrature(k), strict=True):
        kept = 1 - x * stop
        integral += weight * kept.prod(axis=1, keepdims=True) / kept
    return np.where(in_head, patience * integral, ordered_exposure(relevance, patience))


@kernel
def longest_heads(
    ranked: Array, filled: Array, patience: float, max_loss: float, nodes: Array, weights: Array
) -> Array:
    """The longest head of each row whose shuffle gives up at most `max_loss` of the clicks.

    The head grows an item at a time. At each node of the `quadrature`, `passed` is the product
    over the head, and `clicked` is the integrand of the head's clicks.
    """
    heads = np.empty(len(ranked), np.int64)
    passed, clicked = np.empty((2, len(nodes)))
    for user, relevance in enumerate(ranked):
        k = heads[user] = max(filled[user], 1)
        # Clicks are counted in units of the greatest relevance, so tiny ones keep their digits.
        unit, greedy = relevance[0] or 1.0, 0.0
        for r in relevance[::-1]:
            greedy = r / unit + patience * (1 - r) * greedy
        for at, weight in enumerate(weights):
            passed[at], clicked[at] = weight, 0.0
        reach, sorted_head = 1.0, 0.0
        for j in range(k):
            r, q = relevance[j] / unit, patience * (1 - relevance[j])
            shuffled_head = 0.0
            for at, x in enumerate(nodes):
                kept = 1 - x + x * q
                clicked[at] = clicked[at] * kept + r * passed[at]
                passed[at] *= kept
                shuffled_head += clicked[at]
            sorted_head += r * reach
            reach *= q
            # The tail's clicks do not depend on the head's order, and a longer head loses more.
            if sorted_head - shuffled_head > (max_loss + ROUNDING) * greedy:
                heads[user] = j
                break
    return heads


@kernel
def shuffle_heads(rankings: Array, heads: Array, uniforms: Array) -> None:
    """Shuffle each row's first `heads` by Fisher and Yates's method, with one uniform a swap."""
    used = 0
    for row, ranking in enumerate(rankings):
        for j in range(1, heads[row]):
            other = int(uniforms[used] * (j + 1))
            ranking[j], ranking[other] = ranking[other], ranking[j]
            used += 1
