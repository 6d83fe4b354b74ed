"""Every backend keeps the floors on viewers' utility, and weights pooled lists by their traffic."""

from itertools import product

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import (
    COLUMN_GENERATION,
    DUAL,
    GENERAL,
    PDHG,
    PRIMAL,
    cases,
    on_backends,
    on_variants,
)
from tests.contract.checks import EASE, answers, assert_meets, assert_optimal, assert_proven, solve
from tests.oracles.program import Program

POOLED = (COLUMN_GENERATION, PDHG)


def with_audience(backend, case, rng):
    """Viewers whose scores differ in scale and perhaps in sign, and traffic if they are pooled."""
    size = len(case.lists())
    if not case.stop:
        scales = rng.choice([0.1, 1, 1, 4], size).reshape(*case.scores.shape[:-1], 1)
        by_score = any(getattr(each, "merit", "") == "score" for each in case.goals)
        shift = 0 if by_score or case.rules else rng.choice([0, 0, 0.5, 2])
        case = case._replace(scores=(case.scores - shift) * scales)
    if not backend.pooled:
        return case
    traffic = [
        None,
        np.append(1.0, rng.integers(4, size=size - 1)),
        rng.lognormal(0, 1.5, size) * rng.choice([1e-3, 1, 1e3]),
    ][rng.integers(3)]
    return case._replace(traffic=traffic, viewers={"age": rng.integers(2, size=size)})


def floors_near(backend, case, result, rng):
    """Floors around the losses of a `result` that had none, so that they bind or conflict."""
    each = fl.UtilityFloor(max(1 - np.max(result.loss) * rng.choice([0.5, 0.9, 0.99]), 0))
    if not backend.pooled:
        return [each]
    greedy = result.mean(result.greedy_utility)
    loss = (greedy - result.mean(result.utility)) / abs(greedy or 1)
    by_age = fl.UtilityFloor(np.clip(1 - loss * rng.choice([1, 1.2]), 0, 1), on="age")
    return [[each], [each], [by_age], [each, by_age]][rng.integers(4)]


def floored(backend, variant, purpose, max_loss=None, seeds=2):
    """Cases whose floors come first."""
    for seed, case in enumerate(cases(backend, variant, purpose, seeds)):
        rng = np.random.default_rng([seed, len(variant)])
        case = with_audience(backend, case, rng)
        floors = floors_near(backend, case, solve(backend, case, max_loss), rng)
        yield case._replace(constraints=[*floors, *case.constraints]), floors


@on_variants([*GENERAL, PRIMAL, DUAL])
def test_the_policy_keeps_the_floors_and_is_optimal_or_the_status_says_why_not(backend, variant):
    for case, floors in floored(backend, variant, "mixed"):
        for answer in answers(backend, case, solve(backend, case)):
            assert_optimal(backend, answer)
            assert_meets(backend, answer, floors)


@on_variants(GENERAL)
def test_a_budget_buys_the_highest_ratio_that_the_floors_allow(backend, variant):
    for case, floors in floored(backend, variant, "objective", 0.05):
        *held, aim = case.goals
        for answer in answers(backend, case, solve(backend, case, 0.05)):
            program, greedy = answer.program, answer.greedy_utility
            budget = (greedy - 0.05 * abs(greedy)) * program.one - program.utility
            rows = [*program.rows(*held), *program.cap(aim), budget]
            assert_meets(backend, answer, floors)
            assert answer.closest == (program.best_utility(rows) is None)
            if not answer.closest:
                highest = min(program.highest_ratio(program.measures(aim)[0], rows), aim.ratio)
                assert answer.ratio(aim) >= highest - 2 * backend.ratio


@on_backends(GENERAL)
@pytest.mark.parametrize("variant", ["plain", "rules"])
def test_a_floor_that_comes_last_gives_way_as_little_as_it_can(backend, variant):
    missed = 0
    for case, floors in floored(backend, variant, "mixed", seeds=3):
        floor, others = floors[0], case.constraints[len(floors) :]
        case = case._replace(constraints=[*others, floor])
        for answer in answers(backend, case, solve(backend, case)):
            program, held = answer.program, case.goals[:-1]
            if program.best_utility(program.rows(*held)) is None:
                continue
            assert_meets(backend, answer, held)
            rows = program.floors(floor)
            if floor.on is None:  # The shortfall is the mean over the traffic.
                rows = program.case.shown[:, None] * rows / program.case.shown.sum()
            totals = [sum(chosen) for chosen in product(*([0 * row, row] for row in rows))]
            least = program.least_excess(totals, program.rows(*held))
            assert max(row @ answer.point for row in totals) == pytest.approx(least, abs=1e-4)
            if least > 1e-6:
                missed += 1
                assert answer.closest
                nearest = [
                    *program.rows(*held),
                    *(t - (least + EASE) * program.one for t in totals),
                ]
                assert_proven(backend, answer, program.best_utility(nearest), 1e-4)
    assert missed


@on_variants(POOLED)
def test_whole_traffic_gives_what_repeating_the_lists_gives(backend, variant):
    for seed, case in enumerate(cases(backend, variant, "mixed", 1)):
        counts = np.append(3, np.random.default_rng(seed).integers(3, size=len(case.scores) - 1))
        repeated = case.take(np.arange(len(counts)).repeat(counts))
        weighted, whole = solve(backend, case._replace(traffic=counts)), solve(backend, repeated)
        assert weighted.status[0].startswith("closest") == whole.status[0].startswith("closest")
        for column in ("candidates", "greedy"):  # A group without traffic has a row of its own.
            own = np.array(weighted.by_group[column])[np.array(weighted.by_group["candidates"]) > 0]
            theirs = np.array(whole.by_group[column])[np.array(whole.by_group["candidates"]) > 0]
            assert own == pytest.approx(theirs, nan_ok=True)
        assert weighted.loss[counts == 0] == pytest.approx(0, abs=1e-9)
        if whole.status[0] == "optimal":
            program = Program(repeated)
            best = program.best_utility(program.rows(*case.goals)) / counts.sum()
            assert -1e-7 <= best - weighted.mean(weighted.utility) <= weighted.gap[0] + 1e-8
