"""The loop of the dual simplex. Each turn has four steps.

1. Find the basic variables' values, which make the rows hold at the items' present order.
2. Choose the variable that is furthest out of its bounds, by the dual steepest edge, to leave.
3. If there is none, sort each chain by its items' exposures, and look again.
4. Move the multipliers for as long as the dual bound falls. What stops them enters the basis.

A chain is *shown* if it has one of the k slots. An *outsider* is an item after the last such chain.
"""

import numpy as np

from fairlp._jit import Array, add_scaled, inline, signed, square, step, unsigned
from fairlp.solvers.long_step.tableau import Tableau, chain_end, chain_start
from fairlp.solvers.simplex.basis import apply_inverse, update_inverse

# These two are relative to the length of the variable's row of B⁻¹.
NOISE = 1e-14  # a basic variable that is no further than this from 0 is taken to be 0
LEAST_PIVOT = 1e-10  # a smaller pivot may be only rounding, so it is never used
TIE_FACTOR = 1 + 1e-12  # a choice must beat the best by this, so that rounding settles no tie


@step
def optimise(tableau: Tableau, halt: Array) -> bool:
    """Pivot until every variable is within its bounds. False if that cannot be done, or not soon.

    It takes one or two pivots for each row that binds.
    """
    for _ in range(50 + 10 * len(tableau.rows)):
        _find_values(tableau)
        leaving = _find_leaving(tableau)
        if leaving < 0:
            _sort_chains(tableau)
            leaving = _find_leaving(tableau)
        if leaving < 0:
            return True
        if halt[0] or not _pivot(tableau, leaving):
            break
    return False


@inline
def _find_values(tableau: Tableau) -> None:
    """``x = B⁻¹·(rhs − A·e)``, for the exposure e of the ranking in `order`; and the norms."""
    x, norm = tableau.x[: len(tableau.rows)], tableau.norm[: len(tableau.rows)]
    x.fill(0.0)
    norm.fill(0.0)
    for i, row in enumerate(tableau.rows):
        residual = row.rhs
        for j in range(tableau.k):
            residual -= tableau.v[j] * tableau.matrix[i, unsigned(tableau.order[j])]
        for p in range(len(x)):
            x[p] += residual * tableau.inverse[i, p]
            norm[p] += square(tableau.inverse[i, p])


@inline
def _sort_chains(tableau: Tableau) -> None:
    """Swap linked items until exposure falls along each chain, by a gnome sort.

    No exposure changes. The value of the link from slot j becomes
    ``x[j−1] + x[j+1] − x[j] + v[j] − v[j+1]``, so its row of B⁻¹ changes in the same way.
    """
    order, position, x, inverse = tableau.order, tableau.position, tableau.x, tableau.inverse
    j, none = 0, len(tableau.rows)
    while j + 1 < len(order):
        upper, lower = unsigned(order[j]), unsigned(order[j + 1])
        p, j = unsigned(position[upper]), j + 1
        if p == none:
            continue
        above = unsigned(position[unsigned(order[j - 2])] if j > 1 else none)
        below = unsigned(position[lower])
        swapped = x[above] + x[below] - x[p] + (tableau.v[j - 1] - tableau.v[j])
        if swapped < x[p] - NOISE * (abs(x[p]) + abs(swapped)):
            norm = 0.0
            for i in range(none):
                inverse[i, p] = inverse[i, above] + inverse[i, below] - inverse[i, p]
                norm += square(inverse[i, p])
            x[p], tableau.norm[p] = swapped, norm
            order[j - 1], position[lower], tableau.variable[p] = lower, p, lower
            order[j], position[upper], tableau.variable[below] = upper, below, upper
            j = max(j - 2, 0)


@step
def _find_leaving(tableau: Tableau) -> int:
    """The position with the greatest error for its norm, or -1. This also clears mere rounding.

    No variable may be negative. A slack must be 0 if its row is an equation, or if it has a
    multiplier, as a basic one may have from `guess_multipliers`.
    """
    leaving, worst = -1, 0.0
    for p in range(len(tableau.rows)):
        error, column = square(tableau.x[p]) / tableau.norm[p], tableau.variable[p]
        tableau.x[p] = x = tableau.x[p] if error > square(NOISE) else 0.0
        i = column - len(tableau.order)
        is_slack = 0 <= i < len(tableau.rows)
        is_tight = is_slack and tableau.rows[i].equal | (tableau.reduced[column] < 0)
        if ((x < 0) | ((x > 0) & is_tight)) & (error > worst * TIE_FACTOR):
            leaving, worst = p, error
    return leaving


@inline
def _pivot(tableau: Tableau, leaving: int) -> bool:
    """Move the multipliers along the `leaving` row of B⁻¹, until a variable must enter the basis.

    Returns False if none ever must, as when the rows cannot all hold.
    """
    n, rate, matrix, x = len(tableau.order), tableau.rate, tableau.matrix, tableau.x[leaving]
    tableau.position[tableau.variable[leaving]] = len(tableau.rows)
    rate.fill(0.0)
    for i in range(len(tableau.rows)):
        if tableau.inverse[i, leaving]:
            add_scaled(rate, np.sign(x) * tableau.inverse[i, leaving], matrix[i])
    # The step must end where the reduced cost of a slack or a level reaches 0. That of an
    # equation's slack may have either sign.
    least, limit, entering = LEAST_PIVOT * np.sqrt(tableau.norm[leaving]), np.inf, -1
    for i, column in enumerate(range(n, len(rate))):
        if rate[column] > least and not (i < len(tableau.rows) and tableau.rows[i].equal):
            length = max(-tableau.reduced[column], 0.0) / rate[column]
            if length * TIE_FACTOR < limit:
                limit, entering = length, column
    length, j = _search_line(tableau, abs(x), least, limit) if limit else (0.0, 0)
    if length == np.inf:
        return False
    add_scaled(tableau.reduced, length, rate)
    if j:
        entering = tableau.order[j - 1]
    else:
        tableau.reduced[entering] = 0.0
    for i in range(len(tableau.rows)):
        own = matrix[i, entering]
        tableau.column[i] = matrix[i, tableau.order[j]] - own if j else own
    image = tableau.norm[: len(tableau.rows)]  # The next turn finds the norms afresh.
    apply_inverse(tableau.inverse, tableau.column, image)
    update_inverse(tableau.inverse, image, leaving)
    tableau.variable[leaving], tableau.position[entering] = entering, leaving
    return True


@inline
def _search_line(tableau: Tableau, slope: float, least: float, limit: float) -> tuple[float, int]:
    """The step at which the dual bound stops falling, and the j at which a new link then forms.

    The bound falls at this `slope` at first. As the step grows, chains overtake each other in turn,
    which keeps `order` sorted. Each such crossing lowers the slope by the exposure that changes
    hands times the difference in rates. The link joins ``order[j − 1]`` to ``order[j]``. If the
    step reaches its `limit` first, there is no link, and j is 0.
    """
    order, rate, reduced, times = tableau.order, tableau.rate, tableau.reduced, tableau.times
    start, end, shown, outsider = 1, 0, 0, 0
    while True:
        if end >= shown:  # The last shown chain has changed, and any outsider may pass it next.
            shown = end = chain_end(tableau, tableau.k - 1)
            outsider = _first_outsider(tableau, shown, least, limit)
        for j in range(unsigned(max(start, 1)), unsigned(min(end + 1, shown))):
            upper, lower = unsigned(order[j - 1]), unsigned(order[j])
            closing = rate[lower] - rate[upper]
            time = (reduced[upper] - reduced[lower]) / closing
            times[j] = time if closing > least else np.inf
        length, middle = limit, 0
        for j in range(1, shown + 1):
            middle = j if times[j] < length else middle
            length = times[j] if times[j] < length else length
        if not middle:
            return limit, 0
        # The chain from `middle` up to `end` meets the one from `start`. An outsider moves there.
        passing = outsider if middle == shown else middle
        start, first = chain_start(tableau, middle - 1), chain_start(tableau, passing)
        closing = rate[unsigned(order[first])] - rate[unsigned(order[start])]
        if not closing > 0:  # Rounding has given the items of one chain unequal rates.
            return np.inf, 0
        end = middle + chain_end(tableau, passing) - first
        _move_up(order, first, middle, end - middle)
        moved = 0.0
        for j in range(end - middle):
            moved += tableau.v[unsigned(start + j)] - tableau.v[unsigned(middle + j)]
        slope -= moved * closing
        if slope <= 0:
            return length, middle
        _move_up(order, middle, start, end - middle)


@inline
def _first_outsider(tableau: Tableau, shown: int, least: float, limit: float) -> int:
    """Where in `order` the first outsider to pass a shown item is. This writes its time too."""
    order, rate, reduced, outsider = tableau.order, tableau.rate, tableau.reduced, 0
    last, tableau.times[shown] = unsigned(order[shown - 1]), limit
    last_rate, last_reduced = rate[last], reduced[last]
    for j in range(unsigned(shown), unsigned(len(order))):
        item = unsigned(order[j])
        closing, lead = rate[item] - last_rate, last_reduced - reduced[item]
        if (lead < limit * closing) & (closing > least):
            limit = tableau.times[shown] = lead / closing
            outsider = signed(j)
    return outsider


@step
def _move_up(order: Array, source: int, target: int, count: int) -> None:
    """Move `count` items up from `source` to `target`, and those that they pass down."""
    for j in range(count):
        item = order[unsigned(source + j)]
        for i in range(source + j, target + j, -1):
            order[unsigned(i)] = order[unsigned(i - 1)]
        order[unsigned(target + j)] = item
