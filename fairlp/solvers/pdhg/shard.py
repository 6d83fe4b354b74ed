"""The work on one part of the lists. Every function is pure, so a lost result can be made again."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.inputs import Lists, owners_of, scatter
from fairlp.policy import Mixture, require_entries
from fairlp.problem import ItemClasses, Problem, class_hashes, no_digits
from fairlp.ranking import NO_RULES
from fairlp.solvers.pdhg.hull import CALLS, Hull, project_by_ranker, sweep
from fairlp.solvers.pdhg.market import WHOLE_BEND, CellPrices, Market, Tally, price_cells
from fairlp.solvers.pdhg.permutahedron import project
from fairlp.solvers.pdhg.point import DONE, NO_ROOM, Blend, Point
from fairlp.solvers.pdhg.policy import decompose, tie_blocks


class Iterate(NamedTuple):
    """Where a part's lists stand, and the sums of the projection that brought them there."""

    point: Point
    hull: Hull | None  # None where the exposures form a permutahedron
    tally: Tally | None


class Opening(NamedTuple):
    """What each list's best lawful ranking shows."""

    utility: np.ndarray
    spread: np.ndarray  # how far its best score is from the best that it leaves out
    origin: np.ndarray  # its score nearest zero


def open_part(problem: Problem) -> Opening:
    """The `Opening` of a part."""
    lists, heads = problem.lists, problem.lists.starts[:-1]
    attention = problem.greedy(lists.slots.position_weights)
    low, high = np.minimum.reduceat(lists.scores, heads), np.maximum.reduceat(lists.scores, heads)
    rival = np.maximum.reduceat(np.where(attention > 0, -np.inf, lists.scores), heads)
    # Under a cascade the total exposure varies, so that an offset would change the problem.
    origin = np.zeros(lists.size) if lists.slots.stop else np.clip(0.0, low, high)
    shown = np.flatnonzero(attention)
    gains = lists.scores[shown] * attention[shown]
    utility = np.bincount(owners_of(np.searchsorted(shown, lists.starts)), gains, lists.size)
    return Opening(utility.astype(float), high - np.maximum(rival, low), origin)


def _turns(lists: Lists, cells: ItemClasses) -> np.ndarray:
    """A position in each list, which depends on nothing but that list."""
    keys = scatter(lists.scores.view(np.uint64) ^ class_hashes(cells)[cells.codes])
    return (np.add.reduceat(keys, lists.starts[:-1]) >> 1).astype(np.int64) % np.diff(lists.starts)


def _hull(lists: Lists, room: int) -> Hull:
    rankings = np.empty((room, lists.slots.k), np.int32)
    return Hull(np.zeros(lists.size + 1, np.int64), np.empty(room), rankings)


class Shard:
    """A part, as the kernels read it.

    A measure's total is in parts of its `peaks`, and is added up in its `steps`.
    """

    def __init__(
        self, problem: Problem, opening: Opening, unit: float, peaks: np.ndarray, steps: np.ndarray
    ) -> None:
        self.lists, self.filled = problem.lists, problem.lists.filled()
        self.rulebook = problem.rules
        self.rules = NO_RULES if problem.rules is None else problem.rules.tables
        self.measures, slots = len(steps), self.lists.slots
        self.by_ranker = bool(slots.separate or slots.stop or problem.rules is not None)
        cells = problem.item_classes()
        gain, entries = cells.weight / peaks[cells.measure], np.diff(cells.first)
        cell, scored = owners_of(cells.first), cells.scored[cells.measure]
        sway = np.where(scored, 1.0, np.maximum(abs(gain), 1e-9))
        plain = np.array_equal(cells.measure, np.arange(len(gain))) and (gain == 1).all()
        self.market = Market(
            self.lists.scores,
            self.lists.starts,
            opening.origin,
            _turns(self.lists, cells) if self.by_ranker else np.zeros(self.lists.size, np.int64),
            np.zeros((self.lists.size, self.lists.slots.k)),
            unit,
            cells.codes,
            cells.first,
            cells.measure,
            gain / steps[cells.measure],
            # A candidate that several prices move at once counts for more in each (Cauchy-Schwarz).
            gain * np.sqrt(np.bincount(cell, sway)[cell] / sway * WHOLE_BEND),
            scored,
            bool(plain and (entries[: len(gain)] == 1).all() and not cells.scored.any()),
        )
        self.sweep(1.0, np.zeros(self.measures), opening=True)

    def prices(self, weight: float, by_step: np.ndarray) -> CellPrices:
        """The prices of the cells, from those of utility and of a step of each total."""
        cells = len(self.market.first) - 1
        prices = CellPrices(weight, np.zeros(cells * self.market.scored.any()), np.zeros(cells))
        price_cells(self.market, by_step, prices)
        return prices

    def blank(self) -> Tally:
        """A tally of nothing yet."""
        return Tally(np.zeros((self.measures, 2), np.int64), no_digits(3))

    def empty(self) -> Iterate:
        """An iterate in which nothing is shown yet."""
        none = np.empty(0)
        point = Point(np.zeros(self.lists.size + 1, np.int64), none.astype(np.int32), none, none)
        return Iterate(point, _hull(self.lists, 0) if self.by_ranker else None, None)

    def step(self, old: Iterate, weight: float, by_step: np.ndarray, blend: Blend) -> Iterate:
        """Project ``iterate + priced scores``, and move the iterate."""
        slots, size = self.lists.slots, self.lists.size
        # Overshooting below zero must not turn the ranker against utility that exposure cannot see.
        prices = self.prices(max(weight, 0.0) if slots.separate else weight, by_step)
        room = 2 * int(old.point.first[-1] or self.filled.sum()) + 256
        while True:
            first, tally, hull = np.zeros(size + 1, np.int64), self.blank(), None
            exposure = np.empty(room)
            anchor = exposure if blend.restart else np.empty(room)
            point = Point(first, np.empty(room, np.int32), exposure, anchor)
            if old.hull is None:
                status = project(
                    self.market, slots, self.filled, prices, blend, old.point, point, tally
                )
            else:
                hull = _hull(self.lists, int(old.hull.first[-1]) + CALLS * size)
                status = project_by_ranker(
                    *self._ranked(),
                    prices,
                    blend,
                    old[:2],  # type: ignore[arg-type]
                    (point, hull),
                    tally,
                )
            if status != NO_ROOM:
                self._require_done(status)
                return Iterate(point, hull, tally)
            room *= 4

    def sweep(self, weight: float, by_step: np.ndarray, opening: bool = False) -> Tally:
        """The sums of every list's best ranking at these prices."""
        prices, tally = self.prices(weight, by_step), self.blank()
        self._require_done(sweep(*self._ranked(), prices, tally, opening))
        return tally

    def policy(self, iterate: Iterate) -> Mixture:
        """The mixtures that give the exposures of an iterate just restarted."""
        lists, point, hull = self.lists, iterate.point, iterate.hull
        if hull is not None:
            blocks = tie_blocks(
                lists.scores, lists.starts, self.market.codes, self.rules.codes, point
            )
            count = hull.first[-1]
            weights = hull.weights[:count] / np.repeat(
                np.add.reduceat(hull.weights[:count], hull.first[:-1]), np.diff(hull.first)
            )
            return Mixture(lists.starts, hull.first, weights, hull.rankings[:count].copy(), blocks)
        hull = _hull(lists, 0)
        decompose(point, lists.slots, self.filled, hull)
        require_entries(int(hull.first[-1]) * lists.slots.k, "the policy", "a smaller k")
        hull = _hull(lists, hull.first[-1])
        decompose(point, lists.slots, self.filled, hull)
        # A projection gives equal candidates equal exposure, so there is nothing to shuffle.
        return Mixture(lists.starts, *hull, np.zeros(len(lists.scores), np.int32))

    def _ranked(self) -> tuple[Any, Any, Any, Any]:
        return self.market, self.lists.slots, self.rules, self.filled

    def _require_done(self, status: int) -> None:
        if status != DONE and self.rulebook is not None:
            raise self.rulebook.search_limit_error(status)


def add_tallies(one: Tally, other: Tally) -> Tally:
    """Their sum."""
    return Tally(one.groups + other.groups, one.digits + other.digits)
