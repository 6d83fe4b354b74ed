"""The LP over all rankings of small lists. It owes nothing to fairlp but the constraints' options.

A list is ``(scores, items)``, where each item is a mapping of label to weight.
"""

from itertools import permutations

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linprog

import fairlp as fl


def all_rankings(n, length):
    return np.array(list(permutations(range(n), length)), int)


def exposures(rankings, scores, weights, stop=0.0):
    """A row of each item's exposure for each ranking."""
    found, reach = np.zeros((len(rankings), len(scores))), 1.0
    for items, weight in zip(rankings.T, weights, strict=False):
        found[np.arange(len(rankings)), items] = reach * weight
        reach = reach * (1 - stop * scores[items])
    return found


def rows(scores, items, constraint):
    """A of ``A @ exposure <= 0``, for all lists' candidates end to end."""
    labels = {label for item in items for label, weight in item.items() if weight}
    weights = {g: np.array([item.get(g, 0.0) for item in items], float) for g in labels}
    if isinstance(constraint, fl.ExposureShare):
        bounds = (
            dict.fromkeys(labels, constraint.each) if constraint.each else {}
        ) | constraint.shares
        none = np.zeros(len(items))
        floors = [low - weights.get(g, none) for g, (low, _) in bounds.items()]
        return floors + [weights.get(g, none) - high for g, (_, high) in bounds.items() if high < 1]
    gain = scores if isinstance(constraint, fl.DisparateImpact) else 1.0
    merit = np.ones(len(items)) if isinstance(constraint, fl.DemographicParity) else scores
    measures = [a * gain / (a @ merit) for a in weights.values()]
    return [constraint.ratio * a - b for a, b in permutations(measures, 2)]


def best_utility(lists, constraints, v, stop=0.0, w=None, rankings=None):
    """The most total utility with `constraints` pooled over `lists`; None if they cannot hold.

    Each list may show its `rankings`, by default all that fill as many slots as it can.
    """
    scores = np.concatenate([u for u, _ in lists])
    items = [item for _, own in lists for item in own]
    rankings = rankings or [all_rankings(len(u), min(len(u), len(v))) for u, _ in lists]
    read, seen = (
        block_diag(
            *(exposures(own, u, weights, stop) for (u, _), own in zip(lists, rankings, strict=True))
        )
        for weights in (v, v if w is None else w)
    )
    found = [np.zeros(len(scores)), *(row for c in constraints for row in rows(scores, items, c))]
    result = linprog(
        -read @ scores,
        np.array(found) @ seen.T,
        np.zeros(len(found)),
        block_diag(*(np.ones(len(own)) for own in rankings)),
        np.ones(len(lists)),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    assert result.status in (0, 2), result.message
    return -result.fun if result.status == 0 else None


def worst_row(lists, constraints, exposure):
    """How far `exposure`, flat, is from meeting the pooled `constraints`."""
    scores = np.concatenate([u for u, _ in lists])
    items = [item for _, own in lists for item in own]
    return max((r @ exposure for c in constraints for r in rows(scores, items, c)), default=0.0)


def random_lists(rng, size, kind, n=5, groups=3, extremes=False):
    """Synthetic. `kind` is "plain", "overlapping" or "fractional"; every group has some merit."""
    found = []
    for _ in range(size):
        scores = rng.uniform(0.05, 1, n).round(rng.choice([1, 3]))
        if extremes:
            scores[groups:] = rng.choice([0, 1, 0.5], n - groups)
        own = np.append(np.arange(groups), rng.integers(groups, size=n - groups))
        weights = np.eye(groups)[own]
        if kind != "plain":
            more = rng.random((n, groups)) < 0.35
            weights = np.maximum(weights, more) * (
                1 if kind == "overlapping" else rng.random(more.shape) + 0.05
            )
        found.append((scores, [{g: w for g, w in enumerate(row) if w} for row in weights.tolist()]))
    return found


def random_constraint(rng, groups=3):
    """A ratio or some shares."""
    kind, floor = rng.integers(5), rng.uniform(0, 1 / groups)
    if kind == 3:
        return fl.ExposureShare({0: (floor * 1.5, 1), 1: (0, rng.uniform(0.2, 0.9))})
    if kind == 4:
        return fl.ExposureShare(each=(floor, rng.choice([0.7, 1])))
    ratio = rng.choice([1, 0.9, 0.6])
    return (fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact)[kind](ratio)


def check(lists, constraints, scope, weights, stop=0.0, **options):
    """Assert that a batch agrees with the LP; return how many of its programs are feasible."""
    scores, items = zip(*lists, strict=True)
    batch = fl.solve_batch(
        scores, items, constraints, k=len(weights), scope=scope, on_infeasible="closest", **options
    )
    feasible = 0
    for which in (
        [slice(None)] if scope == "pooled" else map(slice, range(len(lists)), range(1, 99))
    ):
        best, exposure = (
            best_utility(lists[which], constraints, weights, stop),
            batch.exposure[which],
        )
        assert set(batch.status[which]) == {"closest" if best is None else "optimal"}
        np.testing.assert_allclose(
            (exposure * scores[which]).sum(1), batch.utility[which], atol=1e-9
        )
        if best is not None:
            short, gap = best - batch.utility[which].sum(), batch.gap[which].sum()
            assert -1e-7 <= short <= gap + 1e-8
            assert gap <= 2e-6 * best
            assert worst_row(lists[which], constraints, exposure.ravel()) <= 1e-7
            assert batch.violation[which].max() <= 1e-7
            feasible += 1
    return feasible
