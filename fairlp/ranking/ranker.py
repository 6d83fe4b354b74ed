"""The slots of a ranking, and the best way to fill them when there are no rules."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, copy_into, inline, routine, step, unsigned
from fairlp.ranking.rules.table import RuleTables
from fairlp.ranking.selection import top_k

NEVER_STOPS = 1e-150  # This stands for 1 − q where q is 1, so such items sort first or last.


class Ranker(NamedTuple):
    """The slots, the rules and a workspace. A thread needs its own."""

    v: Array  # position weights
    w: Array  # exposure weights
    stop: float  # an item of score u ends the visit with probability stop·u
    impression: float  # the weight of being shown in any slot, or 0 if no goal counts that
    separate: bool  # whether items earn under other weights than v: if w differs, or by impressions
    falling: bool  # whether v never rises
    has_rules: bool
    by_one_key: bool  # whether the best ranking is a sort by ``worth + bonus``
    rules: RuleTables
    # The rest is workspace, with room for an entry for each candidate or each row of a rule table.
    keys: Array  # ``worth + bonus``
    pool: Array  # the candidates that are still in play
    pool_keys: Array
    order: Array  # what `select` chose
    values: Array  # the state of an assignment, or of the cascade's dynamic program
    counts: Array  # how many candidates each bound of a rule table has so far
    spare_keys: Array  # for `top_k`, like the next
    spare_indices: Array
    choices: Array  # the cascade's table of decisions


@routine
def new_ranker(
    v: Array, w: Array, stop: float, impression: float, longest: int, rules: RuleTables
) -> Ranker:
    """A ranker for lists of up to `longest` candidates."""
    separate, falling, has_rules = impression > 0, True, len(rules.first) > 0
    for j in range(len(v)):
        separate |= v[j] != w[j]
        falling &= v[j] <= v[max(j - 1, 0)]
    by_one_key = not (separate or has_rules or stop > 0)
    size = max(longest, rules.max_rows) + 1
    reals, integers = np.empty((4, size)), np.empty((4, size), np.int64)
    choices = np.empty(len(v) * max(longest - len(v) + 1, 0) if stop > 0 else 0, np.bool_)
    return Ranker(
        v, w, stop, impression, separate, falling, has_rules, by_one_key, rules, reals[0],
        integers[0], reals[1], integers[1], reals[2], integers[2], reals[3], integers[3], choices,
    )  # fmt: skip


@inline
def select(ranker: Ranker, keys: Array, count: int) -> Array:
    """The indices of the `count` greatest `keys`. The next call overwrites them."""
    order = ranker.order[:count]
    top_k(keys, order, ranker.spare_keys, ranker.spare_indices)
    return order


@step
def slot_exposure(
    ranker: Ranker, weights: Array, scores: Array, ranking: Array, out: Array
) -> None:
    """Write what each slot of `ranking` gets of `weights`: the part that users reach."""
    reach = 1.0
    for j in range(len(ranking)):
        out[j] = weights[j] * reach
        if ranker.stop > 0:
            reach *= 1 - ranker.stop * scores[ranking[j]]


@step
def match_weights(ranker: Ranker, ranking: Array) -> None:
    """Move the j-th candidate of `ranking` to the slot with the j-th greatest position weight."""
    k = len(ranking)
    slots = select(ranker, ranker.v[:k], k)
    copy_into(ranker.pool, ranking)
    for j in range(k):
        ranking[slots[j]] = ranker.pool[j]


@step
def earning(ranker: Ranker, worth: Array, bonus: Array, i: int, j: int) -> float:
    """What candidate i earns in slot j.

    Where impressions count, `bonus` has a second entry for each candidate, after all the first
    ones, which is what an impression earns.
    """
    earned = worth[i] * ranker.v[j] + bonus[i] * ranker.w[j]
    return earned + bonus[len(worth) + i] * ranker.impression if ranker.impression else earned


@apart
def assign(ranker: Ranker, worth: Array, bonus: Array, ranking: Array) -> int:
    """Write the best ranking under separate weights, and return its length.

    ``ranker.keys`` must hold ``worth + bonus``.
    """
    # An item's earning is affine in v if w is the `same` as v or, without impressions, `constant`.
    n, same, constant = len(worth), ranker.impression > 0, ranker.impression == 0
    for j in range(len(ranking)):
        same &= ranker.w[j] == ranker.v[j]
        constant &= ranker.w[j] == ranker.w[0]
    if same:
        _assign_affine(ranker, ranker.keys[:n], bonus[n:], ranker.impression, ranking)
    elif constant:
        _assign_affine(ranker, worth, bonus, ranker.w[0], ranking)
    else:
        _assign_by_paths(ranker, worth, bonus, ranking)
    return len(ranking)


@step
def _assign_affine(ranker: Ranker, a: Array, b: Array, flat: float, ranking: Array) -> None:
    """The best ranking where an item earns ``a·v_j + b·flat`` in slot j, in O(nk) after a sort.

    By the rearrangement inequality, any set of items is best ordered by falling a. So this takes
    the items in that order, and keeps the best ranking of those so far. Assignments form a valuated
    matroid, so the next item either joins at the end in place of one other, or is never needed.
    """
    k, pool, weights, keys = len(ranking), ranker.pool, ranker.values, ranker.pool_keys
    if not k:
        return
    copy_into(weights, ranker.v)
    if not ranker.falling:
        for j, slot in enumerate(select(ranker, ranker.v[:k], k)):
            weights[j] = ranker.v[slot]
    top_k(a, ranking, ranker.spare_keys, ranker.spare_indices)
    weakest, cost = _weakest(a, b, flat, weights, ranking)
    for i in range(len(a)):
        keys[i] = _affine(a, b, flat, i, weights[k - 1])
    for i in ranking:
        keys[i] = -np.inf
    # Only an item that earns more than that cost in the last slot can join, as the cost only rises.
    kept = 0
    for i in range(len(a)):
        may_join = keys[i] > cost
        pool[kept], keys[kept] = i, a[i]
        kept += may_join
    for at in select(ranker, keys[:kept], kept):
        if _affine(a, b, flat, pool[at], weights[k - 1]) > cost:
            copy_into(ranking[weakest:], ranking[weakest + 1 :])
            ranking[k - 1] = pool[at]
            weakest, cost = _weakest(a, b, flat, weights, ranking)
    if not ranker.falling:
        match_weights(ranker, ranking)


@inline
def _affine(a: Array, b: Array, flat: float, i: int, weight: float) -> float:
    """What item i earns in a slot of this `weight`."""
    return a[i] * weight + b[i] * flat


@step
def _weakest(a: Array, b: Array, flat: float, weights: Array, ranking: Array) -> tuple[int, float]:
    """The slot that costs least to give up, when the items after it move up; and that cost."""
    weakest, least, regained = 0, np.inf, 0.0
    for j in range(len(ranking) - 1, -1, -1):
        i = unsigned(ranking[j])
        cost = _affine(a, b, flat, i, weights[j]) - regained
        weakest, least = j if cost < least else weakest, min(cost, least)
        regained += a[i] * (weights[max(j - 1, 0)] - weights[j])
    return weakest, least


@step
def _assign_by_paths(ranker: Ranker, worth: Array, bonus: Array, ranking: Array) -> None:
    """The best ranking under any weights, by the Hungarian method, in O(nk²).

    Each slot in turn is added along a shortest augmenting path, which Dijkstra's algorithm finds
    in the costs reduced by the duals.
    """
    n = len(worth)
    item_dual, slot_dual, distance = ranker.pool_keys, ranker.values, ranker.spare_keys
    slot_of, previous, reached = ranker.pool, ranker.spare_indices, ranker.order
    for i in range(n):
        item_dual[i], slot_dual[i], slot_of[i] = 0.0, 0.0, -1
    for new in range(len(ranking)):
        for i in range(n):
            distance[i], reached[i], previous[i] = np.inf, False, new
        j, nearest, length = new, 0, 0.0
        while j >= 0:
            base = length - slot_dual[j]
            length, nearest = np.inf, -1
            for i in range(n):
                if not reached[i]:
                    through = base - earning(ranker, worth, bonus, i, j) - item_dual[i]
                    if through < distance[i]:
                        distance[i], previous[i] = through, j
                    # Of equally near items, one without a slot ends the path soonest.
                    if (
                        nearest < 0
                        or distance[i] < length
                        or (distance[i] == length and slot_of[i] < 0 <= slot_of[nearest])
                    ):
                        length, nearest = distance[i], i
            reached[nearest], j = True, slot_of[nearest]
        slot_dual[new] += length
        for i in range(n):
            if reached[i] and slot_of[i] >= 0:
                slot_dual[slot_of[i]] += length - distance[i]
                item_dual[i] -= length - distance[i]
        while j != new:
            j = slot_of[nearest] = previous[nearest]
            ranking[j], nearest = nearest, ranking[j]


@apart
def cascade(ranker: Ranker, c: Array, scores: Array, ranking: Array) -> int:
    """Write the best ranking when users stop once they are satisfied, and return its length.

    An item earns c, and lets the user pass with probability ``q = patience·(1 − stop·u)``. Swapping
    neighbours shows that any set of items is best ordered by falling ``c/(1 − q)``. A dynamic
    program chooses ``len(ranking)`` items along that order.
    """
    n, k, patience, stop = len(c), len(ranking), _patience(ranker), ranker.stop
    ratios = ranker.pool_keys[:n]
    for i in range(n):
        ratios[i] = c[i] / max(1 - patience + patience * stop * scores[i], NEVER_STOPS)
    order = select(ranker, ratios, n)

    earned, q, ahead, width = ranker.pool_keys, ranker.spare_keys, ranker.values, n - k + 1
    for i in range(n):
        item = unsigned(order[i])
        earned[i], q[i], ahead[i] = c[item], patience * (1 - stop * scores[item]), 0.0
    # ahead[d] is the most that the slots from j on can earn, once d items have been passed over.
    for j in range(k - 1, -1, -1):
        best, takes = -np.inf, ranker.choices[j * width : (j + 1) * width]
        for back in range(width if k < n else 0):
            d, at = unsigned(width - 1 - back), unsigned(j + width - 1 - back)
            value = earned[at] + q[at] * ahead[d]
            takes[d] = not value < best
            ahead[d] = best = value if value > best else best
    passed = 0
    for j in range(k):
        while k < n and not ranker.choices[unsigned(j * width + passed)]:
            passed += 1
        ranking[j] = order[unsigned(j + passed)]
    return k


@step
def prefers_high_scores(ranker: Ranker, rate: float, bonus: float) -> bool:
    """Whether, of items that earn ``rate·u + bonus`` in a cascade, only the k highest are needed.

    A higher score earns more, but loses users for the slots after it. Those are worth no more than
    its own ``c/(1 − q)``, or 0.
    """
    patience = _patience(ranker)
    return rate >= 0 and rate * (1 - patience) >= patience * ranker.stop * bonus


@step
def _patience(ranker: Ranker) -> float:
    """A cascade's position weights are the powers of its patience."""
    return ranker.v[min(1, len(ranker.v) - 1)] / ranker.v[0]
