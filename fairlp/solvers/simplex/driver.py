"""The kernel itself: one list after another, in one workspace."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step, unsigned
from fairlp.model import FAILED, SCORE, SOLVED
from fairlp.problem import ItemClasses
from fairlp.ranking import (
    PricingWorkspace,
    Ranker,
    RuleTables,
    RunSorter,
    Shortlist,
    longest_list,
    new_pricing_workspace,
    new_ranker,
    new_run_sorter,
    new_shortlist,
    select_shortlist,
    trim_shortlist,
)
from fairlp.solvers.found import RUNAWAY, Found, has_room, progress
from fairlp.solvers.simplex.phases import solve_list
from fairlp.solvers.simplex.pricing import rank_greedily
from fairlp.solvers.simplex.proof import has_ties, is_unpriced
from fairlp.solvers.simplex.scaling import loss_unit, scale, weigh, write_rows
from fairlp.solvers.simplex.state import BASIC, MEASURE, ROW, Aim, Basis, Master, Pricer


class Task(NamedTuple):
    """The lists, and what is asked of them."""

    scores: Array
    starts: Array
    filled: Array  # the slots that each list fills, or empty for as many as it can
    v: Array
    w: Array
    stop: float
    goals: Array
    limits: Array  # (1 or lists, measures)
    worst: bool  # whether a cell's worst candidates can matter
    aim: tuple[int, int, int]
    ease: float  # loosens every row, for a region too thin to find
    halt: Array
    cells: ItemClasses
    rules: RuleTables


class Workspace(NamedTuple):
    """Room for any one of the lists."""

    sorter: RunSorter
    runs: Shortlist
    ranker: Ranker
    room: PricingWorkspace
    master: Master
    basis: Basis
    owner: Array
    prices: Array  # (2, cells)
    rankings: Array  # (2, k), like the next
    attention: Array


@kernel
def solve(given: Any, arrays: Any, done: int) -> tuple[int, int, bool]:
    """Solve the lists from `done` on, while there is room for their rankings; return `progress`.

    Numba takes plain tuples in sooner. So `given` is three, for a `Task` and its last two fields,
    and `arrays` is one for a `Found`. A list that is not solved gets its greedy ranking.
    """
    task = Task(*(given[0] + (ItemClasses(*given[1]), RuleTables(*given[2]))))
    longest, cells, count = longest_list(task.starts), len(task.cells.first), task.limits.shape[1]
    k, rows, ruled = min(len(task.v), longest), 1 + 2 * count, len(task.rules.codes) > 0
    most = longest if ruled else min(longest, cells)
    places = min(longest, most * k * (1 + task.worst))
    goals = task.goals.copy()  # they are written in, and NumPy copies records slowly
    master = Master(goals, np.empty(count, MEASURE), np.empty(rows, ROW), Aim(*task.aim), task.halt)
    square, rankings = np.empty((2 * rows + 2, rows)), np.empty((rows + 2, k), np.int64)
    basis = Basis(
        np.empty(rows, BASIC), square[2:], square[2 + rows :], rankings[2:], square[0], square[1]
    )
    space = Workspace(
        new_run_sorter(longest, most, False), new_shortlist(places, ruled),
        new_ranker(task.v, task.w, task.stop, places, task.rules),
        new_pricing_workspace(places), master, basis,
        np.empty(places, np.int32), np.empty((2, cells)), rankings, np.empty((2, k)),
    )  # fmt: skip
    return _solve_on(task, space, Found(*arrays), done)


@step
def _solve_on(task: Task, space: Workspace, found: Found, at: int) -> tuple[int, int, bool]:
    while has_room(found, at, len(space.master.rows)):
        pricer, result = _shortlist(task, space, found.blocks, at), found.results[at]
        result.outcome = FAILED if rank_greedily(pricer) else RUNAWAY
        unit = loss_unit(pricer)
        master, whole = _master(task, space, pricer, unit), space.basis
        n = len(master.rows)
        basis = Basis(
            whole.basic[:n], whole.column, whole.inverse, whole.ranking, whole.entering[:n],
            whole.image[:n],
        )  # fmt: skip
        solve_list(pricer, master, basis, unit, task.ease > 0, result)
        if result.outcome == SOLVED and master.aim.goal < 0 and is_unpriced(master):
            result.choice = has_ties(pricer, basis, space.sorter)
        _write(pricer, master, basis, unit, found)
        at += 1
    return progress(found, at)


@step
def _shortlist(task: Task, space: Workspace, blocks: Array, at: int) -> Pricer:
    begin, end = task.starts[at], task.starts[at + 1]
    k = task.filled[at] if len(task.filled) else min(len(task.v), end - begin)
    classes, codes = task.cells.codes[begin:end], task.rules.codes[begin:end]
    count = select_shortlist(
        space.sorter,
        task.scores[begin:end],
        classes,
        codes,
        max(k, 1),
        task.worst,
        space.runs,
        blocks[begin:end],
    )
    runs, slope, offset = trim_shortlist(space.runs, count), space.prices[0], space.prices[1]
    for r in range(count):
        for place in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            space.owner[place] = runs.item_class[r]
    rankings, attention = space.rankings, space.attention
    return Pricer(
        space.ranker, at, runs, space.room, task.cells, space.owner, slope, offset,
        rankings[0, :k], attention[0, :k], rankings[1, :k], attention[1, :k],
    )  # fmt: skip


@step
def _master(task: Task, space: Workspace, pricer: Pricer, unit: float) -> Master:
    """State the program of a list whose loss has this `unit`."""
    whole = space.master
    limits, summed, exposure = task.limits[min(pricer.at, len(task.limits) - 1)], False, 0.0
    for goal in task.goals:
        summed |= (goal.gain == SCORE) | (goal.merit == SCORE)
    for j in range(len(pricer.ranking)):
        exposure += task.w[j]
    weigh(pricer, space.sorter, whole.measures, summed)
    n, rows = task.starts[pricer.at + 1] - task.starts[pricer.at], 1
    whole.rows[0].rhs = 1.0
    for f in range(len(task.goals)):
        scale(whole.goals[f], whole.measures, limits, n, exposure, unit)
        write_rows(whole, f, limits, exposure, task.ease)
        rows = whole.goals[f].end
    return Master(whole.goals, whole.measures, whole.rows[:rows], whole.aim, task.halt)


@step
def _write(pricer: Pricer, master: Master, basis: Basis, unit: float, found: Found) -> None:
    row = found.first[pricer.at]
    for p in range(len(basis.basic)):
        if basis.basic[p].weight > 0:
            found.weights[row] = basis.basic[p].weight
            for j in range(found.rankings.shape[1]):
                shown = j < len(pricer.ranking)
                found.rankings[row, j] = pricer.runs.items[basis.ranking[p, j]] if shown else -1
            row += 1
    found.first[pricer.at + 1] = row
    for own in master.rows[1:]:
        price = own.sign * own.y * unit / master.goals[own.goal].unit
        found.multipliers[pricer.at, own.measure] += price
