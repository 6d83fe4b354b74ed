"""The subproblem: from multipliers to the best ranking, and from a ranking to its column.

Rankings here hold indices into the list's shortlist.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, segment_range, step, unsigned
from fairlp.model import COUNT, LOSS, SCORE, SHOWN
from fairlp.problem import ItemClasses
from fairlp.ranking import (
    PricingWorkspace,
    Ranker,
    Shortlist,
    ShortlistPrices,
    best_shortlist_ranking,
    score_origin,
    slot_exposure,
)
from fairlp.solvers.simplex.basis import ROUNDING, jitter
from fairlp.solvers.simplex.master import SimplexMaster

OUTLIER = 1e4  # an outlier is this many times further from the origin than all nearer scores


class Pricer(NamedTuple):
    """List `at`, ready to be ranked and measured."""

    ranker: Ranker
    at: int
    shortlist: Shortlist
    workspace: PricingWorkspace
    classes: ItemClasses
    class_of: Array  # for each candidate of this list
    prices: Array  # what each item class pays for a unit of each kind of gain, in a row for each
    ranking: Array  # the latest, with an entry for each slot that the list fills
    attention: Array  # what each of its slots gets
    greedy: Array  # the same two for the greedy ranking
    greedy_attention: Array


class DualNoise(NamedTuple):
    """Rounding may have moved a multiplier y by ``tolerance·(|y| + drift)``."""

    tolerance: float
    drift: float


@step
def surcharge(noise: DualNoise, measure: int, y: float) -> float:
    """What a row with the multiplier y adds to the price of its `measure`, whatever its sign.

    It is from half of the noise in y to all of it. So pricing passes over rankings whose reduced
    cost is only rounding, such as those that show a group of tiny merit. It differs by measure, so
    that it settles ties between groups, which rounding would settle differently at each scale.
    """
    return noise.tolerance * (abs(y) + noise.drift) * (1 + jitter(measure)) / 2


@step
def set_prices(pricer: Pricer, master: SimplexMaster, weight: float, noise: DualNoise) -> float:
    """Turn the rows' prices into the measures', and those into the item classes'.

    Returns the `weight` on utility, plus the price of any bound on the loss; or NaN on overflow.
    """
    measures, classes, prices = master.measures, pricer.classes, pricer.prices
    for row in master.rows[1:]:
        measure = measures[unsigned(row.measure)]
        measure.price = measure.surcharge = 0.0
    for row in master.rows[1:]:
        measure = measures[unsigned(row.measure)]
        measure.price += row.sign * row.price * measure.scale
        measure.surcharge += surcharge(noise, row.measure, row.price) * measure.scale
    for goal in master.goals:
        if goal.gain == LOSS:
            weight += measures[goal.first].price
    size, score = 0.0, pricer.shortlist.scores[0]
    for item_class in pricer.shortlist.item_class:
        c = unsigned(item_class)
        prices[COUNT, c] = prices[SCORE, c] = prices[SHOWN, c] = 0.0
        for entry in segment_range(classes.first, c):
            m, part = unsigned(classes.measure[entry]), classes.weight[entry]
            price = measures[m].price * part + measures[m].surcharge * abs(part)
            prices[unsigned(classes.gain[m]), c] += price
        size += abs(prices[SCORE, c] * score) + abs(prices[COUNT, c]) + abs(prices[SHOWN, c])
    return weight if size + abs(weight * score) < 1e300 else np.nan


@inline
def rank(pricer: Pricer, weight: float, ranking: Array) -> bool:
    """Write the best `ranking` at the classes' prices. False if a search passed its limit."""
    prices = ShortlistPrices(
        weight, pricer.prices[COUNT], pricer.prices[SCORE], pricer.prices[SHOWN]
    )
    return best_shortlist_ranking(
        pricer.ranker, pricer.at, pricer.shortlist, prices, pricer.workspace, ranking
    )


@step
def rank_greedily(pricer: Pricer) -> bool:
    """`rank` at no prices, into ``pricer.greedy``."""
    ranker, shortlist = pricer.ranker, pricer.shortlist
    for item_class in shortlist.item_class:
        pricer.prices[:, item_class] = 0.0
    # Under `assume_feasible`, caps may leave a shortlist fewer candidates than slots.
    finished = len(shortlist.scores) >= len(pricer.greedy) and rank(pricer, 1.0, pricer.greedy)
    slot_exposure(ranker, ranker.v, shortlist.scores, pricer.greedy, pricer.greedy_attention)
    return finished


@step
def write_column(pricer: Pricer, master: SimplexMaster, column: Array) -> tuple[float, float]:
    """Write the `column` of the latest ranking, and return its loss and its utility."""
    rows, measures, classes = master.rows, master.measures, pricer.classes
    ranker, scores = pricer.ranker, pricer.shortlist.scores
    for row in rows[1:]:
        measures[unsigned(row.measure)].gain = 0.0
    loss, utility = _loss_and_utility(pricer)
    for goal in master.goals:
        if goal.gain == LOSS:
            measures[goal.first].gain = loss
    if ranker.separate:
        slot_exposure(ranker, ranker.w, scores, pricer.ranking, pricer.attention)
    for j in range(len(pricer.ranking)):
        index = unsigned(pricer.ranking[j])
        c = unsigned(pricer.class_of[unsigned(pricer.shortlist.items[index])])
        gains = pricer.attention[j], pricer.attention[j] * scores[index], 1.0  # by their kind
        for entry in segment_range(classes.first, c):
            m = unsigned(classes.measure[entry])
            measures[m].gain += classes.weight[entry] * gains[classes.gain[m]]
    column[0] = 1.0
    for i in range(1, len(rows)):
        measure = measures[unsigned(rows[i].measure)]
        column[i] = rows[i].sign * measure.gain * measure.scale
    return loss, utility


@step
def _loss_and_utility(pricer: Pricer) -> tuple[float, float]:
    """The latest ranking's loss against the greedy one, and its utility.

    The loss is summed slot by slot. As a difference of two utilities, it would lose its digits to a
    huge score that both rankings show in the same slot.
    """
    ranker, scores = pricer.ranker, pricer.shortlist.scores
    slot_exposure(ranker, ranker.v, scores, pricer.ranking, pricer.attention)
    loss = utility = size = 0.0
    for j in range(len(pricer.ranking)):
        score, best = scores[unsigned(pricer.ranking[j])], scores[unsigned(pricer.greedy[j])]
        attention, best_attention = pricer.attention[j], pricer.greedy_attention[j]
        by_score = (best - score) * attention
        loss += by_score + best * (best_attention - attention)
        size += abs(by_score) + best * best_attention * (best_attention != attention)
        utility += score * attention
    return loss if loss > ROUNDING * size else 0.0, utility


@step
def loss_unit(pricer: Pricer) -> float:
    """The unit in which the objective counts utility: a guess at what fairness might cost.

    It is ``min(spread·Σv, 16·Σ|score|·attention)``, with the last sum over the greedy ranking. The
    spread is the scores' greatest distance from `score_origin`, leaving out the outliers. The
    second term caps the unit where the spread comes from low scores that are unlikely to be shown.
    Too small a unit only takes longer, where one too great would hide real differences.
    """
    scores, origin = pricer.shortlist.scores, score_origin(pricer.shortlist)
    spread, widest = np.inf, 0.0
    for score in scores:
        distance = abs(score - origin)
        spread, widest = min(spread, distance or np.inf), max(widest, distance)
    # The spread starts as the least distance above 0. Each pass extends it to the furthest score
    # within OUTLIER times it, and the passes end when one adds no score or none is left.
    previous = 0.0
    while previous < spread < widest:
        previous = spread
        for score in scores:
            distance = abs(score - origin)
            spread = max(spread, distance if distance <= OUTLIER * previous else 0.0)
    weight = greedy_size = 0.0
    for j, index in enumerate(pricer.greedy):
        weight += pricer.ranker.v[j]
        greedy_size += abs(scores[index]) * pricer.greedy_attention[j]
    unit = min(spread * weight, 16 * greedy_size or np.inf)
    return max(unit, 1e-200 * widest, 1e-290) if 0 < unit < np.inf else 1.0  # 1/unit is finite.
