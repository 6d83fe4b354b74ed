"""The primal-dual iteration, and when to stop it.

A step moves every list towards its priced scores, and then the prices towards the goals:

    exposure ← project(exposure + pace·priced scores)
    prices   ← each term's proximal step, at the totals of 2·new exposure − old exposure

Steps come in short epochs of reflected Halpern averaging, after each of which a sweep proves a
bound. A large pace favours utility and a small one the constraints, so the pace follows the
distances moved; once the gap looks closed it is cut, which polishes the constraints.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp._kernels.prices.point import Blend
from fairlp.errors import SolverError
from fairlp.solvers.pooled.parts import Parts
from fairlp.solvers.pooled.prices.exchange import Exchange
from fairlp.solvers.pooled.prices.terms import Limit, Linear, Objective, Term

V = int(os.getenv("V", 0))
P = dict(
    epoch=8,
    trust=0.1,
    polish=0.03,
    growth=0.15,
    ub=4.0,
    gb=1.3,
    alpha=2.0,
    adapt=0.5,
    bias=1.0,
    fade=0.25,
)
MAX_SWEEPS = int(os.getenv("MS", 50_000))


class State(NamedTuple):
    """The search between two epochs."""

    iterates: Parts
    totals: np.ndarray
    prices: np.ndarray
    bends: np.ndarray  # how fast each total is taken to rise with its price, at a pace of 1
    pace: float


class Found(NamedTuple):
    """A state that meets the limits, and the proof that its value is within `gap` of the best."""

    state: State
    gap: float
    prices: np.ndarray


class Infeasible(Exception):
    """Some prices prove that the limits cannot all hold."""


def start(exchange: Exchange, scale: float = 1.0, at: State | None = None) -> State:
    """A state with no prices yet, where they will be about `scale`: greedy, or else `at`."""
    iterates, totals = (exchange.opening, exchange.opening_totals) if at is None else at[:2]
    bends = np.maximum(0.2 * exchange.counts, 1.0)
    return State(iterates, totals, np.zeros(len(totals)), bends, 0.4 * exchange.top / scale)


def maximise(
    exchange: Exchange, objective: Objective, limits: Sequence[Limit], state: State
) -> Found:
    """The best state under `limits`, from `state`. Raises `Infeasible` if there is none."""
    terms, begun = [objective, *limits], exchange.sweeps
    best, value, bound, proof = None, -np.inf, np.inf, state.prices
    rough, length, last = P["alpha"], 1, np.inf
    if state.iterates is not exchange.opening and _miss(limits, state) <= 1:
        best, value = state, objective.value(state.totals[objective.span])
    while True:
        objective.aim(state.totals[objective.span])
        before = state
        state, balance = _epoch(exchange, terms, state, length)
        prices, greatest, _ = _prove(exchange, terms, state.prices)
        proved, estimate = objective.bound(greatest)
        if proved < bound:
            bound, proof = proved, prices
        reached, miss = objective.value(state.totals[objective.span]), _miss(limits, state)
        target = objective.target(reached)
        error = _error(objective, limits, state, min(bound, estimate), greatest)
        if V:
            print(
                exchange.sweeps,
                type(objective).__name__,
                f"pace {state.pace:.3g} value {reached:.9g} bound {bound:.9g} est {estimate:.9g} err/t {error / target:.2g} miss {miss:.2g} bal {balance:.2g} p0 {state.prices[0]:.3g} b0 {state.bends[0]:.3g}",
            )
        fair = state if miss <= 1 else None
        keeper = objective.keeper(state.prices[objective.span], min(bound, estimate))
        if (miss > 1 or isinstance(keeper, Limit)) and bound - value > target:
            if error <= rough * target:
                try:
                    fair = (
                        polish(exchange, [keeper, *limits], state, 40 + (exchange.sweeps - begun))
                        or fair
                    )
                except Infeasible:
                    if not isinstance(keeper, Limit):
                        raise
                rough = min(rough, error / target) / 3 + 1e-3
            elif best is None and estimate < reached and miss > last / 2:
                _refute(exchange, limits, state.prices - before.prices)
        if fair is not None and objective.value(fair.totals[objective.span]) > value:
            best, value = fair, objective.value(fair.totals[objective.span])
        if best is not None and bound - value <= objective.target(value):
            return Found(best, max(bound - value, 0.0), proof)
        if length > 1:
            change = min(max((P["bias"] * balance) ** P["adapt"], 0.25), 4.0)
            state = state._replace(pace=state.pace * change)
        last, length = miss, int(max(P["epoch"], P["growth"] * (exchange.sweeps - begun)))


def polish(
    exchange: Exchange, terms: Sequence[Term], state: State, patience: float
) -> State | None:
    """A state near this one that meets the limits, or None after `patience` sweeps."""
    begun, least, miss = exchange.sweeps, 1e-12 * state.pace, np.inf
    limits = [term for term in terms if isinstance(term, Limit)]
    while (spent := exchange.sweeps - begun) < patience:
        before, last = state, miss
        state = state._replace(pace=max(state.pace * P["polish"], least))
        state, _ = _epoch(exchange, terms, state, int(max(P["epoch"], 0.2 * spent)))
        miss = _miss(limits, state)
        if V:
            print("  polish", exchange.sweeps, f"miss {miss:.3g} u {state.totals[0]:.9g}")
        if miss <= 1:
            return state
        if miss > last / 2:
            _refute(exchange, limits, state.prices - before.prices)
    return None


def _miss(limits: Sequence[Limit], state: State) -> float:
    return max((limit.miss(state.totals[limit.span]) for limit in limits), default=0.0)


def _epoch(
    exchange: Exchange, terms: Sequence[Term], first: State, length: int
) -> tuple[State, float]:
    """Take `length` steps and restart. Also says how much further exposure moved than prices."""
    if exchange.sweeps > MAX_SWEEPS:
        raise SolverError(
            f"the pooled search did not converge in {MAX_SWEEPS:,} sweeps. Raise tolerance, or loosen "
            "constraints that can only just be met."
        )
    iterates, totals, prices, bends, pace = first
    budgeted = any(
        isinstance(t.span, slice) and t.span.start == 0 and isinstance(t, Limit) for t in terms
    )
    # The price of utility moves every candidate that the others move, so they share the curvature.
    shared = np.full(len(prices), P["gb"] if budgeted else 1.02)
    shared[0] = P["ub"]
    seen = np.zeros(len(prices))
    for count in range(1, length + 1):
        blend = Blend(count / (count + 1), count == length, budgeted)
        iterates, sums = exchange.step(iterates, pace * prices, blend)
        ahead = 2 * sums.totals - totals
        seen = np.maximum(seen, shared * sums.bends)
        bends = np.maximum(bends, seen)
        answer = _respond(terms, ahead, prices, pace * bends)
        # Where nothing moves yet the curvature says nothing, so a price may only go so far a step.
        trust = np.full(len(prices), P["trust"] * exchange.top)
        trust[0] += 0.2 * pace * abs(prices[0])
        needed = np.minimum(abs(answer - prices) * pace * bends / trust, exchange.counts)
        if (needed > 1.5 * bends).any():
            bends = np.maximum(bends, needed)
            answer = _respond(terms, ahead, prices, pace * bends)
        seen = np.maximum(seen, np.minimum(needed, bends))
        totals = first.totals + blend.reflected * (ahead - first.totals)
        prices = first.prices + blend.reflected * (2 * answer - prices - first.prices)
    moved = pace**2 * (bends * (answer - first.prices) ** 2).sum()
    noise = (1e-14 * exchange.top) ** 2
    bends = np.maximum(
        np.maximum(seen, P["fade"] * bends), np.minimum(bends, np.where(seen > 0, seen, 1.0))
    )
    if V > 1:
        print(bends, answer, sums.totals)
    return State(iterates, sums.totals, answer, bends, pace), float(
        np.sqrt((sums.moved + noise) / (moved + noise))
    )


def _respond(
    terms: Sequence[Term], totals: np.ndarray, prices: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    aimed, answer = totals - steps * prices, np.zeros(len(prices))
    for term in terms:
        answer[term.span] = term.respond(aimed[term.span], steps[term.span])
    return answer


def _prove(
    exchange: Exchange, terms: Sequence[Term], near: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Prices `near` these, the bound that they put on the sum of `terms`, and its rounding."""
    prices = np.zeros(len(near))
    for term in terms:
        prices[term.span] = term.admit(near[term.span])
    worth = prices * exchange.sweep(prices)
    supports = [term.support(prices[term.span]) for term in terms]
    return prices, worth.sum() + sum(supports), 1e-12 * (abs(worth).sum() + np.abs(supports).sum())


def _refute(exchange: Exchange, limits: Sequence[Limit], drift: np.ndarray) -> None:
    """Raise `Infeasible` if, at prices like `drift`, no rankings are worth what the limits need."""
    _, greatest, rounding = _prove(exchange, limits, drift)
    if V:
        print("  refute", greatest, rounding)
    if greatest < -rounding:
        raise Infeasible


def _error(
    objective: Objective, limits: Sequence[Limit], state: State, bound: float, greatest: float
) -> float:
    """An estimate of the gap that polishing would leave."""
    _, totals, prices, bends, pace = state
    keeper = objective.keeper(prices[objective.span], bound)
    wanted = (_respond([keeper, *limits], totals, prices, pace * bends) - prices) * pace * bends
    repair = prices * wanted / objective.denominator
    gap = bound - objective.hoped(totals[objective.span])
    return max(gap, gap + repair.sum(), abs(repair).sum() / 4)
