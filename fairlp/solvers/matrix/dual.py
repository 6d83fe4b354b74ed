"""The dual path: find the multipliers of the regularised program, and read P off them."""

from typing import Any

import numpy as np

from fairlp import _kernels
from fairlp._kernels.kinds import LOSS, SCORE
from fairlp.model.problem import LeftOut, Problem
from fairlp.model.rows import Rows
from fairlp.results.closed_form import Charge, ClosedForm, project_rows
from fairlp.solvers.matrix.program import Optimum, Program

MAX_STEPS = 1000
# About how many operations the kernel runs before Python can notice Ctrl-C.
WORK = 1_000_000_000


def newton(program: Program, gamma: float, exposure: np.ndarray) -> tuple[Optimum, bool]:
    """The last point that Newton's method reaches, and whether it converged there.

    `exposure`, of shape (2, n), is that of the linear program's optimum under each of the weights.
    """
    n, k, count = len(program.scores), program.weights.shape[1], len(program.units)
    depth = max(1.0, -program.scores[exposure.any(axis=0)].min())
    z, state = np.zeros((k, n)), np.zeros(k + n + 2 * count + len(program.levels) + 3)
    state[count + k + n : -3] = _centres(program, exposure)
    steps = max(1, min(MAX_STEPS, WORK // (n * (k + len(program.basis)) ** 2 + (count + k) ** 3)))
    for _ in range(MAX_STEPS // steps):
        if converged := _kernels.newton.advance(*program[:7], gamma, depth, z, state, steps):
            break
    y = state[: count + k] * gamma
    if k == n:  # the kernel's cuts may then be negative, and Π's may not
        y[count:] += state[count + k : count + k + n].min() * gamma
    return Optimum(np.maximum(z.T, 0.0, order="C"), y[:count], y[count:]), converged


def _centres(program: Program, exposure: np.ndarray) -> np.ndarray:
    """The rows' slacks and then the levels, at a feasible policy of this `exposure`.

    The proximal terms start there. From afar they would pull against the rows, and need far
    larger multipliers than the optimum does.
    """
    terms = program.rate * exposure[program.basis]
    rows = np.bincount(program.row.ravel(), terms.ravel(), len(program.units))
    least = np.where(program.levels < 0, (program.bounds[1] - rows) / program.levels, -np.inf)
    levels = np.nan_to_num(least.max(axis=1, initial=-np.inf), neginf=0.0)
    return np.append(np.clip(rows + levels @ program.levels, *program.bounds), levels)


def recover(program: Program, optimum: Optimum, regularization: float) -> tuple[np.ndarray, float]:
    """The P that maximises the Lagrangian at `optimum`'s multipliers, and the dual's value there.

    No policy that meets the rows has a greater objective than that value.
    """
    _, row_prices, slot_prices = optimum
    values = np.zeros((2, len(program.scores)))
    values[0] = program.scores
    np.subtract.at(values, program.basis, row_prices[program.row] * program.rate)
    gain = values.T @ program.weights - slot_prices
    matrix = project_rows(gain / regularization)
    # `reach` is the scale of a row or a level; it prices a multiplier of the wrong sign or balance.
    reach = 2 * program.weights.sum(axis=1).max() * abs(program.rate).max(initial=1.0)
    bounds = np.where(np.isinf(program.bounds), np.sign(program.bounds) * reach, program.bounds)
    value = np.vdot(gain - regularization / 2 * matrix, matrix) + slot_prices.sum()
    value += (bounds * row_prices).max(axis=0).sum()
    return matrix, value + reach * abs(program.levels @ row_prices).sum()


def closed_form(
    problem: Problem, program: Program, optimum: Optimum, regularization: float
) -> ClosedForm:
    """The multipliers as prices by label, which apply to the items of any request."""
    prices, (v, w, _) = program.measure_prices(optimum.row_prices), problem.lists.slots
    worth, charges, by_item, first = 1.0, [], [], 0
    for rows in problem.rows:
        own, first = prices[first : first + len(rows.labels)], first + len(rows.labels)
        if rows.gain == LOSS:
            worth += float(own[0] * program.scale.spread * v.max())
        elif rows.coefficients is not None:
            by_item.append(own * w.max() * rows.coefficients)
        else:
            charges.append(_charge(problem, rows, own * w.max()))
    item_prices = np.sum(by_item, axis=0) if by_item else None
    return ClosedForm(
        regularization, program.scale, program.weights, optimum.slot_prices, worth,
        tuple(charges), item_prices,
    )  # fmt: skip


def _charge(problem: Problem, rows: Rows, prices: np.ndarray) -> Charge:
    """From the `prices` of the measures of `rows`, those of each label's gain."""
    assert problem.groups is not None
    owner: Any = rows.constraint
    if isinstance(owner, LeftOut):
        owner = owner.constraint
    labels, codes, _ = problem.groups.attribute(owner.on, owner.missing)
    merits = rows.merits(problem.lists)[0]
    by_code, by_label = np.zeros(len(merits) + 1), np.zeros(len(labels) + 1)
    np.divide(prices, merits, out=by_code[:-1], where=merits > 0)
    by_label[codes] = by_code[rows.codes]
    found = dict(zip((*labels, None), by_label.tolist(), strict=True))
    return Charge(owner.on, owner.missing, rows.gain == SCORE, rows.compares, found)
