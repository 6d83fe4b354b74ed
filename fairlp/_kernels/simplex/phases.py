"""The runs of pivots that meet the rows, and those that come nearest to an aim."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import FAILED, INFEASIBLE, LEVEL, RATIO, SOLVED, VERIFIED
from fairlp._kernels.simplex.basis import elastic_row
from fairlp._kernels.simplex.pivots import SURELY, optimise
from fairlp._kernels.simplex.proof import check, errors, is_sound, mix
from fairlp._kernels.simplex.state import Basis, Master, Objective, Pricer

PENALTY = 8.0  # above any multiplier of parity, and most of the others
GROWTH = 64.0
EXACT = 1e-14  # a violation that is only rounding
FEASIBLE = 2e-11  # the most that is put up with, where no policy has less


@step
def meet(
    pricer: Pricer, master: Master, basis: Basis, objective: Objective, care: float
) -> tuple[int, float]:
    """`optimise` at rising penalties, until the rows hold or are shown not to; then `mix`.

    Penalties cap the multipliers, so none is far greater than it must be. One set by a score that
    is never shown, such as −1e30, would drown all the others.
    """
    allowed = EXACT
    for turn in range(200):
        probing = turn == 2  # minimise the penalties alone
        aimed = Objective(0.0, 0.0, 0.0) if probing else objective
        outcome, bound = optimise(pricer, master, basis, aimed, care)
        if outcome not in (SOLVED, INFEASIBLE) or not is_sound(master, basis):
            return FAILED if outcome in (SOLVED, INFEASIBLE) else outcome, 0.0
        mix(basis)
        worst = check(master, basis.entering)
        if probing and worst > FEASIBLE:
            return INFEASIBLE if outcome == INFEASIBLE and worst > SURELY else FAILED, 0.0
        if probing:
            allowed = max(allowed, 2 * worst)
        elif not _raise_penalties(master, basis, allowed):
            return SOLVED if worst <= VERIFIED else FAILED, bound
    return FAILED, 0.0


@step
def _raise_penalties(master: Master, basis: Basis, allowed: float) -> bool:
    """Raise that of each goal that is broken by more than is `allowed`; False if there is none."""
    raised = False
    for p in range(len(basis.x)):
        row = elastic_row(master, basis.variable[p])
        if row and basis.x[p] > 0:
            goal = master.goals[master.rows[row].goal]
            if goal.violation > allowed:
                goal.penalty, goal.violation, raised = goal.penalty * GROWTH, 0.0, True
    return raised


@step
def pursue(
    pricer: Pricer, master: Master, basis: Basis, weight: float, care: float
) -> tuple[int, float]:
    """Do the best by the master's aim, or else lose the least. Return how that ended, and a figure.

    That is the aim's highest ratio or least widening, or else a bound on ``−weight·loss``. A ratio
    takes Dinkelbach's method: maximise ``min m / least − max m / greatest``, for the last
    mixture's least and greatest measures, until the ratio stops rising.
    """
    for goal in master.goals:
        goal.penalty = PENALTY
    aimed = master.aim.goal >= 0
    if aimed and master.goals[master.aim.goal].head == master.goals[master.aim.goal].end:
        return SOLVED, 1.0 * (master.goals[master.aim.goal].kind == RATIO)
    ratio = aimed and master.goals[master.aim.goal].kind == RATIO
    objective = Objective(0.0, 1.0, -1.0) if ratio else Objective(weight * (not aimed), -1.0 * aimed, 0.0)
    best = -1.0
    for _ in range(200):
        outcome, bound = meet(pricer, master, basis, objective, care)
        if outcome != SOLVED or not aimed:
            return outcome, bound
        goal = master.goals[master.aim.goal]
        over, under = errors(master, goal, basis.entering, True)
        if not ratio:
            widening = (over + under) / 2 if goal.kind == LEVEL else max(over, under)
            return SOLVED, max(widening, 0.0) * goal.unit
        least, greatest = -under, over
        if not least < greatest > 0:
            return SOLVED, 1.0
        if least / greatest <= best * (1 + EXACT):
            return SOLVED, max(best, least / greatest)
        best = max(least / greatest, 0.0)
        objective = Objective(0.0, 1 / (least or greatest), -1 / greatest if least else 0.0)
        goal.penalty = 2 * objective.aim
    return FAILED, np.nan
