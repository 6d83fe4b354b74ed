"""The best mixture of rankings that gives up no more than some utility.

Give the floor on utility a multiplier μ ≥ 0, which adds to the price of utility. The best ranking's
priced value is convex and piecewise linear in μ, and each ranking is one of its lines. The search
keeps one ranking under the floor and one above it, and ranks again at the μ where their lines
cross (Eisner and Severance, 1976). Once that finds nothing better, both are best at that μ, and the
mixture of them that lies on the floor is optimal.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, copy_into, routine, step
from fairlp.ranking.best import best_ranking
from fairlp.ranking.ranker import Ranker

MAX_CROSSINGS = 200  # Each one finds a new line, and a list seldom needs ten.


class FlooredList(NamedTuple):
    """The list at position `at`, which may give up `allowed` of its greedy utility.

    Its candidates earn as in `ranker.earning`, with ``(price + μ)·scores`` for their worth.
    """

    at: int
    scores: Array
    bonus: Array
    codes: Array  # of the rules
    price: float
    allowed: float
    cap: float  # the greatest μ: what each unit beyond `allowed` costs. If infinite, none is spent
    slack: float  # the search may stop at a `safe` ranking that is this near the floor


class FloorSearch(NamedTuple):
    """The workspace of `meet_floor`, whose first two fields also hold its answer."""

    safe: Array  # a ranking that meets the floor
    share: Array  # its one entry is that ranking's weight in the mixture
    trial: Array
    worth: Array
    zeros: Array


@routine
def new_floor_search(longest: int, k: int) -> FloorSearch:
    """For lists of up to `longest` candidates and `k` slots."""
    rankings, reals = np.empty((2, k), np.int64), np.zeros((2, 2 * longest))
    return FloorSearch(rankings[0], np.zeros(1), rankings[1], reals[0], reals[1])


@apart
def meet_floor(ranker: Ranker, one: FlooredList, ranking: Array, search: FloorSearch) -> int:
    """Turn the best `ranking` at μ = 0, which misses the floor, into the best mixture.

    That mixes the new `ranking` with ``search.safe``. Returns 0 if a search under rules passed its
    limit, and otherwise 1.
    """
    k, scores = len(ranking), one.scores
    safe, trial, worth = search.safe[:k], search.trial[:k], search.worth[: len(scores)]
    if not best_ranking(ranker, one.at, scores, search.zeros, scores, one.codes, safe):
        return 0
    # Counting the scores from this origin loses the fewest digits. A cascade needs them unshifted.
    origin = 0.0 if ranker.stop > 0 else _nearest_to_zero(scores)
    safe_utility, safe_bonus = _line(ranker, one, origin, safe)
    utility, bonus = _line(ranker, one, origin, ranking)
    least, search.share[0] = safe_utility - one.allowed, 0.0
    for _ in range(MAX_CROSSINGS if utility < least else 0):
        crossing = (bonus - safe_bonus) / (safe_utility - utility)
        price = min(max(crossing, one.price), one.price + one.cap)
        search.share[0] = 0.0 if crossing > price else (least - utility) / (safe_utility - utility)
        for i in range(len(scores)):
            worth[i] = price * (scores[i] - origin)
        if not best_ranking(ranker, one.at, worth, one.bonus, scores, one.codes, trial):
            return 0
        new_utility, new_bonus = _line(ranker, one, origin, trial)
        rounding = 1e-14 * (abs(price * utility) + abs(bonus) + abs(safe_bonus))
        if not price * (new_utility - utility) + (new_bonus - bonus) > rounding:
            break
        if new_utility < least:
            utility, bonus, replaced = new_utility, new_bonus, ranking
        else:
            safe_utility, safe_bonus, replaced = new_utility, new_bonus, safe
        copy_into(replaced, trial)
        if safe_utility - least < one.slack:
            break
    return 1


@step
def _nearest_to_zero(scores: Array) -> float:
    low = high = scores[0]
    for score in scores:
        low, high = min(low, score), max(high, score)
    return min(max(0.0, low), high)


@step
def _line(ranker: Ranker, one: FlooredList, origin: float, ranking: Array) -> tuple[float, float]:
    """A ranking's utility, and the bonus that it earns."""
    utility, bonus, reach = 0.0, 0.0, 1.0
    for j, item in enumerate(ranking):
        utility += (one.scores[item] - origin) * (ranker.v[j] * reach)
        bonus += one.bonus[item] * (ranker.w[j] * reach)
        reach *= 1 - ranker.stop * one.scores[item]
        if ranker.impression:
            bonus += one.bonus[len(one.scores) + item] * ranker.impression
    return utility, bonus
