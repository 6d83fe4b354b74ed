"""The order of the stages: first the goals, in order; then utility; then ties."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from fairlp.errors import SolverError
from fairlp.model import RATIO
from fairlp.problem import Parts, Statistics, gather_statistics
from fairlp.solvers.column_generation.limits import Limit
from fairlp.solvers.column_generation.pool import Pool
from fairlp.solvers.column_generation.shard import Shard
from fairlp.solvers.column_generation.stages import (
    EASE,
    NEAR,
    Best,
    Start,
    budget_limit,
    highest_ratio,
    least_loss,
    loosen,
    relax,
)
from fairlp.solvers.lexicographic import with_parities
from fairlp.solvers.pooled_task import (
    BADLY_SCALED,
    PooledAnswer,
    PooledTask,
    allowed_gap,
    is_wide,
)

SAMPLED_FROM, ONE_IN = 30_000, 16  # so many lists start from the prices of such a sample
TIES = 1e6  # utility's weight against a ratio, while only ties may be broken
# On ties, a step of Dinkelbach's method finds its policy in a few sweeps, but needs dozens to prove
# it the best. So after this many, it takes the first feasible policy and goes on to the next step.
TIE_TURNS = 6


def solve(task: PooledTask) -> PooledAnswer:
    """The best or closest policy, as a mixture of a few sweeps."""
    goals, breaks_ties = task.statistics.goals, not is_wide(task.statistics)
    shares = [at for at, goal in enumerate(goals) if goal.is_share and breaks_ties]
    if not shares or len(goals) == 1:
        answer = _solve(task, task.parts, task.statistics)
        if not shares or answer.prices.any():
            return answer
    # A share that has no price leaves ties to break, and they go to parity.
    parts = task.parts.keep(partial(with_parities, shares=shares))
    return _solve(task, parts, gather_statistics(parts))


def _solve(task: PooledTask, parts: Parts, statistics: Statistics) -> PooledAnswer:
    """`parts` and `statistics` are the task's, perhaps with more goals that only break ties."""
    pool = Pool(parts, statistics, task.tick)
    best, closest = _stages(task, pool, _warm_start(parts, pool, task.tick, ONE_IN))
    gap = max(best.loss - best.bound, 0.0)
    rounding = 1e-10 * min(pool.units[0], pool.spread)
    allowed = partial(allowed_gap, greedy=pool.greedy_utility, spread=np.inf, loss=best.loss)
    converged = gap <= max(allowed(task.tolerance), rounding)
    # Goals that conflict can leave so little room that a looser proof must do.
    if not converged and gap > allowed(1e-4 * closest):
        raise SolverError(BADLY_SCALED)
    policies = pool.shards.keep(partial(Shard.follow, plan=pool.plan(best.weights)), parts)
    greedy = pool.shards.keep(attrgetter("greedy_utility"))
    prices = best.costs[1 : 1 + sum(map(len, task.statistics.merits))]
    return PooledAnswer(policies, greedy, prices, gap, len(pool.prices), closest, converged)


def _stages(task: PooledTask, pool: Pool, start: Start) -> tuple[Best, bool]:
    """The answer, and whether it is only the closest."""
    limits, closest = _limits(pool), False
    order, aim = list(range(len(limits))), len(task.statistics.goals) - (task.budget is not None)
    best = least_loss(pool, limits, task.tolerance, start)
    if best is None:
        asked, (limits, weights) = limits[:aim], relax(pool, limits)
        closest = any(limit.shortfall(pool.measures(weights)) > NEAR for limit in asked)
        if not task.closest and any(x.shortfall(pool.measures(weights)) > 1e-3 for x in asked):
            return Best(weights, 0.0, 0.0, pool.unpriced), True  # it will only be put into words
        best = _found(least_loss(pool, limits, task.tolerance, start, weights))
    if task.budget is not None:
        order.insert(0, order.pop(aim))
        limits, best = _within_budget(pool, limits, aim, best, task)
        closest |= best.loss > task.budget
    if is_wide(task.statistics):  # ties make the master so degenerate that it could take minutes
        return best, closest
    return _break_ties(pool, limits, order, best), closest


def _limits(pool: Pool) -> list[Limit]:
    """Each goal as a limit on those of its scaled measures that exist."""
    limits = []
    for goal, span in zip(pool.statistics.goals, pool.spans, strict=True):
        lower, upper = goal.lower / pool.units[span], goal.upper / pool.units[span]
        held = pool.merits[span] > 0
        held &= held.sum() > 1 if goal.compares else (lower > -np.inf) | (upper < np.inf)
        limits.append(Limit(span[held], goal.kind, float(goal.ratio), lower[held], upper[held]))
    return limits


def _warm_start(parts: Parts, pool: Pool, tick: Callable[[], object], one_in: int) -> Start:
    """Begin at the prices that suit a sample, and look about as far as its error reaches."""
    cold = Start(pool.unpriced, pool.natural / 4)
    if pool.statistics.size < SAMPLED_FROM:
        return cold
    sample = pool.shards.keep(partial(Shard.sample, one_in=one_in), parts)
    sizes = sample.collect(attrgetter("lists.size"))
    # Equal lists join a sample together, so it may hold none of them, or all.
    if not 0.5 < sum(sizes) * ONE_IN / pool.statistics.size < 2:
        return cold
    sample = sample.only(sizes)
    few = Pool(sample, gather_statistics(sample), tick)
    best = least_loss(few, _limits(few), 1e-5, _warm_start(sample, few, tick, one_in * ONE_IN))
    if best is None:
        return cold
    error = np.sqrt(pool.natural / sum(sizes)) / 12  # a box too small grows quickly
    return Start(best.costs, np.minimum(cold.radius, error))


def _found(best: Best | None) -> Best:
    if best is None:
        raise SolverError(BADLY_SCALED)
    return best


def _within_budget(
    pool: Pool, limits: list[Limit], aim: int, fair: Best, task: PooledTask
) -> tuple[list[Limit], Best]:
    """Lower the ratio of ``limits[aim]``, which `fair` meets, until the budget can pay for it."""
    budget, limit, limits = task.budget or 0.0, limits[aim], list(limits)
    if fair.loss <= budget:
        return limits, fair
    limits[aim] = limit._replace(ratio=0.0)
    cold = Start(pool.unpriced, pool.natural / 4)
    base = _found(least_loss(pool, limits, task.tolerance, cold, fair.weights))
    if base.bound <= budget < base.loss:  # the gap hides whether the budget is enough
        start = Start(base.costs, pool.natural / 1000)
        base = _found(least_loss(pool, limits, 1e-10, start, base.weights))
    if max(base.loss, 0.0) >= budget:
        return limits, base

    # A mixture of the two policies spends the budget, and is seldom far from the answer.
    part = (budget - base.loss) / (fair.loss - base.loss)
    weights = pool.blend(base.weights, fair.weights, part)
    pool.rescale(budget)
    held, near = [budget_limit(pool, budget), *limits], max(task.tolerance / 10, NEAR)
    weights, _ = highest_ratio(pool, held, limit, weights, pool.price(fair.costs), near)
    limits[aim] = loosen(limit, pool.measures(weights))
    return limits, _found(least_loss(pool, limits, task.tolerance, cold, weights))


def _break_ties(pool: Pool, limits: list[Limit], order: list[int], best: Best) -> Best:
    """In `order`, raise each ratio that has no price as far as it goes at no cost in utility."""
    pool.rescale(max(min(pool.units[0], pool.spread), best.loss))
    price, goals = pool.price(best.costs), pool.statistics.goals
    priced = {
        id(goal.constraint)
        for goal, span in zip(goals, pool.spans, strict=True)
        if not goal.cap and (abs(price[span]) > 1e-6 * pool.natural[span]).any()
    }
    limits, weights, budget = list(limits), best.weights, budget_limit(pool, best.loss)
    for at in order:
        limit = limits[at]
        if limit.kind != RATIO or limit.ratio == 1 or id(goals[at].constraint) in priced:
            continue
        start, held = TIES * price, [budget, *limits[:at], *limits[at + 1 :]]
        start[limit.measures] = 0.0
        highest = limit._replace(ratio=1.0)
        weights, _ = highest_ratio(pool, held, highest, weights, start, 1e-7, TIE_TURNS)
        reached = limit.reached(pool.measures(weights))
        limits[at] = limit._replace(ratio=max(limit.ratio, reached - EASE))
    return best._replace(weights=weights, loss=pool.loss(weights))
