"""The dual path: find the multipliers of the regularised program, and read P off them."""

import numpy as np

from fairlp.inputs import Attribute, Lists
from fairlp.model import LOSS, SCORE, Goal, evaluate
from fairlp.policy import Charge, ClosedForm, project_rows
from fairlp.problem import Problem
from fairlp.solvers.matrix.newton import PROGRESS, advance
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
    z, state = np.zeros((k, n)), np.zeros(k + n + 2 * count + len(program.levels))
    state[count + k + n :] = _centres(program, exposure)
    rows, search = program[1:7], (z, state, np.zeros(1, PROGRESS))
    steps = max(1, min(MAX_STEPS, WORK // (n * (k + len(program.basis)) ** 2 + (count + k) ** 3)))
    for _ in range(MAX_STEPS // steps):
        if converged := advance(program.scores, rows, gamma, depth, search, steps):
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
    prices, (v, w, *_) = program.measure_prices(optimum.row_prices), problem.lists.slots
    groups, worth, charges, by_item, first = problem.groups, 1.0, [], [], 0
    assert groups is not None
    for goal in problem.goals:
        measures = goal.measures
        own, first = prices[first : first + len(measures.labels)], first + len(measures.labels)
        if measures.gain == LOSS:
            worth += float(own[0] * program.scale.spread * v.max())
        elif goal.constraint.positional:
            by_item.append(measures.matrix().dot(own * w.max())[measures.codes])
        else:
            attribute = groups.attribute(goal.constraint.on, goal.constraint.missing)
            charges.append(_charge(goal, problem.lists, attribute, own * w.max()))
    item_prices = groups.layout.by_item(np.sum(by_item, axis=0)) if by_item else None
    return ClosedForm(
        regularization, program.scale, program.weights, optimum.slot_prices, worth,
        tuple(charges), item_prices,
    )  # fmt: skip


def _charge(goal: Goal, lists: Lists, attribute: Attribute, prices: np.ndarray) -> Charge:
    """From the `prices` of the goal's measures, those of each label's gain."""
    measures, merits = goal.measures, evaluate.merits(goal, lists)[0]
    own = np.divide(prices, merits, out=np.zeros(len(merits)), where=merits > 0).tolist()
    if goal.cap:  # it charges the labels that no item inside the comparison has
        inside = attribute.matrix().take(attribute.codes[measures.codes > 0]).group
        named = dict.fromkeys((attribute.labels[g] for g in np.unique(inside)), 0.0)
    else:
        named = dict(zip(measures.labels, own, strict=True))
    found = {g: named.get(g, own[0] if goal.cap else 0.0) for g in (*attribute.labels, None)}
    on, missing = goal.constraint.on, goal.constraint.missing
    return Charge(on, missing, measures.gain == SCORE, goal.compares, found)
