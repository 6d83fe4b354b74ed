"""The pivoting loop, and the phases that it is run in."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import INFEASIBLE, SOLVED
from fairlp._kernels.simplex.basis import (
    elastic,
    exchange,
    other_column,
    ranking_column,
    ratio_test,
    refresh,
    transform,
)
from fairlp._kernels.simplex.pricing import NUDGE, best_ranking, evaluate, net_prices
from fairlp._kernels.simplex.state import (
    PRICE,
    RANKING,
    VALUE,
    Array,
    Basis,
    Master,
    Ranker,
    magnitude,
    scatter,
)

OPTIMAL = 2e-13  # a reduced cost below this part of the prices is rounding
FEASIBLE = 2e-11  # the most that elastic slacks may add up to
PENALTY = 8.0  # above any multiplier of parity, and most of the others
SMOOTH = 0.9  # with many rows y swings widely, so pricing stays this near the best y so far
RUNNING = -1  # an outcome, beside those in `kinds`


@step
def next_phase(
    master: Master, basis: Basis, aim: float, penalty: float, ratio: float
) -> tuple[int, float, float, float]:
    """After `optimise`: the outcome so far, and the `aim`, `penalty` and `ratio` to go on with.

    If slacks stay stretched at the first penalty, minimise them alone, then lock them. For the
    highest ratio, repeat with Dinkelbach's update until the ratio stops rising.
    """
    rows, stretch = master.size[0], 0.0
    for p in range(rows):
        stretch += max(basis.x[p], 0.0) * elastic(master, basis.variable[p])
    if penalty == PENALTY and stretch > 1e-14:
        return RUNNING, 0.0, 1.0, ratio
    if aim == 0:
        # Moving what little is left into the right-hand side makes the basis truly feasible.
        for p in range(rows):
            if elastic(master, basis.variable[p]):
                for i in range(rows):
                    master.rhs[i] -= basis.x[p] * basis.column[p, i]
        return INFEASIBLE if stretch > FEASIBLE else RUNNING, 1.0, np.inf, ratio
    if master.worth[0] <= 0:
        return SOLVED, aim, penalty, ratio
    least, greatest, level = 0.0, 0.0, 1
    while master.worth[level] == 0:
        level += 1
    for p in range(rows):
        least += basis.x[p] * (basis.variable[p] == 0)
        greatest += basis.x[p] * (basis.variable[p] == level)
    if (least <= 0 and ratio >= 0) or greatest <= 0 or least <= (ratio + 1e-14) * greatest:
        return SOLVED, aim, penalty, ratio
    ratio = max(least / greatest, 0.0)
    master.worth[level] = -max(ratio, 1e-300)
    return RUNNING, aim, np.inf, ratio


@step
def optimise(
    ranker: Ranker,
    paths: Array | None,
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
    rows, m, prices = master.size[0], state[VALUE], state[PRICE]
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
            if not refresh(master, basis):
                break
            age = 0
        tolerance = strictness * max(magnitude(y), magnitude(cost))
        entering, gain = _best_other(master, y, aim, penalty, tolerance)
        worth, norm, bound, utility = 0.0, 1.0, 0.0, 0.0
        if entering >= 0:
            other_column(master, entering, column)
            worth = _cost(master, entering, aim, penalty)
        else:
            # Wentges's smoothing: price near the best multipliers so far, and at y if that fails.
            for pull in (smoothing if lowest < np.inf else 0.0, 0.0):
                for i in range(rows):
                    blend[i] = y[i] + pull * (centre[i] - y[i]) if pull else y[i]
                net_prices(master, blend, prices)
                # A surcharge the size of rounding hides rankings that gain only by rounding, such
                # as those that show a group of tiny merit. It differs by measure, to settle ties.
                for r in range(len(prices)):
                    prices[r] += tolerance * (1 + scatter(r)) / 2
                best_ranking(ranker, paths, terms, weight, prices, ranking)
                utility = evaluate(ranker, terms, ranking, greedy, m)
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
                    return bound + tolerance * (1 + 2 * len(m)) + NUDGE * (paths is not None)
                # Only multipliers from a fresh inverse count as proof.
                age, strictness = rows + 64, strictness * 1.5
                continue
            norm = ranking_column(master, m, column)
            worth, gain = weight * utility / norm, gain / norm

        transform(basis.inverse, column, image)
        leaving = ratio_test(master, basis, image, penalty == np.inf, turn if stalls > rows else 0)
        if leaving < 0:
            if age == 0:
                break
            age = rows + 64
            continue
        length = max(basis.x[leaving] / image[leaving], 0.0) if image[leaving] > 0 else 0.0
        stalls = stalls + 1 if length * gain <= 1e-3 * tolerance else 0
        if stalls and stalls % (20 * rows) == 0:
            strictness *= 2
        exchange(basis.inverse, image, leaving)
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
    return -penalty if penalty < np.inf and elastic(master, variable) else 0.0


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
