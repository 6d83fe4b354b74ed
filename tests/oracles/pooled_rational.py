"""Pooled solves of tiny lists against the program in fractions, which no outlier can blunt."""

from fractions import Fraction
from itertools import product

import numpy as np

import fairlp as fl
from tests.oracles import pooled_reference, reference
from tests.oracles.rational import Program, exact


def holding(case, constraints):
    program = Program(case)
    for constraint in constraints:
        program.require(constraint)
    return program


def assert_meets(case, constraints, exposure):
    """No share, ratio or cap on the items left out is missed by more than 1e-7."""
    program, flat = Program(case), exact(exposure.ravel())
    for constraint in constraints:
        if isinstance(constraint, fl.ExposureShare):
            assert max(map(max, program.shares(constraint, flat))) <= 1e-7
            continue
        assert program.ratio(constraint, exposure) >= constraint.ratio - 1e-7
        measures, outside = program.measures(constraint)
        if len(measures) > 1:
            assert sum(flat[outside]) - program.allowance(outside) <= 1e-7 * program.total


def assert_proven(batch, best):
    """The batch's gap is small, and reaches the optimum `best`."""
    size = np.mean([abs(batch.utility), abs(batch.greedy_utility)])
    utility, gap = batch.utility.mean(), batch.gap[0]
    assert float(best) <= utility + gap + 1e-12 * size + 1e-300
    assert gap <= 1e-6 * abs(utility) + 1e-8 * size + 1e-300


def check_exactly(case):
    """Assert that a pooled solve is fair and optimal if it can be; return whether it can."""
    program = holding(case, case.constraints)
    batch = pooled_reference.solve(case, on_infeasible="closest")
    best = program.best(program.utility)
    if batch.status[0] == "optimal":
        assert_meets(case, case.constraints, batch.exposure)
    if best is not None:
        assert batch.status[0] == "optimal"
        assert_proven(batch, best)
    return best is not None


def check_closest(case):
    """Assert that one constraint is missed by the least, and then at the most utility."""
    program, batch = Program(case), pooled_reference.solve(case, on_infeasible="closest")
    (constraint,) = case.constraints
    if batch.status[0] == "optimal":
        return False
    if isinstance(constraint, fl.ExposureShare):
        # The total shortfall is the greatest sum over any choice of the bounds.
        choices = [
            (0 * low, low, high) for low, high in program.shares(constraint, program.exposure)
        ]
        sums = [sum(chosen) for chosen in product(*choices)]
        least = program.least_excess(sums)
        missed = program.shares(constraint, exact(batch.exposure.ravel()))
        assert sum(max(0, *pair) for pair in missed) <= least + 1e-7
        program.rows += [row - least for row in sums]
    else:
        program.cap(constraint)
        reached, highest = (
            program.ratio(constraint, batch.exposure),
            program.highest_ratio(constraint),
        )
        assert highest < (reached * (1 + 1e-5) if reached > 1e-13 else 1e-6)
        program.hold(constraint, Fraction(float(reached) * (1 - 1e-14)))
    assert_proven(batch, program.best(program.utility))
    return True


def extreme_case(seed, constraints=(1, 1, 2)):
    """Synthetic: a few tiny lists, with outliers or with scores over many orders of magnitude."""
    rng = np.random.default_rng([seed, 2])
    size, n, kind = rng.integers(1, 4), rng.integers(2, 5), rng.integers(4)
    k = rng.integers(1, min(n, 3) + 1) if n < 4 else rng.integers(1, 3)
    scores = rng.uniform(0.1, 1, (size, n)).round(rng.choice([1, 5]))
    odd = rng.random((size, n) if rng.random() < 0.6 else n) < 0.3
    if kind == 0:
        scores *= 10.0 ** -rng.integers(0, 13, odd.shape)
    elif kind < 3:
        outlier = (-1) ** kind * 10.0 ** rng.choice([9, 20, 30, 100])
        scores = np.where(odd, outlier, scores)
    groups = rng.integers(3, size=(size, n) if rng.random() < 0.6 else n) + np.zeros((size, 1), int)
    v = 1 / np.log2(np.arange(k) + 2)
    w = v if rng.random() < 0.85 else rng.random(k).round(1) + 0.1
    found = []
    for _ in range(rng.choice(constraints)):
        if rng.random() < 0.3:
            floors = {int(g): round(rng.random() * 0.7, 2) for g in rng.choice(3, 2)}
            shares = {g: (low, min(low + rng.choice([0.1, 1]), 1)) for g, low in floors.items()}
            found.append(fl.ExposureShare(shares, on="main"))
        else:
            choice = reference.RATIOS[0 if scores.min() < 0 else rng.integers(3)]
            found.append(choice(rng.choice([1, 1, 0.8, 0.3]), on="main"))
    return reference.Case(scores, {"main": groups}, found, v, w)


def check_budget(case, max_loss=None):
    """Assert the highest ratio that the budget buys, at the most utility; say if it was spent."""
    *others, aim = pooled_reference.tolerant(case.constraints)
    if isinstance(aim, fl.ExposureShare):
        aim = fl.DemographicParity(on=aim.on)
    if max_loss is None:
        max_loss = [0, 1e-4, 0.02, 0.1, 1][int(case.groups["main"].sum()) % 5]
    batch = fl.fairest(
        case.scores,
        case.groups,
        aim,
        max_loss=max_loss,
        subject_to=others,
        position_weights=case.v,
        exposure_weights=case.w,
        scope="pooled",
        on_infeasible="closest",
    )
    program = holding(case, others)
    program.cap(aim)
    least, best = (
        program.greedy - Fraction(max_loss) * abs(program.greedy),
        program.best(program.utility),
    )
    if best is None or best < least:
        return False
    assert batch.status[0] == "optimal"
    assert batch.utility.mean() >= least - 1e-9 * abs(program.greedy)
    assert_meets(case, others, batch.exposure)
    reached = min(float(program.ratio(aim, batch.exposure)), aim.ratio)
    if reached < aim.ratio - 1e-6:
        assert program.highest_ratio(aim, [least - program.utility]) < reached + 1e-6
    program.hold(aim, Fraction(reached))
    best = program.best(program.utility)
    if best is not None:
        assert_proven(batch, best)
    return reached < aim.ratio - 1e-6
