"""A problem as a program in the matrix P, scaled so that every number is near 1."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from fairlp._jit import Array, Record, kernel, record, routine, segment, segment_range, step
from fairlp.errors import SolverError
from fairlp.inputs import Attribute, Groups
from fairlp.model import LOSS, SCORE, Goal
from fairlp.policy import Charge, ClosedForm, Duals, ScoreScale, Solution, by_goal
from fairlp.policy.closed_form import PricedRequest, project, rescale
from fairlp.problem import ItemClasses, Problem, count_measures
from fairlp.solvers.simplex.master import (
    MEASURE,
    ROW,
    Aim,
    add_run,
    encode_goals,
    scale_measures,
    write_rows,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UTILITY, EXPOSURE = range(2)  # the rows of `MatrixProgram.weights`

# A row, ``total + level·t ≤ bound``, where t is the free level of its `goal`.
#   equal        It is an equation.
#   measure      The measure that it bounds, or -1 if it is the sum of a column of P.
#   per_measure  How far its total moves when that measure grows by 1.
#   per_gain     How far it moves when the group's total gain grows by the best slot's weight.
MATRIX_ROW = record("equal", "goal measure", "level bound per_measure per_gain")

# An entry adds ``rate·(P @ weights[basis])[candidate]`` to the total of its `row`.
ENTRY = record("", "candidate row basis", "rate")


class MatrixOptimum(NamedTuple):
    """A solver's answer to a `MatrixProgram`, not yet checked."""

    matrix: Array  # (n, k)
    prices: Array  # each row's multiplier: η, and then λ


class MatrixProgram(NamedTuple):
    """Maximise ``ū'Pv − (γ/2)‖P‖²`` subject to the `rows`, ``A·vec(P) + C't ≤ b``.

    Each item's row of P lies in ``{p ≥ 0, Σp ≤ 1}``. The first k rows of A are the sums of P's
    columns, and have no `entries`. The others are those of the simplex's master program.
    """

    scores: Array  # (n,): ū
    weights: Array  # (2, k): v and w, each with a maximum of 1
    rows: Array  # of `MATRIX_ROW`
    entries: Array  # of `ENTRY`, by item
    first: Array  # item i has the entries ``first[i]:first[i + 1]``
    unit: float  # the utility that counts as 1 here
    scale: ScoreScale

    def coefficients(self) -> "csr_array":
        """A, of shape (rows, n·k)."""
        from scipy.sparse import csr_array, eye_array, kron

        entries, count, n = self.entries, len(self.rows), len(self.scores)
        # Each item has a column for its utility, and one for its exposure.
        places = entries["row"], 2 * entries["candidate"] + entries["basis"]
        by_item = csr_array((entries["rate"], places), (count, 2 * n))
        slots = kron(np.ones((1, n)), eye_array(count, self.weights.shape[1]), "csr")
        return slots + by_item @ kron(eye_array(n), self.weights, "csr")

    def levels(self) -> Array:
        """C, of shape (goals, rows)."""
        goal = self.rows["goal"]
        return self.rows["level"] * (np.arange(goal[-1] + 1)[:, None] == goal)

    def lagrangian(self, prices: Array, gamma: float) -> tuple[Array, float]:
        """The P that maximises the Lagrangian at these `prices`, and the maximum.

        By weak duality, no policy that meets the rows has a greater objective than that.
        """
        entries, rows, eta = self.entries, self.rows, prices[: self.weights.shape[1]]
        charges = np.zeros((2, len(self.scores)))
        np.add.at(
            charges,
            (entries["basis"], entries["candidate"]),
            entries["rate"] * prices[entries["row"]],
        )
        values = self.scores - charges[UTILITY]
        request = PricedRequest(  # The values are already rescaled.
            values, charges[EXPOSURE], self.weights, eta, gamma, worth=1.0, top=0.0, spread=1.0
        )
        if (matrix := project(request[:])) is None:
            raise SolverError("the multipliers overflow")
        gain = np.vdot([values, -charges[EXPOSURE]], self.weights @ matrix.T) - sum(matrix @ eta)
        # No variable goes beyond `reach`, so a slightly wrong price costs the bound only a little.
        reach = 2 * self.weights.sum(axis=1).max() * abs(entries["rate"]).max(initial=1.0)
        totals = np.where(rows["equal"] | (prices > 0), rows["bound"], -reach)
        gain += prices @ totals + reach * abs(self.levels() @ prices).sum()
        return matrix, gain - gamma / 2 * np.vdot(matrix, matrix)

    def duals(self, problem: Problem, prices: Array, gamma: float | None) -> Duals:
        """The multipliers in the caller's units, with the closed form if there is a γ."""
        slots, rows = problem.lists.slots, self.rows
        by_measure, by_gain = (
            np.bincount(rows["measure"] + 1, prices * rows[per], count_measures(problem.goals) + 1)
            for per in ("per_measure", "per_gain")
        )
        form = self._closed_form(problem, prices[: slots.k], by_gain[1:], gamma) if gamma else None
        return Duals.by_label(problem.goals, by_measure[1:] * self.unit, problem.constraints, form)

    def _closed_form(self, problem: Problem, eta: Array, prices: Array, gamma: float) -> ClosedForm:
        """The `prices` of the measures' gains as prices by label, which apply to any request."""
        layout, worth, charges, by_item = cast(Groups, problem.groups).layout, 1.0, [], []
        for goal, own in by_goal(problem.goals, prices):
            if goal.measures.gain == LOSS:
                worth += own.item()
            elif goal.constraint.positional:
                by_item.append(goal.measures.matrix().dot(own)[goal.measures.codes])
            else:
                charges.append(_charge(goal, _attribute(problem, goal), own.tolist()))
        return ClosedForm(
            regularization=gamma,
            scale=self.scale,
            weights=self.weights,
            slot_prices=eta,
            worth=worth,
            charges=tuple(charges),
            item_prices=layout.by_item(np.sum(by_item, axis=0)) if by_item else None,
        )


def _attribute(problem: Problem, goal: Goal) -> Attribute:
    """All the labels of the attribute that a goal is on, with those that it leaves out."""
    return cast(Groups, problem.groups).attribute(goal.constraint.on, goal.constraint.missing)


def _charge(goal: Goal, attribute: Attribute, prices: list[float]) -> Charge:
    """From the `prices` of the goal's groups' gains, one for each label of its `attribute`."""
    measures, constraint = goal.measures, goal.constraint
    if goal.cap:  # it charges the labels that no item inside the comparison has
        inside = attribute.matrix().take(attribute.codes[measures.codes > 0]).group
        named, other = {attribute.labels[g]: 0.0 for g in np.unique(inside)}, prices[0]
    else:
        named, other = dict(zip(measures.labels, prices, strict=True)), 0.0
    by_label = {label: named.get(label, other) for label in (*attribute.labels, None)}
    return Charge(
        constraint.on, constraint.missing, measures.gain == SCORE, goal.compares, by_label
    )


def as_program(problem: Problem, exact: Solution) -> MatrixProgram:
    """The program for a problem of one list, on the scale of the one that `exact` solved."""
    lists, scale = problem.lists, _score_scale(exact.problem)
    weights = np.array([lists.slots.position_weights, lists.slots.exposure_weights])
    encoded, classes = encode_goals(problem.goals, 1), problem.item_classes()
    fields = _scaled_program(
        lists.scores, weights, classes[:], encoded.goals, encoded.limits[0], *scale,
        exact.greedy_utility,
    )  # fmt: skip
    return MatrixProgram(*fields, scale)


def _score_scale(problem: Problem) -> ScoreScale:
    """The best score, and the range of the k + 1 best together with each group's best.

    The range of all scores would let one low outlier flatten the scores that compete.
    """
    scores = problem.lists.scores
    best = np.sort(scores)[-problem.lists.slots.k - 1 :]
    top, low = best.item(-1), best.item(0)
    for goal in problem.goals:
        if goal.measures.gain != LOSS and not goal.constraint.positional:
            attribute = _attribute(problem, goal)
            first, group, _ = attribute.matrix()
            count = len(attribute.labels)
            low = min(low, _least_best(scores, attribute.codes, first, group, count))
    return ScoreScale(top, top - low or top - scores.min() or 1.0)


@kernel
def _least_best(scores: Array, codes: Array, first: Array, group: Array, count: int) -> float:
    """The lowest of `count` groups' best scores. `first` and `group` are those of `Members`."""
    best, least = np.full(count, -np.inf), np.inf
    for i, score in enumerate(scores):
        for g in group[segment(first, codes[i])]:
            best[g] = max(best[g], score)
    for score in best:
        least = min(least, score)
    return least


@kernel
def _scaled_program(
    scores: Array,
    weights: Array,
    class_fields: tuple,
    goals: Array,
    limits: Array,
    top: float,
    spread: float,
    greedy_utility: float,
) -> tuple[Array, Array, Array, Array, Array, float]:
    """All but the last field of a `MatrixProgram`. This scales `weights` in place."""
    classes, n, k = ItemClasses(*class_fields), len(scores), weights.shape[1]
    measures, scaled = np.zeros(len(limits), MEASURE), np.empty(n)
    for i, score in enumerate(scores):
        add_run(measures, classes, classes.codes[i], 1, score, (score,))
        scaled[i] = rescale(score, top, spread)
    (best_v, sum_v), (best_w, sum_w) = _normalise(weights[UTILITY]), _normalise(weights[EXPOSURE])
    master, rows = np.empty(k + 2 * len(limits), ROW), np.zeros(k + 2 * len(limits), MATRIX_ROW)
    for row in rows[:k]:
        row.equal, row.measure, row.bound = True, -1, 1.0
    count, unit = k, spread * best_v
    for f, goal in enumerate(goals):
        scale_measures(goal, measures, limits, n, sum_w, unit)
        for measure in measures[goal.first : goal.last]:
            measure.scale *= measure.high > measure.low  # A measure that is always 0 gets no row.
        goal.first_row = count
        count = write_rows(master, goal, f, measures, limits, Aim(-1, 0, 0), sum_w, 0.0)
        if goal.gain == LOSS:  # As the columns of P sum to 1, a loss is ``origin − unit·ū'Pv``.
            measures[goal.first].high = 1.0
            _rescale_rows(rows, master, goal, measures, unit, greedy_utility - top * sum_v)
        else:
            _rescale_rows(rows, master, goal, measures, best_w, 0.0)
    entries, first = _write_entries(rows[:count], goals, classes, scores, scaled)
    return scaled, weights, rows[:count], entries, first, unit


@step
def _rescale_rows(
    rows: Array, master: Array, goal: Record, measures: Array, unit: float, origin: float
) -> None:
    """Write a goal's rows of the `master` program as `rows` on gains of this `unit` and `origin`.

    Each is divided by its own greatest coefficient. So a group of tiny merit has a tiny coefficient
    on the level, and leaves the other groups' rows alone.
    """
    greatest = 0.0
    for r in range(goal.first_row, goal.last_row):
        old, row, measure = master[r], rows[r], measures[master[r].measure]
        row.equal, row.goal, row.measure = old.equal, old.goal, old.measure
        row.per_gain = old.sign / max(measure.high, -measure.low)
        factor = abs(row.per_gain) / (measure.scale * unit)
        row.level, greatest = factor * old.level, max(greatest, factor)
        row.bound = factor * (old.rhs - old.sign * measure.scale * origin)
        row.per_measure = old.sign * factor / goal.unit
    for row in rows[goal.first_row : goal.last_row]:
        row.level /= greatest


@routine
def _write_entries(
    rows: Array, goals: Array, classes: ItemClasses, scores: Array, scaled: Array
) -> tuple[Array, Array]:
    """The `entries` of a `MatrixProgram`, and where each item's begin."""
    first_row, most = np.empty(len(classes.gain) + 1, np.int64), len(scores) * len(goals)
    for r, row in enumerate(rows):  # They are in the order of their measures.
        first_row[row.measure + 1 :] = r + 1
    for code in classes.codes:
        most += len(segment_range(classes.first, code))
    entries, first, size = np.empty(2 * most, ENTRY), np.zeros(len(scores) + 1, np.int64), 0
    for i, score in enumerate(scores):
        for e in segment_range(classes.first, classes.codes[i]):
            m = classes.measure[e]
            gain = classes.weight[e] * (score if classes.gain[m] == SCORE else 1.0)
            size = _append(entries, size, rows, segment_range(first_row, m), i, EXPOSURE, gain)
        for goal in goals:
            if goal.gain == LOSS:
                own = segment_range(first_row, goal.first)
                size = _append(entries, size, rows, own, i, UTILITY, -scaled[i])
        first[i + 1] = size
    return entries[:size], first


@step
def _append(
    entries: Array, size: int, rows: Array, own: range, item: int, basis: int, gain: float
) -> int:
    """Give an item an entry in each of a measure's `own` rows, and return the new `size`."""
    for r in own:
        entry, size = entries[size], size + 1
        entry.candidate, entry.row, entry.basis = item, r, basis
        entry.rate = gain * rows[r].per_gain
    return size


@step
def _normalise(weights: Array) -> tuple[float, float]:
    """Divide `weights` by the greatest, and return that and their sum as they were."""
    greatest = total = 0.0
    for weight in weights:
        greatest, total = max(greatest, weight), total + weight
    for j in range(len(weights)):
        weights[j] /= greatest
    return greatest, total
