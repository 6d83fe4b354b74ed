"""The constraints on one request's exposure, or on the totals of many."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    Groups,
    Lists,
    Members,
    On,
    as_floats,
    as_label_keys,
    as_number,
    locate,
    pandas_axes,
    require_aligned,
)
from fairlp.locks import cached_property
from fairlp.model.constraint import Constraint, GroupConstraint, RatioConstraint
from fairlp.model.goals import COUNT, FIXED, Goal, Measures
from fairlp.model.subclasses import require_supported

MAX_ROWS = 256


class DemographicParity(RatioConstraint):
    """Groups get the same exposure a candidate: the measure is ``Σ e_i / |G|``.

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
class ExposureShare(GroupConstraint):
    """Floors and ceilings on groups' shares of all exposure.

    Parameters
    ----------
    shares : mapping of label to (float, float), optional
        Each named group's floor and ceiling, from 0 to 1: a mapping of any size, or a pandas
        Series of pairs. A floor on a group without a candidate cannot be met.
    on, missing
        As for `DemographicParity`.
    each : (float, float), optional
        The floor and ceiling of every other group that has a candidate. By default they are free.
    absent : {"raise", "ignore"}
        Whether a key that no item of a batch or table has is an error, as it may be misspelt.
        One list cannot tell, and lists such a key in its result's ``left_out``.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.5], ["a", "b"], fl.ExposureShare({"b": (0.3, 1.0)}), k=1).exposure
    array([0.7, 0.3])
    >>> fl.solve([0.9, 0.5, 0.4], ["a", "b", "c"], fl.ExposureShare(each=(0.1, 1)), k=1).exposure
    array([0.8, 0.1, 0.1])
    """

    shares: Mapping[Any, tuple[float, float]] = None  # type: ignore[assignment]
    on: On = None
    missing: str = "raise"
    _: KW_ONLY
    each: tuple[float, float] | None = None
    absent: str = "raise"

    merit, measure_name = "total", "share of exposure"
    overridable = ("goal", "measures")  # its bounds are those of a share, from 0 to 1

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = {}
        if self.each is not None:
            object.__setattr__(self, "each", _as_bounds(self.each, "each"))
        if self.each is None or not (self.shares is None or _is_empty(self.shares)):
            shares = as_label_keys(self.shares, "shares")
        for label, pair in shares.items():
            if isinstance(self.on, tuple) and not _is_tuple(label, len(self.on)):
                raise InputError(
                    f"with on={self.on!r}, the key of shares[{label!r}] must be such a tuple"
                )
            if not _is_plain(pair):
                shares[label] = _as_bounds(pair, f"shares[{label!r}]")
        object.__setattr__(self, "shares", shares)

    def __hash__(self) -> int:
        return hash((self.named, self.on, self.missing, self.each))

    @cached_property
    def named(self) -> Sequence[Hashable]:
        return tuple(self.shares)

    @property
    def open(self) -> bool:
        return self.each is not None

    def goal(self, measures: Measures) -> Goal:
        labels, each = measures.labels, self.each or (0.0, 1.0)
        if self.shares:
            lower, upper = np.array([self.shares.get(g, each) for g in labels]).reshape(-1, 2).T
            required = np.array([g in self.shares for g in labels], bool) if self.open else None
        else:
            (lower, upper), required = each, np.zeros(len(labels), bool)
        upper = np.where(upper < 1, upper, np.inf)  # a ceiling of 1 is none
        return Goal(self, measures, lower=lower, upper=upper, required=required)

    def state(self) -> dict[str, Any]:
        shares = [[storage.label_to_json(label), *pair] for label, pair in self.shares.items()]
        return self.options() | {"shares": shares}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        shares = {storage.label_from_json(label): pair for label, *pair in state["shares"]}
        return super().from_state(state | {"shares": shares})


def _is_empty(shares: Any) -> bool:
    return hasattr(shares, "items") and not len(shares)


def _is_tuple(label: Hashable, length: int) -> bool:
    return isinstance(label, tuple) and len(label) == length


def _is_plain(pair: Any) -> bool:
    """Whether `pair` is already what `_as_bounds` makes; a million of them must be quick."""
    floats = _is_tuple(pair, 2) and type(pair[0]) is type(pair[1]) is float
    return floats and 0 <= pair[0] <= pair[1] <= 1


def _as_bounds(pair: Any, name: str) -> tuple[float, float]:
    bounds = list(pair) if np.iterable(pair) and not isinstance(pair, set) else []
    if len(bounds) != 2:
        raise InputError(f"{name} must be a pair (floor, ceiling), such as (0.3, 1.0)")
    floor = as_number(bounds[0], f"the floor of {name}", 0, 1)
    return floor, as_number(bounds[1], f"the ceiling of {name}", floor, 1)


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
        self._axes = axes[:1]
        if axes and type(axes[0]) is list:
            self._axes = [next(index for index in axes[0] if index is not None)]
            if not all(index is None or index.equals(self._axes[0]) for index in axes[0]):
                raise InputError(
                    "the rows of coefficients have different indexes, or one in different orders. "
                    "Give them one or, to pair them by position, pass their .to_numpy()."
                )
        for name, bounds in ("lower", lower), ("upper", upper):
            require_aligned(axes[1:], pandas_axes(bounds), "the rows of coefficients", name)
        self.lower = self._bounds(lower, "lower", -np.inf)
        self.upper = self._bounds(upper, "upper", np.inf)
        if (self.lower > self.upper).any():
            raise InputError(f"lower must not exceed upper: {locate(self.lower > self.upper)}")

    def _bounds(self, bounds: Any, name: str, unbounded: float) -> np.ndarray:
        count = len(self.coefficients)
        given = list(bounds) if np.iterable(bounds) else [bounds] * count
        if len(given) != count:
            raise InputError(f"{name} has {len(given)} bounds for {count} rows of coefficients")
        is_open = [
            b is None or (isinstance(b, float | np.floating) and b == unbounded) for b in given
        ]
        return np.array(
            [unbounded if o else as_number(b, name) for b, o in zip(given, is_open, strict=True)]
        )

    def __repr__(self) -> str:
        lower, upper = (b.tolist() if len(b) > 1 else b.item() for b in (self.lower, self.upper))
        return f"LinearConstraint(lower={lower}, upper={upper})"

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        count, n = self.coefficients.shape
        if count > 1 and lists.size > 1:
            raise InputError("in a batch, coefficients must be one row, which serves every list")
        groups.require_aligned(self._axes, "coefficients")
        index = self._axes[0] if self._axes else None
        used, spread = groups.layout.select((n,), index, "coefficients", "entry")
        found = []
        for r, row in enumerate(self.coefficients[:, used]):
            distinct, codes = np.unique(row, return_inverse=True)
            codes, members = spread(codes.astype(np.int32)), Members.of(distinct[:, None])
            measures = Measures((f"row {r}",), codes, members, COUNT, FIXED)
            found.append(
                Goal(self, measures, lower=float(self.lower[r]), upper=float(self.upper[r]))
            )
        return found


Constraints = Constraint | Sequence[Constraint] | None


def as_constraints(constraints: Any) -> tuple[Constraint, ...]:
    """One constraint or several as a tuple; None is demographic parity."""
    if constraints is None:
        return (_PARITY,)
    found = tuple(constraints) if isinstance(constraints, list | tuple) else (constraints,)
    for constraint in found:
        if not isinstance(constraint, Constraint):
            raise InputError(
                "constraints must be a constraint or a list of them, such as DemographicParity(), "
                f"not {constraint!r:.60}"
            )
        require_supported(constraint)
    return found


_PARITY = DemographicParity()
