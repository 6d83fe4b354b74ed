"""The constraints that an online ranker can steer toward, and their stored form."""

from dataclasses import fields
from typing import Any

from fairlp import storage
from fairlp._kernels.kinds import BOUNDS, COUNT, FIXED, LEVEL, RATIO, SCORE, TOTAL
from fairlp.errors import InputError
from fairlp.model.constraints import (
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    RatioConstraint,
    as_constraints,
)
from fairlp.model.ledger import Ledger
from fairlp.model.sessions import MultiSession

Steered = RatioConstraint | ExposureShare | MultiSession

MAX_CONSTRAINTS = 16

_KINDS = DemographicParity, DisparateTreatment, DisparateImpact, ExposureShare, MultiSession
_BY_NAME: dict[str, Any] = {kind.__name__: kind for kind in _KINDS}


def as_steered(constraints: Any) -> tuple[Steered, ...]:
    """`as_constraints`, without those that make sense for one request only."""
    found: tuple[Any, ...] = as_constraints(constraints)
    if len(found) > MAX_CONSTRAINTS:
        raise InputError(f"there are {len(found)} constraints, and the limit is {MAX_CONSTRAINTS}")
    for constraint in found:
        if type(constraint) not in _KINDS:
            raise InputError(
                f"OnlineRanker takes {', '.join(_BY_NAME)}. For {type(constraint).__name__}, "
                "call solve for each request."
            )
    sessions = [constraint for constraint in found if isinstance(constraint, MultiSession)]
    if any(session.catch_up is not None or session.time is not None for session in sessions):
        raise InputError(
            "OnlineRanker gives groups equal new gains, so its MultiSession takes neither "
            "catch_up nor time. Pass time to rank; for catch_up, call solve for each request."
        )
    if len({id(session.ledger) for session in sessions}) < len(sessions):
        raise InputError("each MultiSession needs its own ledger, or requests would count twice")
    return found


def term(constraint: Steered) -> tuple[int, int, int]:
    """The rule, gain and merit of the constraint's `Rows`."""
    if isinstance(constraint, ExposureShare):
        return BOUNDS, COUNT, TOTAL
    if isinstance(constraint, MultiSession):
        return LEVEL, SCORE, FIXED
    return RATIO, constraint.gain, constraint.merit


def to_json(constraint: Steered) -> dict[str, Any]:
    """The constraint's kind and options as JSON values."""
    options = {field.name: getattr(constraint, field.name) for field in fields(constraint)}
    if isinstance(constraint, ExposureShare):
        pairs = constraint.shares.items()
        options["shares"] = [[storage.label_to_json(label), *bounds] for label, bounds in pairs]
    elif isinstance(constraint, MultiSession):
        options["ledger"] = constraint.ledger.state()
    return {"kind": type(constraint).__name__, **options}


def from_json(stored: dict[str, Any]) -> Steered:
    """The inverse of `to_json`."""
    options = {name: value for name, value in stored.items() if name != "kind"}
    if "shares" in options:
        options["shares"] = {storage.label_from_json(g): pair for g, *pair in options["shares"]}
    if "ledger" in options:
        options["ledger"] = Ledger.from_state(options["ledger"])
    return _BY_NAME[stored["kind"]](**options)
