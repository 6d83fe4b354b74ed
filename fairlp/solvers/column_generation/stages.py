"""The linear programs that a solve is made of: least loss, least shortfall and highest ratio."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp.errors import SolverError
from fairlp.model import BOUNDS, RATIO
from fairlp.solvers.column_generation.limits import Limit
from fairlp.solvers.column_generation.master import DUST, Master
from fairlp.solvers.column_generation.pool import HUGE, Pool
from fairlp.solvers.column_generation.search import MAX_TURNS, Search, minimise
from fairlp.solvers.pooled_task import BADLY_SCALED, NEGLIGIBLE, allowed_gap

NEAR = 1e-8  # how closely the nearest ratio or bound is found
EASE = 1e-9  # room left around a limit that can only just be met
ROUNDS = 50  # the most times that loss is given a new unit, or that a ratio is raised


class Best(NamedTuple):
    """A policy of least loss, and its proof. Unlike a `Mix`, it outlives a change of unit."""

    weights: np.ndarray
    loss: float
    bound: float
    costs: np.ndarray


class Start(NamedTuple):
    """Prices that are thought to be near the best, and how near."""

    costs: np.ndarray
    radius: np.ndarray


def least_loss(
    pool: Pool,
    limits: Sequence[Limit],
    tolerance: float,
    start: Start,
    known: np.ndarray | None = None,
) -> Best | None:
    """The policy of most utility. Unless one is `known`, None if none turns up at fair prices.

    Floats resolve prices and losses only so far below their unit. Where an outlier has put that
    far from the loss, the search begins again in the unit of the best loss so far.
    """

    def target(loss: float) -> float:
        greedy = pool.greedy_utility / pool.units[0]
        return allowed_gap(tolerance, greedy, min(1.0, 1e3 * loss), loss)

    if known is not None and pool.measures(known)[0] > 1e3:
        pool.rescale(pool.loss(known))
    for _ in range(ROUNDS):
        steepest = np.maximum(100 * pool.natural, NEAR) if known is None else 1e12
        search = Search(pool.price(start.costs), start.radius, target, steepest, least=1e-7)
        mix = minimise(_master(pool, limits, known), search, known)
        if mix is None:
            return None
        known, unit = mix.weights, pool.units[0]
        best = Best(
            known, pool.loss(known), min(mix.bound, mix.value) * unit, pool.costs(mix.price)
        )
        if best.loss <= 0 or mix.value - mix.bound <= target(mix.value) or 0.1 < mix.value < 10:
            break
        pool.rescale(best.loss)
        start = Start(best.costs, pool.natural / 4)
    return best


def relax(pool: Pool, limits: Sequence[Limit]) -> tuple[list[Limit], np.ndarray]:
    """Loosen each limit in turn, as little as those before it allow; and a policy within them."""
    held: list[Limit] = []
    weights, proven = np.ones(pool.buckets), False  # the greedy rankings
    for limit in limits:
        measures = pool.measures(weights)
        # Beside a huge measure, a ratio can only be approached in steps.
        if limit.shortfall(measures) and (
            limit.kind != RATIO or measures[limit.measures].max() < HUGE
        ):
            weights, bound = _least_shortfall(pool, held, limit, weights)
            proven |= bound > 0
        if limit.kind == RATIO and limit.shortfall(pool.measures(weights)) > NEAR:
            weights, highest = highest_ratio(pool, held, limit, weights)
            proven |= highest
        if limit.shortfall(pool.measures(weights)) > NEGLIGIBLE and not proven:
            raise SolverError(BADLY_SCALED)  # only a bound may call the goals infeasible
        held.append(loosen(limit, pool.measures(weights)))
    return held, weights


def loosen(limit: Limit, measures: np.ndarray) -> Limit:
    """`limit`, loose enough to admit `measures`."""
    missed = limit.shortfall(measures)
    if limit.kind != RATIO:
        return limit._replace(allowance=missed + EASE * (missed > EASE))
    if missed <= EASE * limit.ratio:
        return limit._replace(ratio=limit.ratio - missed)
    dust = measures[limit.measures].min() < DUST  # so little may come of earlier limits' ease
    return limit._replace(ratio=0.0 if dust else limit.reached(measures) * (1 - EASE))


def _least_shortfall(
    pool: Pool, held: list[Limit], limit: Limit, known: np.ndarray
) -> tuple[np.ndarray, float]:
    """A policy no further from `limit` than the `known` one, and a bound on any's shortfall."""
    master = _master(pool, [*held, limit], known, 0.0)
    mix = minimise(master, Search(0 * pool.unpriced, 1 / master.sizes, lambda _: NEAR))
    if mix is None:
        return known, 0.0
    return min(known, mix.weights, key=lambda x: limit.shortfall(pool.measures(x))), mix.bound


def highest_ratio(
    pool: Pool,
    held: Sequence[Limit],
    limit: Limit,
    weights: np.ndarray,
    start: np.ndarray | None = None,
    near: float = NEAR,
    enough: int = MAX_TURNS,
) -> tuple[np.ndarray, bool]:
    """From `weights`, raise `limit`'s ratio up to its own, as far as the `held` limits allow.

    This is Dinkelbach's method: at the ratio ρ so far, maximise ``min m − ρ·max m``. `start` has
    prices for the `held` limits, beside which those of `limit` would sum to 1 each way.
    Also returns whether a bound shows that the ratio can go no higher.
    """
    bound = -np.inf
    price = 0 * pool.unpriced if start is None else start.copy()
    for _ in range(ROUNDS):
        measures = pool.measures(weights)
        ratio, own = limit.reached(measures), measures[limit.measures]
        if ratio >= limit.ratio - near:
            break
        master = _master(pool, [*held, limit._replace(ratio=ratio)], weights, -1e3)
        if not price[limit.measures].any():
            price[limit.measures[[own.argmin(), own.argmax()]]] = -1.0, ratio
        radius = 1 / master.sizes + abs(price) / 2
        # While the ratio still rises fast, a rough step does as well as an exact one.
        search = Search(price, radius, lambda z: max(near, -z / 20), enough=enough)
        mix = minimise(master, search)
        if mix is None:
            break
        bound = mix.bound
        # A huge measure may fall further in a step than the master can resolve, and so to 0.
        found = mix.weights, pool.blend(mix.weights, weights, DUST)
        ratios = [limit.reached(pool.measures(each)) for each in found]
        if max(ratios) <= ratio * (1 + near / 10):
            break
        weights, price = found[np.argmax(ratios)], mix.price.copy()
        if bound > -near:
            break
    return weights, bound > -1e-3


def budget_limit(pool: Pool, loss: float) -> Limit:
    """The limit on utility given up."""
    lower, upper = np.array([[-np.inf], [loss / pool.units[0]]])
    return Limit(np.zeros(1, np.int64), BOUNDS, 1.0, lower, upper)


def _master(
    pool: Pool, limits: Sequence[Limit], known: np.ndarray | None, floor: float | None = None
) -> Master:
    """A master sized for policies like the `known` one, whose measures may lie far apart."""
    last = len(limits) - (floor is not None)
    limits = [x for at, x in enumerate(limits) if x.kind != RATIO or x.ratio or at == last]
    sizes = np.ones(len(pool.units))
    measures = sizes if known is None else pool.measures(known)
    for span in (limit.measures for limit in limits if limit.kind == RATIO):
        if (own := measures[span]).any():
            least = own.min() if own.min() > DUST else min(own.max(), 1.0)
            # A group of tiny merit may leap from the bottom to the top, so it is sized for that.
            sizes[span] = np.maximum(own, np.clip(DUST / pool.natural[span], least, own.max()))
    return Master(pool, limits, sizes, floor)
