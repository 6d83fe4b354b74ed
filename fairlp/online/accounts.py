"""An account for each group of each constraint, and the labels that name them.

A request may bring new labels, and then be refused or never recorded. So the accounts that it opens
are *on trial*, until `Accounts.keep` or `Accounts.undo`.
"""

import copy
from collections.abc import Hashable, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from fairlp import storage
from fairlp._jit import Array, kernel
from fairlp.errors import InputError
from fairlp.hashing import KEY, VALUE, find_entry, new_hash_table
from fairlp.inputs import (
    Attribute,
    Groups,
    Lists,
    Membership,
    On,
    refuse,
    require_at_most,
    require_distinct,
    sort_labels,
    spelling,
)
from fairlp.model import (
    BOUNDS,
    GINI,
    ONCE,
    Gini,
    GroupConstraint,
    Measures,
    NashWelfare,
    Quota,
    require_merit,
)
from fairlp.model import constraint as limits
from fairlp.multi_session.constraints import MultiSession
from fairlp.online.objective import sample_slopes, start_budget
from fairlp.online.request import NO_ACCOUNTS, Entries, as_members
from fairlp.online.settings import ConstraintSet
from fairlp.online.state import HEAD, RankerState, bring_up_to_date, groups_of, new_state
from fairlp.online.workers import Team, ThisWorker
from fairlp.problem import require_conditions

NO_GROUP, UNKNOWN = -1, -2  # These stand in place of an account.
FEW = 256  # Up to this many labels, a constraint sees them all whenever it gives bounds.
MAX_FREE = 1_000_000  # This many labels that are no group are remembered, which is only for speed.

_INT64 = np.dtype(np.int64)
_FLOATS = {float, np.float16, np.float32, np.float64}


class Directory:
    """One constraint's labels, and the account that each stands for."""

    def __init__(self, constraint: GroupConstraint) -> None:
        self.constraint, self.named = constraint, frozenset(constraint.named)
        # The base class's `measures` only encodes the labels, so a request may skip it. A ledger's
        # also checks new labels, and an objective's checks membership weights. So a request may
        # skip those if each candidate has one label that is already known.
        self.value = constraint.value if isinstance(constraint, Quota) else None
        self.is_plain = type(constraint).measures in (GroupConstraint.measures, Quota.measures)
        self.may_look_up = self.is_plain or isinstance(
            constraint, MultiSession | Gini | NashWelfare
        )
        self.reads_scores = constraint.reads_scores
        self.index: dict[Hashable, int] = {None: NO_GROUP} if constraint.missing == "ignore" else {}
        self.rows: list[int] = []  # each group's account
        self.cache = new_hash_table(0)  # It holds some of the index's integers, for arrays of them.
        self._spellings: dict[Hashable, Hashable] | None = None  # Integers alone cannot clash.

    def find(self, labels: Sequence[Hashable]) -> np.ndarray:
        """Each label's account, NO_GROUP or UNKNOWN."""
        return np.fromiter(map(self.index.get, labels, repeat(UNKNOWN)), np.int32, len(labels))

    def find_known(self, column: list[object] | np.ndarray) -> np.ndarray | None:
        """`find` for labels as a caller gave them, if they are all known and so need no check."""
        if isinstance(column, np.ndarray):
            accounts = np.empty(len(column), np.int32)
            if _look_up(self.cache, column, accounts, False):
                return accounts
            accounts = self.find(column.tolist())
            if accounts.min() == UNKNOWN:
                return None
            if len(self.cache) < 2 * len(self.index):
                self.cache = new_hash_table(len(self.index))
            _look_up(self.cache, column, accounts, True)
            return accounts
        # A float could equal a known id that it was only rounded to, which `Groups` refuses.
        if not _FLOATS.isdisjoint(map(type, column)):
            return None
        try:
            return np.fromiter(map(self.index.__getitem__, column), np.int32, len(column))
        except (KeyError, TypeError):  # A label is new, or an item has several.
            return None

    def groups_among(self, labels: list[Hashable]) -> list[Hashable]:
        """Those of some new labels that are groups. The rest are known as NO_GROUP from now on."""
        if self.constraint.open:
            return labels
        free = [label for label in labels if label not in self.named]
        self._admit(free)
        if len(self.index) - len(self.rows) < MAX_FREE:
            self.index.update(zip(free, repeat(NO_GROUP)))
        return [label for label in labels if label in self.named]

    def add(self, labels: list[Hashable], rows: list[int], apart: Sequence[Hashable]) -> None:
        """Give new groups these accounts: all of them, or none.

        Labels that are already `apart`, as in a file of an earlier release, may be spelt alike.
        """
        fact = type(self.constraint).__name__ + " would have {:,} groups"
        count = len(self.rows) + len(rows)
        require_at_most(count, limits.MAX_GROUPS, fact, ". Drop old ones with forget.")
        # A label is refused before there is any state that a save would lose.
        storage.label_to_json(tuple(labels))
        spellings = self._admit(labels, apart)
        if self._spellings is not None:
            self._spellings.update(spellings)
        self.index.update(zip(labels, rows, strict=True))
        self.rows += rows

    def remove(self, labels: list[Hashable]) -> None:
        """The inverse of the latest `add`s."""
        for label in labels:
            del self.index[label], self.rows[-1]
            if self._spellings:
                self._spellings.pop(spelling(label), None)

    def _admit(
        self, labels: list[Hashable], apart: Sequence[Hashable] = ()
    ) -> dict[Hashable, Hashable]:
        """Some new labels by their spellings. Another spelling of a group is refused."""
        if self._spellings is None:
            if set(map(type, labels)) <= {int}:
                return {}
            self._spellings = {spelling(g): g for g, row in self.index.items() if row >= 0}
        spellings = {}
        for label in labels:
            key = spelling(label)
            other = self._spellings.get(key, label)
            if other != label and not (label in apart and other in apart):
                require_distinct((other, label), "the groups of this request and of earlier ones")
            spellings[label if key == label else key] = label  # One copy of the text is enough.
        return spellings


@kernel
def _look_up(cache: Array, labels: Array, accounts: Array, store: bool) -> bool:
    """Write the labels' accounts, having first stored them if asked. False if one is not cached."""
    for i in range(len(labels)):
        entry = find_entry(cache, labels[i])
        if store:  # A value of 0 marks an empty entry, and so stands for UNKNOWN.
            cache[entry, KEY], cache[entry, VALUE] = labels[i], accounts[i] - UNKNOWN
        if not cache[entry, VALUE]:
            return False
        accounts[i] = cache[entry, VALUE] + UNKNOWN
    return True


def _flat_column(groups: Groups, on: On) -> list[object] | np.ndarray | None:
    """The candidates' labels as a list or an array of int64, if they came in so plain a form."""
    if type(on) is tuple or type(column := groups.column(on)) in (Attribute, Membership):
        return None
    column, _ = groups.entries(column, groups.title(on))
    if type(column) is list:
        return column
    if column.dtype is _INT64 and column.flags.carray:
        return column
    if column.dtype.kind == "i":
        return np.array(column, _INT64)
    return column.tolist() if column.dtype.kind in "buUOT" else None


class Snapshot(NamedTuple):
    """A copy of the accounts, without those on trial."""

    constraints: ConstraintSet
    labels: list[Hashable]  # one an account; None where it is no group's
    state: RankerState
    team: Team
    sharing: int  # the workers that share the pooled past, this one included


def first_snapshot(constraints: ConstraintSet, discount: float, seed: int) -> Snapshot:
    """The accounts before any request: those of the groups that the constraints name."""
    goals = len(constraints.grouped)
    owners = [-1] * HEAD + list(range(goals)) + [-1] * len(constraints.outright)
    labels: list[Hashable] = [None] * len(owners)
    for f, constraint in enumerate(constraints.grouped):
        labels += constraint.named
        owners += [f] * len(constraint.named)
    return Snapshot(constraints, labels, new_state(owners, goals, discount, seed), Team({}, {}), 1)


class Accounts:
    """The arrays that the kernel works on, and the labels that name their rows.

    They take over the arrays of a `snapshot`, and go on as the given `worker` or as a new one.
    """

    def __init__(self, snapshot: Snapshot, worker: ThisWorker | None = None) -> None:
        self.constraints = constraints = snapshot.constraints
        self.labels = snapshot.labels
        self.state = snapshot.state
        self.sharing = snapshot.sharing
        grouped = constraints.grouped
        self.first = HEAD + len(grouped) + len(constraints.outright)  # the first group's account
        self.kept = len(self.labels)  # the first account on trial
        # Every request reads these, and a view is quicker to read than a field.
        self._clock, self.lists, self.sized = map(
            self.state.scales.__getitem__, ("requests", "lists", "sized")
        )
        self.past_requests = self.state.goals["requests"]
        self.directories = list(map(Directory, grouped))
        self.worker = worker or ThisWorker()
        self.worker.join(snapshot.team.pruned(), self.state)
        # The buffers may have spare rows after the state's.
        self._buffers = [self.state.accounts, self.state.totals]
        self.state.accounts["is_active"][HEAD + len(grouped) : self.first] = True
        self.state.goals["has_budget"] = False
        if constraints.max_loss is not None:
            start_budget(self.state.goals[-1], constraints.max_loss)
        for f, (goal, directory) in enumerate(zip(self.state.goals, self.directories, strict=True)):
            goal.kind, (goal.gains, goal.merits) = BOUNDS, directory.constraint._units()
            goal.has_value = directory.value is not None
            labels = labels_of(self.labels, rows := groups_of(self.state, f))
            directory.add(labels, rows.tolist(), apart=labels)
            self._set_bounds(f, labels)
            named = directory.find(directory.constraint.named)
            self.state.accounts["is_active"][named[named >= 0]] = True
        self.has_sample = bool((self.state.goals["kind"] >= GINI).any())

    @property
    def now(self) -> float:
        """The kernel's clock, which counts the requests recorded."""
        return self._clock.item()

    def resample(self) -> None:
        """Take a new sample of the objective's slopes, if there is such an objective."""
        if self.has_sample:
            directory = self.directories[-1]
            offset = getattr(directory.constraint, "offset", 0.0)
            sample = sample_slopes(self.state, directory.rows, offset)
            self.state = self.state._replace(sample=sample)

    def read(self, f: int, lists: Lists, groups: Groups) -> Entries:
        """A request's entries under constraint f, with accounts on trial for its new groups."""
        if (name := self.directories[f].value) is None:
            return self._find_entries(f, lists, groups)
        values = groups.values(name)
        if values.min() < 0:  # Merges and stored files rely on totals that only grow.
            refuse(groups.layout.places(values < 0), f"OnlineRanker takes no negative {name!r}")
        return as_members(self._find_entries(f, lists, groups), len(values)).scaled(values)

    def _find_entries(self, f: int, lists: Lists, groups: Groups) -> Entries:
        directory = self.directories[f]
        constraint = directory.constraint
        if directory.may_look_up:
            if directory.reads_scores:
                require_merit(lists.scores, constraint, groups)
            column = _flat_column(groups, constraint.on)
            if column is not None and (known := directory.find_known(column)) is not None:
                return known
        encoded: Attribute | Measures
        if directory.is_plain:
            encoded = groups.attribute(constraint.on, constraint.missing)
        else:
            encoded = constraint.goals(lists, groups)[0].measures
        accounts = np.append(self.resolve(f, encoded.labels), np.int32(NO_GROUP))
        if encoded.members is None:
            return accounts[encoded.codes]
        members = encoded.members.take(encoded.codes)
        return members._replace(group=accounts[members.group])

    def latest_gains(self, f: int, labels: Sequence[Hashable]) -> np.ndarray:
        """What the latest request gave each of these groups of constraint f."""
        rows = self.directories[f].find(labels)
        accounts = self.state.accounts
        return accounts["latest"][rows] * ((rows >= 0) & (accounts["seen"][rows] == self.now))

    def resolve(
        self, f: int, labels: Sequence[Hashable], apart: Sequence[Hashable] = ()
    ) -> np.ndarray:
        """The account of each of some distinct, clean labels, opened on trial if need be."""
        directory = self.directories[f]
        rows = directory.find(labels)
        if not (unknown := list(compress(labels, rows == UNKNOWN))):
            return rows
        if new := directory.groups_among(unknown):
            first = len(self.labels)
            directory.add(new, list(range(first, first + len(new))), apart)
            self.labels += new
            self._resize()
            opened = self.state.accounts[first:]
            opened["goal"], opened["faded"] = f, self.state.goals["faded"][f]
            opened["seen"] = opened["dated"] = self.now
            self._set_bounds(f, new)
        return np.maximum(directory.find(labels), NO_GROUP)

    def _resize(self) -> None:
        """Give the state a row for each label. The buffers grow by half when they are full."""
        rows = len(self.labels)
        if rows > len(self._buffers[0]):
            self._buffers = [_padded(buffer, rows + rows // 2) for buffer in self._buffers]
        accounts, totals = self._buffers
        self.state = self.state._replace(accounts=accounts[:rows], totals=totals[:rows])

    def _set_bounds(self, f: int, labels: Sequence[Hashable]) -> None:
        """Ask constraint f for the bounds of some new groups, or of all if they are few."""
        directory = self.directories[f]
        constraint = directory.constraint
        if len(directory.index) <= FEW:
            labels = sort_labels(label for label, row in directory.index.items() if row >= 0)
        # A user's own `goal` waits for its first labels, as it may divide by their number.
        if not labels and not type(constraint).goal.__module__.startswith("fairlp."):
            return
        goal = constraint.goal_of(tuple(labels))
        if not self.state.goals["has_budget"][f]:
            require_conditions([goal])
        if goal.measures.merit == ONCE and not goal.is_objective:
            raise InputError(
                f"{goal.name} bounds totals, and a stream has no end. Say how many requests they "
                "are for, as in Quota(..., per=100_000)."
            )
        if goal.compares and (np.any(goal.lower) or np.any(goal.upper)):
            raise InputError(f"OnlineRanker cannot hold groups apart, as {goal.name} asks")
        self.state.goals["kind"][f] = goal.kind
        accounts = self.state.accounts
        rows = directory.find(labels)
        bounds = (goal.ratio, 1.0) if goal.compares else (goal.lower, goal.upper)
        accounts["lower"][rows], accounts["upper"][rows] = bounds
        accounts["population"][rows] = goal.measures.sizes

    def keep(self) -> None:
        """Keep the accounts that are on trial."""
        self.kept = len(self.labels)

    def undo(self) -> None:
        """Drop the accounts that are on trial."""
        if labels := self.labels[self.kept :]:
            on_trial = self.state.accounts[self.kept :]
            for f, directory in enumerate(self.directories):
                directory.remove(list(compress(labels, on_trial["goal"] == f)))
                self._set_bounds(f, ())
            on_trial[:] = 0
            del self.labels[self.kept :]
            self._resize()

    def snapshot(self, dropped: np.ndarray = NO_ACCOUNTS) -> Snapshot:
        """A copy that later requests do not change, without the accounts that are `dropped`."""
        state = self.state
        is_live = np.arange(len(state.accounts)) < self.kept
        is_live[dropped] = False
        copied = state._replace(
            accounts=state.accounts[is_live],
            totals=state.totals[is_live],
            goals=state.goals.copy(),
            scales=state.scales.copy(),
            sizes=state.sizes.copy(),
        )
        team = self.worker.team(state).moved(np.where(is_live, is_live.cumsum() - 1, -1))
        labels = list(compress(self.labels, is_live))
        return Snapshot(self.constraints, labels, copied, team, self.sharing)

    def rebuilt(self, snapshot: Snapshot) -> "Accounts":
        """This worker's accounts made afresh. Swapping them in changes everything or nothing."""
        return Accounts(snapshot, copy.copy(self.worker))

    def without(self, rows: np.ndarray) -> "Accounts":
        """These accounts, with some groups forgotten."""
        if not len(rows):
            return self
        snapshot = self.snapshot(rows)
        bring_up_to_date(snapshot.state)
        return self.rebuilt(snapshot)


def labels_of(labels: list[Hashable], rows: np.ndarray) -> list[Hashable]:
    """The `labels` of the accounts `rows`."""
    return list(map(labels.__getitem__, rows.tolist()))


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
