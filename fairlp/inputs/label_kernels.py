"""Integer labels to codes, without a sort."""

import numpy as np

from fairlp._jit import kernel


@kernel
def encode_integers(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Write each value's rank into `codes`, and return the distinct values in order.

    Values spread too thinly for a lookup table return nothing.
    """
    low, high = 2**62, -(2**62)
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    if not 0 <= float(high) - float(low) <= len(values) + 1024 or low < -(2**52) or high > 2**52:
        return np.empty(0, np.int64)
    rank = np.empty(high - low + 1, np.int32)
    for at in range(len(rank)):
        rank[at] = 0
    for i in range(len(values)):
        codes[i] = values[i] - low
        rank[codes[i]] = 1
    distinct = np.empty(len(rank), np.int64)
    count = 0
    for at in range(len(rank)):
        if rank[at]:
            distinct[count], rank[at] = low + at, count
            count += 1
    if count < len(rank):
        for i in range(len(values)):
            codes[i] = rank[codes[i]]
    return distinct[:count]
