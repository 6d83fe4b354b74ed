"""How results are put into words: tables, the report on groups, and how a policy misses a goal."""

import html
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.model import BOUNDS, RATIO, VERIFIED, Goal, evaluate
from fairlp.problem import Problem

PRINTED_ROWS = 300  # a longer table prints its first rows alone
PRINTED, WORST = 25, 10  # of more groups than the first, only this many of the worst are printed
NAMED = 5  # groups in one message
BINDING = 1e-5  # a floor on utility binds where its margin is less
ADVICE = (
    'Loosen it, or pass on_infeasible="closest" to accept the nearest policy, which is also this '
    "error's .closest."
)


class Table(dict[str, list[Any]]):
    """Named columns of one length. ``table["utility"]`` is a column.

    ``table.to_pandas()`` and ``polars.DataFrame(table)`` make a data frame of it.
    """

    def __init__(self, columns: Mapping[str, Sequence[object] | np.ndarray]) -> None:
        for name, column in dict(columns).items():
            self[name] = column.tolist() if isinstance(column, np.ndarray) else list(column)

    def copy(self) -> "Table":
        return Table(self)

    def to_pandas(self) -> Any:
        """The table as a pandas data frame."""
        return require("pandas").DataFrame(self)

    def _cells(self, name: str) -> list[str]:
        """A column's heading, and its printed rows."""
        return [*map(cell, [name, *self[name][:PRINTED_ROWS]])]

    def _rest(self) -> list[str]:
        more = max(map(len, self.values()), default=0) - PRINTED_ROWS
        return [f"and {more:,} more rows"] if more > 0 else []

    def __repr__(self) -> str:
        columns = []
        for name, values in self.items():
            cells = self._cells(name)
            numeric = all(isinstance(value, int | float | None) for value in values)
            justify, width = str.rjust if numeric else str.ljust, max(map(len, cells))
            columns.append([justify(text, width) for text in cells])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(lines + self._rest())

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            joined = "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in cells)
            return f"<tr>{joined}</tr>"

        rows = zip(*map(self._cells, self), strict=True)
        head, body = row("th", next(rows, ())), "".join(row("td", cells) for cells in rows)
        # The classes keep notebooks from typesetting a label with dollar signs as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{head}</thead><tbody>{body}</tbody></table>{''.join(self._rest())}"
        )


def cell(value: object) -> str:
    """A value as one line of text, with no character that could steer a terminal."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"
    if isinstance(value, tuple):
        return ", ".join(map(cell, value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class GroupReport(NamedTuple):
    """Some figures for each group, under one constraint. Every result and audit prints these."""

    title: str
    labels: Sequence[Hashable]
    columns: dict[str, np.ndarray]
    shortfall: np.ndarray  # anything that is greatest for the groups that fare worst

    def table(self) -> Table:
        """A row for each group."""
        return Table({"group": self.labels} | self.columns)

    def brief(self) -> str:
        """The table in print, cut to the worst groups if there are many."""
        if len(self.labels) <= PRINTED:
            return repr(self.table())
        worst = np.argsort(-self.shortfall, kind="stable")[:WORST].tolist()
        columns = {name: column[worst] for name, column in self.columns.items()}
        table = Table({"group": [self.labels[at] for at in worst]} | columns)
        return f"{table!r}\nthe worst {WORST} of {len(self.labels):,} groups"


def by_group(reports: Iterable[GroupReport]) -> Table:
    """Several reports in one table, with their titles in the column "constraint"."""
    table = Table({"constraint": [], "group": []})
    for report in reports:
        table["constraint"] += [report.title] * len(report.labels)
        for name, values in report.table().items():
            table.setdefault(name, []).extend(values)
    return table


def given_up(utility: float, greedy: float, name: str = "utility") -> str:
    """The line in which every result states the price of fairness."""
    return f"{name} {utility:.6g}, greedy {greedy:.6g}, given up {cost(utility, greedy)}"


def cost(utility: float, best: float) -> str:
    """What `utility` lacks of `best`, and that as a part of it."""
    loss = best - utility if best - utility > 1e-14 * abs(best) else 0.0  # Less is rounding.
    return f"{loss:.3g} ({loss / abs(best):.2%})" if best else f"{loss:.3g}"


def losses_in_words(loss: np.ndarray, traffic: np.ndarray | None = None) -> str:
    """The line that says who pays, from each list's part of its greedy utility given up."""
    figures = np.quantile(loss, [0.5, 0.99, 1], method="inverted_cdf", weights=traffic)
    return "loss of a list: median {:.2%}, 99th percentile {:.2%}, worst {:.2%}".format(*figures)


def explain(problem: Problem, policy: evaluate.HasExposure, utility: float, greedy: float) -> str:
    """Say how the closest `policy` of one list, with these figures, misses what it first misses."""
    if problem.rules is not None and problem.rules.broken[0]:
        return problem.rules.explain(0)
    goals, lists, loss = problem.goals, problem.lists, greedy - utility
    binding = ""
    for at, violation in enumerate(evaluate.violations(goals, lists, policy, loss, greedy)):
        goal, after = goals[at], "After the constraints before it, " if at else ""
        if goal.is_floor:
            margin = evaluate.floor_margins(goal, lists, loss, greedy)
            if violation > VERIFIED:
                return after + describe_floor(goal, margin)
            binding += describe_binding(goal, margin)
        elif violation > VERIFIED:
            return after + describe(goal, evaluate.measure_policy(goal, lists, policy)[0]) + binding
    return "subject_to costs more utility than max_loss allows."


def describe_binding(goal: Goal, margins: np.ndarray) -> str:
    """A sentence, after a space, on where a floor on utility binds; or none, if it does not."""
    binds = np.flatnonzero(margins < BINDING)
    where = f" in {len(binds):,} of {margins.size:,} lists" if margins.size > 1 else ""
    if not goal.is_list_floor:
        named = ", ".join(repr(goal.measures.labels[g]) for g in binds[:NAMED])
        where = f" for {len(binds):,} of {margins.size:,} groups of viewers, first {named}"
    return f" {goal.name} binds{where}." if len(binds) else ""


def describe_floor(goal: Goal, margins: np.ndarray, failure: str = "") -> str:
    """`describe` for a floor on utility, from its `evaluate.floor_margins`."""
    keep = goal.constraint.keep
    if not goal.is_list_floor:
        return describe(goal._replace(lower=keep, upper=np.inf), keep + margins, failure)
    kept, words = (
        _apart(keep + margins.min(), keep),
        f"{goal.name} cannot be met: the nearest policy",
    )
    if margins.size == 1:
        return f"{words} keeps {kept} of the greedy utility."
    return (
        f"{words} leaves {np.sum(margins < -VERIFIED):,} of {margins.size:,} lists under it, and "
        f"the worst keeps {kept} of its greedy utility."
    )


def describe(goal: Goal, values: np.ndarray, failure: str = "") -> str:
    """Name the constraint, the worst groups, and how near their measures, of shape (G,), come.

    A search that proves nothing gives its own words for the `failure`.
    """
    name, so_far = (failure, " found") if failure else (f"{goal.name} cannot be met", "")
    labels = goal.measures.labels
    over, under = np.ravel(values - goal.upper), np.ravel(goal.lower - values)
    high, low = int(np.nanargmax(over)), int(np.nanargmax(under))
    if goal.kind == RATIO:
        reached = _apart(evaluate.ratio(values), np.max(goal.ratio))
        return (
            f"{name}: the highest ratio{so_far} is {reached}, where "
            f"group {labels[low]!r} has {values[low]:.4g} and group {labels[high]!r} "
            f"has {values[high]:.4g} ({goal.measure_name})."
        )
    if goal.kind != BOUNDS:
        return (
            f"{name}: at the nearest{so_far}, group {labels[high]!r} still leads group "
            f"{labels[low]!r} by {over[high] + under[low]:.4g} ({goal.measure_name})."
        )
    misses = evaluate.shortfalls(goal, values).ravel()
    # A miss of less than a millionth of the worst is taken for rounding.
    worst, *others = np.argsort(-misses, kind="stable")[: np.sum(misses >= 1e-6 * misses.max())]
    side, bound = ("most", goal.upper) if over[worst] > under[worst] else ("least", goal.lower)
    limit = np.broadcast_to(np.ravel(bound), values.shape)[worst]
    group = f"group {labels[worst]!r}" if goal.quota else repr(labels[worst])
    words = (
        f"{name}: the {goal.measure_name} of {group} must be at {side} {limit:.6g}, "
        f"and the nearest{so_far} is {_apart(values[worst], limit)}."
    )
    if others and misses.any():
        named = ", ".join(repr(labels[g]) for g in others[: NAMED - 1])
        words += f" In all, {len(others) + 1:,} groups miss their bounds; next come {named}."
    return words


def _apart(value: float | np.ndarray, bound: float) -> str:
    """`value` in enough digits to tell it from `bound`."""
    for digits in range(4, 18):
        if (text := f"{value:.{digits}g}") != f"{bound:.{digits}g}":
            break
    return text
