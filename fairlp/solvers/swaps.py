"""Swaps within fixed lists, judged by what they do to the totals of all lists.

A swap puts an item in a slot, and the item that was there takes its place, on the list or off it.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, step
from fairlp.ranking import RuleTables, new_ranker, obeys_rules
from fairlp.solvers.pdhg.market import CellPrices, Market, longest, price_apart

LEAST_GAIN = 1e-11  # a swap that gains less may be rounding's, and could be undone for ever
FAINT = 1e-16  # a cascade's slots with less attention change no total
PAIRS, SLOTS = 2**18, 32  # a round tries so many pairs of slot and item in a list, or so many slots


class Terms(NamedTuple):
    """A total is worth its `price`, less a `penalty` for each unit outside its bounds.

    Entry 0 is utility, and the measures follow, in their fixed-point steps.
    """

    totals: Array
    lower: Array
    upper: Array
    price: Array
    penalty: Array


class Search(NamedTuple):
    """One round."""

    terms: Terms
    slopes: CellPrices  # of the terms, where they stand
    turn: int
    apart: bool  # whether no two cells feed the same measure


class Changes(NamedTuple):
    """Swap s adds ``amount[first[s]:first[s + 1]]`` to the totals at those places of `entry`."""

    first: Array
    entry: Array
    amount: Array


class Swaps(NamedTuple):
    """Each list's best swap. A gain of 0 means that it has none."""

    gain: Array
    slot: Array
    item: Array
    size: Array  # how many totals it changes


class Swap(NamedTuple):
    """`item` goes to `slot` from `other`, which is -1 off the list."""

    slot: int
    item: int
    other: int


class Scan(NamedTuple):
    """Room for one list, with an entry for each item."""

    place: Array  # its slot, or -1
    worth: Array  # its priced score, in the parts of utility and of exposure
    bonus: Array
    promise: Array  # the most that it could gain in the slot at hand


@kernel
def best_swaps(
    market: Market,
    slots: Any,
    rules: RuleTables,
    rankings: Array,
    search: Search,
    room: Changes,
    swaps: Swaps,
) -> None:
    """Find each list's best lawful swap. The later slots of a very long list take turns."""
    terms, slopes = search.terms, search.slopes
    n, w = longest(market), slots.exposure_weights
    ranker = new_ranker(slots.position_weights, w, slots.stop, n, rules)
    scan = Scan(np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty(n))
    for at in range(len(rankings)):
        start, end = market.starts[at], market.starts[at + 1]
        price_apart(market, slopes, at, scan.worth, scan.bonus)
        ranking, best = _shown(rankings[at], scan.place[: end - start]), LEAST_GAIN
        each = (end - start) * (max(len(ranking), 1) if slots.stop else 1)  # the work of a slot
        stride = 1 + (len(ranking) - 1) // max(PAIRS // each, SLOTS)
        for slot, held in enumerate(ranking):
            if slot >= SLOTS and (slot - search.turn) % stride:
                continue
            removal = -scan.bonus[held] * w[slot]
            if search.apart:
                room.amount[0] = 0.0
                size = _add(market, at, held, 0.0, -w[slot], room.entry, room.amount, 1)
                removal = _gain(terms, room.entry[1:size], room.amount[1:])
            _promise(slots, market.codes[start:end], ranking, slot, removal, scan)
            for item in range(end - start):
                if scan.promise[item] <= best:
                    continue
                swap = Swap(slot, item, scan.place[item])
                size = _change(market, slots, at, ranking, swap, room.entry, room.amount)
                gain = _gain(terms, room.entry[:size], room.amount)
                if gain > best:
                    _make(ranking, swap)
                    if obeys_rules(ranker, at, rules.codes[start:end], ranking):
                        best = swaps.gain[at] = gain
                        swaps.slot[at], swaps.item[at], swaps.size[at] = slot, item, size
                    _make(ranking, Swap(slot, held, swap.other))


@step
def _promise(
    slots: Any, cells: Array, ranking: Array, slot: int, removal: float, scan: Scan
) -> None:
    """The terms are concave, so no item adds more than their slopes say. A cascade has no bound.

    `removal` bounds the gain of emptying the slot, in the measures that no other cell can refill.
    """
    v, w, worth, bonus = slots.position_weights, slots.exposure_weights, scan.worth, scan.bonus
    held, dv, dw, unknown = ranking[slot], v[slot], w[slot], np.inf if slots.stop else 0.0
    cell, linear, lost = cells[held], -bonus[held] * dw, worth[held] * dv
    for item in range(len(cells)):
        emptied = linear if cells[item] == cell else removal
        scan.promise[item] = emptied - lost + worth[item] * dv + bonus[item] * dw + unknown
    for other, item in enumerate(ranking):
        gain = (worth[item] - worth[held]) * (dv - v[other])
        gain += (bonus[item] - bonus[held]) * (dw - w[other])
        scan.promise[item] = gain + unknown if other > slot else -np.inf


@kernel
def swap_changes(market: Market, slots: Any, rankings: Array, swaps: Swaps, out: Changes) -> None:
    """Write the changes of the lists that have a swap, and make those swaps in `rankings`."""
    place, count = np.empty(longest(market), np.int64), 0
    for at in range(len(rankings)):
        if swaps.gain[at]:
            ranking, first = _shown(rankings[at], place), out.first[count]
            swap = Swap(swaps.slot[at], swaps.item[at], place[swaps.item[at]])
            _change(market, slots, at, ranking, swap, out.entry[first:], out.amount[first:])
            _make(ranking, swap)
            count += 1


@kernel
def accept_swaps(terms: Terms, changes: Changes, gains: Array, order: Array) -> Array:
    """Make the swaps in `order` that keep half their `gains` after those before; say which."""
    accepted = np.zeros(len(order), np.bool_)
    for swap in order:
        span = slice(changes.first[swap], changes.first[swap + 1])
        entries, amounts = changes.entry[span], changes.amount[span]
        if _gain(terms, entries, amounts) > gains[swap] / 2:
            accepted[swap] = True
            for at in range(len(entries)):
                terms.totals[entries[at]] += amounts[at]
    return accepted


@inline
def _shown(row: Array, place: Array) -> Array:
    """The filled slots of a ranking. Writes each item's slot, or -1."""
    place[:], filled = -1, 0
    for item in row:
        if item >= 0:
            place[item], filled = filled, filled + 1
    return row[:filled]


@step
def _make(ranking: Array, swap: Swap) -> None:
    if swap.other >= 0:
        ranking[swap.other] = ranking[swap.slot]
    ranking[swap.slot] = swap.item


@step
def _change(
    market: Market, slots: Any, at: int, ranking: Array, swap: Swap, entries: Array, amounts: Array
) -> int:
    """Write how a swap changes the totals, and count those that it does."""
    v, w, scores = (
        slots.position_weights,
        slots.exposure_weights,
        market.scores[market.starts[at] :],
    )
    entries[0], amounts[0], size = 0, 0.0, 1
    if not slots.stop:
        dv, dw = v[swap.slot], w[swap.slot]
        if swap.other >= 0:
            dv, dw = dv - v[swap.other], dw - w[swap.other]
        size = _add(market, at, swap.item, dv, dw, entries, amounts, size)
        return _add(market, at, ranking[swap.slot], -dv, -dw, entries, amounts, size)
    before = after = 1.0  # under a cascade, every slot below is reached more or less often
    for j, old in enumerate(ranking):
        if max(before, after) * v[j] < FAINT:
            break
        new = swap.item if j == swap.slot else ranking[swap.slot] if j == swap.other else old
        if j >= swap.slot:
            size = _add(market, at, old, -before * v[j], -before * w[j], entries, amounts, size)
            size = _add(market, at, new, after * v[j], after * w[j], entries, amounts, size)
        before *= 1 - slots.stop * scores[old]
        after *= 1 - slots.stop * scores[new]
    return size


@step
def _add(
    market: Market,
    at: int,
    item: int,
    dv: float,
    dw: float,
    entries: Array,
    amounts: Array,
    size: int,
) -> int:
    """Add what an item's change in attention and in exposure does to the first `size` entries."""
    score, cell = market.scores[market.starts[at] + item], market.codes[market.starts[at] + item]
    amounts[0] += dv * (score - market.origin[at]) / market.unit
    for entry in range(market.first[cell], market.first[cell + 1]):
        place = 1
        while place < size and entries[place] != 1 + market.measure[entry]:
            place += 1
        if place == size:
            entries[place], amounts[place], size = 1 + market.measure[entry], 0.0, size + 1
        amounts[place] += dw * market.rate[entry] * (score if market.scored[entry] else 1.0)
    return size


@step
def _gain(terms: Terms, entries: Array, amounts: Array) -> float:
    gain = 0.0
    for at in range(len(entries)):
        entry, amount = entries[at], amounts[at]
        under, over = (
            terms.lower[entry] - terms.totals[entry],
            terms.totals[entry] - terms.upper[entry],
        )
        eased = max(under, over, 0.0) - max(under - amount, over + amount, 0.0)
        gain += terms.price[entry] * amount + terms.penalty[entry] * eased
    return gain
