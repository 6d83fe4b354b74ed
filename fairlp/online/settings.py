"""What an online ranker's constraints, rules and options may be."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Cascade
from fairlp.model import GroupConstraint, Grouped, IndividualFairness
from fairlp.ranking import Rule, check_rules

MAX_CONSTRAINTS = 16

ADVICE = 'Pass on_infeasible="closest" to come as near as the candidates allow.'


def refuse_change(ranker: object, name: str, settings: Collection[str]) -> None:
    """A ranker's state is built for its `settings`, so they are given once."""
    if name in settings and name in vars(ranker):
        kind = type(ranker).__name__
        raise AttributeError(
            f"{kind}.{name} cannot be changed, since a ranker's state depends on its settings. "
            f"Make a new {kind}."
        )


def on_groups(constraints: list[Any]) -> list[GroupConstraint]:
    """Refuse the constraints that make sense for one request only."""
    if len(constraints) > MAX_CONSTRAINTS:
        raise InputError(
            f"there are {len(constraints)} constraints, and the limit is {MAX_CONSTRAINTS}"
        )
    for constraint in constraints:
        if not isinstance(constraint, GroupConstraint):
            call = "fairest" if isinstance(constraint, IndividualFairness) else "solve"
            raise InputError(
                f"OnlineRanker takes constraints on groups, and rules. For "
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


def require_servable(rules: tuple[Rule, ...], k: int, stop: float) -> None:
    """Refuse rules that no request could obey, or no file hold. A `k` of 0 is not yet known."""
    if rules and stop:
        raise InputError("rules do not work under Cascade attention. Use position weights.")
    if k:
        check_rules(rules, k)
    for rule in rules:
        rule.state()


def options_of(ranker: Any) -> dict[str, Any]:
    """A ranker's options, as JSON values."""
    return {
        "k": ranker.k,
        "position_weights": np.asarray(ranker.position_weights).tolist(),
        "attention": ranker.attention and asdict(ranker.attention),
        "discount": ranker.discount,
        "on_infeasible": ranker.on_infeasible,
    }


def options_from(state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `options_of`."""
    options = {name: state[name] for name in ("k", "position_weights", "discount", "on_infeasible")}
    return options | {"attention": state["attention"] and Cascade(**state["attention"])}


def require_alike(ranker: Any, other: Any) -> None:
    """Refuse to merge rankers whose totals mean different things."""
    own, given = options_of(ranker), options_of(other)
    for each, options in ((ranker, own), (other, given)):
        options["constraints"] = list(map(_identity, each.constraints))
        options["position_weights"] = options["position_weights"] or "logarithmic"
    for name in own:
        if own[name] != given[name] and name != "on_infeasible":
            raise InputError(
                f"rankers must have the same {name} to be merged, but one has "
                f"{getattr(other, name)!r:.200} and this one {getattr(ranker, name)!r:.200}"
            )


def _identity(constraint: Grouped) -> Any:
    """What is equal between two workers' copies of a constraint. Their ledgers' levels are not."""
    options = constraint.options()
    if "ledger" in options:
        options["ledger"] = options["ledger"].population
    arrays = {name: each.tolist() for name, each in options.items() if isinstance(each, np.ndarray)}
    return type(constraint).__name__, options | arrays
