import os
from contextlib import suppress

import numpy as np
from hypothesis import assume

import fairlp as fl


def may_give_up(*scores):
    """Allows a solver's error only if the scores span more than twelve orders of magnitude."""
    sizes = abs(np.concatenate([[1.0], *scores]))
    wild = bool(sizes[sizes > 0].min() < 1e-12 * sizes.max())
    assume(not (wild and os.getenv("NUMBA_DISABLE_JIT")))  # as Python, giving up takes minutes
    return suppress(*[fl.SolverError, fl.InputError] * wild)
