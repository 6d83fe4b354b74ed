"""Restarted Halpern PDHG, until a state is feasible and a dual bound proves it near the best.

With a step size τ, one step is

    exposure ← project(exposure + τ·priced scores)
    prices   ← each term's prox, at the totals of 2·new exposure − old exposure

A price's own step is 1/damping, with damping = τ·curvature. That is a diagonal preconditioner. The
safe curvature would count all of a group's candidates. This one counts only those that are free to
move, which is often a hundredth of them, and that is what makes the method quick.

A large τ favours the objective and a small one feasibility. So between epochs τ balances how far
the exposure and the prices moved, as PDLP's primal weight does. Once the lists are near their best
rankings, a copy of the state is *polished*: its τ is cut again and again, which makes it feasible
at little cost. If the cost was too great, the search goes on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.problem import Parts
from fairlp.solvers.conditions import BudgetCondition, Condition, Term
from fairlp.solvers.floors import firm_floors
from fairlp.solvers.pdhg.lists import Halpern
from fairlp.solvers.pdhg.objectives import ObjectiveTerm
from fairlp.solvers.pdhg.sweeps import Sweeper

# These constants, and the factors in `run_epoch` and `_polish`, are tuned for the fewest sweeps.
# No proof rests on them: every answer has a dual bound, and its feasibility is measured.
FIRST_STEP_SIZE = 0.4  # the part of a top slot that a typical difference in score moves in a step
FIRST_FREE = 0.2  # the part of the candidates that are taken to be free, until a sweep counts them
CURVATURE_DECAY = 0.25  # the least part of a curvature that outlasts an epoch
TRUST_REGION = 0.1  # the most of a top slot by which one step of a price may move a candidate
EPOCH, GROWTH = 6, 0.15  # an epoch's steps: at least this many, and this part of those taken so far
# Between epochs, the step size is multiplied by this power of the balance, up to this factor.
GAIN, MAX_CHANGE = 0.75, 4.0
CUT = 0.1  # the part of the step size that is kept for each new epoch of polishing
POLISH_SWEEPS = 40  # polishing gets this many, plus the search's own, up to a quarter of its limit


class PdhgState(NamedTuple):
    """The iteration at a restart."""

    iterates: Parts
    totals: Array
    prices: Array
    curvature: Array  # how fast each total is taken to rise with its price, at a step size of 1
    step_size: float
    narrow_below: float  # the step size below which the trust region narrows


class SearchResult(NamedTuple):
    """A feasible state, and the `bound` on the objective that these `prices` prove."""

    iterates: Parts
    totals: Array
    prices: Array
    bound: float = np.inf
    converged: bool = False  # whether the gap to that bound is within the objective's tolerance
    step_size: float = 0.0  # at which the search ended


class DualBound(NamedTuple):
    """At these `prices`, no policy makes the sum of some terms greater than `value`."""

    prices: Array
    value: float
    rounding: float  # the most error in that value
    totals: Array  # of the best rankings


class NoFeasibleState(Exception):
    """A search found no state that meets its conditions."""


class ProvedInfeasible(NoFeasibleState):
    """Some prices prove that there is none."""


@dataclass(eq=False)
class PdhgSearch:
    """Maximise an objective under some conditions, in about `max_sweeps` at most."""

    sweeper: Sweeper
    objective: ObjectiveTerm
    conditions: Sequence[Condition]
    max_sweeps: float
    warm_step: float = 0.0  # the last step size of a like search, if this one starts from that
    best: PdhgState | None = None  # of the feasible states
    value: float = -np.inf  # of that state
    bound: float = np.inf  # the least that any prices have proved
    polish_within: float = 1.0  # polishing is tried at a regret of this many allowed gaps

    def run(self, start: SearchResult, prices: Array) -> SearchResult:
        """The best feasible state, from the exposure of `start` and these `prices`.

        Raises `NoFeasibleState` if it finds none.
        """
        sweeper = self.sweeper
        objective = self.objective
        begun, sweeper.firm = sweeper.sweeps, firm_floors(self.conditions, sweeper.statistics)
        counts = np.where(sweeper.counts, sweeper.counts, 1.0)
        curvature = np.maximum(FIRST_FREE * counts, np.minimum(counts, 1.0))
        step_size = FIRST_STEP_SIZE * objective.first_step * sweeper.top / objective.scale
        narrow_below = step_size if sweeper.is_inexact else 0.0
        step_size = self.warm_step or step_size
        state = PdhgState(start.iterates, start.totals, prices, curvature, step_size, narrow_below)
        self._consider(state)
        # An earlier stage may have bought some of its value with the tolerance of a condition. Held
        # to both, this one would have no solution. So the prices follow conditions that include a
        # feasible start, while feasibility is still judged by those that were given.
        pricing = [c.including(state.totals) if self.best else c for c in self.conditions]
        terms, proof = [objective, *pricing], prices
        length = 1  # the first epoch is a single step, in case the start is already the best
        while True:
            objective.update(state.totals)
            before = state.prices
            state, balance = run_epoch(sweeper, terms, state, length)
            dual = dual_bound(sweeper, terms, state.prices)
            if (latest := objective.bound(dual.value)) <= self.bound:
                self.bound, proof = latest, dual.prices
            self._consider(state)
            spent = sweeper.sweeps - begun
            if length > 1 and not self._is_within():
                self._polish(state, terms, dual, spent)
            # Conditions that cannot hold drive the bound below the value.
            is_doubtful = not self.best and objective.estimate < objective.value(state.totals)
            if is_doubtful and _is_infeasible(sweeper, self.conditions, state.prices - before):
                raise ProvedInfeasible
            if self._is_within() or spent >= self.max_sweeps:
                break
            change = np.clip(balance**GAIN, 1 / MAX_CHANGE, MAX_CHANGE) if length > 1 else 1.0
            state = state._replace(step_size=state.step_size * change)
            length = int(max(EPOCH, GROWTH * spent))
        if not self.best:
            raise NoFeasibleState
        iterates, totals = self.best.iterates, self.best.totals
        return SearchResult(iterates, totals, proof, self.bound, self._is_within(), state.step_size)

    def _is_within(self) -> bool:
        """Whether the best feasible state is near enough to the bound."""
        gap = self.bound - self.value
        return self.best is not None and gap <= self.objective.allowed_gap(self.value)

    def _consider(self, state: PdhgState) -> None:
        """Keep `state` if it is the best feasible one so far."""
        value = self.objective.value(state.totals)
        if value > self.value and _violation(self.conditions, state) <= 1:
            self.best, self.value = state, value

    def _regret(self, state: PdhgState, dual: DualBound) -> float:
        """What the lists would gain by their best rankings at some prices, in allowed gaps."""
        objective = self.objective
        allowed = objective.denominator * objective.allowed_gap(objective.value(state.totals))
        return dual.prices @ (dual.totals - state.totals) / allowed

    def _polish(self, state: PdhgState, terms: Sequence[Term], dual: DualBound, spent: int) -> None:
        """Polish `state` if that promises to close the gap, or if all the sweeps are `spent`.

        The gap is the regret, plus what the terms lose by totals that disagree with the prices.
        Polishing removes the latter. Aiming half a tolerance inside the conditions saves most of
        the way. They may leave no such margin, so it is given up after three epochs that fail to
        halve the violation.
        """
        sweeper, objective, regret = self.sweeper, self.objective, self._regret(state, dual)
        if regret > self.polish_within and spent < self.max_sweeps:
            return
        # Should this fail, try again only once the regret has fallen threefold.
        self.polish_within = max(regret, 0.0) / 3 + 5e-4
        tightened = [term.tightened(objective.tolerance / 2) for term in terms]
        begun, stalls, worst, gap = sweeper.sweeps, 0, np.inf, np.inf
        while (own := sweeper.sweeps - begun) < POLISH_SWEEPS + min(spent, self.max_sweeps / 4):
            before, length = state.prices, int(max(EPOCH, GROWTH * own))
            state = state._replace(step_size=state.step_size * CUT)
            state, _ = run_epoch(sweeper, tightened if stalls < 3 else terms, state, length)
            self._consider(state)
            last, worst = worst, _violation(self.conditions, state)
            if worst <= 1:
                last, gap = gap, self.bound - objective.value(state.totals)
                if self._is_within() or self._regret(state, dual) > 1 or not gap < last / 2:
                    return
            elif worst > last / 2:
                stalls += 1
                if _is_infeasible(sweeper, self.conditions, state.prices - before):
                    # Conditions that a state meets to within rounding may have no exact solution.
                    if self.best:
                        return
                    raise ProvedInfeasible


def run_epoch(
    sweeper: Sweeper, terms: Sequence[Term], anchor: PdhgState, length: int
) -> tuple[PdhgState, float]:
    """Take `length` steps and restart. Also returns the ratio of primal to dual movement."""
    iterates, totals, prices = anchor.iterates, anchor.totals, anchor.prices
    curvature, step_size = anchor.curvature, anchor.step_size
    budgeted = any(isinstance(term, BudgetCondition) for term in terms)
    # With the true curvature, a factor of 1.02 would guarantee convergence. Ours is a local
    # estimate, which the trust region below guards. Under a budget, utility has a price that moves
    # too, and its row shares every variable with the groups' rows. Their fractions of a full step
    # must then sum to under 1, as 1/4 + 1/1.35 does.
    safety = np.append(4.0, np.full(len(prices) - 1, 1.35 if budgeted else 1.02))
    # A small step spreads a projection over many rankings, and Wolfe's method adds only a few in a
    # sweep. If the prices outran it, similar lists would all leap from one ranking to the next.
    trusted = TRUST_REGION * sweeper.top * np.sqrt(step_size / max(step_size, anchor.narrow_below))
    radius, seen = np.full(len(prices), trusted), np.zeros(len(prices))
    for count in range(1, length + 1):
        restart = count == length
        halpern = Halpern(count / (count + 1), restart, restart or budgeted)
        iterates, sums = sweeper.step(iterates, step_size * prices, halpern)
        reflected = 2 * sums.totals - totals
        seen = np.maximum(seen, safety * sums.curvature)
        curvature = np.maximum(curvature, seen)
        stepped = dual_step(terms, reflected, prices, step_size * curvature)
        # A group with no free candidate has no curvature, and its price would leap. So a trust
        # region asks that τ·|change in price| ≤ radius. The change is about proportional to
        # 1/curvature, which gives
        #     needed = curvature · τ·|change in price| / radius.
        # That is capped at the safe curvature, which counts every candidate as free. The price of
        # utility may also change by a fifth of itself, as a budget of 0 drives it up without end.
        radius[0] = TRUST_REGION * sweeper.top + step_size * abs(prices[0]) / 5
        needed = np.minimum(abs(stepped - prices) * step_size * curvature / radius, sweeper.counts)
        if (needed > 1.5 * curvature).any():  # A smaller excess is not worth a second prox.
            curvature = np.maximum(curvature, needed)
            stepped = dual_step(terms, reflected, prices, step_size * curvature)
        if budgeted:  # with no price on utility, the lists would show even their worst outliers
            stepped[0] = max(stepped[0], prices[0] / 2)
        totals = anchor.totals + halpern.weight * (reflected - anchor.totals)
        prices = anchor.prices + halpern.weight * (2 * stepped - prices - anchor.prices)
    noise = (1e-14 * sweeper.top) ** 2
    prices_moved = (curvature * (step_size * (stepped - anchor.prices)) ** 2).sum()
    balance = np.sqrt((sums.moved + noise) / (prices_moved + noise))
    curvature = np.maximum(CURVATURE_DECAY * curvature, seen)
    state = PdhgState(iterates, sums.totals, stepped, curvature, step_size, anchor.narrow_below)
    return state, balance


def dual_step(terms: Sequence[Term], totals: Array, prices: Array, damping: Array) -> Array:
    """The prices after every term's prox. A total that is in no term has no price.

    Two terms may share a total if the first is linear in it, for then their prices add.
    """
    point, stepped = totals - damping * prices, np.zeros(len(prices))
    for term in terms:
        own, earlier = damping[term.span], stepped[term.span]
        stepped[term.span] = earlier + term.prox(point[term.span] + own * earlier, own)
    return stepped


def _violation(conditions: Sequence[Condition], state: PdhgState) -> float:
    """The worst violation of a condition, in tolerances."""
    return max((condition.violation(state.totals) for condition in conditions), default=0.0)


def dual_bound(sweeper: Sweeper, terms: Sequence[Term], near: Array) -> DualBound:
    """Weak duality, at prices `near` these: the best rankings' worth plus the terms' conjugates."""
    prices, conjugates = np.zeros(len(near)), []
    for term in terms:
        own, conjugate = term.conjugate(near[term.span] - prices[term.span])
        prices[term.span] += own
        conjugates.append(conjugate)
    totals = sweeper.best_totals(prices)
    summands = np.append(prices * totals, conjugates)
    return DualBound(prices, summands.sum(), 1e-12 * abs(summands).sum(), totals)


def _is_infeasible(sweeper: Sweeper, conditions: Sequence[Condition], drift: Array) -> bool:
    """Whether the `drift` of the prices is a Farkas certificate.

    The indicators sum to 0 wherever they all hold, so a negative bound shows that they never do.
    """
    dual = dual_bound(sweeper, conditions, drift)
    return dual.value < -dual.rounding
