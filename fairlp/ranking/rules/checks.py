"""What is wrong with some rules whatever the candidates are."""

from collections.abc import Hashable, Sequence

import numpy as np

from fairlp.errors import InputError
from fairlp.ranking.rules.rule import Rule


def check_rules(
    rules: Sequence[Rule], k: int, exclusive: Sequence[bool] | None = None, asked: bool = True
) -> None:
    """Refuse a slot past `k`, and rules on one attribute that contradict each other.

    `exclusive` says for each rule whether its items are known to have one group at most. If no
    k was `asked`, it is only a list's length, and the ranker judges the rules that reach past it.
    """
    within = []
    for at, rule in enumerate(rules):
        last = max((max(bound.end, bound.least) for bound in rule.bounds(k)), default=0)
        if last > k and asked:
            raise InputError(f"{rule!r} needs {last:,} slots, but k is {k:,}")
        if last > k:
            continue
        within.append(rule)
        apart = exclusive is not None and exclusive[at]
        culprits = [other for other in within if other.on == rule.on]
        if _contradict(culprits, k, apart):
            for other in culprits[:-1]:
                fewer = culprits.copy()
                fewer.remove(other)
                culprits = fewer if _contradict(fewer, k, apart) else culprits
            raise InputError(
                f"these rules contradict each other in any ranking of {k:,} slots: "
                + " and ".join(map(repr, culprits))
            )


def _contradict(rules: list[Rule], k: int, exclusive: bool) -> bool:
    """Whether some prefix needs more of a group than its caps allow, or more than it has slots."""
    bounds = [(rule.group, bound) for rule in rules for bound in rule.bounds(k)]
    ends = np.unique([bound.end for _, bound in bounds])
    needs: dict[Hashable, np.ndarray] = {}
    pins: set[tuple[Hashable, int]] = set()
    for group, (begin, end, least, _) in sorted(bounds, key=lambda b: (b[1].end, -b[1].begin)):
        need = needs.setdefault(group, np.zeros(len(ends), np.int64))
        if begin + 1 == end and least and (group, end) not in pins:
            pins.add((group, end))
            need[ends >= end] += 1
        np.maximum(need, least * (ends >= end), out=need)
    for capped, (_, end, _, most) in bounds:
        for group, need in needs.items() if most is not None else ():
            # What is due by a later slot, and has no room after the cap's, must come within it.
            if capped in (None, group) and (need - np.maximum(ends - end, 0) > most).any():
                return True
    shared = len({end for _, end in pins}) < len(pins)
    return exclusive and (shared or bool(np.any(sum(needs.values()) > ends)))
