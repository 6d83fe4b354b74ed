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
    Constraint,
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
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
from fairlp.solvers.per_query import solve_exact
from fairlp.solvers.per_query.programs import CHUNK, brief_items, call_simplex, transport_terms
from fairlp.solvers.simplex.master import EncodedGoals, encode_goals
from fairlp.solvers.transport import solve, suits

# The constraints that are values, and whose goals follow from the labels alone. A ledger changes,
# a `LinearConstraint` is by position, and a user's subclass may depend on anything. Rules remember
# their own tables.
PREPARABLE = frozenset({DemographicParity, DisparateImpact, DisparateTreatment, ExposureShare})
MAX_PROGRAMS = 256  # that one call remembers
MODERATE = 1e38  # a score beyond this may mark an item that is no candidate

# A list's utility, greedy utility and gap; and its mixture's weights, rankings and blocks.
Solved = tuple[float, float, float, Array, Array, Array]


def state_problem(lists: Lists, groups: Groups, constraints: tuple[Constraint, ...]) -> Problem:
    """The problem of `solve`."""
    problem = compile_problem(lists, groups, constraints)
    require_conditions(problem.goals)
    return per_query_problem(problem)


class PreparedProgram(NamedTuple):
    """What the simplex needs, but for the list itself. Threads share it, so never write to it."""

    max_items: int  # a longer list takes the full path, where Ctrl-C can stop it
    goals: EncodedGoals
    classes: ItemClasses  # its `codes` have the class of each of the attribute's codes
    by_label: bool  # if not, an attribute's own codes and matrix are the classes


class PreparedCall:
    """What is known of some constraints, with a program for each set of groups and of slots."""

    def __init__(self, constraints: tuple[Any, ...]) -> None:
        names = tuple(dict.fromkeys(each.on for each in constraints))
        self.on = names if len(names) > 1 else names[0]  # A tuple is their intersection.
        # Otherwise all groups are treated alike, and only their number matters.
        self.reads_labels = len(names) > 1 or any(each.named for each in constraints)
        self.by_score = any(each.merit == "score" for each in constraints)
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
        attribute, kind = None, type(groups)
        shape = (
            (len(groups),) if kind is list else kind in (np.ndarray, Membership) and groups.shape
        )
        plain = (
            type(scores) is np.ndarray and scores.dtype.char in "df" and items is self.on is None
        )
        if plain and scores.shape == shape and scores.ndim == 1 and len(scores):
            # Nothing needs to be selected or aligned. Integers are even encoded in the kernel.
            scores, layout = scores.astype(float), _layout(shape)
            slots = as_slots(k, v, w, len(scores), attention)
            if kind is np.ndarray and groups.dtype.kind == "i":
                groups = labels = groups.astype(np.int64)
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
            groups, scores, slots = Groups(groups, layout, scores), lists.scores, lists.slots
            attribute = groups.attribute(self.on, "ignore")
        if attribute and attribute.incomplete:
            return None
        solution, solved = PreparedSolution(scores, slots, layout, groups, constraints), None
        weights = slots.position_weights
        sorts = weights is slots.exposure_weights and not slots.stop
        if self.is_one_ratio and sorts and not (attribute and attribute.members):
            labels = attribute.codes.astype(np.int64) if attribute else labels
            solved = _by_transport(scores, labels, weights, constraints[0].ratio, self.by_score)
        solved = solved or self._by_simplex(solution, attribute or encode(labels))
        return solution.finish(*solved) if solved else None

    def _by_simplex(self, solution: "PreparedSolution", attribute: Attribute) -> Solved | None:
        lists, labels = solution.lists, attribute.labels
        slots, groups = lists.slots, labels if self.reads_labels else len(labels)
        if len(labels) > MAX_GROUPS or not _are_usual(lists.scores, self.by_score, slots.stop):
            return None
        key = groups, attribute.members is None, slots.k, slots.stop, slots.separate
        try:
            program = self.programs[key]
        except KeyError:  # Two threads may both get here, and then prepare the same.
            if len(self.programs) >= MAX_PROGRAMS:
                self.programs.clear()
            program = self.programs[key] = _prepare_program(solution.problem, attribute)
        if program is None or len(lists.scores) > program.max_items:
            return None
        if program.by_label:
            classes = program.classes._replace(codes=program.classes.codes[attribute.codes])
        else:
            classes = ItemClasses(attribute.codes, *attribute.matrix(), program.classes.scored)
        (_, weights, rankings, blocks), results, _, pending = call_simplex(
            lists, classes, program.goals
        )
        utility, greedy, gap = results["utility"], results["greedy"], results["gap"]
        figures = utility.item(), greedy.item(), gap.item()
        return None if pending else (*figures, weights, rankings, blocks)


# The call for any constraints that equal the given ones, which must all be `PREPARABLE`.
prepare = lru_cache(maxsize=256)(PreparedCall)
_layout = lru_cache(maxsize=4096)(Layout)


@lru_cache(maxsize=4096)
def _offsets(length: int) -> np.ndarray:
    return np.array([0, length])


def _prepare_program(problem: Problem, attribute: Attribute) -> PreparedProgram | None:
    """What `problem` shares with all that have its key, if that is enough for the simplex."""
    classes = problem.item_classes()
    by_label = classes.codes is not attribute.codes
    varies = linear(problem) is not problem or (by_label and attribute.members)
    if varies or transport_terms(problem):
        return None
    _, examples = np.unique(attribute.codes, return_index=True)
    classes = classes._replace(codes=classes.codes[examples])
    return PreparedProgram(brief_items(problem), encode_goals(problem.goals, 1), classes, by_label)


@kernel
def _are_usual(scores: Array, by_score: bool, stop: float) -> bool:
    """Whether every item is a candidate, with merit if that is `by_score`, and suits a cascade."""
    least, usual = LEAST_MERIT if by_score else -MODERATE, True
    for score in scores:
        usual &= (least <= score <= MODERATE) & (0 <= score * stop <= 1)
    return usual


@kernel
def _by_transport(
    scores: Array, labels: Array, v: Array, ratio: float, by_score: bool
) -> Solved | None:
    """Check one list, encode its integer `labels`, and solve it by transport if that suits."""
    codes, starts = np.empty(len(scores), np.int32), np.zeros(2, np.int64)
    groups, starts[1] = len(encode_integers(labels, codes)), len(scores)
    small = 0 < groups <= MAX_GROUPS and len(scores) <= CHUNK
    if small and suits(groups, ratio, len(v)) and _are_usual(scores, by_score, 0.0):
        (_, weights, rankings, blocks), results, _, pending = solve(
            scores, starts, codes, v, groups, ratio, by_score
        )
        if not pending:
            return results[0].utility, results[0].greedy, results[0].gap, weights, rankings, blocks
    return None


class PreparedSolution(Solution):
    """A `Solution` that states its problem only when a report needs it."""

    status, method = "optimal", "exact"

    def __init__(
        self,
        scores: np.ndarray,
        slots: Slots,
        layout: Layout,
        groups: object,
        constraints: tuple[Constraint, ...],
    ) -> None:
        self._scores, self._slots, self.layout = scores, slots, layout
        self._groups, self._constraints = groups, constraints

    def finish(self, utility: float, greedy: float, gap: float, *arrays: Array) -> Solution:
        """This solution, with what a kernel `Solved`."""
        self.utility = self.attainable_utility = utility
        self.greedy_utility, self.gap = greedy, gap
        self.policy = Mixture(_offsets(len(self._scores)), _offsets(len(arrays[0])), *arrays)
        return self

    @cached_property
    def lists(self) -> Lists:
        return Lists(self._scores, _offsets(len(self._scores)), self._slots)

    @cached_property
    def problem(self) -> Problem:  # type: ignore[override]
        groups = self._groups
        groups = groups if isinstance(groups, Groups) else Groups(groups, self.layout)
        return state_problem(self.lists, groups, self._constraints)

    def _duals(self) -> Duals:
        """Few calls want the multipliers, so they are found again and not kept."""
        return solve_exact(self.problem).duals()

    def _named(self, rankings: np.ndarray) -> np.ndarray:
        """Without rules every slot is filled, so a draw need not wait for `lists`."""
        return rankings if self.layout.ids is None else super()._named(rankings)
