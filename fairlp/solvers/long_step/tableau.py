"""The state of the dual simplex: the program's matrix, the items in order, and the basis.

The *columns* are the shortlist's items, then a slack for each row, and then a level for each goal.
The basis has as many *positions* p as there are rows i. A position holds a slack, a level, or the
link from an item to the next in `order`, and a link is known by that upper item.
"""

import math
from typing import NamedTuple

from fairlp._jit import Array, add_scaled, segment_range, step, unsigned
from fairlp.model import SCORE
from fairlp.problem import ItemClasses
from fairlp.ranking import Shortlist, score_origin
from fairlp.solvers.simplex.basis import jitter

# Each score is lowered by up to this part of itself, and later ones by more. The optimum is then
# unique, so neither rounding nor the scale of the scores settles a tie. The gap uses true scores.
# A score at the origin is lowered a little too, or a list of equal scores would be degenerate.
PERTURBATION = 1e-12


class Tableau(NamedTuple):
    """The first five arrays are cut to the size of one list, and the rest may be longer."""

    rows: Array  # of `ROW`
    order: Array  # the chains that have a slot, by falling priced score; and then the other items
    reduced: Array  # each column's reduced cost, which for an item is its priced score
    rate: Array  # how fast that changes along the step in hand; between steps, a spare row
    column: Array  # the entering one
    k: int
    v: Array  # each slot's weight, and then zeros
    matrix: Array  # (row, column)
    position: Array  # of each column, or ``len(rows)`` if it is not basic
    variable: Array  # the column in each position
    x: Array  # its value
    norm: Array  # the square of the length of its row of B⁻¹
    inverse: Array  # B⁻¹, as (row, position)
    times: Array  # the step at which each item in `order` would pass the one before it
    # Position ``len(rows)`` has zeros in `x` and `inverse`, so a missing link needs no branch.


@step
def start_tableau(
    tableau: Tableau, measures: Array, shortlist: Shortlist, classes: ItemClasses
) -> None:
    """Write the matrix, and start from the basis of slacks, in which every multiplier is 0."""
    rows, matrix, scores = tableau.rows, tableau.matrix, shortlist.scores
    n, m, origin = len(scores), len(rows), score_origin(shortlist)
    for i, row in enumerate(rows):
        matrix[i, : len(tableau.reduced)].fill(0.0)
        tableau.inverse[i, : m + 1].fill(0.0)
        matrix[i, n + i] = tableau.inverse[i, i] = 1.0
        matrix[i, n + m + row.goal], tableau.variable[i] = row.level, n + i
    for r, item_class in enumerate(shortlist.item_class):
        for entry in segment_range(classes.first, item_class):
            own = unsigned(classes.measure[entry])
            measure, by_score = measures[own], classes.gain[own] == SCORE
            for i in range(unsigned(measure.first_row - 1), unsigned(measure.last_row - 1)):
                weight = rows[i].sign * classes.weight[entry] * measure.scale
                for index in segment_range(shortlist.edges, r):
                    matrix[i, index] = weight * scores[index] if by_score else weight
    tableau.reduced.fill(0.0)
    tableau.position[: len(tableau.reduced)].fill(m)
    for index, score in enumerate(scores):
        shade = PERTURBATION / n * (index + jitter(index * index))
        tableau.reduced[index] = score - origin - shade * (abs(score - origin) or 1e-100)
    tableau.x[m] = 0.0


@step
def guess_multipliers(
    tableau: Tableau, measures: Array, shortlist: Shortlist, greedy: Array
) -> None:
    """A better start for one ratio between groups, each of which is a run.

    A group should keep its share of the `greedy` ranking's exposure, but within √ratio of its share
    of merit. It then fills about that share of the slots. These multipliers bring the item in the
    middle of those slots to the same priced score in every group.

    Any multipliers are a valid start if they leave the level no profit. So they are made to add up
    to 0, and then those of the ceilings are scaled by the ratio.
    """
    rows, reduced, edges = tableau.rows, tableau.reduced, shortlist.edges
    sides = 1 if rows[0].equal else 2  # A group has an equation, or a ceiling and then a floor.
    ceilings, ratio, binds = rows[::sides], abs(rows[-1].level), sides == 1
    merits = total = weighted = weights = 0.0
    for row in ceilings:
        merits += 1 / measures[row.measure].scale
    for weight in tableau.v[: len(greedy)]:
        total += weight
    for r, row in enumerate(ceilings):
        share = 1 / (measures[row.measure].scale * merits)
        if sides > 1:
            own = 0.0
            for j, index in enumerate(greedy):
                own += tableau.v[j] / total * ((edges[r] <= index) & (index < edges[r + 1]))
            share = min(max(own, share * math.sqrt(ratio)), share / math.sqrt(ratio))
            binds |= share != own
        slots = share * len(greedy)  # Their middle is at this `rank`, with tuned constants.
        rank = min(0.6 * slots - 0.3, edges[r + 1] - edges[r] - 1.0) if slots > 0.5 else 0.0
        index, part = edges[r] + int(rank), rank - int(rank)
        if not tableau.matrix[r * sides, index] > 0:
            return
        # Two spare fields keep that item's score, and the multiplier that lowers it by 1.
        row.centre = reduced[index] + part * (reduced[index + (part > 0)] - reduced[index])
        row.price = 1 / tableau.matrix[r * sides, index]
        weighted, weights = weighted + row.centre * row.price, weights + row.price
    if not binds:
        return
    for r, row in enumerate(ceilings):
        y = (row.centre - weighted / weights) * row.price
        if y < 0 and sides > 1:
            add_scaled(reduced, y, tableau.matrix[r * sides + 1])
        else:
            add_scaled(reduced, -y * ratio, tableau.matrix[r * sides])
    tableau.variable[0] = len(reduced) - 1  # The level takes the first slack's place in the basis.
    for i, row in enumerate(rows):
        tableau.inverse[0, i] = row.level


@step
def chain_start(tableau: Tableau, j: int) -> int:
    """Where the chain that has ``order[j]`` begins."""
    while j and tableau.position[unsigned(tableau.order[unsigned(j - 1)])] < len(tableau.rows):
        j -= 1
    return j


@step
def chain_end(tableau: Tableau, j: int) -> int:
    """Where the chain after that one begins."""
    while tableau.position[unsigned(tableau.order[unsigned(j)])] < len(tableau.rows):
        j += 1
    return j + 1
