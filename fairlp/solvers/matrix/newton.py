"""The dual path: a semismooth Newton method on the multipliers of a regularised `MatrixProgram`.

Given multipliers y, the Lagrangian separates by item. Item i's row of P is ``Π(z_i)``, where

    z_i = (ū_i·v − (A'y)_i) / γ,    and Π projects onto {x ≥ 0, Σx ≤ 1}.

The dual is convex and piecewise quadratic in y, and its gradient is the rows' residual. Π has
kinks, so a step uses the Hessian of the present piece, which is what "semismooth" means.
`_minimise` repeats these three parts:

1. `_build_system` adds up that Hessian over the items shown.
2. `_solve` finds the Newton direction, with Levenberg-Marquardt damping.
3. `_line_search` goes along it, and `_move` updates P and the residual at each trial.

Around that, `newton` does two things.

- Continuation. A small γ makes the kinks sharp, so γ starts large and falls in stages.
- The proximal method of multipliers. The program's variables x would put constraints on y. The
  proximal term ``‖x − centre‖² / 2σ`` lifts those, and moving its centre to x, until x stays put,
  undoes its bias.

y is held in units of γ. z is never recomputed from y, which would leave errors of 1e-16/γ in P. It
moves with y instead, so small entries keep their digits.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, add_scaled, kernel, segment_range, step
from fairlp.inputs import starts_of
from fairlp.solvers.matrix.program import EXPOSURE, UTILITY, MatrixOptimum, MatrixProgram

MAX_ROUNDS, STEPS = 100, 10  # a round is one call of the kernel, which Ctrl-C must wait for
FIRST, SHRINK = 0.3, 5.0  # the first stage's γ per unit of score, and the factor between stages
ROUGH = 0.1  # the residual that ends an early stage
TIGHT = 1e-11  # the residual that ends the last one, as a part of each row's size


class NewtonWorkspace(NamedTuple):
    """The program as the kernel reads it, the multipliers, and all that follows from them."""

    weights: Array
    first: Array  # item i has the entries ``first[i]:first[i + 1]`` of the next three arrays
    row: Array
    rate: Array
    basis: Array
    columns: Array
    lower: Array
    upper: Array
    y: Array
    x: Array
    unclipped: Array  # ``centre − σ·Cy``, which gives x when clipped to its bounds
    z: Array  # (k, n): less each item's cut, so that P is its positive part, transposed
    cut: Array  # (n,): what Π has taken off an item's z to keep its sum at 1
    shown: Array  # bool (n,): whether an item has a cut or a positive z; few have
    charge: Array  # (2, n): what the direction adds to each item's price, on v and on w
    residual: Array
    size: Array  # the sum of the magnitudes of each residual's terms


def newton(program: MatrixProgram, gamma: float, exposure: Array) -> tuple[MatrixOptimum, bool]:
    """The last point that Newton's method reaches, and whether it converged there.

    `exposure`, of shape (2, n), is that of the linear program's optimum under each of the weights.
    """
    # The scores that compete lie between this and 0, which sets the first stage's γ.
    lowest = program.scores.min(where=exposure.any(axis=0), initial=-1.0)
    stage, sigma, damping, converged = max(-FIRST * lowest, gamma), 1000.0, 1.0, False
    work = _start(program, exposure, stage, lowest)
    y, x, centre = work.y, work.x, work.x.copy()
    for _ in range(MAX_ROUNDS):
        solved = _minimise(work, sigma, damping, ROUGH if stage > gamma else 0.0)
        # Damping steadies the first steps, but would slow the long way to a large multiplier.
        damping = max(damping / 1000, 1e-9)
        if not solved:
            continue
        if stage > gamma:
            before, stage = stage, max(stage / SHRINK, gamma)
            for array in (y, work.z, work.cut):
                array *= before / stage
        elif converged := abs(x - centre).max() / sigma <= 1e-10 + 1e-14 * abs(y).max():
            break
        else:
            # A large σ makes every change of sign in y a sharp kink. But x settles quickly only
            # once σ outweighs the curvature that P adds, which grows with its size.
            sigma = min(20 * sigma, 1e3 * work.z.size)
        centre = x.copy()
        work.unclipped[:] = x - sigma * (work.columns @ y)
    return MatrixOptimum(np.maximum(work.z.T, 0.0, order="C"), y * gamma), converged


def _start(program: MatrixProgram, exposure: Array, gamma: float, lowest: float) -> NewtonWorkspace:
    """Price each slot midway among the scores that compete, and centre x on a feasible policy.

    From afar, the proximal term would pull against the rows, and need huge multipliers.
    """
    rows, v, n = program.rows, program.weights[UTILITY], len(program.scores)
    count, k, order = len(rows.lower), len(v), np.argsort(rows.item, kind="stable")
    totals = np.bincount(rows.row, rows.rate * exposure[rows.basis, rows.item], count)
    levels = program.columns[count:]
    level = ((rows.upper - totals) / levels).max(axis=1, where=levels < 0, initial=0.0)
    x, y = np.concatenate([totals + level @ levels, level]), np.zeros(count)
    y[:k] = lowest / 2 / gamma * v - 1 / k
    return NewtonWorkspace(
        weights=program.weights,
        first=starts_of(np.bincount(rows.item, minlength=n)),
        row=rows.row[order],
        rate=rows.rate[order],
        basis=rows.basis[order],
        columns=program.columns,
        lower=program.lower,
        upper=program.upper,
        y=y,
        x=x,
        unclipped=x.copy(),
        z=v[:, None] / gamma * program.scores - y[:k, None],
        cut=np.zeros(n),
        shown=np.empty(n, bool),
        charge=np.zeros((2, n)),
        residual=np.empty(count),
        size=np.empty(count),
    )


@kernel
def _minimise(work: NewtonWorkspace, sigma: float, damping: float, rough: float) -> bool:
    """Take up to `STEPS` steps, and say whether the residual fell to `rough` or to `TIGHT`."""
    count = len(work.y)
    direction, slots = np.zeros(count), np.empty(count, np.int64)
    _move(work, sigma, direction, 0.0)
    for _ in range(STEPS):
        worst = relative = 0.0
        for r, residual in enumerate(work.residual):
            worst = max(worst, abs(residual))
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
    """Write the upper triangle of the Hessian ``σ·C'DC + AJA'``, and the gradient beside it.

    D is 1 for the variables of x that are not clipped. J is the Jacobian of Π: for each item, the
    identity on its active slots, less their mean if its sum is held at 1.
    """
    for r, equation in enumerate(system):
        equation[-1] = work.residual[r]
        for t in range(len(work.x)):
            if work.columns[t, r] and work.x[t] == work.unclipped[t]:
                add_scaled(equation[:-1], sigma * work.columns[t, r], work.columns[t])
        equation[r] *= 1 + 1e-14  # so that rounding leaves this singular part semidefinite
    for i, shown in enumerate(work.shown):
        if not shown:
            continue
        size, end = 0, work.first[i + 1]
        for j in range(len(work.z)):
            slots[size] = j
            size += work.z[j, i] > 0
        active, share = slots[:size], (work.cut[i] > 0) / max(size, 1)
        for j in active:
            system[j, j] += 1
            if share:
                for other in active:
                    system[j, other] -= share
        for e in range(work.first[i], end):
            r, weights, mean = work.row[e], work.weights[work.basis[e]], 0.0
            for j in active:
                mean += share * weights[j]
            for j in active:
                centred = work.rate[e] * (weights[j] - mean)
                system[j, r] += centred
                for f in range(e, end):
                    system[r, work.row[f]] += (
                        centred * work.rate[f] * work.weights[work.basis[f], j]
                    )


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
    work.charge.fill(0.0)
    for i in range(len(work.cut)):
        for e in segment_range(work.first, i):
            work.charge[work.basis[e], i] += work.rate[e] * direction[work.row[e]]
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
def _move(work: NewtonWorkspace, sigma: float, direction: Array, length: float) -> None:
    """Move y by `length` along `direction`: update x and P, and total the residuals."""
    z, shown, cuts, residual, size = work.z, work.shown, work.cut, work.residual, work.size
    add_scaled(work.y, length, direction)
    residual.fill(0.0)
    size.fill(1e-13)  # for a row that is due nothing
    for t, column in enumerate(work.columns):
        work.unclipped[t] -= sigma * length * _dot(column, direction)
        work.x[t] = min(max(work.unclipped[t], work.lower[t]), work.upper[t])
        for r, coefficient in enumerate(column):
            if coefficient:
                _add_term(residual, size, r, coefficient * work.x[t])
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
            cut = _threshold(z[:, i], -cuts[i])
            cuts[i] += cut
            for j in range(len(z)):
                p = z[j, i] = z[j, i] - cut
                if p > 0:
                    _add_term(residual, size, j, p)
                    for e in segment_range(work.first, i):
                        term = work.rate[e] * work.weights[work.basis[e], j] * p
                        _add_term(residual, size, work.row[e], term)


@step
def _threshold(values: Array, cut: float) -> float:
    """The least cut, from `cut` up, that leaves the `values` above it a sum of at most 1.

    This is Michelot's method: each pass cuts those still above to a sum of 1, and drops some.
    """
    while True:
        excess, kept = -1.0, 0
        for value in values:
            if value > cut:
                excess, kept = excess + value, kept + 1
        if kept == 0 or excess / kept <= cut:
            return cut
        cut = excess / kept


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
