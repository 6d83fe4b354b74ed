"""A matrix's decomposition, rearranged so that its rankings are about equally useful."""

import numpy as np

from fairlp.inputs import Lists
from fairlp.locks import cached_property
from fairlp.policy.birkhoff import MatrixPolicy, Terms

POOR = 0.9  # a ranking with less than this part of the mean utility is worth improving
ROUNDS = 6  # each may double the number of rankings


class BalancedPolicy(MatrixPolicy):
    """A `MatrixPolicy` whose poor rankings trade slots with its best, which keeps the matrix."""

    def __init__(self, matrix: np.ndarray, lists: Lists) -> None:
        super().__init__(matrix)
        self._lists = lists

    @cached_property
    def _kept(self) -> Terms | None:
        terms = MatrixPolicy(self._matrix)._kept
        if terms is not None:
            for _ in range(ROUNDS):
                terms = _balance(terms, self._lists)
        return terms


def _balance(terms: Terms, lists: Lists) -> Terms:
    """Pair the poor rankings, from the worst up, with equal weights of those above the mean."""
    weights, rankings = terms[0].copy(), terms[1]
    values = lists.scores[rankings] * lists.slots.position_weights
    utility = values.sum(axis=1)
    mean, rising = weights @ utility, np.argsort(utility, kind="stable")
    rich = rising[utility[rising] > mean].tolist()
    new_weights, new_rankings = [], []
    for poor in rising[utility[rising] < POOR * mean]:
        while rich and weights[poor] > 0:
            best = rich[-1]
            traded = _slots_to_trade(rankings[poor], rankings[best], values[best] - values[poor])
            if not traded.any():
                break
            pair, weight = rankings[[poor, best]], min(weights[poor], weights[best])
            new_rankings += [np.where(traded, pair[::-1], pair)]
            new_weights += [weight, weight]
            weights[[poor, best]] -= weight
            if weights[best] == 0:
                rich.pop()
    weights, rankings = np.append(weights, new_weights), np.vstack([rankings, *new_rankings])
    heaviest = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return weights[heaviest], rankings[heaviest]


def _slots_to_trade(poor: np.ndarray, rich: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The slots whose exchange brings two rankings closest in utility, chosen greedily.

    `gains` is what each slot would add to the poor ranking.
    """
    slot_gains, traded = gains.tolist(), np.zeros(len(poor), bool)
    paths = [(sum(slot_gains[j] for j in path), path) for path in _alternating_paths(poor, rich)]
    gap = sum(slot_gains)
    for gain, path in sorted(paths, reverse=True):
        if 0 < gain < 0.95 * gap:  # taking all of the gap would only swap the two
            traded[path] = True
            gap -= 2 * gain
    return traded


def _alternating_paths(first: np.ndarray, second: np.ndarray) -> list[list[int]]:
    """The sets of slots that two rankings can exchange without showing an item twice."""
    slot_of = {item: slot for slot, item in enumerate(first.tolist())}
    incoming, paths = second.tolist(), []
    # A path starts at an item that `second` lacks. Once those are done, only cycles are left.
    for item in [*sorted(slot_of.keys() - incoming), *slot_of]:
        path = []
        while item in slot_of:
            path.append(slot_of.pop(item))
            item = incoming[path[-1]]
        if path:
            paths.append(path)
    return paths
