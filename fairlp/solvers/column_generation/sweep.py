"""One sweep of column generation: rank every shortlist at given prices, and add up the totals.

A ranking here is a row of places in its list's shortlist, with -1 in the slots that stay empty.
"""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, step, unsigned
from fairlp.hashing import advance
from fairlp.problem import add_exactly, add_to_limbs
from fairlp.ranking import (
    Prices,
    Ranker,
    Room,
    Rules,
    Runs,
    Shortlists,
    best_places,
    longest_list,
    new_ranker,
    new_room,
    runs_of,
)

ODD = np.uint64(0x9E3779B97F4A7C15)
OUTLYING = 100.0  # m scores with no outlier seldom span more than this times m² least gaps


class Swept(NamedTuple):
    """The lists that a sweep goes over."""

    shortlists: Shortlists
    filled: Array  # how many slots each fills
    v: Array
    w: Array
    stop: float


class Totals(NamedTuple):
    """A row for each bucket of lists."""

    bucket: Array  # each list's
    steps: Array  # each measure's
    limbs: Array  # (buckets, measures, 2): the groups' totals
    digits: Array  # (buckets, digits): the utility given up


@kernel
def rank(lists: Swept, rules: Rules, prices: Prices, which: Array, rankings: Array) -> int:
    """Write the best ranking of each of the lists `which`.

    Returns a list whose search for a lawful ranking passed its limit, or else -1.
    """
    longest = longest_list(lists.shortlists.base)
    ranker, room = new_ranker(lists.v, lists.w, lists.stop, longest, rules), new_room(longest)
    return _rank(lists, ranker, prices, room, which, rankings, np.empty(len(lists.v), np.int64))


@step
def _rank(
    lists: Swept, ranker: Ranker, prices: Prices, room: Room, which: Array, out: Array, best: Array
) -> int:
    for row, at in enumerate(which):
        filled = lists.filled[at]
        if not best_places(ranker, at, runs_of(lists.shortlists, at), prices, room, best[:filled]):
            return at
        for j in range(len(best)):
            out[row, j] = best[j] if j < filled else -1
    return -1


@kernel
def tally(lists: Swept, cells: Any, rankings: Array, greedy: Array, totals: Totals) -> None:
    """Add one ranking a list to its bucket's `totals`."""
    longest = longest_list(lists.shortlists.base)
    _tally(lists, cells, rankings, greedy, totals, np.zeros(longest))


@step
def _tally(
    lists: Swept, cells: Any, rankings: Array, greedy: Array, totals: Totals, shown: Array
) -> None:
    for at, bucket in enumerate(totals.bucket):
        runs, ranking = runs_of(lists.shortlists, at), rankings[at, : lists.filled[at]]
        add_exactly(totals.digits[bucket], _loss(lists, runs.scores, ranking, greedy[at]))
        reached = 1.0
        for j in range(len(ranking)):
            shown[unsigned(ranking[j])] = reached * lists.w[j]
            if lists.stop:
                reached *= 1.0 - lists.stop * runs.scores[unsigned(ranking[j])]
        _spend(runs, cells, shown, totals.steps, totals.limbs[bucket])


@step
def _loss(lists: Swept, scores: Array, ranking: Array, greedy: Array) -> float:
    """Slot by slot, so that an outlier which keeps its slot leaves no trace."""
    loss, reached, before, rounding = 0.0, 1.0, 1.0, 0.0
    for j in range(len(ranking)):
        score, best = scores[unsigned(ranking[j])], scores[unsigned(greedy[j])]
        loss += lists.v[j] * (before * best - reached * score)
        if lists.stop:  # to a user of endless patience every order is as good, but for rounding
            rounding += 2e-15 * lists.v[j] * before * best * (before != reached)
            reached *= 1.0 - lists.stop * score
            before *= 1.0 - lists.stop * best
    return loss if abs(loss) > rounding else 0.0


@step
def _spend(runs: Runs, cells: Any, shown: Array, steps: Array, limbs: Array) -> None:
    """Move each place's exposure out of `shown`, and into the totals that its cell feeds."""
    for r in range(len(runs.cell)):
        exposure = clicks = 0.0
        for place in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            exposure += shown[place]
            clicks += shown[place] * runs.scores[place]
            shown[place] = 0.0
        if exposure:
            for entry in range(cells.first[runs.cell[r]], cells.first[runs.cell[r] + 1]):
                m = unsigned(cells.measure[entry])
                gain = cells.weight[entry] * (clicks if cells.scored[m] else exposure)
                add_to_limbs(limbs, m, gain / steps[m])


@kernel
def survey(lists: Swept, greedy: Array, keys: Array, bits: Array) -> tuple[Array, Array, Array]:
    """Each list's greedy utility, the utility at stake in it, and a hash of its runs.

    `keys` has a hash of each cell, and `bits` is the shortlists' scores, read as integers.
    """
    utility, spread = np.zeros(len(greedy)), np.zeros(len(greedy))
    hashes = np.zeros(len(greedy), np.uint64)
    for at in range(len(greedy)):
        runs, ranking = runs_of(lists.shortlists, at), greedy[at, : lists.filled[at]]
        reached, weight = 1.0, 0.0
        for j in range(len(ranking)):
            utility[at] += reached * lists.v[j] * runs.scores[ranking[j]]
            weight += reached * lists.v[j]
            reached *= 1.0 - lists.stop * runs.scores[ranking[j]]
        spread[at] = weight * _spread(runs, ranking)
        hashes[at] = _hash(runs, keys, bits[lists.shortlists.base[at] :])
    return utility, spread, hashes


@step
def _spread(runs: Runs, greedy: Array) -> float:
    """The range of the greedy ranking's scores and each run's best, unless an outlier sets it."""
    last = runs.scores[greedy[0] if len(greedy) else 0]
    low, high, least, count = last, last, np.inf, len(greedy) + len(runs.cell)
    for i in range(count):
        score = runs.scores[greedy[i] if i < len(greedy) else runs.edges[i - len(greedy)]]
        if score != last:
            least = min(least, abs(score - last))
        low, high, last = min(low, score), max(high, score), score if i < len(greedy) else last
    if high == low:  # then what is at stake lies further down the runs
        for score in runs.scores:
            least = min(least, abs(score - last)) if score != last else least
        return least if least < np.inf else 0.0
    return count * least if high - low > OUTLYING * count * count * least else high - low


@step
def _hash(runs: Runs, keys: Array, bits: Array) -> np.uint64:
    """The ufuncs wrap around silently when run uncompiled too."""
    total = np.uint64(0)
    for r in range(len(runs.cell)):
        own = keys[runs.cell[r]]
        for place in range(unsigned(runs.edges[r]), unsigned(runs.edges[r + 1])):
            if runs.scores[place]:  # 0 and -0 differ in their bits
                own = np.add(np.multiply(own, ODD), bits[place])
        total = np.add(total, advance(own))
    return advance(total)
