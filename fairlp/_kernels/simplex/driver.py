"""The kernel itself: one list after another, in one workspace."""

import numpy as np

from fairlp._kernels.jit import inline, kernel
from fairlp._kernels.kinds import BOUNDS, FAILED, INFEASIBLE, SOLVED, VERIFIED
from fairlp._kernels.simplex.basis import start
from fairlp._kernels.simplex.pivots import PENALTY, RUNNING, next_phase, optimise
from fairlp._kernels.simplex.pricing import best_ranking, clear_prices, evaluate, merge, net_prices
from fairlp._kernels.simplex.proof import check, mix, unpriced
from fairlp._kernels.simplex.scaling import build_master, rescale, scale_list, scale_rows
from fairlp._kernels.simplex.state import (
    FIRST,
    LAST,
    PRICE,
    RANKING,
    RULE,
    VALUE,
    Array,
    Basis,
    Master,
    Ranker,
    Rules,
    magnitude,
)

HEAVY = 1e4  # a ranking with a greater measure makes an ill-conditioned start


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
    paths: Array | None,
    goal: Array,
    ease: float,
) -> tuple[Array, Array, Array, Array, Array]:
    """Solve every shortlisted list. `limits` is (1 or lists, 4, R): lower, upper, ratio, size.

    `paths` is None if w = v, which spares compiling the assignment; else (7, longest) scratch.

    Returns `first`, `weights` and `rankings` of a `Mixture`; a summary (6, lists) of outcome,
    loss, greedy utility, gap, goal reached and whether a ratio is unpriced; and the multipliers.
    """
    lists, cells, count, k = len(edges), table.shape[1], limits.shape[2], len(order)
    rows, longest, free = 1 + 2 * count, 0, 1
    for at in range(lists):
        longest = max(longest, edges[at, cells] - edges[at, 0])
    for f in range(len(terms)):
        free += terms[f, RULE] != BOUNDS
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
    shares = np.empty((2, k))
    state, units, ranking = (
        np.empty((5, count)),
        np.empty((2, len(terms))),
        np.empty(k, np.int64),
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
            shares[1, :filled], measure, rate, sorter, heap,
        )  # fmt: skip
        top, span, reach, exposure = scale_list(ranker, v, w, order, slot)
        limit = limits[min(at, len(limits) - 1)]
        outcome, greedy, best, gap, reached, choice = _solve_list(
            ranker, paths, rules, totals[at], limit, span * reach, exposure, master, basis, state,
            units, ranking[:filled],
        )  # fmt: skip
        summary[0, at], summary[1, at] = outcome, (greedy - best) * span * reach
        summary[2, at], summary[3, at] = (top + greedy * span) * reach, gap * span * reach
        summary[4, at], summary[5, at] = reached, choice
        for f in range(len(terms)):
            for r in range(terms[f, FIRST], terms[f, LAST]):
                multipliers[at, r] = state[PRICE, r] * span * reach / units[0, f]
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


@inline
def _solve_list(
    ranker: Ranker,
    paths: Array | None,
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

    `units` holds each term's unit, and the factor by which failed attempts have corrected it.
    """
    terms, m, prices = rules.terms, state[VALUE], state[PRICE]
    target, k = rules.goal[0], len(ranker.v)
    for r in range(len(prices)):
        prices[r] = 0.0
    for f in range(len(terms)):
        units[1, f] = 1.0
    clear_prices(ranker)
    merge(ranker, 1.0, ranking)
    greedy = 0.0
    for j in range(k):
        greedy += ranker.scaled[ranking[j]] * ranker.v[j]

    for attempt in range(4):
        scale_rows(ranker, rules, totals, limits, utility_unit, exposure, greedy, state, units)
        build_master(rules, limits, state, master)
        utility = evaluate(ranker, terms, ranking, greedy, m)
        if attempt or magnitude(m) > HEAVY:
            for r in range(len(prices)):
                prices[r] = 1 / HEAVY
            best_ranking(ranker, paths, terms, 1.0, prices, ranking)
            utility = evaluate(ranker, terms, ranking, greedy, m)
            if attempt == 0 and rescale(terms, m, units, HEAVY, np.inf):
                continue
        start(master, basis, m, utility, ranking)
        outcome, aim, penalty, ratio, bound = FAILED, 1.0, PENALTY, -1.0, 0.0
        for _ in range(64):
            weight = aim * (target < 0)
            bound = optimise(
                ranker, paths, terms, master, basis, greedy, state, ranking, weight, aim, penalty,
                attempt,
            )  # fmt: skip
            if np.isnan(bound):
                break
            outcome, aim, penalty, ratio = next_phase(master, basis, aim, penalty, ratio)
            if outcome != RUNNING:
                break
        if outcome == INFEASIBLE:
            return INFEASIBLE, greedy, greedy, 0.0, 0.0, False
        if outcome == SOLVED:
            utility = mix(ranker, terms, master, basis, greedy, m, prices)
            worst, reached = check(rules, limits, state, units)
            if worst <= VERIFIED + 2 * rules.ease:
                net_prices(master, basis.work[0], prices)
                choice = target < 0 and unpriced(terms, limits, prices)
                return SOLVED, greedy, utility, max(bound - utility, 0.0), reached, choice
            rescale(terms, m, units, 0.0, 0.1)
    return FAILED, greedy, greedy, 0.0, 0.0, False
