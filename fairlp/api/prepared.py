"""Prepared calls of `solve`: what depends only on the constraints and the slots is done once.

Stating a short list's `Problem` takes longer than solving it, and a service states the same one
again and again. So what a kernel needs of it is kept, as a database keeps a prepared statement. A
call then checks the scores, encodes the labels and runs one kernel. Its `Problem` is stated only
if a report asks for it.

Whatever this cannot finish, or would refuse, is left to the full path, which has the same answers.
A short request takes some 15 µs, so every Python call here shows in the benchmarks.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.errors import InputError
from fairlp.inputs import (
    Attribute,
    Cascade,
    Groups,
    Layout,
    Lists,
    Membership,
    Slots,
    Weights,
    as_lists,
    as_slots,
    encode,
    encode_integers,
    encode_items,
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
from fairlp.solvers.long_step import is_quicker, solve
from fairlp.solvers.per_query import solve_exact
from fairlp.solvers.per_query.programs import (
    CHUNK,
    brief_items,
    call_long_step,
    call_simplex,
    takes_long_steps,
)
from fairlp.solvers.simplex.master import GOAL, LIMIT, EncodedGoals, encode_goals

# The constraints that are values, and whose goals follow from the labels alone. A ledger changes,
# a `LinearConstraint` is by position, and a user's subclass may depend on anything. Rules remember
# their own tables. A floor on utility only needs checking afterwards, as in `solve_exact`.
PREPARABLE = frozenset(
    {DemographicParity, DisparateImpact, DisparateTreatment, ExposureShare, Quota}
)
_VALUES = PREPARABLE | {UtilityFloor}
MAX_PROGRAMS = 256  # that one call remembers
MODERATE = 1e38  # a score beyond this may mark an item that is no candidate

_INT64, _SHAPED = np.dtype(np.int64), (np.ndarray, Membership)
_NO_LABELS, _NO_CODES = np.empty(0, np.int64), np.empty(0, np.int32)
_FIGURES = ["utility", "greedy", "gap"]

# A list's utility, greedy utility and gap; and its mixture's weights, rankings and blocks.
Solved = tuple[float, float, float, Array, Array, Array]


def state_problem(
    lists: Lists, layout: Layout, groups: object, constraints: tuple[Constraint, ...]
) -> Problem:
    """The problem of `solve`. Its `groups` may already have been read."""
    groups = groups if isinstance(groups, Groups) else Groups(groups, layout)
    problem = compile_problem(lists, groups, constraints)
    require_conditions(problem.goals)
    return per_query_problem(problem)


class PreparedProgram(NamedTuple):
    """What the simplex needs, but for the list itself. Threads share it, so never write to it."""

    max_items: int  # a longer list takes the full path, where Ctrl-C can stop it
    goals: EncodedGoals
    classes: ItemClasses  # its `codes` have the class of each of the attribute's codes
    by_label: bool  # if not, an attribute's own codes and matrix are the classes
    call: Any


class PreparedCall:
    """What is known of some constraints, with a program for each set of groups and of slots."""

    def __init__(self, constraints: tuple[Any, ...], keep: float = -np.inf) -> None:
        """`keep` is the part of the greedy utility that an answer must have."""
        self.constraints, self.max_loss = constraints, 1 - keep
        names = tuple(dict.fromkeys(each.on for each in constraints))
        self.on = names if len(names) > 1 else names[0]  # A tuple is their intersection.
        # Otherwise all groups are treated alike, and only their number matters.
        self.reads_labels = len(names) > 1 or any(each.named for each in constraints)
        self.by_score = any(each.reads_scores for each in constraints)
        self.is_one_ratio = [*map(type, constraints)] in ([DemographicParity], [DisparateTreatment])
        self.programs: dict[Hashable, PreparedProgram | None] = {}

    def solve(
        self,
        scores: Any,
        groups: Any,
        constraints: tuple[Any, ...],
        k: int | None,
        v: Weights,
        w: Weights,
        attention: Cascade | None,
        items: Any,
    ) -> Solution | None:
        """The optimal solution for these arguments of `solve`, if one kernel finds it."""
        attribute, labels, kind = None, _NO_LABELS, type(groups)
        shape = (len(groups),) if kind is list else groups.shape if kind in _SHAPED else None
        plain = type(scores) is np.ndarray and items is self.on is None
        if plain and scores.size > CHUNK:  # A long list has nothing to gain.
            return None
        if plain and scores.shape == shape and scores.dtype.char in "df" and (row := _row(shape)):
            # Nothing needs to be selected or aligned. Integers are even encoded in the kernel.
            scores, (starts, layout) = scores.astype(float), row
            slots = as_slots(k, v, w, len(scores), attention)
            if kind is np.ndarray and groups.dtype.kind == "i":
                groups = labels = groups.astype(_INT64)
            else:
                try:
                    groups = attribute = (
                        groups.attribute
                        if kind is Membership
                        else encode_items(groups, "groups", groups)
                    )
                except InputError:  # Its item may turn out to be no candidate.
                    return None
        else:
            lists, layout = as_lists(scores, 1, k, v, w, "scores", attention, items)
            groups = Groups(groups, layout, scores)
            scores, starts, slots = lists.scores, lists.starts, lists.slots
            attribute = groups.attribute(self.on, "ignore")
        if attribute and attribute.incomplete:
            return None
        weights, solved = slots.position_weights, None
        sorts = weights is slots.exposure_weights and not slots.stop
        if self.is_one_ratio and sorts and not (attribute and attribute.members):
            codes, count = (attribute.codes, len(attribute.labels)) if attribute else (_NO_CODES, 0)
            ratio = self.constraints[0].ratio
            solved = _by_transport(scores, labels, codes, count, weights, ratio, self.by_score)
        if not solved:
            lists = Lists(scores, starts, slots)
            attribute = attribute or encode(labels)
            solved = self._by_simplex(attribute, lists, layout, groups, self.constraints)
        if not solved:
            return None
        solution = PreparedSolution(solved, scores, starts, slots, layout, groups, constraints)
        greedy = solution.greedy_utility
        return None if greedy - solution.utility > self.max_loss * abs(greedy) else solution

    def _by_simplex(self, attribute: Attribute, lists: Lists, *rest: Any) -> Solved | None:
        """`lists` and the `rest` are the arguments of `state_problem`."""
        slots, count = lists.slots, len(attribute.labels)
        if count > MAX_GROUPS or not _are_usual(lists.scores, self.by_score, slots.stop):
            return None
        groups = attribute.labels if self.reads_labels else count
        key = groups, attribute.members is None, slots.k, slots.stop, slots.separate
        try:
            program = self.programs[key]
        except KeyError:  # Two threads may both get here, and then prepare the same.
            if len(self.programs) >= MAX_PROGRAMS:
                self.programs.clear()
            program = self.programs[key] = _prepare_program(state_problem(lists, *rest), attribute)
        if program is None or len(lists.scores) > program.max_items:
            return None
        if program.by_label:
            classes = program.classes._replace(codes=program.classes.codes[attribute.codes])
        else:
            classes = ItemClasses(attribute.codes, *attribute.matrix(), program.classes.gain)
        mixture, results, _, pending = program.call(lists, classes, program.goals)
        figures: Any = results[_FIGURES].item()
        return None if pending else figures + mixture[1:]


def prepare(constraints: tuple[Constraint, ...]) -> PreparedCall | None:
    """The call that serves all constraints which equal these, if they can be prepared."""
    return _prepare(constraints) if _VALUES.issuperset(map(type, constraints)) else None


@lru_cache(maxsize=256)
def _prepare(constraints: tuple[Any, ...]) -> PreparedCall | None:
    others = tuple(each for each in constraints if type(each) is not UtilityFloor)
    floors = [each for each in constraints if type(each) is UtilityFloor]
    has_value = any(type(each) is Quota and each.value is not None for each in others)
    if not others or has_value or any(each.on is not None for each in floors):
        return None
    return PreparedCall(others, max((each.keep for each in floors), default=-np.inf))


DEFAULT_CALL = PreparedCall(as_constraints(None))  # This spares the usual request a look-up.


@lru_cache(maxsize=4096)
def _row(shape: tuple[int, ...]) -> tuple[np.ndarray, Layout] | None:
    """The `starts` and the layout of scores of this shape, if they are one list."""
    return (_offsets(*shape), Layout(shape)) if len(shape) == 1 and shape[0] else None


@lru_cache(maxsize=4096)
def _offsets(length: int) -> np.ndarray:
    return np.array([0, length])


def _prepare_program(problem: Problem, attribute: Attribute) -> PreparedProgram | None:
    """What `problem` shares with all that have its key, if that is enough for the simplex."""
    classes = problem.item_classes()
    by_label = classes.codes is not attribute.codes
    varies = linear(problem) is not problem or (by_label and attribute.members)
    if varies:
        return None
    _, examples = np.unique(attribute.codes, return_index=True)
    classes = classes._replace(codes=classes.codes[examples])
    call = call_long_step if takes_long_steps(problem) else call_simplex
    goals = encode_goals(problem.goals, 1)
    return PreparedProgram(brief_items(problem), goals, classes, by_label, call)


@kernel
def _are_usual(scores: Array, by_score: bool, stop: float) -> bool:
    """Whether every item is a candidate, with merit if that is `by_score`, and suits a cascade."""
    least, usual = LEAST_MERIT if by_score else -MODERATE, True
    for score in scores:
        usual &= (least <= score <= MODERATE) & (0 <= score * stop <= 1)
    return usual


@kernel
def _by_transport(
    scores: Array, labels: Array, codes: Array, groups: int, v: Array, ratio: float, by_score: bool
) -> Solved | None:
    """Check one list, and solve it by transport if that suits.

    It has either integer `labels`, or the `codes` of this many `groups`.
    """
    if len(labels):
        codes = np.empty(len(scores), np.int32)
        groups = len(encode_integers(labels, codes))
    starts = np.zeros(2, np.int64)
    starts[1] = len(scores)
    small = 0 < groups <= MAX_GROUPS and len(scores) <= CHUNK
    if small and is_quicker(len(v), groups) and _are_usual(scores, by_score, 0.0):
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
        scores: np.ndarray,
        starts: np.ndarray,
        slots: Slots,
        layout: Layout,
        groups: object,
        constraints: tuple[Constraint, ...],
    ) -> None:
        self.utility, self.greedy_utility, self.gap, weights, rankings, blocks = solved
        self.policy = Mixture(starts, _offsets(len(weights)), weights, rankings, blocks)
        self.layout = layout
        self._lists, self._groups, self._constraints = (scores, starts, slots), groups, constraints

    @cached_property
    def lists(self) -> Lists:
        return Lists(*self._lists)

    @cached_property
    def problem(self) -> Problem:  # type: ignore[override]
        return state_problem(self.lists, self.layout, self._groups, self._constraints)

    def _duals(self) -> Duals:
        """Few calls want the multipliers, so they are found again and not kept."""
        return solve_exact(self.problem).duals()

    def _named(self, rankings: np.ndarray) -> np.ndarray:
        """Without rules every slot is filled, so a draw need not wait for `lists`."""
        return rankings if self.layout.ids is None else super()._named(rankings)
