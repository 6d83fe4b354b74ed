"""The result of `fairest` for individual fairness."""

import numpy as np

from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy.result import read_only
from fairlp.policy.solution import Solution
from fairlp.problem import LEAST_MERIT


class IndividualSolution(Solution):
    """A `Solution` that also says how far each item is from its due.

    Its `gap` bounds the utility that any policy as near to `target` could add. No group
    has a price, so `duals` is empty.
    """

    @cached_property
    def target(self) -> np.ndarray:
        """Exposure in proportion to score, ``u·Σv/Σu``; equal, if all scores are 0."""
        return read_only(self.layout.by_item(self._target))

    @cached_property
    def distance(self) -> float:
        """``‖exposure − target‖``."""
        return float(np.linalg.norm(self.received - self._target))

    @cached_property
    def greedy_distance(self) -> float:
        """The same distance for the greedy ranking, with ties shared."""
        return float(np.linalg.norm(self._greedy - self._target))

    @cached_property
    def ratio(self) -> float:
        """The least exposure per unit of score over the greatest, among items with a score."""
        due = self._target > LEAST_MERIT
        return float(evaluate.ratio(self.received[due] / self._target[due]))

    @cached_property
    def _target(self) -> np.ndarray:
        lists = self.problem.lists
        merit = lists.scores if lists.scores.any() else np.ones(len(lists.scores))
        return merit / merit.sum() * lists.slots.position_weights.sum()

    def __repr__(self) -> str:
        return (
            f"{super().__repr__()}\n\nIndividualFairness(): distance from exposure in proportion "
            f"to score\ndistance {self.greedy_distance:.4g} -> {self.distance:.4g}"
        )
