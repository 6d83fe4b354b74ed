"""Who served which requests, so that merged totals count none of them twice.

The totals are a grow-only counter (G-Counter), the simplest conflict-free replicated data type.
Every request is entered under one worker's random name, and a worker's totals only grow. So of two
copies, the one with more requests includes the other, and a merge keeps that one.

A ranker with other constraints does not keep all of a worker's totals. Its copy is *partial*, and
is filled in from any other copy, so that nothing is lost by passing through such a ranker.

Each restart makes a new worker, which would make the state grow without end. So old workers are
summed up in two stages.

1. A worker that has long been replaced *retires*: its name and its count of requests remain, and
   its totals are known only as a part of the pooled ones.
2. The oldest of the retired are dropped into one sum for their *line*, the workers that descend
   from one ranker.

Where what has been dropped would be needed to merge two states exactly, they are not merged.
"""

import os
import secrets
import time
from typing import NamedTuple

import numpy as np

from fairlp.online.state import (
    BUDGET_LOSS,
    COLUMNS,
    OWN,
    REQUESTS,
    STREAM,
    RankerState,
    swap_early_and_since,
)

SUCCESSORS = 16  # A worker retires once this many more began after it than ever ran beside it.
REMEMBERED = 512  # This many retired workers are known by name.


class Worker(NamedTuple):
    """One run of a ranker, from its creation or its loading."""

    line: int  # the name of the first worker that it descends from
    born: float  # seconds on its own clock, which no total depends on, and so may be wrong
    last: float  # when it was first seen to have this many requests
    requests: int
    rows: np.ndarray = np.empty(0, np.int64)  # the accounts that it has entered; none once retired
    totals: np.ndarray = np.empty((0, COLUMNS))  # with the column SINCE
    is_partial: bool = False

    @property
    def is_active(self) -> bool:
        return len(self.rows) > 0

    def joined(self, other: "Worker") -> "Worker":
        """All that two copies of one worker know. That is this one, if the other has no news."""
        is_newer = (other.requests, self.is_partial) > (self.requests, other.is_partial)
        newer, older = (other, self) if is_newer else (self, other)
        if not (newer.is_partial and older.is_active):
            return newer
        rows = np.union1d(newer.rows, older.rows)
        totals = np.zeros((len(rows), COLUMNS))
        for copy in older, newer:
            at = rows.searchsorted(copy.rows)
            totals[at] = np.where(abs(copy.totals) > abs(totals[at]), copy.totals, totals[at])
        totals[STREAM, :BUDGET_LOSS] = newer.totals[STREAM, :BUDGET_LOSS]  # Utility may also fall.
        return newer._replace(rows=rows, totals=totals)


class Line(NamedTuple):
    """The workers of one descent whose names have been dropped."""

    horizon: float = 0.0  # the latest birth among them
    requests: int = 0
    # This tells two sets of workers apart that have served as many requests. Format 2 kept none.
    checksum: int | None = 0

    def plus(self, name: int, worker: Worker) -> "Line":
        """The same with one more worker."""
        checksum = self.checksum
        if checksum is not None:
            checksum = (checksum + name * worker.requests) % 2**53
        return Line(max(self.horizon, worker.born), self.requests + worker.requests, checksum)

    def matches(self, other: "Line") -> bool:
        """Whether both are sums of the same workers, as far as can be told."""
        checksums = {self.checksum, other.checksum} - {None}
        return self.requests == other.requests and len(checksums) <= 1


class Team(NamedTuple):
    """The workers whose requests some totals include, by name."""

    workers: dict[int, Worker]
    lines: dict[int, Line]

    def moved(self, new_rows: np.ndarray) -> "Team":
        """A copy in which account a is ``new_rows[a]``, or is dropped if that is -1."""

        def move(worker: Worker) -> Worker:
            rows = new_rows[worker.rows]
            return worker._replace(rows=rows[rows >= 0], totals=worker.totals[rows >= 0])

        moved = {name: move(each) for name, each in self.workers.items() if each.is_active}
        return Team(self.workers | moved, self.lines)

    def _covers(self, name: int, worker: Worker) -> bool:
        """Whether this team could know of that worker only in the sum for its line."""
        line = self.lines.get(worker.line)
        return line is not None and name not in self.workers and worker.born <= line.horizon

    def _summed_like(self, other: "Team") -> dict[int, Line]:
        """This team's lines, with every worker in them that `other` can know only in a sum."""
        lines = self.lines.copy()
        for name, worker in self.workers.items():
            if other._covers(name, worker):
                lines[worker.line] = lines.get(worker.line, Line()).plus(name, worker)
        return lines

    def news_from(self, other: "Team", pooled: np.ndarray) -> np.ndarray | None:
        """The part of `other`'s `pooled` totals that this team lacks, if that can be told.

        The totals of its retired workers are known only as a sum, so all or none must be news.
        """
        news = np.zeros_like(pooled)
        retired = pooled.copy()
        retired_news, own_lines = 0, self._summed_like(other)  # The former counts requests.
        for name, line in other._summed_like(self).items():
            if name not in own_lines:
                retired_news += line.requests
            elif not own_lines[name].matches(line):
                return None
        for name, worker in other.workers.items():
            if self._covers(name, worker):
                continue
            known = self.workers.get(name)
            more = max(worker.requests - known.requests, 0) if known else worker.requests
            if not worker.is_active:
                retired_news += more
                continue
            retired[worker.rows] -= worker.totals
            if known and not known.is_active:
                if more:
                    return None
            elif (latest := known.joined(worker) if known else worker) is not known:
                news[latest.rows] += latest.totals
                if known:
                    news[known.rows] -= known.totals
        if not retired_news:
            return news
        return news + retired if retired_news == retired[STREAM, REQUESTS] else None

    def joined(self, other: "Team") -> "Team":
        """The workers of both, each as far as either knows it."""
        workers = {name: w for name, w in self.workers.items() if not other._covers(name, w)}
        for name, worker in other.workers.items():
            if not self._covers(name, worker):
                workers[name] = workers[name].joined(worker) if name in workers else worker
        lines = self._summed_like(other) | other._summed_like(self)
        for name, line in self.lines.items():
            lines[name] = lines[name]._replace(horizon=max(lines[name].horizon, line.horizon))
        return Team(workers, lines)

    def pruned(self) -> "Team":
        """Retire the workers that have been replaced, and sum up the oldest of the retired."""
        workers = self.workers.copy()
        lines = self.lines.copy()
        active = {name: worker for name, worker in workers.items() if worker.is_active}
        births = np.array([worker.born for worker in workers.values()])
        born, last = np.reshape([(w.born, w.last) for w in active.values()], (-1, 2)).T
        for name, worker in active.items():
            beside = np.count_nonzero((born < worker.last) & (last > worker.born))
            if np.count_nonzero(births > worker.last) >= SUCCESSORS + beside:
                workers[name] = Worker(worker.line, worker.born, worker.born, worker.requests)
        retired = sorted((w.born, name) for name, w in workers.items() if not w.is_active)
        for _, name in retired[:-REMEMBERED]:
            worker = workers.pop(name)
            lines[worker.line] = lines.get(worker.line, Line()).plus(name, worker)
        return Team(workers, lines)


class ThisWorker:
    """The worker that a ranker is now, and the `others` that it knows of.

    Its totals are the layer OWN of the `state` that its methods take.
    """

    name = process = -1  # It has neither until it first joins a team.
    others: Team
    _entry: Worker

    def __init__(self) -> None:
        self._began = time.time()

    def team(self, state: RankerState) -> Team:
        """Every worker that has served, this one included."""
        requests = int(state.totals[STREAM, OWN, REQUESTS])
        if not requests:
            return self.others
        if requests > self._entry.requests:
            self._entry = self._entry._replace(last=time.time(), requests=requests)
        state = state._replace(totals=state.totals[:, : OWN + 1].copy())
        swap_early_and_since(state)
        own = state.totals[:, OWN]
        rows = np.flatnonzero(own.any(axis=1))
        itself = {self.name: self._entry._replace(rows=rows, totals=own[rows])}
        return Team(self.others.workers | itself, self.others.lines)

    def join(self, team: Team, state: RankerState) -> None:
        """Take `team` for all that there is to know.

        It begins anew if it has not served, or has been retired. So it does in a forked process,
        as the parent may go on under the old name.
        """
        workers = team.workers.copy()
        itself = workers.pop(self.name, None)
        if itself and itself.is_active and self.process == os.getpid():
            self.others = Team(workers, team.lines)
            return
        # In this order, a call that was interrupted can be made again.
        self.others = team
        state.totals[:, OWN] = 0.0
        self.name = secrets.randbits(53)
        # It is the successor of the latest worker.
        _, line = max(((w.born, w.line) for w in team.workers.values()), default=(0, self.name))
        self._entry, self.process = Worker(line, time.time(), 0.0, 0), os.getpid()

    def rejoin(self, state: RankerState) -> None:
        """Prune the team, and take a new name if that is due."""
        self.join(self.team(state).pruned(), state)

    def count_running(self) -> int:
        """How many workers have served since the latest began, with this one."""
        others = self.others.workers.values()
        latest = max([self._began, *(worker.born for worker in others)])
        return 1 + sum(worker.last > latest for worker in others)
