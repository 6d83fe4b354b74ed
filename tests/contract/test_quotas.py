"""Quotas in mixed units, and Nash welfare in any unit, against programs over all rankings."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fairlp as fl
from tests.contract.backends import watching
from tests.oracles.quota_reference import UNITS, Program, random_case

POOLED = {"scope": "pooled", "progress": False}


def random_constraints(rng, program, slack=0.3):
    constraints = [program.random_quota(rng, slack) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.25:
        constraints.append(fl.DemographicParity(0.3, on="kind"))
    if rng.random() < 0.25:
        constraints.append(fl.UtilityFloor(0.6))
    return constraints


def assert_feasible(program, constraints, x):
    a, b = program.rows(constraints)
    assert (a @ x <= b + 2e-7 * (abs(b) + abs(a).max(axis=1))).all()


def check_quotas(seed, backend):
    """Returns whether the quotas could hold."""
    rng = np.random.default_rng(seed)
    case = random_case(rng, 1 if backend == "simplex" else 4, cascade=seed % 7 == 6)
    case = case.row(0) if backend == "simplex" else case
    program = Program(case)
    constraints = random_constraints(rng, program, rng.choice([0.3, 0.1, -0.0001]))
    best = program.maximise(program.weighted, constraints)
    options = {} if backend == "simplex" else POOLED | {"traffic": case.traffic}
    arguments = case.scores, case.groups, constraints + case.rules
    with watching(backend) as ran:
        batch = fl.solve_batch(*arguments, on_infeasible="closest", **case.slots, **options)
    assert backend in ran
    if best is None:
        assert batch.status[0].startswith("closest")
        assert batch.violation[0] > 0
        with pytest.raises(fl.InfeasibleError, match="cannot be met"):
            fl.solve_batch(*arguments, **case.slots, **options)
        return False
    x = program.policy_of(batch)
    assert_feasible(program, constraints, x)
    assert batch.status[0] == "optimal"
    assert batch.violation[0] <= 1e-7
    assert program.weighted @ x == pytest.approx(batch.utility @ case.traffic, abs=1e-9)
    assert program.weighted @ x == pytest.approx(best, rel=3e-6, abs=1e-6)
    assert best <= (batch.utility + batch.gap) @ case.traffic + 1e-6
    quota = constraints[0]
    part = quota.per / case.traffic.sum() if quota.per else 1
    totals = program.totals(quota.on, quota.unit, quota.value)
    reported = zip(*map(batch.by_group.get, ("constraint", "group", "policy")), strict=True)
    for title, label, measure in reported:
        if title == repr(quota):
            assert measure == pytest.approx(totals[label] @ x * part, abs=1e-7)
    return True


@pytest.mark.parametrize("backend", ["simplex", "column_generation", "pdhg"])
def test_quotas_have_the_optimum_of_the_program_over_all_rankings(backend):
    feasible = [check_quotas(seed, backend) for seed in range(40 if backend == "simplex" else 21)]
    assert 0.3 < np.mean(feasible) < 1


def check_welfare(seed):
    """Returns whether there was an optimum to compare with."""
    rng = np.random.default_rng(seed)
    case = random_case(rng, rng.choice([1, 4]))
    program = Program(case)
    merit = dict(enumerate(rng.choice([0.0, 0.2, 1.0, 1.0, 5.0], 4))) if seed % 3 == 0 else None
    aim = fl.NashWelfare(
        "seller", unit=UNITS[seed % 3 - seed % 2], merit=merit, offset=seed % 4 // 3
    )
    constraints = random_constraints(rng, program)[-1:] if rng.random() < 0.4 else []
    if rng.random() < 0.2:  # This starves a group.
        constraints.append(fl.Quota({0: (None, 0)}, "seller", absent="ignore"))
    max_loss = rng.choice([0.05, 0.3, 1.0])
    most = program.maximise(program.weighted, constraints)
    if most is None or most < (1.001 - max_loss) * program.greedy @ case.traffic:
        return False
    if (best := program.best_welfare(aim, constraints, max_loss)) is None:
        return False
    options = POOLED | case.slots | {"traffic": case.traffic, "max_loss": max_loss}
    batch = fl.fairest(
        case.scores, case.groups, aim, subject_to=constraints + case.rules, **options
    )
    x = program.policy_of(batch)
    assert_feasible(program, constraints, x)
    assert program.weighted @ x >= (1 - max_loss) * program.greedy @ case.traffic - 1e-8
    totals = program.totals("seller", aim.unit)
    counted = [g for g in totals if g not in batch.left_out]
    logs = [np.log(aim.offset + totals[g] @ x) for g in counted]
    weights = merit and [merit[g] for g in counted]
    assert batch.welfare == pytest.approx(np.average(logs, weights=weights), abs=1e-8)
    assert batch.status[0] == "optimal"
    assert batch.welfare == pytest.approx(best, abs=1e-5)
    assert best <= batch.welfare + batch.gap[0] + 3e-6
    return True


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_nash_welfare_has_the_optimum_of_cvxpy():
    assert sum(map(check_welfare, range(24))) >= 15


@pytest.mark.parametrize("backend", ["simplex", "column_generation", "pdhg"])
@pytest.mark.parametrize("unit", UNITS)
def test_a_quota_with_a_value_counts_each_part_of_a_membership(backend, unit):
    rng, n, k = np.random.default_rng(0), 12, 3
    scores, margin = rng.random(n), rng.integers(1, 5, n)
    parts = rng.choice([0, 0.5, 1], (n, 3)) + np.eye(3)[np.arange(n) % 3]
    v = fl.position_weights("logarithmic", k)
    by_slot = {"exposure": v, "impressions": np.ones(k), "clicks": np.outer(scores, v)}[unit]
    gains = (parts.T[:, :, None] * margin[:, None] * by_slot).reshape(3, -1)
    # The floors are nine tenths of what a ranking by margin gives, with ties broken by score.
    floors = 0.9 * gains @ np.eye(n)[:, np.argsort(-margin - scores)[:k]].ravel()
    once, filled = np.kron(np.eye(n), np.ones(k)), np.kron(np.ones(n), np.eye(k))
    rows = np.vstack([once, -gains]), np.append(np.ones(n), -floors)
    best = -linprog(-np.outer(scores, v).ravel(), *rows, filled, np.ones(k)).fun
    assert best < 0.999 * np.sort(scores)[::-1][:k] @ v

    quota = fl.Quota({g: (floors[g], None) for g in range(3)}, "tags", unit=unit, value="margin")
    groups = {"tags": fl.Membership(parts), "margin": margin}
    with watching(backend):
        batch = fl.solve_batch(
            [scores], groups, quota, k=k, **POOLED if backend != "simplex" else {}
        )
    assert batch.utility[0] == pytest.approx(best, rel=3e-6)
