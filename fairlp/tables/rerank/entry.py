"""`rerank`: from a table of candidates to fair rankings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fairlp.api.scopes import Settings
from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import Cascade, Rng, Weights, as_choice, as_seed
from fairlp.model import Constraints
from fairlp.policy import ADVICE
from fairlp.problem import LocalParts
from fairlp.tables.candidates import Weighting
from fairlp.tables.columns import Name, as_names
from fairlp.tables.partitions import from_parts, is_partitioned, no_rows
from fairlp.tables.regrouping import Source, regroup, regrouped
from fairlp.tables.rerank.drawing import NOTHING, with_output
from fairlp.tables.rerank.problems import Statement, survey
from fairlp.tables.rerank.scopes import rank_each, rank_together
from fairlp.threads import using


def rerank(
    table: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    query: Name | Sequence[Name] | None = None,
    item: Name | None = None,
    score: Name = "score",
    group: Name | Sequence[Name] = "group",
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    scope: str = "query",
    max_loss: float | None = None,
    subject_to: Constraints = None,
    draw: str = "sample",
    on_infeasible: str = "raise",
    tolerance: float | None = None,
    rng: Rng = None,
    threads: int | None = None,
    progress: bool = True,
) -> Any:
    """Solve for the best fair policy of every query in a table, and draw a ranking from each.

    Rules hold in every ranking. Constraints hold in expectation, unless the lists are rounded;
    `audit` measures what was drawn.

    Parameters
    ----------
    table
        A pandas, Polars, PyArrow or Dask table with a row for each candidate, in any order.
        Queries may have different numbers of candidates.
    constraints
        Constraints and rules as for `solve`, but for `LinearConstraint`, which goes by position.
        With `max_loss`, the one goal to spend it on.
    query
        The column that says which list a row belongs to, or several that do so together. Without
        it the table is one list.
    item
        The column that names the candidates. With it, a seed gives each query the same ranking
        whatever the order of the rows, the number of threads or the partitioning.
    score
        The column of scores. A row with ``-inf`` is no candidate, and needs no item or label.
    group
        The column of labels, of lists of labels, or of weights by label. A constraint or a rule
        picks any other column with `on`, and must do so if several are named here.
    max_loss, subject_to
        As for `fairest`: be as fair as this part of the utility allows.
    draw
        ``"sample"``, or, when pooled, ``"round"`` for fixed lists that meet the shares as
        delivered, each with propensity 1.
    on_infeasible
        ``"raise"``, or ``"closest"`` to accept the nearest policy and mark the queries affected.
    rng
        A seed or a NumPy generator. One seed repeats its draws, so change it between runs that
        the same people see.
    k, position_weights, exposure_weights, attention, scope, tolerance, threads, progress
        As for `solve_batch`.

    Returns
    -------
    table
        The chosen rows in the same kind of table, by query and rank (on Dask, within each
        partition). Every column and a pandas index are kept, and these are added or replaced:

        - ``rank``: the slot, from 1.
        - ``propensity``: the policy's probability of this item in this slot. Most other pairs
          have none, so it cannot evaluate an arbitrary other policy.
        - ``closest``, only under ``on_infeasible="closest"``: whether the constraints or rules
          could not be met in this query or, when pooled, in the totals.

    Raises
    ------
    InputError
        A column is absent or malformed, two ids differ only in outer spaces or type, or a query
        has an item twice. The message names the column and the first rows, by position from 0.
    InfeasibleError
        Some queries, or the pooled totals, have no fair policy. Its ``closest`` is a table.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame(
    ...     {"user": [1, 1, 2, 2], "score": [0.9, 0.5, 0.2, 0.6], "group": ["a", "b", "a", "b"]}
    ... )
    >>> fl.rerank(table, fl.DemographicParity(), k=1, query="user", scope="pooled")
       user  score group  rank  propensity
    0     1    0.9     a     1         1.0
    3     2    0.6     b     1         1.0
    """
    settings = Settings.checked(scope, on_infeasible, max_loss, tolerance, progress)
    rounded = as_choice(draw, "draw", ("sample", "round")) == "round"
    if rounded and not settings.pooled:
        raise InputError('draw="round" meets totals over all lists, so it needs scope="pooled"')
    statement = Statement(
        as_names(query, item, score, group),
        settings.constraints(constraints, subject_to),
        Weighting(k, position_weights, exposure_weights, attention),
    )
    solve = partial(_rerank, table, statement, rounded, as_seed(rng), threads)
    try:
        return solve(settings)
    except InfeasibleError as error:
        retry = partial(solve, settings._replace(closest=True))
        raise InfeasibleError(f"{error} {ADVICE}", retry) from None


def _rerank(
    table: Any,
    statement: Statement,
    rounded: bool,
    seed: int,
    threads: int | None,
    settings: Settings,
) -> Any:
    query, output = statement.names.query, partial(with_output, marked=settings.closest)
    solve = partial(_solve, statement=statement, rounded=rounded, seed=seed, settings=settings)
    with using(threads):
        if not is_partitioned(table):
            _, drawn = solve(LocalParts([statement.read(table)]))
            return output(table, drawn.parts[0] if drawn.parts else NOTHING)
        empty = output(statement.frame(no_rows(table)).to_native(), NOTHING)
        parts = regroup([Source(table, "table", statement.check)], query)
        tables = parts.named("regrouping", settings.progress).keep(tuple)
        listed = tables.keep(partial(regrouped, statement.read))
        filled, drawn = solve(listed.named("solving", settings.progress and not settings.pooled))
        ranked = tables.only(filled).keep(partial(regrouped, output), drawn)
        return from_parts(ranked.later(lambda rows: rows), empty)


def _solve(
    parts: Any, statement: Statement, rounded: bool, seed: int, settings: Settings
) -> tuple[list[int], Any]:
    """Which of the `Listed` parts have a candidate, and the `Drawn` of those."""
    surveys = parts.collect(survey)
    filled = [each.longest for each in surveys]
    if not any(filled):
        return filled, parts.only(filled)
    slots, labels = statement.agree(surveys)
    many = sum(each.size for each in surveys) > 1
    compile = partial(statement.compile, slots=slots, labels=labels, settings=settings, many=many)
    parts, query = parts.only(filled), statement.names.query
    if settings.pooled:
        return filled, rank_together(parts, compile, settings, query, seed, rounded)
    quiet = settings._replace(progress=settings.progress and len(filled) == 1)
    return filled, rank_each(parts, compile, quiet, query, seed)
