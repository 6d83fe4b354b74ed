"""The greedy pass: each slot takes the best candidate that no full cap bars.

Caps on nested groups make a laminar matroid, so this is exact for them. Under falling weights it
stays exact when an outermost group has a cap on the first slots, which only delays candidates. Of a
cap of c in any w slots, it heeds only that a group's later candidates wait w slots for every c
before them. It ignores all other bounds.
"""

from fairlp._jit import Array, signed, step, unsigned
from fairlp.ranking.ranker import Ranker, select
from fairlp.ranking.rules.table import GREEDY, UNCAPPED, UNSHOWN, move

ALL_QUEUES = -1
TAKEN = -1  # This replaces a candidate in the pool once it has a slot.


@step
def has_nested_caps(ranker: Ranker, at: int) -> bool:
    """Whether list `at` has rules, and they are all nested caps on the whole list: a matroid."""
    return ranker.has_rules and ranker.rules.table[ranker.rules.first[at]].method == GREEDY


@step
def greedy_pass(
    ranker: Ranker,
    table: Array,
    keys: Array,
    codes: Array,
    queue: int,
    min_end: int,
    ranking: Array,
) -> int:
    """Fill `ranking` from one `queue`, or ALL_QUEUES, and return how many slots that fills.

    Only the caps on at least the first `min_end` slots are heeded.
    """
    pool, pool_keys, counts = ranker.pool, ranker.pool_keys, ranker.counts
    k, size = len(ranking), 0
    for i in range(len(keys)):
        pool[unsigned(size)], pool_keys[unsigned(size)] = i, keys[i]
        size += queue == ALL_QUEUES or table[unsigned(codes[i])].queue == queue
    counts[: len(table)] = 0
    # Only the best few are sorted. If the caps bar too many of them, another round sorts more.
    order = select(ranker, pool_keys[:size], min(k + k // 2, size))
    filled = settled = at = 0  # All before `settled` are taken, or barred from every slot.
    while filled < k and at < size:
        if at == len(order):
            size = _drop_settled(ranker, table, codes, size, min_end, k)
            order = select(ranker, pool_keys[:size], min(2 * (at - settled + k - filled), size))
            settled = at = 0
            continue
        i = pool[unsigned(order[at])]
        code = codes[unsigned(max(i, 0))]
        opening = k if i == TAKEN else first_open_slot(table, signed(code), counts, min_end)
        settled += (at == settled) & ((opening <= filled) | (opening >= k))
        if opening <= filled:
            move(table, code, UNSHOWN, 0, counts)  # So every cap counts it, whatever its slot.
            ranking[filled], pool[unsigned(order[at])] = i, TAKEN
            filled += 1
            at = settled  # A candidate that had to wait may fit the next slot.
        else:
            at += 1
    return filled


@step
def _drop_settled(
    ranker: Ranker, table: Array, codes: Array, size: int, min_end: int, k: int
) -> int:
    """Drop from the pool those that are taken, or that no slot is open to. Returns its size."""
    pool, keys, openings, left = ranker.pool, ranker.pool_keys, ranker.spare_indices, 0
    for code in range(len(table)):
        openings[code] = first_open_slot(table, code, ranker.counts, min_end)
    for at, i in enumerate(pool[:size]):
        pool[unsigned(left)], keys[unsigned(left)] = i, keys[at]
        left += (i != TAKEN) & (openings[unsigned(codes[unsigned(max(i, 0))])] < k)
    return left


@step
def first_open_slot(table: Array, code: int, counts: Array, min_end: int) -> int:
    """The first slot that the full caps leave open to a candidate with this `code`."""
    opening, link = 0, unsigned(code)
    while link:
        row = table[link]
        heeded = (row.method == GREEDY) & (row.end >= min_end)
        count = counts[unsigned(row.bound)]
        full = (count // row.most if row.most else UNCAPPED) if row.slides else count >= row.most
        opening = max(opening, row.end * heeded * full)
        link = unsigned(row.parent)
    return opening
