"""The basis: its columns, its inverse, and which variable leaves it."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.simplex.state import RANKING, Array, Basis, Master, scatter

ROUNDING = 2e-15  # of a short sum, as a part of its terms' sizes


@step
def slack(master: Master, row: int, over: bool) -> int:
    """The variable that takes up a row's error: what it is `over` by, or under."""
    return len(master.goals) + 1 + 2 * row + over


@step
def elastic_row(master: Master, variable: int) -> int:
    """The row that `variable` breaks, or 0 if it is not an elastic slack."""
    row, over = divmod(variable - len(master.goals) - 1, 2)
    return row if row > 0 and (over or master.rows[row].equal) else 0


@step
def other_column(master: Master, variable: int, column: Array) -> None:
    """Write the column of a variable that is not a ranking."""
    row, over = divmod(variable - len(master.goals) - 1, 2)
    column[0] = 0.0
    for i in range(1, len(column)):
        column[i] = master.rows[i].level if master.rows[i].goal == variable else 0.0
        if variable == len(master.goals):
            column[i] = master.rows[i].aim
    if row > 0:
        column[row] = -1.0 if over else 1.0


@step
def start(master: Master, basis: Basis) -> None:
    """From the ranking in position 0, and in each other row the slack that takes up its error."""
    basis.variable[0] = RANKING
    for i in range(len(basis.x)):
        for p in range(len(basis.x)):
            basis.inverse[i, p] = 0.0
    basis.inverse[0, 0] = 1.0
    for i in range(1, len(basis.x)):
        basis.variable[i] = slack(master, i, basis.column[0, i] > master.rows[i].rhs)
        other_column(master, basis.variable[i], basis.column[i])
        basis.inverse[i, i] = basis.column[i, i]
        basis.inverse[0, i] = -basis.column[i, i] * basis.column[0, i]


@step
def ratio_test(basis: Basis, shake: int) -> int:
    """Harris's ratio test: of the variables that reach 0 about first, the one with the best pivot.

    While pivots stall, `shake` varies the choice among those, which breaks any cycle.
    """
    image, reach = basis.image, np.inf
    for p in range(len(image)):
        room = (max(basis.x[p], 0.0) + basis.x_noise[p]) / image[p]
        reach = min(reach, room if image[p] > basis.noise[p] else np.inf)
    leaving, most = -1, 0.0
    for p in range(len(image)):
        if (basis.x[p] <= reach * image[p] * (1 + ROUNDING)) & (image[p] > basis.noise[p]):
            merit = image[p] / basis.noise[p] * (0.05 + scatter((p + 1) * shake) if shake else 1.0)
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
def solve_closely(
    basis: Basis, columns: Array, inverse: Array, target: Array, out: Array, noise: Array
) -> None:
    """Solve ``out·columns = target`` by iterative refinement, and bound each entry's `noise`.

    That is Skeel's bound, which no scaling of the rows or columns changes. An entry within it is 0.
    """
    residual, size = basis.residual, basis.size
    transform(inverse, target, out)
    for _ in range(2):
        for i in range(len(out)):
            residual[i], size[i], noise[i] = target[i], abs(target[i]), 0.0
        for p in range(len(out)):
            for i in range(len(out)):
                residual[i] -= out[p] * columns[p, i]
                size[i] += abs(out[p] * columns[p, i])
        for i in range(len(out)):
            error = ROUNDING * size[i] + 1e-8 * abs(residual[i])
            for p in range(len(out)):
                out[p] += inverse[i, p] * residual[i]
                noise[p] += abs(inverse[i, p]) * error
    for p in range(len(out)):
        out[p] *= abs(out[p]) > noise[p]


@step
def find_x(master: Master, basis: Basis) -> None:
    """Find x afresh. Where a slack has drifted below 0, that on the row's other side replaces it."""
    for i in range(len(basis.x)):
        basis.entering[i] = master.rows[i].rhs
    solve_closely(basis, basis.column, basis.inverse, basis.entering, basis.x, basis.x_noise)
    for p in range(len(basis.x)):
        row, over = divmod(basis.variable[p] - len(master.goals) - 1, 2)
        if row > 0 and basis.x[p] < 0:
            basis.variable[p], basis.x[p] = slack(master, row, not over), -basis.x[p]
            basis.column[p, row] *= -1
            for i in range(len(basis.x)):
                basis.inverse[i, p] *= -1


@step
def invert(master: Master, basis: Basis) -> bool:
    """Rebuild the inverse from the columns. False if they are singular."""
    n, inverse, image, holder = len(basis.x), basis.inverse, basis.image, basis.size
    for i in range(n):
        holder[i] = -1
        for p in range(n):
            inverse[i, p] = i == p
    for dense in (False, True):  # slacks first, as they fill nothing in
        for p in range(n):
            if (basis.variable[p] <= len(master.goals)) == dense:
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
