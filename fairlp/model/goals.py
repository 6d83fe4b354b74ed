"""What every constraint compiles to, and all that a solver sees of it: measures, and a goal."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.inputs import Lists, Members, Slots, identity, owners_of

# The kind of a `Goal`: three conditions, and then three objectives.
RATIO, LEVEL, BOUNDS, GINI, NASH, DISTANCE = range(6)

# What an item gains from a slot, and what a group's gain is divided by; see `Measures`. The first
# three are the gains of items, and index the tables that have an entry for each.
COUNT, SCORE, SHOWN, FIXED, TOTAL, ONCE, LOSS, GREEDY = range(8)

# How a solve ended.
SOLVED, INFEASIBLE, FAILED = range(3)

# The most that a policy may violate a row by, and still count as solved.
VERIFIED = 2e-10


class Measures(NamedTuple):
    """A measure for each of G groups: ``m_g = Σ a_ig·gain_i·e_i / merit_g``.

    A constraint's `goal` receives these, and reads only their `labels`.

    Attributes
    ----------
    labels : sequence
        The G groups.
    """

    labels: Sequence[Hashable]
    codes: np.ndarray  # int32: each candidate's row of `matrix()`, which holds its weights a_ig
    members: Members | None = None  # None: code g is group g, and G is outside every group
    # The gain is 1 for COUNT, and u_i for SCORE. For SHOWN it is 1, and e_i is the chance of being
    # shown at all. For LOSS, m is the greedy utility less the policy's.
    gain: int = COUNT
    # The merit is the group's COUNT or SCORE sum; or its size times the lists' TOTAL exposure; or
    # its size, which counts in each list if it is FIXED, and otherwise ONCE for all of them.
    merit: int = COUNT
    sizes: float | np.ndarray = 1.0  # broadcasts to (G,)
    # A LOSS belongs to whole lists, so its `codes` have an entry for each list. Its merit is FIXED
    # or, for a floor on utility, the absolute value of the GREEDY utility.

    def matrix(self) -> Members:
        """The row of groups and weights for each code."""
        return identity(len(self.labels)) if self.members is None else self.members

    def take(self, items: slice | np.ndarray) -> "Measures":
        """The measures of some of the candidates."""
        return self._replace(codes=self.codes[items])

    def unweighted(self) -> "Measures":
        """The same groups, with every weight 1."""
        members = self.members and self.members._replace(weight=np.ones(len(self.members.weight)))
        return self._replace(members=members)

    def slot_weights(self, slots: Slots) -> np.ndarray:
        """What each slot adds to e. An impression is exposure under weights of 1."""
        return np.ones(slots.k) if self.gain == SHOWN else slots.exposure_weights

    def gains(self, lists: Lists) -> np.ndarray:
        """Each candidate's gain for a unit of exposure, before its weights."""
        return lists.scores if self.gain == SCORE else np.ones(len(lists.scores))

    def totals(self, lists: Lists, values: np.ndarray | None, pooled: bool = False) -> np.ndarray:
        """``Σ a_ig·values_i`` in each list and group, (lists, G), or `pooled`, (1, G)."""
        width, pooled = len(self.labels) + 1, pooled or lists.size == 1
        if lists.traffic is not None:
            values = lists.by_traffic(np.ones(len(self.codes)) if values is None else values)
        bins, owners = self.codes, None if pooled else lists.owners()
        if self.members is not None:
            rows = self.members if pooled else self.members.take(self.codes)
            values = np.bincount(self.codes, values, rows.size) if pooled else values
            row = owners_of(rows.first)
            bins, values = rows.group, rows.weight if values is None else rows.weight * values[row]
            owners = None if owners is None else owners[row]
        if owners is None:
            return np.bincount(bins, values, width)[None, :-1]
        totals = np.bincount(owners * width + bins, values, lists.size * width)
        return totals.reshape(-1, width)[:, :-1]

    def counts(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """How many candidates each group has, whatever their weights."""
        counts = self.unweighted().totals(lists, None, pooled)
        return counts.astype(np.int64) if lists.traffic is None else counts

    def merits(self, lists: Lists, pooled: bool = False) -> np.ndarray:
        """The denominator of each measure, in the shape of `totals`; 0 where there is none."""
        if self.merit in (COUNT, SCORE):
            return self.totals(lists, lists.scores if self.merit == SCORE else None, pooled) * 1.0
        each = lists.total_exposure() if self.merit == TOTAL else np.ones(lists.size)
        if pooled:
            each = each[:1] if self.merit == ONCE else lists.by_traffic(each).sum(keepdims=True)
        return each[:, None] * (np.zeros(len(self.labels)) + self.sizes)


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
    quota: bool = False  # whether the bounds are those of a `Quota`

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
    def is_promise(self) -> bool:
        """Whether this promises each group an amount, as a share or as a quota."""
        return self.quota or self.is_share

    @property
    def is_floor(self) -> bool:
        """Whether this is a floor on utility: at most `upper` of the greedy utility is given up."""
        return self.measures.merit == GREEDY

    @property
    def is_list_floor(self) -> bool:
        """Whether it is one that binds each list on its own, and not groups of viewers."""
        return self.is_floor and self.constraint.on is None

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
            measures=self.measures.take(which if self.measures.gain == LOSS else items),
            ratio=ratio[which] if isinstance(ratio, np.ndarray) else ratio,
            lower=lower[which] if isinstance(lower, np.ndarray) and lower.ndim == 2 else lower,
            upper=upper[which] if isinstance(upper, np.ndarray) and upper.ndim == 2 else upper,
        )


def loss_goal(
    constraint: Any, lists: Lists, lower: float | np.ndarray, upper: float | np.ndarray
) -> Goal:
    """Bounds on the utility that a policy gives up against the greedy ranking."""
    measures = Measures(("utility given up",), np.zeros(lists.size, np.int32), None, LOSS, FIXED)
    return Goal(constraint, measures, BOUNDS, 1.0, lower, upper)


def cap_goal(constraint: Any, capped: np.ndarray, upper: float | np.ndarray = np.inf) -> Goal:
    """A ceiling on the part of `Lists.total_exposure` that goes to the `capped` candidates.

    Without one, a solver could make two groups equal by showing neither. Its label is None.
    """
    measures = Measures((None,), (~capped).astype(np.int32), None, COUNT, TOTAL)
    return Goal(constraint, measures, upper=upper, cap=True)
