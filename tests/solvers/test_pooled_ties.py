"""Pooled ties go to the highest ratio that costs no utility, with any number of groups."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.providers_reference import Program, make_case


def solve(scores, groups, constraints, k):
    return fl.solve_batch(scores, groups, constraints, k=k, scope="pooled")


def parity(batch, groups):
    per_candidate = np.bincount(groups.ravel(), batch.exposure.ravel()) / np.bincount(
        groups.ravel()
    )
    return per_candidate.min() / per_candidate.max()


@pytest.mark.parametrize(("count", "skew"), [(20, 1), (100, 1), (250, 0), (260, 0)])
def test_star_ratings_take_few_more_sweeps_than_a_solve_without_ties(count, skew):
    rng, chances = np.random.default_rng(0), np.arange(1.0, count + 1) ** -skew
    groups = rng.choice(count, size=(5000, 50), p=chances / chances.sum())
    stars = rng.integers(1, 6, groups.shape) * 1.0
    tied = solve(stars, groups, fl.ExposureShare(each=(1e-4, 1)), 10)
    untied = solve(stars + rng.random(groups.shape), groups, fl.DemographicParity(), 10)
    assert tied.sweeps <= 2 * untied.sweeps
    assert parity(tied, groups) == pytest.approx(1, abs=1e-4)
    assert tied.utility.sum() == pytest.approx(tied.greedy_utility.sum(), rel=1e-10)


@pytest.mark.parametrize("count", [256, 257])
@pytest.mark.parametrize("goal", [fl.DemographicParity(0.1), fl.ExposureShare(each=(1e-5, 1))])
def test_ties_reach_parity_on_both_sides_of_256_groups(goal, count):
    rng = np.random.default_rng(0)
    groups, scores = rng.integers(count, size=(300, 30)), rng.integers(1, 3, (300, 30)) * 1.0
    batch = solve(scores, groups, goal, 3)
    assert (batch.status[0], parity(batch, groups)) == ("optimal", pytest.approx(1, abs=1e-4))
    assert batch.utility.sum() == pytest.approx(batch.greedy_utility.sum(), rel=1e-10)


def tied_case(seed, count, kind):
    case = make_case(seed, lists=2 * count, groups=count, kind=kind, n=4)
    scores = np.random.default_rng(seed).integers(1, 3, case.scores.shape) / 2
    return case._replace(scores=np.where(case.real, scores, -np.inf))


@pytest.mark.parametrize(
    ("kind", "ratio"),
    [
        ("plain", fl.DisparateTreatment),
        ("rising", fl.DemographicParity),
        ("separate", fl.DisparateImpact),
        ("rules", fl.DemographicParity),
        ("cascade", fl.DisparateTreatment),
    ],
)
def test_the_ratio_is_the_highest_among_the_most_useful_policies(kind, ratio):
    case = tied_case(1, 50, kind)
    batch = fl.solve_batch(case.scores, case.groups, [ratio(1e-3), *case.rules], **case.options)
    program = Program(case)
    highest = program.highest_ratio(ratio, [program.utility >= program.greedy - 1e-9])
    assert 0.01 < highest < 1
    assert batch.ratio == pytest.approx(highest, abs=2e-6)
    assert batch.utility.sum() == pytest.approx(program.greedy, rel=1e-9)


def rounded_case(seed):
    case = make_case(seed, lists=150, groups=30, n=8)
    return case._replace(scores=case.scores.round(2))


@pytest.mark.parametrize("case", [tied_case(0, 50, "plain"), rounded_case(2)], ids=["many", "few"])
def test_ties_are_broken_beside_a_constraint_that_costs_utility(case):
    program, favoured = Program(case), (case.labels % 3 == 0) * 1.0
    floor = [favoured @ program.totals >= 0.48 * program.all]
    best = program.best(program.utility, floor)
    highest = program.highest_ratio(fl.DemographicParity, [*floor, program.utility >= best - 1e-9])
    groups = {"a": case.groups, "b": case.groups % 3}
    both = [fl.ExposureShare({0: (0.48, 1)}, on="b"), fl.DemographicParity(1e-3, on="a")]
    batch = fl.solve_batch(case.scores, groups, both, **case.options)
    assert best < 0.999 * program.greedy
    assert batch.utility.sum() == pytest.approx(best, rel=1e-6)
    assert batch.ratio == pytest.approx(highest, abs=1e-4)


def test_a_ratio_that_a_budget_reaches_for_nothing_rises_with_the_ties():
    rng = np.random.default_rng(0)
    groups, scores = rng.integers(257, size=(300, 30)), rng.integers(1, 3, (300, 30)) * 1.0
    batch = fl.fairest(scores, groups, fl.DemographicParity(0.1), max_loss=0.1, k=3, scope="pooled")
    assert batch.ratio == pytest.approx(1, abs=1e-4)
    assert batch.utility.sum() == pytest.approx(batch.greedy_utility.sum(), rel=1e-9)


def test_without_ties_a_goal_that_greedy_meets_takes_only_a_few_sweeps():
    rng = np.random.default_rng(0)
    groups, scores = rng.integers(300, size=(2000, 30)), rng.random((2000, 30))
    batch = solve(scores, groups, fl.ExposureShare(each=(1e-5, 1)), 5)
    assert batch.sweeps < 10
    assert (batch.sample(rng=0) == np.argsort(-scores)[:, :5]).all()
