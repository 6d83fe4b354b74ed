"""How the kernels see every goal's measures."""

from typing import NamedTuple

from fairlp._jit import Array


class ItemClasses(NamedTuple):
    """Candidates that differ in nothing but their scores, and what each cell feeds.

    A unit of exposure in cell c adds ``weight[first[c]:first[c + 1]]`` to the totals of those
    places of `measure`, times the score where `scored`. All goals' measures are numbered end to
    end. The numbering of cells does not depend on the order of the candidates.
    """

    codes: Array  # int32, one a candidate
    first: Array  # int64 (cells + 1,)
    measure: Array  # int32
    weight: Array
    scored: Array  # bool, one a measure
