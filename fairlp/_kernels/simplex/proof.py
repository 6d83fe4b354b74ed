"""Checking the answer, from its rankings alone."""

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import BOUNDS, COUNT, LEVEL, RATIO
from fairlp._kernels.simplex.pricing import evaluate
from fairlp._kernels.simplex.state import (
    FIRST,
    FLOOR,
    GAIN,
    LAST,
    LOWER,
    MERIT,
    RANKING,
    RULE,
    UPPER,
    VALUE,
    Array,
    Basis,
    Master,
    Ranker,
    Rules,
    magnitude,
)


@step
def mix(
    ranker: Ranker,
    terms: Array,
    master: Master,
    basis: Basis,
    greedy: float,
    m: Array,
    spare: Array,
) -> float:
    """Turn ``basis.x`` into weights; write the mixture's measures, and return its utility."""
    total, utility = 0.0, 0.0
    for p in range(master.size[0]):
        shown = basis.variable[p] == RANKING and basis.x[p] > 1e-15
        basis.x[p] = basis.x[p] / basis.norm[p] if shown else 0.0
        total += basis.x[p]
    for r in range(len(m)):
        m[r] = 0.0
    for p in range(master.size[0]):
        basis.x[p] /= total
        if basis.x[p] != 0:
            ranking = basis.ranking[p, : len(ranker.v)]
            utility += basis.x[p] * evaluate(ranker, terms, ranking, greedy, spare)
            for r in range(len(m)):
                m[r] += basis.x[p] * spare[r]
    return utility if total > 0 else np.nan


@step
def check(rules: Rules, limits: Array, state: Array, units: Array) -> tuple[float, float]:
    """The worst violation, and the ratio or widening that the goal's term has reached."""
    worst, reached = 0.0, 0.0
    for f in range(len(rules.terms)):
        rule, first, aimed = rules.terms[f, RULE], rules.terms[f, FIRST], f == rules.goal[0]
        over = under = -np.inf
        for r in range(first, rules.terms[f, LAST]):
            if not abs(state[VALUE, r]) < np.inf:
                return np.inf, 0.0
            if state[MERIT, r] > 0:
                above, below = state[VALUE, r] - state[UPPER, r], state[LOWER, r] - state[VALUE, r]
                if aimed and not rules.goal[1] <= r < rules.goal[2]:
                    worst = max(worst, above, below)
                else:
                    over, under = max(over, above), max(under, below)
        if rule == RATIO:
            ratio = -under / over if over > 0 else 1.0
            error, reach = limits[FLOOR, first] - ratio if over > 0 else 0.0, ratio
        else:
            error = max(over + under if rule == LEVEL else max(over, under), 0.0)
            reach = error * units[0, f] / (2 if rule == LEVEL else 1)
        worst, reached = (worst, reach) if aimed else (max(worst, error), reached)
    return worst, reached


@step
def unpriced(terms: Array, limits: Array, prices: Array) -> bool:
    """Whether some groups' ratio has no price, so that a tie could raise it at no cost."""
    found = False
    for f in range(len(terms)):
        rule, first, last = terms[f, RULE], terms[f, FIRST], terms[f, LAST]
        if rule == RATIO and first < last and limits[FLOOR, first] < 1:
            found |= magnitude(prices[first:last]) < 1e-9
        found |= rule == BOUNDS and terms[f, GAIN] == COUNT
    return found
