"""The constraints on one request's exposure, or on the totals of many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs import (
    Groups,
    Lists,
    Members,
    On,
    as_floats,
    as_number,
    pandas_axes,
    refuse,
    require_aligned,
    require_type,
    set_fields,
)
from fairlp.model.constraint import (
    Constraint,
    Grouped,
    RatioConstraint,
    require_supported,
)
from fairlp.model.goals import COUNT, FIXED, GREEDY, LOSS, Goal, Measures

MAX_ROWS = 256


class DemographicParity(RatioConstraint):
    """Groups get the same exposure per candidate: the measure is ``Σ e_i / |G|``.

    From Singh and Joachims, *Fairness of Exposure in Rankings*, 2018.

    Parameters
    ----------
    ratio : float
        The least measure must be at least `ratio` times the greatest, for a ratio in (0, 1].
        1 is equality, and 0.8 is the four-fifths rule.
    on : str or tuple of str, optional
        The attribute of `groups` to compare, or a tuple of attributes for their intersection.
    missing : {"raise", "ignore"}
        Whether a missing label is an error, or puts its item outside every group.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.5], ["a", "b"], fl.DemographicParity(), k=1).exposure
    array([0.5, 0.5])
    """

    measure_name = "exposure per candidate"
    gain, merit = "count", "count"


class DisparateTreatment(RatioConstraint):
    """Groups get exposure in proportion to their scores: the measure is ``Σ e_i / Σ u_i``.

    Scores must not be negative. The options are those of `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.6, 0.2], ["a", "b"], fl.DisparateTreatment(), k=1).exposure
    array([0.75, 0.25])
    """

    measure_name = "exposure per unit of score"
    gain, merit = "count", "score"


class DisparateImpact(RatioConstraint):
    """Groups get clicks in proportion to their scores: the measure is ``Σ u_i·e_i / Σ u_i``.

    Scores must not be negative. The options are those of `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.6, 0.2], ["a", "b"], fl.DisparateImpact(), k=1).exposure
    array([0.5, 0.5])
    """

    measure_name = "clicks per unit of score"
    gain, merit = "score", "score"


@dataclass(frozen=True, repr=False)
class UtilityFloor(Grouped):
    """Viewers keep a part of their greedy utility: ``utility ≥ greedy − (1 − keep)·|greedy|``.

    Under rules, the greedy ranking is the best one that obeys them. The floor holds in expectation,
    like any constraint. A floor on each list also holds outright in `PooledBatch.round`, and in
    every ranking of an `OnlineRanker`.

    Parameters
    ----------
    keep : float
        The part to keep, from 0 to 1.
    on : str or tuple of str, optional
        By default the floor binds each list. With an attribute of `viewers`, or a tuple of them, it
        binds the total of each group of viewers instead. That needs ``scope="pooled"``.
    missing : {"raise", "ignore"}
        Whether a viewer without a label is an error, or is in no group.

    Examples
    --------
    >>> import fairlp as fl
    >>> constraints = [fl.UtilityFloor(0.9), fl.DemographicParity()]
    >>> fl.solve([1.0, 0.5], ["a", "b"], constraints, k=1, on_infeasible="closest").exposure
    array([0.8, 0.2])
    """

    keep: float
    on: On = None
    missing: str = "raise"

    measure_name = "part of the greedy utility"

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, keep=as_number(self.keep, "keep", 0, 1))

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        measures = Measures(("utility given up",), np.zeros(lists.size, np.int32))
        if self.on is not None:
            if groups.viewers is None:
                raise InputError(
                    f"{self!r} binds the totals of groups of viewers, so it needs a batch with "
                    'scope="pooled" and viewers=. Without on=, it binds each list.'
                )
            viewers = groups.viewers.attribute(self.on, self.missing)
            if viewers.members is not None:
                raise InputError(f"{self!r} needs one label for each viewer, not several")
            measures = Measures(viewers.labels, viewers.codes)
        return [Goal(self, measures._replace(gain=LOSS, merit=GREEDY), upper=1 - self.keep)]


class LinearConstraint(Constraint):
    """``lower <= coefficients @ exposure <= upper``.

    Parameters
    ----------
    coefficients : array_like
        One an item, shape (n,), or one row of them for each bound, shape (rows, n). A batch
        takes shape (n,), and applies it to every list; with `items`, n is the catalogue's size.
    lower, upper : float or array_like, optional
        One bound, or one a row. None or an infinity leaves that side open.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.5], None, fl.LinearConstraint([1, 0], upper=0.75), k=1).exposure
    array([0.75, 0.25])
    """

    positional = True

    def __init__(
        self,
        coefficients: ArrayLike,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> None:
        self.coefficients = np.atleast_2d(as_floats(coefficients, "coefficients", (1, 2)))
        if not 0 < len(self.coefficients) <= MAX_ROWS:
            raise InputError(f"coefficients must have from 1 to {MAX_ROWS} rows")
        axes = pandas_axes(coefficients)
        self._index: Any = axes[0] if axes else None  # that of the items, if pandas gave one
        if type(self._index) is list:
            self._index, *others = (index for index in self._index if index is not None)
            if not all(map(self._index.equals, others)):
                raise InputError(
                    "the rows of coefficients have different indexes, or one in different orders. "
                    "Give them one or, to pair them by position, pass their .to_numpy()."
                )
        self.lower = self._bounds(lower, "lower", -np.inf, axes[1:])
        self.upper = self._bounds(upper, "upper", np.inf, axes[1:])
        refuse(self.lower > self.upper, "lower must not exceed upper")

    def _bounds(self, bounds: Any, name: str, unbounded: float, row_axes: list[Any]) -> np.ndarray:
        require_aligned(row_axes, pandas_axes(bounds), "the rows of coefficients", name)
        count = len(self.coefficients)
        given = list(bounds) if np.iterable(bounds) else [bounds] * count
        if len(given) != count:
            raise InputError(f"{name} has {len(given)} bounds for {count} rows of coefficients")
        checked = np.full(count, unbounded)
        for row, bound in enumerate(given):
            if not (isinstance(bound, float | np.floating | None) and bound in (None, unbounded)):
                checked[row] = as_number(bound, name)
        return checked

    def __repr__(self) -> str:
        lower, upper = (b.tolist() if len(b) > 1 else b.item() for b in (self.lower, self.upper))
        return f"LinearConstraint(lower={lower}, upper={upper})"

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        count, n = self.coefficients.shape
        if count > 1 and lists.size > 1:
            raise InputError("in a batch, coefficients must be one row, which serves every list")
        groups.require_aligned([self._index], "coefficients")
        used, spread = groups.layout.select((n,), self._index, "coefficients", "entry")
        goals = []
        # Each row is a group of its own, in which an item's weight is its coefficient.
        for r, row in enumerate(self.coefficients[:, used]):
            weights, ranks = np.unique(row, return_inverse=True)
            codes, members = ranks.astype(np.int32)[spread], Members.of(weights[:, None])
            measures = Measures((f"row {r}",), codes, members, COUNT, FIXED)
            goals.append(Goal(self, measures, lower=self.lower.item(r), upper=self.upper.item(r)))
        return goals


Constraints = Constraint | Sequence[Constraint] | None


def as_constraints(constraints: Any) -> tuple[Constraint, ...]:
    """One constraint or several as a tuple; None is demographic parity."""
    if constraints is None:  # This saves a tenth of a small request's time.
        return (_PARITY,)
    if not isinstance(constraints, list | tuple):
        constraints = [constraints]
    for constraint in constraints:
        require_type(
            constraint,
            Constraint,
            "constraints must be a constraint or a list of them, such as DemographicParity()",
        )
        require_supported(constraint)
    return tuple(constraints)


_PARITY = DemographicParity()
