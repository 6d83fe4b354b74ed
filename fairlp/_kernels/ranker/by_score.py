"""Each list's best lawful ranking by score, which is what "greedy" means under rules."""

from typing import Any

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import kernel, step
from fairlp._kernels.ranker.law import BEGIN, BOUND, END, LEAST, MOST, RUNAWAY, UNCAPPED, UNLAWFUL
from fairlp._kernels.ranker.lawful import lawful_ranking
from fairlp._kernels.ranker.state import Ranker, Rules, law_of, new_ranker


@kernel
def rankings(
    scores: Array,
    starts: Array,
    v: Array,
    rules: Rules,
    some: tuple[int, int],
    shown: Array,
    lengths: Array,
) -> int:
    """For `some` lists, write the best of the longest lawful rankings where the scores start.

    A length may be `UNLAWFUL`. Returns how many lists fall short of their slots, or `RUNAWAY`.
    """
    longest, short = 0, 0
    for at in range(some[0], some[1]):
        longest = max(longest, starts[at + 1] - starts[at])
    ranker, bonus = new_ranker(v, v, 0.0, longest, rules), np.zeros(longest)
    ranking = np.empty(len(v), np.int64)
    for at in range(some[0], some[1]):
        u, codes = scores[starts[at] : starts[at + 1]], rules.codes[starts[at] : starts[at + 1]]
        lengths[at] = _longest(ranker, law_of(ranker, at), u, bonus, codes, ranking)
        if lengths[at] == RUNAWAY:
            return RUNAWAY
        for j in range(len(u)):
            shown[starts[at] + j] = ranking[j] if j < lengths[at] else -1
        short += lengths[at] < min(len(u), len(v))
    return short


@step
def _longest(
    ranker: Ranker, law: Array, u: Array, bonus: Array, codes: Array, ranking: Array
) -> int:
    for i in range(len(u)):
        ranker.keys[i] = u[i]
    k, shortest, capped = min(len(u), len(ranking)), 0, False
    for row in range(1, len(law)):
        shortest = max(shortest, law[row, BEGIN] + law[row, LEAST] if law[row, LEAST] else 0)
        capped |= law[row, MOST] < UNCAPPED and law[row, BOUND] == row
    length = k
    while length >= (shortest if capped else k):
        found = lawful_ranking(ranker, law, u, bonus, codes, ranking[:length])
        if found in (length, RUNAWAY):
            return found
        length = min(found, _room(law, codes, k, ranker.counts))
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
