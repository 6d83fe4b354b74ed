"""Start an online ranker from the prices that were best for past requests."""

from collections.abc import Iterable
from operator import length_hint
from typing import Any

import numpy as np

from fairlp._kernels.kinds import BOUNDS, SCORE
from fairlp._kernels.online.prices import STEEPNESS, most_pressure
from fairlp._kernels.online.state import HEAD, State
from fairlp.errors import InfeasibleError, InputError
from fairlp.model.groups import Groups
from fairlp.model.inputs import as_array
from fairlp.model.lists import Lists, as_lists
from fairlp.model.membership import Membership
from fairlp.model.problem import Problem
from fairlp.serving.accounts import Accounts, by_account
from fairlp.serving.directory import NO_GROUP
from fairlp.serving.request import Entries, serve
from fairlp.serving.settings import ADVICE
from fairlp.solvers.pooled.parts import split
from fairlp.solvers.pooled.solve import Pooled, solve_pooled
from fairlp.tables.reading.candidates import read_table

SAMPLES = 400  # lists enough to settle the scales of the scores


def read_past(
    scores: Any, groups: Any, items: Any, columns: dict[str, Any], **slots: Any
) -> tuple[Lists, Groups]:
    """A table, a batch as `solve_batch` takes it, or a row of scores and of labels a request."""
    if columns or (groups is None and hasattr(scores, "columns")):
        if "query" not in columns or not columns.keys() <= {"query", "item", "score", "group"}:
            raise InputError(
                "a table needs query=, and takes item=, score= and group=, but the columns given "
                f"are {list(columns)}. Scores need past_groups."
            )
        if groups is not None or items is not None:
            raise InputError("a table has its groups and items in the columns group= and item=")
        return read_table(scores, **columns, **slots)
    rows = list(scores) if isinstance(scores, list | tuple) or _is_column(scores) else []
    if not all(hasattr(row, "__len__") for row in rows) or len(set(map(len, rows))) < 2:
        lists, layout = as_lists(scores, 2, name="past_scores", items=items, **slots)
        return lists, Groups(groups, layout, scores)
    if items is not None:
        raise InputError("items goes with scores in rows of one length; pad both with -1")
    return _read_ragged(rows, groups, slots)


def _read_ragged(rows: list[Any], groups: Any, slots: dict[str, Any]) -> tuple[Lists, Groups]:
    lengths = list(map(len, rows))
    flat, layout = as_lists(_joined(rows, lengths, "past_scores"), 1, 1, name="past_scores")
    starts = np.cumsum([0, *lengths])
    starts = np.unique(starts if layout.kept is None else np.searchsorted(layout.kept, starts))
    longest = np.argmax(np.diff(starts))
    one, _ = as_lists(flat.scores[starts[longest] : starts[longest + 1]], 1, **slots)
    one.slots.check(flat.scores, "past_scores")
    if isinstance(groups, list | tuple) and all(hasattr(each, "keys") for each in groups):
        groups = {name: [each[name] for each in groups] for name in groups[0].keys()}  # noqa: SIM118
    if isinstance(groups, dict):
        groups = {name: _joined(c, lengths, f"past_groups[{name!r}]") for name, c in groups.items()}
    elif not isinstance(groups, Membership | None):
        groups = _joined(groups, lengths, "past_groups")
    return Lists(flat.scores, starts, one.slots), Groups(groups, layout)


def _is_column(values: Any) -> bool:
    return getattr(values, "ndim", 0) == 1 and getattr(values, "dtype", None) == np.dtype(object)


def _joined(rows: Any, lengths: list[int], name: str) -> list[Any]:
    if not isinstance(rows, Iterable) or list(map(length_hint, rows)) != lengths:
        raise InputError(f"{name} must have a row for each request, as long as its scores")
    lists = (row if isinstance(row, list | tuple) else _as_list(row) for row in rows)
    return [value for row in lists for value in row]


def _as_list(row: Any) -> list[Any]:
    return list(row if np.ma.isMaskedArray(row) else as_array(row, nested=True))


def best_prices(problem: Problem, closest: bool) -> Pooled:
    """The pooled solution of past requests."""
    try:
        pooled = solve_pooled(split(problem)[1], progress=False, closest=closest)
        if pooled.shortfall and not closest:
            raise InfeasibleError(pooled.shortfall)
    except InfeasibleError as error:
        raise InfeasibleError(f"{error} {ADVICE}") from None
    return pooled


def start_from(accounts: Accounts, lists: Lists, pooled: Pooled) -> None:
    """Take the scales of `lists`, and turn the prices of `pooled` into integral terms."""
    entries, start = [], 0
    for goal in pooled.goals:
        labels = goal.measures.labels
        own, start = pooled.prices[start : start + len(labels)], start + len(labels)
        for f, constraint in enumerate(accounts.constraints):
            if constraint is goal.constraint and not goal.cap:
                entries.append((accounts.resolve(f, labels), own, goal.measures.gain))
            elif constraint is goal.constraint and accounts.state.goals[f].kind != BOUNDS:
                entries.append((np.array([HEAD + f]), own, goal.measures.gain))
    state = accounts.state
    _measure(state, lists)
    scales, prices = state.scales[0], np.zeros(len(state.accounts))
    for rows, own, gain in entries:
        prices[rows] += own * (np.exp(scales.typical) if gain == SCORE else 1.0)
    rows = np.unique(np.concatenate([np.empty(0, int), *(rows for rows, _, _ in entries)]))
    with np.errstate(divide="ignore"):
        size = np.log(abs(prices[rows])) - scales.spread
    pressure = np.where(size < 0, np.exp(np.minimum(size, 0)), 1 + size / STEEPNESS)
    pressure = np.minimum(pressure, most_pressure(scales, state.goals))
    state.accounts["integral"][rows] = np.copysign(pressure, prices[rows])


def _measure(state: State, lists: Lists) -> None:
    """Serve some of the lists on scratch accounts, so that only the scales learn from them."""
    rows, requests = HEAD + len(state.goals), state.scales["requests"][0]
    scratch = by_account(state, lambda array: array[:rows].copy())._replace(
        goals=state.goals.copy()
    )
    for at in range(0, lists.size, lists.size // SAMPLES + 1):
        scores = lists.scores[lists.starts[at] : lists.starts[at + 1]]
        one = Lists(scores, np.array([0, len(scores)]), lists.slots.first(len(scores)))
        nobody: Entries = np.full(len(scores), NO_GROUP, np.int32)
        serve(scratch, one, [nobody] * len(state.goals), None, np.empty(one.slots.k, np.int64))
    state.scales["requests"] = requests
