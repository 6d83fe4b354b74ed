"""The parts of a table as problems that agree on their slots and their groups."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.api.runner import BatchPart, BatchSettings, ListNames
from fairlp.inputs import Attribute, On, Slots, as_objects, relabel
from fairlp.model import Quota, UtilityFloor, require_merit
from fairlp.problem import Parts, compile_problem
from fairlp.tables.candidates import (
    Candidates,
    ReadGroups,
    TableGroups,
    Weighting,
    check_rows,
    read_candidates,
)
from fairlp.tables.columns import Names, as_frame, title, within
from fairlp.tables.partitions import merge_labels

Labels = Mapping[On, Sequence[Hashable]]  # of each attribute that a constraint picks
Known = Sequence[Collection[Hashable]]  # for each constraint, the labels that it could have named


class ReadPart(NamedTuple):
    """A part of a table: its lists, and the attributes that the constraints pick."""

    candidates: Candidates
    attributes: dict[On, Attribute]
    numeric: dict[Hashable, np.ndarray]  # as in `Groups`
    labels: Labels
    known: Known


class TableStatement(NamedTuple):
    """The problem that `rerank` was asked to solve, apart from the rows."""

    names: Names
    weighting: Weighting
    settings: BatchSettings

    @property
    def grouped(self) -> list[Any]:
        """The constraints and rules that pick groups, of items or of viewers."""
        picking = [each for each in self.settings.constraints if hasattr(each, "on")]
        return [each for each in picking if not isinstance(each, UtilityFloor)] + self.on_viewers

    @property
    def on_viewers(self) -> list[UtilityFloor]:
        """The floors that pick groups of viewers. Unless pooled they get none, and refuse that."""
        constraints = self.settings.constraints if self.settings.pooled else ()
        return [c for c in constraints if isinstance(c, UtilityFloor) and c.on is not None]

    def frame(self, table: object) -> Any:
        """`table` as a narwhals frame that has the columns which the arguments name."""
        # The default column of groups need not exist if nothing picks it.
        grouping = [] if self.names.group == ("group",) else ["group"]
        roles = self.names.roles("query", "item", "score", "traffic", *grouping)
        return as_frame(table, "table", roles)

    def check(self, frame: object) -> None:
        """Refuse bad rows before they are regrouped, while errors can give their positions."""
        self._attributes(*check_rows(frame, self.names))

    def read(self, table: object) -> ReadPart:
        """Read a part that holds whole queries."""
        frame = self.frame(table)
        candidates, _ = read_candidates(frame, self.names)
        groups, scores = TableGroups(frame, self.names, candidates.rows), candidates.scores
        # Only a negative score can be refused, and then the error names its row.
        attributes = self._attributes(candidates.by_row() if (scores < 0).any() else scores, groups)
        for floor in self.on_viewers:
            for name in self.names.picked(floor.on):
                candidates.by_query().constant(name, groups.attribute(name, "ignore").codes)
        labels = {on: attribute.labels for on, attribute in attributes.items()}
        known = known_labels(self.grouped, groups)
        return ReadPart(candidates, attributes, groups.numeric, labels, known)

    def _attributes(self, scores: np.ndarray, groups: TableGroups) -> dict[On, Attribute]:
        for each in self.settings.constraints:
            if isinstance(each, Quota) and each.value is not None:
                groups.values(each.value)
            if len(scores) and getattr(each, "reads_scores", False):
                with within(f"column {title(self.names.score)}"):
                    require_merit(np.where(scores > -np.inf, scores, 0), each)
        return {each.on: groups.attribute(each.on, each.missing) for each in self.grouped}

    def compile(self, parts: Parts) -> tuple[Sequence[int], Parts]:
        """Which of the `ReadPart`s have a candidate, and a `BatchPart` for each of those."""
        surveys = parts.collect(attrgetter("candidates.longest", "labels", "known"))
        longest, seen, known = zip(*surveys, strict=True)
        if not any(longest):
            return longest, parts
        require_known(self.grouped, known)
        # Even a group without candidates steers the choice among equally good policies.
        labels = {
            on: merge_labels([each[on] for each in seen], self.names.picked(on))[0]
            for on in seen[0]
        }
        slots = self.weighting.slots(max(longest))
        return longest, parts.only(longest).map(partial(self._compile, slots, labels))

    def _compile(self, slots: Slots, labels: Labels, part: ReadPart) -> BatchPart:
        candidates, queries = part.candidates, part.candidates.queries
        where = f"where {title(queries.names)} is"
        names = ListNames(
            as_objects(queries.tolist()),
            queries.keys(),
            total=len(queries.codes),
            one=f"the query {where}" if queries.names else "",
            many="queries",
            first=where,
        )
        attributes = {on: relabel(each, labels[on], "") for on, each in part.attributes.items()}
        groups = ReadGroups(attributes, len(candidates.rows))
        groups.numeric = part.numeric
        if self.on_viewers:  # A query's viewer has the labels of its first candidate.
            viewers = {on: each.spread(candidates.starts[:-1]) for on, each in attributes.items()}
            groups.viewers = ReadGroups(viewers, names.total)
        with names.naming():
            problem = compile_problem(candidates.lists(slots), groups, self.settings.constraints)
        self.settings.check(problem)
        return BatchPart(problem._replace(groups=None), names, candidates.rows)


def known_labels(constraints: Sequence[Any], groups: TableGroups) -> Known:
    """One part's labels, for `require_known`. Rows that are no candidates count too."""
    return [groups.known(each.on, each.named) if each.named else () for each in constraints]


def require_known(constraints: Sequence[Any], parts: Iterable[Known]) -> None:
    """Refuse a constraint or a rule that names a label which no part of the table has."""
    for constraint, *labels in zip(constraints, *parts, strict=True):
        constraint.require_known(set().union(*labels))
