"""Floors on utility, as both pooled methods see them: measures that whole lists add to.

- A floor on groups of viewers has a total for each group: its lists' loss. The price of that total
  adds to the price of utility in those lists.
- A floor on each list has one total: the *excess*, which is how far the lists are under the floor,
  in parts of their greedy utilities. Its bound is 0. Each list meets the floor by itself, with a
  multiplier μ ≥ 0 that adds to its price of utility, and the price of the excess caps μ.

So the floor on each list is loosened like any other goal, where those before it demand that.
While it holds as stated it is *firm*: the price of the excess is infinite, and there is none.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.problem import MAX_LOSS, Problem, Statistics
from fairlp.solvers.conditions import BoundsCondition, Term

# Both are parts of a list's greedy utility.
ROUNDING = 1e-13  # lets a floor of 1 admit every ranking that ties with the greedy one
TOLERANCE = 1e-10  # an excess this small counts as none


class ListPrices(NamedTuple):
    """An entry for each list, in the unit of the prices that they came from."""

    utility: Array
    cap: Array  # the greatest μ


class PartFloors:
    """The floors on the lists of one part, whose `greedy` utilities are known.

    Attributes
    ----------
    allowed
        The loss that each list may have, or infinity. Of several floors, the strictest counts.
    measure, rate
        A row for each floor, with an entry for each list: the index of the total that it adds to,
        and what a unit of its loss adds. A list that is in no group has a rate of 0.
    by_list
        Whether each floor is on each list, so that only a loss beyond `allowed` adds to it.
    """

    def __init__(self, problem: Problem, greedy: Array, statistics: Statistics) -> None:
        self.traffic, self.allowed = problem.lists.shown(), np.full(len(greedy), np.inf)
        self.size = np.where(greedy, abs(greedy), 1.0)
        floors = [at for at, goal in enumerate(problem.goals) if goal.is_floor]
        self.by_list = np.array([problem.goals[at].is_list_floor for at in floors], bool)
        self.measure = np.empty((len(floors), len(greedy)), np.int64)
        self.rate, self._most = np.empty((2, *self.measure.shape))
        for row, at in enumerate(floors):
            goal, codes = problem.goals[at], problem.goals[at].measures.codes
            self.measure[row] = np.append(statistics.spans()[at], 0)[codes]
            self.rate[row] = 1 / self.size if goal.is_list_floor else self.measure[row] > 0
            peaks = statistics.peaks[at] * statistics.slots.position_weights.sum()
            self._most[row] = MAX_LOSS * np.append(peaks, 0.0)[codes]
            if goal.is_list_floor:
                self.allowed = np.minimum(self.allowed, (goal.upper + ROUNDING) * abs(greedy))
        # A list without traffic would help nobody by giving anything up.
        self._idle = np.flatnonzero(self.traffic == 0)
        self.allowed[self._idle] = ROUNDING * abs(greedy[self._idle])
        self.may_bind = bool(floors or len(self._idle))

    def prices(self, costs: Array) -> ListPrices:
        """From what a unit of each total `costs`, of which the first is the loss of all lists."""
        if not self.may_bind:  # This saves a tenth of a small problem's time.
            return ListPrices(np.full(len(self.size), costs[0]), np.zeros(len(self.size)))
        own = self.rate * costs[self.measure]
        cap = own[self.by_list].sum(axis=0).clip(min=0.0)
        cap[self._idle] = np.inf
        return ListPrices(costs[0] + own[~self.by_list].sum(axis=0), cap)

    def amounts(self, loss: Array) -> Array:
        """What the lists add to the totals in `measure`, if they have this `loss`."""
        excess = np.maximum(loss - self.allowed - TOLERANCE * self.size, 0.0)
        amounts = self.rate * np.where(self.by_list[:, None], excess, loss)
        return np.minimum(amounts, self._most) * self.traffic


def firm_floors(held: Iterable[Term], statistics: Statistics) -> list[int]:
    """The indexes of the totals of excess that these `held` terms keep at 0."""
    goals = zip(statistics.goals, statistics.spans(), strict=True)
    exact = [term.span[0] for term in held if isinstance(term, BoundsCondition) and not term.slack]
    return [span[0] for goal, span in goals if goal.is_list_floor and span[0] in exact]
