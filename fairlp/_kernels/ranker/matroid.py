"""Nested caps on the whole list make a matroid: the best places that they allow are the best set.

A caller that already has the places in order needs no more of the ranker than this.
"""

from fairlp._kernels.arrays import Array, unsigned
from fairlp._kernels.jit import apart, step
from fairlp._kernels.ranker.greedy import ANY, greedy_pass, opening_for
from fairlp._kernels.ranker.law import PASSED, ROLE, count
from fairlp._kernels.ranker.state import COUNTS, Ranker, law_of


@step
def is_matroid(ranker: Ranker, at: int) -> bool:
    """Whether list `at` has rules, and they are such caps."""
    return ranker.ruled and law_of(ranker, at)[0, ROLE] == PASSED


@apart
def best_allowed(ranker: Ranker, at: int, keys: Array, codes: Array, places: Array) -> int:
    """Fill `places` by falling key, as far as the caps allow. Returns how many there are."""
    law = law_of(ranker, at)
    return greedy_pass(ranker, law, keys, codes, ANY, 0, places)


@step
def first_allowed(ranker: Ranker, at: int, codes: Array, order: Array, places: Array) -> int:
    """Likewise, where `order` has some of the places by falling key."""
    law, counts, filled = law_of(ranker, at), ranker.integers[COUNTS], 0
    for row in range(len(law)):
        counts[row] = 0
    for place in order:
        if filled == len(places):
            break
        if not opening_for(law, codes[unsigned(place)], counts, 0):
            count(law, codes[unsigned(place)], 0, counts)
            places[filled], filled = place, filled + 1
    return filled
