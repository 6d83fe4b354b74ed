"""The rankers that an experiment compares: their names, and the checks on a user's own.

A user gives a *factory*, which is called as ``factory(k=k, rng=rng)`` for each run, so that no
state passes from one run to the next. It returns a function, or an object with a method `rank`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fairlp._jit import Array
from fairlp.carousel.cascade import as_rankings
from fairlp.errors import InputError, explained
from fairlp.inputs import as_array, require_type
from fairlp.simulate.reports import require_list

# This is the name of a built-in ranker, or maps the names of a user's own to their factories.
Entry = str | Mapping[str, Callable]


def as_factories(
    entries: Entry | Sequence[Entry], argument: str, built_in: str, examples: Sequence[str]
) -> dict[str, Any]:
    """Each ranker's factory by name, in order. A name that fits the pattern `built_in` has None."""
    entries = [entries] if isinstance(entries, str | Mapping) else entries
    require_list(entries, f"{argument} must be a list of one name or more")
    factories: dict[str, Any] = {}
    for entry in entries:
        own = entry if isinstance(entry, Mapping) else {}
        for name in own or [entry]:
            if not isinstance(name, str) or bool(re.fullmatch(built_in, name)) == bool(own):
                raise InputError(
                    f"{argument} cannot hold {name!r:.60}. Use built-in names like {examples}, or "
                    "{name: factory} with a name that is not built in."
                )
            if name in factories:
                raise InputError(f"{argument} has {name!r} twice")
            factories[name] = own.get(name)
    return factories


def new_ranker(name: str, factory: Callable, k: int, rng: np.random.Generator) -> Callable:
    """A fresh ranker from a user's `factory`, as a function."""
    with explained(f"cannot make the ranker {name!r} by calling its factory with k and rng"):
        ranker = factory(k=k, rng=rng)
        rank = getattr(ranker, "rank", ranker)
        fault = "it must return a function, or an object with a method rank"
        require_type(rank, Callable, fault)  # type: ignore[arg-type]
    return rank


def as_shown(
    returned: Any, name: str, shape: tuple[int, ...], k: int, ndim: int | tuple[int, ...]
) -> Array:
    """A copy of what a ranker `returned` for scores of this `shape`, if it fills all `k` slots.

    It is stricter than `as_rankings`, which takes whole floats, and -1 for an empty slot.
    """
    with explained(f"the ranker {name!r} must fill {k:,} slots with distinct integer positions"):
        rankings = as_rankings(returned, shape, ndim)
        is_full = rankings.shape[-1] == k and rankings.min() >= 0
        if not is_full or as_array(returned).dtype.kind not in "iu":
            raise InputError(f"it returned {returned!r:.100}")
    return rankings
