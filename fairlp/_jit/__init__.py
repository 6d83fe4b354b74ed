"""The compiler layer: how a Python function becomes a kernel, and the only importer of numba.

Python calls a `kernel`, and a kernel calls `step` functions. A kernel runs in one of two ways.

1. The first small calls of a process run as Python (`interpreter`), as importing numba alone
   takes longer than they do.
2. Later calls run compiled (`tuned` and `pipeline`), with the machine code kept on disk (`cache`).

Both ways work on copies of the kernel and of all that it calls (`callgraph`).
"""

from fairlp._jit.arrays import (
    Array,
    Record,
    add_scaled,
    copy_into,
    record,
    segment,
    segment_range,
    signed,
    square,
    unsigned,
)
from fairlp._jit.decorators import apart, inline, kernel, routine, step
from fairlp._jit.interpreter import always_compile
