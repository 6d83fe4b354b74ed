"""`rerank`: from a table of candidates to fair rankings."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fairlp.api.runner import (
    BatchPart,
    BatchRun,
    BatchSettings,
    PartOutput,
    as_settings,
    with_advice,
)
from fairlp.errors import require
from fairlp.inputs import Cascade, Rng, Weights, as_choice, as_seed
from fairlp.model import Constraints
from fairlp.problem import LocalParts, Parts
from fairlp.ranking import Rule
from fairlp.tables.candidates import Weighting
from fairlp.tables.columns import Name, as_frame, as_names, within
from fairlp.tables.partitions import (
    REGROUPED,
    DaskParts,
    from_parts,
    is_partitioned,
    no_rows,
    regroup,
)
from fairlp.tables.statement import TableStatement
from fairlp.threads import using

# No rows, with their ranks, propensities and marks.
_NOTHING = [np.empty(0, dtype) for dtype in (np.int64, np.int64, float, bool, bool)]


def rerank(
    table: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    query: Name | Sequence[Name] | None = None,
    item: Name | None = None,
    score: Name = "score",
    group: Name | Sequence[Name] = "group",
    traffic: Name | None = None,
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
        picks any other column with `on`, and must do so if several are named here. The `on`
        of a `UtilityFloor` picks the viewers' groups, from columns that are constant within a
        query.
    traffic
        For ``"pooled"``: the column that says how often each query is shown, which is constant
        within a query. It weights every total, merit and budget, as in `solve_batch`.
    max_loss, subject_to
        As for `fairest`: be as fair as this part of the utility allows. The goal may be any of
        its objectives but `EquityOfExposure`.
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
        - ``relaxed``, only if a rule has ``relax=True``: whether one gave way in this query.

    Raises
    ------
    InputError
        A column is absent or malformed, two ids differ only in outer spaces or type, or a query
        has an item twice, or two values of its traffic or of its viewer's attribute. The message
        names the column and the first rows, by position from 0.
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
    settings = as_settings(
        constraints, scope, on_infeasible, tolerance, progress, max_loss, subject_to
    )
    rounded = as_choice(draw, "draw", ("sample", "round")) == "round"
    if rounded:
        settings.require_pooled('draw="round" meets')
    if traffic is not None:
        settings.require_pooled("traffic weights")
    statement = TableStatement(
        as_names(query, item, score, group, traffic),
        Weighting(k, position_weights, exposure_weights, attention),
        settings,
    )
    return with_advice(partial(_rerank, table, statement, rounded, as_seed(rng), threads), settings)


def _rerank(
    table: object,
    statement: TableStatement,
    rounded: bool,
    seed: int,
    threads: int | None,
    settings: BatchSettings,
) -> Any:
    on_dask, marked = is_partitioned(table), ["closest"] * settings.closest
    marked += ["relaxed"] * any(isinstance(c, Rule) and c.relax for c in settings.constraints)
    tables: Parts = LocalParts([table])
    if on_dask:
        empty = _select(statement.frame(no_rows(table)).to_native(), marked, *_NOTHING)
        bar = "regrouping" if settings.progress else None
        tables = regroup({"table": table}, statement.names.query, statement.check, bar)
        tables = tables.map(itemgetter(0))
    with using(threads):
        with within(REGROUPED) if on_dask else nullcontext():
            parts = tables.map(statement.read)
        filled, parts = statement.compile(parts)
        if not any(filled):
            return from_parts([], empty) if on_dask else _select(table, marked, *_NOTHING)
        if on_dask and settings.progress and not settings.pooled:
            parts = DaskParts(parts.parts, "solving")
        outputs = _solve(parts, settings, rounded)
        ranked = tables.only(filled).map(partial(_draw, seed, marked), parts, outputs).parts
    return from_parts(DaskParts(ranked).later(lambda rows: rows), empty) if on_dask else ranked[0]


def _solve(parts: Parts, settings: BatchSettings, rounded: bool) -> Parts:
    """The `PartOutput` of each part."""
    run = BatchRun(parts, settings)
    if settings.pooled and not run.solution.converged:  # a table has no status to say so
        warnings.warn(
            f"the pooled search stopped before it reached the tolerance, with a gap of "
            f"{run.solution.gap:.2g}. Raise tolerance, or loosen max_loss or the constraints.",
            stacklevel=5,
        )
    return run.rounded(settings.closest)[0] if rounded else run.outputs


def _draw(seed: int, marked: list[str], table: object, part: BatchPart, output: PartOutput) -> Any:
    """One ranking of each query, decided by `seed` and the query's id."""
    owner, slot, item, propensity = output.policy.rows(part.names.keys, seed)
    rows = part.rows[part.problem.lists.starts[owner] + item]
    book: Any = part.problem.rules
    flags = (output.closest if name == "closest" else book.relaxed.any(axis=1) for name in marked)
    return _select(table, marked, rows, slot + 1, propensity, *(each[owner] for each in flags))


def _select(
    table: object,
    marked: list[str],
    rows: np.ndarray,
    *added: np.ndarray,
) -> Any:
    """Some `rows` with the `added` columns, which are rank, propensity and those `marked`."""
    frame, series = as_frame(table, "table"), require("narwhals").Series.from_numpy
    names = "rank", "propensity", *marked
    columns = map(partial(series, backend=frame.implementation), names, added)
    return frame[rows].with_columns(*columns).to_native()
