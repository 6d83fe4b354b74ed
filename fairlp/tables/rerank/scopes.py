"""Solve and draw the parts of a table: one part in memory, or Dask's partitions.

Unless the closest policy will do, a shortfall is an `InfeasibleError` that has only its words.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.api.scopes import Settings, explain_list, solve_each
from fairlp.errors import InfeasibleError, SolverError
from fairlp.inputs import starts_of
from fairlp.policy import Mixture, Pieces
from fairlp.problem import LocalParts, Problem, split
from fairlp.solvers.pooled import solve_pooled
from fairlp.solvers.rounding import round_pooled
from fairlp.tables.columns import Name
from fairlp.tables.rerank.drawing import Drawn, Shortfall, describe, draw, naming
from fairlp.tables.rerank.problems import Listed

Compile = Callable[[Listed], Problem]


def rank_each(
    parts: Any, compile: Compile, settings: Settings, query: tuple[Name, ...], seed: int
) -> Any:
    """Parts of `Drawn`, in which each query is fair on its own."""
    results = parts.keep(partial(_rank_each, compile=compile, settings=settings, seed=seed))
    if not settings.closest:
        _refuse(describe(results.collect(itemgetter(1)), query))
    return results.keep(itemgetter(0))


def _rank_each(
    listed: Listed, compile: Compile, settings: Settings, seed: int
) -> tuple[Drawn | None, Shortfall | None]:
    queries, problem = listed.candidates.queries, compile(listed)
    with naming(queries):
        batch = solve_each(problem, settings)
    shortfall = None
    if not settings.closest:
        explain = partial(explain_list, problem, settings=settings)
        shortfall = Shortfall.of(queries, batch.closest, explain)
        if shortfall.closest:
            return None, shortfall
    return draw(listed.candidates, batch.policy, batch.closest, seed), shortfall


def _refuse(shortfall: str | None) -> None:
    if shortfall:
        raise InfeasibleError(shortfall)


class Cut(NamedTuple):
    """How one part's lists were cut into pieces for the pooled solver."""

    indexes: list[Any]
    broken: np.ndarray  # whether each list cannot obey its rules
    shortfall: Shortfall


def rank_together(
    parts: Any,
    compile: Compile,
    settings: Settings,
    query: tuple[Name, ...],
    seed: int,
    rounded: bool,
) -> Any:
    """Parts of `Drawn`, which are fair in total: in expectation or, if `rounded`, outright."""
    cuts, counts, problems, keys = _into_pieces(parts, compile)
    if not settings.closest:
        _refuse(describe(cuts.collect(itemgetter(2)), query))
    options = settings.tolerance, settings.progress, settings.max_loss
    try:
        pooled = solve_pooled(problems, *options, closest=settings.closest)
    except SolverError as error:
        parts.collect(partial(_raise_if_own, error=error))
        raise
    if not pooled.converged:  # a table has no status in which to say so
        warnings.warn(
            f"the pooled search stopped before it reached the tolerance, with a gap of "
            f"{pooled.gap:.2g}. Raise tolerance, or loosen max_loss or the constraints.",
            stacklevel=5,
        )
    policies: Any = pooled.policies
    shortfall = pooled.shortfall
    if rounded and (settings.closest or not shortfall):
        policies, missed = round_pooled(problems, pooled, keys)
        shortfall = shortfall or missed
    if not settings.closest:
        _refuse(shortfall)
    together = type(parts)([policies.parts[a:b] for a, b in pairwise(starts_of(counts))])
    return together.keep(partial(_draw_pieces, closest=bool(shortfall), seed=seed), parts, cuts)


def _raise_if_own(listed: Listed, error: SolverError) -> None:
    """Name the query, if this part has the one whose key the error is about."""
    queries = listed.candidates.queries
    for at in np.flatnonzero(queries.keys() == error.at).tolist():
        with naming(queries):
            raise SolverError(str(error)).about(at)


def _into_pieces(parts: Any, compile: Compile) -> tuple[Any, np.ndarray, Any, Any]:
    """Each part's `Cut` and number of pieces; and all the pieces' problems and query keys."""
    whole = parts.keep(partial(_cut, compile=compile))
    counts = np.array(whole.collect(_count))
    each = type(parts)(
        [part for part, n in zip(whole.parts, counts, strict=True) for _ in range(n)]
    )
    places = LocalParts([at for count in counts for at in range(count)])
    problems, keys = (each.keep(partial(_piece, field=field), places) for field in (1, 2))
    return whole.keep(itemgetter(0)), counts, problems, keys


def _cut(listed: Listed, compile: Compile) -> tuple[Cut, list[Problem], list[np.ndarray]]:
    queries, problem = listed.candidates.queries, compile(listed)
    rules, keys = problem.rules, queries.keys()
    indexes, pieces = split(problem, keys)
    broken = np.zeros(problem.lists.size, bool) if rules is None else rules.broken
    shortfall = Shortfall.of(queries, broken, rules and rules.explain)
    return Cut(indexes, broken, shortfall), pieces.parts, [keys[which] for which in indexes]


def _count(cut: tuple[Cut, Any, Any]) -> int:
    return len(cut[0].indexes)


def _piece(cut: tuple[Any, ...], at: int, field: int) -> Any:
    return cut[field][at]


def _draw_pieces(
    mixtures: list[Mixture], listed: Listed, cut: Cut, closest: bool, seed: int
) -> Drawn:
    return draw(listed.candidates, Pieces(cut.indexes, mixtures), cut.broken | closest, seed)
