"""Keep only the items that can matter: the best, and perhaps the worst, of each cell."""

import numpy as np

from fairlp._kernels.jit import kernel, step

Array = np.ndarray

# In a longer list few items reach the shortlist, so a rough sort costs more than it saves.
ROUGH_LIMIT = 2048


@kernel
def shortlist(
    scores: Array,
    starts: Array,
    cells: Array,
    count: int,
    k: int,
    worst: bool,
    summed: bool,
    visit: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Shortlist the k + 1 best items of each of `count` cells in each list; the `worst` too.

    The one beyond k shows whether a tie crosses the cut. Insertion is quickest for small k; for
    large k, `visit` gives each list's items by falling score, so that nothing has to move.

    Returns `edges`, `items`, `values`, `totals` and `blocks`. Cell c of list i is
    ``items[edges[i, c]:edges[i, c + 1]]``, by falling score, with those scores in `values`.
    ``totals[i, c]`` is the whole cell's size and, if `summed`, its sum of scores. `blocks`
    numbers the ties that reach the shortlist, as `Mixture` does.
    """
    lists, keep = len(starts) - 1, (k + 1) * (1 + worst)
    room = min(len(scores), lists * count * keep)
    edges = np.empty((lists, count + 1), np.int64)
    items, values = np.empty(room, np.int32), np.empty(room)
    totals, blocks = np.empty((lists, count, 2)), np.empty(len(scores), np.int32)
    low, high, carry = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count)
    free, used = np.empty(count, np.int64), 0
    rough = np.empty((3, min(len(scores), ROUGH_LIMIT) + 1), np.int64)
    for at in range(lists):
        first, last = starts[at], starts[at + 1]
        u, cell, order, edge = scores[first:last], cells[first:last], visit[first:last], edges[at]
        _total(u, cell, summed, totals[at], low, carry)
        if not len(order) and len(u) <= ROUGH_LIMIT:
            order = rough[0, : len(u)]
            _sort_roughly(u, order, rough[1], rough[2])
        edge[0] = used
        for c in range(count):
            used += min(int(totals[at, c, 0]), keep)
            edge[c + 1] = used
            low[c], high[c] = edge[c], min(used, edge[c] + k + 1)
        for way in (1, -1):
            _insert(u, cell, order, way, low, high, free, items, values)
            if not worst:
                break
            for c in range(count):
                low[c], high[c] = edge[c + 1] - 1, high[c] - 1
        _number_ties(u, cell, edge, k, items, values, blocks[first:last], low)
    return edges, items, values, totals, blocks


@step
def _total(u: Array, cell: Array, summed: bool, totals: Array, size: Array, carry: Array) -> None:
    for c in range(len(size)):
        size[c], totals[c, 1], carry[c] = 0, 0.0, 0.0
    for c in cell:
        size[c] += 1
    if summed:
        # Knuth's two-sum carries each rounding error, so the order of the rows leaves no trace.
        for i in range(len(u)):
            c = cell[i]
            total = totals[c, 1] + u[i]
            part = total - totals[c, 1]
            carry[c] += (totals[c, 1] - (total - part)) + (u[i] - part)
            totals[c, 1] = total
    for c in range(len(size)):
        totals[c, 0] = size[c]
        totals[c, 1] += carry[c]


@step
def _sort_roughly(u: Array, order: Array, bins: Array, ends: Array) -> None:
    """Order items by falling score, to within one of n equal bins. Insertion then rarely moves."""
    top = bottom = u[0]
    for i in range(len(u)):
        top, bottom = u[i] if u[i] > top else top, u[i] if u[i] < bottom else bottom
        ends[i] = 0
    scale = (len(u) - 1) / max(top - bottom, 1e-290)
    for i in range(len(u)):
        bins[i] = int((top - u[i]) * scale)
    for i in range(len(u)):
        ends[np.uint64(bins[i])] += 1
    total = 0
    for at in range(len(u)):
        ends[at], total = total, total + ends[at]
    for i in range(len(u)):
        own = np.uint64(bins[i])
        order[np.uint64(ends[own])] = i
        ends[own] += 1


@step
def _insert(
    u: Array,
    cell: Array,
    order: Array,
    way: int,
    head: Array,
    stop: Array,
    free: Array,
    items: Array,
    values: Array,
) -> None:
    """Fill each cell's places from `head` up to `stop` with its best items; its worst if way=-1.

    The two ways visit the items in opposite orders, so they never pick the same one of a tie.
    """
    for c in range(len(head)):
        free[c] = head[c]
    for turn in range(len(u)):
        i = turn if way > 0 else len(u) - 1 - turn
        if len(order):
            i = order[i]
        score, c = u[i], cell[i]
        at, top = free[c], head[c]
        if at != stop[c]:
            free[c] = at + way
        elif at != top and way * score > way * values[at - way]:
            at -= way
        else:
            continue
        while at != top and way * score > way * values[at - way]:
            values[at], items[at] = values[at - way], items[at - way]
            at -= way
        values[at], items[at] = score, i


@step
def _number_ties(
    u: Array,
    cell: Array,
    edge: Array,
    k: int,
    items: Array,
    values: Array,
    blocks: Array,
    cut: Array,
) -> None:
    for i in range(len(blocks)):
        blocks[i] = 0
    number, crossing = 0, False
    for c in range(len(cut)):
        for at in range(edge[c] + 1, edge[c + 1]):
            if values[at] == values[at - 1]:
                if not blocks[items[at - 1]]:
                    number += 1
                blocks[items[at - 1]] = blocks[items[at]] = number
        # Items are dropped from just after the (k + 1)-th best, so only its neighbours tie them.
        cut[c] = edge[c] + k
        for at in range(cut[c], min(cut[c] + 2, edge[c + 1])):
            crossing |= blocks[items[at]] > 0
    if crossing:
        for i in range(len(u)):
            c = cell[i]
            for at in range(cut[c], min(cut[c] + 2, edge[c + 1])):
                if u[i] == values[at]:
                    blocks[i] = blocks[items[at]]
