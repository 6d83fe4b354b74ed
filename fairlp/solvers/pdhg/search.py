"""Epochs until a state meets the limits and a sweep proves it near the best.

A large pace favours the objective and a small one the limits, so the pace follows the distances
moved. Once the gap looks closed, a copy of the state is *polished*: its pace is cut again and
again, which meets the limits at little cost. If the cost was too great, the search goes on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp.solvers.pdhg.epoch import State, respond, run_epoch
from fairlp.solvers.pdhg.exchange import Exchange
from fairlp.solvers.pdhg.terms import Limit, Linear, Objective, Term

EPOCH, GROWTH = 8, 0.15  # an epoch's steps: at least so many, and this part of those taken
# Polishing cuts the pace at once, and then for each epoch. A sharper cut would be no quicker, and
# would smear exposure over every candidate.
FIRST_CUT, CUT = 0.3, 0.2


class Found(NamedTuple):
    """A state that meets the limits, and prices that prove its value within `gap` of the best."""

    state: State
    gap: float
    prices: np.ndarray
    converged: bool  # whether that gap is within the objective's tolerance


class Infeasible(Exception):
    """Some prices prove that the limits cannot all hold."""


class OutOfSweeps(Infeasible):
    """No such proof was found, but neither was a state that meets the limits."""


class Search:
    """Maximise an objective under some limits, in about `patience` sweeps at most."""

    def __init__(
        self, exchange: Exchange, objective: Objective, limits: Sequence[Limit], patience: float
    ) -> None:
        self.exchange, self.objective, self.limits = exchange, objective, limits
        self.patience = patience
        self.best: State | None = None
        self.value, self.bound, self.proof = -np.inf, np.inf, np.zeros(0)
        self.rough = 2.0  # how many times the target an error may be for polishing to be tried
        self.begun = exchange.sweeps

    def run(self, state: State) -> Found:
        """The best state, starting from this one. Raises `Infeasible` if there is none."""
        exchange, objective = self.exchange, self.objective
        self.limits = [limit.including(state.totals[limit.span]) for limit in self.limits]
        self._offer(state)
        if isinstance(objective, Linear):
            state.prices[objective.span] = objective.prices
        length, last = 1, np.inf
        while True:
            objective.aim(state.totals[objective.span])
            before = state.prices
            state, balance = run_epoch(exchange, [objective, *self.limits], state, length)
            estimate, miss = self._prove(state), self._offer(state)
            # One step says too little of the prices to foresee what polishing would cost.
            if not (self._closed() or (length > 1 and self._polish(state, estimate, miss))):
                # Limits that cannot hold drive the bound below the value, and stay as far away.
                sinking = estimate < objective.value(state.totals[objective.span])
                if self.best is None and sinking and miss > last / 2:
                    _refute(exchange, self.limits, state.prices - before)
            spent = exchange.sweeps - self.begun
            if self._closed() or spent >= self.patience or _diverged(state):
                break
            # Prices that double make up for the last cut in pace, and another would undo that.
            rebuilding = spent > 40 and abs(state.prices).max() > 2 * abs(before).max()
            change = min(max(balance**0.5, 1.0 if rebuilding else 0.25), 4.0) if length > 1 else 1.0
            state, last = state._replace(pace=state.pace * change), miss
            # A pace that is far out must be mended often, or the epochs would grow as fast as it.
            length = int(max(EPOCH, GROWTH * spent if 0.25 < change < 4 else 0.02 * spent))
        if not self._closed() and not _diverged(state):
            self._polish(state, estimate, miss, last_chance=True)
        if self.best is None:
            raise OutOfSweeps
        return Found(self.best, max(self.bound - self.value, 0.0), self.proof, self._closed())

    def _closed(self) -> bool:
        target = self.objective.target
        return self.best is not None and self.bound - self.value <= target(self.value)

    def _offer(self, state: State) -> float:
        """Keep `state` if it is the best to meet the limits; return how far it is from them."""
        miss = _miss(self.limits, state)
        value = self.objective.value(state.totals[self.objective.span])
        if miss <= 1 and value > self.value:
            self.best, self.value = state, value
        return miss

    def _prove(self, state: State) -> float:
        """Tighten the bound with a sweep at the state's prices; return an estimate of the best."""
        prices, greatest, _ = dual_bound(
            self.exchange, [self.objective, *self.limits], state.prices
        )
        bound, estimate = self.objective.bound(greatest)
        if bound < self.bound or not len(self.proof):
            self.bound, self.proof = bound, prices
        return estimate

    def _polish(
        self, state: State, estimate: float, miss: float, last_chance: bool = False
    ) -> bool:
        """Polish `state` if that may close the gap, and say whether it was tried."""
        objective, (_, totals, prices, bends, pace) = self.objective, state
        best, own = min(self.bound, estimate), totals[objective.span]
        keeper = objective.keeper(prices[objective.span], best)
        terms = [keeper, *self.limits]
        if miss <= 1 and not isinstance(keeper, Limit):
            return False
        # To first order, each total that must still move costs its price.
        moves = (respond(terms, totals, prices, pace * bends) - prices) * pace * bends
        costs, gap = prices * moves / objective.denominator, best - objective.hoped(own)
        error = max(gap, gap + costs.sum(), abs(costs).sum() / 4)
        error /= objective.target(objective.value(own))
        if error > self.rough and not last_chance:
            return False
        self.rough = max(error, 0.0) / 3 + 1e-3
        patience = 40 + min(self.exchange.sweeps - self.begun, self.patience / 4)
        margin = min(objective.tolerance, 1e-3) / 2
        try:
            self._offer(polish(self.exchange, terms, state, patience, margin))
        except Infeasible:
            # A target on the objective may be too high, which says nothing of the limits. And
            # limits that a state meets to within rounding may have no exact solution.
            if self.best is None and not isinstance(keeper, Limit):
                raise
        return True


def polish(
    exchange: Exchange, terms: Sequence[Term], state: State, patience: float, margin: float
) -> State:
    """A state near this one that meets the limits among `terms`, unless `patience` sweeps pass.

    Aiming a `margin` inside the limits saves most of the way, but there may be no such room.
    """
    limits = [term for term in terms if isinstance(term, Limit)]
    aims, stalls = [term.tightened(margin) for term in terms], 0
    begun, slowest, miss = exchange.sweeps, 1e-15 * state.pace, np.inf
    state, steep = state._replace(pace=state.pace * FIRST_CUT), 10 * abs(state.prices).max()
    while miss > 1 and (spent := exchange.sweeps - begun) < patience and not _diverged(state):
        before, last = state.prices, miss
        if abs(before).max() <= steep:  # else a cut would only undo what the prices have built up
            state = state._replace(pace=max(state.pace * CUT, slowest))
        length = int(max(EPOCH, GROWTH * spent))
        state, _ = run_epoch(exchange, aims if stalls < 3 else terms, state, length)
        miss = _miss(limits, state)
        if miss > max(last / 2, 1):
            stalls += 1
            _refute(exchange, limits, state.prices - before)
    return state


def _diverged(state: State) -> bool:
    return not np.isfinite(state.prices).all()


def _miss(limits: Sequence[Limit], state: State) -> float:
    return max((limit.miss(state.totals[limit.span]) for limit in limits), default=0.0)


def dual_bound(
    exchange: Exchange, terms: Sequence[Term], near: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Prices `near` these, the bound that they put on the sum of `terms`, and its rounding."""
    prices = np.zeros(len(near))
    for term in terms:
        prices[term.span] = term.admit(near[term.span])
    parts = np.append(prices * exchange.sweep(prices), [t.support(prices[t.span]) for t in terms])
    return prices, float(parts.sum()), 1e-12 * float(abs(parts).sum())


def _refute(exchange: Exchange, limits: Sequence[Limit], drift: np.ndarray) -> None:
    """Raise `Infeasible` if, at prices like `drift`, no rankings are worth what the limits need."""
    _, greatest, rounding = dual_bound(exchange, limits, drift)
    if greatest < -rounding:
        raise Infeasible
