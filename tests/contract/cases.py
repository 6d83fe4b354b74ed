"""What each backend takes and promises, and synthetic problems to put to it."""

import os
from typing import NamedTuple

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.program import RATIOS, Case, rankings_of
from tests.oracles.rules_reference import random_groups, random_rules

# FAIRLP_CASES=5000 runs 25 times the usual number.
CASES = int(os.environ.get("FAIRLP_CASES", "200"))

# Each variant departs from full lists, falling weights and one label an item in one way.
SORTED = ("plain", "repeated_weights", "ragged", "missing_labels", "overlapping")
MATRIX = (*SORTED[:3], "unsorted_weights", "separate_weights", *SORTED[3:])
EVERY = (*MATRIX, "cascade", "rules")


class Backend(NamedTuple):
    """The figures are those under "Precision" in docs/limits.md."""

    name: str
    variants: tuple
    options: dict  # for the public call
    gap: float  # the greatest, as a part of the utility
    violation: float
    ratio: float  # how far a ratio that is maximised may be from the highest
    seeds: int  # the cases of one variant in one test

    @property
    def pooled(self):
        return self.options.get("scope") == "pooled"

    @property
    def matrix(self):
        return "method" in self.options


POOLED = {"scope": "pooled"}
SIMPLEX = Backend("simplex", EVERY, {}, 1e-8, 1e-9, 1e-6, 8)
LONG_STEP = Backend("long_step", SORTED, {}, 1e-8, 1e-9, 1e-6, 12)
COLUMN_GENERATION = Backend("column_generation", EVERY, POOLED, 1e-6, 1e-7, 1e-5, 4)
# By default PDHG serves many groups, where the default tolerance is this one.
PDHG = Backend("pdhg", EVERY, POOLED | {"tolerance": 1e-4}, 1e-4, 1e-7, 1e-4, 3)
PRIMAL = Backend("primal", MATRIX, {"method": "primal"}, 1e-6, 1e-6, 1e-5, 3)
# The dual path solves a smoothed program, so it promises a true gap but not a small one.
DUAL = Backend("dual", MATRIX, {"method": "dual"}, np.inf, 1e-9, 1e-5, 3)

GENERAL = (SIMPLEX, COLUMN_GENERATION, PDHG)
BACKENDS = (*GENERAL, LONG_STEP, PRIMAL, DUAL)


def on_backends(backends=BACKENDS):
    """Run a test for each `backend`."""
    return pytest.mark.parametrize("backend", backends, ids=lambda backend: backend.name)


def on_variants(backends=BACKENDS):
    """Run a test for each `backend`, with each `variant` that it takes."""
    pairs = [pytest.param(b, v, id=f"{b.name}-{v}") for b in backends for v in b.variants]
    return pytest.mark.parametrize(("backend", "variant"), pairs)


def cases(backend, variant, purpose, seeds=None):
    """Seeded problems that `backend` takes. `purpose` is a key of `CONSTRAINTS`."""
    for seed in range((seeds or backend.seeds) * max(CASES // 200, 1)):
        rng = np.random.default_rng([seed, EVERY.index(variant), list(CONSTRAINTS).index(purpose)])
        case = random_lists(rng, backend, variant, tied=purpose == "loose")
        constraints = CONSTRAINTS[purpose](rng, case)
        case = case._replace(constraints=[*constraints, *case.rules])
        # `solve` takes one list and `solve_batch` many, and they must keep the same contract.
        alone = backend.matrix or (not backend.pooled and seed % 3 < 2)
        yield case.take(0) if alone else case


def random_lists(rng, backend, variant, tied=False):
    """Lists with the attributes "main" and "side", and no constraint but their rules."""
    enumerated = variant in ("rules", "cascade")  # the oracle then lists every ranking
    count = int(rng.integers(2 if backend is LONG_STEP else 3, 5))
    n, k = 6, 3
    if not enumerated:
        if backend in (SIMPLEX, LONG_STEP) and rng.random() < 0.25:
            count = int(rng.integers(5, 16))
        n = int(rng.integers(count + 2, 3 * count + 8))
        k = n if n < 9 and rng.random() < 0.3 else int(rng.integers(1, min(n, 7)))
    shape = int(rng.integers(2, 7)) if backend.pooled else 2, n
    main = rng.choice(count, shape, p=rng.dirichlet(np.full(count, 3)))
    main[:, :count] = np.arange(count)
    main = rng.permuted(main, axis=1)
    groups = {"main": main.astype(object), "side": rng.integers(2, size=shape).astype(object)}
    # Zeros can leave a group without merit, whose items then need a cap of their own.
    zeros = not (enumerated or variant == "overlapping")
    scores = rng.integers(1, 3, shape) / 2 if tied else _scores(rng, main, zeros)
    v = w = fl.position_weights(rng.choice(["logarithmic", "reciprocal"]), k)
    case = Case(scores, groups, [], v, w)
    if variant in ("repeated_weights", "unsorted_weights"):
        v = rng.integers(1, 4, k) / 3
        v = v if variant == "unsorted_weights" else -np.sort(-v)
        return case._replace(v=v, w=v)
    if variant == "separate_weights":
        return case._replace(w=rng.random(k) + 0.05)
    if variant == "cascade":
        v = 0.8 ** np.arange(k)
        return case._replace(v=v, w=v, stop=0.6)
    if variant == "rules":
        return _with_rules(rng, case)
    if variant == "ragged":
        scores[np.arange(n) >= rng.integers(2, n + 1, (len(scores), 1))] = -np.inf
    if variant == "missing_labels":
        groups["main"][rng.random(shape) < 0.2] = None
    if variant == "overlapping":
        for at in np.ndindex(shape):
            second = {int(rng.integers(count)): rng.choice([0.25, 1])} if rng.random() < 0.4 else {}
            groups["main"][at] = second | {int(main[at]): 1.0}
    return case


def _scores(rng, main, zeros):
    """Distinct, rounded, nearly equal, or partly zero. Later groups score lower."""
    scores = rng.uniform(0.1, 1, main.shape) * (1 - 0.6 * main / (main.max() + 1))
    style = rng.integers(5)
    if style == 0:
        return np.ceil(scores * 8) / 8
    if style == 1:
        return 0.5 + 0.01 * scores
    if style == 2 and zeros:
        return scores * (rng.random(main.shape) < 0.7)
    return scores


def _with_rules(rng, case):
    """Random rules, which each list can obey with two slots or more, and the first with all."""
    (size, n), k = case.scores.shape, len(case.v)
    while True:
        rules, groups = random_rules(rng, k), dict(case.groups)
        for at in range(size):
            for name, labels in random_groups(rng, n).items():
                column = groups.setdefault(name, np.empty((size, n), object))
                column[at] = np.fromiter(labels, object)
        ruled = case._replace(groups=groups, constraints=rules)
        lengths = [0 if r is None else r.shape[1] for r in map(rankings_of, ruled.lists())]
        if min(lengths) > 1 and lengths[0] == k:
            return ruled


def _ratio(rng, ratios, on="main", kinds=RATIOS):
    return kinds[rng.integers(len(kinds))](float(rng.choice(ratios)), on=on, missing="ignore")


def _shares(bounds, on="main"):
    return fl.ExposureShare(bounds, on=on, missing="ignore", absent="ignore")


def _mixed(rng, case):
    """One constraint of any kind or, less often, two."""
    floor, middle = rng.uniform(0.1, 0.35), rng.normal() * 0.2 * case.w.sum()
    coefficients = rng.normal(size=case.scores.shape[1]).round(rng.choice([0, 3]))
    first = [
        _ratio(rng, [1]),
        _ratio(rng, [0.95, 0.8, 0.4]),
        _shares({0: (0, rng.uniform(0.2, 0.5)), 2: (floor, floor + rng.choice([0, 0.1, 0.6]))}),
        fl.ExposureShare(each=(floor / 6, 0.6), on="main", missing="ignore"),
        fl.LinearConstraint(coefficients, middle, middle + rng.choice([0, 0.2, np.inf])),
    ][rng.choice(5, p=[0.3, 0.3, 0.2, 0.1, 0.1])]
    if rng.random() < 0.7:
        return [first]
    crossed = rng.random() < 0.3 and not isinstance(case.groups["main"][0, 0], dict)
    return [first, _ratio(rng, [1, 0.7], ("main", "side") if crossed else "side")]


def _conflicting(rng, case):
    """Two constraints that seldom hold together, in either order."""
    ratio = _ratio(rng, [1, 0.9])
    floors = rng.uniform(0.1, 0.7, 3).round(2)
    others = [
        _shares({2: (rng.uniform(0.5, 0.6), 1)}),
        _shares({group: (floor, floor + 0.1) for group, floor in enumerate(floors)}),
    ]
    if case.stop:  # the total exposure varies, and the manual gives a share's shortfall no unit
        others = [fl.LinearConstraint(np.eye(case.scores.shape[1])[0], 1.1)]
    return [ratio, others[rng.integers(len(others))]][:: rng.choice([1, -1])]


def _loose(rng, case):
    """Constraints that cost little or nothing, so that ties leave a choice."""
    # Under a cascade, only a ratio breaks ties.
    share = _ratio(rng, [0.05]) if case.stop else _shares({1: (0.02, 1), 2: (0, 0.95)})
    return [
        [_ratio(rng, [0.01, 0.2])],
        [share],
        [_ratio(rng, [0.01], "side"), _ratio(rng, [0.01])],
    ][rng.choice(3, p=[0.5, 0.25, 0.25])]


def _objective(rng, case):
    """For `fairest`: the ratio to raise comes last, after any constraint that must hold."""
    held = [_shares({1: (rng.uniform(0.3, 0.5), 1)}, "side")] if rng.random() < 0.4 else []
    return [*held, _ratio(rng, [1, 1, 0.7])]


CONSTRAINTS = {
    "mixed": _mixed,
    "conflicting": _conflicting,
    "loose": _loose,
    "objective": _objective,
}
