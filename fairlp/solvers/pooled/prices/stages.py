"""From a task to an answer: the goals in order, then the objective, then utility."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fairlp._kernels.kinds import BOUNDS, GINI, LEVEL, NASH, RATIO
from fairlp.errors import InputError
from fairlp.solvers.pooled.prices.epoch import State, start
from fairlp.solvers.pooled.prices.exchange import Exchange
from fairlp.solvers.pooled.prices.limits import AsFair, Bounds, Ratio, Stated
from fairlp.solvers.pooled.prices.objectives import Budget, Gini, Nash, Utility
from fairlp.solvers.pooled.prices.search import Found, Infeasible, Search, polish
from fairlp.solvers.pooled.prices.terms import Limit, Objective, Span, Term
from fairlp.solvers.pooled.task import Answer, Task

KEEP = 6.0  # the price of an earlier stage's objective, at first, beside a later one's


def suits(task: Task) -> bool:
    """Whether this method can take the task."""
    return all(goal.kind != LEVEL for goal in task.census.goals)


def solve(task: Task) -> Answer:
    """The best policy for `task`, or the closest."""
    if not suits(task):
        raise InputError("measures that are equal up to offsets cannot be pooled over many groups")
    exchange = Exchange(task.parts, task.census, task.tick)
    least = 1e-12 * exchange.attention
    utility = Utility(task.tolerance, exchange.utility, exchange.stake, least)
    terms: list[Any] = [_term(exchange, at, task.tolerance) for at in range(len(task.census.goals))]
    aim = None if task.budget is None else terms.pop()
    limits = goals = [term for term in terms if term is not None]
    try:
        found = Search(exchange, utility, goals).run(start(exchange))
    except Infeasible:
        limits, nearest = _ease(exchange, goals, task.tolerance if task.closest else None)
        if not task.closest:  # a refusal only needs to name the groups that stay short
            policies, prices = exchange.policies(nearest.iterates), nearest.prices[1:]
            return Answer(policies, exchange.greedy, prices, np.inf, exchange.sweeps, True)
        found = Search(exchange, utility, limits, later=True).run(nearest)
    closest, unit = limits is not goals, exchange.units[0]
    gap = found.gap * unit
    if task.budget is not None and aim is not None:
        # The other goals come before the budget.
        needed, allowed = -found.state.totals[0], max(1e-10 * exchange.stake, least)
        closest |= needed - found.gap > task.budget / unit + allowed
        budget = Budget(max(task.budget / unit, needed), allowed)
        spend = _spend_on_ratio if isinstance(aim, Ratio) else _spend_on_totals
        found, gap = spend(exchange, aim, limits, budget, utility, found.state)
    prices = -found.prices[1:] / found.prices[0] * unit / exchange.units[1:]
    policies = exchange.policies(found.state.iterates)
    return Answer(policies, exchange.greedy, prices, gap, exchange.sweeps, closest)


def _term(exchange: Exchange, at: int, tolerance: float) -> Term | None:
    """The term of a goal, on those of its measures that exist; None if that leaves it nothing."""
    census = exchange.census
    goal, held = census.goals[at], census.merits[at] > 0
    first, size = 1 + sum(map(len, census.merits[:at])), int(held.sum())
    span: Span = slice(first, first + size) if held.all() else first + np.flatnonzero(held)
    merits = census.merits[at][held] / exchange.units[span]
    if goal.kind == BOUNDS and size:
        lower, upper = (np.broadcast_to(b, held.shape)[held] for b in (goal.lower, goal.upper))
        reach = np.maximum(census.reach[at][held] / exchange.units[span], exchange.top)
        return Bounds(span, lower * merits, upper * merits, merits.min() / merits, reach)
    if goal.kind == RATIO and size > 1:
        return Ratio(span, merits / merits.max(), float(goal.ratio))
    # Half of an objective's tolerance is kept for the stage that then raises utility.
    if goal.kind == GINI and size > 1:
        return Gini(span, size, tolerance / 2)
    if goal.kind == NASH and size:
        return Nash(span, size, census.exposure, tolerance / 2)
    return None


def _ease(
    exchange: Exchange, goals: Sequence[Stated], tolerance: float | None
) -> tuple[list[Limit], State]:
    """Loosen each goal in turn, as little as those before it allow; one of them must be.

    With no `tolerance`, stop at that one. Also returns a state that meets the loosened goals.
    """
    held: list[Limit] = []
    state = start(exchange)
    for goal in goals:
        if held != goals[:-1]:
            with suppress(Infeasible):
                met = polish(exchange, [*held, goal], start(exchange, state), np.inf, 0.0)
                state = start(exchange, met)._replace(prices=state.prices)
                held.append(goal)
                continue
        nearness = goal.nearness(tolerance or 1e-4)
        fresh = start(exchange, state, nearness.scale)
        fresh.prices[:] = state.prices * nearness.scale
        search = Search(exchange, nearness, held, later=held != goals[: len(held)])
        state = _after(exchange, search.run(fresh), nearness)
        held.append(goal.eased(state.totals[goal.span]))
        if tolerance is None:
            break
    return held, state


def _after(exchange: Exchange, found: Found, objective: Objective) -> State:
    """Where the next stage starts: at prices high enough to keep most of what this one reached."""
    return start(exchange, found.state)._replace(prices=KEEP * found.prices / objective.scale)


def _fairest(
    exchange: Exchange,
    objective: Objective,
    held: Sequence[Limit],
    budget: Budget,
    utility: Utility,
    cheapest: State,
) -> tuple[Found, bool]:
    """The best state within the budget, and whether its price shows that no utility is wasted."""
    state = start(exchange, cheapest, objective.scale)
    spare = (budget.loss + state.totals[0]) / exchange.attention
    state.prices[0] = objective.scale * np.sqrt(0.05 / max(spare, 1e-12))  # dearer, the tighter
    found = Search(exchange, objective, [*held, budget]).run(state)
    wasted = max(found.gap, objective.tolerance / 10) * objective.denominator
    return found, wasted < 100 * found.prices[0] * utility.target(found.state.totals[0])


def _spend_on_totals(
    exchange: Exchange,
    objective: Objective,
    held: Sequence[Limit],
    budget: Budget,
    utility: Utility,
    cheapest: State,
) -> tuple[Found, float]:
    """The state of best Gini or welfare, then of most utility; and the gap in that objective."""
    found, spent = _fairest(exchange, objective, held, budget, utility, cheapest)
    if spent:
        return found, found.gap
    totals = found.state.totals[objective.span]
    search = Search(exchange, utility, [*held, AsFair(objective, totals)], later=True)
    state = _after(exchange, found, objective)
    state.prices[objective.span] -= state.prices[objective.span].min()
    best = search.run(state)
    given_up = objective.value(totals) - objective.value(best.state.totals[objective.span])
    return best, max(found.gap + given_up, 0.0)


def _spend_on_ratio(
    exchange: Exchange,
    goal: Ratio,
    held: Sequence[Limit],
    budget: Budget,
    utility: Utility,
    cheapest: State,
) -> tuple[Found, float]:
    """The state of highest ratio, then of most utility; and the gap in utility at that ratio."""
    nearness = goal.nearness(utility.tolerance)
    found, spent = _fairest(exchange, nearness, held, budget, utility, cheapest)
    state, totals = _after(exchange, found, nearness), found.state.totals[goal.span]
    if spent:
        state = state._replace(prices=found.prices / found.prices[0])
    if 0 < goal.ratio - goal.reached(totals) < 2 * utility.tolerance:
        with suppress(Infeasible):
            best = Search(exchange, utility, [*held, goal]).run(state)
            if budget.miss(best.state.totals) <= 1:
                return best, best.gap * exchange.units[0]
    best = Search(exchange, utility, [*held, goal.eased(totals)], later=True).run(state)
    return best, best.gap * exchange.units[0]
