"""Semismooth Newton on the multipliers y of the regularised program; see `Program` for its arrays.

The dual is convex and piecewise quadratic in y, and its gradient is the rows' residual. Each free
level and each row's slack gets a proximal term, which leaves y unconstrained; moving the terms'
centres to the solution, a few times over, removes their bias.

y is held in units of γ. The argument z of the closed form is never recomputed from y, which would
leave errors of 1e-16/γ in P. It is moved with y instead, so small entries keep their digits.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, record, step

FIRST, SHRINK = 0.3, 5.0  # the first stage's γ at a depth of 1, and the factor between stages
ROUGH = 0.1  # the residual that ends an early stage
TIGHT = 1e-11  # the residual that ends the last one, as a part of each row's size
V, W = range(2)  # the rows of `weights` and of `push`
LOWER, UPPER = range(2)  # the rows of `bounds`
# This stage's γ, the inverse weight of the proximal terms, and the damping for a residual of 1.
PROGRESS = record("", "", "gamma stiffness damping")


class Rows(NamedTuple):
    """The part of a `Program` that constrains P."""

    weights: Array
    row: Array
    rate: Array
    basis: Array
    bounds: Array
    levels: Array


class Point(NamedTuple):
    """The multipliers, and all that follows from them."""

    y: Array  # (rows + k,): λ, then η
    z: Array  # (k, n): P is its positive part, transposed
    cut: Array  # (n,): what has been taken off an item's z to keep its sum at 1
    slack: Array  # (rows,): before it is clipped to the bounds
    level: Array
    gradient: Array
    size: Array  # the sum of the magnitudes of each residual's terms
    peak: Array  # (n,): the greatest z of each item, so positive for the items shown
    push: Array  # (2, n): the search direction's price of each item, on v and on w
    used: Array  # (k,): scratch for one item's slots


@kernel
def advance(scores: Array, given: Any, gamma: float, depth: float, search: Any, steps: int) -> bool:
    """Take up to `steps` Newton steps, and say whether they converged.

    The scores that compete lie between −`depth` and 0, which sets the first stage's γ.

    `given` has the `Rows`. The `search` lasts from call to call: z; then y, the cuts, the slacks
    and the levels, end to end; and one `PROGRESS`. All but the slacks and levels begin as zeros.
    """
    rows, (z, state, stage) = Rows(*given), search
    (k, n), count = z.shape, rows.bounds.shape[1]
    width, progress = count + k, stage[0]
    point = Point(
        state[:width], z, state[width : width + n], state[width + n : width + n + count],
        state[width + n + count :], np.empty(width), np.empty(width), np.empty(n),
        np.empty((2, n)), np.empty(k),
    )  # fmt: skip
    hessian, direction = np.empty((width, width)), np.empty(width)
    if progress.gamma == 0:
        progress.gamma, progress.stiffness, progress.damping = FIRST * depth, 30.0, 1.0
        progress.gamma = max(progress.gamma, gamma)
        _start(scores, rows.weights[V], progress.gamma, depth, point)
    _evaluate(rows, point)
    for _ in range(steps):
        worst = _largest(point.gradient)
        _curvature(rows, point, progress.stiffness, hessian)
        _solve(hessian, progress.damping * worst, point.gradient, direction)
        _search(rows, point, direction, progress.stiffness, worst)
        # Damping steadies the first steps, but would slow the long way to a large multiplier.
        progress.damping = max(progress.damping / 3, 1e-9)

        worst, relative = _largest(point.gradient), _relative(point.gradient, point.size)
        bias = _bias(rows, point, progress.stiffness)
        if progress.gamma > gamma and worst < ROUGH:
            shrunk = progress.gamma / SHRINK if progress.gamma > 1.5 * SHRINK * gamma else gamma
            _stretch(point, progress.gamma / shrunk)
            progress.gamma = shrunk
        elif relative < TIGHT and bias == 0:
            return True
        elif relative < TIGHT or worst < min(ROUGH, 0.3 * bias):
            # Stiff terms converge in few rounds, but make every change of sign in λ a sharp kink.
            progress.stiffness = min(progress.stiffness * 20, 1e4 + 100.0 * n * k)
        else:
            continue
        _recentre(rows, point, progress.stiffness)
        _evaluate(rows, point)
    return False


@step
def _start(scores: Array, v: Array, gamma: float, depth: float, point: Point) -> None:
    """Price each slot at a score midway among the scores that compete."""
    k, n = point.z.shape
    for j in range(k):
        point.y[len(point.slack) + j] = -depth / 2 * v[j] / gamma - 1.0 / k
        for i in range(n):
            point.z[j, i] = (scores[i] + depth / 2) * v[j] / gamma + 1.0 / k


@step
def _stretch(point: Point, factor: float) -> None:
    """Keep the multipliers, and divide γ by `factor`."""
    for r in range(len(point.y)):
        point.y[r] *= factor
    for i in range(len(point.cut)):
        point.cut[i] *= factor
    for line in point.z:
        for i in range(len(line)):
            line[i] *= factor


@step
def _clip(bounds: Array, r: int, value: float) -> float:
    return min(max(value, bounds[LOWER, r]), bounds[UPPER, r])


@step
def _recentre(rows: Rows, point: Point, stiffness: float) -> None:
    """Centre the proximal terms on the present slacks and levels."""
    for r in range(len(point.slack)):
        point.slack[r] = _clip(rows.bounds, r, point.slack[r]) + stiffness * point.y[r]
        for t in range(len(point.level)):
            point.level[t] -= stiffness * rows.levels[t, r] * point.y[r]


@step
def _bias(rows: Rows, point: Point, stiffness: float) -> float:
    """How far λ is from having the right signs and balancing each level; 0 if only by rounding."""
    bias = 0.0
    for r in range(len(point.slack)):
        slack = _clip(rows.bounds, r, point.slack[r])
        bias = max(
            bias, abs(_clip(rows.bounds, r, slack + stiffness * point.y[r]) - slack) / stiffness
        )
    for t in range(len(point.level)):
        bias = max(bias, abs(_dot(rows.levels[t], point.y)))
    return bias if bias > 1e-10 + 1e-14 * _largest(point.y[: len(point.slack)]) else 0.0


@step
def _relative(residuals: Array, sizes: Array) -> float:
    """The greatest residual as a part of its row's size."""
    worst = 0.0
    for r in range(len(residuals)):
        worst = max(worst, abs(residuals[r]) / sizes[r])
    return worst


@step
def _evaluate(rows: Rows, point: Point) -> None:
    """Project each item's z, and total the residuals."""
    z, peak, gradient, size = point.z, point.peak, point.gradient, point.size
    (k, n), count = z.shape, len(point.slack)
    for r in range(count):
        gradient[r] = _clip(rows.bounds, r, point.slack[r])
        size[r], unit = abs(gradient[r]), 0.0
        for t in range(len(point.level)):
            gradient[r] -= rows.levels[t, r] * point.level[t]
            size[r] += abs(rows.levels[t, r] * point.level[t])
            unit += abs(rows.levels[t, r])
        size[r] += 1e-10 * (unit or 1.0)  # for a row that is due nothing
    for j in range(k):
        gradient[count + j] = size[count + j] = 1.0
    for i in range(n):
        peak[i] = -np.inf
    for j in range(k):
        line = z[j]
        for i in range(n):
            peak[i] = line[i] if line[i] > peak[i] else peak[i]
    for i in range(n):
        # With k = n every sum is 1 in the end; holding it there from the start avoids its kink.
        least = -point.cut[i] if k < n else -np.inf
        if least == 0 and peak[i] <= 0:
            continue
        cut = _threshold(z, i, max(least, peak[i] - 1))
        point.cut[i] += cut
        peak[i] -= cut
        on_v = on_w = 0.0
        for j in range(k):
            z[j, i] -= cut
            p = max(z[j, i], 0.0)
            gradient[count + j] -= p
            on_v += p * rows.weights[V, j]
            on_w += p * rows.weights[W, j]
        for f in range(len(rows.basis)):
            term = rows.rate[f, i] * (on_w if rows.basis[f] else on_v)
            gradient[rows.row[f, i]] -= term
            size[rows.row[f, i]] += abs(term)


@step
def _threshold(z: Array, i: int, cut: float) -> float:
    """The least cut, from `cut` up, that leaves item i a sum of at most 1 (Michelot's method)."""
    before = len(z) + 1
    while True:
        total, kept = 0.0, 0
        for j in range(len(z)):
            above = z[j, i] > cut
            total += z[j, i] if above else 0.0
            kept += above
        if kept == 0 or kept >= before or total - 1 <= kept * cut:
            return cut
        cut, before = (total - 1) / kept, kept


@step
def _curvature(rows: Rows, point: Point, stiffness: float, hessian: Array) -> None:
    """The upper triangle of the dual's Hessian on the present piece."""
    count = len(point.slack)
    for r in range(len(hessian)):
        for s in range(r, len(hessian)):
            hessian[r, s] = 0.0
    for r in range(count):
        if rows.bounds[LOWER, r] < point.slack[r] < rows.bounds[UPPER, r]:
            hessian[r, r] = stiffness
        for level in rows.levels:
            if level[r]:
                for s in range(r, count):
                    hessian[r, s] += stiffness * level[r] * level[s]
    for i in range(len(point.cut)):
        if point.peak[i] > 0:
            _add_item(rows, point, i, hessian)


@step
def _add_item(rows: Rows, point: Point, i: int, hessian: Array) -> None:
    """Item i's Jacobian is the identity on its slots, less their mean if its sum is held at 1."""
    k, count = len(point.z), len(point.slack)
    used, v, w = point.used, rows.weights[V], rows.weights[W]
    kept = sum_v = sum_w = vv = vw = ww = 0.0
    first, last = k, 0
    for j in range(k):
        used[j] = point.z[j, i] > 0
        if used[j]:
            first, last = min(first, j), j + 1
            kept, sum_v, sum_w = kept + 1, sum_v + v[j], sum_w + w[j]
            vv, vw, ww = vv + v[j] * v[j], vw + v[j] * w[j], ww + w[j] * w[j]
    mean = 1 / kept if point.cut[i] > 0 or k == len(point.cut) else 0.0
    if mean == 1:
        return
    for j in range(first, last):
        if used[j]:
            hessian[count + j, count + j] += 1
            if mean:
                _subtract(hessian[count + j, count + j : count + last], mean, used[j:last])
    products = vv - mean * sum_v * sum_v, vw - mean * sum_v * sum_w, ww - mean * sum_w * sum_w
    for f in range(len(rows.basis)):
        r, rate, basis = rows.row[f, i], rows.rate[f, i], rows.basis[f]
        centre = mean * (sum_w if basis else sum_v)
        for j in range(first, last):
            hessian[r, count + j] += rate * used[j] * (rows.weights[basis, j] - centre)
        for g in range(f, len(rows.basis)):
            hessian[r, rows.row[g, i]] += rate * rows.rate[g, i] * products[basis + rows.basis[g]]


@step
def _subtract(target: Array, factor: float, source: Array) -> None:
    for j in range(len(target)):
        target[j] -= factor * source[j]


@step
def _solve(hessian: Array, damping: float, gradient: Array, direction: Array) -> None:
    """Solve ``(H + damping·I)·direction = −gradient`` in place, by an LDL' factorisation."""
    width = len(gradient)
    for r in range(width):
        direction[r] = -gradient[r]
        hessian[r, r] += damping + 1e-14 * hessian[r, r] + 1e-13
    for r in range(width):
        hessian[r, r] = max(hessian[r, r], 1e-13)  # H is singular, and rounding can cross 0
        for s in range(r + 1, width):
            if hessian[r, s]:
                factor = hessian[r, s] / hessian[r, r]
                _subtract(hessian[s, s:], factor, hessian[r, s:])
                direction[s] -= factor * direction[r]
    for r in range(width - 1, -1, -1):
        for s in range(r + 1, width):
            direction[r] -= hessian[r, s] * direction[s]
        direction[r] /= hessian[r, r]


@step
def _search(rows: Rows, point: Point, direction: Array, stiffness: float, worst: float) -> None:
    """Move along `direction` until the dual's slope, which only rises, has about vanished."""
    for i in range(len(point.cut)):
        point.push[V, i] = point.push[W, i] = 0.0
    for f in range(len(rows.basis)):
        for i in range(len(point.cut)):
            point.push[rows.basis[f], i] += rows.rate[f, i] * direction[rows.row[f, i]]
    start = _dot(point.gradient, direction)
    low, low_slope, high, high_slope = 0.0, start, np.inf, np.inf
    # On a flat piece the step is vast, and z would lose digits on the way there and back.
    at, length = 0.0, min(1.0, (1 + _largest(point.y)) / _largest(direction))
    for _ in range(40):
        _move(rows, point, direction, stiffness, length - at)
        _evaluate(rows, point)
        at, slope = length, _dot(point.gradient, direction)
        # Near the solution, rounding in the large rows drowns the slope of the small ones.
        if 0.7 * start <= slope <= -0.01 * start or max(worst, _largest(point.gradient)) < 1e-13:
            return
        length = np.inf
        if slope < 0:
            low, low_slope = at, slope
        else:
            if slope < high_slope < np.inf:  # two points on the slope's last piece give its root
                length = at - slope * (high - at) / (high_slope - slope)
            high, high_slope = at, slope
        if high == np.inf:
            if at > 1e3:
                return
            length = 4 * at
        elif not low < length < high:
            part = max(low_slope / (low_slope - high_slope), 0.2 if slope > 0 else 0.5)
            length = low + (high - low) * min(part, 0.9)


@step
def _move(rows: Rows, point: Point, direction: Array, stiffness: float, length: float) -> None:
    count, on_v, on_w = len(point.slack), point.push[V], point.push[W]
    for r in range(len(direction)):
        point.y[r] += length * direction[r]
    for r in range(count):
        point.slack[r] += stiffness * length * direction[r]
        for t in range(len(point.level)):
            point.level[t] -= stiffness * length * rows.levels[t, r] * direction[r]
    for j in range(len(point.z)):
        line, eta = point.z[j], length * direction[count + j]
        v, w = length * rows.weights[V, j], length * rows.weights[W, j]
        for i in range(len(line)):
            line[i] -= on_v[i] * v + on_w[i] * w + eta


@step
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for r in range(len(a)):
        total += a[r] * b[r]
    return total


@step
def _largest(values: Array) -> float:
    largest = 0.0
    for r in range(len(values)):
        largest = max(largest, abs(values[r]))
    return largest
