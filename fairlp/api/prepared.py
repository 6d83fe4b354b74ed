"""Prepared calls on one list: what depends only on the constraints and the slots is done once.

Stating a short list's `Problem` takes longer than solving it, and a service states the same one
again and again. So what a kernel needs of it is kept, as a database keeps a prepared statement. A
call then encodes the labels, compiles any rules and runs the kernel. Its `Problem` is stated only
if a report asks for it.

Whatever this cannot finish, or would refuse, is left to the full path, whose answers are as good.
A short request takes some 15 µs, so every Python call here shows in the benchmarks.
"""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step
from fairlp.inputs import (
    LARGEST,
    Attribute,
    Groups,
    Layout,
    Lists,
    Weights,
    as_slots,
    encode_integers,
    least,
    one_list,
)
from fairlp.locks import cached_property
from fairlp.model import (
    COUNT,
    RATIO,
    SCORE,
    Constraint,
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    Quota,
    UtilityFloor,
    as_constraints,
    loss_goal,
)
from fairlp.policy import Duals, Mixture, Solution
from fairlp.problem import (
    LEAST_MERIT,
    MAX_GROUPS,
    ItemClasses,
    Problem,
    compile_problem,
    linear,
    per_query_problem,
    require_conditions,
)
from fairlp.ranking import (
    NO_RULES,
    AtLeast,
    AtMost,
    FairPrefixes,
    Pin,
    Rule,
    RuleTables,
    compile_rules,
    take_turns,
)
from fairlp.solvers.long_step import MAX_ENTRIES, max_slots, solve
from fairlp.solvers.per_query import NEGLIGIBLE, solve_exact
from fairlp.solvers.per_query.programs import (
    CHUNK,
    brief_items,
    call_long_step,
    call_simplex,
    takes_long_steps,
)
from fairlp.solvers.simplex.master import GOAL, LIMIT, Aim, EncodedGoals, encode_goals

# The constraints that are values, and whose goals follow from the labels alone. A ledger changes,
# a `LinearConstraint` is by position, and a user's subclass may depend on anything. Rules remember
# their own bounds. A floor on utility only needs checking afterwards, as in `solve_exact`.
PREPARABLE = frozenset(
    {DemographicParity, DisparateImpact, DisparateTreatment, ExposureShare, Quota}
)
_VALUES = PREPARABLE | {AtLeast, AtMost, FairPrefixes, Pin, UtilityFloor}
MAX_PROGRAMS = 256  # that one call remembers
MAX_CLASSES = 4096  # A program has a class for each combination of its goals' labels.
MODERATE = 1e38  # a score beyond this may mark an item that is no candidate

_INT64 = np.dtype(np.int64)
_NO_LABELS, _NO_CODES = np.empty(0, np.int64), np.empty(0, np.int32)

# A list's utility, greedy utility and gap; and its mixture's weights, rankings and blocks.
Solved = tuple[float, float, float, Array, Array, Array]


def state_problem(lists: Lists, groups: Groups, constraints: tuple[Constraint, ...]) -> Problem:
    """The problem of one list, whose constraints are all conditions."""
    problem = compile_problem(lists, groups, constraints)
    require_conditions(problem.goals)
    return per_query_problem(problem)


class PreparedProgram(NamedTuple):
    """What the kernels need, but for the list itself. Threads share it, so never write to it."""

    max_items: int  # a longer list takes the full path, where Ctrl-C can stop it
    long_steps: bool  # whether the dual simplex maximises utility
    goals: EncodedGoals
    budgeted: EncodedGoals  # the same, and then a bound on the loss that is still to be set
    classes: ItemClasses  # one for each combination of the goals' codes, in their order

    def classes_of(self, attributes: list[Attribute]) -> ItemClasses:
        """The classes of a list that has one of `attributes` for each goal."""
        _, first, measure, weight, gain = self.classes
        codes, members = attributes[0].codes, attributes[0].members
        for each in attributes[1:]:
            codes = codes * (len(each.labels) + 1) + each.codes
        return ItemClasses(codes, *(members or (first, measure, weight)), gain)

    def maximise(
        self, lists: Lists, classes: ItemClasses, goals: EncodedGoals, rules: RuleTables
    ) -> Solved:
        """The most useful policy under `goals`. Its utility is NaN if it needs another stage."""
        mixture, results, _, pending = (
            call_long_step(lists, classes, goals)
            if self.long_steps
            else call_simplex(lists, classes, goals, rules)
        )
        if rules is not NO_RULES and not pending:  # This is `share_ties`.
            mixture = take_turns(lists, rules, *mixture)
        utility = math.nan if pending else results["utility"].item()
        return utility, results["greedy"].item(), results["gap"].item(), *mixture[1:]

    def within(
        self, loss: float, lists: Lists, classes: ItemClasses, rules: RuleTables
    ) -> EncodedGoals | None:
        """The goals with as high a last ratio as this `loss` of utility buys, up to its own.

        It is None if the other goals cannot hold at that loss.
        """
        (goals, limits, worst), budgeted = self.goals, self.budgeted.limits.copy()
        aim = Aim(len(goals) - 1, goals["first"].item(-1), goals["last"].item(-1))
        budgeted["upper"][0, -1] = loss
        encoded = self.budgeted._replace(limits=budgeted)
        _, results, _, pending = call_simplex(lists, classes, encoded, rules, aim)
        limits = limits.copy()
        limits["ratio"][0, aim.first :] = min(results["reached"].item(), limits["ratio"].item(-1))
        return None if pending else EncodedGoals(goals, limits, worst)


class Bought(NamedTuple):
    """A budget that falls short of a constraint's own ratio, and the ratio that it buys."""

    max_loss: float
    ratio: float


class PreparedCall:
    """What is known of some constraints, with a program for each set of groups and of slots."""

    def __init__(self, constraints: tuple[Any, ...]) -> None:
        self.rules = tuple(each for each in constraints if isinstance(each, Rule))
        self.grouped = tuple(each for each in constraints if type(each) in PREPARABLE)
        self.constraints = tuple(each for each in constraints if type(each) is not UtilityFloor)
        floors = [1 - each.keep for each in constraints if type(each) is UtilityFloor]
        self.max_loss = min(floors, default=LARGEST)
        self.by_score = any(each.reads_scores for each in self.grouped)
        kinds = [*map(type, self.constraints)]
        self.is_one_ratio = kinds in ([DemographicParity], [DisparateTreatment])
        self.takes_arrays = self.is_one_ratio and self.grouped[0].on is None and not floors
        self.programs: dict[Hashable, PreparedProgram | None] = {}

    def solve_arrays(
        self, scores: Any, labels: Any, constraints: tuple[Any, ...], k: int | None, v: Weights
    ) -> Solution | None:
        """`solve`, if the call `takes_arrays`, for integer labels: one kernel checks and solves."""
        if not (
            type(scores) is type(labels) is np.ndarray
            and labels.dtype.kind == "i"
            and scores.dtype.char in "df"
            and scores.shape == labels.shape == (scores.size,)
            and 0 < scores.size <= CHUNK
        ):
            return None
        scores, labels, ratio = scores.astype(float), labels.astype(_INT64), self.grouped[0].ratio
        slots, (starts, layout) = as_slots(k, v, None, len(scores)), one_list(len(scores))
        solved = _by_one_ratio(
            scores, labels, _NO_CODES, 0, slots.position_weights, ratio, self.by_score
        )
        return solved and PreparedSolution(
            solved, Lists(scores, starts, slots), layout, labels, constraints
        )

    def solve(
        self,
        lists: Lists,
        groups: Groups,
        constraints: tuple[Any, ...],
        max_loss: float | None = None,
    ) -> Solution | None:
        """The optimal solution of one list, if the kernels find it without the later stages.

        With `max_loss`, the last constraint's ratio is as high as that can buy, up to its own.
        """
        scores, slots = lists.scores, lists.slots
        if len(scores) > CHUNK or (self.by_score and least(scores) < LEAST_MERIT):
            return None
        attributes = []
        for each in self.grouped:
            attribute = groups.attribute(each.on, "ignore")
            if attribute.incomplete:
                return None
            attributes.append(each._own_groups(attribute))
        solved = None
        if self.is_one_ratio and not (slots.separate or slots.stop or attribute.members):
            solved = _by_one_ratio(
                scores, _NO_LABELS, attribute.codes, len(attribute.labels), slots.position_weights,
                self.grouped[0].ratio, self.by_score,
            )  # fmt: skip
        bought = None
        if not solved or (max_loss is not None and not _keeps(solved, max_loss)):
            program = self._program(lists, groups, attributes)
            if program is None or len(scores) > program.max_items:
                return None
            classes, rules = program.classes_of(attributes), NO_RULES
            if self.rules:  # The simplex fails on a list that cannot fill its slots.
                book = compile_rules(self.rules, lists, groups, assume_feasible=True)
                if len(book.best):  # It has been ranked, so it lacks candidates for some rule.
                    return None
                rules = book.tables
            solved = solved or program.maximise(lists, classes, program.goals, rules)
            if max_loss is not None and not _keeps(solved, max_loss):
                _, greedy, *_ = solved
                goals = program.within(max_loss * abs(greedy), lists, classes, rules)
                if goals is None:
                    return None
                solved = program.maximise(lists, classes, goals, rules)
                if not _keeps(solved, max_loss + NEGLIGIBLE):  # The other goals cost too much.
                    return None
                bought = Bought(max_loss, goals.limits["ratio"].item(-1))
        if not _keeps(solved, self.max_loss):
            return None
        return PreparedSolution(solved, lists, groups.layout, groups, constraints, bought)

    def _program(
        self, lists: Lists, groups: Groups, attributes: list[Attribute]
    ) -> PreparedProgram | None:
        """The program that serves a list with these `attributes`, if one can."""
        slots = lists.slots
        key: tuple[Hashable, ...] = slots.k, slots.stop, slots.separate
        for at, each in enumerate(attributes):
            # A constraint that names no label treats all groups alike, so only their count matters.
            key += each.labels if self.grouped[at].named else len(each.labels), each.members is None
        try:
            return self.programs[key]
        except KeyError:  # Two threads may both get here, and then prepare the same.
            if len(self.programs) >= MAX_PROGRAMS:
                self.programs.clear()
            program = self.programs[key] = self._prepare(lists, groups, attributes)
            return program

    def _prepare(
        self, lists: Lists, groups: Groups, attributes: list[Attribute]
    ) -> PreparedProgram | None:
        """What a list shares with all that have its key, if that is enough for the kernels."""
        sizes = [len(each.labels) + 1 for each in attributes]  # One more code is for no group.
        # Weights in groups differ from list to list, so they cannot be combined with another
        # attribute in advance.
        has_weights = len(sizes) > 1 and any(each.members for each in attributes)
        if has_weights or sum(sizes) > MAX_GROUPS or math.prod(sizes) > MAX_CLASSES:
            return None
        problem = state_problem(lists, groups, self.constraints)
        if linear(problem) is not problem or len(problem.goals) > len(sizes):  # It has a cap.
            return None
        grid = np.meshgrid(*map(np.arange, sizes), indexing="ij")
        goals = [
            goal._replace(measures=goal.measures._replace(codes=codes.ravel()))
            for goal, codes in zip(problem.goals, grid, strict=True)
        ]
        classes = problem._replace(goals=tuple(goals)).item_classes()
        budgeted = encode_goals([*goals, loss_goal(None, lists, -np.inf, np.inf)], 1)
        return PreparedProgram(
            brief_items(problem),
            takes_long_steps(problem),
            encode_goals(goals, 1),
            budgeted,
            classes,
        )


def prepare(constraints: tuple[Constraint, ...]) -> PreparedCall | None:
    """The call that serves all constraints which equal these, if they can be prepared."""
    return _prepare(constraints) if _VALUES.issuperset(map(type, constraints)) else None


@lru_cache(maxsize=256)
def _prepare(constraints: tuple[Any, ...]) -> PreparedCall | None:
    for each in constraints:
        has_value = type(each) is Quota and each.value is not None
        if has_value or (type(each) is UtilityFloor and each.on is not None):
            return None
    call = PreparedCall(constraints)
    return call if call.grouped else None  # Rules alone need no simplex.


DEFAULT_CALL = PreparedCall(as_constraints(None))  # This spares the usual request a look-up.


def _keeps(solved: Solved, max_loss: float) -> bool:
    """Whether a list is solved, and gives up at most this part of its greedy utility."""
    utility, greedy = solved[:2]
    return greedy - utility <= max_loss * abs(greedy)


@step
def _are_usual(scores: Array, by_score: bool) -> bool:
    """Whether every item is a candidate, and has merit if that is `by_score`."""
    lowest, usual = LEAST_MERIT if by_score else -MODERATE, True
    for score in scores:
        usual &= lowest <= score <= MODERATE
    return usual


@kernel
def _by_one_ratio(
    scores: Array, labels: Array, codes: Array, groups: int, v: Array, ratio: float, by_score: bool
) -> Solved | None:
    """Check one list, and solve it under one ratio of exposure, if long steps suit it.

    It has either integer `labels`, or the `codes` of this many `groups`.
    """
    if len(labels):
        codes = np.empty(len(scores), np.int32)
        groups = len(encode_integers(labels, codes))
    starts = np.zeros(2, np.int64)
    starts[1] = len(scores)
    small = 0 < groups <= MAX_GROUPS and groups * groups * len(v) <= MAX_ENTRIES
    if small and len(v) <= max_slots(groups) and _are_usual(scores, by_score):
        goals, limits = np.zeros(1, GOAL), np.zeros((1, groups), LIMIT)
        goal, first = goals[0], np.arange(groups + 1)
        goal.kind, goal.gain, goal.merit, goal.last = RATIO, COUNT, SCORE * by_score, groups
        for limit in limits[0]:
            limit.ratio = ratio
        (_, weights, rankings, blocks), results, _, pending = solve(
            (scores, starts, v, goals, limits, False, np.zeros(1, np.int64)),
            (codes, first, first.astype(np.int32), np.ones(groups), np.full(groups, COUNT)),
        )
        if not pending:
            return results[0].utility, results[0].greedy, results[0].gap, weights, rankings, blocks
    return None


class PreparedSolution(Solution):
    """A `Solution` that states its problem only when a report needs it."""

    def __init__(
        self,
        solved: Solved,
        lists: Lists,
        layout: Layout,
        groups: Groups | np.ndarray,
        constraints: tuple[Constraint, ...],
        bought: Bought | None = None,
    ) -> None:
        self.utility, self.greedy_utility, self.gap, weights, rankings, blocks = solved
        first, _ = one_list(len(weights))  # These are the offsets of one run of rankings.
        self.policy = Mixture(lists.starts, first, weights, rankings, blocks)
        self.lists, self.layout = lists, layout
        self._groups, self._constraints, self._bought = groups, constraints, bought

    @cached_property
    def problem(self) -> Problem:  # type: ignore[override]
        groups = self._groups
        groups = groups if isinstance(groups, Groups) else Groups(groups, self.layout)
        problem = state_problem(self.lists, groups, self._constraints)
        return problem.with_ratio(self._bought.ratio) if self._bought else problem

    def _duals(self) -> Duals:
        """Few calls want the multipliers, so they are found again and not kept."""
        return solve_exact(self.problem, self._bought and self._bought.max_loss).duals()
