"""The greedy pass, which is exact for caps on nested groups. It ignores all other bounds."""

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import step
from fairlp._kernels.ranker.law import BOUND, END, LANE, MOST, PARENT, PASSED, ROLE, count
from fairlp._kernels.ranker.selection import top
from fairlp._kernels.ranker.state import (
    COUNTS,
    NEAR,
    OPENS,
    ORDER,
    ORIGIN,
    POOL,
    POOLED,
    Ranker,
)

ANY = -1


@step
def greedy_pass(
    ranker: Ranker, law: Array, keys: Array, codes: Array, lane: int, reach: int, ranking: Array
) -> int:
    """Give each slot the best place of a `lane`, or of ANY, that no full cap bars.

    Only caps on at least `reach` slots are heeded. Returns how many slots that fills.
    """
    reals, integers, capped = ranker.reals, ranker.integers, False
    pool, pooled, counts, opens = integers[POOL], reals[POOLED], integers[COUNTS], integers[OPENS]
    k, size, filled, depth = len(ranking), len(keys), 0, len(ranking)
    for i in range(size):
        pool[i], pooled[i] = i, keys[i]
    for row in range(len(law)):
        counts[row], opens[row] = 0, k * (law[row, LANE] != lane)
        capped |= law[row, ROLE] == PASSED
    if lane != ANY:
        size = _drain(pool[:size], pooled, codes, opens, k)
    while True:
        order, head, at = integers[ORDER, : min(depth, size)], 0, 0
        top(pooled[:size], order, reals[NEAR], integers[ORIGIN])
        if not capped:
            for j in range(len(order)):
                ranking[j] = pool[unsigned(order[j])]
            return len(order)
        while filled < k and at < len(order):
            place = pool[unsigned(order[at])]
            opening = k if place < 0 else opening_for(law, codes[unsigned(place)], counts, reach)
            if opening <= filled:
                count(law, codes[unsigned(place)], filled, counts)
                ranking[filled], pool[unsigned(order[at])] = place, -1
                filled += 1
                head = at = head + (at == head)  # a place that was barred may now have its turn
            else:
                head, at = head + ((opening >= k) & (at == head)), at + 1
        if filled == k or len(order) == size:
            return filled
        for row in range(len(law)):
            opens[row] = opening_for(law, row, counts, reach)
        size = _drain(pool[:size], pooled, codes, opens, k)
        depth = 2 * (len(order) - head) + 2 * (k - filled)


@step
def _drain(pool: Array, keys: Array, codes: Array, opens: Array, k: int) -> int:
    """Drop from `pool`, and its `keys`, the places that are shown or that no slot is open to."""
    size = 0
    for at in range(len(pool)):
        place = pool[at]
        pool[unsigned(size)], keys[unsigned(size)] = place, keys[at]
        size += (place >= 0) & (opens[unsigned(codes[unsigned(max(place, 0))])] < k)
    return size


@step
def opening_for(law: Array, code: int, counts: Array, reach: int) -> int:
    """The first slot that the full caps leave open to a candidate."""
    opening, link = 0, unsigned(code)
    while link:
        bound = unsigned(law[link, BOUND])
        heeded = (law[bound, ROLE] == PASSED) & (law[bound, END] >= reach)
        opening = max(opening, law[bound, END] * (heeded & (counts[bound] >= law[bound, MOST])))
        link = unsigned(law[link, PARENT])
    return opening
