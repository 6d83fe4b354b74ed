"""Each list on its own, exactly: the goals in order, then utility, then the highest ratio.

Each stage of `lexicographic` is one linear program for each list that needs it. `programs` hands
those to the dual or the primal simplex. Most lists need only the first stage. `levelling` solves a
list again under a cap on its utility.
"""

from collections.abc import Sequence

import numpy as np

from fairlp.model import BOUNDS, INFEASIBLE, RATIO, SOLVED, Goal, evaluate, loss_goal
from fairlp.policy import Mixture, share_ties
from fairlp.problem import Problem, linear
from fairlp.ranking import Rulebook
from fairlp.solvers import lexicographic
from fairlp.solvers.kernel_output import RESULT
from fairlp.solvers.per_query.programs import (
    QueryAnswer,
    by_feasible_simplex,
    chunk_items,
    maximise_utility,
)

# A shortfall that rounding explains; `Solution.violation` stays under 1e-9 with it.
NEGLIGIBLE = 4e-10
ROUNDING = 1e-12  # the part of the greedy utility by which a loss may pass its floor


def solve_exact(
    problem: Problem, max_loss: float | None = None, closest: bool = True
) -> QueryAnswer:
    """The best policy of each list or, where there is none, the closest.

    With `max_loss`, the last goal's ratio is as high as that part of each list's greedy utility
    can buy, up to its own. Unless `closest`, a list that plainly has no fair policy stays greedy.
    """
    if problem.rules and not problem.goals:
        return _under_rules_alone(problem, problem.rules)
    problem, budgeted = linear(problem), max_loss is not None
    answer = _first_program(problem.with_ratio(0.0) if budgeted else problem)
    if budgeted or answer.pending:
        stages = QueryStages(problem, answer, max_loss or 0.0, closest)
        lexicographic.solve(stages, problem.goals, budgeted)
    answer.policy = share_ties(problem, answer.policy)
    return answer


def _under_rules_alone(problem: Problem, book: Rulebook) -> QueryAnswer:
    """The rulebook already has the best rankings, so the simplex is neither run nor compiled."""
    lists = problem.lists
    policy, results = Mixture(lists.starts, *book.turns(lists)), np.zeros(lists.size, RESULT)
    best = book.best[:, : lists.slots.k]
    shown = np.where(best < 0, 0.0, lists.scores[lists.starts[:-1, None] + best])
    # A running sum adds slot by slot, as the kernels do, so the candidates' order leaves no trace.
    results["utility"] = results["greedy"] = (shown * lists.slots.position_weights).cumsum(1)[:, -1]
    return QueryAnswer(policy, results, np.empty((lists.size, 0)), False, problem, problem)


def _first_program(problem: Problem) -> QueryAnswer:
    """Maximise utility. A floor on it needs no row: if any policy meets it, the best one does.

    In the answer's goals, each floor has become a bound on the loss, in units of utility.
    """
    if not any(goal.is_floor for goal in problem.goals):
        return maximise_utility(problem)
    others = tuple(goal for goal in problem.goals if not goal.is_floor)
    answer = maximise_utility(problem._replace(goals=others))
    results, size, column = answer.results, abs(answer.greedy_utility), 0
    for at, goal in enumerate(problem.goals):
        if goal.is_floor:
            allowed = goal.upper * size
            missed = (results["outcome"] == SOLVED) & (results["loss"] > allowed + ROUNDING * size)
            results["outcome"][missed] = INFEASIBLE
            answer.pending |= bool(missed.any())
            answer.multipliers = np.insert(answer.multipliers, column, 0.0, axis=1)
            bound = loss_goal(goal.constraint, problem.lists, -np.inf, allowed[:, None])
            problem = problem.with_goal(at, bound)
        column += len(goal.measures.labels)
    answer.relaxed = answer.settled = problem
    return answer


class QueryStages:
    """The `lexicographic.Stages` of lists that are solved apart. They improve `answer` in place.

    It starts as the answer to the first program. Arrays here have an entry for every list, and an
    index `which` picks the lists that a program runs on.
    """

    def __init__(
        self, problem: Problem, answer: QueryAnswer, max_loss: float, closest: bool
    ) -> None:
        self.problem, self.answer, self.max_loss = problem, answer, max_loss
        self.held = answer.relaxed  # the goals as they now stand
        outcome = answer.results["outcome"]
        answer.closest[:] = outcome != SOLVED
        self.unmet = np.flatnonzero(answer.closest & (closest | (outcome != INFEASIBLE)))

    def maximise_utility(self) -> bool:
        answer, which = self.answer, self.unmet
        if self.held is answer.relaxed:  # No goal has moved since the first program.
            return not len(which)
        nearest = by_feasible_simplex(self.held, which)
        # A list that only defeated the first program may turn out to meet its goals.
        stated = answer.relaxed.take(which)
        loss, greedy = nearest.results["loss"], nearest.greedy_utility
        missed = evaluate.violations(stated.goals, stated.lists, nearest.policy, loss, greedy)
        nearest.closest[:] = (missed > NEGLIGIBLE).any(axis=0)
        answer.update(which, nearest)
        answer.relaxed = answer.settled = self.held
        return True

    def relax(self, at: int) -> None:
        goal, which = self.held.goals[at], self.unmet
        nearest = self._approach(at, which)
        reached, count = nearest.results["reached"], len(goal.measures.labels)
        if goal.kind == RATIO:
            self._move_ratio(at, which, np.minimum, reached)
            return
        widening = np.zeros((self.held.lists.size, count))
        widening[which] = reached[:, None]
        if goal.kind == BOUNDS and count > 1:
            # One group out of reach is no reason to neglect the others, so each in turn comes as
            # near as it can. But a group with a price misses by as much in every nearest policy.
            prices = abs(nearest.multipliers[:, -count:])
            movable = (widening[which] > 0) & (prices <= 1e-9 * prices.max(axis=1, keepdims=True))
            for group in np.flatnonzero(movable.any(axis=0)).tolist():
                some = which[movable[:, group]]
                widening[some, group] = 0.0
                self._hold_widened(at, goal, widening)
                widening[some, group] = self._approach(at, some, group).results["reached"]
        self._hold_widened(at, goal, widening)

    def spend_budget(self) -> None:
        answer, at = self.answer, len(self.held.goals) - 1
        which = np.flatnonzero(answer.results["outcome"] == SOLVED)
        if not len(which):
            return
        loss, size = answer.results["loss"], abs(answer.greedy_utility)
        budget = self.max_loss * size if self.max_loss < np.inf else np.inf
        # The other goals come before the budget, so it stretches to what they cost.
        closest = answer.closest | (loss > budget + NEGLIGIBLE * size)
        reached = self._highest_ratio(at, which, np.maximum(budget, loss))
        self._move_ratio(at, which, np.maximum, np.minimum(reached, self.problem.goals[at].ratio))
        answer.update(which, by_feasible_simplex(self.held, which, long_steps=True))
        answer.closest[:] = closest
        answer.relaxed = answer.settled = self.held

    def may_rise(self, at: int) -> bool:
        return len(self._tied(at)) > 0

    def add_parities(self, shares: Sequence[int]) -> None:
        self.held = lexicographic.with_parities(self.held, shares)

    def raise_ratio(self, at: int) -> None:
        answer, which = self.answer, self._tied(at)
        reached = self._highest_ratio(at, which, answer.results["loss"])
        self._move_ratio(at, which, np.maximum, reached)
        fairer, before = by_feasible_simplex(self.held, which), answer.results[which]
        # The earlier multipliers prove this policy too, as it has the same utility.
        fairer.multipliers = answer.multipliers[which]
        fairer.gap[:] = before["gap"] + np.maximum(fairer.results["loss"] - before["loss"], 0.0)
        fairer.closest[:], fairer.results["tied"] = before["closest"], True
        answer.update(which, fairer)
        answer.settled = self.held

    def _tied(self, at: int) -> np.ndarray:
        """The lists in which a tie might raise the ratio of a goal, or the parity of a share."""
        goal = self.held.goals[at]
        can_move = _share_can_move(goal) if goal.is_share else goal.quota or goal.ratio < 1
        return np.flatnonzero(self.answer.results["tied"] & can_move)

    def _approach(self, at: int, which: np.ndarray, group: int | None = None) -> QueryAnswer:
        """Come as near to a goal, or to one `group`'s bounds, as the goals before it allow."""
        problem = self.held._replace(goals=self.held.goals[: at + 1])
        return by_feasible_simplex(problem, which, at, group)

    def _highest_ratio(self, at: int, which: np.ndarray, loss: np.ndarray) -> np.ndarray:
        """The highest ratio that a goal can reach, giving up at most `loss` of greedy utility."""
        budget = loss_goal(None, self.held.lists, -np.inf, loss[:, None])
        problem = self.held._replace(goals=(*self.held.goals, budget))
        return by_feasible_simplex(problem, which, at).results["reached"]

    def _hold_widened(self, at: int, goal: Goal, widening: np.ndarray) -> None:
        widened = goal._replace(lower=goal.lower - widening, upper=goal.upper + widening)
        self.held = self.held.with_goal(at, widened)

    def _move_ratio(self, at: int, which: np.ndarray, pick: np.ufunc, reached: np.ndarray) -> None:
        """In the lists `which`, hold the `pick` of a goal's ratio and the one `reached`."""
        goal = self.held.goals[at]
        ratios = np.full(self.held.lists.size, goal.ratio, float)
        pick.at(ratios, which, reached)
        self.held = self.held.with_goal(at, goal._replace(ratio=ratios))


def _share_can_move(share: Goal) -> np.ndarray | bool:
    """Whether exposure can move in each list. It cannot if the floors or ceilings add up to 1."""
    measures, zeros = share.measures, np.zeros((1, len(share.measures.labels)))
    if measures.members is not None:
        return True
    floors, ceilings = (np.maximum(bound, zeros).sum(1) for bound in (share.lower, share.upper))
    has_others = measures.codes.max() >= len(measures.labels)
    return (floors < 1 - NEGLIGIBLE) & ((ceilings > 1 + NEGLIGIBLE) | has_others)
