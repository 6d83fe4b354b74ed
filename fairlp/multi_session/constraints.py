"""The constraints that look back over a ledger of past requests."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Any, Self

import numpy as np

from fairlp.inputs import (
    Groups,
    Lists,
    On,
    as_choice,
    as_number,
    require_type,
    set_fields,
)
from fairlp.model import LEVEL, Constraint, Goal, GroupConstraint, Measures, evaluate, require_merit
from fairlp.multi_session.ledger import Ledger, Viewers


@dataclass(frozen=True, repr=False)
class MultiSession(GroupConstraint):
    """Groups gain the same utility per member, from one request to the next.

    With the ledger at time t and discount ρ, a request at time T changes group g's level by

        Δμ_g = (ρ^(T − t) − 1)·μ_g + Σ u_i·e_i / N_g,

    and the constraint makes ``Δμ_g + catch_up·μ_g`` equal across the groups that have a
    candidate. It reads the ledger at each solve, so call `Ledger.record` after each. Scores must
    not be negative. From Basu et al., *A Framework for Fairness in Two-Sided Marketplaces*, 2020.

    Parameters
    ----------
    ledger : Ledger
        The groups' populations N and levels μ.
    catch_up : float, optional
        The part of any gap between levels that this request closes: 0 keeps the gap, as Basu et
        al. do, and 1 closes it at once, which may be infeasible. The default, ``1 − ρ^(T − t)``,
        gives equal new gains, so that old gaps fade with the discount.
    time : float, optional
        T, by default the ledger's time plus 1.
    on, missing
        As for `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> ledger = fl.Ledger({"a": 300, "b": 100})
    >>> solution = fl.solve([0.5, 0.5], ["a", "b"], fl.MultiSession(ledger), k=1)
    >>> solution.exposure
    array([0.75, 0.25])
    >>> ledger.record(solution)
    """

    ledger: Ledger
    catch_up: float | None = None
    time: float | None = None
    on: On = None
    missing: str = "raise"

    gain, merit, measure_name = "score", "fixed", "utility per member"
    sequential = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_ledger(self)
        if self.catch_up is not None:
            set_fields(self, catch_up=as_number(self.catch_up, "catch_up", 0, 1))

    @property
    def named(self) -> Sequence[Hashable]:
        return self.ledger.labels

    @property
    def open(self) -> bool:
        return False

    def measures(self, lists: Lists, groups: Groups) -> Measures:
        return self.ledger.measures(lists, groups.attribute(self.on, self.missing), self)

    def goal(self, measures: Measures) -> Goal:
        population = self.ledger.population
        sizes = np.array([population[label] for label in measures.labels])
        return Goal(self, measures._replace(sizes=sizes), LEVEL, 1.0, 0.0, 0.0)

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        balance = self.ledger.balance
        faded = 1 - self.ledger.discount ** balance.elapsed(self.time)
        goal = self.goal(self.measures(lists, groups))
        if self.catch_up is None:
            return [goal]
        offsets = _within_reach((faded - self.catch_up) * balance.levels, goal, lists)
        return [goal._replace(lower=offsets, upper=offsets)]

    def state(self) -> dict[str, Any]:
        return self.options() | {"ledger": self.ledger.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"ledger": Ledger.from_state(state["ledger"])})


def _within_reach(offsets: np.ndarray, goal: Goal, lists: Lists) -> np.ndarray:
    """The compared groups' offsets from the least, with no step above 1,000 requests' gains.

    Levels may dwarf one request's gains, whose digits would then be lost. A step that is far out
    of reach has the same closest policy however far it is.
    """
    compared = np.flatnonzero(evaluate.merits(goal, lists)[0])
    rising = compared[np.argsort(offsets[compared])]
    steps = np.minimum(np.diff(offsets[rising]), 1000 * evaluate.scale(goal, lists)[0])
    near = np.zeros(len(offsets))
    near[rising[1:]] = np.cumsum(steps)
    return near


@dataclass(frozen=True, repr=False)
class SourceParity(Constraint):
    """Viewer groups get the same mean utility per request, by giving the better served ones less.

    It caps this request's utility, and yields to every other constraint. It can only level down:
    no viewer gains by it. It is never infeasible: a list whose every policy is above the cap gets
    the least useful one, and `Ledger.received` shows how level the groups are. The loss is spread
    over the policy's rankings, so that each gives up about the same.
    Call `Ledger.record` after each solve. Scores must not be negative.

    Parameters
    ----------
    ledger : Ledger
        Keeps each viewer group's mean utility, received and attainable.
    viewer : label
        The group g of this request's viewer.
    max_loss : float
        The greatest part of this request's best utility to give up, from 0 to 1.
    rule : {"attainable", "slides"}
        ``"attainable"`` caps utility at ``best·max(1 − max_loss, min_h b_h/b_g)``, where b is a
        group's mean attainable utility. ``"slides"`` (Basu et al., 2020) minimises
        ``Σ_{h≠g} |u'Pv − c_h|``, where c_h would bring g's mean level with h's; it chases noise.
    time : float, optional
        The request's time, by default the ledger's time plus 1.

    Examples
    --------
    >>> import fairlp as fl
    >>> ledger = fl.Ledger({"a": 1, "b": 1})
    >>> ledger.record_ranking([0], [1.0, 0.2], ["a", "b"], viewer="old")
    >>> ledger.record_ranking([0], [0.8, 0.2], ["a", "b"], viewer="new")
    >>> parity = fl.SourceParity(ledger, "old", max_loss=0.3)
    >>> round(fl.solve([1.0, 0.2], ["a", "b"], parity, k=1).utility, 6)
    0.8
    """

    ledger: Ledger
    viewer: Hashable
    max_loss: float
    rule: str = "attainable"
    time: float | None = None

    measure_name = "utility"
    sequential = True

    def __post_init__(self) -> None:
        _check_ledger(self)
        as_choice(self.rule, "rule", ("attainable", "slides"))
        viewer = self.ledger.as_viewer(self.viewer)
        set_fields(self, viewer=viewer, max_loss=as_number(self.max_loss, "max_loss", 0, 1))

    def __repr__(self) -> str:
        return f"SourceParity(viewer={self.viewer!r}, max_loss={self.max_loss}, rule={self.rule!r})"

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        require_merit(lists.scores, self)
        return []

    def cap(self, best: float) -> float:
        balance = self.ledger.balance
        decay, others = self.ledger.discount ** balance.elapsed(self.time), dict(balance.viewers)
        own = others.pop(self.viewer, Viewers())
        if others and self.rule == "slides":
            # A median minimises a sum of distances, and the upper one costs the least utility.
            target = median_high(
                other.received + decay * own.requests * (other.received - own.received)
                for other in others.values()
            )
        elif others and own.attainable > 0:
            target = best * (min(other.attainable for other in others.values()) / own.attainable)
        else:
            return best
        return min(best, max(target, best * (1 - self.max_loss)))


def _check_ledger(constraint: MultiSession | SourceParity) -> None:
    require_type(constraint.ledger, Ledger, "ledger must be a Ledger")
    if constraint.time is not None:
        set_fields(constraint, time=constraint.ledger.balance.next_time(constraint.time))
