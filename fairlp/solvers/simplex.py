"""One linear program a list, handed to the compiled simplex."""

from typing import NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp._kernels.kinds import LOSS, SCORE, SOLVED
from fairlp.errors import SolverError
from fairlp.policy.mixture import Mixture, join
from fairlp.problem.lists import Lists
from fairlp.problem.problem import Problem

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
    lists, slots = problem.lists, problem.lists.slots
    cells, table, factors = problem.cells()
    terms, limits = _pack(problem)
    worst = summed = False
    for rows in problem.rows:
        summed |= rows.merit == SCORE
        worst |= rows.gain == SCORE or (rows.gain == LOSS and np.max(rows.lower) > -np.inf)
    *shortlist, blocks = _kernels.shortlist.shortlist(
        lists.scores,
        lists.starts,
        cells,
        table.shape[1],
        slots.k,
        bool(worst),
        summed,
        visit_order(lists),
    )
    aim = _UTILITY
    if goal is not None:
        first, last = terms[goal, 3:]
        aim = np.array(
            [goal, first, last] if group is None else [goal, first + group, first + group + 1]
        )
    first, weights, rankings, summary, multipliers = _kernels.simplex.solve(
        *shortlist, terms, table, factors, limits, *slots, slots.separate, aim, ease
    )
    return Vertex(Mixture(lists.starts, first, weights, rankings, blocks), multipliers, *summary)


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
