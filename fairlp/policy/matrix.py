"""A ranking policy that is given by its matrix, and decomposed into rankings on demand."""

import numpy as np

from fairlp._jit import Array
from fairlp.inputs import Lists
from fairlp.locks import cached_property
from fairlp.policy.birkhoff import Entries, peel, peel_all
from fairlp.policy.mixture import Terms, furthest_behind, heaviest_first

# A policy keeps its rankings between draws if they cannot have more entries than this.
KEPT = 2_000_000

POOR = 0.9  # a ranking with less than this part of the mean utility is worth improving
ROUNDS = 6  # of balancing; each may double the number of rankings


class MatrixPolicy:
    """A `Policy` for a matrix whose columns sum to 1.

    A matrix has many decompositions. Given a list to `balance`, the policy seeks one whose rankings
    are about equally useful on it.
    """

    def __init__(self, matrix: Array, balance: Lists | None = None) -> None:
        self._matrix, self._balance = matrix, balance

    def exposure(self, weights: Array, lists: Lists | None = None) -> Array:
        return self._matrix @ weights

    def matrix(self) -> Array:
        return self._matrix

    def decompose(self) -> Terms:
        weights, rankings = self._kept or peel_all(Entries.of(self._matrix))
        return weights / weights.sum(), rankings.copy()

    def sequence(self, size: int, lists: Lists) -> Array:
        weights, rankings = self.decompose()
        return rankings[furthest_behind(weights, size)]

    def draw(self, size: int, seed: int) -> Array:
        """Each draw is the ranking at which the running weight passes a uniform number."""
        chances = np.random.default_rng(seed).random(size)
        drawn = np.empty((size, self._matrix.shape[1]), np.int64)
        for weights, rankings in [self._kept] if self._kept else peel(Entries.of(self._matrix)):
            pending, ends = chances >= 0, np.cumsum(weights)
            if not (len(weights) and pending.any()):
                break
            # A draw beyond this run has its last ranking until a later run reaches it, if one does.
            drawn[pending] = rankings[np.searchsorted(ends[:-1], chances[pending], "right")]
            chances -= ends[-1]
        return drawn

    @cached_property
    def _kept(self) -> Terms | None:
        entries = Entries.of(self._matrix)
        if entries.most_entries > KEPT:
            return None
        terms = peel_all(entries)
        if self._balance is not None:
            for _ in range(ROUNDS):
                terms = _balanced(*terms, self._balance)
        return terms


def _balanced(weights: Array, rankings: Array, lists: Lists) -> Terms:
    """Let the poor rankings, from the worst up, trade slots with equal weights of the best ones.

    A trade leaves the matrix as it was. This uses up `weights`.
    """
    values = lists.scores[rankings] * lists.slots.position_weights
    utility = values.sum(axis=1)
    mean, rising = weights @ utility, np.argsort(utility, kind="stable")
    rich = rising[utility[rising] > mean].tolist()
    new_weights, new_rankings = [], []
    for poor in rising[utility[rising] < POOR * mean]:
        while rich and weights[poor] > 0:
            best = rich[-1]
            pair = [poor, best]
            traded = _slots_to_trade(rankings[poor], rankings[best], values[best] - values[poor])
            if not traded.any():
                break
            weight = weights[pair].min()
            new_rankings.append(np.where(traded, rankings[pair[::-1]], rankings[pair]))
            new_weights += [weight, weight]
            weights[pair] -= weight
            if weights[best] == 0:
                rich.pop()
    return heaviest_first(np.append(weights, new_weights), np.vstack([rankings, *new_rankings]))


def _slots_to_trade(poor: Array, rich: Array, gains: Array) -> Array:
    """The slots whose exchange brings two rankings closer in utility, chosen greedily.

    `gains` is what each slot would add to the poor ranking. So that neither shows an item twice,
    they exchange only whole alternating paths and cycles.
    """
    slot_of = {item: slot for slot, item in enumerate(poor.tolist())}
    incoming, traded, gap = rich.tolist(), np.zeros(len(poor), bool), gains.sum()
    # A path starts at an item that the rich ranking lacks. Once those are done, cycles are left.
    for item in [*sorted(slot_of.keys() - incoming), *slot_of]:
        path = []
        while item in slot_of:
            path.append(slot_of.pop(item))
            item = incoming[path[-1]]
        gain = gains[path].sum()
        if 0 < gain < 0.95 * gap:  # taking all of the gap would only swap the two rankings
            traded[path] = True
            gap -= 2 * gain
    return traded
