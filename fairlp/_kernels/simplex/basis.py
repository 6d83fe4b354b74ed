"""The basis: its columns, its inverse, and which variable leaves it."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.simplex.state import RANKING, Array, Basis, Master, magnitude, scatter


@step
def start(master: Master, basis: Basis, m: Array, utility: float, ranking: Array) -> None:
    """One ranking, and in each row the slack that takes up its error."""
    rows, levels = master.size[0], master.size[1]
    norm = ranking_column(master, m, basis.column[0])
    basis.variable[0], basis.utility[0], basis.norm[0] = RANKING, utility / norm, norm
    for j in range(len(ranking)):
        basis.ranking[0, j] = ranking[j]
    for i in range(1, rows):
        over = master.sign[i] * m[master.measure[i]] > master.rhs[i]
        basis.variable[i] = levels + 2 * i + over
        other_column(master, basis.variable[i], basis.column[i])


@step
def ranking_column(master: Master, m: Array, column: Array) -> float:
    """Write a ranking's column, scaled so that a group of tiny merit cannot swamp the basis."""
    norm = max(1.0, magnitude(m))
    column[0] = inverse = 1 / norm
    for i in range(1, master.size[0]):
        column[i] = master.sign[i] * m[master.measure[i]] * inverse
    return norm


@step
def other_column(master: Master, variable: int, column: Array) -> None:
    slack = variable - master.size[1]
    for i in range(master.size[0]):
        column[i] = master.levels[variable, i] if slack < 0 else 0.0
    if slack >= 0:
        column[slack // 2] = -1.0 if slack % 2 else 1.0


@step
def elastic(master: Master, variable: int) -> bool:
    slack = variable - master.size[1]
    return slack >= 0 and (slack % 2 == 1 or master.equal[slack // 2] != 0)


@step
def ratio_test(master: Master, basis: Basis, image: Array, locked: bool, shake: int) -> int:
    """Harris's ratio test: of the variables that reach 0 about first, the one with most pivot.

    While pivots stall, `shake` varies the choice among those, which breaks any cycle.
    """
    least, reach = 1e-10 * max(magnitude(image), 1e-3), np.inf
    for p in range(len(image)):
        held = locked and elastic(master, basis.variable[p])
        if image[p] > least or (held and image[p] < -least):
            reach = min(reach, ((0.0 if held else max(basis.x[p], 0.0)) + 1e-14) / abs(image[p]))
    leaving, most = -1, 0.0
    for p in range(len(image)):
        held = locked and elastic(master, basis.variable[p])
        if (image[p] > least and basis.x[p] <= reach * image[p]) or (
            held and abs(image[p]) > least
        ):
            merit = abs(image[p]) * (0.05 + scatter((p + 1) * shake) if shake else 1.0)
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
                inverse[i, p] -= pivot * image[p]
            inverse[i, leaving] = pivot


@step
def refresh(master: Master, basis: Basis) -> bool:
    """Rebuild the inverse, x and y from the columns, to undo drift. False if they are singular."""
    rows, inverse = master.size[0], basis.inverse
    y, spare, image = basis.work[0, :rows], basis.work[1, :rows], basis.work[2, :rows]
    holder, cost = basis.work[5, :rows], basis.work[3, :rows]
    for i in range(rows):
        holder[i] = -1
        for p in range(rows):
            inverse[i, p] = i == p
    for dense in (False, True):  # slacks first, as they fill nothing in
        for p in range(rows):
            if (basis.variable[p] < master.size[1]) == dense:
                transform(inverse, basis.column[p], image)
                at, most = -1, 0.0
                for i in range(rows):
                    if holder[i] < 0 and abs(image[i]) > most:
                        at, most = i, abs(image[i])
                if at < 0:
                    return False
                exchange(inverse, image, at)
                holder[at] = p
    for i in range(rows):
        for at in range(rows):
            spare[int(holder[at])] = inverse[i, at]
        for p in range(rows):
            inverse[i, p] = spare[p]
        basis.x[i] = y[i] = 0.0
    for _ in range(2):  # the second round refines the first
        for i in range(rows):
            spare[i] = master.rhs[i]
        for p in range(rows):
            holder[p] = cost[p]
            for i in range(rows):
                spare[i] -= basis.x[p] * basis.column[p, i]
                holder[p] -= y[i] * basis.column[p, i]
        transform(inverse, spare, image)
        for i in range(rows):
            basis.x[i] += image[i]
            for p in range(rows):
                y[i] += inverse[i, p] * holder[p]
    return True
