"""Start an online ranker from the prices that were best for past requests."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fairlp._jit import segment
from fairlp.api.batch import as_part
from fairlp.api.runner import BatchRun, BatchSettings
from fairlp.errors import InfeasibleError, InputError, require
from fairlp.inputs import (
    Groups,
    Lists,
    Membership,
    as_array,
    as_lists,
    as_numeric,
    attribute_names,
    is_column,
    pandas_axes,
    require_aligned,
    with_traffic,
)
from fairlp.model import evaluate
from fairlp.online.accounts import NO_GROUP, Accounts
from fairlp.online.objective import fit_budget
from fairlp.online.prices import gain_unit
from fairlp.online.request import Entries, serve
from fairlp.online.settings import ConstraintSet
from fairlp.online.signals import signal_limit, signals_of
from fairlp.problem import LocalParts
from fairlp.solvers.pooled import PooledSolution
from fairlp.tables.candidates import read_table
from fairlp.tables.partitions import is_partitioned

SAMPLES = 400  # This many lists settle the scales of the scores.
ADVICE = 'Pass on_infeasible="closest" to come as near as the candidates allow.'


def read_past(
    scores: Any, groups: Any, items: Any, traffic: Any, columns: dict[str, Any], **slots: Any
) -> tuple[Lists, Groups]:
    """A table, a batch as `solve_batch` takes it, or a row of scores and of labels a request."""
    if is_partitioned(scores):
        raise InputError("fit takes a table in memory: pass .compute() of some whole queries")
    if columns or (groups is None and hasattr(scores, "columns")):
        if "query" not in columns or not columns.keys() <= {"query", "item", "score", "group"}:
            raise InputError(
                "a table needs query=, and takes item=, score= and group=, but the columns given "
                f"are {list(columns)}. Scores need past_groups."
            )
        if groups is not None or items is not None:
            raise InputError("a table has its groups and items in the columns group= and item=")
        return read_table(scores, traffic=traffic, **columns, **slots)
    rows, batch = _rows(scores), scores
    if len(set(map(len, rows))) > 1:
        if items is not None:
            raise InputError("items goes with scores in rows of one length; pad both with -1")
        if hasattr(scores, "iloc") and hasattr(groups, "iloc"):
            require_aligned([scores.index], [groups.index], "past_scores", "past_groups")
        batch, groups = _as_sparse(rows), _as_catalogue(groups, rows)
    lists, layout = as_lists(batch, 2, name="past_scores", items=items, **slots)
    if traffic is not None:
        lists, _ = with_traffic(traffic, lists, layout, scores)
    return lists, Groups(groups, layout, batch)


def _as_sparse(rows: list[Any]) -> Any:
    """Rows of scores as a sparse batch, in which every candidate is an item of its own."""
    numbers = [as_numeric(row, "past_scores", -np.inf) for row in rows]
    if any(row.ndim != 1 for row in numbers):
        raise InputError("past_scores must have one flat row of numbers for each request")
    starts = np.cumsum([0, *map(len, rows)])
    parts = np.concatenate(numbers), np.arange(starts[-1]), starts
    return require("scipy.sparse").csr_array(parts, (len(rows), starts[-1]))


def _as_catalogue(groups: Any, rows: list[Any]) -> Any:
    """The groups of those items: the labels of all the `rows`, end to end."""
    if names := attribute_names(groups):
        return {name: _joined(groups[name], rows, f"past_groups[{name!r}]") for name in names}
    return groups if isinstance(groups, Membership | None) else _joined(groups, rows, "past_groups")


def _rows(values: Any) -> list[Any]:
    """The rows of a list or a column of them; none, if `values` is anything else."""
    if not isinstance(values, list | tuple):
        values = as_array(values, nested=True) if is_column(values) else ()
    sized = (np.iterable(row) and not isinstance(row, str | bytes | Iterator) for row in values)
    return list(values) if all(sized) else []


def _joined(labels: Any, scores: list[Any], name: str) -> list[Any]:
    rows = _rows(labels)
    if list(map(len, rows)) != list(map(len, scores)):
        raise InputError(f"{name} must have a row for each request, as long as its scores")
    joined: list[object] = []
    for row, beside in zip(rows, scores, strict=True):
        require_aligned(pandas_axes(beside), pandas_axes(row), "a row of past_scores", name)
        if np.ma.isMaskedArray(row):
            row = row.tolist()
        joined.extend(row if isinstance(row, list | tuple) else as_array(row, nested=True))
    return joined


def best_prices(
    lists: Lists, groups: Groups, asked: ConstraintSet, closest: bool
) -> PooledSolution:
    """The pooled solution of past requests."""
    constraints = *asked.outright, *(each for each in asked.grouped if not each.sequential)
    parts = LocalParts([as_part(lists, groups, constraints)])
    settings = BatchSettings(constraints, pooled=True, closest=closest, max_loss=asked.max_loss)
    try:
        return BatchRun(parts, settings).solution
    except InfeasibleError as error:
        raise InfeasibleError(f"{error} {ADVICE}") from None


def start_from(
    accounts: Accounts, lists: Lists, groups: Groups, pooled: PooledSolution
) -> Accounts:
    """Take the scales of `lists`, and turn the prices of `pooled` into integral terms."""
    _measure_scales(accounts, lists)
    scales, goals, asked = accounts.state.scales[0], accounts.state.goals, accounts.constraints
    limit, top = signal_limit(scales, goals), lists.slots.position_weights.max()
    solved = iter(pooled.score_prices().multipliers[len(asked.outright) :])
    for f, (goal, constraint) in enumerate(zip(goals, asked.grouped, strict=True)):
        if constraint.sequential:
            continue
        by_label, measures = next(solved), constraint.measures(lists, groups)
        rows = accounts.resolve(f, measures.labels)
        prices = np.array([by_label.get(label, 0.0) for label in measures.labels])
        prices /= -np.exp(scales.spread) * gain_unit(scales, goal.gains, top)
        if goal.has_value:
            (values,) = evaluate.divide(
                abs(measures.totals(lists, None, True)), measures.counts(lists, True), 0.0
            )
            accounts.state.accounts["value"][rows] = values
            prices *= values
        if goal.has_budget:
            prices = fit_budget(goal, pooled.goals[-1], prices)
        accounts.state.accounts["integral"][rows] = signals_of(prices).clip(-limit, limit)
    accounts.keep()
    return accounts


def _measure_scales(accounts: Accounts, lists: Lists) -> None:
    """Serve some of the lists on a copy of the accounts, so that only the scales learn.

    They are picked at even steps through the traffic.
    """
    state = accounts.state
    now = accounts.now
    scratch = accounts.snapshot().state._replace(scales=state.scales, sizes=state.sizes)
    ends = lists.shown().cumsum()
    steps = np.arange(0, lists.size, lists.size // SAMPLES + 1) * (ends[-1] / lists.size)
    for at in np.searchsorted(ends, steps, "right"):
        scores = lists.scores[segment(lists.starts, at)]
        one = lists._replace(scores=scores, slots=lists.slots.first(len(scores)))
        nobody: Entries = np.full(len(scores), NO_GROUP, np.int32)
        serve(scratch, one, [nobody] * len(state.goals), None, np.empty(one.slots.k, np.int64))
    state.scales["requests"] = now
