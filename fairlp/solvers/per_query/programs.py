"""One linear program a list, handed to the kernels."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fairlp.errors import SolverError
from fairlp.inputs import Attribute, Slots
from fairlp.model import COUNT, LOSS, RATIO, SCORE, SOLVED
from fairlp.policy import Mixture
from fairlp.problem import Problem
from fairlp.ranking import NO_RULES, RuleTables
from fairlp.solvers.found import PAIR, RESULT, RUNAWAY, TRANSPORT, quickest
from fairlp.solvers.per_query.answer import Answer, on_lists
from fairlp.solvers.simplex import state as simplex_state
from fairlp.solvers.simplex.driver import solve
from fairlp.solvers.transport.driver import solve as solve_transport
from fairlp.solvers.transport.pair import solve as solve_pair
from fairlp.threads import interruptibly

CHUNK = 200_000  # candidates of the plainest kind: enough to hide Python's overhead

_ALL_SLOTS, _GO_ON = np.empty(0, np.int64), np.zeros(1, np.int64)
_UTILITY = -1, 0, 0  # the `Aim` at no goal
_flags = lru_cache(maxsize=256)(np.full)


def optimise(problem: Problem) -> Answer:
    """Maximise each list's utility, with the quickest kernel that suits the problem."""
    lists, goals, rules = problem[:3]
    v, w, _, stop = lists.slots[:4]
    if len(goals) != 1 or rules is not None or stop or w is not v:
        return by_simplex(problem)
    _, (labels, codes, members, gain, merit, _), kind, ratio = goals[0][:4]
    if (
        kind != RATIO
        or type(ratio) is not float
        or members is not None
        or merit not in (COUNT, SCORE)
    ):
        return by_simplex(problem)
    task = lists.scores, lists.starts, codes, len(labels), ratio, gain, merit, v
    kernel = quickest(len(labels), ratio, gain, merit, len(v))
    if kernel == PAIR:
        answer = _run(solve_pair, task, problem, len(labels), 0)
    elif kernel == TRANSPORT:
        answer = _run(solve_transport, task, problem, len(labels), 2 * len(v))
    else:
        return by_simplex(problem)
    if answer.pending and len(lost := np.flatnonzero(answer.results["outcome"])):
        return answer.with_lists(lost, on_lists(lost, by_simplex, problem))
    return answer


def by_simplex(
    problem: Problem, goal: int | None = None, group: int | None = None, ease: float = 0.0
) -> Answer:
    """Maximise utility, or come as near to ``problem.goals[goal]`` as the other goals allow.

    Near means the highest ratio, or the least widening of the bounds: those of one `group`, or
    of all.
    """
    lists, rules = problem.lists, problem.rules
    goals, limits, _ = packed = _pack(problem)
    aim, halt = _UTILITY, np.zeros(1, np.int64)
    if goal is not None:
        first, last = int(goals[goal].first), int(goals[goal].last)
        aim = (goal, first, last) if group is None else (goal, first + group, first + group + 1)
    laws = NO_RULES if rules is None else rules.tables
    task = _task(lists, problem.item_classes(), laws, packed, aim, ease, halt)
    answer = _run(solve, task, problem, limits.shape[1], 0, halt)
    if rules and answer.pending and (lost := answer.results["outcome"] == RUNAWAY).any():
        raise rules.search_limit_error(int(lost.argmax()))
    return answer


def by_one_ratio(
    scores: np.ndarray, starts: np.ndarray, slots: Slots, groups: Attribute, terms: Any
) -> tuple[Mixture, float, float, float] | None:
    """`by_simplex` for one short list under a `plain_ratio`, without its `Problem`.

    Returns the policy, utility, greedy utility and gap; or None if it needs another stage.
    """
    (ratio, gain, merit), count = terms, len(groups.labels)
    packed = _remembered(1, (False, RATIO, gain, merit, count, 0.0, 0.0, ratio, 1.0))
    cells = groups.codes, *groups.matrix(), _flags(count, gain == SCORE)
    task = _task((scores, starts, slots, None), cells, NO_RULES, packed, _UTILITY, 0.0, _GO_ON)
    first, weights, rankings, blocks, results, _ = found = _room(1, len(scores), slots.k, count, 0)
    _, used, pending = solve(task, found, 0)
    if pending:
        return None
    utility, greedy, gap = results.item(0)[3:6]
    return Mixture(starts, first, weights[:used], rankings[:used], blocks), utility, greedy, gap


def _task(
    lists: Any, cells: Any, rules: RuleTables, packed: Any, aim: Any, ease: float, halt: np.ndarray
) -> tuple[Any, ...]:
    """The simplex's `Task`, as plain tuples, from the fields of `Lists` and `ItemClasses`."""
    (scores, starts, slots, filled), (goals, limits, worst) = lists, packed
    return (
        scores, starts, _ALL_SLOTS if filled is None else filled, slots.position_weights,
        slots.exposure_weights, slots.stop, goals, limits, worst or slots.stop > 0, aim, ease, halt,
    ), cells[:], rules[:]  # fmt: skip


def by_feasible_simplex(
    problem: Problem, goal: int | None = None, group: int | None = None
) -> Answer:
    """`by_simplex` for goals that some policy is known to meet, if only just."""
    answer, eases = by_simplex(problem, goal, group), [1e-10, 1e-11, 1e-12, 1e-13]
    while len(lost := np.flatnonzero(answer.results["outcome"] != SOLVED)):
        if not eases:
            raise SolverError(
                "the exact solver found no policy that passes its check, because the problem is "
                "too badly scaled. Round scores or coefficients that are negligible beside the "
                "rest to 0."
            ).about(lost[0])
        eased = on_lists(lost, by_simplex, problem, goal, group, eases.pop())
        answer = answer.with_lists(lost, eased)
    return answer


def chunk_items(problem: Problem) -> int:
    """How many candidates to solve in one call: few enough that Ctrl-C acts at once."""
    longest = int(np.diff(problem.lists.starts).max())
    measures = sum(min(len(goal.measures.labels), longest) for goal in problem.goals)
    return CHUNK // _effort(problem, measures)


def _effort(problem: Problem, measures: int) -> int:
    """Roughly the time that a candidate takes, against one in two groups."""
    slots, pivots = problem.lists.slots, max(1, measures**2 // 32, measures**3 // 2048)
    if slots.separate:
        return pivots * slots.k * (1 + slots.k // 16)
    return pivots * (1 + slots.k // 4 if slots.stop or problem.rules is not None else 1)


def _run(
    kernel: Callable[..., Any],
    task: Any,
    problem: Problem,
    measures: int,
    spare: int,
    halt: np.ndarray | None = None,
) -> Answer:
    scores, starts, slots, _ = problem.lists
    size, k = len(starts) - 1, len(slots.order)
    if (len(scores) + 16 * k * measures) * _effort(problem, measures) > 10 * CHUNK:
        kernel = partial(_interruptibly, halt, kernel)
    first, weights, rankings, blocks, results, multipliers = _room(
        size, len(scores), k, measures, spare
    )
    done = 0
    while True:
        found = first, weights, rankings, blocks, results, multipliers
        done, used, pending = kernel(task, found, done)
        if done == size:
            policy = Mixture(starts, first, weights[:used], rankings[:used], blocks)
            return Answer(policy, results, multipliers, problem, problem, pending)
        room = len(weights) + (size - done) * -(-used // done)
        weights, rankings = np.resize(weights, room), np.resize(rankings, (room, k))


def _room(size: int, items: int, k: int, measures: int, spare: int) -> tuple[np.ndarray, ...]:
    """A `Found` with three rankings a list, as few need the most possible."""
    room = 3 * size + 2 * measures + spare
    return (
        np.zeros(size + 1, np.int64), np.empty(room), np.empty((room, k), np.int32),
        np.zeros(items, np.int32), np.zeros(size, RESULT), np.zeros((size, measures)),
    )  # fmt: skip


def _interruptibly(halt: np.ndarray | None, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Run the kernel, and on Ctrl-C tell it to `halt`."""
    try:
        return interruptibly(kernel, *arguments)
    except BaseException:
        if halt is not None:
            halt[0] = 1
        raise


def _pack(problem: Problem) -> tuple[np.ndarray, np.ndarray, bool]:
    """The simplex's `goals` and `limits`, and whether a cell's worst candidates can matter."""
    terms: list[Any] = []
    plain = True
    for goal in problem.goals:
        _, (labels, _, _, gain, merit, sizes), kind, ratio, lower, upper = goal[:6]
        terms.append((goal.is_share, kind, gain, merit, len(labels), lower, upper, ratio, sizes))
        plain &= type(lower) is type(upper) is type(ratio) is type(sizes) is float
    return (_remembered if plain else _records)(problem.lists.size, *terms)


def _records(size: int, *terms: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    rows, count, shared, worst = [], 0, True, False
    for share, kind, gain, merit, groups, lower, upper, ratio, _ in terms:
        rows.append((share, kind, gain, merit, count, count + groups, 0, 0, 0, 0, 0))
        count += groups
        shared &= type(ratio) is float and getattr(lower, "ndim", 0) < 2 > getattr(upper, "ndim", 0)
        worst |= gain == SCORE or (gain == LOSS and bool(np.max(lower) > 0))
    state = simplex_state
    limits, first = np.empty((1 if shared else size, count), state.LIMIT), 0
    for *_, groups, lower, upper, ratio, sizes in terms:
        own, first = limits[:, first : first + groups], first + groups
        own["lower"], own["upper"], own["sizes"] = lower, upper, sizes
        own["ratio"] = ratio if shared else np.reshape(ratio, (-1, 1))
    return np.array(rows, state.GOAL), limits, worst


_remembered = lru_cache(maxsize=256)(_records)
