"""Passes over all candidates that size up a pooled problem, and that measure its policy."""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.problem.total_kernels import add


@kernel
def groups(
    scores: Array, codes: Array, members: Any, counts: Array, weights: Array, peaks: Array
) -> int:
    """Find each group's candidates, its greatest absolute weight, and the same times the score.

    Returns how many candidates are in no group.
    """
    sizes, tops = np.zeros(len(members.first) - 1, np.int64), np.zeros(len(members.first) - 1)
    for i in range(len(codes)):
        row = np.uint64(codes[i])
        sizes[row] += 1
        if abs(scores[i]) > tops[row]:
            tops[row] = abs(scores[i])
    outside = 0
    for code in range(len(sizes)):
        if members.first[code] == members.first[code + 1]:
            outside += sizes[code]
        elif sizes[code]:
            for entry in range(members.first[code], members.first[code + 1]):
                g, weight = members.group[entry], abs(members.weight[entry])
                counts[g] += sizes[code]
                weights[g], peaks[g] = max(weights[g], weight), max(peaks[g], weight * tops[code])
    return outside


@kernel
def reach(
    starts: Array, filled: Array, codes: Array, members: Any, falling: Array, limbs: Array
) -> None:
    """Add what each group gets when, in every list, its candidates take the best slots."""
    last, taken = np.zeros(len(limbs), np.int64), np.zeros(len(limbs), np.int64)
    for at in range(len(filled)):
        for code in codes[starts[at] : starts[at + 1]]:
            for entry in range(members.first[code], members.first[code + 1]):
                g = members.group[entry]
                if last[g] != at:
                    last[g], taken[g] = at, 0
                if taken[g] < filled[at]:
                    add(limbs, g, falling[taken[g]])
                    taken[g] += 1


@kernel
def shown(policy: Any, scores: Array, w: Array, stop: float) -> tuple[Array, Array]:
    """The candidate in each filled slot of each of a `Mixture`'s rankings, and its exposure."""
    items, exposure = np.empty(policy.rankings.size, np.int64), np.empty(policy.rankings.size)
    count = 0
    for at in range(len(policy.starts) - 1):
        for row in range(policy.first[at], policy.first[at + 1]):
            reached = policy.weights[row]
            for j in range(len(w)):
                if policy.rankings[row, j] >= 0:
                    items[count] = policy.starts[at] + policy.rankings[row, j]
                    exposure[count] = reached * w[j]
                    if stop:
                        reached *= 1.0 - stop * scores[items[count]]
                    count += 1
    return items[:count], exposure[:count]


@kernel
def utility(policy: Any, scores: Array, v: Array, stop: float) -> Array:
    """Each list's utility under a `Mixture`."""
    found = np.zeros(len(policy.starts) - 1)
    for at in range(len(found)):
        for row in range(policy.first[at], policy.first[at + 1]):
            reached, worth = 1.0, 0.0
            for j in range(len(v)):
                if policy.rankings[row, j] >= 0:
                    score = scores[policy.starts[at] + policy.rankings[row, j]]
                    worth += reached * v[j] * score
                    reached *= 1.0 - stop * score
            found[at] += policy.weights[row] * worth
    return found
