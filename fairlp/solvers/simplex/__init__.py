"""The best policy of one list: a revised simplex whose columns are rankings.

This is column generation (Dantzig and Wolfe, 1960). A policy gives each ranking r a weight θ_r, and
every goal is linear in those weights:

    maximise    −Σ θ_r·loss_r                   the loss is against the greedy ranking
    subject to   Σ θ_r = 1,  θ ≥ 0              row 0
                 Σ θ_r·column_r + slack = rhs   a row for each bound on a measure

There are too many rankings to list. But at multipliers y on the rows, the column with the greatest
reduced cost is the best ranking under prices on the items, which is usually a sort. When even that
reduced cost is not positive, y proves the mixture optimal.

Each row also has an *elastic* slack, which breaks it at a penalty. So any ranking starts a feasible
basis, and one loop serves as both phases of the simplex.

The steps for one list are:

1. Cut the list to its shortlist, and find the greedy ranking (here, and `pricing`).
2. Scale the measures and write the rows (`master`).
3. Start from the greedy ranking, and raise the penalties until the rows hold, or are shown not to.
   Then check the mixture against the goals (`phases`).
4. For each setting of the penalties, pivot to the optimum (`pivots`). A pivot finds the entering
   column (`pricing`), and then the leaving one and the new inverse (`basis`).

With an `Aim`, the objective is to come as near to one goal as the others allow, and not utility.

Scores may span too many orders of magnitude for one absolute tolerance. So a reduced cost is
compared with the *size* of its terms, which is the sum of their absolute values. The *noise* of a
number is a bound on its rounding error. A quick first attempt only estimates the noise of its
pivots, with fixed tolerances. If its mixture fails the check, later attempts compute true bounds.

Every tolerance and tuning constant in this package is empirical, unless its comment derives it.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, copy_into, kernel, segment, step
from fairlp.model import FAILED, SHOWN, SOLVED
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
    select_ruled_shortlist,
    trim_shortlist,
)
from fairlp.solvers.kernel_output import (
    RUNAWAY,
    KernelOutput,
    Returned,
    close_list,
    new_output,
    returned,
)
from fairlp.solvers.simplex.basis import BASIC, SimplexBasis
from fairlp.solvers.simplex.master import (
    Aim,
    SimplexMaster,
    has_unpriced_ratio,
    new_master,
    state_master,
    write_multipliers,
)
from fairlp.solvers.simplex.phases import solve_list
from fairlp.solvers.simplex.pricing import Pricer, loss_unit, rank_greedily


class SimplexTask(NamedTuple):
    """The lists, and what is asked of them."""

    scores: Array
    starts: Array
    filled: Array  # the slots that each list fills, or empty for as many as it can
    v: Array  # position weights
    w: Array  # exposure weights
    stop: float  # under a cascade, the user stops at an item with probability ``stop·score``
    tied_slots: bool  # whether items can change slots, and so exposure, at no cost in utility
    goals: Array  # this and the next two are the `EncodedGoals`
    limits: Array
    worst: bool  # whether the shortlist needs each item class's k lowest scores too
    margin: float  # loosens every row, for a feasible region that is too thin to find
    halt: Array  # another thread sets its one entry to stop the work


class SimplexWorkspace(NamedTuple):
    """Room for the `Pricer`, the `SimplexMaster` and the `SimplexBasis` of any one of the lists."""

    sorter: RunSorter
    shortlist: Shortlist
    ranker: Ranker
    pricing: PricingWorkspace
    prices: Array  # (3, classes)
    rankings: Array  # (2, k), like the next
    attention: Array
    master: SimplexMaster
    basis: SimplexBasis


@kernel
def solve(
    task_fields: tuple, class_fields: tuple, rule_fields: tuple, aim_fields: tuple
) -> Returned:
    """Solve each list. One that is not solved gets its greedy ranking.

    The arguments are the fields of four named tuples, as numba reads plain tuples faster.
    """
    task, classes = SimplexTask(*task_fields), ItemClasses(*class_fields)
    rules, longest = RuleTables(*rule_fields), longest_list(task.starts)
    has_rules, measures = len(rules.codes) > 0, task.limits.shape[1]
    k, rows = min(len(task.v), longest), 1 + 2 * measures
    # A run is the candidates of one item class and rule code, sorted by score.
    runs = longest if has_rules else min(longest, len(classes.first))
    size = min(longest, runs * k * (1 + task.worst))  # of the longest shortlist
    squares, vectors = np.empty((2, rows, rows)), np.empty((2, rows))
    basic, rankings = np.empty(rows, BASIC), np.zeros((rows + 2, k), np.int64)
    workspace = SimplexWorkspace(
        new_run_sorter(longest, runs, False),
        new_shortlist(size, has_rules),
        new_ranker(task.v, task.w, task.stop, 1.0 if SHOWN in classes.gain else 0.0, size, rules),
        new_pricing_workspace(size),
        np.empty((3, len(classes.first))),
        rankings,
        np.empty((2, k)),
        new_master(task.goals, measures, Aim(*aim_fields), task.halt),
        SimplexBasis(basic, squares[0], squares[1], rankings[2:], vectors[0], vectors[1]),
    )
    output = new_output(task.starts, len(task.v), rows, measures)
    _solve_each(task, classes, workspace, output)
    return returned(output)


@step
def _solve_each(
    task: SimplexTask,
    classes: ItemClasses,
    workspace: SimplexWorkspace,
    output: KernelOutput,
) -> None:
    for at in range(len(output.results)):
        pricer = _new_pricer(task, classes, workspace, output.blocks, at)
        result = output.results[at]
        # FAILED stands for "not solved yet" until `solve_list` has made its attempts.
        result.outcome = FAILED if rank_greedily(pricer) else RUNAWAY
        master = state_master(
            workspace.master, task.limits, at, workspace.sorter, pricer.shortlist, classes,
            task.w[: len(pricer.ranking)], loss_unit(pricer), task.margin,
        )  # fmt: skip
        full, n = workspace.basis, len(master.rows)
        basis = SimplexBasis(
            full.basic[:n], full.column, full.inverse, full.ranking, full.entering, full.image[:n]
        )
        solve_list(pricer, master, basis, task.margin > 0, result)
        _write_solution(master, basis, output, at)
        movable = result.outcome == SOLVED and master.aim.goal < 0 and has_unpriced_ratio(master)
        result.tied = movable and task.tied_slots
        close_list(output, at, len(pricer.ranking), workspace.sorter, pricer.shortlist, movable)


@step
def _new_pricer(
    task: SimplexTask, classes: ItemClasses, workspace: SimplexWorkspace, blocks: Array, at: int
) -> Pricer:
    """Select the shortlist of list `at`, and write the `blocks` of its ties."""
    own = segment(task.starts, at)
    scores, class_of, ranker = task.scores[own], classes.codes[own], workspace.ranker
    k = task.filled[at] if len(task.filled) else min(len(task.v), len(scores))
    runs = select_ruled_shortlist(
        workspace.sorter, ranker, at, scores, class_of, ranker.rules.codes[own], max(k, 1),
        task.worst, workspace.shortlist, blocks[own],
    )  # fmt: skip
    rankings, attention = workspace.rankings, workspace.attention
    return Pricer(
        ranker, at, trim_shortlist(workspace.shortlist, runs), workspace.pricing, classes, class_of,
        workspace.prices, rankings[0, :k], attention[0], rankings[1, :k], attention[1],
    )  # fmt: skip


@step
def _write_solution(
    master: SimplexMaster, basis: SimplexBasis, output: KernelOutput, at: int
) -> None:
    """Write the mixture and the multipliers."""
    end = output.first[at]
    for p, own in enumerate(basis.basic):
        if own.weight > 0:
            output.weights[end] = own.weight
            copy_into(output.rankings[end], basis.ranking[p])
            end += 1
    output.first[at + 1] = end
    write_multipliers(master, output.multipliers[at])
