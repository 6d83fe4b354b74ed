"""The best policy of one list when each group's total exposure is known: a transportation problem.

Parity or treatment at ratio 1 fixes those totals, in proportion to merit. So does any ratio between
two groups: either the greedy ranking meets it, or the optimum meets it exactly.

Cut the falling position weights v into horizontal *levels*. Level j is the first j + 1 slots, and
hands ``depth_j = v_j − v_{j+1}`` of exposure to each of j + 1 items. Whatever a group gets of a
level goes to its best items. What remains is to share the levels (the supplies) among the groups
(the demands) for the most utility, which is a minimum-cost flow. Its dual variables are *lifts*,
one for each group, under which the policy sorts by ``score + lift``.

The steps for one list are:

1. Find each group's target exposure, and guess its lift (here).
2. Start from the best ranking under those lifts. Move exposure from groups with too much to groups
   with too little, by successive shortest paths (`flow`).
3. Turn the items' exposures into a mixture of a few rankings (`blend`).
4. Check the mixture's ratio, and its utility against the bound that the lifts give (here).

A list that fails anywhere is left to the simplex, which takes two to five times as long.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, kernel, segment, segment_range, step, unsigned
from fairlp.model import FAILED, VERIFIED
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
from fairlp.solvers.kernel_output import KernelOutput, Returned, close_list, new_output, returned
from fairlp.solvers.transport.blend import Tracks, blend
from fairlp.solvers.transport.flow import GROUP, Flow, balance, item_exposure, start_flow

MAX_SLOTS = 32  # the time grows as their cube, and beyond this the simplex is quicker


class TransportTask(NamedTuple):
    """The arguments of `solve`."""

    scores: Array
    starts: Array
    codes: Array  # each candidate's group, or `groups` for none
    v: Array  # position weights
    groups: int
    ratio: float  # it must be 1, unless there are only two groups
    by_score: bool  # whether a group's merit is the sum of its scores, and not their number


class TransportWorkspace(NamedTuple):
    """Arrays for any one of the lists. Its groups are the runs of its shortlist."""

    sorter: RunSorter
    pricing: PricingWorkspace
    prices: ShortlistPrices
    flow: Flow
    tracks: Tracks
    group_of: Array  # for each shortlist index, like the next
    exposure: Array
    greedy: Array  # the greedy ranking, in shortlist indices
    ranking: Array  # the best one under the lifts


@step
def suits(groups: int, ratio: float, k: int) -> bool:
    """Whether a ratio of exposure between this many `groups` is a case for this method."""
    return (ratio == 1 or (groups <= 2 and ratio > 0)) and k <= MAX_SLOTS


@kernel
def solve(
    scores: Array, starts: Array, codes: Array, v: Array, groups: int, ratio: float, by_score: bool
) -> Returned:
    """Solve each list; see `TransportTask`. One that is FAILED has no rankings."""
    longest, k = longest_list(starts), len(v)
    runs = min(longest, groups + 1)
    size = min(longest, runs * k)  # of the longest shortlist
    shown = min(size, 2 * (k + runs))  # Unless scores tie, fewer items than this get exposure.
    # Arrays of one type are allocated together, since a single short list feels each allocation.
    integers, levels = np.empty((runs + 2, k), np.int64), np.empty((4, runs, k))
    reals, slots = np.zeros((6, max(size, groups) + 1)), np.empty((shown + 1, size), np.int32)
    flow = Flow(
        new_shortlist(size, False), np.empty(runs, GROUP), levels[0, 0], integers[2:], levels[1],
        levels[2], levels[3],
    )  # fmt: skip
    workspace = TransportWorkspace(
        new_run_sorter(longest, runs, False), new_pricing_workspace(size),
        ShortlistPrices(1.0, reals[1], reals[0], reals[0]), flow,
        Tracks(slots, reals[2], reals[3], reals[4, :shown]), slots[shown], reals[5], integers[0],
        integers[1],
    )  # fmt: skip
    output = new_output(starts, k, shown, groups)
    _solve_each(TransportTask(scores, starts, codes, v, groups, ratio, by_score), workspace, output)
    return returned(output)


@apart
def _solve_each(task: TransportTask, workspace: TransportWorkspace, output: KernelOutput) -> int:
    full, sorter = workspace.flow, workspace.sorter
    for at, result in enumerate(output.results):
        own = segment(task.starts, at)
        scores, no_rules = task.scores[own], task.codes[:0]
        k = min(len(task.v), len(scores))
        runs = select_shortlist(
            sorter,
            scores,
            task.codes[own],
            no_rules,
            k,
            False,
            full.shortlist,
            output.blocks[own],
        )
        flow = Flow(
            trim_shortlist(full.shortlist, runs), full.groups[:runs], full.depth[:k], full.whole,
            full.part, full.gives, full.takes,
        )  # fmt: skip
        if (
            _start(task, workspace, flow)
            and balance(flow)
            and _write_mixture(workspace, flow, output, at)
            and _meets_ratio(task.ratio, workspace, flow, output, at)
            and _is_optimal(workspace, flow, output, at)
        ):
            costless = result.loss <= 1e-12 * abs(result.greedy)
            close_list(output, at, k, sorter, flow.shortlist, task.ratio < 1 and costless)
        else:
            result.outcome, output.first[at + 1] = FAILED, output.first[at]
    return 0


@step
def _start(task: TransportTask, workspace: TransportWorkspace, flow: Flow) -> bool:
    """Find the targets and start the flow, if v falls and every item's group has merit."""
    shortlist, groups, k, v = flow.shortlist, flow.groups, len(flow.depth), workspace.tracks.v
    usual, merits, greatest = shortlist.item_class[-1] < task.groups, 0.0, groups[0]
    for g, group in enumerate(groups):
        sorter = workspace.sorter
        group.merit = score_sum(sorter, g) if task.by_score else run_size(sorter, g)
        group.lift = group.target = group.exposure = 0.0
        usual, merits = usual & (group.merit > 0), merits + group.merit
        greatest = group if group.merit > greatest.merit else greatest
        for index in segment_range(shortlist.edges, g):
            workspace.group_of[index] = g
    for j in range(len(shortlist.scores) + 1):
        v[j] = task.v[j] if j < k else 0.0
    _rank(workspace, flow, workspace.greedy)
    total = 0.0
    for j in range(k):
        flow.depth[j] = v[j] - v[j + 1]
        usual, total = usual & (flow.depth[j] >= 0), total + v[j]
        groups[workspace.group_of[workspace.greedy[j]]].target += v[j]
    if not (usual and total > 0):
        return False
    for g, group in enumerate(groups):
        # The target is the greedy exposure, clipped to what the ratio allows against the rest.
        greedy, merit, rest = group.target, group.merit, merits - group.merit
        least, most = merit / (merit + rest / task.ratio), merit / (merit + rest * task.ratio)
        group.target = min(max(greedy, least * total), most * total)
        if abs(group.target - greedy) > 1e-9 * greedy:
            group.lift = _guess_lift(
                shortlist, g, group.target / total * k, workspace.greedy[k - 1]
            )
    _rank(workspace, flow, workspace.ranking)
    start_flow(flow, workspace.ranking, workspace.group_of)
    if len(groups) > 2 or greatest.merit > 0.9 * merits:
        greatest.need -= 2e-15 * total  # With this to spare, rounding starves no small group.
    return True


@step
def _guess_lift(shortlist: Shortlist, g: int, slots: float, last: int) -> float:
    """A lift that brings the middle of the `slots` of group g level with the index `last`.

    Any lifts are a valid start, and these shorten the flow's work.
    """
    scores, first = shortlist.scores, shortlist.edges[g]
    rank = min(max(0.6 * slots - 0.3, 0.0), shortlist.edges[g + 1] - first - 1.0)
    index, part = first + int(rank), rank - int(rank)
    return scores[last] - scores[index] + part * (scores[index] - scores[index + (part > 0)])


@step
def _rank(workspace: TransportWorkspace, flow: Flow, ranking: Array) -> None:
    """The best ranking under the lifts, each a shade greater so that no rounding settles a tie."""
    for g, group in enumerate(flow.groups):
        shade = 1e-14 * (g + 1) * abs(group.lift)
        workspace.prices.offset[unsigned(flow.shortlist.item_class[g])] = -group.lift - shade
    merge_runs(flow.shortlist, workspace.prices, workspace.pricing, ranking[: len(flow.depth)])


@step
def _write_mixture(
    workspace: TransportWorkspace, flow: Flow, output: KernelOutput, at: int
) -> bool:
    """Write the flow's rankings. False if ties have spread it over too many items."""
    tracks, sorter, k, count = workspace.tracks, workspace.sorter, len(flow.depth), 0
    item_exposure(flow, workspace.exposure)
    exposure, shown = sorter.reals[0], sorter.entry
    for index in range(len(flow.shortlist.scores)):
        exposure[unsigned(count)], shown[unsigned(count)] = workspace.exposure[index], index
        count += workspace.exposure[index] > 0
    if not k <= count <= len(tracks.weights):
        return False
    order = sorter.integers[0, :count]
    top_k(exposure[:count], order, sorter.reals[1], sorter.integers[1])
    rankings, first = blend(tracks, exposure, order), output.first[at]
    output.first[at + 1] = first + rankings
    for r in range(rankings):
        output.weights[first + r] = tracks.weights[r]
        for i in range(count):
            if tracks.slot[r, i] < k:
                output.rankings[first + r, unsigned(tracks.slot[r, i])] = shown[unsigned(order[i])]
    return True


@step
def _meets_ratio(
    ratio: float, workspace: TransportWorkspace, flow: Flow, output: KernelOutput, at: int
) -> bool:
    """Measure the rankings that were written, and check the ratio from them alone."""
    scores, loss, utility = flow.shortlist.scores, 0.0, 0.0
    for r in segment_range(output.first, at):
        for j in range(len(flow.depth)):
            index = unsigned(output.rankings[r, j])
            exposure = output.weights[r] * workspace.tracks.v[j]
            flow.groups[unsigned(workspace.group_of[index])].exposure += exposure
            utility += exposure * scores[index]
            loss += exposure * (scores[unsigned(workspace.greedy[j])] - scores[index])
    output.results[at].utility, output.results[at].loss = utility, max(loss, 0.0)
    least, greatest = np.inf, 0.0
    for group in flow.groups:
        measure = group.exposure / group.merit
        least, greatest = min(least, measure), max(greatest, measure)
    return least >= (1 - VERIFIED) * ratio * greatest


@step
def _is_optimal(workspace: TransportWorkspace, flow: Flow, output: KernelOutput, at: int) -> bool:
    """Write the multipliers and the gap, and check that the gap is rounding.

    By weak duality, no policy that meets the targets has more utility than the best ranking has
    under the lifts, less ``Σ lift·target``.
    """
    groups, scores, result = flow.groups, flow.shortlist.scores, output.results[at]
    lifted = total = size = 0.0
    for group in groups:
        lifted += group.lift * group.target
        total, size = total + group.target, size + abs(group.lift) * group.target
    for g, group in enumerate(groups):  # A constant on every lift is free, so these sum to 0.
        price = lifted / total - group.lift
        output.multipliers[at, flow.shortlist.item_class[g]] = price * group.merit
    _rank(workspace, flow, workspace.ranking)
    gap = result.loss - lifted
    for j in range(len(flow.depth)):
        index, v = unsigned(workspace.ranking[j]), workspace.tracks.v[j]
        best = scores[unsigned(workspace.greedy[j])]
        gap += v * (scores[index] - best + groups[unsigned(workspace.group_of[index])].lift)
        result.greedy += v * best
    result.gap = max(gap, 0.0) + 2e-14 * len(groups) * (size + result.loss)
    typical = abs(scores[workspace.greedy[len(flow.depth) // 2]]) * total
    return result.gap <= 1e-10 * (result.loss + typical)
