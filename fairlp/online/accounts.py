"""An online ranker's state: an account for each group of each constraint."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import sort_labels
from fairlp.model import BOUNDS, FIXED, SCORE, TOTAL, Goal, GroupConstraint
from fairlp.online.directory import Directory
from fairlp.online.first_requests import Clipping, absurd_lengths, absurd_scores, clip
from fairlp.online.lookup import UNKNOWN
from fairlp.online.state import (
    ACCOUNT,
    BROKE,
    COLUMNS,
    EXPOSURE,
    GOAL,
    HEAD,
    PRESENT,
    RECENT,
    REQUESTS,
    SCALES,
    SLOTS,
    STREAM,
    TINY,
    Record,
    State,
)
from fairlp.online.workers import Team, Workers
from fairlp.problem import require_conditions
from fairlp.ranking import Rule, Rulebook

FEW = 256  # up to here, a constraint sees all its labels whenever it gives bounds

# The fields of an account that fade with its goal's past.
PAST = "gain", "merit", "others_gain", "others_merit", "early", "waived_floor", "waived_ceiling"


class Snapshot(NamedTuple):
    """A copy of the accounts, without spare or forgotten rows, to merge or to store."""

    labels: list[Hashable]  # one an account; None where it is no group's
    state: State
    team: Team
    sharing: int


class Write(NamedTuple):
    """``array[at] = value``, which can safely be done twice."""

    array: np.ndarray
    at: Any
    value: float


class Accounts:
    """The arrays that the kernel works on, and the labels that name their rows.

    Accounts that `open` makes are on trial until `keep` or `undo`.
    """

    def __init__(
        self,
        constraints: Sequence[GroupConstraint],
        rules: Sequence[Rule],
        discount: float,
        seed: int,
    ) -> None:
        self.constraints, self.rules = constraints, rules
        self.first = HEAD + len(constraints) + len(rules)  # the first group's account
        self.directories = [Directory(constraint) for constraint in constraints]
        self.labels: list[Hashable] = [None] * self.first
        self.state = _new_state(constraints, self.first, discount, seed)
        self.workers = Workers()
        self.sharing = 1  # the workers that answer for the pooled past, this one included
        self.kept, self._forgotten = len(self.labels), 0
        scored = any(SCORE in (goal.gains, goal.merits) for goal in self.state.goals)
        self.young = {"lists", "sized"} if scored else {"lists"}  # the scales that are yet to count

    @property
    def now(self) -> float:
        """The kernel's clock, which counts the requests recorded."""
        return float(self.state.scales["requests"][0])

    def resolve(
        self, f: int, labels: Sequence[Hashable], apart: Sequence[Hashable] = ()
    ) -> np.ndarray:
        """The account of each of some clean labels under constraint f, opened if need be."""
        directory = self.directories[f]
        found = directory.find(labels)
        if len(found) and found.min() == UNKNOWN:
            new = list(dict.fromkeys(compress(labels, (found == UNKNOWN).tolist())))
            self.open(f, directory.groups_among(new), apart)
            found = np.maximum(directory.find(labels), -1)
        return found

    def open(self, f: int, labels: Sequence[Hashable], apart: Sequence[Hashable]) -> None:
        """Give some new groups of constraint f an account each."""
        first, last = len(self.labels), len(self.labels) + len(labels)
        if first == last:
            return
        if last > len(self.state.accounts):
            room = max(last, len(self.state.accounts) * 3 // 2)
            self.state = by_account(self.state, lambda array: _padded(array, room))
        self.directories[f].add(labels, first, apart)
        self.labels += labels
        now, faded = self.now, self.state.goals["faded"][f]
        new = np.zeros(1, ACCOUNT)
        new["goal"], new["seen"], new["dated"], new["faded"] = f, now, now, faded
        self.state.accounts[first:last] = new
        self._bound(f, labels, slice(first, last))

    def _bound(self, f: int, labels: Sequence[Hashable], rows: Any) -> None:
        directory, accounts = self.directories[f], self.state.accounts
        if len(labels) < directory.groups and len(directory.index) <= FEW:
            labels = sort_labels(g for g, account in directory.index.items() if account >= 0)
            rows = directory.find(labels)
        if len(labels):
            goal = self.constraints[f].goal_of(tuple(labels))
            _describe(self.state.goals[f], goal)
            bounds = (goal.lower, goal.upper) if goal.kind == BOUNDS else (goal.ratio, 1.0)
            accounts["lower"][rows], accounts["upper"][rows] = bounds
            accounts["size"][rows] = goal.measures.sizes

    def bind_named(self) -> None:
        """Let the bounds of the groups that the constraints name apply without a candidate."""
        for directory in self.directories:
            rows = directory.find(directory.constraint.named)
            self.state.accounts["bound"][rows[rows >= 0]] = 1

    def keep(self) -> None:
        """Keep the accounts that are on trial."""
        rows = np.arange(self.kept, len(self.labels))
        for f, labels in self._by_goal(rows):
            self.directories[f].enter(labels)
        self.kept = len(self.labels)

    def undo(self) -> None:
        """Drop the accounts that are on trial."""
        self._close(np.arange(self.kept, len(self.labels)))
        del self.labels[self.kept :]

    def forget(self, rows: np.ndarray) -> None:
        """Drop some groups' accounts. Their rows lie idle until they are half of all."""
        accounts, goals = self.state.accounts[rows], self.state.goals
        self._close(rows)
        kept = np.exp(goals["faded"][accounts["goal"]] - accounts["faded"])
        for name in ("gain", "merit"):
            lost = np.bincount(accounts["goal"], kept * accounts[name], len(goals))
            goals[name] = np.maximum(goals[name] - lost, 0.0)
        self._forgotten += len(rows)

    @property
    def wasteful(self) -> bool:
        """Whether most rows are of forgotten groups."""
        return 2 * self._forgotten > len(self.labels)

    def _close(self, rows: np.ndarray) -> None:
        closed = self._by_goal(rows)
        self.state.accounts["goal"][rows] = -1  # first, as this is what a snapshot goes by
        for f, labels in closed:
            self.directories[f].remove(labels)
            self._bound(f, (), slice(0))
        self.state.own[rows] = self.state.pooled[rows] = self.state.recent[rows] = 0.0
        for row in rows.tolist():
            self.labels[row] = None

    def _by_goal(self, rows: np.ndarray) -> list[tuple[int, list[Hashable]]]:
        owners = self.state.accounts["goal"][rows]
        found = ((f, rows[owners == f].tolist()) for f in range(len(self.directories)))
        return [(f, list(map(self.labels.__getitem__, own))) for f, own in found if own]

    def note_present(self, book: Rulebook) -> None:
        """Note the rules whose groups had a candidate in the latest request."""
        state = self.state
        for row, rule in enumerate(book.rules, self.first - len(self.rules)):
            if (
                rule.group is not None
                and not state.pooled[row, PRESENT]
                and rule not in book.absent
            ):
                state.own[row, PRESENT] = state.pooled[row, PRESENT] = 1.0

    def count_broken(self, broken: Sequence[int]) -> list[Write]:
        """What to write, to count the latest request against the rules at the places `broken`."""
        state, now, writes = self.state, self.now, []
        for at in broken:
            row = self.first - len(self.rules) + at
            for totals in (state.own, state.pooled):
                writes.append(Write(totals, (row, BROKE), totals[row, BROKE] + 1))
            if state.discount < 1:
                kept = state.discount ** (now - state.accounts["dated"][row])
                writes.append(
                    Write(state.recent, (row, BROKE), kept * state.recent[row, BROKE] + 1)
                )
                writes.append(Write(state.accounts["dated"], row, now))
        return writes

    def come_of_age(self) -> "Accounts":
        """These accounts or, once some first requests prove to be absurd, clipped ones."""
        found = self
        for counter, find in (("lists", absurd_lengths), ("sized", absurd_scores)):
            count = found.state.scales[counter][0]
            if counter in self.young and count >= RECENT:
                if count == RECENT and (clipping := find(found.state)):
                    found = found._clipped(clipping)
                else:
                    self.young.remove(counter)
        return found

    def _clipped(self, clipping: Clipping) -> "Accounts":
        found = self.compacted()
        clip(found.state, len(found.labels), found.workers, clipping)
        bring_up_to_date(found.state, len(found.labels))
        found.state.goals["level"] = 1.0
        return found

    def snapshot(self) -> Snapshot:
        """A copy that later requests do not change."""
        live = self.state.accounts["goal"][: len(self.labels)] >= 0
        live[: self.first] = True
        rows = np.flatnonzero(live)
        state = by_account(self.state, lambda array: array[rows])
        state = state._replace(
            goals=state.goals.copy(), scales=state.scales.copy(), sizes=state.sizes.copy()
        )
        team = self.workers.team(self.state.own[: len(live)])
        labels = self.labels.copy()
        if len(rows) < len(live):
            labels = list(compress(labels, live.tolist()))
            team = team.moved(np.where(live, np.cumsum(live) - 1, -1))
        return Snapshot(labels, state, team, self.sharing)

    def compacted(self, snapshot: Snapshot | None = None) -> "Accounts":
        """A copy of this worker's accounts, without the rows of forgotten groups.

        It is built from their labels and arrays alone, or from an earlier `snapshot` of them.
        """
        snapshot = snapshot or self.snapshot()
        found = self.blank(self.state.seed)
        found.workers = copy.copy(self.workers)
        return found.restore(snapshot)

    def repaired(self) -> "Accounts":
        """A sound copy without the accounts on trial, after an interruption at any point."""
        self.state.accounts["goal"][self.kept :] = -1
        return self.compacted()

    def blank(self, seed: int) -> "Accounts":
        """New accounts for the same constraints, with no group open."""
        return Accounts(self.constraints, self.rules, self.state.discount, seed)

    def restore(self, snapshot: Snapshot) -> "Accounts":
        """The inverse of `snapshot`, on blank accounts; the constraints give their bounds."""
        labels, state, team, self.sharing = snapshot
        owners, first = state.accounts["goal"], len(self.labels)
        edges = first + np.flatnonzero(np.diff(owners[first:], prepend=-1, append=-1))
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            self.directories[owners[start]].add(labels[start:stop], start, labels)
        self.labels = list(labels)
        for name in ("lower", "upper", "size"):
            state.accounts[name][:first] = self.state.accounts[name][:first]
        for name in ("kind", "gains", "merits"):
            state.goals[name] = self.state.goals[name]
        self.state = state
        for f, found in self._by_goal(np.arange(first, len(labels))):
            self._bound(f, found, self.directories[f].find(found))
        self.keep()
        self.bind_named()
        self.workers.join(team.pruned(), state.own)
        self.young = {counter for counter in self.young if state.scales[counter][0] < RECENT}
        return self


def by_account(state: State, change: Callable[[np.ndarray], np.ndarray]) -> State:
    """`state`, with a `change` to each array that has a row an account."""
    accounts, own, pooled, recent = map(
        change, (state.accounts, state.own, state.pooled, state.recent)
    )
    return state._replace(accounts=accounts, own=own, pooled=pooled, recent=recent)


def clocks(state: State, totals: np.ndarray) -> np.ndarray:
    """For each row of `totals`, all the exposure or the requests that its bounds are parts of.

    It is 0 where a group's merit is its own candidates', or where its goal compares groups.
    """
    goals = state.goals
    served = np.select(
        [goals["kind"] != BOUNDS, goals["merits"] == TOTAL, goals["merits"] == FIXED],
        [0.0, totals[SLOTS, EXPOSURE], totals[STREAM, REQUESTS]],
    )
    found = np.append(served, 0.0)[state.accounts["goal"][: len(totals)]]
    found[: HEAD + len(goals)] = 0.0
    return found


def bring_up_to_date(state: State, rows: int) -> None:
    """Fade every account as a visit would, and add up each goal's gain and merit afresh."""
    accounts, goals, now = state.accounts[HEAD:rows], state.goals, state.scales["requests"][0]
    live = accounts["goal"] >= 0
    kept = np.exp(np.append(goals["faded"], -np.inf)[accounts["goal"]] - accounts["faded"])
    for name in PAST:
        accounts[name] *= kept
    state.recent[HEAD:rows] *= (state.discount ** (now - accounts["dated"]))[:, None]
    accounts["dated"], accounts["faded"], goals["faded"] = now, 0.0, 0.0
    live[: len(goals)] = False  # the items outside the groups
    for name in ("gain", "merit"):
        goals[name] = np.bincount(accounts["goal"][live], accounts[name][live], len(goals))


def _new_state(
    constraints: Sequence[GroupConstraint], rows: int, discount: float, seed: int
) -> State:
    goals, scales = np.zeros(len(constraints), GOAL), np.zeros(1, SCALES)
    for record, constraint in zip(goals, constraints, strict=True):
        # A user's own `goal` waits for its first labels, as it may divide by their number.
        if constraint.named or type(constraint).goal.__module__.startswith("fairlp."):
            _describe(record, constraint.goal_of(constraint.named[:FEW]))
        else:
            record.kind, (record.gains, record.merits) = BOUNDS, constraint._units()
    goals["level"] = scales["tail"] = 1.0
    scales["spread"] = scales["typical"] = scales["reach"] = math.log(TINY)
    accounts = np.zeros(rows, ACCOUNT)
    accounts["goal"] = -1
    accounts["goal"][HEAD : HEAD + len(goals)] = range(len(goals))
    accounts["lower"], accounts["upper"] = -np.inf, 1.0
    own, pooled = np.zeros((rows, COLUMNS)), np.zeros((rows, COLUMNS))
    recent = np.zeros((rows, COLUMNS if discount < 1 else 0))
    return State(
        accounts, goals, scales, np.zeros((3, RECENT)), own, pooled, recent, discount, seed
    )


def _describe(record: Record, goal: Goal) -> None:
    """Tell the kernel what kind of goal this is, if it is one that it can steer for."""
    require_conditions([goal])
    if goal.compares and (np.any(goal.lower) or np.any(goal.upper)):
        raise InputError(f"OnlineRanker cannot hold groups apart, as {goal.name} asks")
    record.kind, record.gains, record.merits = goal.kind, goal.measures.gain, goal.measures.merit


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    found = np.zeros((rows, *array.shape[1:]), array.dtype)
    found[: len(array)] = array
    return found
