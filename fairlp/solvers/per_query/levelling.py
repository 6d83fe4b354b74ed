"""A cap on one list's utility, met by rankings that each give up about the same."""

from contextlib import suppress

import numpy as np

from fairlp.errors import SolverError
from fairlp.hashing import splitmix64
from fairlp.inputs import Members
from fairlp.model import COUNT, FIXED, LOSS, Constraint, Goal, Measures, loss_goal
from fairlp.policy import Mixture, share_ties
from fairlp.problem import Problem
from fairlp.ranking import tie_blocks
from fairlp.solvers.per_query import solve_exact
from fairlp.solvers.per_query.programs import QueryAnswer, by_feasible_simplex

# Far above the simplex's tolerance, and small beside the rewards, which are from 1 to about 2.
PERTURBATION = 1e-5


def level_down(best: QueryAnswer, owner: Constraint, cap: float) -> QueryAnswer:
    """Solve again under a `cap` on utility, which yields to every other goal.

    Every feasible policy at the cap is optimal, even one that mixes the best ranking with the
    worst. So a second program chooses among them, and the first one's multipliers prove its answer.
    """
    relaxed = best.relaxed
    goal = loss_goal(owner, relaxed.lists, float(best.greedy_utility[0]) - cap, np.inf)
    capped = solve_exact(relaxed._replace(goals=(*relaxed.goals, goal)))
    loss = float(capped.results["loss"][0])
    fixed = goal._replace(lower=loss, upper=loss)
    capped.settled = capped.settled.with_goal(len(relaxed.goals), fixed)
    with suppress(SolverError):  # The first answer stands if the second is too badly scaled.
        capped.policy, capped.utility[:] = _least_variance(capped.settled)
    return capped


def is_levelled(problem: Problem) -> bool:
    """Whether `level_down` has capped this problem's utility."""
    return any(
        goal.measures.gain == LOSS and np.max(goal.lower) > -np.inf for goal in problem.goals
    )


def rewards(ordered: np.ndarray) -> np.ndarray:
    """``2 − u²`` for sorted scores, scaled to [0, 1]: an objective that keeps the draws alike.

    With a multiplier on utility, it ranks items by their distance from one score τ. As τ moves, the
    ranking changes by swaps of neighbours, so the rankings of an optimal mixture differ little.
    Equal scores would all swap at once, and so they are perturbed. Under a cascade, a negative
    reward would drop an item from the list where a positive one moves it down a slot.
    """
    scaled = (ordered - ordered.min()) / (np.ptp(ordered) or 1.0)
    uniform = splitmix64(np.arange(1, len(ordered) + 1, dtype=np.uint64)) / 2.0**64
    # Exponential noise keeps the first few of any number of equal scores well apart.
    return 2 - scaled * scaled - PERTURBATION * np.log(uniform)


def _least_variance(problem: Problem) -> tuple[Mixture, np.ndarray]:
    """The feasible policy with the greatest `rewards`, and its utility, which the goals fix."""
    lists, classes = problem.lists, problem.item_classes().codes
    rule_codes = problem.rule_tables.codes
    # Each item gets a class of its own, by score, whatever order the items came in.
    keys = classes, lists.scores
    order, n = np.lexsort((rule_codes, *keys) if len(rule_codes) else keys), len(classes)
    members = Members(np.arange(n + 1), np.zeros(n, np.int32), rewards(lists.scores[order]))
    reward = Measures(("reward",), order.argsort().astype(np.int32), members, COUNT, FIXED)
    # The simplex maximises a measure by coming as near as it can to a floor that is out of reach.
    aim = Goal(None, reward, lower=3 * float(lists.slots.exposure_weights.sum()))
    goals = *problem.goals, aim
    answer = by_feasible_simplex(problem._replace(goals=goals), np.arange(1), len(problem.goals))
    blocks = tie_blocks(
        lists.scores, lists.starts, classes, answer.policy.first, answer.policy.rankings
    )
    return share_ties(problem, answer.policy._replace(blocks=blocks)), answer.utility
