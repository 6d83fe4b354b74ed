"""One linear program a list, handed to the kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp._kernels.found import RUNAWAY
from fairlp._kernels.kinds import COUNT, LOSS, RATIO, SCORE, SOLVED
from fairlp._kernels.ranker import NO_RULES
from fairlp._kernels.simplex.driver import Task
from fairlp._kernels.simplex.state import GOAL, LIMIT, Aim
from fairlp.errors import SolverError
from fairlp.model.problem import Problem
from fairlp.results.mixture import Mixture, join

CHUNK = 200_000  # candidates of the plainest kind: enough to hide Python's overhead
TRANSPORT_SLOTS = 32  # its time grows as their cube

_UTILITY = Aim(-1, 0, 0)
_ALL_SLOTS = np.empty(0, np.int64)


class Vertex(NamedTuple):
    """Each list's optimal mixture. A list that was not solved has its greedy ranking."""

    policy: Mixture
    results: np.ndarray  # one `RESULT` a list
    multipliers: np.ndarray  # (lists, measures)

    def with_lists(self, which: np.ndarray, other: "Vertex") -> "Vertex":
        """A copy in which the lists `which` have what `other` found."""
        index = np.arange(len(self.results))
        if len(which) == len(index):
            return other
        index[which] = len(index) + np.arange(len(which))
        results, multipliers = self.results.copy(), self.multipliers.copy()
        results[which], multipliers[which] = other.results, other.multipliers
        return Vertex(join([self.policy, other.policy]).take(index), results, multipliers)


def optimise(
    problem: Problem, goal: int | None = None, group: int | None = None, ease: float = 0.0
) -> Vertex:
    """Maximise utility, or come as near to ``problem.goals[goal]`` as the other goals allow.

    Near means the highest ratio, or the least widening of the bounds: those of one `group`, or
    of all.
    """
    if goal is not None or ease or not _has_fixed_totals(problem):
        return _by_simplex(problem, goal, group, ease)
    lists, (only,) = problem.lists, problem.goals
    first, weights, rankings, blocks, results, multipliers = _kernels.transport.solve(
        lists.scores, lists.starts, only.measures.codes, len(only.measures.labels), only.ratio,
        only.measures.merit == SCORE, lists.slots.position_weights,
    )  # fmt: skip
    vertex = Vertex(Mixture(lists.starts, first, weights, rankings, blocks), results, multipliers)
    lost = results["outcome"].nonzero()[0]
    return vertex.with_lists(lost, on_lists(lost, _by_simplex, problem)) if len(lost) else vertex


def _has_fixed_totals(problem: Problem) -> bool:
    """Whether the problem is one of transport, and has few enough slots for that to be quicker."""
    slots = problem.lists.slots
    if len(problem.goals) != 1 or problem.rules is not None or slots.stop or slots.separate:
        return False
    _, measures, kind, ratio = problem.goals[0][:4]
    return (
        kind == RATIO
        and type(ratio) is float
        and (ratio == 1 or len(measures.labels) == 2)
        and measures.members is None
        and measures.gain == COUNT
        and measures.merit in (COUNT, SCORE)
        and slots.k <= TRANSPORT_SLOTS
    )


def _by_simplex(
    problem: Problem, goal: int | None = None, group: int | None = None, ease: float = 0.0
) -> Vertex:
    lists, rules, slots = problem.lists, problem.rules, problem.lists.slots
    goals, limits, worst = _pack(problem)
    aim = _UTILITY
    if goal is not None:
        first, last = int(goals[goal]["first"]), int(goals[goal]["last"])
        aim = Aim(goal, first, last) if group is None else Aim(goal, first + group, first + group + 1)
    filled, halt = _ALL_SLOTS if lists.limits is None else lists.limits, np.zeros(1, np.int64)
    task = Task(
        lists.scores, lists.starts, filled, slots.position_weights, slots.exposure_weights,
        slots.stop, problem.cells(), goals, limits, worst or slots.stop > 0, aim, ease, halt,
    )  # fmt: skip
    solve = partial(_kernels.simplex.solve, task, NO_RULES if rules is None else rules.arrays)
    slow = len(lists.scores) * _effort(problem, limits.shape[1]) > 10 * CHUNK
    *policy, results, multipliers = _interruptibly(solve, halt) if slow else solve()
    if rules is not None and RUNAWAY in results["outcome"]:
        at = int(np.argmax(results["outcome"] == RUNAWAY))
        raise rules.runaway(at).about(at)
    return Vertex(Mixture(lists.starts, *policy), results, multipliers)


def optimise_feasible(
    problem: Problem, goal: int | None = None, group: int | None = None
) -> Vertex:
    """`optimise` for goals that some policy is known to meet, if only just."""
    vertex = optimise(problem, goal, group)
    for ease in (1e-13, 1e-12, 1e-11, 1e-10, None):
        lost = np.flatnonzero(vertex.results["outcome"] != SOLVED)
        if not len(lost) or ease is None:
            break
        vertex = vertex.with_lists(lost, on_lists(lost, optimise, problem, goal, group, ease))
    if len(lost):
        raise SolverError(
            "the exact solver found no policy that passes its check, because the problem is too "
            "badly scaled. Round scores or coefficients that are negligible beside the rest to 0."
        ).about(lost[0])
    return vertex


def on_lists(which: np.ndarray, work: Callable[..., Any], problem: Problem, *more: Any) -> Any:
    """``work(problem, *more)`` on the lists `which` alone; an error still says which of them all."""
    try:
        return work(problem if len(which) == problem.lists.size else problem.take(which), *more)
    except SolverError as error:
        raise error.among(which) from None


def chunk_items(problem: Problem) -> int:
    """How many candidates to solve in one call: few enough that Ctrl-C acts at once."""
    longest = int(np.diff(problem.lists.starts).max())
    measures = sum(min(len(goal.measures.labels), longest) for goal in problem.goals)
    return CHUNK // _effort(problem, measures)


def _effort(problem: Problem, measures: int) -> int:
    """Roughly the time that a candidate takes, against one in two groups."""
    slots = problem.lists.slots
    ranker = slots.k if slots.separate or slots.stop or problem.rules is not None else 1
    return max(1, measures**2 // 32, measures**3 // 2048) * ranker * (slots.k**slots.separate // 16 + 1)


def _interruptibly(solve: Callable[[], Any], halt: np.ndarray) -> Any:
    """Only Python sees Ctrl-C, so wait there for a kernel that runs until `halt` is set."""
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(solve).result()
        finally:
            halt[0] = 1


def _pack(problem: Problem) -> tuple[np.ndarray, np.ndarray, bool]:
    """The kernel's `goals` and `limits`, and whether a cell's worst candidates can matter."""
    goals, count, shared, worst = np.zeros(len(problem.goals), GOAL), 0, True, False
    for f, goal in enumerate(problem.goals):
        measures, first = goal.measures, count
        count += len(measures.labels)
        goals[f] = goal.kind, measures.gain, measures.merit, goal.is_share, first, count, *_UNSET
        shared &= type(goal.ratio) is float and np.ndim(goal.lower) < 2 and np.ndim(goal.upper) < 2
        worst |= measures.gain == SCORE or (measures.gain == LOSS and np.max(goal.lower) > 0)
    limits, first = np.empty((1 if shared else problem.lists.size, count), LIMIT), 0
    for goal in problem.goals:
        own = limits[:, first : (first := first + len(goal.measures.labels))]
        own["lower"], own["upper"], own["sizes"] = goal.lower, goal.upper, goal.measures.sizes
        own["ratio"] = goal.ratio if shared else np.reshape(goal.ratio, (-1, 1))
    return goals, limits, bool(worst)


_UNSET = (0,) * 5
