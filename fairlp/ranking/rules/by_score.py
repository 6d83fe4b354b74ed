"""Each list's best lawful ranking by score, which is what "greedy" means under rules."""

from typing import Any

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.ranking.rules.closest import Trial, longest, weaken
from fairlp.ranking.rules.law import RUNAWAY, UNLAWFUL
from fairlp.ranking.rules.length import best_length
from fairlp.ranking.state import RuleTables, law_of, new_ranker


@kernel
def rankings(
    scores: Array,
    starts: Array,
    v: Array,
    rules: RuleTables,
    lapses: Array,
    some: tuple[int, int],
    out: Any,
) -> int:
    """For `some` lists, write a `Rulebook`'s `best`, `filled` and `blamed`, which are `out`.

    A list that has no lawful ranking gets its closest law, if `lapses` is given for `weaken`.
    Without it, this only finds how long each list can be, and `best` is the best of that length.
    Returns how many lists fall short of their slots, or `RUNAWAY`.
    """
    (best, filled, blamed), most, short = out, 0, 0
    for at in range(some[0], some[1]):
        most = max(most, starts[at + 1] - starts[at])
    ranker, zeros = new_ranker(v, v, 0.0, most, rules), np.zeros(most)
    ranking, shorter = np.empty(len(v), np.int64), np.empty(len(v), np.int64)
    for at in range(some[0], some[1]):
        u, codes = scores[starts[at] : starts[at + 1]], rules.codes[starts[at] : starts[at + 1]]
        trial = Trial(ranker, law_of(ranker, at), u, zeros, codes, ranking[: len(u)])
        filled[at] = longest(trial)
        if filled[at] == UNLAWFUL and len(lapses):
            rule = weaken(trial, trial.law.copy(), lapses)
            blamed[at] = min(rule, blamed[at]) if blamed[at] >= 0 else rule
            filled[at] = RUNAWAY if rule == RUNAWAY else longest(trial)
        if len(lapses) and 0 < filled[at] < len(trial.ranking):
            filled[at] = best_length(trial, filled[at], shorter)
        if filled[at] == RUNAWAY:
            return RUNAWAY
        for j in range(len(u)):
            best[starts[at] + j] = ranking[j] if j < filled[at] else -1
        short += filled[at] < len(trial.ranking)
    return short
