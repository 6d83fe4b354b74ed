"""Promises to groups: a floor and a ceiling on each one's share of exposure, or on its total."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    LARGEST,
    Groups,
    Lists,
    On,
    as_choice,
    as_label_keys,
    as_number,
    require_type,
    set_fields,
)
from fairlp.locks import cached_property
from fairlp.model.constraint import UNITS, GroupConstraint
from fairlp.model.goals import FIXED, ONCE, Goal, Measures

Pair = tuple[float | None, float | None]  # a floor and a ceiling, where None is no bound


class _Promises(GroupConstraint):
    """A `Pair` for each group that a mapping names, and perhaps one for `each` of the others."""

    each: Pair | None
    _mapping: ClassVar[str]  # the name of the field that holds the mapping
    _most: ClassVar[float] = LARGEST  # A ceiling this high is none, and a higher one is an error.

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self._pairs
        each = None if self.each is None else self._as_pair(self.each, "each")
        unnamed = given is None or (hasattr(given, "items") and not len(given))
        pairs = {} if each and unnamed else as_label_keys(given, self._mapping)
        for label, pair in pairs.items():
            name = f"{self._mapping}[{label!r}]"
            if type(self.on) is tuple and not (type(label) is tuple and len(label) == len(self.on)):
                raise InputError(f"with on={self.on!r}, the key of {name} must be such a tuple")
            pairs[label] = self._as_pair(pair, name)
        set_fields(self, each=each, **{self._mapping: pairs})

    def _as_pair(self, pair: Any, name: str) -> Pair:
        match list(pair) if np.iterable(pair) and not isinstance(pair, set) else None:
            case [floor, ceiling]:
                hint = f"of {name}, unless it is None,"
                if floor is not None:
                    floor = as_number(floor, f"the floor {hint}", self._least, self._most)
                if ceiling is None or (isinstance(ceiling, Real) and ceiling == np.inf):
                    return floor, None
                least = max(floor or 0, 0)
                return floor, as_number(ceiling, f"the ceiling {hint}", least, self._most)
        raise InputError(f"{name} must be a pair (floor, ceiling), with None for no bound")

    @property
    def _least(self) -> float:
        """The lowest floor that may be given."""
        return 0.0

    @property
    def _pairs(self) -> Mapping[Any, Pair]:
        return getattr(self, self._mapping)

    def __hash__(self) -> int:
        return hash((*self._pairs.items(), self.on, self.missing, self.each))

    @cached_property
    def named(self) -> Sequence[Hashable]:
        return tuple(self._pairs)

    @property
    def open(self) -> bool:
        return self.each is not None

    def goal(self, measures: Measures) -> Goal:
        labels, pairs = measures.labels, self._pairs
        bounds = np.array([pairs.get(label, self.each or (None, None)) for label in labels], float)
        lower, upper = bounds.reshape(-1, 2).T  # None has become NaN.
        required = np.array([label in pairs for label in labels], bool) if self.open else None
        upper = np.where(upper < self._most, upper, np.inf)
        return Goal(self, measures, lower=np.fmax(lower, -np.inf), upper=upper, required=required)

    def state(self) -> dict[str, Any]:
        rows = [[storage.label_to_json(label), *pair] for label, pair in self._pairs.items()]
        return self.options() | {self._mapping: rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        pairs = {storage.label_from_json(label): pair for label, *pair in state[cls._mapping]}
        return super().from_state(state | {cls._mapping: pairs})


@dataclass(frozen=True, repr=False)
class ExposureShare(_Promises):
    """Floors and ceilings on groups' shares of all exposure.

    Parameters
    ----------
    shares : mapping of label to (float, float), optional
        Each named group's floor and ceiling, from 0 to 1, or None for no bound: a mapping of any
        size, or a pandas Series of pairs. A floor on a group without a candidate cannot be met.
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

    shares: Mapping[Any, Pair] = None  # type: ignore[assignment]
    on: On = None
    missing: str = "raise"
    _: KW_ONLY
    each: Pair | None = None
    absent: str = "raise"

    merit, measure_name, _mapping, _most = "total", "share of exposure", "shares", 1.0
    overridable = ("goal", "measures")  # Its bounds are those of a share, from 0 to 1.
    __hash__ = _Promises.__hash__  # A dataclass would otherwise hash the mapping itself.


@dataclass(frozen=True, repr=False)
class Quota(_Promises):
    """Floors and ceilings on groups' totals of impressions, clicks, exposure or revenue.

    The totals are over the scope: one list or, with ``scope="pooled"``, all of them, weighted by
    any `traffic`. They hold in expectation. `PooledBatch.round` meets them outright, or raises.

    Parameters
    ----------
    totals : mapping of label to (float, float), optional
        Each named group's floor and ceiling, with None for no bound.
    unit : {"exposure", "impressions", "clicks"}
        What a candidate adds to its group's total: its exposure; its chance of being shown, in any
        slot; or its score times its exposure, for scores that are the chances of a click.
        Impressions cannot be counted under `Cascade` attention.
    value : str, optional
        A numeric attribute of `groups`, or a column of a table, such as a price or a margin. It
        multiplies what each candidate adds. `OnlineRanker` takes no negative value.
    per : float, optional
        The bounds are then for this many lists, and are scaled to the number that there are.
        `OnlineRanker` needs it.
    on, missing, each, absent
        As for `ExposureShare`.

    Examples
    --------
    >>> import fairlp as fl
    >>> quota = fl.Quota({"new": (2, None)}, unit="impressions")
    >>> scores = [[0.9, 0.8], [0.9, 0.1], [0.9, 0.7]]
    >>> fl.solve_batch(scores, ["old", "new"], quota, k=1, scope="pooled").round()
    array([[1],
           [0],
           [1]])
    """

    totals: Mapping[Any, Pair] = None  # type: ignore[assignment]
    on: On = None
    missing: str = "raise"
    _: KW_ONLY
    each: Pair | None = None
    unit: str = "exposure"
    value: str | int | None = None
    per: float | None = None
    absent: str = "raise"

    _mapping, overridable = "totals", ()
    __hash__ = _Promises.__hash__

    def __post_init__(self) -> None:
        as_choice(self.unit, "unit", UNITS)
        if isinstance(self.value, np.integer):
            set_fields(self, value=int(self.value))
        require_type(self.value, str | int | None, "value must be the name of a numeric attribute")
        if self.per is not None:
            set_fields(self, per=as_number(self.per, "per", 1 / LARGEST))
        super().__post_init__()

    @property
    def measure_name(self) -> str:  # type: ignore[override]
        name = self.unit if self.value is None else f"{self.value} from {self.unit}"
        return name if self.per is None else f"{name} per {self.per:,.12g} lists"

    @property
    def _least(self) -> float:
        """A value can be negative, as the margin on a sale at a loss is. Then so can a floor."""
        return 0.0 if self.value is None else -LARGEST

    def _units(self) -> tuple[int, int]:
        return UNITS[self.unit], ONCE if self.per is None else FIXED

    def measures(self, lists: Lists, groups: Groups) -> Measures:
        if self.value is None:
            return super().measures(lists, groups)
        values, measures = groups.values(self.value), super().measures(lists, groups)
        # A candidate's value multiplies its weights, so those that differ in it get their own rows.
        members, codes = measures.matrix().take(measures.codes).scaled(values).distinct()
        return measures._replace(codes=codes, members=members)

    def goal(self, measures: Measures) -> Goal:
        return super().goal(measures._replace(sizes=1 / (self.per or 1)))._replace(quota=True)
