"""The mirror problem: be as fair as a budget of utility allows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError, SolverError
from fairlp.model.attention import Weights
from fairlp.model.constraints import DemographicParity, IndividualFairness, RatioConstraint
from fairlp.model.groups import Groups
from fairlp.model.inputs import as_count, as_number
from fairlp.model.lists import Lists, as_lists
from fairlp.model.problem import Problem, compile_problem
from fairlp.results.frontier import Frontier
from fairlp.results.solution import Solution
from fairlp.solvers.exact.stages import raise_ratios, relax, solve_exact
from fairlp.solvers.solve import as_solution

MAX_POINTS = 10_000


def fairest(
    scores: ArrayLike,
    groups: Any,
    constraint: RatioConstraint | IndividualFairness | None = None,
    *,
    max_loss: float,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
) -> Solution:
    """The fairest policy whose utility is at least ``greedy − max_loss·|greedy|``.

    It has the highest ratio, and then the most utility. No budget is infeasible.

    Parameters
    ----------
    constraint
        `DemographicParity` (the default), `DisparateTreatment` or `DisparateImpact`; nothing is
        spent on going past its `ratio`. Or `IndividualFairness`, for which the result also has
        `target`, `distance` and `greedy_distance`.
    max_loss
        The part of the greedy utility that may be given up, from 0 to 1.
    scores, groups, k, position_weights, exposure_weights
        As for `solve`.

    Examples
    --------
    >>> import fairlp as fl
    >>> solution = fl.fairest([1.0, 0.5], ["a", "b"], k=1, max_loss=0.1)
    >>> solution.exposure.round(3), round(solution.ratio, 3)
    (array([0.8, 0.2]), 0.25)
    """
    max_loss = as_number(max_loss, "max_loss", 0, 1)
    lists, shape = as_lists(scores, 1, k, position_weights, exposure_weights)
    if isinstance(constraint, IndividualFairness):
        from fairlp.solvers.individual import Individual

        return Individual(lists, constraint).fairest(max_loss)
    problem = _ratio_problem(lists, Groups(groups, shape, scores), constraint)
    size = abs(lists.scores @ lists.greedy(lists.slots.position_weights))
    solution = _solve_at(problem, _highest_ratio(problem, max_loss * size))
    rounding = 1e-9 * abs(lists.scores).max() * lists.slots.position_weights.sum()
    if solution.greedy_utility - solution.utility > max_loss * size + rounding:
        raise SolverError("the fairest policy missed its floor on utility")
    return solution


def frontier(
    scores: ArrayLike,
    groups: Any,
    constraint: RatioConstraint | IndividualFairness | None = None,
    *,
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    points: int = 21,
) -> Frontier:
    """Utility against fairness, from the greedy policy to the fairest.

    Parameters
    ----------
    points
        How many policies, evenly spaced in ratio, or in utility for `IndividualFairness`.
    scores, groups, constraint, k, position_weights, exposure_weights
        As for `fairest`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.frontier([1.0, 0.5], ["a", "b"], k=1, points=3)
      loss  utility   ratio
    0.0000   1.0000  0.0000
    0.1667   0.8333  0.5000
    0.2500   0.7500  1.0000
    """
    if as_count(points, "points", 2) > MAX_POINTS:
        raise InputError(f"points is {points:,}, and the limit is {MAX_POINTS:,}")
    lists, shape = as_lists(scores, 1, k, position_weights, exposure_weights)
    if isinstance(constraint, IndividualFairness):
        from fairlp.solvers.individual import Individual

        individual = Individual(lists, constraint)
        last = individual.fairest(1.0)
        most = 1 - last.utility / last.greedy_utility if last.greedy_utility else 0.0
        return Frontier([*map(individual.fairest, np.linspace(0, most, points)[:-1]), last])
    problem = _ratio_problem(lists, Groups(groups, shape, scores), constraint)
    highest = np.min(relax(problem).rows[-1].ratio)
    ratios = np.linspace(_highest_ratio(problem, 0.0), highest, points)
    return Frontier([_solve_at(problem, ratio) for ratio in ratios.tolist()])


def _ratio_problem(lists: Lists, groups: Groups, constraint: Any) -> Problem:
    """The problem whose last rows hold the ratio; any before them cap the items left out."""
    constraint = DemographicParity() if constraint is None else constraint
    if not isinstance(constraint, RatioConstraint):
        raise InputError(
            "constraint must be one DemographicParity, DisparateTreatment, DisparateImpact or "
            f"IndividualFairness, not {constraint!r:.60}"
        )
    return compile_problem(lists, groups, [constraint])


def _with_ratio(problem: Problem, ratio: float) -> Problem:
    return problem._replace(rows=(*problem.rows[:-1], problem.rows[-1]._replace(ratio=ratio)))


def _highest_ratio(problem: Problem, loss: float) -> float:
    reached = raise_ratios(_with_ratio(problem, 0.0), np.array([loss])).rows[-1].ratio
    return float(np.minimum(reached, problem.rows[-1].ratio).item())


def _solve_at(problem: Problem, ratio: float) -> Solution:
    problem = _with_ratio(problem, ratio)
    return as_solution(problem, solve_exact(problem))
