"""The basis: its columns, its inverse, and which variable leaves it."""

import numpy as np

from fairlp._jit import Array, step
from fairlp.solvers.simplex.state import RANKING, Basis, scatter

ROUNDING = 2e-15  # of a short sum, as a part of its terms' sizes


@step
def slack(row: int, over: bool) -> int:
    """The variable that takes up a row's error: what it is `over` by, or under."""
    return -2 * row - over


@step
def slack_row(variable: int) -> tuple[int, bool]:
    """The inverse of `slack`; row 0 for any other variable."""
    return max(-variable, 0) >> 1, bool(variable & 1)


@step
def start(rows: Array, basis: Basis) -> None:
    """From the ranking in position 0, and in each other row the slack that takes up its error."""
    for p in range(1, len(rows)):
        for i in range(len(rows)):
            basis.column[p, i] = basis.inverse[p, i] = 0.0
        over = basis.column[0, p] > rows[p].rhs
        basis.basic[p].variable = slack(p, over)
        basis.column[p, p] = basis.inverse[p, p] = -1.0 if over else 1.0
        basis.inverse[0, p] = -basis.column[p, p] * basis.column[0, p]
    basis.basic[0].variable, basis.inverse[0, 0] = RANKING, 1.0


@step
def ratio_test(basic: Array, image: Array, shake: int) -> int:
    """Harris's ratio test: of the variables that reach 0 about first, the one with the best pivot.

    While pivots stall, `shake` varies the choice among those, which breaks any cycle.
    """
    reach = np.inf
    for p in range(len(image)):
        room = (max(basic[p].x, 0.0) + basic[p].x_noise) / image[p]
        reach = min(reach, room if image[p] > basic[p].noise else np.inf)
    leaving, most = -1, 0.0
    for p in range(len(image)):
        if (basic[p].x <= reach * image[p] * (1 + ROUNDING)) & (image[p] > basic[p].noise):
            merit = image[p] / basic[p].noise * (0.05 + scatter((p + 1) * shake) if shake else 1.0)
            if merit > most * (1 + 1e-9):
                leaving, most = p, merit
    return leaving


@step
def transform(inverse: Array, column: Array, image: Array) -> None:
    """``image = B⁻¹·column``."""
    for p in range(len(image)):
        image[p] = 0.0
    for i in range(len(image)):
        entry = column[i]
        if entry != 0:
            for p in range(len(image)):
                image[p] += entry * inverse[i, p]


@step
def exchange(inverse: Array, image: Array, leaving: int) -> None:
    """Update the inverse for a new column, with this `image`, in the position `leaving`."""
    reciprocal = 1 / image[leaving]
    for i in range(len(image)):
        pivot = inverse[i, leaving] * reciprocal
        if pivot != 0:
            for p in range(len(image)):
                old, change = inverse[i, p], pivot * image[p]
                inverse[i, p] = old - change if abs(old - change) > ROUNDING * abs(old) else 0.0
            inverse[i, leaving] = pivot


@step
def refine(basic: Array, columns: Array, inverse: Array, target: Array, out: Array) -> None:
    """Solve ``out·columns = target`` by iterative refinement, and bound each entry's noise.

    That is Skeel's bound, which no scaling of the rows or columns changes. An entry within it is 0.
    """
    for p in range(len(out)):
        out[p] = 0.0
    for _ in range(3):
        for i in range(len(out)):
            residual, size = target[i], abs(target[i])
            for p in range(len(out)):
                term = out[p] * columns[p, i]
                residual, size = residual - term, size + abs(term)
            basic[i].residual, basic[i].error = residual, ROUNDING * size + 1e-8 * abs(residual)
        for p in range(len(out)):
            change = noise = 0.0
            for i in range(len(out)):
                change += inverse[i, p] * basic[i].residual
                noise += abs(inverse[i, p]) * basic[i].error
            out[p], basic[p].noise = out[p] + change, noise
    for p in range(len(out)):
        out[p] *= abs(out[p]) > basic[p].noise


@step
def find_x(rows: Array, basis: Basis) -> None:
    """Find x afresh. A slack that has drifted below 0 yields to that on its row's other side."""
    for i in range(len(rows)):
        basis.entering[i] = rows[i].rhs
    refine(basis.basic, basis.column, basis.inverse, basis.entering, basis.image)
    for p in range(len(rows)):
        own = basis.basic[p]
        own.x, own.x_noise, (row, over) = basis.image[p], own.noise, slack_row(own.variable)
        if row and own.x < 0:
            own.variable, own.x = slack(row, not over), -own.x
            basis.column[p, row] *= -1
            for i in range(len(rows)):
                basis.inverse[i, p] *= -1


@step
def invert(basis: Basis) -> bool:
    """Rebuild the inverse from the columns. False if they are singular."""
    n, inverse, image, holder = len(basis.basic), basis.inverse, basis.image, basis.entering
    for i in range(n):
        holder[i] = -1
        for p in range(n):
            inverse[i, p] = i == p
    for turn in range(2 * n):  # slacks first, as they fill nothing in
        p = turn % n
        if (basis.basic[p].variable < RANKING) == (turn < n):
            transform(inverse, basis.column[p], image)
            at, most = -1, 0.0
            for i in range(n):
                if holder[i] < 0 and abs(image[i]) > most:
                    at, most = i, abs(image[i])
            if at < 0:
                return False
            exchange(inverse, image, at)
            holder[at] = p
    for i in range(n):
        for at in range(n):
            image[int(holder[at])] = inverse[i, at]
        for p in range(n):
            inverse[i, p] = image[p]
    return True
