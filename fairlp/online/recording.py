"""What a ranker must find out about a ranking that was shown: how late it is, and what it broke."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, signed
from fairlp.errors import InputError
from fairlp.hashing import GOLDEN
from fairlp.inputs import Groups, Lists
from fairlp.ranking import KEPT, Rule, judge

MAX_PENDING = 50_000  # Past this many rankings they are dropped, as some are never recorded.
MAX_ALIKE = 256  # The search for a ranking goes back through this many with the same scores,
COMPARED = 64  # and compares this many of their slots.


@kernel
def fingerprint(scores: Array, accounts: Array) -> int:
    """A hash of the scores and any `accounts`, in order. It is not negative.

    A log may keep float32 scores, so each is rounded to that precision if it is within its range.
    """
    total = base = np.uint64(GOLDEN)
    # This is a polynomial hash. One loop takes both arrays, as each product must wait for the last.
    for i in range(max(len(scores), len(accounts))):
        score = scores[i] if i < len(scores) else 0.0
        rounded = np.float64(np.float32(score)) if 1e-37 < abs(score) < 1e38 else score
        bits = np.float64(rounded + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
        bits ^= bits >> np.uint64(32)  # A product carries only upward, so the low bits must vary.
        account = accounts[i] + 2 if i < len(accounts) else 0
        total = np.multiply(np.add(total, bits ^ np.uint64(2 * account)), base)
    return signed(total >> np.uint64(1))


class PendingRanking(NamedTuple):
    """A ranking that was handed out, and is yet to be recorded."""

    time: float  # on a clock that counts the requests recorded
    start: bytes  # its first slots
    outcomes: list[int] | None  # of the rules, if they are known


class RequestLog:
    """The latest requests that have been ranked, by their fingerprints.

    It tells how stale the prices behind a record are, and whether its request already counts.
    """

    def __init__(self) -> None:
        self._pending: dict[int, list[PendingRanking]] = {}
        self._pending_count = self._counted_count = 0
        self._counted = np.zeros(MAX_PENDING, np.int64)  # a ring buffer

    def add_counted(self, key: int) -> None:
        """Expect no record of this request, which was counted as it was ranked."""
        self._counted[self._counted_count % MAX_PENDING] = key
        self._counted_count += 1

    def require_uncounted(self, key: int) -> None:
        """Refuse the record of a request that was counted as it was ranked."""
        if key in self._counted[: self._counted_count]:
            raise InputError(
                "rank has already counted a request with these scores and groups, so recording it "
                "would count it twice. Pass record=False to rank, and then record what was shown."
            )

    def add_pending(
        self, key: int, ranking: np.ndarray, now: float, outcomes: list[int] | None
    ) -> None:
        """Expect a record of this ranking."""
        if self._pending_count >= MAX_PENDING:
            self._pending, self._pending_count = {}, 0
        pending = PendingRanking(now, ranking[:COMPARED].tobytes(), outcomes)
        self._pending.setdefault(key, []).append(pending)
        self._pending_count += 1

    def forget_outcomes(self) -> None:
        """Have the pending rankings judged afresh when they are recorded, as the rules change."""
        for alike in self._pending.values():
            alike[:] = [pending._replace(outcomes=None) for pending in alike]

    def pop_pending(self, key: int, shown: np.ndarray) -> PendingRanking | None:
        """The latest pending ranking of these scores that starts with `shown`, or else any.

        Older ones may never be recorded, and if the latest is the same, the wait has done no harm.
        """
        if not (alike := self._pending.get(key)):
            return None
        if len(alike) == 1:
            del self._pending[key]
        self._pending_count -= 1
        start = shown[:COMPARED].tobytes()
        for at in reversed(range(len(alike))[-MAX_ALIKE:]):
            if alike[at].start.startswith(start):
                return alike.pop(at)
        return alike.pop()._replace(outcomes=None)


def shown_outcomes(
    rules: tuple[Rule, ...], lists: Lists, k: int, groups: Groups, shown: np.ndarray
) -> list[int]:
    """Each rule's outcome in anyone else's ranking, for a ranker of `k` slots.

    The ranking may have met a floor in the slots that were not `shown`.
    """

    def is_undecided(rule: Rule) -> bool:
        bounds = [] if rule.lapses else rule.bounds(k or len(lists.scores))
        return any(bound.least and bound.end > len(shown) for bound in bounds)

    zeros, slots = np.zeros_like(shown), np.arange(len(shown))
    (outcomes,) = judge(rules, lists, groups, k, zeros[:1], zeros, slots, shown)
    return np.where([*map(is_undecided, rules)], KEPT, outcomes).tolist()
