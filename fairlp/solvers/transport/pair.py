"""The commonest problem, solved without a basis: one ratio between two groups.

The group that leads the greedy ranking is held by one row, ``excess = ratio·m_lead − m_other ≤ 0``.
So the simplex shrinks to two rankings, one on either side of that row. The multiplier is the
slope between them, and the best ranking at that price replaces the one on its side.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, signed, step, unsigned
from fairlp.model import FAILED, SCORE, VERIFIED
from fairlp.ranking import (
    RunSorter,
    Shortlist,
    classes_tie,
    longest_list,
    new_run_sorter,
    new_shortlist,
    run_size,
    score_origin,
    score_sum,
    select_shortlist,
    trim_shortlist,
)
from fairlp.solvers.found import Found, Task, falls, has_room, progress

GREEDY = 3  # the row of `Pair.rankings` that keeps that ranking


class Pair(NamedTuple):
    """One shortlist. The first group is ``scores[:split]`` and the other the rest."""

    scores: Array
    split: int
    origin: float
    rates: tuple[float, float]  # one over each group's merit
    scored: bool  # whether an item's gain is its score, not 1
    v: Array
    rankings: Array
    keys: Array  # (2, k + 1): scratch for each group's priced scores


class Ranked(NamedTuple):
    """A row of `Pair.rankings`, and what it gives."""

    row: int
    utility: float
    loss: float
    measures: tuple[float, float]
    excess: float


@kernel
def solve(given: Any, arrays: Any, done: int) -> tuple[int, int, bool]:
    """As `transport.solve`, for up to two groups."""
    task = Task(*given)
    longest, k = longest_list(task.starts), len(task.v)
    runs, rankings = new_shortlist(min(longest, 6 * k), False), np.zeros((4, k), np.int64)
    scratch = rankings, np.zeros((2, k + 1))
    return _solve_on(task, new_run_sorter(longest, 3, False), runs, scratch, Found(*arrays), done)


@step
def _solve_on(
    task: Task,
    sorter: RunSorter,
    room: Shortlist,
    scratch: tuple[Array, Array],
    found: Found,
    at: int,
) -> tuple[int, int, bool]:
    while has_room(found, at, 2):
        begin, end, no_rules = task.starts[at], task.starts[at + 1], task.codes[:0]
        k, scored = min(len(task.v), end - begin), task.gain == SCORE
        count = select_shortlist(
            sorter,
            task.scores[begin:end],
            task.codes[begin:end],
            no_rules,
            k,
            scored,
            room,
            found.blocks[begin:end],
        )
        runs, last, result = trim_shortlist(room, count), count - 1, found.results[at]
        merits = 1.0 * run_size(sorter, 0), 1.0 * run_size(sorter, last)
        merits = (score_sum(sorter, 0), score_sum(sorter, last)) if task.merit == SCORE else merits
        rates, split = (last / merits[0], last / merits[1]), signed(runs.edges[1])
        pair = Pair(runs.scores, split, score_origin(runs), rates, scored, task.v[:k], *scratch)
        found.first[at + 1] = found.first[at]
        if runs.item_class[last] < task.groups and min(merits) > 0 and falls(pair.v):
            _solve_list(pair, task.ratio, runs.items, found, at)
        if found.first[at + 1] == found.first[at]:
            result.outcome = FAILED
        elif task.ratio < 1 and result.loss <= 1e-12 * abs(result.greedy):
            last_shown = runs.scores[pair.rankings[GREEDY, k - 1]]
            for place in range(len(runs.scores)):
                sorter.entry[place] = runs.scores[place] >= last_shown
            result.choice = classes_tie(sorter, runs, sorter.entry) > 0
        at += 1
    return progress(found, at)


@step
def _solve_list(pair: Pair, ratio: float, items: Array, found: Found, at: int) -> None:
    """Write the list's rankings, unless none meets the row or their mixture fails its check."""
    over = under = _merge(pair, 1.0, (0.0, 0.0), GREEDY)
    result, signs = found.results[at], (ratio, -1.0)
    signs = signs if over.measures[0] > over.measures[1] else (-1.0, ratio)
    over, price, least, result.greedy = _on_row(over, signs), 0.0, 0.0, over.utility
    if over.excess > 0:
        under = _on_row(_merge(pair, 0.0, signs, 0), signs)
    for _ in range(1000 * (over.excess > 0 >= under.excess)):
        price = max(under.loss - over.loss, 0.0) / (over.excess - under.excess)
        # A surcharge above rounding settles ties the same way at any scale of the scores.
        charged, spare = price * (1 + 1e-12), 0 if 0 not in (over.row, under.row) else 1
        spare += spare in (over.row, under.row)
        new = _on_row(_merge(pair, 1.0, (charged * signs[0], charged * signs[1]), spare), signs)
        rounding = 2e-14 * (new.loss + price * (new.measures[0] + new.measures[1]))
        least = new.loss + charged * new.excess - rounding
        if new.loss + price * new.excess >= over.loss + price * over.excess - rounding:
            break
        over, under = (new, under) if new.excess > 0 else (over, new)
    span = over.excess - under.excess
    parts = (-under.excess / span, over.excess / span) if over.excess > 0 else (1.0, 0.0)
    first = parts[0] * over.measures[0] + parts[1] * under.measures[0]
    second = parts[0] * over.measures[1] + parts[1] * under.measures[1]
    if not (min(parts) >= 0 and min(first, second) >= (1 - VERIFIED) * ratio * max(first, second)):
        return
    for ranked, part in ((over, parts[0]), (under, parts[1])):
        if part > 0:
            row, found.first[at + 1] = found.first[at + 1], found.first[at + 1] + 1
            found.weights[row] = part
            for j in range(found.rankings.shape[1]):
                shown = j < len(pair.v)
                found.rankings[row, j] = items[pair.rankings[ranked.row, j]] if shown else -1
            result.utility += part * ranked.utility
            result.loss += part * ranked.loss
    result.gap = max(result.loss - least, 0.0)
    for g in range(2 * (price > 0)):
        found.multipliers[at, g] = price * signs[g]


@step
def _on_row(ranked: Ranked, signs: tuple[float, float]) -> Ranked:
    """The same with its excess, which is 0 if rounding could explain it."""
    row, utility, loss, (first, second), _ = ranked
    excess = signs[0] * first + signs[1] * second
    real = abs(excess) > 1e-14 * abs(signs[0]) * first
    return Ranked(row, utility, loss, (first, second), excess * real)


@step
def _merge(pair: Pair, weight: float, prices: tuple[float, float], row: int) -> Ranked:
    """The ranking with most ``weight·utility − prices·measures``, by merging the two runs."""
    u, ranking, greedy = pair.scores, pair.rankings[row], pair.rankings[GREEDY]
    head_0, way_0, count_0 = _price(pair, 0, 0, pair.split, weight, prices[0] * pair.rates[0])
    head_1, way_1, count_1 = _price(pair, 1, pair.split, len(u), weight, prices[1] * pair.rates[1])
    i, utility, loss, gain_0, gain_1 = 0, 0.0, 0.0, 0.0, 0.0
    for slot in range(len(pair.v)):  # arithmetic for branches, as none could foresee these
        j = slot - i
        ahead = pair.keys[0, unsigned(i)] >= pair.keys[1, unsigned(j)]
        zero = (j == count_1) | ((i < count_0) & ahead)
        ranking[slot] = place = zero * (head_0 + way_0 * i) + (1 - zero) * (head_1 + way_1 * j)
        score, v = u[unsigned(place)], pair.v[slot]
        utility, loss = utility + v * score, loss + v * (u[unsigned(greedy[slot])] - score)
        gain = v * (score if pair.scored else 1.0)
        gain_0, gain_1, i = gain_0 + gain * zero, gain_1 + gain * (1 - zero), i + zero
    measures = gain_0 * pair.rates[0], gain_1 * pair.rates[1]
    return Ranked(row, utility, max(loss, 0.0), measures, 0.0)


@step
def _price(
    pair: Pair, g: int, begin: int, end: int, weight: float, price: float
) -> tuple[int, int, int]:
    """Write group g's keys, falling. Return the first one's place, the way on, and how many.

    A group whose price outweighs its utility shows its worst items first.
    """
    slope, offset = (price, 0.0) if pair.scored else (0.0, price)
    head, way = (begin, 1) if weight >= slope else (end - 1, -1)
    count = min(end - begin, len(pair.v))
    for i in range(count):
        score = pair.scores[unsigned(head + way * i)]
        pair.keys[unsigned(g), i] = weight * (score - pair.origin) - slope * score - offset
    return head, way, count
