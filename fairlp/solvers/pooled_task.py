"""What a pooled method is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fairlp.problem import Parts, Statistics

NEGLIGIBLE = 1e-7  # the most that a policy called optimal may violate a goal by
MANY_MEASURES = 24  # with fewer, column generation is about as quick at any size
SMALL = 20_000  # with fewer candidates, column generation stays as quick up to twice the measures
BREAK_EVEN = 2000  # the two methods take as long with about this many candidates a squared measure
BADLY_SCALED = (
    "the pooled solver found no policy that passes its check, because the problem is too badly "
    "scaled. Round scores or coefficients that are negligible beside the rest to 0."
)


class PooledTask(NamedTuple):
    """Maximise the total utility of `parts` under the goals of the `statistics`, in order."""

    parts: Parts  # of Problem, with the caps on left-out items among the goals
    statistics: Statistics
    tolerance: float  # the gap that will do, as a part of the utility
    budget: float | None  # the total utility to spend on the last goal, which is then the objective
    tick: Callable[[], object]  # to call once a sweep
    closest: bool = True  # if not, a policy that misses a goal need not be the best of its kind
    max_sweeps: int = 20_000  # of one stage of the first-order method
    # To solve one problem at several budgets, pass one list, in which that method keeps its work.
    history: list[Any] | None = None


class PooledAnswer(NamedTuple):
    """The best policy or, where the goals cannot all hold, the closest.

    A candidate's priced score is its score less ``price·weight·gain`` in each of its groups.
    """

    policies: Parts  # of Mixture
    greedy: Parts  # of arrays: the utility of each list's greedy ranking
    prices: np.ndarray  # one a measure, goal after goal
    gap: float  # of the total utility or, for Gini and Nash, of the objective
    sweeps: int
    closest: bool = False
    converged: bool = True  # whether every stage reached the tolerance
    counted: np.ndarray | None = None  # the groups that Nash welfare kept, if it had to find them


def is_wide(statistics: Statistics) -> bool:
    """Whether column generation would spend more time in its master than in its sweeps."""
    measures = sum(len(goal.measures.labels) for goal in statistics.goals)
    if statistics.candidates < SMALL:  # a share counts twice, as its ties need a goal of parity
        shares = sum(len(goal.measures.labels) for goal in statistics.goals if goal.is_promise)
        return measures + shares >= 2 * MANY_MEASURES
    return measures >= MANY_MEASURES and statistics.candidates <= BREAK_EVEN * measures**2


def allowed_gap(tolerance: float, greedy: float, spread: float, loss: float) -> float:
    """The gap that will do for a policy that gives up `loss` of the `greedy` utility.

    It is a part of the utility; but a constant added to all scores must not loosen it beyond
    their `spread`, nor centring them close it.
    """
    return tolerance * max(min(abs(greedy - loss), spread), 1e-3 * loss)
