"""Seeded problems whose items are in several groups, put to the oracle in `program`.

A list is ``(scores, items)``, where each item is a mapping of label to weight.
"""

import numpy as np

import fairlp as fl
from tests.oracles import reference
from tests.oracles.program import Case


def as_case(lists, constraints, v, stop=0.0):
    """Its one attribute has no name, as the constraints have no `on`."""
    scores, items = zip(*lists, strict=True)
    v = np.array(v, float)
    return Case(np.array(scores), {None: np.array(items)}, constraints, v, v, stop)


def best_utility(lists, constraints, v, stop=0.0):
    """The most total utility with `constraints` pooled over `lists`; None if they cannot hold."""
    return reference.best_utility(as_case(lists, constraints, v, stop))


def worst_row(lists, constraints, exposure):
    """How far `exposure`, flat, is from meeting the pooled `constraints`."""
    a, b = reference.inequalities(as_case(lists, constraints, [1]))
    return (a @ exposure - b).max()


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
