"""The best policy of one list whose best ranking is a sort: a dual simplex with long steps.

Without rules, the exposures that policies can give form the permutahedron of the slots' weights v.
The program maximises ``u·e`` over it, under the rows of the simplex's `master`. At multipliers y on
those rows, an item's *priced score* is ``u − y·A``, and the dual bound is

    y·rhs + Σ_j v_j·(the j-th greatest priced score),

which is convex and piecewise linear. This minimises it by going from vertex to vertex.

At a vertex, some neighbours in the order tie. A tie is a basic variable, a *link*, whose value is
the exposure that the upper item passes to the lower. Items that are linked form a *chain*. If a
chain is sorted by exposure and no link is negative, its slots can give it those exposures.

The ratio test is Barrodale and Roberts's long step. It goes on past each tie that it meets, for as
long as the bound falls. So it needs few pivots, and with ten groups or more it is several times as
fast as the simplex over rankings.

The steps for one list are:

1. Cut the list to its shortlist, and write the rows (here, and `tableau`).
2. Pivot to the optimum (`pivots`).
3. Turn the items' exposures into a mixture of a few rankings (`blend`).
4. Check the mixture's goals, and its utility against the dual bound (here).

A list that fails anywhere, as an infeasible one does, is left to the simplex over rankings.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, Record, add_scaled, apart, kernel, segment, step, unsigned
from fairlp.model import FAILED, RATIO, VERIFIED
from fairlp.problem import ItemClasses
from fairlp.ranking import (
    RunSorter,
    Shortlist,
    longest_list,
    new_run_sorter,
    new_shortlist,
    select_shortlist,
    top_k,
    trim_shortlist,
)
from fairlp.solvers.kernel_output import KernelOutput, Returned, close_list, new_output, returned
from fairlp.solvers.long_step.blend import Tracks, blend
from fairlp.solvers.long_step.pivots import optimise
from fairlp.solvers.long_step.tableau import Tableau, chain_end, guess_multipliers, start_tableau
from fairlp.solvers.simplex.master import (
    Aim,
    SimplexMaster,
    check_goals,
    has_unpriced_ratio,
    new_master,
    state_master,
    write_multipliers,
)

MAX_ENTRIES = 2**22  # The matrix is dense, so a shortlist's length times its measures is limited.


class LongStepTask(NamedTuple):
    """The lists, and what is asked of them."""

    scores: Array
    starts: Array
    v: Array  # position weights
    goals: Array  # this and the next two are the `EncodedGoals`
    limits: Array
    worst: bool
    halt: Array  # another thread sets its one entry to stop the work


class LongStepWorkspace(NamedTuple):
    """Room for any one of the lists."""

    sorter: RunSorter
    shortlist: Shortlist
    master: SimplexMaster
    tableau: Tableau
    tracks: Tracks
    greedy: Array  # the greedy ranking, in shortlist indices


@step
def max_slots(measures: int) -> int:
    """The most slots at which this method beats the simplex over rankings.

    A long step passes about k² ties, so with few measures and many slots a few sorts are quicker.
    """
    return 40 + 4 * measures


@kernel
def solve(task_fields: tuple, class_fields: tuple) -> Returned:
    """Solve each list. One that is FAILED has no rankings.

    The arguments are the fields of two named tuples, as numba reads plain tuples faster.
    """
    task, classes = LongStepTask(*task_fields), ItemClasses(*class_fields)
    longest, k, measures = longest_list(task.starts), len(task.v), task.limits.shape[1]
    runs, rows = min(longest, len(classes.first)), 2 * measures
    size = min(longest, runs * k * (1 + task.worst))  # of the longest shortlist
    shown = min(size, min(k, max_slots(measures)) + rows)  # Each link may show one more item.
    columns = size + rows + len(task.goals)
    # Arrays of one type are allocated together, since a single short list feels each allocation.
    reals, integers = np.empty((9 + rows, columns + 1)), np.empty((4, columns + 1), np.int64)
    master = new_master(task.goals, measures, Aim(-1, 0, 0), task.halt)
    tableau = Tableau(
        master.rows, integers[0], reals[0], reals[1], reals[2], k, reals[3], reals[9:], integers[1],
        integers[2], reals[4], reals[5], np.empty((rows, rows + 1)), reals[6],
    )  # fmt: skip
    workspace = LongStepWorkspace(
        new_run_sorter(longest, runs, False), new_shortlist(size, False), master, tableau,
        Tracks(np.empty((shown, shown), np.int32), reals[7], tableau.v, reals[8]), integers[3],
    )  # fmt: skip
    output = new_output(task.starts, k, shown, measures)
    _solve_each(task, classes, workspace, output)
    return returned(output)


@apart
def _solve_each(
    task: LongStepTask, classes: ItemClasses, workspace: LongStepWorkspace, output: KernelOutput
) -> int:
    sorter, full = workspace.sorter, workspace.tableau
    for at, result in enumerate(output.results):
        own = segment(task.starts, at)
        scores, no_rules = task.scores[own], classes.codes[:0]
        k = min(len(task.v), len(scores))
        runs = select_shortlist(
            sorter, scores, classes.codes[own], no_rules, k, task.worst, workspace.shortlist,
            output.blocks[own],
        )  # fmt: skip
        shortlist, greedy = trim_shortlist(workspace.shortlist, runs), workspace.greedy[:k]
        top_k(shortlist.scores, greedy, sorter.reals[1], sorter.integers[1])
        n, falls = len(shortlist.scores), True
        full.v[k : n + 1].fill(0.0)
        for j, index in enumerate(greedy):
            full.v[j], falls = task.v[j], falls & (task.v[j] <= task.v[max(j - 1, 0)])
            result.greedy += task.v[j] * shortlist.scores[index]
        master = state_master(
            workspace.master, task.limits, at, sorter, shortlist, classes, task.v[:k],
            abs(result.greedy) or 1.0, 0.0,
        )  # fmt: skip
        rows, present = master.rows[1:], 0
        for measure in master.measures:  # No list's method may depend on the other lists.
            present += measure.scale > 0
        columns = n + len(rows) + len(master.goals)
        tableau = Tableau(
            rows, full.order[:n], full.reduced[:columns], full.rate[:columns],
            full.column[: len(rows)], k, *full[6:],
        )  # fmt: skip
        start_tableau(tableau, master.measures, shortlist, classes)
        if len(master.goals) == 1 and master.goals[0].kind == RATIO and present == runs:
            guess_multipliers(tableau, master.measures, shortlist, greedy)
        _sort(tableau, sorter)
        if (
            falls
            and k <= max_slots(present)
            and optimise(tableau, task.halt)
            and _write_mixture(tableau, master, workspace, output, at)
            and _is_optimal(tableau, master, shortlist.scores, greedy, result)
        ):
            write_multipliers(master, output.multipliers[at])
            close_list(output, at, k, sorter, shortlist, has_unpriced_ratio(master))
        else:
            result.outcome, output.first[at + 1] = FAILED, output.first[at]
    return 0


@step
def _sort(tableau: Tableau, sorter: RunSorter) -> None:
    """Put the k best items at the first multipliers in `order`, and then the others."""
    order, is_shown, k = tableau.order, tableau.rate, tableau.k
    top_k(tableau.reduced[: len(order)], order[:k], sorter.reals[1], sorter.integers[1])
    is_shown.fill(0.0)
    for index in order[:k]:
        is_shown[unsigned(index)] = 1.0
    other = 0
    while k < len(order):  # Every item is written, but only one that is not shown is kept.
        order[unsigned(k)] = other
        k, other = k + (not is_shown[unsigned(other)]), other + 1


@step
def _write_mixture(
    tableau: Tableau,
    master: SimplexMaster,
    workspace: LongStepWorkspace,
    output: KernelOutput,
    at: int,
) -> bool:
    """Write the rankings and measure them. Returns whether they alone meet the goals."""
    tracks, scores, result = workspace.tracks, workspace.shortlist.scores, output.results[at]
    shown = tableau.order[: chain_end(tableau, tableau.k - 1)]
    exposure, received = tableau.rate[: len(shown)], 0.0
    for j, index in enumerate(shown):
        passed = tableau.x[unsigned(tableau.position[unsigned(index)])]
        exposure[j], received = tableau.v[j] + (received - passed), passed
    first, loss = output.first[at], 0.0
    output.first[at + 1] = first + blend(tracks, exposure)
    exposure.fill(0.0)
    for r in range(output.first[at + 1] - first):
        output.weights[first + r] = tracks.weights[r]
        for i, index in enumerate(shown):
            j = unsigned(tracks.slot[r, i])
            if j < tableau.k:
                part, score = tracks.weights[r] * tableau.v[j], scores[unsigned(index)]
                output.rankings[first + r, j], exposure[i] = index, exposure[i] + part
                loss += part * (scores[unsigned(workspace.greedy[j])] - score)
    for i, row in enumerate(tableau.rows):
        mixed = 0.0
        for j, index in enumerate(shown):
            mixed += exposure[j] * tableau.matrix[i, unsigned(index)]
        row.mixed = mixed
    result.loss = max(loss, 0.0)
    for j, index in enumerate(shown):
        result.utility += exposure[j] * scores[unsigned(index)]
    return check_goals(master) <= VERIFIED


@step
def _is_optimal(
    tableau: Tableau, master: SimplexMaster, scores: Array, greedy: Array, result: Record
) -> bool:
    """Write the rows' multipliers and the gap, and check that the gap is rounding.

    The bound is worked out afresh from the multipliers. The j-th greatest priced score is at most
    the greatest from ``order[j]`` on, and equals it if the order is right.
    """
    n, charge = len(scores), tableau.rate
    gap, size, greatest = result.loss, result.loss, 0.0
    charge.fill(0.0)
    for i, row in enumerate(tableau.rows):
        y = -tableau.reduced[n + i] if row.equal else max(-tableau.reduced[n + i], 0.0)
        add_scaled(charge, y, tableau.matrix[i])
        gap, size, row.y = gap + y * row.rhs, size + abs(y * row.mixed), y / master.loss_unit
        greatest = max(greatest, abs(row.mixed - row.rhs))
    for level in charge[n + len(tableau.rows) :]:  # Rounding may leave a level a little profit.
        gap += max(-level, 0.0) * greatest
    best, most, total = unsigned(0), -np.inf, 0.0
    for j in range(n - 1, -1, -1):
        index = unsigned(tableau.order[j])
        priced = scores[index] - charge[index]
        best, most = index if priced > most else best, max(most, priced)
        if j < len(greedy):
            gap += tableau.v[j] * (scores[best] - scores[unsigned(greedy[j])] - charge[best])
            total += tableau.v[j]
    result.gap = min(max(gap, 0.0) + 1e-13 * size, result.loss)  # No policy beats the greedy one.
    return result.gap <= 1e-10 * (result.loss + total * abs(scores[greedy[len(greedy) // 2]]))
