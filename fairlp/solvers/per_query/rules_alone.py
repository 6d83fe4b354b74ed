"""Lists with rules and no goals, whose best rankings the rulebook already holds."""

import numpy as np

from fairlp.policy import Mixture
from fairlp.problem import Problem
from fairlp.solvers.kernel_output import RESULT
from fairlp.solvers.per_query import QueryAnswer, solve_exact


def solve_lists(problem: Problem, max_loss: float | None, closest: bool) -> QueryAnswer:
    """As `solve_exact`, but rules alone neither run nor compile the simplex."""
    lists, book = problem.lists, problem.rules
    if problem.goals or book is None:
        return solve_exact(problem, max_loss, closest)
    policy, results = Mixture(lists.starts, *book.turns(lists)), np.zeros(lists.size, RESULT)
    attention = policy.exposure(lists.slots.position_weights)
    results["utility"] = results["greedy"] = lists.sums(attention * lists.scores)
    return QueryAnswer(policy, results, np.empty((lists.size, 0)), False, problem, problem)
