"""The best ranking under floors and pins on disjoint groups, and caps within those.

Under falling weights a group's candidates appear in order of key, so each group is a *lane*, and
all that is left to choose is how the lanes merge. Bounds concern only the first slots, the *head*.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, record, routine, step, unsigned
from fairlp.ranking.rules.greedy import ANY, greedy_pass
from fairlp.ranking.rules.law import BEGIN, END, LANE, LEAST, MERGED, MOST, OUTLYING, ROLE, UNCAPPED
from fairlp.ranking.state import Ranker

MAX_STATES = 2**24
MAX_SCALES = 8

# A lane has `depth` places that the head might take. It owes it the first `due`, and has `pins` in
# it. It has given it `taken`, each of which adds `stride` to the number of the state.
QUEUE = record("", "depth due pins taken stride", "")
# A lane's place may fill the slots from `begin` up to `end`.
ENTRY = record("", "place begin end", "key")
# A slot is `pinned` to a lane, or to ANY, and keys count from its `reference`. The greedy pass
# gave it the `place` with this `key`, which is at that `depth` of its `lane`.
SLOT = record("", "pinned place lane depth", "key reference")


class Merge(NamedTuple):
    """The lanes of one list. A *state* says how many places each has given to the first slots."""

    v: Array
    head: int
    lanes: Array
    entries: Array  # (lanes, 1 + k): each lane's from 1, after one that fits no slot
    slots: Array


@routine
def merge_lanes(ranker: Ranker, law: Array, keys: Array, codes: Array, ranking: Array) -> bool:
    """Turn the greedy pass's `ranking` into the best under the MERGED bounds too.

    False if they cannot hold, or a search would be quicker.
    """
    k, count, head = len(ranking), 1, 0
    for row in range(len(law)):
        if law[row, ROLE] == MERGED:
            count, head = max(count, law[row, LANE] + 1), max(head, min(law[row, END], k))
    entries = np.empty((count, k + 1), ENTRY)
    merge = Merge(ranker.v, head, np.empty(count, QUEUE), entries, np.empty(k, SLOT))
    only_floors = _read_slots(law, keys, codes, merge, ranking)
    states = _fill_lanes(ranker, law, keys, codes, merge)
    _windows(law, merge)
    if only_floors:
        return _by_deadlines(merge, ranking)
    quick = states <= min(20.0 * k * k * k + 256, MAX_STATES)
    return quick and _by_states(merge, keys, np.empty(int(states)), ranking)


@step
def _read_slots(law: Array, keys: Array, codes: Array, merge: Merge, ranking: Array) -> bool:
    """Deal the greedy pass's `ranking` into the lanes, and find how deep each may need to be.

    Unless a cap holds others back, a place that neither that ranking nor a floor puts in the head
    gets there only by a pin. Returns whether there are only floors.
    """
    for lane in merge.lanes:
        lane.depth = lane.due = lane.pins = lane.taken = 0
    for j in range(len(ranking)):
        slot, place = merge.slots[j], unsigned(ranking[j])
        slot.pinned, slot.place, slot.key = ANY, place, keys[place]
        slot.lane = own = unsigned(law[unsigned(codes[place]), LANE])
        lane = merge.lanes[own]
        slot.depth = lane.taken = lane.taken + 1
        lane.depth += j < merge.head
        merge.entries[own, unsigned(lane.taken)].place = place
    capped = False
    for row in range(1, len(law)):
        if law[row, ROLE] == MERGED:
            lane, capped = merge.lanes[law[row, LANE]], capped | (law[row, MOST] < UNCAPPED)
            if law[row, BEGIN] == 0:
                lane.due = max(lane.due, law[row, LEAST])
            elif law[row, LEAST] and law[row, BEGIN] + 1 == law[row, END] <= merge.head:
                merge.slots[law[row, BEGIN]].pinned, lane.pins = law[row, LANE], lane.pins + 1
    pinned = False
    for lane in merge.lanes:
        needed = merge.head if capped else max(lane.depth, lane.due) + lane.pins
        lane.depth, pinned = min(needed, merge.head), pinned | (lane.pins > 0)
    return not (capped | pinned)


@inline
def _fill_lanes(ranker: Ranker, law: Array, keys: Array, codes: Array, merge: Merge) -> float:
    """Fetch the places that the lanes still lack. Returns the number of states."""
    states = 1.0
    for own in range(len(merge.lanes)):
        lane, entries = merge.lanes[own], merge.entries[own]
        if lane.taken < lane.depth:
            lane.depth = greedy_pass(ranker, law, keys, codes, own, 0, ranker.places[: lane.depth])
            for i in range(lane.depth):
                entries[i + 1].place = ranker.places[i]
        entries[0].begin = entries[0].end = lane.taken = 0
        for i in range(1, lane.depth + 1):
            entry = entries[unsigned(i)]
            entry.key, entry.begin, entry.end = keys[unsigned(entry.place)], 0, merge.head
        lane.stride, states = int(states), min(states * (lane.depth + 1), 2 * MAX_STATES)
    return states


@step
def _windows(law: Array, merge: Merge) -> None:
    """A floor gives a lane's first places a deadline, and a cap holds back its later ones."""
    for row in range(1, len(law)):
        if law[row, ROLE] == MERGED and law[row, BEGIN] == 0:
            depth, entries = merge.lanes[law[row, LANE]].depth, merge.entries[law[row, LANE]]
            for i in range(1, 1 + min(law[row, LEAST], depth)):
                entries[i].end = min(entries[i].end, law[row, END])
            for i in range(1 + law[row, MOST], 1 + depth):
                entries[i].begin = max(entries[i].begin, law[row, END])


@step
def _by_deadlines(merge: Merge, ranking: Array) -> bool:
    """Smith's rule: from the last slot back, each takes the worst place that may come so late."""
    total = 0
    for lane in merge.lanes:
        lane.taken, total = lane.depth, total + lane.depth
    for j in range(total - 1, -1, -1):
        if j == merge.head - 1:
            _write_tail(merge, ranking)
        worst, last = np.inf, -1
        for own in range(len(merge.lanes)):
            lane = merge.lanes[own]
            entry = merge.entries[own, unsigned(lane.taken)]
            chosen = ((lane.taken > lane.due) | (j < entry.end)) & (entry.key < worst)
            worst, last = entry.key if chosen else worst, own if chosen else last
        if last < 0:
            return False
        lane = merge.lanes[unsigned(last)]
        ranking[min(j, merge.head - 1)] = merge.entries[unsigned(last), unsigned(lane.taken)].place
        lane.taken -= 1
    return True


@step
def _by_states(merge: Merge, keys: Array, values: Array, ranking: Array) -> bool:
    """Count from the keys in `ranking`, so that an outlier that stays put blurs no others.

    If one moves, count from the new ranking, and solve again.
    """
    for _ in range(MAX_SCALES):
        for j in range(len(ranking)):
            merge.slots[j].reference = keys[unsigned(ranking[j])]
        state = _best_head(merge, values)
        if state < 0:
            return False
        _trace(merge, values, state, ranking)
        moved, least = 0.0, np.inf
        for j in range(len(ranking)):
            key, reference = keys[unsigned(ranking[j])], merge.slots[j].reference
            moved, least = max(moved, abs(key - reference)), min(least, abs(key) or np.inf)
        if moved <= OUTLYING * least:
            break
    return True


@step
def _best_head(merge: Merge, values: Array) -> int:
    """Write the most that each state can earn, taking them in order as on an odometer.

    Returns the best state that fills the head, or -1.
    """
    values[0], state, filled, best, final = 0.0, 0, 0, -np.inf, -1
    while True:
        for own in range(len(merge.lanes)):
            lane = merge.lanes[own]
            if (filled < merge.head) & (lane.taken < lane.depth):
                lane.taken, state, filled = lane.taken + 1, state + lane.stride, filled + 1
                break
            lane.taken, state, filled = 0, state - lane.taken * lane.stride, filled - lane.taken
        else:
            return final
        value = -np.inf
        for own in range(len(merge.lanes)):
            earned = _through(merge, values, state, own, filled - 1)
            value = earned if earned > value else value
        values[unsigned(state)] = value
        if filled == merge.head and value > -np.inf:
            value += _tail(merge)
            if value > best:
                best, final = value, state


@step
def _through(merge: Merge, values: Array, state: int, own: int, j: int) -> float:
    """The most that a state can earn with the lane `own` in its last slot, j."""
    lane, slot = merge.lanes[unsigned(own)], merge.slots[unsigned(j)]
    entry = merge.entries[unsigned(own), unsigned(lane.taken)]
    if (entry.begin <= j) & (j < entry.end) & ((slot.pinned == ANY) | (slot.pinned == own)):
        before = values[unsigned(state - lane.stride)]
        return before + (entry.key - slot.reference) * merge.v[unsigned(j)]
    return -np.inf


@step
def _tail(merge: Merge) -> float:
    """What the slots after the head earn, or -inf if a lane has not given the head its due.

    They take those of the greedy pass's places that the head has left.
    """
    for own in range(len(merge.lanes)):
        if merge.lanes[own].taken < merge.lanes[own].due:
            return -np.inf
    value, i, j = 0.0, 0, merge.head
    while j < len(merge.slots):
        offered = merge.slots[unsigned(i)]
        left = offered.depth > merge.lanes[unsigned(offered.lane)].taken
        earned = (offered.key - merge.slots[unsigned(j)].reference) * merge.v[unsigned(j)]
        value, i, j = value + earned * left, i + 1, j + left
    return value


@step
def _write_tail(merge: Merge, ranking: Array) -> None:
    j = merge.head
    for offered in merge.slots:
        if j < len(ranking) and offered.depth > merge.lanes[offered.lane].taken:
            ranking[j], j = offered.place, j + 1


@step
def _trace(merge: Merge, values: Array, state: int, ranking: Array) -> None:
    """Write the ranking whose head ends in `state`. Leaves every lane's `taken` at 0."""
    for lane in merge.lanes:
        lane.taken = state // lane.stride % (lane.depth + 1)
    _write_tail(merge, ranking)
    for j in range(merge.head - 1, -1, -1):
        best, last = -np.inf, 0
        for own in range(len(merge.lanes)):
            earned = _through(merge, values, state, own, j)
            best, last = max(best, earned), own if earned > best else last
        lane = merge.lanes[last]
        ranking[j] = merge.entries[last, lane.taken].place
        state, lane.taken = state - lane.stride, lane.taken - 1
