"""What a sweep does with one list before and after its projection.

Before, it prices the candidates and adds the list's iterate. After, it adds the projection to the
totals and takes Halpern's step. Few candidates ever have exposure, so the iterate is sparse.

Exposure does not determine impressions. So where goals count them, the iterate of n candidates has
2n *items*: item i is candidate i's exposure, and item n + i is its chance of being shown. That
chance is multiplied by `Slots.impression`, so that both halves have the same scale.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, segment, segment_range, square, step, unsigned
from fairlp.problem import add_exactly

TOTAL, CURVATURE = 0, 1  # the columns of `SweepTally.measures`
LOSS, LOSS_CURVATURE, MOVED = 0, 1, 2  # the rows of `SweepTally.digits`
UNIT_CURVATURE = 2**28  # a curvature of 1 in fixed point
ON_FLOOR = 1e-11  # a list is on its floor if within this part of its `size`


class GainMatrix(NamedTuple):
    """The sparse matrix A, with a row for each item class and a column for each measure."""

    first: Array  # where each class's entries begin
    measure: Array
    gain: Array  # what a unit of its kind adds to that measure's total
    kind: Array  # for each entry: COUNT, SCORE or SHOWN
    resolution: Array  # for each measure, a total of 1 in fixed point
    # Unless this is -1, class c feeds only the measure c + shift, with a gain of 1, or is an empty
    # row at the end. With many groups, knowing that saves cache misses.
    shift: int


class PartLists(NamedTuple):
    """The lists of one part."""

    scores: Array
    classes: Array  # each candidate's item class
    starts: Array
    filled: Array  # how many slots each list fills
    origin: Array  # each list's scores count from here, so that an offset costs no precision
    greedy: Array  # (lists, k): what each slot earns in the best ranking
    unit: float  # of utility: a typical difference of scores
    impression: float  # as in `Ranker`
    traffic: Array  # about 1 on average. It weights a list in every sum, and not in its own step
    allowed: Array  # the loss that each list's floor allows, in units
    size: Array  # the scale of that loss, in units, which an offset in the scores does not inflate


class ClassPrices(NamedTuple):
    """A priced score is ``utility[list]·(u − origin)/unit + slope[class]·u + offset[class]``."""

    utility: Array
    cap: Array  # the most that a list's floor may add to its price of utility
    offset: Array
    slope: Array  # empty where no gain is multiplied by the score
    flat: Array  # the price of an impression


class PricedList(NamedTuple):
    """The list at position `at`, with `k` slots. A priced score is ``worth + target``."""

    at: int
    k: int
    entries: int  # how many items a ranking gives something: k, or 2k with impressions
    scores: Array
    classes: Array
    origin: float
    greedy: Array
    unit: float
    traffic: float
    allowed: float
    size: float
    price: float  # of utility
    cap: float
    worth: Array  # the part that comes from utility
    target: Array  # by item, the part that comes from the measures; a sweep adds the iterate to it


class SparseExposure(NamedTuple):
    """Each list's iterate and anchor, for the items that have either, and at least one a slot.

    The anchor is the iterate of the last restart. The items stay in the order of their last
    projection, which leaves the next little to sort.
    """

    first: Array  # int64 (lists + 1,): where each list's entries begin
    item: Array  # int32: a position within the list
    exposure: Array
    anchor: Array


class Projection(NamedTuple):
    """What a list's projection found, beside its exposure."""

    active: int  # how many items are active, or -1 if the ranker gave up
    multiplier: float  # of its floor: μ in `solvers.floors`
    loss: float  # in units
    curvature: float  # how fast the loss falls as the price of utility rises


class WeightedRankings(NamedTuple):
    """The rankings that each list mixes, as in a `Mixture`."""

    first: Array
    weights: Array
    rankings: Array


class Halpern(NamedTuple):
    """The next iterate is ``weight·(2·projection − iterate) + (1 − weight)·anchor``."""

    weight: float
    restart: bool  # then the iterate and the anchor both become the projection
    needs_loss: bool  # whether the utility given up must be tallied


class SweepTally(NamedTuple):
    """The sums of a sweep. They are integers, so the order of the lists leaves no trace.

    A total's curvature bounds how fast it rises with its price. Only *free* candidates count in it:
    those whose exposure a small change in the prices would move.
    """

    measures: Array  # (measures, 2), in fixed point
    digits: Array  # (3, digits), as `add_exactly` keeps them


class ListWorkspace(NamedTuple):
    """An entry for each item of one list. All but the first are zero between lists."""

    active: Array  # the items that have an iterate, an anchor or a projection
    free: Array
    previous: Array  # the iterate
    anchor: Array
    projected: Array


@step
def next_multiplier(one: PricedList, multiplier: float, loss: float, curvature: float) -> float:
    """Newton's step towards the multiplier at which a list's loss is what its floor allows.

    Without curvature, only a leap can change the loss. The first is about enough to move a slot.
    """
    excess = loss - one.allowed
    if abs(excess) <= ON_FLOOR * one.size:
        return multiplier
    if curvature > 0:
        return min(max(multiplier + excess / curvature, 0.0), one.cap)
    return min(4 * multiplier + 1 / one.size, one.cap) if excess > 0 else 0.0


@inline
def gain_of(matrix: GainMatrix, entry: int, score: float, exposure: float, shown: float) -> float:
    """What a candidate adds to an entry's total, with this `exposure` and these impressions."""
    return matrix.gain[entry] * (exposure, exposure * score, shown)[matrix.kind[entry]]


@step
def price_list(lists: PartLists, prices: ClassPrices, at: int, out: Array) -> PricedList:
    """List `at`, with its priced scores in the two rows of `out`."""
    own = segment(lists.starts, at)
    scores, classes, origin = lists.scores[own], lists.classes[own], lists.origin[at]
    n, weight = len(scores), prices.utility[at] / lists.unit
    layers = 2 if lists.impression else 1
    worth, target = out[0, :n], out[1, : layers * n]
    for item in range(n):
        worth[item] = weight * (scores[item] - origin)
    for item in range(n):  # This look-up is apart, so that the loop above is vectorised.
        target[item] = prices.offset[unsigned(classes[item])]
    if len(prices.slope):
        for item in range(n):
            target[item] += prices.slope[unsigned(classes[item])] * scores[item]
    for item in range(len(target) - n):
        target[n + item] = prices.flat[unsigned(classes[item])]
    return PricedList(
        at, lists.filled[at], layers * lists.filled[at], scores, classes, origin, lists.greedy[at],
        lists.unit, lists.traffic[at], lists.allowed[at], lists.size[at], prices.utility[at],
        prices.cap[at], worth, target,
    )  # fmt: skip


@step
def load_iterate(one: PricedList, old: SparseExposure, work: ListWorkspace) -> int:
    """Add a list's iterate to its target, and return how many items that makes active."""
    count = 0
    for entry in segment_range(old.first, one.at):
        work.active[count] = item = unsigned(old.item[entry])
        work.previous[item], work.anchor[item] = old.exposure[entry], old.anchor[entry]
        one.target[item] += old.exposure[entry]
        count += 1
    return count


@step
def store_projection(
    one: PricedList,
    matrix: GainMatrix,
    work: ListWorkspace,
    count: int,
    halpern: Halpern,
    new: SparseExposure,
    tally: SweepTally,
) -> None:
    """Tally the projection of a list's `count` active items, and write its next iterate."""
    end, moved, curvature = new.first[one.at], 0.0, int(one.traffic * UNIT_CURVATURE)
    for j in range(count):
        item, entry = unsigned(work.active[j]), np.uint64(end)
        exposure, anchor = work.projected[item], work.anchor[item]
        _tally(
            one, matrix, item, one.traffic * exposure, work.free[item] * curvature, tally.measures
        )
        if halpern.restart:
            moved += square(exposure - anchor)
            anchor = exposure
        else:
            exposure = anchor + halpern.weight * (2 * exposure - work.previous[item] - anchor)
        new.item[entry], new.exposure[entry], new.anchor[entry] = item, exposure, anchor
        end += (j < one.k) | (exposure != 0) | (anchor != 0)  # or else the next overwrites it
        work.previous[item] = work.anchor[item] = work.projected[item] = work.free[item] = 0
    new.first[one.at + 1] = end
    if moved:
        add_exactly(tally.digits[MOVED], one.traffic * moved)


@inline
def _tally(
    one: PricedList, matrix: GainMatrix, item: int, exposure: float, curvature: int, sums: Array
) -> None:
    """Add an item's exposure and curvature to those of its measures."""
    if matrix.shift < 0:
        shown = 1.0 if item >= len(one.scores) else 0.0
        candidate = unsigned(item - len(one.scores)) if shown else item
        entries, score = segment_range(matrix.first, one.classes[candidate]), one.scores[candidate]
        # An item that several prices move at once counts for more in each (Gershgorin's bound).
        row_sum = 0.0
        for entry in entries:
            row_sum += abs(gain_of(matrix, entry, score, 1 - shown, shown))
        for entry in entries:
            measure, gain = matrix.measure[entry], gain_of(matrix, entry, score, 1 - shown, shown)
            sums[measure, TOTAL] += int(gain * exposure * matrix.resolution[measure])
            sums[measure, CURVATURE] += int(abs(gain) * row_sum * curvature)
    elif one.classes[item] < len(matrix.gain):
        own = unsigned(one.classes[item] + matrix.shift)
        sums[own, TOTAL] += int(exposure * matrix.resolution[own])
        sums[own, CURVATURE] += curvature
