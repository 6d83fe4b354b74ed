"""A whole problem, validated once: lists of candidates, and the goals and rules that bind them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Groups, Lists, Members, owners_of, renumber, renumber_pairs, starts_of
from fairlp.model import COUNT, DISTANCE, FIXED, LOSS, SHOWN, Constraint, Goal, Measures
from fairlp.ranking import NO_RULES, Rule, Rulebook, RuleTables, compile_rules, greedy_exposure
from fairlp.threads import chunks

MAX_ASSIGNED = 1000  # an assignment's time grows about as the cube of its slots
MAX_CASCADE = 1_000_000_000  # bytes that its ranker keeps
MAX_LINEAR = 256  # each such row has an entry for every candidate
LEAST_MERIT = 1e-200  # dividing by less could overflow


class ItemClasses(NamedTuple):
    """The classes of candidates that differ in nothing but their scores, and what each class feeds.

    All the goals' measures are numbered end to end. For each entry from ``first[c]`` up to
    ``first[c + 1]``, an item of class c adds its `weight` times its gain to its `measure`. The
    order of the candidates does not affect the numbering.
    """

    codes: np.ndarray  # int32: each candidate's class
    first: np.ndarray  # int64 (classes + 1,)
    measure: np.ndarray  # int32
    weight: np.ndarray
    gain: np.ndarray  # int64, one a measure: COUNT, SCORE or SHOWN, as in `Measures`

    def bins(self) -> np.ndarray:
        """For `priced`: each entry adds to its class's price for the gain of its measure."""
        return owners_of(self.first) + (len(self.first) - 1) * self.gain[self.measure]

    def priced(self, prices: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """The classes' prices at the measures' `prices`, with a row for each kind of gain."""
        sums = np.bincount(bins, self.weight * prices.take(self.measure), 3 * len(self.first) - 3)
        return sums.astype(float, copy=False).reshape(3, -1)  # With no entries, they are integers.


class Problem(NamedTuple):
    """Maximise utility under `goals`, in order of priority, with rankings that obey the `rules`."""

    lists: Lists
    goals: tuple[Goal, ...]
    rules: Rulebook | None = None
    groups: Groups | None = None  # as the caller gave them; gone from a part of a batch
    constraints: tuple[Constraint, ...] = ()

    @property
    def rule_tables(self) -> RuleTables:
        """The rules as the kernels take them, even if there are none."""
        return NO_RULES if self.rules is None else self.rules.tables

    @property
    def counts_impressions(self) -> bool:
        """Whether a goal counts impressions, so that the best ranking is no longer a sort."""
        return any(goal.measures.gain == SHOWN for goal in self.goals)

    @property
    def ranks_by_sort(self) -> bool:
        """Whether a sort of the priced scores gives the best ranking, at any prices."""
        slots = self.lists.slots
        return not (slots.separate or slots.stop or self.rules or self.counts_impressions)

    def take(self, which: slice | np.ndarray) -> "Problem":
        """The same problem on some of the lists."""
        lists, items = self.lists.take(which)
        goals = tuple(goal.take(which, items) for goal in self.goals)
        rules = None if self.rules is None else self.rules.take(which, items)
        return Problem(lists, goals, rules, None, self.constraints)

    def pieces(self, items: int) -> list[Any]:
        """Indexes that cut the lists into pieces of about `items` candidates.

        A piece's rankings are as wide as its longest list's, so very unlike lists are kept apart.
        """
        lists = self.lists
        filled = np.minimum(np.diff(lists.starts), lists.slots.k)
        if lists.size * lists.slots.k <= 4 * filled.sum():
            return chunks(lists.starts, items)
        lengths, pieces = np.frexp(filled)[1], []  # Lists are alike within a factor of 2.
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            starts = starts_of(np.diff(lists.starts)[alike])
            pieces += [alike[which] for which in chunks(starts, items)]
        return pieces

    def piece(self, which: slice | np.ndarray) -> "Problem":
        """`take`, with no more slots than the longest of those lists has candidates."""
        part = self.take(which)
        slots = part.lists.slots.first(int(np.diff(part.lists.starts).max()))
        return part._replace(lists=part.lists._replace(slots=slots))

    def with_goal(self, at: int, goal: Goal) -> "Problem":
        """The same problem with another goal in the position `at`."""
        goals = list(self.goals)
        goals[at] = goal
        return self._replace(goals=tuple(goals))

    def with_ratio(self, ratio: float) -> "Problem":
        """The same problem with another ratio in its last goal."""
        return self.with_goal(-1, self.goals[-1]._replace(ratio=ratio))

    def greedy(self, weights: np.ndarray) -> np.ndarray:
        """What each candidate gets of these slot `weights` in the best feasible ranking."""
        if self.rules is None:
            return greedy_exposure(self.lists, weights)
        return self.rules.greedy(self.lists, weights)

    def greedy_utility(self) -> np.ndarray:
        """Each list's utility under the best feasible ranking."""
        return self.lists.sums(self.greedy(self.lists.slots.position_weights) * self.lists.scores)

    def item_classes(self) -> ItemClasses:
        """Sort the candidates into classes, by their codes in every goal."""
        measures, offsets, gain = [], [], np.empty(0, np.int64)
        for goal in self.goals:
            if goal.measures.gain != LOSS:  # A loss is of whole lists, so no class feeds it.
                measures.append(goal.measures)
                offsets.append(len(gain))
            gain = np.append(gain, np.full(len(goal.measures.labels), goal.measures.gain))
        if not measures:
            measures, offsets = [Measures((), np.zeros(len(self.lists.scores), np.int32))], [0]
        codes = measures[0].codes
        if len(measures) == 1:
            first, group, weight = measures[0].matrix()
            return ItemClasses(codes, first, group + offsets[0], weight, gain)
        for each in measures[1:]:
            classes, codes = renumber(codes.astype(np.int64) * each.matrix().size + each.codes)
        example = np.zeros(len(classes), np.int64)  # one candidate of each class
        example[codes] = np.arange(len(codes))
        # Each goal's matrix has a row for each class. Put those matrices side by side.
        parts = [each.matrix().take(each.codes[example]) for each in measures]
        order = np.concatenate([owners_of(part.first) for part in parts]).argsort(kind="stable")
        columns = map(np.add, (part.group for part in parts), offsets)
        measure, weight = np.concatenate([*columns]), np.concatenate([p.weight for p in parts])
        first = np.sum([part.first for part in parts], axis=0)
        return ItemClasses(codes, first, measure[order], weight[order], gain)


def compile_problem(
    lists: Lists, groups: Groups, constraints: Sequence[Constraint], *, whole: bool = False
) -> Problem:
    """The problem as `constraints` state it, in either scope.

    If the lists are a `whole` batch or table, a label that none of their items has is an error.
    """
    if lists.slots.separate and lists.slots.k > MAX_ASSIGNED:
        raise InputError(
            f"there are {lists.slots.k:,} slots, and with separate exposure_weights the limit is "
            f"{MAX_ASSIGNED:,}. Pass a smaller k, or leave exposure_weights out."
        )
    large = lists.slots.stop and len(lists.scores) * lists.slots.k > MAX_CASCADE
    if large and np.diff(lists.starts).max() * lists.slots.k > MAX_CASCADE:
        raise InputError(
            f"under Cascade attention, candidates times slots may be at most {MAX_CASCADE:,} in a "
            "list. Pass a smaller k."
        )
    goals: list[Goal] = []
    rules: list[Rule] = []
    for constraint in constraints:
        goals += constraint.goals(lists, groups)
        if whole:
            constraint.check_labels(groups)
        if isinstance(constraint, Rule):
            rules.append(constraint)
    book = compile_rules(rules, lists, groups) if rules else None
    lists = lists if book is None else lists._replace(limits=book.filled)
    return Problem(lists, tuple(goals), book, groups, tuple(constraints))


def count_measures(goals: Sequence[Goal]) -> int:
    """How many measures the `goals` have in all."""
    return sum(len(goal.measures.labels) for goal in goals)


def require_conditions(goals: Sequence[Goal]) -> None:
    """Refuse an objective where there is no budget to optimise it within."""
    for goal in goals:
        if goal.is_objective:
            calls = (
                "fairest or rerank" if goal.kind == DISTANCE else "fairest, rerank or OnlineRanker"
            )
            raise InputError(
                f"{type(goal.constraint).__name__} is a quantity to optimise, and no condition to "
                f"meet. Pass it to {calls}, with a max_loss, or to frontier."
            )


def require_divisible(merits: np.ndarray, constraint: object) -> None:
    """Refuse a merit that is above 0, but so small that a measure could overflow."""
    if (tiny := (merits > 0) & (merits < LEAST_MERIT)).any():
        raise InputError(
            f"a group's scores are all below {LEAST_MERIT:g}, which is too small for "
            f"{constraint!r} to divide by. Round such scores to 0."
        ).about(int(tiny.any(axis=1).argmax()) if tiny.ndim == 2 else None)


def linear(problem: Problem) -> Problem:
    """The same problem, in goals that are linear in exposure.

    Under a cascade the total varies with the ranking, so the share ``Σ a·e / Σ e ≥ floor`` becomes
    ``Σ (a − floor)·e ≥ 0``, and likewise a ceiling.
    """
    if not (problem.lists.slots.stop and any(goal.is_share for goal in problem.goals)):
        return problem
    goals: list[Goal] = []
    for goal in problem.goals:
        goals += _against_total(goal, problem.lists) if goal.is_share else [goal]
    return problem._replace(goals=tuple(goals))


def _against_total(goal: Goal, lists: Lists) -> list[Goal]:
    """A share as a goal with bounds of 0, or as none if it bounds nothing."""
    measures, count = goal.measures, len(goal.measures.labels)
    if measures.gain != COUNT or count > MAX_LINEAR:
        raise InputError(
            f"under Cascade attention, {goal.name} may bound the shares of exposure of up to "
            f"{MAX_LINEAR} groups. Use position weights."
        )
    # One goal holds the floors and then the ceilings, so that the closest policy favours neither.
    floors, ceilings, _ = np.broadcast_arrays(goal.lower, goal.upper, np.zeros((1, count)))
    bounds, binds = np.hstack([floors, ceilings]), np.hstack([floors > 0, ceilings < np.inf])
    kept = np.flatnonzero(binds.any(axis=0))
    if not len(kept):
        return []
    group, is_floor, matrix = kept % count, kept < count, measures.matrix()
    # Where the bounds differ by list, each pair of a list and a code needs its own weights.
    owners: Any = lists.owners() if len(bounds) > 1 else 0
    owner, row, codes = renumber_pairs(owners, measures.codes, matrix.size)
    weights = matrix.take(row).dense(count)[:, group] - bounds[:, kept][owner]
    members, same = Members.of(np.where(binds[:, kept][owner], weights, 0.0)).distinct()
    labels = tuple(map(measures.labels.__getitem__, group.tolist()))
    sizes = float(lists.slots.exposure_weights.sum())
    shifted = Measures(labels, same[codes], members, COUNT, FIXED, sizes)
    lower, upper = np.where(is_floor, 0.0, -np.inf), np.where(is_floor, np.inf, 0.0)
    return [Goal(goal.constraint, shifted, lower=lower, upper=upper)]
