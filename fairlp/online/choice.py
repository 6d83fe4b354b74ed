"""Choose a request's ranking from its priced scores, or *keys*, with ties in random order.

The keys are the `bonus` of `best_ranking`, so any prices of impressions follow them.

Under a floor on utility, the prices are scaled down until the ranking meets it. That is the same as
ranking by ``key + μ·score`` for the least μ ≥ 0 that does, which `meet_floor` finds.
"""

import numpy as np

from fairlp._jit import Array, routine, step
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking import FlooredList, Ranker, best_ranking, meet_floor, new_floor_search

JITTER = 1e-7  # Under a floor, keys get noise of up to this part of their range.
SLACK = 0.05  # A ranking that leaves only this part of the allowed loss unspent is good enough.


@routine
def rank_by(ranker: Ranker, seed: np.uint64, scores: Array, keys: Array, out: Array) -> bool:
    """Write the best ranking by `keys`, with ties in random order, and return whether one is found.

    `best_ranking` gives a tie to the first candidate, so they are shuffled. That takes as long as
    choosing the best, so a plain sort is first tried without it.
    """
    zeros = np.zeros(len(scores))
    codes = ranker.rules.codes
    if ranker.by_one_key and ranker.falling:
        best_ranking(ranker, 0, zeros, keys, scores, codes, out)
        if not _has_tie(keys, out):
            return True
    order = np.empty(len(scores), np.int64)
    half = np.uint64(32)  # For 32 random bits r, (r·n) >> 32 is uniform below n.
    for i in range(len(order)):  # This is the "inside-out" shuffle of Fisher and Yates.
        other = (splitmix64(np.add(seed, np.uint64(i))) >> half) * np.uint64(i + 1) >> half
        order[i] = order[other]
        order[other] = i
    if ranker.has_rules:
        codes = codes.take(order)
    shuffled = _keys_of(order, keys, len(scores))
    is_found = best_ranking(ranker, 0, zeros, shuffled, scores.take(order), codes, out)
    for slot in range(len(out)):
        out[slot] = order[out[slot]]
    return is_found


@routine
def _keys_of(items: Array, keys: Array, n: int) -> Array:
    """The keys of some of `n` candidates, and then any prices of their impressions."""
    own = np.empty(len(items) * (len(keys) // n))
    for at in range(len(own)):
        own[at] = keys[items[at] if at < len(items) else n + items[at - len(items)]]
    return own


@step
def _has_tie(keys: Array, ranking: Array) -> bool:
    """Whether a key in `ranking`, which is sorted, equals any other."""
    last = keys[ranking[-1]]
    ties = -1  # The last key equals itself.
    for i in range(len(keys)):
        ties += keys[i] == last
    for j in range(1, len(ranking)):
        ties += keys[ranking[j - 1]] == keys[ranking[j]]
    return ties > 0


@routine
def rank_above_floor(
    ranker: Ranker,
    seed: np.uint64,
    scores: Array,
    keys: Array,
    greedy: Array,
    allowed: float,
    affordable: float,
    ranking: Array,
) -> None:
    """Search between `greedy` and `ranking` for one that gives up at most `allowed` of the utility.

    It replaces `ranking`, unless a search under rules passes its limit.

    The search ranks several times, so it takes a shortlist. That leaves out the candidates whose
    key is below all of the greedy ranking's, or whose score is below all of the other's, since k
    candidates beat them at any μ. It also leaves out scores that are not `affordable` in any slot,
    as their prices would scale all the others down for nothing. Under rules or a cascade these
    tests are heuristics, but the greedy ranking always passes them, and it meets the floor.

    Noise in the keys breaks ties at random. It also lets equal candidates change places one at a
    time as μ moves. All at once, they might cost more than the floor allows, and so none would.
    """
    low_score = low_key = np.inf
    for j, item in enumerate(greedy):
        low_score = min(low_score, scores[item], max(scores[ranking[j]], affordable))
        low_key = min(low_key, keys[item])
    items, count = np.empty(len(scores), np.int64), 0
    for i in range(len(scores)):
        items[count] = i
        count += (scores[i] >= low_score) & ((keys[i] >= low_key) | (ranker.impression > 0))
    items = items[:count]
    bonus, codes = _keys_of(items, keys, len(scores)), ranker.rules.codes
    noise = JITTER * (max(bonus) - low_key)
    for i in range(count):
        bonus[i] += noise * uniform(splitmix64(np.add(seed, np.uint64(items[i]))))
    if ranker.has_rules:
        codes = codes.take(items)
    one = FlooredList(0, scores.take(items), bonus, codes, 0.0, allowed, np.inf, SLACK * allowed)
    search, best = new_floor_search(count, len(ranking)), ranking.copy()
    is_found = best_ranking(ranker, 0, search.zeros[:count], bonus, one.scores, codes, best)
    if is_found and meet_floor(ranker, one, best, search):
        for j, at in enumerate(search.safe if search.share[0] else best):
            ranking[j] = items[at]
