"""Individual fairness within a budget: a sort, and a few isotonic regressions.

The policy nearest to the target ``u·Σv/Σu``, under a floor on utility, has as its exposure the
projection of ``c·u`` onto the permutahedron of the weights v, for some slope c from ``Σv/Σu`` up.

1. With u and v both falling, that projection is ``c·u − iso(c·u − v)``, where iso is the falling
   isotonic regression. It pools neighbours into blocks, in which ``e = mean v + c·(u − mean u)``.
2. `_search` finds the least c whose loss is within the budget, by Newton's method.
3. A `Schedule` turns the exposure into rankings.
"""

import numpy as np

from fairlp._jit import Array
from fairlp.errors import InputError, SolverError, require
from fairlp.inputs import Layout, Lists
from fairlp.model import Constraint, loss_goal
from fairlp.policy import Duals, IndividualSolution, Schedule, padded
from fairlp.problem import Problem

# A budget below this part of the utility is lost in rounding.
LEAST_LOSS = 1e-12


class Individual:
    """One list, sorted once for any number of budgets."""

    def __init__(self, lists: Lists, layout: Layout, constraint: Constraint) -> None:
        if lists.slots.separate or lists.slots.stop:
            raise InputError("IndividualFairness counts exposure by position_weights alone")
        self.lists, self.layout, self.constraint = lists, layout, constraint
        self.order = np.argsort(-lists.scores)

    def fairest(self, max_loss: float) -> IndividualSolution:
        """The policy nearest to the target that gives up at most `max_loss` of the utility."""
        lists, scores = self.lists, self.lists.scores[self.order]
        weights = padded(lists.slots, len(scores))
        u, v = scores / scores[0] if scores[0] else scores + 1, weights / weights[0]
        least = v.sum() / u.sum()
        if max_loss < LEAST_LOSS:  # sort by score, and let tied items share their slots
            ties = np.flatnonzero(np.diff(u, prepend=2, append=-1))
            slope, exposure = np.inf, v - _centred(v, ties)
        else:
            slope, exposure = _search(u, v, least, max_loss * (u @ v))
        policy = Schedule(self.order, exposure * weights[0], lists.slots)

        exposure = policy.exposure(lists.slots.position_weights)[self.order]
        utility, greedy = float(scores @ exposure), float(scores @ weights)
        if not utility >= greedy * (1 - max_loss - 1e-9):
            raise SolverError("the policy for IndividualFairness missed its floor on utility")
        gap = max(greedy - utility, 0.0) if slope > least else 0.0
        if least < slope < np.inf:
            # No ranking beats a true projection in the direction that it was projected from.
            normal = slope * u - exposure / weights[0]
            excess = np.sort(normal)[::-1] @ weights - normal @ exposure
            gap = min(gap, float(abs(excess) * scores[0] / (slope - least)))
        problem = Problem(lists, (loss_goal(self.constraint, lists, -np.inf, max_loss * greedy),))
        return IndividualSolution(problem, self.layout, policy, utility, greedy, gap, Duals(()))


def _search(u: Array, v: Array, slope: float, budget: float) -> tuple[float, Array]:
    """The least c from `slope` up whose loss is within `budget`, and its exposure.

    The loss is convex and piecewise linear in c, so Newton's method never overshoots.
    """
    regress = require("scipy.optimize").isotonic_regression
    while True:
        blocks = regress(slope * u - v, increasing=False).blocks
        centred_u, centred_v = _centred(u, blocks), _centred(v, blocks)
        # While the blocks stay as they are, the loss beyond the budget is ``excess − c·scatter``.
        scatter, excess = centred_u @ centred_u, centred_u @ centred_v - budget
        if not excess > slope * scatter * (1 + 1e-14) or scatter == 0:
            return slope, v - centred_v + slope * centred_u
        slope = excess / scatter


def _centred(values: Array, blocks: Array) -> Array:
    """Each value less its block's mean, counted from the block's first value to keep digits."""
    first, sizes = blocks[:-1], np.diff(blocks)
    values = values - values[first].repeat(sizes)
    return values - (np.add.reduceat(values, first) / sizes).repeat(sizes)
