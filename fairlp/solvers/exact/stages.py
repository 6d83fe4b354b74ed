"""The exact path: first the constraints, in order; then utility; then the highest ratio.

Each stage is a linear program for the compiled simplex, run only on the lists that need it.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, COUNT, RATIO, SOLVED
from fairlp.model.constraints import ExposureShare
from fairlp.model.problem import Problem
from fairlp.model.rows import Rows, loss_rows
from fairlp.solvers.exact.simplex import Vertex, optimise, optimise_feasible

# A shortfall that rounding explains; `Solution.violation` stays under 1e-9 with it.
NEGLIGIBLE = 4e-10


class Answer(NamedTuple):
    """The exact policy of each list, and the rows that it was held to."""

    vertex: Vertex
    closest: np.ndarray  # bool: the lists whose rows cannot all hold
    relaxed: Problem  # the problem with those lists' rows loosened just enough
    settled: Problem  # `relaxed` with ratios raised as far as ties allow; may end in extra rows


def solve_exact(problem: Problem) -> Answer:
    """The best policy of each list or, where there is none, the closest."""
    vertex = optimise(problem)
    closest = vertex.outcome != SOLVED
    if not np.count_nonzero(vertex.outcome + vertex.choice):
        return Answer(vertex, closest, problem, problem)

    relaxed = settled = problem
    if closest.any():
        which = np.flatnonzero(closest)
        part = problem.take(which)
        loose = relax(part)
        found = optimise_feasible(loose)
        exposure = found.policy.exposure(part.lists.slots.exposure_weights)
        closest[which] = part.violations(exposure, found.loss).max(0, initial=0.0) > NEGLIGIBLE
        vertex = vertex.with_lists(which, found)
        relaxed = settled = _with_limits(problem, which, loose)
    if vertex.choice.any():
        which = np.flatnonzero(vertex.choice)
        relaxed_rows = relaxed.rows
        extended = relaxed._replace(rows=(*relaxed_rows, *share_parities(relaxed)))
        tight = raise_ratios(extended.take(which), vertex.loss[which])
        found = optimise_feasible(tight)
        # The first solve's multipliers prove this policy too, as it has the same utility.
        gap = vertex.gap[which] + np.maximum(found.loss - vertex.loss[which], 0.0)
        vertex = vertex.with_lists(
            which, found._replace(multipliers=vertex.multipliers[which], gap=gap)
        )
        settled = _with_limits(extended, which, tight)
    return Answer(vertex, closest, relaxed, settled)


def relax(problem: Problem) -> Problem:
    """Loosen each of the rows in turn, as little as those before it allow."""
    held: tuple[Rows, ...] = ()
    for at, rows in enumerate(problem.rows):
        reached = optimise_feasible(problem._replace(rows=(*held, rows)), at).reached
        if rows.rule == RATIO:
            held += (rows._replace(ratio=np.minimum(rows.ratio, reached)),)
            continue
        widening = np.repeat(reached[:, None], len(rows.labels), axis=1)
        if rows.rule == BOUNDS and len(rows.labels) > 1 and reached.any():
            # One group out of reach is no reason to neglect the others.
            for group in range(len(rows.labels)):
                widening[:, group] = 0.0
                trial = problem._replace(rows=(*held, _widen(rows, widening)))
                widening[:, group] = optimise_feasible(trial, at, group).reached
        held += (_widen(rows, widening),)
    return problem._replace(rows=held)


def raise_ratios(problem: Problem, loss: np.ndarray) -> Problem:
    """Raise each ratio in turn as far as it goes, giving up at most `loss` of greedy utility."""
    held = list(problem.rows)
    budget = loss_rows(None, problem.lists, -np.inf, np.maximum(loss, 0.0)[:, None])
    for at, rows in enumerate(problem.rows):
        if rows.rule == RATIO and np.min(rows.ratio) < 1:
            reached = optimise_feasible(problem._replace(rows=(*held, budget)), at).reached
            held[at] = rows._replace(ratio=np.maximum(rows.ratio, reached))
    return problem._replace(rows=tuple(held))


def _widen(rows: Rows, widening: np.ndarray) -> Rows:
    return rows._replace(lower=rows.lower - widening, upper=rows.upper + widening)


def share_parities(problem: Problem) -> list[Rows]:
    """A share has no ratio of its own, so ties go to parity among its groups and the rest."""
    return [
        Rows(rows.constraint, RATIO, (*rows.labels, None), rows.codes, COUNT, COUNT, 0.0)
        for rows in problem.rows
        if isinstance(rows.constraint, ExposureShare)
    ]


def _with_limits(problem: Problem, which: np.ndarray, part: Problem) -> Problem:
    """`problem`, with the ratios and bounds of the lists `which` taken from `part`."""
    size, merged = problem.lists.size, []
    for rows, new in zip(problem.rows, part.rows, strict=True):
        shape = size, len(rows.labels)
        ratio, lower, upper = (
            np.full(size, rows.ratio),
            np.full(shape, rows.lower),
            np.full(shape, rows.upper),
        )
        ratio[which], lower[which], upper[which] = new.ratio, new.lower, new.upper
        merged.append(rows._replace(ratio=ratio, lower=lower, upper=upper))
    return problem._replace(rows=tuple(merged))
