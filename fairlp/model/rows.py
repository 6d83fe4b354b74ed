"""What every constraint compiles to, and all that a solver sees."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, LOSS, RATIO, SCORE, TOTAL
from fairlp.model.lists import Lists


class Rows(NamedTuple):
    """A measure for each of G groups, and the rows that hold those measures together.

    Group g's measure is ``m_g = Σ gain_i·e_i / merit_g``, and the rows are

        lower_g + ratio·t  ≤  m_g  ≤  upper_g + t.

    The `rule` says what the level t is:

    - RATIO: free, and both bounds are 0, so ``min m ≥ ratio·max m``.
    - LEVEL: free, and the ratio is 1, so the measures are equal up to offsets.
    - BOUNDS: 0.

    Under the first two, a group without candidates has no row, and one group alone has none.
    """

    constraint: Any  # the user's object, for messages and reports
    rule: int
    labels: tuple[Hashable, ...]
    codes: np.ndarray  # int32, one an item; G marks an item outside every group
    gain: int  # COUNT: 1. SCORE: u_i. FIXED: `coefficients`. LOSS: m is greedy utility − u'Pv.
    merit: int  # the group's COUNT or SCORE sum, the list's TOTAL exposure, or FIXED: `sizes`
    ratio: float | np.ndarray = 1.0  # or one a list
    lower: float | np.ndarray = 0.0  # broadcasts to (G,), or is (lists, G)
    upper: float | np.ndarray = 0.0
    coefficients: np.ndarray | None = None  # one an item
    sizes: float | np.ndarray = 1.0  # broadcasts to (G,)

    @property
    def compares(self) -> bool:
        """Whether the groups are measured against each other."""
        return self.rule != BOUNDS

    @property
    def needs_scores(self) -> bool:
        """Whether a group whose scores are all zero has no measure."""
        return self.compares and SCORE in (self.gain, self.merit)

    def take(self, which: slice | np.ndarray, items: slice | np.ndarray) -> "Rows":
        """The rows of the lists and items that `Lists.take` picked."""
        ratio, lower, upper = self.ratio, self.lower, self.upper
        return self._replace(
            codes=self.codes[items],
            coefficients=None if self.coefficients is None else self.coefficients[items],
            ratio=ratio[which] if isinstance(ratio, np.ndarray) else ratio,
            lower=lower[which] if isinstance(lower, np.ndarray) and lower.ndim == 2 else lower,
            upper=upper[which] if isinstance(upper, np.ndarray) and upper.ndim == 2 else upper,
        )

    def gains(self, lists: Lists) -> np.ndarray:
        """Each item's gain for a unit of exposure."""
        if self.coefficients is not None:
            return self.coefficients
        return lists.scores if self.gain == SCORE else np.ones(len(lists.scores))

    def totals(self, lists: Lists, values: np.ndarray | None) -> np.ndarray:
        """The sum of `values`, or else the count, in each list and group: (lists, G)."""
        width = len(self.labels) + 1
        bins = self.codes if lists.size == 1 else lists.owners() * width + self.codes
        return np.bincount(bins, values, lists.size * width).reshape(-1, width)[:, :-1]

    def merits(self, lists: Lists) -> np.ndarray:
        """The denominator of each measure, or 0 where a group has none: (lists, G)."""
        if self.merit in (COUNT, SCORE):
            return self.totals(lists, lists.scores if self.merit == SCORE else None).astype(float)
        sizes = lists.total_exposure()[:, None] if self.merit == TOTAL else self.sizes
        merits = np.zeros((lists.size, len(self.labels))) + sizes
        return merits * (self.totals(lists, lists.scores) > 0) if self.compares else merits

    def measures(self, lists: Lists, exposure: np.ndarray, *, pooled: bool = False) -> np.ndarray:
        """Each group's measure, NaN where it has none: (lists, G), or (1, G) when `pooled`."""
        gains, merits = self.totals(lists, self.gains(lists) * exposure), self.merits(lists)
        if pooled:
            gains, merits = gains.sum(0, keepdims=True), merits.sum(0, keepdims=True)
        with np.errstate(over="ignore"):
            return np.divide(gains, merits, out=np.full(gains.shape, np.nan), where=merits > 0)

    def units(self, lists: Lists) -> np.ndarray:
        """The most that a measure could be in each list; errors are stated as parts of it."""
        if self.gain == LOSS:
            high = np.maximum.reduceat(lists.scores, lists.starts[:-1])
            low = np.minimum.reduceat(lists.scores, lists.starts[:-1])
            units = (high - low) * lists.slots.position_weights.sum()
        else:
            merits = np.pad(self.merits(lists), ((0, 0), (0, 1)))[lists.owners(), self.codes]
            rates = np.divide(abs(self.gains(lists)), merits, out=merits, where=merits > 0)
            units = np.maximum.reduceat(rates, lists.starts[:-1]) * lists.total_exposure()
        return np.where(units > 0, units, 1.0)

    def violation(self, measures: np.ndarray, units: np.ndarray | float) -> np.ndarray:
        """How far each row of `measures` is from meeting the rows; 0 where it does."""
        if self.rule == RATIO:
            return np.maximum(0.0, self.ratio - measure_ratio(measures))
        over = np.fmax.reduce(measures - self.upper, axis=1, initial=-np.inf)
        under = np.fmax.reduce(self.lower - measures, axis=1, initial=-np.inf)
        return np.maximum(0.0, over + under if self.compares else np.maximum(over, under)) / units


def measure_ratio(measures: np.ndarray) -> np.ndarray:
    """The least measure over the greatest along the last axis, skipping NaN; 1 if all are 0."""
    low = np.fmin.reduce(measures, axis=-1, initial=np.inf)
    high = np.fmax.reduce(measures, axis=-1, initial=0.0)
    return np.divide(low, high, out=np.ones(np.shape(high)), where=high > low)


def loss_rows(
    constraint: Any, lists: Lists, lower: float | np.ndarray, upper: float | np.ndarray
) -> Rows:
    """Bounds on the utility that a policy gives up against the greedy ranking."""
    codes = np.ones(len(lists.scores), np.int32)
    return Rows(constraint, BOUNDS, ("utility given up",), codes, LOSS, FIXED, 1.0, lower, upper)
