"""What every constraint compiles to, and all that a solver sees of it."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, GINI, LEVEL, LOSS, RATIO, SCORE, TOTAL
from fairlp.model.lists import Lists
from fairlp.model.measures import Measures, measure_ratio
from fairlp.model.members import owners_of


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

    def merits(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """The denominator of each measure, or 0 where a group has none: (lists or 1, G)."""
        measures = self.measures
        merits = measures.merits(lists, pooled)
        if (
            self.compares
            and measures.merit != SCORE
            and (measures.gain == SCORE or measures.merit != COUNT)
        ):
            merits *= measures.totals(lists, measures.gains(lists), pooled) > 0
        return merits

    def values(self, lists: Lists, exposure: np.ndarray, pooled: bool = False) -> np.ndarray:
        """Each group's measure under this `exposure`, NaN where it has none: (lists or 1, G)."""
        measures, merits = self.measures, self.merits(lists, pooled)
        gains = exposure * lists.scores if measures.gain == SCORE else exposure
        totals = measures.totals(lists, gains, pooled)
        if self.is_share and lists.slots.stop:
            merits[:] = exposure.sum() if pooled else lists.sums(exposure)[:, None]
        elif self.is_objective:  # these are of totals, not of means
            merits[:] = 1.0
        with np.errstate(over="ignore"):
            return np.divide(totals, merits, out=np.full(totals.shape, np.nan), where=merits > 0)

    def units(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """The most that a measure could be in each list, which is the scale of its errors."""
        measures = self.measures
        if self.kind == RATIO or (measures.gain, measures.merit) == (COUNT, TOTAL):
            return np.ones(1 if pooled else lists.size)
        if measures.gain == LOSS:
            high = np.maximum.reduceat(lists.scores, lists.starts[:-1])
            low = 0 if lists.slots.stop else np.minimum.reduceat(lists.scores, lists.starts[:-1])
            units = (high - low) * lists.slots.position_weights.sum()
        else:
            rows = measures.matrix().take(measures.codes)
            item, exposure = owners_of(rows.first), lists.total_exposure()
            owner = np.zeros(len(item), np.int64) if pooled else lists.owners()[item]
            merits = self.merits(lists, pooled)[owner, rows.group]
            gains = abs(rows.weight * measures.gains(lists)[item])
            units = np.zeros(1 if pooled else lists.size)
            np.maximum.at(units, owner, np.divide(gains, merits, out=merits, where=merits > 0))
            units *= exposure.sum() if pooled else exposure
        return np.where(units > 0, units, 1.0)

    def shortfalls(self, values: np.ndarray) -> np.ndarray:
        """How far each of `values`, of shape (..., G), is from this goal; 0 where it meets it."""
        if self.is_objective:
            return np.zeros(values.shape)
        if self.kind == RATIO:
            top = np.fmax.reduce(values, axis=-1, initial=0.0, keepdims=True)
            parts = np.divide(values, top, out=np.ones(values.shape), where=top > values)
            return np.maximum(np.expand_dims(self.ratio, -1) - parts, 0.0)
        over, under = values - self.upper, self.lower - values
        if self.kind == LEVEL:
            under = under + np.fmax.reduce(over, axis=-1, initial=-np.inf, keepdims=True)
            return np.fmax(under, 0.0)
        return np.fmax(np.maximum(over, under), 0.0)

    def relative_shortfalls(
        self, values: np.ndarray, units: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """`shortfalls` as parts of the bounds that they miss, so that a starved group reads 1.

        Where a bound is 0 up to rounding, or there is none, they are parts of the `units`.
        """
        bounds: Any = 0.0
        if self.kind == RATIO:
            bounds = np.expand_dims(self.ratio, -1)
        elif self.kind == BOUNDS and self.measures.gain != LOSS:
            bounds = abs(np.where(values < self.lower, self.lower, self.upper))
        return self.shortfalls(values) / np.where(bounds > 1e-12 * units, bounds, units)

    def pooled_violation(self, lists: Lists, exposure: np.ndarray) -> float:
        """The worst of `relative_shortfalls`, in the totals over all lists."""
        values, units = self.values(lists, exposure, True), self.units(lists, True)
        return float(self.relative_shortfalls(values, units).max(initial=0.0))

    def ratios(self, lists: Lists, exposure: np.ndarray, pooled: bool = False) -> np.ndarray:
        """The least measure over the greatest: one a list, or one in all."""
        return measure_ratio(self.values(lists, exposure, pooled))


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
