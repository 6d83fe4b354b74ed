"""The commonest call of `solve`: an array of scores and their groups, under one ratio.

Stating its `Problem` takes longer than solving it. So its arrays go straight to the exact path's
kernels, and the problem is stated only when a report needs it.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from fairlp.api.direct_kernel import LARGE, SMALL, solve
from fairlp.errors import InputError
from fairlp.inputs import Membership, Slots, as_slots, encode
from fairlp.locks import cached_property
from fairlp.model import SCORE, Constraint
from fairlp.policy import Mixture, Solution
from fairlp.solvers.found import SIMPLEX, quickest
from fairlp.solvers.per_query.programs import by_one_ratio

MAX_CANDIDATES = 4096  # beyond this there is nothing to gain, and a wasted attempt would show
SIMPLEX_GROUPS, SIMPLEX_PAIRS = 16, 2**15  # its most groups and n·k, as Ctrl-C must wait for it

Solved = tuple[Mixture, float, float, float]  # with its utility, greedy utility and gap

_latest: dict[Any, int] = {}  # the codes of the text labels last seen, which a service sees again


def solve_direct(
    scores: Any,
    groups: Any,
    constraint: Constraint,
    k: Any,
    attention: Any,
    in_full: Callable[..., Solution],
) -> Solution | None:
    """What `in_full` would give for these arguments, or None if they are not plain."""
    terms = constraint.plain_ratio
    if not (terms and type(scores) is np.ndarray and scores.ndim == 1):
        return None
    n = len(scores)
    if not (scores.dtype.char in "df" and 1 < n <= MAX_CANDIDATES):
        return None
    if not (type(groups) is Membership and groups.shape == (n,)):
        flat = type(groups) is np.ndarray and groups.ndim == 1
        if not (flat or type(groups) is list) or len(groups) != n:
            return None
        groups = groups.copy()
    scores, slots = scores.astype(float), as_slots(k, None, None, n, attention)
    found = None if attention else _by_quick_kernel(scores, groups, slots, terms)
    if found is None and (found := _by_simplex(scores, groups, slots, terms)) is None:
        return None
    return _Direct(found, partial(in_full, scores, groups, (constraint,), k, attention))


def _by_quick_kernel(scores: np.ndarray, groups: Any, slots: Slots, terms: Any) -> Solved | None:
    if (labels := _as_integers(groups)) is None:
        return None
    solved, utility, greedy, gap, weights, rankings, blocks = solve(
        scores, labels, slots.position_weights, *terms
    )
    if not solved:
        return None
    policy = Mixture(_one_run(len(scores)), _one_run(len(weights)), weights, rankings, blocks)
    return policy, utility, greedy, gap


def _by_simplex(scores: np.ndarray, groups: Any, slots: Slots, terms: Any) -> Solved | None:
    if len(scores) * slots.k > SIMPLEX_PAIRS:
        return None
    ratio, gain, merit = terms
    least = SMALL if SCORE in (gain, merit) else 0.0 if slots.stop else -LARGE
    low, high = scores[scores.argmin()], scores[scores.argmax()]
    if not (least <= low and high <= LARGE and high * slots.stop <= 1):
        return None
    try:
        found = groups.attribute if type(groups) is Membership else encode(groups)
    except (TypeError, InputError):
        return None
    count = len(found.labels)
    if found.incomplete or count > SIMPLEX_GROUPS:
        return None
    plain = found.members is None and not slots.stop
    if plain and quickest(count, ratio, gain, merit, slots.k) != SIMPLEX:
        return None  # another kernel would settle ties otherwise
    return by_one_ratio(scores, _one_run(len(scores)), slots, found, terms)


def _as_integers(groups: Any) -> np.ndarray | None:
    """Integers in the order of the labels, unless an item has none or several."""
    global _latest
    if type(groups) is Membership:
        _, codes, incomplete, members = groups.attribute
        return None if incomplete or members else codes.astype(np.int64)
    if type(groups) is not list and groups.dtype.kind == "i":
        return groups.astype(np.int64, copy=False)
    try:
        if type(groups) is list:
            return np.frombuffer(bytearray(itemgetter(*groups)(_latest)), np.uint8).astype(np.int64)
    except (KeyError, TypeError):
        pass
    try:
        labels, codes, incomplete, _ = encode(groups)
    except (TypeError, InputError):  # the label may be that of an item which is no candidate
        return None
    if len(labels) <= 256 and set(map(type, labels)) == {str}:
        _latest = {label: code for code, label in enumerate(labels)}
    return None if incomplete else codes.astype(np.int64)


@lru_cache(maxsize=MAX_CANDIDATES)
def _one_run(length: int) -> np.ndarray:
    return np.array([0, length])


class _Direct(Solution):
    """A solution that solves its list again, in full, for whatever else it is asked."""

    status, method = "optimal", "exact"

    def __init__(self, found: Solved, call: partial[Solution]) -> None:
        self.policy, self.utility, self.greedy_utility, self.gap = found
        self.attainable_utility, self._call = self.utility, call

    @cached_property
    def _in_full(self) -> Solution:
        return self._call()

    problem: Any = property(lambda self: self._in_full.problem)
    layout: Any = property(lambda self: self._in_full.layout)
    duals: Any = property(lambda self: self._in_full.duals)

    def _entries(self) -> int:
        return self.policy.rankings.shape[1]

    def _named(self, rankings: np.ndarray) -> np.ndarray:
        return rankings
