"""The constraints on one request's exposure."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, RATIO, SCORE, TOTAL
from fairlp.errors import InputError
from fairlp.model.groups import Groups, On, recode
from fairlp.model.inputs import as_choice, as_floats, as_number, locate
from fairlp.model.labels import as_label_keys
from fairlp.model.lists import Lists
from fairlp.model.rows import Rows

MAX_GROUPS = 256


class Constraint(ABC):
    """Anything that `solve` takes among its constraints."""

    measure_name: ClassVar[str] = "value"
    sequential: ClassVar[bool] = False  # whether it depends on the requests before this one

    @abstractmethod
    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        """Compile to linear rows on the exposure of these lists."""


class UtilityLimit(Constraint):
    """A cap on utility that depends on the best utility that the other constraints allow."""

    measure_name = "utility"
    sequential = True

    @abstractmethod
    def cap(self, best: float) -> float:
        """The most utility that this request should have; if no policy has so little, the least."""

    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        return []


class GroupConstraint(Constraint):
    """A dataclass with the options `on` and `missing`, which pick the groups."""

    on: On
    missing: str

    def __post_init__(self) -> None:
        as_choice(self.missing, "missing", ("raise", "ignore"))
        names = tuple(self.on) if isinstance(self.on, tuple | list) else (self.on,)
        if self.on is not None and not (names and all(isinstance(n, str | int) for n in names)):
            raise InputError(f"on must be an attribute's name or a tuple of names, not {self.on!r}")
        object.__setattr__(self, "on", names if len(names) > 1 else names[0])

    def __repr__(self) -> str:
        options: Any = self
        given = ((f.name, getattr(self, f.name), f.default) for f in fields(options))
        changed = (f"{name}={value!r}" for name, value, default in given if value != default)
        return f"{type(self).__name__}({', '.join(changed)})"


def require_few_groups(count: int, constraint: object) -> None:
    """Refuse more groups than the solvers are built for."""
    if count > MAX_GROUPS:
        raise InputError(
            f"{type(constraint).__name__} has {count:,} groups, and the limit is {MAX_GROUPS}. "
            "Merge small groups or, for fairness to each item, use fairest with "
            "IndividualFairness()."
        )


def require_merit(scores: np.ndarray, constraint: object) -> None:
    """Refuse negative scores where a constraint reads scores as merit."""
    if scores.min() < 0:
        raise InputError(
            f"{type(constraint).__name__} reads scores as merit, but scores has negative values: "
            f"{locate(scores < 0)}. Use probabilities, such as the sigmoid of a logit."
        )


@dataclass(frozen=True, repr=False)
class RatioConstraint(GroupConstraint):
    """Every group's measure is at least `ratio` times the greatest.

    Group g's measure is ``Σ gain_i·e_i / Σ merit_i`` over its candidates, shown or not.
    """

    ratio: float = 1.0
    on: On = None
    missing: str = "raise"

    gain: ClassVar[int]
    merit: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "ratio", as_number(self.ratio, "ratio", 0, 1, open_low=True))

    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        labels, codes, _ = groups.attribute(self.on, self.missing)
        require_few_groups(len(labels), self)
        if self.merit == SCORE:
            require_merit(lists.scores, self)
        return [Rows(self, RATIO, labels, codes, self.gain, self.merit, self.ratio)]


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
    gain, merit = COUNT, COUNT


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
    gain, merit = COUNT, SCORE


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
    gain, merit = SCORE, SCORE


@dataclass(frozen=True, repr=False)
class ExposureShare(GroupConstraint):
    """Bounds on named groups' shares of all exposure. Other groups are free.

    Parameters
    ----------
    shares : mapping of label to (float, float)
        Each group's floor and ceiling, from 0 to 1. A floor on an absent group is infeasible,
        but a ceiling on one holds, so check a new key against the result's ``by_group``.
    on, missing
        As for `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.5], ["a", "b"], fl.ExposureShare({"b": (0.3, 1.0)}), k=1).exposure
    array([0.7, 0.3])
    """

    shares: Mapping[Hashable, tuple[float, float]]
    on: On = None
    missing: str = "raise"

    measure_name = "share of exposure"

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = as_label_keys(self.shares, "shares")
        require_few_groups(len(shares), self)
        for label, pair in shares.items():
            name = f"shares[{label!r}]"
            if isinstance(self.on, tuple) and not _is_tuple(label, len(self.on)):
                raise InputError(f"with on={self.on!r}, the key of {name} must be such a tuple")
            bounds = list(pair) if np.iterable(pair) else []
            if len(bounds) != 2:
                raise InputError(f"{name} must be a pair (floor, ceiling), such as (0.3, 1.0)")
            floor = as_number(bounds[0], f"the floor of {name}", 0, 1)
            shares[label] = floor, as_number(bounds[1], f"the ceiling of {name}", floor, 1)
        object.__setattr__(self, "shares", shares)

    def __hash__(self) -> int:
        return hash((tuple(self.shares.items()), self.on, self.missing))

    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        labels = tuple(self.shares)
        codes = recode(groups.attribute(self.on, self.missing), labels, "shares")
        lower, upper = np.array(list(self.shares.values())).T
        return [Rows(self, BOUNDS, labels, codes, COUNT, TOTAL, 1.0, lower, upper)]


def _is_tuple(label: Hashable, length: int) -> bool:
    return isinstance(label, tuple) and len(label) == length


class LinearConstraint(Constraint):
    """``lower <= coefficients @ exposure <= upper``.

    Parameters
    ----------
    coefficients : array_like
        One an item, shape (n,), or one row of them for each bound, shape (rows, n). A batch
        takes shape (n,), and applies it to every list.
    lower, upper : float or array_like, optional
        One bound, or one a row. None or an infinity leaves that side open.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.5], None, fl.LinearConstraint([1, 0], upper=0.75), k=1).exposure
    array([0.75, 0.25])
    """

    def __init__(
        self,
        coefficients: ArrayLike,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> None:
        self.coefficients = np.atleast_2d(as_floats(coefficients, "coefficients", (1, 2)))
        if not 0 < len(self.coefficients) <= MAX_GROUPS:
            raise InputError(f"coefficients must have from 1 to {MAX_GROUPS} rows")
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

    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        count, n = self.coefficients.shape
        if (np.diff(lists.starts) != n).any():
            raise InputError(f"coefficients must have one entry a candidate, but has {n}")
        if count > 1 and lists.size > 1:
            raise InputError("in a batch, coefficients must be one row, which serves every list")
        codes = np.zeros(len(lists.scores), np.int32)
        rows = zip(np.tile(self.coefficients, lists.size), self.lower, self.upper, strict=True)
        return [
            Rows(self, BOUNDS, (f"row {r}",), codes, FIXED, FIXED, 1.0, lower, upper, coefficients)
            for r, (coefficients, lower, upper) in enumerate(rows)
        ]


@dataclass(frozen=True)
class IndividualFairness(Constraint):
    """Each item gets exposure in proportion to its score: a goal for `fairest` and `frontier`.

    They minimise the distance ``‖e − target‖``, where ``target = u·Σv/Σu``. Scores must not be
    negative, and there are no groups.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.fairest([0.6, 0.2], None, fl.IndividualFairness(), k=1, max_loss=0.5).exposure
    array([0.75, 0.25])
    """

    def rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        raise InputError(
            "IndividualFairness is a distance to minimise, which can seldom be 0. Pass it to "
            "fairest, with a max_loss, or to frontier."
        )


Constraints = Constraint | list[Constraint] | tuple[Constraint, ...] | None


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
    return found


_PARITY = DemographicParity()
