"""Each list's best swap under penalised totals, and the choice among the lists' offers."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, segment, segment_range, step
from fairlp.ranking import Ranker, RuleTables, longest_list, new_ranker, obeys_rules
from fairlp.solvers.pdhg.lists import (
    ClassPrices,
    GainMatrix,
    PartLists,
    PricedList,
    gain_of,
    price_list,
)

LEAST_GAIN = 1e-11  # a swap that gains less may owe that to rounding, and be undone for ever
SLOTS = 32  # a round tries at most this many slots of a list, so those of a long one take turns


class PenalisedTotals(NamedTuple):
    """Each total is worth its `price`, less a `penalty` for each unit outside its bounds."""

    totals: Array
    lower: Array
    upper: Array
    price: Array
    penalty: Array

    def missing(self) -> Array:
        """What each total must gain to come within its bounds."""
        return np.clip(self.totals, self.lower, self.upper) - self.totals


class SwapOffers(NamedTuple):
    """Each list's best swap, with a gain of 0 for none.

    The last two fields have this many `sizes` of entries for each swap, end to end. It adds each
    `amount` to that `total`.
    """

    keys: Array
    gains: Array
    sizes: Array
    total: Array
    amount: Array


class SwapSearch(NamedTuple):
    """What the lists know of one round."""

    penalised: PenalisedTotals
    slopes: ClassPrices  # of the penalised totals, where they stand
    matrix: GainMatrix
    viewer_totals: Array  # for each floor on groups of viewers, each list's total
    viewer_gains: Array  # what a unit of the list's loss adds to that total
    v: Array  # the position and exposure weights end in a 0, for slot -1, which is off the list
    w: Array
    stop: float  # as in `Slots`
    impression: float  # as in `Ranker`
    turn: int
    disjoint: bool  # whether no two item classes add to the same total


class SwapList(NamedTuple):
    """One list's ranking, and arrays for the changes that a swap in it makes to the totals."""

    ranking: Array
    slot: Array  # each item's, or -1
    bound: Array  # the most that each item could gain in the slot at hand
    codes: Array  # of the rules
    total: Array
    amount: Array


@kernel
def make_best_swaps(
    lists: PartLists,
    rules: RuleTables,
    search: SwapSearch,
    rankings: Array,
    offers: SwapOffers,
) -> int:
    """Make each list's best feasible swap, if any pays. Returns the `offers`' total size."""
    n = longest_list(lists.starts)
    ranker = new_ranker(search.v, search.w, 0.0, 0.0, n, rules)  # it only checks the rules
    priced, slots, bounds = np.empty((2, 2 * n)), np.empty(n, np.int64), np.empty(n)
    used = 0
    for at, k in enumerate(lists.filled):
        codes = rules.codes[segment(lists.starts, at)]
        own = SwapList(
            rankings[at, :k], slots, bounds, codes, offers.total[used:], offers.amount[used:]
        )
        offers.gains[at], offers.sizes[at] = _make_best_swap(lists, at, priced, own, ranker, search)
        used += offers.sizes[at]
    return used


@step
def _make_best_swap(
    lists: PartLists, at: int, priced: Array, own: SwapList, ranker: Ranker, search: SwapSearch
) -> tuple[float, int]:
    """Returns the swap's gain and how many totals it changes, or zeros."""
    one = price_list(lists, search.slopes, at, priced)
    slots = own.slot[: len(one.scores)]
    slots[:] = -1
    spare, reached = one.allowed, 1.0  # the utility that the list's floor still lets it give up
    for slot, item in enumerate(own.ranking):
        slots[item] = slot
        earned = (one.scores[item] - one.origin) * reached * search.v[slot]
        spare += (earned - one.greedy[slot]) / one.unit
        reached *= 1 - search.stop * one.scores[item]
    best_slot, best_item, most = -1, -1, LEAST_GAIN
    stride = one.k // (SLOTS + 1) + 1
    for slot in range(search.turn % stride, one.k, stride):
        _bound_gains(one, own, search, slot)
        for item, bound in enumerate(own.bound[: len(slots)]):
            if bound > (-np.inf if search.stop else most):
                size = _try(one, own, search, slot, item)
                gain = _gain(search.penalised, own.total[:size], own.amount)
                if gain > most and own.amount[0] >= -spare * one.traffic:
                    held = _swap(own.ranking, slot, item, slots[item])
                    if obeys_rules(ranker, at, own.codes, own.ranking):
                        best_slot, best_item, most = slot, item, gain
                    _swap(own.ranking, slot, held, slots[item])
    if best_slot < 0:
        return 0.0, 0
    size = _try(one, own, search, best_slot, best_item)
    _swap(own.ranking, best_slot, best_item, slots[best_item])
    return most, size


@step
def _bound_gains(one: PricedList, own: SwapList, search: SwapSearch, slot: int) -> None:
    """Bound each item's gain in `slot`, so that few swaps need be tried.

    The penalised totals are concave, so no swap gains more than their slopes say. That is no bound
    under a cascade, where the later slots change too.
    """
    held, v, w, hidden = own.ranking[slot], search.v[slot], search.w[slot], 0.0
    worth, bonus, held_class = one.worth[held], one.target[held], one.classes[held]
    # Counted from the end, these are the prices of impressions if there are any.
    n, shown = len(one.scores), search.impression
    flat = one.target[len(one.target) - n :]
    # A group just above its floor has no slope, yet emptying the slot may cost it dearly. Where
    # only an item of the same class could make that up, the others bear this hidden cost.
    if search.disjoint:
        size = _add_change(one, own, search.matrix, held, 0.0, -w, -shown, 0)
        hidden = -one.traffic * (bonus * w + flat[held] * shown)
        hidden -= _gain(search.penalised, own.total[:size], own.amount)
    for item in range(n):
        bound = (one.worth[item] - worth) * v + (one.target[item] - bonus) * w
        bound += (flat[item] - flat[held]) * shown
        own.bound[item] = one.traffic * bound - hidden * (one.classes[item] != held_class)
    for source, item in enumerate(own.ranking):
        bound = (one.worth[item] - worth) * (v - search.v[source])
        bound += (one.target[item] - bonus) * (w - search.w[source])
        # Each pair of slots is tried once.
        own.bound[item] = one.traffic * bound if source > slot else -np.inf


@step
def _swap(ranking: Array, slot: int, item: int, source: int) -> int:
    """Put `item` in `slot`, and return the item that was there."""
    held, ranking[slot] = ranking[slot], item
    if source >= 0:
        ranking[source] = held
    return held


@step
def _try(one: PricedList, own: SwapList, search: SwapSearch, slot: int, item: int) -> int:
    """Write the changes of putting `item` in `slot`, and count them."""
    size = _move_exposure(one, own, search, slot, item)
    for row in range(len(search.viewer_totals)):
        own.total[size] = search.viewer_totals[row, one.at]
        own.amount[size] = -own.amount[0] * search.viewer_gains[row, one.at]
        size += 1
    return size


@step
def _move_exposure(one: PricedList, own: SwapList, search: SwapSearch, slot: int, item: int) -> int:
    """As `_try`, for utility and the groups of the items."""
    v, w, matrix = search.v, search.w, search.matrix
    held, source = own.ranking[slot], own.slot[item]
    if not search.stop:
        dv, dw, shown = v[slot] - v[source], w[slot] - w[source], search.impression * (source < 0)
        size = _add_change(one, own, matrix, item, dv, dw, shown, 0)
        return _add_change(one, own, matrix, held, -dv, -dw, -shown, size)
    before, after, size = 1.0, 1.0, 0  # under a cascade, later slots are reached more or less often
    for j, old in enumerate(own.ranking):
        new = item if j == slot else held if j == source else old
        if j >= slot:  # a cascade's two weights are the same
            size = _add_change(one, own, matrix, old, -before * v[j], -before * v[j], 0.0, size)
            size = _add_change(one, own, matrix, new, after * v[j], after * v[j], 0.0, size)
        before *= 1 - search.stop * one.scores[old]
        after *= 1 - search.stop * one.scores[new]
    return size


@step
def _add_change(
    one: PricedList,
    own: SwapList,
    matrix: GainMatrix,
    item: int,
    dv: float,
    dw: float,
    shown: float,
    size: int,
) -> int:
    """Add an item's change in attention, exposure and impressions, and return the new `size`."""
    total, amount, score, item_class = own.total, own.amount, one.scores[item], one.classes[item]
    if not size:
        total[0], amount[0], size = 0, 0.0, 1
    amount[0] += one.traffic * dv * (score - one.origin) / one.unit
    for entry in segment_range(matrix.first, item_class):
        index, changed = 1, 1 + matrix.measure[entry]
        while index < size and total[index] != changed:
            index += 1
        if index == size:
            total[index], amount[index] = changed, 0.0
            size += 1
        amount[index] += one.traffic * gain_of(matrix, entry, score, dw, shown)
    return size


@step
def _gain(penalised: PenalisedTotals, total: Array, amount: Array) -> float:
    """What it is worth to change these totals by these amounts."""
    gain = 0.0
    for index, at in enumerate(total):
        now, change = penalised.totals[at], amount[index]
        under, over = penalised.lower[at] - now, now - penalised.upper[at]
        mended = max(under, over, 0.0) - max(under - change, over + change, 0.0)
        gain += penalised.price[at] * change + penalised.penalty[at] * mended
    return gain


@kernel
def accept(penalised: PenalisedTotals, offers: SwapOffers, first: Array, order: Array) -> Array:
    """Take the swaps in `order` that keep half their gains after those before, and say which."""
    taken = np.zeros(len(order), np.bool_)
    for swap in order:
        span = segment(first, swap)
        total, amount = offers.total[span], offers.amount[span]
        if _gain(penalised, total, amount) > offers.gains[swap] / 2:
            taken[swap] = True
            for index, at in enumerate(total):
                penalised.totals[at] += amount[index]
    return taken
