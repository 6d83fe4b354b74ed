"""From multipliers to the best ranking, and from a ranking to its column."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, step, unsigned
from fairlp.model import LOSS
from fairlp.ranking import ShortlistPrices, best_shortlist_ranking, slot_exposure
from fairlp.solvers.simplex.state import Master, Pricer, scatter


class Rounding(NamedTuple):
    """A multiplier y may be off by ``tolerance·(|y| + drift)``."""

    tolerance: float
    drift: float


@step
def set_prices(pricer: Pricer, master: Master, weight: float, rounding: Rounding) -> float:
    """Turn the rows' prices into the cells'. Return the `weight` on utility, or NaN on overflow.

    A surcharge the size of rounding hides rankings that gain only by rounding, such as those that
    show a group of tiny merit. It differs by measure, to settle ties the same way at any scale.
    """
    rows, measures, cells, steepest = master.rows, master.measures, pricer.cells, 0.0
    for i in range(1, len(rows)):
        measure = measures[unsigned(rows[i].measure)]
        measure.price = measure.surcharge = 0.0
    for i in range(1, len(rows)):
        measure = measures[unsigned(rows[i].measure)]
        measure.price += rows[i].sign * rows[i].price * measure.scale
        measure.surcharge += surcharge(rounding, rows[i].measure, rows[i].price) * measure.scale
    for goal in master.goals:
        if goal.gain == LOSS:
            weight += measures[goal.first].price
    for cell in pricer.runs.item_class:
        own, slope, offset = unsigned(cell), 0.0, 0.0
        for entry in range(unsigned(cells.first[own]), unsigned(cells.first[own + 1])):
            m, part = unsigned(cells.measure[entry]), cells.weight[entry]
            price = measures[m].price * part + measures[m].surcharge * abs(part)
            slope, offset = (slope + price, offset) if cells.scored[m] else (slope, offset + price)
        pricer.slope[own], pricer.offset[own] = slope, offset
        steepest += abs(slope * pricer.runs.scores[0]) + abs(offset)
    return weight if steepest + abs(weight * pricer.runs.scores[0]) < 1e300 else np.nan


@inline
def rank(pricer: Pricer, weight: float, ranking: Array) -> bool:
    """Find the best ranking at the cells' prices. False if a search under rules ran away."""
    prices = ShortlistPrices(weight, pricer.slope, pricer.offset)
    return best_shortlist_ranking(
        pricer.ranker, pricer.at, pricer.runs, prices, pricer.room, ranking
    )


@step
def surcharge(rounding: Rounding, measure: int, y: float) -> float:
    """What a row with the multiplier y adds to the price of its `measure`, whatever its sign."""
    return rounding.tolerance * (abs(y) + rounding.drift) * (1 + scatter(measure)) / 2


@step
def rank_greedily(pricer: Pricer) -> bool:
    """`rank` at no prices, into ``pricer.greedy``."""
    ranker, runs = pricer.ranker, pricer.runs
    for cell in runs.item_class:
        pricer.slope[cell] = pricer.offset[cell] = 0.0
    lawful = rank(pricer, 1.0, pricer.greedy)
    slot_exposure(ranker, ranker.v, runs.scores, pricer.greedy, pricer.greedy_attention)
    return lawful


@step
def evaluate(pricer: Pricer, master: Master, column: Array) -> tuple[float, float]:
    """Write the latest ranking's column, and return its loss and its utility."""
    rows, measures, cells, scores = master.rows, master.measures, pricer.cells, pricer.runs.scores
    for i in range(1, len(rows)):
        measures[unsigned(rows[i].measure)].value = 0.0
    loss, utility = _loss(pricer)
    for goal in master.goals:
        if goal.gain == LOSS:
            measures[goal.first].value = loss
    if pricer.ranker.separate:
        slot_exposure(pricer.ranker, pricer.ranker.w, scores, pricer.ranking, pricer.attention)
    for j in range(len(pricer.ranking)):
        place, exposure = unsigned(pricer.ranking[j]), pricer.attention[j]
        own = unsigned(pricer.owner[place])
        for entry in range(unsigned(cells.first[own]), unsigned(cells.first[own + 1])):
            m = unsigned(cells.measure[entry])
            gain = cells.weight[entry] * (scores[place] if cells.scored[m] else 1.0)
            measures[m].value += gain * exposure
    column[0] = 1.0
    for i in range(1, len(rows)):
        measure = measures[unsigned(rows[i].measure)]
        column[i] = rows[i].sign * measure.value * measure.scale
    return loss, utility


@step
def _loss(pricer: Pricer) -> tuple[float, float]:
    """Slot by slot, so that an outlier in its greedy place erases nothing."""
    ranker, scores = pricer.ranker, pricer.runs.scores
    slot_exposure(ranker, ranker.v, scores, pricer.ranking, pricer.attention)
    loss = utility = size = 0.0
    for j in range(len(pricer.ranking)):
        score, best = scores[unsigned(pricer.ranking[j])], scores[unsigned(pricer.greedy[j])]
        own, most = pricer.attention[j], pricer.greedy_attention[j]
        loss += (best - score) * own + best * (most - own)
        size += abs(best - score) * own + best * most * (most != own)
        utility += score * own
    return loss if loss > 2e-15 * size else 0.0, utility
