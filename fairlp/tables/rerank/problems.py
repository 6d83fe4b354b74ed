"""The parts of a table as problems that agree on their slots and their groups."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fairlp.api.scopes import Settings
from fairlp.inputs import Attribute, On, Slots, relabel
from fairlp.model import Constraint, require_merit
from fairlp.problem import Problem, compile_problem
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
from fairlp.tables.rerank.drawing import naming


class Listed(NamedTuple):
    """A part of a table, read: its lists, and the attributes that the constraints pick."""

    candidates: Candidates
    attributes: dict[On, Attribute]
    known: dict[On, Collection[Hashable]]  # labels, also of rows that are no candidates


class Survey(NamedTuple):
    """What the other parts must know of one."""

    size: int  # its number of lists
    longest: int
    labels: dict[On, Sequence[Hashable]]
    known: dict[On, Collection[Hashable]]


def survey(listed: Listed) -> Survey:
    """The survey of one part."""
    labels = {on: attribute.labels for on, attribute in listed.attributes.items()}
    return Survey(
        len(listed.candidates.starts) - 1, listed.candidates.longest, labels, listed.known
    )


class Statement(NamedTuple):
    """The problem that `rerank` was asked to solve, apart from the rows."""

    names: Names
    constraints: tuple[Constraint, ...]
    weighting: Weighting

    def grouped(self) -> list[Any]:
        """The constraints and rules that pick groups."""
        return [each for each in self.constraints if hasattr(each, "on")]

    def frame(self, table: Any) -> Any:
        """`table` as a narwhals frame that has every column which is read."""
        picked = {name for each in self.grouped() for name in self.names.picked(each.on)}
        # The default column of groups need not exist if nothing picks it.
        wanted = self.names.group != ("group",) or "group" in picked
        roles = self.names.roles("query", "item", "score", *["group"] * wanted)
        return as_frame(table, "table", [*roles, *(("on", name) for name in picked)])

    def check(self, frame: Any) -> None:
        """Refuse bad rows, even before they are gathered."""
        self._attributes(*check_rows(frame, self.names))

    def read(self, table: Any) -> Listed:
        """A part that holds whole queries."""
        frame = self.frame(table)
        candidates, _ = read_candidates(frame, self.names)
        groups, scores = TableGroups(frame, self.names, candidates.rows), candidates.scores
        attributes = self._attributes(candidates.by_row() if (scores < 0).any() else scores, groups)
        named: dict[On, set[Hashable]] = {}
        for each in self.grouped():
            named.setdefault(each.on, set()).update(each.named)
        known = {on: groups.known(on, wanted) for on, wanted in named.items() if wanted}
        return Listed(candidates, attributes, known)

    def _attributes(self, scores: np.ndarray, groups: TableGroups) -> dict[On, Attribute]:
        for each in self.grouped():
            if len(scores) and "score" in (getattr(each, "gain", ""), getattr(each, "merit", "")):
                with within(f"column {title(self.names.score)}"):
                    require_merit(np.where(scores > -np.inf, scores, 0), each)
        return {each.on: groups.attribute(each.on, each.missing) for each in self.grouped()}

    def agree(self, surveys: Sequence[Survey]) -> tuple[Slots, dict[On, Sequence[Hashable]]]:
        """The slots and labels of the whole table, which must have every label that is named."""
        for each in self.grouped():
            if each.named:
                each.require_known(set(chain.from_iterable(s.known[each.on] for s in surveys)))
        labels = {
            on: merge_labels(
                [s.labels[on] for s in surveys], f"column {title(self.names.picked(on))}"
            )[0]
            for on in surveys[0].labels
        }
        return self.weighting.slots(max(each.longest for each in surveys)), labels

    def compile(
        self,
        listed: Listed,
        slots: Slots,
        labels: Mapping[On, Sequence[Hashable]],
        settings: Settings,
        many: bool,
    ) -> Problem:
        """A part's problem, in the slots and labels of the whole table.

        Even a group without candidates steers the choice among equally good policies.
        """
        candidates, attributes, _ = listed
        shared = {on: relabel(each, labels[on], "") for on, each in attributes.items()}
        groups = ReadGroups(shared, len(candidates.rows))
        with naming(candidates.queries):
            problem = compile_problem(candidates.lists(slots), groups, self.constraints)
        settings.check(problem, many)
        return problem
