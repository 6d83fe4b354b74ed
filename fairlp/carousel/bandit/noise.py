"""The noise of Thompson sampling."""

import numpy as np

from fairlp._jit import kernel


@kernel
def perturb(scores: np.ndarray, variance: np.ndarray, rng: np.random.Generator) -> None:
    """Add Gaussian noise to `scores`. These are NumPy's own draws, at a third of its cost.

    The caller holds the generator's lock, which compiled code does not take.
    """
    for user in range(scores.shape[0]):
        for arm in range(scores.shape[1]):
            scores[user, arm] += rng.standard_normal() * np.float64(np.sqrt(variance[user, arm]))
