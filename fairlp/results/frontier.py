"""The trade-off between utility and fairness in one list."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.results.individual import IndividualSolution
from fairlp.results.solution import Solution, read_only
from fairlp.results.table import Table


class Frontier:
    """Policies from the greedy one to the fairest. ``frontier[i]`` is point i's `Solution`.

    Attributes
    ----------
    utility : ndarray
        Each point's utility, falling.
    loss : ndarray
        The part of the greedy utility that it gives up: the `max_loss` that it needs.
    ratio : ndarray
        Its least measure over its greatest.
    distance : ndarray or None
        For `IndividualFairness`, its distance from the target.
    table : Table
        The same columns, for printing or for a data frame.
    """

    def __init__(self, solutions: Sequence[Solution]) -> None:
        self._solutions = tuple(solutions)
        self.greedy_utility = greedy = solutions[0].greedy_utility
        self.utility = read_only(np.array([solution.utility for solution in solutions]))
        self.loss = read_only((np.maximum(greedy - self.utility, 0) / (abs(greedy) or 1)).round(14))
        self.ratio = read_only(np.array([solution.ratio for solution in solutions]))
        distance = [s.distance for s in solutions if isinstance(s, IndividualSolution)]
        self.distance = read_only(np.array(distance)) if distance else None
        fairness = {"ratio": self.ratio} if self.distance is None else {"distance": self.distance}
        self.table = Table({"loss": self.loss, "utility": self.utility, **fairness})

    def __len__(self) -> int:
        return len(self._solutions)

    def __iter__(self) -> Iterator[Solution]:
        return iter(self._solutions)

    def __getitem__(self, index: int) -> Solution:
        if not isinstance(index, int | np.integer):
            raise InputError(f"a frontier is indexed by one integer, not {index!r}")
        return self._solutions[index]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
