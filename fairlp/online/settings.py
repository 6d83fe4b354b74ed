"""The settings of a ranker: which constraints it takes, and in what form it holds them."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.model import GroupConstraint, Grouped, IndividualFairness, UtilityFloor
from fairlp.ranking import AtLeast, Rule

MAX_CONSTRAINTS = 16


def refuse_change(ranker: object, name: str, settings: Collection[str]) -> None:
    """A ranker's state is built for its `settings`, so they are given once."""
    if name in settings and name in vars(ranker):
        kind = type(ranker).__name__
        raise AttributeError(
            f"{kind}.{name} cannot be changed, since a ranker's state depends on its settings. "
            f"Make a new {kind}."
        )


def strictest_floor(constraints: Sequence[Any]) -> list[UtilityFloor]:
    """The one floor on utility that binds, if there is any."""
    floors = [each for each in constraints if isinstance(each, UtilityFloor)]
    for floor in floors:
        if floor.on is not None:
            raise InputError(
                f'{floor!r} binds the totals of groups of viewers, so it needs scope="pooled". '
                "OnlineRanker takes a UtilityFloor without on=, which binds each ranking."
            )
    return sorted(floors, key=lambda floor: floor.keep)[-1:]


def as_group_constraints(constraints: Sequence[Any]) -> Sequence[GroupConstraint]:
    """Refuse the constraints that make sense for one request only."""
    if len(constraints) > MAX_CONSTRAINTS:
        raise InputError(
            f"there are {len(constraints)} constraints, and the limit is {MAX_CONSTRAINTS}"
        )
    for constraint in constraints:
        if not isinstance(constraint, GroupConstraint):
            call = "fairest" if isinstance(constraint, IndividualFairness) else "solve"
            raise InputError(
                f"OnlineRanker takes constraints on groups, rules and UtilityFloor. For "
                f"{type(constraint).__name__}, call {call} for each request."
            )
    sessions = [constraint for constraint in constraints if hasattr(constraint, "ledger")]
    if any(s.options().get(name) is not None for s in sessions for name in ("catch_up", "time")):
        raise InputError(
            "OnlineRanker gives groups equal new gains, so its MultiSession takes neither "
            "catch_up nor time. Pass time to rank; for catch_up, call solve for each request."
        )
    if len({id(session.ledger) for session in sessions}) < len(sessions):
        raise InputError("each MultiSession needs its own ledger, or requests would count twice")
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


def constraint_identity(constraint: Grouped) -> object:
    """What is equal between two workers' copies of a constraint. Their ledgers' levels are not."""
    options = constraint.options()
    if "ledger" in options:
        options["ledger"] = options["ledger"].population
    arrays = {name: each.tolist() for name, each in options.items() if isinstance(each, np.ndarray)}
    return type(constraint).__name__, options | arrays
