"""What a user's subclass of a constraint, rule or objective may change.

Solvers rely on how each built-in class behaves. The ranker assumes that a bound is on a prefix or
on one slot, for example, and `NashWelfare`'s proof that it is of exposure. A subclass that changed
those would get a false proof, so it is refused.
"""

from functools import cache
from typing import Any

from fairlp.errors import InputError
from fairlp.locks import cached_property

# What solvers call or read, other than the options that a constraint is built with.
BEHAVIOUR = (
    "goal", "goals", "goal_of", "measures", "gain", "merit", "kind", "named", "open", "cap",
    "sequential", "positional", "plain_ratio", "bounds", "minimums", "lapses", "target", "broken",
)  # fmt: skip

_ADVICE = "To write a constraint, subclass GroupConstraint or RatioConstraint."


def require_supported(constraint: Any) -> None:
    """Refuse an instance of a subclass that changes what its built-in base does not let it."""
    kind: type = type(constraint)
    if kind.__module__.startswith("fairlp."):
        return
    base, changed, fixed = _compare(kind)
    if changed := changed or [name for name in fixed if name in vars(constraint)]:
        raise InputError(
            f"{kind.__name__} has its own `{changed[0]}`, which fairlp cannot honour in a subclass "
            f"of {base.__name__}. Remove or rename it. {_ADVICE}"
        )
    if base.__name__ in ("Constraint", "Rule"):
        raise InputError(f"{kind.__name__} may not subclass {base.__name__} itself. {_ADVICE}")
    if hasattr(base, "bounds"):
        try:
            hash(constraint)  # compiled rules are remembered by value
        except TypeError as error:
            raise InputError(f"a rule must be hashable, and {kind.__name__} is not") from error


@cache
def _compare(kind: type) -> tuple[type, list[str], list[str]]:
    """The built-in base, what `kind` changes though it may not, and what no instance may set."""
    base: Any = next(each for each in kind.__mro__ if each.__module__.startswith("fairlp."))
    allowed = () if base.sequential else base.overridable
    fixed = [name for name in BEHAVIOUR if hasattr(base, name) and name not in allowed]
    changed = [name for name in fixed if getattr(kind, name) != getattr(base, name)]
    # A cached property stores its value in the instance.
    return base, changed, [n for n in fixed if not isinstance(getattr(base, n), cached_property)]
