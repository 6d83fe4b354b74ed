"""From a point of the permutahedron to rankings, in linear time.

This is preemptive scheduling on uniform machines: slots are machines that run from time 0 to 1,
and each item needs its exposure in work. Stopping the clock at a random time gives a ranking.
"""

import numpy as np

from fairlp._jit import kernel

Array = np.ndarray


@kernel
def schedule(weights: Array, exposure: Array) -> tuple[Array, Array, Array, Array]:
    """Spells (item, slot, start, end) that give each item its `exposure`; both arrays fall.

    One item at a time is carried, with spells that give it too much or too little. It meets the
    next item whose own slot errs the other way. The nearer of the two is served from the first
    carried spells and the rest of that slot, and the other is carried on with what remains.
    """
    n = len(weights)
    item, slot = np.empty(3 * n, np.int64), np.empty(3 * n, np.int64)
    start, end = np.empty(3 * n), np.empty(3 * n)
    spare, until = np.empty(n, np.int64), np.empty(n)  # the carried spells, earliest on top
    spare[0], until[0], top = 0, 1.0, 0
    carried, mean, rich, poor, count = 0, weights[0], 1, 1, 0
    for turn in range(n):
        while rich < n and weights[rich] < exposure[rich]:
            rich += 1
        while poor < n and weights[poor] >= exposure[poor]:
            poor += 1
        if turn == n - 1:
            fresh, served, need, most = carried, carried, 1.0, 1.0
        else:
            if rich == n or (poor < n and mean > exposure[carried]):
                fresh, poor = poor, poor + 1
            else:
                fresh, rich = rich, rich + 1
            served = fresh
            if abs(mean - exposure[carried]) < abs(weights[fresh] - exposure[fresh]):
                served, carried = carried, fresh
            need, most = exposure[served] - weights[fresh], mean - weights[fresh]
        # Rounding may leave the need just outside its range, from none of the spells to all.
        sign = 1.0 if most > 0 else -1.0
        need, most, time = need * sign, most * sign, 0.0
        mean -= sign * min(max(need, 0.0), most)
        need = np.inf if need >= most else need
        while top >= 0 and need > 0:
            rate = sign * (weights[spare[top]] - weights[fresh])
            stop = until[top]
            need -= rate * (stop - time)
            if need < 0:
                stop = max(stop + need / rate, time)
            item[count], slot[count], start[count], end[count] = served, spare[top], time, stop
            count, time, top = count + 1, stop, top - (stop == until[top])
        if time < 1:
            item[count], slot[count], start[count], end[count] = served, fresh, time, 1.0
            count += 1
        if time > 0:
            top += 1
            spare[top], until[top] = fresh, time
    return item[:count], slot[:count], start[:count], end[:count]
