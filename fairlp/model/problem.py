"""A whole problem, validated once: lists of candidates and the rows that bind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fairlp._kernels.kinds import BOUNDS, COUNT, LOSS, RATIO, TOTAL
from fairlp.errors import InputError
from fairlp.model.constraints import Constraint
from fairlp.model.groups import Groups
from fairlp.model.lists import Lists
from fairlp.model.rows import Rows

# The simplex's time grows about as the cube of its rows, and an assignment's as that of its slots.
MAX_MEASURES = 512
MAX_ASSIGNED = 1000
LEAST_MERIT = 1e-200  # dividing by less could overflow


@dataclass(frozen=True)
class LeftOut:
    """The cap on the exposure of the items that `constraint` leaves out of its comparison."""

    constraint: Constraint

    measure_name: ClassVar[str] = "share of exposure"

    def __repr__(self) -> str:
        return f"the cap on the items that {self.constraint!r} leaves out"


class Problem(NamedTuple):
    """Maximise each list's utility under `rows`, which are in order of priority."""

    lists: Lists
    rows: tuple[Rows, ...]
    groups: Groups | None = None  # as the caller gave them; gone from a part of a batch
    constraints: tuple[Constraint, ...] = ()  # likewise

    def take(self, which: slice | np.ndarray) -> "Problem":
        """The same problem on some of the lists."""
        lists, items = self.lists.take(which)
        return Problem(lists, tuple(rows.take(which, items) for rows in self.rows))

    def violations(self, exposure: np.ndarray, loss: np.ndarray | float) -> np.ndarray:
        """How far a policy is from meeting each of `rows` in each list: (len(rows), lists).

        `loss` is the utility that the policy gives up against the greedy ranking.
        """
        found = np.zeros((len(self.rows), self.lists.size))
        for at, rows in enumerate(self.rows):
            if rows.gain == LOSS:
                measures = np.reshape(loss, (-1, 1))
            else:
                measures = rows.measures(self.lists, exposure)
            units = 1.0 if rows.rule == RATIO else rows.units(self.lists)
            found[at] = rows.violation(measures, units)
        return found

    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the items into cells, whose members differ in nothing but their scores.

        Returns each item's cell, and then for each of `rows` and each cell, its group code and
        its coefficient. The numbering of cells does not depend on the order of the items.
        """
        if len(self.rows) == 1 and self.rows[0].coefficients is None:
            count = len(self.rows[0].labels) + 1
            return self.rows[0].codes, np.arange(count)[None], np.ones((1, count))
        cells = np.zeros(len(self.lists.scores), np.int64)
        count = 1
        for rows in self.rows:
            codes, width = rows.codes, len(rows.labels) + 1
            if rows.coefficients is not None:
                distinct, codes = np.unique(rows.coefficients, return_inverse=True)
                width = len(distinct)
            cells, count = _renumber(cells * width + codes, count * width)
        member = np.empty(count, np.int64)
        member[cells] = np.arange(len(cells))
        table, factors = (
            np.empty((len(self.rows), count), np.int64),
            np.ones((len(self.rows), count)),
        )
        for at, rows in enumerate(self.rows):
            table[at] = rows.codes[member]
            if rows.coefficients is not None:
                factors[at] = rows.coefficients[member]
        return cells.astype(np.int32), table, factors


def _renumber(keys: np.ndarray, bound: int) -> tuple[np.ndarray, int]:
    """Replace keys below `bound` by their ranks, and count the distinct ones."""
    if bound > 4 * len(keys):
        distinct, ranks = np.unique(keys, return_inverse=True)
        return ranks, len(distinct)
    ranks = np.cumsum(np.bincount(keys, minlength=bound) > 0)
    return ranks[keys] - 1, int(ranks[-1])


def compile_problem(
    lists: Lists, groups: Groups, constraints: Sequence[Constraint], *, pooled: bool = False
) -> Problem:
    """Compile `constraints` to rows, for each list alone or for all of them `pooled`."""
    if lists.slots.separate and lists.slots.k > MAX_ASSIGNED:
        raise InputError(
            f"there are {lists.slots.k:,} slots, and with separate exposure_weights the limit is "
            f"{MAX_ASSIGNED:,}. Pass a smaller k, or leave exposure_weights out."
        )
    found: list[Rows] = []
    measures = 0
    for constraint in constraints:
        for rows in constraint.rows(lists, groups):
            measures += len(rows.labels)
            found += [rows] if pooled else _leave_out(rows, lists)
    if measures > MAX_MEASURES:
        raise InputError(
            f"the constraints have {measures:,} groups and rows in all, and the limit is "
            f"{MAX_MEASURES:,}. Merge small groups, or drop a constraint."
        )
    return Problem(lists, tuple(found), groups, tuple(constraints))


def require_divisible(merits: np.ndarray, constraint: object) -> None:
    """Refuse a merit that is above 0, but so small that a measure could overflow."""
    if ((merits > 0) & (merits < LEAST_MERIT)).any():
        raise InputError(
            f"a group's scores are all below {LEAST_MERIT:g}, which is too small for "
            f"{constraint!r} to divide by. Round such scores to 0."
        )


def _leave_out(rows: Rows, lists: Lists) -> list[Rows]:
    """Move items without a measure outside every group, and cap their exposure at the greedy one.

    Without the cap, a solver could make two groups equal by showing neither.
    """
    constraint: Any = rows.constraint
    if not rows.compares or (
        constraint.missing == "raise"
        and not (rows.needs_scores and lists.scores.min() < LEAST_MERIT)
    ):
        return [rows]
    outside = len(rows.labels)
    merits = rows.merits(lists)
    measured = merits > 0
    require_divisible(merits, constraint)
    compared = measured.sum(1) > 1
    owners = lists.owners()
    inside = np.pad(measured, ((0, 0), (0, 1)))[owners, rows.codes]
    if inside.all():
        return [rows]
    # Where no comparison remains, every item goes outside, so that equal scores share equally.
    lone = ~compared & ~np.logical_and.reduceat(inside, lists.starts[:-1])
    rows = rows._replace(codes=np.where(inside & ~lone[owners], rows.codes, np.int32(outside)))
    capped = ~inside & compared[owners]
    if not capped.any():
        return [rows]
    greedy, total = (
        lists.sums(lists.greedy(lists.slots.exposure_weights) * capped),
        lists.total_exposure(),
    )
    share = np.divide(greedy, total, out=np.zeros(lists.size), where=total > 0)[:, None]
    codes = (~capped).astype(np.int32)
    return [
        Rows(LeftOut(constraint), BOUNDS, ("left out",), codes, COUNT, TOTAL, 1.0, -np.inf, share),
        rows,
    ]
