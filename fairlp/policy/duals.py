"""The multipliers that price a problem's constraints."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from fairlp.problem.problem import Problem


@dataclass(frozen=True)
class Duals:
    """The price of each group's measure, in utility.

    The policy maximises ``utility − Σ multiplier·measure``, so a positive multiplier holds a
    group back and a negative one lifts it.

    Attributes
    ----------
    multipliers : tuple of dict
        For each constraint, its multipliers by group label.
    """

    multipliers: tuple[dict[Hashable, float], ...]

    @classmethod
    def by_label(cls, problem: Problem, values: np.ndarray) -> "Duals":
        """From one multiplier a measure, in the order of the problem's rows."""
        flat = iter(values.tolist())
        return cls(tuple({label: next(flat) for label in rows.labels} for rows in problem.rows))
