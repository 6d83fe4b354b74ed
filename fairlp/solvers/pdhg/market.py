"""Prices in and totals out: all that a part of the lists exchanges with the rest."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, square, step, unsigned
from fairlp.problem import add_exactly

TOTAL, BEND = 0, 1  # the columns of `Tally.groups`
LOSS, LOSS_BEND, MOVED = 0, 1, 2  # the rows of `Tally.digits`
WHOLE_BEND = 2**28  # the fixed-point curvature of one moving candidate


class Market(NamedTuple):
    """Some lists, and the sparse matrix from their candidates' cells to the measures."""

    scores: Array
    starts: Array
    origin: Array  # each list's scores count from here, so that an offset costs no precision
    turn: Array  # where the ranker begins to read each list, which settles its ties
    greedy: Array  # (lists, k): what each slot of the best ranking earns; an outlier's then cancels
    unit: float  # a typical difference of scores
    codes: Array  # each candidate's cell
    first: Array  # where each cell's entries begin
    measure: Array  # each entry's measure
    rate: Array  # its gain for a unit of exposure, in the fixed-point steps of its total
    bend: Array  # what a moving candidate adds to its measure's curvature, likewise
    scored: Array  # whether that gain also carries the score
    plain: bool  # whether entry g is cell g's one unit of measure g, which saves most look-ups


class CellPrices(NamedTuple):
    """A candidate's priced score is ``weight·(u − origin) + slope[cell]·u + offset[cell]``."""

    weight: float
    slope: Array  # empty where no gain carries the score
    offset: Array


class Tally(NamedTuple):
    """Sums in integers, which are the same in any order."""

    groups: Array  # (measures, 2)
    digits: Array  # (3, places)


@kernel
def price_cells(market: Market, by_step: Array, prices: CellPrices) -> None:
    """Fill `prices` from the price of one step of each measure's total."""
    for cell in range(len(market.first) - 1):
        for entry in range(market.first[cell], market.first[cell + 1]):
            price = by_step[market.measure[entry]] * market.rate[entry]
            if market.scored[entry]:
                prices.slope[cell] += price
            else:
                prices.offset[cell] += price


@step
def longest(market: Market) -> int:
    """The most candidates in one list."""
    most = 0
    for at in range(len(market.origin)):
        most = max(most, market.starts[at + 1] - market.starts[at])
    return most


@step
def price_list(market: Market, weight: float, prices: CellPrices, at: int, priced: Array) -> None:
    """Write the priced scores of list `at`, with this `weight` on utility."""
    start, end = market.starts[at], market.starts[at + 1]
    scores, codes, origin = market.scores[start:end], market.codes[start:end], market.origin[at]
    for item in range(end - start):
        priced[item] = weight * (scores[item] - origin) + prices.offset[unsigned(codes[item])]
    for item in range(end - start if len(prices.slope) else 0):
        priced[item] += prices.slope[unsigned(codes[item])] * scores[item]


@step
def price_apart(market: Market, prices: CellPrices, at: int, worth: Array, bonus: Array) -> None:
    """Write the priced scores of list `at` in two parts: those of utility, and of exposure."""
    scores = market.scores[market.starts[at] : market.starts[at + 1]]
    price_list(market, 0.0, prices, at, bonus)
    for item in range(len(scores)):
        worth[item] = prices.weight * (scores[item] - market.origin[at])


@inline
def record(market: Market, tally: Tally, candidate: int, exposure: float, moving: bool) -> None:
    """Add a candidate's exposure to the totals of its measures."""
    cell = unsigned(market.codes[np.uint64(candidate)])
    if not market.plain:
        _record_entries(market, tally, candidate, exposure, moving)
    elif cell < len(market.rate):
        tally.groups[cell, TOTAL] += int(market.rate[cell] * exposure)
        tally.groups[cell, BEND] += WHOLE_BEND * moving


@step
def _record_entries(
    market: Market, tally: Tally, candidate: int, exposure: float, moving: bool
) -> None:
    cell = market.codes[candidate]
    for entry in range(np.uint64(market.first[cell]), np.uint64(market.first[cell + 1])):
        gain = market.scores[candidate] if market.scored[entry] else 1.0
        measure = unsigned(market.measure[entry])
        tally.groups[measure, TOTAL] += int(market.rate[entry] * gain * exposure)
        tally.groups[measure, BEND] += int(square(market.bend[entry] * gain)) * moving


@step
def note(tally: Tally, row: int, value: float) -> None:
    """Add one list's `value` to a row of the digits."""
    if value:
        add_exactly(tally.digits[row], value)
