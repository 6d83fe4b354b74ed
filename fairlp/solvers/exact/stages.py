"""The exact path: first the goals, in order; then utility; then the highest ratio.

Each stage is a linear program a list, run only on the lists that need it.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, COUNT, INFEASIBLE, RATIO, SOLVED
from fairlp.model.goals import Goal, loss_goal
from fairlp.model.measures import Measures
from fairlp.model.members import Members, starts_of
from fairlp.model.problem import Problem, linear
from fairlp.results.duals import Duals
from fairlp.results.mixture import Mixture
from fairlp.solvers.exact.simplex import Vertex, chunk_items, on_lists, optimise, optimise_feasible

__all__ = ["Answer", "chunk_items", "solve_exact"]

# A shortfall that rounding explains; `Solution.violation` stays under 1e-9 with it.
NEGLIGIBLE = 4e-10


class Answer(NamedTuple):
    """The exact policy of each list, and the linear goals that it was held to."""

    vertex: Vertex
    closest: np.ndarray  # bool: the lists whose goals cannot all hold
    relaxed: Problem  # the problem with those lists' goals loosened just enough
    settled: Problem  # `relaxed` with ratios raised as far as ties allow; may end in extra goals

    @property
    def policy(self) -> Mixture:
        return self.vertex.policy

    @property
    def utility(self) -> np.ndarray:
        return self.vertex.results["utility"]

    @property
    def greedy_utility(self) -> np.ndarray:
        return self.vertex.results["greedy"]

    @property
    def gap(self) -> np.ndarray:
        return self.vertex.results["gap"]

    def duals(self) -> Duals:
        """The first list's multipliers."""
        problem = self.relaxed
        return Duals.by_label(problem.goals, self.vertex.multipliers[0], problem.constraints)


def solve_exact(problem: Problem, max_loss: float | None = None, closest: bool = True) -> Answer:
    """The best policy of each list or, where there is none, the closest.

    With `max_loss`, the last goal's ratio is as high as that part of each list's greedy utility
    can buy, up to its own. Unless `closest`, a list that plainly has no fair policy stays greedy.
    """
    problem = linear(problem)
    answer = _best(problem, closest) if max_loss is None else _fairest(problem, max_loss, closest)
    which = np.flatnonzero(answer.vertex.results["choice"])
    return _settle_ties(answer, which) if len(which) else answer


def _best(problem: Problem, closest: bool) -> Answer:
    vertex = optimise(problem)
    outcome = vertex.results["outcome"]
    missed = outcome != SOLVED
    which = np.flatnonzero(missed if closest else missed & (outcome != INFEASIBLE))
    if len(which):
        loose, found, missed[which] = on_lists(which, _closest, problem)
        vertex, problem = vertex.with_lists(which, found), _with_limits(problem, which, loose)
    return Answer(vertex, missed, problem, problem)


def _closest(problem: Problem) -> tuple[Problem, Vertex, np.ndarray]:
    """The goals loosened, the best policies under those, and which of them miss the stated ones."""
    loose = relax(problem)
    found, lists = optimise_feasible(loose), problem.lists
    exposure = found.policy.exposure(lists.slots.exposure_weights, lists)
    worst = problem.violations(exposure, found.results["loss"]).max(0, initial=0.0)
    return loose, found, worst > NEGLIGIBLE


def _fairest(problem: Problem, max_loss: float, closest: bool) -> Answer:
    """The other goals come first, and then the budget."""
    *others, aim = problem.goals
    first = _best(problem._replace(goals=(*others, aim._replace(ratio=0.0))), closest)
    results = first.vertex.results
    budget = max_loss * abs(results["greedy"]) if max_loss < np.inf else results["loss"] + np.inf
    missed = first.closest | (results["loss"] > budget + NEGLIGIBLE * abs(results["greedy"]))
    which = np.flatnonzero(results["outcome"] == SOLVED)
    if not len(which):
        return first

    def spend(part: Problem) -> tuple[Problem, Vertex]:
        allowed = np.maximum(budget, results["loss"])[which]
        ratio = np.minimum(_highest_ratio(part, len(others), allowed), aim.ratio)
        part = part._replace(goals=(*part.goals[:-1], part.goals[-1]._replace(ratio=ratio)))
        return part, optimise_feasible(part)

    tight, found = on_lists(which, spend, first.relaxed)
    relaxed = _with_limits(first.relaxed, which, tight)
    return Answer(first.vertex.with_lists(which, found), missed, relaxed, relaxed)


def _settle_ties(answer: Answer, which: np.ndarray) -> Answer:
    """In the lists `which`, raise each ratio in turn as far as it goes at no cost in utility."""
    vertex, relaxed = answer.vertex, answer.relaxed
    shares = [goal for goal in relaxed.goals if goal.is_share]
    extended = relaxed._replace(goals=(*relaxed.goals, *map(parity_of, shares)))
    before = vertex.results[which]
    tight = on_lists(which, lambda part: raise_ratios(part, before["loss"]), extended)
    settled = _with_limits(extended, which, tight)
    found = on_lists(which, optimise_feasible, settled)
    # The first solve's multipliers prove this policy too, as it has the same utility.
    found.results["gap"] = before["gap"] + np.maximum(found.results["loss"] - before["loss"], 0.0)
    found = found._replace(multipliers=vertex.multipliers[which])
    return Answer(vertex.with_lists(which, found), answer.closest, relaxed, settled)


def relax(problem: Problem) -> Problem:
    """Loosen each goal in turn, as little as those before it allow."""
    held: tuple[Goal, ...] = ()
    for at, goal in enumerate(problem.goals):
        nearest = optimise_feasible(problem._replace(goals=(*held, goal)), at)
        reached, count = nearest.results["reached"], len(goal.measures.labels)
        if goal.kind == RATIO:
            held += (goal._replace(ratio=np.minimum(goal.ratio, reached)),)
            continue
        widening = np.repeat(reached[:, None], count, axis=1)
        if goal.kind == BOUNDS and count > 1:
            # One group out of reach is no reason to neglect the others. But where a group has a
            # price, it misses by as much in every nearest policy.
            prices = abs(nearest.multipliers[:, -count:])
            movable = (widening > 0) & (prices <= 1e-9 * prices.max(axis=1, keepdims=True))
            for group in np.flatnonzero(movable.any(axis=0)).tolist():
                which = np.flatnonzero(movable[:, group])
                widening[which, group] = 0.0
                trial = problem._replace(goals=(*held, _widen(goal, widening)))
                found = on_lists(which, optimise_feasible, trial, at, group)
                widening[which, group] = found.results["reached"]
        held += (_widen(goal, widening),)
    return problem._replace(goals=held)


def raise_ratios(problem: Problem, loss: np.ndarray) -> Problem:
    """Raise each ratio in turn as far as it goes, giving up at most `loss` of greedy utility."""
    held = list(problem.goals)
    for at, goal in enumerate(problem.goals):
        if goal.kind == RATIO and np.min(goal.ratio) < 1:
            reached = _highest_ratio(problem._replace(goals=tuple(held)), at, loss)
            held[at] = goal._replace(ratio=np.maximum(goal.ratio, reached))
    return problem._replace(goals=tuple(held))


def _highest_ratio(problem: Problem, at: int, loss: np.ndarray) -> np.ndarray:
    budget = loss_goal(None, problem.lists, -np.inf, loss[:, None])
    return optimise_feasible(problem._replace(goals=(*problem.goals, budget)), at).results["reached"]


def _widen(goal: Goal, widening: np.ndarray) -> Goal:
    return goal._replace(lower=goal.lower - widening, upper=goal.upper + widening)


def parity_of(share: Goal) -> Goal:
    """A share has no ratio of its own, so ties go to parity among its groups and the rest."""
    labels, codes, members = share.measures[:3]
    if members is not None:
        sizes = np.diff(members.first)
        rest = members.first[:-1][sizes == 0]
        group, weight = np.insert(members.group, rest, len(labels)), np.insert(members.weight, rest, 1)
        members = Members(starts_of(np.maximum(sizes, 1)), group, weight)
    return Goal(None, Measures((*labels, None), codes, members, COUNT, COUNT), RATIO, 0.0, 0.0, 0.0)


def _with_limits(problem: Problem, which: np.ndarray, part: Problem) -> Problem:
    """`problem`, with the ratios and bounds of the lists `which` taken from `part`."""
    size, merged = problem.lists.size, []
    for goal, new in zip(problem.goals, part.goals, strict=True):
        if goal.kind == RATIO:
            ratio = np.full(size, goal.ratio)
            ratio[which] = new.ratio
            merged.append(goal._replace(ratio=ratio))
        else:
            shape = size, len(goal.measures.labels)
            lower, upper = np.full(shape, goal.lower), np.full(shape, goal.upper)
            lower[which], upper[which] = new.lower, new.upper
            merged.append(goal._replace(lower=lower, upper=upper))
    return problem._replace(goals=tuple(merged))
