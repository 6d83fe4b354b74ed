"""How fair an online ranker has been."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairlp.inputs import sort_labels
from fairlp.locks import cached_property
from fairlp.model import BOUNDS, RATIO, SCORE, TOTAL, Goal, Measures, evaluate
from fairlp.online.accounts import Accounts, clocks
from fairlp.online.prices import is_clocked
from fairlp.online.state import (
    BROKE,
    CLIPPED,
    CUT_GAIN,
    CUT_MERIT,
    EARLY,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    PRESENT,
    REQUESTS,
    SLOTS,
    STREAM,
    UTILITY,
)
from fairlp.policy import PRINTED, WORST, GroupReport, Table, by_group, cell, given_up


@dataclass(frozen=True, repr=False, eq=False)
class OnlineAudit:
    """The rankings that an `OnlineRanker` has recorded, pooled.

    Attributes
    ----------
    requests : int or float
        How many there were; a discounted audit has their discounted count.
    ratio : float
        The least group measure over the greatest; the worst such ratio, if there are several.
        NaN if no constraint compares groups. One rare group can make it 0, so alert on `violation`.
    violation : float
        The greatest shortfall in `by_group`, or part of the requests that broke a rule. A group
        that gets nothing of its floor reads 1.
    utility, greedy_utility : float
        The mean utility a request, and that of the best lawful ranking by score.
    clipped : int or float
        How many scores, or numbers of candidates, were so absurd that the ranker steers as if they
        were smaller.
    clipped_ratio, clipped_violation : float
        `ratio` and `violation` with those smaller ones. All else is as it was served.
    by_group : Table
        Each constraint's groups that have a measure: share of all exposure, measure, and
        shortfall as a part of the ratio, floor or ceiling that is missed. A share or a rate that
        the constraint does not name is measured from the group's first candidate.
    by_rule : Table
        Each rule, and how many of the requests' rankings have broken it.
    waiting : list
        The groups that miss their bounds by less than one showing in the best slot. No ranking
        could do better for certain, so their shortfall counts as 0.
    left_out : tuple
        The labels that a constraint or rule names and no candidate has had: perhaps misspelt.

    Examples
    --------
    >>> import fairlp as fl
    >>> ranker = fl.OnlineRanker(k=1)
    >>> ranker.record([0], [0.9, 0.5], ["a", "b"])
    >>> ranker.audit().violation, ranker.audit().waiting
    (0.0, ['b'])
    """

    requests: float
    ratio: float
    violation: float
    utility: float
    greedy_utility: float
    clipped: float
    clipped_ratio: float
    clipped_violation: float
    left_out: tuple[Hashable, ...]
    by_rule: Table
    _reports: Sequence[GroupReport] = field(default=())  # their `shortfall` includes the waiting

    @cached_property
    def by_group(self) -> Table:
        empty: Any = dict.fromkeys(("constraint", "group", "share", "measure", "shortfall"), ())
        return Table(empty | by_group(map(_in_order, self._reports)))

    @cached_property
    def waiting(self) -> list[Hashable]:
        found = (
            report.labels[at]
            for report in self._reports
            for at in np.flatnonzero(report.shortfall > report.columns["shortfall"]).tolist()
        )
        return list(sort_labels(set(found)))

    def __eq__(self, other: Any) -> bool:
        def figures(audit: OnlineAudit) -> Any:
            return (
                audit.requests,
                audit.utility,
                audit.greedy_utility,
                audit.clipped,
                audit.by_group,
                audit.by_rule,
            )

        return isinstance(other, OnlineAudit) and figures(self) == figures(other)

    def __repr__(self) -> str:
        ratio = "" if np.isnan(self.ratio) else f"ratio {self.ratio:.4f}, "
        lines = [
            f"OnlineAudit: {self.requests:,.0f} requests, {ratio}violation {self.violation:.4f}",
            f"mean {given_up(self.utility, self.greedy_utility)}",
        ]
        if self.clipped >= 0.5:
            lines.append(
                f"absurd scores or lengths clipped: {self.clipped:,.0f}; "
                f"with them clipped, violation {self.clipped_violation:.4f}"
            )
        for rule, broken in zip(self.by_rule["rule"], self.by_rule["broken"], strict=True):
            if broken >= 0.5:
                lines.append(f"rankings that broke {rule}: {broken:,.0f}")
        for title, labels in ("within one showing", self.waiting), ("no candidate", self.left_out):
            if labels:
                more = f" and {len(labels) - WORST:,} more" if len(labels) > WORST else ""
                lines.append(f"{title}: {'; '.join(map(cell, labels[:WORST]))}{more}")
        for report in self._reports:
            # Violations come first among the worst, and then the groups that wait.
            worst = report._replace(shortfall=report.columns["shortfall"] + 1e-9 * report.shortfall)
            worst = worst if len(report.labels) > PRINTED else _in_order(worst)
            lines += ["", report.title, worst.brief()]
        return "\n".join(lines)


def audit(accounts: Accounts, discounted: bool, top: float) -> OnlineAudit:
    """The audit of the pooled or the `discounted` totals. `top` is the best slot's weight."""
    state, rows = accounts.state, len(accounts.labels)
    totals = state.pooled[:rows]
    if discounted and state.discount < 1:
        ages = state.scales["requests"][0] - state.accounts["dated"][:rows]
        ages[:HEAD] = 0.0
        totals = state.recent[:rows] * (state.discount**ages)[:, None]
    requests, *sums = totals[STREAM, :3].tolist()
    clipped = float(totals[SLOTS, CLIPPED])
    broken = totals[HEAD + len(state.goals) : accounts.first, BROKE]
    broken = broken if discounted else broken.round().astype(int)
    broke = float(broken.max(initial=0.0)) / max(requests, 1.0)
    reports = steered = [_report(accounts, f, totals, top) for f in range(len(state.goals))]
    if clipped:
        served = totals.copy()
        served[:, [GAIN, MERIT]] += totals[:, [CUT_GAIN, CUT_MERIT]]
        reports = [_report(accounts, f, served, top) for f in range(len(state.goals))]
    utility, greedy = (total / requests if requests else 0.0 for total in sums)
    return OnlineAudit(
        requests if discounted else int(requests),
        _ratio(accounts, reports),
        _violation(reports, broke),
        utility,
        greedy,
        clipped if discounted else round(clipped),
        _ratio(accounts, steered),
        _violation(steered, broke),
        _left_out(accounts),
        Table({"rule": list(map(repr, accounts.rules)), "broken": broken.tolist()}),
        reports,
    )


def _ratio(accounts: Accounts, reports: list[GroupReport]) -> float:
    ratios = [
        float(evaluate.ratio(report.columns["measure"]))
        for report, goal in zip(reports, accounts.state.goals, strict=True)
        if goal.kind != BOUNDS
    ]
    return min(ratios, default=np.nan)


def _violation(reports: list[GroupReport], broke: float) -> float:
    """The worst shortfall, or the part of the requests that `broke` a rule."""
    return max([broke, *(float(each.columns["shortfall"].max(initial=0.0)) for each in reports)])


def _left_out(accounts: Accounts) -> tuple[Hashable, ...]:
    named = (d.find(d.constraint.named) for d in accounts.directories)
    rows = np.concatenate([np.empty(0, int), *named])
    rows = rows[(rows >= 0) & ~accounts.state.pooled[rows].any(axis=1)]
    present = accounts.state.pooled[accounts.first - len(accounts.rules) :, PRESENT]
    ruled = [g for at, rule in enumerate(accounts.rules) if not present[at] for g in rule.named]
    return tuple(dict.fromkeys([*map(accounts.labels.__getitem__, rows.tolist()), *ruled]))


def _report(accounts: Accounts, f: int, totals: np.ndarray, top: float) -> GroupReport:
    goal, rows = accounts.state.goals[f], _measured(accounts, f, totals)
    gain, merit, exposure = totals[rows, :3].T
    lower, upper, size = (
        accounts.state.accounts[name][rows] for name in ("lower", "upper", "size")
    )
    handed_out = max(totals[SLOTS, EXPOSURE], np.finfo(float).tiny)
    if is_clocked(goal):
        clock = handed_out if goal.merits == TOTAL else totals[STREAM, REQUESTS]
        merit = size * (clock - totals[rows, EARLY])
    with np.errstate(over="ignore", invalid="ignore"):
        showing, level = np.full(len(rows), top * (1 + 1e-9)), 1.0
        if goal.gains == SCORE:  # of a usual item, or of the group's own if they score more
            showing *= np.fmax(gain / exposure, totals[STREAM, UTILITY] / handed_out)
        measure = np.minimum(gain / merit, np.finfo(float).max)
        measures = Measures((), np.empty(0, np.int32), None, goal.gains, goal.merits)
        if goal.kind != BOUNDS and len(rows):
            # A rare group that one showing has put far ahead is no yardstick for the others.
            ahead = np.argmax((gain - showing) / merit if (gain > showing).any() else measure)
            level, upper = measure[ahead], np.inf
            ratio = Goal(None, measures, RATIO, lower[0])
            shortfall = evaluate.relative_shortfalls(ratio, np.minimum(measure, level))
        else:
            whole = totals[STREAM, UTILITY] if goal.gains == SCORE else handed_out
            units = 1.0 if goal.merits == TOTAL and goal.gains != SCORE else (whole or 1.0) / merit
            bounds = Goal(None, measures, lower=lower, upper=upper)
            shortfall = evaluate.relative_shortfalls(bounds, measure, units)
        apart = np.fmax(np.fmax(lower * level - measure, measure - upper), 0.0)
        counted = np.where(apart * merit < showing, 0.0, shortfall)
    columns = {"share": exposure / handed_out, "measure": measure, "shortfall": counted}
    labels = list(map(accounts.labels.__getitem__, rows.tolist()))
    return GroupReport(repr(accounts.constraints[f]), labels, columns, shortfall)


def _measured(accounts: Accounts, f: int, totals: np.ndarray) -> np.ndarray:
    """The accounts of the groups that have a measure under constraint f."""
    state, present = accounts.state, totals[:, MERIT] > 0
    if is_clocked(state.goals[f]) and state.goals[f].kind == BOUNDS:
        # A floor holds for a group that has ever had a candidate, or that the constraint names.
        present = state.accounts["bound"][: len(totals)] > 0
        present &= clocks(state, totals) > totals[:, EARLY]
    present[: HEAD + len(state.goals)] = False
    return np.flatnonzero(present & (state.accounts["goal"][: len(totals)] == f))


def _in_order(report: GroupReport) -> GroupReport:
    labels = sort_labels(report.labels)
    position = dict(zip(report.labels, range(len(labels)), strict=True))
    order = np.fromiter(map(position.__getitem__, labels), np.int64, len(labels))
    columns = {name: values[order] for name, values in report.columns.items()}
    return GroupReport(report.title, labels, columns, report.shortfall[order])
