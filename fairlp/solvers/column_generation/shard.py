"""The work that column generation does on each part of the lists, wherever that part lives."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.inputs import owners_of, starts_of
from fairlp.policy import Mixture
from fairlp.problem import Problem, class_hashes, no_digits
from fairlp.ranking import NO_RULES, Prices, Shortlists, build, locate
from fairlp.solvers.column_generation.sweep import Swept, Totals, rank, survey, tally


class Plan(NamedTuple):
    """The policy of all the lists: those in bucket b follow ``costs[i]`` with ``weights[b, i]``.

    Costs are a weight on utility, and then what a unit of gain costs in each measure.
    """

    costs: np.ndarray  # (sweeps, 1 + measures)
    weights: np.ndarray  # (buckets, sweeps)


class Shard:
    """A part cut down to the scores that can matter. Sweeps read nothing else.

    A hash of those scores and their cells picks each list's bucket, and whether a sample holds it.
    So equal lists get one policy, wherever they stand and however their items are ordered.
    """

    def __init__(self, problem: Problem, buckets: int) -> None:
        lists, cells, slots = problem.lists, problem.item_classes(), problem.lists.slots
        self._rules, self._cells = problem.rules, cells._replace(codes=cells.codes[:0].copy())
        count = len(cells.first) - 1
        # Where each of the cells' entries adds its cost: to its cell's offset, or to its slope.
        self._terms = owners_of(cells.first) + count * cells.scored[cells.measure]
        self._blocks = np.zeros(len(lists.scores), np.int32)  # untouched but for ties, so small
        fields = build(
            lists.scores,
            lists.starts,
            cells.codes,
            count,
            self._rule_arrays(),
            slots.k,
            bool(cells.scored.any() or slots.stop),
            self._blocks,
        )
        shortlists = Shortlists(*fields)
        v, w = slots.position_weights, slots.exposure_weights
        self._lists = Swept(shortlists, lists.filled(), v, w, slots.stop)

        # Where exposure has no price its weights play no part, and a sort will do.
        unpriced, everyone = np.eye(1, 1 + len(cells.scored))[0], np.arange(lists.size)
        self._greedy = self._rank(self._lists._replace(w=v), unpriced, everyone)
        self.greedy_utility, self.spreads, self._hashes = survey(
            self._lists, self._greedy, class_hashes(cells), shortlists.scores.view(np.uint64)
        )
        self._buckets, self._bucket = buckets, (self._hashes % np.uint64(buckets)).astype(np.int64)

    def sample(self, problem: Problem, one_in: int) -> Problem:
        """About one list in `one_in` of the `problem` that this shard was cut from."""
        return problem.take(np.flatnonzero(self._hashes < np.uint64(2**64 // one_in)))

    def sweep(self, costs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A row for each bucket, when every list takes its best ranking at `costs`: the limbs of
        its groups' totals, and then the digits of its loss."""
        rankings = self._best(costs, np.arange(len(self._bucket)))
        limbs, digits = np.zeros((self._buckets, len(steps), 2), np.int64), no_digits(self._buckets)
        totals = Totals(self._bucket, steps, limbs, digits)
        tally(self._lists, self._cells, rankings, self._greedy, totals)
        return np.hstack((limbs.reshape(self._buckets, -1), digits))

    def follow(self, problem: Problem, plan: Plan) -> Mixture:
        """Each list's policy under `plan`, in the `problem` that this shard was cut from."""
        first = starts_of((plan.weights > 0).sum(axis=1)[self._bucket])
        weights, rankings = np.empty(first[-1]), np.empty((first[-1], len(self._lists.v)), np.int32)
        row = first[:-1].copy()
        for costs, shares in zip(plan.costs, plan.weights.T, strict=True):
            which = np.flatnonzero((shares > 0)[self._bucket])
            rankings[row[which]] = self._best(costs, which)
            weights[row[which]] = shares[self._bucket[which]]
            row[which] += 1
        shortlists = self._lists.shortlists
        locate(shortlists.base, shortlists.items, first, rankings)
        return Mixture(problem.lists.starts, first, weights, rankings, self._blocks)

    def _best(self, costs: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self._rank(self._lists, costs, which) if costs[1:].any() else self._greedy[which]

    def _rank(self, lists: Any, costs: np.ndarray, which: np.ndarray) -> np.ndarray:
        cells, count = self._cells, len(self._cells.first) - 1
        by_cell = np.bincount(self._terms, cells.weight * costs[1:][cells.measure], 2 * count)
        offset, slope = by_cell.astype(float).reshape(2, count)
        prices = Prices(float(costs[0]), slope, offset)
        rankings = np.empty((len(which), len(lists.v)), np.int32)
        stuck = rank(lists, self._rule_arrays(), prices, which, rankings)
        if self._rules is not None and stuck >= 0:
            raise self._rules.runaway(stuck)
        return rankings

    def _rule_arrays(self) -> Any:
        return NO_RULES if self._rules is None else self._rules.arrays
