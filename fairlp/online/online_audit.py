"""How fair an online ranker has been."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from fairlp.inputs import sort_labels
from fairlp.locks import cached_property
from fairlp.model import BOUNDS, COUNT, SCORE, SHOWN, TOTAL, Goal, Measures, evaluate
from fairlp.online.accounts import Accounts, labels_of
from fairlp.online.controller import is_clocked
from fairlp.online.request import NO_ACCOUNTS
from fairlp.online.state import (
    BROKE,
    CLIPPED,
    CUT_GAIN,
    CUT_MERIT,
    EARLY,
    EXPOSURE,
    GAIN,
    GAVE_WAY,
    GREEDY,
    HEAD,
    MERIT,
    POOLED,
    PRESENT,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
    UTILITY,
    discounted_totals,
    groups_of,
    is_blank,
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
        The greatest shortfall in `by_group`, or part of the requests that broke a rule or a
        `UtilityFloor`. A group that gets nothing of its floor reads 1.
    utility, greedy_utility : float
        The mean utility a request, and that of the best feasible ranking by score.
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
        Each rule and the strictest `UtilityFloor`, and how many of the requests' rankings have
        ``broken`` it. Only a ranking that was made elsewhere can break the floor. If any rule may
        relax, ``relaxed`` counts the rankings in which each gave way, which is no violation.
    waiting : list
        The groups that miss their bounds by less than one impression in the best slot. No
        ranking could do better for certain, so their shortfall counts as 0.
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
    _reports: Sequence[GroupReport]  # A waiting group's `shortfall` is above that in the columns.

    @cached_property
    def by_group(self) -> Table:
        empty: Any = dict.fromkeys(("constraint", "group", "share", "measure", "shortfall"), ())
        return Table(empty | by_group(map(_in_order, self._reports)))

    @cached_property
    def waiting(self) -> list[Hashable]:
        labels = (
            report.labels[at]
            for report in self._reports
            for at in np.flatnonzero(report.shortfall > report.columns["shortfall"]).tolist()
        )
        return list(sort_labels(set(labels)))

    def __eq__(self, other: object) -> bool:
        figures = attrgetter(
            "requests", "utility", "greedy_utility", "clipped", "by_group", "by_rule"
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
        for column, verb in ("broken", "broke"), ("relaxed", "relaxed"):
            for rule, count in zip(
                self.by_rule["rule"], self.by_rule.get(column, ()), strict=False
            ):
                if count >= 0.5:
                    lines.append(f"rankings that {verb} {rule}: {count:,.0f}")
        for title, labels in (
            ("within one impression", self.waiting),
            ("no candidate", self.left_out),
        ):
            if labels:
                more = f" and {len(labels) - WORST:,} more" if len(labels) > WORST else ""
                lines.append(f"{title}: {'; '.join(map(cell, labels[:WORST]))}{more}")
        for report in self._reports:
            ordered = report if len(report.labels) > PRINTED else _in_order(report)
            lines += ["", report.title, ordered.brief()]
        return "\n".join(lines)


def audit(accounts: Accounts, discounted: bool, top: float) -> OnlineAudit:
    """The audit of the pooled or the `discounted` totals. `top` is the best slot's weight."""
    state = accounts.state
    totals = discounted_totals(state) if discounted else state.totals[:, POOLED]
    # Counts are whole numbers, unless they are discounted.
    count: Callable[[float], float] = float if discounted else round
    requests = count(totals[STREAM, REQUESTS])
    clipped = count(totals[SLOTS, CLIPPED])
    of_rules = totals[HEAD + len(state.goals) : accounts.first]
    by_rule: Any = {
        "rule": [*map(repr, accounts.rules)],
        "broken": [*map(count, of_rules[:, BROKE])],
    }
    if any(getattr(rule, "relax", False) for rule in accounts.rules):
        by_rule["relaxed"] = [*map(count, of_rules[:, GAVE_WAY])]
    broken_part = max(by_rule["broken"], default=0) / max(requests, 1.0)

    def judge(totals: np.ndarray) -> tuple[list[GroupReport], float, float]:
        """The reports, the worst ratio and the worst violation."""
        reports = [_report(accounts, f, totals, top) for f in range(len(state.goals))]
        compared = compress(reports, state.goals["kind"] != BOUNDS)
        ratios = [float(evaluate.ratio(report.columns["measure"])) for report in compared]
        missed = [float(report.columns["shortfall"].max(initial=0.0)) for report in reports]
        return reports, min(ratios, default=np.nan), max([broken_part, *missed])

    reports, ratio, violation = _, clipped_ratio, clipped_violation = judge(totals)
    if clipped:
        served = totals.copy()
        served[:, [GAIN, MERIT]] += totals[:, [CUT_GAIN, CUT_MERIT]]
        reports, ratio, violation = judge(served)
    utility, greedy = (totals[STREAM, [UTILITY, GREEDY]] / (requests or 1.0)).tolist()
    return OnlineAudit(
        requests=requests,
        ratio=ratio,
        violation=violation,
        utility=utility,
        greedy_utility=greedy,
        clipped=clipped,
        clipped_ratio=clipped_ratio,
        clipped_violation=clipped_violation,
        left_out=_left_out(accounts),
        by_rule=Table(by_rule),
        _reports=reports,
    )


def _left_out(accounts: Accounts) -> tuple[Hashable, ...]:
    pooled = accounts.state.totals[:, POOLED]
    labels = []
    for directory in accounts.directories:
        rows = directory.find(directory.constraint.named)
        labels += labels_of(accounts.labels, rows[(rows >= 0) & is_blank(pooled[rows])])
    for row, rule in enumerate(accounts.rules, HEAD + len(accounts.constraints)):
        if not pooled[row, PRESENT]:
            labels += rule.named
    return tuple(dict.fromkeys(labels))


def _report(accounts: Accounts, f: int, totals: np.ndarray, top: float) -> GroupReport:
    """The groups that have a measure under constraint f."""
    records = accounts.state.accounts
    goal = accounts.state.goals[f]
    rows = groups_of(accounts.state, f)
    handed_out = max(totals[SLOTS, EXPOSURE], np.finfo(float).tiny)
    merit = totals[rows, MERIT]
    if is_clocked(goal):
        # A bound holds for a group that has ever had a candidate, or that the constraint names.
        counts = records["is_active"][rows] if goal.kind == BOUNDS else merit > 0
        clock = totals[SLOTS, EXPOSURE] if goal.merits == TOTAL else totals[STREAM, REQUESTS]
        merit = counts * records["population"][rows] * (clock - totals[rows, EARLY])
    rows = rows[merit > 0]
    merit = merit[merit > 0]
    gain = totals[rows, GAIN]
    exposure = totals[rows, EXPOSURE]
    lower = records["lower"][rows]
    upper = records["upper"][rows]
    value = records["value"][rows]
    with np.errstate(over="ignore", invalid="ignore"):
        # This is about all the gain that the requests had to give.
        whole = {SCORE: totals[STREAM, UTILITY], SHOWN: handed_out / top}.get(
            goal.gains, handed_out
        )
        whole *= np.where(value, value, 1.0)
        # An impression is of a usual item or, for clicks, of the group's own if they score more.
        own = gain / exposure if goal.gains == SCORE else 0.0
        impression = top * (1 + 1e-9) * np.fmax(own, whole / handed_out)
        measure = np.minimum(gain / merit, np.finfo(float).max)
        # A bound of 0 is missed by a part of all the gain.
        scale = (
            1.0
            if (goal.gains, goal.merits) == (COUNT, TOTAL)
            else np.where(whole, whole, 1.0) / merit
        )
        if goal.kind != BOUNDS and len(rows):
            # A rare group that one impression has put far ahead is no yardstick for the others.
            lead = (gain - impression) / merit if (gain > impression).any() else measure
            lower, upper, scale = lower * measure[lead.argmax()], np.inf, TINY
        bounds = Goal(None, Measures((), NO_ACCOUNTS), lower=lower, upper=upper)
        shortfall = evaluate.relative_shortfalls(bounds, measure, scale)
        is_waiting = evaluate.shortfalls(bounds, measure) * merit < impression
    counted = np.where(is_waiting, 0.0, shortfall)
    columns = {"share": exposure / handed_out, "measure": measure, "shortfall": counted}
    # Among the worst, the groups that wait come after the violations.
    shortfall[is_waiting] *= 1e-9
    labels = labels_of(accounts.labels, rows)
    return GroupReport(repr(accounts.constraints[f]), labels, columns, shortfall)


def _in_order(report: GroupReport) -> GroupReport:
    labels = sort_labels(report.labels)
    position = dict(zip(report.labels, range(len(labels)), strict=True))
    order = list(map(position.__getitem__, labels))
    columns = {name: values[order] for name, values in report.columns.items()}
    return GroupReport(report.title, labels, columns, report.shortfall[order])
