"""Peel rankings off a matrix, each by the matching whose least entry is greatest.

The graph joins bins of items to k slots, and to one more column, k, for the bins left unshown.
Entries only shrink, so the best least entry only falls: each matching starts from the edges of
the last one that still reach it, and is completed by widest augmenting paths.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import kernel, step

Array = np.ndarray

DUST = 1e-15  # what rounding leaves of a spent entry
WIDTH, PENDING, LEFT = range(3)  # the entries of `progress`
NEXT, END = range(2)  # the rows of `member`


class Matching(NamedTuple):
    """Bin b has the edges ``first[b]:first[b + 1]``, each with a `column` and a `value`."""

    first: Array
    column: Array
    value: Array
    matched: Array  # each bin's edge, or -1
    holder: Array  # each slot's bin, or -1; and last, the room left in column k


class Search(NamedTuple):
    """Room for one augmenting path."""

    widest: Array  # the best edge seen into each column; infinite once the search has entered it
    source: Array  # the bin that it comes from
    queue: Array  # the bins to leave from
    seen: Array  # the columns whose `widest` is not 0


@kernel
def peel(
    first: Array,
    column: Array,
    value: Array,
    member: Array,
    item: Array,
    share: Array,
    matched: Array,
    progress: Array,
    weights: Array,
    rankings: Array,
) -> int:
    """Write the next rankings and their weights; return how many, which is 0 at the end.

    The graph is as in `Matching`. Edge e is made of the entries ``member[NEXT, e]:member[END, e]``,
    each with an `item` and a `share`. `progress` holds the matching's least entry, the part of it
    not yet written, and the weight that is still worth peeling.
    """
    columns = rankings.shape[1] + 1
    matching = Matching(first, column, value, matched, np.empty(columns, np.int64))
    size = max(len(matched), columns)
    source, queue, seen = (
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
    )
    search = Search(np.empty(columns), source, queue, seen)
    for count in range(len(weights)):
        if progress[PENDING] <= DUST:
            if progress[LEFT] <= 0 or not _match(matching, search, progress):
                return count
            for e in matched:
                value[e] -= progress[WIDTH]
            progress[PENDING] = progress[WIDTH]
            progress[LEFT] -= progress[WIDTH]
        weights[count] = _spend(matching, member, item, share, progress[PENDING], rankings[count])
        progress[PENDING] -= weights[count]
    return len(weights)


@step
def _spend(
    matching: Matching, member: Array, item: Array, share: Array, weight: float, ranking: Array
) -> float:
    """Show each matched edge's current entry, until one of them or `weight` runs out."""
    column, matched = matching.column, matching.matched
    for e in matched:
        if column[e] < len(ranking):
            ranking[column[e]] = item[member[NEXT, e]]
            if member[NEXT, e] + 1 < member[END, e]:
                weight = min(weight, share[member[NEXT, e]])
    for e in matched:
        if member[NEXT, e] + 1 < member[END, e]:
            share[member[NEXT, e]] -= weight
            member[NEXT, e] += share[member[NEXT, e]] <= DUST
    return weight


@step
def _match(matching: Matching, search: Search, progress: Array) -> bool:
    """Complete the matching, lowering its least entry as little as possible."""
    _, column, value, matched, holder = matching
    k, widest = len(holder) - 1, search.widest
    for j in range(k):
        holder[j], widest[j] = -1, 0.0
    holder[k], widest[k] = len(matched) - k, 0.0  # column k has room for many
    for b in range(len(matched)):
        e = matched[b]
        if e < 0 or value[e] < progress[WIDTH]:
            matched[b] = -1
        elif column[e] < k:
            holder[column[e]] = b
        else:
            holder[k] -= 1
    for b in range(len(matched)):
        if matched[b] < 0 and not _augment(b, matching, search, progress):
            progress[LEFT] = 0.0
            return False
    return True


@step
def _augment(root: int, matching: Matching, search: Search, progress: Array) -> bool:
    """Match bin `root` along the widest path to a column with room."""
    first, column, value, matched, holder = matching
    widest, source, queue, seen = search
    k, head, tail, touched, end = len(widest) - 1, 0, 1, 0, -1
    queue[0] = root
    while end < 0:
        if head == tail:
            width = 0.0
            for j in seen[:touched]:
                if width < widest[j] < np.inf:
                    width = widest[j]
            if width <= DUST:
                return False
            progress[WIDTH] = min(progress[WIDTH], width)
        else:
            b, head = queue[head], head + 1
            for e in range(first[b], first[b + 1]):
                j = column[e]
                if value[e] > widest[j]:
                    if widest[j] == 0:
                        seen[touched], touched = j, touched + 1
                    widest[j], source[j] = value[e], b
        for j in seen[:touched]:
            if not progress[WIDTH] <= widest[j] < np.inf:
                continue
            widest[j] = np.inf
            if holder[j] < 0 or (j == k and holder[k] > 0):
                end = j
                break
            for b in range(holder[j], holder[j] + 1) if j < k else range(len(matched)):
                if matched[b] >= 0 and column[matched[b]] == j:
                    queue[tail], tail = b, tail + 1
    for j in seen[:touched]:
        widest[j] = 0.0
    _flip(end, matching, source)
    return True


@step
def _flip(j: int, matching: Matching, source: Array) -> None:
    """Move each bin on the path that ends in column j one column along."""
    first, column, _, matched, holder = matching
    k = len(holder) - 1
    holder[k] -= j == k
    while j >= 0:
        b = source[j]
        e, left = first[b], column[matched[b]] if matched[b] >= 0 else -1
        while column[e] != j:
            e += 1
        if j < k:
            holder[j] = b
        matched[b], j = e, left
