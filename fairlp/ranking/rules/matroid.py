"""Nested caps on the whole list make a matroid: the best places that they allow are the best set.

A caller that already has the places in order needs no more of the ranker than this.
"""

from fairlp._jit import Array, step, unsigned
from fairlp.ranking.rules.law import BOUND, MOST, PARENT, PASSED, ROLE
from fairlp.ranking.state import Ranker


@step
def is_matroid(ranker: Ranker, at: int) -> bool:
    """Whether list `at` has rules, and they are such caps."""
    return ranker.ruled and ranker.rules.laws[ranker.rules.first[at], ROLE] == PASSED


@step
def admit(law: Array, code: int, counts: Array) -> bool:
    """Add a candidate to the `counts` of its caps, unless one of them is full."""
    inner, outer = unsigned(law[unsigned(code), BOUND]), law[unsigned(code), PARENT]
    free, link = counts[inner] < law[inner, MOST], outer
    while link:
        free &= counts[law[link, BOUND]] < law[law[link, BOUND], MOST]
        link = law[link, PARENT]
    counts[inner] += free
    while outer:
        counts[law[outer, BOUND]] += free
        outer = law[outer, PARENT]
    return free
