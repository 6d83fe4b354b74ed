"""One fixed ranking for each list, such that the lists as delivered meet the goals.

Each list starts from a draw of its policy. In every round it offers its best swap, under a penalty
on each total that is out of bounds, and the offers that still pay when taken in order are made. A
penalty starts at its group's price, and rises for as long as the group is out of bounds.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp._kernels.kinds import RATIO
from fairlp._kernels.prices.swaps import Changes, Swaps, Terms
from fairlp.model.members import starts_of
from fairlp.model.problem import Problem, linear
from fairlp.results.mixture import Mixture
from fairlp.results.shortfall import describe
from fairlp.solvers.pooled import check
from fairlp.solvers.pooled.census import take_census
from fairlp.solvers.pooled.parts import Parts
from fairlp.solvers.pooled.prices.exchange import Exchange
from fairlp.solvers.pooled.prices.shard import Shard
from fairlp.solvers.pooled.solve import Pooled
from fairlp.solvers.pooled.task import Task
from fairlp.solvers.pooled.totals import exact_sum

FIRST_PENALTY, RISE, MOST_PENALTY = 0.01, 1.25, 1e4  # beyond the price, in typical score spreads
PULL = 0.1  # the fixed penalty that keeps an objective's totals near the policy's
PATIENCE = 60  # rounds without less shortfall; enough for a penalty to rise all the way
ROUNDS = 2000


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
    swapped: np.ndarray
    offers: Offers | None


def round_pooled(parts: Parts, pooled: Pooled, keys: Parts) -> tuple[Parts, str | None]:
    """Mixtures of one lawful ranking each, and words for the first goal that they miss, if any.

    `keys` are distinct int64s, one a list, which decide the first draw and break ties.
    """
    stated = parts.keep(pooled.stated)
    problems = stated.keep(linear)
    exchange = Exchange(Task(problems, take_census(problems), 0.0, None, lambda: None))
    drafts = pooled.policies.keep(_draw, keys)
    terms, ranks = _terms(exchange, problems, pooled, drafts)
    drafts = _search(exchange, terms, ranks, drafts, keys)
    policies = stated.keep(_fix, drafts)
    measures = check.measure_policies(stated, policies, pooled.census)
    return policies, _shortfall(exchange, terms, ranks, pooled, measures)


def _draw(policy: Mixture, keys: np.ndarray) -> Draft:
    rankings = policy.draw(1, 0, keys).astype(np.int32)
    return Draft(rankings, rankings, None)


def _fix(problem: Problem, draft: Draft) -> Mixture:
    lists = problem.lists
    blocks = np.zeros(len(lists.scores), np.int32)
    return Mixture(
        lists.starts, np.arange(lists.size + 1), np.ones(lists.size), draft.rankings, blocks
    )


def _terms(
    exchange: Exchange, problems: Parts, pooled: Pooled, drafts: Parts
) -> tuple[Terms, np.ndarray]:
    """The terms at the first draw, and each total's goal; -1 where a bound is only a pull."""
    census, units, drawn = exchange.census, exchange.units, problems.keep(_fix, drafts)
    utilities = problems.keep(check.utilities, drawn, exchange.greedy)
    floor = -np.inf if pooled.budget is None else -pooled.budget
    rows = [np.array([[exact_sum(utilities, _gained)], [floor], [np.inf], [len(census.goals)]])]
    found = (check.measure_policies(problems, each, census) for each in (drawn, pooled.policies))
    for at, (goal, now, aimed) in enumerate(zip(census.goals, *found, strict=True)):
        merits, lower, upper, rank = census.merits[at], goal.lower, goal.upper, at
        if goal.is_objective:
            merits, lower, upper, rank = (merits > 0) * 1.0, aimed, aimed, -1
        elif goal.kind == RATIO and merits.any():
            with np.errstate(divide="ignore", invalid="ignore"):
                lower, upper = _band(aimed, goal.ratio, exchange.top * census.peaks[at] / merits)
        sides = [
            np.where(merits > 0, side, free) * np.where(merits > 0, merits, 1.0)
            for side, free in ((now, 0.0), (lower, -np.inf), (upper, np.inf))
        ]
        rows.append(np.array([*sides, np.full(len(merits), rank)]))
    *sides, ranks = np.concatenate(rows, axis=1)
    totals, lower, upper = np.array(sides) / units
    # A bound that whole slots meet exactly must not be missed for the rounding in their sum.
    lower, upper = lower - 1e-10 * abs(lower), upper + 1e-10 * abs(upper)
    prices = np.append(1.0, -pooled.prices * units[1:] / units[0])
    price = np.where(ranks < 0, prices, np.arange(len(ranks)) == 0)
    penalty = np.where(ranks < 0, PULL, abs(prices - price) + FIRST_PENALTY)
    return Terms(totals, lower, upper, price, penalty), ranks.astype(np.int64)


def _gained(utilities: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return utilities[0] - utilities[1]


def _band(aimed: np.ndarray, ratio: float, showing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds around the policy's measures that keep `ratio`, but are at least a `showing` apart."""
    low, high = np.nanmin(aimed), np.nanmax(aimed)
    if not ratio:
        return np.zeros(len(aimed)), np.full(len(aimed), np.inf)
    top = max(high, (high + min(low / ratio, 2 * high)) / 2)
    extra = np.maximum(showing - (1 - ratio) * top, 0.0) / 2
    return ratio * top * (1 + 1e-9) - extra, top * (1 - 1e-9) + extra


def _outside(terms: Terms) -> np.ndarray:
    return np.maximum(np.maximum(terms.lower - terms.totals, terms.totals - terms.upper), 0.0)


def _search(
    exchange: Exchange, terms: Terms, ranks: np.ndarray, drafts: Parts, keys: Parts
) -> Parts:
    """The drafts with the least shortfall, goal by goal. Leaves their totals in `terms`."""
    steps, firm = np.append(1.0, exchange.steps), ranks >= 0
    extra, best, stale = np.full(len(steps), FIRST_PENALTY), None, 0
    ceiling = MOST_PENALTY * terms.penalty.max()
    for _ in range(ROUNDS):
        scaled = Terms(*(side / steps for side in terms[:3]), *(rate * steps for rate in terms[3:]))
        drafts = exchange.shards.keep(partial(_offer, terms=scaled), drafts, keys)
        offers = Offers(
            *map(np.concatenate, zip(*drafts.collect(attrgetter("offers")), strict=True))
        )
        changes = Changes(starts_of(offers.sizes), offers.entries, offers.amounts)
        order = np.lexsort((offers.keys, -offers.gains))
        taken = _kernels.prices.accept_swaps(scaled, changes, offers.gains, order)
        drafts = drafts.keep(partial(_take, taken=offers.keys[taken]), keys)
        terms.totals[:] = scaled.totals * steps
        outside = _outside(terms) * firm
        missed = np.bincount(ranks[firm], outside[firm]).round(9).tolist()
        stale = 0 if best is None or missed < best[0] else stale + 1
        if best is None or missed <= best[0]:
            best = missed, drafts, terms.totals.copy()
        if stale > PATIENCE or not (outside.any() or taken.any()):
            break
        rise = np.where(outside > 0, np.minimum(extra * (RISE - 1), ceiling - extra), 0.0)
        extra += rise
        terms.penalty[:] += rise
    terms.totals[:] = best[2]
    return best[1]


def _offer(shard: Shard, draft: Draft, keys: np.ndarray, terms: Terms) -> Draft:
    market, lists = shard.market, shard.lists
    pushed = (terms.totals < terms.lower) * 1.0 - (terms.totals > terms.upper)
    slopes = terms.price + terms.penalty * pushed
    most = 1 + (lists.slots.k + 1) * int(np.diff(market.first).max())
    room = Changes(np.zeros(1, np.int64), np.empty(most, np.int32), np.empty(most))
    swaps = Swaps(np.zeros(lists.size), *np.zeros((3, lists.size), np.int64))
    prices, ranked = (
        shard.prices(slopes[0] / market.unit, slopes[1:]),
        (market, lists.slots, shard.rules),
    )
    _kernels.prices.best_swaps(*ranked, draft.rankings, terms, prices, room, swaps)
    offered, swapped = swaps.gain > 0, draft.rankings.copy()
    first = starts_of(swaps.size[offered])
    changes = Changes(first, np.empty(first[-1], np.int32), np.empty(first[-1]))
    _kernels.prices.swap_changes(*ranked, swapped, swaps, changes)
    offers = Offers(keys[offered], swaps.gain[offered], swaps.size[offered], *changes[1:])
    return Draft(draft.rankings, swapped, offers)


def _take(draft: Draft, keys: np.ndarray, taken: np.ndarray) -> Draft:
    rankings = np.where(np.isin(keys, taken)[:, None], draft.swapped, draft.rankings)
    return Draft(rankings, rankings, None)


def _shortfall(
    exchange: Exchange, terms: Terms, ranks: np.ndarray, pooled: Pooled, measures: list[np.ndarray]
) -> str | None:
    """Words for the first goal with a total out of bounds, or else for the budget."""
    aims = len(exchange.census.goals) - 1 if pooled.budget is not None else -1
    missed = ranks[(_outside(terms) > 0) & (ranks >= 0) & (ranks != aims)]
    if not len(missed):
        return None
    if missed.min() == len(exchange.census.goals):
        return "In whole lists, no rankings were found that keep within max_loss."
    failed = exchange.census.goals[missed.min()]
    at = next(
        at
        for at, goal in enumerate(pooled.goals)
        if (goal.constraint, goal.cap) == (failed.constraint, failed.cap)
    )
    return f"In whole lists, {describe(pooled.goals[at], measures[at])}"
