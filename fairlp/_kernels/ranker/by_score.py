"""Each list's best lawful ranking by score, which is what "greedy" means under rules."""

from typing import Any

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import kernel, step
from fairlp._kernels.ranker.closest import Trial, longest, weaken
from fairlp._kernels.ranker.law import RUNAWAY, UNLAWFUL
from fairlp._kernels.ranker.state import Rules, law_of, new_ranker


@kernel
def rankings(
    scores: Array,
    starts: Array,
    v: Array,
    rules: Rules,
    lapses: Array,
    some: tuple[int, int],
    out: Any,
) -> int:
    """For `some` lists, write a `Rulebook`'s `best`, `filled` and `blamed`, which are `out`.

    A list that has no lawful ranking gets its closest law, if `lapses` is given for `weaken`.
    Returns how many lists fall short of their slots, or `RUNAWAY`.
    """
    (best, filled, blamed), most, short = out, 0, 0
    for at in range(some[0], some[1]):
        most = max(most, starts[at + 1] - starts[at])
    ranker, zeros = new_ranker(v, v, 0.0, most, rules), np.zeros(most)
    ranking = np.empty(len(v), np.int64)
    for at in range(some[0], some[1]):
        u, codes = scores[starts[at] : starts[at + 1]], rules.codes[starts[at] : starts[at + 1]]
        trial = Trial(ranker, law_of(ranker, at), u, zeros, codes, ranking[: len(u)])
        filled[at] = longest(trial)
        if filled[at] == UNLAWFUL and len(lapses):
            rule = weaken(trial, trial.law.copy(), lapses)
            blamed[at] = min(rule, blamed[at]) if blamed[at] >= 0 else rule
            filled[at] = RUNAWAY if rule == RUNAWAY else longest(trial)
        if filled[at] == RUNAWAY:
            return RUNAWAY
        for j in range(len(u)):
            best[starts[at] + j] = ranking[j] if j < filled[at] else -1
        short += filled[at] < len(trial.ranking)
    return short


@kernel
def exposure(
    scores: Array, starts: Array, codes: Array, shown: Array, lengths: Array, weights: Array
) -> Array:
    """Each item's part of `weights` in those rankings. Items equal in score and code share it."""
    result, bits, buckets = np.zeros(len(scores)), scores.view(np.uint64), 16 * len(weights)
    holder, tied = np.empty(buckets, np.int64), np.empty(buckets, np.int64)
    for at in range(len(lengths)):
        span = slice(starts[at], starts[at + 1])
        ranking = shown[starts[at] : starts[at] + lengths[at]]
        _share(bits[span], codes[span], ranking, weights, result[span], holder, tied)
    return result


@step
def _share(
    bits: Array,
    codes: Array,
    ranking: Array,
    weights: Array,
    out: Array,
    holder: Array,
    tied: Array,
) -> None:
    """`holder` is a hash table of the first item shown of each score and code."""
    holder, others = holder[: max(16 * len(ranking), 1)], False
    for bucket in range(len(holder)):
        holder[bucket], tied[bucket] = -1, 0
    for j in range(len(ranking)):
        bucket = _find(bits, codes, holder, ranking[j])
        holder[bucket] = ranking[j] if holder[bucket] < 0 else holder[bucket]
        out[holder[bucket]] += weights[j]
    for i in range(len(bits)):
        bucket = _find(bits, codes, holder, i)
        tied[bucket] += 1
        others |= (holder[bucket] >= 0) & (holder[bucket] != i)
    for bucket in range(len(holder) * others):
        if holder[bucket] >= 0:
            out[holder[bucket]] /= tied[bucket]
    for i in range(len(bits) * others):
        first = holder[_find(bits, codes, holder, i)]
        out[i] = out[first] if first >= 0 else 0.0


@step
def _find(bits: Array, codes: Array, holder: Array, i: int) -> int:
    """The bucket of item i's score and code, or else an empty one."""
    mixed = (bits[i] + np.uint64(codes[i])) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    bucket: Any = np.int64(mixed * np.uint64(len(holder)) >> np.uint64(32))
    while holder[bucket] >= 0:
        if (bits[holder[bucket]] == bits[i]) & (codes[holder[bucket]] == codes[i]):
            break
        bucket = bucket + 1 if bucket + 1 < len(holder) else 0
    return bucket
