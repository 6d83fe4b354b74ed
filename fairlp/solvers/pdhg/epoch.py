"""The primal-dual iteration.

A step moves every list towards its priced scores, and then the prices towards the goals:

    exposure ← project(exposure + pace·priced scores)
    prices   ← each term's proximal step, at the totals of 2·new exposure − old exposure

Steps come in short epochs of reflected Halpern averaging. A price's own step is 1/(pace·bend),
where its bend counts the group's candidates that are free to move. That is often a hundredth of
them all, which would be the safe count, and it is what makes the method quick.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp.problem import Parts
from fairlp.solvers.pdhg.exchange import Exchange
from fairlp.solvers.pdhg.objectives import Budget
from fairlp.solvers.pdhg.point import Blend
from fairlp.solvers.pdhg.terms import Term

FIRST_PACE = 0.4  # the part of a top slot that a typical difference in score moves in one step
TRUST = 0.1  # the most of a top slot by which one step of a price may move a candidate
FALL = 0.5  # the least part of the price of utility that outlasts a step
FADE = 0.25  # the least part of a bend that outlasts an epoch


class State(NamedTuple):
    """The search between two epochs."""

    iterates: Parts
    totals: np.ndarray
    prices: np.ndarray
    bends: np.ndarray  # how fast each total is taken to rise with its price, at a pace of 1
    pace: float


def start(exchange: Exchange, at: State | None = None, scale: float = 1.0) -> State:
    """The exposures of `at`, or the greedy ones, with no prices yet. They will be about `scale`."""
    iterates, totals = exchange.begin() if at is None else at[:2]
    bends = np.maximum(exchange.counts / 5, 1.0)
    return State(iterates, totals, np.zeros(len(totals)), bends, FIRST_PACE * exchange.top / scale)


def run_epoch(
    exchange: Exchange, terms: Sequence[Term], first: State, length: int
) -> tuple[State, float]:
    """Take `length` steps and restart. Also returns how far exposure moved, over the prices."""
    iterates, totals, prices, bends, pace = first
    budgeted = any(isinstance(term, Budget) for term in terms)
    # The price of utility moves the same candidates as the others do: 1/4 + 1/1.35 < 1.
    shared = np.append(4.0, np.full(len(prices) - 1, 1.35 if budgeted else 1.02))
    trust, seen = np.full(len(prices), TRUST * exchange.top), np.zeros(len(prices))
    for count in range(1, length + 1):
        blend = Blend(count / (count + 1), count == length, budgeted)
        iterates, sums = exchange.step(iterates, pace * prices, blend)
        ahead = 2 * sums.totals - totals
        seen = np.maximum(seen, shared * sums.bends)
        bends = np.maximum(bends, seen)
        answer = respond(terms, ahead, prices, pace * bends)
        # A group with nothing free to move has no bend, and its price would leap. That of utility
        # may grow by a part of itself, since a budget of nothing drives it up without end.
        trust[0] = TRUST * exchange.top + pace * abs(prices[0]) / 5
        needed = np.minimum(abs(answer - prices) * pace * bends / trust, exchange.counts)
        if (needed > 1.5 * bends).any():
            bends = np.maximum(bends, needed)
            answer = respond(terms, ahead, prices, pace * bends)
        # At no price on utility, any outlier would be shown.
        answer[0] = max(answer[0], FALL * prices[0] * budgeted)
        seen = np.maximum(seen, np.minimum(needed, bends))
        totals = first.totals + blend.reflected * (ahead - first.totals)
        prices = first.prices + blend.reflected * (2 * answer - prices - first.prices)
    noise = (1e-14 * exchange.top) ** 2
    balance = (sums.moved + noise) / ((bends * (pace * (answer - first.prices)) ** 2).sum() + noise)
    # While an outlier moved, utility had a bend that would take scores of epochs to fade.
    bends[0] = min(bends[0], 100 * exchange.counts[0])
    bends = np.maximum(FADE * bends, np.where(seen > 0, seen, np.minimum(bends, 1.0)))
    return State(iterates, sums.totals, answer, bends, pace), float(np.sqrt(balance))


def respond(
    terms: Sequence[Term], totals: np.ndarray, prices: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Every term's proximal step. A total that is in no term has no price."""
    aimed, answer = totals - steps * prices, np.zeros(len(prices))
    for term in terms:
        answer[term.span] = term.respond(aimed[term.span], steps[term.span])
    return answer
