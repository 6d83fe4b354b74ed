"""The settings of a ranker: which constraints it takes, and in what form it holds them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Slots, require_at_most
from fairlp.model import (
    Gini,
    GroupConstraint,
    Grouped,
    ItemObjective,
    NashWelfare,
    RatioConstraint,
    UtilityFloor,
)
from fairlp.multi_session.constraints import MultiSession
from fairlp.ranking import AtLeast, Rule, check_rules

MAX_CONSTRAINTS = 16


def refuse_change(ranker: object, name: str, settings: Collection[str]) -> None:
    """A ranker's state is built for its `settings`, so they are given once."""
    if name in settings and name in vars(ranker):
        kind = type(ranker).__name__
        raise AttributeError(
            f"{kind}.{name} cannot be changed, since a ranker's state depends on its settings. "
            f"Make a new {kind}."
        )


class ConstraintSet:
    """All that a ranker is asked for. It never changes: an update replaces it.

    Attributes
    ----------
    every, max_loss
        The constraints, by priority. If there is a `max_loss`, the last is the objective.
    arguments
        `every` as a ranker's `constraints` and its `subject_to`.
    rules, max_list_loss
        What each ranking must obey, and the part of its greedy utility that it may give up.
    outright
        The rules, and then the strictest floor on utility: what holds in every ranking.
    grouped, ledgers
        The constraints on groups, each of which is a goal; and the ledger of each that has one.
    """

    def __init__(self, every: tuple[Any, ...], max_loss: float | None, slots: Slots) -> None:
        self.every, self.max_loss = every, max_loss
        self.arguments = (every, ()) if max_loss is None else (every[-1:], every[:-1])
        # An objective of items is refused below, with advice of its own.
        if max_loss is not None and not isinstance(
            every[-1], RatioConstraint | Gini | NashWelfare | ItemObjective
        ):
            raise InputError(
                "with max_loss, constraints must be one DemographicParity, DisparateTreatment, "
                f"DisparateImpact, Gini or NashWelfare, not {every[-1]!r:.60}. Pass shares, "
                "quotas, rules and floors in subject_to."
            )
        self.rules = tuple(rule for rule in every if isinstance(rule, Rule))
        if self.rules and slots.stop:
            raise InputError("rules do not work under Cascade attention. Use position weights.")
        if slots.asked:
            check_rules(self.rules, slots.asked)
        for rule in self.rules:
            rule.state()  # This refuses a group that no file could hold.
        floor = _strictest_floor(every)
        self.max_list_loss = 1 - floor[0].keep if floor else np.inf
        self.outright = *self.rules, *floor
        self.grouped = _as_group_constraints(
            [c for c in every if not isinstance(c, Rule | UtilityFloor)]
        )
        for constraint in self.grouped:
            constraint.check_attention(slots)
        self.ledgers = {f: c.ledger for f, c in enumerate(self.grouped) if hasattr(c, "ledger")}
        if len(set(self.ledgers.values())) < len(self.ledgers):
            raise InputError(
                "each MultiSession needs its own ledger, or requests would count twice"
            )

    def identity(self) -> object:
        """What is equal between two workers' copies of it."""
        return [*map(constraint_identity, self.every)], self.max_loss

    def __repr__(self) -> str:
        constraints, subject_to = map(list, self.arguments)
        budget = "" if self.max_loss is None else f", max_loss={self.max_loss:g}, {subject_to=}"
        return f"{constraints}{budget}"


def _strictest_floor(constraints: Sequence[Any]) -> list[UtilityFloor]:
    """The one floor on utility that binds, if there is any."""
    floors = [each for each in constraints if isinstance(each, UtilityFloor)]
    for floor in floors:
        if floor.on is not None:
            raise InputError(
                f'{floor!r} binds the totals of groups of viewers, so it needs scope="pooled". '
                "OnlineRanker takes a UtilityFloor without on=, which binds each ranking."
            )
    return sorted(floors, key=lambda floor: floor.keep)[-1:]


def _as_group_constraints(constraints: Sequence[Any]) -> Sequence[GroupConstraint]:
    """Refuse the constraints that make sense for one request only."""
    require_at_most(len(constraints), MAX_CONSTRAINTS, "there are {:,} constraints")
    for constraint in constraints:
        if not isinstance(constraint, GroupConstraint):
            call = "fairest" if isinstance(constraint, ItemObjective) else "solve"
            raise InputError(
                f"OnlineRanker takes constraints on groups, rules and UtilityFloor. For "
                f"{type(constraint).__name__}, call {call} for each request."
            )
        if isinstance(constraint, MultiSession) and not (
            constraint.catch_up is None and constraint.time is None
        ):
            raise InputError(
                "OnlineRanker gives groups equal new gains, so its MultiSession takes neither "
                "catch_up nor time. Pass time to rank; for catch_up, call solve for each request."
            )
    return constraints


@lru_cache(maxsize=1024)
def shortened_rules(rules: tuple[Rule, ...], slots: int, k: int) -> tuple[tuple[Rule, ...], int]:
    """The rules as far as this many `slots` can hold each, and a k at which to state them."""

    def shorten(rule: Rule) -> Rule:
        if isinstance(rule, AtLeast) and rule.count > slots and not rule.lapses:
            shared = {name: getattr(rule, name) for name in ("top", "relax", "on", "missing")}
            return AtLeast(slots, rule.group, **shared)
        if all(bound.begin < slots for bound in rule.bounds(slots)):
            return rule
        return AtLeast(0, rule.group, on=rule.on, missing=rule.missing)

    # Floors that crowd each other out of a short request are infeasible there, and not malformed.
    needed = sum(max(b.end, b.least) for rule in rules if not rule.lapses for b in rule.bounds(1))
    return tuple(map(shorten, rules)), k or max(slots, needed)


def constraint_identity(constraint: Grouped) -> tuple[str, dict[str, Any]]:
    """What is equal between two workers' copies of a constraint. Their ledgers' levels are not."""
    options = constraint.options()
    if "ledger" in options:
        options["ledger"] = options["ledger"].population
    arrays = {name: each.tolist() for name, each in options.items() if isinstance(each, np.ndarray)}
    return type(constraint).__name__, options | arrays
