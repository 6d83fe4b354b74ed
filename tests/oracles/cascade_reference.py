"""The cascade model by brute force, sharing no code with fairlp."""

from itertools import permutations

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog


def exposure(relevance, ranking, patience):
    """Each item's chance of being examined under one ranking."""
    found, reach = np.zeros(len(relevance)), patience
    for item in ranking:
        found[item] = reach
        reach *= patience * (1 - relevance[item])
    return found


def mixed_exposure(relevance, weights, rankings, patience):
    return np.dot(weights, [exposure(relevance, ranking, patience) for ranking in rankings])


def shuffled_exposure(ranked, head, patience):
    """The mean over every order of the first `head` items."""
    tail = tuple(range(head, len(ranked)))
    orders = permutations(range(head))
    return np.mean([exposure(ranked, order + tail, patience) for order in orders], axis=0)


def hellinger(relevance, exposure):
    clicks = relevance * exposure
    gaps = np.sqrt(relevance / relevance.sum()) - np.sqrt(clicks / clicks.sum())
    return np.sqrt(gaps @ gaps / 2)


def least_disparity(ranked, max_loss, patience):
    """The least disparity of any distribution over all permutations.

    Each permutation's weight is divided by the policy's clicks, which makes the problem convex.
    """
    each = np.array([exposure(ranked, p, patience) for p in permutations(range(len(ranked)))])
    share = ranked / ranked.sum()
    each /= share @ each[0]
    # The objective is too flat at zero disparity for Clarabel, so an LP looks for equal exposure.
    relevant = each[:, ranked > 0]
    rows = np.vstack([np.diff(relevant).T, np.ones(len(each))])
    equal = linprog(-each @ share, A_eq=rows, b_eq=np.eye(len(rows))[-1])
    if -equal.fun >= 1 - max_loss:
        return 0.0
    weights = cp.Variable(len(each), nonneg=True)
    scaled = weights @ each
    problem = cp.Problem(
        cp.Maximize(share @ cp.sqrt(scaled)),
        [share @ scaled == 1, cp.sum(weights) * (1 - max_loss) <= 1],
    )
    problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return hellinger(ranked, np.maximum(weights.value, 0) @ each)
