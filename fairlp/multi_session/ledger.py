"""What each group has gained over past requests, as a destination and as a viewer."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import (
    FINITE,
    LARGEST,
    Attribute,
    Groups,
    Layout,
    Lists,
    On,
    Weights,
    as_floats,
    as_label,
    as_label_keys,
    as_lists,
    as_number,
    relabel,
    require_at_most,
    require_distinct,
    sort_labels,
)
from fairlp.locks import Lock
from fairlp.model import FIXED, SCORE, DemographicParity, Measures, require_merit
from fairlp.problem import MAX_GROUPS, Problem
from fairlp.ranking import greedy_exposure
from fairlp.storage import label_from_json, label_to_json

# One lock serves every ledger: an update is brief, and a ledger without one of its own pickles.
_LOCK = Lock()


class Viewers(NamedTuple):
    """One viewer group's discounted count of requests, and its mean utilities per request."""

    requests: float = 0.0
    received: float = 0.0
    attainable: float = 0.0

    def including(self, received: float, attainable: float) -> Viewers:
        """The running means after one more request."""
        requests = self.requests + 1
        return Viewers(
            requests,
            self.received + (received - self.received) / requests,
            self.attainable + (attainable - self.attainable) / requests,
        )


class Balance(NamedTuple):
    """A ledger at one time. It is replaced and never edited, so reading needs no lock."""

    time: float
    levels: np.ndarray
    viewers: dict[Hashable, Viewers]

    def next_time(self, time: float | None) -> float:
        """The time of the next request."""
        if time is None:
            return self.time + 1
        if (time := as_number(time, "time")) < self.time:
            raise InputError(
                f"time must not run backwards: it is {time!r}, and the ledger is at {self.time!r}"
            )
        return time

    def elapsed(self, time: float | None) -> float:
        """How long it is until the next request."""
        return self.next_time(time) - self.time


class Ledger:
    """Each group's discounted utility over past requests, for `MultiSession` and `SourceParity`.

    A candidate shown at time t gains ``u_i·e_i``. At time T, group g's level is

        μ_g = Σ discount^(T − t)·u_i·e_i / N_g

    over all its members' gains, where N_g is its population (Basu et al., 2020). A ledger starts
    at time 0, and is safe to share between threads.

    Parameters
    ----------
    population : mapping of label to float
        How many members each group has, whether or not they are ever candidates.
    discount : float
        What is left of a gain after one unit of time, in (0, 1].

    Examples
    --------
    >>> import fairlp as fl
    >>> ledger = fl.Ledger({"a": 2, "b": 1}, discount=0.5)
    >>> ledger.record_ranking([0], [0.8, 0.6], ["a", "b"])
    >>> ledger.record_ranking([1], [0.8, 0.6], ["a", "b"])
    >>> ledger.levels
    {'a': 0.2, 'b': 0.6}
    """

    def __init__(self, population: Mapping[Any, float], discount: float = 0.99) -> None:
        sizes = as_label_keys(population, "population")
        self.labels = tuple(sizes)
        _require_storable(self.labels)
        self.sizes = np.array(
            [as_number(size, f"population[{label!r}]", 1e-12) for label, size in sizes.items()]
        )
        self.discount = as_number(discount, "discount", 0, 1, open_low=True)
        self.balance = Balance(0.0, np.zeros(len(sizes)), {})

    @property
    def population(self) -> dict[Hashable, float]:
        """Each group's number of members."""
        return dict(zip(self.labels, self.sizes.tolist(), strict=True))

    @property
    def time(self) -> float:
        """The time of the last request recorded."""
        return self.balance.time

    @property
    def levels(self) -> dict[Hashable, float]:
        """Each group's discounted utility per member, μ_g, at `time`."""
        return dict(zip(self.labels, self.balance.levels.tolist(), strict=True))

    @property
    def received(self) -> dict[Hashable, float]:
        """Each viewer group's discounted mean utility per request."""
        return {label: viewers.received for label, viewers in self.balance.viewers.items()}

    @property
    def attainable(self) -> dict[Hashable, float]:
        """What `received` would be if nothing had been levelled down."""
        return {label: viewers.attainable for label, viewers in self.balance.viewers.items()}

    def record(
        self,
        solution: Any,
        ranking: ArrayLike | None = None,
        *,
        time: float | None = None,
        viewer: Hashable = None,
        on: On = None,
        missing: str | None = None,
    ) -> None:
        """Add one request: the expected gains of a `Solution`, or those of the ranking shown.

        Each option defaults to that of the solution's own constraints on this ledger.

        Parameters
        ----------
        solution
            The result of `solve`.
        ranking
            The item positions really shown, in slot order, such as ``solution.sample()``.
        time
            The request's time; failing that, the ledger's time plus 1.
        viewer
            The viewer's group. Viewer groups need not be those of the population.
        on, missing
            As for `DemographicParity`.

        Raises
        ------
        InputError
            Time runs backwards, a group is not in the population, or a score is negative. The
            ledger is unchanged.
        """
        problem = getattr(solution, "problem", None)
        if not (isinstance(problem, Problem) and hasattr(solution, "attainable_utility")):
            raise InputError(
                f"solution must be the result of solve, not {solution!r:.60}. For a ranking from "
                "anywhere else, use record_ranking(ranking, scores, groups)."
            )
        if problem.groups is None:
            raise InputError("a list of a batch keeps no groups: record it with record_ranking")
        own = [c for c in problem.constraints if getattr(c, "ledger", None) is self]

        def option(name: str, given: object) -> Any:
            values = (given, *(getattr(constraint, name, None) for constraint in own))
            return next((value for value in values if value is not None), None)

        lists, groups = problem.lists, problem.groups
        if ranking is None:
            exposure, utility = solution.received, solution.utility
        else:
            exposure, utility = _shown(ranking, lists, groups.layout)
        gains = self._gains(lists, groups, exposure, option("on", on), option("missing", missing))
        utilities = utility, solution.attainable_utility
        self.add(gains, option("time", time), option("viewer", viewer), *utilities)

    def record_ranking(
        self,
        ranking: ArrayLike,
        scores: ArrayLike,
        groups: object,
        *,
        position_weights: Weights = None,
        exposure_weights: Weights = None,
        time: float | None = None,
        viewer: Hashable = None,
        on: On = None,
        missing: str = "raise",
    ) -> None:
        """Add one request that any ranker served; its attainable utility is the greedy one.

        `ranking` holds item positions in slot order. The other arguments are as for `solve` and
        `record`.
        """
        k = max(len(as_floats(ranking, "ranking")), 1)
        lists, layout = as_lists(scores, 1, k, position_weights, exposure_weights)
        exposure, utility = _shown(ranking, lists, layout)
        gains = self._gains(lists, Groups(groups, layout, scores), exposure, on, missing)
        greedy = float(lists.scores @ greedy_exposure(lists, lists.slots.position_weights))
        self.add(gains, time, viewer, utility, greedy)

    def _gains(
        self, lists: Lists, groups: Groups, exposure: np.ndarray, on: On, missing: str | None
    ) -> np.ndarray:
        options = DemographicParity(on=on, missing="raise" if missing is None else missing)
        measures = self.measures(lists, groups.attribute(options.on, options.missing), self)
        return measures.totals(lists, lists.scores * exposure)[0]

    def measures(self, lists: Lists, attribute: Attribute, reader: object) -> Measures:
        """Each group's utility per member, for items of this `attribute`."""
        if unknown := sort_labels(set(attribute.labels).difference(self.labels)):
            require_distinct(self.labels + unknown, "groups and the ledger's population")
            raise InputError(
                "groups has labels that are missing from the ledger's population: "
                f"{list(unknown[:5])}. The population has {list(self.labels)!r:.200}."
            )
        attribute = relabel(attribute, self.labels, "population")
        require_merit(lists.scores, reader)
        return Measures(self.labels, attribute.codes, attribute.members, SCORE, FIXED, self.sizes)

    def as_viewer(self, viewer: object) -> Hashable:
        """`viewer` as a label that no known label could be mistaken for."""
        with suppress(TypeError):
            label, known = as_label(viewer), self.balance.viewers
            if label is not None:
                if label not in known:
                    _require_storable((*known, label))
                    require_distinct((*self.labels, *known, label), "viewer")
                return label
        raise InputError(f"viewer must be one group's label, not {viewer!r:.60}")

    def add(
        self,
        gains: np.ndarray,
        time: float | None,
        viewer: Hashable = None,
        received: float = 0.0,
        attainable: float = 0.0,
    ) -> None:
        """Add each group's checked gain, and the viewer's received and attainable utility."""
        with _LOCK:
            before = self.balance
            decay = self.discount ** before.elapsed(time)
            viewers = {
                label: past._replace(requests=decay * past.requests)
                for label, past in before.viewers.items()
            }
            if viewer is not None:
                label = self.as_viewer(viewer)
                viewers[label] = viewers.get(label, Viewers()).including(received, attainable)
            levels = decay * before.levels + gains / self.sizes
            self.balance = Balance(before.next_time(time), levels, viewers)

    def save(self, path: storage.File) -> None:
        """Write JSON to a binary file, or to a path: a kill leaves the old file or the new one."""
        storage.save(path, "ledger", self.state())

    @classmethod
    def load(cls, path: storage.File) -> Ledger:
        """Read what `save` wrote; a damaged or newer file is an `InputError`."""
        return storage.load(path, "ledger", cls.from_state)

    def state(self) -> dict[str, Any]:
        """The ledger as JSON values."""
        balance = self.balance
        groups = zip(self.labels, self.sizes.tolist(), balance.levels.tolist(), strict=True)
        return {
            "discount": self.discount,
            "time": balance.time,
            "groups": [
                {"label": label_to_json(label), "population": size, "level": level}
                for label, size, level in groups
            ],
            "viewers": [
                {"label": label_to_json(label), **means._asdict()}
                for label, means in balance.viewers.items()
            ],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Ledger:
        """The inverse of `state`."""
        groups = _by_label(state["groups"])
        ledger = cls({label: g["population"] for label, g in groups.items()}, state["discount"])
        viewers = {
            label: Viewers(*(_stored_number(entry, name) for name in Viewers._fields))
            for label, entry in _by_label(state["viewers"]).items()
        }
        levels = np.array([_stored_number(groups[label], "level") for label in ledger.labels])
        ledger.balance = Balance(_stored_number(state, "time"), levels, viewers)
        return ledger

    def __repr__(self) -> str:
        return f"Ledger({len(self.labels)} groups, discount={self.discount:g})"


def _stored_number(entry: dict[str, Any], name: str) -> float:
    limits = (0, LARGEST) if name in ("time", "requests") else (-FINITE, FINITE)
    return as_number(entry[name], name, *limits)


def _by_label(entries: list[dict[str, Any]]) -> dict[Hashable, dict[str, Any]]:
    by_label = {as_label(label_from_json(entry["label"])): entry for entry in entries}
    if len(by_label) < len(entries) or None in by_label:
        raise InputError("a label is blank, or occurs twice")
    return by_label


def _require_storable(labels: tuple[Hashable, ...]) -> None:
    require_at_most(len(labels), MAX_GROUPS, "a Ledger has {:,} groups")
    label_to_json(labels)  # It is refused before there is any state that a save would lose.


def _shown(ranking: ArrayLike, lists: Lists, layout: Layout) -> tuple[np.ndarray, float]:
    """Each candidate's exposure in a ranking, which may stop short; and its utility."""
    items, slots = layout.candidates(ranking, lists), lists.slots
    scores, exposure = lists.scores[items], np.zeros(len(lists.scores))
    reach = slots.reach(scores)
    exposure[items] = reach * slots.exposure_weights[: len(items)]
    return exposure, float((reach * scores) @ slots.position_weights[: len(items)])
