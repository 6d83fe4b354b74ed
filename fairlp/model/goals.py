"""What every constraint compiles to, and all that a solver sees of it."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.inputs import Lists
from fairlp.model.kinds import BOUNDS, COUNT, FIXED, GINI, LEVEL, LOSS, RATIO, TOTAL
from fairlp.model.measures import Measures


class Goal(NamedTuple):
    """A condition on some groups' measures: ``lower_g ≤ m_g ≤ upper_g``.

    A constraint of your own returns one from its `goal`.

    Attributes
    ----------
    constraint
        The constraint itself, for messages and reports.
    measures : Measures
        As `goal` received them.
    lower, upper : float or array_like
        One bound for all groups, or one for each of ``measures.labels``.
    """

    # In general the rows are  lower_g + ratio·t ≤ m_g ≤ upper_g + t,  and `kind` says what t is:
    #   BOUNDS  0.
    #   RATIO   free, and both bounds are 0, so that min m ≥ ratio·max m.
    #   LEVEL   free, and the ratio is 1, so that the measures are equal up to offsets.
    # Under the last two, a group without candidates has no row, and one group alone has none.
    # The kinds from GINI up have no rows, but are objectives.
    constraint: Any
    measures: Measures
    kind: int = BOUNDS
    ratio: float | np.ndarray = 1.0  # or one a list
    lower: float | np.ndarray = -np.inf  # broadcasts to (G,), or is (lists, G)
    upper: float | np.ndarray = np.inf
    required: np.ndarray | None = None  # the groups whose bounds hold without a candidate, or all
    cap: bool = False  # whether this is the cap on the items that `constraint` leaves out

    @property
    def compares(self) -> bool:
        """Whether the groups are measured against each other."""
        return self.kind in (RATIO, LEVEL)

    @property
    def is_objective(self) -> bool:
        """Whether this is something to optimise within a budget, and no condition."""
        return self.kind >= GINI

    @property
    def is_share(self) -> bool:
        """Whether this bounds shares of all exposure, as its constraint asked."""
        return self.kind == BOUNDS and self.measures.merit == TOTAL and not self.cap

    @property
    def name(self) -> str:
        """For messages."""
        if self.cap:
            return f"the cap on the items that {self.constraint!r} leaves out"
        return repr(self.constraint)

    @property
    def measure_name(self) -> str:
        """What the measures are, in words."""
        return "share of exposure" if self.cap else self.constraint.measure_name

    def take(self, which: slice | np.ndarray, items: slice | np.ndarray) -> "Goal":
        """The goal of the lists and candidates that `Lists.take` picked."""
        ratio, lower, upper = self.ratio, self.lower, self.upper
        return self._replace(
            measures=self.measures.take(items),
            ratio=ratio[which] if isinstance(ratio, np.ndarray) else ratio,
            lower=lower[which] if isinstance(lower, np.ndarray) and lower.ndim == 2 else lower,
            upper=upper[which] if isinstance(upper, np.ndarray) and upper.ndim == 2 else upper,
        )


def loss_goal(
    constraint: Any, lists: Lists, lower: float | np.ndarray, upper: float | np.ndarray
) -> Goal:
    """Bounds on the utility that a policy gives up against the greedy ranking."""
    codes = np.ones(len(lists.scores), np.int32)
    measures = Measures(("utility given up",), codes, None, LOSS, FIXED)
    return Goal(constraint, measures, BOUNDS, 1.0, lower, upper)


def cap_goal(constraint: Any, capped: np.ndarray, upper: float | np.ndarray = np.inf) -> Goal:
    """A ceiling on the part of `Lists.total_exposure` that goes to the `capped` candidates.

    Without one, a solver could make two groups equal by showing neither. Its label is None.
    """
    measures = Measures((None,), (~capped).astype(np.int32), None, COUNT, TOTAL)
    return Goal(constraint, measures, upper=upper, cap=True)
