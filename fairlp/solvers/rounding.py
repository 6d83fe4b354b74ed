"""One fixed ranking for each list, such that the lists as delivered meet the goals.

Each list starts from a draw of its policy. In every round it offers its best swap, under a penalty
on each total that is out of bounds, and the offers that still pay when taken in order are made. A
penalty starts at its group's price, and rises for as long as the group is out of bounds.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp.inputs import starts_of
from fairlp.model import RATIO, Goal, evaluate
from fairlp.policy import Mixture, describe
from fairlp.problem import Parts, Problem, exact_sum, gather_statistics, linear
from fairlp.solvers import pooled_check as check
from fairlp.solvers.pdhg.exchange import Exchange
from fairlp.solvers.pdhg.shard import Shard
from fairlp.solvers.pooled import PooledSolution
from fairlp.solvers.swaps import (
    Changes,
    Search,
    Swaps,
    Terms,
    accept_swaps,
    best_swaps,
    swap_changes,
)

# Penalties are in typical spreads of the scores, for a unit of exposure.
FIRST_PENALTY, RISE, MOST_PENALTY = 0.02, 0.35, 1e4  # beyond a group's price
PULL = 0.1  # the fixed penalty that keeps an objective's totals near the policy's
PATIENCE, ROUNDS = 60, 2000  # without less shortfall, which lets a penalty rise all the way; in all
FEW = 1000  # so few slots in all make rounds cheap, and penalties take turns to rise
HAIR = 0.01  # of a top slot
WHOLE_RATIO = 0.99  # whole slots can seldom make groups equal, so no more is demanded of them
SOFT = -1  # the priority of a bound that only pulls
NONE_FOUND = "A local search, which can miss some, found no whole lists that meet"


class Offers(NamedTuple):
    """The swaps that some lists offer."""

    keys: np.ndarray
    gains: np.ndarray
    sizes: np.ndarray
    entries: np.ndarray
    amounts: np.ndarray


class Draft(NamedTuple):
    """A part's rankings, and what they would be if every offer were taken."""

    rankings: np.ndarray
    swapped: np.ndarray = np.empty(0, np.int64)
    offers: Offers | None = None


def round_pooled(parts: Parts, pooled: PooledSolution, keys: Parts) -> tuple[Parts, str | None]:
    """Mixtures of one lawful ranking each, and words for the first goal that they miss, if any.

    `keys` are distinct int64s, one a list, which decide the first draw and break ties.
    """
    stated = parts.keep(pooled.stated)
    problems = stated.keep(linear)
    exchange = Exchange(problems, gather_statistics(problems))
    drafts = pooled.policies.keep(_draw, keys)
    terms, priorities = _terms(exchange, problems, pooled, problems.keep(_fix, drafts))
    policies = stated.keep(_fix, _search(exchange, terms, priorities, drafts, keys))
    return policies, _shortfall(stated, policies, pooled, exchange.greedy)


def _draw(policy: Mixture, keys: np.ndarray) -> Draft:
    return Draft(policy.draw(1, 0, keys))


def _fix(problem: Problem, draft: Draft) -> Mixture:
    lists, rankings = problem.lists, draft.rankings.astype(np.int32)
    blocks = np.zeros(len(lists.scores), np.int32)
    return Mixture(lists.starts, np.arange(lists.size + 1), np.ones(lists.size), rankings, blocks)


def _loss(problems: Parts, policies: Parts, greedy: Parts) -> float:
    return check.loss(problems.keep(check.utilities, policies, greedy))


def _terms(
    exchange: Exchange, problems: Parts, pooled: PooledSolution, drawn: Parts
) -> tuple[Terms, np.ndarray]:
    """The terms at the first draw, and the priority of each total: its goal's place, or SOFT."""
    statistics, units, spent = exchange.statistics, exchange.units, pooled.budget is not None
    floor = -np.inf if pooled.budget is None else -pooled.budget
    sides = [np.array([[-_loss(problems, drawn, exchange.greedy)], [floor], [np.inf]])]
    found = (
        check.measure_policies(problems, each, statistics) for each in (drawn, pooled.policies)
    )
    for at, (goal, now, aimed) in enumerate(zip(statistics.goals, *found, strict=True)):
        held = statistics.merits[at] > 0
        merits = np.where(held & (not goal.is_objective), statistics.merits[at], 1.0)
        bounds = _bounds(goal, aimed, exchange.top * statistics.peaks[at] / merits)
        measures = np.array(np.broadcast_arrays(now, *bounds))
        sides.append(np.where(held, measures * merits, np.array([[0.0], [-np.inf], [np.inf]])))
    totals, lower, upper = np.hstack(sides) / units
    # A bound that whole slots meet exactly must not be missed for the rounding in their sum.
    lower, upper = lower - 1e-10 * abs(lower), upper + 1e-10 * abs(upper)
    count, sizes = len(statistics.goals), [side.shape[1] for side in sides]
    priorities = np.repeat([count, *range(count - spent), *[SOFT] * spent], sizes)
    priced = np.repeat([True, *(goal.is_objective for goal in statistics.goals)], sizes)
    prices = np.append(1.0, -pooled.prices * units[1:] / units[0])
    penalty = abs(prices) * ~priced + np.where(priorities == SOFT, PULL, FIRST_PENALTY)
    return Terms(totals, lower, upper, prices * priced, penalty), priorities


def _bounds(goal: Goal, aimed: np.ndarray, showing: np.ndarray) -> tuple:
    """Where to hold the measures, given the policy's and what the best slot adds to each."""
    if goal.is_objective:
        return aimed, aimed
    if goal.kind != RATIO:
        return goal.lower, goal.upper
    if not goal.ratio or np.isnan(aimed).all():
        return -np.inf, np.inf
    low, high = np.nanmin(aimed), np.nanmax(aimed)
    top = max(high, (high + min(low / goal.ratio, 2 * high)) / 2)
    room = np.minimum(showing, (1 - WHOLE_RATIO) * top)
    extra = np.maximum(room - (1 - goal.ratio) * top, 0.0) / 2
    return goal.ratio * top - extra, top + extra


def _search(
    exchange: Exchange, terms: Terms, priorities: np.ndarray, drafts: Parts, keys: Parts
) -> Parts:
    """The drafts with the least shortfall, goal by goal."""
    firm, ceiling = priorities != SOFT, MOST_PENALTY * terms.penalty.max()
    extra, best, least, stale = np.full(len(firm), FIRST_PENALTY), drafts, [np.inf], 0
    patience = PATIENCE * (4 if exchange.counts[0] <= FEW else 1)
    for turn in range(ROUNDS):
        drafts, moved = _round(exchange, terms, drafts, keys, turn)
        outside = np.maximum(terms.lower - terms.totals, terms.totals - terms.upper).clip(0) * firm
        missed = np.bincount(priorities[firm], outside[firm]).round(9).tolist()
        stale = 0 if missed < least else stale + 1
        if missed <= least:
            best, least = drafts, missed
        if stale > patience or not (moved or outside.any()):
            break
        # A bound that is missed by a hair is missed all the same, and needs the steeper penalty.
        steep = np.maximum(HAIR * exchange.top / np.where(outside > 0, outside, np.inf), 1.0)
        rise = np.minimum(RISE * np.maximum(extra, FIRST_PENALTY * steep), ceiling * steep - extra)
        rise = rise.clip(0) * (outside > 0)
        extra += rise
        terms.penalty[:] += rise
    return best


def _round(
    exchange: Exchange, terms: Terms, drafts: Parts, keys: Parts, turn: int
) -> tuple[Parts, bool]:
    """Make the offers that pay, and move the totals of `terms`. Also says whether any did."""
    steps = np.append(1.0, exchange.steps)
    scaled = Terms(*(side / steps for side in terms[:3]), *(rate * steps for rate in terms[3:]))
    drafts = exchange.shards.keep(partial(_offer, terms=scaled, turn=turn), drafts, keys)
    offers = Offers(*map(np.concatenate, zip(*drafts.collect(attrgetter("offers")), strict=True)))
    changes = Changes(starts_of(offers.sizes), offers.entries, offers.amounts)
    order = np.lexsort((offers.keys, -offers.gains))
    taken = accept_swaps(scaled, changes, offers.gains, order)
    terms.totals[:] = scaled.totals * steps
    return drafts.keep(partial(_take, taken=offers.keys[taken]), keys), bool(taken.any())


def _offer(shard: Shard, draft: Draft, keys: np.ndarray, terms: Terms, turn: int) -> Draft:
    market, slots, rankings = shard.market, shard.lists.slots, draft.rankings.copy()
    pushed = (terms.totals < terms.lower) * 1.0 - (terms.totals > terms.upper)
    slopes = terms.price + terms.penalty * pushed
    prices = shard.prices(slopes[0] / market.unit, slopes[1:])
    room = _changes(np.array([1 + (slots.k + 1) * np.diff(market.first).max()]))
    swaps = Swaps(np.zeros(len(keys)), *np.zeros((3, len(keys)), np.int64))
    search = Search(terms, prices, turn, bool(np.bincount(market.measure).max(initial=0) <= 1))
    best_swaps(market, slots, shard.rules, rankings, search, room, swaps)
    offered = swaps.gain > 0
    changes = _changes(swaps.size[offered])
    swap_changes(market, slots, rankings, swaps, changes)
    offers = Offers(keys[offered], swaps.gain[offered], swaps.size[offered], *changes[1:])
    return Draft(draft.rankings, rankings, offers)


def _changes(sizes: np.ndarray) -> Changes:
    return Changes(starts_of(sizes), np.empty(sizes.sum(), np.int32), np.empty(sizes.sum()))


def _take(draft: Draft, keys: np.ndarray, taken: np.ndarray) -> Draft:
    return Draft(np.where(np.isin(keys, taken)[:, None], draft.swapped, draft.rankings))


def _shortfall(stated: Parts, policies: Parts, pooled: PooledSolution, greedy: Parts) -> str | None:
    """Words for the first goal that the lists miss, measured afresh, or else for the budget."""
    measures = check.measure_policies(stated, policies, pooled.statistics)
    conditions = pooled.goals if pooled.budget is None else pooled.goals[:-1]
    for goal, values in zip(conditions, measures, strict=False):
        if goal.kind == RATIO:
            missed = bool(evaluate.ratio(values) < min(goal.ratio, WHOLE_RATIO) - 1e-9)
        else:
            missed = bool((evaluate.shortfalls(goal, values) > 1e-9 * abs(values)).any())
        if missed:
            return describe(goal, values, f"{NONE_FOUND} {goal.name}")
    if pooled.budget is None:
        return None
    loss, size = _loss(stated, policies, greedy), pooled.statistics.size
    if loss <= pooled.budget + 1e-9 * abs(exact_sum(greedy)):
        return None
    return (
        f"{NONE_FOUND} max_loss: the nearest found give up {loss / size:.6g} of the mean utility, "
        f"and it allows {pooled.budget / size:.6g}."
    )
