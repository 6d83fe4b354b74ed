"""One list's longest lawful ranking or, if it has none, the closest law that it can obey."""

from typing import NamedTuple

from fairlp._jit import Array, step
from fairlp.ranking.rules.law import (
    BEGIN,
    BOUND,
    END,
    LEAST,
    MOST,
    RULE,
    RUNAWAY,
    UNCAPPED,
    UNLAWFUL,
)
from fairlp.ranking.rules.lawful import lawful_ranking
from fairlp.ranking.state import Ranker


class Trial(NamedTuple):
    """One list, to be ranked by score."""

    ranker: Ranker
    law: Array
    scores: Array
    zeros: Array
    codes: Array
    ranking: Array  # an entry for each slot that it could fill


@step
def longest(trial: Trial) -> int:
    """Write the best of the longest lawful rankings. Returns its length, UNLAWFUL or RUNAWAY."""
    ranker, law, u, zeros, codes, ranking = trial
    for i in range(len(u)):
        ranker.keys[i] = u[i]
    length, shortest, capped = len(ranking), 0, False
    for row in range(1, len(law)):
        shortest = max(shortest, law[row, BEGIN] + law[row, LEAST] if law[row, LEAST] else 0)
        capped |= law[row, MOST] < UNCAPPED and law[row, BOUND] == row
    while length >= (shortest if capped else len(ranking)):
        found = lawful_ranking(ranker, law, u, zeros, codes, ranking[:length])
        if found in (length, RUNAWAY):
            return found
        length = min(found, _room(law, codes, len(ranking), ranker.counts))
    return UNLAWFUL


@step
def _room(law: Array, codes: Array, k: int, counts: Array) -> int:
    """No ranking is longer than this: charge each candidate to the last cap in its chain."""
    room = 0
    for row in range(len(law)):
        counts[row] = 0
    for code in codes:
        bound = law[code, BOUND]
        counts[bound] += 1
        room += law[bound, BEGIN] > 0 or law[bound, END] < k or counts[bound] <= law[bound, MOST]
    return room


@step
def weaken(trial: Trial, asked: Array, lapses: Array) -> int:
    """Lift every bound, and put each back as far as it holds, rule by rule.

    `asked` is a copy of the law, and `lapses` has an entry a rule. Returns the first rule to yield,
    or RUNAWAY.
    """
    law, k, first = trial.law, len(trial.ranking), len(lapses)
    for row in range(1, len(law)):
        law[row, LEAST], law[row, MOST] = 0, UNCAPPED
    for rule in range(len(lapses)):
        _loosen_all(law, asked, rule, 0, k)
        if longest(trial) >= 0:
            continue
        _loosen_all(law, asked, rule, k + 1, k)
        first = min(first, rule)
        for row in range(1, len(law)):
            own = law[row, BOUND] == row and law[row, RULE] == rule
            if own and not _restore(trial, law[row], asked[row], lapses[rule]):
                return RUNAWAY
    return first


@step
def _restore(trial: Trial, bound: Array, asked: Array, lapses: bool) -> bool:
    """Put a lifted `bound` back as far as it holds, by bisection. False if a search ran away."""
    k = len(trial.ranking)
    fails, holds, steps = -1, k + 1, 0  # most need not yield, so try that first
    while holds - fails > 1:
        _loosen(bound, asked, lapses, steps, k)
        length = longest(trial)
        if length == RUNAWAY:
            return False
        fails, holds = (steps, holds) if length == UNLAWFUL else (fails, steps)
        steps = (fails + holds) // 2
    _loosen(bound, asked, lapses, holds, k)
    return True


@step
def _loosen_all(law: Array, asked: Array, rule: int, steps: int, k: int) -> None:
    for row in range(1, len(law)):
        if law[row, BOUND] == row and law[row, RULE] == rule:
            _loosen(law[row], asked[row], False, steps, k)


@step
def _loosen(bound: Array, asked: Array, lapses: bool, steps: int, k: int) -> None:
    """Make `bound` so many `steps` weaker than was `asked`. Past k, it always holds.

    If it `lapses`, the later prefixes ask as much, so its item comes as soon as it can.
    """
    later, slack = (steps, 0) if lapses else (0, steps)
    bound[END] = min(asked[END] + later, k)
    bound[LEAST] = 0 if steps > k else max(asked[LEAST] - slack, 0)
    bound[MOST] = UNCAPPED if steps > k else min(asked[MOST] + slack, UNCAPPED)
