"""Successive shortest paths: moving exposure between groups at the least cost in utility.

An edge from group a to group b takes some of one level from b's last item there, and gives it to
a's next. Its cost is the difference of their scores, at the level where that is least. The lifts
are the potentials that keep every reduced cost from being negative, so Dijkstra's method applies.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, record, segment, signed, step, unsigned
from fairlp.ranking import Shortlist

TIE = 1e-13  # costs this near, as a part of their terms, are settled by order and not by rounding
ROUNDING = 1e-14  # an amount of exposure that is this small a part of another is rounding

# One group, with its `merit` and the `lift` on its scores.
#   target, need       The exposure that it must get, and what it lacks; negative for an excess.
#   exposure           What the final mixture gives it.
#   distance, settled  Dijkstra's label, and whether that is final.
#   taker, level       The group that takes from it on the shortest path, and at which level.
GROUP = record("settled", "taker level", "merit lift target need exposure distance")


class Flow(NamedTuple):
    """What each group holds of each level: its `whole` best items, and a `part` of the next.

    The invariant is that no item that is held scores less, after its lift, than one that is not.
    """

    shortlist: Shortlist
    groups: Array  # of `GROUP`, one for each run
    depth: Array  # of each level
    whole: Array  # (groups, levels), like the rest
    part: Array  # from 0 up to the level's depth
    gives: Array  # the score of the last item that is held, or inf
    takes: Array  # the score of the first item that is not wholly held, or -inf


@step
def start_flow(flow: Flow, ranking: Array, group_of: Array) -> None:
    """Start from the best `ranking` under the lifts, which meets the invariant."""
    for g, group in enumerate(flow.groups):
        held, exposure = 0, 0.0
        for j, depth in enumerate(flow.depth):
            held += group_of[unsigned(ranking[j])] == g
            exposure += held * depth
            _hold(flow, g, j, held, 0.0)
        group.need = group.target - exposure


@step
def _hold(flow: Flow, g: int, j: int, whole: int, part: float) -> None:
    """Set what group g holds of level j. It has no branches, since none could be predicted."""
    scores, first, end = flow.shortlist.scores, flow.shortlist.edges[g], flow.shortlist.edges[g + 1]
    flow.whole[g, j], flow.part[g, j] = whole, part
    following, usable = first + whole, flow.depth[j] > 0
    last = following - (part == 0)
    given, taken = scores[unsigned(max(last, first))], scores[unsigned(min(following, end - 1))]
    flow.gives[g, j] = given if usable & (last >= first) else np.inf
    flow.takes[g, j] = taken if usable & (following < end) else -np.inf


@step
def balance(flow: Flow) -> bool:
    """Bring each group up to its target. False if one cannot get there."""
    levels = len(flow.depth)
    turns = 16 * len(flow.groups) * levels * levels  # Only a cycle of rounding could use these up.
    for needy, group in enumerate(flow.groups):
        while group.need > ROUNDING * group.target:
            rich, turns = _shortest_path(flow, needy), turns - 1
            if rich < 0 or turns < 0:
                return False
            _augment(flow, needy, rich)
    return True


@step
def _shortest_path(flow: Flow, needy: int) -> int:
    """The nearest group with too much exposure, or -1. The lifts rise to make its path free."""
    groups, current, length = flow.groups, unsigned(needy), 0.0
    for group in groups:
        group.distance, group.settled = np.inf, False
    groups[current].distance = 0.0
    while not groups[current].need < 0:
        groups[current].settled, base = True, length - groups[current].lift
        nearest, length = -1, np.inf
        for g, group in enumerate(groups):
            if not group.settled:
                cost = _edge_cost(flow, current, g)
                distance = base + cost + group.lift
                if distance + TIE * (abs(base) + abs(cost)) < group.distance:
                    group.distance, group.taker = distance, current
                if group.distance + TIE * (abs(group.distance) + abs(group.lift)) < length:
                    nearest, length = g, group.distance
        if nearest < 0:
            return -1
        current = unsigned(nearest)
    for group in groups:
        group.lift += length - group.distance if group.settled else 0.0
    return signed(current)


@step
def _edge_cost(flow: Flow, taker: int, giver: int) -> float:
    """The least score that is lost where one group's item takes exposure from another's."""
    least = np.inf
    for j in range(len(flow.depth)):
        cost = flow.gives[giver, j] - flow.takes[taker, j]
        least = cost if cost < least else least
    return least


@step
def _augment(flow: Flow, needy: int, rich: int) -> None:
    """Move as much exposure as the shortest path can carry."""
    groups, giver = flow.groups, rich
    amount = min(groups[needy].need, -groups[rich].need)
    while giver != needy:
        taker, level = groups[giver].taker, 0
        least = _edge_cost(flow, taker, giver)
        for j in range(len(flow.depth)):
            cost = flow.gives[giver, j] - flow.takes[taker, j]
            level = j if cost <= least + TIE * abs(least) else level
        depth, groups[giver].level = flow.depth[level], level
        # The edge's cost changes when the taker's item is full, or the giver's is empty.
        amount = min(amount, depth - flow.part[taker, level], flow.part[giver, level] or depth)
        giver = taker
    groups[needy].need -= amount
    groups[rich].need += amount
    giver = rich
    while giver != needy:
        taker, level = groups[giver].taker, groups[giver].level
        _add(flow, taker, level, amount)
        _add(flow, giver, level, -amount)
        giver = taker


@step
def _add(flow: Flow, g: int, j: int, amount: float) -> None:
    """Add to what group g holds of level j, with a borrow or a carry between `part` and `whole`."""
    part, depth = flow.part[g, j], flow.depth[j]
    borrow = (amount < 0) & (part == 0)
    part += amount + depth * borrow
    carry, empty = part >= depth * (1 - ROUNDING), part <= -ROUNDING * amount
    _hold(flow, g, j, flow.whole[g, j] - borrow + carry, 0.0 if carry | empty else part)


@step
def item_exposure(flow: Flow, exposure: Array) -> None:
    """Write the `exposure` of each shortlist index: the sum of what it holds of each level."""
    for g in range(len(flow.groups)):
        own, whole = exposure[segment(flow.shortlist.edges, g)], flow.whole[g]
        own.fill(0.0)
        # Each level is entered at its last whole item, and a suffix sum gives it to those before.
        for j, depth in enumerate(flow.depth):
            own[unsigned(max(whole[j] - 1, 0))] += depth * (whole[j] > 0)
        for i in range(len(own) - 1, 0, -1):
            own[i - 1] += own[i]
        for j in range(len(flow.depth)):
            own[unsigned(min(whole[j], len(own) - 1))] += flow.part[g, j]
