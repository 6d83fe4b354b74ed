"""One constraint's labels, and the account that each stands for."""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import require_distinct, spelling
from fairlp.model import GroupConstraint
from fairlp.model import constraint as limits
from fairlp.online.lookup import UNKNOWN, look_up, remember

NO_GROUP = -1
MAX_FREE = 1_000_000  # labels that are no group are remembered only for speed

_INT32 = np.dtype(np.int32)
_INT64 = range(-(2**63), 2**63)
_EXACT = range(1 - 2**24, 2**24)  # the integers that float32 tells apart


class Directory:
    """Looks labels up at the speed of a dictionary, or faster if they are integers."""

    def __init__(self, constraint: GroupConstraint) -> None:
        self.constraint = constraint
        # A constraint's own `measures` would go through every label that it names. A ledger's only
        # adds a check of new labels, so those that are known may skip it too.
        self.usual = type(constraint).measures is GroupConstraint.measures
        self.looks_up = self.usual or hasattr(constraint, "ledger")
        self.scored = "score" in (constraint.gain, constraint.merit)
        self.index: dict[Hashable, int] = {}
        self.groups = 0
        self._unopened = set() if constraint.open else set(constraint.named)
        self._free: list[Hashable] = []
        self._large = False  # whether some integer label is too large for a float to stand for
        self._spellings: dict[Hashable, Hashable] | None = None  # integers alone cannot clash
        self._table, self._entered = np.zeros((16, 2), np.int64), 0
        if constraint.missing == "ignore":
            self.index[None] = NO_GROUP

    def find(self, labels: Sequence[Any]) -> np.ndarray:
        """Each label's account, NO_GROUP or UNKNOWN."""
        return np.fromiter(map(self.index.get, labels, repeat(UNKNOWN)), np.int32, len(labels))

    def find_known(self, labels: list[Any]) -> np.ndarray | None:
        """`find`, if every label has been seen before."""
        try:
            return np.fromiter(map(self.index.__getitem__, labels), np.int32, len(labels))
        except (KeyError, TypeError):  # a label is new, or an item has several
            return None

    def may_be_rounded(self, labels: list[Any]) -> bool:
        """Whether a float among `labels` could equal a known id that it was only rounded to."""
        return self._large and any(
            issubclass(kind, float | np.floating) for kind in set(map(type, labels))
        )

    def find_integers(self, labels: np.ndarray) -> np.ndarray | None:
        """`find` for contiguous int64, if every label has been entered in the table."""
        accounts = np.empty(len(labels), _INT32)
        return accounts if look_up(self._table, labels, accounts) else None

    def groups_among(self, labels: list[Hashable]) -> list[Hashable]:
        """Those of some new labels that are groups. The rest are known as NO_GROUP from now on."""
        if self.constraint.open:
            return labels
        free = [label for label in labels if label not in self._unopened]
        self._require_distinct(free)
        if len(self._free) + len(free) > MAX_FREE:
            self._drop(self._free)
            self._free = []
        self._free += free
        self.index.update(zip(free, repeat(NO_GROUP)))
        self.enter(free)
        return [label for label in labels if label in self._unopened]

    def add(self, labels: Sequence[Hashable], first: int, apart: Sequence[Hashable] = ()) -> None:
        """Give new groups the accounts from `first` on: all of them, or none.

        Labels that are already `apart`, as in a file of an earlier release, may be spelt alike.
        """
        if self.groups + len(labels) > limits.MAX_GROUPS:
            raise InputError(
                f"{type(self.constraint).__name__} would have {self.groups + len(labels):,} "
                f"groups, and the limit is {limits.MAX_GROUPS:,}. Drop old ones with forget."
            )
        if not set(map(type, labels)) <= {int, str}:
            for label in labels:  # refused now, before there is any state that a save would lose
                storage.label_to_json(label)
        spellings = self._require_distinct(labels, apart)
        if self._spellings is not None:
            self._spellings.update(spellings)
        self.index.update(zip(labels, range(first, first + len(labels)), strict=True))
        self._unopened.difference_update(labels)
        self.groups += len(labels)

    def remove(self, labels: Sequence[Hashable]) -> None:
        """The inverse of `add`."""
        self._drop(labels)
        self.groups -= len(labels)
        if not self.constraint.open:
            self._unopened.update(labels)
        for label in labels if self._spellings else ():
            self._spellings.pop(spelling(label), None)  # type: ignore[union-attr]

    def enter(self, labels: Sequence[Hashable]) -> None:
        """Bring the table of integers up to date for these labels."""
        integers = [label for label in labels if type(label) is int]
        self._large = self._large or not all(label in _EXACT for label in integers)
        integers = [label for label in integers if label in _INT64]
        self._entered += len(integers)
        if 2 * self._entered > len(self._table):
            integers = [label for label in self.index if type(label) is int and label in _INT64]
            self._entered = len(integers)
            self._table = np.zeros((2 ** (3 * len(integers) + 8).bit_length(), 2), np.int64)
        if integers:
            remember(self._table, np.array(integers, np.int64), self.find(integers))

    def _drop(self, labels: Sequence[Hashable]) -> None:
        for label in labels:
            del self.index[label]
        self.enter([label for label in labels if type(label) is int])

    def _require_distinct(
        self, labels: Sequence[Hashable], apart: Sequence[Hashable] = ()
    ) -> dict[Hashable, Hashable]:
        """Refuse another spelling of a group, and return the labels by their spellings."""
        if self._spellings is None:
            if set(map(type, labels)) <= {int}:
                return {}
            self._spellings = {spelling(g): g for g, account in self.index.items() if account >= 0}
        found: dict[Hashable, Hashable] = {}
        for label in labels:
            key = spelling(label)
            key = label if key == label else key  # one copy of the text is enough
            other = self._spellings.get(key, found.setdefault(key, label))
            if other != label and not (label in apart and other in apart):
                require_distinct((other, label), "the groups of this request and of earlier ones")
        return found
