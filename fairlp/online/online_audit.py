"""How fair an online ranker has been."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from fairlp.inputs import and_more, positions, sort_labels
from fairlp.locks import cached_property
from fairlp.model import BOUNDS, COUNT, ONCE, SCORE, SHOWN, TOTAL, Goal, Measures, evaluate
from fairlp.online.accounts import Accounts, labels_of
from fairlp.online.controller import is_clocked
from fairlp.online.prices import current_prices
from fairlp.online.request import NO_ACCOUNTS
from fairlp.online.state import (
    BROKE,
    BUDGET_GREEDY,
    BUDGET_LOSS,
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
    compares,
    discounted_totals,
    groups_of,
    is_blank,
)
from fairlp.policy import PRINTED, WORST, GroupReport, Table, by_group, cell, given_up

_PRINTED_COLUMNS = "share", "measure", "shortfall"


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
        `UtilityFloor`, or part of the budget that is overspent. A group that gets nothing of its
        floor reads 1. An objective has no shortfall.
    gini, welfare : float
        Under `Gini` or `NashWelfare`, as for a pooled result; otherwise NaN.
    utility, greedy_utility : float
        The mean utility a request, and that of the best feasible ranking by score.
    loss : float
        The utility given up, as a part of the absolute value of `greedy_utility`.
    budget_spent : float
        The loss since `max_loss` was last set, as a part of it. A budget of 0 counts as spent, and
        without one this is NaN.
    clipped : int or float
        How many scores, or numbers of candidates, were so absurd that the ranker steers as if they
        were smaller.
    clipped_ratio, clipped_violation : float
        `ratio` and `violation` with those smaller ones. All else is as it was served.
    by_group : Table
        Each constraint's groups that have a measure: share of all exposure, measure, and
        shortfall as a part of the ratio, floor or ceiling that is missed. A share or a rate that
        the constraint does not name is measured from the group's first candidate, and a bound that
        `OnlineRanker.update` set is measured from then. ``price`` is what the next request would
        add to the group's scores. It and ``outside_price`` are as in a pooled result.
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
    loss: float
    budget_spent: float
    gini: float
    welfare: float
    clipped: float
    clipped_ratio: float
    clipped_violation: float
    left_out: tuple[Hashable, ...]
    by_rule: Table
    _reports: Sequence[GroupReport]  # A waiting group's `shortfall` is above that in the columns.

    @cached_property
    def by_group(self) -> Table:
        empty: Any = dict.fromkeys(("constraint", "group", *_PRINTED_COLUMNS, "price"), ())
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
        return isinstance(other, OnlineAudit) and self._served() == other._served()

    def _served(self) -> object:
        """What two audits of the same requests share. Prices are each worker's own."""
        groups = [self.by_group[name] for name in ("constraint", "group", *_PRINTED_COLUMNS)]
        return self.requests, self.utility, self.greedy_utility, self.clipped, groups, self.by_rule

    def __repr__(self) -> str:
        ratio = "" if np.isnan(self.ratio) else f"ratio {self.ratio:.4f}, "
        lines = [
            f"OnlineAudit: {self.requests:,.0f} requests, {ratio}violation {self.violation:.4f}",
            f"mean {given_up(self.utility, self.greedy_utility)}",
        ]
        figures = {"budget spent": self.budget_spent, "Gini": self.gini, "welfare": self.welfare}
        if known := [f"{name} {x:.4f}" for name, x in figures.items() if not np.isnan(x)]:
            lines.append(", ".join(known))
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
                shown = "; ".join(map(cell, labels[:WORST]))
                lines.append(f"{title}: {shown}{and_more(len(labels) - WORST)}")
        for report in self._reports:
            ordered = report if len(report.labels) > PRINTED else _in_order(report)
            columns = {name: ordered.columns[name] for name in _PRINTED_COLUMNS}
            lines += ["", report.title, ordered._replace(columns=columns).brief()]
        return "\n".join(lines)


def audit(accounts: Accounts, discounted: bool, top: float) -> OnlineAudit:
    """The audit of the pooled or the `discounted` totals. `top` is the best slot's weight."""
    state, constraints = accounts.state, accounts.constraints
    totals = discounted_totals(state) if discounted else state.totals[:, POOLED]
    # Counts are whole numbers, unless they are discounted.
    count: Callable[[float], float] = float if discounted else round
    requests = count(totals[STREAM, REQUESTS])
    clipped = count(totals[SLOTS, CLIPPED])
    of_rules = totals[HEAD + len(state.goals) : accounts.first]
    by_rule: Any = {
        "rule": [*map(repr, constraints.outright)],
        "broken": [*map(count, of_rules[:, BROKE])],
    }
    if any(getattr(rule, "relax", False) for rule in constraints.outright):
        by_rule["relaxed"] = [*map(count, of_rules[:, GAVE_WAY])]
    broken_parts = by_rule["broken"] / np.maximum(requests - of_rules[:, EARLY], 1.0)
    budget_spent, overspent = np.nan, 0.0
    if constraints.max_loss is not None:
        loss = float(evaluate.relative_loss(*totals[STREAM, [BUDGET_LOSS, BUDGET_GREEDY]]))
        # As in a solve, a bound of 0 is missed by a part of the whole.
        overspent = round((loss - constraints.max_loss) / (constraints.max_loss or 1.0), 12)
        budget_spent = 1 + overspent
    outright = max(0.0, overspent, *broken_parts)  # This is the violation of all but the groups.

    def judge(totals: np.ndarray) -> tuple[list[GroupReport], float, float]:
        """The reports, the worst ratio and the worst violation."""
        reports = [_report(accounts, f, totals, top) for f in range(len(state.goals))]
        compared = compress(reports, map(compares, state.goals))
        ratios = [float(evaluate.ratio(report.columns["measure"])) for report in compared]
        missed = [float(report.columns["shortfall"].max(initial=0.0)) for report in reports]
        return reports, min(ratios, default=np.nan), float(max([outright, *missed]))

    reports, ratio, violation = _, clipped_ratio, clipped_violation = judge(totals)
    if clipped:
        served = totals.copy()
        served[:, [GAIN, MERIT]] += totals[:, [CUT_GAIN, CUT_MERIT]]
        reports, ratio, violation = judge(served)
    utility, greedy = (totals[STREAM, [UTILITY, GREEDY]] / (requests or 1.0)).tolist()
    gini = welfare = np.nan
    if accounts.has_sample:
        objective = accounts.directories[-1]
        merits = state.accounts["population"][objective.find(reports[-1].labels)]
        gains = reports[-1].columns["measure"] * merits
        gini = evaluate.gini(gains)
        welfare = evaluate.welfare(gains, getattr(objective.constraint, "offset", 1.0), merits)
    return OnlineAudit(
        requests=requests,
        ratio=ratio,
        violation=violation,
        utility=utility,
        greedy_utility=greedy,
        loss=float(evaluate.relative_loss(greedy - utility, greedy)),
        budget_spent=budget_spent,
        gini=gini,
        welfare=welfare,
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
    for row, rule in enumerate(accounts.constraints.outright, HEAD + len(accounts.directories)):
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
        merit = counts * records["population"][rows]
        merit *= 1.0 if goal.merits == ONCE else clock - totals[rows, EARLY]
    rows = rows[merit > 0]
    merit = merit[merit > 0]
    gain = totals[rows, GAIN]
    exposure = totals[rows, EXPOSURE]
    lower = np.zeros(len(rows)) if goal.has_budget else records["lower"][rows]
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
        if compares(goal) and len(rows):
            # A rare group that one impression has put far ahead is no yardstick for the others.
            lead = (gain - impression) / merit if (gain > impression).any() else measure
            lower, upper, scale = lower * measure[lead.argmax()], np.inf, TINY
        bounds = Goal(None, Measures((), NO_ACCOUNTS), lower=lower, upper=upper)
        shortfall = evaluate.relative_shortfalls(bounds, measure, scale)
        is_waiting = evaluate.shortfalls(bounds, measure) * merit < impression
    counted = np.where(is_waiting, 0.0, shortfall)
    columns = {"share": exposure / handed_out, "measure": measure, "shortfall": counted}
    prices = current_prices(accounts.state, f, rows, top)
    columns["price"] = prices[1:]
    if any(each.missing == "ignore" for each in accounts.constraints.grouped):
        columns["outside_price"] = np.full(len(rows), prices[0])
    # Among the worst, the groups that wait come after the violations.
    shortfall[is_waiting] *= 1e-9
    labels = labels_of(accounts.labels, rows)
    return GroupReport(
        repr(accounts.directories[f].constraint),
        labels,
        columns,
        -measure if goal.has_budget else shortfall,
    )


def _in_order(report: GroupReport) -> GroupReport:
    labels = sort_labels(report.labels)
    order = list(map(positions(report.labels).__getitem__, labels))
    columns = {name: values[order] for name, values in report.columns.items()}
    return GroupReport(report.title, labels, columns, report.shortfall[order])
