"""Who served which requests, so that merged totals count none of them twice.

Every request is entered under one worker's random name, and a worker's totals only grow: of two
copies, the one with more requests includes the other. A worker that has long been replaced keeps
only a row in a table of fixed size, so restarts do not make the state grow.
"""

import os
import secrets
import time
from typing import NamedTuple

import numpy as np

from fairlp._kernels.online.state import REQUESTS, STREAM

SUCCESSORS = 16  # a worker retires once so many more began after it than ever ran beside it
REMEMBERED = 512  # retired workers


class Worker(NamedTuple):
    """One run of a ranker, from its creation or its loading."""

    born: float  # seconds on its own clock, which decide only who retires, and so may be wrong
    last: float  # when it was first seen to have this many requests
    requests: float
    rows: np.ndarray | None = None  # the accounts that it has entered; None once it is retired
    totals: np.ndarray | None = None

    def add_to(self, totals: np.ndarray, times: float) -> None:
        """Add a multiple of its totals to dense ones."""
        totals[self.rows] += times * self.totals  # type: ignore[operator]


class Team(NamedTuple):
    """The workers whose requests some totals include, by name."""

    workers: dict[int, Worker]
    horizon: float = -1.0  # it may also include workers that were born up to here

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

    def lacks(self, other: "Team", pooled: np.ndarray) -> tuple[np.ndarray, float]:
        """The part of `other`'s `pooled` totals that is news to this team.

        Where a retired worker's totals would be needed, the news is taken in proportion to its
        requests. The second result is the number of requests for which that was done.
        """
        news, retired = np.zeros_like(pooled), pooled.copy()
        count = estimated = unknown = 0.0
        for name, worker in other.workers.items():
            known = self.workers.get(name)
            counted = known.requests if known else worker.requests * (worker.born <= self.horizon)
            more = max(worker.requests - counted, 0.0)
            count += more
            if worker.rows is None:
                unknown += more
                continue
            worker.add_to(retired, -1.0)
            if more and known and known.rows is not None:
                worker.add_to(news, 1.0)
                known.add_to(news, -1.0)
            elif more:
                worker.add_to(news, more / worker.requests)
                estimated += more if known else 0.0
        if unknown:
            news += retired * (unknown / max(retired[STREAM, REQUESTS], unknown))
            estimated += unknown if unknown < retired[STREAM, REQUESTS] else 0.0
        news[STREAM, REQUESTS] = count
        return news, estimated

    def joined(self, other: "Team") -> "Team":
        """The workers of both, each as far as either knows it."""
        workers = self.workers.copy()
        for name, worker in other.workers.items():
            if name not in workers or worker.requests > workers[name].requests:
                workers[name] = worker
        return Team(workers, max(self.horizon, other.horizon))

    def pruned(self) -> "Team":
        """Retire the workers that have been replaced, and forget the oldest of the retired."""
        workers, horizon = self.workers.copy(), self.horizon
        active = [name for name, worker in workers.items() if worker.rows is not None]
        births = np.array([worker.born for worker in workers.values()])
        born, last = np.array([workers[name][:2] for name in active]).reshape(-1, 2).T
        for name in active:
            worker = workers[name]
            beside = np.count_nonzero((born < worker.last) & (last > worker.born))
            if np.count_nonzero(births > worker.last) >= SUCCESSORS + beside:
                workers[name] = Worker(worker.born, worker.born, worker.requests)
        retired = sorted((w.born, name) for name, w in workers.items() if w.rows is None)
        for birth, name in retired[:-REMEMBERED]:
            horizon = max(horizon, birth)
            del workers[name]
        return Team(workers, horizon)


class Workers:
    """This worker, whose totals are the state's `own`, and the others that it knows of."""

    def __init__(self) -> None:
        self.others = Team({})
        self._begin()

    def _begin(self) -> None:
        self.name, self.process = secrets.randbits(53), os.getpid()
        self.own = Worker(time.time(), 0.0, 0.0)
        self.heard: dict[int, float] = {}  # this worker's requests when each other last had news

    def team(self, own: np.ndarray) -> Team:
        """Every worker that has served, this one included."""
        requests = float(own[STREAM, REQUESTS])
        if not requests:
            return self.others
        if requests > self.own.requests:
            self.own = self.own._replace(last=time.time(), requests=requests)
        rows = np.flatnonzero(own.any(axis=1))
        itself = {self.name: self.own._replace(rows=rows, totals=own[rows])}
        return self.others._replace(workers=self.others.workers | itself)

    def join(self, team: Team) -> None:
        """Take `team` for all that there is to know of the others."""
        workers = {name: worker for name, worker in team.workers.items() if name != self.name}
        self.others = team._replace(workers=workers).pruned()

    def branch(self, own: np.ndarray) -> None:
        """Go on as a new worker, because the state's original may be going on as the old one."""
        team = self.team(own)
        own[:] = 0.0
        self._begin()
        self.join(team)

    def clip(self, rows: np.ndarray, column: int, most: float) -> None:
        """Hold some of the others' totals to `most`."""
        workers = self.others.workers.copy()
        for name, worker in workers.items():
            if worker.rows is not None and worker.totals is not None:
                totals, which = worker.totals.copy(), np.isin(worker.rows, rows)
                totals[which, column] = np.minimum(totals[which, column], most)
                workers[name] = worker._replace(totals=totals)
        self.others = self.others._replace(workers=workers)
