"""The work that the pooled solver does on each part of the lists, wherever that part lives.

Every function here returns either something to keep beside its part, or a few totals.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from threading import Lock
from typing import Any, NamedTuple, Protocol

import numpy as np

from fairlp import _kernels
from fairlp._kernels.kinds import BOUNDS, COUNT, SCORE, TOTAL
from fairlp.model.attention import Slots
from fairlp.model.problem import LeftOut, Problem
from fairlp.model.rows import Rows
from fairlp.results.mixture import Mixture
from fairlp.threads import chunks, in_threads

# Up to this many slots and cells, insertion beats sorting the lists.
INSERTION_LIMIT = 128


Work = Callable[..., Any]

PART_ITEMS = 1_000_000  # enough to hide Python's overhead, and few enough that Ctrl-C acts at once


class Parts(Protocol):
    """Things that stay where they are, and to which work is sent.

    `work` is called with a part, and then with the part at the same place in each of `others`.
    """

    def keep(self, work: Work, *others: Any) -> "Parts":
        """The results of `work`, each left beside its part."""

    def collect(self, work: Work, *others: Any) -> list[Any]:
        """The results of `work`, brought here."""

    def reduce(self, combine: Callable[[Any, Any], Any], work: Work, *others: Any) -> Any:
        """The results of `work`, combined in any order, and never all held at once."""

    def only(self, wanted: Sequence[object]) -> "Parts":
        """The parts for which `wanted` is true."""


class LocalParts(NamedTuple):
    """`Parts` in this process, worked on in threads."""

    parts: list[Any]

    def keep(self, work: Work, *others: "LocalParts") -> "LocalParts":
        return LocalParts(self.collect(work, *others))

    def collect(self, work: Work, *others: "LocalParts") -> list[Any]:
        return in_threads(lambda each: work(*each), self._zip(others))

    def reduce(self, combine: Callable[[Any, Any], Any], work: Work, *others: "LocalParts") -> Any:
        zipped, lock, held = self._zip(others), Lock(), []

        def fold(each: tuple[Any, ...]) -> None:
            result = work(*each)
            with lock:
                held.append(combine(held.pop(), result) if held else result)

        in_threads(fold, zipped)
        return held.pop()

    def only(self, wanted: Sequence[object]) -> "LocalParts":
        return LocalParts(list(compress(self.parts, wanted)))

    def _zip(self, others: Sequence["LocalParts"]) -> list[tuple[Any, ...]]:
        return list(zip(self.parts, *(each.parts for each in others), strict=True))


def split(problem: Problem) -> LocalParts:
    """A problem as parts of consecutive lists."""
    slots = problem.lists.slots
    items = PART_ITEMS // (slots.k if slots.separate else 1)
    return LocalParts([problem.take(which) for which in chunks(problem.lists.starts, items)])


class Part(NamedTuple):
    """Some of the lists. A list's hash picks its bucket, and whether a sample holds it."""

    problem: Problem
    hashes: np.ndarray  # uint64


def hash_keys(keys: np.ndarray) -> np.ndarray:
    """Scatter 64-bit keys, with the finaliser of MurmurHash3."""
    x = keys.astype(np.uint64)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ (x >> np.uint64(33))) * np.uint64(factor)
    return x ^ (x >> np.uint64(33))


def take_sample(parts: Parts, one_in: int) -> Parts | None:
    """About one list in `one_in`, with fresh hashes for sampling again; None if that is none."""
    few = parts.keep(partial(_sample, one_in=one_in))
    sizes = few.collect(_size)
    return few.only(sizes) if any(sizes) else None


def _size(part: Part) -> int:
    return len(part.hashes)


def _sample(part: Part, one_in: int) -> Part:
    which = np.flatnonzero(part.hashes < np.uint64(2**64 // one_in))
    return Part(part.problem.take(which), hash_keys(part.hashes[which]))


class Census(NamedTuple):
    """What must be known of all the lists before anything can be added up in fixed point."""

    rows: tuple[Rows, ...]  # without items
    slots: Slots
    filled: np.ndarray  # how many lists fill 0, 1, ... k slots
    width: float  # the greatest range of scores in one list
    height: float  # the greatest absolute score
    counts: list[np.ndarray]  # for each of `rows`: each group's candidates, then those outside
    peaks: list[np.ndarray]  # likewise, their greatest absolute score or coefficient

    @property
    def size(self) -> int:
        """The number of lists."""
        return int(self.filled.sum())

    def total(self, weights: np.ndarray) -> float:
        """The slots' `weights`, summed over all lists."""
        return float(self.filled[1:] @ np.cumsum(weights))


def take_census(parts: Parts) -> Census:
    """The census of every `Part`."""
    rows, slots, filled, widths, heights, counts, peaks = zip(*parts.collect(_census), strict=True)
    return Census(
        rows[0],
        slots[0],
        np.sum(filled, axis=0),
        max(widths),
        max(heights),
        [np.sum(each, axis=0) for each in zip(*counts, strict=True)],
        [np.max(each, axis=0) for each in zip(*peaks, strict=True)],
    )


def _census(part: Part) -> Census:
    lists, rows = part.problem.lists, part.problem.rows
    found = [
        _kernels.sweep.census(
            lists.scores if r.coefficients is None else r.coefficients, r.codes, len(r.labels) + 1
        )
        for r in rows
    ]
    width, height = _kernels.sweep.extent(lists.scores, lists.starts)
    return Census(
        part.problem.take(np.empty(0, np.int64)).rows,
        lists.slots,
        np.bincount(np.minimum(np.diff(lists.starts), lists.slots.k), minlength=lists.slots.k + 1),
        width,
        height,
        [counts for counts, _ in found],
        [peaks for _, peaks in found],
    )


def leave_out(part: Part, compared: list[np.ndarray | None]) -> Part:
    """Move the items whose code is not `compared` outside every group, and add a cap on them.

    None leaves that one of the rows as it is. The cap has no bound until `sums` has found it.
    """
    found: list[Rows] = []
    for rows, codes in zip(part.problem.rows, compared, strict=True):
        if codes is None:
            found.append(rows)
            continue
        inside = codes[rows.codes]
        if codes.any():
            cap = LeftOut(rows.constraint)
            found.append(
                Rows(
                    cap, BOUNDS, ("left out",), inside.astype(np.int32), COUNT, TOTAL, 1.0, -np.inf
                )
            )
        found.append(rows._replace(codes=np.where(inside, rows.codes, np.int32(len(rows.labels)))))
    return part._replace(problem=part.problem._replace(rows=tuple(found)))


def sums(part: Part, at: int, steps: np.ndarray) -> np.ndarray:
    """By code of ``rows[at]``, in limbs: the scores or, for a cap, the greedy exposure."""
    lists, rows = part.problem.lists, part.problem.rows[at]
    capped = isinstance(rows.constraint, LeftOut)
    values = lists.greedy(lists.slots.exposure_weights) if capped else lists.scores
    return _kernels.sweep.total(values, rows.codes, steps)


def steps_for(bounds: np.ndarray | float) -> np.ndarray:
    """The finest powers of two in which sums up to `bounds` fit the high limb."""
    return np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - 62, -1000))


def add_up(parts: Parts, work: Callable[..., np.ndarray], **options: Any) -> np.ndarray:
    """The sum of the limbs that `work` finds in each part."""
    return np.sum(parts.collect(partial(work, **options)), axis=0)


def from_limbs(limbs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Fixed-point totals as floats."""
    return (limbs[..., 0] + limbs[..., 1] / _kernels.sweep.LOW_LIMB) * steps


class Plan(NamedTuple):
    """The policy of all the lists: those in bucket b follow price i with ``weights[b, i]``.

    A price is a weight on utility, and then what a unit of gain costs in each measure.
    """

    prices: np.ndarray  # (prices, 1 + measures)
    weights: np.ndarray  # (buckets, prices)


class Shard:
    """A part cut down to the scores that can matter. Sweeps read nothing else."""

    def __init__(self, part: Part, buckets: int) -> None:
        lists, rows = part.problem.lists, part.problem.rows
        self.slots = lists.slots
        self.buckets = (part.hashes % np.uint64(buckets)).astype(np.int64)
        self.bucket_count = buckets
        cells, table, self.factors = part.problem.cells()
        self.clicks = np.array([r.gain == SCORE for r in rows], bool)
        # Measure 0 is utility, and one past the last takes the items outside every group.
        sizes = np.array([len(r.labels) for r in rows], np.int64)[:, None]
        firsts = 1 + np.cumsum(sizes)[:, None] - sizes
        self.measure = np.where(table < sizes, firsts + table, 1 + sizes.sum())

        scores, count, k = lists.scores, table.shape[1], lists.slots.k
        ordered = max(k, count) > INSERTION_LIMIT
        if ordered:
            order = np.lexsort((-scores, cells, lists.owners()))
            scores, cells = scores[order], cells[order]
        worst = bool(self.clicks.any())
        self.runs = _kernels.runs.build(scores, lists.starts, cells, count, k, worst, ordered)

    def heads(self, steps: np.ndarray) -> np.ndarray:
        """In limbs: the utility of each list's best score in every slot, summed over lists; and
        how much less that is with the least of its cells' best scores."""
        first, _, edges, values = self.runs
        best, filled = values[edges[:-1]], np.minimum(np.diff(edges[first]), self.slots.k)
        high, low = np.maximum.reduceat(best, first[:-1]), np.minimum.reduceat(best, first[:-1])
        terms = np.array([high, high - low]) * np.cumsum(self.slots.position_weights)[filled - 1]
        codes = np.repeat(np.arange(2, dtype=np.int32), len(high))
        return _kernels.sweep.total(terms.ravel(), codes, steps)

    def sweep(self, price: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Each bucket's totals, in limbs, when every list takes its best ranking at `price`."""
        rankings = self._rank(price, np.arange(len(self.buckets)))
        rate = self.factors / np.append(steps, np.inf)[self.measure]
        totals = np.zeros((self.bucket_count, len(steps) + 1, 2), np.int64)
        v, w, _ = self.slots
        _kernels.sweep.tally(
            *self.runs,
            rankings,
            v,
            w,
            self.buckets,
            self.measure,
            rate,
            self.clicks,
            steps[0],
            totals,
        )
        return totals[:, :-1]

    def follow(
        self, plan: Plan, problem: Problem, blocks: np.ndarray
    ) -> tuple[Mixture, np.ndarray, np.ndarray]:
        """Each list's policy under `plan`, its utility, and the greedy ranking's utility.

        `problem` is the one that this shard was cut from, and `blocks` a zero for each item.
        """
        used = plan.weights > 0
        first = np.concatenate(([0], np.cumsum(used.sum(1)[self.buckets])))
        weights, rankings = np.empty(first[-1]), np.empty((first[-1], self.slots.k), np.int32)
        utility, row = np.zeros(len(self.buckets)), first[:-1].copy()
        for price, shares in zip(plan.prices, plan.weights.T, strict=True):
            which = np.flatnonzero((shares > 0)[self.buckets])
            found, share = self._rank(price, which), shares[self.buckets[which]]
            rankings[row[which]], weights[row[which]] = found, share
            utility[which] += share * self._utility(found, which)
            row[which] += 1
        everyone = np.arange(len(self.buckets))
        greedy = self._rank(np.eye(1, plan.prices.shape[1])[0], everyone)

        lists, (cells, table, _) = problem.lists, problem.cells()
        _kernels.runs.locate(
            lists.scores, lists.starts, cells, table.shape[1], *self.runs, first, rankings, blocks
        )
        policy = Mixture(lists.starts, first, weights, rankings, blocks)
        return policy, utility, self._utility(greedy, everyone)

    def _rank(self, price: np.ndarray, which: np.ndarray) -> np.ndarray:
        costs = np.append(price, 0.0)[self.measure] * self.factors
        slope, offset = costs[self.clicks].sum(0), costs[~self.clicks].sum(0)
        # Where exposure has no price the weights w play no part, and a sort will do.
        separate = bool(self.slots.separate and price[1:].any())
        return _kernels.sweep.rank(
            *self.runs, which, price[0], slope, offset, *self.slots, separate
        )

    def _utility(self, rankings: np.ndarray, which: np.ndarray) -> np.ndarray:
        first, _, edges, values = self.runs
        return _kernels.sweep.utility(
            values, edges[first[which]], rankings, self.slots.position_weights
        )
