"""One linear program for each list: the choice of a kernel, the call, and its answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairlp.errors import SolverError
from fairlp.inputs import Lists
from fairlp.model import LOSS, SOLVED
from fairlp.policy import Duals, Mixture, join
from fairlp.problem import ItemClasses, Problem, count_measures
from fairlp.ranking import NO_RULES, RuleTables
from fairlp.solvers import long_step, simplex
from fairlp.solvers.kernel_output import RUNAWAY, Returned
from fairlp.solvers.simplex.master import Aim, EncodedGoals, encode_goals
from fairlp.threads import interruptibly

CHUNK = 200_000  # candidates of the plainest kind: enough to hide Python's overhead
MARGINS = (1e-13, 1e-12, 1e-11, 1e-10)  # by how much each retry loosens rows that barely hold

_ALL_SLOTS, _NEVER_HALT, _UTILITY = np.empty(0, np.int64), np.zeros(1, np.int64), Aim()


@dataclass
class QueryAnswer:
    """Each list's optimal mixture. A list that was not solved has its greedy ranking."""

    policy: Mixture
    results: np.ndarray  # one `RESULT` a list
    multipliers: np.ndarray  # (lists, measures)
    pending: bool  # whether the kernel left any list unsolved, or tied
    relaxed: Problem  # linear goals, loosened just enough in the lists that cannot meet them
    settled: Problem  # `relaxed` with ratios raised as far as ties allow; may end in extra goals

    @property
    def utility(self) -> np.ndarray:
        return self.results["utility"]

    @property
    def greedy_utility(self) -> np.ndarray:
        return self.results["greedy"]

    @property
    def gap(self) -> np.ndarray:
        return self.results["gap"]

    @property
    def closest(self) -> np.ndarray:
        """Which lists' goals cannot all hold."""
        return self.results["closest"]

    def duals(self) -> Duals:
        """The first list's multipliers."""
        return Duals.by_label(self.relaxed.goals, self.multipliers[0], self.relaxed.constraints)

    def update(self, which: np.ndarray, other: "QueryAnswer") -> None:
        """Give the lists `which` the policies, results and multipliers of the `other`'s lists."""
        self.results[which], self.multipliers[which] = other.results, other.multipliers
        size = len(self.results)
        if len(which) == size:
            self.policy = other.policy
        else:
            index = np.arange(size)
            index[which] = size + np.arange(len(which))
            self.policy = join([self.policy, other.policy]).take(index)


def maximise_utility(problem: Problem) -> QueryAnswer:
    """The first program of every list, by the quickest kernel that suits the `problem`."""
    return by_simplex(problem, np.arange(problem.lists.size), long_steps=True)


def takes_long_steps(problem: Problem) -> bool:
    """Whether the best ranking is a sort, and the dual simplex is the quicker for some list."""
    slots, measures = problem.lists.slots, count_measures(problem.goals)
    if not problem.ranks_by_sort or any(goal.measures.gain == LOSS for goal in problem.goals):
        return False
    classes = math.prod(goal.measures.matrix().size for goal in problem.goals)
    lengths = np.diff(problem.lists.starts)
    shortlist = min(int(lengths.max()), 2 * slots.k * classes)
    small = shortlist * measures <= long_step.MAX_ENTRIES
    return small and min(slots.k, lengths.min()) <= long_step.max_slots(measures)


def by_simplex(
    problem: Problem,
    which: np.ndarray,
    at: int | None = None,
    group: int | None = None,
    margin: float = 0.0,
    long_steps: bool = False,
) -> QueryAnswer:
    """For the lists `which`: maximise utility, or come as near to goal `at` as the others allow.

    Near means the highest ratio, or the least widening of the bounds of one `group`, or of all.
    With `long_steps`, the dual simplex tries first to maximise utility, if it suits the lists.
    """
    part = problem if len(which) == problem.lists.size else problem.take(which)
    encoded, aim = encode_goals(part.goals, len(which)), _UTILITY
    if at is not None:
        first, last = int(encoded.goals["first"][at]), int(encoded.goals["last"][at])
        aim = Aim(at, first, last) if group is None else Aim(at, first + group, first + group + 1)
    classes, rules = part.item_classes(), part.rule_tables
    if long_steps and takes_long_steps(part):
        answer = _run(part, lambda halt: call_long_step(part.lists, classes, encoded, halt))
        if answer.pending and len(failed := np.flatnonzero(answer.results["outcome"] != SOLVED)):
            answer.update(failed, by_simplex(problem, which[failed]))
        return answer
    answer = _run(
        part, lambda halt: call_simplex(part.lists, classes, encoded, rules, aim, margin, halt)
    )
    if problem.rules and answer.pending and (lost := answer.results["outcome"] == RUNAWAY).any():
        raise problem.rules.search_limit_error(int(which[lost.argmax()]))
    return answer


def by_feasible_simplex(
    problem: Problem,
    which: np.ndarray,
    at: int | None = None,
    group: int | None = None,
    long_steps: bool = False,
) -> QueryAnswer:
    """`by_simplex` for goals that some policy is known to meet, if only just.

    Goals that leave no room should not take `long_steps`, whose success rounding would decide.
    """
    answer = by_simplex(problem, which, at, group, 0.0, long_steps)
    for margin in (*MARGINS, None):
        failed = np.flatnonzero(answer.results["outcome"] != SOLVED)
        if not len(failed):
            break
        if margin is None:
            raise SolverError(
                "the exact solver found no policy that passes its check, because the problem is "
                "too badly scaled. Round scores or coefficients that are negligible beside the "
                "rest to 0."
            ).about(which[failed[0]])
        answer.update(failed, by_simplex(problem, which[failed], at, group, margin))
    return answer


def call_long_step(
    lists: Lists, classes: ItemClasses, encoded: EncodedGoals, halt: np.ndarray = _NEVER_HALT
) -> Returned:
    """The dual simplex's kernel itself."""
    task = lists.scores, lists.starts, lists.slots.position_weights, *encoded, halt
    return long_step.solve(task, classes[:])


def call_simplex(
    lists: Lists,
    classes: ItemClasses,
    encoded: EncodedGoals,
    rules: RuleTables = NO_RULES,
    aim: Aim = _UTILITY,
    margin: float = 0.0,
    halt: np.ndarray = _NEVER_HALT,
) -> Returned:
    """The simplex kernel itself."""
    slots, v = lists.slots, lists.slots.position_weights
    if slots.separate:  # Two slots may have one position weight, or one may have none.
        tied_slots = len({0.0, *v.tolist()}) <= len(v)
    else:  # To a user of endless patience, every order is as good.
        tied_slots = bool(slots.stop and v[-1] == v[0])
    task = (  # These are the fields of a `SimplexTask`.
        lists.scores, lists.starts, _ALL_SLOTS if lists.limits is None else lists.limits, v,
        slots.exposure_weights, slots.stop, tied_slots, encoded.goals, encoded.limits,
        encoded.worst or slots.stop > 0, margin, halt,
    )  # fmt: skip
    return simplex.solve(task, classes[:], rules[:], aim[:])


def _run(problem: Problem, call: Callable[[np.ndarray], Returned]) -> QueryAnswer:
    """The answer of ``call(halt)``, which Ctrl-C can stop."""
    is_brief = len(problem.lists.scores) <= brief_items(problem)
    mixture, results, multipliers, pending = interruptibly(call, is_brief)
    policy = Mixture(problem.lists.starts, *mixture)
    return QueryAnswer(policy, results, multipliers, pending, problem, problem)


def chunk_items(problem: Problem) -> int:
    """How many candidates of a batch to solve in one call."""
    longest = int(np.diff(problem.lists.starts).max())
    measures = sum(min(len(goal.measures.labels), longest) for goal in problem.goals)
    total = len(problem.lists.scores)
    calls = math.ceil(total * _effort(problem, measures) / CHUNK)
    return math.ceil(total / calls)  # Calls of one size keep all the threads busy to the end.


def brief_items(problem: Problem) -> int:
    """How many candidates a kernel solves so soon that Ctrl-C can wait for it."""
    measures = count_measures(problem.goals)
    return 10 * CHUNK // _effort(problem, measures) - 16 * problem.lists.slots.k * measures


def _effort(problem: Problem, measures: int) -> int:
    """Roughly the time that a candidate takes, against one in two groups."""
    slots, pivots = problem.lists.slots, max(1, measures**2 // 32, measures**3 // 2048)
    if slots.separate:
        return pivots * slots.k * (1 + slots.k // 16)
    return pivots if problem.ranks_by_sort else pivots * (1 + slots.k // 4)
