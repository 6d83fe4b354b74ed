"""A simplex whose columns are rankings, and whose pricing step is a sort.

The master problem mixes rankings, with weights θ that sum to 1 (row 0), under the constraints'
rows. For multipliers y on those rows, the best new column is a sort of the scores less their
prices. When even that column cannot improve the mixture, y proves the mixture optimal.

Every row has a slack on either side, and a slack that breaks its row is *elastic*: allowed, at a
penalty. So any ranking starts a feasible basis, and one loop both finds and improves policies.

Everything is scaled: slot weights sum to 1, scores run from −1 to 0, and measures are near 1.
"""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import kernel, step
from fairlp._kernels.kinds import (
    BOUNDS,
    COUNT,
    FAILED,
    FIXED,
    INFEASIBLE,
    LEVEL,
    LOSS,
    RATIO,
    SCORE,
    SOLVED,
)

Array = np.ndarray

OPTIMAL = 2e-13  # a reduced cost below this part of the prices is rounding
FEASIBLE = 2e-11  # the most that elastic slacks may add up to
VERIFIED = 2e-10  # the most that a returned policy may violate a row by
HEAVY = 1e4  # a ranking with a greater measure makes an ill-conditioned start
PENALTY = 8.0  # above any multiplier of parity, and most of the others
SMOOTH = 0.9
RANKING = -1  # in `Basis.variable`; others are levels from 0, then two slacks a row


class Rules(NamedTuple):
    """The constraints, as `exact.py` packs them. Term f is one `Rows`."""

    terms: Array  # (F, 5): rule, gain, merit, first measure, last measure + 1
    table: Array  # (F, cells): group codes
    factors: Array  # (F, cells): coefficients
    goal: Array  # a term to make as fair as can be, or -1 for utility; its measures to widen
    ease: float  # loosens every row, for a region too thin to find


class Ranker(NamedTuple):
    """One list, ready for pricing. Items are named by their places in the shortlist."""

    edges: Array  # (cells + 1,)
    u: Array  # scores
    scaled: Array  # scores, from −1 to 0
    cell: Array
    v: Array  # weights of the slots in use, by falling v
    w: Array
    measure: Array  # (F, cells): the measure that a cell feeds, or -1
    rate: Array  # (F, cells): by how much; for a LOSS term, rate[f, 0] is its scale
    sorter: Array  # (3, cells) scratch: slope, intercept and key of each cell
    heap: Array  # (3, cells) scratch: the heap of cells, and the cursor and step of each
    paths: Array  # (5, shortlist + 1) scratch for the assignment; empty if w = v


class Master(NamedTuple):
    """Row i reads ``sign[i]·m[measure[i]] + levels[:, i]·t + slack = rhs[i]``."""

    measure: Array
    sign: Array
    rhs: Array
    equal: Array  # whether both of the row's slacks are elastic
    levels: Array  # (levels, rows): a column for each free level, and one for the goal
    worth: Array  # (levels,): their costs
    size: Array  # the rows and levels in use


class Basis(NamedTuple):
    """The basic variables, by position, with the inverse of their columns."""

    variable: Array
    column: Array  # (position, row)
    inverse: Array  # (row, position)
    x: Array
    utility: Array
    norm: Array  # a ranking's column is divided by this, so θ = x / norm
    ranking: Array  # (position, k)
    work: Array  # (6, rows) scratch: y, entering column, its image, costs, y's centre, y's blend


@kernel
def solve(
    edges: Array,
    items: Array,
    values: Array,
    totals: Array,
    terms: Array,
    table: Array,
    factors: Array,
    limits: Array,
    v: Array,
    w: Array,
    order: Array,
    separate: bool,
    goal: Array,
    ease: float,
) -> tuple[Array, Array, Array, Array, Array]:
    """Solve every shortlisted list. `limits` is (1 or lists, 4, R): lower, upper, ratio, size.

    Returns `first`, `weights` and `rankings` of a `Mixture`; a summary (6, lists) of outcome,
    loss, greedy utility, gap, goal reached and whether ties leave a choice; and the multipliers.
    """
    lists, cells, count, k = len(edges), table.shape[1], limits.shape[2], len(order)
    rows, longest, free = 1 + 2 * count, 0, 1
    for at in range(lists):
        longest = max(longest, edges[at, cells] - edges[at, 0])
    for f in range(len(terms)):
        free += terms[f, 0] != BOUNDS
    rules = Rules(terms, table, factors, goal, ease)
    master = Master(
        np.empty(rows, np.int64), np.empty(rows), np.empty(rows), np.empty(rows, np.int64),
        np.empty((free, rows)), np.empty(free), np.empty(2, np.int64),
    )  # fmt: skip
    basis = Basis(
        np.empty(rows, np.int64), np.empty((rows, rows)), np.empty((rows, rows)), np.empty(rows),
        np.empty(rows), np.empty(rows), np.empty((rows, k), np.int64), np.empty((6, rows)),
    )  # fmt: skip
    scaled, cell, slot = np.empty(longest), np.empty(longest, np.int64), np.empty(k, np.int64)
    measure, rate = np.empty(table.shape, np.int64), np.empty(table.shape)
    sorter, heap, edge = (
        np.empty((3, cells)),
        np.empty((3, cells), np.int64),
        np.empty(cells + 1, np.int64),
    )
    paths, shares = np.empty((7, (longest + 1) * separate)), np.empty((2, k))
    state, units, ranking = (
        np.empty((5, count)),
        np.empty((2, len(terms))),
        np.empty(longest, np.int64),
    )

    first, weights = np.empty(lists + 1, np.int64), np.empty(lists * (count + 1))
    rankings = np.empty((len(weights), k), np.int32)
    summary, multipliers = np.empty((6, lists)), np.empty((lists, count))
    first[0] = 0
    for at in range(lists):
        begin, end = edges[at, 0], edges[at, cells]
        filled = min(k, end - begin)
        for c in range(cells + 1):
            edge[c] = edges[at, c] - begin
        ranker = Ranker(
            edge, values[begin:end], scaled[: end - begin], cell, shares[0, :filled],
            shares[1, :filled], measure, rate, sorter, heap, paths,
        )  # fmt: skip
        top, span, reach, exposure = _scale_list(ranker, v, w, order, slot)
        limit = limits[min(at, len(limits) - 1)]
        outcome, greedy, best, gap, reached, choice = _solve_list(
            ranker,
            rules,
            totals[at],
            limit,
            span * reach,
            exposure,
            master,
            basis,
            state,
            units,
            ranking,
        )
        summary[0, at], summary[1, at] = outcome, (greedy - best) * span * reach
        summary[2, at], summary[3, at] = (top + greedy * span) * reach, gap * span * reach
        summary[4, at], summary[5, at] = reached, choice
        for f in range(len(terms)):
            for r in range(terms[f, 3], terms[f, 4]):
                multipliers[at, r] = state[3, r] * span * reach / units[0, f]
        used = first[at]
        for p in range(master.size[0]):
            if outcome == SOLVED and basis.variable[p] == RANKING and basis.x[p] > 0:
                weights[used] = basis.x[p]
                for j in range(k):
                    rankings[used, j] = -1
                for j in range(filled):
                    rankings[used, slot[j]] = items[begin + basis.ranking[p, j]]
                used += 1
        first[at + 1] = used
    return first, weights[: first[lists]], rankings[: first[lists]], summary, multipliers


@step
def _solve_list(
    ranker: Ranker,
    rules: Rules,
    totals: Array,
    limits: Array,
    utility_unit: float,
    exposure: float,
    master: Master,
    basis: Basis,
    state: Array,
    units: Array,
    ranking: Array,
) -> tuple[int, float, float, float, float, bool]:
    """Solve one list, and leave the weights θ in ``basis.x``.

    `state` holds for each measure its lower and upper bound, value, price and merit; `units`
    holds each term's unit, and the factor by which failed attempts have corrected it.
    """
    terms, m, prices = rules.terms, state[2], state[3]
    target, k = rules.goal[0], len(ranker.v)
    for r in range(len(prices)):
        prices[r] = 0.0
    for f in range(len(terms)):
        units[1, f] = 1.0
    _clear_prices(ranker)
    _merge(ranker, 1.0, ranking[:k])
    greedy = 0.0
    for j in range(k):
        greedy += ranker.scaled[ranking[j]] * ranker.v[j]

    for attempt in range(4):
        _scale_rows(ranker, rules, totals, limits, utility_unit, exposure, greedy, state, units)
        _build_master(rules, limits, state, master)
        utility = _evaluate(ranker, terms, ranking[:k], greedy, m)
        if attempt or _largest(m) > HEAVY:
            for r in range(len(prices)):
                prices[r] = 1 / HEAVY
            _price(ranker, terms, 1.0, prices, ranking[:k])
            utility = _evaluate(ranker, terms, ranking[:k], greedy, m)
            if attempt == 0 and _rescale(terms, m, units, HEAVY, np.inf):
                continue
        _start(master, basis, m, utility, ranking[:k])
        outcome, bound = _run_phases(
            ranker, rules, master, basis, greedy, state, ranking[:k], attempt
        )
        if outcome == INFEASIBLE:
            return INFEASIBLE, greedy, greedy, 0.0, 0.0, False
        if outcome == SOLVED:
            utility = _mix(ranker, terms, master, basis, greedy, m, prices)
            worst, reached = _check(rules, limits, state, units)
            if worst <= VERIFIED + 2 * rules.ease:
                _net_prices(master, basis.work[0], prices)
                choice = target < 0 and _leaves_choice(ranker, rules, limits, prices, ranking)
                return SOLVED, greedy, utility, max(bound - utility, 0.0), reached, choice
            _rescale(terms, m, units, 0.0, 0.1)
    return FAILED, greedy, greedy, 0.0, 0.0, False


# Scaling a list, and writing its rows.


@step
def _scale_list(
    ranker: Ranker, v: Array, w: Array, order: Array, slot: Array
) -> tuple[float, float, float, float]:
    """Fill in `ranker`; return the top score, the range of scores and the sums of v and w."""
    top, bottom, reach, exposure, filled = -np.inf, np.inf, 0.0, 0.0, 0
    for c in range(len(ranker.edges) - 1):
        for i in range(ranker.edges[c], ranker.edges[c + 1]):
            ranker.cell[i] = c
        if ranker.edges[c] < ranker.edges[c + 1]:
            top = max(top, ranker.u[ranker.edges[c]])
            bottom = min(bottom, ranker.u[ranker.edges[c + 1] - 1])
    span = top - bottom if top > bottom else abs(top) if top != 0 else 1.0
    for i in range(len(ranker.u)):
        ranker.scaled[i] = (ranker.u[i] - top) / span
    for j in order:
        if j < len(ranker.v):
            slot[filled] = j
            reach, exposure, filled = reach + v[j], exposure + w[j], filled + 1
    for j in range(filled):
        ranker.v[j] = v[slot[j]] / reach if reach > 0 else 0.0
        ranker.w[j] = w[slot[j]] / exposure if exposure > 0 else 0.0
    return top, span, reach, exposure


@step
def _scale_rows(
    ranker: Ranker,
    rules: Rules,
    totals: Array,
    limits: Array,
    utility_unit: float,
    exposure: float,
    greedy: float,
    state: Array,
    units: Array,
) -> None:
    """Find each term's merits and unit, and each cell's part in its measures."""
    merits, cells = state[4], len(totals)
    for f in range(len(rules.terms)):
        rule, gain, merit = rules.terms[f, 0], rules.terms[f, 1], rules.terms[f, 2]
        first, last = rules.terms[f, 3], rules.terms[f, 4]
        for r in range(first, last):
            merits[r] = 0.0 if rule != BOUNDS else limits[3, r] if merit == FIXED else exposure
        size, all_merit = 0.0, 0.0
        for c in range(cells):
            r = first + rules.table[f, c]
            ranker.measure[f, c] = r if r < last and totals[c, 0] > 0 else -1
            if ranker.measure[f, c] >= 0 and rule == LEVEL:
                merits[r] = limits[3, r]
            elif ranker.measure[f, c] >= 0 and rule == RATIO:
                part = totals[c, 0] if merit == COUNT else totals[c, 1]
                merits[r], size, all_merit = merits[r] + part, size + totals[c, 0], all_merit + part
        compared = 0
        for r in range(first, last):
            compared += merits[r] > 0
        if rule != BOUNDS and compared < 2:
            for r in range(first, last):
                merits[r] = 0.0

        unit = 0.0
        for c in range(cells):
            r = ranker.measure[f, c]
            if r >= 0 and merits[r] > 0:
                most = ranker.u[ranker.edges[c]] if gain == SCORE else abs(rules.factors[f, c])
                unit = max(unit, most * exposure / merits[r])
            else:
                ranker.measure[f, c] = -1
        if rule == RATIO and compared > 1:  # the level at which all groups would be equal
            unit = exposure / (size if gain == SCORE else all_merit)
        elif gain == LOSS:
            bound = limits[0, first] if limits[1, first] == np.inf else limits[1, first]
            unit = max(abs(bound), abs(greedy) * utility_unit)
            unit = unit if unit > 0 else utility_unit
        units[0, f] = unit = (unit if unit > 0 else 1.0) * units[1, f]

        for c in range(cells):
            r = ranker.measure[f, c]
            if r >= 0:
                ranker.rate[f, c] = rules.factors[f, c] * (exposure / unit) / merits[r]
        if gain == LOSS:
            ranker.rate[f, 0] = utility_unit / unit
        # A common shift keeps a free level from going negative.
        shift = -np.inf if rule == LEVEL else 0.0
        for r in range(first, last):
            if rule == LEVEL and merits[r] > 0:
                shift = max(shift, limits[1, r])
        for r in range(first, last):
            state[0, r], state[1, r] = (limits[0, r] - shift) / unit, (limits[1, r] - shift) / unit


@step
def _build_master(rules: Rules, limits: Array, state: Array, master: Master) -> None:
    """Write a row for each finite bound, or one for both where they meet. Level 0 is the goal's."""
    for t in range(len(master.worth)):
        master.worth[t] = 0.0
        for i in range(len(master.rhs)):
            master.levels[t, i] = 0.0
    master.measure[0], master.sign[0], master.rhs[0], master.equal[0] = 0, 0.0, 1.0, True
    i, t = 1, 0
    for f in range(len(rules.terms)):
        rule, aimed = rules.terms[f, 0], f == rules.goal[0]
        t += rule != BOUNDS
        if aimed and rule == RATIO:  # maximise the least measure, less a multiple of the greatest
            master.worth[0], master.worth[t] = 1.0, -1.0
        elif aimed:  # minimise a widening of the bounds
            master.worth[0] = -1.0
        for r in range(rules.terms[f, 3], rules.terms[f, 4]):
            if state[4, r] <= 0:
                continue
            lower, upper, ratio = state[0, r], state[1, r], limits[2, r]
            if rule == RATIO:
                ratio = 0.0 if aimed else ratio * (1 - rules.ease)
            else:
                lower, upper = lower - rules.ease, upper + rules.ease
            moves = aimed and rules.goal[1] <= r < rules.goal[2]
            equal = lower == upper and ratio == 1 and not moves
            for sign in (1.0, -1.0):
                rhs = upper if sign > 0 else -lower
                if rhs < np.inf and not (equal and sign < 0):
                    master.measure[i], master.sign[i], master.rhs[i] = r, sign, rhs
                    master.equal[i] = equal
                    if rule != BOUNDS:
                        master.levels[t, i] = -1.0 if sign > 0 else ratio
                    if moves:
                        master.levels[0, i] = -1.0 if rule != RATIO else 1.0 if sign < 0 else 0.0
                    i += 1
    master.size[0], master.size[1] = i, t + 1
    used = False
    for row in range(i):
        used |= master.levels[0, row] != 0
    if not used:
        master.worth[0] = 0.0


@step
def _rescale(terms: Array, m: Array, units: Array, low: float, high: float) -> bool:
    """Make the greatest measure the unit of each ratio term in which it lies between two sizes."""
    changed = False
    for f in range(len(terms)):
        largest = _largest(m[terms[f, 3] : terms[f, 4]])
        if terms[f, 0] == RATIO and low < largest < high:
            units[1, f] *= largest
            changed = True
    return changed


@step
def _largest(values: Array) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    return largest


# Pricing: the best ranking for given prices on the measures.


@step
def _clear_prices(ranker: Ranker) -> None:
    for c in range(ranker.sorter.shape[1]):
        ranker.sorter[0, c] = ranker.sorter[1, c] = 0.0


@step
def _price(ranker: Ranker, terms: Array, weight: float, prices: Array, ranking: Array) -> None:
    """Write the ranking that maximises ``weight·utility − prices·measures``."""
    _clear_prices(ranker)
    for f in range(len(terms)):
        if terms[f, 1] == LOSS:
            weight += prices[terms[f, 3]] * ranker.rate[f, 0]
        part = 0 if terms[f, 1] == SCORE else 1
        for c in range(ranker.sorter.shape[1]):
            if ranker.measure[f, c] >= 0:
                ranker.sorter[part, c] -= prices[ranker.measure[f, c]] * ranker.rate[f, c]
    if ranker.paths.shape[1]:
        _assign(ranker, weight, ranking)
    else:
        _merge(ranker, weight, ranking)


@step
def _merge(ranker: Ranker, weight: float, ranking: Array) -> None:
    """Sort by price. Within a cell price is linear in score, so this merges sorted runs."""
    sorter, heap, edges, u, scaled = (
        ranker.sorter,
        ranker.heap,
        ranker.edges,
        ranker.u,
        ranker.scaled,
    )
    size = 0
    for c in range(sorter.shape[1]):
        best, worst = edges[c], edges[c + 1] - 1
        if best <= worst:
            rise = weight * (scaled[best] - scaled[worst]) + sorter[0, c] * (u[best] - u[worst])
            i = best if rise >= 0 else worst
            heap[0, size], heap[1, c], heap[2, c] = c, i, 1 if rise >= 0 else -1
            sorter[2, c] = weight * scaled[i] + sorter[0, c] * u[i] + sorter[1, c]
            size += 1
    # The turns before 0 build the heap; each later one takes its top, and restores it.
    for turn in range(-(size // 2), len(ranking)):
        at = max(-turn - 1, 0)
        c = heap[0, at]
        if turn >= 0:
            ranking[turn] = heap[1, c]
            i = heap[1, c] = heap[1, c] + heap[2, c]
            if edges[c] <= i < edges[c + 1]:
                sorter[2, c] = weight * scaled[i] + sorter[0, c] * u[i] + sorter[1, c]
            else:
                size -= 1
                c = heap[0, size]
        while 2 * at + 1 < size:
            child = 2 * at + 1
            if child + 1 < size:
                child += sorter[2, heap[0, child + 1]] > sorter[2, heap[0, child]]
            if sorter[2, heap[0, child]] <= sorter[2, c]:
                break
            heap[0, at], at = heap[0, child], child
        heap[0, at] = c


@step
def _assign(ranker: Ranker, weight: float, ranking: Array) -> None:
    """With two sets of weights, pricing is an assignment: solve it by shortest augmenting paths."""
    n, k, paths = len(ranker.u), len(ranking), ranker.paths
    price, item_dual, slot_dual, distance = paths[0], paths[1], paths[2], paths[3]
    holder, previous, reached = paths[4], paths[5], paths[6]
    for i in range(n):
        price[i] = ranker.sorter[0, ranker.cell[i]] * ranker.u[i] + ranker.sorter[1, ranker.cell[i]]
        item_dual[i], slot_dual[i], holder[i] = 0.0, 0.0, -1
    for new in range(k):
        for i in range(n):
            distance[i], reached[i], previous[i] = np.inf, 0, new
        j, nearest, length = new, 0, 0.0
        while j >= 0:
            base, length, nearest = length - slot_dual[j], np.inf, -1
            for i in range(n):
                if not reached[i]:
                    gain = weight * ranker.scaled[i] * ranker.v[j] + price[i] * ranker.w[j]
                    if base - gain - item_dual[i] < distance[i]:
                        distance[i], previous[i] = base - gain - item_dual[i], j
                    if (
                        nearest < 0
                        or distance[i] < length
                        or (distance[i] == length and holder[i] < 0 <= holder[nearest])
                    ):
                        length, nearest = distance[i], i
            reached[nearest], j = 1, int(holder[nearest])
        slot_dual[new] += length
        for i in range(n):
            if reached[i] and holder[i] >= 0:
                slot_dual[int(holder[i])] += length - distance[i]
                item_dual[i] -= length - distance[i]
        while j != new:
            j = int(previous[nearest])
            holder[nearest] = j
            ranking[j], nearest = nearest, ranking[j]


@step
def _evaluate(ranker: Ranker, terms: Array, ranking: Array, greedy: float, m: Array) -> float:
    """Write a ranking's measures into `m`, and return its utility."""
    utility = 0.0
    for j in range(len(ranking)):
        utility += ranker.scaled[ranking[j]] * ranker.v[j]
    for r in range(len(m)):
        m[r] = 0.0
    for f in range(len(terms)):
        if terms[f, 1] == LOSS:
            m[terms[f, 3]] = (greedy - utility) * ranker.rate[f, 0]
            continue
        for j in range(len(ranking)):
            c = ranker.cell[ranking[j]]
            if ranker.measure[f, c] >= 0:
                gain = ranker.u[ranking[j]] if terms[f, 1] == SCORE else 1.0
                m[ranker.measure[f, c]] += ranker.rate[f, c] * gain * ranker.w[j]
    return utility


# The simplex.


@step
def _start(master: Master, basis: Basis, m: Array, utility: float, ranking: Array) -> None:
    """One ranking, and in each row the slack that takes up its error."""
    rows, levels = master.size[0], master.size[1]
    norm = _ranking_column(master, m, basis.column[0])
    basis.variable[0], basis.utility[0], basis.norm[0] = RANKING, utility / norm, norm
    for j in range(len(ranking)):
        basis.ranking[0, j] = ranking[j]
    for i in range(1, rows):
        over = master.sign[i] * m[master.measure[i]] > master.rhs[i]
        basis.variable[i] = levels + 2 * i + over
        _other_column(master, basis.variable[i], basis.column[i])


@step
def _ranking_column(master: Master, m: Array, column: Array) -> float:
    """Write a ranking's column, scaled so that a group of tiny merit cannot swamp the basis."""
    norm = max(1.0, _largest(m))
    column[0] = inverse = 1 / norm
    for i in range(1, master.size[0]):
        column[i] = master.sign[i] * m[master.measure[i]] * inverse
    return norm


@step
def _other_column(master: Master, variable: int, column: Array) -> None:
    slack = variable - master.size[1]
    for i in range(master.size[0]):
        column[i] = master.levels[variable, i] if slack < 0 else 0.0
    if slack >= 0:
        column[slack // 2] = -1.0 if slack % 2 else 1.0


@step
def _elastic(master: Master, variable: int) -> bool:
    slack = variable - master.size[1]
    return slack >= 0 and (slack % 2 == 1 or master.equal[slack // 2] != 0)


@step
def _run_phases(
    ranker: Ranker,
    rules: Rules,
    master: Master,
    basis: Basis,
    greedy: float,
    state: Array,
    ranking: Array,
    attempt: int,
) -> tuple[int, float]:
    """Optimise at a penalty. If slacks stay stretched, minimise them alone, then lock them.

    For the highest ratio, repeat with Dinkelbach's update until the ratio stops rising.
    Returns the outcome, and a bound on the objective.
    """
    rows, target = master.size[0], rules.goal[0]
    weight, aim, penalty, ratio = 1.0 * (target < 0), 1.0, PENALTY, -1.0
    for _ in range(64):
        bound = _optimise(
            ranker,
            rules.terms,
            master,
            basis,
            greedy,
            state,
            ranking,
            weight * aim,
            aim,
            penalty,
            attempt,
        )
        if np.isnan(bound):
            break
        stretch = 0.0
        for p in range(rows):
            stretch += max(basis.x[p], 0.0) * _elastic(master, basis.variable[p])
        if aim == 0 and stretch > FEASIBLE:
            return INFEASIBLE, 0.0
        if penalty == PENALTY and stretch > 1e-14:
            aim, penalty = 0.0, 1.0
        elif aim == 0:
            # Moving what little is left into the right-hand side makes the basis truly feasible.
            for p in range(rows):
                if _elastic(master, basis.variable[p]):
                    for i in range(rows):
                        master.rhs[i] -= basis.x[p] * basis.column[p, i]
            aim, penalty = 1.0, np.inf
        elif master.worth[0] > 0:
            least, greatest, level = 0.0, 0.0, 1
            while master.worth[level] == 0:
                level += 1
            for p in range(rows):
                least += basis.x[p] * (basis.variable[p] == 0)
                greatest += basis.x[p] * (basis.variable[p] == level)
            if (least <= 0 and ratio >= 0) or greatest <= 0 or least <= (ratio + 1e-14) * greatest:
                return SOLVED, bound
            ratio = max(least / greatest, 0.0)
            master.worth[level], penalty = -max(ratio, 1e-300), np.inf
        else:
            return SOLVED, bound
    return FAILED, 0.0


@step
def _optimise(
    ranker: Ranker,
    terms: Array,
    master: Master,
    basis: Basis,
    greedy: float,
    state: Array,
    ranking: Array,
    weight: float,
    aim: float,
    penalty: float,
    attempt: int,
) -> float:
    """Maximise ``weight·utility + aim·worth·levels − penalty·stretch``; an infinite penalty locks.

    Returns the bound that the last multipliers prove, or NaN on failure.
    """
    rows, levels, m, prices = master.size[0], master.size[1], state[2], state[3]
    y, column, image = basis.work[0, :rows], basis.work[1, :rows], basis.work[2, :rows]
    cost, centre, blend = basis.work[3, :rows], basis.work[4, :rows], basis.work[5, :rows]
    for p in range(rows):
        variable = basis.variable[p]
        cost[p] = (
            weight * basis.utility[p] if variable < 0 else _cost(master, variable, aim, penalty)
        )
    age, stalls, strictness, lowest = rows + 64, 0, OPTIMAL * 4.0**attempt, np.inf
    smoothing = SMOOTH if rows > 8 else 0.0
    for turn in range(2000 + 1000 * rows):
        if age >= rows + 64:
            if not _refresh(master, basis):
                break
            age = 0
        tolerance = strictness * max(_largest(y), _largest(cost))
        entering, gain = _best_other(master, y, aim, penalty, tolerance)
        worth, norm, bound, utility = 0.0, 1.0, 0.0, 0.0
        if entering >= 0:
            _other_column(master, entering, column)
            worth = _cost(master, entering, aim, penalty)
        else:
            # Wentges's smoothing: price near the best multipliers so far, and at y if that fails.
            for pull in (smoothing if lowest < np.inf else 0.0, 0.0):
                for i in range(rows):
                    blend[i] = y[i] + pull * (centre[i] - y[i]) if pull else y[i]
                _net_prices(master, blend, prices)
                # A surcharge the size of rounding hides rankings that gain only by rounding, such
                # as those that show a group of tiny merit. It differs by measure, to settle ties.
                for r in range(len(prices)):
                    prices[r] += tolerance * (1 + (r * 0.618034) % 1) / 2
                _price(ranker, terms, weight, prices, ranking)
                utility = _evaluate(ranker, terms, ranking, greedy, m)
                bound, gain, surcharge = weight * utility, weight * utility - y[0], tolerance
                for r in range(len(prices)):
                    bound -= prices[r] * m[r]
                    surcharge += tolerance * abs(m[r])
                for i in range(1, rows):
                    bound += blend[i] * master.rhs[i]
                    gain -= y[i] * master.sign[i] * m[master.measure[i]]
                if bound < lowest and smoothing:
                    lowest = bound
                    for i in range(rows):
                        centre[i] = blend[i]
                if gain > surcharge or not pull:
                    break
            if aim == 0 and bound < -1e-6:
                return bound  # no policy comes near the rows
            if not gain > surcharge:
                if age == 0:
                    return bound + tolerance * (1 + 2 * len(m))
                # Only multipliers from a fresh inverse count as proof.
                age, strictness = rows + 64, strictness * 1.5
                continue
            norm = _ranking_column(master, m, column)
            worth, gain = weight * utility / norm, gain / norm

        _transform(basis.inverse, column, image)
        leaving = _leaving(master, basis, image, penalty == np.inf, turn if stalls > rows else 0)
        if leaving < 0:
            if age == 0:
                break
            age = rows + 64
            continue
        length = max(basis.x[leaving] / image[leaving], 0.0) if image[leaving] > 0 else 0.0
        stalls = stalls + 1 if length * gain <= 1e-3 * tolerance else 0
        if stalls and stalls % (20 * rows) == 0:
            strictness *= 2
        _exchange(basis.inverse, image, leaving)
        for i in range(rows):
            y[i] += gain * basis.inverse[i, leaving]
            basis.x[i] -= length * image[i]
            basis.column[leaving, i] = column[i]
        basis.variable[leaving], basis.x[leaving], cost[leaving] = entering, length, worth
        basis.utility[leaving], basis.norm[leaving] = utility / norm, norm
        if entering < 0:
            for j in range(len(ranking)):
                basis.ranking[leaving, j] = ranking[j]
        age += 1
    return np.nan


@step
def _cost(master: Master, variable: int, aim: float, penalty: float) -> float:
    if variable < master.size[1]:
        return aim * master.worth[variable]
    return -penalty if penalty < np.inf and _elastic(master, variable) else 0.0


@step
def _best_other(
    master: Master, y: Array, aim: float, penalty: float, tolerance: float
) -> tuple[int, float]:
    """The level or slack with the greatest reduced cost above `tolerance`, else RANKING."""
    best, most, levels = RANKING, tolerance, master.size[1]
    for t in range(levels):
        gain = aim * master.worth[t]
        for i in range(1, len(y)):
            gain -= y[i] * master.levels[t, i]
        if gain > most and gain > tolerance * len(y) / 4:
            best, most = t, gain
    for i in range(1, len(y)):
        gain = y[i] - penalty if y[i] > 0 else -y[i] - (penalty if master.equal[i] else 0.0)
        if gain > most * (1 + 1e-9):
            best, most = levels + 2 * i + (y[i] > 0), gain
    return best, most


@step
def _leaving(master: Master, basis: Basis, image: Array, locked: bool, shake: int) -> int:
    """Harris's ratio test: of the variables that reach 0 about first, the one with most pivot.

    While pivots stall, `shake` varies the choice among those, which breaks any cycle.
    """
    least, reach = 1e-10 * max(_largest(image), 1e-3), np.inf
    for p in range(len(image)):
        held = locked and _elastic(master, basis.variable[p])
        if image[p] > least or (held and image[p] < -least):
            reach = min(reach, ((0.0 if held else max(basis.x[p], 0.0)) + 1e-14) / abs(image[p]))
    leaving, most = -1, 0.0
    for p in range(len(image)):
        held = locked and _elastic(master, basis.variable[p])
        if (image[p] > least and basis.x[p] <= reach * image[p]) or (
            held and abs(image[p]) > least
        ):
            merit = abs(image[p]) * (0.05 + ((p + 1) * shake * 0.618034) % 1 if shake else 1.0)
            if merit > most * (1 + 1e-9):
                leaving, most = p, merit
    return leaving


@step
def _transform(inverse: Array, column: Array, image: Array) -> None:
    """``image = B⁻¹·column``."""
    for p in range(len(image)):
        image[p] = 0.0
    for i in range(len(image)):
        entry = column[i]
        if entry != 0:
            for p in range(len(image)):
                image[p] += entry * inverse[i, p]


@step
def _exchange(inverse: Array, image: Array, leaving: int) -> None:
    """Update the inverse for a new column, with this `image`, in the position `leaving`."""
    reciprocal = 1 / image[leaving]
    for i in range(len(image)):
        pivot = inverse[i, leaving] * reciprocal
        if pivot != 0:
            for p in range(len(image)):
                inverse[i, p] -= pivot * image[p]
            inverse[i, leaving] = pivot


@step
def _refresh(master: Master, basis: Basis) -> bool:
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
                _transform(inverse, basis.column[p], image)
                at, most = -1, 0.0
                for i in range(rows):
                    if holder[i] < 0 and abs(image[i]) > most:
                        at, most = i, abs(image[i])
                if at < 0:
                    return False
                _exchange(inverse, image, at)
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
        _transform(inverse, spare, image)
        for i in range(rows):
            basis.x[i] += image[i]
            for p in range(rows):
                y[i] += inverse[i, p] * holder[p]
    return True


@step
def _net_prices(master: Master, y: Array, prices: Array) -> None:
    for r in range(len(prices)):
        prices[r] = 0.0
    for i in range(1, master.size[0]):
        prices[master.measure[i]] += master.sign[i] * y[i]


# Checking the answer, from its rankings alone.


@step
def _mix(
    ranker: Ranker,
    terms: Array,
    master: Master,
    basis: Basis,
    greedy: float,
    m: Array,
    spare: Array,
) -> float:
    """Turn ``basis.x`` into weights; write the mixture's measures, and return its utility."""
    total, utility = 0.0, 0.0
    for p in range(master.size[0]):
        shown = basis.variable[p] == RANKING and basis.x[p] > 1e-15
        basis.x[p] = basis.x[p] / basis.norm[p] if shown else 0.0
        total += basis.x[p]
    for r in range(len(m)):
        m[r] = 0.0
    for p in range(master.size[0]):
        basis.x[p] /= total
        if basis.x[p] != 0:
            ranking = basis.ranking[p, : len(ranker.v)]
            utility += basis.x[p] * _evaluate(ranker, terms, ranking, greedy, spare)
            for r in range(len(m)):
                m[r] += basis.x[p] * spare[r]
    return utility if total > 0 else np.nan


@step
def _check(rules: Rules, limits: Array, state: Array, units: Array) -> tuple[float, float]:
    """The worst violation, and the ratio or widening that the goal's term has reached."""
    worst, reached = 0.0, 0.0
    for f in range(len(rules.terms)):
        rule, first, aimed = rules.terms[f, 0], rules.terms[f, 3], f == rules.goal[0]
        over = under = -np.inf
        for r in range(first, rules.terms[f, 4]):
            if not abs(state[2, r]) < np.inf:
                return np.inf, 0.0
            if state[4, r] > 0:
                above, below = state[2, r] - state[1, r], state[0, r] - state[2, r]
                if aimed and not rules.goal[1] <= r < rules.goal[2]:
                    worst = max(worst, above, below)
                else:
                    over, under = max(over, above), max(under, below)
        if rule == RATIO:
            ratio = -under / over if over > 0 else 1.0
            error, reach = limits[2, first] - ratio if over > 0 else 0.0, ratio
        else:
            error = max(over + under if rule == LEVEL else max(over, under), 0.0)
            reach = error * units[0, f] / (2 if rule == LEVEL else 1)
        worst, reached = (worst, reach) if aimed else (max(worst, error), reached)
    return worst, reached


@step
def _leaves_choice(
    ranker: Ranker, rules: Rules, limits: Array, prices: Array, ranking: Array
) -> bool:
    """Whether some groups' ratio has no price, and a tie could raise it at no cost."""
    slack = False
    for f in range(len(rules.terms)):
        rule, first, last = rules.terms[f, 0], rules.terms[f, 3], rules.terms[f, 4]
        if rule == RATIO and first < last and limits[2, first] < 1:
            slack |= _largest(prices[first:last]) < 1e-9
        slack |= rule == BOUNDS and rules.terms[f, 1] == COUNT
    if not slack:
        return False
    if ranker.paths.shape[1]:
        for j in range(1, len(ranker.v)):
            if ranker.v[j] == ranker.v[j - 1] or ranker.v[j] == 0:
                return True
    _clear_prices(ranker)
    _merge(ranker, 1.0, ranking[: len(ranker.u)])
    for j in range(1, len(ranker.u)):
        this, other = ranking[j], ranking[j - 1]
        if ranker.u[this] == ranker.u[other] and ranker.cell[this] != ranker.cell[other]:
            return True
    return False
