"""Moving exposure between groups along the cheapest paths, as their prices rise."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, record, signed, step, unsigned
from fairlp.ranking import Shortlist

TIE = 1e-13  # costs this near, as a part of their terms, are settled by order and not by rounding

# A group still `need`s some exposure to reach its `target`, and its scores are raised by `lift`.
# A search reaches it at this `distance` from the group `before` it, which takes from it at `level`.
GROUP = record("settled", "before level", "merit target need lift distance")


class Flow(NamedTuple):
    """What each group holds of each level: its `whole` best items, and a `part` of the next.

    No item that is held scores less, after its group's lift, than one that is not.
    """

    runs: Shortlist
    groups: Array  # one a run
    depth: Array  # one a level
    whole: Array  # (groups, levels), like the rest
    part: Array
    gives: Array  # the score of the last item held, or inf
    takes: Array  # the score of the first item not wholly held, or -inf


@step
def fill(flow: Flow, ranking: Array, owner: Array) -> None:
    """Start from the best `ranking` under the groups' lifts; `owner` has each place's group."""
    for g in range(len(flow.groups)):
        held, total = 0, 0.0
        for j in range(len(flow.depth)):
            held += owner[unsigned(ranking[j])] == g
            total += held * flow.depth[j]
            _hold(flow, g, j, held, 0.0)
        flow.groups[g].need = flow.groups[g].target - total


@step
def _hold(flow: Flow, g: int, j: int, whole: int, part: float) -> None:
    head, end, scores = flow.runs.edges[g], flow.runs.edges[g + 1], flow.runs.scores
    last, deep = head + whole - (part == 0), flow.depth[j] > 0
    flow.whole[g, j], flow.part[g, j] = whole, part
    given, taken = scores[unsigned(max(last, head))], scores[unsigned(min(head + whole, end - 1))]
    flow.gives[g, j] = given if deep & (last >= head) else np.inf
    flow.takes[g, j] = taken if deep & (head + whole < end) else -np.inf


@step
def balance(flow: Flow) -> bool:
    """Bring each group up to its target. False if one cannot get there."""
    groups, turns = flow.groups, len(flow.groups) * len(flow.depth) * len(flow.depth) * 16
    for needy in range(len(groups)):
        while groups[needy].need > 1e-14 * groups[needy].target:
            rich, turns = _search(flow, needy), turns - 1
            if rich < 0 or turns < 0:
                return False
            _move(flow, needy, rich)
    return True


@step
def _search(flow: Flow, needy: int) -> int:
    """The nearest group with too much, or -1, by Dijkstra's method. Lifts make its path free."""
    groups, near, length = flow.groups, unsigned(needy), 0.0
    for group in groups:
        group.distance, group.settled = np.inf, False
    groups[near].distance = 0.0
    while not groups[near].need < 0:
        groups[near].settled, base = True, length - groups[near].lift
        nearest, length = -1, np.inf
        for g in range(len(groups)):
            group = groups[g]
            if not group.settled:
                cost = _cheapest(flow, near, g)
                through, tie = base + cost + group.lift, TIE * (abs(base) + abs(cost))
                if through + tie < group.distance:
                    group.distance, group.before = through, near
                if group.distance + TIE * (abs(group.distance) + abs(group.lift)) < length:
                    nearest, length = g, group.distance
        if nearest < 0:
            return -1
        near = unsigned(nearest)
    for group in groups:
        group.lift += length - group.distance if group.settled else 0.0
    return signed(near)


@step
def _cheapest(flow: Flow, taker: int, giver: int) -> float:
    """The least score that is lost where one group's item takes exposure from another's."""
    least = np.inf
    for j in range(len(flow.depth)):
        cost = flow.gives[giver, j] - flow.takes[taker, j]
        least = cost if cost < least else least
    return least


@step
def _move(flow: Flow, needy: int, rich: int) -> None:
    """Move all that the path found can carry."""
    groups, giver = flow.groups, rich
    amount = min(groups[needy].need, -groups[rich].need)
    while giver != needy:
        taker, level = groups[giver].before, 0
        least = _cheapest(flow, taker, giver)
        for j in range(len(flow.depth)):
            cost = flow.gives[giver, j] - flow.takes[taker, j]
            level = j if cost <= least + TIE * abs(least) else level
        depth, groups[giver].level = flow.depth[level], level
        amount = min(amount, depth - flow.part[taker, level], flow.part[giver, level] or depth)
        giver = taker
    groups[needy].need -= amount
    groups[rich].need += amount
    giver = rich
    while giver != needy:
        taker, level = groups[giver].before, groups[giver].level
        _add(flow, taker, level, amount)
        _add(flow, giver, level, -amount)
        giver = taker


@step
def _add(flow: Flow, g: int, j: int, amount: float) -> None:
    whole, part, depth = flow.whole[g, j], flow.part[g, j], flow.depth[j]
    borrows = (amount < 0) & (part == 0)
    part += amount + depth * borrows
    full = part >= depth * (1 - 1e-14)
    _hold(flow, g, j, whole - borrows + full, 0.0 if full | (part <= -1e-14 * amount) else part)


@step
def expose(flow: Flow, exposure: Array) -> None:
    """Write each place's `exposure`."""
    for g in range(len(flow.groups)):
        own = exposure[flow.runs.edges[g] : flow.runs.edges[g + 1]]
        for i in range(len(own)):
            own[i] = 0.0
        for j in range(len(flow.depth)):  # each level at its last item, then summed upwards
            own[unsigned(max(flow.whole[g, j] - 1, 0))] += flow.depth[j] * (flow.whole[g, j] > 0)
        for i in range(len(own) - 1, 0, -1):
            own[i - 1] += own[i]
        for j in range(len(flow.depth)):
            own[unsigned(min(flow.whole[g, j], len(own) - 1))] += flow.part[g, j]
