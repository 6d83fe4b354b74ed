"""Caps, floors and pins."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import Attribute, On, as_count, as_label, owners_of, require_distinct
from fairlp.model import Grouped


class Bound(NamedTuple):
    """The slots from `begin` up to `end`, counted from 0, hold `least` to `most` of a group."""

    begin: int
    end: int
    least: int = 0
    most: int | None = None


class Rule(Grouped):
    """The base of what holds in every ranking drawn, where a constraint holds in expectation.

    Rules go in the list of constraints. The answer is then the best policy among lawful rankings.
    An item counts in every group where its weight is positive.
    """

    group: Hashable  # None stands for each group
    lapses: ClassVar[bool] = False  # whether a bound is void in a list that ends before it does

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group is None:
            return
        label = as_label(self.group) if isinstance(self.group, Hashable) else None
        if label is None or isinstance(label, frozenset):
            raise InputError(f"group must be one label, not {self.group!r:.60}")
        if isinstance(self.on, tuple) and not (type(label) is tuple and len(label) == len(self.on)):
            raise InputError(f"with on={self.on!r}, group must be such a tuple, not {label!r}")
        object.__setattr__(self, "group", label)

    @abstractmethod
    def bounds(self, k: int) -> list[Bound]:
        """What this asks of its group in a ranking of `k` slots."""

    @property
    def named(self) -> Sequence[Hashable]:
        return () if self.group is None else (self.group,)

    def target(self, labels: Sequence[Hashable]) -> int:
        """The place of its group among `labels`, or their number if it is not there."""
        try:
            return labels.index(self.group)
        except ValueError:
            if len(labels) <= 256:  # among more, only a whole batch is searched for a misspelling
                _require_distinct((*labels, self.group), type(self).__name__)
            return len(labels)

    def broken(
        self,
        attribute: Attribute,
        showing: np.ndarray,
        slot: np.ndarray,
        item: np.ndarray,
        showings: int,
        k: int,
    ) -> np.ndarray:
        """Whether each of `showings` rankings of `k` slots breaks this rule.

        There is one entry a shown item: its ranking, its `slot` from 0, and its place in
        `attribute`, or -1 if it has none.
        """
        lengths, found = np.zeros(showings, np.int64), np.zeros(showings, bool)
        np.maximum.at(lengths, showing, slot + 1)
        known = np.flatnonzero(item >= 0)
        members = attribute.matrix().take(attribute.codes[item[known]])
        rows, group = known[owners_of(members.first)], members.group
        if self.group is None:
            width = max(len(attribute.labels), 1)
            teams, team = np.unique(showing[rows] * np.int64(width) + group, return_inverse=True)
            owner = teams // width
        else:
            rows = rows[group == self.target(attribute.labels)]
            team, owner = showing[rows], np.arange(showings)
        for begin, end, least, most in self.bounds(k):
            inside = (begin <= slot[rows]) & (slot[rows] < end)
            counts = np.bincount(team[inside], minlength=len(owner))
            short = (counts < least) & ((lengths[owner] >= end) | (not self.lapses))
            found[owner[short | (counts > (k if most is None else most))]] = True
        return found

    def state(self) -> dict[str, Any]:
        group = None if self.group is None else storage.label_to_json(self.group)
        return self.options() | {"group": group}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        group = None if state["group"] is None else storage.label_from_json(state["group"])
        return cls(**state | {"group": group})

    def _set_count(self, name: str, least: int) -> None:
        object.__setattr__(self, name, as_count(getattr(self, name), name, least))

    def _require_group(self) -> None:
        if self.group is None:
            raise InputError(f"{type(self).__name__} needs the label of a group, not None")


@lru_cache(maxsize=256)
def _require_distinct(labels: tuple[Hashable, ...], rule: str) -> None:
    require_distinct(labels, f"the labels in groups and the group of {rule}")


@dataclass(frozen=True, repr=False)
class AtMost(Rule):
    """Every ranking shows at most `count` items of each group, or of one.

    Where the cap leaves too few items, the ranking comes back shorter. If it then cannot reach a
    pin or hold a floor, the list is infeasible, and ``on_infeasible="closest"`` keeps whichever
    rule was given first. So a cap that comes before those is never broken.

    Parameters
    ----------
    count : int
        The cap, from 0 up.
    group : label, optional
        The one group to cap. By default each group has its own cap.
    top : int, optional
        Count only the first `top` slots.
    on, missing
        As for `DemographicParity`.
    absent
        As for `ExposureShare`: whether it is an error if no item of a batch has `group`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtMost(2), k=3).sample()
    array([0, 1, 3])
    """

    count: int
    group: Hashable = None
    _: KW_ONLY
    top: int | None = None
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_count("count", 0)
        if self.top is not None:
            self._set_count("top", 1)

    def bounds(self, k: int) -> list[Bound]:
        return [Bound(0, self.top or k, most=min(self.count, k))]


@dataclass(frozen=True, repr=False)
class AtLeast(Rule):
    """Every ranking shows at least `count` items of `group`. The options are those of `AtMost`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtLeast(1, "b", top=2), k=3).sample()
    array([0, 3, 1])
    """

    count: int
    group: Hashable
    _: KW_ONLY
    top: int | None = None
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_group()
        self._set_count("count", 0)
        if self.top is not None:
            self._set_count("top", max(self.count, 1))

    def bounds(self, k: int) -> list[Bound]:
        return [Bound(0, self.top or k, self.count)]


@dataclass(frozen=True, repr=False)
class Pin(Rule):
    """Every ranking shows an item of `group` in `slot`, counted from 1.

    The group's other items may take other slots. A group of one pins an item. The options `on`,
    `missing` and `absent` are those of `AtMost`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.Pin("b", slot=1), k=3).sample()
    array([3, 0, 1])
    """

    group: Hashable
    slot: int
    _: KW_ONLY
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_group()
        self._set_count("slot", 1)

    def bounds(self, k: int) -> list[Bound]:
        return [Bound(self.slot - 1, self.slot, 1)]
