"""Each list's scores that can matter, as one falling run a cell; and the way back to items.

List i has the runs ``first[i]:first[i + 1]``, by rising cell. Run r belongs to the cell
``owner[r]`` and is ``values[edges[r]:edges[r + 1]]``. An index into `values` is a *place*.
"""

import numpy as np

from fairlp._kernels.jit import kernel, step

Array = np.ndarray


@kernel
def build(
    scores: Array, starts: Array, cells: Array, count: int, k: int, worst: bool, ordered: bool
) -> tuple[Array, Array, Array, Array]:
    """`first`, `owner`, `edges` and `values` for each cell's k best scores; its k `worst` too.

    If `ordered`, each list is already sorted by cell and then by falling score.
    """
    lists, keep = len(starts) - 1, k * (1 + worst)
    first, owner = np.zeros(lists + 1, np.int64), np.empty(min(len(cells), lists * count), np.int32)
    edges, values = np.zeros(len(owner) + 1, np.int64), np.empty(min(len(cells), len(owner) * keep))
    size, run = np.zeros(count, np.int64), np.empty(count, np.int64)
    for at in range(lists):
        u, cell = scores[starts[at] : starts[at + 1]], cells[starts[at] : starts[at + 1]]
        first[at + 1] = first[at] + _present(cell, size, owner[first[at] :])
        begin = 0
        for r in range(first[at], first[at + 1]):
            c = owner[r]
            length = min(size[c], keep)
            run[c], edges[r + 1] = r, edges[r] + length
            for j in range(length):
                if ordered:
                    values[edges[r] + j] = u[begin + j + (size[c] - length if j >= k else 0)]
                else:
                    values[edges[r] + j] = -np.inf if j < k else np.inf
            begin, size[c] = begin + size[c], 0
        if not ordered:
            _insert(u, cell, run, edges, k, values)
    return first, owner[: first[lists]], edges[: first[lists] + 1], values[: edges[first[lists]]]


@step
def _present(cell: Array, size: Array, found: Array) -> int:
    """Count each cell's items into `size`, and list the cells that have any, in order."""
    count = 0
    for code in cell:
        c = np.uint32(code)
        if not size[c]:
            at = count
            while at and found[at - 1] > c:
                found[at] = found[at - 1]
                at -= 1
            found[at] = c
            count += 1
        size[c] += 1
    return count


@step
def _insert(u: Array, cell: Array, run: Array, edges: Array, k: int, values: Array) -> None:
    """Pass each score down its run. Without branches this beats stopping early."""
    one = np.uint64(1)  # unsigned places spare the test for a negative index
    for i in range(len(u)):
        r = np.uint64(run[np.uint64(cell[i])])
        place, last = np.uint64(edges[r]), np.uint64(edges[r + one])
        middle, score = min(last, place + np.uint64(k)), u[i]
        while place < middle:
            held = values[place]
            values[place], score = held if held > score else score, held if held < score else score
            place += one
        score = u[i]
        while last > middle:
            last -= one
            held = values[last]
            values[last], score = held if held < score else score, held if held > score else score


@kernel
def locate(
    scores: Array,
    starts: Array,
    cells: Array,
    count: int,
    first: Array,
    owner: Array,
    edges: Array,
    values: Array,
    ranked: Array,
    rankings: Array,
    blocks: Array,
) -> None:
    """Turn the places in `rankings` into items, and number the ties among them in `blocks`.

    List i has the rankings ``ranked[i]:ranked[i + 1]``, with places counted from its first.
    """
    longest = 0
    for at in range(len(starts) - 1):
        longest = max(longest, starts[at + 1] - starts[at])
    item, seen, near = np.empty((3, longest), np.int32)
    run, low, high = np.empty(count, np.int64), np.empty(count), np.empty(count)
    for at in range(len(starts) - 1):
        u, cell = scores[starts[at] : starts[at + 1]], cells[starts[at] : starts[at + 1]]
        block, base = blocks[starts[at] : starts[at + 1]], edges[first[at]]
        for r in range(first[at], first[at + 1]):
            run[owner[r]], low[owner[r]], high[owner[r]] = r, np.inf, -np.inf
            for place in range(edges[r] - base, edges[r + 1] - base):
                item[place], seen[place] = owner[r], 0  # its cell, until its item is known
        for row in range(ranked[at], ranked[at + 1]):
            for j in range(min(rankings.shape[1], len(u))):
                c, score = item[rankings[row, j]], values[base + rankings[row, j]]
                low[c], high[c] = min(low[c], score), max(high[c], score)
        kept, found = values[base:], 0
        for i in range(len(u)):  # without a branch, as few items pass and none can foresee which
            code, near[np.uint64(found)] = np.uint64(cell[i]), i
            found += int((low[code] <= u[i]) & (u[i] <= high[code]))
        for i in near[:found]:
            r = run[cell[i]]
            _claim(i, u[i], kept, edges[r] - base, edges[r + 1] - base, item, seen, block)
        for row in range(ranked[at], ranked[at + 1]):
            for j in range(min(rankings.shape[1], len(u))):
                rankings[row, j] = item[rankings[row, j]]


@step
def _claim(
    i: int, score: float, values: Array, head: int, end: int, item: Array, seen: Array, block: Array
) -> None:
    """Give item i the next free place that holds its score, if there is one."""
    span = end - head
    while span > 1:
        half = span >> 1
        head, span = head + half * int(values[np.uint64(head + half - 1)] > score), span - half
    if values[head] == score:
        place = head + seen[head]
        if place < end and values[place] == score:
            item[place] = i
        if seen[head]:
            block[i] = block[item[head]] = head + 1
        seen[head] += 1
