"""The work that column generation does on each part of the lists, wherever that part lives."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp import _kernels
from fairlp.model.members import Members, owners_of, scatter, starts_of
from fairlp.model.problem import Problem
from fairlp.results.mixture import Mixture
from fairlp.solvers.pooled.parts import Parts
from fairlp.solvers.pooled.totals import add_up, exact_sum, no_digits

# Up to this many slots, insertion beats sorting the lists.
INSERTION_LIMIT = 128
EXPONENTS = 1100  # no float's binary exponent is further from 0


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
        lists, cells = problem.lists, problem.cells()
        self.slots, self.bucket_count = lists.slots, buckets
        self.cells = cells._replace(codes=cells.codes[:0].copy())
        self.members = Members(cells.first, cells.measure, cells.weight)
        scores, codes, count, k = lists.scores, cells.codes, self.members.size, lists.slots.k
        ordered = max(k, count) > INSERTION_LIMIT
        if ordered:
            order = np.lexsort((-scores, codes, lists.owners()))
            scores, codes = scores[order], codes[order]
        worst = bool(cells.scored.any())
        self.runs = _kernels.runs.build(scores, lists.starts, codes, count, k, worst, ordered)

        self.greedy = self._rank(np.eye(1, 1 + len(cells.scored))[0], np.arange(lists.size))
        v, bits = self.slots.position_weights, self.runs[3].view(np.uint64)
        self.greedy_utility, self.hashes, self.spreads = _kernels.sweep.survey(
            self.runs, self.greedy, v, self.slots.stop, _cell_keys(self.members), bits
        )
        self.buckets = (self.hashes % np.uint64(buckets)).astype(np.int64)

    def sample(self, problem: Problem, one_in: int) -> Problem:
        """About one list in `one_in` of the `problem` that this shard was cut from."""
        return problem.take(np.flatnonzero(self.hashes < np.uint64(2**64 // one_in)))

    def sweep(self, costs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A row for each bucket, when every list takes its best ranking at `costs`: the limbs of
        its groups' totals, and then the digits of its loss."""
        everyone, slots = np.arange(len(self.buckets)), self.slots
        rankings = self._rank(costs, everyone) if costs[1:].any() else self.greedy
        limbs = np.zeros((self.bucket_count, len(steps), 2), np.int64)
        digits = no_digits(self.bucket_count)
        v, w = slots.position_weights, slots.exposure_weights
        _kernels.sweep.tally(
            self.runs,
            rankings,
            self.greedy,
            v,
            w,
            slots.stop,
            self.cells,
            self.buckets,
            steps,
            limbs,
            digits,
        )
        return np.hstack((limbs.reshape(self.bucket_count, -1), digits))

    def follow(self, problem: Problem, plan: Plan) -> Mixture:
        """Each list's policy under `plan`, in the `problem` that this shard was cut from."""
        first = starts_of((plan.weights > 0).sum(axis=1)[self.buckets])
        weights, rankings = np.empty(first[-1]), np.empty((first[-1], self.slots.k), np.int32)
        row = first[:-1].copy()
        for costs, shares in zip(plan.costs, plan.weights.T, strict=True):
            which = np.flatnonzero((shares > 0)[self.buckets])
            found = self._rank(costs, which) if costs[1:].any() else self.greedy[which]
            rankings[row[which]], weights[row[which]] = found, shares[self.buckets[which]]
            row[which] += 1
        lists, codes = problem.lists, problem.cells().codes
        blocks = np.zeros(len(codes), np.int32)
        _kernels.runs.locate(
            lists.scores,
            lists.starts,
            codes,
            self.members.size,
            *self.runs,
            first,
            rankings,
            blocks,
        )
        return Mixture(lists.starts, first, weights, rankings, blocks)

    def _rank(self, costs: np.ndarray, which: np.ndarray) -> np.ndarray:
        scored, slots = self.cells.scored, self.slots
        slope, offset = (self.members.dot(costs[1:] * each) * 1.0 for each in (scored, ~scored))
        # Where exposure has no price the weights w play no part, and a sort will do.
        separate = bool(slots.separate and costs[1:].any())
        return _kernels.sweep.rank(*self.runs, which, costs[0], slope, offset, *slots[:3], separate)


def _cell_keys(cells: Members) -> np.ndarray:
    """A hash of what each cell feeds. Its number may differ from part to part."""
    keys = np.zeros(cells.size, np.uint64)
    terms = scatter(
        scatter(cells.group.astype(np.uint64) + np.uint64(1)) ^ cells.weight.view(np.uint64)
    )
    np.add.at(keys, owners_of(cells.first), terms)
    return keys


def typical_spread(shards: Parts) -> float:
    """The sum of the lists' spreads, as if none were far above the lowest quarter's."""
    counts = np.cumsum(add_up(shards, _exponents))
    if not counts[-1]:
        return 0.0
    quartile = int(np.searchsorted(counts, counts[-1] / 4))
    top = min(quartile + 12, len(counts) - 1)
    kept = exact_sum(shards, partial(_spreads_below, limit=2.0 ** (top - EXPONENTS)))
    return kept * counts[-1] / counts[top]


def _exponents(shard: Shard) -> np.ndarray:
    exponents = np.frexp(shard.spreads[shard.spreads > 0])[1]
    return np.bincount(exponents + EXPONENTS, minlength=2 * EXPONENTS)


def _spreads_below(shard: Shard, limit: float) -> np.ndarray:
    return shard.spreads[shard.spreads < limit]
