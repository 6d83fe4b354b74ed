"""The steps from a frame to its ranked rows, the same for a whole table and for a partition."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fairlp._kernels.kinds import SCORE
from fairlp.errors import InputError
from fairlp.model.attention import Slots
from fairlp.model.constraints import GroupConstraint, RatioConstraint, require_merit
from fairlp.model.groups import Attribute, Groups, On, recode
from fairlp.model.labels import as_label
from fairlp.model.lists import Lists
from fairlp.results.mixture import Mixture, require_entries
from fairlp.solvers.batch import solve_each
from fairlp.solvers.solve import explain
from fairlp.tables.candidates import Candidates
from fairlp.tables.columns import Names, as_frame, read_groups, read_numbers, roles, within

OUTPUT = ("rank", "propensity", "closest")

Labels = Mapping[On, tuple[Hashable, ...]]


class TableGroups(Groups):
    """The groups that some constraints pick, already encoded and checked."""

    def __init__(self, attributes: Mapping[On, Attribute], size: int) -> None:
        super().__init__(None, (size,))
        self._attributes = attributes

    def attribute(self, on: On, missing: str) -> Attribute:
        return self._attributes[on]


class Shortfall(NamedTuple):
    """The queries that have no fair policy, among `total`."""

    total: int
    closest: int = 0
    first: tuple[Hashable, ...] = ()  # a few of them
    reason: str = ""  # for the very first

    def describe(self, names: Names) -> str | None:
        """Words for an `InfeasibleError`; None if every query has a fair policy."""
        if not self.closest or names.query is None:
            return self.reason or None
        return (
            f"Some queries have no fair policy: {self.closest:,} of {self.total:,}, first where "
            f"{names.query!r} is {', '.join(map(repr, self.first))}. In the first: {self.reason}"
        )


class Job(NamedTuple):
    """The checked arguments of `rerank`."""

    names: Names
    constraints: tuple[GroupConstraint, ...]
    weights: tuple[Any, Any, Any]  # k, position_weights and exposure_weights, as given
    pooled: bool
    tolerance: float
    seed: int
    progress: bool

    def frame(self, table: Any) -> Any:
        """`table` as a narwhals frame, with every column that is read and none that is written."""
        frame = as_frame(table, "table", roles(self.names))
        for name in OUTPUT:
            if name in frame.columns:
                raise InputError(
                    f"table already has a column {name!r}, which rerank writes. Rename or drop it."
                )
        return frame

    def columns(self, constraint: GroupConstraint) -> tuple[Any, ...]:
        """The group columns that a constraint compares."""
        on, groups = constraint.on, self.names.groups
        picked = on if isinstance(on, tuple) else (on,)
        if on is None and len(groups) == 1:
            return groups
        if not set(picked) <= set(groups):
            raise InputError(
                f"on={on!r} picks no column of group={[*groups]}. Give the constraint on= one of "
                "those, or add its column to them."
            )
        return picked

    def read(self, frame: Any) -> tuple[np.ndarray, dict[On, Attribute]]:
        """The scores, and the groups that the constraints pick, in the frame's order."""
        scores, attributes = read_numbers(frame, self.names.score), {}
        # Those that refuse a missing label come first, so one reading serves all with their `on`.
        for constraint in sorted(self.constraints, key=lambda each: each.missing != "raise"):
            if isinstance(constraint, RatioConstraint) and constraint.merit == SCORE:
                with within(f"column {self.names.score!r}"):
                    require_merit(scores, constraint)
            if constraint.on not in attributes:
                remedy = "the constraint to rank them"
                attributes[constraint.on] = read_groups(
                    frame, self.columns(constraint), constraint.missing, remedy
                )
        return scores, attributes

    def lists(
        self, frame: Any, candidates: Candidates, slots: Slots, labels: Labels | None = None
    ) -> tuple[Lists, Groups]:
        """The frame as the solvers take it. A partition is given the whole table's `labels`."""
        scores, attributes = self.read(frame)
        lists = Lists(scores[candidates.order], candidates.starts, slots)
        require_entries(lists.size * slots.k, "the rankings", "a smaller k")
        for on, found in attributes.items():
            known = labels[on] if labels else found.labels
            codes = recode(found, known, "the other partitions") if labels else found.codes
            attributes[on] = Attribute(known, codes[candidates.order], found.incomplete)
        return lists, TableGroups(attributes, len(scores))

    def rank_each(
        self, frame: Any, candidates: Candidates, lists: Lists, groups: Groups
    ) -> tuple[Any, Shortfall]:
        """The ranked rows when each query is fair on its own, and the queries that cannot be."""
        batch = solve_each(lists, groups, self.constraints, self.progress)
        closest, shortfall = np.flatnonzero(batch.closest), Shortfall(lists.size)
        if len(closest):
            first = tuple(map(as_label, candidates.queries.values[closest[:5]]))
            shortfall = Shortfall(lists.size, len(closest), first, explain(batch[closest[0]]))
        return self.draw(frame, candidates, batch.policy, batch.closest), shortfall

    def draw(self, frame: Any, candidates: Candidates, policy: Mixture, closest: Any) -> Any:
        """One ranking of each query, as rows of `frame` with the output columns."""
        drawn = policy.draw_keyed(candidates.queries.keys(), self.seed)
        owner, slot = np.nonzero(drawn >= 0)
        rows = candidates.order[candidates.starts[owner] + drawn[owner, slot]]
        marks = np.broadcast_to(closest, len(drawn))[owner]
        return with_output(frame[rows], slot + 1, policy.propensity(drawn)[owner, slot], marks)


def with_output(frame: Any, rank: np.ndarray, propensity: np.ndarray, closest: np.ndarray) -> Any:
    """`frame` with the output columns, as the caller's kind of table."""
    import narwhals as nw

    backend, arrays = frame.implementation, (rank, propensity, closest)
    return frame.with_columns(
        nw.Series.from_numpy(name, array, backend=backend)
        for name, array in zip(OUTPUT, arrays, strict=True)
    ).to_native()


def no_rows(frame: Any) -> Any:
    """The result for an empty table."""
    return with_output(frame, np.empty(0, np.int64), np.empty(0), np.empty(0, bool))
