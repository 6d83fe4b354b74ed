"""Start an online ranker from the prices that were best for past requests."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fairlp.api.batch import as_part
from fairlp.api.runner import BatchRun, BatchSettings
from fairlp.errors import InfeasibleError, InputError
from fairlp.inputs import (
    Cascade,
    Groups,
    Layout,
    Lists,
    Membership,
    Weights,
    as_array,
    as_lists,
    as_numeric,
    as_scores,
    as_slots,
    column_names,
    pandas_axes,
    require_aligned,
    with_traffic,
)
from fairlp.model import SCORE, SHOWN, evaluate
from fairlp.online.accounts import NO_GROUP, Accounts
from fairlp.online.objective import fit_budget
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
    rows = _rows(scores)
    ragged = len(set(map(len, rows))) > 1
    if ragged and items is not None:
        raise InputError("items goes with scores in rows of one length; pad both with -1")
    if ragged or (items is None and _by_request(groups)):
        if hasattr(scores, "iloc") and hasattr(groups, "iloc"):
            require_aligned([scores.index], [groups.index], "past_scores", "past_groups")
        rows = rows or list(as_scores(scores, "past_scores", 2))
        lists, layout, labels = _read_rows(rows, groups, **slots)
    else:
        lists, layout = as_lists(scores, 2, name="past_scores", items=items, **slots)
        labels = Groups(groups, layout, scores)
    if traffic is not None:
        lists, _ = with_traffic(traffic, lists, layout, scores)
    return lists, labels


def _read_rows(
    rows: list[Any],
    groups: Any,
    k: int | None,
    position_weights: Weights,
    attention: Cascade | None,
) -> tuple[Lists, Layout, Groups]:
    """The lists, a layout that says which requests have a candidate, and the groups."""
    numbers = [as_numeric(row, "past_scores", -np.inf) for row in rows]
    if any(row.ndim != 1 for row in numbers):
        raise InputError("past_scores must have one flat row of numbers for each request")
    flat, layout = as_lists(np.concatenate(numbers), 1, 1, name="past_scores")
    starts = np.cumsum([0, *map(len, rows)])
    starts = starts if layout.kept is None else np.searchsorted(layout.kept, starts)
    requests = Layout((len(rows), 1), present=np.flatnonzero(np.diff(starts)))
    starts = np.unique(starts)
    slots = as_slots(k, position_weights, None, int(np.diff(starts).max()), attention)
    slots.check(flat.scores, "past_scores")
    if _by_request(groups):
        groups = _by_attribute(groups)
    if names := _names(groups):
        groups = {name: _joined(groups[name], rows, f"past_groups[{name!r}]") for name in names}
    elif not isinstance(groups, Membership | None):
        groups = _joined(groups, rows, "past_groups")
    return Lists(flat.scores, starts, slots), requests, Groups(groups, layout)


def _rows(values: Any) -> list[Any]:
    """The rows of a list or a column of them; none, if `values` is anything else."""
    if not isinstance(values, list | tuple):
        column = hasattr(values, "__array__") and len(getattr(values, "shape", [0])) == 1
        values = as_array(values, nested=True) if column else ()
    sized = (np.iterable(row) and not isinstance(row, str | bytes | Iterator) for row in values)
    return list(values) if all(sized) else []


def _names(groups: Any) -> list[Any]:
    """The attributes of a mapping or a frame."""
    return list(groups) if isinstance(groups, Mapping) else column_names(groups)


def _by_request(groups: Any) -> bool:
    """Whether `groups` has a mapping or a frame of columns for each request."""
    names = _names(groups[0]) if isinstance(groups, list | tuple) and groups else []
    return bool(names) and np.iterable(groups[0][names[0]])  # and not one item's weights


def _by_attribute(requests: Sequence[Any]) -> dict[Any, list[Any]]:
    names = _names(requests[0])
    for at, request in enumerate(requests):
        if lacking := set(names).difference(_names(request)):
            raise InputError(f"past_groups[{at}] lacks {lacking.pop()!r}, which the first has")
    return {name: [request[name] for request in requests] for name in names}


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
    scales = accounts.state.scales[0]
    stop = 0
    limit = signal_limit(scales, accounts.state.goals)
    for goal in pooled.goals:
        start = stop
        stop = stop + len(goal.measures.labels)
        for f, constraint in enumerate(accounts.constraints.grouped):
            if constraint is not goal.constraint or goal.cap:
                continue
            rows, prices = accounts.resolve(f, goal.measures.labels), pooled.prices[start:stop]
            if accounts.state.goals[f].has_value:
                own = constraint.measures(lists, groups)
                values = evaluate.divide(
                    abs(own.totals(lists, None, True)), own.counts(lists, True), 0.0
                )
                accounts.state.accounts["value"][rows], prices = values[0], prices * values[0]
            if goal.measures.gain == SHOWN:
                prices = prices / lists.slots.position_weights.max()
            typical = scales.typical if goal.measures.gain == SCORE else 0.0
            prices = prices * np.exp(typical - scales.spread)
            if accounts.state.goals[f].has_budget:
                prices = fit_budget(accounts.state.goals[f], goal, prices)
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
        scores = lists.scores[lists.starts[at] : lists.starts[at + 1]]
        one = lists._replace(scores=scores, slots=lists.slots.first(len(scores)))
        nobody: Entries = np.full(len(scores), NO_GROUP, np.int32)
        serve(scratch, one, [nobody] * len(state.goals), None, np.empty(one.slots.k, np.int64))
    state.scales["requests"] = now
