"""The results of `IndividualFairness`, which also say how far each item is from its due."""

from typing import Any

import numpy as np

from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy.batch import Batch
from fairlp.policy.duals import Duals
from fairlp.policy.result import Measured, read_only
from fairlp.policy.solution import Solution
from fairlp.problem import LEAST_MERIT, Problem


class IndividualFigures(Measured):
    """The figures that both results share: numbers for one list, and (N,) arrays for a batch."""

    @cached_property
    def target(self) -> np.ndarray:
        """Exposure in proportion to score, ``u·Σv/Σu``; equal, if all a list's scores are 0."""
        return read_only(self.layout.by_item(self._target))

    @cached_property
    def distance(self) -> Any:
        """``‖exposure − target‖``."""
        return self._distance(self.received)

    @cached_property
    def greedy_distance(self) -> Any:
        """The same distance for the greedy ranking, with ties shared."""
        return self._distance(self._greedy)

    @cached_property
    def ratio(self) -> Any:
        """The least exposure per unit of score over the greatest, among items with a score."""
        due = self._target * (self._target > LEAST_MERIT)
        parts = np.append(evaluate.divide(self.received, due), np.nan)  # A list may be empty.
        ends = [end.reduceat(parts, self.lists.starts[:-1]) for end in (np.fmin, np.fmax)]
        return self._by_list(evaluate.ratio(np.transpose(ends)), np.nan)

    @cached_property
    def _target(self) -> np.ndarray:
        scores, owners = self.lists.scores, self.lists.owners()
        merit = scores + (np.bincount(owners, scores) == 0)[owners]
        return merit / np.bincount(owners, merit)[owners] * self.lists.total_exposure()[owners]

    def _distance(self, exposure: np.ndarray) -> Any:
        squares = np.bincount(self.lists.owners(), (exposure - self._target) ** 2, 1)
        return self._by_list(np.sqrt(squares), 0.0)

    def _by_list(self, values: np.ndarray, fill: float) -> Any:
        return values.item()

    def _distances(self, prefix: str = "") -> str:
        return (
            "\n\nIndividualFairness(): distance from exposure in proportion to score\n"
            f"{prefix}distance {self.mean(self.greedy_distance):.4g} -> "
            f"{self.mean(self.distance):.4g}"
        )


class IndividualSolution(IndividualFigures, Solution):
    """A `Solution` that also says how far each item is from its due.

    Its `gap` bounds the utility that any policy as near to `target` could add. No group
    has a price, so `duals` is empty.

    Attributes
    ----------
    target : ndarray of shape (n,)
    distance, greedy_distance : float
    """

    def __repr__(self) -> str:
        return super().__repr__() + self._distances()


class IndividualBatch(IndividualFigures, Batch):
    """A `Batch` whose lists each have an `IndividualSolution`.

    Attributes
    ----------
    target : ndarray
        Laid out as the scores were.
    distance, greedy_distance : ndarray of shape (N,)
    """

    _solution, _by_list = IndividualSolution, Batch._by_list

    def _own(self, problem: Problem) -> tuple[Problem, Duals]:
        return problem, self._duals

    def __repr__(self) -> str:
        return super().__repr__() + self._distances("mean ")
