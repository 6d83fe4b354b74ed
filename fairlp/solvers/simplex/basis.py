"""The linear algebra of the simplex: the basis, its explicit inverse, and the ratio test.

The basis has as many *positions* p as the master program has rows i. Each holds one variable.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, add_scaled, copy_into, record, step

ROUNDING = 2e-15  # the error of a short sum, as a part of its terms' size: 9 machine epsilons

# Variables are numbered. Every ranking is RANKING, and the slacks are below that; see `slack`. The
# level t of goal f is f, and the variable s of an `Aim` comes after the last of those.
RANKING = -1

# The `variable` in one position, and its value `x`.
#   loss, utility, weight  Those of a ranking; the weight is in the latest mixture.
#   x_noise, noise         How much of x, and of this position's `image`, may be rounding.
#   residual, error        The workspace of `refine`.
BASIC = record("", "variable", "x loss utility weight x_noise noise residual error")


class SimplexBasis(NamedTuple):
    """The basic variables, their columns B, and B⁻¹. Only `basic` and `image` are cut to size."""

    basic: Array  # of `BASIC`
    column: Array  # (position, row)
    inverse: Array  # (row, position)
    ranking: Array  # (position, slot)
    entering: Array  # the column of the variable that is to enter
    image: Array  # B⁻¹ times that


@step
def slack(row: int, over: bool) -> int:
    """The number of one of a row's two slacks.

    The slack that is `over` has the coefficient −1, so it lets the row exceed its right-hand side.
    The other has +1.
    """
    return -2 * row - over


@step
def slack_row(variable: int) -> tuple[int, bool]:
    """The inverse of `slack`. Any other variable has row 0."""
    return max(-variable, 0) >> 1, bool(variable & 1)


@step
def jitter(index: int) -> float:
    """A number in [0, 1) that neighbouring indices do not share: a multiple of the golden ratio."""
    return (index * 40503 & 65535) / 65536


@step
def start_basis(rows: Array, basis: SimplexBasis) -> None:
    """Keep the ranking in position 0, and give each other row the slack that takes up its error."""
    for p in range(1, len(rows)):
        for i in range(len(rows)):
            basis.column[p, i] = basis.inverse[p, i] = 0.0
        over = basis.column[0, p] > rows[p].rhs
        basis.basic[p].variable = slack(p, over)
        basis.column[p, p] = basis.inverse[p, p] = sign = -1.0 if over else 1.0
        basis.inverse[0, p] = -sign * basis.column[0, p]
    basis.basic[0].variable, basis.inverse[0, 0] = RANKING, 1.0


@step
def ratio_test(basic: Array, image: Array, seed: int) -> int:
    """The position that leaves, or -1 if there is none, by Harris's two passes.

    The first finds the longest step that leaves no variable below 0 by more than its noise. Of the
    variables that reach 0 within that step, the second takes the pivot that is furthest above its
    noise. A `seed` other than 0 varies that choice pseudo-randomly, to break a degenerate cycle.
    """
    longest = np.inf
    for p in range(len(image)):
        length = (max(basic[p].x, 0.0) + basic[p].x_noise) / image[p]
        longest = min(longest, length if image[p] > basic[p].noise else np.inf)
    leaving, best = -1, 0.0
    for p in range(len(image)):
        if (basic[p].x <= longest * image[p] * (1 + ROUNDING)) & (image[p] > basic[p].noise):
            quality = image[p] / basic[p].noise * (0.05 + jitter((p + 1) * seed) if seed else 1.0)
            if quality > best * (1 + 1e-9):  # A near tie goes to the first, whatever the rounding.
                leaving, best = p, quality
    return leaving


@step
def apply_inverse(inverse: Array, column: Array, image: Array) -> None:
    """``image = B⁻¹·column``."""
    image.fill(0.0)
    for i in range(len(image)):
        if column[i]:
            add_scaled(image, column[i], inverse[i])


@step
def update_inverse(inverse: Array, image: Array, leaving: int) -> None:
    """One Gauss-Jordan step, for a column with this `image` that takes the position `leaving`."""
    reciprocal = 1 / image[leaving]
    for i in range(len(image)):
        pivot = inverse[i, leaving] * reciprocal
        if pivot != 0:
            for p in range(len(image)):
                old = inverse[i, p]
                new = old - pivot * image[p]
                inverse[i, p] = new if abs(new) > ROUNDING * abs(old) else 0.0
            inverse[i, leaving] = pivot


@step
def refine(basic: Array, columns: Array, inverse: Array, target: Array, out: Array) -> None:
    """Solve ``B·out = target`` by iterative refinement, and bound each entry's `noise`.

    The bound is Skeel's, ``|B⁻¹|·(|B|·|out| + |target|)·ε``, which no scaling of the rows or
    columns changes. A small part of the residual is added, for the error in B⁻¹ itself. An entry
    within its bound becomes 0.
    """
    n = len(out)
    out.fill(0.0)
    for _ in range(3):
        for i in range(n):
            residual, size = target[i], abs(target[i])
            for p in range(n):
                term = out[p] * columns[p, i]
                residual, size = residual - term, size + abs(term)
            basic[i].residual, basic[i].error = residual, ROUNDING * size + 1e-8 * abs(residual)
        for p in range(n):
            change = noise = 0.0
            for i in range(n):
                change += inverse[i, p] * basic[i].residual
                noise += abs(inverse[i, p]) * basic[i].error
            out[p] += change
            basic[p].noise = noise
    for p in range(n):
        out[p] *= abs(out[p]) > basic[p].noise


@step
def recompute_x(rows: Array, basis: SimplexBasis) -> None:
    """Solve ``B·x = rhs``. A slack that has drifted below 0 is swapped for its row's other one."""
    for i in range(len(rows)):
        basis.entering[i] = rows[i].rhs
    refine(basis.basic, basis.column, basis.inverse, basis.entering, basis.image)
    for p, own in enumerate(basis.basic):
        own.x, own.x_noise = basis.image[p], own.noise
        row, over = slack_row(own.variable)
        if row and own.x < 0:
            own.variable, own.x = slack(row, not over), -own.x
            basis.column[p, row] *= -1
            for i in range(len(rows)):
                basis.inverse[i, p] *= -1


@step
def invert(basis: SimplexBasis) -> bool:
    """Rebuild the inverse by Gauss-Jordan elimination with partial pivoting. False if singular."""
    n, inverse, image = len(basis.basic), basis.inverse, basis.image
    position = basis.entering  # This holds the position whose column pivoted in each row, or -1.
    for i in range(n):
        position[i] = -1
        for p in range(n):
            inverse[i, p] = i == p
    for slacks in (True, False):  # The slacks go first, since they cause no fill-in.
        for p in range(n):
            if (basis.basic[p].variable < RANKING) == slacks:
                apply_inverse(inverse, basis.column[p], image)
                pivot, largest = -1, 0.0
                for i in range(n):
                    if position[i] < 0 and abs(image[i]) > largest:
                        pivot, largest = i, abs(image[i])
                if pivot < 0:
                    return False
                update_inverse(inverse, image, pivot)
                position[pivot] = p
    for i in range(n):  # Undo the permutation that the pivoting made.
        for pivot in range(n):
            image[int(position[pivot])] = inverse[i, pivot]
        copy_into(inverse[i], image)
    return True
