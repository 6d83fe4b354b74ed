"""The rules that a user can state: caps, floors, pins and FA*IR. Each is a list of `Bound`s."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    Attribute,
    On,
    as_count,
    as_label,
    as_number,
    owners_of,
    renumber_pairs,
    require_at_most,
    require_distinct,
    require_type,
    set_fields,
)
from fairlp.model import Grouped

MAX_SLOTS = 4000  # With a bound on each prefix or window, time grows as the square of the slots.
SAME = 1 - 1e-11  # Probabilities nearer than this ratio differ only by rounding.


class Bound(NamedTuple):
    """The slots from `begin` up to `end`, counted from 0, hold `least` to `most` of a group."""

    begin: int
    end: int
    least: int = 0
    most: int | None = None


class Rule(Grouped):
    """The base of what holds in every ranking drawn, where a constraint holds in expectation.

    Rules go in the list of constraints. The answer is then the best policy among the rankings that
    obey them. An item counts in every group where its weight is positive.
    """

    group: Hashable  # In `AtMost`, None stands for each group.
    relax: bool  # Whether it gives way where it would leave a list short or infeasible.
    # Whether a floor is void in a list that ends before it does. It suits only a rule whose bounds
    # are all floors.
    lapses: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_flag("relax")
        if self.group is None:
            if isinstance(self, AtMost):
                return
            raise InputError(f"{type(self).__name__} needs the label of a group, not None")
        label = as_label(self.group) if isinstance(self.group, Hashable) else None
        if label is None or isinstance(label, frozenset):
            raise InputError(f"group must be one label, not {self.group!r:.60}")
        if isinstance(self.on, tuple) and not (type(label) is tuple and len(label) == len(self.on)):
            raise InputError(f"with on={self.on!r}, group must be such a tuple, not {label!r}")
        set_fields(self, group=label)

    @abstractmethod
    def bounds(self, k: int) -> list[Bound]:
        """What this asks of its group in a ranking of `k` slots."""

    @property
    def named(self) -> Sequence[Hashable]:
        return () if self.group is None else (self.group,)

    def target(self, labels: Sequence[Hashable]) -> int:
        """The position of its group among `labels`, or their number if it is not there."""
        try:
            return labels.index(self.group)
        except ValueError:
            if len(labels) <= 256:  # among more, only a whole batch is searched for a misspelling
                _require_distinct((*labels, self.group), type(self).__name__)
            return len(labels)

    def broken(
        self,
        attribute: Attribute,
        ranking: np.ndarray,
        slot: np.ndarray,
        item: np.ndarray,
        rankings: int,
        k: int,
    ) -> np.ndarray:
        """Whether each of this many `rankings` of `k` slots breaks this rule.

        There is one entry an impression: its `ranking`, its `slot` from 0, and its `item`'s
        position in `attribute`, or -1 if it has none.
        """
        lengths, is_broken = np.zeros(rankings, np.int64), np.zeros(rankings, bool)
        np.maximum.at(lengths, ranking, slot + 1)
        known = np.flatnonzero(item >= 0)
        members = attribute.matrix().take(attribute.codes[item[known]])
        rows, group = known[owners_of(members.first)], members.group
        # There is a counter for each pair of a ranking, its `owner`, and a group that is bounded.
        if self.group is None:
            owner, _, counter = renumber_pairs(ranking[rows], group, len(attribute.labels))
        else:
            rows = rows[group == self.target(attribute.labels)]
            counter, owner = ranking[rows], np.arange(rankings)
        for begin, end, least, most in self.bounds(k):
            inside = (begin <= slot[rows]) & (slot[rows] < end)
            counts = np.bincount(counter[inside], minlength=len(owner))
            too_few = (counts < least) & ((lengths[owner] >= end) | (not self.lapses))
            is_broken[owner[too_few | (counts > (k if most is None else most))]] = True
        return is_broken

    def state(self) -> dict[str, Any]:
        group = None if self.group is None else storage.label_to_json(self.group)
        return self.options() | {"group": group}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        group = None if state["group"] is None else storage.label_from_json(state["group"])
        return cls(**state | {"group": group})

    def _set_count(self, name: str, least: int) -> None:
        object.__setattr__(self, name, as_count(getattr(self, name), name, least))

    def _set_flag(self, name: str) -> None:
        require_type(getattr(self, name), bool | np.bool_, f"{name} must be True or False")
        object.__setattr__(self, name, bool(getattr(self, name)))


@lru_cache(maxsize=256)
def _require_distinct(labels: tuple[Hashable, ...], rule: str) -> None:
    require_distinct(labels, f"the labels in groups and the group of {rule}")


@dataclass(frozen=True, repr=False)
class _CountRule(Rule):
    """A rule on how many of a group are in the first slots, or in each window of slots."""

    count: int
    group: Hashable = None
    _: KW_ONLY
    top: int | None = None
    within: int | None = None
    relax: bool = False
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_count("count", 0)
        given = [name for name in ("top", "within") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(
                "top counts the first slots, and within counts any slots in a row. Give one of "
                "them, or write a rule for each."
            )
        for name in given:
            self._set_count(name, 1 if isinstance(self, AtMost) else max(self.count, 1))

    def _runs(self, k: int) -> list[tuple[int, int]]:
        """Where each run of slots that it counts begins and ends, in a ranking of `k`."""
        if self.within is None:
            return [(0, self.top or k)]
        require_at_most(k, MAX_SLOTS, "a rule with `within` has {:,} slots", ". Pass a smaller k.")
        return [(end - self.within, end) for end in range(self.within, k + 1)]


@dataclass(frozen=True, repr=False)
class AtMost(_CountRule):
    """Every ranking shows at most `count` items of each group, or of one.

    Where the cap leaves too few items, the ranking comes back shorter, unless the cap may `relax`.
    If it then cannot reach a pin or hold a floor, the list is infeasible, and
    ``on_infeasible="closest"`` keeps whichever rule was given first. So a strict cap that comes
    before those is never broken.

    Parameters
    ----------
    count : int
        The cap, from 0 up.
    group : label, optional
        The one group to cap. By default each group has its own cap.
    top : int, optional
        Count only the first `top` slots.
    within : int, optional
        Count in any `within` slots in a row, in place of `top`. So ``AtMost(1, within=2)`` never
        shows a group twice in a row. A window longer than the list caps the whole list.
    relax : bool
        Whether the rule gives way where it would leave a list short or infeasible. That list gets
        the least cap, or the widest window, that fills it. The result's ``relaxed`` reports this,
        and it is no violation. A strict rule never gives way to a relaxed one.
    on, missing
        As for `DemographicParity`.
    absent
        As for `ExposureShare`: whether it is an error if no item of a batch has `group`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtMost(2), k=3).sample()
    array([0, 1, 3])
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtMost(1, within=2), k=3).sample()
    array([0, 3, 1])
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtMost(1, relax=True), k=3).sample()
    array([0, 1, 3])
    """

    @property
    def slides(self) -> bool:
        """Whether it caps windows. A cap of 0 in every window is one on the whole list."""
        return self.within is not None and self.count > 0

    def bounds(self, k: int) -> list[Bound]:
        runs = self._runs(k) if self.slides or self.top else []
        return [Bound(*run, most=min(self.count, k)) for run in runs or [(0, k)]]


@dataclass(frozen=True, repr=False)
class AtLeast(_CountRule):
    """Every ranking shows at least `count` items of `group`. The options are those of `AtMost`.

    With `within`, a window that ends past the list asks nothing of it. With `relax`, a list shows
    as many as it can; under `within`, it keeps the earliest windows first.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.AtLeast(1, "b", top=2), k=3).sample()
    array([0, 3, 1])
    """

    group: Hashable = field()  # It has no default.

    @property
    def lapses(self) -> bool:  # type: ignore[override]
        return self.within is not None

    def bounds(self, k: int) -> list[Bound]:
        return [Bound(*run, least=self.count) for run in self._runs(k)]


@dataclass(frozen=True, repr=False)
class Pin(Rule):
    """Every ranking shows an item of `group` in `slot`, counted from 1.

    The group's other items may take other slots. A group of one pins an item. With `relax`, a list
    that cannot obey is ranked without the pin. The options are otherwise those of `AtMost`.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.solve([0.9, 0.8, 0.7, 0.1], list("aaab"), fl.Pin("b", slot=1), k=3).sample()
    array([3, 0, 1])
    """

    group: Hashable
    slot: int
    _: KW_ONLY
    relax: bool = False
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_count("slot", 1)

    def bounds(self, k: int) -> list[Bound]:
        return [Bound(self.slot - 1, self.slot, 1)]


@dataclass(frozen=True, repr=False)
class FairPrefixes(Rule):
    """No prefix of any ranking has significantly fewer of `group` than chance would give it.

    This is FA*IR (Zehlike et al., 2017; corrected in 2020). The first t slots must hold at least
    the `alpha` quantile of a binomial count of t trials with chance `p`.

    Parameters
    ----------
    group : label
        The protected group.
    p : float
        Its chance at each slot of a fair ranking, in (0, 1].
    alpha : float
        The chance, in (0, 1), that a fair ranking may fail.
    adjust : bool
        Whether `alpha` is for all k prefixes together. Each is then tested at the greatest level
        at which a fair ranking fails any with probability at most `alpha`.
    relax : bool
        Whether a list that cannot obey meets each minimum as soon as it can, if ever.
    on, missing, absent
        As for `AtMost`.

    Examples
    --------
    >>> FairPrefixes("women", p=0.5, alpha=0.1).minimums(10)
    array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])
    """

    group: Hashable
    p: float
    alpha: float = 0.1
    _: KW_ONLY
    adjust: bool = True
    relax: bool = False
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    lapses = True

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(
            self,
            p=as_number(self.p, "p", 0, 1, open_low=True),
            alpha=as_number(self.alpha, "alpha", 0, 1, open_low=True),
        )
        if self.alpha == 1:
            raise InputError("alpha must be below 1")
        self._set_flag("adjust")

    def minimums(self, k: int) -> np.ndarray:
        """The fewest of the group that the first 1, 2, … `k` slots of a ranking of `k` may hold."""
        k = as_count(k, "k")
        require_at_most(k, MAX_SLOTS, "FairPrefixes has {:,} slots", ". Pass a smaller k.")
        return _minimums(k, self.p, self.alpha, self.adjust).copy()

    def bounds(self, k: int) -> list[Bound]:
        table = self.minimums(k)
        rises = np.flatnonzero(np.diff(table, prepend=0)).tolist()
        return [Bound(0, t + 1, int(table[t])) for t in rises]


@lru_cache(maxsize=64)
def _minimums(k: int, p: float, alpha: float, adjust: bool) -> np.ndarray:
    """FA*IR's table. The adjusted level is found by bisection over those where it changes."""
    # A quantile counts the values of the distribution function below its level. The level
    # alpha/k is always low enough, so the table can only change at the values between.
    chances, lowest, between = np.ones(1), np.zeros(k, np.int64), []
    for t in range(k):
        chances = np.convolve(chances, (1 - p, p))
        below = np.cumsum(chances[:-1])
        lowest[t], high = np.searchsorted(below, (SAME * alpha / k, SAME * alpha))
        between.append(below[lowest[t] : high].copy())
    values, prefix = np.concatenate(between), np.repeat(np.arange(k), list(map(len, between)))

    def quantiles(level: float) -> np.ndarray:
        return lowest + np.bincount(prefix[values < SAME * level], minlength=k)

    if not adjust:
        return quantiles(alpha)
    levels = np.append(np.unique(values), alpha)
    strict = bisect_left(levels, True, 1, key=lambda at: SAME * _failing(quantiles(at), p) > alpha)
    return quantiles(levels[strict - 1])


def _failing(table: np.ndarray, p: float) -> float:
    """The chance that a fair ranking has less than `table` asks in some prefix."""
    chances, failed = np.ones(1), 0.0  # of each count, having passed so far
    for least in table:
        chances = np.convolve(chances, (1 - p, p))
        failed += chances[:least].sum()
        chances[:least] = 0
    return failed


def check_rules(
    rules: Sequence[Rule], k: int, exclusive: Sequence[bool] | None = None, asked: bool = True
) -> None:
    """Refuse a slot past `k`, and strict rules on one attribute that contradict each other.

    `exclusive` says for each rule whether its items are known to have one group at most. If no
    k was `asked`, it is only a list's length, and the ranker judges the rules that reach past it.
    """
    checked = []
    for at, rule in enumerate(rules):
        last = max((max(bound.end, bound.least) for bound in rule.bounds(k)), default=0)
        if last > k and asked:
            raise InputError(f"{rule!r} needs {last:,} slots, but k is {k:,}")
        if last > k or rule.relax:
            continue
        checked.append(rule)
        disjoint = exclusive is not None and exclusive[at]
        culprits = [other for other in checked if other.on == rule.on]
        if _contradict(culprits, k, disjoint):
            for other in culprits[:-1]:  # A deletion filter leaves only the rules at fault.
                fewer = culprits.copy()
                fewer.remove(other)
                if _contradict(fewer, k, disjoint):
                    culprits = fewer
            raise InputError(
                f"these rules contradict each other in any ranking of {k:,} slots: "
                + " and ".join(map(repr, culprits))
            )


def _contradict(rules: list[Rule], k: int, disjoint: bool) -> bool:
    """Whether some prefix needs more of a group than its caps allow, or more than it has slots."""
    bounds = [(rule.group, bound) for rule in rules for bound in rule.bounds(k)]
    ends = np.unique([bound.end for _, bound in bounds])
    needs: dict[Hashable, np.ndarray] = {}  # how many of each group are due by each of the `ends`
    pins: set[tuple[Hashable, int]] = set()
    for group, (begin, end, least, _) in sorted(bounds, key=lambda b: (b[1].end, -b[1].begin)):
        need = needs.setdefault(group, np.zeros(len(ends), np.int64))
        if begin + 1 == end and least and (group, end) not in pins:
            pins.add((group, end))
            need[ends >= end] += 1
        np.maximum(need, least * (ends >= end), out=need)
    for capped, cap in bounds:
        if cap.most is None or cap.begin:
            continue
        for group, need in needs.items():
            # What is due by a later slot, and has no room after the cap's, must come within it.
            if capped in (None, group) and (need - np.maximum(ends - cap.end, 0) > cap.most).any():
                return True
    share_a_slot = len({end for _, end in pins}) < len(pins)
    return disjoint and (share_a_slot or bool(np.any(sum(needs.values()) > ends)))
