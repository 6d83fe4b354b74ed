"""One fixed ranking for each list, such that the lists as delivered meet the goals.

This is randomised rounding, repaired by local search with rising penalties (the breakout method).

1. Each list starts from a draw of its policy or, if that is under its floor on utility, from the
   best ranking at the prices that is not. No swap may take it under.
2. In every round, each list offers its best swap. A swap puts an item in a slot, and the item that
   was there goes where that one came from, on the list or off it. Its gain is in utility, less a
   penalty on each total that is out of bounds.
3. The offers are taken best first, as long as they still pay after those before them.
4. A penalty starts at its group's price, and rises for as long as the group is out of bounds.

The totals are those of a `Sweeper`: entry 0 is utility, and the measures follow. Steps 2 and 3 are
in `swaps`.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.inputs import starts_of
from fairlp.model import RATIO, evaluate
from fairlp.policy import Mixture, describe, describe_floor
from fairlp.problem import Parts, Problem, exact_sum, gather_statistics, linear
from fairlp.solvers import pooled_check as check
from fairlp.solvers.conditions import BoundsCondition, RatioCondition
from fairlp.solvers.pdhg.part import PricedPart
from fairlp.solvers.pdhg.stages import goal_terms
from fairlp.solvers.pdhg.sweeps import Sweeper
from fairlp.solvers.pooled import PooledSolution
from fairlp.solvers.rounding.swaps import (
    PenalisedTotals,
    SwapOffers,
    SwapSearch,
    accept,
    make_best_swaps,
)

# Beyond a group's price, its penalty starts at the first of these. In each round out of bounds it
# grows by the second part of itself, up to the third times the greatest penalty at the start.
FIRST_PENALTY, RISE, MAX_PENALTY = 0.02, 0.6, 1e4
SOFT_PENALTY = 0.1  # never rises, and keeps an objective's totals near the policy's
SOFT = 0  # the priority of such a total, whose bounds need not hold
PATIENCE, MAX_ROUNDS = 60, 2000  # without less shortfall, which lets a penalty peak; and in all
WHOLE_RATIO = 0.99  # whole slots can seldom make groups equal, so no more is demanded of them
NONE_FOUND = "A local search, which can miss some, found no whole lists that meet"


class SwapProposal(NamedTuple):
    """A part's offers, and its rankings if they were all taken."""

    offers: SwapOffers
    rankings: Array


def round_pooled(parts: Parts, pooled: PooledSolution, keys: Parts) -> tuple[Parts, str | None]:
    """Mixtures of one feasible ranking each, and words for the first goal that they miss, if any.

    `keys` are distinct int64s, one a list, which decide the first draw and break ties.
    """
    stated = parts.map(pooled.stated)
    problems = stated.map(linear)
    sweeper = Sweeper(problems, gather_statistics(problems))
    duals = np.append(1.0, -pooled.prices * sweeper.units[1:] / sweeper.units[0])
    rankings = sweeper.parts.map(partial(_draw, duals=duals), problems, pooled.policies, keys)
    penalised, priorities = _penalise(
        sweeper, problems, pooled, duals, problems.map(_fix, rankings)
    )
    policies = stated.map(_fix, _search(sweeper, penalised, priorities, rankings, keys))
    return policies, _shortfall(stated, policies, pooled, sweeper.greedy)


def _draw(part: PricedPart, problem: Problem, policy: Mixture, keys: Array, duals: Array) -> Array:
    drawn, floors = policy.draw(1, 0, keys), part.floors
    if floors.may_bind:
        prices = duals.copy()
        prices[floors.measure[floors.by_list]] = -np.inf
        best = part.best(prices).active_sets
        own = check.utilities(problem, _fix(problem, drawn), part.greedy)
        under = own.greedy - own.utility > floors.allowed
        drawn[under] = best.rankings[best.first[1:][under] - 1]
    return drawn


def _fix(problem: Problem, rankings: Array) -> Mixture:
    lists = problem.lists
    first, blocks = np.arange(lists.size + 1), np.zeros(len(lists.scores), np.int32)
    return Mixture(lists.starts, first, np.ones(lists.size), rankings.astype(np.int32), blocks)


def _totals(sweeper: Sweeper, problems: Parts, policies: Parts) -> Array:
    statistics, utilities = (
        sweeper.statistics,
        problems.map(check.utilities, policies, sweeper.greedy),
    )
    goals = range(len(statistics.goals))
    totals = [check.group_totals(problems, policies, utilities, statistics, at) for at in goals]
    return np.concatenate([[-check.loss(utilities)], *totals]) / sweeper.units


def _penalise(
    sweeper: Sweeper, problems: Parts, pooled: PooledSolution, duals: Array, drawn: Parts
) -> tuple[PenalisedTotals, Array]:
    """The totals of the first draw, and the priority of each. A lower one counts first.

    The goals come in order, and then the budget. An objective's totals are SOFT.
    """
    aimed = _totals(sweeper, problems, pooled.policies)
    units, count = sweeper.units, len(pooled.goals)
    upper, priorities = np.full(len(units), np.inf), np.full(len(units), 1 + count)
    lower, price, objective_at = -upper, np.eye(1, len(units))[0], None
    if pooled.budget is not None:
        lower[0], objective_at = -pooled.budget / units[0], count - 1
    for at, term in goal_terms(sweeper, 0.0).items():
        span = term.span
        priorities[span] = SOFT if at == objective_at else 1 + at
        if isinstance(term, BoundsCondition):
            lower[span], upper[span] = term.lower, term.upper
        elif not isinstance(term, RatioCondition):
            lower[span] = upper[span] = aimed[span]
            price[span] = duals[span]
        elif term.ratio:
            lower[span], upper[span] = _ratio_bounds(term, aimed[span], sweeper.top)
    # A bound that whole slots meet exactly must not be missed for the rounding in their sum.
    lower, upper = lower - 1e-10 * abs(lower), upper + 1e-10 * abs(upper)
    penalty = abs(duals - price) + np.where(priorities == SOFT, SOFT_PENALTY, FIRST_PENALTY)
    totals = _totals(sweeper, problems, drawn)
    return PenalisedTotals(totals, lower, upper, price, penalty), priorities


def _ratio_bounds(goal: RatioCondition, aimed: Array, top_slot: float) -> tuple[Array, Array]:
    """Bounds that keep a ratio, centred on the policy's totals, which are `aimed`."""
    measures = aimed / goal.merits
    low, high = measures.min(), measures.max()
    top = max(high, (high + min(low / goal.ratio, 2 * high)) / 2)
    # Widen a band that is narrower than one slot, as far as `WHOLE_RATIO` allows.
    width = np.minimum(top_slot / goal.merits, (1 - WHOLE_RATIO) * top)
    extra = np.maximum(width - (1 - goal.ratio) * top, 0.0) / 2
    return (goal.ratio * top - extra) * goal.merits, (top + extra) * goal.merits


def _search(
    sweeper: Sweeper, penalised: PenalisedTotals, priorities: Array, rankings: Parts, keys: Parts
) -> Parts:
    """The rankings with the least shortfall, goal by goal."""
    ceiling = MAX_PENALTY * penalised.penalty.max()
    extra, best, least, stale = np.full(len(priorities), FIRST_PENALTY), rankings, [np.inf], 0
    for turn in range(MAX_ROUNDS):
        rankings, moved = _run_round(sweeper, penalised, rankings, keys, turn)
        outside = abs(penalised.missing()) * (priorities != SOFT)
        missed = np.bincount(priorities, outside).round(9).tolist()
        stale = 0 if missed < least else stale + 1
        if missed <= least:
            best, least = rankings, missed
        if stale > PATIENCE or not (moved or outside.any()):
            break
        rise = np.minimum(RISE * extra, ceiling - extra) * (outside > 0)
        extra += rise
        penalised.penalty[:] += rise
    return best


def _run_round(
    sweeper: Sweeper, penalised: PenalisedTotals, rankings: Parts, keys: Parts, turn: int
) -> tuple[Parts, bool]:
    """Take the offers that pay, and move the totals. Also says whether any did."""
    proposals = sweeper.parts.map(partial(_propose, penalised=penalised, turn=turn), rankings, keys)
    by_part = proposals.collect(attrgetter("offers"))
    offers = SwapOffers(*map(np.concatenate, zip(*by_part, strict=True)))
    order = np.lexsort((offers.keys, -offers.gains))
    taken = offers.keys[accept(penalised, offers, starts_of(offers.sizes), order)]
    return rankings.map(partial(_take, taken=taken), proposals), len(taken) > 0


def _propose(
    part: PricedPart, rankings: Array, keys: Array, penalised: PenalisedTotals, turn: int
) -> SwapProposal:
    matrix, swapped = part.matrix, rankings.copy()
    slopes = part.class_prices(penalised.price + penalised.penalty * np.sign(penalised.missing()))
    disjoint = bool(np.bincount(matrix.measure).max(initial=0) <= 1)
    v, w = np.append(part.slots.position_weights, 0.0), np.append(part.slots.exposure_weights, 0.0)
    viewers = part.floors.measure[~part.floors.by_list], part.floor_gains[~part.floors.by_list]
    stop, impression = part.slots.stop, part.lists.impression
    search = SwapSearch(penalised, slopes, matrix, *viewers, v, w, stop, impression, turn, disjoint)
    # At the most, a swap changes utility, the floors, and each measure of each of its candidates.
    most = len(keys) + part.floors.measure.size + np.diff(matrix.first)[part.lists.classes].sum()
    total, amount = np.empty(most, np.int32), np.empty(most)
    offers = SwapOffers(keys, np.empty(len(keys)), np.empty_like(keys), total, amount)
    used = np.arange(make_best_swaps(part.lists, part.rules, search, swapped, offers))
    return SwapProposal(offers._replace(total=total[used], amount=amount[used]), swapped)


def _take(rankings: Array, proposal: SwapProposal, taken: Array) -> Array:
    return np.where(np.isin(proposal.offers.keys, taken)[:, None], proposal.rankings, rankings)


def _shortfall(stated: Parts, policies: Parts, pooled: PooledSolution, greedy: Parts) -> str | None:
    """Words for the first goal that the lists miss, measured afresh, or else for the budget."""
    utilities = stated.map(check.utilities, policies, greedy)
    measures = check.measure_policies(stated, policies, utilities, pooled.statistics)
    conditions = pooled.goals if pooled.budget is None else pooled.goals[:-1]
    for goal, values in zip(conditions, measures, strict=False):
        if goal.is_floor:
            if (values < -1e-9).any():
                return describe_floor(goal, values, f"{NONE_FOUND} {goal.name}")
            continue
        if goal.kind == RATIO:
            missed = evaluate.ratio(values) < min(goal.ratio, WHOLE_RATIO) - 1e-9
        else:
            missed = evaluate.shortfalls(goal, values) > 1e-9 * abs(values)
        if missed.any():
            return describe(goal, values, f"{NONE_FOUND} {goal.name}")
    if pooled.budget is None:
        return None
    loss, size = check.loss(utilities), pooled.statistics.size
    if loss <= pooled.budget + 1e-9 * abs(
        exact_sum(utilities, lambda own: own.traffic * own.greedy)
    ):
        return None
    return (
        f"{NONE_FOUND} max_loss: the nearest found give up {loss / size:.6g} of the mean utility, "
        f"and it allows {pooled.budget / size:.6g}."
    )
