"""One list from start to end: attempts, each of them runs of pivots under rising penalties."""

from typing import Any

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import BOUNDS, FAILED, INFEASIBLE, LEVEL, RATIO, SOLVED, VERIFIED
from fairlp._kernels.simplex.basis import elastic_row, start
from fairlp._kernels.simplex.pivots import OPTIMAL, SURELY, optimise
from fairlp._kernels.simplex.pricing import RANKED, Rounding, evaluate, rank
from fairlp._kernels.simplex.proof import check, errors, is_sound, mix
from fairlp._kernels.simplex.state import Basis, Master, Objective, Pricer

CARES = (0.0, 64.0, 4096.0, 2.0)  # each attempt's; see `optimise`
PENALTY = 8.0  # above any multiplier of parity, and most of the others
GROWTH = 64.0
EXACT = 1e-14  # a violation that is only rounding
FEASIBLE = 2e-11  # the most that is put up with, where no policy has less


@step
def solve_list(
    pricer: Pricer, master: Master, basis: Basis, unit: float, careful: bool, result: Any
) -> None:
    """Fill in a `result` that is so far FAILED, and leave its mixture in the basis.

    The first attempt is quick, unless told to be `careful`; each starts from the greedy ranking.
    """
    figure, hopeless = 0.0, master.aim.goal < 0 and _is_hopeless(pricer, master, basis)
    _begin(pricer, master, basis)
    result.greedy = basis.utility[0]
    if result.outcome == FAILED and master.aim.goal < 0 and check(master, basis.mixed) <= EXACT:
        result.outcome = SOLVED
    for care in CARES:
        if result.outcome == FAILED and hopeless:
            result.outcome = INFEASIBLE
        elif result.outcome == FAILED and (care or not careful):
            result.outcome, figure = _pursue(pricer, master, basis, 1 / unit, care)
            if result.outcome != SOLVED:
                _begin(pricer, master, basis)
    size = 0.0
    for p in range(len(basis.x)):
        result.loss += basis.weights[p] * basis.loss[p] if basis.weights[p] else 0.0
        result.utility += basis.weights[p] * basis.utility[p] if basis.weights[p] else 0.0
        size += abs(basis.y[p] * basis.mixed[p])
    if master.aim.goal >= 0:
        result.reached = figure
    else:
        rounding = 2 * OPTIMAL * (size * unit + result.loss)
        result.gap = max(figure * unit + result.loss, 0.0) + rounding


@step
def _is_hopeless(pricer: Pricer, master: Master, basis: Basis) -> bool:
    """Whether no ranking meets the sum of a goal's ceilings, its floors, or those with no gain."""
    y = basis.y
    for goal in master.goals:
        for probe in range(3 * (goal.kind == BOUNDS and goal.end - goal.head > 4)):
            side, total = -1.0 if probe else 1.0, 0.0
            for i in range(1, len(y)):
                row = master.rows[i]
                counts = goal.head <= i < goal.end and (row.sign == side or row.equal)
                y[i] = side * row.sign * counts * (probe < 2 or not master.measures[row.measure].high)
            if rank(pricer, master, y, 0.0, Rounding(0.0, 0.0)) == RANKED:
                evaluate(pricer, master, basis.entering)
                for i in range(goal.head, goal.end):
                    total += y[i] * (basis.entering[i] - master.rows[i].rhs) - SURELY * abs(y[i])
            if total > 0:
                return True
    return False


@step
def _begin(pricer: Pricer, master: Master, basis: Basis) -> None:
    """Make the greedy ranking the whole mixture."""
    for j in range(len(pricer.ranking)):
        basis.ranking[0, j] = pricer.ranking[j] = pricer.greedy[j]
    basis.loss[0], basis.utility[0] = evaluate(pricer, master, basis.mixed)
    for i in range(len(basis.x)):
        basis.column[0, i], basis.weights[i], basis.y[i] = basis.mixed[i], i == 0, 0.0
    start(master, basis)


@step
def _meet(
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
        worst = check(master, basis.mixed)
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
def _pursue(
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
        outcome, bound = _meet(pricer, master, basis, objective, care)
        if outcome != SOLVED or not aimed:
            return outcome, bound
        goal = master.goals[master.aim.goal]
        over, under = errors(master, goal, basis.mixed, True)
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
    return FAILED, 0.0
