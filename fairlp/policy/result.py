"""What every result has: a surface that all share, and the figures that follow from a policy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Layout, Lists, Rng, and_more, as_count, as_seed
from fairlp.locks import cached_property
from fairlp.model import BOUNDS, LOSS, NASH, RATIO, Goal, Measures, evaluate
from fairlp.policy.mixture import require_entries
from fairlp.policy.report import PRINTED, WORST, GroupReport, Table, by_group, cost, given_up
from fairlp.problem import Problem
from fairlp.ranking import greedy_exposure

POOLED_VIOLATION = 1e-7  # the most that an optimal pooled policy may miss a bound by


class Result(ABC):
    """A ranking policy, with its proof. Constraints hold for its *expected* exposure.

    A result for one list has numbers where one for N lists has arrays of shape (N,).

    Attributes
    ----------
    status : {"optimal", "closest", "stopped", "closest_stopped"}
        ``"optimal"`` meets the constraints and the budget, and is the best to within the tolerance.
        ``"closest"`` is the nearest policy to constraints, or a budget, that cannot all hold. The
        other two say the same of a pooled search that ran out of sweeps before it could prove its
        policy the best; `gap` is still a true bound.
    utility, greedy_utility : float
        Expected utility, and that of sorting by score or, under rules, of the best ranking that
        obeys them.
    loss : float
        The utility given up, as a part of the absolute value of `greedy_utility`. Where that is 0,
        it is the utility given up.
    gap : float
        A proven bound on the optimal utility minus `utility`.
    exposure : ndarray
        Each item's expected exposure, laid out as the scores were.
    violation : float
        The worst shortfall as a part of the bound or ratio that it misses, recomputed from
        `exposure`. A group that has a floor and gets nothing reads 1. Where the bound is 0, the
        shortfall is a part of the most that the measure could be.
    ratio : float
        The least group measure over the greatest; the worst, if several constraints have one, and
        NaN if none has.
    by_group : Table
        Each constraint's measure of each group, under the greedy ranking and under this policy.
        A pooled result also has each group's ``price``; see `PooledBatch`.
    """

    utility: Any
    greedy_utility: Any
    traffic: Any = None

    @cached_property
    def loss(self) -> Any:
        """The part of its greedy utility that each list gives up."""
        loss = evaluate.relative_loss(self.greedy_utility - self.utility, self.greedy_utility)
        return read_only(loss) if loss.ndim else float(loss)

    def mean(self, values: Any) -> float:
        """The mean of one value a list, weighted by any `traffic`."""
        return float(np.average(np.ravel(values), weights=self.traffic))

    def sample(self, size: int | None = None, rng: Rng = None) -> np.ndarray:
        """Draw rankings, as item positions, or the ids in `items`, in slot order.

        Parameters
        ----------
        size
            How many to draw of each list, for shape (size, k) or (N, size, k). None draws one,
            for shape (k,) or (N, k). A batch has -1 in the slots that a list does not fill.
        rng
            A seed or a NumPy generator. Serving with one fixed seed would repeat one ranking,
            which is not fair: pass a generator, or leave this None.
        """
        if size is None:
            return self._rankings(1, as_seed(rng))[..., 0, :]
        return self._rankings(self._as_size(size), as_seed(rng))

    def sequence(self, size: int) -> np.ndarray:
        """`size` rankings without randomness, of which every prefix tracks `exposure` closely.

        Each is the ranking that is furthest behind its weight, and equal items take turns. Use it
        where one list is shown many times. The shape is that of ``sample(size)``.
        """
        return self._rankings(self._as_size(size), None)

    def _as_size(self, size: int) -> int:
        size = as_count(size, "size", 0)
        require_entries(size * self._entries(), "the sample", "a smaller size")
        return size

    @abstractmethod
    def _entries(self) -> int:
        """The slots of all lists together."""

    @abstractmethod
    def _rankings(self, size: int, seed: int | None) -> np.ndarray:
        """Rankings of shape (..., size, k): drawn from `seed`, or in sequence if it is None."""


def read_only(array: np.ndarray) -> np.ndarray:
    """Lock a cached array, so that a caller's edit cannot change what a result reports."""
    # Sparse scores have a SciPy array as their exposure, and that keeps its values in `data`.
    (array if isinstance(array, np.ndarray) else array.data).flags.writeable = False
    return array


class Measured(Result):
    """A `Result` that keeps its problem, and recomputes its figures from its policy's exposure.

    Every figure here is over all its lists together. `Batch` overrides those that it has by list.
    """

    problem: Problem
    policy: Any  # a `Policy` for one list, and `Pieces` for many
    layout: Layout
    _duals: Any  # a `Duals`, or a function that finds them when they are asked for
    score_prices: Any = None  # if pooled, it builds a new `Duals` that has prices for multipliers

    @cached_property
    def lists(self) -> Lists:
        """The problem's. A result that states its problem late sets them itself."""
        return self.problem.lists

    @property
    def traffic(self) -> np.ndarray | None:
        """How often each list counts, if that was given."""
        return self.layout.traffic

    @cached_property
    def received(self) -> np.ndarray:
        """Each candidate's expected exposure, for all lists end to end."""
        return read_only(self.policy.exposure(self.lists.slots.exposure_weights, self.lists))

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each item's expected exposure, laid out as the scores were; 0 if it is no candidate."""
        return read_only(self.layout.by_item(self.received))

    @cached_property
    def ratio(self) -> Any:
        """The least group measure over the greatest; NaN if no constraint has a ratio."""
        return worst_ratio(self.problem, self.policy, pooled=True).item()

    @cached_property
    def duals(self) -> Any:
        """The multipliers on the constraints, by group label: a `Duals`."""
        return self._duals() if callable(self._duals) else self._duals

    @cached_property
    def by_group(self) -> Table:
        """Each constraint's measure of each group, and its price if the lists were pooled."""
        table = by_group(map(self.report, self.reported))
        if self.score_prices:
            prices = self.score_prices().multipliers
            identities = [*map(id, self.problem.constraints)]
            table["price"], outside = [], []
            for goal in self.reported:
                # Popping leaves no price for a constraint's second copy, if it was passed twice.
                own, labels = prices[identities.index(id(goal.constraint))], goal.measures.labels
                table["price"] += [own.pop(label, 0.0) for label in labels]
                outside += [own.pop(None, 0.0)] * len(labels)
            if any(goal.cap for goal in self.problem.goals):
                table["outside_price"] = outside
        return table

    @cached_property
    def left_out(self) -> tuple[Hashable, ...]:
        """The groups that have no candidate, or no merit by which to compare them."""
        lists, labels = self.lists, []
        for goal in self._on_groups():
            merits = evaluate.merits(goal, lists, True) * goal.measures.counts(lists, True)
            labels += [goal.measures.labels[g] for g in np.flatnonzero(merits == 0).tolist()]
        if self.problem.rules is not None:
            labels += [rule.group for rule in self.problem.rules.absent]
        return tuple(dict.fromkeys(labels))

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
        """The mean of ``log(1 + total)`` over `totals`, or with the options of a `NashWelfare`."""
        return self._welfare()

    def _welfare(self, greedy: bool = False) -> float:
        totals, goal = self.totals(greedy=greedy), self._on_groups()[-1]
        if goal.kind != NASH:
            return evaluate.welfare(totals)
        merits = evaluate.merits(goal, self.lists, True)
        return evaluate.welfare(totals, goal.constraint.offset, merits[merits > 0])

    def totals(self, *, greedy: bool = False) -> np.ndarray:
        """The total exposure of each group with a candidate, under this policy or the `greedy` one.

        The groups are those of the objective, or else of the first constraint that has any. Under
        `NashWelfare` the totals are in its unit, and omit the groups that it leaves out.
        """
        goal = max(self._on_groups(), key=lambda each: each.is_objective, default=None)
        if goal is None:
            raise InputError("this result has no constraint on groups, so it has no group totals")
        measures, lists, groups = goal.measures, self.lists, self.problem.groups
        if goal.is_objective:
            totals = self._measure(goal, greedy) * measures.sizes
            return totals[~np.isnan(totals)]
        if goal.quota and goal.constraint.value is not None:
            measures = measures.unweighted()
        if groups is not None and not goal.constraint.open:  # its other labels count here
            attribute = groups.attribute(goal.constraint.on, goal.constraint.missing)
            measures = Measures(attribute.labels, attribute.codes, attribute.members)
        totals = measures.totals(lists, self._greedy if greedy else self.received, True)
        return totals[measures.counts(lists, True) > 0]

    @cached_property
    def reported(self) -> list[Goal]:
        """The goals on groups or rows that the caller's constraints state, and not fairlp's own."""
        return [
            goal
            for goal in self.problem.goals
            if not (goal.cap or goal.is_list_floor)
            and (goal.is_floor or goal.measures.gain != LOSS)
        ]

    def report(self, goal: Goal) -> GroupReport:
        """The part of `by_group` for one of `reported`."""
        lists, measures = self.lists, goal.measures
        if goal.is_floor:  # Its groups have whole lists, and so all their candidates.
            margins = evaluate.floor_margins(goal, lists, *self._losses)
            measures = measures.take(lists.owners())
            greedy, policy = np.ones(len(margins)), goal.constraint.keep + margins
            goal = goal._replace(lower=goal.constraint.keep, upper=np.inf)
        else:
            greedy, policy = self._measure(goal, greedy=True), self._measure(goal)
        columns = {
            "candidates": measures.counts(lists, True)[0],
            "greedy": greedy,
            "policy": policy,
        }
        beyond = np.maximum(goal.lower - policy, policy - goal.upper)
        shortfall = beyond.ravel() if goal.kind == BOUNDS else -policy
        return GroupReport(goal.name, goal.measures.labels, columns, shortfall)

    def _measure(self, goal: Goal, greedy: bool = False) -> np.ndarray:
        """Each group's pooled measure, under this policy or the `greedy` one."""
        if not greedy:
            return evaluate.measure_policy(goal, self.lists, self.policy, True)[0]
        exposure = self.problem.greedy(goal.measures.slot_weights(self.lists.slots))
        return evaluate.measure(goal, self.lists, exposure, True)[0]

    def _on_groups(self) -> list[Goal]:
        return [goal for goal in self.reported if not (goal.constraint.positional or goal.is_floor)]

    @cached_property
    def _losses(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of `lists`: the utility that it gives up, and its greedy utility."""
        present = self.layout.present
        which = slice(None) if present is None else present
        greedy = np.ravel(self.greedy_utility)[which]
        return greedy - np.ravel(self.utility)[which], greedy

    def _violation(self, pooled: bool = False) -> np.ndarray:
        """The greatest violation of any goal."""
        goals, losses = self.problem.goals, self._losses
        violations = evaluate.violations(goals, self.lists, self.policy, *losses, pooled=pooled)
        return violations.max(axis=0, initial=0.0)

    @cached_property
    def _greedy(self) -> np.ndarray:
        return self.problem.greedy(self.lists.slots.exposure_weights)

    def _costs(self, prefix: str = "") -> str:
        """What the rules and fairness cost in utility, in print."""
        utility, greedy = self.mean(self.utility), self.mean(self.greedy_utility)
        if self.problem.rules is None:
            return prefix + given_up(utility, greedy)
        free = greedy_exposure(self.lists, self.lists.slots.position_weights)
        best = self.mean(self.layout.by_list(self.lists.sums(self.lists.scores * free), 0.0))
        return (
            f"{prefix}utility {utility:.6g}, greedy {greedy:.6g}, without rules {best:.6g}\n"
            f"rules cost {cost(greedy, best)}, fairness costs {cost(utility, greedy)}"
            f"{self.problem.rules.relaxed_in_words()}"
        )

    def _reports(self) -> str:
        """Each goal's report in print, after a blank line, and then the groups left out."""
        text = ""
        for goal in self.reported:
            report = self.report(goal)
            text += f"\n\n{goal.name}: {goal.measure_name}\n{report.brief()}"
            pair = np.array([report.columns["greedy"], report.columns["policy"]])
            if goal.kind == RATIO:
                text += "\nratio {:.4f} -> {:.4f}".format(*evaluate.ratio(pair))
            elif goal.is_objective:
                text += f"\nGini {self.greedy_gini:.4f} -> {self.gini:.4f}"
            elif len(report.labels) > PRINTED and not goal.is_floor:
                missed = evaluate.relative_shortfalls(goal, pair) > POOLED_VIOLATION
                text += "\ngroups out of bounds {:,} -> {:,}".format(*missed.sum(axis=1))
            if goal.kind == NASH:
                text += f"\nwelfare {self._welfare(greedy=True):.4f} -> {self.welfare:.4f}"
        if self.left_out:
            text += f"\n\nleft out (no candidate, merit or rival): {[*self.left_out[:WORST]]}"
        return text + and_more(len(self.left_out) - WORST)


def worst_ratio(problem: Problem, policy: evaluate.HasExposure, pooled: bool = False) -> np.ndarray:
    """The least ratio of any goal in each list, or in all of them `pooled`; NaN without one."""
    ratios = [
        evaluate.ratio(evaluate.measure_policy(goal, problem.lists, policy, pooled))
        for goal in problem.goals
        if goal.kind == RATIO
    ]
    return np.fmin.reduce(ratios, initial=np.nan)
