"""What a result recomputes from its policy and its problem, for one list or for many."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Layout
from fairlp.locks import cached_property
from fairlp.model import BOUNDS, LOSS, NASH, RATIO, Goal, evaluate
from fairlp.policy.report import PRINTED, GroupReport, by_group
from fairlp.policy.result import Result, cost, given_up, read_only
from fairlp.policy.table import Table
from fairlp.problem import Problem
from fairlp.ranking import greedy_exposure


class Measured(Result):
    """A `Result` that keeps its problem. Every figure on groups is over all its lists."""

    problem: Problem
    policy: Any
    layout: Layout

    @cached_property
    def received(self) -> np.ndarray:
        """Each candidate's expected exposure, for all lists end to end."""
        lists = self.problem.lists
        return read_only(self.policy.exposure(lists.slots.exposure_weights, lists))

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each item's expected exposure, laid out as the scores were; 0 if it is no candidate."""
        return read_only(self.layout.by_item(self.received))

    @cached_property
    def by_group(self) -> Table:
        """Each constraint's measure of each group, under the greedy ranking and this policy."""
        return by_group(map(self.report, self.reported))

    @cached_property
    def left_out(self) -> tuple[Hashable, ...]:
        """The groups that have no candidate, or no merit by which to compare them."""
        lists, found = self.problem.lists, []
        for goal in self.reported:
            if not goal.constraint.positional:
                merits = evaluate.merits(goal, lists, True) * goal.measures.counts(lists, True)
                found += [goal.measures.labels[g] for g in np.flatnonzero(merits[0] == 0).tolist()]
        if self.problem.rules is not None:
            found += [rule.group for rule in self.problem.rules.absent]
        return tuple(dict.fromkeys(found))

    @cached_property
    def gini(self) -> float:
        """The Gini coefficient of `totals`."""
        return evaluate.gini(self.totals())

    @cached_property
    def greedy_gini(self) -> float:
        """The same for the greedy ranking."""
        return evaluate.gini(self.totals(greedy=True))

    @cached_property
    def welfare(self) -> float:
        """The mean of ``log(1 + total)`` over `totals`, which `NashWelfare` maximises."""
        return float(np.log1p(self.totals()).mean())

    def totals(self, *, greedy: bool = False) -> np.ndarray:
        """The total exposure of each group with a candidate, under this policy or the `greedy` one.

        The groups are those of the objective, or else of the first constraint that has any.
        """
        goals = [goal for goal in self.reported if not goal.constraint.positional]
        if not goals or self.problem.lists.scores.size == 0:
            raise InputError("this result has no constraint on groups, so it has no group totals")
        goal, lists = max(goals, key=lambda each: each.is_objective), self.problem.lists
        measures, groups = goal.measures, self.problem.groups
        if groups is not None and not goal.constraint.open:  # its other labels count here
            found = groups.attribute(goal.constraint.on, goal.constraint.missing)
            measures = measures._replace(
                labels=found.labels, codes=found.codes, members=found.members
            )
        totals = measures.totals(lists, self._greedy if greedy else self.received, True)
        return totals[measures.counts(lists, True) > 0]

    @cached_property
    def reported(self) -> list[Goal]:
        """The goals that measure groups; fairlp's own caps and budgets are not among them."""
        return [g for g in self.problem.goals if g.measures.gain != LOSS and not g.cap]

    def report(self, goal: Goal) -> GroupReport:
        """The part of `by_group` for one of `reported`."""
        lists = self.problem.lists
        greedy, policy = (
            evaluate.measure(goal, lists, e, True)[0] for e in (self._greedy, self.received)
        )
        counts = goal.measures.counts(lists, True)[0]
        columns = {"candidates": counts, "greedy": greedy, "policy": policy}
        beyond = np.maximum(goal.lower - policy, policy - goal.upper)
        near = beyond if goal.kind == BOUNDS else -policy
        return GroupReport(goal.name, goal.measures.labels, columns, np.ravel(near))

    @cached_property
    def _greedy(self) -> np.ndarray:
        return self.problem.greedy(self.problem.lists.slots.exposure_weights)

    def _ratios(self, problem: Problem, exposure: np.ndarray, pooled: bool) -> np.ndarray:
        """The worst ratio of each of `problem`'s lists, or of them `pooled`."""
        lists = problem.lists
        found = [
            evaluate.ratio(evaluate.measure(g, lists, exposure, pooled))
            for g in problem.goals
            if g.kind == RATIO
        ]
        return np.min(found, axis=0) if found else np.full(1 if pooled else lists.size, np.nan)

    def _costs(self, prefix: str = "") -> list[str]:
        utility, greedy = float(np.mean(self.utility)), float(np.mean(self.greedy_utility))
        if self.problem.rules is None:
            return [prefix + given_up(utility, greedy)]
        lists = self.problem.lists
        free = greedy_exposure(lists, lists.slots.position_weights)
        best = float(lists.scores @ free) / np.size(self.utility)
        return [
            f"{prefix}utility {utility:.6g}, greedy {greedy:.6g}, without rules {best:.6g}",
            f"rules cost {cost(greedy, best)}, fairness costs {cost(utility, greedy)}",
        ]

    def _reports(self) -> list[str]:
        lines = []
        for goal in self.reported:
            report = self.report(goal)
            lines += ["", f"{goal.name}: {goal.measure_name}", report.brief()]
            pair = np.array([report.columns["greedy"], report.columns["policy"]])
            if goal.kind == RATIO:
                lines.append("ratio {:.4f} -> {:.4f}".format(*evaluate.ratio(pair)))
            elif goal.is_objective:
                lines.append(f"Gini {evaluate.gini(pair[0]):.4f} -> {evaluate.gini(pair[1]):.4f}")
            elif len(report.labels) > PRINTED:
                before, after = np.count_nonzero(
                    evaluate.relative_shortfalls(goal, pair) > 1e-7, axis=1
                )
                lines.append(f"groups out of bounds {before:,} -> {after:,}")
            if goal.kind == NASH:
                lines.append("welfare {:.4f} -> {:.4f}".format(*np.log1p(pair).mean(axis=1)))
        if self.left_out:
            more = f" and {len(self.left_out) - 10:,} more" if len(self.left_out) > 10 else ""
            lines += ["", f"left out (no candidate, merit or rival): {[*self.left_out[:10]]}{more}"]
        return lines
