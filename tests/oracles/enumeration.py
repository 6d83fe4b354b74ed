"""Every ranking of a small list, and its exposure."""

from itertools import permutations

import numpy as np


def all_rankings(n, length):
    return np.array(list(permutations(range(n), length)), int)


def exposures(rankings, scores, weights, stop=0.0):
    """A row of each item's exposure for each ranking."""
    found, reach = np.zeros((len(rankings), len(scores))), 1.0
    for items, weight in zip(rankings.T, weights, strict=False):
        found[np.arange(len(rankings)), items] = reach * weight
        reach = reach * (1 - stop * scores[items])
    return found
