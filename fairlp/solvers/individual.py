"""Individual fairness within a budget: for each list, a sort and a few isotonic regressions.

The policy nearest to the target ``u·Σv/Σu``, under a floor on utility, has as its exposure the
projection of ``c·u`` onto the permutahedron of the weights v, for some slope c from ``Σv/Σu`` up.

1. With u and v both falling, that projection is ``c·u − iso(c·u − v)``, where iso is the falling
   isotonic regression. It joins neighbours into pools, in which ``e = mean v + c·(u − mean u)``.
2. `_search` finds the least c whose loss is within the budget, by Newton's method.
3. A `Schedule` turns the exposure into rankings.
"""

import numpy as np

from fairlp._jit import Array, kernel, segment, segment_range, square, step
from fairlp.errors import SolverError
from fairlp.inputs import Lists, Slots
from fairlp.policy import Schedule, order_slots, schedule
from fairlp.ranking import longest_list, top_k
from fairlp.solvers.pdhg.permutahedron import IsotonicPools, pool_adjacent_violators

# A budget below this part of the utility is lost in rounding.
LEAST_LOSS = 1e-12
# Such a budget gets this slope, at which only tied items pool. A power of 2 rounds no score.
STEEP = 2.0**900


def solve_individual(lists: Lists, max_loss: float) -> tuple[Schedule, Array, Array, Array]:
    """The policy nearest to each list's target that gives up at most `max_loss` of its utility.

    Beside it are each list's utility, its greedy utility and its gap.
    """
    first, items, exposure, greedy, bound = _project(
        lists.scores, lists.starts, lists.slots, max_loss
    )
    policy = schedule(lists, first, items, exposure)
    utility = lists.sums(lists.scores * policy.exposure(lists.slots.position_weights))
    if not (kept := utility >= greedy * (1 - max_loss - 1e-9)).all():
        error = SolverError("the policy for IndividualFairness missed its floor on utility")
        raise error.about(int(kept.argmin()))
    return policy, utility, greedy, np.maximum(bound - utility, 0.0)


@kernel
def _project(
    scores: Array, starts: Array, slots: Slots, max_loss: float
) -> tuple[Array, Array, Array, Array, Array]:
    """The arguments of `schedule`; each list's greedy utility; and its `_utility_bound`."""
    first, items = np.zeros(len(starts), np.int64), np.empty(len(scores), np.int32)
    exposure, (greedy, bound) = np.empty(len(scores)), np.empty((2, len(starts) - 1))
    room = longest_list(starts) + 1
    # Numba forgets that rows are contiguous if they are unpacked, and would compile `top_k` again.
    integers, reals = np.empty((3, room), np.int64), np.zeros((4, room))
    order, slot_order, edges = integers[0], integers[1], integers[2]
    u, v, y, excess = reals[0], reals[1], reals[2], reals[3]
    pools = IsotonicPools(slot_order, edges, v, y, excess, u)
    for at in range(len(greedy)):
        own = scores[segment(starts, at)]
        n, k = len(own), min(len(own), len(slots.order))
        top_k(own, order[:n], y, edges)  # The pools are free to serve as its workspace.
        v[k:n] = 0.0
        order_slots(slots, k, slot_order, v)
        unit, merit, attention, best = own[order[0]], 0.0, 0.0, 0.0
        for j in range(n):
            u[j] = own[order[j]] / unit if unit else 1.0
            merit += u[j]
            attention += v[j]
            best += u[j] * v[j]
        least, e = attention / merit, exposure[first[at] :]
        start = STEEP if max_loss < LEAST_LOSS else least
        slope, shown = _search(u[:n], k, pools, start, max_loss * best, e)
        items[first[at] : first[at] + shown] = order[:shown]
        first[at + 1] = first[at] + shown
        greedy[at] = unit * best
        bound[at] = unit * min(_utility_bound(u[:n], v, e[:shown], slope, least), best)
    return first, items, exposure, greedy, bound


@step
def _search(
    u: Array, k: int, pools: IsotonicPools, slope: float, budget: float, exposure: Array
) -> tuple[float, int]:
    """The least c from `slope` up whose loss is within `budget`, and how many items it may show.

    It writes their `exposure`. The loss is convex and piecewise linear in c, so Newton's method
    never overshoots. Pools only split as c rises, so an item without exposure never gains any.
    """
    y, shown = pools.y, len(u)
    while True:
        for j in range(shown):
            y[j] = slope * u[j]
        # While the pools stay as they are, the loss beyond the budget is ``excess − c·scatter``.
        scatter, excess = 0.0, -budget
        for pool in range(pool_adjacent_violators(pools, shown, k)):
            top, shown = pools.first[pool], pools.first[pool + 1]
            mean, level = 0.0, pools.excess[pool] / (shown - top)
            for j in segment_range(pools.first, pool):  # Counting from the top keeps digits.
                mean += u[j] - u[top]
            mean /= shown - top
            for j in segment_range(pools.first, pool):
                centred = u[j] - u[top] - mean
                scatter += square(centred)
                excess += centred * pools.w[j]
                exposure[j] = y[j] - y[top] - level
        if not excess > slope * scatter * (1 + 1e-14) or scatter == 0:
            return slope, shown
        slope = excess / scatter


@step
def _utility_bound(u: Array, v: Array, exposure: Array, slope: float, least: float) -> float:
    """The most utility of any policy that is as near to the target as `exposure`.

    No ranking beats a true projection in the direction ``c·u − e`` that it was projected from. If
    one does by some excess, a policy as near may have ``excess/(c − least)`` more utility.
    """
    utility = excess = 0.0
    peak = -np.inf  # This is at least the entry of that direction which a sort would put here.
    for j in range(len(u) - 1, -1, -1):
        e = exposure[j] if j < len(exposure) else 0.0
        normal = u[j] - e / slope  # It is divided by c, which may be huge.
        peak = max(peak, normal)
        utility += u[j] * e
        excess += peak * v[j] - normal * e
    return utility + (abs(excess) / (1 - least / slope) if slope > least else 0.0)
