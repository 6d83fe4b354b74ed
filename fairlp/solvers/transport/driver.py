"""The kernel itself: one list after another, each checked before it counts as solved."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step, unsigned
from fairlp.model import FAILED, SCORE, SOLVED, VERIFIED
from fairlp.ranking import (
    PricingWorkspace,
    RunSorter,
    Shortlist,
    ShortlistPrices,
    longest_list,
    merge_runs,
    new_pricing_workspace,
    new_run_sorter,
    new_shortlist,
    run_size,
    score_sum,
    select_shortlist,
    top_k,
    trim_shortlist,
)
from fairlp.solvers.found import Found, Task, falls, has_room, progress
from fairlp.solvers.transport.blend import Tracks, blend
from fairlp.solvers.transport.flow import GROUP, Flow, balance, expose, fill


class Workspace(NamedTuple):
    """Room for any one of the lists."""

    sorter: RunSorter
    room: PricingWorkspace
    flow: Flow
    tracks: Tracks
    prices: ShortlistPrices
    owner: Array  # each place's run
    exposure: Array  # each place's
    greedy: Array  # rankings
    ranking: Array


@kernel
def solve(given: Any, arrays: Any, done: int) -> tuple[int, int, bool]:
    """As `simplex.solve`, but a list that is infeasible or unusual is FAILED, with no rankings."""
    task = Task(*given)
    longest, k, cells = longest_list(task.starts), len(task.v), task.groups + 1
    most = min(longest, cells)
    places = min(longest, most * k)
    shown = min(places, 2 * (k + most))
    whole, levels = np.empty((most + 2, k), np.int64), np.empty((3 * most + 1, k))
    reals, slots = np.zeros((6, max(places, cells))), np.empty((shown + 1, places), np.int32)
    flow = Flow(
        new_shortlist(places, False), np.empty(most, GROUP), levels[-1], whole[2:], levels[:most],
        levels[most : 2 * most], levels[2 * most :],
    )  # fmt: skip
    space = Workspace(
        new_run_sorter(longest, most, False), new_pricing_workspace(places), flow,
        Tracks(slots, reals[0], reals[1], reals[2, :shown]),
        ShortlistPrices(1.0, reals[3], reals[4]),
        slots[shown], reals[5], whole[0], whole[1],
    )  # fmt: skip
    return _solve_on(task, space, Found(*arrays), done)


@step
def _solve_on(task: Task, space: Workspace, found: Found, done: int) -> tuple[int, int, bool]:
    while has_room(found, done, len(space.tracks.weights)):
        begin, end = task.starts[done], task.starts[done + 1]
        k, room, no_rules = min(len(task.v), end - begin), space.flow, task.codes[:0]
        count = select_shortlist(
            space.sorter,
            task.scores[begin:end],
            task.codes[begin:end],
            no_rules,
            k,
            False,
            room.runs,
            found.blocks[begin:end],
        )
        flow = Flow(
            trim_shortlist(room.runs, count), room.groups[:count], room.depth[:k], room.whole,
            room.part, room.gives, room.takes,
        )  # fmt: skip
        rankings = 0
        if _state(task, space, flow) and balance(flow):
            rankings = _write(space, flow, found, done)
        solved = rankings > 0 and _prove(space, flow, found, done, rankings)
        found.results[done].outcome = SOLVED if solved else FAILED
        found.first[done + 1] = found.first[done] + rankings * solved
        done += 1
    return progress(found, done)


@step
def _state(task: Task, space: Workspace, flow: Flow) -> bool:
    """Find the greedy ranking and the targets, and start the flow, if the list suits."""
    runs, groups, k, v = flow.runs, flow.groups, len(flow.depth), space.tracks.v
    suits, exposure = runs.item_class[-1] < task.groups and falls(task.v), 0.0
    for j in range(len(runs.scores)):
        v[j] = task.v[j] if j < k else 0.0
    for j in range(k):
        flow.depth[j], exposure = v[j] - (v[j + 1] if j + 1 < k else 0.0), exposure + v[j]
    merits, greatest = 0.0, 0
    for g in range(len(groups)):
        merit = score_sum(space.sorter, g) if task.merit == SCORE else run_size(space.sorter, g)
        groups[g].merit, groups[g].lift, merits = merit, 0.0, merits + merit
        greatest, suits = g if merit > groups[greatest].merit else greatest, suits & (merit > 0)
        for place in range(unsigned(runs.edges[g]), unsigned(runs.edges[g + 1])):
            space.owner[place] = g
    if not (suits and exposure > 0):
        return False
    _rank(space, flow, space.greedy[:k])
    for g in range(len(groups)):
        share = groups[g].merit / merits
        groups[g].target = share * exposure
        groups[g].lift = _guess(runs, g, share * k, space.greedy[k - 1])
    _rank(space, flow, space.ranking[:k])
    fill(flow, space.ranking, space.owner)
    groups[greatest].need -= 2e-15 * exposure  # so that rounding starves no small group
    return True


@step
def _guess(runs: Shortlist, g: int, slots: float, last: int) -> float:
    """A lift that brings the middle of the `slots` due to group g level with the place `last`."""
    rank = min(max(0.6 * slots - 0.3, 0.0), runs.edges[g + 1] - runs.edges[g] - 1.0)
    place, part = runs.edges[g] + int(rank), rank - int(rank)
    below = runs.scores[place + (part > 0)]
    return runs.scores[last] - runs.scores[place] + part * (runs.scores[place] - below)


@step
def _rank(space: Workspace, flow: Flow, ranking: Array) -> None:
    """The best ranking under the lifts, each a shade greater so that no rounding settles a tie."""
    for g in range(len(flow.groups)):
        shade = 1e-14 * (g + 1) * abs(flow.groups[g].lift)
        space.prices.offset[unsigned(flow.runs.item_class[g])] = -flow.groups[g].lift - shade
    merge_runs(flow.runs, space.prices, space.room, ranking)


@step
def _write(space: Workspace, flow: Flow, found: Found, at: int) -> int:
    """Write the flow's rankings and count them; or return 0, if ties have spread it too thin."""
    tracks, sorter, k, count = space.tracks, space.sorter, len(flow.depth), 0
    expose(flow, space.exposure)
    keys, shown = sorter.reals[0], sorter.entry
    for place in range(len(flow.runs.scores)):
        keys[unsigned(count)], shown[unsigned(count)] = space.exposure[place], place
        count += space.exposure[place] > 0
    if not k <= count <= len(tracks.weights):
        return 0
    order = sorter.integers[0, :count]
    top_k(keys[:count], order, sorter.reals[1], sorter.integers[1])
    rankings, first = blend(tracks, keys, order), found.first[at]
    for row in range(rankings):
        found.weights[first + row], ranking = tracks.weights[row], found.rankings[first + row]
        for i in range(count):
            if tracks.slot[row, i] < k:
                ranking[unsigned(tracks.slot[row, i])] = shown[unsigned(order[i])]
        for j in range(k, len(ranking)):
            ranking[j] = -1
    return rankings


@step
def _prove(space: Workspace, flow: Flow, found: Found, at: int, rankings: int) -> bool:
    """Check the ratio, and the loss against the lifts' bound. Turn places into items."""
    runs, groups, v, result = flow.runs, flow.groups, space.tracks.v, found.results[at]
    k, totals = len(flow.depth), space.exposure
    for g in range(len(groups)):
        totals[g] = 0.0
    loss = utility = 0.0
    for row in range(found.first[at], found.first[at] + rankings):
        for j in range(k):
            place, exposure = unsigned(found.rankings[row, j]), found.weights[row] * v[j]
            totals[unsigned(space.owner[place])] += exposure
            utility += exposure * runs.scores[place]
            loss += exposure * (runs.scores[unsigned(space.greedy[j])] - runs.scores[place])
            found.rankings[row, j] = runs.items[place]
    least, greatest, lifted, whole, size = np.inf, 0.0, 0.0, 0.0, 0.0
    for g in range(len(groups)):
        measure = totals[g] / groups[g].merit
        least, greatest = min(least, measure), max(greatest, measure)
        lifted, whole = lifted + groups[g].lift * groups[g].target, whole + groups[g].target
        size += abs(groups[g].lift) * groups[g].target
    for g in range(len(groups)):
        found.multipliers[at, runs.item_class[g]] = (lifted / whole - groups[g].lift) * groups[
            g
        ].merit
    _rank(space, flow, space.ranking[:k])
    gap, greedy = loss - lifted, 0.0
    for j in range(k):
        place, best = unsigned(space.ranking[j]), runs.scores[unsigned(space.greedy[j])]
        gap += v[j] * (runs.scores[place] - best + groups[unsigned(space.owner[place])].lift)
        greedy += v[j] * best
    result.utility, result.loss, result.greedy = utility, max(loss, 0.0), greedy
    result.gap = max(gap, 0.0) + 2e-14 * len(groups) * (size + result.loss)
    typical = abs(runs.scores[space.greedy[k // 2]]) * whole
    return least >= (1 - VERIFIED) * greatest and result.gap <= 1e-10 * (loss + typical)
