"""The commonest call of `solve`: an array of scores and plain labels, under one ratio.

Stating its `Problem` takes longer than solving it. So its arrays go straight to the exact path's
kernels, and the problem is stated only when a report needs it.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from fairlp import _kernels
from fairlp.errors import InputError
from fairlp.locks import cached_property
from fairlp.model.attention import as_slots
from fairlp.model.attribute import encode
from fairlp.model.constraint import Constraint
from fairlp.results.mixture import Mixture
from fairlp.results.solution import Solution

MAX_CANDIDATES = 4096  # beyond this there is nothing to gain, and a wasted attempt would show

_latest: dict[Any, int] = {}  # the codes of the text labels last seen, which a service sees again


def solve_direct(
    scores: Any, groups: Any, constraint: Constraint, k: Any, in_full: Callable[..., Solution]
) -> Solution | None:
    """What ``in_full(scores, groups, (constraint,), k)`` would give, or None if it is not plain."""
    terms = constraint.plain_ratio
    if not (terms and type(scores) is np.ndarray and scores.ndim == 1):
        return None
    n = len(scores)
    if not (scores.dtype.char in "df" and 1 < n <= MAX_CANDIDATES):
        return None
    flat = type(groups) is np.ndarray and groups.ndim == 1
    if not (flat or type(groups) is list) or len(groups) != n:
        return None
    groups = groups.copy()
    if (labels := _as_integers(groups)) is None:
        return None
    scores, v = scores.astype(float), as_slots(k, None, None, n).position_weights
    solved, utility, greedy, gap, weights, rankings, blocks = _kernels.direct.solve(
        scores, labels, v, *terms
    )
    if not solved:
        return None
    policy = Mixture(_one_run(n), _one_run(len(weights)), weights, rankings, blocks)
    return _Direct(policy, utility, greedy, gap, partial(in_full, scores, groups, (constraint,), k))


def _as_integers(groups: Any) -> np.ndarray | None:
    """Integers in the order of the labels, unless an item has none or several."""
    global _latest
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

    def __init__(
        self,
        policy: Mixture,
        utility: float,
        greedy: float,
        gap: float,
        call: partial[Solution],
    ) -> None:
        self.policy, self.utility, self.attainable_utility = policy, utility, utility
        self.greedy_utility, self.gap, self._call = greedy, gap, call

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
