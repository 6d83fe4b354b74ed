"""From a task to an answer: the goals in order, then the objective, then utility, then ties."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fairlp.model import BOUNDS, GINI, NASH, RATIO
from fairlp.problem import gather_statistics
from fairlp.solvers.lexicographic import with_parities
from fairlp.solvers.pdhg.epoch import State, start
from fairlp.solvers.pdhg.exchange import Exchange
from fairlp.solvers.pdhg.limits import Bounds, Ratio, Stated
from fairlp.solvers.pdhg.objectives import Budget, Gini, Nash, Utility, as_fair
from fairlp.solvers.pdhg.search import Found, Infeasible, OutOfSweeps, Search, dual_bound, polish
from fairlp.solvers.pdhg.terms import Limit, Objective, Span, Term
from fairlp.solvers.pooled_task import PooledAnswer, PooledTask

KEEP = 6.0  # the price of an earlier stage's objective, at first, beside a later one's
# A stage that must keep what an earlier one could only just reach is degenerate: its prices are
# almost free, and its bound is slow to fall. So it gets fewer sweeps than the task allows, and
# fewer still under a tight budget, where the bound seldom falls after the first few hundred.
DEGENERATE_SWEEPS, TIGHT_SWEEPS = 3000, 1000
TIE_SWEEPS = 200  # ties get so many, or three times those of the solve if that is more
NUDGE = 1e-9  # a price that reorders only tied candidates, as a part of a typical gap in score


def solve(task: PooledTask) -> PooledAnswer:
    """The best policy for `task`, or the closest."""
    return _Stages(task).solve()


class _Stages:
    """The searches of one task. Each keeps what those before it reached.

    Attributes
    ----------
    held
        The limits that every search must meet, by the position of their goals.
    closest
        Whether the goals cannot all hold, or not within the budget.
    refused
        Whether that will only be put into words, so that no more stages need run.
    converged
        Whether every search so far has proved its value to its tolerance.
    """

    def __init__(self, task: PooledTask) -> None:
        self.task = task
        self.exchange = exchange = Exchange(task.parts, task.statistics, task.tick)
        self.rounding = max(1e-10 * exchange.stake, least := 1e-12 * exchange.attention)
        self.utility = Utility(task.tolerance, exchange.utility, exchange.stake, least)
        self.held: dict[int, Any] = {}
        self.closest, self.refused, self.converged = False, False, True

    def solve(self) -> PooledAnswer:
        """Run the stages."""
        task, exchange, unit = self.task, self.exchange, self.exchange.units[0]
        terms = [_term(exchange, at, task.tolerance) for at in range(len(task.statistics.goals))]
        aim: Any = None if task.budget is None else terms.pop()
        self.held = {at: term for at, term in enumerate(terms) if term is not None}
        best = self._cheapest()
        if task.budget is not None and not self.refused:
            best, budget = self._afford(best, task.budget / unit)
        if self.refused:
            state, gap = best.state, np.inf
        elif isinstance(aim, Gini | Nash):
            best, gap = self._spend(aim, budget, best)
            state = best.state
        else:
            if aim is not None:
                best = self._spend_on_ratio(aim, budget, best)
            state = self._break_ties(best)
            gap = (best.gap + best.state.totals[0] - state.totals[0]) * unit
        prices = -best.prices[1:] / best.prices[0] * unit / exchange.units[1:]
        return PooledAnswer(
            exchange.policies(state.iterates),
            exchange.greedy,
            prices,
            max(gap, 0.0),
            self.exchange.sweeps,
            self.closest,
            self.converged,
        )

    def _search(self, objective: Objective, state: State, sweeps: float, *more: Limit) -> Found:
        """The best state under the held limits and some `more`, from one that meets them."""
        limits, patience = [*self.held.values(), *more], min(sweeps, self.task.max_sweeps)
        found = Search(self.exchange, objective, limits, patience).run(state)
        self.converged &= found.converged
        return found

    def _cheapest(self) -> Found:
        """The state of most utility under the goals, which are loosened if they must be."""
        try:
            return self._search(self.utility, start(self.exchange), np.inf)
        except Infeasible as error:
            self.converged = not isinstance(error, OutOfSweeps)
        self.closest, nearest = True, self._ease()
        if self.refused:
            return Found(nearest, np.inf, np.eye(1, len(nearest.prices))[0], True)
        return self._search(self.utility, nearest, DEGENERATE_SWEEPS)

    def _ease(self) -> State:
        """Loosen each goal in turn, as little as those before it allow, and return such a state.

        Unless the closest policy is wanted, stop at the first that is plainly missed.
        """
        exchange, eased = self.exchange, False
        goals: dict[int, Stated] = self.held
        self.held, state = {}, start(exchange)
        for at, goal in goals.items():
            if eased or at < max(goals):  # if all the others hold, the last is known to fail
                with suppress(Infeasible):
                    terms = [x.including(state.totals[x.span]) for x in (*self.held.values(), goal)]
                    met = polish(exchange, terms, start(exchange, state), DEGENERATE_SWEEPS, 0.0)
                    if all(limit.miss(met.totals[limit.span]) <= 1 for limit in terms):
                        state = start(exchange, met)._replace(prices=state.prices)
                        self.held[at] = goal
                        continue
            nearness = goal.nearness(self.task.tolerance if self.task.closest else 1e-4)
            fresh = start(exchange, state, nearness.scale)
            fresh.prices[:] = state.prices * nearness.scale
            found = self._search(nearness, fresh, DEGENERATE_SWEEPS if eased else np.inf)
            state, eased = self._after(found, nearness), True
            self.held[at] = goal.eased(state.totals[goal.span])
            if not self.task.closest and goal.miss(state.totals[goal.span]) > 1000:
                self.refused = True
                break
        return state

    def _afford(self, cheapest: Found, loss: float) -> tuple[Found, Budget]:
        """A state within the budget; and that budget, which is `loss` unless the goals need more.

        Where the goals need nearly all of it, the gap of the `cheapest` state would hide whether
        it is enough, and what it leaves for the objective. So that gap is first narrowed.
        """
        hopeless = -cheapest.state.totals[0] - cheapest.gap > loss
        if self._is_tight(loss, cheapest) and (self.task.closest or not hopeless):
            cheapest = self._refine(cheapest, 1e-4, TIGHT_SWEEPS // 2)
        if 0 < -cheapest.state.totals[0] - loss < cheapest.gap:
            cheapest = self._refine(cheapest, 1e-6, DEGENERATE_SWEEPS)
        needed = -cheapest.state.totals[0]
        if needed > loss + self.rounding:
            self.closest, self.refused = True, not self.task.closest
            self.converged &= cheapest.converged or needed - cheapest.gap > loss
        return cheapest, Budget(max(loss, needed), self.rounding)

    def _is_tight(self, loss: float, cheapest: Found) -> bool:
        """Whether the goals leave little or nothing of a budget of `loss`."""
        value = cheapest.state.totals[0]
        return loss + value < 10 * self.utility.target(value)

    def _refine(self, cheapest: Found, part: float, sweeps: float) -> Found:
        """Search on for the most utility, to that `part` of the tolerance."""
        if cheapest.gap <= self.rounding:
            return cheapest
        state = start(self.exchange, cheapest.state)._replace(prices=cheapest.prices.copy())
        limits = list(self.held.values())
        return Search(self.exchange, self.utility.finer(part), limits, sweeps).run(state)

    def _spend(self, aim: Gini | Nash, budget: Budget, cheapest: Found) -> tuple[Found, float]:
        """The state of best Gini or welfare, then of most utility; and that objective's gap."""
        # Where every state within the budget has nearly the most utility, none need be won back.
        most = cheapest.state.totals[0] + cheapest.gap
        settled = budget.loss + most <= self.utility.target(most)
        if not settled:
            aim.tolerance /= 2  # the other half is kept for the stage that then raises utility
        found, spent = self._fairest(aim, budget, cheapest)
        if spent or settled:
            return found, found.gap
        totals, state = found.state.totals[aim.span], self._after(found, aim)
        best = self._search(self.utility, state, DEGENERATE_SWEEPS, as_fair(aim, totals))
        return best, found.gap + aim.value(totals) - aim.value(best.state.totals[aim.span])

    def _spend_on_ratio(self, aim: Ratio, budget: Budget, cheapest: Found) -> Found:
        """The state of highest ratio, then of most utility. That ratio is held from then on."""
        nearness, at = aim.nearness(self.task.tolerance), len(self.task.statistics.goals) - 1
        found, spent = self._fairest(nearness, budget, cheapest)
        state, totals = self._after(found, nearness), found.state.totals[aim.span]
        if spent:
            state = state._replace(prices=found.prices / found.prices[0])
        if 0 < aim.ratio - aim.reached(totals) < 2 * self.task.tolerance:
            with suppress(Infeasible):
                limits = [*self.held.values(), aim]
                best = Search(self.exchange, self.utility, limits, DEGENERATE_SWEEPS).run(state)
                if best.converged and budget.miss(best.state.totals) <= 1:
                    self.held[at] = aim
                    return best
        self.held[at] = aim.eased(totals)
        return self._search(self.utility, state, DEGENERATE_SWEEPS)

    def _fairest(self, aim: Objective, budget: Budget, cheapest: Found) -> tuple[Found, bool]:
        """The best state within the budget, and whether its price shows that none is wasted."""
        state = self._before(aim, budget, cheapest.state, cheapest.prices)
        tight = self.closest or self._is_tight(budget.loss, cheapest)
        found = self._search(aim, state, TIGHT_SWEEPS if tight else np.inf, budget)
        wasted = max(found.gap, aim.tolerance / 10) * aim.denominator
        worth = 10 * found.prices[0] * self.utility.target(found.state.totals[0])
        # A bound that only says that nothing beats a perfect value has no price to show.
        perfect = aim.value(found.state.totals[aim.span]) + found.gap >= aim.best - 1e-15
        return found, wasted < worth and not perfect

    def _before(self, aim: Objective, budget: Budget, state: State, prices: np.ndarray) -> State:
        """Where a search within a budget starts, given the `prices` that prove `state` cheapest."""
        attention, state = self.exchange.attention, start(self.exchange, state, aim.scale)
        spare, fine = budget.loss + state.totals[0], self.utility.target(state.totals[0])
        # Utility is the dearer the less there is to spare, and the limits' prices rise with it.
        room = max(spare, fine * prices[1:].any(), 1e-12 * attention) / attention
        state.prices[: len(prices)] = prices * aim.scale * np.sqrt(0.05 / room)
        return state

    def _after(self, found: Found, objective: Objective) -> State:
        """Where the next stage starts: at prices high enough to keep most of what was `found`."""
        prices = KEEP * found.prices / objective.scale
        return start(self.exchange, found.state)._replace(prices=prices)

    def _break_ties(self, best: Found) -> State:
        """Raise each ratio that costs no utility as far as it goes at no cost.

        A share has no ratio of its own, so its ties go to parity.
        """
        goals, state, prices = self.task.statistics.goals, best.state, best.prices.copy()
        ratios = [at for at in self.held if goals[at].kind == RATIO and self._may_rise(at, best)]
        shares = [at for at in self.held if goals[at].is_share and self._may_rise(at, best)]
        if self.task.budget is not None:  # the objective has the first claim
            ratios.sort(key=lambda at: at != len(goals) - 1)
        for at in ratios + shares:
            prices[self.held[at].span] = 0.0
        if shares:
            parts = self.task.parts.keep(partial(with_parities, shares=shares))
            sweeps, self.exchange = self.exchange.sweeps, Exchange(parts, gather_statistics(parts))
            self.exchange.sweeps = sweeps
            iterates, totals = self.exchange.begin(state.iterates)
            state = state._replace(iterates=iterates, totals=totals)
        patience = max(TIE_SWEEPS, 3 * self.exchange.sweeps)
        budget = Budget(max(-state.totals[0], 0.0), self.rounding)
        for at in [*ratios, *range(len(goals), len(goals) + len(shares))]:
            goal: Any = _term(self.exchange, at, self.task.tolerance)
            if goal is None:
                continue
            self.held.pop(at, None)
            highest = Ratio(goal.span, goal.merits, 1.0)
            aim, limits = highest.nearness(self.task.tolerance), [*self.held.values(), budget]
            search = Search(self.exchange, aim, limits, patience)
            state = search.run(self._before(aim, budget, state, prices)).state
            self.held[at] = highest.eased(state.totals[goal.span])
        return state

    def _may_rise(self, at: int, best: Found) -> bool:
        """Whether a goal costs no utility, and tied candidates can change its groups' totals."""
        exchange, span, value = self.exchange, self.held[at].span, best.state.totals[0]
        own, asked = self.held[at], self.task.statistics.goals[at].ratio
        # A ratio that fell short of the one asked for has been raised as far as it goes.
        if isinstance(own, Ratio) and (own.ratio == 1 or own.ratio < asked):
            return False
        others = [self.utility, *(limit for other, limit in self.held.items() if other != at)]
        prices, bound, _ = dual_bound(exchange, others, best.prices)
        if bound - value > 2 * self.utility.target(value):
            return False
        nudge = np.zeros(len(prices))
        nudge[span] = NUDGE * np.linspace(0.5, 1, len(nudge[span]))
        return not np.array_equal(exchange.sweep(prices + nudge), exchange.sweep(prices - nudge))


def _term(exchange: Exchange, at: int, tolerance: float) -> Term | None:
    """The term of a goal, on those of its measures that exist; None if that leaves it nothing."""
    statistics = exchange.statistics
    goal, held = statistics.goals[at], statistics.merits[at] > 0
    first, size = 1 + sum(map(len, statistics.merits[:at])), int(held.sum())
    span: Span = slice(first, first + size) if held.all() else first + np.flatnonzero(held)
    merits = statistics.merits[at][held] / exchange.units[span]
    if goal.kind == BOUNDS and size:
        lower, upper = (np.broadcast_to(b, held.shape)[held] for b in (goal.lower, goal.upper))
        reach = np.maximum(statistics.reach[at][held] / exchange.units[span], exchange.top)
        return Bounds(span, lower * merits, upper * merits, merits.min() / merits, reach)
    if goal.kind == RATIO and size > 1:
        return Ratio(span, merits / merits.max(), float(goal.ratio))
    if goal.kind == GINI and size > 1:
        outside = float(statistics.goals[at - 1].upper) if statistics.goals[at - 1].cap else 0.0
        return Gini(span, size, statistics.exposure * (1 - outside), tolerance)
    if goal.kind == NASH and size:
        return Nash(span, size, statistics.exposure, tolerance)
    return None
