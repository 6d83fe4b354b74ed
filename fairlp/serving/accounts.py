"""An online ranker's state: an account for each group, and each worker's part of the totals."""

import copy
import math
import os
import secrets
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fairlp import storage
from fairlp._kernels.books import (
    DISCOUNTED,
    INTEGRAL,
    OWED,
    OWN,
    PATIENCE,
    POOLED,
    REQUESTS,
    SAMPLES,
    STEERING,
    TINY,
)
from fairlp.errors import InputError
from fairlp.model.constraints import ExposureShare, RatioConstraint, require_few_groups
from fairlp.model.inputs import as_count, as_number
from fairlp.model.labels import as_label, require_distinct
from fairlp.model.sessions import MultiSession
from fairlp.serving.steered import Steered, term

# A worker counts as stopped once this one has served so many requests without news of it.
SILENCE = 10_000

_STORED = {"pooled": POOLED, "discounted": DISCOUNTED, "owed": OWED, "steering": STEERING}


class Accounts:
    """The arrays that `_kernels.books` lays out, and the labels that name their rows.

    Totals merge because every request is entered under one worker's random name, and a worker's
    totals only grow: of two copies, the one with more requests includes the other.
    """

    def __init__(self, constraints: Sequence[Steered]) -> None:
        self.constraints = constraints
        self.terms = np.array([term(c) for c in constraints], np.int64).reshape(-1, 3)
        self.keys: list[tuple[int, Hashable]] = []  # each account's constraint and label
        self.index: list[dict[Hashable, int]] = [{} for _ in constraints]
        self.owner, self.limits = np.empty(0, np.int64), np.empty((0, 3))
        self.books, self.control = np.empty((5, 0, 3)), np.empty((0, 2))
        self.gauges = np.array([0.0, *[math.log(TINY)] * 3, 1.0])
        self.others: dict[str, np.ndarray] = {}  # the OWN book of every other worker
        self.heard: dict[str, float] = {}  # this worker's requests when each last had news
        self.name, self.process = secrets.token_hex(8), os.getpid()
        self._append([(f, None) for f in range(-1, len(constraints))])
        for f, constraint in enumerate(constraints):
            if isinstance(constraint, ExposureShare):
                self._append([(f, label) for label in constraint.shares])
            elif isinstance(constraint, MultiSession):
                self._append([(f, label) for label in constraint.ledger.labels])

    def open(self, labels: Sequence[Sequence[Hashable]]) -> None:
        """Give each constraint an account for each of its `labels`: all of them, or none."""
        keys = []
        for f, (constraint, index) in enumerate(zip(self.constraints, self.index, strict=True)):
            if new := [label for label in labels[f] if label not in index]:
                known = [label for label in index if label is not None]
                require_few_groups(len(known) + len(new), constraint)
                require_distinct((*known, *new), "the groups of this request and of earlier ones")
                keys += [(f, label) for label in new]
        self._append(keys)

    def _append(self, keys: list[tuple[int, Hashable]]) -> None:
        if not keys:
            return
        for account, (f, label) in enumerate(keys, len(self.keys)):
            if f >= 0:
                self.index[f][label] = account
        self.keys += keys
        self.owner = np.array([f for f, _ in self.keys])
        self.limits = np.vstack([self.limits, [self._limits(*key) for key in keys]])
        self.books = np.concatenate([self.books, np.zeros((5, len(keys), 3))], axis=1)
        self.control = np.vstack([self.control, [(0.0, PATIENCE)] * len(keys)])

    def _limits(self, f: int, label: Hashable) -> tuple[float, float, float]:
        if label is None:
            return 0.0, 1.0, 1.0
        constraint = self.constraints[f]
        if isinstance(constraint, ExposureShare):
            return *constraint.shares[label], 1.0
        if isinstance(constraint, MultiSession):
            return 1.0, 1.0, constraint.ledger.population[label]
        return constraint.ratio, 1.0, 1.0

    def copy(self) -> "Accounts":
        """The same worker's accounts, to change without harm; the ledgers stay shared."""
        return copy.deepcopy(self, {id(self.constraints): self.constraints})

    def branch(self) -> None:
        """Go on as a new worker, because the state's original may be going on as the old one."""
        self.others = self.workers()
        self.books[OWN] = 0.0
        self.heard = {}
        self.name, self.process = secrets.token_hex(8), os.getpid()

    def workers(self) -> dict[str, np.ndarray]:
        """The totals of each worker that has served, this one included."""
        own = self.books[OWN].copy()
        return self.others | ({self.name: own} if own[0, REQUESTS] else {})

    def merge(self, other: "Accounts", discount: float) -> None:
        """Enter the requests that `other` knows of and this does not."""
        self.open([list(index) for index in other.index])
        places = np.array([0, *(self.index[f][label] for f, label in other.keys[1:])])
        served, news = self.books[OWN, 0, REQUESTS], np.zeros((len(self.keys), 3))
        for name, totals in other.workers().items():
            known = self.others.get(name, np.zeros((1, 3)))
            if name != self.name and totals[0, REQUESTS] > known[0, REQUESTS]:
                self.others[name] = np.zeros_like(news)
                self.others[name][places[: len(totals)]] = totals
                change = self.others[name].copy()
                change[: len(known)] -= known
                news += change
                self.heard[name] = served
        if not (count := news[0, REQUESTS]):
            return
        if not self.gauges[SAMPLES]:  # it has no prices of its own yet
            self.control[places, INTEGRAL], self.gauges[:] = (
                other.control[:, INTEGRAL],
                other.gauges,
            )
        # The news is discounted as if its requests had just come, evenly mixed.
        kept = discount**count
        weight = (1 - kept) / (count * (1 - discount)) if discount < 1 else 1.0
        self.books[POOLED] += news
        self.books[DISCOUNTED:] = kept * self.books[DISCOUNTED:] + weight * news
        # If every worker repaid the whole imbalance, together they would swing ever wider.
        self.heard = {name: at for name, at in self.heard.items() if served - at < SILENCE}
        self.books[STEERING] = self.books[OWED] / (1 + len(self.heard))

    def state(self) -> dict[str, Any]:
        """The accounts as JSON values."""
        first = 1 + len(self.constraints)
        return {
            "groups": [[f, storage.label_to_json(label)] for f, label in self.keys[first:]],
            **{name: self.books[book].tolist() for name, book in _STORED.items()},
            "control": self.control.tolist(),
            "gauges": self.gauges.tolist(),
            "workers": {name: totals.tolist() for name, totals in self.workers().items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        """The inverse of `state`, on accounts that have served nothing."""
        keys = [
            (as_count(f, "a constraint", 0), storage.label_from_json(g)) for f, g in state["groups"]
        ]
        first = 1 + len(self.constraints)
        for f, label in keys[len(self.keys) - first :]:
            if isinstance(self.constraints[f], RatioConstraint) and as_label(label) is not None:
                self.open([[label] if f == at else [] for at in range(first - 1)])
        if keys != self.keys[first:]:
            raise InputError("its groups do not match its constraints")
        size = len(self.keys)
        for name, book in _STORED.items():
            self.books[book] = _book(state[name], name, size)
        self.control = _array(state["control"], "control", (size, 2))
        self.gauges = _array(state["gauges"], "gauges", (5,))
        as_number(self.gauges[SAMPLES].item(), "the count among gauges", 0, 2.0**53)
        if max(abs(self.gauges[1:])) > 420 or max(abs(self.control[:, INTEGRAL])) > 20:
            raise InputError("its gauges or integral terms are out of range")
        self.others = {
            name: _book(totals, "workers", min(len(totals), size))
            for name, totals in state["workers"].items()
        }


def _array(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers, in the shape {shape}")
    return array


def _book(values: Any, name: str, size: int) -> np.ndarray:
    book = _array(values, name, (size, 3))
    if book[0, REQUESTS] < 0 or (book[1:] < 0).any():
        raise InputError(f"{name} has a negative total")
    return book
