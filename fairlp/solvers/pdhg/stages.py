"""The stages of a solve, each a search that starts where the one before it ended."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.model import BOUNDS, GINI, NASH, RATIO, SCORE
from fairlp.problem import gather_statistics
from fairlp.solvers import lexicographic
from fairlp.solvers.conditions import (
    BoundsCondition,
    BudgetCondition,
    Condition,
    RatioCondition,
    Term,
)
from fairlp.solvers.pdhg.objectives import (
    GiniObjective,
    NashObjective,
    ObjectiveTerm,
    PenalisedUtility,
    RatioObjective,
    ShortfallObjective,
    UtilityObjective,
)
from fairlp.solvers.pdhg.part import PricedPart
from fairlp.solvers.pdhg.search import (
    NoFeasibleState,
    PdhgSearch,
    ProvedInfeasible,
    SearchResult,
    dual_bound,
)
from fairlp.solvers.pdhg.sweeps import Sweeper
from fairlp.solvers.pooled_task import PooledAnswer, PooledTask

# A stage that must keep what an earlier one could only just reach is degenerate: its prices are
# almost free, and its bound is slow to fall. So it gets fewer sweeps than the task allows, and
# fewer still under a tight budget, where the bound seldom falls after the first few hundred.
DEGENERATE_SWEEPS, TIGHT_SWEEPS = 3000, 1000
TIE_SWEEPS = 200  # ties get this many, or three times those of the solve if that is more
HOLDING_PRICE = 6.0  # the first price of an earlier stage's objective, beside that of utility
PENALTY_GROWTH, PENALTY_ROUNDS = 4.0, 16  # how that price rises, if it is too low
# Under a floor, a list that meets more of one bound meets less of another. So the last of a
# shortfall may cost far more utility, and a price that starts too low for it rises very slowly.
FLOORED_HOLDING_PRICE = 600.0
# A warm start gives utility and the objective the same price if the spare budget is this much for
# each unit of attention. Like the prices above, it is tuned, and affects only the number of sweeps.
USUAL_BUDGET = 0.05
NEAR_BUDGET = 3.0  # a search starts from that of a smaller spare budget, within this factor
# These two are empirical margins, not derived. `_may_win_utility` has the test that uses them.
NEGLIGIBLE_GAPS = 10  # utility that is not worth a second search, in its allowed gaps
GAP_FLOOR_DIVISOR = 10  # an objective's gap counts as at least its tolerance over this
PLAINLY_MISSED = 1000  # the violation of a goal that no later stage can make up
NUDGE = 1e-9  # a price that reorders only tied candidates, as a part of a typical gap in score
# As parts of the most that a group could gain: a total that counts as 0, and one that all can have.
NOTHING, CRUMB = 1e-10, 1e-4


def solve(task: PooledTask) -> PooledAnswer:
    """The best policy for `task`, or the closest."""
    stages = _PdhgStages(task)
    lexicographic.solve(stages, task.statistics.goals, task.budget is not None)
    return stages.answer()


class _Checkpoint(NamedTuple):
    """What a solve leaves for the next, which has the same lists and goals and another budget."""

    sweeper: Sweeper
    cheapest: SearchResult | None  # the most utility under the goals, if they can all hold
    fairest: SearchResult
    spare: float  # of the budget, beyond what the goals need


class _PdhgStages:
    """The `Stages` of the first-order method.

    Attributes
    ----------
    asked, held
        The terms of the goals as stated; and the conditions that now bind, by their positions.
    last, cheapest
        The checkpoint of the solve before this one, if any; and as in that.
    warm_step
        As in `PdhgSearch`, for the next search only.
    latest, proof
        The result of the last search; and of the last whose prices the answer would report.
    start_prices
        Where the next search for utility begins.
    objective_gap
        The gap of Gini or of welfare, once that has been optimised.
    counted
        As in `PooledAnswer`.
    closest
        Whether the goals cannot all hold, or not within the budget.
    converged
        Whether every stage so far has proved its value to its tolerance.
    """

    def __init__(self, task: PooledTask) -> None:
        self.task = task
        self.last: _Checkpoint | None = task.history[0] if task.history else None
        sweeper: Sweeper = self.last.sweeper if self.last else Sweeper(task.parts, task.statistics)
        self.sweeper, sweeper.sweeps, sweeper.tick = sweeper, 0, task.tick
        least_gap = 1e-12 * sweeper.attention
        self.rounding = max(1e-10 * sweeper.utility_scale, least_gap)  # of a loss of utility
        self.utility = UtilityObjective(
            task.tolerance, sweeper.greedy_utility, sweeper.utility_scale, least_gap
        )
        self.asked = goal_terms(sweeper, task.tolerance)
        self.objective_at = len(task.statistics.goals) - (task.budget is not None)
        self.held: dict[int, Condition] = {
            at: term
            for at, term in self.asked.items()
            if at < self.objective_at and isinstance(term, Condition)
        }
        self.start_prices = np.eye(1, len(sweeper.units))[0]
        self.cheapest = self.last.cheapest if self.last else None
        self.latest = self.cheapest or SearchResult(*sweeper.begin(), self.start_prices)
        self.proof = self.latest
        self.objective_gap: float | None = None
        self.counted: Array | None = None
        self.warm_step = 0.0
        self.closest, self.converged, self.sweeps_before_ties = False, True, 0

    def answer(self) -> PooledAnswer:
        """The policy so far, and its proof."""
        sweeper, prices, gap = self.sweeper, self.proof.prices, self.objective_gap
        if gap is None:
            gap = (self.proof.bound - self.latest.totals[0]) * sweeper.units[0]
        return PooledAnswer(
            sweeper.parts.map(PricedPart.policy, self.latest.iterates),
            sweeper.greedy,
            # Prices are added to the scores here, and an answer's are subtracted.
            -prices[1:] / prices[0] * sweeper.units[0] / sweeper.units[1 : len(prices)],
            max(gap, 0.0),
            sweeper.sweeps,
            self.closest,
            self.converged,
            self.counted,
        )

    def maximise_utility(self) -> bool:
        if self.cheapest:
            return True
        try:
            self._win_utility(DEGENERATE_SWEEPS if self.closest else np.inf)
        except NoFeasibleState as error:
            self.held, self.converged = {}, isinstance(error, ProvedInfeasible)
            return False
        if self.converged and not self.closest:
            self.cheapest = self.latest
        return True

    def relax(self, at: int) -> None:
        goal = self.asked.get(at)
        if not isinstance(goal, BoundsCondition | RatioCondition):
            return
        with suppress(NoFeasibleState):  # if any state meets the goal, it holds as stated
            anything = replace(self.utility, least_gap=np.inf)
            self._search(anything, self.start_prices, DEGENERATE_SWEEPS, goal)
            self.held[at] = goal
            return
        sweeps = DEGENERATE_SWEEPS if self.closest else np.inf
        nearness: ObjectiveTerm
        if isinstance(goal, RatioCondition):
            nearness = RatioObjective(goal, self.task.tolerance)
        else:
            nearness = ShortfallObjective(goal, self.task.tolerance)
        self._stage(nearness, 0 * self.start_prices, sweeps)
        self.held[at], self.closest = goal.relaxed(self.latest.totals), True
        self._start_by_holding(nearness)
        if not self.task.closest and goal.violation(self.latest.totals) > PLAINLY_MISSED:
            raise lexicographic.OutOfReach

    def spend_budget(self) -> None:
        budget, aim = self._budget(), self.asked.get(self.objective_at)
        if isinstance(aim, NashObjective) and not aim.has_offset:
            aim = self._without_starved(aim, budget)
        if isinstance(aim, ObjectiveTerm):
            self._spend_on_objective(aim, budget)
        elif isinstance(aim, RatioCondition):
            self._spend_on_ratio(aim, budget)

    def may_rise(self, at: int) -> bool:
        """Whether a goal costs no utility, and tied candidates can change its groups' totals."""
        own, value = self.held.get(at), self.latest.totals[0]
        if own is None or self.objective_gap is not None:
            return False
        others = [self.utility, *(term for term in self.held.values() if term is not own)]
        without = dual_bound(self.sweeper, others, self.proof.prices)
        if without.value - value > 2 * self.utility.allowed_gap(value):
            return False
        nudge = np.zeros(len(without.prices))
        nudge[own.span] = NUDGE * np.linspace(0.5, 1, len(own.span))
        up, down = (self.sweeper.best_totals(without.prices + each) for each in (nudge, -nudge))
        return not np.array_equal(up, down)

    def add_parities(self, shares: Sequence[int]) -> None:
        parts = self.task.parts.map(partial(lexicographic.with_parities, shares=shares))
        sweeper = Sweeper(parts, gather_statistics(parts))
        self.sweeper, sweeper.sweeps, sweeper.tick = sweeper, self.sweeper.sweeps, self.task.tick
        self.asked = goal_terms(sweeper, self.task.tolerance)
        self.latest = SearchResult(*sweeper.begin(self.latest.iterates), self.latest.prices)

    def raise_ratio(self, at: int) -> None:
        """The budget is the utility already given up. A search that ends short is not reported."""
        goal = self.asked.get(at)
        if isinstance(goal, RatioCondition):
            self.held.pop(at, None)
            highest = replace(goal, ratio=1.0)
            aim = RatioObjective(highest, self.task.tolerance)
            budget = BudgetCondition(max(-self.proof.totals[0], 0.0), self.rounding)
            sweeps = max(TIE_SWEEPS, 3 * self.sweeps_before_ties)
            self._search(aim, self._prices_within(aim, budget), sweeps, budget)
            self.held[at] = highest.relaxed(self.latest.totals)

    def _search(self, aim: ObjectiveTerm, prices: Array, sweeps: float, *more: Condition) -> None:
        """Optimise `aim` from these `prices`, under the held conditions and some `more`."""
        conditions = [*self.held.values(), *more]
        search = PdhgSearch(self.sweeper, aim, conditions, sweeps, self.warm_step)
        self.latest, self.warm_step = search.run(self.latest, prices), 0.0

    def _stage(self, aim: ObjectiveTerm, prices: Array, sweeps: float, *more: Condition) -> None:
        """A search that must converge for the answer to be called optimal."""
        self._search(aim, prices, min(sweeps, self.task.max_sweeps), *more)
        self.converged &= self.latest.converged
        self.sweeps_before_ties = self.sweeper.sweeps

    def _win_utility(self, sweeps: float) -> None:
        self._stage(self.utility, self.start_prices, sweeps)
        self.proof = self.latest

    def _start_by_holding(self, aim: ObjectiveTerm) -> None:
        """Let the search for utility begin at prices that keep most of what `aim` just reached."""
        floored = self.sweeper.firm and isinstance(aim, ShortfallObjective)
        price = FLOORED_HOLDING_PRICE if floored else HOLDING_PRICE
        self.start_prices = np.append(1.0, price * self.latest.prices[1:] / aim.scale)

    def _budget(self) -> BudgetCondition:
        """The task's budget or, if the goals need more, what they need."""
        loss = (self.task.budget or 0.0) / self.sweeper.units[0]
        if -self.proof.bound < loss < -self.proof.totals[0]:  # the gap hides whether it is enough
            finer = replace(self.utility, tolerance=1e-6 * self.task.tolerance)
            self._search(finer, self.proof.prices, DEGENERATE_SWEEPS)
            self.proof = self.latest
        needed = -self.proof.totals[0]
        if needed > loss + self.rounding:
            self.closest = True
            self.converged &= self.proof.converged or -self.proof.bound > loss
            if not self.task.closest:
                raise lexicographic.OutOfReach
        return BudgetCondition(max(loss, needed), self.rounding)

    def _without_starved(self, aim: NashObjective, budget: BudgetCondition) -> NashObjective | None:
        """`aim` over the groups that can gain something. Any other would make its value -inf.

        Only rules, conditions or a budget that is all spent can starve a group. Each search gives
        small floors to the groups that have had nothing yet, until one feeds none of them.
        """
        sweeper, start = self.sweeper, self.latest
        spent = [budget] if budget.loss + start.totals[0] <= self.rounding else []
        if not (spent or self.held or sweeper.has_rules):
            return aim
        reach = sweeper.reach[aim.span]
        starved, before = start.totals[aim.span] <= NOTHING * reach, np.inf
        while 0 < starved.sum() < before:
            before, own = starved.sum(), reach[starved]
            floors = BoundsCondition(
                aim.span[starved], CRUMB * own, np.inf * own, own.min() / own, own
            )
            nearness = ShortfallObjective(floors, self.task.tolerance)
            prices = self._prices_within(nearness, budget) * len(spent)
            self._stage(nearness, prices, DEGENERATE_SWEEPS, *spent)
            starved &= self.latest.totals[aim.span] <= NOTHING * reach
        self.latest = start
        if not spent:  # Otherwise they stay in the result's welfare, which a budget would raise.
            self.counted = ~np.isin(sweeper.statistics.spans()[-1], aim.span[starved])
        return None if starved.all() else aim.only(~starved)

    def _spend_on_objective(self, aim: ObjectiveTerm, budget: BudgetCondition) -> None:
        cheapest, is_tight = self.proof, self._is_tight(budget)
        fixes_utility = self._fixes_utility(aim)
        is_last = is_tight or fixes_utility
        if not is_last:  # half the tolerance is for the stage that wins back utility
            aim.tolerance /= 2
        self._optimise_within(aim, budget)
        self.proof = fairest = self.latest
        if is_tight and self.closest:
            # The goals alone may fix the utility, and then its price here is about 0. But this
            # policy has the most utility that they allow, so the prices of that stage hold for it.
            self.proof = cheapest
        elif fixes_utility:
            # A loose budget leaves utility no price to state the others in. So the least price of
            # a click moves to utility, which changes no priced score.
            prices, rates = fairest.prices.copy(), self.sweeper.units / self.sweeper.units[0]
            least = (prices / rates)[aim.span].min()
            prices[aim.span] -= least * rates[aim.span]
            prices[0] += least
            self.proof = fairest._replace(prices=prices)
        elif not is_last and self._may_win_utility(aim):
            self._win_back(aim, budget)
        self.objective_gap = fairest.bound - aim.value(self.latest.totals)

    def _win_back(self, aim: ObjectiveTerm, budget: BudgetCondition) -> None:
        """Maximise utility under a penalty, which rises until `aim` loses at most its tolerance.

        Nash welfare has only one best set of totals, and floors on those are quicker.
        """
        fairest, limit = self.latest, self.sweeper.sweeps + DEGENERATE_SWEEPS
        if isinstance(aim, NashObjective):
            self._start_by_holding(aim)
            floors = aim.held_at(fairest.totals)
            self._search(self.utility, self.start_prices, DEGENERATE_SWEEPS, floors)
            self._prove_by_latest(self.utility)
            return
        aim.update(fairest.totals)
        least = min(aim.value(fairest.totals), fairest.bound - aim.tolerance) - aim.tolerance
        gap = self.utility.allowed_gap(fairest.totals[0])
        weight = growth = HOLDING_PRICE / aim.scale
        for _ in range(PENALTY_ROUNDS):
            penalised = PenalisedUtility(aim, weight, self.task.tolerance, gap)
            prices = np.append(1.0, growth * self.latest.prices[1:])
            self._search(penalised, prices, limit - self.sweeper.sweeps, budget)
            if aim.value(self.latest.totals) >= least:
                self._prove_by_latest(penalised)
                return
            weight, growth = PENALTY_GROWTH * weight, PENALTY_GROWTH
        self.latest, self.converged = fairest, False

    def _prove_by_latest(self, objective: ObjectiveTerm) -> None:
        """The last search won back utility. It has converged if what it left is negligible."""
        self.proof, value = self.latest, objective.value(self.latest.totals)
        self.converged &= self.proof.bound - value <= NEGLIGIBLE_GAPS * objective.allowed_gap(value)

    def _fixes_utility(self, aim: ObjectiveTerm) -> bool:
        """Whether utility is the sum of the totals, whose optimum is unique. Clicks can be so."""
        statistics = self.sweeper.statistics
        is_whole = (
            len(aim.span) == np.count_nonzero(statistics.peaks[-1]) and not statistics.outside[-1]
        )
        return (
            is_whole
            and statistics.goals[-1].measures.gain == SCORE
            and not statistics.slots.separate
        )

    def _may_win_utility(self, aim: ObjectiveTerm) -> bool:
        """Whether a second search, for utility at this value of `aim`, could gain much.

        By duality, with the objective's gap in units of h,

            utility that could be won back ≤ gap / price of utility.

        The gap has a floor, so that a price of about 0 proves nothing. Nor does a bound of
        `aim.best`, which holds at any prices.
        """
        proof = self.proof
        gap = max(proof.bound - aim.value(proof.totals), aim.tolerance / GAP_FLOOR_DIVISOR)
        negligible = NEGLIGIBLE_GAPS * self.utility.allowed_gap(proof.totals[0])
        is_priced = proof.prices[0] * negligible > gap * aim.denominator
        return not is_priced or proof.bound >= aim.best - 1e-15

    def _spend_on_ratio(self, goal: RatioCondition, budget: BudgetCondition) -> None:
        # A search ends up to a tolerance short, so it aims a little beyond the ratio asked for.
        tolerance = self.task.tolerance
        aim = RatioObjective(replace(goal, ratio=min(goal.ratio + tolerance, 1.0)), tolerance)
        self._optimise_within(aim, budget)
        self._start_by_holding(aim)
        self.held[self.objective_at] = goal.relaxed(self.latest.totals)
        self._win_utility(DEGENERATE_SWEEPS)

    def _optimise_within(self, aim: ObjectiveTerm, budget: BudgetCondition) -> None:
        sweeps = TIGHT_SWEEPS if self.closest or self._is_tight(budget) else np.inf
        last, spare = self.last, budget.loss + self.latest.totals[0]
        aim.update(self.latest.totals)
        if last and spare / NEAR_BUDGET < last.spare < spare:
            self.latest, self.warm_step = last.fairest, last.fairest.step_size
            prices = last.fairest.prices.copy()
            prices[0] *= np.sqrt(last.spare / spare)  # as in `_prices_within`
        else:
            prices = self._prices_within(aim, budget)
            if isinstance(aim, NashObjective):  # Its prices are never near 0.
                prices[aim.span] = aim.scale
        self._stage(aim, prices, sweeps, budget)
        cheapest, fairest = self.cheapest, self.latest
        if cheapest and fairest.totals[0] > cheapest.totals[0]:  # so that its loss is enough again
            cheapest = cheapest._replace(iterates=fairest.iterates, totals=fairest.totals)
        if self.task.history is not None:
            self.task.history[:] = [_Checkpoint(self.sweeper, cheapest, fairest, spare)]

    def _is_tight(self, budget: BudgetCondition) -> bool:
        """Whether the goals leave little or nothing of the budget."""
        value = self.latest.totals[0]
        return budget.loss + value < 10 * self.utility.allowed_gap(value)

    def _prices_within(self, aim: ObjectiveTerm, budget: BudgetCondition) -> Array:
        """Where a search within a budget begins: at a multiple of the prices of most utility.

        The guess is that the objective grows as √(spare budget), so that the price of utility is
        proportional to 1/√(spare budget). The prices of most utility, in which its own is 1, are
        therefore multiplied by ``aim.scale·√(USUAL_BUDGET·attention/spare budget)``.
        """
        prices, totals = self.proof.prices, self.latest.totals
        # Unless the goals have no price, what they leave is known only to within the gap.
        least = self.utility.allowed_gap(totals[0]) if prices[1:].any() else self.utility.least_gap
        prices = np.pad(prices, (0, len(totals) - len(prices)))  # for added parities
        spare = max(budget.loss + totals[0], least)
        return prices * aim.scale * np.sqrt(USUAL_BUDGET * self.sweeper.attention / spare)


def goal_terms(sweeper: Sweeper, tolerance: float) -> dict[int, Term]:
    """Each goal's term by its position, on the measures that exist, unless that leaves it none."""
    statistics = sweeper.statistics
    terms: dict[int, Term] = {}
    for at, (goal, span) in enumerate(zip(statistics.goals, statistics.spans(), strict=True)):
        exists = statistics.merits[at] > 0
        span = span[exists]
        size, units = len(span), sweeper.units[span]
        merits = statistics.merits[at][exists] / units
        if goal.kind == BOUNDS and size:
            lower, upper = (
                np.broadcast_to(bound, exists.shape)[exists] * merits
                for bound in (goal.lower, goal.upper)
            )
            reach = sweeper.reach[span]
            terms[at] = BoundsCondition(span, lower, upper, merits.min() / merits, reach)
        elif goal.kind == RATIO and size > 1:
            terms[at] = RatioCondition(span, merits / merits.max(), float(goal.ratio))
        elif goal.kind == GINI and size > 1:
            before = statistics.goals[at - 1]  # perhaps the cap on the items that are left out
            least = statistics.exposure * (1 - (float(before.upper) if before.cap else 0.0))
            terms[at] = GiniObjective(span, least / units[0], tolerance)
        elif goal.kind == NASH and size:
            weights, offset = statistics.merits[at][exists], goal.constraint.offset
            # Totals that are small beside the offset leave little to gain.
            usual = statistics.peaks[at][exists].mean() * statistics.exposure / size
            own = tolerance * usual / max(usual, offset)
            terms[at] = NashObjective(span, weights / weights.mean(), offset / units, own)
    return terms
