"""One fixed ranking for each list, such that the lists as delivered meet the goals.

This is randomised rounding, repaired by local search with rising penalties (the breakout method).

1. Each list starts from a draw of its policy or, if that is under its floor on utility, from the
   best ranking at the prices that is not. No swap may take it under.
2. In every round, each list offers its best swap. A swap puts an item in a slot, and the item that
   was there goes where that one came from, on the list or off it. Its gain is in utility, less a
   penalty on each total that is out of bounds.
3. The offers are taken best first, as long as they still pay after those before them.
4. A penalty starts at its group's price, and rises for as long as the group is out of bounds.

The totals are those of a `Sweeper`: entry 0 is utility, and the measures follow.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step
from fairlp.inputs import starts_of
from fairlp.model import RATIO, evaluate
from fairlp.policy import Mixture, describe, describe_floor
from fairlp.problem import Parts, Problem, exact_sum, gather_statistics, linear
from fairlp.ranking import Ranker, RuleTables, longest_list, new_ranker, obeys_rules
from fairlp.solvers import pooled_check as check
from fairlp.solvers.conditions import BoundsCondition, RatioCondition
from fairlp.solvers.pdhg.lists import (
    ClassPrices,
    GainMatrix,
    PartLists,
    PricedList,
    gain_of,
    price_list,
)
from fairlp.solvers.pdhg.stages import goal_terms
from fairlp.solvers.pdhg.sweeps import PricedPart, Sweeper
from fairlp.solvers.pooled import PooledSolution

# Beyond a group's price, its penalty starts at the first of these. In each round out of bounds it
# grows by the second part of itself, up to the third times the greatest penalty at the start.
FIRST_PENALTY, RISE, MAX_PENALTY = 0.02, 0.6, 1e4
SOFT_PENALTY = 0.1  # never rises, and keeps an objective's totals near the policy's
SOFT = 0  # the priority of such a total, whose bounds need not hold
PATIENCE, MAX_ROUNDS = 60, 2000  # without less shortfall, which lets a penalty peak; and in all
WHOLE_RATIO = 0.99  # whole slots can seldom make groups equal, so no more is demanded of them
LEAST_GAIN = 1e-11  # a swap that gains less may owe that to rounding, and be undone for ever
SLOTS = 32  # a round tries at most this many slots of a list, so those of a long one take turns
NONE_FOUND = "A local search, which can miss some, found no whole lists that meet"


class PenalisedTotals(NamedTuple):
    """Each total is worth its `price`, less a `penalty` for each unit outside its bounds."""

    totals: Array
    lower: Array
    upper: Array
    price: Array
    penalty: Array

    def missing(self) -> Array:
        """What each total must gain to come within its bounds."""
        return np.clip(self.totals, self.lower, self.upper) - self.totals


class SwapOffers(NamedTuple):
    """Each list's best swap, with a gain of 0 for none.

    The last two fields have this many `sizes` of entries for each swap, end to end. It adds each
    `amount` to that `total`.
    """

    keys: Array
    gains: Array
    sizes: Array
    total: Array
    amount: Array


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
    taken = offers.keys[_accept(penalised, offers, starts_of(offers.sizes), order)]
    return rankings.map(partial(_take, taken=taken), proposals), len(taken) > 0


def _propose(
    part: PricedPart, rankings: Array, keys: Array, penalised: PenalisedTotals, turn: int
) -> SwapProposal:
    matrix, swapped = part.matrix, rankings.copy()
    slopes = part.class_prices(penalised.price + penalised.penalty * np.sign(penalised.missing()))
    disjoint = bool(np.bincount(matrix.measure).max(initial=0) <= 1)
    v, w = np.append(part.slots.position_weights, 0.0), np.append(part.slots.exposure_weights, 0.0)
    viewers = part.floors.measure[~part.floors.by_list], part.floor_gains[~part.floors.by_list]
    search = SwapSearch(penalised, slopes, matrix, *viewers, v, w, part.slots.stop, turn, disjoint)
    # At the most, a swap changes utility, the floors, and each measure of each of its candidates.
    most = len(keys) + part.floors.measure.size + np.diff(matrix.first)[part.lists.classes].sum()
    total, amount = np.empty(most, np.int32), np.empty(most)
    offers = SwapOffers(keys, np.empty(len(keys)), np.empty_like(keys), total, amount)
    used = np.arange(_make_best_swaps(part.lists, part.rules, search, swapped, offers))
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


class SwapSearch(NamedTuple):
    """What the lists know of one round."""

    penalised: PenalisedTotals
    slopes: ClassPrices  # of the penalised totals, where they stand
    matrix: GainMatrix
    viewer_totals: Array  # for each floor on groups of viewers, each list's total
    viewer_gains: Array  # what a unit of the list's loss adds to that total
    v: Array  # the position and exposure weights end in a 0, for slot -1, which is off the list
    w: Array
    stop: float  # as in `Slots`
    turn: int
    disjoint: bool  # whether no two item classes add to the same total


class SwapList(NamedTuple):
    """One list's ranking, and arrays for the changes that a swap in it makes to the totals."""

    ranking: Array
    slot: Array  # each item's, or -1
    bound: Array  # the most that each item could gain in the slot at hand
    codes: Array  # of the rules
    total: Array
    amount: Array


@kernel
def _make_best_swaps(
    lists: PartLists,
    rules: RuleTables,
    search: SwapSearch,
    rankings: Array,
    offers: SwapOffers,
) -> int:
    """Make each list's best feasible swap, if any pays. Returns the `offers`' total size."""
    n = longest_list(lists.starts)
    ranker = new_ranker(search.v, search.w, 0.0, n, rules)  # it only checks the rules
    priced, slots, bounds = np.empty((2, n)), np.empty(n, np.int64), np.empty(n)
    used = 0
    for at, k in enumerate(lists.filled):
        codes = rules.codes[lists.starts[at] : lists.starts[at + 1]]
        own = SwapList(
            rankings[at, :k], slots, bounds, codes, offers.total[used:], offers.amount[used:]
        )
        offers.gains[at], offers.sizes[at] = _make_best_swap(lists, at, priced, own, ranker, search)
        used += offers.sizes[at]
    return used


@step
def _make_best_swap(
    lists: PartLists, at: int, priced: Array, own: SwapList, ranker: Ranker, search: SwapSearch
) -> tuple[float, int]:
    """Returns the swap's gain and how many totals it changes, or zeros."""
    one = price_list(lists, search.slopes, at, priced)
    slots = own.slot[: len(one.scores)]
    slots[:] = -1
    spare, reached = one.allowed, 1.0  # the utility that the list's floor still lets it give up
    for slot, item in enumerate(own.ranking):
        slots[item] = slot
        earned = (one.scores[item] - one.origin) * reached * search.v[slot]
        spare += (earned - one.greedy[slot]) / one.unit
        reached *= 1 - search.stop * one.scores[item]
    best_slot, best_item, most = -1, -1, LEAST_GAIN
    stride = one.k // (SLOTS + 1) + 1
    for slot in range(search.turn % stride, one.k, stride):
        _bound_gains(one, own, search, slot)
        for item, bound in enumerate(own.bound[: len(slots)]):
            if bound > (-np.inf if search.stop else most):
                size = _try(one, own, search, slot, item)
                gain = _gain(search.penalised, own.total[:size], own.amount)
                if gain > most and own.amount[0] >= -spare * one.traffic:
                    held = _swap(own.ranking, slot, item, slots[item])
                    if obeys_rules(ranker, at, own.codes, own.ranking):
                        best_slot, best_item, most = slot, item, gain
                    _swap(own.ranking, slot, held, slots[item])
    if best_slot < 0:
        return 0.0, 0
    size = _try(one, own, search, best_slot, best_item)
    _swap(own.ranking, best_slot, best_item, slots[best_item])
    return most, size


@step
def _bound_gains(one: PricedList, own: SwapList, search: SwapSearch, slot: int) -> None:
    """Bound each item's gain in `slot`, so that few swaps need be tried.

    The penalised totals are concave, so no swap gains more than their slopes say. That is no bound
    under a cascade, where the later slots change too.
    """
    held, v, w, hidden = own.ranking[slot], search.v[slot], search.w[slot], 0.0
    worth, bonus, held_class = one.worth[held], one.target[held], one.classes[held]
    # A group just above its floor has no slope, yet emptying the slot may cost it dearly. Where
    # only an item of the same class could make that up, the others bear this hidden cost.
    if search.disjoint:
        size = _add_change(one, own, search.matrix, held, 0.0, -w, 0)
        hidden = -one.traffic * bonus * w - _gain(search.penalised, own.total[:size], own.amount)
    for item in range(len(one.scores)):
        bound = (one.worth[item] - worth) * v + (one.target[item] - bonus) * w
        own.bound[item] = one.traffic * bound - hidden * (one.classes[item] != held_class)
    for source, item in enumerate(own.ranking):
        bound = (one.worth[item] - worth) * (v - search.v[source])
        bound += (one.target[item] - bonus) * (w - search.w[source])
        # Each pair of slots is tried once.
        own.bound[item] = one.traffic * bound if source > slot else -np.inf


@step
def _swap(ranking: Array, slot: int, item: int, source: int) -> int:
    """Put `item` in `slot`, and return the item that was there."""
    held, ranking[slot] = ranking[slot], item
    if source >= 0:
        ranking[source] = held
    return held


@step
def _try(one: PricedList, own: SwapList, search: SwapSearch, slot: int, item: int) -> int:
    """Write the changes of putting `item` in `slot`, and count them."""
    size = _move_exposure(one, own, search, slot, item)
    for row in range(len(search.viewer_totals)):
        own.total[size] = search.viewer_totals[row, one.at]
        own.amount[size] = -own.amount[0] * search.viewer_gains[row, one.at]
        size += 1
    return size


@step
def _move_exposure(one: PricedList, own: SwapList, search: SwapSearch, slot: int, item: int) -> int:
    """As `_try`, for utility and the groups of the items."""
    v, w, matrix = search.v, search.w, search.matrix
    held, source = own.ranking[slot], own.slot[item]
    if not search.stop:
        dv, dw = v[slot] - v[source], w[slot] - w[source]
        size = _add_change(one, own, matrix, item, dv, dw, 0)
        return _add_change(one, own, matrix, held, -dv, -dw, size)
    before, after, size = 1.0, 1.0, 0  # under a cascade, later slots are reached more or less often
    for j, old in enumerate(own.ranking):
        new = item if j == slot else held if j == source else old
        if j >= slot:  # a cascade's two weights are the same
            size = _add_change(one, own, matrix, old, -before * v[j], -before * v[j], size)
            size = _add_change(one, own, matrix, new, after * v[j], after * v[j], size)
        before *= 1 - search.stop * one.scores[old]
        after *= 1 - search.stop * one.scores[new]
    return size


@step
def _add_change(
    one: PricedList, own: SwapList, matrix: GainMatrix, item: int, dv: float, dw: float, size: int
) -> int:
    """Add an item's change in attention and in exposure to `size` changes, and count again."""
    total, amount, score, item_class = own.total, own.amount, one.scores[item], one.classes[item]
    if not size:
        total[0], amount[0], size = 0, 0.0, 1
    amount[0] += one.traffic * dv * (score - one.origin) / one.unit
    for entry in range(matrix.first[item_class], matrix.first[item_class + 1]):
        index, changed = 1, 1 + matrix.measure[entry]
        while index < size and total[index] != changed:
            index += 1
        if index == size:
            total[index], amount[index] = changed, 0.0
            size += 1
        amount[index] += one.traffic * dw * gain_of(matrix, entry, score)
    return size


@step
def _gain(penalised: PenalisedTotals, total: Array, amount: Array) -> float:
    """What it is worth to change these totals by these amounts."""
    gain = 0.0
    for index, at in enumerate(total):
        now, change = penalised.totals[at], amount[index]
        under, over = penalised.lower[at] - now, now - penalised.upper[at]
        mended = max(under, over, 0.0) - max(under - change, over + change, 0.0)
        gain += penalised.price[at] * change + penalised.penalty[at] * mended
    return gain


@kernel
def _accept(penalised: PenalisedTotals, offers: SwapOffers, first: Array, order: Array) -> Array:
    """Take the swaps in `order` that keep half their gains after those before, and say which."""
    taken = np.zeros(len(order), np.bool_)
    for swap in order:
        span = slice(first[swap], first[swap + 1])
        total, amount = offers.total[span], offers.amount[span]
        if _gain(penalised, total, amount) > offers.gains[swap] / 2:
            taken[swap] = True
            for index, at in enumerate(total):
                penalised.totals[at] += amount[index]
    return taken
