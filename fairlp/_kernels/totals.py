"""Sums that do not depend on the order of their terms.

A total is a fixed-point number in two int64 limbs: whole steps, and parts of a step. Integers add
to the same sum in any order, so neither threads nor partitions leave a trace.
"""

import numpy as np

from fairlp._kernels.jit import kernel, step

Array = np.ndarray

LOW_LIMB = 2.0**22  # parts of a step; leaves room to add 2**41 terms
RUNG_ROOM = 2.0**30  # the most steps in a term on a ladder; leaves room to add 2**32 terms


@step
def add(limbs: Array, at: int, steps: float) -> None:
    """Add so many `steps` to ``limbs[at]``."""
    whole = int(steps)
    limbs[at, 0] += whole
    # Rounding up keeps a tiny gain from passing as none, and so as equal to a group's that is.
    limbs[at, 1] += int(np.ceil((steps - whole) * LOW_LIMB))


@step
def add_to_ladder(limbs: Array, ladder: Array, value: float) -> None:
    """Add `value` in the finest of the falling steps of `ladder` that has room for it.

    Small terms then keep their digits, however great the others are.
    """
    if value:
        rung = 0
        while rung + 1 < len(ladder) and abs(value) < RUNG_ROOM * ladder[rung + 1]:
            rung += 1
        add(limbs, rung, value / ladder[rung])


@kernel
def on_ladder(values: Array, ladder: Array, limbs: Array) -> None:
    """Add all `values` to `limbs`, which has a row for each step of `ladder`."""
    for value in values:
        add_to_ladder(limbs, ladder, value)
