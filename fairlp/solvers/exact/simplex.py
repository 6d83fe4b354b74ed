"""One linear program a list, handed to the compiled simplex."""

from typing import NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp._kernels.kinds import LOSS, RATIO, SCORE, SOLVED
from fairlp.errors import SolverError
from fairlp.model.attention import Slots
from fairlp.model.lists import Lists
from fairlp.model.problem import Problem
from fairlp.model.rows import Rows
from fairlp.results.mixture import Mixture, join

# Up to this k, inserting into a sorted shortlist beats sorting the list.
INSERTION_LIMIT = 128

_UTILITY = np.array([-1, 0, 0])
_UNSORTED = np.empty(0, np.int64)


class Vertex(NamedTuple):
    """Each list's optimal mixture. A list that was not solved has no rankings."""

    policy: Mixture
    multipliers: np.ndarray  # (lists, measures)
    outcome: np.ndarray  # SOLVED, INFEASIBLE or FAILED
    loss: np.ndarray  # greedy utility less the policy's
    greedy_utility: np.ndarray
    gap: np.ndarray
    reached: np.ndarray  # the goal's ratio, or the widening that its bounds need
    choice: np.ndarray  # whether ties might allow a higher ratio at no cost

    def with_lists(self, which: np.ndarray, other: "Vertex") -> "Vertex":
        """A copy in which the lists `which` have the results in `other`."""
        index = np.arange(len(self.loss))
        index[which] = len(index) + np.arange(len(which))
        arrays = (np.concatenate(pair)[index] for pair in zip(self[1:], other[1:], strict=True))
        return Vertex(join([self.policy, other.policy]).take(index), *arrays)


def optimise(
    problem: Problem, goal: int | None = None, group: int | None = None, ease: float = 0.0
) -> Vertex:
    """Maximise utility or, with a `goal`, come as near to ``problem.rows[goal]`` as the rest allow.

    Near means the highest ratio, or the least widening of the bounds: those of one `group`, or
    of all.
    """
    rows = problem.rows
    if goal is not None or ease or len(rows) != 1 or not _is_pair(rows[0], problem.lists.slots):
        return _run(problem, False, goal, group, ease)
    vertex = _run(problem, True)
    if not np.count_nonzero(vertex.outcome):
        return vertex
    lost = np.flatnonzero(vertex.outcome)
    return vertex.with_lists(lost, _run(problem.take(lost), False))


def _is_pair(rows: Rows, slots: Slots) -> bool:
    two = rows.rule == RATIO and len(rows.labels) == 2
    return two and type(rows.ratio) is float and not slots.separate


def _run(
    problem: Problem,
    pair: bool,
    goal: int | None = None,
    group: int | None = None,
    ease: float = 0.0,
) -> Vertex:
    lists, slots = problem.lists, problem.lists.slots
    cells, table, factors = problem.cells()
    worst = summed = False
    for rows in problem.rows:
        summed |= rows.merit == SCORE
        worst |= rows.gain == SCORE or (rows.gain == LOSS and bool(np.max(rows.lower) > -np.inf))
    visits = visit_order(lists)
    *shortlist, blocks = _kernels.shortlist.shortlist(
        lists.scores, lists.starts, cells, table.shape[1], slots.k, worst, summed, visits
    )
    edges, _, values, _ = shortlist
    if pair:
        first, weights, rankings, summary, multipliers = _kernels.pair.solve(
            *shortlist, rows.ratio, worst, int(summed), slots.position_weights, slots.order
        )
    else:
        terms, limits = _pack(problem)
        paths = np.empty((7, np.max(edges[:, -1] - edges[:, 0]))) if slots.separate else None
        first, weights, rankings, summary, multipliers = _kernels.simplex.solve(
            *shortlist, terms, table, factors, limits, *slots, paths, _aim(terms, goal, group), ease
        )
    if np.count_nonzero(summary[5]) and not _slots_tie(slots):
        # Adding 0 turns −0 into 0, so that equal scores have equal bits.
        summary[5] *= _kernels.ties.cross_cells(
            edges, (values[: edges[-1, -1]] + 0.0).view(np.int64)
        )
    return Vertex(Mixture(lists.starts, first, weights, rankings, blocks), multipliers, *summary)


def _aim(terms: np.ndarray, goal: int | None, group: int | None) -> np.ndarray:
    """The kernel's `goal`: a term, and the measures whose bounds may widen."""
    if goal is None:
        return _UTILITY
    first, last = terms[goal, 3:]
    return np.array(
        [goal, first, last] if group is None else [goal, first + group, first + group + 1]
    )


def _slots_tie(slots: Slots) -> bool:
    """Whether exposure can move between slots at no cost in utility."""
    v = slots.position_weights
    return slots.separate and (v.min() == 0 or len(np.unique(v)) < len(v))


def optimise_feasible(
    problem: Problem, goal: int | None = None, group: int | None = None
) -> Vertex:
    """`optimise` for rows that some policy is known to meet, if only just."""
    vertex = optimise(problem, goal, group)
    for ease in (1e-12, 1e-11, 1e-10):
        lost = np.flatnonzero(vertex.outcome != SOLVED)
        if not len(lost):
            return vertex
        vertex = vertex.with_lists(lost, optimise(problem.take(lost), goal, group, ease))
    if (vertex.outcome != SOLVED).any():
        raise SolverError(
            "the exact solver found no policy that passes its check, because the problem is too "
            "badly scaled. Round scores or coefficients that are negligible beside the rest to 0."
        )
    return vertex


def visit_order(lists: Lists) -> np.ndarray:
    """For the shortlist kernel: each list's items by falling score if k is large, else nothing."""
    if lists.slots.k <= INSERTION_LIMIT:
        return _UNSORTED
    return np.concatenate([np.argsort(-u) for u in np.split(lists.scores, lists.starts[1:-1])])


def _pack(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The rows as the kernel's `terms` and `limits`."""
    terms, count, shared = [], 0, True
    for rows in problem.rows:
        terms.append((rows.rule, rows.gain, rows.merit, count, count + len(rows.labels)))
        count += len(rows.labels)
        shared &= type(rows.ratio) is type(rows.lower) is type(rows.upper) is float
    limits = np.empty((1 if shared else problem.lists.size, 4, count))
    for rows, (*_, first, last) in zip(problem.rows, terms, strict=True):
        limits[:, 0, first:last] = rows.lower
        limits[:, 1, first:last] = rows.upper
        limits[:, 2, first:last] = rows.ratio if shared else np.reshape(rows.ratio, (-1, 1))
        limits[:, 3, first:last] = rows.sizes
    return np.array(terms, np.int64).reshape(-1, 5), limits
