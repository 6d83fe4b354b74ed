"""From a task to an answer: the goals in order, then the objective, then utility."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, GINI, NASH, RATIO
from fairlp.solvers.pooled.prices.epoch import State, start
from fairlp.solvers.pooled.prices.exchange import Exchange
from fairlp.solvers.pooled.prices.limits import Bounds, Ratio, Stated
from fairlp.solvers.pooled.prices.objectives import AsFair, Budget, Gini, Nash, Utility
from fairlp.solvers.pooled.prices.search import Found, Infeasible, Search, polish
from fairlp.solvers.pooled.prices.terms import Limit, Objective, Span, Term
from fairlp.solvers.pooled.task import Answer, Task

KEEP = 6.0  # the price of an earlier stage's objective, at first, beside a later one's


def solve(task: Task) -> Answer:
    """The best policy for `task`, or the closest."""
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
        found = Found(nearest, np.inf, np.eye(1, len(nearest.prices))[0])
        if task.closest:  # a refusal only needs to name the groups that stay short
            found = Search(exchange, utility, limits, cramped=True).run(nearest)
    closest, unit = limits is not goals, exchange.units[0]
    gap = found.gap * unit
    if task.budget is not None:
        # The other goals come before the budget.
        needed, allowed = -found.state.totals[0], max(1e-10 * exchange.stake, least)
        budget = Budget(max(task.budget / unit, needed), allowed)
        spending = _Spending(exchange, utility, limits, budget, found, closest)
        closest |= needed - found.gap > task.budget / unit + allowed
        if aim is not None and (task.closest or not closest):
            found, gap = spending.on_ratio(aim) if isinstance(aim, Ratio) else spending.on(aim)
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
        outside = float(census.goals[at - 1].upper) if census.goals[at - 1].cap else 0.0
        return Gini(span, size, census.exposure * (1 - outside), tolerance / 2)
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
        search = Search(exchange, nearness, held, cramped=held != goals[: len(held)])
        state = _after(exchange, search.run(fresh), nearness)
        held.append(goal.eased(state.totals[goal.span]))
        if tolerance is None:
            break
    return held, state


def _after(exchange: Exchange, found: Found, objective: Objective) -> State:
    """Where the next stage starts: at prices high enough to keep most of what this one reached."""
    return start(exchange, found.state)._replace(prices=KEEP * found.prices / objective.scale)


class _Spending(NamedTuple):
    """A budget, and the limits that come before it."""

    exchange: Exchange
    utility: Utility
    held: Sequence[Limit]
    budget: Budget
    cheapest: Found  # the most utility under those limits
    eased: bool  # whether they had to be loosened

    def on(self, objective: Gini | Nash) -> tuple[Found, float]:
        """The state of best Gini or welfare, then of most utility; and that objective's gap."""
        found, spent = self._fairest(objective)
        if spent:
            return found, found.gap
        totals, state = found.state.totals[objective.span], _after(self.exchange, found, objective)
        best = self._most_utility(AsFair(objective, totals), state)
        given_up = objective.value(totals) - objective.value(best.state.totals[objective.span])
        return best, max(found.gap + given_up, 0.0)

    def on_ratio(self, goal: Ratio) -> tuple[Found, float]:
        """The state of highest ratio, then of most utility; and the gap in utility there."""
        nearness, unit = goal.nearness(self.utility.tolerance), self.exchange.units[0]
        found, spent = self._fairest(nearness)
        state, totals = _after(self.exchange, found, nearness), found.state.totals[goal.span]
        if spent:
            state = state._replace(prices=found.prices / found.prices[0])
        if 0 < goal.ratio - goal.reached(totals) < 2 * self.utility.tolerance:
            with suppress(Infeasible):
                best = Search(self.exchange, self.utility, [*self.held, goal]).run(state)
                if self.budget.miss(best.state.totals) <= 1:
                    return best, best.gap * unit
        best = self._most_utility(goal.eased(totals), state)
        return best, best.gap * unit

    def _fairest(self, objective: Objective) -> tuple[Found, bool]:
        """The best state within the budget, and whether its price shows that none is wasted."""
        exchange, cheapest = self.exchange, self.cheapest
        state = start(exchange, cheapest.state, objective.scale)
        spare, fine = self.budget.loss + state.totals[0], self.utility.target(state.totals[0])
        # Utility is the dearer the less there is to spare, and the limits' prices rise with it.
        room = max(spare, fine * bool(self.held), 1e-12 * exchange.attention) / exchange.attention
        state.prices[:] = cheapest.prices * objective.scale * np.sqrt(0.05 / room)
        cramped = self.eased or spare < 10 * fine
        search = Search(exchange, objective, [*self.held, self.budget], cramped)
        found = search.run(state)
        wasted = max(found.gap, objective.tolerance / 10) * objective.denominator
        worth = 10 * found.prices[0] * self.utility.target(found.state.totals[0])
        # A bound that only says that nothing beats a perfect value has no price to show.
        return found, wasted < worth and search.bound < objective.best

    def _most_utility(self, kept: Limit, state: State) -> Found:
        return Search(self.exchange, self.utility, [*self.held, kept], cramped=True).run(state)
