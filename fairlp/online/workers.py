"""Who served which requests, so that merged totals count none of them twice.

Every request is entered under one worker's random name, and a worker's totals only grow: of two
copies, the one with more requests includes the other. A worker that has long been replaced retires
to a row in a table of fixed size, and at last into one sum for its line, the workers that descend
from one ranker. So restarts do not make the state grow. Where what has been dropped would be
needed to merge two states exactly, they are not merged.
"""

import os
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fairlp.online.state import REQUESTS, STREAM

SUCCESSORS = 16  # a worker retires once so many more began after it than ever ran beside it
REMEMBERED = 512  # retired workers


class Worker(NamedTuple):
    """One run of a ranker, from its creation or its loading."""

    line: int  # the name of the first worker that it descends from
    born: float  # seconds on its own clock, which decide only who retires, and so may be wrong
    last: float  # when it was first seen to have this many requests
    requests: int
    rows: np.ndarray | None = None  # the accounts that it has entered; None once it is retired
    totals: np.ndarray | None = None

    def add_to(self, totals: np.ndarray, times: float) -> None:
        """Add a multiple of its totals to dense ones."""
        totals[self.rows] += times * self.totals  # type: ignore[operator]


class Line(NamedTuple):
    """The workers of one descent whose names have been dropped."""

    horizon: float  # the latest birth among them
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

    def is_active(self, name: int) -> bool:
        """Whether that worker is known, and not retired."""
        return name in self.workers and self.workers[name].rows is not None

    def moved(self, places: np.ndarray) -> "Team":
        """The same, with account a at ``places[a]``, or dropped if that is -1."""

        def move(worker: Worker) -> Worker:
            if worker.rows is None or worker.totals is None:
                return worker
            rows = places[worker.rows]
            return worker._replace(rows=rows[rows >= 0], totals=worker.totals[rows >= 0])

        return self._replace(workers={name: move(each) for name, each in self.workers.items()})

    def _covers(self, name: int, worker: Worker) -> bool:
        """Whether this team could know of that worker only in the sum for its line."""
        line = self.lines.get(worker.line)
        return line is not None and name not in self.workers and worker.born <= line.horizon

    def _summed(self, other: "Team") -> dict[int, Line]:
        """Each line's workers that can be compared with `other`'s only as a sum."""
        found = self.lines.copy()
        for name, worker in self.workers.items() if other.lines else ():
            if other._covers(name, worker):
                found[worker.line] = found.get(worker.line, Line(0.0)).plus(name, worker)
        return found

    def lacks(self, other: "Team", pooled: np.ndarray) -> np.ndarray | None:
        """The part of `other`'s `pooled` totals that is news to this team, if that can be told.

        It has its retired workers' totals only as a sum, so they must all be news or none be.
        """
        news, retired = np.zeros_like(pooled), pooled.copy()
        unknown, summed = 0, self._summed(other)
        for name, line in other._summed(self).items():
            own = summed.get(name)
            if own is None:
                unknown += line.requests
            elif not own.matches(line):
                return None
        for name, worker in other.workers.items():
            known = self.workers.get(name)
            more = max(worker.requests - known.requests, 0) if known else worker.requests
            if self._covers(name, worker):
                continue
            if worker.rows is None:
                unknown += more
                continue
            worker.add_to(retired, -1.0)
            if more and known and known.rows is None:
                return None
            if more:
                worker.add_to(news, 1.0)
            if more and known:
                known.add_to(news, -1.0)
        if not unknown:
            return news
        return news + retired if unknown == retired[STREAM, REQUESTS] else None

    def joined(self, other: "Team") -> "Team":
        """The workers of both, each as far as either knows it."""
        workers = {name: w for name, w in self.workers.items() if not other._covers(name, w)}
        for name, worker in other.workers.items():
            newer = name not in workers or worker.requests > workers[name].requests
            if newer and not self._covers(name, worker):
                workers[name] = worker
        lines = self.lines | other.lines
        for name, line in (self._summed(other) | other._summed(self)).items():
            horizon = max(lines[name].horizon, self.lines.get(name, line).horizon)
            lines[name] = line._replace(horizon=horizon)
        return Team(workers, lines)

    def pruned(self) -> "Team":
        """Retire the workers that have been replaced, and sum up the oldest of the retired."""
        workers, lines = self.workers.copy(), self.lines.copy()
        active = {name: worker for name, worker in workers.items() if worker.rows is not None}
        births = np.array([worker.born for worker in workers.values()])
        born, last = np.reshape([(w.born, w.last) for w in active.values()], (-1, 2)).T
        for name, worker in active.items():
            beside = np.count_nonzero((born < worker.last) & (last > worker.born))
            if np.count_nonzero(births > worker.last) >= SUCCESSORS + beside:
                workers[name] = Worker(worker.line, worker.born, worker.born, worker.requests)
        retired = sorted((w.born, name) for name, w in workers.items() if w.rows is None)
        for _, name in retired[:-REMEMBERED]:
            worker = workers.pop(name)
            lines[worker.line] = lines.get(worker.line, Line(0.0)).plus(name, worker)
        return Team(workers, lines)


class Workers:
    """This worker, whose totals are the state's `own`, and the others that it knows of."""

    def __init__(self) -> None:
        self.others, self.process = Team({}, {}), os.getpid()
        self._begin()

    def _begin(self) -> None:
        self.name, self.began = secrets.randbits(53), time.time()
        self.own = Worker(self.name, self.began, 0.0, 0)
        self.heard: dict[int, float] = {}  # this worker's requests when each other last had news

    def team(self, own: np.ndarray) -> Team:
        """Every worker that has served, this one included."""
        requests = int(own[STREAM, REQUESTS])
        if not requests:
            return self.others
        if requests > self.own.requests:
            self.own = self.own._replace(last=time.time(), requests=requests)
        rows = np.flatnonzero(own.any(axis=1))
        itself = {self.name: self.own._replace(rows=rows, totals=own[rows])}
        return self.others._replace(workers=self.others.workers | itself)

    def join(self, team: Team, own: np.ndarray) -> None:
        """Take `team` for all that there is to know, and begin anew if it has retired this one."""
        if self.own.requests and not team.is_active(self.name):
            own[:] = 0.0
            self._begin()
        workers = {name: worker for name, worker in team.workers.items() if name != self.name}
        self.others = team._replace(workers=workers)
        if workers and not own[STREAM, REQUESTS]:  # until it serves, it is their successor
            latest = max(workers.values(), key=lambda worker: worker.born)
            self.own = self.own._replace(line=latest.line, born=time.time())

    def branch(self, own: np.ndarray) -> None:
        """Go on as a new worker, because the state's original may be going on as the old one."""
        # In this order, a call that was interrupted can be made again.
        self.others = self.team(own).pruned()
        own[:] = 0.0
        self._begin()
        self.join(self.others, own)
        self.process = os.getpid()

    def change(self, change: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """Let ``change(totals, rows)`` write to the others' totals, which are of those accounts."""
        workers = self.others.workers.copy()
        for name, worker in workers.items():
            if worker.rows is not None and worker.totals is not None:
                change(totals := worker.totals.copy(), worker.rows)
                workers[name] = worker._replace(totals=totals)
        self.others = self.others._replace(workers=workers)
