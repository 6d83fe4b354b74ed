"""Swaps within fixed lists, judged by what they do to the totals of all lists.

A swap puts an item in a slot, and the item that was there takes its place, on the list or off it.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.jit import kernel, step
from fairlp._kernels.prices.market import Market, Prices, longest, price_apart
from fairlp._kernels.ranker import Ranker, Rules, is_lawful, new_ranker, slot_exposure

Array = np.ndarray

LEAST_GAIN = 1e-11  # a swap that gains less may be rounding's, and could be undone for ever


class Terms(NamedTuple):
    """A total is worth its `price`, less a `penalty` for each unit outside its bounds.

    Entry 0 is utility, and the measures follow, in their fixed-point steps.
    """

    totals: Array
    lower: Array
    upper: Array
    price: Array
    penalty: Array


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


@kernel
def best_swaps(
    market: Market,
    slots: Any,
    rules: Rules,
    rankings: Array,
    terms: Terms,
    slopes: Prices,
    room: Changes,
    swaps: Swaps,
) -> None:
    """Find each list's best lawful swap. `slopes` are those of the `terms` where they stand."""
    n, k = longest(market), rankings.shape[1]
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, n, rules)
    place, pair, shown = np.empty(n, np.int64), np.empty((2, k), np.int64), np.empty((4, k))
    worth, bonus = np.empty(n), np.empty(n)
    v, w = slots.position_weights, slots.exposure_weights
    for at in range(len(rankings)):
        start, end = market.starts[at], market.starts[at + 1]
        price_apart(market, slopes, at, worth, bonus)
        place[: end - start] = -1
        filled = _fetch(rankings[at], pair)
        for slot in range(filled):
            place[pair[0, slot]] = slot
        for slot in range(filled):
            held = pair[0, slot]
            for item in range(end - start):
                other = place[item]
                if 0 <= other <= slot:
                    continue
                # The terms are concave, so no swap gains more than their slopes promise.
                rise = (worth[item] - worth[held]) * (v[slot] - (v[other] if other >= 0 else 0.0))
                rise += (bonus[item] - bonus[held]) * (w[slot] - (w[other] if other >= 0 else 0.0))
                if rise <= swaps.gain[at] and not slots.stop:
                    continue
                _swap(pair[1, :filled], slot, item)
                size = _change(market, ranker, at, pair, filled, shown, room.entry, room.amount)
                gain = _gain(terms, room.entry[:size], room.amount)
                better = gain > max(swaps.gain[at], LEAST_GAIN)
                if better and is_lawful(ranker, at, rules.codes[start:end], pair[1, :filled]):
                    swaps.gain[at], swaps.size[at] = gain, size
                    swaps.slot[at], swaps.item[at] = slot, item
                _swap(pair[1, :filled], slot, held)


@kernel
def swap_changes(
    market: Market, slots: Any, rules: Rules, rankings: Array, swaps: Swaps, changes: Changes
) -> None:
    """Write the changes of the lists that have a swap, and make those swaps in `rankings`."""
    k, count = rankings.shape[1], 0
    ranker = new_ranker(slots.position_weights, slots.exposure_weights, slots.stop, k, rules)
    pair, shown = np.empty((2, k), np.int64), np.empty((4, k))
    for at in range(len(rankings)):
        if swaps.gain[at]:
            filled, first = _fetch(rankings[at], pair), changes.first[count]
            _swap(pair[1, :filled], swaps.slot[at], swaps.item[at])
            _change(
                market,
                ranker,
                at,
                pair,
                filled,
                shown,
                changes.entry[first:],
                changes.amount[first:],
            )
            for slot in range(filled):
                rankings[at, slot] = pair[1, slot]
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


@step
def _fetch(ranking: Array, pair: Array) -> int:
    """Copy a ranking into both rows of `pair`, and count its filled slots."""
    filled = 0
    for item in ranking:
        pair[0, filled] = pair[1, filled] = item
        filled += item >= 0
        if item < 0:
            break
    return filled


@step
def _swap(ranking: Array, slot: int, item: int) -> None:
    for other in range(len(ranking)):
        if ranking[other] == item:
            ranking[other] = ranking[slot]
    ranking[slot] = item


@step
def _change(
    market: Market,
    ranker: Ranker,
    at: int,
    pair: Array,
    filled: int,
    shown: Array,
    entries: Array,
    amounts: Array,
) -> int:
    """Write how the totals change from the first ranking of `pair` to the second; count them."""
    start, size = market.starts[at], 1
    scores, entries[0], amounts[0] = market.scores[start:], 0, 0.0
    for side in range(2):
        slot_exposure(ranker, ranker.v, scores, pair[side, :filled], shown[side])
        slot_exposure(ranker, ranker.w, scores, pair[side, :filled], shown[2 + side])
    for slot in range(filled):
        if pair[0, slot] == pair[1, slot] and not ranker.stop:
            continue
        for side in range(2):
            item, sign = pair[side, slot], 2 * side - 1
            amounts[0] += (
                sign * shown[side, slot] * (scores[item] - market.origin[at]) / market.unit
            )
            cell = market.codes[start + item]
            for entry in range(market.first[cell], market.first[cell + 1]):
                place = 1
                while place < size and entries[place] != 1 + market.measure[entry]:
                    place += 1
                if place == size:
                    entries[place], amounts[place], size = 1 + market.measure[entry], 0.0, size + 1
                gain = market.rate[entry] * (scores[item] if market.scored[entry] else 1.0)
                amounts[place] += sign * gain * shown[2 + side, slot]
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
