"""What a constraint is, the bases for writing one, and what a subclass of them may change."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from fairlp.errors import InputError, explained
from fairlp.inputs import (
    Attribute,
    Groups,
    Lists,
    On,
    Slots,
    and_more,
    as_choice,
    as_number,
    as_numeric,
    least,
    refuse,
    relabel,
    require_at_most,
    require_type,
    set_fields,
    sort_labels,
)
from fairlp.locks import cached_property
from fairlp.model.goals import (
    BOUNDS,
    COUNT,
    FIXED,
    ONCE,
    RATIO,
    SCORE,
    SHOWN,
    TOTAL,
    Goal,
    Measures,
)

MAX_GROUPS = 10_000_000

_GAINS = {"count": COUNT, "score": SCORE}
_MERITS = _GAINS | {"total": TOTAL, "fixed": FIXED, "once": ONCE}
UNITS = {"exposure": COUNT, "impressions": SHOWN, "clicks": SCORE}  # the gain of each `unit`

# What solvers call or read, other than the options that a constraint is built with.
_BEHAVIOUR = (
    "goal", "goals", "goal_of", "measures", "gain", "merit", "kind", "named", "open", "cap",
    "sequential", "positional", "bounds", "minimums", "lapses", "target", "broken",
)  # fmt: skip

_ADVICE = "To write a constraint, subclass GroupConstraint or RatioConstraint."


class Constraint:
    """Anything that `solve` takes among its constraints. To write one, see `GroupConstraint`."""

    measure_name: ClassVar[str] = "value"
    sequential: ClassVar[bool] = False  # whether it depends on the requests before this one
    positional: ClassVar[bool] = False  # whether it knows items by position, and not by label
    overridable: ClassVar[tuple[str, ...]] = ()  # what a user's subclass may change

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        """Compile to conditions on the exposure of these lists."""
        return []

    def cap(self, best: float) -> float:
        """The most utility that a request should have, if the goals allow it `best`."""
        return best

    def check_labels(self, groups: Groups) -> None:
        """Refuse a label that this names and no item has. Only a whole batch can tell."""


class Grouped(Constraint):
    """A constraint or rule with the options `on` and `missing`, which pick its groups."""

    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        for option in "missing", "absent":
            as_choice(getattr(self, option), option, ("raise", "ignore"))
        names = tuple(self.on) if isinstance(self.on, tuple | list) else (self.on,)
        if self.on is not None and not (names and all(isinstance(n, str | int) for n in names)):
            raise InputError(f"on must be an attribute's name or a tuple of names, not {self.on!r}")
        set_fields(self, on=names if len(names) > 1 else names[0])

    @property
    def named(self) -> Sequence[Hashable]:
        """The labels, in order, that are its groups whether or not they have a candidate."""
        return ()

    def check_labels(self, groups: Groups) -> None:
        if self.named and self.absent == "raise":
            self.require_known(groups.known(self.on, self.named))

    def require_known(self, labels: Collection[Hashable]) -> None:
        """Refuse a named label that is not among `labels`, those of a whole batch or table."""
        known = set(labels)
        if self.absent == "raise" and (absent := [g for g in self.named if g not in known]):
            more = and_more(len(absent) - 5)
            raise InputError(
                f"{type(self).__name__} names {absent[:5]}{more}, which no item has; the labels "
                f"are such as {list(sort_labels(islice(known, 1000))[:10])}. Correct the spelling "
                'or, if a group may be absent, pass absent="ignore" to the constraint.'
            )

    def options(self) -> dict[str, Any]:
        """The arguments that build this again, by name."""
        if is_dataclass(self):
            return {field.name: getattr(self, field.name) for field in fields(self) if field.init}
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def state(self) -> dict[str, Any]:
        """`options` as JSON values."""
        return self.options()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        return cls(**state)

    def __repr__(self) -> str:
        # A dataclass keeps each field's default as an attribute of the class.
        changed = (
            f"{name}={_brief(value)}"
            for name, value in self.options().items()
            if _brief(value) not in (repr(getattr(type(self), name, ...)), "{}")
        )
        return f"{type(self).__name__}({', '.join(changed)})"


def _brief(value: object) -> str:
    if isinstance(value, dict) and len(value) > 8:
        return f"{{{len(value):,} groups}}"
    return repr(value)


class GroupConstraint(Grouped):
    """The base of constraints on groups: say what is measured, and return a `Goal` for it.

    Group g's measure is ``Σ gain_i·e_i / merit_g`` over its candidates. A subclass works on every
    path, in both scopes, in `rerank` and in `OnlineRanker`. Make it a frozen dataclass, with the
    fields `on` and `missing` if it is to take those options. A subclass that replaces anything else
    which solvers rely on, such as `goals` or `cap`, raises `InputError` where it is used.

    Attributes
    ----------
    gain : {"count", "score"}
        Whether a unit of exposure counts as 1, or as the item's score.
    merit : {"count", "score", "total", "fixed", "once"}
        The group's number of candidates, the sum of their scores, all the exposure that the lists
        hand out, the number of lists, or 1.
    measure_name : str
        What reports call the measure.

    Examples
    --------
    >>> import fairlp as fl
    >>> class ItemFloor(fl.GroupConstraint):
    ...     gain, merit, measure_name = "score", "count", "clicks an item"
    ...
    ...     def goal(self, measures):
    ...         return fl.Goal(self, measures, lower=0.1)
    >>> fl.solve([0.9, 0.5, 0.4], ["a", "b", "b"], ItemFloor(), k=1).exposure
    array([0.6, 0.4, 0. ])
    """

    gain: ClassVar[str] = "count"
    merit: ClassVar[str] = "count"
    overridable: ClassVar[tuple[str, ...]] = ("goal", "gain", "merit", "measures")

    def goal(self, measures: Measures) -> Goal:
        """The condition on the groups ``measures.labels``, which may be any one or more of them."""
        raise InputError(f"{type(self).__name__} must define goal(measures); see GroupConstraint")

    @property
    def open(self) -> bool:
        """Whether a label that it does not name is a group too."""
        return True

    @property
    def reads_scores(self) -> bool:
        """Whether its gain or its merit is a score, which must then not be negative."""
        return SCORE in self._units()

    def goal_of(self, labels: Sequence[Hashable]) -> Goal:
        """The goal of some groups, without their candidates."""
        return self._checked(Measures(labels, np.empty(0, np.int32), None, *self._units()))

    def measures(self, lists: Lists, groups: Groups) -> Measures:
        """What this measures of these lists."""
        attribute = self._own_groups(groups.attribute(self.on, self.missing))
        fact = type(self).__name__ + " has {:,} groups"
        require_at_most(len(attribute.labels), MAX_GROUPS, fact, ". Merge small groups.")
        if self.reads_scores:
            require_merit(lists.scores, self, groups)
        self.check_attention(lists.slots)
        return Measures(attribute.labels, attribute.codes, attribute.members, *self._units())

    def _own_groups(self, attribute: Attribute) -> Attribute:
        """`attribute` with the labels that this names, and with its others only if `open`."""
        if not (named := self.named):
            return attribute
        every = sort_labels({*named, *attribute.labels}) if self.open else named
        return relabel(attribute, every, type(self).__name__)

    def check_attention(self, slots: Slots) -> None:
        """Refuse a cascade, if this cannot be measured under one."""
        if slots.stop and self._units()[0] == SHOWN:
            raise InputError(
                f"{self!r} counts impressions, which fairlp cannot do under Cascade attention. "
                'There unit="exposure" counts the users who reach an item.'
            )

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        measures = self.measures(lists, groups)
        if (measures.gain, measures.merit) != self._units():
            raise InputError(f"{type(self).__name__}.measures must keep its class's gain and merit")
        return [self._checked(measures)]

    def _units(self) -> tuple[int, int]:
        """`gain` and `merit`, as the kernels know them."""
        gain, merit = as_choice(self.gain, "gain", _GAINS), as_choice(self.merit, "merit", _MERITS)
        return _GAINS[gain], _MERITS[merit]

    def _checked(self, measures: Measures) -> Goal:
        """`goal`, with a ratio or bounds that solvers can trust."""
        goal, method = self.goal(measures), f"{type(self).__name__}.goal"
        if not _is_built_in(type(self).goal):
            _require_public_form(goal, measures, method)
            goal = goal._replace(constraint=self)
        if goal.kind == RATIO:
            return goal._replace(ratio=as_number(goal.ratio, "ratio", 0, 1, open_low=True))
        if goal.kind != BOUNDS:
            return goal
        lower, upper = as_numeric(goal.lower, "lower"), as_numeric(goal.upper, "upper")
        ones = np.ones(len(measures.labels))
        shapes = {lower.shape, upper.shape} <= {(), ones.shape}
        if not (shapes and ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all()):
            raise InputError(
                f"{method} must give one lower and upper bound, or one for each label, with no "
                "lower above its upper"
            )
        return goal._replace(lower=lower * ones, upper=upper * ones)


def _require_public_form(goal: Goal, measures: Measures, method: str) -> None:
    """Refuse a user's `goal`, unless it bounds the `measures` or is a `RatioConstraint`'s."""
    require_type(goal, Goal, f"{method} must return a Goal")
    if goal.measures is not measures:
        raise InputError(f"{method} must return a Goal of the measures that it was given")
    # Bounds that were given by position land in `kind` and `ratio`, and may be arrays.
    bounds = np.array_equal(goal.kind, BOUNDS) and np.array_equal(goal.ratio, 1)
    ratio = np.array_equal(goal.kind, RATIO) and not np.append(goal.lower, goal.upper).any()
    if goal.cap or goal.quota or not (bounds or ratio):
        raise InputError(
            f"{method} must return Goal(self, measures, lower=..., upper=...), with the bounds "
            "named. For a ratio between groups, subclass RatioConstraint."
        )


@dataclass(frozen=True, repr=False)
class RatioConstraint(GroupConstraint):
    """Every group's measure is at least `ratio` times the greatest.

    A subclass only sets the `gain`, `merit` and `measure_name` of `GroupConstraint`, and has the
    options of `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> class EqualTotals(fl.RatioConstraint):
    ...     merit, measure_name = "fixed", "exposure a list"
    >>> fl.solve([0.9, 0.8, 0.5], ["a", "a", "b"], EqualTotals(), k=1).exposure
    array([0.5, 0. , 0.5])
    """

    ratio: float = 1.0
    on: On = None
    missing: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, ratio=as_number(self.ratio, "ratio", 0, 1, open_low=True))

    def goal(self, measures: Measures) -> Goal:
        return Goal(self, measures, RATIO, self.ratio, 0.0, 0.0)


def require_merit(scores: np.ndarray, constraint: object, groups: Groups | None = None) -> None:
    """Refuse negative scores where a constraint counts them, as merit or as clicks."""
    if least(scores) < 0:
        refuse(
            scores < 0 if groups is None else groups.layout.places(scores < 0),
            f"{type(constraint).__name__} counts scores as merit or as clicks, but scores has "
            "negative values",
            ". Use probabilities, such as the sigmoid of a logit.",
        )


def require_supported(constraint: Constraint) -> None:
    """Refuse an instance of a subclass that changes what its built-in base does not let it.

    Solvers rely on how each built-in class behaves. The proof for `NashWelfare` assumes that it is
    of exposure, for example, so a subclass that changed its gain would get a false proof.
    """
    kind: type = type(constraint)
    if _is_built_in(kind):
        return
    base, fixed = _fixed_by_base(kind)
    for name, value in fixed.items():
        # A cached property stores its value in the instance.
        in_instance = name in vars(constraint) and not isinstance(value, cached_property)
        if in_instance or getattr(kind, name) != value:
            raise InputError(
                f"{kind.__name__} has its own `{name}`, which fairlp cannot honour in a subclass "
                f"of {base}. Remove or rename it. {_ADVICE}"
            )
    if base in ("Constraint", "Rule"):
        raise InputError(f"{kind.__name__} may not subclass {base} itself. {_ADVICE}")
    if "bounds" in fixed:
        with explained(f"a rule must be hashable, and {kind.__name__} is not"):
            hash(constraint)  # Compiled rules are remembered by value.


@cache
def _fixed_by_base(kind: type) -> tuple[str, dict[str, object]]:
    """The name of the built-in base of `kind`, and the attributes that it lets nobody change."""
    base: Any = next(filter(_is_built_in, kind.__mro__))
    allowed = () if base.sequential else base.overridable
    fixed = (name for name in _BEHAVIOUR if hasattr(base, name) and name not in allowed)
    return base.__name__, {name: getattr(base, name) for name in fixed}


def _is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("fairlp.")
