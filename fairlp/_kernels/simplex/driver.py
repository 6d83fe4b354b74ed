"""The kernel itself: one list after another, in one workspace."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.found import RUNAWAY, Found, arrays_of, grown, has_room, new_found
from fairlp._kernels.jit import inline, kernel, step
from fairlp._kernels.kinds import FAILED, SCORE, SOLVED
from fairlp._kernels.ranker import Ranker, Rules, new_ranker
from fairlp._kernels.shortlist import Room, Runs, new_room
from fairlp._kernels.shortlist.capped import shorten
from fairlp._kernels.shortlist.runs import (
    Sorter,
    first_runs,
    longest_list,
    new_runs,
    new_sorter,
)
from fairlp._kernels.simplex.basis import start
from fairlp._kernels.simplex.phases import pursue
from fairlp._kernels.simplex.pivots import OPTIMAL
from fairlp._kernels.simplex.pricing import evaluate, keep_as_greedy, rank_greedily
from fairlp._kernels.simplex.proof import check, has_ties, is_unpriced
from fairlp._kernels.simplex.scaling import loss_unit, scale, weigh, write_rows
from fairlp._kernels.simplex.state import (
    MEASURE,
    ROW,
    Aim,
    Array,
    Basis,
    Master,
    Pricer,
    basis_in,
)

CARES = (0.0, 64.0, 4096.0, 2.0)  # each attempt's; see `optimise`


class Task(NamedTuple):
    """The lists and what is asked of them."""

    scores: Array
    starts: Array
    filled: Array  # the slots that each list fills, or empty for as many as it can
    v: Array
    w: Array
    stop: float
    cells: Any  # a `Cells`
    goals: Array
    limits: Array  # (1 or lists, measures)
    worst: bool  # whether a cell's worst candidates can matter
    aim: Aim
    ease: float  # loosens every row, for a region too thin to find
    halt: Array


class Workspace(NamedTuple):
    """Room for any one of the lists."""

    sorter: Sorter
    runs: Runs
    ranker: Ranker
    room: Room
    master: Master
    owner: Array
    prices: Array  # (2, cells)
    by_slot: Array  # (3, k)
    ranking: Array
    reals: Array  # for the basis
    integers: Array


@kernel
def solve(task: Task, rules: Rules) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Solve every list, and return the arrays of `Found`. One that is not solved stays greedy."""
    space = _new_workspace(task, rules)
    found = new_found(task.starts, len(task.v), task.limits.shape[1], len(space.master.rows))
    done = _solve_on(task, space, found, 0)
    while done < len(task.starts) - 1:
        found = grown(found)
        done = _solve_on(task, space, found, done)
    return arrays_of(found)


@inline
def _new_workspace(task: Task, rules: Rules) -> Workspace:
    longest, cells, count = longest_list(task.starts), len(task.cells.first), task.limits.shape[1]
    k, rows, ruled = min(len(task.v), longest), 1 + 2 * count, len(rules.codes) > 0
    most = longest if ruled else min(longest, cells)
    places = min(longest, most * k * (1 + task.worst))
    master = Master(task.goals, np.empty(count, MEASURE), np.zeros(rows, ROW), task.aim, task.halt)
    master.rows[0].rhs = 1.0
    return Workspace(
        new_sorter(longest, most), new_runs(places, ruled),
        new_ranker(task.v, task.w, task.stop, places, rules), new_room(places), master,
        np.empty(places, np.int32), np.empty((2, cells)), np.empty((3, k)), np.empty(k, np.int64),
        np.empty(rows * (2 * rows + 13)), np.empty(rows * (k + 1), np.int64),
    )  # fmt: skip


@step
def _solve_on(task: Task, space: Workspace, found: Found, done: int) -> int:
    """Solve the lists from `done` on, while there is room for their rankings; count those done."""
    while has_room(found, done, len(space.master.rows)):
        pricer, result = _shortlist(task, space, found.blocks, done), found.results[done]
        master, unit = _state(task, space, pricer, result)
        basis = basis_in(space.reals, space.integers, len(master.rows), len(pricer.ranking))
        _solve_list(pricer, master, basis, unit, task.ease, result)
        result.choice = (
            result.outcome == SOLVED
            and task.aim.goal < 0
            and is_unpriced(master, basis)
            and has_ties(pricer, space.sorter)
        )
        _write(pricer, master, basis, unit, found)
        done += 1
    return done


@inline
def _shortlist(task: Task, space: Workspace, blocks: Array, at: int) -> Pricer:
    begin, end = task.starts[at], task.starts[at + 1]
    k = task.filled[at] if len(task.filled) else min(len(task.v), end - begin)
    own = task.scores[begin:end], task.cells.codes[begin:end], space.ranker.rules.codes[begin:end]
    count = shorten(
        space.sorter, space.ranker, at, own, max(k, 1), task.worst, space.runs, blocks[begin:end]
    )
    runs = first_runs(space.runs, count)
    for r in range(count):
        for place in range(runs.edges[r], runs.edges[r + 1]):
            space.owner[place] = runs.cell[r]
    return Pricer(
        space.ranker, at, runs, space.room, task.cells, space.owner, space.prices[0],
        space.prices[1], space.ranking[:k], space.by_slot[0, :k], space.by_slot[1, :k],
        space.by_slot[2, :k],
    )  # fmt: skip


@inline
def _state(task: Task, space: Workspace, pricer: Pricer, result: Any) -> tuple[Master, float]:
    """Find the greedy ranking, and state the list's program. Also return its unit of loss."""
    whole, limits = space.master, task.limits[min(pricer.at, len(task.limits) - 1)]
    summed, exposure = False, 0.0
    for goal in whole.goals:
        summed |= (goal.gain == SCORE) | (goal.merit == SCORE)
    for j in range(len(pricer.ranking)):
        exposure += task.w[j]
    weigh(pricer, space.sorter, whole, summed)
    result.outcome = FAILED if rank_greedily(pricer) else RUNAWAY
    keep_as_greedy(pricer)
    unit, n, rows = loss_unit(pricer), task.starts[pricer.at + 1] - task.starts[pricer.at], 1
    for f in range(len(whole.goals)):
        scale(whole.goals[f], whole.measures, limits, n, exposure, unit)
        write_rows(whole, f, limits, exposure, task.ease)
        rows = whole.goals[f].end
    return Master(whole.goals, whole.measures, whole.rows[:rows], whole.aim, whole.halt), unit


@step
def _solve_list(
    pricer: Pricer, master: Master, basis: Basis, unit: float, ease: float, result: Any
) -> None:
    """From the greedy ranking, with more care each time an attempt fails. Leaves it as `mix` does."""
    _begin(pricer, master, basis)
    result.greedy, result.gap, result.reached = basis.utility[0], 0.0, 0.0
    if result.outcome == FAILED and master.aim.goal < 0 and check(master, basis.entering) <= 0:
        result.outcome = SOLVED
    for care in CARES:
        if result.outcome == FAILED and (care or not ease):
            result.outcome, result.reached = pursue(pricer, master, basis, 1 / unit, care)
            if result.outcome != SOLVED:
                rank_greedily(pricer)
                _begin(pricer, master, basis)
    result.loss = result.utility = size = 0.0
    for p in range(len(basis.x)):
        if basis.image[p] > 0:
            result.loss += basis.image[p] * basis.loss[p]
            result.utility += basis.image[p] * basis.utility[p]
        size += abs(basis.y[p] * basis.entering[p])
    if result.outcome == SOLVED:
        rounding = 2 * OPTIMAL * (size * unit + result.loss)
        result.gap = max(result.reached * unit + result.loss, 0.0) + rounding


@step
def _begin(pricer: Pricer, master: Master, basis: Basis) -> None:
    """Make the latest ranking the whole mixture."""
    basis.loss[0], basis.utility[0] = evaluate(pricer, master, basis.entering)
    for j in range(len(pricer.ranking)):
        basis.ranking[0, j] = pricer.ranking[j]
    for i in range(len(basis.x)):
        basis.column[0, i], basis.image[i], basis.y[i] = basis.entering[i], i == 0, 0.0
    start(master, basis)


@step
def _write(pricer: Pricer, master: Master, basis: Basis, unit: float, found: Found) -> None:
    row = found.first[pricer.at]
    for p in range(len(basis.x)):
        if basis.image[p] > 0:
            found.weights[row] = basis.image[p]
            for j in range(found.rankings.shape[1]):
                shown = j < len(pricer.ranking)
                found.rankings[row, j] = pricer.runs.items[basis.ranking[p, j]] if shown else -1
            row += 1
    found.first[pricer.at + 1] = row
    for i in range(1, len(basis.x)):
        own = master.rows[i]
        price = own.sign * basis.y[i] * unit / master.goals[own.goal].unit
        found.multipliers[pricer.at, own.measure] += price
