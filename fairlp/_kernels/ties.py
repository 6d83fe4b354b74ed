"""Whether equal scores leave a choice between groups."""

import numpy as np

from fairlp._kernels.jit import kernel


@kernel
def cross_cells(edges: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """For each shortlist, whether two cells share a score; `bits` is the scores seen as int64."""
    found = np.zeros(len(edges))
    for at in range(len(edges)):
        size = 2 * (edges[at, -1] - edges[at, 0]) + 1
        holder = np.zeros(size, np.int64)  # a hash table of places in `bits`, from 1
        for c in range(edges.shape[1] - 1):
            for i in range(edges[at, c], edges[at, c + 1]):
                bucket = bits[i] % 1_000_000_007 * 40503 % size
                while holder[bucket] and bits[holder[bucket] - 1] != bits[i]:
                    bucket = (bucket + 1) % size
                if 0 < holder[bucket] <= edges[at, c]:
                    found[at] = 1.0
                holder[bucket] = i + 1
    return found
