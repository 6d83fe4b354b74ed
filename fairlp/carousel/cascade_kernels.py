"""The cascade model, a user a row: the top k, and the clicks and exposure of a shuffled head.

An item of relevance r lets the user pass with probability ``q = patience·(1 − r)``.

To shuffle is to give each item a uniform time x, and sort. An item at x follows item j with
probability x, so it keeps ``1 − x + x·q_j`` of its exposure. Products of these are polynomials
in x, which the Gauss-Legendre `nodes` and `weights` on [0, 1] integrate exactly.
"""

import numpy as np

from fairlp._jit import kernel
from fairlp.ranking import top_k

Array = np.ndarray


@kernel
def tops(values: Array, order: Array, ranked: Array) -> None:
    """Fill `ranked` with each row's greatest `values`, falling, and `order` with their places."""
    n, k = values.shape[1], order.shape[1]
    near, origin, places = np.empty(n + 1), np.empty(n + 1, np.int64), np.empty(k, np.int64)
    for user in range(len(values)):
        top_k(values[user], places, near, origin)
        for j in range(k):
            order[user, j], ranked[user, j] = places[j], values[user, np.uint64(places[j])]


@kernel
def shuffle_heads(rankings: Array, heads: Array, uniforms: Array) -> None:
    """Shuffle each row's first `heads` in place, by Fisher and Yates's method: a uniform a swap."""
    used = 0
    for row in range(len(rankings)):
        for j in range(1, heads[row]):
            other = int(uniforms[used] * (j + 1))
            rankings[row, j], rankings[row, other] = rankings[row, other], rankings[row, j]
            used += 1


@kernel
def ties(
    values: Array, order: Array, ranked: Array, filled: Array, blocks: Array, tied: Array
) -> None:
    """Count the candidates in each top k, and number their runs of equal values.

    The runs are `Mixture` blocks, and the last takes in its equals that were left off. A rank
    without a candidate gets a relevance of 0, so that it earns and hides nothing. `tied` marks
    the users who have a run or such a rank.
    """
    for user in range(len(values)):
        k = order.shape[1]
        while k and ranked[user, k - 1] < 0:
            k -= 1
            ranked[user, k] = 0.0
        filled[user], tied[user], first = k, k < order.shape[1], 0
        for j in range(1, k):
            if ranked[user, j] == ranked[user, first]:
                blocks[user, order[user, first]] = blocks[user, order[user, j]] = first + 1
                tied[user] = True
            else:
                first = j
        if k == values.shape[1]:  # nothing was left off
            continue
        least, equals = ranked[user, k - 1], 0
        for i in range(values.shape[1]):
            equals += values[user, i] == least
        if equals > k - first:
            tied[user] = True
            for i in range(values.shape[1]):
                if values[user, i] == least:
                    blocks[user, i] = first + 1


@kernel
def share_ties(ranked: Array, filled: Array, exposure: Array) -> None:
    """Average `exposure`, in place, over each run of equal relevance. An empty rank has none."""
    for user in range(len(ranked)):
        k, first, total = filled[user], 0, 0.0
        for j in range(k, ranked.shape[1]):
            exposure[user, j] = 0.0
        for j in range(k):
            total += exposure[user, j]
            if j + 1 == k or ranked[user, j + 1] != ranked[user, j]:
                for i in range(first, j + 1):
                    exposure[user, i] = total / (j + 1 - first)
                first, total = j + 1, 0.0


@kernel
def longest_heads(
    ranked: Array, filled: Array, patience: float, keep: float, nodes: Array, weights: Array
) -> Array:
    """The longest head of each row whose shuffle keeps the part `keep` of the greedy clicks."""
    heads = np.empty(len(ranked), np.int64)
    passed, clicked = np.empty(len(nodes)), np.empty(len(nodes))
    for user in range(len(ranked)):
        k = heads[user] = max(filled[user], 1)
        # Clicks are counted in units of the greatest relevance, so tiny ones keep their digits.
        unit = ranked[user, 0] if ranked[user, 0] else 1.0
        greedy = 0.0
        for j in range(k - 1, -1, -1):
            greedy = ranked[user, j] / unit + patience * (1 - ranked[user, j]) * greedy
        for at in range(len(nodes)):
            passed[at], clicked[at] = weights[at], 0.0
        reach, sorted_head = 1.0, 0.0
        for j in range(k):
            r, q = ranked[user, j] / unit, patience * (1 - ranked[user, j])
            shuffled_head = 0.0
            for at in range(len(nodes)):
                kept = 1 - nodes[at] + nodes[at] * q
                clicked[at] = clicked[at] * kept + r * passed[at]
                passed[at] *= kept
                shuffled_head += clicked[at]
            sorted_head += r * reach
            reach *= q
            # The tail's clicks do not depend on the head's order, and a longer head loses more.
            if j and greedy - sorted_head + shuffled_head < keep * greedy:
                heads[user] = j
                break
    return heads


@kernel
def shuffled_exposure(
    relevance: Array, heads: Array, patience: float, nodes: Array, weights: Array
) -> Array:
    """The exposure of each row's items, shown in order but for a shuffle of the first `heads`."""
    exposure = np.empty(relevance.shape)
    passed = np.empty(len(nodes))
    for user in range(len(relevance)):
        reach = patience
        for j in range(relevance.shape[1]):
            exposure[user, j] = reach
            reach *= patience * (1 - relevance[user, j])
        if heads[user] == 1:
            continue
        for at in range(len(nodes)):
            passed[at] = patience * weights[at]
        for j in range(heads[user]):
            q = patience * (1 - relevance[user, j])
            for at in range(len(nodes)):
                passed[at] *= 1 - nodes[at] + nodes[at] * q
        for j in range(heads[user]):
            q, total = patience * (1 - relevance[user, j]), 0.0
            for at in range(len(nodes)):
                total += passed[at] / (1 - nodes[at] + nodes[at] * q)
            exposure[user, j] = total
    return exposure
