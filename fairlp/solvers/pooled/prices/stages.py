"""From a task to an answer: the goals in order, then the objective, then utility."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fairlp._kernels.kinds import BOUNDS, GINI, LEVEL, NASH, RATIO
from fairlp.solvers.pooled.prices.exchange import Exchange
from fairlp.solvers.pooled.prices.search import Found, Infeasible, State, maximise, polish, start
from fairlp.solvers.pooled.prices.terms import (
    AsFair,
    Bounds,
    Budget,
    Gini,
    Goal,
    Limit,
    Nash,
    Objective,
    Ratio,
    Span,
    Utility,
)
from fairlp.solvers.pooled.task import Answer, Task


def suits(task: Task) -> bool:
    """Whether this method can take the task."""
    return all(goal.kind != LEVEL for goal in task.census.goals)


def solve(task: Task) -> Answer:
    """The best policy for `task`, or the closest."""
    exchange = Exchange(task.parts, task.census, task.tick)
    least = 1e-12 * task.census.size * task.census.slots.position_weights.sum()
    utility = Utility(task.tolerance, exchange.utility, exchange.centred, least)
    *terms, last = _terms(exchange, task.tolerance) or [None]
    goals = [term for term in (terms if task.budget is not None else [*terms, last]) if term]
    try:
        limits, found = goals, maximise(exchange, utility, goals, start(exchange))
    except Infeasible:
        limits, nearest = _ease(exchange, goals, task.tolerance)
        found = maximise(exchange, utility, limits, start(exchange, at=nearest))
    gap = found.gap * exchange.units[0]
    if task.budget is not None and last is not None:
        loss = max(task.budget / exchange.units[0], -found.state.totals[0])
        budget = Budget(loss, max(1e-10 * exchange.centred, least))
        found, gap = _spend(exchange, last, [*limits, budget], utility, found)
    prices = -found.prices[1:] / exchange.units[1:] * exchange.units[0] / found.prices[0]
    policies = exchange.policies(found.state.iterates)
    return Answer(policies, exchange.greedy, prices, gap, exchange.sweeps, limits is not goals)


def _terms(exchange: Exchange, tolerance: float) -> list:
    """Each goal's term, on those of its measures that exist; None if that leaves it nothing."""
    census, first, terms = exchange.census, 1, []
    for goal, counts, merits, reach in zip(
        census.goals, census.counts, census.merits, census.reach, strict=True
    ):
        units = exchange.units[first : first + len(counts)]
        held = (counts if goal.is_objective else merits) > 0
        size, term = int(held.sum()), None
        span: Span = slice(first, first + size) if held.all() else first + np.flatnonzero(held)
        if goal.kind == BOUNDS and size:
            scale = (merits / units)[held]
            lower, upper = (
                np.broadcast_to(b, held.shape)[held] * scale for b in (goal.lower, goal.upper)
            )
            term = Bounds(
                span, lower, upper, 1 / scale, np.maximum(reach / units, exchange.top)[held]
            )
        elif goal.kind == RATIO and size > 1:
            term = Ratio(span, (merits / units)[held], float(goal.ratio))
        elif goal.kind == GINI and size > 1:
            term = Gini(span, size, tolerance / 2)
        elif goal.kind == NASH and size:
            term = Nash(span, size, census.exposure, tolerance / 2)
        terms.append(term)
        first += len(counts)
    return terms


def _ease(exchange: Exchange, goals: Sequence[Goal], tolerance: float) -> tuple[list[Limit], State]:
    """Loosen each goal in turn, as little as those before it allow; one of them must be."""
    held: list[Limit] = []
    state = start(exchange)
    for goal in goals:
        if goal is not goals[-1] or held != goals[:-1]:
            try:
                state = polish(exchange, [*held, goal], start(exchange, at=state), np.inf)
                held.append(goal)
                continue
            except Infeasible:
                pass
        nearness = goal.nearness(tolerance)
        state = maximise(exchange, nearness, held, start(exchange, nearness.scale, state)).state
        held.append(goal.eased(state.totals[goal.span]))
    return held, state


def _spend(
    exchange: Exchange,
    term: Ratio | Objective,
    limits: Sequence[Limit],
    utility: Utility,
    cheapest: Found,
) -> tuple[Found, float]:
    """The fairest state within a budget, the last of `limits`, and the gap to report."""
    *held, budget = limits
    objective = term.nearness(utility.tolerance) if isinstance(term, Ratio) else term
    state = start(exchange, objective.scale, cheapest.state)
    # The tighter the budget, the dearer utility will be.
    spare = (budget.loss + state.totals[0]) / (
        exchange.census.size * exchange.census.slots.position_weights.sum()
    )
    state.prices[0] = objective.scale * np.sqrt(0.05 / max(spare, 1e-12))
    found = maximise(exchange, objective, limits, state)
    state, totals = found.state, found.state.totals[objective.span]
    spent = (
        found.gap < 100 * found.prices[0] * utility.target(state.totals[0]) / objective.denominator
    )
    again = start(exchange, at=state)
    if isinstance(term, Ratio):
        if spent:
            again = again._replace(prices=found.prices / found.prices[0])
        second = None
        if term.ratio - 2 * utility.tolerance < term.reached(totals) < term.ratio:
            with suppress(Infeasible):
                second = maximise(exchange, utility, [*held, term], again)
        if second is None or budget.miss(second.state.totals) > 1:
            second = maximise(exchange, utility, [*held, term.eased(totals)], again)
        return second, second.gap * exchange.units[0]
    gap = found.gap
    if not spent:
        found = maximise(
            exchange, utility, [*held, AsFair(objective, totals, utility.tolerance / 8)], again
        )
        gap += objective.value(totals) - objective.value(found.state.totals[objective.span])
    return found, max(gap, 0.0) / (len(totals) if isinstance(term, Nash) else 1)
