"""Individual fairness within a budget: a sort, and a few isotonic regressions.

The frontier is the projection of ``c·u`` onto the permutahedron of the weights, for c from
``Σv/Σu`` up. It pools neighbours into blocks, within which ``e = mean v + c·(u − mean u)``.
"""

import numpy as np

from fairlp.errors import InputError, SolverError, require
from fairlp.inputs import Layout, Lists
from fairlp.model import Constraint, loss_goal
from fairlp.policy import Duals, IndividualSolution, Schedule, padded
from fairlp.problem import Problem

# A budget below this part of the utility is lost in rounding.
LEAST_LOSS = 1e-12


class Individual:
    """One list, sorted once for any number of budgets. Runs of tied items count as one."""

    def __init__(self, lists: Lists, layout: Layout, constraint: Constraint) -> None:
        if lists.slots.separate or lists.slots.stop:
            raise InputError("IndividualFairness counts exposure by position_weights alone")
        self.lists, self.layout, self.constraint = lists, layout, constraint
        self.order = np.argsort(-lists.scores)
        scores = lists.scores[self.order]
        first = np.flatnonzero(np.diff(scores, prepend=np.inf))
        self.ties = np.diff(first, append=len(scores))
        self.weights = padded(lists.slots, len(scores))
        self.greedy = float(scores @ self.weights)
        self.u = scores[first] / scores[0] if scores[0] else np.ones(1)
        self.v = np.add.reduceat(self.weights / self.weights[0], first) / self.ties

    def fairest(self, max_loss: float) -> IndividualSolution:
        """The policy nearest to the target that gives up at most `max_loss` of the utility."""
        least = float((self.ties @ self.v) / (self.ties @ self.u))
        if max_loss < LEAST_LOSS:
            slope, exposure = np.inf, self.v
        else:
            slope, exposure = self._search(least, max_loss * float(self.ties * self.u @ self.v))
        exposure = np.repeat(exposure * self.weights[0], self.ties)
        policy = Schedule(self.order, self.ties, exposure, self.lists.slots)

        scores = self.lists.scores[self.order]
        exposure = policy.exposure(self.lists.slots.position_weights, self.lists)[self.order]
        utility = float(scores @ exposure)
        if not utility >= self.greedy * (1 - max_loss - 1e-9):
            raise SolverError("the policy for IndividualFairness missed its floor on utility")
        gap = max(self.greedy - utility, 0.0) if slope > least else 0.0
        if least < slope < np.inf:
            # No ranking beats a true projection in the direction that it was projected from.
            normal = slope * np.repeat(self.u, self.ties) - exposure / self.weights[0]
            excess = np.sort(normal)[::-1] @ self.weights - normal @ exposure
            gap = min(gap, float(abs(excess) * scores[0] / (slope - least)))
        budget = loss_goal(self.constraint, self.lists, -np.inf, max_loss * self.greedy)
        problem = Problem(self.lists, (budget,))
        return IndividualSolution(
            problem, self.layout, policy, utility, self.greedy, gap, Duals(())
        )

    def _search(self, slope: float, budget: float) -> tuple[float, np.ndarray]:
        """The least c from `slope` up whose loss is within `budget`, and its exposure.

        The loss is convex and piecewise linear in c, so Newton's method never overshoots.
        """
        regress = require("scipy.optimize").isotonic_regression
        while True:
            target = slope * self.u - self.v
            blocks = regress(target, weights=self.ties, increasing=False).blocks
            u, v = self.u - self._means(self.u, blocks), self._means(self.v, blocks)
            spread, owed = self.ties @ (u * u), self.ties @ (u * (self.v - v)) - budget
            if not owed > slope * spread * (1 + 1e-14) or spread == 0:
                return slope, v + slope * u
            slope = owed / spread

    def _means(self, values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Each run's block mean; taken from the block's first value, so that it loses no digits."""
        first, sizes = blocks[:-1], np.diff(blocks)
        base = np.repeat(values[first], sizes)
        totals = np.add.reduceat((values - base) * self.ties, first)
        return base + np.repeat(totals / np.add.reduceat(self.ties, first), sizes)
