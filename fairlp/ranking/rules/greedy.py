"""The greedy pass, which is exact for caps on nested groups. It ignores all other bounds."""

from fairlp._jit import Array, step, unsigned
from fairlp.ranking.rules.law import BOUND, END, LANE, MOST, PARENT, PASSED, ROLE, count
from fairlp.ranking.selection import top_k
from fairlp.ranking.state import Ranker

ANY = -1


@step
def greedy_pass(
    ranker: Ranker, law: Array, keys: Array, codes: Array, lane: int, reach: int, ranking: Array
) -> int:
    """Give each slot the best place of a `lane`, or of ANY, that no full cap bars.

    Only caps on at least `reach` slots are heeded. Returns how many slots that fills.
    """
    pool, pooled, counts, opens = ranker.pool, ranker.pooled, ranker.counts, ranker.opens
    k, size, filled, capped = len(ranking), 0, 0, False
    for i in range(len(keys)):
        pool[unsigned(size)], pooled[unsigned(size)] = i, keys[i]
        size += lane == ANY or law[unsigned(codes[i]), LANE] == lane
    for row in range(len(law)):
        counts[row], capped = 0, capped | (row > 0) & (law[row, ROLE] == PASSED)
    depth = k + capped * (k // 2)
    while True:
        order, head, at = ranker.order[: min(depth, size)], 0, 0
        top_k(pooled[:size], order, ranker.near, ranker.origin)
        if not capped:
            for j in range(len(order)):
                ranking[j] = pool[unsigned(order[j])]
            return len(order)
        while filled < k and at < len(order):
            place = pool[unsigned(order[at])]
            opening = k if place < 0 else _opening(law, codes[unsigned(place)], counts, reach)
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
            opens[row] = _opening(law, row, counts, reach)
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
def _opening(law: Array, code: int, counts: Array, reach: int) -> int:
    """The first slot that the full caps leave open to a candidate."""
    opening, link = 0, unsigned(code)
    while link:
        bound = unsigned(law[link, BOUND])
        heeded = (law[bound, ROLE] == PASSED) & (law[bound, END] >= reach)
        opening = max(opening, law[bound, END] * (heeded & (counts[bound] >= law[bound, MOST])))
        link = unsigned(law[link, PARENT])
    return opening
