"""The dual path: a semismooth Newton method on the multipliers of a regularised `MatrixProgram`.

Given multipliers y, the Lagrangian separates by item. Item i's row of P is ``Π(z_i)``, where

    z_i = (ū_i·v − (A'y)_i) / γ,    and Π projects onto {x ≥ 0, Σx ≤ 1}.

The dual is convex and piecewise quadratic in y, and its gradient is the rows' residual. Π has
kinks, so a step uses the Hessian of the present piece, which is what "semismooth" means.
`_minimise` repeats these three parts:

1. `_build_system` adds up that Hessian over the items shown.
2. `_solve` finds the Newton direction, with Levenberg-Marquardt damping.
3. `_line_search` goes along it, and `_move` updates P and the residual at each trial.

Around that, `_newton` does three things.

- A warm start. `_start` takes y from the linear program, which is the limit as γ falls to 0.
- Continuation. A tiny γ makes the kinks sharp, so it is reached in stages.
- The proximal method of multipliers. The rows' slacks and the goals' levels, together called x,
  would put constraints on y. The proximal term ``‖x − centre‖² / 2σ`` lifts those, and moving its
  centre to x, until x stays put, undoes its bias.

y is held in units of γ. z is never recomputed from y, which would leave errors of 1e-16/γ in P. It
moves with y instead, so small entries keep their digits.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, add_scaled, copy_into, kernel, routine, segment, step
from fairlp.policy.closed_form import threshold
from fairlp.ranking import top_k
from fairlp.solvers.matrix.program import EXPOSURE, UTILITY, MatrixOptimum, MatrixProgram
from fairlp.threads import interruptibly

MAX_ROUNDS, STEPS = 100, 10  # a round is one call of `_minimise`
FIRST, SHRINK = 0.01, 5.0  # the first stage's γ per unit of score, and the factor between stages
ROUGH = 0.1  # the residual that ends an early stage
TIGHT = 1e-11  # the residual that ends the last one, as a part of each row's size
BRIEF = 100_000  # with fewer entries in P and in the Hessian, Ctrl-C can wait for the answer


class NewtonWorkspace(NamedTuple):
    """The arrays of the `MatrixProgram`, the multipliers, and all that follows from them."""

    scores: Array
    weights: Array
    rows: Array
    entries: Array
    first: Array
    y: Array
    x: Array  # each row's total with its level's term, and then each goal's level
    unclipped: Array  # x before the rows' bounds clip it
    z: Array  # (k, n): less each item's cut, so that P is its positive part, transposed
    cut: Array  # (n,): what Π has taken off an item's z to keep its sum at 1
    shown: Array  # bool (n,): whether an item has a cut or a positive z; few have
    charge: Array  # (2, n): what the direction adds to each item's price, on v and on w
    residual: Array
    size: Array  # the sum of the magnitudes of each residual's terms


class LinearOptimum(NamedTuple):
    """The exact path's answer to the program without γ, from which Newton's method starts."""

    exposure: Array  # (2, n): under each of the program's weights
    multipliers: Array  # of the measures, in rescaled utility
    order: Array  # the slots, by falling position weight


def newton(
    program: MatrixProgram, gamma: float, linear: LinearOptimum
) -> tuple[MatrixOptimum, bool]:
    """The last point that Newton's method reaches, and whether it converged there."""
    arrays = program.scores, program.weights, program.rows, program.entries, program.first
    size = len(program.scores) * len(linear.order) + len(program.rows) ** 2
    z, y, converged = interruptibly(
        lambda halt: _newton(arrays, linear[:], gamma, MAX_ROUNDS, halt), size < BRIEF
    )
    return MatrixOptimum(np.maximum(z.T, 0.0, order="C"), y * gamma), converged


@kernel
def _newton(
    arrays: tuple, linear: tuple, gamma: float, rounds: int, halt: Array
) -> tuple[Array, Array, bool]:
    """The last z and y, and whether they are optimal.

    `arrays` are the first fields of a `NewtonWorkspace`, and `linear` is a `LinearOptimum`.
    """
    work, stage = _start(arrays, LinearOptimum(*linear), gamma)
    y, x, centre = work.y, work.x, work.x.copy()
    sigma, damping, solved, converged = 1000.0, 1.0, True, False
    for _ in range(rounds):
        if converged or halt[0]:
            break
        if solved:
            copy_into(centre, x)
            copy_into(work.unclipped, x)
            _move_variables(work, y, sigma)
        solved = _minimise(work, sigma, damping, ROUGH if stage > gamma else 0.0)
        # Damping steadies the first steps, but would slow the long way to a large multiplier.
        damping = max(damping / 1000, 1e-9)
        if solved and stage > gamma:
            before, stage = stage, max(stage / SHRINK, gamma)
            # These are in units of γ, so each is multiplied by ``before / stage``.
            for array in (y, work.z.reshape(-1), work.cut):
                add_scaled(array, before / stage - 1, array)
        elif solved:
            add_scaled(centre, -1.0, x)
            converged = _greatest(centre) / sigma <= 1e-10 + 1e-14 * _greatest(y)
            # A large σ makes every change of sign in y a sharp kink. But x settles quickly only
            # once σ outweighs the curvature that P adds, which grows with its size.
            sigma = min(20 * sigma, 1e3 * work.z.size)
    return work.z, y, converged


@routine
def _start(arrays: tuple, linear: LinearOptimum, gamma: float) -> tuple[NewtonWorkspace, float]:
    """The linear program's multipliers, with x centred on its policy; and the first stage's γ.

    From afar, the proximal term would pull against the rows, and need huge multipliers.
    """
    scores, weights, rows, entries, first = arrays
    n, k, count, lowest = len(scores), len(linear.order), len(rows), -1.0
    for i, score in enumerate(scores):
        if linear.exposure[UTILITY, i] or linear.exposure[EXPOSURE, i]:
            lowest = min(lowest, score)
    stage = max(-FIRST * lowest, gamma)  # The scores that compete lie between `lowest` and 0.
    x, y = np.zeros(count + rows[-1].goal + 1), np.zeros(count)
    for entry in entries:
        x[entry.row] += entry.rate * linear.exposure[entry.basis, entry.candidate]
    for r in range(k, count):
        row = rows[r]
        price = linear.multipliers[row.measure] / row.per_measure / stage
        y[r] = price if row.equal else max(price, 0.0)
        if row.level < 0:
            x[count + row.goal] = max(x[count + row.goal], (row.bound - x[r]) / row.level)
    for r, row in enumerate(rows):
        x[r] += row.level * x[count + row.goal]
    work = NewtonWorkspace(
        scores, weights, rows, entries, first, y, x, x.copy(), np.empty((k, n)), np.zeros(n),
        np.empty(n, np.bool_), np.empty((2, n)), np.empty(count), np.empty(count),
    )  # fmt: skip
    _price_slots(work, linear.order, stage)
    return work, stage


@routine
def _price_slots(work: NewtonWorkspace, order: Array, gamma: float) -> None:
    """Given the other multipliers, set η, and z with it.

    Where the best ranking is a sort, the linear program's η are the prices of a position auction. A
    slot costs what the next one does, plus its extra weight times any key between those of their
    two items. With separate exposure weights, that is only a guess.
    """
    _set_charges(work, work.y)
    on_v, on_w, keys = work.charge[UTILITY], work.charge[EXPOSURE], work.scores.copy()
    for i, score in enumerate(work.scores):
        on_v[i] -= score / gamma
        keys[i] = -on_v[i] - on_w[i]
    best = np.empty(min(len(order) + 1, len(keys)), np.int64)
    top_k(keys, best, np.empty(len(keys) + 1), np.empty(len(keys) + 1, np.int64))
    # Lowering every η by 1/k spreads about one unit of probability over an item's slots.
    eta, below = -1 / len(order), 0.0
    for place in range(len(order) - 1, -1, -1):
        j = order[place]
        v, w = work.weights[UTILITY, j], work.weights[EXPOSURE, j]
        eta += (v - below) * (keys[best[place]] + keys[best[min(place + 1, len(best) - 1)]]) / 2
        work.y[j], below = eta, v
        for i in range(len(keys)):
            work.z[j, i] = -(on_v[i] * v + on_w[i] * w + eta)


@routine
def _minimise(work: NewtonWorkspace, sigma: float, damping: float, rough: float) -> bool:
    """Take up to `STEPS` steps, and say whether the residual fell to `rough` or to `TIGHT`."""
    count = len(work.y)
    direction, slots = np.zeros(count), np.empty(count, np.int64)
    _move(work, sigma, direction, 0.0)
    for _ in range(STEPS):
        worst, relative = _greatest(work.residual), 0.0
        for r, residual in enumerate(work.residual):
            relative = max(relative, abs(residual) / work.size[r])
        if worst < rough or relative < TIGHT:
            return True
        system = np.zeros((count, count + 1))
        _build_system(work, sigma, system, slots)
        _solve(system, damping * worst + 1e-13, direction)
        _line_search(work, sigma, direction)
        damping /= 3
    return False


@step
def _build_system(work: NewtonWorkspace, sigma: float, system: Array, slots: Array) -> None:
    """Write the upper triangle of the Hessian ``σ·(D + C'C) + AJA'``, and the gradient beside it.

    D is 1 for the rows whose x is not clipped. J is the Jacobian of Π: for each item, the identity
    on its active slots, less their mean if its sum is held at 1.
    """
    for r, row in enumerate(work.rows):
        equation = system[r]
        equation[r], equation[-1] = sigma * (work.x[r] < row.bound), work.residual[r]
        for s in range(r, len(work.rows)):
            if work.rows[s].goal == row.goal:
                equation[s] += sigma * row.level * work.rows[s].level
        equation[r] *= 1 + 1e-14  # so that rounding leaves this singular part semidefinite
    for i, shown in enumerate(work.shown):
        if not shown:
            continue
        size, entries = 0, work.entries[segment(work.first, i)]
        for j in range(len(work.z)):
            slots[size] = j
            size += work.z[j, i] > 0
        active, share = slots[:size], (work.cut[i] > 0) / max(size, 1)
        for j in active:
            system[j, j] += 1
            if share:
                for other in active:
                    system[j, other] -= share
        for entry in entries:
            weights, mean = work.weights[entry.basis], 0.0
            for j in active:
                mean += share * weights[j]
            for j in active:
                centred = entry.rate * (weights[j] - mean)
                system[j, entry.row] += centred
                for other in entries:
                    term = other.rate * work.weights[other.basis, j]
                    system[entry.row, other.row] += centred * term


@step
def _solve(system: Array, damping: float, direction: Array) -> None:
    """Solve ``(H + damping·I)·direction = −gradient``, by Gaussian elimination in place."""
    for r, pivot in enumerate(system):
        pivot[r] = max(pivot[r], 0.0) + damping  # H is singular, and rounding can cross 0
        for s in range(r + 1, len(system)):
            if pivot[s]:
                add_scaled(system[s, s:], -pivot[s] / pivot[r], pivot[s:])
    for r in range(len(system) - 1, -1, -1):
        known = _dot(direction[r + 1 :], system[r, r + 1 :])
        direction[r] = -(system[r, -1] + known) / system[r, r]


@step
def _line_search(work: NewtonWorkspace, sigma: float, direction: Array) -> None:
    """Move along `direction` until the dual's slope, which only rises, has about vanished.

    The step grows until it brackets that point, and then regula falsi, with safeguards, closes in.
    """
    _set_charges(work, direction)
    start = low_slope = _dot(work.residual, direction)
    at = low = 0.0
    high = high_slope = np.inf
    # On a flat piece the step is vast, and z would lose digits on the way there and back.
    norm = np.sqrt(_dot(direction, direction))
    length = min(1.0, np.sqrt(1 + _dot(work.y, work.y)) / norm)
    for _ in range(40):
        _move(work, sigma, direction, length - at)
        at, slope = length, _dot(work.residual, direction)
        # Near the solution, rounding in the large rows drowns the slope of the small ones.
        if 0.7 * start <= slope <= -0.01 * start or abs(slope) < 1e-15 * norm:
            return
        if slope < 0:
            low, low_slope = at, slope
        else:
            high, high_slope = at, slope
        part = min(max(low_slope / (low_slope - high_slope), 0.2), 0.9)
        length = 4 * at if high == np.inf else low + part * (high - low)


@step
def _set_charges(work: NewtonWorkspace, multipliers: Array) -> None:
    """What these `multipliers` of the goals' rows charge each item."""
    work.charge.fill(0.0)
    for entry in work.entries:
        work.charge[entry.basis, entry.candidate] += entry.rate * multipliers[entry.row]


@step
def _move(work: NewtonWorkspace, sigma: float, direction: Array, length: float) -> None:
    """Move y by `length` along `direction`: update x and P, and total the residuals."""
    z, shown, cuts, residual, size = work.z, work.shown, work.cut, work.residual, work.size
    add_scaled(work.y, length, direction)
    _move_variables(work, direction, sigma * length)
    copy_into(work.x, work.unclipped)
    for r, row in enumerate(work.rows):
        work.x[r] = row.bound if row.equal else min(work.x[r], row.bound)
        term = row.level * work.x[len(work.rows) + row.goal]
        residual[r] = work.x[r] - term
        size[r] = abs(work.x[r]) + abs(term) + 1e-13  # The last is for a row that is due nothing.
    for i, cut in enumerate(cuts):
        shown[i] = cut > 0
    on_v, on_w = work.charge[UTILITY], work.charge[EXPOSURE]
    for j in range(len(z)):
        line, v, w, eta = z[j], work.weights[UTILITY, j], work.weights[EXPOSURE, j], direction[j]
        for i in range(len(line)):
            line[i] -= length * (on_v[i] * v + on_w[i] * w + eta)
            shown[i] |= line[i] > 0
    for i in range(len(cuts)):
        if shown[i]:
            cut = threshold(z[:, i], -cuts[i])
            cuts[i] += cut
            for j in range(len(z)):
                p = z[j, i] = z[j, i] - cut
                if p > 0:
                    _add_term(residual, size, j, p)
                    for entry in work.entries[segment(work.first, i)]:
                        term = entry.rate * work.weights[entry.basis, j] * p
                        _add_term(residual, size, entry.row, term)


@step
def _move_variables(work: NewtonWorkspace, direction: Array, length: float) -> None:
    """When y moves by d, the rows' x moves by ``σ·d``, and the levels by ``−σ·Cd``."""
    for r, row in enumerate(work.rows):
        work.unclipped[r] += length * direction[r]
        work.unclipped[len(work.rows) + row.goal] -= length * row.level * direction[r]


@step
def _greatest(values: Array) -> float:
    """The greatest magnitude."""
    greatest = 0.0
    for value in values:
        greatest = max(greatest, abs(value))
    return greatest


@step
def _add_term(residual: Array, size: Array, row: int, term: float) -> None:
    residual[row] -= term
    size[row] += abs(term)


@step
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
